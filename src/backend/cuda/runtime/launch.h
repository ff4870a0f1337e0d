/* Between the CUDA back end's host code, which is C, and its kernels. */
#ifndef LS_BACKEND_CUDA_RUNTIME_LAUNCH_H
#define LS_BACKEND_CUDA_RUNTIME_LAUNCH_H

#include "plan/plan.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    LS_CUDA_SPLIT_ROWS = 8,     /* so few cannot fill the device tile by tile */
    LS_CUDA_SPLIT_CHUNKS = 4096 /* the most (row, chunk) pairs whose results a second kernel merges */
};

/* Rows of one sequence, that a block takes through attention together. */
typedef struct {
    uint32_t first, count;
} ls_cuda_tile;

/* All that decides which kernels a pass launches and with which arguments: passes of one shape can share a graph. */
typedef struct {
    size_t rows, outputs, samples;
    size_t sampled, cuts; /* 1 if any sample has a temperature; and top-k or top-p too */
    size_t tiles;         /* attention goes either tile by tile... */
    size_t split_chunks;  /* ...or, if this is not 0, row by row, over up to this many chunks */
    size_t runs;          /* see ls_batch */
    size_t apart;         /* 1 if no two rows are of one sequence */
} ls_cuda_shape;

typedef struct {
    cudaStream_t stream;
    cudaError_t error;   /* the first; later launches are skipped */
    unsigned sm_count;   /* multiprocessors */
    size_t shared_limit; /* for a block */
    size_t cache_bytes;  /* of the second-level cache */
    /* A kernel may start while the one before it runs, and wait inside. It can then fetch weights meanwhile. */
    bool can_overlap, overlap;
    const void *settled; /* routes that were written before the last kernel let the next start, or NULL */

    bool has_wgmma;
    unsigned largest_cluster; /* 1 where there are no clusters */

    /* The batch. Outside a plan, this is all zeros. */
    ls_cuda_shape shape;
    const ls_batch_row *rows;
    const uint32_t *outputs, *runs;
    const ls_sample_args *samples;
    const ls_cuda_tile *tiles;
    int32_t *const *sampled; /* holds where in pinned memory this pass leaves its tokens */
    uint8_t **pages;         /* [sequence][max_pages] */
    size_t max_pages;
    uint8_t **states;
    const ls_matrix *large_weights; /* the larger of the next two matmuls', or NULL */

    void *scratch;
} ls_cuda_pass;

/* Whether the code that the current device runs was compiled with the instructions for overlapping. */
cudaError_t ls_cuda_kernels_can_overlap(bool *out);

/* The most blocks of a softmax or a norm that the current device, which has clusters, can run as one. */
cudaError_t ls_cuda_largest_cluster(size_t shared_limit, unsigned *out);

typedef struct {
    int32_t *sampled;
    unsigned passes;
} ls_cuda_turn;

/* Passes take turns with two places in pinned memory, so that one can be queued while the other runs. */
typedef struct {
    void *batches[2];
    int32_t *sampled[2];
    ls_cuda_turn *turn; /* in the device's memory, as is... */
    void *staged;       /* ...the batch's copy, which starts with its rows */
} ls_cuda_staging;

/* As a row's token: the one that the pass before sampled for it. */
enum { LS_CUDA_LAST_SAMPLED = -2 };

/* Copies the batch from pinned memory. As a kernel it starts sooner than a copy engine would. */
void ls_cuda_stage(ls_cuda_pass *pass, const ls_cuda_staging *staging, size_t bytes);

typedef void ls_cuda_launch_fn(ls_cuda_pass *pass, const ls_op *op, size_t rows);

/* An operation's fast version. backend.c lists them. */
typedef struct {
    ls_cuda_launch_fn *launch;
    size_t (*scratch_bytes)(const ls_op *op, size_t rows,
                            const ls_plan *plan); /* or NULL; so is the plan, outside one */
} ls_cuda_operation;

/* Copies panels on the grid from the common layout into this back end's, and waits. */
cudaError_t ls_cuda_repack_grid(const ls_matrix *to, const ls_matrix *from, size_t panels);

size_t ls_cuda_chunk_bytes(size_t head_size);
size_t ls_cuda_most_tile_rows(const ls_cuda_pass *pass, const ls_attention_op *a,
                              size_t rows); /* of a batch of `rows` */

#ifdef __cplusplus
}
#endif
#endif
