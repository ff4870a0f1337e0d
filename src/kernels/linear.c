/* A matmul by plain floats, which are packed into scratch memory on the way. */
#include "base/error.h"
#include "base/memory.h"
#include "kernels/call.h"
#include "quant/pack.h"

enum { PACKED_ALIGNMENT = 256 };

static ls_matrix packed_shape(const ls_view *weights) {
    return ls_matrix_shape(weights->type == LS_F32 ? LS_LAYOUT_F32 : LS_LAYOUT_GRID, weights->rows, weights->columns);
}

static size_t packed_room(const ls_matrix *matrix) { return ls_matrix_bytes(matrix) + PACKED_ALIGNMENT; }

static bool has_sound_sizes(const ls_view *w) {
    return w && w->rows && w->rows <= LS_MAX_SIDE && w->columns && w->columns <= LS_MAX_SIDE;
}

size_t ls_linear_scratch_bytes(const ls_device *device, const ls_view *weights, size_t tokens) {
    if (!device || !has_sound_sizes(weights) || !tokens) return 0;
    const ls_op op = {.kind = LS_OP_MATMUL, .matmul.weights = packed_shape(weights)};
    return packed_room(&op.matmul.weights) + ls_scratch_bytes(device, &op, tokens);
}

static ls_status pack_on_host(const ls_device *device, const ls_matrix *to, ls_rows from, ls_error *err) {
    const ls_format *formats[] = {[LS_F32] = &ls_format_f32, [LS_F16] = &ls_format_f16, [LS_BF16] = &ls_format_bf16};
    const ls_tensor tensor = {"weights", formats[from.type], to->rows, to->columns, from.data, .scale = 1};
    const size_t threads = device->threads ? device->threads : ls_default_threads();
    ls_pool *pool;
    ls_status status = ls_pool_open(LS_MIN(threads, ls_matrix_strips(to)), &pool, err);
    memset((void *)to->data, 0, ls_matrix_bytes(to));
    if (status == LS_OK) status = ls_pack((uint8_t *)to->data, &(ls_packing){{&tensor}, .count = 1}, pool, err);
    ls_pool_close(pool);
    return status;
}

static ls_status pack(const ls_queue *queue, const ls_matrix *to, ls_rows from, ls_error *err) {
    const ls_target target = queue->device->memory.device;
    if (target.backend->on_host) return pack_on_host(queue->device, to, from, err);
    if (!target.backend->pack_floats)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "the %s back end lacks ls_linear; use ls_weights_open and ls_matmul",
                       target.backend->name);
    return target.backend->pack_floats(target.index, queue->stream, to,
                                       &(ls_float_parts){{from}, {to->rows}, .count = 1}, err);
}

ls_status ls_linear(const ls_queue *queue, const ls_view *y, const ls_view *weights, const ls_view *x, ls_error *err) {
    ls_call call;
    size_t outputs, tokens;
    ls_call_begin(&call, __func__, queue, false, err);
    const ls_rows plain = ls_call_input(&call, "weights", weights, LS_FLOATS, LS_ANY_SIZE, &outputs);
    if (!ls_call_require(&call, has_sound_sizes(weights) && (outputs == 1 || plain.stride == plain.width),
                         "the weights are out of range or have gaps; use 1 to 2^22 each way, with no stride"))
        return ls_call_end(&call);
    ls_op op = {.kind = LS_OP_MATMUL, .matmul.weights = packed_shape(weights)};
    op.src = ls_call_input(&call, "x", x, LS_FLOATS, plain.width, &tokens);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, tokens, outputs);
    ls_call_require(&call, tokens <= INT32_MAX, "%zu tokens are too many; use at most 2^31 - 1", tokens);
    if (!tokens || !ls_call_require_scratch(&call, ls_linear_scratch_bytes(queue->device, weights, tokens)))
        return ls_call_end(&call);
    op.matmul.weights.data = ls_call_take_scratch(&call, ls_matrix_bytes(&op.matmul.weights), PACKED_ALIGNMENT);
    call.status = pack(queue, &op.matmul.weights, plain, err);
    ls_call_submit(&call, &op, tokens);
    return ls_call_end(&call);
}
