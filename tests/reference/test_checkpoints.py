"""Quantized Hugging Face folders: the weights that they are read as, and their logits against transformers'."""

import json
from functools import partial

import gguf
import numpy as np
import pytest
import torch
from checkpoints import awq, fp8, gptq, nvfp4, packed, signed_bytes
from comparison import BLOCK_TOLERANCE, errors, lockstep, our_logits
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from random_model import random_model, write_folder
from safetensors.torch import save_file

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "GEMM"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "damp_percent": 0.1, "desc_act": False}
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def compressed(form, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups, "ignore": ["lm_head"]}


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm, "producer": {"name": "modelopt"}}


# Each one's quantization_config, its encoder, and how far a weight may move, as a share of the matrix's largest. A
# product of a zero point and a scale, or of two scales, is rounded to f16.
SCHEMES = {
    "FP8 blocks": (BLOCKS, partial(fp8, block=(128, 128), name="weight_scale_inv"), 0),
    "FP8 tensors": ({"quant_method": "fp8", "activation_scheme": "static"}, partial(fp8, shape=()), 0),
    "FP8 channels": (compressed("float-quantized"), partial(fp8, block=(1, 0)), 0),
    "FP8 other blocks": (compressed("float-quantized", block_structure=[48, 64]), partial(fp8, block=(48, 64)), 0),
    "ModelOpt's FP8": (modelopt("FP8_PER_CHANNEL_PER_TOKEN"), partial(fp8, block=(1, 0), shape=-1), 0),
    "ModelOpt's NVFP4": (modelopt("NVFP4"), nvfp4, 2**-11),
    "NVFP4": (compressed("nvfp4-pack-quantized", group_size=16), partial(nvfp4, divides=True), 2**-11),
    "AWQ": (AWQ, awq, 2**-10),
    "AWQ of 32": (AWQ | {"group_size": 32}, partial(awq, size=32), 2**-10),
    "GPTQ": (GPTQ, gptq, 0),
    "GPTQ of rows": (GPTQ | {"group_size": -1}, partial(gptq, size=0), 0),
    "GPTQ of 8 bits": (GPTQ | {"bits": 8}, partial(gptq, bits=8, shuffled=True), 0),
    "GPTQ with act-order": (GPTQ | {"sym": False}, partial(gptq, symmetric=False, shuffled=True), 2**-10),
    "GPTQ v2": (GPTQ | {"checkpoint_format": "gptq_v2"}, partial(gptq, version=2), 0),
    "W4A16": (compressed("pack-quantized", group_size=128), partial(packed, shuffled=True), 0),
    "W4A16 with zero points": (compressed("pack-quantized"), partial(packed, size=32, symmetric=False), 2**-10),
    "W8A16": (compressed("pack-quantized"), partial(packed, bits=8, size=0), 0),
    "W8A8": (compressed("int-quantized"), signed_bytes, 0),
}


def with_separate_experts(weights):
    for name, stack in weights.items():
        module, _, fused = name.rpartition(".")
        if not module.endswith(".experts"):
            yield name, stack
            continue
        parts = ["gate", "up"] if fused == "gate_up_proj" else ["down"]
        for expert, matrix in enumerate(stack):
            for part, rows in zip(parts, np.split(matrix, len(parts)), strict=True):
                yield f"{module}.{expert}.{part}_proj.weight", rows


def folders(model, scheme, root):
    """The quantized folder, and one of the floats that it stands for."""
    config, encode, _ = SCHEMES[scheme]
    tensors, floats = {}, {}
    for name, matrix in with_separate_experts(model.weights):
        if "embed_tokens" in name:
            matrix = matrix * 16  # as large as what the layers add to it
        if "_proj" in name and name.endswith(".weight") and "in_proj_a" not in name and "in_proj_b" not in name:
            parts, floats[name] = encode(matrix)
            tensors |= {name.removesuffix("weight") + part: values for part, values in parts.items()}
        else:
            tensors[name] = floats[name] = matrix
    quantized, plain = root / "quantized", root / "plain"
    quantized.mkdir(), plain.mkdir()
    (quantized / "config.json").write_text(json.dumps(model.settings | {"quantization_config": config}))
    save_file(
        {name: torch.as_tensor(each).contiguous() for name, each in tensors.items()}, quantized / "model.safetensors"
    )
    return quantized, write_folder(plain, model.settings, floats)


def widened(folder):
    lockstep("quantize", folder, folder / "floats.gguf", "--quant", "f32")
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "floats.gguf").tensors}


# Fused projections; a branch that waits for its norm; value heads in another order; and experts.
OTHER_MODELS = [
    *[("Phi-3", scheme) for scheme in ("AWQ", "GPTQ with act-order", "FP8 other blocks", "NVFP4")],
    ("Gemma 3", "W4A16"),
    *[("Qwen3.5 with more value heads", scheme) for scheme in ("FP8 blocks", "AWQ", "GPTQ with act-order", "NVFP4")],
    *[("Qwen3 MoE", scheme) for scheme in ("FP8 blocks", "AWQ", "GPTQ", "ModelOpt's NVFP4")],
]


@pytest.mark.parametrize(("name", "scheme"), [("Qwen2", scheme) for scheme in SCHEMES] + OTHER_MODELS)
def test_weights_and_logits(name, scheme, tmp_path, report):
    """Folders of floats are compared with transformers elsewhere, so here Lockstep runs them too, in f32."""
    model = random_model(name)
    quantized, plain = folders(model, scheme, tmp_path)
    got, want = widened(quantized), widened(plain)
    assert list(got) == list(want)
    for tensor, values in want.items():
        assert np.abs(got[tensor] - values).max() <= SCHEMES[scheme][2] * np.abs(values).max(), tensor
    each = errors(our_logits(quantized, model.ids[:64]), our_logits(plain, model.ids[:64], "--quant", "f32"))
    worst = np.median(each) if model.row.has_experts else each.max()
    report(f"{name} in {scheme}: {worst:.3%}")
    assert worst <= BLOCK_TOLERANCE


def test_fp8_goes_as_its_floats_do_with_any_quant(tmp_path):
    model = random_model("Qwen2")
    quantized, plain = folders(model, "FP8 blocks", tmp_path)
    for quant in "f32", "f16", "q4_0":
        assert (our_logits(quantized, [1, 2], "--quant", quant) == our_logits(plain, [1, 2], "--quant", quant)).all()


THEIR_SETTINGS = {
    "FP8 channels": {"type": "float", "num_bits": 8, "strategy": "channel"},
    "FP8 other blocks": {"type": "float", "num_bits": 8, "strategy": "block", "block_structure": [48, 64]},
    "NVFP4": {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16},
    "W4A16 with zero points": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False},
    "W8A16": {"num_bits": 8, "strategy": "channel"},
    "W8A8": {"num_bits": 8, "strategy": "channel"},
}


@pytest.mark.parametrize("scheme", THEIR_SETTINGS)
def test_the_makers_decoder_agrees_with_our_encoder(scheme):
    config, encode, _ = SCHEMES[scheme]
    parts, want = encode(np.random.default_rng(0).standard_normal((96, 256), np.float32))
    theirs = QuantizationScheme(targets=["Linear"], weights=THEIR_SETTINGS[scheme])
    decoder = BaseCompressor.get_value_from_registry(config["format"])
    got = decoder.decompress({name: torch.as_tensor(part) for name, part in parts.items()}, theirs)["weight"]
    assert np.allclose(got.float(), want, rtol=2 * torch.finfo(got.dtype).eps, atol=0)
