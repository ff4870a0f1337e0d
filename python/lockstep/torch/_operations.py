"""The kernels as `torch.ops.lockstep`, each with its shapes, its gradient and its rule for `vmap`.

The package's functions come here when PyTorch is recording or needs a gradient, and otherwise call the kernels
directly, which is faster for a small tensor. The functions at the end take those calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _attention, _elementwise, _rope, _rows, _sampling, _weights
from . import _gradients

ops = torch.ops.lockstep

# ---- Registering ----


def _map_over_batch(name: str, rows: Sequence[int], info: Any, dims: Sequence[Any], *inputs: Any) -> tuple[Any, Any]:
    """The inputs that `rows` names take one more leading axis. If any other is batched, there is a call for each."""
    batched = [isinstance(dim, int) for dim in dims]
    moved = [x.movedim(dim, 0) if isinstance(dim, int) else x for x, dim in zip(inputs, dims, strict=True)]
    if all(i in rows and moved[i].ndim > 1 for i in range(len(dims)) if batched[i]):
        for i in rows:
            if not batched[i] and moved[i] is not None:
                moved[i] = moved[i].expand(info.batch_size, *moved[i].shape)
        if name in ("add", "multiply"):  # whose second input may be one row
            a, b = moved
            moved[1] = b.reshape(len(b), *[1] * (a.ndim - b.ndim), *b.shape[1:]).expand_as(a)
        result = getattr(ops, name)(*moved)
    else:
        columns = [x if is_batched else [x] * info.batch_size for x, is_batched in zip(moved, batched, strict=True)]
        each = [getattr(ops, name)(*own) for own in zip(*columns, strict=True)]
        result = torch.stack(each) if isinstance(each[0], Tensor) else tuple(map(torch.stack, zip(*each, strict=True)))
    return result, 0 if isinstance(result, Tensor) else (0,) * len(result)


def _register(
    schema: str,
    forward: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    rows: Sequence[int] = (),
    keeps_output: bool = False,
) -> None:
    """With `keeps_output`, `backward` gets that in place of the first input."""
    name = schema.partition("(")[0]
    op = torch.library.custom_op(f"lockstep::{name}", forward, mutates_args=(), schema=schema.removeprefix(name))
    op.register_fake(fake)
    op.register_vmap(partial(_map_over_batch, name, rows))
    if backward is None:
        return

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = (output, *inputs[1:]) if keeps_output else inputs
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in kept))
        ctx.others = [None if isinstance(x, Tensor) else x for x in kept]
        ctx.weights = _weights.among(kept)

    def differentiate(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs = [other if x is None else x for x, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        found = (*backward(ctx.needs_input_grad, *grads, *inputs), *[None] * len(inputs))
        return tuple(
            grad if needed is True else None for grad, needed in zip(found, ctx.needs_input_grad, strict=False)
        )

    op.register_autograd(differentiate, setup_context=save)


def _like(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _with_last(x: Tensor, size: int, dtype: Any = None) -> Tensor:
    return x.new_empty((*x.shape[:-1], size), dtype=dtype)


def _for_each_row(dtype: Any, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[:-1], dtype=dtype)


def _blocks(x: Tensor, block: int) -> Tensor:
    return _with_last(x, (x.shape[-1] + block - 1) // block if block else 1, torch.float32)


def _run_sample(logits: Tensor, *settings: Tensor) -> Any:
    temperature, top_k, top_p, min_p, seed, choice, position = [
        x if x.ndim or x.is_cuda else x.item() for x in settings
    ]
    unsigned = seed.cpu().numpy().astype("u8") if isinstance(seed, Tensor) else seed % 2**64
    return _sampling.run_sample(logits, temperature, top_k, top_p, min_p, unsigned, choice, position)


for _name in ("softmax", "log_softmax"):
    _schema, _forward = f"{_name}(Tensor x, float scale) -> Tensor", partial(_rows.run_softmax, _name)
    _register(_schema, _forward, _like, getattr(_gradients, _name), [0], keeps_output=True)
for _name, _centres in (("layer_norm", True), ("rms_norm", False)):
    _register(
        f"{_name}(Tensor x, Tensor? weight, Tensor? bias, float eps) -> Tensor",
        partial(_rows.run_norm, _name),
        _like,
        partial(_gradients.norm, _centres),
        [0],
    )
    _register(
        f"add_{_name}(Tensor x, Tensor residual, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor)",
        partial(_rows.run_add_norm, f"add_{_name}"),
        lambda x, residual, *_: (_like(x), _like(residual)),
        partial(_gradients.add_norm, _centres),
        [0, 1],
    )
for _name in ("add", "multiply"):
    _schema, _forward = f"{_name}(Tensor a, Tensor b) -> Tensor", partial(_elementwise.run_combine, _name)
    _register(_schema, _forward, _like, getattr(_gradients, _name), [0, 1])
_register(
    "activate(Tensor x, Tensor? up, int activation) -> Tensor",
    _elementwise.run_activate,
    _like,
    _gradients.activate,
    [0, 1],
)
_register(
    "quantize(Tensor x, int block) -> (Tensor, Tensor)",
    _elementwise.run_quantize,
    lambda x, block: (x.new_empty(x.shape, dtype=torch.int8), _blocks(x, block)),
    rows=[0],
)
_register(
    "rope(Tensor x, Tensor positions, float base, bool interleaved, float[] divisors) -> Tensor",
    _rope.run_rope,
    _like,
    _gradients.rope,
    [0, 1],
)
_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor lengths, Tensor key_lengths, bool causal, int window, float scale"
_register(
    f"attention({_ATTENTION}) -> Tensor",
    _attention.run_packed_attention,
    _like,
    lambda needs, *inputs: ops.attention_backward(*inputs),
)
_register(
    f"attention_backward(Tensor grad, {_ATTENTION}) -> (Tensor, Tensor, Tensor)",
    _gradients.attention,
    lambda grad, q, k, v, *_: (_like(q), _like(k), _like(v)),
)
_register(
    "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    _weights.run_linear,
    lambda x, weight, bias: _with_last(x, weight.shape[0]),
    _gradients.linear,
    [0],
)
_register(
    "prepared_linear(Tensor x, SymInt key, SymInt outputs) -> Tensor",
    lambda x, key, _: _weights.run_linear(x, _weights.find(key), None),
    lambda x, key, outputs: _with_last(x, outputs),
    _gradients.prepared_linear,
    [0],
)
_register(
    "linear_int8(Tensor codes, Tensor scales, SymInt key, SymInt outputs) -> Tensor",
    lambda codes, scales, key, _: _weights.run_linear_int8(codes, scales, _weights.find(key)),
    lambda codes, scales, key, outputs: _with_last(codes, outputs, torch.float32),
    rows=[0, 1],
)
_register(
    "embedding(Tensor ids, SymInt key, SymInt width, float scale) -> Tensor",
    lambda ids, key, _, scale: _weights.run_embedding(ids, _weights.find(key), scale),
    lambda ids, key, width, scale: ids.new_empty((*ids.shape, width), dtype=torch.float32),
    rows=[0],
)
_register(
    "token_logprobs(Tensor x, Tensor tokens, Tensor? weight, float scale) -> Tensor",
    _sampling.run_token_logprobs,
    partial(_for_each_row, torch.float32),
    _gradients.token_logprobs,
    [0, 1],
)
_register(
    "sampling_softmax(Tensor logits, float temperature) -> (Tensor, Tensor, Tensor)",
    _sampling.run_sampling_softmax,
    lambda x, _: (_like(x).float(), _blocks(x, _sampling.SAMPLING_BLOCK), _for_each_row(torch.int64, x)),
    rows=[0],
)
_register(
    "sample(Tensor logits, Tensor temperature, Tensor top_k, Tensor top_p, Tensor min_p, Tensor seed, Tensor choice, "
    "Tensor position) -> Tensor",
    _run_sample,
    partial(_for_each_row, torch.int64),
)

# ---- The package's calls ----


def run(name: str, *inputs: Any, out: Any = None) -> Any:
    """PyTorch would silently drop a tangent. The first result takes the first input's type, so for an `out` of another,
    that is widened, and the result is still rounded only once."""
    if not torch.compiler.is_compiling() and forward_ad._current_level >= 0:
        raise RuntimeError("the kernels have no forward-mode derivatives, so a tangent would be lost; use reverse mode")
    if out is None:
        return getattr(ops, name)(*inputs)
    first = inputs[0].float() if inputs[0].dtype != out.dtype and inputs[0].is_floating_point() else inputs[0]
    result = getattr(ops, name)(first, *inputs[1:])
    return out.copy_(result) if isinstance(result, Tensor) else (out.copy_(result[0]), *result[1:])


def number(value: Any) -> float:
    if isinstance(value, Tensor) and value.requires_grad:
        raise RuntimeError("a scalar argument requires a gradient, but it is a constant to the kernel; detach() it")
    return float(value)


def rope(x: Tensor, position: Any, base: float, interleaved: bool, divisors: list[float]) -> Any:
    if not getattr(position, "ndim", 0):
        position = torch.arange(x.shape[0], device=x.device) + position
    return run("rope", x, position, float(base), bool(interleaved), divisors)


def attention(q: Tensor, k: Tensor, v: Tensor, lengths: Any, key_lengths: Any, *settings: Any) -> Any:
    sizes = [x if isinstance(x, Tensor) else torch.tensor(x, device="cpu") for x in (lengths, key_lengths)]
    return run("attention", q, k, v, *sizes, *settings)


def linear(x: Tensor, weights: Any, bias: Any, out: Any) -> Any:
    if isinstance(weights, Tensor):
        return run("linear", x, weights, bias, out=out)
    if bias is None:
        return run("prepared_linear", x, weights._key, weights.shape[0], out=out)
    y = run("add", run("prepared_linear", x.float(), weights._key, weights.shape[0]), bias)
    return y.to(x.dtype) if out is None else out.copy_(y)


def token_logprobs(x: Tensor, tokens: Tensor, weights: Any, scale: float) -> Any:
    if isinstance(weights, _weights.Weights):
        x, weights = linear(x.float(), weights, None, None), None
    return run("token_logprobs", x, tokens, weights, number(scale))


def sampling_softmax(logits: Tensor, temperature: float) -> Any:
    return run("sampling_softmax", logits.detach(), number(temperature))


def sample(logits: Tensor, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seed: Any, *others: Any) -> Any:
    def tensor(value: Any, dtype: Any = None) -> Tensor:
        return value.detach() if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype, device="cpu")

    def signed(value: Any) -> Any:
        return value - 2**64 if isinstance(value, int) and value >= 2**63 else value

    seed = [signed(each) for each in seed] if isinstance(seed, list | tuple) else signed(seed)
    reals = [tensor(value, torch.float32) for value in (temperature, top_p, min_p)]
    return run("sample", logits.detach(), reals[0], tensor(top_k), *reals[1:], *[tensor(x) for x in (seed, *others)])
