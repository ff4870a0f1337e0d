/* Attention over one chunk of 64 keys, for up to 16 queries, so the chunk is read once for all the heads that share it.
 *
 * A lane is a key for Q K^T and a channel for P V, so both are the same product of 16-bit codes, with the query's side
 * broadcast. The register tile is 4 queries by LS_ATTENTION_PANELS vectors. A chunk's result depends on no other chunk,
 * so threads can divide a long context; ls_accumulate then merges the partial results in the contract's order. */
#include "backend/cpu/simd/simd.h"

enum { TILE_QUERIES = 4 };

/* The 16-bit codes of some queries, or their weights, times a chunk's keys or its values. */
typedef struct {
    const int16_t *left;
    size_t left_stride; /* in codes, from one query to the next */
    const int16_t *right, *next;
    size_t panels, panel_stride; /* of `right`. The first `depth` codes of each lane count */
    size_t depth;
} product;

LS_INLINE void dot_tile(ls_partial *out, const product *m, size_t first_panel, size_t queries, size_t panels) {
    ls_vi sums[TILE_QUERIES][LS_ATTENTION_PANELS], codes[LS_ATTENTION_PANELS];
    LS_UNROLL
    for (size_t i = 0; i < queries * panels; i++) sums[i / panels][i % panels] = ls_vi_splat(0);
#pragma GCC unroll 2
    for (size_t d = 0; d < m->depth; d += 2) {
        LS_UNROLL
        for (size_t p = 0; p < panels; p++) {
            const size_t place = (first_panel + p) * m->panel_stride + d * LS_LANES;
            codes[p] = ls_vi_load(m->right + place);
            if (m->next) __builtin_prefetch(m->next + place, 0, 1);
        }
        LS_UNROLL
        for (size_t q = 0; q < queries; q++) {
            const ls_vi pair = ls_vi_load_splat(m->left + q * m->left_stride + d);
            LS_UNROLL
            for (size_t p = 0; p < panels; p++) sums[q][p] = ls_dot_i16(sums[q][p], codes[p], pair);
        }
    }
    LS_UNROLL
    for (size_t i = 0; i < queries * panels; i++)
        ls_vi_store(out[i / panels].dots + (first_panel + i % panels) * LS_LANES, sums[i / panels][i % panels]);
}

/* Takes the next few queries. Only the first of these calls need fetch the next chunk. */
LS_INLINE ls_partial *dot_panels(ls_partial *out, product *m, size_t queries) {
    size_t p = 0;
    for (; p + LS_ATTENTION_PANELS <= m->panels; p += LS_ATTENTION_PANELS)
        dot_tile(out, m, p, queries, LS_ATTENTION_PANELS);
    for (; p < m->panels; p++) dot_tile(out, m, p, queries, 1);
    m->left += queries * m->left_stride;
    m->next = NULL;
    return out + queries;
}

LS_INLINE void multiply(ls_partial *out, product m, size_t count) {
    if (count & 1) out = dot_panels(out, &m, 1);
    if (count & 2) out = dot_panels(out, &m, 2);
    for (; count >= TILE_QUERIES; count -= TILE_QUERIES) out = dot_panels(out, &m, TILE_QUERIES);
}

/* x in the lanes of keys k to k + 15 that are visible, and `hidden` in the rest. */
LS_INLINE ls_vf mask_keys(ls_vf x, ls_vf hidden, size_t k, ls_key_range keys) {
    if (keys.end - k < LS_LANES) x = ls_vf_select(ls_mask_first(keys.end - k), x, hidden);
    return keys.begin > k ? ls_vf_select(ls_mask_first(keys.begin - k), hidden, x) : x;
}

