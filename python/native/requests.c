#include "requests.h"

#include <string.h>

#define KERNEL(name, ...)                                                                                              \
    static ls_status run_##name(const request *r, ls_error *err) {                                                     \
        const ls_view *const *v = r->views;                                                                            \
        return ls_##name(&r->queue, __VA_ARGS__, err);                                                                 \
    }
#define REAL(i) r->floats[i]
#define WHOLE(i) r->wholes[i]

/* A cache comes as an array of bytes, and then its sizes as the first four numbers. */
static ls_kv_cache *cache_of(ls_kv_cache *cache, const request *r, const ls_view *memory) {
    *cache = (ls_kv_cache){memory ? memory->buffer : (ls_buffer){0}, WHOLE(0), WHOLE(1), WHOLE(2), WHOLE(3)};
    return cache;
}

#define CACHE(memory) cache_of(&(ls_kv_cache){0}, r, memory)
#define SAMPLING                                                                                                       \
    &(ls_sampling) {                                                                                                   \
        sizeof(ls_sampling), WHOLE(0), (uint32_t)WHOLE(1), (uint32_t)WHOLE(2), REAL(3), REAL(4), REAL(5), 0            \
    }
#define ROPE                                                                                                           \
    &(ls_rope_options) { sizeof(ls_rope_options), WHOLE(0), r->reals[1], (uint32_t)WHOLE(2), (ls_pairing)WHOLE(3) }

KERNEL(softmax, v[0], v[1], REAL(0))
KERNEL(log_softmax, v[0], v[1], REAL(0))
KERNEL(layer_norm, v[0], v[1], v[2], v[3], REAL(0))
KERNEL(rms_norm, v[0], v[1], v[2], v[3], REAL(0))
KERNEL(add_layer_norm, v[0], v[1], v[2], v[3], v[4], v[5], REAL(0))
KERNEL(add_rms_norm, v[0], v[1], v[2], v[3], v[4], v[5], REAL(0))
KERNEL(sampling_softmax, v[0], v[1], v[2], v[3], REAL(0))
KERNEL(sample, v[0], v[1], SAMPLING, (uint32_t)WHOLE(6), v[2])
KERNEL(activate, v[0], v[1], v[2], (ls_activation)WHOLE(0))
KERNEL(add, v[0], v[1], v[2])
KERNEL(multiply, v[0], v[1], v[2])
KERNEL(split, v[0], v[1], WHOLE(0))
KERNEL(rope, v[0], v[1], v[2], ROPE)
KERNEL(kv_store, CACHE(v[2]), v[0], v[1], WHOLE(4))
KERNEL(attention, v[0], v[1], CACHE(v[2]), WHOLE(4), REAL(5))
KERNEL(quantize_tokens, v[0], v[1], v[2])
KERNEL(quantize_blocks, v[0], v[1], v[2], WHOLE(0))
KERNEL(matmul, v[0], r->weights, v[1])
KERNEL(matmul_int8, v[0], r->weights, v[1], v[2])
KERNEL(embedding, v[0], r->weights, v[1], REAL(0))

/* The first view is always there. */

static size_t row_bytes(const request *r) {
    return ls_row_scratch_bytes(r->queue.device, r->views[0]->rows, r->views[0]->columns);
}
static size_t odds_bytes(const request *r) {
    return ls_sampling_scratch_bytes(r->queue.device, r->views[0]->rows, r->views[0]->columns);
}
static size_t matmul_bytes(const request *r) { return ls_matmul_scratch_bytes(r->weights, r->views[0]->rows); }

static size_t sample_bytes(const request *r) {
    return r->views[1] ? ls_sampling_scratch_bytes(r->queue.device, r->views[1]->rows, r->views[1]->columns) : 0;
}

static size_t attention_bytes(const request *r) {
    const size_t heads = WHOLE(2) ? r->views[0]->columns / WHOLE(2) : 0;
    return ls_attention_scratch_bytes(r->queue.device, CACHE(NULL), r->views[0]->rows, heads);
}

#define ENTRY(name, scratch_bytes)                                                                                     \
    { #name, run_##name, scratch_bytes }

static const kernel kernels[] = {
    ENTRY(softmax, row_bytes),
    ENTRY(log_softmax, row_bytes),
    ENTRY(layer_norm, row_bytes),
    ENTRY(rms_norm, row_bytes),
    ENTRY(add_layer_norm, row_bytes),
    ENTRY(add_rms_norm, row_bytes),
    ENTRY(sampling_softmax, odds_bytes),
    ENTRY(sample, sample_bytes),
    ENTRY(activate, NULL),
    ENTRY(add, NULL),
    ENTRY(multiply, NULL),
    ENTRY(split, NULL),
    ENTRY(rope, NULL),
    ENTRY(kv_store, NULL),
    ENTRY(attention, attention_bytes),
    ENTRY(quantize_tokens, NULL),
    ENTRY(quantize_blocks, NULL),
    ENTRY(matmul, matmul_bytes),
    ENTRY(matmul_int8, matmul_bytes),
    ENTRY(embedding, NULL),
};

const kernel *find_kernel(const char *name) {
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    return NULL;
}
