#include "plan/graph.h"

#include "base/error.h"
#include "base/memory.h"

void *ls_buffer_operand(size_t buffer) {
    const uintptr_t bits = (uintptr_t)(buffer + 1) << LS_OFFSET_BITS; /* handles start at 1: NULL is absent */
    void *operand;
    memcpy(&operand, &bits, sizeof operand);
    return operand;
}

ls_status ls_graph_add_buffer(ls_graph *g, ls_graph_buffer buffer, void **out, ls_error *err) {
    ls_graph_buffer *buffers = ls_realloc(g->buffers, g->buffer_count + 1, sizeof *buffers);
    if (!buffers) {
        ls_free(buffer.reader);
        return ls_out_of_memory(err);
    }
    g->buffers = buffers;
    *out = ls_buffer_operand(g->buffer_count);
    buffers[g->buffer_count++] = buffer;
    return LS_OK;
}

ls_status ls_graph_add_op(ls_graph *g, const ls_op *op, ls_error *err) {
    ls_op *ops = ls_realloc(g->ops, g->count + 1, sizeof *ops);
    if (!ops) return ls_out_of_memory(err);
    g->ops = ops;
    ops[g->count++] = *op;
    return LS_OK;
}

size_t ls_op_operands(const ls_op *op, ls_operand out[LS_MAX_OPERANDS]) {
#define READS(member) {offsetof(ls_op, member), .written = false},
#define WRITES(member) {offsetof(ls_op, member), .written = true},
#define ROW(kind, name, operands) [kind] = {READS(src) operands WRITES(dst)},
    static const ls_operand fields[LS_OP_KINDS][LS_MAX_OPERANDS] = {LS_EACH_OP(ROW)};
    size_t count = 0;
    for (const ls_operand *f = fields[op->kind]; f < fields[op->kind] + LS_MAX_OPERANDS && f->field; f++) {
        const void *operand;
        memcpy(&operand, (const char *)op + f->field, sizeof operand);
        if (operand)
            out[count++] = (ls_operand){f->field, ls_operand_buffer(operand), ls_operand_offset(operand), f->written};
    }
    return count;
}

const ls_graph_buffer *ls_graph_streamed(const ls_graph *g, size_t i, ls_pass_kind kind) {
    const ls_op *op = &g->ops[i];
    const bool streamed = op->kind == LS_OP_MATMUL && ls_graph_device_of(g, i, kind) != op->device;
    return streamed ? &g->buffers[ls_operand_buffer(op->matmul.weights.data)] : NULL;
}

/* ---- Shares ---- */

const ls_op *ls_cache_owner(const ls_graph *g, const ls_op *op) {
    for (size_t i = (size_t)(op - g->ops) + 1; op->kind == LS_OP_ATTENTION && i-- > 0;) {
        const ls_op *other = &g->ops[i];
        if (other->kind == LS_OP_ATTENTION && other->attention.keys.data &&
            ls_attention_kind(&other->attention) == ls_attention_kind(&op->attention))
            return other;
    }
    return op;
}

static void place_store(ls_graph *g, ls_op *op) {
    ls_graph_device *d = &g->devices[op->device];
    if (ls_cache_owner(g, op) != op) {
        op->attention.cache_offset = ls_cache_owner(g, op)->attention.cache_offset;
        return;
    }
    if (op->kind == LS_OP_ATTENTION) {
        ls_attention_op *a = &op->attention;
        const size_t bytes = a->kv_heads * d->memory.device.backend->chunk_bytes(a->head_size);
        a->cache_offset = d->page_bytes[ls_attention_kind(a)];
        d->page_bytes[ls_attention_kind(a)] += bytes;
        g->cache_token_bytes += bytes;
        g->window = LS_MAX(g->window, a->window);
        return;
    }
    op->delta.state_offset = d->state_bytes / sizeof(float);
    const size_t bytes = op->kind == LS_OP_DELTA ? ls_delta_state_floats(op->delta.heads) * sizeof(float) : 0;
    d->state_bytes += bytes;
    g->state_bytes += bytes;
}

static void note_operands(ls_graph *g, size_t i, ls_pass_kind kind) {
    const ls_op *op = &g->ops[i];
    const unsigned index = ls_graph_device_of(g, i, kind);
    ls_graph_device *d = &g->devices[index];
    d->op_count++;
    if (index != op->device) g->long_pass_rows = LS_MAX(g->long_pass_rows, d->memory.device.backend->streams_from);
    const ls_graph_buffer *streamed = ls_graph_streamed(g, i, kind);
    ls_operand operands[LS_MAX_OPERANDS];
    for (size_t o = ls_op_operands(op, operands); o-- > 0;) {
        ls_graph_buffer *b = &g->buffers[operands[o].buffer];
        if (streamed && b == streamed) {
            b->streams_to = &d->memory.device;
            d->streamed_bytes = LS_MAX(d->streamed_bytes, b->bytes);
            continue;
        }
        if (!b->users) g->weight_bytes += b->bytes;
        if (!(b->users & ls_device_bit(index))) d->weight_bytes += ls_footprint(d->memory.device, b->bytes);
        b->users |= ls_device_bit(index);
    }
}

