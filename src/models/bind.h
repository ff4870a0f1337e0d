/* Taking weights from a source: each is checked against its expected shape, packed, and moved to the device.
 * The binder remembers its first failure and then does nothing, so an architecture's code needs no checks. */
#ifndef LS_MODELS_BIND_H
#define LS_MODELS_BIND_H

#include "io/source.h"
#include "plan/backend.h"
#include "quant/pack.h"

enum { LS_NO_LAYER = -1, LS_MAX_FORMATS = 32 };

typedef struct {
    const char *name;
    uint64_t bytes;
} ls_format_share;

typedef struct {
    const char *path;
    ls_source *source;
    ls_arena *memory; /* NULL to check the tensors and load none */
    ls_pool *pool;
    const ls_format *quant;
    int layer; /* names are within this layer, or LS_NO_LAYER */
    ls_status status;
    ls_error *err;
    bool fingerprints;

    uint64_t parameters, layer_parameters, bytes_per_token;
    uint64_t fingerprint; /* of all that has gone to the device, if that is wanted */
    size_t matrix_bytes;  /* as packed, even if none is loaded */
    ls_format_share shares[LS_MAX_FORMATS];
    ls_memory slab; /* on the CPU, matrices are cut from large allocations: what is left of the last */
    size_t packed_bytes;
} ls_binder;

/* y = weights(x) * factor + bias. A file may give any projection either; they are NULL where it does not. */
typedef struct {
    ls_matrix weights;
    const float *factor, *bias;
} ls_projection; /* of experts, the first of a stack */

/* Projections of one input. Neighbours are one matrix if their layouts agree. */
typedef struct {
    ls_projection parts[LS_MAX_PARTS];
    size_t count;
} ls_projections;

typedef struct {
    const char *name; /* GGUF's, without "blk.N." and ".weight" */
    size_t rows;
    bool biased;        /* it must have a bias */
    bool exact;         /* it is never quantized */
    ls_shuffle shuffle; /* of its rows */
} ls_part;

/* `suffix` is "weight", "bias" or NULL. */
const float *ls_bind_vector(ls_binder *binder, const char *name, const char *suffix, size_t length);
/* The weights of a small table of floats, row after row, in another order. */
const float *ls_bind_shuffled(ls_binder *binder, const char *name, size_t rows, size_t columns, ls_shuffle shuffle);
ls_projection ls_bind_projection(ls_binder *binder, ls_part part, size_t columns);

/* Projections whose outputs lie side by side. */
ls_projections ls_bind_stacked(ls_binder *binder, const ls_part *parts, size_t count, size_t columns);
/* A gate and the projection that it multiplies. */
ls_projections ls_bind_gated(ls_binder *binder, const char *gate, const char *up, size_t rows, size_t columns);

/* One of the config's experts has these parts: a gate and the projection that it multiplies, or just a projection. */
ls_projections ls_bind_experts(ls_binder *binder, const ls_part *parts, size_t count, size_t columns);

/* A matrix whose rows are looked up, and which is never quantized. */
ls_matrix ls_bind_table(ls_binder *binder, const char *name, size_t rows, size_t columns);

/* The embedding table and the output head, which may be the same matrix. */
void ls_bind_vocabulary(ls_binder *binder, const ls_config *config, ls_matrix *embedding, ls_projection *head);

/* The step of each pair of a head, for ls_rope_angle. Pairs past those that the config rotates have none: see
 * ls_rope_channel. `divisors_name` is NULL, or a tensor that the file may have. */
const uint64_t *ls_bind_rope(ls_binder *binder, const ls_rope_config *rope, const char *divisors_name);

#endif
