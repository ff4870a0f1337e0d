/* The scalar maths of softmax and the norms (docs/numerics.md), for C, CUDA and GLSL.
 *
 * Each takes three steps: summarize every chunk of a row on its own, merge the summaries, and scale every element.
 * Only the merge looks beyond a chunk, so a row may be spread over any number of threads or blocks. */
#ifndef LS_NUMERICS_ROWS_H
#define LS_NUMERICS_ROWS_H

#include "numerics/maths.h"

/* Of a chunk or of a row.
 * - The softmaxes: the largest element, and the sum of exp(x - that).
 * - LayerNorm: an origin that is within a deviation of the mean, and the sums of x - that and of its square.
 * - RMSNorm: only the sum of squares. */
LS_STRUCT(ls_summary) {
    float origin, sum, squares;
    float unused; /* so that a GPU moves it in one access */
};

/* An element becomes fma(x - origin, scale, shift). For the softmax, x is the element's exp. */
LS_STRUCT(ls_scaling) { float origin, scale, shift; };

/* What scaling needs to know of an operation. */
LS_STRUCT(ls_row_constants) { float width, inverse_width, epsilon; };

#ifndef LS_GLSL
typedef enum { LS_SOFTMAX, LS_LOG_SOFTMAX, LS_LAYER_NORM, LS_RMS_NORM } ls_row_kind;

LS_CONSTANT bool ls_is_softmax(ls_row_kind kind) { return kind <= LS_LOG_SOFTMAX; }

LS_INLINE ls_row_constants ls_row_constants_of(size_t width, float epsilon) {
    const ls_row_constants constants = {(float)width, 1.0F / (float)width, epsilon};
    return constants;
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
#endif

/* ---- LayerNorm's origin: the mean of a chunk's first elements, unless its sums show that to be too far off ---- */

#define LS_ORIGIN_SAMPLE 32U

/* Whether subtracting the mean's square would cancel over a quarter of the mean square. A NaN counts. */
LS_INLINE bool ls_is_off_centre(ls_summary chunk, float inverse_count) {
    return !(ls_fsub(chunk.squares, ls_fmul(ls_fmul(ls_fmul(chunk.sum, inverse_count), chunk.sum), 4.0F)) >= 0);
}

LS_INLINE float ls_chunk_mean(ls_summary chunk, float inverse_count) {
    return fmaf(chunk.sum, inverse_count, chunk.origin);
}

/* ---- Merging: what each chunk adds to the row's sums ---- */

LS_INLINE float ls_softmax_rescale(ls_summary chunk, float row_max) {
    return ls_exp(ls_fsub(chunk.origin, ls_softmax_origin(row_max)));
}

/* Toward the row's mean, which is measured from the first chunk's. `count` is the chunk's length. */
LS_INLINE float ls_mean_term(ls_summary chunk, float count, float first) {
    return ls_fmul(ls_fsub(chunk.origin, first), count);
}

/* The same chunk's sums about another origin. */
LS_INLINE ls_summary ls_recentre(ls_summary chunk, float count, float origin) {
    const float move = ls_fsub(chunk.origin, origin), sum = fmaf(count, move, chunk.sum);
    const ls_summary moved = {origin, sum, fmaf(move, ls_fadd(chunk.sum, sum), chunk.squares), 0};
    return moved;
}

/* ---- Scaling ---- */

#define LS_LEAST_SCALE LS_POW2(-60) /* times the least exp, this is still a normal number */

/* With an epsilon of 0, a row with no spread gets 0 and not infinity. */
LS_INLINE float ls_rstd(float variance, float epsilon) { return ls_inverse_root(ls_fadd(variance, epsilon)); }

LS_INLINE float ls_rms_scale(float sum_of_squares, float width, float epsilon) {
    return ls_rstd(ls_fdiv(sum_of_squares, width), epsilon);
}

/* For the elements of one chunk. Unless the row was `merged` from several, the chunk is the row. */
LS_INLINE ls_scaling ls_row_scaling(ls_row_kind kind, ls_summary row, ls_summary chunk, bool merged,
                                    ls_row_constants c) {
    ls_scaling s = {0, 1, -0.0F};
    if (kind == LS_SOFTMAX) {
        s.scale = ls_softmax_factor(row.sum);
        if (merged) s.scale = ls_fmul(ls_softmax_rescale(chunk, row.origin), s.scale);
        if (merged) s.scale = LS_SELECT(s.scale < LS_LEAST_SCALE, 0.0F, s.scale);
    } else if (kind == LS_LOG_SOFTMAX) {
        s.origin = ls_softmax_origin(row.origin);
        s.shift = ls_fneg(LS_SELECT(row.sum > 0, ls_log(row.sum), row.sum));
    } else if (kind == LS_LAYER_NORM) {
        const float rest = ls_fmul(row.sum, c.inverse_width);
        const float variance = fmaf(ls_fneg(rest), rest, ls_fmul(row.squares, c.inverse_width));
        s.origin = chunk.origin;
        s.scale = ls_rstd(LS_SELECT(variance < 0, 0.0F, variance), c.epsilon);
        s.shift = ls_fmul(merged ? ls_fsub(ls_fsub(s.origin, row.origin), rest) : ls_fneg(rest), s.scale);
    } else {
        s.scale = ls_rms_scale(row.squares, c.width, c.epsilon);
    }
    return s;
}

#endif
