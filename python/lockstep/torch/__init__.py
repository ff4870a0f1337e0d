"""Training with the sampler's own bits. Importing this registers the kernels as `torch.ops.lockstep`."""

from . import _operations, functional  # noqa: F401
from ._patch import logprobs, patch, unpatch

__all__ = ["functional", "logprobs", "patch", "unpatch"]
