/* The CPU's kernels: one table for each instruction set, all giving the bits that docs/numerics.md defines.
 *
 * Kernels run in the contract's floating-point environment, never allocate, take float arrays at any element
 * alignment and touch nothing beyond them. Every count is at least 1. */
#ifndef LS_BACKEND_CPU_KERNELS_H
#define LS_BACKEND_CPU_KERNELS_H

#include "plan/plan.h"

#include <assert.h>
#include <stdalign.h>

enum {
    LS_SPAN_BLOCKS = LS_SPAN / LS_BLOCK,
    LS_CPU_TOKEN_GROUP = 128, /* the most tokens that pass over a strip of weights together */
    LS_CPU_DELTA_TOKENS = 12, /* that pass over a delta net's state together */
    LS_CPU_QUERY_BATCH = 16   /* the most queries that a kernel takes */
};

/* ---- A matmul's input. It is stored [span][token], which is the order in which a matmul reads it ---- */

/* Weight codes are unsigned, so an integer dot starts from -offset * (sum of the input's codes), not from zero.
 * Where a span or a row has one scale, that stands in the first block, and so does the start of them all. */
typedef struct {
    int8_t codes[LS_SPAN];
    union {
        int32_t start[LS_SPAN_BLOCKS]; /* that correction; with block scales, plus LS_MAGIC_BITS */
        float total[LS_SPAN_BLOCKS];   /* with block minima instead: the sum of the codes, times their scale */
        int16_t sums[4][2][2]; /* with sub-scales instead: the sum that sub-scale 4g + 2h + odd serves is [g][odd][h] */
        int16_t block_sums[LS_SPAN_BLOCKS]; /* with centres instead: each block's, times ls_centre_unit */
    };
    float scale[LS_SPAN_BLOCKS];
    float bias[LS_SPAN_BLOCKS]; /* -LS_MAGIC * scale */
    float span_scale;           /* with ls_input_has_subscales, where `scale` holds those */
} ls_code_span;

typedef struct {
    float values[LS_SPAN];
} ls_float_span;

typedef struct {
    int16_t codes[LS_SPAN];
    float scale;
} ls_grid_span;

LS_INLINE size_t ls_input_span_bytes(ls_layout l) {
    if (l == LS_LAYOUT_GRID) return sizeof(ls_grid_span);
    return ls_layout_is_float(l) ? sizeof(ls_float_span) : sizeof(ls_code_span);
}

LS_INLINE int16_t *ls_subscale_sum(ls_code_span *span, size_t j) { return &span->sums[j / 4][j % 2][j % 4 / 2]; }

/* Records the scale of block b, and the sums of the two halves of its codes. */
LS_INLINE void ls_finish_block(ls_code_span *span, size_t b, ls_layout l, float scale, int32_t first, int32_t second) {
    const int32_t sum = first + second;
    span->scale[b] = scale;
    span->bias[b] = -LS_MAGIC * scale;
    if (ls_layout_is_ternary(l)) {
        span->start[0] = (b ? span->start[0] : 0) - ls_layout_offset(l) * sum;
    } else if (ls_layout_has(l, LS_CENTRES)) {
        span->block_sums[b] = (int16_t)(sum * ls_centre_unit(l));
    } else if (ls_layout_has(l, LS_SUBSCALES_32)) {
        *ls_subscale_sum(span, b) = (int16_t)sum;
    } else if (ls_layout_has(l, LS_SUBSCALES_16)) {
        *ls_subscale_sum(span, 2 * b) = (int16_t)first;
        *ls_subscale_sum(span, 2 * b + 1) = (int16_t)second;
    } else if (ls_layout_has(l, LS_MINIMA)) {
        span->total[b] = (float)sum * scale;
    } else {
        span->start[b] = LS_MAGIC_BITS - ls_layout_offset(l) * sum;
    }
}

/* ---- The KV cache of one head for LS_CHUNK tokens ---- */

/* Keys and values are both panels of 16 lanes with a pair of 16-bit codes in each, so one product serves both:
 * keys are [key / 16][channel / 2][key % 16][2], and values [channel / 16][key / 2][channel % 16][2]. */
