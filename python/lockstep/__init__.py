"""Transformer inference kernels, and a runner for language models, that give the same bits on every device.

`Model` is the runner. Each kernel takes NumPy arrays, or PyTorch tensors on the CPU or on CUDA, and returns the same
kind. Floats are float32, float16 or bfloat16. On CUDA the work is queued on the current stream. To PyTorch they
are registered operations, with gradients. `lockstep.torch` has the rest that training needs.
"""

import importlib as _importlib

from ._attention import KVCache, attention, packed_attention
from ._devices import devices, get_num_threads, set_cpu, set_num_threads
from ._elementwise import add, gelu, mul, quantize_blocks, quantize_tokens, relu_squared, silu, split
from ._model import Model
from ._native import numerics_version
from ._native import version as __version__
from ._options import ReplyOptions
from ._reply import Completion, Event, Outcome, Reply, ToolCall
from ._rope import rope
from ._rows import add_layer_norm, add_rms_norm, layer_norm, log_softmax, rms_norm, softmax
from ._sampling import sample, sampling_softmax, token_logprobs
from ._weights import Weights, embedding, linear, linear_int8

__all__ = [
    "Completion",
    "Event",
    "KVCache",
    "Model",
    "Outcome",
    "Reply",
    "ReplyOptions",
    "ToolCall",
    "Weights",
    "__version__",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "attention",
    "devices",
    "embedding",
    "gelu",
    "get_num_threads",
    "layer_norm",
    "linear",
    "linear_int8",
    "log_softmax",
    "mul",
    "numerics_version",
    "packed_attention",
    "quantize_blocks",
    "quantize_tokens",
    "relu_squared",
    "rms_norm",
    "rope",
    "sample",
    "sampling_softmax",
    "set_cpu",
    "set_num_threads",
    "silu",
    "softmax",
    "split",
    "token_logprobs",
]


def __getattr__(name: str) -> object:
    """These need packages that the rest does not, so they are imported at their first use."""
    if name in ("torch", "ray"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
