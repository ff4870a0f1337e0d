/* GPT-2: learned positions, LayerNorm, a bias on every projection, and no gate. */
#include "base/memory.h"
#include "models/model.h"

typedef struct {
    const float *gamma, *bias;
} norm_weights;

typedef struct {
    norm_weights attention_norm, ffn_norm;
    ls_projection qkv, output, up, down;
} layer_weights;

typedef struct {
    ls_matrix embedding, positions;
    ls_projection head;
    norm_weights output_norm;
    layer_weights layers[];
} model_weights;

static norm_weights bind_norm(ls_binder *b, const char *name, size_t length) {
    const float *gamma = ls_bind_vector(b, name, "weight", length);
    return (norm_weights){gamma, ls_bind_vector(b, name, "bias", length)};
}

static void *bind(ls_binder *b, const ls_config *c) {
    model_weights *model = ls_calloc(1, sizeof *model + c->layers * sizeof *model->layers);
    if (!model) return NULL;
    model->positions = ls_bind_table(b, "position_embd", c->context_length, c->width);
    model->output_norm = bind_norm(b, "output_norm", c->width);
    ls_bind_vocabulary(b, c, &model->embedding, &model->head);
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        layer_weights *w = &model->layers[b->layer];
        w->attention_norm = bind_norm(b, "attn_norm", c->width);
        w->qkv = ls_bind_projection(b, (ls_part){"attn_qkv", ls_qkv_width(c), .biased = true}, c->width);
        w->output = ls_bind_projection(b, (ls_part){"attn_output", c->width, .biased = true}, ls_query_width(c));
        w->ffn_norm = bind_norm(b, "ffn_norm", c->width);
        w->up = ls_bind_projection(b, (ls_part){"ffn_up", c->ffn_width, .biased = true}, c->width);
        w->down = ls_bind_projection(b, (ls_part){"ffn_down", c->width, .biased = true}, c->ffn_width);
    }
    return model;
}

static ls_input layer_norm(ls_pass *p, const char *name, ls_rows dst, ls_rows x, norm_weights w) {
    ls_pass_norm(p, name, dst, x, w.gamma, w.bias);
    return ls_plain(dst);
}

static void forward(ls_pass *p, const ls_config *c, const void *weights) {
    const model_weights *model = weights;
    ls_rows x = ls_pass_rows(p, c->width), mixed = ls_pass_rows(p, ls_query_width(c));
    const ls_rows h = ls_pass_rows(p, c->width), qkv = ls_pass_rows(p, ls_qkv_width(c));
    const ls_rows hidden = ls_pass_rows(p, c->ffn_width);

    ls_pass_embed(p, x, (ls_embed_op){model->embedding, 1, false});
    ls_pass_embed(p, h, (ls_embed_op){model->positions, 1, true});
    ls_pass_accumulate(p, "positioned", x, h);
    for (p->layer = 0; p->layer < (int)c->layers; p->layer++) {
        const layer_weights *w = &model->layers[p->layer];
        ls_pass_matmul(p, "qkv", qkv, layer_norm(p, "attention_norm", h, x, w->attention_norm), &w->qkv, LS_STORE);
        ls_pass_attention(p, mixed, qkv, (ls_head_terms){0});
        ls_pass_select_if_last(p, &x, &mixed);
        ls_pass_matmul(p, "attention_output", x, ls_plain(mixed), &w->output, LS_ADD);
        ls_pass_matmul(p, "up", hidden, layer_norm(p, "ffn_norm", h, x, w->ffn_norm), &w->up, LS_ACTIVATE);
        ls_pass_matmul(p, "down", x, ls_plain(hidden), &w->down, LS_ADD);
    }
    p->layer = LS_NO_LAYER;
    ls_input last = layer_norm(p, "output_norm", h, x, model->output_norm);
    last.outliers = true; /* the largest column is some 700 times the median */
    ls_pass_logits(p, last, &model->head);
}

const ls_architecture ls_architecture_gpt2 = {bind, forward};
