"""FP8, NVFP4, AWQ and GPTQ folders: their pinned logits, and what is refused. tests/reference checks their meaning."""

import pytest
import tiny_folder
from program import call, describe, failure, output

OUT = "model.layers.0.linear_attn.out_proj."


def write(folder, scheme, config=None, tensors=None, variant="qwen3_5_text", **files):
    """`config` and `tensors` replace some settings and some tensors, or with None leave them out."""
    quantization = tiny_folder.SCHEMES[scheme] | (config or {})
    settings = tiny_folder.config(variant) | ({} if files else {"quantization_config": quantization})
    typed = tiny_folder.quantized(tiny_folder.tensors(settings), scheme) | (tensors or {})
    weights = tiny_folder.safetensors({name: form for name, form in typed.items() if form})
    others = {f"{name}.json": content for name, content in files.items()}
    return tiny_folder.write(folder, {"config.json": settings, "model.safetensors": weights} | others)


def group(**weights):
    return {"config_groups": {"group_0": {"weights": weights}}}


def digest(folder, *options):
    return output("logits", folder, "--ids", ",".join(map(str, range(20))), *options).split()[-1]


PINNED = {
    "fp8": ("q8_0", "287452c88691d21b"),
    "nvfp4": ("nvfp4", "33345212303c7309"),
    "awq": ("int4", "b41943d341086b27"),
    "gptq": ("int4", "6c6bf9ab5d207ee2"),
    "packed": ("int4", "1daa6a815d5ae7e1"),
    "int8": ("int8", "43bd629761220942"),
}


@pytest.mark.parametrize("scheme", PINNED)
def test_pinned_logits(scheme, tmp_path):
    folder, (name, pinned) = write(tmp_path, scheme), PINNED[scheme]
    assert name in describe(folder)["formats"]
    assert digest(folder) == digest(folder, "--device", "cpu:portable", "--threads", 1) == pinned


def test_modelopts_own_file_is_enough(tmp_path):
    folder = write(tmp_path, "nvfp4", hf_quant_config={"quantization": {"quant_algo": "NVFP4", "group_size": 16}})
    assert digest(folder) == PINNED["nvfp4"][1]
    (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "W4A8_AWQ"}}')
    assert "quant_algo is W4A8_AWQ" in failure("info", folder)
    (folder / "hf_quant_config.json").unlink()
    assert "needs a quantization_config" in failure("info", folder)


@pytest.mark.parametrize(
    ("scheme", "config", "words"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, "quant_method is bitsandbytes"),
        ("awq", {"version": "GEMV"}, "version is GEMV"),
        ("awq", {"bits": 3}, "bits is 3"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format is marlin"),
        ("gptq", {"sym": True}, "zero points that are not symmetric"),
        ("gptq", {"rotation": "hadamard"}, "quantization_config.rotation"),
        ("fp8", {"fmt": "e5m2"}, "fmt is e5m2"),
        ("fp8", {"weight_block_size": [128]}, "weight_block_size is not two sizes"),
        ("fp8", {"weight_block_size": [5, 5]}, "weight_scale_inv does not have the blocks"),
        ("gptq", {"format": "gptq_v2", "checkpoint_format": "gptq"}, "format is gptq_v2"),
        ("packed", group(type="float"), "config.json has only floats"),
        ("packed", group(type="int", rotated=True), "weights.rotated"),
        ("int8", group(type="int", symmetric=False), "nor of 8 and symmetric"),
        ("packed", {"format": "marlin-24"}, "format is marlin-24"),
        ("packed", {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        ("packed", {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_settings_that_are_refused(scheme, config, words, tmp_path):
    assert words in failure("logits", write(tmp_path, scheme, config), "--ids", "1")


@pytest.mark.parametrize(
    ("scheme", "tensors", "words"),
    [
        ("awq", {"qzeros": None}, "qzeros is missing"),
        ("awq", {"qweight": ("I32", (128, 8))}, "qweight is missing, or has a type or a shape"),
        ("gptq", {"qzeros": ("I32", (4, 3))}, "neither of 4 bits"),
        ("gptq", {"g_idx": ("I32", (128,), [0] * 128)}, "g_idx does not share out"),
        ("gptq", {"g_idx": ("I32", (128,), [-1] * 128)}, "g_idx does not share out"),
        ("packed", {"weight_shape": ("I64", (2,), [32, 100])}, "weight_shape is missing"),
        ("packed", {"weight_scale": ("BF16", (32, 8)), "weight_zero_point": None}, "no multiple of 32"),
        ("int8", {"weight_zero_point": ("I8", (32, 1))}, "weight_zero_point has type I8"),
        ("fp8", {"weight_scale_inv": None}, "weight_scale is missing"),
        ("fp8", {"weight": ("F8_E4M3", (32, 128), [127] * 4096)}, "not finite"),
        ("fp8", {"weight_scale_inv": ("F32", (2, 4), [0x60000000] * 8)}, "too large for q8_0"),
        ("nvfp4", {"weight_scale": ("U8", (32, 4))}, "not NVFP4"),
        ("nvfp4", {"weight_scale": ("F8_E4M3", (32, 8), [127] * 256)}, "not finite"),
        ("nvfp4", {"pre_quant_scale": ("BF16", (128,))}, "pre_quant_scale has no place"),
    ],
)
def test_tensors_that_are_refused(scheme, tensors, words, tmp_path):
    assert words in failure("logits", write(tmp_path, scheme, tensors=tiny_folder.within(OUT, tensors)), "--ids", "1")


@pytest.mark.parametrize(
    ("scheme", "config", "part"),
    [
        ("gptq", {}, "g_idx"),
        ("packed", group(type="int", actorder="group"), "weight_g_idx"),
        ("packed", group(type="int", symmetric=False), "weight_zero_point"),
    ],
)
def test_a_tensor_that_the_settings_ask_for_must_be_there(scheme, config, part, tmp_path):
    folder = write(tmp_path, scheme, config, {OUT + part: None})
    assert f"{part} is missing, though config.json" in failure("info", folder)


def test_a_formats_name_may_have_any_case(tmp_path):
    def of(name):
        return digest(write(tmp_path / name, "gptq", {"checkpoint_format": name}))

    assert of("GPTQ_v2") == of("gptq_v2") != PINNED["gptq"][1]


def test_info_lists_each_kind_of_module_that_is_refused(tmp_path):
    tensors = {OUT + "qzeros": ("I32", (4, 3))}
    other = tiny_folder.module_tensors("gptq", 32, 64) | {"g_idx": ("I32", (64,), [0] * 64)}
    tensors |= tiny_folder.within("model.layers.1.mlp.up_proj.", other)
    said = call("info", write(tmp_path, "gptq", tensors=tensors)).stderr
    assert "neither of 4 bits" in said and "does not share out" in said


def test_experts_cannot_have_act_order(tmp_path):
    wide = tiny_folder.within("model.layers.0.mlp.experts.0.gate_proj.", tiny_folder.module_tensors("gptq", 32, 64))
    assert "expert with act-order" in failure("info", write(tmp_path, "gptq", tensors=wide, variant="qwen3_moe"))
