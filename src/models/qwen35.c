/* Qwen3.5: most layers mix tokens with a gated delta net, and the rest with gated attention. */
#include "base/memory.h"
#include "models/model.h"
#include "models/rope.h"

typedef struct {
    const float *mixer_norm, *ffn_norm;
    /* Attention's gates, queries, keys and values. Or the delta net's channels, gates, strengths and steps. */
    ls_projections inputs;
    const float *query_norm, *key_norm;
    ls_delta_op delta;
    const float *delta_norm;
    ls_projections gate_up;
    ls_projection output, down;
} layer_weights;

typedef struct {
    ls_matrix embedding;
    ls_projection head;
    const float *output_norm;
    const uint64_t *rope;
    layer_weights layers[];
} model_weights;

static size_t delta_width(const ls_config *c) { return (size_t)c->delta.value_heads * c->delta.size; }

/* A file has each head's query and then its gate. Here all the gates come first. */
static size_t gate_or_query_row(const void *config, size_t row) {
    const ls_config *c = config;
    const bool is_gate = row < ls_query_width(c);
    const size_t i = is_gate ? row : ls_rope_channel(c, row - ls_query_width(c));
    return i + (i / c->head_size + is_gate) * c->head_size;
}

/* A file has each channel's taps together. */
static size_t tap_place(const void *config, size_t index) {
    const size_t channels = ls_delta_channels(((const ls_config *)config)->delta);
    return index % channels * LS_TAPS + index / channels;
}

static void bind_attention(ls_binder *b, const ls_config *c, layer_weights *w) {
    const ls_shuffle paired = {ls_rope_channel, c};
    const ls_part inputs[] = {{"attn_q", 2 * ls_query_width(c), .shuffle = {gate_or_query_row, c}},
                              {"attn_k", ls_key_width(c), .shuffle = paired},
                              {"attn_v", .rows = ls_key_width(c)}};
    w->inputs = ls_bind_stacked(b, inputs, LS_COUNT(inputs), c->width);
    w->query_norm = ls_bind_shuffled(b, "attn_q_norm", 1, c->head_size, paired);
    w->key_norm = ls_bind_shuffled(b, "attn_k_norm", 1, c->head_size, paired);
    w->output = ls_bind_projection(b, (ls_part){"attn_output", .rows = c->width}, ls_query_width(c));
}

static void bind_delta_net(ls_binder *b, const ls_config *c, layer_weights *w) {
    const size_t channels = ls_delta_channels(c->delta), heads = c->delta.value_heads;
    const ls_part inputs[] = {{"attn_qkv", .rows = channels},
                              {"attn_gate", .rows = delta_width(c)},
                              {"ssm_beta", .rows = heads},
                              {"ssm_alpha", .rows = heads}};
    w->inputs = ls_bind_stacked(b, inputs, LS_COUNT(inputs), c->width);
    w->delta.taps = ls_bind_shuffled(b, "ssm_conv1d", channels, LS_TAPS, (ls_shuffle){tap_place, c});
    w->delta.step_biases = ls_bind_vector(b, "ssm_dt", "bias", heads);
    w->delta.rates = ls_bind_vector(b, "ssm_a", NULL, heads);
    w->delta_norm = ls_bind_vector(b, "ssm_norm", "weight", c->delta.size);
    w->output = ls_bind_projection(b, (ls_part){"ssm_out", .rows = c->width}, delta_width(c));
}

static void *bind(ls_binder *b, const ls_config *c) {
    model_weights *model = ls_calloc(1, sizeof *model + c->layers * sizeof *model->layers);
    if (!model) return NULL;
    model->rope = ls_bind_rope(b, &c->rope, "rope_freqs");
    model->output_norm = ls_bind_vector(b, "output_norm", "weight", c->width);
    ls_bind_vocabulary(b, c, &model->embedding, &model->head);
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        layer_weights *w = &model->layers[b->layer];
        w->mixer_norm = ls_bind_vector(b, "attn_norm", "weight", c->width);
        (ls_config_attends(c, (size_t)b->layer) ? bind_attention : bind_delta_net)(b, c, w);
        w->ffn_norm = ls_bind_vector(b, "post_attention_norm", "weight", c->width);
        w->gate_up = ls_bind_gated(b, "ffn_gate", "ffn_up", c->ffn_width, c->width);
        w->down = ls_bind_projection(b, (ls_part){"ffn_down", .rows = c->width}, c->ffn_width);
    }
    return model;
}

typedef struct {
    ls_rows inputs, angles, attended, convolved, recalled;
} buffers;

/* Each of these two returns its result. */
static ls_rows attend(ls_pass *p, const buffers *in, const layer_weights *w) {
    const size_t q = ls_query_width(p->config);
    ls_pass_attention(p, in->attended, ls_rows_part(in->inputs, 0, q, q + 2 * ls_key_width(p->config)),
                      (ls_head_terms){in->angles, w->query_norm, w->key_norm, NULL});
    ls_pass_scale(p, "gate", in->attended, ls_rows_part(in->inputs, 0, 0, q), LS_SIGMOID);
    return in->attended;
}

static ls_rows recall(ls_pass *p, const buffers *in, const layer_weights *w) {
    const size_t channels = in->convolved.width, values = in->recalled.width, heads = p->config->delta.value_heads;
    ls_delta_op delta = w->delta;
    delta.strengths = ls_rows_part(in->inputs, 0, channels + values, heads);
    delta.steps = ls_rows_part(in->inputs, 0, channels + values + heads, heads);
    ls_pass_delta(p, in->recalled, ls_rows_part(in->inputs, 0, 0, channels), in->convolved, delta, w->delta_norm);
    ls_pass_scale(p, "gate", in->recalled, ls_rows_part(in->inputs, 0, channels, values), LS_SILU);
    return in->recalled;
}

static void forward(ls_pass *p, const ls_config *c, const void *weights) {
    const model_weights *model = weights;
    const size_t channels = ls_delta_channels(c->delta);
    const size_t inputs =
        LS_MAX(2 * (ls_query_width(c) + ls_key_width(c)), channels + delta_width(c) + (size_t)2 * c->delta.value_heads);
    ls_rows x = ls_pass_rows(p, c->width);
    const ls_rows hidden = ls_pass_rows(p, c->ffn_width);
    buffers b = {.inputs = ls_pass_rows(p, inputs)};
    b.attended = ls_pass_rows(p, ls_query_width(c));
    b.convolved = ls_pass_rows(p, channels);
    b.recalled = ls_pass_rows(p, delta_width(c));

    ls_pass_embed(p, x, (ls_embed_op){model->embedding, 1, false});
    b.angles = ls_pass_angles(p, model->rope);
    for (p->layer = 0; p->layer < (int)c->layers; p->layer++) {
        const layer_weights *w = &model->layers[p->layer];
        ls_pass_project(p, "inputs", b.inputs, ls_normed(x, w->mixer_norm), &w->inputs);
        ls_rows mixed = (ls_config_attends(c, (size_t)p->layer) ? attend : recall)(p, &b, w);
        ls_pass_select_if_last(p, &x, &mixed);
        ls_pass_matmul(p, "output", x, ls_plain(mixed), &w->output, LS_ADD);
        ls_pass_gate(p, "gate_up", hidden, ls_normed(x, w->ffn_norm), &w->gate_up);
        ls_pass_matmul(p, "down", x, ls_plain(hidden), &w->down, LS_ADD);
    }
    p->layer = LS_NO_LAYER;
    ls_pass_logits(p, ls_normed(x, model->output_norm), &model->head);
}

const ls_architecture ls_architecture_qwen35 = {bind, forward};
