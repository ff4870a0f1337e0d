"""Weights, prepared or plain, and the kernels that take them."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Iterable
from typing import Any, Literal, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _devices, _native
from ._arrays import NUMPY, Array, Call, autocast, framework_of, framework_on, is_recorded, operations
from ._elementwise import run_combine

_FLOAT_FORMATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_USES = (None, "matmul", "embedding")  # in the order of LS_USE_ANY and its kin
_by_key: weakref.WeakValueDictionary[int, Weights] = weakref.WeakValueDictionary()


def _host_bytes(data: Any) -> Any:
    if isinstance(data, bytes | bytearray | memoryview):
        return np.frombuffer(data, np.int8)
    framework = framework_of(data)
    framework.check("data", data)
    data = data if framework.fits(data, dense=True) else framework.packed(data)
    if framework is NUMPY:
        return data.reshape(-1).view(np.int8)
    return data.detach().cpu().reshape(-1).view(framework.empty((0,), "int8").dtype).numpy()


class Weights:
    """A matrix of the shape `(outputs, inputs)`, repacked for one device.

    `data` is a matrix of floats; or, with a `format` and a `shape`, the bytes that GGUF stores for a format such as
    "q4_0", "q4_k" or "i2_s". `scales` multiply a ternary matrix: one, or one for each output.
    `device` is "cpu", "cuda:N" or a `torch.device`; by default, that of `data`.
    float16 and bfloat16 are held twice, unless `use` is "matmul" (for `linear` only) or "embedding".
    "matmul" also rounds the scales of q4_0, mxfp4, q4_k and q5_k as a model does, for speed on CUDA.
    """

    def __init__(
        self,
        data: Any,
        format: str | None = None,
        shape: tuple[int, int] | None = None,
        *,
        scales: ArrayLike | None = None,
        device: object = None,
        use: Literal["matmul", "embedding"] | None = None,
    ) -> None:
        if use not in _USES:
            raise ValueError(f"there is no use {use!r}; give 'matmul', 'embedding' or None")
        raw = _host_bytes(data)
        dtype = getattr(data, "dtype", "bytes")
        if own := _FLOAT_FORMATS.get(getattr(dtype, "name", str(dtype)).removeprefix("torch.")):
            if (format or own).lower() != own or (shape and data.ndim > 1 and tuple(shape) != tuple(data.shape)):
                raise ValueError(f"the data is {own} of the shape {tuple(data.shape)}; convert it, or give its bytes")
            format, shape = own, shape or data.shape
        if format is None or shape is None or len(shape) != 2:
            raise TypeError("give a matrix of float32, float16 or bfloat16, or bytes with their format and shape")
        self.format, self.shape = format, (shape[0], shape[1])
        self.device = framework_on(getattr(data, "device", "cpu") if device is None else device).place
        numbers = np.array(() if scales is None else scales, np.float64).reshape(-1).tolist()
        capsule = NUMPY.export(raw if NUMPY.fits(raw, dense=True) else NUMPY.packed(raw))
        self._handle = _native.open_weights(
            _devices.handle(self.device), format, *self.shape, capsule, numbers, _USES.index(use)
        )
        self._key = secrets.randbits(62)  # what a registered operation takes in its place
        _by_key[self._key] = self

    def __reduce__(self) -> NoReturn:
        raise TypeError("Weights cannot be pickled or copied; prepare them again from their data")

    def __repr__(self) -> str:
        return f"Weights(format={self.format!r}, shape={self.shape}, device={self.device!r})"


def among(arguments: Iterable[object]) -> list[Weights | None]:
    """Those whose keys are there, for a backward pass to keep alive."""
    return [_by_key.get(key) for key in arguments if type(key) is int]


def find(key: int) -> Weights:
    if (weights := _by_key.get(key)) is None:
        raise RuntimeError(
            "this graph has Weights that are gone, or another process's; keep them, or use plain tensors"
        )
    return weights


def _prepared(weights: Weights) -> Weights:
    if not isinstance(weights, Weights):
        raise TypeError(f"the weights are a {type(weights).__name__}; prepare them once with lockstep.Weights")
    return weights


def run_linear(x: Any, weights: Any, bias: Any, out: Any = None) -> Any:
    call = Call(x, weights._handle if isinstance(weights, Weights) else None)
    if call.weights is None:
        call.framework.check("weights", weights)
        weights = weights if call.framework.fits(weights, dense=True) else call.framework.packed(weights)
    if len(weights.shape) != 2:
        raise ValueError(f"weights has the shape {tuple(weights.shape)}; it must be (outputs, inputs)")
    shape = (*x.shape[:-1], weights.shape[0])
    x, bias = call.read("x", x, (*x.shape[:-1], weights.shape[1])), call.optional("bias", bias, shape[-1:])
    y = call.write(out, shape, x.dtype) if bias is None else call.framework.empty(shape, "float32")
    y = call.run("linear", (y, weights, x)) if call.weights is None else call.run("matmul", (y, x))
    if bias is None:
        return y
    return run_combine("add", y, bias, call.framework.empty(shape, x.dtype) if out is None else out)


def linear(x: Array, weights: Weights | Array, bias: Array | None = None, *, out: Array | None = None) -> Array:
    """`x @ weights.T + bias`. `x` is first rounded to int8 for quantized weights, and to the grid for 16-bit ones.

    The grid costs about 0.16% of the result. float32 weights keep float32's accuracy. A plain matrix gives the bits of
    its `Weights`, and is repacked at each call, which suits training.
    """
    x, weights = autocast(x), autocast(weights)
    run = operations().linear if is_recorded(x, weights, bias, out) else run_linear
    return cast(Array, run(x, weights, bias, out))


def run_linear_int8(codes: Any, scales: Any, weights: Weights, out: Any = None) -> Any:
    call = Call(codes, weights._handle)
    codes = call.read("codes", codes, (*codes.shape[:-1], weights.shape[1]))
    y = call.write(out, (*codes.shape[:-1], weights.shape[0]), "float32")
    return call.run("matmul_int8", (y, codes, call.read("scales", scales)))


def linear_int8(codes: Array, scales: Array, weights: Weights, *, out: Array | None = None) -> Array:
    """`linear` as float32, for what `quantize_tokens` gave (I2_S) or `quantize_blocks`.

    The block is 256 for NVFP4 and the formats with blocks of 256, and otherwise 32.
    """
    key = _prepared(weights)._key
    if is_recorded(codes):
        return cast(Array, operations().run("linear_int8", codes, scales, key, weights.shape[0], out=out))
    return cast(Array, run_linear_int8(codes, scales, weights, out))


def run_embedding(ids: Any, weights: Weights, scale: float, out: Any = None) -> Any:
    call = Call(ids, weights._handle)
    y = call.write(out, (*ids.shape, weights.shape[1]), "float32")
    return call.run("embedding", (y, call.read("ids", ids[..., None])), scale)


def embedding(ids: Array, weights: Weights, scale: float = 1.0, *, out: Array | None = None) -> Array:
    """The rows of `weights` for int32 or int64 `ids`, times `scale`, as float32. An id that has none gives zeros."""
    key = _prepared(weights)._key
    if is_recorded(ids):
        return cast(
            Array, operations().run("embedding", ids, key, weights.shape[1], operations().number(scale), out=out)
        )
    return cast(Array, run_embedding(ids, weights, scale, out))
