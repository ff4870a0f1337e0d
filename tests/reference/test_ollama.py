"""Ollama's converter has names of its own, and leaves out settings that its runner knows."""

import dataclasses
import re

import gguf
import numpy as np
import pytest
from architectures import ARCHITECTURES, GEMMA
from comparison import lockstep, our_logits
from conversion import as_stored, settings_of, write_keys_and_tensors
from random_model import RandomModel, random_model


def assert_same_logits(model, folder, architecture, keys, tensors):
    """As from llama.cpp's file, and also once `quantize` has written it again."""
    want = our_logits(model.gguf(folder, model.tensors()[0]), model.ids[:64])
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    path = write_keys_and_tensors(gguf.GGUFWriter(folder / "ollama.gguf", architecture), keys, tensors)
    assert np.array_equal(our_logits(path, model.ids[:64]), want)
    lockstep("quantize", path, folder / "written.gguf", "--quant", "f16")
    assert np.array_equal(our_logits(folder / "written.gguf", model.ids[:64]), want)


TEXT_KEYS = {"rope.global.freq_base": 1e6, "rope.local.freq_base": 1e4, "final_logit_softcapping": 30.0}
VISION_KEYS = {"mm.tokens_per_image": 256, "vision.block_count": 1}


@pytest.mark.parametrize("layers", [26, 34, 48])
def test_gemma3(layers, tmp_path):
    has_vision = layers > 26
    config = GEMMA | {"num_hidden_layers": layers, "hidden_size": 64, "intermediate_size": 32, "rms_norm_eps": 1e-6}
    config["rope_scaling"] = GEMMA["rope_scaling"] if has_vision else None
    model = RandomModel("Gemma 3", dataclasses.replace(ARCHITECTURES["Gemma 3"], config=config))
    keys = {key: value for key, value in settings_of(model.config).items() if "rope" not in key and "eps" not in key}
    keys |= VISION_KEYS if has_vision else TEXT_KEYS
    tensors, _ = model.tensors()
    for name in ["v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"] * has_vision:
        tensors[name] = as_stored(np.ones((8, 8), np.float32))
    assert_same_logits(model, tmp_path, "gemma3", keys, tensors)


def test_gpt_oss(tmp_path):
    model = random_model("gpt-oss")
    absent = ("rope.scaling.type", "expert_feed_forward_length")
    keys = {key: value for key, value in settings_of(model.config).items() if key not in absent}
    tensors, _ = model.tensors()
    for usual, own in ("attn_output", "attn_out"), ("sinks.weight", "sinks"), ("post_attention_norm", "ffn_norm"):
        tensors = {name.replace(usual, own): tensor for name, tensor in tensors.items()}
    assert_same_logits(model, tmp_path, "gptoss", keys, tensors)


@pytest.mark.parametrize("name", ["Qwen3.5 with more value heads", "Qwen3.5 MoE"])
def test_qwen35(name, tmp_path):
    model = random_model(name)
    keys = {"feed_forward_length": 0} | settings_of(model.config) | {"ssm.v_head_reordered": True}
    keys["attention.head_count_kv"] = [2 * (kind == "full_attention") for kind in model.config.layer_types]
    keys |= {"mrope_sections": [6, 5, 5], "image_token_id": 7}
    if model.row.has_experts:
        keys["norm_top_k_prob"] = True
    del keys["full_attention_interval"]
    tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in model.tensors()[0].items()}
    tensors |= dict.fromkeys(["v.blk.0.attn_qkv.weight", "mtp.fc.weight"], as_stored(np.ones((8, 8), np.float32)))
    assert_same_logits(model, tmp_path, model.row.gguf, keys, tensors)


def test_gemma4(tmp_path):
    model = random_model("Gemma 4 MoE")
    tensors, _ = model.tensors()
    tensors = {name.replace("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"): t for name, t in tensors.items()}
    tensors["a.blk.0.attn_q.weight"] = as_stored(np.ones((8, 8), np.float32))
    assert_same_logits(model, tmp_path, "gemma4", settings_of(model.config) | {"audio.block_count": 1}, tensors)


def test_ministral3(tmp_path):
    model = random_model("Ministral 3")
    keys = settings_of(model.config) | {"rope.scaling.beta_fast": 32.0, "rope.scaling.mscale": 1.0}
    keys["rope.scaling.yarn_beta_slow"] = 0.0
    keys["rope.scaling.mscale_all_dim"] = keys.pop("rope.scaling.yarn_log_multiplier")
    keys["rope.scaling_beta"] = keys.pop("attention.temperature_scale")
    assert_same_logits(model, tmp_path, "mistral3", keys | {"spatial_merge_size": 2}, model.tensors()[0])
    assert re.search(r"context\D+256\b", lockstep("info", tmp_path / "ollama.gguf"))


def test_llama_with_small_heads(tmp_path):
    """The converter takes hidden size / heads for RoPE's size."""
    model = random_model("Mistral")
    keys = settings_of(model.config) | {"attention.head_dim": 32, "rope.dimension_count": 64}
    assert_same_logits(model, tmp_path, "llama", keys, model.tensors()[0])


def test_phi3_with_no_longrope(tmp_path):
    model = random_model("Phi-3")
    empty = {f"rope_factors_{length}.weight": as_stored(np.zeros(0, np.float32)) for length in ("long", "short")}
    assert_same_logits(model, tmp_path, "phi3", settings_of(model.config), model.tensors()[0] | empty)
