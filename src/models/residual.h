/* The residual stream. A branch that ends in a norm waits here for the next matmul, which adds it as it reads. */
#ifndef LS_MODELS_RESIDUAL_H
#define LS_MODELS_RESIDUAL_H

#include "models/builder.h"

typedef struct {
    ls_rows x;
    ls_branch waiting; /* it has buffers only in an architecture with such norms */
} ls_residual;

static inline ls_residual ls_start_residual(ls_builder *b, ls_rows x, bool has_post_norms) {
    ls_residual r = {.x = x};
    if (!has_post_norms) return r;
    r.waiting.rows = ls_build_rows(b, x.width);
    r.waiting.sum = ls_build_rows(b, x.width);
    return r;
}

static inline void ls_add_branch(ls_builder *b, const char *name, ls_residual *r, ls_input input, const char *weights,
                                 const char *post_norm) {
    const bool waits = r->waiting.rows.data;
    ls_build_linear(b, name, waits ? r->waiting.rows : r->x, input, (ls_part){.name = weights},
                    waits ? LS_STORE : LS_ADD);
    r->waiting.gamma = waits ? ls_vector_weight(b, post_norm, "weight", r->x.width) : NULL;
}

static inline ls_input ls_read_residual(ls_builder *b, ls_residual *r, const char *norm) {
    ls_input input = ls_rms_normed(b, r->x, norm);
    input.branch = r->waiting;
    if (r->waiting.gamma) *r = (ls_residual){input.branch.sum, {.rows = input.branch.rows, .sum = input.rows}};
    return input;
}

#endif
