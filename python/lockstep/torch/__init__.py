"""Training with the sampler's own bits. Importing this registers the kernels as `torch.ops.lockstep`."""

from . import _operations, functional  # noqa: F401

__all__ = ["functional"]