typedef struct {
    float key_scales[LS_CHUNK];
    float value_scales[LS_CHUNK]; /* see ls_cached_value_scale */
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

/* A head's squares are added by adjacent pairs, so a wide one's are those of two spans. */
LS_INLINE float ls_head_squares(float (*sum_of_squares)(const float *, size_t), const float *x, size_t n) {
    return n <= LS_SPAN ? sum_of_squares(x, n) : sum_of_squares(x, LS_SPAN) + sum_of_squares(x + LS_SPAN, n - LS_SPAN);
}

/* One head of one row, part way through its keys. Arrays are padded with zeros to ls_padded_head. */
typedef struct {
    alignas(LS_VECTOR_BYTES) float sums[LS_MAX_HEAD];
    int16_t codes[LS_MAX_HEAD];
    float scale;               /* see ls_query_quantizer */
    uint32_t oldest, position; /* the first and the last key that it sees */
    ls_softmax_state softmax;
} ls_query;

/* A chunk on a query's way through the cache. */
typedef struct {
    const ls_kv_chunk *chunk;
    const ls_kv_chunk *next; /* is worth fetching meanwhile; or NULL */
    size_t first;            /* the position of the chunk's first key */
    size_t head_size;
} ls_chunk_visit;

/* What a chunk adds to a query. It does not depend on any other chunk, so any thread may work it out. */
typedef struct {
    alignas(LS_VECTOR_BYTES) int32_t dots[LS_MAX_HEAD]; /* of the weights with each channel of the values */
    ls_chunk_summary summary;
} ls_partial;

/* The keys that a query sees, counted from the first of a chunk that has some. */
typedef struct {
    size_t begin, end;
} ls_key_range;

LS_INLINE ls_key_range ls_visible_keys(const ls_query *query, size_t first) {
    const size_t end = query->position + 1 - first;
    return (ls_key_range){query->oldest > first ? query->oldest - first : 0, end < LS_CHUNK ? end : LS_CHUNK};
}

/* ---- Softmax and the norms. Their kernels take a tile, each row of which is one chunk ---- */

LS_INLINE size_t ls_chunk_length(size_t width, size_t chunk) {
    const size_t left = width - chunk * LS_SUM_CHUNK;
    return left < LS_SUM_CHUNK ? left : LS_SUM_CHUNK;
}

/* y = fma(values - origin, scale, shift) * gamma + bias, with a scaling for each row. */
typedef struct {
    ls_rows y, values, gamma, bias; /* the values are f32, or of y's type */
    const ls_scaling *scalings;     /* NULL, with no gamma or bias: y = values */
    bool stream;                    /* y will have left the cache before it is read, so it need not enter it */
    ls_rows next[2];                /* inputs of the same shape that are worth fetching meanwhile */
} ls_emission;

/* ---- A value head of a delta net. Its state is panels of 16 columns, each [row][column] ---- */

/* These are copies, because a batch's rows are often so far apart that they share a set of the cache. */
typedef struct {
    alignas(LS_VECTOR_BYTES) float query[LS_MAX_DELTA_SIZE], key[LS_MAX_DELTA_SIZE], value[LS_MAX_DELTA_SIZE];
    float *out;
    float step, strength;
} ls_delta_token;

typedef struct {
    ls_delta_token at[LS_CPU_DELTA_TOKENS];
    size_t count;
    float step_bias, rate;
} ls_delta_tokens;

/* `to` may be `from`. */
typedef void ls_recur_fn(float *to, const float *from, const ls_delta_tokens *tokens, size_t size);

/* ---- The kernels ---- */

/* out[token][LS_STRIP] = one strip of the weights times `tokens` inputs. Rows past the matrix's last mean nothing. */
typedef void ls_matmul_fn(float *out, const ls_matrix *weights, size_t strip, const void *input, size_t tokens);

typedef struct {
    /* Between floats of any type and f32. */
    void (*widen)(float *y, const void *x, size_t n, ls_type type);
    void (*narrow)(void *y, const float *x, size_t n, ls_type type);

    /* values = x + addend or, with no addend, x * scale; as f32. */
    void (*stage)(const ls_rows *values, const ls_rows *x, const ls_rows *addend, float scale, size_t rows);
    /* The values are f32, but for LayerNorm's. A softmax's `exps` are too: they receive each element's exp, and may be
     * `values`. */
    void (*summarize)(ls_summary *out, const ls_rows *exps, const ls_rows *values, size_t rows, ls_row_kind kind);
    /* That of a row, from those of its chunks, which lie `stride` apart. */
    ls_summary (*merge)(ls_row_kind kind, const ls_summary *chunks, size_t stride, size_t width);
    /* `rows` are the summaries of the chunks' rows; NULL if each chunk is a whole row. */
    void (*scale)(ls_scaling *out, const ls_summary *chunks, size_t count, ls_row_kind kind, const ls_summary *rows,
                  size_t row_stride, const ls_row_constants *constants);
    void (*emit)(const ls_emission *emission, size_t rows);
    void (*fence)(void); /* makes streamed results visible to other threads; NULL if nothing is streamed */
    float (*sum)(const float *x, size_t n); /* of one chunk */

    uint32_t (*largest_magnitude)(const float *x, size_t n);
    /* Quantizes up to a span as weights in `layout` need it, padded as their rows are. `row` is used if the row has one
     * scale. */
    void (*quantize)(ls_code_span *out, const float *x, size_t n, ls_layout layout, ls_quantizer row);
    void (*quantize_grid)(ls_grid_span *out, const float *x, size_t n); /* up to a span, which it pads with zeros */
    ls_matmul_fn *matmul;

    /* y = ls_mapped(x, other), and may be either. */
    void (*map)(float *y, const float *x, const float *other, size_t n, ls_map_kind kind, ls_activation activation);
    void (*gate_pairs)(float *y, const float *x, size_t n, ls_activation activation); /* from 2n of x */
    void (*add_scaled)(float *y, const float *x, size_t n, float scale);              /* y = fma(x, scale, y) */

    void (*hadamard)(float *y, size_t n, size_t size); /* in place, on each block of that size */

    /* y = ls_convolved, for whole vectors of channels, whose taps lie `stride` apart. */
    void (*convolve)(float *y, const float *const inputs[LS_TAPS], const float *taps, size_t stride, size_t n);
    ls_recur_fn *recur;

    void (*angles)(float *angles, const uint64_t *steps, size_t pairs, uint64_t position);
    /* Rotate channels i and i + n / 2, or 2i and 2i + 1, by the angles [cosines, sines]. y may be x. */
    void (*rope)(float *y, const float *x, const float *angles, size_t n);
    void (*rope_adjacent)(float *y, const float *x, const float *angles, size_t n);
    /* Each writes ls_padded_head(n) codes and returns their scale. */
    float (*quantize_query)(int16_t *codes, const float *x, size_t n, float score_scale);
    float (*quantize_key)(int16_t *codes, const float *x, size_t n);
    float (*quantize_value)(int16_t *codes, const float *x, size_t n);
    /* Scores, softmax and weighted values for one chunk. Each query sees some of its keys, and the queries' positions
     * do not fall. */
    void (*attend)(ls_partial *out, const ls_query *queries, size_t count, const ls_chunk_visit *visit);
    /* Merges a partial result into each query. A query takes its chunks in order. */
    void (*accumulate)(ls_query *queries, const ls_partial *partials, size_t count, size_t head_size);
    void (*finish)(ls_query *query, size_t head_size); /* turns its sums into its results */

    /* The id with the largest ls_token_key. */
    size_t (*argmax)(const float *logits, size_t n);
    void (*probabilities)(float *y, const float *logits, size_t n, float top, float temperature); /* y may be logits */
    /* Of the logits above `limit`, in up to a block: their places, in rising order; and their total weight. */
    size_t (*list_above)(uint32_t *places, const float *logits, size_t n, float limit);
    uint64_t (*weight_above)(const float *logits, size_t n, float limit, float top, float temperature);
} ls_cpu_kernels;

extern const ls_cpu_kernels ls_kernels_portable, ls_kernels_avx2, ls_kernels_avxvnni, ls_kernels_avx512bw,
    ls_kernels_avx512, ls_kernels_neon, ls_kernels_neondot, ls_kernels_i8mm;

typedef struct {
    const char *name, *description;
    const ls_cpu_kernels *kernels;
    bool (*present)(void);
} ls_isa;

/* Every instruction set in this build, best first, ending with a NULL name. */
extern const ls_isa ls_isas[];

/* The index-th of those that this processor has, or NULL. */
const ls_isa *ls_isa_present(unsigned index);

#endif
