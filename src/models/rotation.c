/* Matrices that are stored for another basis than their input's: rotated, as Bonsai 2's are, or with their columns
 * sorted, as GPTQ's are once each group lies together. One operation takes an input to either. */
#include "base/memory.h"
#include "models/builder.h"

/* The column of the input that each of the matrix's takes, or NULL if that is the same one. */
static const uint32_t *sources_for(ls_builder *b, const ls_tensor *t) {
    const uint32_t *order = ls_column_order(t);
    if (!order && !t->grouped_columns.size) return NULL;
    const float *operand, *unused;
    uint32_t *sources = (uint32_t *)ls_new_vector(b, t->columns, &operand);
    uint32_t *of_stored = (uint32_t *)ls_new_vector(b, t->columns, &unused);
    if (!of_stored) return NULL;
    for (uint32_t i = 0; i < t->columns; i++) of_stored[ls_grouped_place(t->grouped_columns, i, t->columns)] = i;
    for (size_t i = 0; i < t->columns; i++) sources[i] = of_stored[order ? order[i] : i];
    return (const uint32_t *)operand;
}

/* `scale` for each column, with its sign if `signs`. */
static const float *factors_for(ls_builder *b, size_t width, float scale, bool signs) {
    const float *operand;
    float *factors = ls_new_vector(b, width, &operand);
    if (factors && signs) ls_source_signs(b->source, width, factors);
    for (size_t i = 0; factors && i < width; i++) factors[i] = signs ? factors[i] * scale : scale;
    return operand;
}

static float normalizer(uint32_t size) { return 1.0F / sqrtf((float)size); }

static ls_rows normed_rows(ls_builder *b, ls_input x) {
    if (!x.gamma) return x.rows;
    const ls_rows normed = ls_spare_rows(b, &b->normed, x.rows, 0);
    ls_op norm = ls_norm_op(b, normed, x.rows, x.gamma, NULL);
    if (x.branch.gamma) {
        norm.normalize.addend = ls_spare_rows(b, &b->rotated, x.rows, 0);
        norm.normalize.sum = x.branch.sum;
        ls_build_op(b, "branch_norm", ls_norm_op(b, norm.normalize.addend, x.branch.rows, x.branch.gamma, NULL));
    }
    ls_build_op(b, "norm", norm);
    return normed;
}

ls_input ls_rotate_input(ls_builder *b, ls_input x, const ls_matrix *weights) {
    if (b->status != LS_OK) return x;
    const ls_tensor *t = ls_matrix_packing(b, weights)->parts[0];
    if (!t->rotated && !ls_column_order(t)) return x;
    const uint32_t size = t->rotated ? b->config->hadamard_size : 1, slots = ls_input_slots(b, x);
    const ls_rows src = normed_rows(b, x), dst = ls_spare_rows(b, &b->rotated, x.rows, slots);
    const float *factors = factors_for(b, t->columns, normalizer(size), t->rotated);
    const ls_hadamard_op h = {factors, sources_for(b, t), size};
    ls_build_op(b, "rotation", (ls_op){LS_OP_HADAMARD, .slots = slots, .dst = dst, .src = src, .hadamard = h});
    return (ls_input){.rows = dst, .experts = x.experts};
}

/* The transform and the signs are each their own inverse, so they only change places. */
void ls_rotate_back(ls_builder *b, ls_rows x, const ls_matrix *table) {
    if (b->status != LS_OK || !ls_matrix_packing(b, table)->parts[0]->rotated) return;
    const uint32_t size = b->config->hadamard_size;
    const ls_hadamard_op h = {factors_for(b, x.width, normalizer(size), false), NULL, size};
    ls_build_op(b, "rotation", (ls_op){LS_OP_HADAMARD, .dst = x, .src = x, .hadamard = h});
    const ls_rows signs = {.data = (void *)factors_for(b, x.width, 1, true), .width = x.width};
    ls_build_op(b, "signs", (ls_op){LS_OP_MAP, .dst = x, .src = x, .map = {LS_MAP_MULTIPLY, .other = signs}});
}
