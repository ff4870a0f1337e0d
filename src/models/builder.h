/* Writing a forward pass. Each call appends to the graph, with the destination first, and declares the weights that it
 * names: they are checked against their sizes now, and read when the graph is loaded. Names are GGUF's, without
 * "blk.N." and ".weight".
 *
 * The builder remembers its first failure and then does nothing, so an architecture needs no checks. */
#ifndef LS_MODELS_BUILDER_H
#define LS_MODELS_BUILDER_H

#include "io/architecture.h"
#include "plan/graph.h"
#include "quant/pack.h"

enum { LS_NO_LAYER = -1, LS_MAX_FORMATS = 64 };

typedef struct {
    const char *name;
    uint64_t bytes;
} ls_format_share;

struct ls_builder {
    const char *path;
    ls_source *source;
    const ls_config *config;
    ls_graph *graph;
    int layer;     /* names are within this layer, or LS_NO_LAYER */
    bool selected; /* see ls_build_select_if_last */
    ls_status status;
    ls_error *err;

    /* For reading the weights. */
    const ls_format *quant;
    ls_pool *pool; /* NULL if they will not be read */
    bool fingerprints;
    uint64_t fingerprint;

    ls_matrix embedding; /* which may be the head too */
    size_t embedding_op;
    const float *channel_sizes;        /* of its columns, once they are known */
    ls_rows normed, rotated, balanced; /* see ls_spare_rows */
    uint64_t parameters, layer_parameters, bytes_per_token;
    ls_format_share shares[LS_MAX_FORMATS];
};

/* ---- Weights (weights.c) ---- */

/* One tensor of a linear layer. */
typedef struct {
    const char *name;
    size_t rows;
    bool biased;        /* it must have a bias; any may */
    bool exact;         /* it runs as f32, as `quantize` stores it, and so do the parts that it is joined to */
    ls_shuffle shuffle; /* of its rows */
} ls_part;

/* y = weights(x) * scale + bias. The last two may be NULL. */
typedef struct {
    ls_matrix weights;
    const float *scale, *bias;
} ls_projection;

/* `suffix` is "weight", "bias" or NULL. */
const float *ls_vector_weight(ls_builder *b, const char *name, const char *suffix, size_t length);
/* A small table of floats, row after row, in another order. */
const float *ls_shuffled_weight(ls_builder *b, const char *name, size_t rows, size_t columns, ls_shuffle shuffle);
/* A matrix whose rows are looked up. */
ls_matrix ls_table_weight(ls_builder *b, const char *name, size_t rows, size_t columns, const ls_format *quant,
                          bool is_head);
/* The step of each pair of a head, for ls_rope_angle. `divisors` is NULL, or a tensor that the file may have. */
const uint64_t *ls_rope_weight(ls_builder *b, const ls_rope_config *rope, const char *divisors);
/* Joins neighbouring parts into one matrix where their layouts agree, and returns how many matrices that makes. `how`
 * has their count, and no parts yet. */
size_t ls_projection_weights(ls_builder *b, ls_packing how, const ls_part *parts, size_t columns, ls_projection *out);

/* A new vector of zeros, and its operand. Returns NULL after any failure. */
float *ls_new_vector(ls_builder *b, size_t length, const float **operand);
/* The same value all along a row, for every row of a batch. */
ls_rows ls_constant(ls_builder *b, size_t length, float value);
void ls_scale_vector(ls_builder *b, const float *operand, size_t length, float scale);
/* What a declared weight will be loaded from, which may still be changed. */
float *ls_vector_values(const ls_builder *b, const float *operand);
ls_packing *ls_matrix_packing(const ls_builder *b, const ls_matrix *matrix);

/* ---- Operations (operations.c) ---- */

/* What a matmul reads: rows, through an RMS norm unless `gamma` is NULL. */
typedef struct {
    ls_rows rows;
    const float *gamma;
    ls_branch branch;
    const float *applied[2]; /* the gamma and beta of a norm that made the rows, if nothing else reads its result */
    bool outliers;           /* of a head's plain input: some columns are so large that int8 would lose the others */
    ls_experts experts;      /* see ls_for_experts */
} ls_input;

static inline ls_input ls_plain(ls_rows rows) { return (ls_input){.rows = rows}; }
static inline ls_input ls_rms_normed(ls_builder *b, ls_rows rows, const char *name) {
    return (ls_input){.rows = rows, .gamma = ls_vector_weight(b, name, "weight", rows.width)};
}

