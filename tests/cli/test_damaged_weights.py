"""Weights that never arrived, are not finite, change while they load, or are packed in another way."""

import math
import os
import random
import struct
import subprocess

import pytest
import tiny_gguf
from program import PROGRAM, failure, output

WIDTH = 256
ROW_BYTES = 4 * WIDTH
MATRICES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
UP, DOWN = "blk.0.ffn_up.weight", "blk.0.ffn_down.weight"
F32, I2_S = 0, 36


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


@pytest.fixture(scope="module")
def sound():
    """Each tensor's shape, GGUF type and bytes."""
    generator = random.Random(0)
    matrix = floats([generator.gauss(0, 0.05) for _ in range(WIDTH * WIDTH)])
    norms = ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"]
    tensors = {f"{name}.weight": ((WIDTH,), F32, floats([1] * WIDTH)) for name in norms}
    names = ["token_embd", *(f"blk.0.{name}" for name in MATRICES), "output"]
    return tensors | {f"{name}.weight": ((WIDTH, WIDTH), F32, matrix) for name in names}


@pytest.fixture
def write(sound, tmp_path):
    """Writes that model, with other (type, bytes) for some tensors, and gives its path."""

    def write(changes=None, name="model.gguf", alignment=32):
        keys = {key: value for key, value in tiny_gguf.metadata().items() if not key.startswith("tokenizer")}
        keys |= {"llama.embedding_length": WIDTH, "llama.feed_forward_length": WIDTH, "llama.attention.head_count": 4}
        keys["general.alignment"] = alignment
        records, data = [], b""
        for tensor, (shape, *stored) in sound.items():
            kind, content = (changes or {}).get(tensor, stored)
            records.append((tensor, shape, kind, len(data)))
            data += tiny_gguf.padded(content)
        header = tiny_gguf.header(keys, records)
        (tmp_path / name).write_bytes(header + bytes(-len(header) % alignment) + data)
        return tmp_path / name

    return write


def digest(path, *options):
    return output("logits", path, "--ids", "1,2,3", "--device", "cpu", *options)


def refusals(path):
    """From loading, from converting while loading, and from `quantize`, which must leave nothing."""
    lines = [failure("info", "--load", path), failure("info", "--load", path, "--quant", "q4_0")]
    lines += [failure("quantize", path, path.with_name("out.gguf"), "--quant", quant) for quant in ("q8_0", "f16")]
    assert list(path.parent.iterdir()) == [path]
    return lines


def zeroed(data, start, end):
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9, 0.9999])
def test_a_zeroed_tail(write, kept):
    path = write()
    data = path.read_bytes()
    path.write_bytes(zeroed(data, int(len(data) * kept), len(data)))
    assert all("is incomplete: tensor" in line for line in refusals(path))


@pytest.mark.parametrize(("start", "end"), [(5000, 9096), (4 * ROW_BYTES, 100_000), (100_000, 200 * ROW_BYTES)])
def test_a_hole(write, sound, start, end):
    path = write({UP: (F32, zeroed(sound[UP][2], start, end))})
    assert all(f"{UP} has only zeros" in line for line in refusals(path))


@pytest.mark.parametrize("quant", ["q8_0", "q4_0", "f16", "i2_s", "tq2_0"])
def test_a_hole_in_other_formats(tmp_path, quant):
    path = tmp_path / "model.gguf"
    output("quantize", f"shape:tiny-qwen3:{'i2_s' if '2_' in quant else 'f32'}", path, "--quant", quant)
    data = path.read_bytes()
    start = len(data) // 2 // 4096 * 4096
    path.write_bytes(zeroed(data, start, start + 16384))
    assert "has only zeros" in failure("info", "--load", path)


def test_a_missing_segment_that_falls_between_rows(write):
    path = write(alignment=ROW_BYTES)
    path.write_bytes(zeroed(path.read_bytes(), 1 << 20, 2 << 20))
    assert all("has only zeros after byte 1048576" in line for line in refusals(path))


def test_a_zeroed_norm(write):
    path = write({"output_norm.weight": (F32, bytes(ROW_BYTES))})
    assert all("output_norm.weight has only zeros" in line for line in refusals(path))


SOUND_ZEROS = {
    "unused rows": lambda row, column, dice: 50 <= row < 100 or row >= 200,
    "padding": lambda row, column, dice: row >= 200 or column >= 200,
    "a layer that starts from nothing": lambda row, column, dice: True,
    "pruning": lambda row, column, dice: dice < 0.7 or row % 16 >= 8,
    "a diagonal": lambda row, column, dice: row != column or row >= 100,
}


@pytest.mark.parametrize("kind", SOUND_ZEROS)
def test_zeros_that_belong(write, sound, kind):
    dice = random.Random(1).random
    values = enumerate(struct.unpack(f"<{WIDTH * WIDTH}f", sound[UP][2]))
    matrix = floats([0 if SOUND_ZEROS[kind](*divmod(i, WIDTH), dice()) else x for i, x in values])
    path = write(dict.fromkeys([DOWN, "output.weight"], (F32, matrix)))
    output("quantize", path, path.with_name("small.gguf"), "--quant", "q8_0")
    assert digest(path.with_name("small.gguf")) == digest(path, "--quant", "q8_0")


