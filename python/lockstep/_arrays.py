"""What differs between NumPy and PyTorch, and the one way from their arrays to a kernel."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _devices, _native

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", bound="NDArray[Any] | torch.Tensor")
Shape = Sequence[int]

# From this version on, NumPy exports arrays that are read-only.
_NUMPY_MARKS_READ_ONLY = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def _steps_evenly(shape: Shape, strides: Shape, unit: int) -> bool:
    """Whether the last axis has no gaps, and the others add up to rows that lie one stride apart."""
    if shape[-1] > 1 and strides[-1] != unit:
        return False
    leading = [(size, stride) for size, stride in zip(shape[:-1], strides[:-1], strict=True) if size > 1]
    nested = all(outer[1] == inner[0] * inner[1] for outer, inner in pairwise(leading))
    return nested and (not leading or (leading[-1][1] >= shape[-1] * unit and leading[-1][1] % unit == 0))


class Framework:
    """NumPy's arrays. PyTorch's override what differs."""

    def __init__(self) -> None:
        self.place = "cpu"
        self.empty_like: Callable[[Any], Any] = lambda x: np.empty(x.shape, x.dtype)
        version = {"max_version": (1, 0)} if _NUMPY_MARKS_READ_ONLY else {}
        self.export: Callable[[Any], object] = operator.methodcaller("__dlpack__", **version)

    def stream(self) -> int:
        return 0

    def empty(self, shape: Shape, dtype: Any) -> Any:
        """`dtype` is the framework's own, or a name."""
        return np.empty(shape, dtype)

    def check(self, name: str, x: Any) -> None:
        if not isinstance(x, np.ndarray) or isinstance(x, np.ma.MaskedArray):
            raise TypeError(f"{name} is a {type(x).__name__}; give a plain NumPy array, like the first operand")

    def check_scalar(self, x: Any) -> None:
        """An array may stand for a number, but `float()` would drop its gradient or its mask."""
        if hasattr(x, "__dlpack__"):
            framework_of(x).check("a scalar argument", x)

    def fits(self, x: Any, dense: bool) -> bool:
        """Whether a kernel can use the array where it lies."""
        flags = x.flags
        exportable = flags.aligned and x.dtype.isnative and (flags.writeable or _NUMPY_MARKS_READ_ONLY)
        return bool(
            exportable and (flags.c_contiguous or (not dense and _steps_evenly(x.shape, x.strides, x.itemsize)))
        )

    def packed(self, x: Any) -> Any:
        return np.array(x, dtype=x.dtype.newbyteorder("="), order="C")

    def is_plain(self, x: Any) -> bool:
        """A quick test that the usual operand passes. It implies that `check` would pass and that `fits` holds."""
        return type(x) is np.ndarray and x.flags.carray and x.dtype.isnative

    def will_write(self, x: Any) -> None:
        if not x.flags.writeable:
            raise ValueError("out is read-only; give an array that can be written")

    def borrow(self, x: NDArray[Any]) -> Any:
        """A NumPy array as one of this kind, on the same memory."""
        return x

    def pick(self, rows: Any, columns: Any) -> Any:
        """A column of each row, or 0 where that is negative."""
        return np.where(columns < 0, 0, rows[np.arange(len(rows)), np.maximum(columns, 0)])

    def scratch(self, size: int) -> object:
        return self.export(self.empty((size,), "int8"))


