"""Each block format against the `gguf` package's decoding, on random bytes."""

import lockstep
import numpy as np
import pytest
import torch
from ggml_blocks import (
    FORMATS,
    SCALE_OFFSETS,
    block_of,
    decode,
    nvfp4_blocks,
    plausible_blocks,
    random_blocks,
    with_scales,
)

each_format = pytest.mark.parametrize("name", FORMATS)

# Rows, and blocks in a row. Neither fills a tile.
SIZES = [(1, 1), (37, 3), (130, 11)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def prepare(name, blocks, rows, device):
    """The weights, and the matrix that they stand for."""
    matrix = decode(name, blocks).reshape(rows, -1)
    return lockstep.Weights(blocks, name, matrix.shape, device=device), matrix


def assert_decodes(name, blocks, rows, device):
    weights, want = prepare(name, blocks, rows, device)
    got = lockstep.embedding(torch.arange(rows, device=device), weights).cpu().numpy()
    np.testing.assert_array_equal(got.view(np.uint32), want.view(np.uint32))


@each_format
@pytest.mark.parametrize(("rows", "count"), SIZES)
def test_random_bytes_decode_to_the_same_bits(name, rows, count, rng, device):
    assert_decodes(name, random_blocks(name, (rows, count * block_of(name)[0]), rng), rows, device)


@each_format
def test_extreme_codes_and_scales_decode_to_the_same_bits(name, device):
    """Each byte value fills a block, under scales that are zero, subnormal and the largest."""
    filled = np.repeat(np.arange(256, dtype=np.uint8)[:, None], block_of(name)[1], axis=1)
    pairs = [(0.0, 1), (-0.0, 0), (2**-24, 65504), (65504, -(2**-24)), (-65504, 65504)]
    blocks = np.concatenate([with_scales(name, filled, pair[: len(SCALE_OFFSETS[name])]) for pair in pairs])
    assert_decodes(name, blocks, len(blocks), device)


@each_format
@pytest.mark.parametrize("tokens", [1, 3, 40])
@pytest.mark.parametrize(("rows", "count"), SIZES)
def test_linear_on_inputs_that_int8_holds_exactly(name, rows, count, tokens, rng, device):
    """Every 32 columns reach 127, and share a power of two with the rest of their 256. Only f32 rounding is left."""
    columns = count * block_of(name)[0]
    weights, matrix = prepare(name, plausible_blocks(name, (rows, columns), rng), rows, device)
    codes = rng.integers(-127, 128, size=(tokens, columns))
    codes[:, ::32] = 127
    x = codes * 2.0 ** rng.integers(-9, -5, size=(tokens, columns))[:, np.arange(columns) // 256]
    got = lockstep.linear(torch.tensor(x, dtype=torch.float32, device=device), weights).cpu().numpy()
    assert (np.abs(got - x @ matrix.T) <= 1e-6 * (np.abs(x) @ np.abs(matrix.T))).all()


@each_format
def test_linear_on_normal_inputs(name, rng, device):
    """Rounding such inputs to int8 costs 0.5% in blocks of 32, and 0.7% in blocks of 256."""
    weights, matrix = prepare(name, plausible_blocks(name, (200, 1024), rng), 200, device)
    x = torch.randn(20, 1024)
    want = x.double().numpy() @ matrix.T
    got = lockstep.linear(x.to(device), weights).cpu().numpy()
    assert np.linalg.norm(got - want) <= 0.01 * np.linalg.norm(want)


@pytest.mark.parametrize("name", [name for name in FORMATS if name[:3] in ("iq1", "iq2", "iq3")])
def test_every_point_of_a_codebook(name, rng, device):
    """The largest has 2,048, so 65,536 random indices miss none."""
    assert_decodes(name, random_blocks(name, (256, 2048), rng), 256, device)


@pytest.mark.parametrize("scales", [range(0x20), range(0x60, 0x80), range(0xB0, 0xD0)])
@pytest.mark.parametrize(("rows", "count"), SIZES)
def test_nvfp4_is_exact_while_scales_are_close(scales, rows, count, rng, device):
    assert_decodes("nvfp4", nvfp4_blocks((rows, 64 * count), rng, scales), rows, device)


def test_nvfp4_rounds_a_scale_that_is_far_under_its_spans_largest(rng, device):
    weights, want = prepare("nvfp4", nvfp4_blocks((64, 256), rng, range(0x7F)), 64, device)
    got = lockstep.embedding(torch.arange(64, device=device), weights).cpu().numpy()
    assert (np.abs(got - want).max(axis=1) <= np.abs(want).max(axis=1) / 100).all()
