"""Random blocks of GGUF's weight formats, and what they decode to according to the `gguf` package."""

import gguf
import numpy as np

# Where a block keeps its f16 numbers: the scale and then, in some formats, the one for the minimum.
SCALE_OFFSETS = {
    "q4_0": (0,),
    "q4_1": (0, 2),
    "q5_0": (0,),
    "q5_1": (0, 2),
    "q8_0": (0,),
    "q2_k": (80, 82),
    "q3_k": (108,),
    "q4_k": (0, 2),
    "q5_k": (0, 2),
    "q6_k": (208,),
    "iq4_nl": (0,),
    "iq4_xs": (0,),
    "tq1_0": (52,),
    "tq2_0": (64,),
    "iq1_s": (0,),
    "iq1_m": (48,),  # a quarter of it is in the top of each half from here on
    "iq2_xxs": (0,),
    "iq2_xs": (0,),
    "iq2_s": (0,),
    "iq3_xxs": (0,),
    "iq3_s": (0,),
    "q1_0": (0,),
    "q2_0": (0,),
    "pq2_0": (0,),
    "ptq1_0": (26,),
}
FORMATS = list(SCALE_OFFSETS)
# Those that the package cannot decode, with their type, weights and bytes. They follow ggml's and PrismML's C.
OTHERS = {"q1_0": (41, 128, 18), "q2_0": (42, 64, 18), "pq2_0": (142, 128, 34), "ptq1_0": (143, 128, 28)}


def type_of(name):
    return OTHERS[name][0] if name in OTHERS else gguf.GGMLQuantizationType[name.upper()]


def block_of(name):
    """Its weights and its bytes."""
    return OTHERS[name][1:] if name in OTHERS else gguf.GGML_QUANT_SIZES[type_of(name)]


def codes_of(name, blocks):
    if name == "q1_0":
        return 2 * np.unpackbits(blocks[:, 2:], axis=1, bitorder="little")
    if name == "ptq1_0":
        runs = [(blocks[:, :16], 5), (blocks[:, 16:24], 5), (blocks[:, 24:26], 4)]
        return np.hstack([run.astype(int) * 3**n % 256 * 3 >> 8 for run, digits in runs for n in range(digits)])
    return (blocks[:, 2:, None] >> np.array([0, 2, 4, 6], np.uint8) & 3).reshape(len(blocks), -1)


def decode(name, blocks):
    """A row of float32 for each block."""
    if name not in OTHERS:
        return gguf.dequantize(blocks, type_of(name))
    (at,) = SCALE_OFFSETS[name]
    return (codes_of(name, blocks).astype(np.float32) - 1) * blocks[:, at : at + 2].copy().view(np.float16)


def with_scales(name, blocks, scales):
    """A copy in which each block has its row of `scales`, or the only row."""
    blocks = blocks.copy()
    for offset, column in zip(SCALE_OFFSETS[name], np.atleast_2d(scales).T, strict=True):
        halves = column.astype(np.float16)[:, None]
        if name == "iq1_m":
            tops = blocks[:, offset + 1 :: 2]
            tops[:] = tops & 15 | (halves.view(np.uint16) >> np.arange(0, 16, 4) & 15) << 4
        else:
            blocks[:, offset : offset + 2] = halves.view(np.uint8)
    return blocks


def nvfp4_blocks(shape, rng, scales=range(0x58, 0x78)):
    """Random codes, under scales from this range of FP8's bytes. By default they span four powers of two."""
    blocks = rng.integers(256, size=(shape[0] * shape[1] // 64, 36), dtype=np.uint8)
    blocks[:, :4] = rng.choice(scales, (len(blocks), 4))
    return blocks


def random_blocks(name, shape, rng):
    """Any bytes at all, except that the scales are finite."""
    weights, size = block_of(name)
    blocks = rng.integers(256, size=(shape[0] * shape[1] // weights, size), dtype=np.uint8)
    bits = rng.integers(0x7C00, size=(len(blocks), len(SCALE_OFFSETS[name])), dtype=np.uint16)
    bits |= rng.integers(2, size=bits.shape, dtype=np.uint16) << 15
    return with_scales(name, blocks, bits.view(np.float16))


def plausible_blocks(name, shape, rng, length=1):
    """Random codes, scaled like a model's weights: centred on zero, with rows of about this length."""
    blocks = random_blocks(name, shape, rng)
    parts = np.stack([decode(name, with_scales(name, blocks, unit)) for unit in np.eye(len(SCALE_OFFSETS[name]))], -1)
    mix = np.ones((len(blocks), parts.shape[-1]))
    if parts.shape[-1] == 2:
        means = parts.mean(axis=1)
        mix[:, 1] = -means[:, 0] / means[:, 1]
    lengths = np.sqrt(((parts * mix[:, None]).sum(-1) ** 2).mean(axis=1) * shape[1])
    factors = rng.uniform(0.5, 1.5, len(blocks)) * rng.choice([-1, 1], len(blocks)) * length / lengths
    return with_scales(name, blocks, mix * factors[:, None])


def quantize(name, matrix):
    """A row for each block. The package cannot write Q4_K or Q5_K, so there each 32 weights simply fill their range."""
    if name not in ("q4_k", "q5_k"):
        return gguf.quantize(matrix, type_of(name)).reshape(-1, block_of(name)[1])
    top = 15 if name == "q4_k" else 31
    values = matrix.reshape(-1, 8, 32)
    minima = np.maximum(-values.min(axis=2), 0)
    terms = np.stack([(values.max(axis=2) + minima) / top, minima], axis=1)
    halves = np.maximum(terms.max(axis=2, keepdims=True) / 63, 2**-24).astype(np.float16)
    subscales = np.rint(terms / halves).clip(0, 63).astype(np.uint8)
    scales, minima = (subscales * halves.astype(np.float32)).swapaxes(0, 1)[..., None]
    codes = np.rint((values + minima) / np.maximum(scales, 1e-30)).clip(0, top).astype(np.uint8)
    first, last = subscales[..., :4], subscales[..., 4:]
    fields = [halves.view(np.uint8), first | last >> 4 << 6, last[:, 0] & 15 | last[:, 1] << 4]
    if name == "q5_k":
        fields.append(np.packbits(codes >> 4, axis=1, bitorder="little"))
    fields.append(codes[:, ::2] & 15 | codes[:, 1::2] << 4)
    return np.concatenate([field.reshape(len(values), -1) for field in fields], axis=1)
