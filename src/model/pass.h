/* Writing a forward pass. Each call appends to the plan; the destination comes first.
 * The pass remembers its first failure, and its owner checks once at the end. */
#ifndef LS_MODEL_PASS_H
#define LS_MODEL_PASS_H

#include "model/bind.h"

typedef struct {
    ls_plan *plan;      /* its limits are set beforehand; its owner frees its ops */
    size_t max_outputs; /* the rows of a batch that may want logits */
    ls_arena *memory;
    const ls_config *config;
    int layer; /* for the operations' names, or LS_NO_LAYER */
    ls_status status;
    ls_error *err;

    bool selected;
    size_t buffer_bytes;               /* asked for so far, even after a failure */
    size_t page_bytes[LS_LAYER_KINDS]; /* of cache, for the attention written so far */
    ls_rows logits;
} ls_pass;

/* What a matmul reads: rows, through an RMS norm unless `gain` is NULL. */
typedef struct {
    ls_rows rows;
    const float *gain;
    ls_branch branch;
    bool outliers; /* of a head's plain input: some columns are so large that int8 would lose the others */
} ls_input;

static inline ls_input ls_normed(ls_rows rows, const float *gain) { return (ls_input){.rows = rows, .gain = gain}; }
static inline ls_input ls_plain(ls_rows rows) { return ls_normed(rows, NULL); }

/* A buffer of `width` floats for each row of a batch, or for each that is selected. */
ls_rows ls_pass_rows(ls_pass *pass, size_t width);

void ls_pass_embed(ls_pass *pass, ls_rows dst, ls_embed_op embed);
ls_rows ls_pass_angles(ls_pass *pass, const uint64_t *steps);

void ls_pass_matmul(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projection *weights,
                    ls_epilogue epilogue);
/* dst = the projections, side by side */
void ls_pass_project(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);
/* dst = activation(gate(x)) * up(x) */
void ls_pass_gate(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);

/* LayerNorm or, with no bias, RMSNorm. dst may be x. */
void ls_pass_norm(ls_pass *pass, const char *name, ls_rows dst, ls_rows x, const float *gain, const float *bias);
/* dst += x */
void ls_pass_accumulate(ls_pass *pass, const char *name, ls_rows dst, ls_rows x);

/* Causal attention over a cache of its own, with the layer's window. The angles and the heads' gains may be absent. */
void ls_pass_attention(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_rows angles, const float *query_gain,
                       const float *key_gain);

/* Gives the rows of x that want logits, on which all that follows runs. After the last attention, no others matter. */
ls_rows ls_pass_select(ls_pass *pass, ls_rows x);
/* Ends the pass with the logits and the draws. */
void ls_pass_logits(ls_pass *pass, ls_input x, const ls_projection *head);

#endif
