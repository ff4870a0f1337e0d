/* A row is a lane here too, so the compiler can vectorize the loops over a panel. */
#include "quant/grid.h"

#include "base/clones.h"
#include "base/memory.h"
#include "quant/blocks.h"

#include <float.h>
#include <stdalign.h>

#define EACH_BLOCK(b) _Pragma("GCC unroll 8") for (unsigned(b) = 0; (b) < BLOCKS; (b)++)
/* Unrolled, these would not be vectorized. */
#define EACH_ROW(r) _Pragma("GCC unroll 1") for (unsigned(r) = 0; (r) < LS_PANEL; (r)++)

/* ---- F16 and BF16 ---- */

/* Turns a span's floats into codes, in place. */
LS_INLINE void round_to_grid(float *restrict scales, uint32_t *restrict words, size_t pairs, ls_layout stored,
                             const float *factors) {
    enum { WORDS = LS_SPAN / 2 * LS_PANEL, BLOCK_PAIRS = LS_GRID_BLOCK / 2 };
    alignas(LS_VECTOR_BYTES) float firsts[WORDS], seconds[WORDS], sums[WORDS], multipliers[LS_PANEL];
    for (size_t pair = 0; pair < pairs; pair++) {
        if (pair % BLOCK_PAIRS == 0) /* a longer loop gets wider vectors */
            for (size_t i = pair * LS_PANEL, left = (size_t)BLOCK_PAIRS * LS_PANEL; left--; i++) {
                firsts[i] = ls_float_at(&(uint16_t){(uint16_t)words[i]}, stored, 0);
                seconds[i] = ls_float_at(&(uint16_t){(uint16_t)(words[i] >> 16)}, stored, 0);
            }
        const float first = factors ? factors[2 * pair] : 1, second = factors ? factors[2 * pair + 1] : 1;
        EACH_ROW (r) {
            const size_t i = pair * LS_PANEL + r;
            firsts[i] *= first;
            seconds[i] *= second;
            sums[i] = firsts[i] * firsts[i] + seconds[i] * seconds[i];
        }
    }
    memset(sums + pairs * LS_PANEL, 0, (LS_SPAN / 2 - pairs) * LS_PANEL * sizeof *sums);
    for (size_t apart = LS_PANEL; apart < WORDS; apart *= 2) /* the contract's row sum */
        for (float *sum = sums; sum < sums + WORDS; sum += 2 * apart) {
            float other[LS_PANEL];
            memcpy(other, sum + apart, sizeof other);
            for (size_t r = 0; r < LS_PANEL; r++) sum[r] += other[r];
        }
    for (size_t r = 0; r < LS_PANEL; r++) {
        const ls_quantizer q = ls_grid_quantizer(sums[r]);
        multipliers[r] = q.multiplier;
        scales[r] = q.scale;
        for (size_t i = r; q.multiplier == 0 && i < pairs * LS_PANEL; i += LS_PANEL) firsts[i] = seconds[i] = 0;
    }
    for (size_t i = 0; i < pairs * LS_PANEL; i += LS_PANEL)
        for (size_t r = 0; r < LS_PANEL; r++) { /* ls_grid_code */
            const int32_t first = (int32_t)ls_grid_round(firsts[i + r] * multipliers[r]),
                          second = (int32_t)ls_grid_round(seconds[i + r] * multipliers[r]);
            words[i + r] = (uint16_t)first | (uint32_t)second << 16;
        }
}

/* ---- Block formats ---- */

enum { BLOCKS = LS_SPAN / LS_BLOCK, CANDIDATES = 16, LARGEST_CENTRE = INT16_MAX >> LS_CENTRE_SHIFT };

/* The lengths before rounding. That adds up to 96 to the first, whose input has LS_INPUT_RADIUS, and 144 to the second,
 * whose input is 256 signed bytes. So the product of the two lengths stays under 2^24. */
#define SUBSCALED_RADIUS 4690.0F
#define CENTRED_RADIUS 8040.0F

/* A span as it is stored, by block and row. Past a row's end, all is zero. */
typedef struct {
    uint16_t scales[BLOCKS][LS_PANEL];                         /* with centres, the span's scale and its minimum */
    uint16_t minima[BLOCKS][LS_PANEL];                         /* where each block has its own */
    int8_t subscales[2][BLOCKS][LS_PANEL];                     /* by ls_term */
    int16_t sums[BLOCKS][LS_PANEL], squares[BLOCKS][LS_PANEL]; /* of the levels */
} stored_span;

