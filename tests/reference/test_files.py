"""The other ways in which published files hold the same models."""

import json

import numpy as np
import pytest
from comparison import our_logits, their_logits
from conversion import as_stored
from random_model import as_ternary, load, random_model, ternary, write_folder
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModelForCausalLM

VISION = {
    "model_type": "siglip_vision_model",
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
    "vision_use_head": False,
}


@pytest.mark.parametrize("name", ["Llama 3", "Qwen2", "GPT-2"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_shards_that_transformers_saved(name, dtype, tmp_path, check):
    model, shards = random_model(name), tmp_path / "shards"
    AutoModelForCausalLM.from_pretrained(model.folder(tmp_path), dtype=dtype).save_pretrained(
        shards, max_shard_size="1MB"
    )
    assert len(list(shards.glob("*.safetensors"))) > 1
    check(model, shards, f"{dtype} shards", their_logits(load(shards), model.ids))


@pytest.mark.parametrize("prefix", ["", "transformer."])
@pytest.mark.parametrize("mask_type", [np.float32, np.uint8, np.bool_])
def test_gpt2_with_its_masks(prefix, mask_type, tmp_path, check):
    model = random_model("GPT-2")
    tensors = {prefix + name.removeprefix("transformer."): values for name, values in model.weights.items()}
    for layer in range(model.config.n_layer):
        tensors[f"{prefix}h.{layer}.attn.bias"] = np.tri(model.config.n_positions, dtype=mask_type)[None, None]
        tensors[f"{prefix}h.{layer}.attn.masked_bias"] = np.array(-1e4, np.float32)
    save_file(tensors, model.folder(tmp_path) / "model.safetensors")
    check(model, tmp_path, f"{np.dtype(mask_type)} masks, prefix {prefix!r}")


def test_gpt2_gguf_with_a_copy_of_the_embedding_as_its_head(tmp_path, check):
    model = random_model("GPT-2")
    tensors, decoded = model.tensors()
    tensors["output.weight"] = tensors["token_embd.weight"]
    check(model, model.gguf(tmp_path, tensors), "GGUF with a head", model.reference(decoded))


@pytest.mark.parametrize("name", ["Gemma 3", "Gemma 3 with defaults"])
@pytest.mark.parametrize("layout", ["published", "in memory", "saved again"])
def test_gemma_with_a_vision_tower(name, layout, tmp_path, check):
    model = random_model(name)
    settings = {
        "model_type": "gemma3",
        "text_config": model.settings,
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
    }
    small = json.loads(json.dumps(settings | {"text_config": model.settings | {"vocab_size": 8}}))
    whole = AutoModelForCausalLM.from_config(AutoConfig.for_model(**small))
    tensors = {key: value.detach().numpy() for key, value in whole.named_parameters() if "language_model" not in key}
    assert any("vision_tower" in key for key in tensors)
    if layout == "in memory":
        tensors |= {key.replace("model.", "model.language_model."): value for key, value in model.weights.items()}
    else:
        tensors = {key.removeprefix("model."): value for key, value in tensors.items()}
        tensors |= {f"language_model.{key}": value for key, value in model.weights.items()}
    folder = write_folder(tmp_path, settings, tensors)
    reference = load(folder)
    if layout == "saved again":
        folder = tmp_path / "again"
        reference.save_pretrained(folder)
    check(model, folder, f"multimodal, {layout}", their_logits(reference, model.ids))


def test_gemma_gguf_with_its_optional_keys(tmp_path, check):
    model = random_model("Gemma 3")
    tensors, decoded = model.tensors()
    keys = {"gemma3.attention.sliding_window_pattern": 3, "gemma3.rope.freq_base_swa": 500.0}
    want = model.reference(decoded, {"sliding_window_pattern": 3, "rope_local_base_freq": 500.0})
    check(model, model.gguf(tmp_path, tensors, keys=keys), "GGUF with a pattern and a local base", want)


@pytest.mark.parametrize("name", ["Llama 3", "Gemma 3", "BitNet"])
@pytest.mark.parametrize("empty_first", [False, True], ids=["tensors in the first part", "none in the first part"])
def test_split_gguf_gives_the_same_bits(name, empty_first, tmp_path):
    model = random_model(name)
    tensors, _ = model.tensors()
    first = model.gguf(tmp_path, tensors, split_max_tensors=9, small_first_shard=empty_first)
    assert len(list(tmp_path.glob("*-of-*.gguf"))) >= 3
    np.testing.assert_array_equal(our_logits(first, model.ids), our_logits(model.gguf(tmp_path, tensors), model.ids))


@pytest.mark.parametrize(
    ("name", "tokenizer"), [("BitNet", None), ("BitNet", "gpt2"), ("BitNet with SiLU", "llama")], ids=str
)
@pytest.mark.parametrize("kind", ["I2_S", "TQ1_0", "TQ2_0"])
def test_plain_bitnet_takes_its_activation_from_its_tokenizer(name, tokenizer, kind, tmp_path, check):
    model = random_model(name)
    tensors, _ = model.tensors(as_ternary(kind))
    keys = {"bitnet.rope.scaling.type": "linear", "bitnet.rope.scaling.factor": 1.0}
    keys |= {"tokenizer.ggml.model": tokenizer} if tokenizer else {}
    check(model, model.gguf(tmp_path, tensors, "bitnet", keys=keys), f"{kind} as bitnet, tokenizer {tokenizer}")


@pytest.mark.parametrize("kind", ["I2_S", "TQ1_0", "TQ2_0", "Q8_0", "F16"])
def test_bitnet_with_scales_in_tensors_of_their_own(kind, tmp_path, check):
    model = random_model("BitNet")
    scales = {}

    def encode(name, matrix):
        if name.startswith("blk."):
            values, scale = ternary(matrix)
            # Not all of the scale, so that a file whose own scales or these were ignored would be far off.
            scales[name.replace(".weight", ".scale")] = as_stored(np.array([scale * 4], np.float32))
            matrix = values / (4 * np.abs(values).mean())
        return as_ternary(kind)(name, matrix)

    tensors, _ = model.tensors(encode)
    check(model, model.gguf(tmp_path, tensors | scales, "bitnet"), f"{kind} with scale tensors")
