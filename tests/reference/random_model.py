"""Seeded random weights for a row of `architectures`, as a folder, as GGUF and in transformers."""

import copy
import functools
import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
import torch
from architectures import ARCHITECTURES
from comparison import their_logits
from conversion import as_f16, convert, is_stored_less_one, write_gguf
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.bitnet import pack_weights

I2_S = 36


def random_weights(config):
    """transformers' own would hide mistakes: norms of 1, biases of 0, and matrices so small that attention is flat."""
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(config)
    rng = np.random.default_rng(0)
    weights = {}
    scalars = [(name, value) for name, value in skeleton.named_buffers() if name.endswith("layer_scalar")]
    for name, weight in [*skeleton.named_parameters(), *scalars]:  # in which a tied head appears once
        shape = tuple(weight.shape)
        if name.endswith("A_log"):  # memories of a few tokens to a hundred
            values = rng.uniform(-5, -1, shape)
        elif name.endswith("bias"):
            values = rng.normal(0, 0.3, shape)
        elif weight.ndim == 1:
            values = rng.uniform(0.5, 1.5, shape) - is_stored_less_one(config, name)
        else:
            inputs = shape[0] if ".c_" in name else shape[1] if config.model_type == "gpt_oss" else shape[-1]
            values = rng.standard_normal(shape, np.float32) * inputs**-0.5
        weights[name] = values.astype(np.float32)
    return weights


def ternary(weight):
    """Values of -1, 0 and 1, and the scale that multiplies them."""
    scale = np.abs(weight).mean()
    return np.clip(np.round(weight / scale), -1, 1), scale


def pack_i2_s(values, scale):
    """Blocks of 128 codes in 32 bytes, high bits first, and then the scale padded to 32 bytes."""
    codes = (values + 1).astype(np.uint8).reshape(-1, 4, 32)
    packed = codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3]
    return np.concatenate([packed.ravel(), np.array([scale] + [0] * 7, np.float32).view(np.uint8)])


def as_ternary(kind="I2_S"):
    """An encoder for `convert` that makes the layers' matrices ternary."""

    def encode(name, matrix):
        if not name.startswith("blk."):
            return as_f16(name, matrix)
        values, scale = ternary(matrix)
        if kind == "I2_S":
            return I2_S, pack_i2_s(values, scale), values * scale
        stored = gguf.GGMLQuantizationType[kind]
        return stored, gguf.quantize(values * scale, stored), values * scale

    return encode


def rounding_to(kind, **others):
    """An encoder for the types that the package can write. `others` gives some matrices another type."""

    def encode(name, matrix):
        stored = gguf.GGMLQuantizationType[others.get(name.split(".")[-2], kind)]
        data = gguf.quantize(matrix, stored)
        return stored, data, gguf.dequantize(data, stored).astype(np.float32)

    return encode


def packed(weights, quantization):
    """The tensors of a safetensors file with this `quantization_config`."""
    if not quantization or quantization.get("quantization_mode") == "online":
        return weights
    divides = quantization.get("linear_class", "bitlinear") == "bitlinear"
    tensors = dict(weights)
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        values, scale = ternary(weights[name])
        tensors[name] = pack_weights(torch.from_numpy(values.astype(np.int8))).numpy()
        tensors[f"{name}_scale"] = np.array([1 / scale if divides else scale], np.float32)
    return tensors


def write_folder(folder, settings, weights):
    (folder / "config.json").write_text(json.dumps(settings))
    tensors = packed(weights, settings.get("quantization_config"))
    contiguous = {name: np.ascontiguousarray(values) for name, values in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def load(folder):
    model, info = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not info["missing_keys"]
    return model


def clear_choices(model, ids, margin=0.02):
    """Whether at each position, in all layers, the last expert that is chosen leads the next by the margin."""
    logits = []
    for layer in model.model.layers:
        if hasattr(layer, "router"):  # Gemma 4's, which gives probabilities
            layer.router.register_forward_hook(lambda _module, _inputs, outputs: logits.append(outputs[0].log()))
            continue
        router = layer.mlp.router if hasattr(layer.mlp, "router") else layer.mlp.gate
        router.register_forward_hook(lambda _module, _inputs, outputs: logits.append(outputs[0]))
    their_logits(model, ids)
    chosen = getattr(model.config, "top_k_experts", None) or model.config.num_experts_per_tok
    best = torch.stack(logits).topk(chosen + 1).values
    clear = (best[..., -2] - best[..., -1] > margin).all(dim=0).numpy()
    assert clear.mean() > 0.8
    return clear


class RandomModel:
    def __init__(self, name, row=None):
        self.name, self.row = name, row or ARCHITECTURES[name]
        self.settings = self.row.config
        floats = {key: value for key, value in copy.deepcopy(self.settings).items() if key != "quantization_config"}
        self.config = AutoConfig.for_model(**floats)
        self.weights = random_weights(self.config)
        if self.row.adjust:
            self.weights = self.changed(self.row.adjust)
        self.ids = np.random.default_rng(0).integers(self.config.vocab_size, size=self.row.positions).tolist()

    def changed(self, change):
        return {name: change(name, values) for name, values in self.weights.items()}

    def folder(self, path):
        return write_folder(path, self.settings, self.weights)

    def tensors(self, encode=None):
        """As `convert` returns them; by default in F16, or I2_S for a ternary model."""
        return convert(self.config, self.weights, encode or (as_ternary() if self.row.ternary else as_f16))

    def gguf(self, folder, tensors, architecture=None, **options):
        return write_gguf(folder / "model.gguf", architecture or self.row.gguf, self.config, tensors, **options)

    def reference(self, weights=None, settings=None):
        """transformers' logits, if need be with other weights or with some settings replaced."""
        merged = {key: value for key, value in (self.settings | (settings or {})).items() if value is not None}
        with tempfile.TemporaryDirectory() as folder:
            return their_logits(load(write_folder(Path(folder), merged, weights or self.weights)), self.ids)

    @functools.cached_property
    def logits(self):
        return self.reference()

    @functools.cached_property
    def decided(self):
        """The positions that can be compared."""
        if not self.row.has_experts:
            return np.ones(len(self.ids), bool)
        with tempfile.TemporaryDirectory() as folder:
            return clear_choices(load(self.folder(Path(folder))), self.ids)


random_model = functools.cache(RandomModel)
