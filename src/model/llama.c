/* Llama, and BitNet b1.58, which is the same with a norm before each of the two projections into the residual. */
#include "base/memory.h"
#include "model/model.h"

typedef struct {
    const float *attention_norm, *attention_sub_norm, *ffn_norm, *ffn_sub_norm;
    ls_projections qkv, gate_up;
    ls_matrix output, down;
} layer_weights;

typedef struct {
    ls_matrix embedding, head;
    const float *output_norm;
    const uint64_t *rope;
    layer_weights layers[];
} model_weights;

static void bind_layer(ls_binder *b, const ls_config *c, layer_weights *w, bool sub_norms) {
    const size_t q = (size_t)c->heads * c->head_size, kv = (size_t)c->kv_heads * c->head_size;
    const ls_part qkv[] = {{"attn_q", q}, {"attn_k", kv}, {"attn_v", kv}};
    w->attention_norm = ls_bind_vector(b, "attn_norm", c->width);
    w->qkv = ls_bind_stacked(b, qkv, LS_COUNT(qkv), c->width);
    w->attention_sub_norm = sub_norms ? ls_bind_vector(b, "attn_sub_norm", q) : NULL;
    w->output = ls_bind_matrix(b, "attn_output", c->width, q);
    w->ffn_norm = ls_bind_vector(b, "ffn_norm", c->width);
    w->gate_up = ls_bind_gated(b, "ffn_gate", "ffn_up", c->ffn_width, c->width);
    w->ffn_sub_norm = sub_norms ? ls_bind_vector(b, "ffn_sub_norm", c->ffn_width) : NULL;
    w->down = ls_bind_matrix(b, "ffn_down", c->width, c->ffn_width);
}

static void *bind_model(ls_binder *b, const ls_config *c, bool sub_norms) {
    model_weights *w = ls_calloc(1, sizeof *w + c->layers * sizeof *w->layers);
    if (!w) return NULL;
    w->rope = ls_bind_rope(b, c);
    w->output_norm = ls_bind_vector(b, "output_norm", c->width);
    ls_bind_vocabulary(b, c, &w->embedding, &w->head);
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) bind_layer(b, c, &w->layers[b->layer], sub_norms);
    return w;
}

static void forward(ls_pass *p, const ls_config *c, const void *weights) {
    const model_weights *model = weights;
    const ls_rows x = ls_pass_rows(p, c->width);
    const ls_rows angles = ls_pass_rows(p, c->head_size);
    const ls_rows qkv = ls_pass_rows(p, (size_t)(c->heads + 2 * c->kv_heads) * c->head_size);
    const ls_rows mixed = ls_pass_rows(p, (size_t)c->heads * c->head_size);
    const ls_rows hidden = ls_pass_rows(p, c->ffn_width);

    ls_pass_embed(p, x, &model->embedding);
    ls_pass_angles(p, angles, model->rope);
    for (p->layer = 0; p->layer < (int)c->layers; p->layer++) {
        const layer_weights *w = &model->layers[p->layer];
        ls_pass_project(p, "qkv", qkv, ls_normed(x, w->attention_norm), &w->qkv);
        ls_pass_attention(p, mixed, qkv, angles);
        ls_pass_add(p, "attention_output", x, ls_normed(mixed, w->attention_sub_norm), &w->output);
        ls_pass_gate(p, "gate_up", hidden, ls_normed(x, w->ffn_norm), &w->gate_up);
        ls_pass_add(p, "down", x, ls_normed(hidden, w->ffn_sub_norm), &w->down);
    }
    ls_pass_logits(p, ls_normed(x, model->output_norm), &model->head);
}

static void *bind_llama(ls_binder *b, const ls_config *c) { return bind_model(b, c, false); }
static void *bind_bitnet(ls_binder *b, const ls_config *c) { return bind_model(b, c, true); }

const ls_architecture ls_architecture_llama = {.name = "llama", .bind = bind_llama, .forward = forward};
const ls_architecture ls_architecture_bitnet = {.name = "bitnet", .bind = bind_bitnet, .forward = forward};
