"""The kernels' backward passes, in PyTorch's own operations. They are accurate, but their bits depend on the device.

Each takes which inputs need a gradient, the outputs' gradients and then the inputs, and returns the first inputs'.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._elementwise import GELU, RELU_SQUARED, SILU
from .._sampling import chunk_rows

Needs = Sequence[bool]
Gradients = tuple[Tensor | None, ...]


def softmax(needs: Needs, grad: Tensor, y: Tensor, scale: float) -> Gradients:
    y, grad = y.float(), grad.float()
    return ((grad - (grad * y).sum(-1, keepdim=True)) * y * scale,)


def log_softmax(needs: Needs, grad: Tensor, y: Tensor, scale: float) -> Gradients:
    grad = grad.float()
    return ((grad - y.float().exp() * grad.sum(-1, keepdim=True)) * scale,)


def norm(centres: bool, needs: Needs, grad: Tensor, x: Tensor, weight: Any, bias: Any, eps: float) -> Gradients:
    def centred(rows: Tensor) -> Tensor:
        return rows - rows.mean(-1, keepdim=True) if centres else rows

    grad, x = grad.float(), centred(x.float())
    inverse = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    unit, weighted = x * inverse, grad if weight is None else grad * weight
    return (
        (centred(weighted) - unit * (weighted * unit).mean(-1, keepdim=True)) * inverse,
        (grad * unit).sum_to_size(weight.shape) if needs[1] else None,
        grad.sum_to_size(bias.shape) if needs[2] else None,
    )


def add_norm(centres: bool, needs: Needs, grad: Tensor, of_sum: Tensor, x: Tensor, r: Tensor, *rest: Any) -> Gradients:
    through_norm, *parameters = norm(centres, needs[1:], grad, x.float() + r, *rest)
    return (through_norm + of_sum, through_norm + of_sum, *parameters)


def activate(needs: Needs, grad: Tensor, x: Tensor, up: Any, activation: int) -> Gradients:
    x, grad = x.float(), grad.float()
    inner = grad if up is None else grad * up
    if activation == RELU_SQUARED:
        return 2 * inner * x.relu(), grad * x.relu().square() if needs[1] else None
    if activation == SILU:
        sigmoid = x.sigmoid()
        return inner * sigmoid * (1 + x * (1 - sigmoid)), grad * x * sigmoid if needs[1] else None
    form = "tanh" if activation == GELU else "none"
    of_x = torch.ops.aten.gelu_backward(inner, x, approximate=form)
    return of_x, grad * F.gelu(x, approximate=form) if needs[1] else None


def add(needs: Needs, grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return grad, grad.float().sum_to_size(b.shape) if needs[1] else None


def multiply(needs: Needs, grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return grad.float() * b if needs[0] else None, (grad.float() * a).sum_to_size(b.shape) if needs[1] else None


def rope(needs: Needs, grad: Tensor, x: Tensor, positions: Tensor, *settings: Any) -> Gradients:
    return (torch.ops.lockstep.rope(grad, -positions, *settings),)


def linear(needs: Needs, grad: Tensor, x: Tensor, weight: Tensor, bias: Any = None) -> Gradients:
    """In the weight's type, which decides the forward pass's accuracy too."""
    rows = grad.reshape(-1, weight.shape[0])
    narrow = rows.to(weight.dtype)
    return (
        (narrow @ weight).reshape(x.shape) if needs[0] else None,
        narrow.T @ x.reshape(-1, weight.shape[1]).to(weight.dtype) if needs[1] else None,
        rows.sum(0, dtype=torch.float32) if bias is not None and needs[2] else None,
    )


def prepared_linear(needs: Needs, grad: Tensor, x: Tensor, key: int, outputs: int) -> Gradients:
    weight = torch.ops.lockstep.embedding(torch.arange(outputs, device=x.device), key, x.shape[-1], 1.0)
    return linear((True, False), grad, x, weight)[:1]


def through_cap(logits: Tensor, cap: float) -> Tensor:
    """The slope of `cap * tanh(x / cap)`, from its value."""
    return 1 - (logits / cap).square()


def token_logprobs(
    needs: Needs, grad: Tensor, x: Tensor, tokens: Tensor, weight: Any, scale: float, cap: float | None = None
) -> Gradients:
    """It makes the logits again, a few rows at a time."""
    rows, ids = x.reshape(-1, x.shape[-1]), tokens.reshape(-1, 1).long()
    grad, ids = torch.where(ids < 0, 0, grad.reshape(-1, 1) * scale), ids.clamp(min=0)
    of_rows, of_weight = [rows[:0].float()], torch.zeros_like(weight, dtype=torch.float32) if needs[2] else None
    step = chunk_rows(x.shape[-1] if weight is None else weight.shape[0])
    for start in range(0, rows.shape[0], step):
        part = slice(start, start + step)
        logits = (rows[part] if weight is None else F.linear(rows[part].to(weight.dtype), weight)).float()
        logits = cap * (logits / cap).tanh() if cap else logits
        found = ((logits * scale).softmax(-1) * -grad[part]).scatter_add(-1, ids[part], grad[part])
        found = found * through_cap(logits, cap) if cap else found
        if weight is not None:
            found, more, _ = linear((True, needs[2]), found, rows[part], weight)
            of_weight = None if of_weight is None else of_weight + more
        of_rows.append(found.float())
    return torch.cat(of_rows).reshape(x.shape), None, of_weight


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool, window: int, scale: float) -> Tensor:
    """On `(sequences, tokens, heads, head_size)`."""
    queries, keys, mask = q.shape[1], k.shape[1], None
    if causal and (queries != keys or 0 < window < keys):
        mask = q.new_ones(queries, keys, dtype=torch.bool).tril(keys - queries)
        mask = mask.triu(keys - queries - window + 1) if window else mask
    heads = (x.transpose(1, 2).to(q.dtype) for x in (q, k, v))
    y = F.scaled_dot_product_attention(*heads, mask, is_causal=causal and mask is None, scale=scale, enable_gqa=True)
    return y.transpose(1, 2)


def attention(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, key_lengths: Tensor, *settings: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """An operation of its own, since it reads the lengths. Neighbours of one length go together."""
    found = q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    runs, counts = torch.stack([lengths.cpu(), key_lengths.cpu()], 1).unique_consecutive(dim=0, return_counts=True)
    query = key = 0
    for (queries, keys), count in zip(runs.tolist(), counts.tolist(), strict=True):
        own, seen = slice(query, query + count * queries), slice(key, key + count * keys)
        query, key, parts = own.stop, seen.stop, (own, seen, seen)
        if not queries:
            continue
        inputs = [x[part].unflatten(0, (count, -1)) for x, part in zip((q, k, v), parts, strict=True)]
        pull_back = torch.func.vjp(lambda *qkv: _attend(*qkv, *settings), *inputs)[1]
        for total, part, piece in zip(found, parts, pull_back(grad[own].unflatten(0, (count, -1))), strict=True):
            total[part] = piece.flatten(0, 1)
    return found
