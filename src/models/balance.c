/* Where a matrix's column factors (columns.h) are undone. A norm's gamma takes them at no cost. Any other input, and a
 * look-up in a tied head, needs an operation of its own, so those are balanced only if they are far out.
 *
 * The graph frees the vectors that are made here, and never loads those that no operation reads. */
#include "base/memory.h"
#include "models/builder.h"
#include "models/columns.h"

#define WORTH_AN_OPERATION 16.0F

static bool has_16_bits(const ls_builder *b, const ls_matrix *matrix) {
    const ls_packing *packing = ls_matrix_packing(b, matrix);
    return ls_layout_bits(ls_converted_format(packing->parts[0], packing->quant)->layout) == 16;
}

static float *measure(ls_builder *b, const ls_matrix *matrix) {
    const float *operand;
    float *sizes = ls_new_vector(b, LS_ROUND_UP(matrix->columns, LS_SPAN), &operand);
    if (!sizes) return NULL;
    if (matrix->data == b->embedding.data && b->channel_sizes)
        memcpy(sizes, b->channel_sizes, matrix->columns * sizeof *sizes);
    else
        b->status = ls_column_sizes(sizes, ls_matrix_packing(b, matrix), true, b->pool, b->err);
    return b->status == LS_OK ? sizes : NULL;
}

/* A norm as wide as the residual stream is taken to read it, and the embedding shows which of its channels are large.
 */
static const float *find_factors(ls_builder *b, const ls_matrix *weights, const float *gamma) {
    const bool of_residual = gamma && weights->columns == b->embedding.columns && has_16_bits(b, &b->embedding);
    if (of_residual && !b->channel_sizes) b->channel_sizes = measure(b, &b->embedding);
    float *factors = measure(b, weights);
    if (factors)
        ls_column_factors(factors, gamma ? ls_vector_values(b, gamma) : NULL, of_residual ? b->channel_sizes : NULL,
                          weights->columns);
    return factors;
}

/* A new vector: that operand, or else 1, over the factors. */
static const float *divided(ls_builder *b, const float *vector, const float *factors, size_t count) {
    const float *operand;
    float *values = ls_new_vector(b, count, &operand);
    for (size_t i = 0; values && i < count; i++) values[i] = (vector ? ls_vector_values(b, vector)[i] : 1) / factors[i];
    return operand;
}

static void build_division(ls_builder *b, ls_rows dst, ls_rows src, uint32_t slots, const float *factors) {
    const ls_rows inverses = {.data = (void *)divided(b, NULL, factors, src.width), .width = src.width};
    ls_build_op(
        b, "balance",
        (ls_op){LS_OP_MAP, .slots = slots, .dst = dst, .src = src, .map = {LS_MAP_MULTIPLY, .other = inverses}});
}

static void undo_in_embedding(ls_builder *b, const float *factors) {
    const ls_rows x = b->graph->ops[b->embedding_op].dst;
    build_division(b, x, x, 0, factors);
    if (b->status != LS_OK) return;
    ls_op *place = b->graph->ops + b->embedding_op + 1, *last = b->graph->ops + b->graph->count - 1, division = *last;
    division.selected = false;
    memmove(place + 1, place, (size_t)(last - place) * sizeof *place);
    *place = division;
}

/* Others may read the input too, so this goes to a buffer. */
static ls_rows divided_rows(ls_builder *b, ls_input x, const float *factors) {
    const ls_rows result = ls_spare_rows(b, &b->balanced, x.rows, ls_input_slots(b, x));
    build_division(b, result, x.rows, ls_input_slots(b, x), factors);
    return result;
}

ls_input ls_balance(ls_builder *b, ls_input x, const ls_matrix *weights) {
    if (b->status != LS_OK || !b->pool || !has_16_bits(b, weights)) return x;
    const size_t count = weights->columns;
    const float *gamma = x.gamma ? x.gamma : x.applied[0], *factors = find_factors(b, weights, gamma);
    const bool tied = weights->data == b->embedding.data;
    if (!factors || ((tied || !gamma) && ls_widest_ratio(factors, count) < WORTH_AN_OPERATION)) return x;

    ls_matrix_packing(b, weights)->factors = factors;
    if (tied) undo_in_embedding(b, factors);
    if (x.gamma) {
        x.gamma = divided(b, x.gamma, factors, count); /* a copy, since another matmul may have the same norm */
    } else if (gamma) {
        for (size_t v = 0; v < LS_COUNT(x.applied) && x.applied[v]; v++)
            for (size_t i = 0; i < count; i++) ls_vector_values(b, x.applied[v])[i] /= factors[i];
    } else {
        x.rows = divided_rows(b, x, factors);
    }
    return x;
}
