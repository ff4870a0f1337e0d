"""Each row of `architectures` against transformers, from a folder and from GGUF."""

import json
import shutil

import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES
from comparison import errors, lockstep, our_logits, summary
from conversion import fuse
from random_model import load, random_model, rounding_to
from safetensors.numpy import save_file
from transformers import AutoConfig

F16_MAX = 65504
MISTAKES = [(name, mistake) for name, row in ARCHITECTURES.items() for mistake in row.mistakes]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_folder(name, tmp_path, check):
    model = random_model(name)
    check(model, model.folder(tmp_path), "folder")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_folder_as_transformers_5_writes_it(name, tmp_path, check):
    model = random_model(name)
    AutoConfig.from_pretrained(model.folder(tmp_path)).save_pretrained(tmp_path)
    assert "rope_theta" not in json.loads((tmp_path / "config.json").read_text())
    check(model, tmp_path, "rewritten config")


@pytest.mark.parametrize("name", [name for name, row in ARCHITECTURES.items() if row.gguf])
def test_gguf(name, tmp_path, check):
    model = random_model(name)
    tensors, decoded = model.tensors()
    check(model, model.gguf(tmp_path, tensors), "GGUF", None if model.row.ternary else model.reference(decoded))


@pytest.mark.parametrize("name", ["Qwen3 MoE", "Qwen3.5 MoE"])
def test_a_tensor_for_each_expert_in_several_shards(name, tmp_path):
    model, apart = random_model(name), tmp_path / "apart"
    tensors = {name: values for name, values in model.weights.items() if ".experts." not in name}
    for name in model.weights.keys() - tensors.keys():
        experts, _, module = name.rpartition(".")
        parts = module.split("_")[:-1]
        for e, weight in enumerate(model.weights[name]):
            for part, rows in zip(parts, np.split(weight, len(parts)), strict=True):
                tensors[f"{experts}.{e}.{part}_proj.weight"] = rows
    shards = {name: f"{i % 3}.safetensors" for i, name in enumerate(sorted(tensors))}
    apart.mkdir()
    shutil.copy(model.folder(tmp_path) / "config.json", apart)
    (apart / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for shard in set(shards.values()):
        save_file({name: values for name, values in tensors.items() if shards[name] == shard}, apart / shard)
    want = our_logits(tmp_path, model.ids[:32], "--quant", "q8_0")
    assert np.array_equal(our_logits(apart, model.ids[:32], "--quant", "q8_0"), want)
    lockstep("quantize", apart, tmp_path / "written.gguf", "--quant", "q8_0")
    assert np.array_equal(our_logits(tmp_path / "written.gguf", model.ids[:32]), want)


QKV = ("attn_qkv", "attn_q", "attn_k", "attn_v")
GATE_UP = ("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
FUSIONS = {
    "Llama with biases": [QKV],
    "Qwen3 MoE": [QKV, GATE_UP],
    "Gemma 4 MoE": [GATE_UP],
    "Qwen3.5 MoE": [("attn_qkv_gate", "attn_qkv", "attn_gate"), ("ssm_beta_alpha", "ssm_beta", "ssm_alpha"), GATE_UP],
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fused_tensors_change_nothing(name, tmp_path):
    model = random_model(name)
    tensors, _ = model.tensors(rounding_to("Q8_0"))
    want = our_logits(model.gguf(tmp_path, tensors), model.ids[:32])
    for fusion in FUSIONS[name]:
        fuse(tensors, *fusion)
        assert f"blk.0.{fusion[0]}.weight" in tensors
    fused = model.gguf(tmp_path, tensors)
    assert np.array_equal(our_logits(fused, model.ids[:32]), want)
    lockstep("quantize", fused, tmp_path / "written.gguf", "--quant", "q8_0")
    assert np.array_equal(our_logits(tmp_path / "written.gguf", model.ids[:32]), want)


@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_a_mistake_would_be_caught(name, mistake, report):
    """Logits cannot be within the tolerance of both the right model and one that is over twice as far from it."""
    model = random_model(name)
    change = model.row.mistakes[mistake]
    wrong = model.reference(weights=model.changed(change)) if callable(change) else model.reference(settings=change)
    each = errors(wrong, model.logits)
    report(f"{name} with a mistake, {mistake}: {summary(each)}")
    assert each.max() > 2.5 * model.row.tolerance


def test_the_residual_stream_of_one_row_is_beyond_f16(tmp_path, report):
    model = random_model("Gemma 3 beyond f16")
    with torch.no_grad():
        states = load(model.folder(tmp_path))(torch.tensor([model.ids]), output_hidden_states=True).hidden_states
    peaks = [float(state.abs().max()) for state in states[1:-1]]  # the last has been normalized
    report(f"{model.name}: the residual stream reaches {max(peaks):,.0f}")
    assert min(peaks) > F16_MAX
    assert np.isfinite(model.logits).all()
