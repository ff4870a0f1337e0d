/* Llama, and the families that are Llama with more norms or biases: BitNet, Qwen and Gemma. See load/family.h. */
#include "base/memory.h"
#include "models/model.h"

typedef struct {
    const float *attention_norm, *query_norm, *key_norm, *attention_sub_norm, *attention_post_norm;
    const float *ffn_norm, *ffn_sub_norm, *ffn_post_norm;
    ls_projections qkv, gate_up;
    ls_projection output, down;
} layer_weights;

typedef struct {
    ls_matrix embedding;
    ls_projection head;
    const float *output_norm;
    const uint64_t *rope, *window_rope; /* the second only if it differs */
    layer_weights layers[];
} model_weights;

static const float *norm_if(ls_binder *b, unsigned wanted, const char *name, size_t length) {
    return wanted ? ls_bind_vector(b, name, "weight", length) : NULL;
}

static void bind_layer(ls_binder *b, const ls_config *c, layer_weights *w, unsigned traits) {
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    const bool biased = traits & LS_QKV_BIASES;
    const ls_part qkv[] = {
        {"attn_q", q, .biased = biased}, {"attn_k", kv, .biased = biased}, {"attn_v", kv, .biased = biased}};
    w->attention_norm = ls_bind_vector(b, "attn_norm", "weight", c->width);
    w->qkv = ls_bind_stacked(b, qkv, LS_COUNT(qkv), c->width);
    w->query_norm = norm_if(b, traits & LS_HEAD_NORMS, "attn_q_norm", c->head_size);
    w->key_norm = norm_if(b, traits & LS_HEAD_NORMS, "attn_k_norm", c->head_size);
    w->attention_sub_norm = norm_if(b, traits & LS_SUB_NORMS, "attn_sub_norm", q);
    w->output = ls_bind_projection(b, (ls_part){"attn_output", .rows = c->width}, q);
    w->attention_post_norm = norm_if(b, traits & LS_POST_NORMS, "post_attention_norm", c->width);
    w->ffn_norm = ls_bind_vector(b, "ffn_norm", "weight", c->width);
    w->gate_up = ls_bind_gated(b, "ffn_gate", "ffn_up", c->ffn_width, c->width);
    w->ffn_sub_norm = norm_if(b, traits & LS_SUB_NORMS, "ffn_sub_norm", c->ffn_width);
    w->down = ls_bind_projection(b, (ls_part){"ffn_down", .rows = c->width}, c->ffn_width);
    w->ffn_post_norm = norm_if(b, traits & LS_POST_NORMS, "post_ffw_norm", c->width);
}

static void *bind(ls_binder *b, const ls_config *c) {
    const unsigned traits = ls_family_named(c->architecture)->traits;
    model_weights *w = ls_calloc(1, sizeof *w + c->layers * sizeof *w->layers);
    if (!w) return NULL;
    w->rope = ls_bind_rope(b, &c->rope, "rope_freqs");
    if (c->window_rope_base != 0)
        w->window_rope = ls_bind_rope(b, &(ls_rope_config){.base = c->window_rope_base, .factor = 1}, NULL);
    w->output_norm = ls_bind_vector(b, "output_norm", "weight", c->width);
    ls_bind_vocabulary(b, c, &w->embedding, &w->head);
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) bind_layer(b, c, &w->layers[b->layer], traits);
    return w;
}

/* The residual stream. A branch that ends in a norm waits here for the next matmul, which adds it as it reads. */
typedef struct {
    ls_rows x;
    ls_branch waiting;
} residual;

static void add_branch(ls_pass *p, const char *name, residual *r, ls_input input, const ls_projection *weights,
                       const float *post_norm) {
    ls_pass_matmul(p, name, post_norm ? r->waiting.rows : r->x, input, weights, post_norm ? LS_STORE : LS_ADD);
    r->waiting.gamma = post_norm;
}

static ls_input read_normed(residual *r, const float *gamma) {
    const ls_input input = {.rows = r->x, .gamma = gamma, .branch = r->waiting};
    if (r->waiting.gamma) *r = (residual){input.branch.sum, {.rows = input.branch.rows, .sum = input.rows}};
    return input;
}

static void forward(ls_pass *p, const ls_config *c, const void *weights) {
    const model_weights *model = weights;
    const unsigned traits = ls_family_named(c->architecture)->traits;
    residual r = {.x = ls_pass_rows(p, c->width)};
    ls_rows mixed = ls_pass_rows(p, ls_query_width(c));
    const ls_rows qkv = ls_pass_rows(p, ls_qkv_width(c));
    const ls_rows hidden = ls_pass_rows(p, c->ffn_width);
    if (traits & LS_POST_NORMS) {
        r.waiting.rows = ls_pass_rows(p, c->width);
        r.waiting.sum = ls_pass_rows(p, c->width);
    }

    ls_pass_embed(p, r.x,
                  (ls_embed_op){model->embedding, traits & LS_SCALED_EMBEDDING ? sqrtf((float)c->width) : 1, false});
    const ls_rows angles = ls_pass_angles(p, model->rope);
    const ls_rows window_angles = model->window_rope ? ls_pass_angles(p, model->window_rope) : angles;
    for (p->layer = 0; p->layer < (int)c->layers; p->layer++) {
        const layer_weights *w = &model->layers[p->layer];
        ls_pass_project(p, "qkv", qkv, read_normed(&r, w->attention_norm), &w->qkv);
        ls_pass_attention(
            p, mixed, qkv,
            (ls_head_terms){c->windowed[p->layer] ? window_angles : angles, w->query_norm, w->key_norm, NULL});
        ls_pass_select_if_last(p, &r.x, &mixed);
        add_branch(p, "attention_output", &r, ls_normed(mixed, w->attention_sub_norm), &w->output,
                   w->attention_post_norm);
        ls_pass_gate(p, "gate_up", hidden, read_normed(&r, w->ffn_norm), &w->gate_up);
        add_branch(p, "down", &r, ls_normed(hidden, w->ffn_sub_norm), &w->down, w->ffn_post_norm);
    }
    p->layer = LS_NO_LAYER;
    ls_pass_logits(p, read_normed(&r, model->output_norm), &model->head);
}

const ls_architecture ls_architecture_llama = {bind, forward};
