/* A model's forward pass as data, with no device in it: operations, the buffers that they use, and its outputs.
 *
 * In a graph, every operand is a buffer's handle and an offset, packed into the place of its pointer, so ls_rows_part
 * works on it as on an address. Placing the graph gives each operation a device, and loading it puts each weight on the
 * devices that read it. A runner (runner.h) then links it: it turns the handles into addresses. */
#ifndef LS_PLAN_GRAPH_H
#define LS_PLAN_GRAPH_H

#include "plan/backend.h"

enum { LS_MAX_DEVICES = 2 /* the one that was asked for, and the CPU */ };
enum { LS_OFFSET_BITS = 40, LS_MAX_OPERANDS = 12 };

typedef enum { LS_OUTPUT_LOGITS, LS_OUTPUTS } ls_output;

/* Activations, which each runner has its own of, or else weights. */
typedef struct {
    size_t row_bytes; /* of activations, for each row of a batch... */
    bool selected;    /* ...or only for those that want outputs */
    bool is_weight;
    uint8_t users;                    /* once it is placed: a bit for each device whose operations use it */
    ls_weight_reader *reader;         /* of weights. The graph frees it */
    ls_matrix loaded[LS_MAX_DEVICES]; /* a vector has only `data` */
} ls_graph_buffer;

/* Starts zeroed. */
typedef struct {
    ls_op *ops;
    size_t count;
    ls_graph_buffer *buffers;
    size_t buffer_count;
    ls_rows outputs[LS_OUTPUTS];
    size_t state_bytes; /* of all its recurrent layers */

    /* Once it is placed. */
    ls_arena devices[LS_MAX_DEVICES]; /* with their weights */
    size_t device_count;
    size_t weight_bytes;                 /* on the first */
    unsigned cache_device, state_device; /* which have the KV cache and the recurrent states */
    size_t page_bytes[LS_LAYER_KINDS];
    uint32_t window; /* the widest, or 0 */
} ls_graph;

/* *out receives the operand that is the buffer's start. */
ls_status ls_graph_add_buffer(ls_graph *graph, ls_graph_buffer buffer, void **out, ls_error *err);
ls_status ls_graph_add_op(ls_graph *graph, const ls_op *op, ls_error *err);

/* Puts each operation on `device` if that supports it, and otherwise on `fallback`, the CPU. */
void ls_graph_place(ls_graph *graph, ls_target device, ls_target fallback);

/* Loads a placed graph's weights, in the order in which a pass reads them. */
ls_status ls_graph_load(ls_graph *graph, ls_error *err);
void ls_graph_release(ls_graph *graph);

static inline size_t ls_operand_buffer(const void *operand) { return ((uintptr_t)operand >> LS_OFFSET_BITS) - 1; }
static inline size_t ls_operand_offset(const void *operand) {
    return (uintptr_t)operand & (((uintptr_t)1 << LS_OFFSET_BITS) - 1);
}

typedef struct {
    size_t field; /* where it is in the ls_op */
    size_t buffer, offset;
    bool written;
} ls_operand;

/* Lists those of an operation's operands that are present, and returns how many. */
size_t ls_op_operands(const ls_op *op, ls_operand out[LS_MAX_OPERANDS]);

#endif
