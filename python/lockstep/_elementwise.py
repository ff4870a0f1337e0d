"""Activations, arithmetic, splitting and the quantizers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

from ._arrays import Array, Call, check_shape, is_recorded, operations, whole

SILU, RELU_SQUARED, GELU, GELU_ERF = 0, 1, 2, 5  # ls_activation


def run_activate(x: Any, up: Any, activation: int, out: Any = None) -> Any:
    call = Call(x)
    x = call.read("x", x)
    return call.run("activate", (call.write_like(out, x), x, call.optional("up", up, x.shape)), activation)


def _activate(activation: int, x: Array, up: Array | None, out: Array | None) -> Array:
    if is_recorded(x, up, out):
        return cast(Array, operations().run("activate", x, up, activation, out=out))
    return cast(Array, run_activate(x, up, activation, out))


def silu(x: Array, up: Array | None = None, *, out: Array | None = None) -> Array:
    """`x * sigmoid(x)`, times `up` if that is given."""
    return _activate(SILU, x, up, out)


def gelu(x: Array, up: Array | None = None, *, approximate: str = "tanh", out: Array | None = None) -> Array:
    """GELU in its tanh form or, if `approximate` is "none", by erf; times `up` if that is given."""
    if approximate not in ("tanh", "none"):
        raise ValueError(f"approximate={approximate!r} is unknown; use 'tanh', or 'none' for erf")
    return _activate(GELU if approximate == "tanh" else GELU_ERF, x, up, out)


def relu_squared(x: Array, up: Array | None = None, *, out: Array | None = None) -> Array:
    """`max(x, 0)**2`, times `up` if that is given."""
    return _activate(RELU_SQUARED, x, up, out)


def run_combine(kernel: str, a: Any, b: Any, out: Any = None) -> Any:
    call = Call(a)
    a = call.read("a", a)
    b = call.read("b", b)
    if b.shape != a.shape:
        is_row = 0 < b.ndim <= a.ndim and all(size == 1 for size in b.shape[:-1])
        check_shape("b", b, (*b.shape[:-1], a.shape[-1]) if is_row else a.shape)
    return call.run(kernel, (call.write_like(out, a), a, b))


def _combine(kernel: str, a: Array, b: Array, out: Array | None) -> Array:
    if is_recorded(a, b, out):
        return cast(Array, operations().run(kernel, a, b, out=out))
    return cast(Array, run_combine(kernel, a, b, out))


def add(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """`a + b`, where `b` has the shape of `a` or is one row."""
    return _combine("add", a, b, out)


def mul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """`a * b`, where `b` has the shape of `a` or is one row."""
    return _combine("multiply", a, b, out)


def split(x: Array, sizes: Sequence[int], *, dim: int = -1) -> tuple[Array, ...]:
    """Copies of adjacent ranges of an axis. Those of the last have no gaps."""
    if dim != -1:
        return tuple(cast(Array, part.swapaxes(dim, -1)) for part in split(x.swapaxes(dim, -1), sizes))
    if is_recorded(x):
        return tuple(part.clone().contiguous() for part in cast(Any, x).split(list(sizes), -1))
    call = Call(x)
    x = call.read("x", x)
    sizes = [whole("a size", size, 48) for size in sizes]
    if x.shape[-1:] != (sum(sizes),):
        raise ValueError(f"the sizes add up to {sum(sizes)}; they must fill the last axis of {tuple(x.shape)}")
    parts = [call.framework.empty((*x.shape[:-1], size), x.dtype) for size in sizes]
    return tuple(
        call.run("split", (part, x), first) for part, first in zip(parts, accumulate([0, *sizes]), strict=False)
    )


def run_quantize(x: Any, block: int) -> tuple[Any, Any]:
    """A block of 0 is the whole row."""
    call = Call(x)
    x = call.read("x", x)
    if not x.shape or not x.shape[-1]:
        raise ValueError(f"x has the shape {tuple(x.shape)}; give rows of at least one element")
    scales = call.framework.empty((*x.shape[:-1], -(-x.shape[-1] // block) if block else 1), "float32")
    kernel = "quantize_blocks" if block else "quantize_tokens"
    return call.run(kernel, (call.framework.empty(x.shape, "int8"), scales, x), block), scales


def _quantize(x: Any, block: int) -> tuple[Any, Any]:
    codes, scales = operations().run("quantize", x.detach(), block) if is_recorded(x) else run_quantize(x, block)
    return codes, scales


def quantize_tokens(x: Array) -> tuple[Array, Array]:
    """BitNet's int8 codes, and a float32 scale for each row, so that `x` is about `codes * scales`."""
    return _quantize(x, 0)


def quantize_blocks(x: Array, block: int = 32) -> tuple[Array, Array]:
    """int8 codes, and a float32 scale for each `block` elements of a row: 32 or 256."""
    if block not in (32, 256):
        raise ValueError(f"there are no blocks of {block}; use 32 or 256")
    return _quantize(x, int(block))
