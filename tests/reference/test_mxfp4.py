"""gpt-oss with MXFP4 experts, against transformers with the experts' inputs rounded to int8 as Lockstep's are."""

import json

import gguf
import numpy as np
import torch
from architectures import changing
from comparison import BLOCK_TOLERANCE, FLOAT_TOLERANCE, errors, lockstep, our_logits, summary, their_logits
from conversion import convert
from random_model import clear_choices, load, random_model, rounding_to, write_folder

BLOCK, SPAN = 32, 256
EXPERTS = dict.fromkeys(["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"], "MXFP4")


def rounded(x):
    """As docs/numerics.md has it, with a sub-scale for each block."""
    width = x.shape[-1]
    spans = torch.nn.functional.pad(x, (0, -width % SPAN)).unflatten(-1, (-1, SPAN // BLOCK, BLOCK))
    sizes = spans.abs().amax(dim=-1, keepdim=True)
    size = sizes.amax(dim=-2, keepdim=True)
    length = (spans * (127 / size)).round().square().sum(dim=(-2, -1), keepdim=True).sqrt()
    top = sum(length <= 3500 // k - 16 for k in range(1, 17))
    step = size / 127 / top
    steps = step * ((sizes / step / 127.4).floor() + 1)
    return ((spans / steps).round() * steps).nan_to_num().flatten(-3)[..., :width]


def round_inputs(experts):
    gate = experts._apply_gate
    experts._apply_gate = lambda gate_up: rounded(gate(gate_up))
    experts.register_forward_pre_hook(lambda _module, inputs: (rounded(inputs[0]), *inputs[1:]))


def as_published(weights):
    """The experts as blocks, in which a byte holds two neighbours, and their scales."""
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith("_proj")]:
        stack = np.ascontiguousarray(tensors.pop(name).swapaxes(1, 2))
        blocks = gguf.quantize(stack, gguf.GGMLQuantizationType.MXFP4).reshape(*stack.shape[:2], -1, 1 + BLOCK // 2)
        codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = codes[..., ::2] | codes[..., 1::2] << 4, blocks[..., 0]
    return tensors


def test_logits_are_those_of_the_rounding_reference(tmp_path, report):
    """With no attention, whose last bits differ, both programs round the same numbers."""
    model = random_model("gpt-oss")
    weights = model.changed(changing("o_proj.weight", np.zeros_like))
    tensors, decoded = convert(model.config, weights, rounding_to("F32", **EXPERTS))
    got = our_logits(model.gguf(tmp_path, tensors), model.ids)
    reference = load(write_folder(tmp_path, model.settings, decoded))
    unrounded = errors(got, their_logits(reference, model.ids))
    for layer in reference.model.layers:
        round_inputs(layer.mlp.experts)
    each = errors(got, their_logits(reference, model.ids))[clear_choices(reference, model.ids)]
    report(f"gpt-oss in MXFP4: {summary(each)}; against a reference that does not round, {summary(unrounded)}")
    assert each.max() <= FLOAT_TOLERANCE and np.median(each) < np.median(unrounded) / 100


def test_a_published_folder_a_file_and_what_quantize_writes_agree(tmp_path):
    model = random_model("gpt-oss")
    tensors, decoded = model.tensors(rounding_to("F32", **EXPERTS))
    want = our_logits(model.gguf(tmp_path, tensors), model.ids)
    assert np.median(errors(want, model.reference(decoded))) <= BLOCK_TOLERANCE
    folder = tmp_path / "published"
    folder.mkdir()
    write_folder(folder, model.settings, as_published(model.weights))
    (folder / "config.json").write_text(json.dumps(model.settings | {"quantization_config": {"quant_method": "mxfp4"}}))
    assert (our_logits(folder, model.ids) == want).all()
    lockstep("quantize", folder, tmp_path / "written.gguf", "--quant", "q8_0")
    assert (our_logits(tmp_path / "written.gguf", model.ids) == our_logits(folder, model.ids, "--quant", "q8_0")).all()
    kinds = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "written.gguf").tensors}
    assert [kinds[f"blk.0.{name}.weight"] for name in ("ffn_up_exps", "ffn_gate_inp", "attn_q")] == [
        "MXFP4",
        "F32",
        "Q8_0",
    ]
