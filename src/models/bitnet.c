/* BitNet b1.58: Llama with a norm before each projection into the residual, and ReLU squared. */
#include "models/llama.h"

/* Hardly any file names its activation. The name `bitnet` was made for models with SiLU and Llama 2's SentencePiece
 * vocabulary, but is also given to conversions of b1.58 2B-4T, which has neither. */
static void read_gguf(ls_keys *k, ls_config *c) {
    ls_str tokenizer = {0};
    ls_keys_check(k, ls_gguf_get_string(k->gguf, "tokenizer.ggml.model", &tokenizer, k->err));
    if (strcmp(k->prefix, "bitnet.") == 0 && ls_str_is(tokenizer, "llama")) c->activation = LS_SILU;
    ls_llama_read_gguf(k, c);
}

static const ls_shape shapes[] = {
    {"bitnet-2b", 2560, 6912, 30, 20, 5, 128, 128256, 4096, 5e5F, 1e-5F, .tied_head = true},
    {"tiny-bitnet", 384, 640, 2, 3, 1, 128, 515, 2048, 5e5F, 1e-5F, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_bitnet = {
    .name = "bitnet",
    .gguf_names = {"bitnet-b1.58", "bitnet-25", "bitnet"},
    .pre_tokenizer = "llama-bpe",
    .model_type = "bitnet",
    .classes = "BitNetForCausalLM",
    .modules =
        (const ls_alias[]){{"self_attn.attn_sub_norm", "attn_sub_norm"}, {"mlp.ffn_sub_norm", "ffn_sub_norm"}, {0}},
    .read_folder = ls_llama_read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .build = ls_llama_build,
    .traits = LS_SUB_NORMS,
    .shapes = shapes,
    .defaults = {LS_SIZES(30, 2560, 6912, 20, 128256, 2048), .kv_heads = 5, .norm_epsilon = 1e-5F,
                 .activation = LS_RELU_SQUARED, .rope.base = 5e5},
};
