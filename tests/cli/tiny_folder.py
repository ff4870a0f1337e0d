"""Writes tiny Hugging Face folders of every architecture, with seeded random weights."""

import json
import math
import random
import struct

import tiny_gguf

WIDTH, FFN, HEAD, HEADS, EXPERTS, DELTA, CONTEXT = 32, 32, 8, 4, 2, 64, 64
ITEM_BYTES = {"F32": 4, "BF16": 2, "U8": 1, "F8_E4M3": 1, "I8": 1, "I32": 4, "I64": 8}
SCALE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "beta_fast": 32.0, "beta_slow": 1.0}
DELTA_SIZES = {"num_key_heads": 1, "num_value_heads": 2, "key_head_dim": DELTA, "value_head_dim": DELTA}

STACKS = {"experts.gate_up_proj": (EXPERTS, 2 * FFN, WIDTH), "experts.down_proj": (EXPERTS, WIDTH, FFN)}

# What each adds to a plain config.
VARIANTS = {
    "llama": {"tie_word_embeddings": False, "rope_scaling": SCALE},
    "bitnet": {"quantization_config": {"quant_method": "bitnet", "linear_class": "bitlinear"}},
    "bitnet-masters": {
        "model_type": "bitnet",
        "quantization_config": {
            "quant_method": "bitnet",
            "linear_class": "autobitlinear",
            "quantization_mode": "online",
        },
    },
    "mistral": {"sliding_window": 4},
    "smollm3": {"num_hidden_layers": 2, "no_rope_layers": [1, 0]},
    "phi3": {
        "sliding_window": 4,
        "partial_rotary_factor": 0.5,
        "original_max_position_embeddings": 16,
        "rope_scaling": {"type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [2.0, 4.0]},
    },
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 0},
    "qwen3": {"rope_parameters": {"rope_type": "linear", "factor": 2.5, "rope_theta": 1e6}, "hidden_act": "silu"},
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention"], "query_pre_attn_scalar": HEAD},
    "gpt2": {"n_layer": 1, "n_embd": WIDTH, "n_inner": FFN, "n_head": HEADS, "n_positions": CONTEXT},
    "qwen3_5_text": {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "partial_rotary_factor": 0.5,
        **{f"linear_{key}": value for key, value in DELTA_SIZES.items()},
    },
    "gpt_oss": {"num_local_experts": EXPERTS, "num_experts_per_tok": 1, "sliding_window": 4, "rope_scaling": YARN},
}
MOE = {"num_experts": EXPERTS, "num_experts_per_tok": 1, "moe_intermediate_size": FFN}
VARIANTS["qwen3_moe"] = MOE | {"norm_topk_prob": True, "rope_scaling": {"rope_type": "yarn", "factor": 4.0}}
VARIANTS["qwen3_5_moe_text"] = VARIANTS["qwen3_5_text"] | MOE | {"shared_expert_intermediate_size": FFN}
VARIANTS["ministral3"] = {"rope_parameters": YARN | {"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}
VARIANTS["gemma4_text"] = {
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "full_attention"],
    "sliding_window": 4,
    "per_layer_config": {"1": {"head_dim": HEAD}},
    "num_kv_shared_layers": 1,
    "hidden_size_per_layer_input": FFN,
    "final_logit_softcapping": 30.0,
    "enable_moe_block": True,
    "num_experts": EXPERTS,
    "top_k_experts": 1,
    "moe_intermediate_size": FFN,
}
VARIANTS["gpt_oss-mxfp4"] = VARIANTS["gpt_oss"] | {
    "model_type": "gpt_oss",
    "quantization_config": {"quant_method": "mxfp4"},
}


def config(variant="llama", vocabulary=tiny_gguf.VOCABULARY):
    common = {"model_type": variant, "vocab_size": vocabulary, "tie_word_embeddings": True}
    llama = {
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": FFN,
        "num_attention_heads": HEADS,
        "num_key_value_heads": 1,
        "head_dim": HEAD,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1.5e-2,
        "rope_theta": 12.5,
    }
    return common | ({} if variant == "gpt2" else llama) | VARIANTS[variant]


# ---- Tensors, as {name: shape} ----


def within(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def weights(shapes, biased=False):
    biases = {f"{name}.bias": shape[:1] for name, shape in shapes.items() if biased}
    return {f"{name}.weight": shape for name, shape in shapes.items()} | biases


def attention(kind):
    queries = HEADS * HEAD * (2 if kind.startswith("qwen3_5") else 1)
    inputs = {"q_proj": (queries, WIDTH), "k_proj": (HEAD, WIDTH), "v_proj": (HEAD, WIDTH)}
    if kind == "phi3":
        inputs = {"qkv_proj": (queries + 2 * HEAD, WIDTH)}
    shapes = weights(inputs, kind in ("qwen2", "gpt_oss")) | weights(
        {"o_proj": (WIDTH, HEADS * HEAD)}, kind == "gpt_oss"
    )
    if kind.startswith(("qwen3", "gemma")):
        shapes |= weights({"q_norm": (HEAD,), "k_norm": (HEAD,)})
    extras = {"bitnet": {"attn_sub_norm.weight": (HEADS * HEAD,)}, "gpt_oss": {"sinks": (HEADS,)}}
    return within("self_attn.", shapes | extras.get(kind, {}))


def delta_net(settings):
    heads, size = settings["linear_num_value_heads"], settings["linear_value_head_dim"]
    channels, values = (2 + heads) * size, heads * size
    inputs = {"qkv": (channels, WIDTH), "z": (values, WIDTH), "b": (heads, WIDTH), "a": (heads, WIDTH)}
    shapes = within("in_proj_", inputs) | {"conv1d": (channels, 1, 4), "norm": (size,), "out_proj": (WIDTH, values)}
    return within("linear_attn.", weights(shapes) | {"A_log": (heads,), "dt_bias": (heads,)})


def experts(packed):
    shapes = {}
    for name, outputs, inputs in ("gate_up_proj", 2 * FFN, WIDTH), ("down_proj", WIDTH, FFN):
        blocks = (EXPERTS, outputs, inputs // 32)
        shapes[f"{name}_bias"] = (EXPERTS, outputs)
        shapes |= (
            {f"{name}_blocks": (*blocks, 16), f"{name}_scales": blocks}
            if packed
            else {name: (EXPERTS, inputs, outputs)}
        )
    return within("experts.", shapes) | weights({"router": (EXPERTS, WIDTH)}, biased=True)


def feed_forward(settings):
    kind = settings["model_type"]
    dense = weights({"gate_proj": (FFN, WIDTH), "up_proj": (FFN, WIDTH), "down_proj": (WIDTH, FFN)})
    router = weights({"gate": (EXPERTS, WIDTH)})
    if kind == "gpt_oss":
        return experts("quantization_config" in settings)
    if kind == "phi3":
        return weights({"gate_up_proj": (2 * FFN, WIDTH), "down_proj": (WIDTH, FFN)})
    if kind == "qwen3_moe":
        return router | {f"experts.{e}.{name}": shape for e in range(EXPERTS) for name, shape in dense.items()}
    if kind == "qwen3_5_moe_text":
        return router | STACKS | within("shared_expert.", dense) | weights({"shared_expert_gate": (1, WIDTH)})
    return dense | weights({"ffn_sub_norm": (FFN,)} if kind == "bitnet" else {})


def gemma4_extras():
    norms = ["post_feedforward_layernorm_1", "pre_feedforward_layernorm_2", "post_feedforward_layernorm_2"]
    shapes = weights(dict.fromkeys([*norms, "post_per_layer_input_norm"], (WIDTH,)))
    shapes |= weights({"per_layer_input_gate": (FFN, WIDTH), "per_layer_projection": (WIDTH, FFN)})
    shapes |= within("router.", {"proj.weight": (EXPERTS, WIDTH), "scale": (WIDTH,), "per_expert_scale": (EXPERTS,)})
    return shapes | STACKS | {"layer_scalar": (1,)}


def layer(settings, index):
    kind = settings["model_type"]
    norms = ["input", "post_attention"] + ["pre_feedforward", "post_feedforward"] * kind.startswith("gemma")
    return (
        weights({f"{name}_layernorm": (WIDTH,) for name in norms})
        | (delta_net(settings) if kind.startswith("qwen3_5") and index == 0 else attention(kind))
        | within("mlp.", feed_forward(settings))
        | (gemma4_extras() if kind == "gemma4_text" else {})
    )


def gpt2_shapes(vocabulary):
    outputs = {"attn.c_attn": 3 * WIDTH, "attn.c_proj": WIDTH, "mlp.c_fc": FFN, "mlp.c_proj": WIDTH}
    block = weights({name: (FFN if name == "mlp.c_proj" else WIDTH, size) for name, size in outputs.items()})
    block |= {f"{name}.bias": (size,) for name, size in outputs.items()}
    norms = weights(dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (WIDTH,)), biased=True)
    return weights({"wte": (vocabulary, WIDTH), "wpe": (CONTEXT, WIDTH)}) | norms | within("h.0.", block)


def tensor_shapes(settings):
    table = (settings["vocab_size"], WIDTH)
    if settings["model_type"] == "gpt2":
        return gpt2_shapes(table[0])
    shapes = weights({"model.embed_tokens": table, "model.norm": (WIDTH,)})
    if settings["model_type"] == "gemma4_text":
        inputs = settings["num_hidden_layers"] * FFN
        own = {"embed_tokens_per_layer": (table[0], inputs), "per_layer_model_projection": (inputs, WIDTH)}
        shapes |= within("model.", weights(own | {"per_layer_projection_norm": (FFN,)}))
    for index in range(settings["num_hidden_layers"]):
        shapes |= within(f"model.layers.{index}.", layer(settings, index))
    return shapes if settings["tie_word_embeddings"] else shapes | {"lm_head.weight": table}


def tensors(settings):
    """The tensors that a config calls for, as {name: (type, shape)}."""
    ternary = settings.get("quantization_config", {}).get("linear_class") == "bitlinear"
    typed = {}
    for name, shape in tensor_shapes(settings).items():
        if ternary and name.endswith("_proj.weight") and "linear_attn" not in name:
            typed |= {name: ("U8", (shape[0] // 4, shape[1])), f"{name}_scale": ("F32", (1,))}
        else:
            typed[name] = ("U8" if name.endswith(("_blocks", "_scales")) else "BF16", shape)
    return typed


SCHEMES = {
    "fp8": {"quant_method": "fp8", "weight_block_size": [16, 32]},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"},
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": True},
    "packed": {"quant_method": "compressed-tensors", "format": "pack-quantized"},
    "int8": {"quant_method": "compressed-tensors", "format": "int-quantized"},
}


def module_tensors(scheme, rows, columns):
    groups = columns // 32
    transposed = {"qzeros": ("I32", (groups, rows // 8)), "scales": ("BF16", (groups, rows))}
    return {
        "fp8": {"weight": ("F8_E4M3", (rows, columns)), "weight_scale_inv": ("F32", (-(-rows // 16), groups))},
        "nvfp4": {
            "weight": ("U8", (rows, columns // 2)),
            "weight_scale": ("F8_E4M3", (rows, columns // 16)),
            "weight_scale_2": ("F32", ()),
            "input_scale": ("F32", ()),
        },
        "awq": transposed | {"qweight": ("I32", (columns, rows // 8))},
        "gptq": transposed | {"qweight": ("I32", (columns // 8, rows)), "g_idx": ("I32", (columns,))},
        "packed": {
            "weight_packed": ("I32", (rows, columns // 8)),
            "weight_scale": ("BF16", (rows, groups)),
            "weight_zero_point": ("I32", (rows // 8, groups)),
            "weight_shape": ("I64", (2,), (rows, columns)),
        },
        "int8": {"weight": ("I8", (rows, columns)), "weight_scale": ("BF16", (rows, 1))},
    }[scheme]


def quantized(typed, scheme):
    """Those tensors with each projection as a module of that scheme. A few also have their values."""
    modules = {}
    for name, form in typed.items():
        is_projection = name.endswith(("_proj.weight", "_qkv.weight", "_z.weight"))
        modules |= (
            within(name.removesuffix("weight"), module_tensors(scheme, *form[1])) if is_projection else {name: form}
        )
    return modules


# ---- Files ----


def header(typed):
    """The JSON of a safetensors file, and the size of the data that follows it."""
    records, end = {}, 0
    for name, (kind, shape, *_) in typed.items():
        begin, end = end, end + math.prod(shape) * ITEM_BYTES[kind]
        records[name] = {"dtype": kind, "shape": shape, "data_offsets": [begin, end]}
    return json.dumps(records, separators=(",", ":")).encode(), end


def values(name, kind, shape, given=None):
    generator, count = random.Random(name), math.prod(shape)
    if name.endswith("g_idx"):
        given = given or [i % (count // 32) for i in range(count)]
    if given:
        return b"".join(value.to_bytes(ITEM_BYTES[kind], "little", signed=True) for value in given)
    if kind in ("F8_E4M3", "I8", "I32"):
        return bytes(generator.randrange(64) | generator.randrange(2) << 7 for _ in range(count * ITEM_BYTES[kind]))
    if kind == "U8":
        return bytes(generator.choices(range(120, 124) if name.endswith("_scales") else b"\x12\x49\x94", k=count))
    return b"".join(struct.pack("<f", generator.gauss(0, 0.5))[-ITEM_BYTES[kind] :] for _ in range(count))


def safetensors(typed):
    text, _ = header(typed)
    return struct.pack("<Q", len(text)) + text + b"".join(values(name, *form) for name, form in typed.items())


def shards(typed):
    """Two files' tensors, and their index."""
    items = list(typed.items())
    files = {"a.safetensors": dict(items[::2]), "b.safetensors": dict(items[1::2])}
    return files, {"metadata": {}, "weight_map": {name: file for file in files for name in files[file]}}


def tokenizer():
    """The tokenizer of tiny_gguf.metadata()."""
    ids = {token: i for i, token in enumerate(tiny_gguf.metadata()["tokenizer.ggml.tokens"])}
    added = [{"id": i, "content": token, "special": True} for token, i in ids.items() if token.startswith("<|")]
    return {
        "added_tokens": added,
        "pre_tokenizer": {"type": "ByteLevel"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<|begin|>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<|begin|>": {"ids": [tiny_gguf.BOS]}},
        },
        "model": {"type": "BPE", "vocab": ids, "merges": [["z", "z"]]},
    }


def files(variant="llama", vocabulary=tiny_gguf.VOCABULARY, **changes):
    """A whole model, as {name: JSON, text or bytes}."""
    settings = config(variant, vocabulary) | changes
    parts, index = shards(tensors(settings))
    return {
        "config.json": settings,
        "generation_config.json": {"eos_token_id": [tiny_gguf.IM_END]},
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"bos_token": "<|begin|>", "eos_token": {"content": "<|im_end|>"}},
        "chat_template.jinja": tiny_gguf.CHATML,
        "model.safetensors.index.json": index,
        **{name: safetensors(typed) for name, typed in parts.items()},
    }


def as_bytes(content):
    if isinstance(content, dict):
        content = json.dumps(content, indent=1, ensure_ascii=False)
    return content.encode() if isinstance(content, str) else content


def write(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / name).write_bytes(as_bytes(content))
    return folder