/* A buffer of `width` floats for each row of a batch; and for each of the experts that a row is routed to. */
ls_rows ls_build_rows(ls_builder *b, size_t width);
ls_rows ls_build_slots(ls_builder *b, size_t width);

/* Rows like those, for what a matmul's input becomes on its way. They are in `buffer`, which starts zeroed and grows
 * to hold the widest. */
ls_rows ls_spare_rows(ls_builder *b, ls_rows *buffer, ls_rows like, uint32_t slots);

/* The rows that an input has for each of the batch's, or 0 for one. */
static inline uint32_t ls_input_slots(const ls_builder *b, ls_input x) {
    return x.experts.routes && x.experts.sharing == 1 ? b->config->experts_per_token : 0;
}

/* Any operation, for one that has no function here. */
void ls_build_op(ls_builder *b, const char *name, ls_op op);

/* These two return a new buffer: the tokens' embeddings, and RoPE's cosines and sines. */
ls_rows ls_build_embedding(ls_builder *b, float scale);
ls_rows ls_build_angles(ls_builder *b, const ls_rope_config *rope, const char *divisors);

/* dst = epilogue(part(x)). Here and in ls_build_gated, a part has as many rows as dst is wide. */
void ls_build_linear(ls_builder *b, const char *name, ls_rows dst, ls_input x, ls_part part, ls_epilogue epilogue);
/* dst = the products of up to LS_MAX_PARTS parts, side by side */
void ls_build_stacked(ls_builder *b, const char *name, ls_rows dst, ls_input x, const ls_part *parts, size_t count);
/* dst = activation(gate(x)) * up(x) */
void ls_build_gated(ls_builder *b, const char *name, ls_rows dst, ls_input x, ls_part gate, ls_part up);

/* LayerNorm or, with no beta, RMSNorm. dst may be x. */
ls_op ls_norm_op(const ls_builder *b, ls_rows dst, ls_rows x, const float *gamma, const float *beta);
/* dst = x + other, or x * other */
void ls_build_map(ls_builder *b, const char *name, ls_rows dst, ls_rows x, ls_map_kind kind, ls_rows other);
/* dst = activation(gates) * dst */
void ls_build_gate(ls_builder *b, ls_rows dst, ls_rows gates, ls_activation activation);

/* Causal attention, with the layer's window. `terms` has any angles, norms and sinks. */
void ls_build_attention(ls_builder *b, ls_rows dst, ls_rows qkv, ls_attention_op terms);
/* The same where `terms` has the keys and values, if the layer has any of its own. */
void ls_build_attention_of(ls_builder *b, ls_rows dst, ls_rows queries, ls_attention_op terms);

/* An encoder's, over each whole sequence. */
void ls_build_packed_attention(ls_builder *b, ls_rows dst, ls_rows qkv);

/* A buffer for routes, and the operation that fills it from a router's logits. */
ls_rows ls_build_routes(ls_builder *b, size_t slots);
void ls_build_route(ls_builder *b, ls_rows routes, ls_rows logits);
/* Sends x, which has a row for each of the batch's or else one for each slot, to a layer with experts. */
ls_input ls_for_experts(const ls_builder *b, ls_input x, ls_rows routes, bool has_slots);
/* dst += the row's slots, each times its route's weight */
void ls_build_mix(ls_builder *b, ls_rows dst, ls_rows slots, ls_rows routes);

/* After the last layer's attention, only the rows that want outputs matter. All that follows runs on those. Every
 * architecture must call this. */
void ls_build_select_if_last(ls_builder *b, ls_rows *residual, ls_rows *attended);
/* After that, the same for anything else that is still to be read. */
ls_rows ls_build_select(ls_builder *b, ls_rows x);

/* In place of those, the mean of x from each such row to the end of its sequence. */
ls_rows ls_build_mean(ls_builder *b, ls_rows x);

/* Ends the pass with the head's logits, and samples from them; or in a model that embeds, with what the head would
 * read. */
void ls_build_logits(ls_builder *b, ls_input x);

/* ---- Other bases (rotation.c) ---- */

/* What a matmul is to read, if its matrix is rotated or has its columns in another order. */
ls_input ls_rotate_input(ls_builder *b, ls_input x, const ls_matrix *weights);
/* Turns back rows that were looked up, if their table is rotated. */
void ls_rotate_back(ls_builder *b, ls_rows x, const ls_matrix *table);

/* ---- Balancing (balance.c) ---- */

/* Moves a factor between each column of a 16-bit matrix and its input, and returns what the matmul is to read. */
ls_input ls_balance(ls_builder *b, ls_input x, const ls_matrix *weights);

#endif