class _Torch(Framework):
    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"tensors on {device} are not supported; use the CPU or CUDA")
        self.torch: Any = sys.modules["torch"]
        self.device = device
        self.place = "cpu" if device.type == "cpu" else str(device)
        self.tensor, self.strided = self.torch.Tensor, self.torch.strided
        self.plain_dispatch = self.tensor.__torch_dispatch__
        # Called directly, since a call's own overhead is most of the time for a small tensor.
        self.export = self.torch.utils.dlpack.to_dlpack
        self.empty_like = self.torch.empty_like  # keeps the order of rows that fit, and drops their gaps
        self.forward_ad = self.torch.autograd.forward_ad

    def stream(self) -> int:
        return 0 if self.place == "cpu" else int(self.torch.cuda.current_stream(self.device).cuda_stream)

    def empty(self, shape: Shape, dtype: Any) -> Any:
        return self.torch.empty(
            shape, dtype=getattr(self.torch, dtype) if isinstance(dtype, str) else dtype, device=self.device
        )

    def check(self, name: str, x: Any) -> None:
        if not isinstance(x, self.tensor) or x.layout is not self.strided or x.is_nested:
            raise TypeError(f"{name} is not a dense PyTorch tensor; give one, like the first operand")
        if type(x).__torch_dispatch__ is not self.plain_dispatch:
            raise TypeError(f"{name} is a {type(x).__name__}, which defines its own operations; give a plain tensor")
        if not (x.is_cpu if self.place == "cpu" else x.device == self.device):
            raise ValueError(f"{name} is on {x.device} but the first operand is on {self.device}; move one of them")
        if x.requires_grad and self.torch.is_grad_enabled():
            raise RuntimeError(
                f"{name} requires a gradient, but this call has no derivative; detach() it, or use torch.no_grad()"
            )
        if self.forward_ad._current_level >= 0 and self.forward_ad.unpack_dual(x).tangent is not None:
            raise RuntimeError(f"{name} has a tangent, but the kernels have no forward-mode derivatives; detach() it")
        if x.data_ptr() <= 8 * x.storage_offset() and x.numel() and not x.untyped_storage().data_ptr():
            raise ValueError(f"{name} has no memory, as after FSDP has freed it; give a tensor that holds its values")

    def fits(self, x: Any, dense: bool) -> bool:
        return bool(not x.is_neg() and (x.is_contiguous() or (not dense and _steps_evenly(x.shape, x.stride(), 1))))

    def packed(self, x: Any) -> Any:
        return x.resolve_neg().contiguous()

    def is_plain(self, x: Any) -> bool:
        try:
            return (
                type(x) is self.tensor
                and (x.is_cpu if self.place == "cpu" else x.device == self.device)
                and not (x.requires_grad or x.is_nested or x.is_neg() or self.forward_ad._current_level >= 0)
                and x.is_contiguous()
                and x.data_ptr() > 8 * x.storage_offset()  # more than an offset from NULL
            )
        except RuntimeError:  # it has no strides or no storage
            return False

    def will_write(self, x: Any) -> None:
        if not x.is_inference():
            self.torch.autograd.graph.increment_version(x)  # or autograd would trust a saved tensor that has changed

    def borrow(self, x: NDArray[Any]) -> Any:
        return self.torch.from_numpy(x)

    def pick(self, rows: Any, columns: Any) -> Any:
        return rows.gather(1, columns.clamp(min=0).long()[:, None])[:, 0].masked_fill(columns < 0, 0)


NUMPY = Framework()
_torch_devices: dict[object, _Torch] = {}


def _is_tracing(torch: Any) -> bool:
    """Whether PyTorch is recording or rewriting operations. It has no public way to ask."""
    state = torch._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or getattr(state, "_is_tracing", bool)()  # TorchScript is on its way out
        or (state._is_torch_function_mode_enabled() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
    )


def is_recorded(first: Any, *others: Any) -> bool:
    """Whether PyTorch has to see a call with these operands, which then goes through `operations`."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(first, torch.Tensor):
        return False
    if torch.compiler.is_compiling() or _is_tracing(torch):
        return True
    wanted = first.requires_grad
    for other in others:
        wanted = wanted or getattr(other, "requires_grad", False)
    return bool(wanted and torch.is_grad_enabled())


def operations() -> Any:
    """They are registered at the first need, so that PyTorch stays optional. torch.compile runs an import as it is."""
    import lockstep.torch._operations as module

    return module


def as_type(x: Any, dtype: Any) -> Any:
    """`dtype` is the framework's own, or a name."""
    if isinstance(x, np.ndarray):
        return x.astype(dtype, copy=False)
    return x.to(getattr(sys.modules["torch"], dtype) if isinstance(dtype, str) else dtype)


