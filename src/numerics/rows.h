/* The scalar maths of softmax and the norms (docs/numerics.md), shared by C and CUDA.
 *
 * Each takes three steps: summarize every chunk of a row on its own, merge the summaries, and scale every element.
 * Only the merge looks beyond a chunk, so a row may be spread over any number of threads or blocks. */
#ifndef LS_NUMERICS_ROWS_H
#define LS_NUMERICS_ROWS_H

#include "numerics/maths.h"

typedef enum { LS_SOFTMAX, LS_LOG_SOFTMAX, LS_LAYER_NORM, LS_RMS_NORM } ls_row_kind;

LS_CONSTANT bool ls_is_softmax(ls_row_kind kind) { return kind <= LS_LOG_SOFTMAX; }

/* Of a chunk or of a row.
 * - The softmaxes: the largest element, and the sum of exp(x - that).
 * - LayerNorm: nearly the mean, and the sums of x - that and of its square. The first sum is what rounding took from
 *   the mean, which matters when the mean is far larger than the deviation.
 * - RMSNorm: only the sum of squares. */
typedef struct {
    float origin, sum, squares;
    float unused; /* so that a GPU moves it in one access */
} ls_summary;

/* An element becomes fma(x - origin, scale, shift). For the softmax, x is the element's exp. */
typedef struct {
    float origin, scale, shift;
} ls_scaling;

/* ---- log ---- */

/* For a normal x > 0: n ln 2 + ln(1 + f), with a minimax polynomial for 1 + f from sqrt(1/2) to sqrt(2). */
LS_INLINE float ls_log(float x) {
    const int32_t n = (int32_t)(ls_bits(x) - ls_bits(0x1.6a09e6p-1F)) >> 23;
    const float f = ls_from_bits(ls_bits(x) - ((uint32_t)n << 23)) - 1.0F;
    float p = fmaf(-0x1.38b576p-4F, f, 0x1.055b68p-3F);
    p = fmaf(p, f, -0x1.0d8542p-3F);
    p = fmaf(p, f, 0x1.22da1ep-3F);
    p = fmaf(p, f, -0x1.547244p-3F);
    p = fmaf(p, f, 0x1.99a008p-3F);
    p = fmaf(p, f, -0x1.000226p-2F);
    p = fmaf(p, f, 0x1.555554p-2F);
    p = fmaf(p, f, -0.5F);
    return fmaf((float)n, LS_LN2_HIGH, fmaf(p * f, f, f));
}

/* ---- Merging: what each chunk adds to the row's sums ---- */

LS_INLINE float ls_softmax_rescale(ls_summary chunk, float top) {
    return ls_exp(chunk.origin - ls_softmax_origin(top));
}

/* Toward the row's mean, which is measured from the first chunk's. `count` is the chunk's length. */
LS_INLINE float ls_mean_term(ls_summary chunk, float count, float first) { return (chunk.origin - first) * count; }

/* The same chunk's sums about another origin. */
LS_INLINE ls_summary ls_recentre(ls_summary chunk, float count, float origin) {
    const float move = chunk.origin - origin, sum = fmaf(count, move, chunk.sum);
    const ls_summary moved = {origin, sum, fmaf(move, chunk.sum + sum, chunk.squares), 0};
    return moved;
}

/* Sums any number of terms by adjacent pairs, level by level, an odd one going up as it is. Start with a count of 0. */
typedef struct {
    size_t count;
    float pending[64]; /* as in a binary counter, entry i is the sum of 2^i terms */
} ls_pair_sum;

LS_INLINE void ls_pair_sum_add(ls_pair_sum *sum, float term) {
    unsigned level = 0;
    for (size_t count = sum->count++; count & 1; count >>= 1) term = sum->pending[level++] + term;
    sum->pending[level] = term;
}

LS_INLINE float ls_pair_sum_total(const ls_pair_sum *sum) {
    float total = 0;
    for (unsigned level = 0; sum->count >> level; level++)
        if (sum->count >> level & 1) total = sum->pending[level] + total;
    return total + 0.0F;
}

/* ---- Scaling ---- */

#define LS_LEAST_SCALE 0x1p-60F /* times the least exp, this is still a normal number */

/* With an epsilon of 0, a row with no spread gets 0 and not infinity. */
LS_INLINE float ls_rstd(float variance, float epsilon) { return ls_softmax_factor(sqrtf(variance + epsilon)); }

LS_INLINE float ls_rms_scale(float sum_of_squares, float width, float epsilon) {
    return ls_rstd(sum_of_squares / width, epsilon);
}

/* What scaling needs to know of an operation. */
typedef struct {
    float width, inverse_width, epsilon;
} ls_row_constants;

LS_INLINE ls_row_constants ls_row_constants_of(size_t width, float epsilon) {
    const ls_row_constants constants = {(float)width, 1.0F / (float)width, epsilon};
    return constants;
}

/* For the elements of one chunk, which is NULL if it is the row's only one. */
LS_INLINE ls_scaling ls_row_scaling(ls_row_kind kind, ls_summary row, const ls_summary *chunk, ls_row_constants c) {
    ls_scaling s = {0, 1, -0.0F};
    if (kind == LS_SOFTMAX) {
        s.scale = ls_softmax_factor(row.sum);
        if (chunk) s.scale = ls_softmax_rescale(*chunk, row.origin) * s.scale;
        if (chunk && s.scale < LS_LEAST_SCALE) s.scale = 0;
    } else if (kind == LS_LOG_SOFTMAX) {
        s.origin = ls_softmax_origin(row.origin);
        s.shift = -(row.sum > 0 ? ls_log(row.sum) : row.sum);
    } else if (kind == LS_LAYER_NORM) {
        const float rest = row.sum * c.inverse_width, variance = fmaf(-rest, rest, row.squares * c.inverse_width);
        s.origin = chunk ? chunk->origin : row.origin;
        s.scale = ls_rstd(variance < 0 ? 0.0F : variance, c.epsilon);
        s.shift = (chunk ? (s.origin - row.origin) - rest : -rest) * s.scale;
    } else {
        s.scale = ls_rms_scale(row.squares, c.width, c.epsilon);
    }
    return s;
}

#endif
