"""Quantizes a matrix as FP8, NVFP4, AWQ and GPTQ checkpoints have it.

Each encoder gives the tensors of a module, by the last part of their names, and the matrix that they stand for.
"""

import numpy as np
import torch

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
FP4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
FP8_LIMIT = 448


def words(codes, bits, order=None):
    """Packs the last dimension into int32, the first code in the lowest bits."""
    each = 32 // bits
    codes = np.pad(codes, [(0, 0), (0, -codes.shape[1] % each)]).reshape(len(codes), -1, each).astype(np.uint32)
    codes = codes[..., order] if order else codes
    return np.bitwise_or.reduce(codes << np.arange(0, 32, bits, dtype=np.uint32), axis=-1).view(np.int32)


def integers(matrix, bits, size, symmetric, shuffled=False):
    """Unsigned codes, their f16 scales and zero points by row and group, each column's group, and the values."""
    columns, top = matrix.shape[1], 2**bits - 1
    groups = np.arange(columns) // (size or columns)
    if shuffled:  # as calibration does, the same for the modules that share an input
        groups = np.random.default_rng(columns).permutation(groups)
    parts = [matrix[:, groups == group] for group in range(groups.max() + 1)]
    low, high = (np.stack([extreme(part, axis=1) for part in parts], axis=1) for extreme in (np.min, np.max))
    scales = np.float16((2 * np.maximum(high, -low) if symmetric else high - low) / top).astype(np.float32)
    zeros = np.full(scales.shape, (top + 1) // 2) if symmetric else np.rint(-low / scales).clip(1, top).astype(int)
    codes = (np.rint(matrix / scales[:, groups]) + zeros[:, groups]).clip(0, top).astype(int)
    return (
        codes,
        np.float16(scales),
        zeros,
        np.int32(groups),
        np.float32((codes - zeros[:, groups]) * scales[:, groups]),
    )


def awq(matrix, size=128):
    codes, scales, zeros, _, values = integers(matrix, 4, size, symmetric=False)
    return {"qweight": words(codes.T, 4, AWQ_ORDER), "qzeros": words(zeros.T, 4, AWQ_ORDER), "scales": scales.T}, values


def gptq(matrix, bits=4, size=128, symmetric=True, shuffled=False, version=1):
    codes, scales, zeros, groups, values = integers(matrix, bits, size, symmetric, shuffled)
    stored_zeros = words(zeros.T - (version == 1), bits)
    return {"qweight": words(codes, bits).T, "qzeros": stored_zeros, "scales": scales.T, "g_idx": groups}, values


def packed(matrix, bits=4, size=128, symmetric=True, shuffled=False):
    """As compressed-tensors has integers."""
    codes, scales, zeros, groups, values = integers(matrix, bits, size, symmetric, shuffled)
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scales, "weight_shape": np.int64(matrix.shape)}
    tensors |= {} if symmetric else {"weight_zero_point": words(zeros.T, bits).T}
    return tensors | ({"weight_g_idx": groups} if shuffled else {}), values


def signed_bytes(matrix):
    codes, scales, _, _, values = integers(matrix, 8, 0, symmetric=True)
    return {"weight": np.int8(codes - 128), "weight_scale": scales}, values


def to_fp8(values):
    codes = torch.from_numpy(np.float32(values).clip(-FP8_LIMIT, FP8_LIMIT)).to(torch.float8_e4m3fn)
    return codes, codes.float().numpy()


def fp8(matrix, block=(0, 0), name="weight_scale", shape=None):
    """A side of 0 is the matrix's whole side. `shape` is that of the stored scales."""
    down, across = (np.arange(side) // (size or side) for side, size in zip(matrix.shape, block, strict=True))
    scales = np.zeros((down[-1] + 1, across[-1] + 1), np.float32)
    np.maximum.at(scales, (down[:, None], across), np.abs(matrix) / FP8_LIMIT)
    each = scales[down][:, across]
    codes, levels = to_fp8(matrix / each)
    stored = scales if shape is None else scales.reshape(shape)
    return {"weight": codes, name: stored, "input_scale": np.float32(0.5)}, levels * each


def nvfp4(matrix, divides=False):
    """compressed-tensors divides by the module's scale, and ModelOpt multiplies."""
    blocks = matrix.reshape(len(matrix), -1, 16)
    whole = np.float32(np.abs(matrix).max() / FP8_LIMIT / FP4[-1])
    scales, levels = to_fp8(np.abs(blocks).max(axis=2) / FP4[-1] / whole)
    each = levels[..., None] * whole
    sizes = np.abs(np.abs(blocks / each)[..., None] - FP4).argmin(axis=-1)
    codes = np.uint8(sizes | (blocks < 0) << 3).reshape(matrix.shape)
    values = (np.copysign(FP4[sizes], blocks) * each).reshape(matrix.shape)
    pairs = codes[:, ::2] | codes[:, 1::2] << 4
    if divides:
        return {"weight_packed": pairs, "weight_scale": scales, "weight_global_scale": np.float32([1 / whole])}, values
    return {"weight": pairs, "weight_scale": scales, "weight_scale_2": whole, "input_scale": np.float32(1)}, values
