"""Writes a transformers model as GGUF, with the names, keys and changes that llama.cpp's converter gives it."""

import functools

import gguf
import numpy as np
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

# The package knows BitNet's sub-norms by the names that the first reproductions gave them.
OLDER_NAMES = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}
ARCHITECTURE_IDS = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}


def family_of(config):
    return config.model_type.removesuffix("_text")


name_map = functools.cache(gguf.get_tensor_name_map)


def gguf_name(config, source):
    if source == "lm_head.weight":  # which the package's BitNet lacks
        return "output.weight"
    names = name_map(ARCHITECTURE_IDS[family_of(config)], config.num_hidden_layers)
    return names.get_name(".".join(OLDER_NAMES.get(part, part) for part in source.split(".")), (".weight", ".bias"))


def rope_of(config):
    """That of the global layers, where there are two kinds."""
    return config.rope_parameters.get("full_attention", config.rope_parameters)


def head_size_of(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def settings_of(config):
    """The keys that follow the architecture's name."""
    family = family_of(config)
    keys = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "attention.head_count": config.num_attention_heads,
    }
    if family == "gpt2":
        keys["feed_forward_length"] = config.n_inner or 4 * config.hidden_size
        return keys | {"attention.layer_norm_epsilon": config.layer_norm_epsilon}
    rope = rope_of(config)
    keys["feed_forward_length"] = config.intermediate_size
    keys["attention.head_count_kv"] = config.num_key_value_heads
    keys["attention.layer_norm_rms_epsilon"] = config.rms_norm_eps
    keys["rope.freq_base"] = float(rope["rope_theta"])
    if rope["rope_type"] == "linear":
        keys |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope["factor"]}
    if hasattr(config, "head_dim"):
        keys["attention.key_length"] = keys["attention.value_length"] = config.head_dim
    if family in ("llama", "bitnet"):
        keys |= {"vocab_size": config.vocab_size, "rope.dimension_count": head_size_of(config)}
    if family == "gemma3" and "sliding_attention" in config.layer_types:
        keys["attention.sliding_window"] = config.sliding_window
    return keys


def rope_divisors(config):
    scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](config)
    plain = rope_of(config)["rope_theta"] ** -(np.arange(len(scaled)) / len(scaled))
    return (plain / scaled.numpy()).astype(np.float32)


def interleaving(rows, head_size):
    """Within each head, a llama GGUF's rows 2i and 2i + 1 are transformers' i and i + head_size / 2."""
    return np.arange(rows).reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()


def as_f16(_name, matrix):
    data = matrix.astype(np.float16)
    return gguf.GGMLQuantizationType.F16, data, data.astype(np.float32)


def convert(config, weights, encode=as_f16):
    """Returns the GGUF's tensors, each as (shape, type, data), and the transformers weights that they decode to.

    `encode` takes a matrix's GGUF name and its values, and returns a type, the data and what that decodes to.
    """
    family = family_of(config)
    tensors, decoded = {}, dict(weights)
    if family == "llama" and rope_of(config)["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = as_stored(rope_divisors(config))
    for source, weight in weights.items():
        name = gguf_name(config, source)
        permuted = family == "llama" and name.split(".")[-2] in ("attn_q", "attn_k")
        transposed = family == "gpt2" and name.startswith("blk.")
        weight = weight.T if transposed else weight
        order = interleaving(len(weight), head_size_of(config)) if permuted else np.arange(len(weight))
        weight = np.ascontiguousarray(weight[order])
        if weight.ndim == 1 or name == "position_embd.weight":
            tensors[name] = as_stored(weight + 1 if family == "gemma3" else weight)
            continue
        kind, data, values = encode(name, weight)
        tensors[name] = (weight.shape, kind, data)
        values = values[np.argsort(order)]
        decoded[source] = np.ascontiguousarray(values.T if transposed else values)
    return tensors, decoded


def as_stored(values):
    return values.shape, gguf.GGMLQuantizationType.F32, values


def write_gguf(path, architecture, config, tensors, keys=None, **splitting):
    """Returns the path of the first part. `keys` are added, and `splitting` goes to `gguf.GGUFWriter`."""
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    settings = {f"{architecture}.{key}": value for key, value in settings_of(config).items()}
    for key, value in (settings | (keys or {})).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, (shape, kind, data) in tensors.items():
        # Given as uint8, the shape would be taken for one of bytes and looked up in a table that lacks I2_S.
        writer.add_tensor(name, data.view(np.int8), raw_shape=shape, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
