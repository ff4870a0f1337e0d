/* Qwen3.5: most layers mix tokens with a gated delta net, and the rest with gated attention. */
#include "base/memory.h"
#include "models/model.h"
#include "models/rope.h"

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

typedef struct {
    ls_rows inputs, angles, attended, convolved, recalled;
} buffers;

/* Each of these two returns its result. */
static ls_rows gated_attention(ls_builder *b, const buffers *in, ls_input x) {
    const ls_config *c = b->config;
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    const ls_shuffle paired = {ls_rope_channel, c};
    const ls_part parts[] = {{"attn_q", 2 * q, .shuffle = {gate_or_query_row, c}},
                             {"attn_k", kv, .shuffle = paired},
                             {"attn_v", .rows = kv}};
    ls_build_stacked(b, "inputs", in->inputs, x, parts, LS_COUNT(parts));
    ls_attention_op terms = {.angles = in->angles};
    terms.query_norm = ls_shuffled_weight(b, "attn_q_norm", 1, c->head_size, paired);
    terms.key_norm = ls_shuffled_weight(b, "attn_k_norm", 1, c->head_size, paired);
    ls_build_attention(b, in->attended, ls_rows_part(in->inputs, 0, q, q + 2 * kv), terms);
    ls_build_gate(b, in->attended, ls_rows_part(in->inputs, 0, 0, q), LS_SIGMOID);
    return in->attended;
}

static ls_rows gated_delta_net(ls_builder *b, const buffers *in, ls_input x) {
    const ls_delta_heads h = b->config->delta;
    const size_t channels = in->convolved.width, values = in->recalled.width, heads = h.value_heads;
    const ls_part parts[] = {{"attn_qkv", .rows = channels},
                             {"attn_gate", .rows = values},
                             {"ssm_beta", .rows = heads},
                             {"ssm_alpha", .rows = heads}};
    ls_build_stacked(b, "inputs", in->inputs, x, parts, LS_COUNT(parts));

    ls_delta_op delta = {.heads = h,
                         .query_scale = 1.0F / sqrtf((float)h.size),
                         .state_offset = b->graph->state_bytes / sizeof(float),
                         .strengths = ls_rows_part(in->inputs, 0, channels + values, heads),
                         .steps = ls_rows_part(in->inputs, 0, channels + values + heads, heads)};
    b->graph->state_bytes += ls_delta_state_floats(h) * sizeof(float);
    delta.taps = ls_shuffled_weight(b, "ssm_conv1d", channels, LS_TAPS, (ls_shuffle){tap_place, b->config});
    delta.step_biases = ls_vector_weight(b, "ssm_dt", "bias", heads);
    delta.rates = ls_vector_weight(b, "ssm_a", NULL, heads);
    const ls_rows qkv = ls_rows_part(in->inputs, 0, 0, channels);
    ls_build_op(b, "convolution", (ls_op){LS_OP_CONVOLVE, .dst = in->convolved, .src = qkv, .delta = delta});
    ls_build_op(b, "delta", (ls_op){LS_OP_DELTA, .dst = in->recalled, .src = in->convolved, .delta = delta});

    const ls_rows each_head = {.data = in->recalled.data, .width = h.size, .stride = h.size}; /* it has no gaps */
    ls_op norm = ls_norm_op(b, each_head, each_head, ls_vector_weight(b, "ssm_norm", "weight", h.size), NULL);
    norm.slots = h.value_heads;
    ls_build_op(b, "delta_norm", norm);
    ls_build_gate(b, in->recalled, ls_rows_part(in->inputs, 0, channels, values), LS_SILU);
    return in->recalled;
}

static void build(ls_builder *b, const ls_config *c) {
    const size_t channels = ls_delta_channels(c->delta);
    const size_t inputs =
        LS_MAX(2 * (ls_query_width(c) + ls_key_width(c)), channels + delta_width(c) + (size_t)2 * c->delta.value_heads);
    const ls_rows ffn = ls_build_rows(b, c->ffn_width);
    buffers in = {.inputs = ls_build_rows(b, inputs)};
    in.attended = ls_build_rows(b, ls_query_width(c));
    in.convolved = ls_build_rows(b, channels);
    in.recalled = ls_build_rows(b, delta_width(c));

    ls_rows x = ls_build_embedding(b, 1);
    in.angles = ls_build_angles(b, &c->rope, "rope_freqs");
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        const bool attends = ls_config_attends(c, (size_t)b->layer);
        ls_rows y = (attends ? gated_attention : gated_delta_net)(b, &in, ls_rms_normed(b, x, "attn_norm"));
        ls_build_select_if_last(b, &x, &y);
        ls_build_linear(b, "output", x, ls_plain(y), (ls_part){.name = attends ? "attn_output" : "ssm_out"}, LS_ADD);
        ls_build_gated(b, "gate_up", ffn, ls_rms_normed(b, x, "post_attention_norm"), (ls_part){.name = "ffn_gate"},
                       (ls_part){.name = "ffn_up"});
        ls_build_linear(b, "down", x, ls_plain(ffn), (ls_part){.name = "ffn_down"}, LS_ADD);
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, ls_rms_normed(b, x, "output_norm"));
}

const ls_architecture ls_architecture_qwen35 = {build};