/* ls_code_level, but for FP4's sign, as arithmetic that a compiler can vectorize. */
LS_INLINE int16_t level_of(ls_layout l, uint8_t code) {
    if (l != LS_LAYOUT_GRID_FP4) return (int16_t)(code - ls_layout_offset(l));
    const uint8_t size = code % 8;
    return (uint8_t)(size + LS_MAX(size, 4) - 4 + (size == 7 ? 2 : 0));
}

LS_INLINE void measure_levels(stored_span *w, ls_layout l, unsigned b, unsigned r, const uint8_t *codes) {
    int16_t sum = 0, squares = 0;
    for (size_t i = 0; i < LS_BLOCK; i++) {
        const int16_t level = level_of(l, codes[i]);
        sum = (int16_t)(sum + level);
        squares = (int16_t)(squares + level * level);
    }
    w->squares[b][r] = squares;
    if (ls_layout_has(l, LS_CENTRES)) w->sums[b][r] = sum;
}

LS_INLINE float nearest(float x) { return (x + LS_MAGIC) - LS_MAGIC; }

/* ---- Q4_0 and MXFP4: each scale becomes a whole multiple of its span's ---- */

typedef struct {
    float ratios[BLOCKS][LS_PANEL];              /* of the scales to the largest */
    float sizes[LS_PANEL];                       /* of that, or NaN if a scale is not finite */
    float lengths[LS_PANEL], inverses[LS_PANEL]; /* of the weights over their size; 1 / the ratios' sum of squares */
} scale_ratios;

LS_INLINE void measure_scales(scale_ratios *s, const stored_span *w, ls_layout stored) {
    float largest[LS_PANEL] = {0};
    uint32_t faults[LS_PANEL] = {0};
    EACH_BLOCK (b)
        EACH_ROW (r) { /* the scale of a block of zeros does not count */
            const uint32_t bits = ls_bits(ls_scale_value(stored, w->scales[b][r]));
            const bool finite = (bits & LS_INFINITY_BITS) != LS_INFINITY_BITS;
            s->ratios[b][r] = ls_from_bits(bits & (0U - (finite & (w->squares[b][r] != 0))));
            largest[r] = LS_MAX(largest[r], fabsf(s->ratios[b][r]));
            faults[r] |= (0U - !finite) & LS_NAN_BITS;
        }
    EACH_ROW (r) {
        const float size = LS_MAX(largest[r], FLT_MIN);
        float squares = 0, weights = 0;
        EACH_BLOCK (b) {
            const float ratio = s->ratios[b][r] /= size;
            squares += ratio * ratio;
            weights += ratio * ratio * (float)w->squares[b][r];
        }
        s->sizes[r] = ls_from_bits(ls_bits(largest[r]) | faults[r]);
        s->lengths[r] = sqrtf(weights + FLT_MIN);
        s->inverses[r] = 1 / (squares + FLT_MIN);
    }
}

/* If the largest scale gets the sub-scale `top`, the best scale for the span is size / (top + shift). */
typedef struct {
    float shift, error;
} fit;

LS_INLINE fit fit_of(const scale_ratios *s, unsigned r, float top) {
    float along = 0, squares = 0;
    EACH_BLOCK (b) {
        const float exact = s->ratios[b][r] * top, error = nearest(exact) - exact;
        along += error * s->ratios[b][r];
        squares += error * error;
    }
    const float shift = along * s->inverses[r];
    return (fit){shift, fabsf(squares - along * shift) / (top * top)};
}

/* Lowers each top to the best of the next few, which leaves under half of the squared error. */
LS_INLINE void search_tops(float tops[LS_PANEL], const scale_ratios *s) {
    int32_t least[LS_PANEL]; /* an error, with its candidate in the last bits */
    EACH_ROW (r) least[r] = INT32_MAX;
    for (int32_t i = 0; i < CANDIDATES; i++)
        EACH_ROW (r) {
            const int32_t own = ((int32_t)ls_bits(fit_of(s, r, tops[r] - (float)i).error) & -CANDIDATES) | i;
            least[r] = LS_MIN(least[r], own);
        }
    EACH_ROW (r) tops[r] -= (float)(least[r] % CANDIDATES);
}

