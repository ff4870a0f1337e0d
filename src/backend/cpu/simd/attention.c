/* Attention over one chunk of keys, for a few queries at a time. A lane is a key for the scores and a channel for the
 * weighted values, so both are the same product of 16-bit codes. */
#include "backend/cpu/simd/simd.h"

#include <stdalign.h>

enum { TILE_QUERIES = 4, KEY_PANELS = LS_CHUNK / LS_PANEL };

/* The queries in hand. `left` is first their codes and then their weights; `dots` their scores and then their values.
 */
typedef struct {
    alignas(LS_VECTOR_BYTES) int32_t dots[TILE_QUERIES][LS_MAX_HEAD];
    int16_t weights[TILE_QUERIES][LS_CHUNK];
    const int16_t *left[TILE_QUERIES];
} query_tile;

/* `stride` is the number of codes in a panel of `right`, of which the first `depth` for each lane count. */
LS_INLINE void dot_tile(query_tile *tile, const int16_t *right, size_t stride, size_t depth, size_t first_panel,
                        size_t queries, size_t panels) {
    ls_vi sums[TILE_QUERIES][LS_ATTENTION_PANELS], codes[LS_ATTENTION_PANELS];
    LS_UNROLL
    for (size_t i = 0; i < queries * panels; i++) sums[i / panels][i % panels] = ls_vi_splat(0);
#pragma GCC unroll 2
    for (size_t d = 0; d < depth; d += 2) {
        LS_UNROLL
        for (size_t p = 0; p < panels; p++) codes[p] = ls_vi_load(right + (first_panel + p) * stride + d * LS_LANES);
        LS_UNROLL
        for (size_t q = 0; q < queries; q++) {
            const ls_vi pair = ls_vi_load_splat(tile->left[q] + d);
            LS_UNROLL
            for (size_t p = 0; p < panels; p++) sums[q][p] = ls_dot_i16(sums[q][p], codes[p], pair);
        }
    }
    LS_UNROLL
    for (size_t i = 0; i < queries * panels; i++)
        ls_vi_store(tile->dots[i / panels] + (first_panel + i % panels) * LS_LANES, sums[i / panels][i % panels]);
}

LS_INLINE void dot_panels(query_tile *tile, const int16_t *right, size_t stride, size_t depth, size_t panels,
                          size_t queries) {
    size_t p = 0;
    for (; p + LS_ATTENTION_PANELS <= panels; p += LS_ATTENTION_PANELS)
        dot_tile(tile, right, stride, depth, p, queries, LS_ATTENTION_PANELS);
    for (; p < panels; p++) dot_tile(tile, right, stride, depth, p, queries, 1);
}

/* x in the lanes of keys k to k + 15 that are visible, and `hidden` in the rest. */
LS_INLINE ls_vf mask_keys(ls_vf x, ls_vf hidden, size_t k, ls_key_range keys) {
    if (keys.end - k < LS_LANES) x = ls_vf_select(ls_mask_first(keys.end - k), x, hidden);
    return keys.begin > k ? ls_vf_select(ls_mask_first(keys.begin - k), hidden, x) : x;
}

