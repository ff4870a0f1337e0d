"""The kernels under the names and signatures of `torch.nn.functional`, to swap into a model that is written already."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import lockstep


def _softmax(kernel: Callable[..., Tensor], x: Tensor, dim: int, dtype: Any) -> Tensor:
    return kernel(x if dtype is None else x.to(dtype), dim=dim if x.ndim else -1)


def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _softmax(lockstep.softmax, input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return _softmax(lockstep.log_softmax, input, dim, dtype)


def _norm_in_steps(centres: bool, x: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
    """For a negative epsilon, which PyTorch takes and the kernels refuse. Every step is exact too."""
    mean = x.new_full((1, x.shape[-1]), 1 / x.shape[-1], dtype=torch.float32)
    y = x.float() - lockstep.linear(x.float(), mean) if centres else x.float()
    y = y / (lockstep.linear(y * y, mean) + eps).sqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


def _norm(centres: bool, x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    if not shape or tuple(x.shape[-len(shape) :]) != tuple(shape):
        raise ValueError(f"the input has the shape {tuple(x.shape)}; it must end with {tuple(shape)}")
    rows, (weight, bias) = x.flatten(-len(shape)), [None if p is None else p.flatten() for p in (weight, bias)]
    if eps < 0:
        return _norm_in_steps(centres, rows, weight, bias, eps).reshape(x.shape)
    return (lockstep.layer_norm if centres else lockstep.rms_norm)(rows, weight, bias, eps).reshape(x.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _norm(True, input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    return _norm(False, input, normalized_shape, weight, None, torch.finfo(torch.float32).eps if eps is None else eps)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.copy_(lockstep.silu(input.clone())) if inplace else lockstep.silu(input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return lockstep.gelu(input, approximate=approximate)


def _combine(kernel: Callable[..., Tensor], a: Tensor, b: Tensor | float, alpha: float = 1) -> Tensor:
    dtype = torch.result_type(a, b)
    other = torch.as_tensor(b, device=a.device)
    if alpha != 1 or not other.is_floating_point():
        other = other.float() * alpha
    return kernel(*torch.broadcast_tensors(a.to(dtype), other))


def add(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
    return _combine(lockstep.add, input, other, alpha)


def mul(input: Tensor, other: Tensor | float) -> Tensor:
    return _combine(lockstep.mul, input, other)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 1:
        return linear(input, weight[None], bias).squeeze(-1)
    if weight.shape[1] == 0:
        input, weight = F.pad(input, (0, 1)), F.pad(weight, (0, 1))
    if bias is None or bias.shape == weight.shape[:1]:
        return lockstep.linear(input, weight, bias)
    return add(lockstep.linear(input.float(), weight), bias).to(input.dtype)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """With no dropout, and no mask but the causal one, which as in PyTorch starts at the first query and key."""
    if attn_mask is not None or dropout_p:
        raise NotImplementedError("there is no dropout or attn_mask; for padding, use lockstep.packed_attention")
    rank, (queries, size), (keys, value_size) = max(query.ndim, key.ndim), query.shape[-2:], value.shape[-2:]
    scale = size**-0.5 if scale is None else scale
    if is_causal and queries > keys:  # the rest see every key
        parts = [(query[..., :keys, :], True), (query[..., keys:, :], False)]
        return torch.cat(
            [scaled_dot_product_attention(q, key, value, None, 0, c, scale, enable_gqa) for q, c in parts], -2
        )
    qkv = [x[None] if x.ndim == 2 else x for x in (query, key, value)]
    heads, kv_heads = max(x.shape[-3] for x in qkv), max(x.shape[-3] for x in qkv[1:])
    if not enable_gqa and kv_heads not in (1, heads):
        raise ValueError(f"there are {heads} heads but {kv_heads} of keys; set enable_gqa")
    batch = torch.broadcast_shapes(*[x.shape[:-3] for x in qkv])

    def by_token(x: Tensor, count: int, tokens: int) -> Tensor:
        x = x if size == value_size else F.pad(x, (0, max(size, value_size) - x.shape[-1]))
        return x[..., :tokens, :].expand(*batch, count, -1, -1).transpose(-3, -2)

    seen = queries if is_causal else keys
    q, k, v = by_token(qkv[0], heads, queries), by_token(qkv[1], kv_heads, seen), by_token(qkv[2], kv_heads, seen)
    y = lockstep.packed_attention(q, k, v, causal=is_causal, scale=scale)[..., :value_size].transpose(-3, -2)
    return y[0] if rank == 2 else y