LS_INLINE void round_scales(uint8_t *span, const stored_span *w, ls_layout stored) {
    const bool powers = ls_layout_has(stored, LS_POWERS);
    const ls_plane plane = ls_grid_subscale_plane(ls_multiplied_layout(stored));
    scale_ratios s;
    float tops[LS_PANEL];
    measure_scales(&s, w, stored);
    EACH_ROW (r) {
        const float top = (float)(int32_t)LS_MIN(SUBSCALED_RADIUS / s.lengths[r], INT8_MAX);
        tops[r] = powers ? ls_from_bits(ls_bits(top) & LS_INFINITY_BITS) : top;
    }
    if (!powers) search_tops(tops, &s);
    EACH_ROW (r) ((float *)span)[r] = s.sizes[r] / (powers ? tops[r] : tops[r] + fit_of(&s, r, tops[r]).shift);
    uint32_t *words = (uint32_t *)(span + plane.start);
    EACH_BLOCK (b)
        EACH_ROW (r) {
            const float subscale = nearest(s.ratios[b][r] * tops[r]);
            const uint32_t field =
                powers ? (ls_bits(LS_MAX(subscale, 0.5F)) >> 23) - (ls_bits(0.5F) >> 23) : (uint8_t)(int32_t)subscale;
            words[b * plane.bits / 32 * LS_PANEL + r] |= field << b * plane.bits % 32;
        }
}

/* ---- Q4_K and Q5_K: a weight is a whole multiple of the span's scale already, but for its block's centre ---- */

/* Blocks that have their own scales and minima, as AWQ's do, are first given a span's scale as Q4_0's are. */
LS_INLINE void choose_scales(float scales[LS_PANEL], const stored_span *w, ls_layout stored) {
    scale_ratios s;
    measure_scales(&s, w, stored);
    EACH_ROW (r) scales[r] = (1 << LS_CENTRE_SHIFT) - 1;
    search_tops(scales, &s);
    EACH_ROW (r) scales[r] = s.sizes[r] / scales[r];
}

LS_INLINE ls_layout grid_layout(ls_layout stored) {
    return stored == LS_LAYOUT_Q4_MINIMA ? LS_LAYOUT_GRID_K4 : ls_multiplied_layout(stored);
}

/* A span that is too long, or whose centres are too large, is rare. It gets a larger scale. */
LS_INLINE void round_centres(uint8_t *span, const stored_span *w, ls_layout from) {
    const ls_layout l = grid_layout(from);
    const bool own = ls_layout_has(from, LS_BLOCK_SCALES);
    const float unit = (float)ls_centre_unit(l);
    float scales[BLOCKS][LS_PANEL], centres[BLOCKS][LS_PANEL];
    float lengths[LS_PANEL] = {0}, largest[LS_PANEL] = {0}, stored[2][LS_PANEL], inverses[LS_PANEL];
    for (ls_term term = LS_OF_SCALE; term <= LS_OF_MINIMUM; term++)
        EACH_ROW (r) stored[term][r] = ls_f16_to_f32(w->scales[term][r]);
    if (own) choose_scales(stored[LS_OF_SCALE], w, from);
    EACH_BLOCK (b)
        EACH_ROW (r) {
            const float scale =
                own ? ls_f16_to_f32(w->scales[b][r]) : stored[LS_OF_SCALE][r] * (float)w->subscales[LS_OF_SCALE][b][r];
            const float minimum = own ? ls_f16_to_f32(w->minima[b][r])
                                      : stored[LS_OF_MINIMUM][r] * (float)w->subscales[LS_OF_MINIMUM][b][r];
            const float centre = centres[b][r] = scale * (float)ls_layout_offset(l) + minimum;
            scales[b][r] = own && !w->squares[b][r] ? 0 : scale;
            lengths[r] += scale * scale * (float)w->squares[b][r] +
                          centre * (2 * scale * (float)w->sums[b][r] + LS_BLOCK * centre);
            largest[r] = LS_MAX(largest[r], fabsf(centre));
        }
    EACH_ROW (r) {
        const float needed = LS_MAX(sqrtf(fabsf(lengths[r])) / CENTRED_RADIUS, largest[r] / (LARGEST_CENTRE * unit));
        const float scale = copysignf(LS_MAX(fabsf(stored[LS_OF_SCALE][r]), needed), stored[LS_OF_SCALE][r]);
        const bool finite = ls_magnitude(lengths[r]) < LS_INFINITY_BITS;
        ((float *)span)[r] = finite ? scale : ls_from_bits(LS_NAN_BITS);
        inverses[r] = finite && scale != 0 ? 1 / scale : 0;
        for (unsigned b = 0; !finite && b < BLOCKS; b++) scales[b][r] = centres[b][r] = 0;
    }
    uint32_t *words = (uint32_t *)(span + ls_grid_subscale_plane(l).start);
    EACH_BLOCK (b)
        EACH_ROW (r) {
            const int32_t subscale = ls_round(scales[b][r] * inverses[r]),
                          centre = ls_round(centres[b][r] * inverses[r] / unit);
            words[b / 2 * LS_PANEL + r] |= (uint32_t)(uint16_t)(subscale + centre * (1 << LS_CENTRE_SHIFT))
                                           << b % 2 * 16;
        }
}

