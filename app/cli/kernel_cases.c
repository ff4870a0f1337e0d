#include "cli/kernel_cases.h"

#include "cli/engine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 4096, VOCABULARY = 201088, HEAD_SIZE = 128, KV_HEADS = 8, HEADS = 32, BLOCK = 32, MOST_KEYS = 1 << 17 };
#define EPSILON 1e-5F

void fill_randomly(void *memory, size_t bytes, ls_type type) {
    /* A sign, an exponent from -3 to 0 or so, and any fraction. Every other piece of an f32 is all fraction. */
    const uint16_t random_bits = type == LS_F16 ? 0x8FFF : 0x81FF, fixed_bits = type == LS_F16 ? 0x3000 : 0x3E00;
    uint16_t *pieces = memory;
    uint32_t state = 1;
    for (size_t i = 0; i < bytes / 2; i++) {
        state = state * 1664525 + 1013904223;
        pieces[i] = (uint16_t)((state >> 16 & random_bits) | fixed_bits);
    }
}

/* Gives the queue this much, in place of what it had. */
static ls_status set_scratch(workspace *w, size_t bytes, ls_error *err) {
    ls_buffer_free(w->queue.device, w->queue.scratch);
    w->queue.scratch_bytes = bytes;
    return ls_buffer_allocate(w->queue.device, bytes, &w->queue.scratch, err);
}

static ls_view reshaped(ls_view view, ls_type type, size_t rows, size_t columns) {
    return ls_view_of(view.buffer.memory, type, rows, columns);
}

static double elements(ls_view view) { return (double)view.rows * (double)view.columns; }

/* ---- Preparing ---- */

static ls_status for_rows(workspace *w, const kernel_case *c, ls_error *err) {
    w->a.order = w->b.order = w->y.order = w->z.order = c->order;
    return set_scratch(w, ls_row_scratch_bytes(w->queue.device, w->a.rows, w->a.columns), err);
}

/* A copy is fastest in a few long runs. */
static ls_status for_copy(workspace *w, const kernel_case *c, ls_error *err) {
    (void)c;
    (void)err;
    const size_t rows = ls_default_threads(), columns = w->a.rows * w->a.columns / rows / BLOCK * BLOCK;
    w->a = reshaped(w->a, w->a.type, rows, columns);
    w->y = reshaped(w->y, w->a.type, rows, columns);
    w->bytes = 2 * elements(w->a) * (double)w->size;
    return LS_OK;
}

static ls_status for_split(workspace *w, const kernel_case *c, ls_error *err) {
    (void)c;
    (void)err;
    w->y = reshaped(w->y, w->y.type, w->y.rows, w->y.columns / 2);
    return LS_OK;
}

/* One row, so this is a matter of latency. */
static ls_status for_sampling(workspace *w, const kernel_case *c, ls_error *err) {
    w->a.rows = w->y.rows = 1;
    w->z = reshaped(w->z, LS_I32, 1, 1);
    w->bytes = c->operands * elements(w->a) * (double)w->size;
    return set_scratch(w, ls_sampling_scratch_bytes(w->queue.device, 1, w->a.columns), err);
}

static ls_status for_quantizer(workspace *w, const kernel_case *c, ls_error *err) {
    (void)err;
    w->y.type = LS_I8;
    w->z = reshaped(w->z, LS_F32, w->a.rows, c->format ? w->a.columns / BLOCK : 1);
    w->bytes += elements(w->y) + 4 * elements(w->z);
    return LS_OK;
}

/* A matrix about as large as an operand. */
static ls_status open_weights(workspace *w, const kernel_case *c, uint64_t use, ls_weights_source *source,
                              ls_error *err) {
    static const struct {
        const char *name;
        size_t weights, bytes;
    } blocks[] = {{"i2_s", 128, 32}, {"tq2_0", 256, 66}, {"q4_0", 32, 18}, {"q8_0", 32, 34}, {"f16", 1, 2}};
    size_t f = 0;
    while (strcmp(blocks[f].name, c->format) != 0) f++;
    const size_t row_bytes = c->columns / blocks[f].weights * blocks[f].bytes;
    static const float one = 1;
    ls_weights_source_init(source);
    source->format = c->format;
    source->rows = smaller(w->a.rows * w->a.columns * w->size / row_bytes, 1 << 22);
    source->columns = c->columns;
    source->bytes = source->rows * row_bytes;
    source->scales = &one;
    source->scale_count = f == 0;
    source->use = use;
    void *data = malloc(source->bytes);
    if (!data) {
        snprintf(err->message, sizeof err->message, "out of memory for the weights; use fewer --elements");
        return LS_ERR_MEMORY;
    }
    fill_randomly(data, source->bytes, LS_F16);
    source->data = data;
    const ls_status status = ls_weights_open(w->queue.device, source, &w->weights, err);
    source->data = source->scales = NULL;
    free(data);
    return status;
}

