"""Ollama's converter has names of its own, and leaves out settings that its runner knows."""

import dataclasses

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
    assert_same_logits(model, tmp_path, "gemma3", {f"gemma3.{key}": value for key, value in keys.items()}, tensors)


def test_gpt_oss(tmp_path):
    model = random_model("gpt-oss")
    absent = ("rope.scaling.type", "expert_feed_forward_length")
    keys = {f"gptoss.{key}": value for key, value in settings_of(model.config).items() if key not in absent}
    tensors, _ = model.tensors()
    for usual, own in ("attn_output", "attn_out"), ("sinks.weight", "sinks"), ("post_attention_norm", "ffn_norm"):
        tensors = {name.replace(usual, own): tensor for name, tensor in tensors.items()}
    assert_same_logits(model, tmp_path, "gptoss", keys, tensors)
