"""RoPE, and the ways in which models scale it."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ._arrays import Array, Call, as_tokens, as_type, is_recorded, operations, read_positions

Scaling = float | Sequence[float] | Mapping[str, Any]


def _kept_shares(kind: str, config: Mapping[str, Any], base: float, pairs: int) -> list[float]:
    """For each pair, from 0 if it is scaled in full to 1 if it is left alone."""
    if kind == "linear":
        return [0.0] * pairs
    turns = config["original_max_position_embeddings"] / math.tau  # of the fastest pair, in that context
    if kind == "llama3":
        low, high = config["low_freq_factor"], config["high_freq_factor"]
        return [(turns * base ** (-i / pairs) - low) / (high - low) for i in range(pairs)]
    fast, slow = config.get("beta_fast") or 32, config.get("beta_slow") or 1
    first, last = pairs * math.log(turns / fast) / math.log(base), pairs * math.log(turns / slow) / math.log(base)
    if config.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return [1 - (i - first) / max(last - first, 0.001) for i in range(pairs)]


def _yarn_gain(config: Mapping[str, Any]) -> float:
    growth = 0.1 * math.log(max(config["factor"], 1))
    own, divisor = config.get("mscale"), config.get("mscale_all_dim")
    usual = (1 + own * growth) / (1 + divisor * growth) if own and divisor else 1 + growth
    return float(config.get("attention_factor") or usual)


def _read_scaling(scaling: Any, base: float, pairs: int) -> tuple[float, list[float], float]:
    """The base, what divides each pair's angle, and what multiplies the result."""
    if not isinstance(scaling, Mapping):
        divisors = [float(each) for each in scaling] if hasattr(scaling, "__len__") else [float(scaling)] * pairs
        if len(divisors) != pairs:
            raise ValueError(f"scaling has {len(divisors)} numbers; give one for each of the {pairs} pairs")
        return base, divisors, 1
    base, kind = scaling.get("rope_theta", base), scaling.get("rope_type") or scaling.get("type")
    if kind not in ("default", "linear", "llama3", "yarn") or scaling.get("partial_rotary_factor", 1) != 1:
        raise ValueError(f"{dict(scaling)} is not linear, llama3 or yarn over whole heads; give each pair's divisor")
    if kind == "default":
        return base, [], 1
    shares = [min(max(share, 0), 1) for share in _kept_shares(kind, scaling, base, pairs)]
    divisors = [1 / ((1 - share) / scaling["factor"] + share) for share in shares]
    return base, divisors, _yarn_gain(scaling) if kind == "yarn" else 1


def run_rope(x: Any, position: Any, base: float, interleaved: bool, divisors: Sequence[float]) -> Any:
    call = Call(x)
    rows = as_tokens(call, "x", x)
    start, positions = read_positions(call, position, rows.shape[:-1])
    numbers = x.shape[-1], base, start, bool(interleaved), struct.pack(f"{len(divisors)}f", *divisors) or 0
    return call.run("rope", (call.write_like(None, rows), rows, positions), *numbers).reshape(x.shape)


def rope(
    x: Array,
    position: int | Array = 0,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    scaling: Scaling | None = None,
) -> Array:
    """Rotates `x`, of the shape `(tokens, heads, head_size)`.

    `position` is the first token's, or an array with an integer for each token; then the tokens may have several axes,
    and a negative position turns back. A pair is channels `i` and `i + head_size / 2` or, if `interleaved`,
    `2i` and `2i + 1`.

    `scaling` divides every pair's angle, or is a list for each. Or it is a transformers config's `rope_parameters`, of
    the type "linear", "llama3" or "yarn", whose `rope_theta` then replaces `base`.
    """
    if getattr(x, "ndim", 0) > 3 and not getattr(position, "ndim", 0):
        raise ValueError(f"x has the shape {tuple(x.shape)}; for a batch, give an array with each token's position")
    base, divisors, gain = (base, [], 1) if scaling is None else _read_scaling(scaling, base, x.shape[-1] // 2)
    run = operations().rope if is_recorded(x) else run_rope
    if gain == 1:
        return cast(Array, run(x, position, base, interleaved, divisors))
    return cast(Array, as_type(run(as_type(x, "float32"), position, base, interleaved, divisors) * gain, x.dtype))
