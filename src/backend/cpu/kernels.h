/* The CPU's kernels: one table for each instruction set, all giving the bits that docs/numerics.md defines.
 *
 * Kernels run in the contract's floating-point environment, never allocate, take float arrays at any element
 * alignment and touch nothing beyond them. Every count is at least 1. */
#ifndef LS_BACKEND_CPU_KERNELS_H
#define LS_BACKEND_CPU_KERNELS_H

#include "base/sampling.h"
#include "format/layout.h"

enum { LS_SPAN_BLOCKS = LS_SPAN / LS_BLOCK, LS_MAX_SUM_CHUNKS = LS_MAX_COLUMNS / LS_SUM_CHUNK };

/* ---- A matmul's input. It is stored [span][token], which is the order in which a matmul reads it ---- */

/* Weight codes are unsigned, so an integer dot starts from -offset * (sum of the input's codes), not from zero.
 * A row for ternary weights has one start and one scale, which stand in its first block. */
typedef struct {
    int8_t codes[LS_SPAN];
    int32_t start[LS_SPAN_BLOCKS]; /* that correction; with block scales, plus LS_MAGIC_BITS */
    float scale[LS_SPAN_BLOCKS];
    float bias[LS_SPAN_BLOCKS]; /* -LS_MAGIC * scale */
} ls_code_span;

typedef struct {
    float values[LS_SPAN];
} ls_float_span;

LS_INLINE size_t ls_input_span_bytes(ls_layout l) {
    return ls_layout_is_float(l) ? sizeof(ls_float_span) : sizeof(ls_code_span);
}

/* Records the scale and the sum of the codes of the block that starts at column `first` of a row. */
LS_INLINE void ls_finish_block(ls_code_span *row, size_t stride, size_t first, ls_layout l, float scale, int32_t sum) {
    if (l == LS_LAYOUT_TERNARY) {
        row->start[0] = (first ? row->start[0] : 0) - ls_layout_offset(l) * sum;
        row->scale[0] = scale;
        return;
    }
    ls_code_span *span = row + first / LS_SPAN * stride;
    const size_t b = first % LS_SPAN / LS_BLOCK;
    span->start[b] = LS_MAGIC_BITS - ls_layout_offset(l) * sum;
    span->scale[b] = scale;
    span->bias[b] = -LS_MAGIC * scale;
}

/* ---- The KV cache of one head for LS_CHUNK tokens ---- */

/* Keys and values are both panels of 16 lanes with a pair of 16-bit codes in each, so one product serves both:
 * keys are [key / 16][channel / 2][key % 16][2], and values [channel / 16][key / 2][channel % 16][2]. */
typedef struct {
    float key_scales[LS_CHUNK], value_scales[LS_CHUNK];
    int16_t codes[];
} ls_kv_chunk;

LS_INLINE size_t ls_padded_head(size_t head_size) { return (head_size + LS_PANEL - 1) / LS_PANEL * LS_PANEL; }

LS_INLINE size_t ls_pair_index(size_t lane, size_t depth, size_t depths) {
    return lane / LS_PANEL * LS_PANEL * depths + (depth / 2 * LS_PANEL + lane % LS_PANEL) * 2 + depth % 2;
}

LS_INLINE size_t ls_key_index(size_t key, size_t channel, size_t padded) { return ls_pair_index(key, channel, padded); }

LS_INLINE size_t ls_value_index(size_t key, size_t channel, size_t padded) {
    return LS_CHUNK * padded + ls_pair_index(channel, key, LS_CHUNK);
}

/* One head of one row, part way through its keys. Arrays are padded with zeros to ls_padded_head. */
typedef struct {
    float sums[LS_MAX_HEAD];
    int16_t codes[LS_MAX_HEAD];
    float scale; /* of the codes, times the scale of the scores */
    uint32_t position;
    ls_softmax_state softmax;
} ls_query;

/* ---- The kernels ---- */

/* out[token][LS_STRIP] = one strip of the weights times `tokens` inputs. Rows past the matrix's last hold no meaning.
 */
typedef void ls_matmul_fn(float *out, const ls_matrix *weights, size_t strip, const void *input, size_t tokens);

typedef struct {
    /* y = (x * s) * gain, where s = 1 / sqrt(mean(x^2) + epsilon). n <= LS_MAX_COLUMNS. y may be x. */
    void (*rmsnorm)(float *y, const float *x, const float *gain, size_t n, float epsilon);

    /* Quantizes a row as weights in `layout` need it, to spans that lie `stride` apart, padded to whole blocks. */
    void (*quantize)(ls_code_span *out, size_t stride, const float *x, size_t n, ls_layout layout);
    ls_matmul_fn *matmul;

    void (*add)(float *y, const float *x, size_t n);                                  /* y = y + x */
    void (*gate)(float *y, const float *up, size_t n, ls_activation activation);      /* y = activation(y) * up */
    void (*gate_pairs)(float *y, const float *x, size_t n, ls_activation activation); /* from 2n of x */

    /* Rotates channels i and i + n / 2 by the angles [cosines, sines]. */
    void (*rope)(float *y, const float *x, const float *angles, size_t n);
    /* Both write ls_padded_head(n) codes and return the scale. Queries are quantized as keys are. */
    float (*quantize_key)(int16_t *codes, const float *x, size_t n);
    float (*quantize_value)(int16_t *codes, const float *x, size_t n);
    /* Merges into each query the keys of a chunk up to the query's position. `first` is the position of the chunk's
     * first key; no query stands before it, and their positions do not fall. */
    void (*attend)(ls_query *queries, size_t count, const ls_kv_chunk *chunk, size_t first, size_t head_size);

    /* The id with the largest ls_token_key. */
    size_t (*argmax)(const float *logits, size_t n);
    void (*weigh)(uint32_t *weights, const float *logits, size_t n, float top, float temperature);
} ls_cpu_kernels;

extern const ls_cpu_kernels ls_kernels_portable, ls_kernels_avx2, ls_kernels_avx512;

typedef struct {
    const char *name, *description;
    const ls_cpu_kernels *kernels;
    bool (*present)(void);
} ls_isa;

/* Every instruction set in this build, best first, ending with a NULL name. */
extern const ls_isa ls_isas[];

/* The index-th of those that this processor has, or NULL. */
const ls_isa *ls_isa_present(unsigned index);

/* The last step of a row sum: adds neighbours, level by level, until one is left. An odd one out goes up as it is. */
LS_INLINE float ls_sum_by_pairs(float *x, size_t n) {
    for (size_t step = 1; step < n; step *= 2)
        for (size_t i = 0; i + step < n; i += 2 * step) x[i] = x[i] + x[i + step];
    return x[0];
}

#endif
