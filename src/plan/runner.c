#include "plan/runner.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>

enum { SLOT_ALIGNMENT = 256 };

static size_t buffer_bytes(const ls_graph_buffer *b, const ls_plan *plan) {
    return (b->selected ? plan->max_outputs : plan->max_rows) * b->row_bytes;
}

static bool streams(const ls_graph *g, const ls_plan *limits) {
    return g->long_pass_rows && limits->max_rows >= g->long_pass_rows;
}

/* ---- Sizes ---- */

static size_t executor_bytes(const ls_graph *g, unsigned index, const ls_plan *limits) {
    const ls_target device = g->devices[index].memory.device;
    size_t scratch = 0;
    for (size_t i = 0; i < g->count; i++) {
        const ls_op *op = &g->ops[i];
        if (op->device == index || g->long_pass_devices[i] == index)
            scratch = LS_MAX(scratch, device.backend->scratch_bytes(op, ls_op_most_rows(op, limits), limits));
    }
    return ls_footprint(device, scratch) + ls_footprint(device, ls_table_entries(limits) * sizeof(void *));
}

size_t ls_runner_bytes(const ls_graph *g, unsigned index, const ls_plan *limits) {
    const ls_graph_device *d = &g->devices[index];
    if (!d->op_count) return 0;
    size_t bytes = executor_bytes(g, index, limits);
    for (const ls_graph_buffer *b = g->buffers; b < g->buffers + g->buffer_count; b++)
        if (b->users & ls_device_bit(index)) bytes += ls_footprint(d->memory.device, buffer_bytes(b, limits));
    return bytes + (streams(g, limits) ? ls_footprint(d->memory.device, d->streamed_bytes) : 0);
}

/* ---- Plans ---- */

static ls_status activations(ls_runner_device *d, const ls_graph *g, size_t buffer, void **out, ls_error *err) {
    if (!d->buffers[buffer])
        LS_TRY(ls_arena_allocate(&d->memory, buffer_bytes(&g->buffers[buffer], &d->plan), &d->buffers[buffer], err));
    *out = d->buffers[buffer];
    return LS_OK;
}

/* Appends an operation to a device's plan, with its handles turned into addresses. */
static ls_status link_op(ls_runner *r, size_t i, ls_pass_kind kind, ls_error *err) {
    const ls_graph *g = r->graph;
    const unsigned index = ls_graph_device_of(g, i, kind);
    ls_runner_device *d = &r->devices[index];
    ls_op *op = &d->plan.ops[d->plan.count++];
    *op = g->ops[i];
    ls_operand operands[LS_MAX_OPERANDS];
    for (const ls_operand *o = operands, *end = o + ls_op_operands(op, operands); o < end; o++) {
        const ls_graph_buffer *b = &g->buffers[o->buffer];
        const bool streamed = b == ls_graph_streamed(g, i, kind);
        const ls_matrix *weights = &b->loaded[streamed ? op->device : index];
        void *start = streamed ? d->streamed : (void *)weights->data;
        if (!b->is_weight) LS_TRY(activations(d, g, o->buffer, &start, err));
        const uint8_t *address = (const uint8_t *)start + o->offset;
        if (weights->rows) memcpy((char *)op + o->field, weights, sizeof *weights); /* in the device's own layout */
        memcpy((char *)op + o->field, &address, sizeof address);
    }
    if (op->kind == LS_OP_ATTENTION)
        op->attention.first_table = (uint32_t)ls_first_table(&d->plan, ls_attention_kind(&op->attention));
    return LS_OK;
}

/* Appends a GPU's copy to or from its mailbox, which has no address yet: see point_at_mailbox. */
static ls_status link_copy(ls_runner *r, unsigned index, const ls_handoff *h, bool sends, ls_error *err) {
    ls_runner_device *d = &r->devices[index];
    if (d->memory.device.backend->on_host) return LS_OK;
    const ls_graph_buffer *b = &r->graph->buffers[h->buffer];
    if (!d->slots[h->buffer]) {
        d->slots[h->buffer] = 1 + d->mailbox_bytes;
        d->mailbox_bytes += LS_ROUND_UP(buffer_bytes(b, &d->plan), SLOT_ALIGNMENT);
    }
    const ls_rows shape = {.width = b->row_bytes / sizeof(float), .stride = b->row_bytes / sizeof(float)};
    ls_op *op = &d->plan.ops[d->plan.count++];
    *op = (ls_op){LS_OP_COPY, "hand-off", h->selected, .dst = shape, .src = shape};
    return activations(d, r->graph, h->buffer, sends ? &op->src.data : &op->dst.data, err);
}

