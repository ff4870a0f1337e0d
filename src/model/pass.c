#include "model/pass.h"

#include "base/error.h"
#include "base/memory.h"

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

ls_rows ls_pass_rows(ls_pass *pass, size_t width) {
    const size_t stride = LS_ROUND_UP(width, ROW_ALIGNMENT);
    const size_t bytes = (pass->selected ? pass->max_outputs : pass->plan->max_rows) * stride * sizeof(float);
    void *data = NULL;
    pass->buffer_bytes += bytes;
    if (pass->status == LS_OK) pass->status = ls_arena_allocate(pass->memory, bytes, &data, pass->err);
    return (ls_rows){.data = data, .width = width, .stride = stride};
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
                            .factor = weights->factor,
                            .bias = weights->bias,
                            .gain = x.gain,
                            .branch = x.branch,
                            .epsilon = pass->config->norm_epsilon,
                            .epilogue = epilogue,
                            .activation = pass->config->activation};
    append(pass, name, (ls_op){.kind = LS_OP_MATMUL, .dst = dst, .src = x.rows, .matmul = m});
}

/* What a second matmul of the same input reads, the first having added any branch. */
static ls_input read_again(ls_input x) { return x.branch.gain ? ls_normed(x.branch.sum, x.gain) : x; }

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

void ls_pass_norm(ls_pass *pass, const char *name, ls_rows dst, ls_rows x, const float *gain, const float *bias) {
    const ls_normalize_op n = {.kind = bias ? LS_LAYER_NORM : LS_RMS_NORM,
                               .scale = 1,
                               .epsilon = pass->config->norm_epsilon,
                               .gain = vector_of(gain, x.width),
                               .bias = vector_of(bias, x.width)};
    append(pass, name, (ls_op){.kind = LS_OP_NORMALIZE, .dst = dst, .src = x, .normalize = n});
}

void ls_pass_accumulate(ls_pass *pass, const char *name, ls_rows dst, ls_rows x) {
    append(pass, name, (ls_op){.kind = LS_OP_MAP, .dst = dst, .src = dst, .map = {.kind = LS_MAP_ADD, .other = x}});
}

void ls_pass_attention(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_rows angles, const float *query_gain,
                       const float *key_gain) {
    const ls_config *c = pass->config;
    const size_t q = (size_t)c->heads * c->head_size, kv = (size_t)c->kv_heads * c->head_size;
    if (pass->status != LS_OK) return;
    const ls_layer_kind kind = c->windowed[pass->layer] ? LS_WINDOWED_LAYERS : LS_FULL_LAYERS;
    const ls_attention_op a = {.keys = ls_rows_part(qkv, 0, q, kv),
                               .values = ls_rows_part(qkv, 0, q + kv, kv),
                               .angles = angles,
                               .query_gain = query_gain,
                               .key_gain = key_gain,
                               .epsilon = c->norm_epsilon,
                               .cache_offset = pass->page_bytes[kind],
                               .first_table = (uint32_t)ls_first_table(pass->plan, kind),
                               .heads = c->heads,
                               .kv_heads = c->kv_heads,
                               .head_size = c->head_size,
                               .window = c->windowed[pass->layer] ? c->window : 0,
                               .scale =
                                   c->attention_scale != 0 ? c->attention_scale : 1.0F / sqrtf((float)c->head_size)};
    append(pass, "attention",
           (ls_op){.kind = LS_OP_ATTENTION, .dst = dst, .src = ls_rows_part(qkv, 0, 0, q), .attention = a});
    pass->page_bytes[kind] += c->kv_heads * pass->memory->device.backend->chunk_bytes(c->head_size);
}

ls_rows ls_pass_select(ls_pass *pass, ls_rows x) {
    const ls_rows wanted = ls_pass_rows(pass, x.width);
    pass->selected = true;
    append(pass, "select", (ls_op){.kind = LS_OP_SELECT, .dst = wanted, .src = x});
    return wanted;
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
    append(pass, "draw", (ls_op){.kind = LS_OP_DRAW, .src = pass->logits});
}
