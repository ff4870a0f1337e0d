#include "base/memory.h"
#include "models/builder.h"
#include "models/rope.h"

#include <assert.h>
#include <stdio.h>

enum { ROW_ALIGNMENT = 16 }; /* floats: every row starts a cache line */

void ls_build_op(ls_builder *b, const char *name, ls_op op) {
    if (b->layer == LS_NO_LAYER)
        snprintf(op.name, sizeof op.name, "%s", name);
    else
        snprintf(op.name, sizeof op.name, "blk.%d.%s", b->layer, name);
    op.selected = b->selected;
    if (b->status == LS_OK) b->status = ls_graph_add_op(b->graph, &op, b->err);
}

static ls_rows add_buffer(ls_builder *b, size_t width, size_t stride, size_t slots) {
    const ls_graph_buffer buffer = {.row_bytes = slots * stride * sizeof(float),
                                    .selected = b->selected,
                                    .filled_bytes = slots * width * sizeof(float)};
    ls_rows rows = {.width = width, .stride = stride};
    if (b->status == LS_OK) b->status = ls_graph_add_buffer(b->graph, buffer, &rows.data, b->err);
    return rows;
}

ls_rows ls_build_rows(ls_builder *b, size_t width) {
    return add_buffer(b, width, LS_ROUND_UP(width, ROW_ALIGNMENT), 1);
}

ls_rows ls_build_slots(ls_builder *b, size_t width) {
    return add_buffer(b, width, LS_ROUND_UP(width, ROW_ALIGNMENT), b->config->experts_per_token);
}

ls_rows ls_spare_rows(ls_builder *b, ls_rows *buffer, ls_rows like, uint32_t slots) {
    if (!buffer->data) *buffer = ls_build_rows(b, like.width);
    if (b->status != LS_OK) return like;
    like.data = buffer->data;
    size_t *row_bytes = &b->graph->buffers[ls_operand_buffer(like.data)].row_bytes;
    *row_bytes = LS_MAX(*row_bytes, LS_MAX(slots, 1) * like.stride * sizeof(float));
    return like;
}

static const ls_format *head_format(const ls_builder *b) { return b->quant ? ls_head_format(b->quant) : NULL; }

ls_rows ls_build_embedding(ls_builder *b, float scale) {
    const ls_rows x = ls_build_rows(b, b->config->hidden_size);
    b->embedding =
        ls_table_weight(b, "token_embd", b->config->vocabulary, x.width, head_format(b), b->config->tied_head);
    b->embedding_op = b->graph->count;
    ls_build_op(b, "embedding", (ls_op){LS_OP_EMBED, .dst = x, .embed = {b->embedding, scale, LS_BY_TOKEN}});
    ls_rotate_back(b, x, &b->embedding);
    return x;
}

static bool turns_whole_heads(const ls_config *c) { return ls_config_rotated(c) == c->head_size; }

/* The channels that do not turn keep their length, so the attention factor cannot go into the scores' scale. */
static void scale_turning_pairs(ls_builder *b, ls_rows angles, float factor) {
    const float *operand;
    float *factors = ls_new_vector(b, angles.width, &operand);
    for (size_t i = 0; factors && i < angles.width; i++)
        factors[i] = i % (angles.width / 2) < ls_config_rotated(b->config) / 2 ? factor : 1;
    const ls_map_op map = {LS_MAP_MULTIPLY, .other = {.data = (void *)operand, .width = angles.width}};
    ls_build_op(b, "rope_factor", (ls_op){LS_OP_MAP, .dst = angles, .src = angles, .map = map});
}

ls_rows ls_build_angles(ls_builder *b, const ls_rope_config *rope, const char *divisors) {
    const ls_rows angles = ls_build_rows(b, b->config->head_size);
    ls_build_op(b, "rope_angles", (ls_op){LS_OP_ANGLES, .dst = angles, .steps = ls_rope_weight(b, rope, divisors)});
    const float factor = (float)ls_rope_attention_factor(rope);
    if (factor != 1 && !turns_whole_heads(b->config)) scale_turning_pairs(b, angles, factor);
    return angles;
}

/* ---- Linear layers ---- */

static void matmul(ls_builder *b, const char *name, ls_rows dst, ls_input x, ls_projection w, ls_epilogue epilogue) {
    x = ls_balance(b, ls_rotate_input(b, x, &w.weights), &w.weights);
    const ls_matmul_op m = {.weights = w.weights,
                            .experts = x.experts,
                            .scale = w.scale,
                            .bias = w.bias,
                            .gamma = x.gamma,
                            .branch = x.branch,
                            .epsilon = b->config->norm_epsilon,
                            .epilogue = epilogue,
                            .activation = b->config->activation};
    const uint32_t slots = x.experts.routes ? b->config->experts_per_token : 0;
    ls_build_op(b, name, (ls_op){LS_OP_MATMUL, .slots = slots, .dst = dst, .src = x.rows, .matmul = m});
}