static void point_at_mailbox(ls_runner_device *d, ls_op *copy) {
    ls_rows *open = copy->src.data ? &copy->dst : &copy->src;
    if (open->data) return;
    size_t buffer = 0;
    while (d->buffers[buffer] != (copy->src.data ? copy->src.data : copy->dst.data)) buffer++;
    open->data = (char *)d->mailbox.address + d->slots[buffer] - 1;
}

static ls_status link_step(ls_runner *r, ls_pass_kind kind, size_t number, ls_error *err) {
    const ls_schedule *s = &r->schedules[kind];
    ls_step *step = &s->steps[number];
    const ls_plan *plan = &r->devices[step->device].plan;
    step->plan_begin = plan->count;
    for (size_t i = step->first_handoff; i < s->handoff_count && s->handoffs[i].to == number; i++)
        LS_TRY(link_copy(r, step->device, &s->handoffs[i], false, err));
    step->plan_first = plan->count;
    for (size_t i = step->first; i < step->end; i++) LS_TRY(link_op(r, i, kind, err));
    for (size_t i = step->first_handoff; i < s->handoff_count; i++)
        if (s->handoffs[i].from == number) LS_TRY(link_copy(r, step->device, &s->handoffs[i], true, err));
    step->plan_end = plan->count;
    return LS_OK;
}

static ls_status prepare_device(ls_runner *r, unsigned index, const ls_plan *limits, ls_error *err) {
    const ls_graph *g = r->graph;
    ls_runner_device *d = &r->devices[index];
    d->plan = *limits;
    d->memory = (ls_arena){g->devices[index].memory.device, .quota = &g->quotas[index]};
    if (!g->devices[index].op_count) return LS_OK;
    size_t most_ops = 0;
    for (const ls_schedule *s = r->schedules; s < r->schedules + LS_PASS_KINDS && s->steps; s++)
        most_ops += g->count + s->handoff_count;
    d->plan.ops = ls_calloc(most_ops, sizeof *d->plan.ops);
    d->buffers = ls_calloc(g->buffer_count, sizeof *d->buffers);
    d->slots = ls_calloc(g->buffer_count, sizeof *d->slots);
    if (!d->plan.ops || !d->buffers || !d->slots) return ls_out_of_memory(err);

    char what[64];
    snprintf(what, sizeof what, "a batch of %zu tokens", limits->max_rows);
    LS_TRY(ls_arena_check_room(&d->memory, ls_runner_bytes(g, index, limits), what, err));
    const size_t scratch = executor_bytes(g, index, limits), streamed = g->devices[index].streamed_bytes;
    LS_TRY(ls_quota_take(d->memory.quota, scratch, what, err));
    d->scratch_bytes = scratch;
    return streamed && ls_runner_streams(r) ? ls_arena_allocate(&d->memory, streamed, &d->streamed, err) : LS_OK;
}

static ls_status start_device(ls_runner_device *d, size_t threads, ls_error *err) {
    const ls_target device = d->memory.device;
    if (!d->plan.count) return LS_OK;
    LS_TRY(device.backend->open(device.index, &d->plan, threads, &d->executor, err));
    if (!d->mailbox_bytes) return LS_OK;
    LS_TRY(device.backend->open_mailbox(d->executor, d->mailbox_bytes, &d->mailbox, err));
    for (ls_op *op = d->plan.ops; op < d->plan.ops + d->plan.count; op++)
        if (op->kind == LS_OP_COPY) point_at_mailbox(d, op);
    return LS_OK;
}

