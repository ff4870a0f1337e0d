#include "plan/graph.h"

#include "base/error.h"
#include "base/memory.h"

ls_status ls_graph_add_buffer(ls_graph *g, ls_graph_buffer buffer, void **out, ls_error *err) {
    ls_graph_buffer *buffers = ls_realloc(g->buffers, g->buffer_count + 1, sizeof *buffers);
    if (!buffers) {
        ls_free(buffer.reader);
        return ls_out_of_memory(err);
    }
    g->buffers = buffers;
    buffers[g->buffer_count++] = buffer;
    const uintptr_t operand = (uintptr_t)g->buffer_count << LS_OFFSET_BITS; /* handles start at 1: NULL is absent */
    memcpy(out, &operand, sizeof *out);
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

/* Operations that share the KV cache, or the states, stay together. Returns where that store's device is kept. */
static unsigned *store_of(ls_graph *g, const ls_op *op) {
    if (op->kind == LS_OP_ATTENTION) return &g->cache_device;
    return op->kind == LS_OP_CONVOLVE || op->kind == LS_OP_DELTA ? &g->state_device : NULL;
}

void ls_graph_place(ls_graph *g, ls_target device, ls_target fallback) {
    enum { FALLBACK = 1 };
    g->devices[0].device = device;
    g->devices[FALLBACK].device = fallback;
    g->device_count = 1;
    for (ls_op *op = g->ops; op < g->ops + g->count; op++) {
        if (device.backend->supports(op)) continue;
        *(store_of(g, op) ? store_of(g, op) : &op->device) = FALLBACK;
        g->device_count = FALLBACK + 1;
    }
    for (ls_op *op = g->ops; op < g->ops + g->count; op++) {
        if (store_of(g, op)) op->device = *store_of(g, op);
        ls_operand operands[LS_MAX_OPERANDS];
        for (size_t i = ls_op_operands(op, operands); i-- > 0;)
            g->buffers[operands[i].buffer].users |= 1U << op->device;
        if (op->kind != LS_OP_ATTENTION) continue;
        ls_attention_op *a = &op->attention;
        a->cache_offset = g->page_bytes[ls_attention_kind(a)];
        g->page_bytes[ls_attention_kind(a)] +=
            a->kv_heads * g->devices[op->device].device.backend->chunk_bytes(a->head_size);
        g->window = LS_MAX(g->window, a->window);
    }
    for (size_t i = 0; i < g->buffer_count; i++)
        if (g->buffers[i].is_weight && g->buffers[i].users & 1) g->weight_bytes += g->buffers[i].reader->bytes;
}

static ls_status load_operands(ls_graph *g, const ls_op *op, ls_error *err) {
    ls_arena *memory = &g->devices[op->device];
    ls_operand operands[LS_MAX_OPERANDS];
    for (size_t i = 0, count = ls_op_operands(op, operands); i < count; i++) {
        ls_graph_buffer *b = &g->buffers[operands[i].buffer];
        if (!b->is_weight || b->loaded[op->device].data) continue;
        ls_pack_fn *pack = b->reader->matrix.rows ? memory->device.backend->pack : ls_pack_unchanged;
        LS_TRY(pack(memory, b->reader, &b->loaded[op->device], err));
    }
    return LS_OK;
}

static void free_readers(ls_graph *g) {
    for (ls_graph_buffer *b = g->buffers; b && b < g->buffers + g->buffer_count; b++) {
        ls_free(b->reader);
        b->reader = NULL;
    }
}

ls_status ls_graph_load(ls_graph *g, ls_error *err) {
    LS_TRY(ls_target_check_room(g->devices[0].device, g->weight_bytes, "the model", err)); /* loading takes time */
    for (size_t i = 0; i < g->count; i++) LS_TRY(load_operands(g, &g->ops[i], err));
    free_readers(g);
    return LS_OK;
}

void ls_graph_release(ls_graph *g) {
    for (size_t d = 0; d < g->device_count; d++) ls_arena_release(&g->devices[d]);
    free_readers(g);
    ls_free(g->buffers);
    ls_free(g->ops);
}