/* What a second matmul of the same input reads, the first having added any branch. */
static ls_input read_again(ls_input x) {
    return x.branch.gamma ? (ls_input){.rows = x.branch.sum, .gamma = x.gamma} : x;
}

static ls_packing packing_for(const ls_builder *b, ls_input x, const ls_part *parts, size_t count) {
    assert(count <= LS_MAX_PARTS);
    ls_packing how = {.count = count, .stack = x.experts.count, .quant = b->quant};
    for (size_t i = 0; i < count; i++) how.quant = parts[i].exact ? &ls_format_f32 : how.quant;
    return how;
}

void ls_build_linear(ls_builder *b, const char *name, ls_rows dst, ls_input x, ls_part part, ls_epilogue epilogue) {
    ls_projection w;
    part.rows = dst.width;
    if (ls_projection_weights(b, packing_for(b, x, &part, 1), &part, x.rows.width, &w))
        matmul(b, name, dst, x, w, epilogue);
}

void ls_build_stacked(ls_builder *b, const char *name, ls_rows dst, ls_input x, const ls_part *parts, size_t count) {
    ls_projection w[LS_MAX_PARTS];
    count = ls_projection_weights(b, packing_for(b, x, parts, count), parts, x.rows.width, w);
    for (size_t i = 0, first = 0; i < count; first += w[i++].weights.rows)
        matmul(b, name, ls_rows_part(dst, 0, first, w[i].weights.rows), i ? read_again(x) : x, w[i], LS_STORE);
}

void ls_build_gated(ls_builder *b, const char *name, ls_rows dst, ls_input x, ls_part gate, ls_part up) {
    ls_projection w[2];
    gate.rows = up.rows = dst.width;
    const ls_part parts[] = {gate, up};
    ls_packing how = packing_for(b, x, parts, 2);
    how.interleave = true;
    const size_t count = ls_projection_weights(b, how, parts, x.rows.width, w);
    if (count) matmul(b, name, dst, x, w[0], count == 1 ? LS_GATE_PAIRS : LS_STORE);
    if (count == 2) matmul(b, name, dst, read_again(x), w[1], LS_GATE);
}

/* ---- The other layers ---- */

ls_op ls_norm_op(const ls_builder *b, ls_rows dst, ls_rows x, const float *gamma, const float *beta) {
    const ls_normalize_op n = {.kind = beta ? LS_LAYER_NORM : LS_RMS_NORM,
                               .scale = 1,
                               .epsilon = b->config->norm_epsilon,
                               .gamma = {.data = (void *)gamma, .width = x.width},
                               .bias = {.data = (void *)beta, .width = x.width}};
    return (ls_op){LS_OP_NORMALIZE, .dst = dst, .src = x, .normalize = n};
}

void ls_build_map(ls_builder *b, const char *name, ls_rows dst, ls_rows x, ls_map_kind kind, ls_rows other) {
    ls_build_op(b, name, (ls_op){LS_OP_MAP, .dst = dst, .src = x, .map = {kind, .other = other}});
}

void ls_build_gate(ls_builder *b, ls_rows dst, ls_rows gates, ls_activation activation) {
    ls_build_op(b, "gate", (ls_op){LS_OP_MAP, .dst = dst, .src = gates, .map = {LS_MAP_GATE, activation, dst}});
}

/* Gives the attention its keys and values, and returns its queries. */
static ls_rows split_qkv(const ls_config *c, ls_rows qkv, ls_attention_op *a) {
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    a->keys = ls_rows_part(qkv, 0, q, kv);
    a->values = ls_rows_part(qkv, 0, q + kv, kv);
    return ls_rows_part(qkv, 0, 0, q);
}

static float score_scale(const ls_config *c) {
    return c->attention_scale != 0 ? c->attention_scale : 1.0F / sqrtf((float)c->head_size);
}

void ls_build_attention(ls_builder *b, ls_rows dst, ls_rows qkv, ls_attention_op a) {
    const ls_rows queries = split_qkv(b->config, qkv, &a);
    ls_build_attention_of(b, dst, queries, a);
}

void ls_build_packed_attention(ls_builder *b, ls_rows dst, ls_rows qkv) {
    const ls_config *c = b->config;
    ls_attention_op a = {
        .heads = c->heads, .kv_heads = c->kv_heads, .head_size = c->head_size, .scale = score_scale(c)};
    const ls_rows queries = split_qkv(c, qkv, &a);
    ls_build_op(b, "attention", (ls_op){LS_OP_PACKED_ATTENTION, .dst = dst, .src = queries, .attention = a});
}