# A GGUF type, the weights and bytes of its block, and where a block has each float.
HALVES = {
    "f16": (1, 1, 2, [0]),
    "q4_0": (2, 32, 18, [0]),
    "q4_1": (3, 32, 20, [0, 2]),
    "q5_0": (6, 32, 22, [0]),
    "q5_1": (7, 32, 24, [0, 2]),
    "q8_0": (8, 32, 34, [0]),
    "q2_k": (10, 256, 84, [80, 82]),
    "q3_k": (11, 256, 110, [108]),
    "q4_k": (12, 256, 144, [0, 2]),
    "q5_k": (13, 256, 176, [0, 2]),
    "q6_k": (14, 256, 210, [208]),
    "iq4_nl": (20, 32, 18, [0]),
    "iq4_xs": (23, 256, 136, [0]),
    "iq2_xxs": (16, 256, 66, [0]),
    "iq3_s": (21, 256, 110, [0]),
    "ptq1_0": (143, 128, 28, [26]),
    "tq1_0": (34, 256, 54, [52]),
    "tq2_0": (35, 256, 66, [64]),
}
NOT_FINITE = {
    **{f"{name} at {at}": (*form, at, b"\x00\xfc") for name, (*form, places) in HALVES.items() for at in places},
    "f16 NaN": (1, 1, 2, 0, b"\x01\x7c"),
    "f32": (F32, 1, 4, 0, floats([math.inf])),
    "f32 NaN": (F32, 1, 4, 0, floats([math.nan])),
    "bf16": (30, 1, 2, 0, b"\xc0\x7f"),
    "mxfp4": (39, 32, 17, 0, b"\xff"),
}


@pytest.mark.parametrize("case", NOT_FINITE)
def test_a_weight_or_scale_that_is_not_finite(write, case):
    kind, weights, size, at, bad = NOT_FINITE[case]
    data = bytearray(b"\x21" * (WIDTH * WIDTH // weights * size))
    digest(write({UP: (kind, data)}))
    at += len(data) - size
    data[at : at + len(bad)] = bad
    assert all(f"{UP} has values that are not finite" in line for line in refusals(write({UP: (kind, data)})))


def test_a_vector_that_is_not_finite(write):
    path = write({"output_norm.weight": (F32, floats([1] * (WIDTH - 1) + [math.nan]))})
    assert all("output_norm.weight has values that are not finite" in line for line in refusals(path))


@pytest.mark.parametrize(("quant", "value"), [("f16", 7e4), ("q4_0", 6e5), ("q8_0", 9e6)])
def test_a_value_that_overflows_in_conversion(write, sound, quant, value):
    path = write({UP: (F32, floats([value]) + sound[UP][2][4:])})
    words = f"{UP} has values too large for {quant}"
    assert words in failure("info", "--load", path, "--quant", quant)
    assert words in failure("quantize", path, path.with_name("out.gguf"), "--quant", quant)


@pytest.mark.parametrize("change", ["cut", "rewritten"])
def test_a_file_that_changes_while_it_is_read(write, tmp_path, change):
    """The output is a pipe, so the program waits, with the model open, until that is read."""
    path, pipe = write(), tmp_path / "pipe"
    os.mkfifo(pipe)
    with subprocess.Popen([PROGRAM, "quantize", path, pipe, "--quant", "f16"], stderr=subprocess.PIPE) as process:
        with open(pipe, "rb") as reader, open(path, "r+b") as model:
            reader.read(4)
            if change == "cut":
                model.truncate(0)
            else:
                os.pwrite(model.fileno(), b"\x21" * 4, path.stat().st_size - 4)
            reader.read()
        assert b"changed while it was being read" in process.communicate()[1]
    assert process.returncode == 1


def packed(rows, packing):
    """I2_S, where the four codes of a byte lie `packing` weights apart."""
    codes = [weight + 1 for row in rows for weight in row]
    firsts = (first for first in range(len(codes)) if first // packing % 4 == 0)
    data = bytes(sum(codes[first + i * packing] << 6 - 2 * i for i in range(4)) for first in firsts)
    return I2_S, data + floats([0.05]).ljust(32, b"\0")


@pytest.mark.parametrize("packing", [16, WIDTH], ids=["Arm", "four rows"])
@pytest.mark.parametrize("trained", [True, False])
def test_i2_s_from_other_builds_of_bitnet_cpp(write, packing, trained):
    """In a trained model, the weights out of a neuron resemble the weights into it. Random ones prove nothing."""
    generator = random.Random(2)
    rows = {name: [generator.choices((-1, 0, 1), k=WIDTH) for _ in range(WIDTH)] for name in MATRICES}
    for neuron, weights in enumerate(rows["ffn_up"] if trained else []):
        for i in generator.sample(range(WIDTH), WIDTH // 6):
            rows["ffn_down"][i][neuron] = weights[i] if neuron % 2 else -weights[i]
    usual, other = (
        write({f"blk.0.{name}.weight": packed(rows[name], apart) for name in MATRICES}, f"{apart}.gguf")
        for apart in (32, packing)
    )
    assert (digest(other) == digest(usual)) == trained
    for path in (usual, other):
        output("quantize", path, path.with_suffix(".again"), "--quant", "i2_s")
    assert (packed(rows["ffn_down"], 32)[1] in other.with_suffix(".again").read_bytes()) == trained
    assert packed(rows["ffn_down"], 32)[1] in usual.with_suffix(".again").read_bytes()
