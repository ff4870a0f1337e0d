"""Activations, arithmetic, splitting, RoPE and the quantizers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

from ._arrays import Array, Call, check_shape, whole
from ._rows import read_positions

_SILU, _RELU_SQUARED, _GELU = range(3)


def _activate(activation: int, x: Array, up: Array | None, out: Array | None) -> Array:
    call = Call(x)
    x = call.read("x", x)
    operands = call.write_like(out, x), x, call.optional("up", up, x.shape)
    return cast(Array, call.run("activate", operands, activation))


def silu(x: Array, up: Array | None = None, *, out: Array | None = None) -> Array:
    """`x * sigmoid(x)`, times `up` if that is given."""
    return _activate(_SILU, x, up, out)


def gelu(x: Array, up: Array | None = None, *, out: Array | None = None) -> Array:
    """GELU in its tanh form, which is PyTorch's `approximate="tanh"`, times `up` if that is given."""
    return _activate(_GELU, x, up, out)


def relu_squared(x: Array, up: Array | None = None, *, out: Array | None = None) -> Array:
    """`max(x, 0)**2`, times `up` if that is given."""
    return _activate(_RELU_SQUARED, x, up, out)


def _combine(kernel: str, a: Array, b: Array, out: Array | None) -> Array:
    call = Call(a)
    a = call.read("a", a)
    b = call.read("b", b)
    if b.shape != a.shape:
        is_row = 0 < b.ndim <= a.ndim and all(size == 1 for size in b.shape[:-1])
        check_shape("b", b, (*b.shape[:-1], a.shape[-1]) if is_row else a.shape)
    return cast(Array, call.run(kernel, (call.write_like(out, a), a, b)))


def add(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """`a + b`, where `b` has the shape of `a` or is one row."""
    return _combine("add", a, b, out)


def mul(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """`a * b`, where `b` has the shape of `a` or is one row."""
    return _combine("multiply", a, b, out)


def split(x: Array, sizes: Sequence[int]) -> tuple[Array, ...]:
    """Copies of adjacent ranges of the last axis, each with no gaps."""
    call = Call(x)
    x = call.read("x", x)
    sizes = [whole("a size", size, 48) for size in sizes]
    if x.shape[-1:] != (sum(sizes),):
        raise ValueError(f"the sizes add up to {sum(sizes)}; they must fill the last axis of {tuple(x.shape)}")
    parts = [call.framework.empty((*x.shape[:-1], size), x.dtype) for size in sizes]
    return tuple(
        call.run("split", (part, x), first) for part, first in zip(parts, accumulate([0, *sizes]), strict=False)
    )


def as_tokens(call: Call, name: str, x: Any) -> Any:
    """`(..., heads, head_size)` with the last two axes as one."""
    if not (plain := call.framework.is_plain(x)):
        call.framework.check(name, x)
    if x.ndim < 3:
        raise ValueError(f"{name} has the shape {tuple(x.shape)}; it must be (tokens, heads, head_size)")
    *tokens, heads, head_size = x.shape
    rows = x.reshape(*tokens, heads * head_size)
    return rows if plain else call.read(name, rows)


def rope(x: Array, position: int | Array = 0, *, base: float = 10000.0, interleaved: bool = False) -> Array:
    """Rotates `x`, of the shape `(tokens, heads, head_size)`.

    `position` is the first token's, or an array with an integer for each token; then the tokens may have several axes,
    and a negative position turns back. A pair is channels `i` and `i + head_size / 2` or, if `interleaved`,
    `2i` and `2i + 1`.
    """
    call = Call(x)
    rows = as_tokens(call, "x", x)
    start, positions = read_positions(call, position, rows.shape[:-1])
    if positions is None and rows.ndim > 2:
        raise ValueError(f"x has the shape {tuple(x.shape)}; for a batch, give an array with each token's position")
    y = call.run("rope", (call.write_like(None, rows), rows, positions), x.shape[-1], base, start, bool(interleaved))
    return cast(Array, y.reshape(x.shape))


def _quantize(kernel: str, x: Array, block: int | None) -> tuple[Array, Array]:
    call = Call(x)
    x = call.read("x", x)
    if not x.shape or not x.shape[-1]:
        raise ValueError(f"x has the shape {tuple(x.shape)}; give rows of at least one element")
    scales = call.framework.empty((*x.shape[:-1], -(-x.shape[-1] // block) if block else 1), "float32")
    return call.run(kernel, (call.framework.empty(x.shape, "int8"), scales, x), block or 0), scales


def quantize_tokens(x: Array) -> tuple[Array, Array]:
    """BitNet's int8 codes, and a float32 scale for each row, so that `x` is about `codes * scales`."""
    return _quantize("quantize_tokens", x, None)


def quantize_blocks(x: Array, block: int = 32) -> tuple[Array, Array]:
    """int8 codes, and a float32 scale for each `block` elements of a row: 32 or 256."""
    if block not in (32, 256):
        raise ValueError(f"there are no blocks of {block}; use 32 or 256")
    return _quantize("quantize_blocks", x, int(block))