void ls_build_attention_of(ls_builder *b, ls_rows dst, ls_rows queries, ls_attention_op a) {
    const ls_config *c = b->config;
    const float scale = score_scale(c);
    a.epsilon = c->norm_epsilon;
    a.heads = c->heads;
    a.kv_heads = c->kv_heads;
    a.head_size = c->head_size;
    a.window = c->windowed[b->layer] ? c->window : 0;
    const bool has_scaled_rope = a.angles.data && !(a.window && c->window_rope_base != 0);
    a.scale = has_scaled_rope && turns_whole_heads(c) ? scale * ls_rope_score_factor(&c->rope) : scale;
    ls_build_op(b, "attention", (ls_op){LS_OP_ATTENTION, .dst = dst, .src = queries, .attention = a});
}

ls_rows ls_build_routes(ls_builder *b, size_t slots) {
    const size_t width = sizeof(ls_route) / sizeof(float);
    return add_buffer(b, width, width, slots);
}

void ls_build_route(ls_builder *b, ls_rows routes, ls_rows logits) {
    ls_build_op(b, "routes", (ls_op){LS_OP_ROUTE, .slots = b->config->experts_per_token, .dst = routes, .src = logits});
}

ls_input ls_for_experts(const ls_builder *b, ls_input x, ls_rows routes, bool has_slots) {
    x.experts = (ls_experts){routes.data, b->config->experts, has_slots ? 1 : b->config->experts_per_token};
    return x;
}

void ls_build_mix(ls_builder *b, ls_rows dst, ls_rows slots, ls_rows routes) {
    ls_build_op(b, "mix",
                (ls_op){LS_OP_MIX, .dst = dst, .src = slots, .mix = {routes.data, b->config->experts_per_token}});
}

/* ---- The end of a pass ---- */

ls_rows ls_build_select(ls_builder *b, ls_rows x) {
    const ls_rows wanted = ls_build_rows(b, x.width);
    b->selected = true;
    ls_build_op(b, "select", (ls_op){LS_OP_SELECT, .dst = wanted, .src = x});
    return wanted;
}

ls_rows ls_build_mean(ls_builder *b, ls_rows x) {
    b->selected = true;
    const ls_rows means = ls_build_rows(b, x.width);
    ls_build_op(b, "mean", (ls_op){LS_OP_POOL, .dst = means, .src = x});
    return means;
}

void ls_build_select_if_last(ls_builder *b, ls_rows *residual, ls_rows *attended) {
    if (b->layer + 1 != (int)b->config->layers) return;
    *residual = ls_build_select(b, *residual);
    *attended = ls_build_select(b, *attended);
}

/* cap * tanh(y / cap) is 2 cap * sigmoid(2 y / cap) - cap. The head's norm has taken the inner factor. */
static void cap_logits(ls_builder *b, ls_rows logits, float cap) {
    const ls_map_op map = {LS_MAP_GATE, LS_SIGMOID, ls_constant(b, logits.width, 2 * cap)};
    ls_build_op(b, "logit_sigmoid", (ls_op){LS_OP_MAP, .dst = logits, .src = logits, .map = map});
    ls_build_map(b, "capped_logits", logits, logits, LS_MAP_ADD, ls_constant(b, logits.width, -cap));
}

void ls_build_logits(ls_builder *b, ls_input x) {
    if (!b->selected && b->status == LS_OK) /* or a batch's outputs would be read from the wrong rows */
        b->status = ls_fail(b->err, LS_ERR_UNSUPPORTED, "%s's pass lacks ls_build_select_if_last",
                            b->config->architecture->name);
    if (b->config->embedding.pooling) {
        const ls_rows vectors = b->graph->outputs[LS_OUTPUT_LOGITS] = ls_build_rows(b, x.rows.width);
        ls_build_op(b, "output_norm", ls_norm_op(b, vectors, x.rows, x.gamma, NULL));
        return;
    }
    const ls_part output = {"output", .rows = b->config->vocabulary};
    const ls_rows logits = b->graph->outputs[LS_OUTPUT_LOGITS] = ls_build_rows(b, output.rows);
    ls_projection head = {.weights = b->embedding};
    if (!b->config->tied_head)
        ls_projection_weights(b, (ls_packing){.count = 1, .quant = head_format(b), .keeps_scales = true}, &output,
                              x.rows.width, &head);
    const float cap = b->config->logit_cap;
    if (cap != 0) ls_scale_vector(b, x.gamma, x.rows.width, 2 / cap);
    matmul(b, "logits", logits, x, head, LS_STORE);
    if (cap != 0) cap_logits(b, logits, cap);
    if (b->config->hadamard_size) x.outliers = false; /* a rotation spreads them */

    const ls_layout layout = head.weights.layout;
    if (x.outliers && !ls_layout_is_float(layout) && ls_input_block(layout)) { /* add what quantizing left out of x */
        const ls_rows remainder = ls_build_rows(b, x.rows.width);
        ls_build_op(b, "remainder",
                    (ls_op){LS_OP_QUANTIZE, .dst = remainder, .src = x.rows, .quantize.layout = layout});
        head.bias = NULL;
        matmul(b, "refined_logits", logits, ls_plain(remainder), head, LS_ADD);
    }
    ls_build_op(b, "sample", (ls_op){LS_OP_SAMPLE, .src = logits});
}