/* ---- A panel ---- */

LS_INLINE void gather(stored_span *w, ls_row row, ls_layout stored, unsigned r, size_t blocks) {
    const bool centred = ls_layout_has(stored, LS_SPAN_SCALES);
    for (unsigned b = 0; b < blocks; b++) {
        measure_levels(w, grid_layout(stored), b, r, row.codes + (size_t)b * LS_BLOCK);
        if (!centred) w->scales[b][r] = row.scales[b];
        if (stored == LS_LAYOUT_Q4_MINIMA) w->minima[b][r] = row.minima[b];
        for (ls_term term = LS_OF_SCALE; centred && term <= LS_OF_MINIMUM; term++)
            w->subscales[term][b][r] = row.subscales[term * BLOCKS + b];
    }
    if (!centred) return;
    w->scales[LS_OF_SCALE][r] = *row.scales;
    w->scales[LS_OF_MINIMUM][r] = *row.minima;
}

LS_INLINE void grid_scales(uint8_t *span, const ls_row *rows, ls_layout stored, size_t columns) {
    const ls_layout l = grid_layout(stored);
    for (size_t first = 0; first < columns; first += LS_SPAN, span += ls_span_bytes(l)) {
        stored_span w = {0};
        EACH_ROW (r)
            gather(&w, ls_row_unit(rows[r], stored, first / ls_unit_columns(stored)), stored, r,
                   LS_MIN(LS_SPAN, columns - first) / LS_BLOCK);
        if (ls_layout_has(l, LS_CENTRES))
            round_centres(span, &w, stored);
        else
            round_scales(span, &w, stored);
    }
}

LS_INLINE void grid_floats(uint8_t *span, ls_layout stored, size_t columns, const float *factors) {
    for (size_t first = 0; first < columns; first += LS_SPAN, span += ls_span_bytes(LS_LAYOUT_GRID))
        round_to_grid((float *)span, (uint32_t *)(span + LS_GRID_HEADER), LS_MIN(LS_SPAN, columns - first) / 2, stored,
                      factors ? factors + first : NULL);
}

LS_CLONED static void round_panel(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns,
                                  const float *factors) {
    switch (stored) { /* as a constant */
    case LS_LAYOUT_F16: grid_floats(panel, LS_LAYOUT_F16, columns, factors); break;
    case LS_LAYOUT_BF16: grid_floats(panel, LS_LAYOUT_BF16, columns, factors); break;
    case LS_LAYOUT_Q4: grid_scales(panel, rows, LS_LAYOUT_Q4, columns); break;
    case LS_LAYOUT_Q4_MINIMA: grid_scales(panel, rows, LS_LAYOUT_Q4_MINIMA, columns); break;
    case LS_LAYOUT_FP4: grid_scales(panel, rows, LS_LAYOUT_FP4, columns); break;
    case LS_LAYOUT_K4: grid_scales(panel, rows, LS_LAYOUT_K4, columns); break;
    default: grid_scales(panel, rows, LS_LAYOUT_K5, columns); break;
    }
}

void ls_grid_panel(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns, const float *factors) {
    round_panel(panel, rows, stored, columns, factors);
}