ls_status ls_runner_open(ls_runner *r, const ls_graph *g, const ls_plan *limits, size_t threads, ls_error *err) {
    r->graph = g;
    LS_TRY(ls_schedule_make(&r->schedules[LS_SHORT_PASS], g, LS_SHORT_PASS, err));
    if (streams(g, limits)) LS_TRY(ls_schedule_make(&r->schedules[LS_LONG_PASS], g, LS_LONG_PASS, err));
    for (unsigned d = 0; d < g->device_count; d++) LS_TRY(prepare_device(r, d, limits, err));
    for (ls_pass_kind kind = 0; kind < LS_PASS_KINDS; kind++)
        for (size_t step = 0; step < r->schedules[kind].step_count; step++) LS_TRY(link_step(r, kind, step, err));
    for (unsigned d = 0; d < g->device_count; d++) LS_TRY(start_device(&r->devices[d], threads, err));
    return LS_OK;
}

void ls_runner_close(ls_runner *r) {
    for (ls_runner_device *d = r->devices; d < r->devices + LS_MAX_DEVICES; d++) {
        if (d->executor) d->memory.device.backend->close(d->executor);
        ls_quota_return(d->memory.quota, d->scratch_bytes);
        ls_arena_release(&d->memory);
        ls_free(d->plan.ops);
        ls_free(d->buffers);
        ls_free(d->slots);
    }
    for (ls_pass_kind kind = 0; kind < LS_PASS_KINDS; kind++) ls_schedule_release(&r->schedules[kind]);
}

/* ---- A pass ---- */

/* Where the host finds what a device sends, and leaves what it is to receive. */
static void *host_side(const ls_runner_device *d, size_t buffer) {
    return d->slots[buffer] ? (char *)d->mailbox.data + d->slots[buffer] - 1 : d->buffers[buffer];
}

static ls_status deliver(const ls_runner *r, const ls_step *step, const ls_batch *batch, ls_error *err) {
    const ls_schedule *s = &r->schedules[r->kind];
    const ls_runner_device *d = &r->devices[step->device];
    for (size_t i = step->first_handoff; i < s->handoff_count && &s->steps[s->handoffs[i].to] == step; i++) {
        const ls_handoff *h = &s->handoffs[i];
        memcpy(host_side(d, h->buffer), host_side(&r->devices[s->steps[h->from].device], h->buffer),
               (h->selected ? batch->output_count : batch->row_count) * r->graph->buffers[h->buffer].row_bytes);
    }
    const ls_graph_buffer *weights = ls_graph_streamed(r->graph, step->first, r->kind);
    if (!weights) return LS_OK;
    const ls_matrix *from = &weights->loaded[r->graph->ops[step->first].device];
    return d->memory.device.backend->stream(d->executor, d->streamed, from, weights->bytes, err);
}

ls_status ls_runner_run(ls_runner *r, const ls_batch *batch, size_t begin, size_t end, ls_error *err) {
    r->kind = ls_runner_streams(r) && batch->row_count >= r->graph->long_pass_rows ? LS_LONG_PASS : LS_SHORT_PASS;
    r->end = end;
    const ls_schedule *s = &r->schedules[r->kind];
    for (const ls_step *step = s->steps; step < s->steps + s->step_count && step->first < end; step++) {
        if (step->end <= begin) continue;
        const bool opens = begin <= step->first, closes = end >= step->end;
        if (opens) LS_TRY(deliver(r, step, batch, err));
        const ls_runner_device *d = &r->devices[step->device];
        LS_TRY(d->memory.device.backend->run(d->executor, batch,
                                             opens ? step->plan_begin : step->plan_first + begin - step->first,
                                             closes ? step->plan_end : step->plan_first + end - step->first, err));
    }
    return LS_OK;
}

ls_status ls_runner_read(const ls_runner *r, float *out, ls_rows rows, size_t row, ls_error *err) {
    const size_t buffer = ls_operand_buffer(rows.data);
    size_t writer = r->end - 1;
    while (ls_operand_buffer(r->graph->ops[writer].dst.data) != buffer) writer--;
    const ls_runner_device *d = &r->devices[ls_graph_device_of(r->graph, writer, r->kind)];
    rows.data = (char *)d->buffers[buffer] + ls_operand_offset(rows.data);
    return ls_target_read(d->memory.device, out, ls_row_at(rows, row), rows.width * sizeof *out, err);
}
