#include "requests.h"

#include <string.h>

#define REAL(i) r->floats[i]
#define WHOLE(i) r->wholes[i]
#define ARRAY(i) r->arrays[i]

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
    &(ls_rope_options) {                                                                                               \
        sizeof(ls_rope_options), WHOLE(0), r->reals[1], (uint32_t)WHOLE(2), (ls_pairing)WHOLE(3), ARRAY(4)             \
    }
#define SEQUENCES                                                                                                      \
    &(ls_packed_sequences) {                                                                                           \
        sizeof(ls_packed_sequences), WHOLE(0) / sizeof(size_t), ARRAY(0), ARRAY(1), WHOLE(2), WHOLE(3), WHOLE(4),      \
            WHOLE(5)                                                                                                   \
    }

/* The first view is always there. */

static size_t row_bytes(const request *r) {
    return ls_row_scratch_bytes(r->queue.device, r->views[0]->rows, r->views[0]->columns);
}
static size_t sampling_softmax_bytes(const request *r) {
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

static size_t sample_each_bytes(const request *r) {
    return r->views[1] ? ls_sample_each_scratch_bytes(r->queue.device, r->views[1]->rows, r->views[1]->columns) : 0;
}

static size_t packed_bytes(const request *r) {
    return ls_packed_attention_scratch_bytes(r->queue.device, SEQUENCES,
                                             WHOLE(3) ? r->views[0]->columns / WHOLE(3) : 0);
}

static size_t linear_bytes(const request *r) {
    return ls_linear_scratch_bytes(r->queue.device, r->views[1], r->views[0]->rows);
}

/* Each kernel's name, what sizes its scratch memory, and its arguments. */
#define KERNELS(X)                                                                                                     \
    X(softmax, row_bytes, v[0], v[1], REAL(0))                                                                         \
    X(log_softmax, row_bytes, v[0], v[1], REAL(0))                                                                     \
    X(layer_norm, row_bytes, v[0], v[1], v[2], v[3], REAL(0))                                                          \
    X(rms_norm, row_bytes, v[0], v[1], v[2], v[3], REAL(0))                                                            \
    X(add_layer_norm, row_bytes, v[0], v[1], v[2], v[3], v[4], v[5], REAL(0))                                          \
    X(add_rms_norm, row_bytes, v[0], v[1], v[2], v[3], v[4], v[5], REAL(0))                                            \
    X(sampling_softmax, sampling_softmax_bytes, v[0], v[1], v[2], v[3], REAL(0))                                       \
    X(sample, sample_bytes, v[0], v[1], SAMPLING, (uint32_t)WHOLE(6), v[2])                                            \
    X(sample_each, sample_each_bytes, v[0], v[1], ARRAY(0), ARRAY(1))                                                  \
    X(activate, NULL, v[0], v[1], v[2], (ls_activation)WHOLE(0))                                                       \
    X(add, NULL, v[0], v[1], v[2])                                                                                     \
    X(multiply, NULL, v[0], v[1], v[2])                                                                                \
    X(split, NULL, v[0], v[1], WHOLE(0))                                                                               \
    X(rope, NULL, v[0], v[1], v[2], ROPE)                                                                              \
    X(kv_store, NULL, CACHE(v[2]), v[0], v[1], WHOLE(4))                                                               \
    X(attention, attention_bytes, v[0], v[1], CACHE(v[2]), WHOLE(4), REAL(5))                                          \
    X(packed_attention, packed_bytes, v[0], v[1], v[2], v[3], SEQUENCES, REAL(6))                                      \
    X(quantize_tokens, NULL, v[0], v[1], v[2])                                                                         \
    X(quantize_blocks, NULL, v[0], v[1], v[2], WHOLE(0))                                                               \
    X(matmul, matmul_bytes, v[0], r->weights, v[1])                                                                    \
    X(matmul_int8, matmul_bytes, v[0], r->weights, v[1], v[2])                                                         \
    X(linear, linear_bytes, v[0], v[1], v[2])                                                                          \
    X(embedding, NULL, v[0], r->weights, v[1], REAL(0))

#define DEFINE(name, scratch_bytes, ...)                                                                               \
    static ls_status run_##name(const request *r, ls_error *err) {                                                     \
        const ls_view *const *v = r->views;                                                                            \
        return ls_##name(&r->queue, __VA_ARGS__, err);                                                                 \
    }
KERNELS(DEFINE)

#define ENTRY(name, scratch_bytes, ...) {#name, run_##name, scratch_bytes},
static const kernel kernels[] = {KERNELS(ENTRY)};

const kernel *find_kernel(const char *name) {
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    return NULL;
}
