/* The kernels that take weights, and the quantizers that make their input. */
#include "base/memory.h"
#include "kernels/weights.h"

static size_t scale_count(ls_layout layout, size_t columns) {
    const size_t block = ls_input_block(layout);
    return block ? LS_CEIL_DIV(columns, block) : 1;
}

/* ---- Quantizers ---- */

static ls_status quantize(ls_call *call, const ls_view *codes, const ls_view *scales, const ls_view *x,
                          ls_layout layout) {
    size_t rows;
    ls_op op = {.kind = LS_OP_QUANTIZE, .quantize.layout = layout};
    op.src = ls_call_input(call, "x", x, LS_FLOATS, LS_ANY_SIZE, &rows);
    op.dst = ls_call_operand(call, "codes", codes, LS_CODES | LS_WRITTEN, rows, op.src.width);
    op.quantize.scales =
        ls_call_operand(call, "scales", scales, LS_SCALES | LS_WRITTEN, rows, scale_count(layout, op.src.width));
    ls_call_submit(call, &op, rows);
    return ls_call_end(call);
}

ls_status ls_quantize_tokens(const ls_queue *queue, const ls_view *codes, const ls_view *scales, const ls_view *x,
                             ls_error *err) {
    ls_call call;
    ls_call_begin(&call, __func__, queue, false, err);
    return quantize(&call, codes, scales, x, LS_LAYOUT_TERNARY);
}

ls_status ls_quantize_blocks(const ls_queue *queue, const ls_view *codes, const ls_view *scales, const ls_view *x,
                             size_t block, ls_error *err) {
    ls_call call;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_call_require(&call, block == LS_BLOCK || block == LS_SPAN, "there are no blocks of %zu; use 32 or 256", block);
    return quantize(&call, codes, scales, x, block == LS_BLOCK ? LS_LAYOUT_Q8 : LS_LAYOUT_TERNARY_SPANS);
}

/* ---- Matmul and embedding ---- */

/* After a failure, a matrix with no rows. */
static ls_matrix matrix_of(ls_call *call, const ls_weights *weights, bool looked_up) {
    if (!ls_call_require(call, weights, "the weights are NULL; open them with ls_weights_open") || !weights)
        return (ls_matrix){0};
    const ls_device *own = weights->device, *given = call->queue->device;
    const bool both_cpus = own->memory.device.backend->on_host && given->memory.device.backend->on_host;
    ls_call_require(call, both_cpus || strcmp(own->info.name, given->info.name) == 0,
                    "the weights are on %s but the queue is on %s; open them there", own->info.name, given->info.name);
    const ls_matrix matrix = looked_up ? weights->table : weights->matrix;
    ls_call_require(call, matrix.rows, "the weights were opened only for %s; open them for any use",
                    looked_up ? "matmul" : "embedding");
    return matrix;
}

size_t ls_matmul_scratch_bytes(const ls_weights *weights, size_t tokens) {
    if (!weights || !weights->matrix.rows) return 0;
    return ls_scratch_bytes(weights->device, &(ls_op){.kind = LS_OP_MATMUL, .matmul.weights = weights->matrix}, tokens);
}

static ls_status multiply(ls_call *call, ls_op *op, const ls_view *y, size_t tokens) {
    op->dst = ls_call_operand(call, "y", y, LS_FLOATS | LS_WRITTEN, tokens, op->matmul.weights.rows);
    ls_call_require(call, tokens <= INT32_MAX, "%zu tokens are too many; use at most 2^31 - 1", tokens);
    ls_call_submit(call, op, tokens);
    return ls_call_end(call);
}

ls_status ls_matmul(const ls_queue *queue, const ls_view *y, const ls_weights *weights, const ls_view *x,
                    ls_error *err) {
    ls_call call;
    size_t tokens;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_op op = {.kind = LS_OP_MATMUL, .matmul.weights = matrix_of(&call, weights, false)};
    op.src = ls_call_input(&call, "x", x, LS_FLOATS, op.matmul.weights.columns, &tokens);
    return multiply(&call, &op, y, tokens);
}

ls_status ls_matmul_int8(const ls_queue *queue, const ls_view *y, const ls_weights *weights, const ls_view *codes,
                         const ls_view *scales, ls_error *err) {
    ls_call call;
    size_t tokens;
    ls_call_begin(&call, __func__, queue, false, err);
    const ls_matrix w = matrix_of(&call, weights, false);
    ls_call_require(&call, !ls_layout_is_float(w.layout), "float weights take no int8 input; use ls_matmul");
    ls_call_require(
        &call, !ls_input_has_subscales(w.layout),
        "q4_0 and mxfp4 weights that were opened only for matmul take no int8 input; open them for any use");
    ls_op op = {.kind = LS_OP_MATMUL, .matmul.weights = w};
    op.src = ls_call_input(&call, "codes", codes, LS_CODES, w.columns, &tokens);
    op.matmul.scales = ls_call_operand(&call, "scales", scales, LS_SCALES, tokens, scale_count(w.layout, w.columns));
    return multiply(&call, &op, y, tokens);
}

ls_status ls_embedding(const ls_queue *queue, const ls_view *y, const ls_weights *table, const ls_view *ids,
                       float scale, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_op op = {.kind = LS_OP_EMBED, .embed = {matrix_of(&call, table, true), scale, false}};
    op.src = ls_call_input(&call, "ids", ids, LS_INTEGERS, 1, &rows);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, rows, op.embed.table.columns);
    ls_call_require(&call, isfinite(scale), "the scale is not finite; use 1 for none");
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}
