#include "plan/runner.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

static size_t buffer_bytes(const ls_graph_buffer *b, size_t rows, size_t outputs) {
    return (b->selected ? outputs : rows) * b->row_bytes;
}

/* Turns an operation's handles into addresses on its device, and allocates the activations that it is first to use. */
static ls_status link_op(ls_runner_device *d, const ls_graph *g, ls_op *op, ls_error *err) {
    ls_operand operands[LS_MAX_OPERANDS];
    for (const ls_operand *o = operands, *end = o + ls_op_operands(op, operands); o < end; o++) {
        const ls_graph_buffer *b = &g->buffers[o->buffer];
        const ls_matrix *weights = &b->loaded[op->device];
        void **own = &d->buffers[o->buffer];
        if (!b->is_weight && !*own)
            LS_TRY(ls_arena_allocate(&d->memory, buffer_bytes(b, d->plan.max_rows, d->plan.max_outputs), own, err));
        const uint8_t *address = (b->is_weight ? weights->data : (const uint8_t *)*own) + o->offset;
        if (weights->rows) memcpy((char *)op + o->field, weights, sizeof *weights); /* in the device's own layout */
        memcpy((char *)op + o->field, &address, sizeof address);
    }
    if (op->kind == LS_OP_ATTENTION)
        op->attention.first_table = (uint32_t)ls_first_table(&d->plan, ls_attention_kind(&op->attention));
    return LS_OK;
}

static ls_status open_device(ls_runner *r, unsigned index, size_t threads, ls_error *err) {
    const ls_graph *g = r->graph;
    ls_runner_device *d = &r->devices[index];
    const ls_target device = d->memory.device = g->devices[index].device;
    d->plan.ops = ls_calloc(g->count, sizeof *d->plan.ops);
    d->buffers = ls_calloc(g->buffer_count, sizeof *d->buffers);
    if (!d->plan.ops || !d->buffers) return ls_out_of_memory(err);

    size_t bytes = 0;
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].users >> index & 1)
            bytes += buffer_bytes(&g->buffers[i], d->plan.max_rows, d->plan.max_outputs);
    char what[64];
    snprintf(what, sizeof what, "a batch of %zu tokens", d->plan.max_rows);
    LS_TRY(ls_target_check_room(device, bytes, what, err));

    for (size_t i = 0; i < g->count; i++) {
        if (g->ops[i].device != index) continue;
        ls_op *op = &d->plan.ops[r->places[i] = d->plan.count++];
        *op = g->ops[i];
        LS_TRY(link_op(d, g, op, err));
    }
    return device.backend->open(device.index, &d->plan, threads, &d->executor, err);
}

ls_status ls_runner_open(ls_runner *r, const ls_graph *graph, const ls_plan *limits, size_t threads, ls_error *err) {
    r->graph = graph;
    r->places = ls_calloc(graph->count, sizeof *r->places);
    r->stale = ls_calloc(graph->buffer_count, sizeof *r->stale);
    if (!r->places || !r->stale) return ls_out_of_memory(err);
    for (unsigned d = 0; d < graph->device_count; d++) {
        r->devices[d].plan = *limits;
        LS_TRY(open_device(r, d, threads, err));
    }
    return LS_OK;
}

void ls_runner_close(ls_runner *r) {
    for (ls_runner_device *d = r->devices; d < r->devices + LS_MAX_DEVICES; d++) {
        if (d->executor) d->memory.device.backend->close(d->executor);
        ls_arena_release(&d->memory);
        ls_free(d->plan.ops);
        ls_free(d->buffers);
    }
    ls_free(r->places);
    ls_free(r->stale);
}

/* A device with the buffer's latest contents. */
static const ls_runner_device *holder(const ls_runner *r, size_t buffer) {
    unsigned d = 0;
    while (r->stale[buffer] >> d & 1 || !r->devices[d].buffers[buffer]) d++;
    return &r->devices[d];
}

/* An operation may write only a part of a buffer, so what it writes is fetched as well as what it reads. */
static ls_status fetch_operands(ls_runner *r, const ls_op *op, const ls_batch *batch, ls_error *err) {
    const ls_runner_device *to = &r->devices[op->device];
    const uint8_t own = (uint8_t)(1U << op->device);
    ls_operand operands[LS_MAX_OPERANDS];
    for (const ls_operand *o = operands, *end = o + ls_op_operands(op, operands); o < end; o++) {
        const size_t bytes = buffer_bytes(&r->graph->buffers[o->buffer], batch->row_count, batch->output_count);
        if (r->stale[o->buffer] & own && bytes) {
            const ls_runner_device *from = holder(r, o->buffer);
            LS_TRY(ls_target_copy(to->memory.device, to->buffers[o->buffer], from->memory.device,
                                  from->buffers[o->buffer], bytes, err));
        }
        r->stale[o->buffer] = (uint8_t)((o->written ? UINT8_MAX : r->stale[o->buffer]) & ~own);
    }
    return LS_OK;
}

ls_status ls_runner_run(ls_runner *r, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    const ls_op *ops = r->graph->ops;
    const bool split = r->graph->device_count > 1;
    for (size_t first = begin, next = split ? begin : end; first < end; first = next) {
        for (; next < end && ops[next].device == ops[first].device; next++)
            LS_TRY(fetch_operands(r, &ops[next], batch, err));
        const ls_runner_device *d = &r->devices[ops[first].device];
        LS_TRY(d->memory.device.backend->run(d->executor, batch, r->places[first], r->places[next - 1] + 1, err));
    }
    return LS_OK;
}

ls_status ls_runner_read(const ls_runner *r, float *out, ls_rows rows, size_t row, ls_error *err) {
    const size_t buffer = ls_operand_buffer(rows.data);
    const ls_runner_device *d = holder(r, buffer);
    rows.data = (char *)d->buffers[buffer] + ls_operand_offset(rows.data);
    return ls_target_read(d->memory.device, out, ls_row_at(rows, row), rows.width * sizeof *out, err);
}
