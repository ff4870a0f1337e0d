/* A row is a lane here too, so the compiler can vectorize the loops over a panel. */
#include "quant/grid.h"

#include "base/memory.h"

#define EACH_ROW(r) for (unsigned(r) = 0; (r) < LS_PANEL; (r)++)

/* ---- F16 and BF16 ---- */

/* Turns a span's floats into codes, in place. */
LS_INLINE void round_to_grid(float *restrict scales, uint32_t *restrict words, size_t pairs, ls_layout stored) {
    enum { WORDS = LS_SPAN / 2 * LS_PANEL };
    float firsts[WORDS], seconds[WORDS], sums[WORDS], multipliers[LS_PANEL];
    for (size_t i = 0; i < pairs * LS_PANEL; i++) {
        firsts[i] = ls_float_at(&(uint16_t){(uint16_t)words[i]}, stored, 0);
        seconds[i] = ls_float_at(&(uint16_t){(uint16_t)(words[i] >> 16)}, stored, 0);
        sums[i] = firsts[i] * firsts[i] + seconds[i] * seconds[i];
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

void ls_grid_floats(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns) {
    uint8_t *span = panel;
    for (size_t first = 0; first < columns; first += LS_SPAN, span += ls_span_bytes(LS_LAYOUT_GRID)) {
        const size_t pairs = LS_MIN(LS_SPAN, columns - first) / 2;
        uint32_t *words = (uint32_t *)(span + LS_GRID_HEADER);
        for (size_t block = 0; block < pairs; block += LS_GRID_BLOCK / 2)
            for (size_t r = 0; r < LS_PANEL; r++) {
                const uint8_t *from = rows[r].codes + (first / 2 + block) * sizeof *words;
#pragma GCC unroll 32
                for (size_t i = 0; i < LS_GRID_BLOCK / 2; i++)
                    memcpy(words + (block + i) * LS_PANEL + r, from + i * sizeof *words, sizeof *words);
            }
        if (stored == LS_LAYOUT_F16)
            round_to_grid((float *)span, words, pairs, LS_LAYOUT_F16);
        else
            round_to_grid((float *)span, words, pairs, LS_LAYOUT_BF16);
    }
}

/* ---- Block formats ---- */

enum { BLOCKS = LS_SPAN / LS_BLOCK, CANDIDATES = 16, LARGEST_CENTRE = INT16_MAX >> LS_CENTRE_SHIFT };

/* The lengths before rounding. That adds up to 96 to the first, whose input has LS_INPUT_RADIUS, and 144 to the second,
 * whose input is 256 signed bytes. So the product of the two lengths stays under 2^24. */
#define SUBSCALED_RADIUS 4690.0F
#define CENTRED_RADIUS 8040.0F

/* A span as it is stored, by block and row. A weight is scale * level + centre. Past a row's end, all is zero. */
typedef struct {
    float scales[BLOCKS][LS_PANEL], centres[BLOCKS][LS_PANEL];
    float sums[BLOCKS][LS_PANEL], squares[BLOCKS][LS_PANEL]; /* of the levels */
} stored_span;

/* ls_code_level, but for FP4's sign, as arithmetic that a compiler can vectorize. */
LS_INLINE int16_t level_of(ls_layout l, uint8_t code) {
    if (l != LS_LAYOUT_GRID_FP4) return (int16_t)(code - ls_layout_offset(l));
    const uint8_t size = code % 8;
    return (uint8_t)(size + LS_MAX(size, 4) - 4 + (size == 7 ? 2 : 0));
}

LS_INLINE void measure_levels(stored_span *w, ls_layout l, unsigned b, unsigned r, const uint8_t *codes) {
    int16_t sum = 0, squares = 0;
#pragma GCC unroll 1
    for (size_t i = 0; i < LS_BLOCK; i++) {
        const int16_t level = level_of(l, codes[i]);
        sum = (int16_t)(sum + level);
        squares = (int16_t)(squares + level * level);
    }
    w->squares[b][r] = squares;
    if (ls_layout_has(l, LS_CENTRES)) w->sums[b][r] = sum;
}

LS_INLINE float nearest(float x) { return (x + LS_MAGIC) - LS_MAGIC; }

/* Q4_0 and MXFP4. Each scale is rounded to a whole multiple of the span's. What that costs depends on the sub-scale
 * that the largest gets, so several are tried, each with the scale that fits it best. Powers of two need no search. */
LS_INLINE void round_scales(uint8_t *span, stored_span *w, ls_layout l) {
    const bool powers = l == LS_LAYOUT_GRID_FP4;
    float(*ratios)[LS_PANEL] = w->scales; /* to the largest */
    float sizes[LS_PANEL] = {0}, marks[LS_PANEL] = {0}, lengths[LS_PANEL] = {0}, norms[LS_PANEL] = {0};
    for (unsigned b = 0; b < BLOCKS; b++)
        EACH_ROW (r) {
            marks[r] += w->scales[b][r] * 0; /* NaN if a scale is not finite */
            w->scales[b][r] = w->squares[b][r] > 0 ? w->scales[b][r] : 0;
            sizes[r] = LS_MAX(sizes[r], fabsf(w->scales[b][r]));
        }
    EACH_ROW (r)
        if (marks[r] != 0 || sizes[r] == 0) {
            for (unsigned b = 0; b < BLOCKS; b++) w->scales[b][r] = 0;
            sizes[r] = 1;
        }
    for (unsigned b = 0; b < BLOCKS; b++)
        EACH_ROW (r) {
            ratios[b][r] = w->scales[b][r] / sizes[r];
            norms[r] += ratios[b][r] * ratios[b][r];
            lengths[r] += ratios[b][r] * ratios[b][r] * w->squares[b][r];
        }

    float tops[LS_PANEL], best[LS_PANEL], best_fits[LS_PANEL], least[LS_PANEL];
    EACH_ROW (r) {
        const float top = (float)(int32_t)LS_MIN(SUBSCALED_RADIUS / sqrtf(LS_MAX(lengths[r], 1)), INT8_MAX);
        tops[r] = best[r] = best_fits[r] = powers ? ls_from_bits(ls_bits(top) & LS_INFINITY_BITS) : top;
        norms[r] = 1 / LS_MAX(norms[r], 1);
        least[r] = INFINITY;
    }
    for (unsigned i = 0; !powers && i < CANDIDATES; i++) {
        float along[LS_PANEL] = {0}, errors[LS_PANEL] = {0};
        for (unsigned b = 0; b < BLOCKS; b++)
            EACH_ROW (r) {
                const float exact = ratios[b][r] * tops[r], error = nearest(exact) - exact;
                along[r] += error * ratios[b][r];
                errors[r] += error * error;
            }
        EACH_ROW (r) { /* the share of the errors that is in proportion to the scales goes into the span's */
            const float shift = along[r] * norms[r], error = (errors[r] - along[r] * shift) / (tops[r] * tops[r]);
            const bool better = error < least[r];
            best[r] = better ? tops[r] : best[r];
            best_fits[r] = better ? tops[r] + shift : best_fits[r];
            least[r] = better ? error : least[r];
            tops[r] -= 1;
        }
    }

    EACH_ROW (r) ((float *)span)[r] = sizes[r] / best_fits[r] + marks[r];
    const ls_plane plane = ls_grid_subscale_plane(l);
    uint32_t *words = (uint32_t *)(span + plane.start);
    for (unsigned b = 0; b < BLOCKS; b++)
        EACH_ROW (r) {
            const float subscale = nearest(ratios[b][r] * best[r]);
            const uint32_t field =
                powers ? (ls_bits(LS_MAX(subscale, 0.5F)) >> 23) - (ls_bits(0.5F) >> 23) : (uint8_t)(int32_t)subscale;
            words[b * plane.bits / 32 * LS_PANEL + r] |= field << b * plane.bits % 32;
        }
}

/* Q4_K and Q5_K, whose sub-scales are integers already: only the centres are rounded. A span that is too long for that,
 * or whose centres are too large, is rare, and gets a larger scale. `sizes` has the stored ones. */
LS_INLINE void round_centres(uint8_t *span, const stored_span *w, ls_layout l, const float sizes[LS_PANEL]) {
    const float unit = (float)ls_centre_unit(l);
    float lengths[LS_PANEL] = {0}, centres[LS_PANEL] = {0}, inverses[LS_PANEL];
    for (unsigned b = 0; b < BLOCKS; b++)
        EACH_ROW (r) {
            const float scale = w->scales[b][r], centre = w->centres[b][r];
            lengths[r] += scale * scale * w->squares[b][r] + centre * (2 * scale * w->sums[b][r] + LS_BLOCK * centre);
            centres[r] = LS_MAX(centres[r], fabsf(centre));
        }
    EACH_ROW (r) {
        const float needed =
            LS_MAX(sqrtf(LS_MAX(lengths[r], 0)) / CENTRED_RADIUS, centres[r] / (LARGEST_CENTRE * unit));
        const float scale = copysignf(LS_MAX(fabsf(sizes[r]), needed), sizes[r]);
        const bool finite = ls_magnitude(lengths[r]) < LS_INFINITY_BITS;
        ((float *)span)[r] = finite ? scale : ls_from_bits(LS_NAN_BITS);
        inverses[r] = finite && scale != 0 ? 1 / scale : 0;
    }
    for (unsigned b = 0; b < BLOCKS; b++)
        EACH_ROW (r) {
            const int32_t both =
                ls_quantize((ls_quantizer){inverses[r], 0}, w->scales[b][r]) +
                ls_quantize((ls_quantizer){inverses[r] / unit, 0}, w->centres[b][r]) * (1 << LS_CENTRE_SHIFT);
            ((int16_t *)span)[ls_grid_subscale_place(l, r, b)] = (int16_t)both;
        }
}

LS_INLINE void grid_scales(uint8_t *span, const ls_row *rows, ls_layout stored, size_t columns) {
    const ls_layout l = ls_multiplied_layout(stored);
    const bool centred = ls_layout_has(l, LS_CENTRES);
    for (size_t s = 0; s * LS_SPAN < columns; s++, span += ls_span_bytes(l)) {
        const size_t blocks = LS_MIN(BLOCKS, columns / LS_BLOCK - s * BLOCKS);
        stored_span w = {0};
        float sizes[LS_PANEL];
        EACH_ROW (r) {
            const int8_t *subscales = rows[r].subscales + s * ls_span_subscales(stored);
            const float minimum = centred ? ls_f16_to_f32(rows[r].minima[s]) : 0;
            sizes[r] = centred ? ls_f16_to_f32(rows[r].scales[s]) : 0;
            for (unsigned b = 0; b < blocks; b++) {
                measure_levels(&w, l, b, r, rows[r].codes + s * LS_SPAN + (size_t)b * LS_BLOCK);
                w.scales[b][r] =
                    centred ? sizes[r] * (float)subscales[b] : ls_scale_value(stored, rows[r].scales[s * BLOCKS + b]);
                if (centred)
                    w.centres[b][r] =
                        w.scales[b][r] * (float)ls_layout_offset(l) + minimum * (float)subscales[BLOCKS + b];
            }
        }
        if (centred)
            round_centres(span, &w, l, sizes);
        else
            round_scales(span, &w, l);
    }
}

void ls_grid_scales(uint8_t *panel, const ls_row *rows, ls_layout stored, size_t columns) {
    switch (stored) { /* as a constant */
    case LS_LAYOUT_Q4: grid_scales(panel, rows, LS_LAYOUT_Q4, columns); break;
    case LS_LAYOUT_FP4: grid_scales(panel, rows, LS_LAYOUT_FP4, columns); break;
    case LS_LAYOUT_K4: grid_scales(panel, rows, LS_LAYOUT_K4, columns); break;
    default: grid_scales(panel, rows, LS_LAYOUT_K5, columns); break;
    }
}
