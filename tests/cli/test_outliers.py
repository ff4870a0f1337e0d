"""Weights whose columns are far out of balance, which loading has to undo or allow for."""

import json
import math
import struct

import pytest
import tiny_folder
from program import device_names, output, read_npy

IDS = ",".join(str(i * 7 % 50) for i in range(20))
COLUMN, SIZE = 3, 1024
VARIANTS = [variant for variant in tiny_folder.VARIANTS if "bitnet" not in variant and "mxfp4" not in variant]
CASES = [(variant, {}) for variant in VARIANTS] + [("llama", {"tie_word_embeddings": True})]


def factor(variant, name, shape, index):
    """One input of each matrix is huge, by a norm or by the matrix before, and its column is as much smaller."""
    row, column = divmod(index, shape[-1])
    if len(shape) == 1:
        is_norm = shape == [tiny_folder.WIDTH] and ("norm" in name or "ln_" in name)
        ends_a_branch = variant == "gemma3_text" and "post_" in name
        return SIZE if index == COLUMN and is_norm and not ends_a_branch else 1
    if "conv1d" in name or "bias" in name or "wpe" in name:
        return 1
    is_transposed = ".c_" in name or (variant == "gpt_oss" and "experts" in name)
    inputs, outputs = (row % shape[-2], column) if is_transposed else (column, row)
    return (SIZE if outputs == COLUMN and name.endswith("up_proj.weight") else 1) / (SIZE if inputs == COLUMN else 1)


def unbalanced(file, factor_of):
    (length,) = struct.unpack_from("<Q", file)
    data = bytearray(file[8 + length :])
    for name, record in json.loads(file[8 : 8 + length]).items():
        for index, at in enumerate(range(*record["data_offsets"], 2)):
            (value,) = struct.unpack("<f", b"\0\0" + data[at : at + 2])
            data[at : at + 2] = struct.pack("<f", value * factor_of(name, record["shape"], index))[2:]
    return file[: 8 + length] + data


def write_model(folder, variant, changes, power=1, factor=factor):
    def factor_of(*place):
        return factor(variant, *place) ** power

    files = tiny_folder.files(variant, **changes)
    files |= {name: unbalanced(data, factor_of) for name, data in files.items() if name.endswith(".safetensors")}
    return tiny_folder.write(folder / "model", files)


@pytest.fixture(params=CASES, ids=[variant + "-tied" * bool(changes) for variant, changes in CASES])
def model(request, tmp_path):
    return write_model(tmp_path, *request.param)


def logits(model, *options):
    path = model.parent / "logits.npy"
    output("logits", model, "--ids", IDS, "--out", path, *options)
    return [x for row in read_npy(path.read_bytes()) for x in row]


def test_the_logits_stay_near_those_of_f32(model):
    want = logits(model, "--quant", "f32")
    for options in (), ("--quant", "f16"):
        assert math.dist(logits(model, *options), want) <= 0.01 * math.hypot(*want)


@pytest.mark.parametrize("tied", [False, True])
def test_a_sparse_column_does_not_swamp_the_row_that_uses_it(tied, tmp_path):
    def sparse(variant, name, shape, index):
        row, column = divmod(index, shape[-1])
        return len(shape) == 1 or column != COLUMN or row == 7

    model = write_model(tmp_path, "llama", {"tie_word_embeddings": tied, "vocabulary": 2048}, factor=sparse)
    want = logits(model, "--quant", "f32")
    assert max(abs(a - b) for a, b in zip(logits(model), want, strict=True)) <= 0.01 * max(want)


def test_the_bits_are_the_same_everywhere(model):
    settings = [("--threads", 1), ("--threads", 3), ("--batch", 1), *(("--device", name) for name in device_names())]
    assert len({output("logits", model, "--ids", IDS, *options) for options in settings}) == 1


def test_a_converted_file_is_balanced_alike(model, tmp_path):
    output("quantize", model, tmp_path / "model.gguf", "--quant", "f16")
    want = output("logits", model, "--ids", IDS, "--quant", "f16")
    assert output("logits", tmp_path / "model.gguf", "--ids", IDS) == want


def test_q4_0_with_huge_columns_has_the_same_bits_from_a_file_and_on_any_device(tmp_path):
    model = write_model(tmp_path, "llama", {}, power=-1)
    output("quantize", model, tmp_path / "model.gguf", "--quant", "q4_0")
    want = output("logits", model, "--ids", IDS, "--quant", "q4_0")
    for name in device_names():
        assert output("logits", tmp_path / "model.gguf", "--ids", IDS, "--device", name) == want