/* ls_key_probability, lane by lane. */
LS_INLINE ls_vf key_probabilities(ls_vf x, float query_scale, float level) {
    const ls_vf magic = ls_vf_splat(LS_MAGIC), octaves = ls_vf_splat(-LS_OCTAVES);
    ls_vf depth = ls_vf_fma(x, ls_vf_splat(query_scale * (-1 / LS_OCTAVES)), ls_vf_splat(level * (1 / LS_OCTAVES)));
    depth = ls_vf_saturate(depth);
    const ls_vf shifted = ls_vf_fma(depth, octaves, magic), f = ls_vf_fma(depth, octaves, ls_vf_sub(magic, shifted));
    ls_vf fraction = ls_vf_fma(ls_vf_splat(LS_EXP2_C3), f, ls_vf_splat(LS_EXP2_C2));
    fraction = ls_vf_fma(ls_vf_fma(fraction, f, ls_vf_splat(LS_EXP2_C1)), f, ls_vf_splat(LS_EXP2_C0));
    return ls_vf_from_bits(ls_vi_add(ls_vf_bits(fraction), ls_vi_left(ls_vf_bits(shifted), 23)));
}

/* ls_weight_code, likewise. */
LS_INLINE ls_vi weight_codes(ls_vf weights, float unit) {
    const ls_vf y = ls_vf_mul(weights, ls_vf_splat(ls_power_inverse(unit)));
    const ls_vi power = ls_vi_add(ls_vi_and(ls_vf_bits(y), ls_vi_splat(LS_INFINITY_BITS)), ls_vi_splat(13 << 23));
    const ls_vf magic = ls_vf_from_bits(ls_vi_max(power, ls_vf_bits(ls_vf_splat(LS_POW2(23)))));
    return ls_vf_round(ls_vf_sub(ls_vf_add(y, magic), magic));
}

/* The steps of a softmax each end in a long chain of scalar operations. So a step takes all the queries before the
 * next begins, and their chains overlap. Between steps, `terms` has a float for each key. */

LS_INLINE float find_level(float *terms, const int32_t *dots, float query_scale, const ls_kv_chunk *chunk,
                           ls_key_range keys) {
    const ls_vf lowest = ls_vf_splat(-INFINITY);
    ls_vf maxima = lowest;
    LS_UNROLL
    for (size_t k = 0; k < LS_CHUNK; k += LS_LANES) {
        if (k >= keys.end) break;
        const ls_vf x = ls_vf_mul(ls_vf_from_int(ls_vi_load(dots + k)), ls_vf_load(chunk->key_scales + k, LS_LANES));
        ls_vf_store(terms + k, LS_LANES, x);
        maxima = ls_vf_max(mask_keys(x, lowest, k, keys), maxima);
    }
    return ls_chunk_level(ls_vf_largest(maxima), query_scale);
}

/* Every other vector goes to the same sum, which begins the tree of ls_summarize_chunk. */
LS_INLINE ls_chunk_summary find_weights(float *terms, float level, float query_scale, const ls_kv_chunk *chunk,
                                        ls_key_range keys) {
    const ls_vf zero = ls_vf_splat(0);
    ls_vf row_sums[2] = {zero, zero}, totals[2] = {zero, zero};
    LS_UNROLL
    for (size_t k = 0; k < LS_CHUNK; k += LS_LANES) {
        if (k >= keys.end) break;
        const ls_vf all = key_probabilities(ls_vf_load(terms + k, LS_LANES), query_scale, level);
        const ls_vf probabilities = mask_keys(all, zero, k, keys);
        const ls_vf weights = mask_keys(ls_vf_mul(all, ls_vf_load(chunk->value_scales + k, LS_LANES)), zero, k, keys);
        const size_t i = k / LS_LANES % 2;
        ls_vf_store(terms + k, LS_LANES, weights);
        row_sums[i] = k < LS_CHUNK / 2 ? probabilities : ls_vf_add(row_sums[i], probabilities);
        totals[i] = k < LS_CHUNK / 2 ? weights : ls_vf_add(totals[i], weights);
    }
    return ls_summarize_chunk(level, ls_vf_sum_of_halves(ls_vf_add(row_sums[0], row_sums[1])),
                              ls_vf_sum_of_halves(ls_vf_add(totals[0], totals[1])));
}

