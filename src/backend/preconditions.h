/* What every back end's kernels take for granted. The public calls and the loader refuse anything else, so these are
 * checked only in debug builds, as each operation is launched. */
#ifndef LS_BACKEND_PRECONDITIONS_H
#define LS_BACKEND_PRECONDITIONS_H

#include "plan/plan.h"

#include <assert.h>

/* `alignment` is what the device needs of a norm's input and of a delta net's operands. */
static inline void ls_assert_preconditions(const ls_op *op, size_t alignment) {
    (void)alignment;
    if (op->kind == LS_OP_MATMUL) {
        assert(op->matmul.weights.rows <= LS_MAX_SIDE && op->matmul.weights.columns <= LS_MAX_SIDE);
        assert(!op->matmul.gamma || ((uintptr_t)op->src.data % alignment == 0 && op->src.width <= LS_MAX_COLUMNS));
        assert(!op->matmul.branch.gamma || (op->matmul.gamma && !op->matmul.experts.routes));
        assert(op->matmul.epilogue == LS_STORE || op->dst.type == LS_F32);
    }
    if (op->kind == LS_OP_ATTENTION) {
        assert(op->attention.head_size <= LS_MAX_HEAD && op->attention.heads % op->attention.kv_heads == 0);
        assert(!op->attention.sinks || (!op->attention.query_norm && !op->attention.key_norm));
    }
    assert(op->kind != LS_OP_PACKED_ATTENTION ||
           (op->attention.head_size <= LS_MAX_PACKED_HEAD && op->attention.heads % op->attention.kv_heads == 0));
    if (op->kind == LS_OP_CONVOLVE || op->kind == LS_OP_DELTA) {
        assert(op->delta.heads.size <= LS_MAX_DELTA_SIZE && op->delta.heads.size % LS_DELTA_ROUND == 0);
        assert(((uintptr_t)op->src.data | (uintptr_t)op->dst.data) % alignment == 0);
    }
    assert(op->kind != LS_OP_ROUTE || (op->src.width <= LS_MAX_EXPERTS && op->slots <= LS_MAX_CHOSEN));
    assert(op->kind != LS_OP_ROPE || (op->rope.pairs <= LS_ROPE_PAIRS && op->rope.head_size % 2 == 0));
}

#endif
