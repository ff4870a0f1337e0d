"""Small seeded transformers models, and their weights written as GGUF."""

import gguf
import numpy as np
import torch
from comparison import POSITIONS

SIZES = {
    "vocab_size": 384,
    "hidden_size": 256,
    "intermediate_size": 640,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
IDS = np.random.default_rng(0).integers(SIZES["vocab_size"], size=POSITIONS).tolist()

GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "attn_sub_norm": "attn_sub_norm",
    "ffn_sub_norm": "ffn_sub_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


def randomize(model):
    """transformers starts norms at 1 and matrices so small that attention is flat, which would hide most mistakes."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight.uniform_(0.5, 1.5, generator=generator)
            else:
                weight.normal_(0, weight.shape[1] ** -0.5, generator=generator)
    return model


def weights_of(model):
    """A tied head appears once."""
    return {name: weight.detach().numpy().copy() for name, weight in model.named_parameters()}


def gguf_name(name):
    *path, module, _ = name.split(".")
    return (f"blk.{path[2]}." if "layers" in path else "") + GGUF_NAMES[module] + ".weight"


def write_gguf(path, architecture, config, tensors):
    """`tensors` maps a GGUF name to its logical shape, its ggml type and its bytes as an array."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for name, (shape, kind, data) in tensors.items():
        # Given as uint8, the shape would be taken for one of bytes and looked up in a table that lacks I2_S.
        writer.add_tensor(name, data.view(np.int8), raw_shape=shape, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
