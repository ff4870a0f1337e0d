#include "models/pass.h"

#include "base/error.h"
#include "base/memory.h"
#include "models/rope.h"

#include <stdio.h>

enum { ROW_ALIGNMENT = 16 }; /* floats: every row starts a cache line */

static void append(ls_pass *pass, const char *name, ls_op op) {
    if (pass->status != LS_OK) return;
    ls_op *ops = ls_realloc(pass->plan->ops, pass->plan->count + 1, sizeof *ops);
    if (!ops) {
        pass->status = ls_out_of_memory(pass->err);
        return;
    }
    if (pass->layer == LS_NO_LAYER)
        snprintf(op.name, sizeof op.name, "%s", name);
    else
        snprintf(op.name, sizeof op.name, "blk.%d.%s", pass->layer, name);
    op.selected = pass->selected;
    ops[pass->plan->count++] = op;
    pass->plan->ops = ops;
}

static ls_rows allocate(ls_pass *pass, size_t width, size_t stride, size_t slots) {
    const size_t bytes =
        (pass->selected ? pass->plan->max_outputs : pass->plan->max_rows) * slots * stride * sizeof(float);
    void *data = NULL;
    pass->buffer_bytes += bytes;
    if (pass->status == LS_OK) pass->status = ls_arena_allocate(pass->memory, bytes, &data, pass->err);
    return (ls_rows){.data = data, .width = width, .stride = stride};
}

ls_rows ls_pass_rows(ls_pass *pass, size_t width) {
    return allocate(pass, width, LS_ROUND_UP(width, ROW_ALIGNMENT), 1);
}

ls_rows ls_pass_slots(ls_pass *pass, size_t width) {
    return allocate(pass, width, LS_ROUND_UP(width, ROW_ALIGNMENT), pass->config->chosen);
}

void ls_pass_embed(ls_pass *pass, ls_rows dst, ls_embed_op embed) {
    append(pass, embed.by_position ? "position" : "embedding",
           (ls_op){.kind = LS_OP_EMBED, .dst = dst, .embed = embed});
}

ls_rows ls_pass_angles(ls_pass *pass, const uint64_t *steps) {
    const ls_rows angles = ls_pass_rows(pass, pass->config->head_size);
    append(pass, "rope_angles", (ls_op){.kind = LS_OP_ANGLES, .dst = angles, .steps = steps});
    return angles;
}

void ls_pass_matmul(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projection *weights,
                    ls_epilogue epilogue) {
    const ls_matmul_op m = {.weights = weights->weights,
                            .experts = x.experts,
                            .factor = weights->factor,
                            .bias = weights->bias,
                            .gamma = x.gamma,
                            .branch = x.branch,
                            .epsilon = pass->config->norm_epsilon,
                            .epilogue = epilogue,
                            .activation = pass->config->activation};
    append(pass, name,
           (ls_op){.kind = LS_OP_MATMUL,
                   .slots = x.experts.routes ? pass->config->chosen : 0,
                   .dst = dst,
                   .src = x.rows,
                   .matmul = m});
}

/* What a second matmul of the same input reads, the first having added any branch. */
static ls_input read_again(ls_input x) { return x.branch.gamma ? ls_normed(x.branch.sum, x.gamma) : x; }

void ls_pass_project(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights) {
    for (size_t i = 0, first = 0; i < weights->count && pass->status == LS_OK;
         first += weights->parts[i++].weights.rows)
        ls_pass_matmul(pass, name, ls_rows_part(dst, 0, first, weights->parts[i].weights.rows), i ? read_again(x) : x,
                       &weights->parts[i], LS_STORE);
}

void ls_pass_gate(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights) {
    ls_pass_matmul(pass, name, dst, x, &weights->parts[0], weights->count == 1 ? LS_GATE_PAIRS : LS_STORE);
    if (weights->count == 2) ls_pass_matmul(pass, name, dst, read_again(x), &weights->parts[1], LS_GATE);
}

static ls_rows vector_of(const float *values, size_t width) {
    return (ls_rows){.data = (void *)values, .width = width};
}

static ls_op norm_of(const ls_pass *pass, ls_rows dst, ls_rows x, const float *gamma, const float *bias) {
    const ls_normalize_op n = {.kind = bias ? LS_LAYER_NORM : LS_RMS_NORM,
                               .scale = 1,
                               .epsilon = pass->config->norm_epsilon,
                               .gamma = vector_of(gamma, x.width),
                               .bias = vector_of(bias, x.width)};
    return (ls_op){.kind = LS_OP_NORMALIZE, .dst = dst, .src = x, .normalize = n};
}

void ls_pass_norm(ls_pass *pass, const char *name, ls_rows dst, ls_rows x, const float *gamma, const float *bias) {
    append(pass, name, norm_of(pass, dst, x, gamma, bias));
}

void ls_pass_accumulate(ls_pass *pass, const char *name, ls_rows dst, ls_rows x) {
    append(pass, name, (ls_op){.kind = LS_OP_MAP, .dst = dst, .src = dst, .map = {.kind = LS_MAP_ADD, .other = x}});
}

void ls_pass_scale(ls_pass *pass, const char *name, ls_rows dst, ls_rows gates, ls_activation activation) {
    append(pass, name, (ls_op){.kind = LS_OP_MAP, .dst = dst, .src = gates, .map = {LS_MAP_GATE, activation, dst}});
}

