/* Writing a forward pass. Each call appends to the plan; the destination comes first.
 * The pass remembers its first failure, and its owner checks once at the end. */
#ifndef LS_MODEL_PASS_H
#define LS_MODEL_PASS_H

#include "model/bind.h"

typedef struct {
    ls_plan *plan; /* its limits are set beforehand; its owner frees its ops */
    ls_arena *memory;
    const ls_config *config;
    int layer; /* for the operations' names, or LS_NO_LAYER */
    ls_status status;
    ls_error *err;

    bool selected;
    size_t page_bytes; /* of cache, for the attention written so far */
    ls_rows logits;
} ls_pass;

/* What a matmul reads: rows, through an RMS norm unless `gain` is NULL. */
typedef struct {
    ls_rows rows;
    const float *gain;
} ls_input;

static inline ls_input ls_normed(ls_rows rows, const float *gain) { return (ls_input){rows, gain}; }

/* A buffer of `width` floats for each row of a batch. */
ls_rows ls_pass_rows(ls_pass *pass, size_t width);

void ls_pass_embed(ls_pass *pass, ls_rows dst, const ls_matrix *table);
void ls_pass_angles(ls_pass *pass, ls_rows dst, const uint64_t *steps);

/* dst = the projections, side by side */
void ls_pass_project(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);
/* dst = activation(gate(x)) * up(x) */
void ls_pass_gate(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);
/* dst += weights(x) */
void ls_pass_add(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_matrix *weights);

/* Causal attention with RoPE, over a cache of its own. */
void ls_pass_attention(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_rows angles);

/* Ends the pass: logits for the rows that want them, and the draws. */
void ls_pass_logits(ls_pass *pass, ls_input x, const ls_matrix *head);

#endif
