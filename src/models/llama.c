/* Llama. SmolLM2, Falcon-E and Falcon3 are Llamas too. */
#include "models/llama.h"

#include "io/regroup.h"
#include "models/rope.h"

static const float *norm_if(ls_builder *b, unsigned wanted, const char *name, size_t length) {
    return wanted ? ls_vector_weight(b, name, "weight", length) : NULL;
}

/* The residual stream. A branch that ends in a norm waits here for the next matmul, which adds it as it reads. */
typedef struct {
    ls_rows x;
    ls_branch waiting; /* it has buffers only in an architecture with such norms */
} residual;

static void add_branch(ls_builder *b, const char *name, residual *r, ls_input input, const char *weights,
                       const char *post_norm) {
    const bool waits = r->waiting.rows.data;
    ls_build_linear(b, name, waits ? r->waiting.rows : r->x, input, (ls_part){.name = weights},
                    waits ? LS_STORE : LS_ADD);
    r->waiting.gamma = norm_if(b, waits, post_norm, r->x.width);
}

static ls_input read_normed(ls_builder *b, residual *r, const char *norm) {
    ls_input input = ls_rms_normed(b, r->x, norm);
    input.branch = r->waiting;
    if (r->waiting.gamma) *r = (residual){input.branch.sum, {.rows = input.branch.rows, .sum = input.rows}};
    return input;
}

static ls_input sub_normed(ls_builder *b, unsigned features, ls_rows x, const char *norm) {
    return features & LS_SUB_NORMS ? ls_rms_normed(b, x, norm) : ls_plain(x);
}

void ls_llama_build(ls_builder *b, const ls_config *c, unsigned features) {
    const bool biased = features & LS_QKV_BIASES;
    const ls_shuffle paired = {ls_config_rotated(c) < c->head_size ? ls_rope_channel : NULL, c};
    const ls_part up = {.name = ls_source_find_in_layer(b->source, 0, LS_UP_HALF, "weight") ? LS_UP_HALF : "ffn_up"};
    const ls_part qkv_parts[] = {{"attn_q", ls_query_width(c), .biased = biased, .shuffle = paired},
                                 {"attn_k", ls_key_width(c), .biased = biased, .shuffle = paired},
                                 {"attn_v", ls_key_width(c), .biased = biased}};
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows ffn = c->experts ? (ls_rows){0} : ls_build_rows(b, c->intermediate_size);
    const ls_expert_buffers experts = ls_build_expert_buffers(b);

    residual r = {.x = ls_build_embedding(b, features & LS_SCALED_EMBEDDING ? sqrtf((float)c->hidden_size) : 1)};
    if (features & LS_POST_NORMS) {
        r.waiting.rows = ls_build_rows(b, c->hidden_size);
        r.waiting.sum = ls_build_rows(b, c->hidden_size);
    }
    const ls_rope_config window_rope = {.base = c->window_rope_base, .factor = 1};
    const ls_rows angles = ls_build_angles(b, &c->rope, "rope_freqs");
    const ls_rows window_angles = window_rope.base != 0 ? ls_build_angles(b, &window_rope, NULL) : angles;

    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_stacked(b, "qkv", qkv, read_normed(b, &r, "attn_norm"), qkv_parts, LS_COUNT(qkv_parts));
        ls_attention_op terms = {0};
        if (ls_config_has_rope(c, (size_t)b->layer)) terms.angles = c->windowed[b->layer] ? window_angles : angles;
        terms.query_norm = norm_if(b, features & LS_HEAD_NORMS, "attn_q_norm", c->head_size);
        terms.key_norm = norm_if(b, features & LS_HEAD_NORMS, "attn_k_norm", c->head_size);
        ls_build_attention(b, attended, qkv, terms);
        ls_build_select_if_last(b, &r.x, &attended);
        add_branch(b, "attention_output", &r, sub_normed(b, features, attended, "attn_sub_norm"), "attn_output",
                   "post_attention_norm");
        const ls_input h = read_normed(b, &r, "ffn_norm");
        if (c->experts) {
            ls_build_experts(b, &experts, r.x, h, false);
            continue;
        }
        ls_build_gated(b, "gate_up", ffn, h, (ls_part){.name = "ffn_gate"}, up);
        add_branch(b, "down", &r, sub_normed(b, features, ffn, "ffn_sub_norm"), "ffn_down", "post_ffw_norm");
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, read_normed(b, &r, "output_norm"));
}

void ls_llama_build_plain(ls_builder *b, const ls_config *c) { ls_llama_build(b, c, 0); }

void ls_llama_read_folder(ls_keys *k, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_rope(k, ls_keys_section(k, "rope_parameters"), c);
    ls_config_read_activation(k, "hidden_act", c);
}

void ls_llama_read_gguf(ls_keys *k, ls_config *c) {
    ls_gguf_read_decoder(k, c);
    ls_config_read_activation(k, "hidden_activation", c);
}

/* Mistral's files have this architecture too. Only Lockstep's own name the layers that have its window. */
static void read_gguf(ls_keys *k, ls_config *c) {
    ls_llama_read_gguf(k, c);
    if (ls_keys_has(k, "attention.sliding_window_pattern")) ls_gguf_read_windows(k, c, 0);
}

ls_status ls_llama_split_fused(ls_source *source, const char *path, ls_error *err) {
    const size_t q = ls_query_width(&source->config), kv = ls_key_width(&source->config);
    const ls_fusion qkv = {"attn_qkv", .parts = {{"attn_q", q}, {"attn_k", kv}, {"attn_v", kv}}};
    LS_TRY(ls_source_split(source, &qkv, path, err));
    return ls_experts_adapt_gguf(source, path, err);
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
    .read_folder = ls_llama_read_folder,
    .read_gguf = read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_gguf = ls_llama_split_fused,
    .build = ls_llama_build_plain,
    .shapes = shapes,
    .defaults = {LS_SIZES(32, 4096, 11008, 32, 32000, 2048), .norm_epsilon = 1e-6F, .rope.base = 1e4},
};
