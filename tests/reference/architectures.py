"""The small models that are compared, each a config.json in the style of the published ones and its known traps.

A mistake is either settings that replace some in config.json, or a function of a tensor's name and values that gives
the values a faulty loader would use.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from comparison import FLOAT_TOLERANCE, POSITIONS, TERNARY_TOLERANCE
from conversion import interleaving


@dataclass(frozen=True)
class Architecture:
    gguf: str | None  # general.architecture; None if the converter's keys cannot express the model
    config: dict
    mistakes: dict = field(default_factory=dict)
    adjust: Callable | None = None  # changes the random weights, as a mistake does
    positions: int = POSITIONS

    @property
    def has_experts(self):
        return "num_experts_per_tok" in self.config or "top_k_experts" in self.config

    @property
    def ternary(self):
        return "quantization_config" in self.config

    @property
    def tolerance(self):
        return TERNARY_TOLERANCE if self.ternary else FLOAT_TOLERANCE


def changing(parts, change):
    """Changes the tensors whose name holds any of the space-separated `parts`."""
    return lambda name, values: change(values) if any(part in name for part in parts.split()) else values


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


def interleaved(parts="q_proj k_proj"):
    return changing(parts, lambda values: values[interleaving(len(values), 64)])


def dropped_biases(*parts):
    return {f"no {part} bias": changing(f"{part}.bias", np.zeros_like) for part in parts}


def dropped_gains(*parts, neutral=np.ones_like):
    return {f"no {part} gain": changing(f"{part}.weight", neutral) for part in parts}


SIZES = {
    "vocab_size": 384,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# As large as a quarter of an embedding's mean square. The usual 1e-5 could be misread with no visible effect.
EPSILON = 1e-3

LLAMA = {**SIZES, "model_type": "llama", "rms_norm_eps": 1e-5}
# The short original context puts wavelengths in all three bands, and makes the scaling matter within 256 positions.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SMOLLM3 = {**LLAMA, "model_type": "smollm3", "num_hidden_layers": 5, "intermediate_size": 256, "pad_token_id": 0}
PHI3 = {**LLAMA, "model_type": "phi3", "pad_token_id": 0}
QWEN2 = {
    **SIZES,
    "model_type": "qwen2",
    "intermediate_size": 640,
    "rope_theta": 1e6,
    "rms_norm_eps": EPSILON,
    "tie_word_embeddings": True,
    "use_sliding_window": False,
    "sliding_window": 24,
    "max_window_layers": 1,
}
GEMMA = {
    **SIZES,
    "model_type": "gemma3_text",
    "num_hidden_layers": 7,
    "intermediate_size": 256,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "rms_norm_eps": EPSILON,
    "sliding_window": 24,
    "sliding_window_pattern": 6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
SCALED_LOCAL_ROPE = {"rope_type": "linear", "rope_theta": 1e4, "factor": 8.0}
GEMMA_NORMS = [
    "q_norm",
    "k_norm",
    "post_attention_layernorm",
    "pre_feedforward_layernorm",
    "post_feedforward_layernorm",
]
PROPORTIONAL = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e3}
GEMMA4_ROPE = {"full_attention": PROPORTIONAL, "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
GEMMA4 = {
    **SIZES,
    "model_type": "gemma4_text",
    "intermediate_size": 256,
    "layer_types": ["sliding_attention", "full_attention"],
    "head_dim": 32,
    "global_head_dim": 64,
    "rms_norm_eps": EPSILON,
    "sliding_window": 24,
    "rope_parameters": GEMMA4_ROPE,
    "final_logit_softcapping": 30.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 387,
    "n_embd": 256,
    "n_head": 4,
    "n_layer": 2,
    "n_positions": POSITIONS,
    "layer_norm_epsilon": EPSILON,
    "bos_token_id": 2,
    "eos_token_id": 2,
}
ONLINE = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
MULTIPLYING = {**ONLINE, "quantization_mode": "offline"}
DIVIDING = {"quant_method": "bitnet"}
BITNET = {
    **LLAMA,
    "model_type": "bitnet",
    "hidden_act": "relu2",
    "rope_theta": 500000.0,
    "tie_word_embeddings": True,
    "quantization_config": MULTIPLYING,
}

QWEN35_ROPE = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25}
QWEN35 = {
    **SIZES,
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "intermediate_size": 256,
    "head_dim": 128,
    "rms_norm_eps": EPSILON,
    "rope_parameters": QWEN35_ROPE,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "tie_word_embeddings": True,
}
YARN = {
    "rope_type": "yarn",
    "factor": 32.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "original_max_position_embeddings": 256,
    "truncate": False,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
USUAL_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 90}
MINISTRAL_ROPE = USUAL_YARN | {"original_max_position_embeddings": POSITIONS, "rope_theta": 1e4}
MINISTRAL_ROPE |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}


def longrope(pairs):
    """transformers takes the long factors for a text of POSITIONS."""
    factors = {"short_factor": np.linspace(1, 2, pairs).tolist(), "long_factor": np.linspace(1.1, 9, pairs).tolist()}
    return {"rope_type": "longrope", "original_max_position_embeddings": 64, **factors}


GPT_OSS = {
    **SIZES,
    "model_type": "gpt_oss",
    "intermediate_size": 160,
    "head_dim": 64,
    "max_position_embeddings": 8192,
    "rms_norm_eps": EPSILON,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "sliding_window": 24,
    "rope_theta": 150000.0,
    "rope_scaling": YARN,
}


def swapped_pairs(values):
    return values.reshape(*values.shape[:-1], -1, 2)[..., ::-1].reshape(values.shape)


def enlarge_residual(name, values):
    """Everything that is added to Gemma's residual stream, 20,000 times as large."""
    if "embed_tokens" in name:
        return values * 20_000
    return (1 + values) * 20_000 - 1 if ".post_" in name else values


