/* A forward pass as data: a list of operations over a batch of (sequence, position, token) rows.
 *
 * A model writes the list once and any back end runs it, for a prompt, for one new token, or for many sequences at
 * once. The operations are as coarse as the best fused kernels, so no back end has to find patterns in them.
 * docs/numerics.md defines their results. Pointers in a plan are into the device's memory. */
#ifndef LS_BACKEND_PLAN_H
#define LS_BACKEND_PLAN_H

#include "base/sampling.h"
#include "format/layout.h"

/* `width` floats for each row of the batch. */
typedef struct {
    float *data;
    size_t width, stride;
} ls_rows;

typedef enum {
    LS_OP_EMBED,     /* dst = the table's row for the token */
    LS_OP_ANGLES,    /* dst = the cosine of each RoPE pair at the position, then the sines */
    LS_OP_MATMUL,    /* dst = epilogue(weights * norm(src)) */
    LS_OP_ATTENTION, /* src is Q, K and V: rotates Q and K, appends K and V to the cache, and attends */
    LS_OP_SELECT,    /* dst = those rows of src that want logits; later operations run on these alone */
    LS_OP_DRAW       /* draws tokens from the logits in src */
} ls_op_kind;

/* What a matmul does with its product y. */
typedef enum {
    LS_STORE,     /* dst = y */
    LS_ADD,       /* dst = dst + y */
    LS_GATE,      /* dst = activation(dst) * y */
    LS_GATE_PAIRS /* dst[i] = activation(y[2i]) * y[2i + 1] */
} ls_epilogue;

typedef struct {
    ls_matrix weights;
    const float *gain; /* of an RMS norm of the input; NULL for no norm */
    float epsilon;
    ls_epilogue epilogue;
    ls_activation activation;
} ls_matmul;

typedef struct {
    ls_rows angles;
    size_t cache_offset; /* where this layer's chunks, one for each KV head, start in a page */
    uint32_t heads, kv_heads, head_size;
    float scale; /* of the scores */
} ls_attention;

typedef struct {
    ls_op_kind kind;
    char name[32];
    bool selected; /* comes after LS_OP_SELECT */
    ls_rows dst, src;
    union {
        ls_matrix table;
        const uint64_t *steps; /* see ls_rope_angle */
        ls_matmul matmul;
        ls_attention attention;
    };
} ls_op;

typedef struct {
    ls_op *ops;
    size_t count;
    size_t max_rows, sequences;
    size_t max_pages; /* of each sequence. A page is the cache of all layers for LS_CHUNK tokens */
} ls_plan;

typedef struct {
    int32_t token;
    uint32_t sequence, position;
} ls_batch_row;

/* The rows of a sequence are adjacent, at consecutive positions, and their pages are mapped. */
typedef struct {
    ls_batch_row *rows;
    uint32_t *outputs; /* the rows that want logits */
    ls_draw *draws;
    int32_t *drawn; /* receives a token for each draw */
    size_t row_count, output_count, draw_count;
} ls_batch;

LS_INLINE size_t ls_op_rows(const ls_op *op, const ls_batch *batch) {
    return op->kind == LS_OP_DRAW ? batch->draw_count : op->selected ? batch->output_count : batch->row_count;
}

#endif
