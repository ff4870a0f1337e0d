"""Prepared weights, and the kernels that take them."""

from __future__ import annotations

from typing import Any, Literal, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _devices, _native
from ._arrays import NUMPY, Array, Call, framework_of, framework_on

_FLOAT_FORMATS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_USES = (None, "matmul", "embedding")  # in the order of LS_USE_ANY and its kin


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

    def __reduce__(self) -> NoReturn:
        raise TypeError("Weights cannot be pickled or copied; prepare them again from their data")

    def __repr__(self) -> str:
        return f"Weights(format={self.format!r}, shape={self.shape}, device={self.device!r})"


def _start(x: object, weights: Weights) -> Call:
    if not isinstance(weights, Weights):
        raise TypeError(f"the weights are a {type(weights).__name__}; prepare them once with lockstep.Weights")
    return Call(x, weights._handle)


def linear(x: Array, weights: Weights, *, out: Array | None = None) -> Array:
    """`x @ weights.T`. On the way, `x` is rounded to int8 for quantized weights, and to the grid for 16-bit ones.

    The grid costs about 0.16% of the result. float32 weights keep float32's accuracy.
    """
    call = _start(x, weights)
    x = call.read("x", x, (*x.shape[:-1], weights.shape[1]))
    return cast(Array, call.run("matmul", (call.write(out, (*x.shape[:-1], weights.shape[0]), x.dtype), x)))


def linear_int8(codes: Array, scales: Array, weights: Weights, *, out: Array | None = None) -> Array:
    """`linear` as float32, for what `quantize_tokens` gave (I2_S) or `quantize_blocks`.

    The block is 256 for NVFP4 and the formats with blocks of 256, and otherwise 32.
    """
    call = _start(codes, weights)
    codes = call.read("codes", codes, (*codes.shape[:-1], weights.shape[1]))
    y = call.write(out, (*codes.shape[:-1], weights.shape[0]), "float32")
    return cast(Array, call.run("matmul_int8", (y, codes, call.read("scales", scales))))


def embedding(ids: Array, weights: Weights, scale: float = 1.0, *, out: Array | None = None) -> Array:
    """The rows of `weights` for int32 or int64 `ids`, times `scale`, as float32. An id that has none gives zeros."""
    call = _start(ids, weights)
    y = call.write(out, (*ids.shape, weights.shape[1]), "float32")
    return cast(Array, call.run("embedding", (y, call.read("ids", ids[..., None])), scale))
