"""A transformers model whose logits are the engine's own.

The values come from the engine itself, run on the model's parameters, so no second implementation has to agree with it.
For a gradient, transformers' layers also run, up to the head, and the backward pass goes through those.
"""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._arrays import autocast
from .._sampling import run_token_logprobs
from . import _gradients
from ._replica import CPU_BATCH, GPU_BATCH, Batch, Replica, read_batch

M = TypeVar("M")

FAMILIES = ("llama", "mistral", "ministral3", "smollm3", "phi3", "qwen2", "qwen3", "gemma3_text", "gemma4_text", "gpt2")
_REFUSED = {
    "inputs_embeds": "give input_ids",
    "token_type_ids": "leave them out",
    "past_key_values": "generate with lockstep.Model, or with use_cache=False",
    "cache": "generate with lockstep.Model, or with use_cache=False",
}


class _Logits(torch.autograd.Function):
    """The head, with its result known already. That comes in a list, so that it is no input."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, cap: float | None, known: list[Tensor]) -> Tensor:
        ctx.save_for_backward(hidden, weight, known[0] if cap else None)
        ctx.cap = cap
        return known[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        hidden, weight, logits = ctx.saved_tensors
        grad = grad * _gradients.through_cap(logits, ctx.cap) if ctx.cap else grad
        return *_gradients.linear(ctx.needs_input_grad, grad, hidden, weight), None


class _Logprobs(torch.autograd.Function):
    """Likewise for `token_logprobs`."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, tokens: Tensor, weight: Tensor, settings: Any, known: list[Tensor]) -> Tensor:
        ctx.save_for_backward(hidden, tokens, weight)
        ctx.settings = settings
        return known[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *_gradients.token_logprobs(ctx.needs_input_grad, grad, *ctx.saved_tensors, *ctx.settings), None, None


class _ExactForward:
    """What takes the place of a model's `forward`. A copy of the model gets an engine of its own."""

    def __init__(self, model: Any, quant: str | None) -> None:
        self.model, self.quant = model, quant
        self.cap: float | None = getattr(model.config, "final_logit_softcapping", None)
        self._replica: Replica | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_replica": None}

    def replica(self) -> Replica:
        if self._replica is None or self._replica.device != self.model.device:
            self._replica = Replica(self.model, self.quant)
        return self._replica

    def needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in self.model.parameters())

    def head(self) -> Any:
        return autocast(self.model.get_output_embeddings().weight)

    def run_layers(self, input_ids: Tensor, batch: Batch, **keywords: Any) -> Any:
        """transformers keeps packed sequences apart only without a mask, so padding then becomes sequences too."""
        positions, mask = np.zeros(input_ids.numel(), np.int64), np.zeros(input_ids.numel(), np.int64)
        positions[batch.places], mask[batch.places] = batch.positions, 1
        rows = batch.places[batch.positions == 0] // input_ids.shape[1]
        packed = len(set(rows)) < len(rows)
        has_window = getattr(self.model.config, "sliding_window", None)
        if (packed or has_window) and ((np.diff(batch.places) > 1) & (batch.positions[1:] > 0)).any():
            raise ValueError(
                "a sequence has padding inside it, which packing and windows cannot have; move that to an end"
            )
        # LongRoPE has other factors past the original context, and the engine always uses those.
        rope = getattr(self.model.config, "rope_parameters", None) or {}
        positions += rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else 0
        position_ids, attention_mask = (torch.from_numpy(x).view_as(input_ids).to(input_ids) for x in (positions, mask))
        return self.model.base_model(
            input_ids=input_ids,
            attention_mask=None if packed or mask.all() else attention_mask,
            position_ids=position_ids,
            **keywords | {"use_cache": False, "return_dict": True},
        )

    @torch.compiler.disable
    def __call__(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        **keywords: Any,
    ) -> Any:
        from transformers.modeling_outputs import CausalLMOutputWithPast

        for name, advice in _REFUSED.items():
            if keywords.pop(name, None) is not None:
                raise ValueError(f"a patched model takes no {name}; {advice}")
        if input_ids is None:
            raise ValueError("there are no input_ids; give some")
        batch, vocabulary = read_batch(input_ids, attention_mask, position_ids), self.model.config.vocab_size
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep.cpu().numpy()
        places = np.arange(input_ids.numel()).reshape(input_ids.shape)[:, kept]
        if (np.diff(places.ravel()) <= 0).any():
            raise ValueError("logits_to_keep is out of order; give rising indices")
        numbers = np.full(input_ids.numel(), -1)
        numbers[places.ravel()] = np.arange(places.size)
        is_real = torch.from_numpy(np.isin(places, batch.places))
        padding = None if is_real.all() else ~is_real[..., None].to(input_ids.device)
        logits = (torch.empty if padding is None else torch.zeros)(
            (*places.shape, vocabulary), dtype=torch.float32, device=self.model.device
        )

        shows_layers = keywords.get("output_hidden_states") or keywords.get("output_attentions")
        replica, differentiates = self.replica(), self.needs_gradient()
        with replica.alongside() as engine:
            layers = self.run_layers(input_ids, batch, **keywords) if differentiates or shows_layers else {}
            with engine:
                replica.load(self.model)
                list(replica.fill(logits.view(-1, vocabulary), batch, numbers[batch.places]))
        if differentiates:
            hidden = layers["last_hidden_state"][:, kept]
            hidden = hidden if padding is None else hidden.masked_fill(padding, 0)
            logits = _Logits.apply(hidden, self.head(), self.cap, [logits])

        output = CausalLMOutputWithPast(
            loss=None if labels is None else self.model.loss_function(logits, labels, vocabulary, **keywords),
            logits=logits,
            hidden_states=layers.get("hidden_states"),
            attentions=layers.get("attentions"),
        )
        return output.to_tuple() if keywords.get("return_dict") is False else output


