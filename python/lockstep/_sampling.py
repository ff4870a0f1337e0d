"""Sampling tokens, and scoring chosen ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ._arrays import Array, Call, Shape, check_shape, is_recorded, operations, read_positions, whole
from ._rows import run_softmax
from ._weights import Weights, run_linear

SAMPLING_BLOCK = 1024
CHUNK_LOGITS = 1 << 26  # that `token_logprobs` holds at a time

_SETTINGS = np.dtype(  # ls_sampling
    [("size", np.uintp), ("seed", "u8"), ("choice", "u4"), ("top_k", "u4")]
    + [(name, "f4") for name in ("temperature", "top_p", "min_p", "reserved")]
)


def _start(logits: Any) -> tuple[Call, Any, tuple[int, ...]]:
    call = Call(logits)
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"logits of the shape {tuple(logits.shape)} have no token to choose; give at least one")
    return call, call.read("logits", logits), tuple(logits.shape[:-1])


def run_sampling_softmax(logits: Any, temperature: float) -> tuple[Any, Any, Any]:
    call, logits, rows = _start(logits)
    weights = call.framework.empty(logits.shape, "float32")
    sums = call.framework.empty((*rows, -(-logits.shape[-1] // SAMPLING_BLOCK)), "float32")
    argmax = call.framework.empty((*rows, 1), "int64")
    call.run("sampling_softmax", (weights, sums, argmax, logits), temperature)
    return weights, sums, argmax[..., 0]


def sampling_softmax(logits: Array, temperature: float = 1.0) -> tuple[Array, Array, Array]:
    """`exp((logits - max) / temperature)` as float32, the sums of its blocks of 1,024, and the argmax as int64."""
    run = operations().sampling_softmax if is_recorded(logits) else run_sampling_softmax
    return cast(tuple[Array, Array, Array], run(logits, temperature))


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _for_each_row(name: str, value: Any, rows: Shape, dtype: np.dtype[Any]) -> Any:
    values = np.array(value.tolist() if hasattr(value, "tolist") else value, object)
    if values.ndim:
        check_shape(name, values, rows)
    if dtype.kind == "u":
        values = np.array([whole(name, each, 8 * dtype.itemsize) for each in values.flat], dtype)
    return np.broadcast_to(values.astype(dtype).reshape(-1), math.prod(rows))


def run_sample(
    logits: Any, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seed: Any, choice: Any, position: Any
) -> Any:
    call, logits, rows = _start(logits)
    tokens = call.framework.empty((*rows, 1), "int64")
    given = {"seed": seed, "choice": choice, "top_k": top_k, "temperature": temperature, "top_p": top_p, "min_p": min_p}
    if not any(map(_is_array, given.values())):
        start, positions = read_positions(call, position, rows)
        numbers = whole("seed", seed, 64), whole("choice", choice), whole("top_k", top_k), temperature, top_p, min_p
        return call.run("sample", (tokens, logits, positions), *numbers, start)[..., 0]
    settings = np.zeros(math.prod(rows), _SETTINGS)
    settings["size"] = _SETTINGS.itemsize
    for name, value in given.items():
        settings[name] = _for_each_row(name, value, rows, _SETTINGS[name])
    if not (_is_array(seed) or _is_array(choice)):
        settings["choice"] += np.arange(len(settings), dtype="u4")
    positions = _for_each_row("position", position, rows, np.dtype("u4"))
    return call.run("sample_each", (tokens, logits), settings.tobytes(), positions.tobytes())[..., 0]


def sample(
    logits: Array,
    temperature: float | Sequence[float] | Array = 1.0,
    *,
    top_k: int | Sequence[int] | Array = 0,
    top_p: float | Sequence[float] | Array = 1.0,
    min_p: float | Sequence[float] | Array = 0.0,
    seed: int | Sequence[int] | Array = 0,
    choice: int | Sequence[int] | Array = 0,
    position: int | Array = 0,
) -> Array:
    """Samples a token for each row, as int64; -1 where the largest logit is not finite.

    Each setting may be an array with one for each row. The token is a function of the logits, the settings, `seed`,
    `choice` and `position`: to get another, change one of them. Unless `seed` or `choice` is an array, the row's number
    is added to `choice`. On CUDA, an array for anything but `position` waits for the stream.
    """
    run = operations().sample if is_recorded(logits) else run_sample
    return cast(Array, run(logits, temperature, top_k, top_p, min_p, seed, choice, position))


def chunk_rows(vocabulary: int) -> int:
    return max(CHUNK_LOGITS // max(vocabulary, 1), 1)


def run_token_logprobs(x: Any, tokens: Any, weights: Any, scale: float) -> Any:
    call = Call(x)
    x, tokens = call.read("x", x), call.read("tokens", tokens[..., None], (*x.shape[:-1], 1))
    if "int" not in str(tokens.dtype):
        raise TypeError(f"tokens has type {tokens.dtype}; give integers")
    count, vocabulary = math.prod(x.shape[:-1]), x.shape[-1] if weights is None else weights.shape[0]
    rows, ids, result = x.reshape(count, x.shape[-1]), tokens.reshape(count), call.framework.empty((count,), "float32")
    step = chunk_rows(vocabulary)
    room = call.framework.empty((min(step, count), vocabulary), "float32")
    for start in range(0, count, step):
        part = slice(start, start + step)
        held = room[: len(ids[part])]
        logits = rows[part] if weights is None else run_linear(rows[part], weights, None, held)
        result[part] = call.framework.pick(run_softmax("log_softmax", logits, scale, held), ids[part])
    return result.reshape(x.shape[:-1])


def token_logprobs(x: Array, tokens: Array, weights: Weights | Array | None = None, *, scale: float = 1.0) -> Array:
    """Each row's `log_softmax(logits * scale)` at its token, as float32. A negative token, such as -100, gives 0.

    The logits are `x`; or with `weights`, `linear(x, weights)` in float32, of which only a few rows exist at a time,
    in the backward pass too.
    """
    if is_recorded(x, weights):
        return cast(Array, operations().token_logprobs(x, tokens, weights, scale))
    return cast(Array, run_token_logprobs(x, tokens, weights, scale))