/* One token, for which reading the weights is all that counts. */
static ls_status for_matmul(workspace *w, const kernel_case *c, ls_error *err) {
    ls_weights_source source;
    const ls_status status = open_weights(w, c, LS_USE_MATMUL, &source, err);
    w->a.rows = 1;
    w->y = reshaped(w->y, w->y.type, 1, source.rows);
    w->bytes = (double)source.bytes;
    return status == LS_OK ? set_scratch(w, ls_matmul_scratch_bytes(w->weights, 1), err) : status;
}

static ls_status for_embedding(workspace *w, const kernel_case *c, ls_error *err) {
    enum { TOKENS = 512 };
    ls_weights_source source;
    const ls_status status = open_weights(w, c, LS_USE_EMBEDDING, &source, err);
    enum { STRIDE = 7919 }; /* a prime, to scatter the ids over the table */
    int32_t ids[TOKENS];
    for (size_t i = 0; i < TOKENS; i++) ids[i] = (int32_t)(i * STRIDE % source.rows);
    w->y.rows = w->a.rows = smaller(w->y.rows, TOKENS);
    w->z = reshaped(w->z, LS_I32, w->y.rows, 1);
    w->bytes = elements(w->y) * (double)w->size + (double)(w->y.rows * source.bytes) / (double)source.rows;
    return status == LS_OK ? ls_upload(&w->queue, w->z.buffer, ids, sizeof ids, err) : status;
}

static ls_status store_keys(const workspace *w, ls_error *err) {
    return ls_kv_store(&w->queue, &w->cache, &w->b, &w->b, 0, err);
}

/* The cache lies in z. Attention is for one token, so that reading the cache is all that counts. */
static ls_status for_cache(workspace *w, const kernel_case *c, ls_error *err) {
    const size_t width = (size_t)KV_HEADS * HEAD_SIZE, keys = smaller(w->a.rows * w->a.columns / width / 4, MOST_KEYS);
    w->cache = (ls_kv_cache){w->z.buffer, keys, KV_HEADS, HEAD_SIZE, 0};
    w->b = reshaped(w->b, w->b.type, keys, width);
    w->a.rows = w->y.rows = 1;
    w->bytes = (double)ls_kv_cache_bytes(w->queue.device, &w->cache);
    if (c->run == store_keys) {
        w->a = w->b;
        w->bytes += elements(w->b) * (double)w->size;
    }
    const ls_status status = store_keys(w, err);
    return status == LS_OK ? set_scratch(w, ls_attention_scratch_bytes(w->queue.device, &w->cache, 1, HEADS), err)
                           : status;
}

/* ---- Running ---- */

#define RUN(name, function, ...)                                                                                       \
    static ls_status name(const workspace *w, ls_error *err) { return function(&w->queue, __VA_ARGS__, err); }
#define SAMPLING(...)                                                                                                  \
    &(ls_sampling) { sizeof(ls_sampling), .temperature = 0.8F, __VA_ARGS__ }

