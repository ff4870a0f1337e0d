/* Writing a forward pass. Each call appends to the plan; the destination comes first.
 * The pass remembers its first failure, and its owner checks once at the end. */
#ifndef LS_MODELS_PASS_H
#define LS_MODELS_PASS_H

#include "models/bind.h"

typedef struct {
    ls_plan *plan; /* its limits are set beforehand; its owner frees its ops */
    ls_arena *memory;
    const ls_config *config;
    int layer; /* for the operations' names, or LS_NO_LAYER */
    ls_status status;
    ls_error *err;

    bool selected;
    size_t buffer_bytes;               /* asked for so far, even after a failure */
    size_t page_bytes[LS_LAYER_KINDS]; /* of cache, for the attention written so far */
    size_t state_bytes;                /* and of state, for the delta nets */
    ls_rows logits;
} ls_pass;

/* What a matmul reads: rows, through an RMS norm unless `gamma` is NULL. */
typedef struct {
    ls_rows rows;
    const float *gamma;
    ls_branch branch;
    bool outliers;      /* of a head's plain input: some columns are so large that int8 would lose the others */
    ls_experts experts; /* see ls_for_experts */
} ls_input;

static inline ls_input ls_normed(ls_rows rows, const float *gamma) { return (ls_input){.rows = rows, .gamma = gamma}; }
static inline ls_input ls_plain(ls_rows rows) { return ls_normed(rows, NULL); }

/* A buffer of `width` floats for each row of a batch, or for each that is selected. */
ls_rows ls_pass_rows(ls_pass *pass, size_t width);

/* The same for each of the experts that a row has chosen. */
ls_rows ls_pass_slots(ls_pass *pass, size_t width);

void ls_pass_embed(ls_pass *pass, ls_rows dst, ls_embed_op embed);
ls_rows ls_pass_angles(ls_pass *pass, const uint64_t *steps);

void ls_pass_matmul(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projection *weights,
                    ls_epilogue epilogue);
/* dst = the projections, side by side */
void ls_pass_project(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);
/* dst = activation(gate(x)) * up(x) */
void ls_pass_gate(ls_pass *pass, const char *name, ls_rows dst, ls_input x, const ls_projections *weights);

/* LayerNorm or, with no bias, RMSNorm. dst may be x. */
void ls_pass_norm(ls_pass *pass, const char *name, ls_rows dst, ls_rows x, const float *gamma, const float *bias);
/* dst += x */
void ls_pass_accumulate(ls_pass *pass, const char *name, ls_rows dst, ls_rows x);
/* dst = activation(gates) * dst */
void ls_pass_scale(ls_pass *pass, const char *name, ls_rows dst, ls_rows gates, ls_activation activation);

/* Any of these may be absent. */
typedef struct {
    ls_rows angles;
    const float *query_norm, *key_norm, *sinks;
} ls_head_terms;

/* Causal attention over a cache of its own, with the layer's window. */
void ls_pass_attention(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_head_terms terms);

/* A delta net with a state of its own, and then an RMS norm of each head. `delta` has its weights and gates, and
 * `convolved` is a buffer like `qkv`. */
void ls_pass_delta(ls_pass *pass, ls_rows dst, ls_rows qkv, ls_rows convolved, ls_delta_op delta, const float *gamma);

/* A buffer for routes, and the operation that fills it from the router's logits. */
ls_rows ls_pass_routes(ls_pass *pass);
void ls_pass_route(ls_pass *pass, ls_rows routes, ls_rows logits);
/* Sends x, which has a row for each of the batch's or else one for each slot, to a matmul with experts. */
ls_input ls_for_experts(const ls_pass *pass, ls_input x, ls_rows routes, bool has_slots);
/* dst += the row's slots, each times its weight */
void ls_pass_mix(ls_pass *pass, ls_rows dst, ls_rows slots, ls_rows routes);

/* After the last layer's attention, only the rows that want logits matter. All that follows runs on those. */
void ls_pass_select_if_last(ls_pass *pass, ls_rows *residual, ls_rows *mixed);

/* Ends the pass with the logits and the samples. */
void ls_pass_logits(ls_pass *pass, ls_input x, const ls_projection *head);

#endif