LS_INLINE void find_codes(int16_t *codes, const float *terms, float unit, ls_key_range keys) {
    LS_UNROLL
    for (size_t k = 0; k < LS_CHUNK; k += LS_LANES) {
        if (k < keys.end && !isnan(unit))
            ls_vi_store_i16(codes + k, weight_codes(ls_vf_load(terms + k, LS_LANES), unit));
        else
            memset(codes + k, 0, LS_LANES * sizeof *codes);
    }
}

/* Turns the queries' integer dots with the visible keys into integer weights, with zeros for the rest. */
LS_INLINE void chunk_softmax(int16_t (*codes)[LS_CHUNK], ls_partial *out, const ls_query *queries, size_t count,
                             const ls_chunk_visit *visit, bool masked) {
    alignas(LS_VECTOR_BYTES) float terms[LS_CPU_QUERY_BATCH][LS_CHUNK];
#define KEYS(q) (masked ? ls_visible_keys(&queries[q], visit->first) : (ls_key_range){0, LS_CHUNK})
    for (size_t q = 0; q < count; q++)
        out[q].summary.level = find_level(terms[q], out[q].dots, queries[q].scale, visit->chunk, KEYS(q));
    for (size_t q = 0; q < count; q++)
        out[q].summary = find_weights(terms[q], out[q].summary.level, queries[q].scale, visit->chunk, KEYS(q));
    for (size_t q = 0; q < count; q++) find_codes(codes[q], terms[q], out[q].summary.unit, KEYS(q));
#undef KEYS
}

void LS_ISA(ls_attend)(ls_partial *out, const ls_query *queries, size_t count, const ls_chunk_visit *visit) {
    assert(count <= LS_CPU_QUERY_BATCH && visit->head_size <= LS_MAX_HEAD && queries->position >= visit->first);
    const ls_kv_chunk *chunk = visit->chunk, *next = visit->next;
    const size_t padded = ls_padded_head(visit->head_size), values = ls_value_index(0, 0, padded);
    const size_t most_keys = ls_visible_keys(&queries[count - 1], visit->first).end;
    alignas(LS_VECTOR_BYTES) int16_t weights[LS_CPU_QUERY_BATCH][LS_CHUNK];

    for (size_t k = 0; next && k < LS_CHUNK; k += LS_LANES) {
        __builtin_prefetch(next->key_scales + k, 0, 1);
        __builtin_prefetch(next->value_scales + k, 0, 1);
    }
    multiply(out,
             (product){queries->codes, sizeof *queries / sizeof(int16_t), chunk->codes, next ? next->codes : NULL,
                       LS_CEIL_DIV(most_keys, LS_PANEL), LS_PANEL * padded, padded},
             count);
    if (ls_visible_keys(queries, visit->first).end == LS_CHUNK && queries[count - 1].oldest <= visit->first)
        chunk_softmax(weights, out, queries, count, visit, false); /* the usual case, compiled without its masks */
    else
        chunk_softmax(weights, out, queries, count, visit, true);
    multiply(out,
             (product){*weights, LS_CHUNK, chunk->codes + values, next ? next->codes + values : NULL, padded / LS_PANEL,
                       (size_t)LS_PANEL * LS_CHUNK, most_keys},
             count);
}

void LS_ISA(ls_accumulate)(ls_query *queries, const ls_partial *partials, size_t count, size_t head_size) {
    for (size_t q = 0; q < count; q++) {
        const ls_rescale rescale = ls_softmax_merge(&queries[q].softmax, partials[q].summary);
        const ls_vf running = ls_vf_splat(rescale.running), fresh = ls_vf_splat(rescale.values);
        for (size_t c = 0; c < head_size; c += LS_LANES) {
            const ls_vf before = ls_vf_mul(ls_vf_load(queries[q].sums + c, LS_LANES), running);
            ls_vf_store(queries[q].sums + c, LS_LANES,
                        ls_vf_fma(ls_vf_from_int(ls_vi_load(partials[q].dots + c)), fresh, before));
        }
    }
}