def as_gemma4(name, values):
    """It does not scale its scores but has small gains on its keys, and its router divides by the root of the size."""
    scales = {"k_norm": len(values) ** -0.5, "router.proj": 16, "layer_scalar": 0.5}
    return values * next((scale for part, scale in scales.items() if part in name), 1)


ARCHITECTURES = {
    "Llama 2": Architecture(
        "llama",
        {**without(LLAMA, "num_key_value_heads"), "intermediate_size": 688, "rms_norm_eps": EPSILON},
        {
            "interleaved Q and K": interleaved(),
            "default epsilon": {"rms_norm_eps": 1e-6},
            **dropped_gains("input_layernorm", "post_attention_layernorm", "model.norm"),
        },
    ),
    "Llama 3": Architecture(
        "llama",
        {**LLAMA, "rope_theta": 20000.0, "rope_scaling": LLAMA3_SCALING},
        {
            "no scaling": {"rope_scaling": None},
            "no middle band": {"rope_scaling": {**LLAMA3_SCALING, "high_freq_factor": 1.001}},
            "default base": {"rope_theta": 10000.0},
        },
    ),
    "Llama with linear scaling": Architecture(
        "llama",
        {**LLAMA, "rope_scaling": {"type": "linear", "factor": 4.0}, "tie_word_embeddings": True, "head_dim": 96},
        {"no scaling": {"rope_scaling": None}},
    ),
    "Llama with LongRoPE": Architecture(
        "llama",
        {**LLAMA, "rope_scaling": longrope(32)},
        {
            "the short factors": {"rope_scaling": longrope(32) | {"long_factor": longrope(32)["short_factor"]}},
            "no attention factor": {"rope_scaling": longrope(32) | {"attention_factor": 1.0}},
        },
    ),
    "Llama with LongRoPE's short factors": Architecture(
        "llama",
        {**LLAMA, "rope_scaling": longrope(32) | {"original_max_position_embeddings": 512, "attention_factor": 1.2}},
    ),
    "Llama with YaRN's other settings": Architecture(
        None, {**LLAMA, "rope_scaling": USUAL_YARN | {"truncate": False, "attention_factor": 1.3, "beta_fast": 8.0}}
    ),
    "Llama with biases": Architecture(
        "llama",
        {**LLAMA, "attention_bias": True, "mlp_bias": True},
        {
            "interleaved biases": interleaved("q_proj.bias k_proj.bias"),
            **dropped_biases("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
        },
    ),
    "Mistral": Architecture("llama", {**LLAMA, "model_type": "mistral", "head_dim": 32, "sliding_window": None}),
    "Mistral with a window": Architecture(
        None,
        {**LLAMA, "model_type": "mistral", "sliding_window": 24},
        {"a window one too wide": {"sliding_window": 25}},
    ),
    "Ministral 3": Architecture(
        "mistral3",
        {**LLAMA, "model_type": "ministral3", "head_dim": 32, "max_position_embeddings": 1024}
        | {"rope_parameters": MINISTRAL_ROPE},
        {"YaRN's usual attention factor": {"rope_parameters": without(MINISTRAL_ROPE, "mscale")}},
    ),
    "SmolLM3": Architecture(
        "smollm3",
        {**SMOLLM3, "no_rope_layers": [1, 1, 1, 0, 1], "rope_scaling": USUAL_YARN},
        {"RoPE in every layer": {"no_rope_layers": [1] * 5}},
    ),
    "SmolLM3 with another interval": Architecture(None, {**SMOLLM3, "no_rope_layer_interval": 2}),
    "Phi-3": Architecture("phi3", {**PHI3, "sliding_window": 24}, {"a window one too wide": {"sliding_window": 25}}),
    "Phi-4-mini": Architecture(
        "phi3",
        PHI3
        | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 64, "sliding_window": 1024}
        | {"rope_scaling": without(longrope(24), "original_max_position_embeddings"), "tie_word_embeddings": True},
        {"no attention factor": {"rope_scaling": longrope(24) | {"attention_factor": 1.0}}},
    ),
    "Qwen2": Architecture(
        "qwen2",
        QWEN2,
        {
            "interleaved Q and K": interleaved(),
            "a window that is switched off": {"use_sliding_window": True},
            **dropped_biases("q_proj", "k_proj", "v_proj"),
        },
    ),
    "Qwen2 with YaRN": Architecture(
        "qwen2",
        {**QWEN2, "rope_scaling": USUAL_YARN},
        {
            "unrounded bounds": {"rope_scaling": USUAL_YARN | {"truncate": False}},
            "no attention factor": {"rope_scaling": USUAL_YARN | {"attention_factor": 1.0}},
        },
    ),
    "Qwen2 with a window": Architecture(
        None,
        {**QWEN2, "use_sliding_window": True, "num_hidden_layers": 3},
        {
            "no window": {"use_sliding_window": False},
            "a window one too wide": {"sliding_window": 25},
            "a window in every layer": {"max_window_layers": 0},
            "a window in too few layers": {"max_window_layers": 2},
        },
    ),
    "Qwen3": Architecture(
        "qwen3",
        {**SIZES, "model_type": "qwen3", "head_dim": 128, "rope_theta": 1e6, "rms_norm_eps": EPSILON},
        dropped_gains("q_norm", "k_norm"),
    ),
    "Qwen3 MoE": Architecture(
        "qwen3moe",
        {**SIZES, **EXPERTS, "model_type": "qwen3_moe", "rms_norm_eps": EPSILON, "norm_topk_prob": True},
        {
            "weights that do not sum to 1": {"norm_topk_prob": False},
            "gate and up swapped": changing("gate_up_proj", lambda values: np.roll(values, 96, axis=1)),
        },
    ),
    "Gemma 3": Architecture(
        "gemma3",
        GEMMA,
        {
            "no window": {"sliding_window": 512},
            "a window one too wide": {"sliding_window": 25},
            "a window in every layer": {"sliding_window_pattern": 8},
            "the wrong global layer": {"sliding_window_pattern": 7},
            "no scaling": {"rope_scaling": None},
            "the global base in local layers": {"rope_local_base_freq": 1e6},
            "the local base in global layers": {"rope_theta": 1e4},
            "scaling in local layers": {
                "rope_parameters": {"sliding_attention": SCALED_LOCAL_ROPE, "full_attention": {}}
            },
            "SiLU": {"hidden_activation": "silu"},
            "norms without the 1": changing("norm", lambda values: values - 1),
            "norms with the 1 twice": changing("norm", lambda values: values + 1),
            **dropped_gains(*GEMMA_NORMS, neutral=np.zeros_like),
        },
    ),
    "Gemma 3 with other settings": Architecture(
        None,
        {**GEMMA, "num_hidden_layers": 4, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20}
        | {"rope_local_base_freq": 500.0, "tie_word_embeddings": False},
        {
            "scores scaled by the head size": {"query_pre_attn_scalar": 32},
            "default pattern": {"sliding_window_pattern": 6},
            "default local base": {"rope_local_base_freq": 1e4},
        },
    ),
    "Gemma 3 with YaRN": Architecture("gemma3", {**GEMMA, "rope_scaling": USUAL_YARN}),
    "Gemma 3 with listed layers": Architecture(
        None,
        {**GEMMA, "num_hidden_layers": 3, "layer_types": ["full_attention", "sliding_attention", "full_attention"]},
        {"the pattern instead of the list": {"layer_types": None}},
    ),
    "Gemma 3 with no local layers": Architecture(
        "gemma3", {**GEMMA, "num_hidden_layers": 2, "sliding_window_pattern": 1}
    ),
    # The published 4B names no more than this.
    "Gemma 3 with defaults": Architecture(
        "gemma3",
        {key: GEMMA[key] for key in ("model_type", "num_hidden_layers", "rope_scaling")}
        | {"hidden_size": 32, "intermediate_size": 64, "sliding_window": 8},
        positions=20,
    ),
    # The 27B scales scores by width / heads, which only its number of layers shows in a GGUF.
    "Gemma 3 with 62 layers": Architecture(
        "gemma3",
        {**GEMMA, "num_hidden_layers": 62, "hidden_size": 128, "intermediate_size": 32, "num_attention_heads": 2}
        | {"query_pre_attn_scalar": 64},
        {"scores scaled by the head size": {"query_pre_attn_scalar": 32}},
        positions=40,
    ),
    "Gemma 3 beyond f16": Architecture("gemma3", GEMMA, adjust=enlarge_residual),
    "Gemma 4": Architecture(
        "gemma4",
        GEMMA4 | KEYS_AS_VALUES | {"global_head_dim": 512, "final_logit_softcapping": 2.0},
        {
            "no soft cap": {"final_logit_softcapping": None},
            "no layer scalars": changing("layer_scalar", np.ones_like),
            "RoPE over the whole head": {
                "rope_parameters": GEMMA4_ROPE | {"full_attention": PROPORTIONAL | {"partial_rotary_factor": 1.0}}
            },
        },
        adjust=as_gemma4,
    ),
    "Gemma 4 with shared caches": Architecture(
        "gemma4",
        GEMMA4
        | {"num_hidden_layers": 6, "layer_types": GEMMA4["layer_types"] * 3, "num_kv_shared_layers": 2}
        | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 384},
        dropped_gains("embed_tokens_per_layer", "per_layer_model_projection", neutral=np.zeros_like),
        adjust=as_gemma4,
    ),
    "Gemma 4 MoE": Architecture(
        "gemma4",
        GEMMA4
        | KEYS_AS_VALUES
        | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 96},
        {f"no {part}": changing(part, np.ones_like) for part in ("router.scale", "per_expert_scale")},
        adjust=as_gemma4,
    ),
    "Gemma 4 Unified": Architecture(
        None, without(GEMMA4, "hidden_size_per_layer_input") | {"model_type": "gemma4_unified_text"}, adjust=as_gemma4
    ),
    "GPT-2": Architecture(
        "gpt2",
        GPT2,
        {
            "an untransposed projection": changing("attn.c_proj.weight", np.transpose),
            "positions one off": changing("wpe", lambda values: np.roll(values, 1, axis=0)),
            "SiLU": {"activation_function": "silu"},
            "default epsilon": {"layer_norm_epsilon": 1e-5},
            **dropped_biases("c_attn", "attn.c_proj", "c_fc", "mlp.c_proj", "ln_1", "ln_2", "ln_f"),
        },
    ),
    "GPT-2 with a narrow FFN": Architecture("gpt2", {**GPT2, "n_inner": 320}),
    "Qwen3.5": Architecture(
        "qwen35",
        QWEN35,
        {
            "RoPE over half a head": {"rope_parameters": QWEN35_ROPE | {"partial_rotary_factor": 0.5}},
            "taps the wrong way round": changing("conv1d", lambda values: values[..., ::-1]),
            "the 1 in the delta net's norm": changing("linear_attn.norm", lambda values: values + 1),
            "no bias on the steps": changing("dt_bias", np.zeros_like),
            **dropped_gains("q_norm", "k_norm", neutral=np.zeros_like),
        },
    ),
    "Qwen3.5 with more value heads": Architecture(
        "qwen35",
        {**QWEN35, "linear_num_value_heads": 6, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
        | {"tie_word_embeddings": False},
        {"rates in the other order": changing("A_log", lambda values: values.reshape(2, 3).T.ravel())},
    ),
    "Qwen3.5 with YaRN": Architecture(
        "qwen35",
        {**QWEN35, "rope_parameters": QWEN35_ROPE | USUAL_YARN},
        {"no attention factor": {"rope_parameters": QWEN35_ROPE | USUAL_YARN | {"attention_factor": 1.0}}},
    ),
    "Qwen3.5 MoE": Architecture(
        "qwen35moe",
        without(QWEN35, "intermediate_size")
        | EXPERTS
        | {"model_type": "qwen3_5_moe_text", "linear_num_value_heads": 4, "shared_expert_intermediate_size": 160},
        {
            "a constant gate on the shared expert": changing("shared_expert_gate", np.zeros_like),
            "one expert more": {"num_experts_per_tok": 3},
        },
        adjust=changing(
            "experts.down_proj", lambda values: values / 4
        ),  # so that a close choice leaves little in the state
    ),
    "gpt-oss": Architecture(
        "gpt-oss",
        GPT_OSS,
        {
            "no window": {"sliding_window": 512},
            "a window one too wide": {"sliding_window": 25},
            "YaRN's bounds rounded": {"rope_scaling": YARN | {"truncate": True}},
            "no sinks": changing("sinks", lambda values: values - 100),
            "gate and up swapped": changing("gate_up_proj", swapped_pairs),
            "no limit": {"swiglu_limit": 1000.0},
            "one expert more": {"num_experts_per_tok": 3},
        },
        adjust=changing("gate_up_proj", lambda values: values * 3),  # so that some pass the limit
    ),
    "BitNet": Architecture(
        "bitnet-b1.58",
        BITNET,
        {
            "SiLU": {"hidden_act": "silu"},
            "default base": {"rope_theta": 10000.0},
            "interleaved Q and K": interleaved(),
            **dropped_gains("attn_sub_norm", "ffn_sub_norm"),
        },
    ),
    "BitNet with a separate head": Architecture("bitnet-25", {**BITNET, "tie_word_embeddings": False}),
    "BitNet with SiLU": Architecture(None, {**BITNET, "hidden_act": "silu"}, {"ReLU squared": {"hidden_act": "relu2"}}),
    "BitNet from master weights": Architecture(
        None, {**BITNET, "quantization_config": ONLINE}, {"weights left as floats": {"quantization_config": None}}
    ),
    "BitNet with dividing scales": Architecture(
        None, {**BITNET, "quantization_config": {**MULTIPLYING, "linear_class": "bitlinear"}}
    ),
    "Falcon-E": Architecture(
        "llama",
        {**LLAMA, "intermediate_size": 640, "rope_theta": 1e6, "quantization_config": DIVIDING},
        {"interleaved Q and K": interleaved(), "ReLU squared": {"hidden_act": "relu2"}},
    ),
}
