"""The open devices. An array's own device picks one; only the CPU has settings."""

import operator
import os

from . import _native

_open: dict[str, object] = {}
_cpu = "cpu"
_threads = _native.default_threads


def handle(place: str) -> object:
    """The library's device for "cpu" or "cuda:N"."""
    if place not in _open:
        _open[place] = _native.open_device(_cpu, _threads) if place == "cpu" else _native.open_device(place, 0)
    return _open[place]


def devices() -> list[str]:
    """The devices present, such as "cpu", "cpu:avx2" and "cuda:0"."""
    return _native.device_names()


def get_num_threads() -> int:
    """The threads that a kernel uses on the CPU. At first, one for each processor."""
    return _threads


def set_num_threads(count: int) -> None:
    """Sets the threads that a kernel uses on the CPU. The results do not change."""
    global _threads
    if operator.index(count) < 1:
        raise ValueError(f"{count} threads are too few; use at least 1")
    _open["cpu"] = _native.open_device(_cpu, count)
    _threads = count


def set_cpu(name: str) -> None:
    """Chooses the CPU's instruction set, by a name from `devices()`. The results do not change."""
    global _cpu
    if name.partition(":")[0] != "cpu":
        raise ValueError(f"'{name}' is not a CPU; a tensor's own device decides whether a GPU is used")
    if name not in devices():
        raise ValueError(f"there is no '{name}' here; use one of {[d for d in devices() if d.startswith('cpu')]}")
    _open["cpu"] = _native.open_device(name, _threads)
    _cpu = name


# A child has none of its parent's threads, so it opens devices of its own.
os.register_at_fork(after_in_child=_open.clear)
