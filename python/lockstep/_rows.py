"""Softmax and the norms, over the last axis or another."""

from typing import Any, cast

from ._arrays import Array, Call, Shape, along, is_recorded, operations, whole


def run_softmax(kernel: str, x: Any, scale: float, out: Any = None) -> Any:
    call = Call(x)
    x = call.read("x", x)
    return call.run(kernel, (call.write_like(out, x), x), scale)


def _softmax(x: Any, kernel: str, scale: float, dim: int = -1, out: Any = None) -> Any:
    if dim != -1:
        return along(dim, _softmax, x, out, kernel, scale)
    if is_recorded(x, out):
        return operations().run(kernel, x, operations().number(scale), out=out)
    return run_softmax(kernel, x, scale, out)


def softmax(x: Array, *, dim: int = -1, scale: float = 1.0, out: Array | None = None) -> Array:
    """The softmax of `x * scale`. A row of only -inf gives zeros."""
    return cast(Array, _softmax(x, "softmax", scale, dim, out))


def log_softmax(x: Array, *, dim: int = -1, scale: float = 1.0, out: Array | None = None) -> Array:
    """The logarithm of the softmax of `x * scale`. A row of only -inf stays so."""
    return cast(Array, _softmax(x, "log_softmax", scale, dim, out))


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


def run_norm(kernel: str, x: Any, weight: Any, bias: Any, eps: float, out: Any = None, c4: int | None = None) -> Any:
    call, weight, bias = _start_norm(x, weight, bias, c4)
    x = call.read("x", x)
    return call.run(kernel, (call.write_like(out, x), x, weight, bias), eps)


def _norm(
    x: Any, kernel: str, weight: Any, bias: Any, eps: float, c4: int | None, dim: int = -1, out: Any = None
) -> Any:
    if dim != -1:
        if c4 is not None:
            raise ValueError("the C4 layout has its own axes; leave dim out")
        return along(dim, _norm, x, out, kernel, weight, bias, eps, None)
    if c4 is None and is_recorded(x, weight, bias, out):
        return operations().run(kernel, x, weight, bias, operations().number(eps), out=out)
    return run_norm(kernel, x, weight, bias, eps, out, c4)


def run_add_norm(
    kernel: str, a: Any, b: Any, weight: Any, bias: Any, eps: float, out: Any = None, c4: int | None = None
) -> tuple[Any, Any]:
    call, weight, bias = _start_norm(a, weight, bias, c4)
    a, b = call.read("x", a), call.read("residual", b, a.shape)
    total = call.framework.empty_like(b)
    return call.run(kernel, (call.write_like(out, a), total, a, b, weight, bias), eps), total


def _add_norm(
    kernel: str, a: Any, b: Any, weight: Any, bias: Any, eps: float, out: Any, c4: int | None
) -> tuple[Any, Any]:
    if c4 is None and is_recorded(a, b, weight, bias, out):
        y, total = operations().run(kernel, a, b, weight, bias, operations().number(eps), out=out)
        return y, total
    return run_add_norm(kernel, a, b, weight, bias, eps, out, c4)


def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    dim: int = -1,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`.

    With `c4_channels`, `x` has the C4 layout, `(ceil(channels / 4), rows, 4)`, and so has the result.
    """
    return cast(Array, _norm(x, "layer_norm", weight, bias, eps, c4_channels, dim, out))


def rms_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    dim: int = -1,
    out: Array | None = None,
    c4_channels: int | None = None,
) -> Array:
    """`x / sqrt(mean(x**2) + eps) * weight + bias`."""
    return cast(Array, _norm(x, "rms_norm", weight, bias, eps, c4_channels, dim, out))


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
