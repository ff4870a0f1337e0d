"""GGUF models in each weight format, against transformers on the weights that the file decodes to."""

import itertools

import numpy as np
import pytest
from comparison import BLOCK_TOLERANCE, FLOAT_TOLERANCE, errors, our_logits
from conversion import as_stored
from ggml_blocks import FORMATS, decode, nvfp4_blocks, plausible_blocks, type_of
from random_model import random_model, rounding_to


def drawing_from(formats):
    """An encoder that replaces each matrix with random blocks of the next format.

    The embedding is about as large as what the layers add to it. With a smaller one, the first layer's output is all
    of the residual stream, and rounding inputs in blocks of 256 moves logits by 7%, in transformers too.
    """
    rng = np.random.default_rng(0)

    def encode(name, matrix):
        kind = next(formats)
        blocks = plausible_blocks(kind, matrix.shape, rng, length=16 if name == "token_embd.weight" else 1)
        return type_of(kind), blocks, decode(kind, blocks).reshape(matrix.shape)

    return encode


@pytest.fixture
def check_encoded(check, tmp_path):
    def compare(name, encode, how, tolerance):
        model = random_model(name)
        tensors, decoded = model.tensors(encode)
        check(model, model.gguf(tmp_path, tensors), how, model.reference(decoded), tolerance)
        return {kind for _, kind, _ in tensors.values()}

    return compare


@pytest.mark.parametrize("kind", ["F32", "BF16"])
def test_floats(kind, check_encoded):
    check_encoded("Llama 3", rounding_to(kind), kind, FLOAT_TOLERANCE)


def test_projections_of_one_input_may_differ_in_type(check_encoded):
    encode = rounding_to("F16", attn_k="F32", attn_v="BF16", ffn_up="BF16")
    check_encoded("Llama 3", encode, "three float types", FLOAT_TOLERANCE)


@pytest.mark.parametrize("name", ["Llama 3", "Llama with biases", "Qwen2", "Qwen3", "Gemma 3 beyond f16", "GPT-2"])
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_rounded_weights(name, kind, check_encoded):
    check_encoded(name, rounding_to(kind), kind, BLOCK_TOLERANCE)


@pytest.mark.parametrize("first", FORMATS)
def test_many_formats_in_one_model(first, check_encoded):
    """The model has 16 matrices. Over these cases, each format is the embedding, the head and every projection."""
    formats = itertools.islice(itertools.cycle(FORMATS), FORMATS.index(first), None)
    kinds = check_encoded("Llama 3", drawing_from(formats), f"all formats from {first}", BLOCK_TOLERANCE)
    assert len(kinds & set(map(type_of, FORMATS))) == 16


def test_one_misread_matrix_would_be_caught(report):
    model = random_model("Llama 3")
    _, decoded = model.tensors(drawing_from(itertools.cycle(FORMATS)))
    right = model.reference(decoded)
    least = min(
        errors(model.reference(decoded | {name: np.roll(matrix, 16, axis=1)}), right).max()
        for name, matrix in decoded.items()
        if matrix.ndim == 2
    )
    report(f"Llama 3 with the columns of one matrix out of place: worst error at least {least:.3%}")
    assert least > 2.5 * BLOCK_TOLERANCE


@pytest.mark.parametrize("kind", ["q4_k", "q6_k", "q5_1", "iq4_xs"])
def test_a_fused_projection_and_a_tied_head(kind, check_encoded):
    check_encoded("GPT-2", drawing_from(itertools.repeat(kind)), kind, BLOCK_TOLERANCE)


@pytest.mark.parametrize("name", ["Llama 3", "Qwen3 MoE"])
def test_nvfp4_with_a_scale_for_each_matrix(name, tmp_path):
    model, rng, scales = random_model(name), np.random.default_rng(0), {}

    def encode(name, matrix):
        if not name.startswith("blk.") or matrix.shape[-1] % 64:
            return rounding_to("F32")(name, matrix * (16 if name == "token_embd.weight" else 1))  # see drawing_from
        blocks = nvfp4_blocks((matrix.size // 64, 64), rng)
        values = decode("nvfp4", blocks).reshape(-1, *matrix.shape[-2:])
        scale = np.float32(rng.uniform(0.5, 1.5, len(values)) / values.std() / matrix.shape[-1] ** 0.5)
        scales[name.replace("weight", "scale")] = scales[name.replace("weight", "input_scale")] = as_stored(scale)
        return type_of("nvfp4"), blocks, (values * scale[:, None, None]).reshape(matrix.shape)

    tensors, decoded = model.tensors(encode)
    each = errors(our_logits(model.gguf(tmp_path, tensors | scales), model.ids), model.reference(decoded))
    assert (np.median(each) if model.row.has_experts else each.max()) <= BLOCK_TOLERANCE
