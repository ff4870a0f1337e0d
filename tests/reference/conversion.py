"""Writes a transformers model as GGUF, with the names, keys and changes that llama.cpp's converter gives it."""

import functools

import gguf
import numpy as np
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

# The package knows BitNet's sub-norms by the names that the first reproductions gave them.
OLDER_NAMES = {"attn_sub_norm": "inner_attn_ln", "ffn_sub_norm": "ffn_layernorm"}
ARCHITECTURE_IDS = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}


def family_of(config):
    name = config.model_type.removesuffix("_text")
    return {
        "mistral": "llama",
        "ministral3": "mistral3",
        "qwen3_5": "qwen35",
        "qwen3_moe": "qwen3moe",
        "qwen3_5_moe": "qwen35moe",
        "gpt_oss": "gpt-oss",
    }.get(name, name)


def is_stored_less_one(config, name):
    is_gain = name.endswith("norm.weight") and "linear_attn" not in name
    return is_gain and family_of(config) in ("gemma3", "qwen35", "qwen35moe")


name_map = functools.cache(gguf.get_tensor_name_map)


def gguf_name(config, source):
    if source == "lm_head.weight":  # which the package's BitNet lacks
        return "output.weight"
    if source.endswith("post_attention_layernorm.weight") and family_of(config) == "gpt-oss":
        return f"blk.{source.split('.')[2]}.post_attention_norm.weight"
    for own, name in ("router.scale", "ffn_gate_inp.scale"), ("per_expert_scale", "ffn_down_exps.scale"):
        if source.endswith(own):
            return f"blk.{source.split('.')[2]}.{name}"
    source = source.replace("layer_scalar", "layer_scalar.weight")
    source = source.replace("dt_bias", "dt_proj.bias").replace("sinks", "sinks.weight")
    names = name_map(ARCHITECTURE_IDS[family_of(config)], config.num_hidden_layers)
    return names.get_name(".".join(OLDER_NAMES.get(part, part) for part in source.split(".")), (".weight", ".bias"))


def rope_of(config):
    """That of the global layers, where there are two kinds."""
    return config.rope_parameters.get("full_attention", config.rope_parameters)