void ls_pass_attention(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_head_terms terms) {
    const ls_config *c = pass->config;
    const size_t q = ls_query_width(c), kv = ls_key_width(c);
    if (pass->status != LS_OK) return;
    const ls_layer_kind kind = c->windowed[pass->layer] ? LS_WINDOWED_LAYERS : LS_FULL_LAYERS;
    const float scale = c->attention_scale != 0 ? c->attention_scale : 1.0F / sqrtf((float)c->head_size);
    const ls_attention_op a = {.keys = ls_rows_part(qkv, 0, q, kv),
                               .values = ls_rows_part(qkv, 0, q + kv, kv),
                               .angles = terms.angles,
                               .query_norm = terms.query_norm,
                               .key_norm = terms.key_norm,
                               .sinks = terms.sinks,
                               .epsilon = c->norm_epsilon,
                               .cache_offset = pass->page_bytes[kind],
                               .first_table = (uint32_t)ls_first_table(pass->plan, kind),
                               .heads = c->heads,
                               .kv_heads = c->kv_heads,
                               .head_size = c->head_size,
                               .window = c->windowed[pass->layer] ? c->window : 0,
                               .scale = scale * ls_rope_score_factor(&c->rope)};
    append(pass, "attention",
           (ls_op){.kind = LS_OP_ATTENTION, .dst = dst, .src = ls_rows_part(qkv, 0, 0, q), .attention = a});
    pass->page_bytes[kind] += c->kv_heads * pass->memory->device.backend->chunk_bytes(c->head_size);
}

void ls_pass_delta(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_rows convolved, ls_delta_op delta, const float *gamma) {
    const ls_delta_heads h = delta.heads = pass->config->delta;
    delta.query_scale = 1.0F / sqrtf((float)h.size);
    delta.state_offset = pass->state_bytes / sizeof(float);
    pass->state_bytes += ls_delta_state_floats(h) * sizeof(float);
    append(pass, "convolution", (ls_op){.kind = LS_OP_CONVOLVE, .dst = convolved, .src = qkv, .delta = delta});
    append(pass, "delta", (ls_op){.kind = LS_OP_DELTA, .dst = dst, .src = convolved, .delta = delta});
    const ls_rows heads = {.data = dst.data, .width = h.size, .stride = h.size}; /* dst has no gaps */
    ls_op norm = norm_of(pass, heads, heads, gamma, NULL);
    norm.slots = h.value_heads;
    append(pass, "delta_norm", norm);
}

ls_rows ls_pass_routes(ls_pass *pass) {
    const size_t width = sizeof(ls_route) / sizeof(float);
    return allocate(pass, width, width, pass->config->chosen);
}

void ls_pass_route(ls_pass *pass, ls_rows routes, ls_rows logits) {
    append(pass, "routes", (ls_op){.kind = LS_OP_ROUTE, .slots = pass->config->chosen, .dst = routes, .src = logits});
}

ls_input ls_for_experts(const ls_pass *pass, ls_input x, ls_rows routes, bool has_slots) {
    x.experts = (ls_experts){routes.data, pass->config->experts, has_slots ? 1 : pass->config->chosen};
    return x;
}

void ls_pass_mix(ls_pass *pass, ls_rows dst, ls_rows slots, ls_rows routes) {
    append(pass, "mix",
           (ls_op){.kind = LS_OP_MIX, .dst = dst, .src = slots, .mix = {routes.data, pass->config->chosen}});
}

static ls_rows select_rows(ls_pass *pass, ls_rows x) {
    const ls_rows wanted = ls_pass_rows(pass, x.width);
    pass->selected = true;
    append(pass, "select", (ls_op){.kind = LS_OP_SELECT, .dst = wanted, .src = x});
    return wanted;
}

void ls_pass_select_if_last(ls_pass *pass, ls_rows *residual, ls_rows *mixed) {
    if (pass->layer + 1 != (int)pass->config->layers) return;
    *residual = select_rows(pass, *residual);
    *mixed = select_rows(pass, *mixed);
}

/* Adds the product of what quantizing left out of x. */
static void add_remainder(ls_pass *pass, ls_rows dst, ls_rows x, const ls_projection *weights) {
    const ls_rows remainder = ls_pass_rows(pass, x.width);
    const ls_projection unbiased = {.weights = weights->weights, .factor = weights->factor};
    const ls_quantize_op q = {.layout = weights->weights.layout};
    append(pass, "remainder", (ls_op){.kind = LS_OP_QUANTIZE, .dst = remainder, .src = x, .quantize = q});
    ls_pass_matmul(pass, "refined_logits", dst, ls_plain(remainder), &unbiased, LS_ADD);
}

void ls_pass_logits(ls_pass *pass, ls_input x, const ls_projection *head) {
    pass->logits = ls_pass_rows(pass, head->weights.rows);
    ls_pass_matmul(pass, "logits", pass->logits, x, head, LS_STORE);
    const ls_layout layout = head->weights.layout;
    if (x.outliers && !ls_layout_is_float(layout) && ls_input_block(layout))
        add_remainder(pass, pass->logits, x.rows, head);
    append(pass, "sample", (ls_op){.kind = LS_OP_SAMPLE, .src = pass->logits});
}