def patch(model: M, *, quant: str | None = None) -> M:
    """Makes a causal language model of transformers give float32 logits with the engine's bits, and returns it.

    They are those of a `Model` with the same `quant`, after `update_weights(model.state_dict())`. Padding gets zeros.
    Gradients are PyTorch's, and are not exact. Dropout is turned off.
    """
    target: Any = model
    config = getattr(model, "config", None)
    if getattr(config, "model_type", None) not in FAMILIES or getattr(config, "enable_moe_block", False):
        raise ValueError(f"{type(model).__name__} is not of a dense family that can be patched: {', '.join(FAMILIES)}")
    if (head := target.get_output_embeddings()) is None or head.bias is not None or target.base_model is target:
        raise ValueError(f"{type(model).__name__} has no plain head; load it with AutoModelForCausalLM")
    for module in target.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = 0.0
    target.forward = _ExactForward(model, quant)
    return model


def unpatch(model: M) -> M:
    """Gives a model its own forward pass back, and releases the engine. Dropout stays off."""
    _patched(model)
    delattr(model, "forward")
    return model


def _patched(model: Any) -> _ExactForward:
    forward = model.forward
    while not isinstance(forward, _ExactForward) and hasattr(forward, "__wrapped__"):
        forward = forward.__wrapped__
    if not isinstance(forward, _ExactForward):
        raise ValueError("the model is not patched; call lockstep.torch.patch(model) first")
    return forward


@torch.compiler.disable
def logprobs(
    model: Any,
    input_ids: Tensor,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    where: Tensor | None = None,
    scale: float = 1.0,
) -> Tensor:
    """Each token's log-probability under a patched model, in the shape of `input_ids`, with the sampler's bits.

    It is 0 for padding, for a sequence's first token, and outside `where`, such as a mask of the replies. `scale`
    multiplies the logits. Only a few rows of those exist at a time, in the backward pass too.
    """
    forward, batch = _patched(model), read_batch(input_ids, attention_mask, position_ids)
    scored = batch.positions > 0
    if where is not None:
        scored &= where.expand_as(input_ids).bool().cpu().numpy().flat[batch.places]
    predicts, count = np.roll(scored, -1), int(scored.sum())
    sources, targets = (torch.from_numpy(batch.places[x]).to(model.device) for x in (predicts, scored))
    tokens, found = input_ids.flatten()[targets], targets.new_empty(count, dtype=torch.float32)
    room = found.new_empty(min(count, GPU_BATCH if found.is_cuda else CPU_BATCH), model.config.vocab_size)

    replica, differentiates = forward.replica(), forward.needs_gradient()
    with replica.alongside() as engine:
        layers = forward.run_layers(input_ids, batch) if differentiates else {}
        with engine:
            replica.load(model)
            for first in replica.fill(room, batch, np.where(predicts, np.cumsum(predicts) - 1, -1)):
                part = slice(first, first + len(room))
                found[part] = run_token_logprobs(room[: len(tokens[part])], tokens[part], None, scale)
    if differentiates:
        hidden = layers["last_hidden_state"].flatten(0, 1)[sources]
        found = _Logprobs.apply(hidden, tokens, forward.head(), (scale, forward.cap), [found])
    return found.new_zeros(input_ids.numel()).index_put((targets,), found).view_as(input_ids)
