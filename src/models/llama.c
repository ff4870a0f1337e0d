/* Llama. SmolLM2, Falcon-E and Falcon3 are Llamas too. */
#include "models/llama.h"

#include "models/residual.h"
#include "models/rope.h"

static const float *norm_if(ls_builder *b, unsigned wanted, const char *name, size_t length) {
    return wanted ? ls_vector_weight(b, name, "weight", length) : NULL;
}

static ls_input sub_normed(ls_builder *b, unsigned traits, ls_rows x, const char *norm) {
    return traits & LS_SUB_NORMS ? ls_rms_normed(b, x, norm) : ls_plain(x);
}

void ls_llama_build(ls_builder *b, const ls_config *c) {
    const unsigned traits = c->architecture->traits;
    const bool biased = traits & LS_QKV_BIASES;
    const ls_shuffle paired = {ls_config_rotated(c) < c->head_size ? ls_rope_channel : NULL, c};
    const ls_part up = {.name = ls_source_find_in_layer(b->source, 0, LS_UP_HALF, "weight") ? LS_UP_HALF : "ffn_up"};
    const ls_part qkv_parts[] = {{"attn_q", ls_query_width(c), .biased = biased, .shuffle = paired},
                                 {"attn_k", ls_key_width(c), .biased = biased, .shuffle = paired},
                                 {"attn_v", ls_key_width(c), .biased = biased}};
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows ffn = c->experts ? (ls_rows){0} : ls_build_rows(b, c->intermediate_size);
    const ls_expert_buffers experts = ls_build_expert_buffers(b);

    const ls_rows embedding = ls_build_embedding(b, traits & LS_SCALED_EMBEDDING ? sqrtf((float)c->hidden_size) : 1);
    ls_residual r = ls_start_residual(b, embedding, traits & LS_POST_NORMS);
    const ls_rope_config window_rope = {.base = c->window_rope_base, .factor = 1};
    const ls_rows angles = ls_build_angles(b, &c->rope, "rope_freqs");
    const ls_rows window_angles = window_rope.base != 0 ? ls_build_angles(b, &window_rope, NULL) : angles;

    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_stacked(b, "qkv", qkv, ls_read_residual(b, &r, "attn_norm"), qkv_parts, LS_COUNT(qkv_parts));
        ls_attention_op terms = {0};
        if (ls_config_has_rope(c, (size_t)b->layer)) terms.angles = c->windowed[b->layer] ? window_angles : angles;
        terms.query_norm = norm_if(b, traits & LS_HEAD_NORMS, "attn_q_norm", c->head_size);
        terms.key_norm = norm_if(b, traits & LS_HEAD_NORMS, "attn_k_norm", c->head_size);
        ls_build_attention(b, attended, qkv, terms);
        ls_build_select_if_last(b, &r.x, &attended);
        ls_add_branch(b, "attention_output", &r, sub_normed(b, traits, attended, "attn_sub_norm"), "attn_output",
                      "post_attention_norm");
        const ls_input h = ls_read_residual(b, &r, "ffn_norm");
        if (c->experts) {
            ls_build_experts(b, &experts, r.x, h, false);
            continue;
        }
        ls_build_gated(b, "gate_up", ffn, h, (ls_part){.name = "ffn_gate"}, up);
        ls_add_branch(b, "down", &r, sub_normed(b, traits, ffn, "ffn_sub_norm"), "ffn_down", "post_ffw_norm");
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, ls_read_residual(b, &r, "output_norm"));
}

static const ls_shape shapes[] = {
    {"llama-3.2-1b", 2048, 8192, 16, 32, 8, 64, 128256, 131072, 5e5F, 1e-5F, .tied_head = true},
    {"smollm2-135m", 576, 1536, 30, 9, 3, 64, 49152, 8192, 1e5F, 1e-5F, .tied_head = true},
    {"llama-3.1-8b", 4096, 14336, 32, 32, 8, 128, 128256, 131072, 5e5F, 1e-5F, .tied_head = false},
    {"tiny-llama", 288, 544, 2, 6, 2, 48, 515, 2048, 1e4F, 1e-5F, .tied_head = false},
    {0},
};

const ls_architecture ls_architecture_llama = {
    .name = "llama",
    .gguf_names = {"llama"},
    .model_type = "llama",
    .classes = "LlamaForCausalLM LLaMAForCausalLM",
    .gguf_interleaves = true,
    .gguf_may_lack_rope_base = true,
    LS_LLAMA_HOOKS,
    .shapes = shapes,
    .defaults = {LS_SIZES(32, 4096, 11008, 32, 32000, 2048), .norm_epsilon = 1e-6F, .rope.base = 1e4},
};