def head_size_of(config):
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def gemma4_settings(config):
    layers = [config.per_layer_config[i] for i in range(config.num_hidden_layers)]
    windowed = [kind == "sliding_attention" for kind in config.layer_types]
    doubled = [config.use_double_wide_mlp and mode == "reuse" for mode in config.kv_sharing_modes]
    by_layer = {
        "feed_forward_length": [config.intermediate_size << twice for twice in doubled],
        "attention.head_count_kv": [layer.num_key_value_heads for layer in layers],
    }
    keys = {key: sizes if len(set(sizes)) > 1 else sizes[0] for key, sizes in by_layer.items()}
    for suffix, kind in ("", "full_attention"), ("_swa", "sliding_attention"):
        sizes = "attention.key_length", "attention.value_length", "rope.dimension_count"
        keys |= {key + suffix: layers[config.layer_types.index(kind)].head_dim for key in sizes}
        keys[f"rope.freq_base{suffix}"] = config.rope_parameters[kind]["rope_theta"]
    if config.enable_moe_block:
        keys |= {"expert_count": config.num_experts, "expert_used_count": config.top_k_experts}
        keys["expert_feed_forward_length"] = config.moe_intermediate_size
    return keys | {
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": config.sliding_window,
        "attention.sliding_window_pattern": windowed,
        "attention.shared_kv_layers": config.num_kv_shared_layers,
        "embedding_length_per_layer_input": config.hidden_size_per_layer_input,
        "final_logit_softcapping": config.final_logit_softcapping,
    }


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
    if family == "gemma4":
        return keys | gemma4_settings(config)
    rope = rope_of(config)
    if hasattr(config, "intermediate_size"):
        keys["feed_forward_length"] = config.intermediate_size
    if hasattr(config, "moe_intermediate_size"):
        keys |= {"expert_count": config.num_experts, "expert_used_count": config.num_experts_per_tok}
        keys["expert_feed_forward_length"] = config.moe_intermediate_size
    if hasattr(config, "shared_expert_intermediate_size"):
        keys["expert_shared_feed_forward_length"] = config.shared_expert_intermediate_size
    keys["attention.head_count_kv"] = config.num_key_value_heads
    keys["attention.layer_norm_rms_epsilon"] = config.rms_norm_eps
    keys["rope.freq_base"] = float(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if rope["rope_type"] == "longrope":
        keys["rope.scaling.attn_factor"] = ROPE_INIT_FUNCTIONS["longrope"](config)[1]
    if hasattr(config, "head_dim"):
        keys["attention.key_length"] = keys["attention.value_length"] = config.head_dim
    if family == "mistral3":
        keys["rope.scaling.yarn_log_multiplier"] = rope["mscale_all_dim"]
        keys["attention.temperature_scale"] = rope["llama_4_scaling_beta"]
    if family in ("llama", "mistral3", "smollm3", "bitnet"):
        keys |= {"vocab_size": config.vocab_size, "rope.dimension_count": head_size_of(config)}
    if family == "phi3":
        keys["rope.dimension_count"] = int(head_size_of(config) * rope["partial_rotary_factor"])
        keys["attention.sliding_window"] = config.sliding_window or 0
    if family == "gemma3" and "sliding_attention" in config.layer_types:
        keys["attention.sliding_window"] = config.sliding_window
    if family in ("qwen35", "qwen35moe"):
        keys |= {
            "rope.dimension_count": int(config.head_dim * rope["partial_rotary_factor"]),
            "full_attention_interval": config.layer_types.index("full_attention") + 1,
            "ssm.conv_kernel": config.linear_conv_kernel_dim,
            "ssm.state_size": config.linear_key_head_dim,
            "ssm.group_count": config.linear_num_key_heads,
            "ssm.time_step_rank": config.linear_num_value_heads,
            "ssm.inner_size": config.linear_num_value_heads * config.linear_value_head_dim,
        }
    if family == "gpt-oss":
        keys |= {
            "attention.sliding_window": config.sliding_window,
            "expert_count": config.num_local_experts,
            "expert_used_count": config.num_experts_per_tok,
            "expert_feed_forward_length": config.intermediate_size,
        }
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


def value_head_order(config, name, shape):
    """An index that gives a delta net's tensor a GGUF's order, in which value head j goes with key head j % keys."""
    if "linear_attn" not in name or ".norm." in name:
        return np.arange(shape[0])
    keys, size = config.linear_num_key_heads, config.linear_key_head_dim
    first = 2 * keys * size if "qkv" in name or "conv1d" in name else 0
    indices = np.arange(shape["out_proj" in name])
    by_head = indices[first:].reshape(keys, config.linear_num_value_heads // keys, -1)
    order = np.concatenate([indices[:first], by_head.swapaxes(0, 1).ravel()])
    return (slice(None), order) if "out_proj" in name else order


def convert_experts(source, weight, encode):
    """As `convert`, for one of gpt-oss's stacks of [expert, input, output], or of their biases."""
    parts = ("gate", "up") if "gate_up" in source else ("down",)
    tensors, decoded = {}, weight.copy()
    for i, part in enumerate(parts):
        name, own = f"blk.{source.split('.')[2]}.ffn_{part}_exps", np.s_[..., i :: len(parts)]
        if source.endswith("bias"):
            tensors[f"{name}.bias"] = as_stored(np.ascontiguousarray(weight[own]))
            continue
        stack = np.ascontiguousarray(weight[own].swapaxes(1, 2))
        kind, data, values = encode(f"{name}.weight", stack)
        tensors[f"{name}.weight"], decoded[own] = (stack.shape, kind, data), values.swapaxes(1, 2)
    return tensors, decoded


def convert_qwen_experts(source, weight, encode):
    """The same for a stack of [expert, output, input], whose outputs are the gate's and then the up projection's."""
    parts = ("gate", "up") if "gate_up" in source else ("down",)
    tensors, decoded = {}, []
    for part, stack in zip(parts, np.split(weight, len(parts), axis=1), strict=True):
        name = f"blk.{source.split('.')[2]}.ffn_{part}_exps.weight"
        kind, data, values = encode(name, np.ascontiguousarray(stack))
        tensors[name] = (stack.shape, kind, data)
        decoded.append(values)
    return tensors, np.concatenate(decoded, axis=1)


def fuse(tensors, whole, *parts):
    """Joins the rows of those modules, in each layer that has them, as newer converters do."""
    for first in [name for name in tensors if f".{parts[0]}." in name]:
        shapes, kinds, data = zip(*(tensors.pop(first.replace(parts[0], part)) for part in parts), strict=True)
        joined = np.concatenate(data, axis=max(len(shapes[0]) - 2, 0))
        tensors[first.replace(parts[0], whole)] = (
            (*joined.shape[:-1], shapes[0][-1]) if joined.ndim > 1 else joined.shape,
            kinds[0],
            joined,
        )


def convert(config, weights, encode=as_f16):
    """Returns the GGUF's tensors, each as (shape, type, data), and the transformers weights that they decode to.

    `encode` takes a matrix's GGUF name and its values, and returns a type, the data and what that decodes to.
    """
    family = family_of(config)
    tensors, decoded = {}, dict(weights)
    if family == "llama" and rope_of(config)["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = as_stored(rope_divisors(config))
    if family != "gpt2" and rope_of(config)["rope_type"] == "longrope":
        for length in "long", "short":
            tensors[f"rope_factors_{length}.weight"] = as_stored(np.float32(rope_of(config)[f"{length}_factor"]))
    if family == "gemma4":
        pairs = gemma4_settings(config)["attention.key_length"] // 2
        turning = np.arange(pairs) < int(pairs * rope_of(config)["partial_rotary_factor"])
        tensors["rope_freqs.weight"] = as_stored(np.float32(np.where(turning, 1, 1e30)))
    for source, weight in weights.items():
        if ".experts." in source:
            stacks, decoded[source] = (convert_experts if family == "gpt-oss" else convert_qwen_experts)(
                source, weight, encode
            )
            tensors |= stacks
            continue
        name = gguf_name(config, source)
        permuted = family in ("llama", "mistral3", "smollm3") and name.split(".")[-2] in ("attn_q", "attn_k")
        transposed = family == "gpt2" and name.startswith("blk.")
        weight = weight.T if transposed else weight
        order = (
            interleaving(len(weight), head_size_of(config))
            if permuted
            else value_head_order(config, source, weight.shape)
        )
        weight = np.ascontiguousarray(weight[order])
        if weight.ndim != 2 or name == "position_embd.weight" or "ffn_gate_inp" in name:
            weight = -np.exp(weight) if source.endswith("A_log") else weight + is_stored_less_one(config, source)
            tensors[name] = as_stored(
                weight[:, 0] if "conv1d" in name else weight[0] if "inp_shexp" in name else weight
            )
            continue
        kind, data, values = encode(name, weight)
        tensors[name] = (weight.shape, kind, data)
        values[order] = values.copy()
        decoded[source] = np.ascontiguousarray(values.T if transposed else values)
    return tensors, decoded


def as_stored(values):
    return values.shape, gguf.GGMLQuantizationType.F32, values


def write_gguf(path, architecture, config, tensors, keys=None, **splitting):
    """Returns the path of the first part. `keys` are added, and `splitting` goes to `gguf.GGUFWriter`."""
    settings = {f"{architecture}.{key}": value for key, value in settings_of(config).items()}
    return write_keys_and_tensors(gguf.GGUFWriter(path, architecture, **splitting), settings | (keys or {}), tensors)


def write_keys_and_tensors(writer, keys, tensors):
    for key, value in keys.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, (shape, kind, data) in tensors.items():
        # Given as uint8, the shape would be taken for one of bytes and looked up in a table that lacks I2_S.
        writer.add_tensor(name, data.view(np.int8), raw_shape=shape, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(writer.path)[0]