static size_t matrix_bytes_per_token(const ls_graph *g, const ls_op *op) {
    if (op->kind != LS_OP_MATMUL) return 0;
    const size_t bytes = g->buffers[ls_operand_buffer(op->matmul.weights.data)].bytes;
    return op->matmul.experts.routes ? bytes / op->matmul.experts.count * ls_op_slots(op) : bytes;
}

void ls_graph_lay_out(ls_graph *g) {
    g->long_pass_rows = g->weight_bytes = g->cache_token_bytes = g->state_bytes = 0;
    for (ls_graph_device *d = g->devices; d < g->devices + g->device_count; d++)
        *d = (ls_graph_device){d->memory, .layers = d->layers, .expert_layers = d->expert_layers};
    for (ls_graph_buffer *b = g->buffers; b < g->buffers + g->buffer_count; b++) {
        b->bytes = b->is_weight ? b->reader->bytes : 0;
        b->users = 0;
        b->streams_to = NULL;
    }
    for (size_t i = 0; i < g->count; i++) {
        ls_op *op = &g->ops[i];
        if (ls_op_has_store(op)) place_store(g, op);
        g->devices[op->device].token_bytes += matrix_bytes_per_token(g, op);
        note_operands(g, i, LS_SHORT_PASS);
        if (g->long_pass_devices[i] != op->device) note_operands(g, i, LS_LONG_PASS);
    }
    g->cache_token_bytes /= LS_CHUNK;
}

ls_plan ls_graph_limits(const ls_graph *g, size_t batch, size_t sequences, size_t context_length) {
    enum { USUAL_OUTPUTS = 512 }; /* a row of logits can be larger than all of a token's other buffers together */
    const size_t rows = LS_MIN(batch ? batch : g->batch, context_length * sequences);
    return (ls_plan){.max_rows = rows,
                     .sequences = sequences,
                     .max_pages = LS_CEIL_DIV(context_length, LS_CHUNK),
                     .max_outputs = batch ? rows : LS_MIN(USUAL_OUTPUTS, rows)};
}

/* A pass stores all its keys before it attends, and neither end of what it touches need be on a page's edge. */
size_t ls_graph_most_pages(const ls_graph *g, const ls_plan *limits, ls_layer_kind kind) {
    const size_t near = LS_CEIL_DIV(g->window + LS_WINDOW_SLACK + limits->max_rows, LS_CHUNK) + 1;
    return kind == LS_FULL_LAYERS ? limits->max_pages : LS_MIN(near, limits->max_pages);
}

/* ---- Weights ---- */

static ls_memory host_copy(const ls_graph *g, const ls_graph_buffer *b) {
    return (ls_memory){(void *)b->loaded[g->device_count - 1].data, b->bytes};
}

static void set_pinned(const ls_graph *g, const ls_graph_buffer *b, bool pinned) {
    const ls_target *gpu = b->streams_to;
    if (gpu && gpu->backend->pin && host_copy(g, b).data) gpu->backend->pin(gpu->index, host_copy(g, b), pinned);
}

/* A matrix that streams has pages of its own, to be pinned, and keeps the common layout. */
static ls_status load_weights(ls_graph *g, ls_graph_buffer *b, unsigned device, ls_error *err) {
    if (!b->is_weight || !(b->users & ls_device_bit(device)) || b->loaded[device].data) return LS_OK;
    ls_arena *memory = &g->devices[device].memory;
    const bool streams = b->streams_to && device + 1 == g->device_count;
    ls_pack_fn *pack = b->reader->matrix.rows && !streams ? memory->device.backend->pack : ls_pack_unchanged;
    LS_TRY(pack(memory, b->reader, &b->loaded[device], err));
    if (streams) set_pinned(g, b, true);
    return LS_OK;
}

static ls_status load_operands(ls_graph *g, size_t op, ls_error *err) {
    ls_operand operands[LS_MAX_OPERANDS];
    for (size_t i = 0, count = ls_op_operands(&g->ops[op], operands); i < count; i++)
        for (ls_pass_kind kind = 0; kind < LS_PASS_KINDS; kind++)
            LS_TRY(load_weights(g, &g->buffers[operands[i].buffer], ls_graph_device_of(g, op, kind), err));
    return LS_OK;
}

static void free_readers(ls_graph *g) {
    for (ls_graph_buffer *b = g->buffers; b && b < g->buffers + g->buffer_count; b++) {
        ls_free(b->reader);
        b->reader = NULL;
    }
}

ls_status ls_graph_load(ls_graph *g, ls_error *err) {
    for (const ls_graph_device *d = g->devices; d < g->devices + g->device_count; d++) /* loading takes time */
        if (d->weight_bytes) LS_TRY(ls_target_check_room(d->memory.device, d->weight_bytes, "the model", err));
    for (size_t i = 0; i < g->count; i++) LS_TRY(load_operands(g, i, err));
    free_readers(g);
    return LS_OK;
}

void ls_graph_release(ls_graph *g) {
    for (size_t i = 0; i < g->buffer_count; i++) set_pinned(g, &g->buffers[i], false);
    for (size_t d = 0; d < g->device_count; d++) ls_arena_release(&g->devices[d].memory);
    ls_free(g->quotas);
    ls_free(g->long_pass_devices);
    free_readers(g);
    ls_free(g->buffers);
    ls_free(g->ops);
}
