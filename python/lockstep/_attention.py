"""The KV cache, and attention over it or over a batch."""

import math
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from . import _devices, _native
from ._arrays import Array, Call, as_tokens, autocast, check_shape, framework_on, is_recorded, operations, whole

# Keeps a cache's length in step with its memory. One serves all caches, since a device takes one call at a time anyway.
_turn = threading.RLock()
os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn.release)


class _Sizes(NamedTuple):
    capacity: int
    kv_heads: int
    head_size: int
    window: int


class KVCache:
    """One sequence's keys and values for one layer, with room for `capacity` tokens.

    With a `window`, a query sees only that many keys, its own included, and the cache is a ring: it takes any number of
    tokens, up to `capacity - window + 1` at a time. `device` is "cpu", "cuda:N" or a `torch.device`.
    """

    def __init__(
        self, capacity: int, kv_heads: int, head_size: int, *, window: int = 0, device: object = "cpu"
    ) -> None:
        self._framework = framework_on(device)
        self._sizes = _Sizes(*(whole("a size", size) for size in (capacity, kv_heads, head_size, window)))
        size = _native.kv_cache_bytes(_devices.handle(self._framework.place), *self._sizes)
        if not size:
            raise ValueError(
                "the cache's sizes are out of range; use 1 to 2**30 tokens, and heads of 1 to 512 channels"
            )
        self._memory = self._framework.empty((size,), "int8")
        self._length = self._oldest = 0

    def __len__(self) -> int:
        """The tokens appended so far."""
        return self._length

    def append(self, keys: Array, values: Array) -> None:
        """Stores keys and values of the shape `(tokens, kv_heads, head_size)`."""
        call = Call(keys)
        rows = self._rows(call, "keys", keys), self._rows(call, "values", values)
        if keys.shape[1] != self._sizes.kv_heads:
            raise ValueError(f"keys has {keys.shape[1]} heads; the cache has {self._sizes.kv_heads}")
        check_shape("values", values, keys.shape)
        with _turn:
            call.run("kv_store", (*rows, self._bytes(call)), *self._sizes, self._length)
            self._length += keys.shape[0]
            self._oldest = max(self._oldest, self._length - self._sizes.capacity)

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        with _turn:
            self._length = min(self._length, whole("length", length))
            self._oldest = min(self._oldest, self._length)

    def _rows(self, call: Call, name: str, x: Any) -> Any:
        rows = as_tokens(call, name, x)
        if call.framework.place != self._framework.place:
            raise ValueError(
                f"{name} is on {call.framework.place} but the cache is on {self._framework.place}; move it"
            )
        if x.ndim != 3 or x.shape[-1] != self._sizes.head_size:
            raise ValueError(
                f"{name} has the shape {tuple(x.shape)}; it must be (tokens, heads, {self._sizes.head_size})"
            )
        return rows

    def _bytes(self, call: Call) -> Any:
        """On the CPU the memory is NumPy's, whatever the operands are."""
        return self._memory if call.framework is self._framework else call.framework.borrow(self._memory)


def attention(queries: Array, cache: KVCache, scale: float | None = None) -> Array:
    """Causal attention for the cache's last tokens, whose queries have the shape `(tokens, heads, head_size)`.

    Each KV head serves `heads / kv_heads` adjacent heads. `scale` is `1 / sqrt(head_size)` by default.
    """
    call = Call(queries)
    rows = cache._rows(call, "queries", queries)
    scale = 1 / math.sqrt(queries.shape[-1]) if scale is None else scale
    with _turn:
        position, window = len(cache) - queries.shape[0], cache._sizes.window
        if position < 0:
            raise ValueError(f"there are {queries.shape[0]} queries but only {len(cache)} keys; append theirs first")
        if window and max(position + 1 - window, 0) < cache._oldest:
            raise ValueError("some keys that these queries see have left the ring; use a cache of a larger capacity")
        y = call.run(
            "attention", (call.write_like(None, rows), rows, cache._bytes(call)), *cache._sizes, position, scale
        )
    return cast(Array, y.reshape(queries.shape))


def _sizes(lengths: Any) -> bytes:
    values = [whole("a length", each) for each in (lengths.tolist() if hasattr(lengths, "tolist") else lengths)]
    return struct.pack(f"{len(values)}N", *values)


def run_packed_attention(
    q: Any, k: Any, v: Any, lengths: Any, key_lengths: Any, causal: bool, window: int, scale: float
) -> Any:
    call = Call(q)
    rows = [as_tokens(call, name, x) for name, x in (("queries", q), ("keys", k), ("values", v))]
    check_shape("keys", k, (*k.shape[:-1], q.shape[-1]))
    check_shape("values", v, k.shape)
    if len(lengths) != len(key_lengths):
        raise ValueError(f"there are {len(lengths)} lengths but {len(key_lengths)} of keys; give one for each sequence")
    numbers = _sizes(lengths), _sizes(key_lengths), *k.shape[-2:], whole("window", window), bool(causal), scale
    return call.run("packed_attention", (call.write_like(None, rows[0]), *rows), *numbers).reshape(q.shape)


def packed_attention(
    queries: Array,
    keys: Array,
    values: Array,
    lengths: Sequence[int] | Array | None = None,
    *,
    key_lengths: Sequence[int] | Array | None = None,
    causal: bool = True,
    window: int = 0,
    scale: float | None = None,
) -> Array:
    """Attention on `(tokens, heads, head_size)` for many sequences, with the bits that a `KVCache` gives each.

    The sequences lie one after another, with these `lengths`. Without those, any axes before the tokens are a batch.
    With more keys than queries, the queries are the last tokens. Without `causal`, each sees all its sequence's keys.
    """
    q, k, v = autocast(queries), autocast(keys), autocast(values)
    if min(q.ndim, k.ndim) < 3 or q.shape[:-3] != k.shape[:-3] or k.shape != v.shape:
        raise ValueError(
            f"the shapes {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)} do not suit each other; give "
            "(tokens, heads, head_size), with keys like the values"
        )
    if q.ndim > 3 and (lengths is not None or key_lengths is not None):
        raise ValueError("a batch with lengths must be packed; leave out the padding, and join the sequences")
    count = math.prod(q.shape[:-3])
    own = [q.shape[-3]] * count if lengths is None else lengths
    seen = key_lengths if key_lengths is not None else [k.shape[-3]] * count if lengths is None else lengths
    packed = [x.reshape(count * x.shape[-3], *x.shape[-2:]) for x in (q, k, v)]
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    if is_recorded(q, k, v):
        y = operations().attention(*packed, own, seen, causal, window, operations().number(scale))
    else:
        y = run_packed_attention(packed[0], packed[1], packed[2], own, seen, causal, window, scale)
    return cast(Array, y.reshape(q.shape))
