"""Softmax, the norms and sampling, each over the last axis."""

from typing import Any, cast

from ._arrays import Array, Call, Shape, whole

SAMPLING_BLOCK = 1024


def _softmax(kernel: str, x: Array, scale: float, out: Array | None) -> Array:
    call = Call(x)
    x = call.read("x", x)
    return cast(Array, call.run(kernel, (call.write_like(out, x), x), scale))


def softmax(x: Array, *, scale: float = 1.0, out: Array | None = None) -> Array:
    """The softmax of `x * scale`. A row of only -inf gives zeros."""
    return _softmax("softmax", x, scale, out)


def log_softmax(x: Array, *, scale: float = 1.0, out: Array | None = None) -> Array:
    """The logarithm of the softmax of `x * scale`. A row of only -inf stays so."""
    return _softmax("log_softmax", x, scale, out)


def _start_norm(x: Any, weight: Any, bias: Any, c4_channels: int | None) -> tuple[Call, Any, Any]:
    call = Call(x, None, 0 if c4_channels is None else whole("c4_channels", c4_channels, 48))
    row: Shape = x.shape[-1:]
    if c4_channels is not None:
        row = (c4_channels,)
        if len(x.shape) != 3 or (x.shape[0], x.shape[2]) != (-(-c4_channels // 4), 4):
            raise ValueError(
                f"{tuple(x.shape)} is not C4 for {c4_channels} channels; use (ceil(channels / 4), rows, 4)"
            )
    return call, call.optional("weight", weight, row), call.optional("bias", bias, row)


def _norm(kernel: str, x: Array, weight: Any, bias: Any, eps: float, out: Any, c4_channels: int | None) -> Array:
    call, weight, bias = _start_norm(x, weight, bias, c4_channels)
    x = call.read("x", x)
    return cast(Array, call.run(kernel, (call.write_like(out, x), x, weight, bias), eps))


def _add_norm(
    kernel: str, a: Array, b: Array, weight: Any, bias: Any, eps: float, out: Any, c4_channels: int | None
) -> tuple[Array, Array]:
    call, weight, bias = _start_norm(a, weight, bias, c4_channels)
    a, b = call.read("x", a), call.read("residual", b, a.shape)
    total = call.framework.empty_like(b)
    return call.run(kernel, (call.write_like(out, a), total, a, b, weight, bias), eps), total


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`.

    With `c4_channels`, `x` has the C4 layout, `(ceil(channels / 4), rows, 4)`, and so has the result.
    """
    return _norm("layer_norm", x, weight, bias, eps, out, c4_channels)


def rms_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> Array:
    """`x / sqrt(mean(x**2) + eps) * weight + bias`."""
    return _norm("rms_norm", x, weight, bias, eps, out, c4_channels)


def add_layer_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> tuple[Array, Array]:
    """`layer_norm(x + residual)` in the dtype of `x`, and then that sum in the dtype of `residual`.

    The norm is of the float32 sum, before it is rounded.
    """
    return _add_norm("add_layer_norm", x, residual, weight, bias, eps, out, c4_channels)


def add_rms_norm(
    x: Array,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> tuple[Array, Array]:
    """`rms_norm(x + residual)` and then that sum, as `add_layer_norm` gives them."""
    return _add_norm("add_rms_norm", x, residual, weight, bias, eps, out, c4_channels)


def _start_sampling(logits: Any) -> tuple[Call, Any, tuple[int, ...]]:
    call = Call(logits)
    if not logits.shape or not logits.shape[-1]:
        raise ValueError(f"logits of the shape {tuple(logits.shape)} have no token to choose; give at least one")
    return call, call.read("logits", logits), tuple(logits.shape[:-1])


def sampling_softmax(logits: Array, temperature: float = 1.0) -> tuple[Array, Array, Array]:
    """`exp((logits - max) / temperature)` as float32, the sums of its blocks of 1,024, and the argmax as int64."""
    call, logits, rows = _start_sampling(logits)
    weights = call.framework.empty(logits.shape, "float32")
    sums = call.framework.empty((*rows, -(-logits.shape[-1] // SAMPLING_BLOCK)), "float32")
    argmax = call.framework.empty((*rows, 1), "int64")
    call.run("sampling_softmax", (weights, sums, argmax, logits), temperature)
    return weights, sums, argmax[..., 0]


def sample(
    logits: Array,
    temperature: float = 1.0,
    *,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    seed: int = 0,
    choice: int = 0,
    position: int | Array = 0,
) -> Array:
    """Samples a token for each row, as int64; -1 where the largest logit is not finite.

    The token is a function of the logits, `seed`, `choice` plus the row's number, and `position`, which may be an array
    with an integer for each row. To get another, change one of them.
    """
    call, logits, rows = _start_sampling(logits)
    start, positions = read_positions(call, position, rows)
    numbers = whole("seed", seed, 64), whole("choice", choice), whole("top_k", top_k), temperature, top_p, min_p, start
    tokens = call.run("sample", (call.framework.empty((*rows, 1), "int64"), logits, positions), *numbers)
    return cast(Array, tokens[..., 0])


def read_positions(call: Call, position: Any, rows: Shape) -> tuple[int, Any]:
    """One number, or a column with one for each row."""
    if getattr(position, "ndim", 0) == 0 and not getattr(position, "is_cuda", False):
        return whole("position", position), None
    return 0, call.read("position", call.read("position", position, rows)[..., None])
