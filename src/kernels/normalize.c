/* Softmax and the norms. */
#include "kernels/call.h"

#include <float.h>

size_t ls_row_scratch_bytes(const ls_device *device, size_t rows, size_t columns) {
    return ls_scratch_bytes(device, &(ls_op){.kind = LS_OP_NORMALIZE, .src.width = columns}, rows);
}

static ls_status softmax(const char *name, ls_row_kind kind, const ls_queue *queue, const ls_view *y, const ls_view *x,
                         float scale, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, name, queue, true, err);
    ls_op op = {.kind = LS_OP_NORMALIZE, .normalize = {.kind = kind, .scale = scale}};
    op.src = ls_call_input(&call, "x", x, LS_FLOATS, LS_ANY_SIZE, &rows);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, rows, op.src.width);
    ls_call_require(&call, scale >= FLT_MIN && scale <= FLT_MAX,
                    "a scale of %g is out of range; use a positive one, or 1 for none", scale);
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}

ls_status ls_softmax(const ls_queue *queue, const ls_view *y, const ls_view *x, float scale, ls_error *err) {
    return softmax(__func__, LS_SOFTMAX, queue, y, x, scale, err);
}

ls_status ls_log_softmax(const ls_queue *queue, const ls_view *y, const ls_view *x, float scale, ls_error *err) {
    return softmax(__func__, LS_LOG_SOFTMAX, queue, y, x, scale, err);
}

typedef struct {
    const char *name;
    ls_row_kind kind;
    bool adds;
    const ls_view *y, *sum, *x, *addend, *gamma, *beta;
    float epsilon;
} norm_arguments;

static ls_status norm(const ls_queue *queue, const norm_arguments *a, ls_error *err) {
    const unsigned read = LS_FLOATS | LS_ANY_ORDER, written = read | LS_WRITTEN;
    ls_call call;
    size_t rows;
    ls_call_begin(&call, a->name, queue, true, err);
    ls_op op = {.kind = LS_OP_NORMALIZE, .normalize = {.kind = a->kind, .scale = 1, .epsilon = a->epsilon}};
    ls_normalize_op *n = &op.normalize;
    op.src = ls_call_input(&call, a->adds ? "a" : "x", a->x, read, LS_ANY_SIZE, &rows);
    const size_t width = op.src.width;
    if (a->adds) n->addend = ls_call_operand(&call, "b", a->addend, read, rows, width);
    n->gamma = ls_call_operand(&call, "gamma", a->gamma, LS_FLOATS | LS_OPTIONAL, 1, width);
    n->bias = ls_call_operand(&call, "beta", a->beta, LS_FLOATS | LS_OPTIONAL, 1, width);
    if (a->adds) n->sum = ls_call_operand(&call, "sum", a->sum, written, rows, width);
    op.dst = ls_call_operand(&call, "y", a->y, written, rows, width);

    const ls_order order = op.src.order;
    ls_call_require(&call, op.dst.order == order && (!a->adds || (n->addend.order == order && n->sum.order == order)),
                    "the operands differ in order; make them all LS_ROW_MAJOR or all LS_C4");
    ls_call_require(&call, a->epsilon >= 0 && a->epsilon < INFINITY, "an epsilon of %g is out of range; use 0 or more",
                    a->epsilon);
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}

ls_status ls_layer_norm(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *gamma,
                        const ls_view *beta, float epsilon, ls_error *err) {
    return norm(queue, &(norm_arguments){__func__, LS_LAYER_NORM, false, y, NULL, x, NULL, gamma, beta, epsilon}, err);
}

ls_status ls_rms_norm(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *gamma,
                      const ls_view *beta, float epsilon, ls_error *err) {
    return norm(queue, &(norm_arguments){__func__, LS_RMS_NORM, false, y, NULL, x, NULL, gamma, beta, epsilon}, err);
}

ls_status ls_add_layer_norm(const ls_queue *queue, const ls_view *y, const ls_view *sum, const ls_view *a,
                            const ls_view *b, const ls_view *gamma, const ls_view *beta, float epsilon, ls_error *err) {
    return norm(queue, &(norm_arguments){__func__, LS_LAYER_NORM, true, y, sum, a, b, gamma, beta, epsilon}, err);
}

ls_status ls_add_rms_norm(const ls_queue *queue, const ls_view *y, const ls_view *sum, const ls_view *a,
                          const ls_view *b, const ls_view *gamma, const ls_view *beta, float epsilon, ls_error *err) {
    return norm(queue, &(norm_arguments){__func__, LS_RMS_NORM, true, y, sum, a, b, gamma, beta, epsilon}, err);
}
