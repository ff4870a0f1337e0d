/* Activations, add, multiply and split. */
#include "kernels/call.h"

static bool has_no_gaps(ls_rows rows) { return !rows.data || rows.stride == rows.width; }

static ls_status map(const char *name, const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *other,
                     ls_map_op how, ls_error *err) {
    const bool activates = how.kind <= LS_MAP_GATE, shares_row = !activates && other && other->rows == 1;
    ls_call call;
    size_t rows;
    ls_call_begin(&call, name, queue, true, err);
    ls_op op = {.kind = LS_OP_MAP, .map = how};
    op.src = ls_call_input(&call, activates ? "x" : "a", x, LS_FLOATS, LS_ANY_SIZE, &rows);
    if (how.kind != LS_MAP_ACTIVATE)
        op.map.other =
            ls_call_operand(&call, activates ? "up" : "b", other, LS_FLOATS, shares_row ? 1 : rows, op.src.width);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, rows, op.src.width);
    ls_call_require(&call, (unsigned)how.activation <= LS_GELU_ERF,
                    "there is no activation %d; use one of ls_activation", (int)how.activation);
    /* As one long row, narrow or odd ones still get wide loads. */
    if (rows && has_no_gaps(op.src) && has_no_gaps(op.map.other) && has_no_gaps(op.dst)) {
        op.src.width = op.map.other.width = op.dst.width = rows * op.src.width;
        op.src.stride = op.map.other.stride = op.dst.stride = 0;
        rows = 1;
    }
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}

ls_status ls_activate(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *up,
                      ls_activation activation, ls_error *err) {
    return map(__func__, queue, y, x, up,
               (ls_map_op){.kind = up ? LS_MAP_GATE : LS_MAP_ACTIVATE, .activation = activation}, err);
}

ls_status ls_add(const ls_queue *queue, const ls_view *y, const ls_view *a, const ls_view *b, ls_error *err) {
    return map(__func__, queue, y, a, b, (ls_map_op){.kind = LS_MAP_ADD}, err);
}

ls_status ls_multiply(const ls_queue *queue, const ls_view *y, const ls_view *a, const ls_view *b, ls_error *err) {
    return map(__func__, queue, y, a, b, (ls_map_op){.kind = LS_MAP_MULTIPLY}, err);
}

ls_status ls_split(const ls_queue *queue, const ls_view *y, const ls_view *x, size_t first, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_op op = {.kind = LS_OP_COPY, .src = ls_call_input(&call, "x", x, LS_ANY_TYPE, LS_ANY_SIZE, &rows)};
    op.dst = ls_call_operand(&call, "y", y, 1U << op.src.type | LS_WRITTEN, rows, LS_ANY_SIZE);
    if (ls_call_require(&call, first <= op.src.width && op.dst.width <= op.src.width - first,
                        "%zu columns from column %zu on do not fit in x's %zu; take fewer", op.dst.width, first,
                        op.src.width))
        op.src = ls_rows_part(op.src, 0, first, op.dst.width);
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}
