/* The sampling softmax, and sampling tokens. */
#include "base/memory.h"
#include "kernels/call.h"

size_t ls_sampling_scratch_bytes(const ls_device *device, size_t rows, size_t columns) {
    return ls_scratch_bytes(device, &(ls_op){.kind = LS_OP_SAMPLE, .src.width = LS_MAX(columns, 1)}, rows);
}

static ls_op sample_op(ls_call *call, const ls_view *logits, const ls_sampling *given, size_t *rows) {
    ls_op op = {.kind = LS_OP_SAMPLE, .src = ls_call_input(call, "logits", logits, LS_FLOATS, LS_ANY_SIZE, rows)};
    ls_call_require(call, op.src.width <= INT32_MAX && *rows <= INT32_MAX,
                    "logits is %zu x %zu; use at most 2^31 - 1 each way", *rows, op.src.width);
    ls_sampling sampling;
    if (call->status == LS_OK) call->status = ls_sampling_read(&sampling, given, call->err);
    if (call->status == LS_OK)
        op.sample = (ls_sample_op){
            .settings = ls_sampling_args(&sampling, 0), .seed = sampling.seed, .choice = sampling.choice};
    return op;
}

ls_status ls_sampling_softmax(const ls_queue *queue, const ls_view *weights, const ls_view *block_sums,
                              const ls_view *argmax, const ls_view *logits, float temperature, ls_error *err) {
    const unsigned output = LS_WRITTEN | LS_OPTIONAL;
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, true, err);
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    sampling.temperature = temperature;
    ls_op op = sample_op(&call, logits, &sampling, &rows);
    const size_t blocks = LS_CEIL_DIV(op.src.width, LS_SAMPLING_BLOCK);
    op.sample.greedy = true;
    op.sample.probabilities = ls_call_operand(&call, "weights", weights, LS_FLOATS | output, rows, op.src.width);
    op.sample.sums = ls_call_operand(&call, "block_sums", block_sums, LS_SCALES | output, rows, blocks);
    op.dst = ls_call_operand(&call, "argmax", argmax, LS_INTEGERS | output, rows, 1);
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}

ls_status ls_sample(const ls_queue *queue, const ls_view *tokens, const ls_view *logits, const ls_sampling *sampling,
                    uint32_t position, const ls_view *positions, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_op op = sample_op(&call, logits, sampling, &rows);
    op.sample.position = position;
    op.sample.positions = ls_call_operand(&call, "positions", positions, LS_INTEGERS | LS_OPTIONAL, rows, 1);
    op.dst = ls_call_operand(&call, "tokens", tokens, LS_INTEGERS | LS_WRITTEN, rows, 1);
    ls_call_submit(&call, &op, rows);
    return ls_call_end(&call);
}

/* ---- With settings for each row. Those go to the device a batch at a time ---- */

enum { BATCH_ROWS = 256 };

size_t ls_sample_each_scratch_bytes(const ls_device *device, size_t rows, size_t columns) {
    return ls_sampling_scratch_bytes(device, LS_MIN(rows, BATCH_ROWS), columns) + BATCH_ROWS * sizeof(ls_sample_args) +
           LS_SCRATCH_ALIGNMENT;
}

/* The caller's array has the caller's idea of the struct's size. */
static ls_sampling sampling_at(ls_call *call, const ls_sampling *samplings, size_t row) {
    ls_sampling sampling = {0};
    if (call->status == LS_OK)
        call->status =
            ls_sampling_read(&sampling, (const void *)((const char *)samplings + row * samplings->size), call->err);
    return sampling;
}

static void sample_batch(ls_call *call, ls_op op, const ls_sampling *samplings, const uint32_t *positions, size_t first,
                         size_t count) {
    ls_sample_args each[BATCH_ROWS];
    for (uint32_t r = 0; r < count; r++) {
        const ls_sampling sampling = sampling_at(call, samplings, first + r);
        each[r] = ls_sampling_args(&sampling, positions ? positions[first + r] : 0);
        each[r].output = r;
        op.sample.settings.temperature = fmaxf(op.sample.settings.temperature, sampling.temperature);
        op.sample.settings.top_k |= ls_sample_has_cuts(&each[r]);
    }
    op.src = ls_rows_part(op.src, first, 0, op.src.width);
    op.dst = ls_rows_part(op.dst, first, 0, 1);
    call->status =
        ls_upload(call->queue, (ls_buffer){(void *)op.sample.each, 0}, each, count * sizeof *each, call->err);
    ls_call_submit(call, &op, count);
}

ls_status ls_sample_each(const ls_queue *queue, const ls_view *tokens, const ls_view *logits,
                         const ls_sampling *samplings, const uint32_t *positions, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, false, err);
    ls_op op = sample_op(&call, logits, NULL, &rows);
    op.dst = ls_call_operand(&call, "tokens", tokens, LS_INTEGERS | LS_WRITTEN, rows, 1);
    if (!rows || !ls_call_require(&call, samplings, "samplings is NULL; give one for each row") || !samplings)
        return ls_call_end(&call);
    for (size_t r = 0; r < rows; r++) (void)sampling_at(&call, samplings, r);
    if (ls_call_require_scratch(&call, ls_sample_each_scratch_bytes(queue->device, rows, op.src.width)))
        op.sample.each = ls_call_take_scratch(&call, BATCH_ROWS * sizeof(ls_sample_args), LS_SCRATCH_ALIGNMENT);
    for (size_t first = 0; first < rows && call.status == LS_OK; first += BATCH_ROWS)
        sample_batch(&call, op, samplings, positions, first, LS_MIN(BATCH_ROWS, rows - first));
    return ls_call_end(&call);
}
