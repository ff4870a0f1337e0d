"""The engine's copy of a transformers model, which turns a padded or packed batch into logits on the same device."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._arrays import framework_of
from .._checkpoint import Checkpoint, queue_of
from .._devices import get_num_threads
from .._engine import missing_runner, require_runner

if not missing_runner:
    import lockstep._runner as _runner

SEQUENCES = 16  # whose KV cache is held at once
CPU_BATCH, GPU_BATCH = 256, 2048


class Batch(NamedTuple):
    """The tokens that are not padding, one after another."""

    tokens: NDArray[np.int32]
    places: NDArray[np.int64]  # in the flattened input
    positions: NDArray[np.int64]  # in their sequences


def read_batch(input_ids: Tensor, attention_mask: Tensor | None, position_ids: Tensor | None) -> Batch:
    """A sequence starts with each row, and wherever position_ids go back to 0."""
    if input_ids.ndim != 2 or (attention_mask is not None and attention_mask.shape != input_ids.shape):
        raise ValueError("input_ids must be (batch, tokens), and any attention_mask the same; pack with position_ids")
    ids = input_ids.cpu().numpy()
    places = np.arange(ids.size) if attention_mask is None else np.flatnonzero(attention_mask.bool().cpu().numpy())
    starts = np.diff(places // max(ids.shape[1], 1), prepend=-1) > 0
    given = None if position_ids is None else np.broadcast_to(position_ids.cpu().numpy(), ids.shape).flat[places]
    index = np.arange(len(places))
    positions = index - np.maximum.accumulate(index * (starts if given is None else starts | (given == 0)))
    if given is not None and (given != positions).any():
        raise ValueError("position_ids must count from 0 in each sequence, past any padding; or leave them out")
    return Batch(ids.flat[places].clip(-1, 2**31 - 1).astype(np.int32), places, positions)


class Replica:
    def __init__(self, model: Any, quant: str | None) -> None:
        require_runner()
        self.device, self._quant = model.device, quant
        self._stream = torch.cuda.Stream(self.device, priority=-1) if self.device.type == "cuda" else None
        self._model: object = None
        self._context: object = None

    @contextmanager
    def alongside(self) -> Iterator[Any]:
        """Gives a context for the engine's work, which then need not wait for what PyTorch queues in the meantime."""
        if self._stream is None:
            yield nullcontext()
            return
        self._stream.wait_stream(torch.cuda.current_stream(self.device))
        try:
            yield torch.cuda.stream(self._stream)
        finally:
            torch.cuda.current_stream(self.device).wait_stream(self._stream)

    def load(self, model: Any) -> None:
        """Nothing says reliably whether an optimizer has written to a parameter, so each pass starts with this."""
        checkpoint = Checkpoint(model.state_dict())
        if self._model is not None and _runner.update(self._model, checkpoint.given):
            return
        self._model = self._context = None
        place, threads = "cpu" if self._stream is None else str(self.device), get_num_threads()
        with tempfile.TemporaryDirectory() as folder:
            model.config.save_pretrained(folder)
            opened, *_, length = _runner.open_model(
                os.fsencode(folder), place, self._quant, threads, 0, 0, checkpoint.given
            )
        self._context = _runner.open_context(
            opened, length, GPU_BATCH if self._stream else CPU_BATCH, threads, SEQUENCES
        )
        self._model = opened

    def fill(self, room: Tensor, batch: Batch, rows: NDArray[np.int64]) -> Iterator[int]:
        """Gives token i's logits the number rows[i]. Those rise, but for -1, which is for none. They go to `room`,
        of float32 `(rows, vocabulary)`. Whenever that is full, and at the end, this yields its first row's number."""
        if not (rows >= 0).any():
            return
        before, starts = np.roll(rows, 1), batch.positions == 0
        cuts = np.flatnonzero(starts | ((before >= 0) & ((rows != before + 1) | (rows % len(room) == 0)))).tolist()
        sequences, queue = np.cumsum(starts) % SEQUENCES, queue_of(framework_of(room))
        feeds: dict[int, tuple[int, bytes, int, int]] = {}
        first = 0

        def run() -> None:
            _runner.feed_to_device(self._context, queue, tuple(feeds.values()))
            feeds.clear()

        for begin, end in zip(cuts, [*cuts[1:], len(rows)], strict=True):
            if not (wanted := int((rows[begin:end] >= 0).sum())):
                continue
            sequence, row = int(sequences[begin]), int(rows[end - wanted])
            if sequence in feeds or row >= first + len(room):
                run()
            if row >= first + len(room):
                yield first
                first += len(room)
            if starts[begin]:
                _runner.reuse(self._context, b"", sequence)
            feeds[sequence] = sequence, batch.tokens[begin:end].tobytes(), wanted, room[row - first].data_ptr()
        run()
        yield first
