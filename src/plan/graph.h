/* A model's forward pass as data, with no device in it: operations, the buffers that they use, and its outputs.
 *
 * In a graph, every operand is a buffer's handle and an offset, packed into the place of its pointer, so ls_rows_part
 * works on it as on an address. Placing the graph (placement.h) gives each operation a device, and loading it puts each
 * weight on the devices that read it. A runner (runner.h) then links it: it turns the handles into addresses. */
#ifndef LS_PLAN_GRAPH_H
#define LS_PLAN_GRAPH_H

#include "plan/backend.h"

enum { LS_MAX_DEVICES = 9 /* eight GPUs and the CPU */ };
enum { LS_OFFSET_BITS = 40, LS_MAX_OPERANDS = 12 };

/* An embedder has its vectors in place of logits, and a reranker its scores. */
typedef enum { LS_OUTPUT_LOGITS, LS_OUTPUTS } ls_output;

enum { LS_CHECKPOINT_TOKENS = 512 }; /* a recurrent state is kept at each multiple of this */
enum { LS_WINDOW_SLACK = 128 };      /* tokens kept beyond a window, so that a short step back finds its keys */

/* In a long pass, a GPU may run some of the host's operations. Their matrices are then streamed to it, one at a time.
 */
typedef enum { LS_SHORT_PASS, LS_LONG_PASS, LS_PASS_KINDS } ls_pass_kind;

typedef uint16_t ls_device_mask;
static inline ls_device_mask ls_device_bit(unsigned device) { return (ls_device_mask)(1U << device); }

/* Activations, which each runner has its own of, or else weights. */
typedef struct {
    size_t row_bytes;    /* of activations, for each row of a batch... */
    bool selected;       /* ...or only for those that want outputs */
    size_t filled_bytes; /* of a row, without its padding */
    bool is_weight;
    ls_weight_reader *reader; /* of weights. The graph frees it */

    /* Once it is placed. */
    size_t bytes;                     /* of weights */
    ls_device_mask users;             /* the devices that have a copy */
    const ls_target *streams_to;      /* a GPU, or NULL */
    ls_matrix loaded[LS_MAX_DEVICES]; /* a vector has only `data` */
} ls_graph_buffer;

/* A device's share of a graph. */
typedef struct {
    ls_arena memory; /* with its weights */
    size_t op_count; /* in passes of either kind */
    uint32_t layers, expert_layers;
    size_t weight_bytes, token_bytes; /* all of them, and those that decoding a token reads */
    size_t streamed_bytes;            /* the largest matrix that is streamed to it */
    size_t page_bytes[LS_LAYER_KINDS], state_bytes;
    size_t work_bytes, cache_bytes; /* for the workload that it was placed for */
} ls_graph_device;

/* Starts zeroed. */
typedef struct {
    ls_op *ops;
    size_t count;
    ls_graph_buffer *buffers;
    size_t buffer_count;
    ls_rows outputs[LS_OUTPUTS];

    /* Once it is placed. */
    ls_graph_device devices[LS_MAX_DEVICES]; /* the host is the last. Some may have no share */
    size_t device_count;
    ls_quota *quotas;           /* for each, which all its runners draw on */
    uint8_t *long_pass_devices; /* for each operation, whose own `device` is for short ones */
    size_t long_pass_rows;      /* 0 if there is no difference */
    bool is_split;              /* by layers or experts, and not just by what a device supports */
    uint32_t batch;             /* that suits it */
    size_t tokens;              /* of KV cache that it was placed for */
    uint32_t window;            /* the widest, or 0 */
    size_t weight_bytes, cache_token_bytes, state_bytes; /* over all devices, with each weight counted once */
} ls_graph;

/* *out receives the operand that is the buffer's start. */
ls_status ls_graph_add_buffer(ls_graph *graph, ls_graph_buffer buffer, void **out, ls_error *err);
ls_status ls_graph_add_op(ls_graph *graph, const ls_op *op, ls_error *err);

/* Works out each device's share from the operations' devices, and gives each layer its place in a page or a state. */
void ls_graph_lay_out(ls_graph *graph);

static inline unsigned ls_graph_device_of(const ls_graph *graph, size_t op, ls_pass_kind kind) {
    return kind == LS_LONG_PASS ? graph->long_pass_devices[op] : graph->ops[op].device;
}

/* The matrix that has to be streamed to an operation, or NULL. */
const ls_graph_buffer *ls_graph_streamed(const ls_graph *graph, size_t op, ls_pass_kind kind);

/* Whether it uses the KV cache or the recurrent states. */
static inline bool ls_op_has_store(const ls_op *op) {
    return op->kind == LS_OP_ATTENTION || op->kind == LS_OP_CONVOLVE || op->kind == LS_OP_DELTA;
}

/* Attention with no keys of its own reads those that the last of its kind stored. Returns that one, or else `op`. */
const ls_op *ls_cache_owner(const ls_graph *graph, const ls_op *op);

/* A plan with no operations and no states. A batch of 0 is the graph's own. */
ls_plan ls_graph_limits(const ls_graph *graph, size_t batch, size_t sequences, size_t context_length);

/* The most pages of a kind that one sequence needs at once. */
size_t ls_graph_most_pages(const ls_graph *graph, const ls_plan *limits, ls_layer_kind kind);

/* Loads a placed graph's weights, in the order in which a pass reads them. */
ls_status ls_graph_load(ls_graph *graph, ls_error *err);
void ls_graph_release(ls_graph *graph);

/* The operand that is a buffer's start. */
void *ls_buffer_operand(size_t buffer);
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
