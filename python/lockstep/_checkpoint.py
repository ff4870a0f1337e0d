"""A state dict, as the runner reads it: by address, wherever it lies."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import cache
from typing import Any

from ._arrays import NUMPY, Framework, framework_of
from ._engine import missing_runner

if not missing_runner:
    import lockstep._runner as _runner

_TYPES = {"float32": 0, "float16": 1, "bfloat16": 2}  # ls_type

Queue = tuple[object, int]  # a device and a stream


@cache
def _device(place: str, process: int) -> object:
    return _runner.open_device(place)


def queue_of(framework: Framework) -> Queue:
    return _device(framework.place, os.getpid()), framework.stream()


class Checkpoint:
    """`given` is for the runner, and holds only as long as this does."""

    def __init__(self, state_dict: Mapping[str, Any]) -> None:
        if not isinstance(state_dict, Mapping) or not state_dict:
            raise TypeError("the weights must be a dict of tensors by name; give model.state_dict()")
        framework = framework_of(next(iter(state_dict.values())))
        self._held, tensors = [], []
        for name, x in state_dict.items():
            x = x.detach() if getattr(x, "requires_grad", False) else x
            framework.check(name, x)
            if (kind := _TYPES.get(getattr(x.dtype, "name", str(x.dtype)).removeprefix("torch."))) is None:
                raise TypeError(f"{name} is {x.dtype}; give float32, float16 or bfloat16")
            x = x if framework.fits(x, dense=True) else framework.packed(x)
            self._held.append(x)
            address, shape = x.ctypes.data if framework is NUMPY else x.data_ptr(), tuple(x.shape) or (1,)
            tensors.append(
                (
                    name.removeprefix("module.").replace("_orig_mod.", ""),
                    address,
                    kind,
                    math.prod(shape[:-1]),
                    shape[-1],
                )
            )
        self.given = queue_of(framework), tuple(tensors)