/* Turns a query's integer dots with the visible keys into integer weights, with zeros for the rest. */
LS_INLINE ls_chunk_summary weigh_keys(int16_t *weights, const int32_t *dots, float query_scale,
                                      const ls_kv_chunk *chunk, ls_key_range keys) {
    const ls_vf lowest = ls_vf_splat(-INFINITY), zero = ls_vf_splat(0);
    const size_t panels = LS_CEIL_DIV(keys.end, LS_LANES);
    ls_vf x[KEY_PANELS], tops = lowest;
    for (size_t p = 0, k = 0; p < panels; p++, k += LS_LANES) {
        const ls_vf dot = ls_vf_from_int(ls_vi_load(dots + k));
        x[p] = ls_vf_mul(ls_vf_mul(dot, ls_vf_load(chunk->key_scales + k, LS_LANES)), ls_vf_splat(query_scale));
        x[p] = mask_keys(x[p], lowest, k, keys);
        tops = ls_vf_max(x[p], tops);
    }
    const float top = ls_vf_largest(tops);

    ls_vi mass = ls_vi_splat(0), size = ls_vi_splat(0);
    for (size_t p = 0, k = 0; p < panels; p++, k += LS_LANES) {
        const ls_vf e = ls_vf_exp(ls_vf_sub(x[p], ls_vf_splat(top)));
        mass = ls_vi_add(mass, ls_vf_round(ls_vf_mul(ls_vf_max(e, zero), ls_vf_splat(LS_MASS_ONE))));
        x[p] = ls_vf_mul(e, ls_vf_load(chunk->value_scales + k, LS_LANES));
        x[p] = mask_keys(x[p], zero, k, keys);
        size = ls_vi_max(size, ls_vf_magnitude(x[p]));
    }
    const ls_quantizer q = ls_range_quantizer((uint32_t)ls_vi_largest(size), LS_WEIGHT_LIMIT);
    for (size_t p = 0; p < KEY_PANELS; p++)
        ls_vi_store_i16(weights + p * LS_LANES, p < panels ? ls_vf_quantize(q, x[p]) : ls_vi_splat(0));
    return (ls_chunk_summary){top, ls_chunk_mass((uint32_t)ls_vi_total(mass)), q.scale};
}

LS_INLINE void attend_tile(ls_query *queries, const ls_kv_chunk *chunk, size_t first, size_t padded, size_t count) {
    query_tile tile;
    ls_merge_factors factors[TILE_QUERIES];
    const size_t most_keys = ls_visible_keys(&queries[count - 1], first).end;

    for (size_t q = 0; q < count; q++) tile.left[q] = queries[q].codes;
    dot_panels(&tile, chunk->codes, LS_PANEL * padded, padded, LS_CEIL_DIV(most_keys, LS_PANEL), count);

    for (size_t q = 0; q < count; q++) {
        const ls_key_range keys = ls_visible_keys(&queries[q], first);
        const ls_chunk_summary summary =
            keys.end - keys.begin == LS_CHUNK /* the usual case, compiled without its masks */
                ? weigh_keys(tile.weights[q], tile.dots[q], queries[q].scale, chunk, (ls_key_range){0, LS_CHUNK})
                : weigh_keys(tile.weights[q], tile.dots[q], queries[q].scale, chunk, keys);
        factors[q] = ls_softmax_merge(&queries[q].softmax, summary);
        tile.left[q] = tile.weights[q];
    }
    dot_panels(&tile, chunk->codes + ls_value_index(0, 0, padded), (size_t)LS_PANEL * LS_CHUNK, most_keys,
               padded / LS_PANEL, count);

    for (size_t q = 0; q < count; q++) {
        const ls_vf kept = ls_vf_splat(factors[q].kept), fresh = ls_vf_splat(factors[q].values);
        for (size_t c = 0; c < padded; c += LS_LANES) {
            const ls_vf before = ls_vf_mul(ls_vf_load(queries[q].sums + c, LS_LANES), kept);
            ls_vf_store(queries[q].sums + c, LS_LANES,
                        ls_vf_fma(ls_vf_from_int(ls_vi_load(tile.dots[q] + c)), fresh, before));
        }
    }
}

void LS_ISA(ls_attend)(ls_query *queries, size_t count, const ls_kv_chunk *chunk, size_t first, size_t head_size) {
    const size_t padded = ls_padded_head(head_size);
    for (; count >= TILE_QUERIES; count -= TILE_QUERIES, queries += TILE_QUERIES)
        attend_tile(queries, chunk, first, padded, TILE_QUERIES);
    if (count & 2) attend_tile(queries, chunk, first, padded, 2);
    if (count & 1) attend_tile(queries + count - 1, chunk, first, padded, 1);
}