def autocast(x: Any) -> Any:
    """A matmul's operand, in the type that torch.autocast asks for."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor) or x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return x
    return (
        x.to(torch.get_autocast_dtype(x.device.type))
        if x.dtype in (torch.float32, torch.float16, torch.bfloat16)
        else x
    )


def along(dim: int, kernel: Callable[..., Any], x: Any, out: Any, *arguments: Any, **keywords: Any) -> Any:
    """Calls a kernel of the last axis on another."""
    swapped = None if out is None else out.swapaxes(dim, -1)
    y = kernel(x.swapaxes(dim, -1), *arguments, out=swapped, **keywords)
    return y.swapaxes(dim, -1) if out is None else out


def framework_of(x: Any) -> Framework:
    if isinstance(x, np.ndarray):
        return NUMPY
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is None or not isinstance(x, torch.Tensor):
        raise TypeError(f"a {type(x).__name__} is not an array; give a NumPy array or a PyTorch tensor")
    key = x.is_cpu or x.device  # making a device object is slow
    framework = _torch_devices.get(key) or _torch_devices.setdefault(key, _Torch(x.device))
    if _is_tracing(torch):
        raise RuntimeError(
            "this call is no registered operation, so a trace, a dispatch mode or a torch.func transform would miss "
            "it; call it outside, or from a torch.library.custom_op"
        )
    return framework


def framework_on(device: object) -> Framework:
    """For "cpu", "cuda", "cuda:N" or a torch.device."""
    if str(device) == "cpu":
        return NUMPY
    import torch

    return framework_of(torch.empty(0, device=str(device)))


def whole(name: str, value: int, bits: int = 32) -> int:
    value = operator.index(value)
    if not 0 <= value < 1 << bits:
        raise ValueError(f"{name} is {value}; use 0 to 2**{bits} - 1")
    return value


def check_shape(name: str, x: Any, shape: Shape) -> None:
    if x.shape != shape:
        raise ValueError(f"{name} has the shape {tuple(x.shape)}; it must be {tuple(shape)}")


class Call:
    """One call of a kernel, on the device and the current stream of its first operand."""

    __slots__ = ("c4_columns", "framework", "late", "weights")

    def __init__(self, first: object, weights: object = None, c4_columns: int = 0) -> None:
        self.framework = framework_of(first)
        self.weights = weights
        self.c4_columns = c4_columns
        self.late: tuple[Any, Any] | None = None

    def read(self, name: str, x: Any, shape: Shape | None = None) -> Any:
        """The input as a kernel can take it: itself, or a copy if it is not rows at an even stride."""
        if self.framework.is_plain(x) and (shape is None or x.shape == shape):
            return x
        self.framework.check(name, x)
        if shape is not None:
            check_shape(name, x, shape)
        return x if self.framework.fits(x, self.c4_columns > 0) else self.framework.packed(x)

    def optional(self, name: str, x: Any, shape: Shape) -> Any:
        return None if x is None else self.read(name, x, shape)

    def write(self, out: Any, shape: Shape, dtype: Any) -> Any:
        """Where the kernel puts its main result. If that cannot be `out`, `run` then copies it there."""
        if out is None:
            return self.framework.empty(shape, dtype)
        if not (plain := self.framework.is_plain(out)):
            self.framework.check("out", out)
        check_shape("out", out, shape)
        self.framework.will_write(out)
        if plain or self.framework.fits(out, self.c4_columns > 0):
            return out
        self.late = out, self.framework.packed(out)
        return self.late[1]

    def write_like(self, out: Any, x: Any) -> Any:
        """The same, for a result like an input that has been read."""
        return self.framework.empty_like(x) if out is None else self.write(out, x.shape, x.dtype)

    def run(self, kernel: str, operands: tuple[Any, ...], *numbers: float | bytes) -> Any:
        """Returns the first operand, or the `out` that it stands for."""
        framework = self.framework
        device, stream = _devices.handle(framework.place), framework.stream()
        _native.run(
            kernel, device, stream, framework, framework.export, operands, numbers, self.weights, self.c4_columns
        )
        if self.late is None:
            return operands[0]
        out, result = self.late
        out[...] = result
        return out


def read_positions(call: Call, position: Any, rows: Shape) -> tuple[int, Any]:
    """One number, or a column with one for each row."""
    if getattr(position, "ndim", 0) == 0 and not getattr(position, "is_cuda", False):
        return whole("position", position), None
    return 0, call.read("position", call.read("position", position, rows)[..., None])


def as_tokens(call: Call, name: str, x: Any) -> Any:
    """`(..., heads, head_size)` with the last two axes as one."""
    if not (plain := call.framework.is_plain(x)):
        call.framework.check(name, x)
    if x.ndim < 3:
        raise ValueError(f"{name} has the shape {tuple(x.shape)}; it must be (tokens, heads, head_size)")
    *tokens, heads, head_size = x.shape
    rows = x.reshape(*tokens, heads * head_size)
    return rows if plain else call.read(name, rows)
