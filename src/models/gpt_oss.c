/* gpt-oss: attention with sinks, and then a few of many experts. */
#include "base/memory.h"
#include "models/model.h"

typedef struct {
    const float *attention_norm, *sinks, *ffn_norm;
    ls_projections qkv, gate_up;
    ls_projection output, router, down;
} layer_weights;

typedef struct {
    ls_matrix embedding;
    ls_projection head;
    const float *output_norm;
    const uint64_t *rope;
    layer_weights layers[];
} model_weights;

#define BIASED(name, rows) ((ls_part){name, rows, .biased = true})

static void bind_layer(ls_binder *b, const ls_config *c, layer_weights *w) {
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    const ls_part qkv[] = {BIASED("attn_q", q), BIASED("attn_k", kv), BIASED("attn_v", kv)};
    const ls_part gate_up[] = {BIASED("ffn_gate_exps", c->ffn_width), BIASED("ffn_up_exps", c->ffn_width)};
    w->attention_norm = ls_bind_vector(b, "attn_norm", "weight", c->width);
    w->qkv = ls_bind_stacked(b, qkv, LS_COUNT(qkv), c->width);
    w->sinks = ls_bind_vector(b, "attn_sinks", "weight", c->heads);
    w->output = ls_bind_projection(b, BIASED("attn_output", c->width), q);
    w->ffn_norm = ls_bind_vector(b, "post_attention_norm", "weight", c->width);
    w->router = ls_bind_projection(b, (ls_part){"ffn_gate_inp", c->experts, .biased = true, .exact = true}, c->width);
    w->gate_up = ls_bind_experts(b, gate_up, LS_COUNT(gate_up), c->width);
    w->down = ls_bind_experts(b, &BIASED("ffn_down_exps", c->width), 1, c->ffn_width).parts[0];
}

static void *bind(ls_binder *b, const ls_config *c) {
    model_weights *w = ls_calloc(1, sizeof *w + c->layers * sizeof *w->layers);
    if (!w) return NULL;
    w->rope = ls_bind_rope(b, &c->rope, "rope_freqs");
    w->output_norm = ls_bind_vector(b, "output_norm", "weight", c->width);
    ls_bind_vocabulary(b, c, &w->embedding, &w->head);
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) bind_layer(b, c, &w->layers[b->layer]);
    return w;
}

static void forward(ls_pass *p, const ls_config *c, const void *weights) {
    const model_weights *model = weights;
    ls_rows x = ls_pass_rows(p, c->width), mixed = ls_pass_rows(p, ls_query_width(c));
    const ls_rows qkv = ls_pass_rows(p, ls_qkv_width(c));
    const ls_rows logits = ls_pass_rows(p, c->experts), routes = ls_pass_routes(p);
    const ls_rows hidden = ls_pass_slots(p, c->ffn_width), answers = ls_pass_slots(p, c->width);

    ls_pass_embed(p, x, (ls_embed_op){model->embedding, 1, false});
    const ls_rows angles = ls_pass_angles(p, model->rope);
    for (p->layer = 0; p->layer < (int)c->layers; p->layer++) {
        const layer_weights *w = &model->layers[p->layer];
        ls_pass_project(p, "qkv", qkv, ls_normed(x, w->attention_norm), &w->qkv);
        ls_pass_attention(p, mixed, qkv, (ls_head_terms){angles, .sinks = w->sinks});
        ls_pass_select_if_last(p, &x, &mixed);
        ls_pass_matmul(p, "attention_output", x, ls_plain(mixed), &w->output, LS_ADD);
        ls_pass_matmul(p, "router", logits, ls_normed(x, w->ffn_norm), &w->router, LS_STORE);
        ls_pass_route(p, routes, logits);
        ls_pass_gate(p, "gate_up", hidden, ls_for_experts(p, ls_normed(x, w->ffn_norm), routes, false), &w->gate_up);
        ls_pass_matmul(p, "down", answers, ls_for_experts(p, ls_plain(hidden), routes, true), &w->down, LS_STORE);
        ls_pass_mix(p, x, answers, routes);
    }
    p->layer = LS_NO_LAYER;
    ls_pass_logits(p, ls_normed(x, model->output_norm), &model->head);
}

const ls_architecture ls_architecture_gpt_oss = {bind, forward};