RUN(copy, ls_copy, w->y.buffer, w->a.buffer, (size_t)w->bytes / 2)
RUN(copy_rows, ls_split, &w->y, &w->a, 0)
RUN(softmax, ls_softmax, &w->y, &w->a, 1)
RUN(log_softmax, ls_log_softmax, &w->y, &w->a, 1)
RUN(layer_norm, ls_layer_norm, &w->y, &w->a, &w->vector, &w->shift, EPSILON)
RUN(rms_norm, ls_rms_norm, &w->y, &w->a, &w->vector, NULL, EPSILON)
RUN(add_layer_norm, ls_add_layer_norm, &w->y, &w->z, &w->a, &w->b, &w->vector, &w->shift, EPSILON)
RUN(add_rms_norm, ls_add_rms_norm, &w->y, &w->z, &w->a, &w->b, &w->vector, NULL, EPSILON)
RUN(sampling_softmax, ls_sampling_softmax, &w->y, NULL, &w->z, &w->a, 0.8F)
RUN(sample, ls_sample, &w->z, &w->a, SAMPLING(.top_p = 1), 0, NULL)
RUN(sample_top_p, ls_sample, &w->z, &w->a, SAMPLING(.top_p = 0.9F), 0, NULL)
RUN(gelu, ls_activate, &w->y, &w->a, NULL, LS_GELU)
RUN(silu_gate, ls_activate, &w->y, &w->a, &w->b, LS_SILU)
RUN(add, ls_add, &w->y, &w->a, &w->b)
RUN(multiply, ls_multiply, &w->y, &w->a, &w->b)
RUN(rope, ls_rope, &w->y, &w->a, NULL, &(ls_rope_options){sizeof(ls_rope_options), HEAD_SIZE, .base = 10000})
RUN(quantize_tokens, ls_quantize_tokens, &w->y, &w->z, &w->a)
RUN(quantize_blocks, ls_quantize_blocks, &w->y, &w->z, &w->a, BLOCK)
RUN(matmul, ls_matmul, &w->y, w->weights, &w->a)
RUN(embedding, ls_embedding, &w->y, w->weights, &w->z, 1)
RUN(attention, ls_attention, &w->y, &w->a, &w->cache, w->cache.capacity - 1, 0.1F)

#define ROW_KERNEL(name, operands)                                                                                     \
    { #name, 0, name, operands, .prepare = for_rows }
#define C4_KERNEL(name, operands)                                                                                      \
    { #name "_c4", 0, name, operands, .prepare = for_rows, .order = LS_C4 }
#define PLAIN(name, count)                                                                                             \
    { #name, WIDTH, name, .operands = (count) }
#define MATMUL(name)                                                                                                   \
    { "matmul_" name, WIDTH, matmul, 0, .prepare = for_matmul, .format = (name) }

const kernel_case kernel_cases[] = {
    {"copy", WIDTH, copy, 2, .prepare = for_copy},
    {"copy_rows", WIDTH, copy_rows, 2, .prepare = for_copy},
    ROW_KERNEL(softmax, 2),
    ROW_KERNEL(log_softmax, 2),
    ROW_KERNEL(layer_norm, 2),
    ROW_KERNEL(rms_norm, 2),
    ROW_KERNEL(add_layer_norm, 4),
    ROW_KERNEL(add_rms_norm, 4),
    C4_KERNEL(layer_norm, 2),
    C4_KERNEL(rms_norm, 2),
    C4_KERNEL(add_layer_norm, 4),
    C4_KERNEL(add_rms_norm, 4),
    {"sampling_softmax", VOCABULARY, sampling_softmax, 2, .prepare = for_sampling},
    {"sample", VOCABULARY, sample, 1, .prepare = for_sampling},
    {"sample_top_p", VOCABULARY, sample_top_p, 1, .prepare = for_sampling},
    PLAIN(gelu, 2),
    PLAIN(silu_gate, 3),
    PLAIN(add, 3),
    PLAIN(multiply, 3),
    {"split", WIDTH, copy_rows, 1, .prepare = for_split},
    PLAIN(rope, 2),
    {"quantize_tokens", WIDTH, quantize_tokens, 1, .prepare = for_quantizer},
    {"quantize_blocks", WIDTH, quantize_blocks, 1, .prepare = for_quantizer, .format = "q8_0"},
    {"embedding_q8_0", WIDTH, embedding, 0, .prepare = for_embedding, .format = "q8_0"},
    MATMUL("i2_s"),
    MATMUL("tq2_0"),
    MATMUL("q4_0"),
    MATMUL("q8_0"),
    MATMUL("f16"),
    {"kv_store", WIDTH, store_keys, 0, .prepare = for_cache},
    {"attention", WIDTH, attention, 0, .prepare = for_cache},
    {.name = NULL},
};
