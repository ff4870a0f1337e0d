#include "engine/outputs.h"

#include "base/memory.h"
#include "kernels/device.h"

/* The last operation samples from the logits, so its device has them. */
static ls_view find_logits(const ls_context *c, ls_target *device) {
    const ls_graph *graph = &c->model->graph;
    const ls_runner_device *d = &c->runner.devices[ls_graph_device_of(graph, graph->count - 1, c->runner.kind)];
    const ls_rows rows = graph->outputs[LS_OUTPUT_LOGITS];
    const ls_buffer buffer = {d->buffers[ls_operand_buffer(rows.data)], ls_operand_offset(rows.data)};
    *device = d->memory.device;
    return (ls_view){buffer, c->batch.output_count, rows.width, rows.stride, LS_F32, LS_ROW_MAJOR};
}

static ls_buffer place_of(ls_view logits, size_t row, size_t column) {
    return (ls_buffer){logits.buffer.memory, logits.buffer.offset + (row * logits.stride + column) * sizeof(float)};
}

/* Adjacent rows go together. */
ls_status ls_outputs_copy(const ls_context *c, ls_error *err) {
    ls_target device;
    const ls_view logits = find_logits(c, &device);
    if (!ls_share_memory(device, ls_device_target(c->logits_queue->device)))
        return ls_fail(err, LS_ERR_ARGUMENT, "the model's logits are not on %s; give a queue of their device",
                       ls_device_name(c->logits_queue->device));
    const ls_destination *to = c->destinations;
    for (size_t first = 0, end = 1; first < logits.rows; first = end++) {
        if (!to[first].logits) continue;
        while (end < logits.rows && to[end].logits == to[end - 1].logits + logits.columns) end++;
        const ls_view x = {place_of(logits, first, 0),
                           end - first,
                           logits.columns,
                           logits.stride,
                           LS_F32,
                           LS_ROW_MAJOR},
                      y = ls_view_of(to[first].logits, LS_F32, x.rows, x.columns);
        LS_TRY(ls_split(c->logits_queue, &y, &x, 0, err));
    }
    return ls_wait(c->logits_queue, err);
}

/* The scratch memory serves the log-softmax, and then gathers its results for one copy to the host. */
static ls_status open_scoring(ls_context *c, size_t columns, ls_error *err) {
    ls_queue *q = &c->scoring_queue;
    const size_t rows = c->plan.max_outputs;
    if (!q->device) LS_TRY(ls_device_open(c->model->info.device, 1, &q->device, err));
    q->scratch_bytes = LS_MAX(ls_row_scratch_bytes(q->device, rows, columns), rows * sizeof(float));
    if (!q->scratch.memory) LS_TRY(ls_buffer_allocate(q->device, q->scratch_bytes, &q->scratch, err));
    return (c->scores = ls_calloc(rows, sizeof *c->scores)) ? LS_OK : ls_out_of_memory(err);
}

ls_status ls_outputs_score(ls_context *c, ls_error *err) {
    const ls_destination *to = c->destinations;
    bool any = false;
    for (size_t i = 0; i < c->batch.output_count; i++) any |= to[i].logprob != NULL;
    if (!any) return LS_OK;
    ls_target device;
    const ls_view logits = find_logits(c, &device);
    const ls_queue *q = &c->scoring_queue;
    if (!c->scores) LS_TRY(open_scoring(c, logits.columns, err));
    LS_TRY(ls_log_softmax(q, &logits, &logits, 1, err));
    for (size_t i = 0; i < logits.rows; i++)
        if (to[i].logprob)
            LS_TRY(ls_copy(q, (ls_buffer){q->scratch.memory, i * sizeof(float)},
                           place_of(logits, i, (size_t)*to[i].token), sizeof(float), err));
    LS_TRY(ls_download(q, c->scores, q->scratch, logits.rows * sizeof(float), err));
    for (size_t i = 0; i < logits.rows; i++)
        if (to[i].logprob) *to[i].logprob = c->scores[i];
    return LS_OK;
}
