// The arithmetic of softmax and the norms (base/row_maths.h), by one warp: summarizing a tile, merging a row's chunks,
// and scaling. Where the tiles and the summaries lie is the business of normalize.cuh.
#ifndef LS_BACKEND_CUDA_ROW_CORE_CUH
#define LS_BACKEND_CUDA_ROW_CORE_CUH

#include "backend/cuda/tile.cuh"

// Of one of a lane's rows. For the softmax, x becomes its exps, and for LayerNorm its distances from the origin.
template <ls_row_kind KIND, unsigned ROWS>
LS_DEVICE ls_summary summarize(float (&x)[Tile<ROWS>::LENGTH], const Tile<ROWS> &tile, float inverse_count) {
    constexpr unsigned LENGTH = Tile<ROWS>::LENGTH;
    const unsigned lanes = tile.lanes();
    float other[LENGTH];
    ls_summary s = {};
    if constexpr (ls_is_softmax(KIND)) {
        tile.pad(x, -INFINITY);
        s.origin = row_max(x, lanes);
        float(&exps)[LENGTH] = KIND == LS_SOFTMAX ? x : other;
        LS_UNROLL
        for (unsigned i = 0; i < LENGTH; i++) exps[i] = x[i];
        exponentiate(exps, s.origin);
        s.sum = row_sum(exps, lanes);
    } else if constexpr (KIND == LS_LAYER_NORM) {
        const auto centre = [&](float(&distances)[LENGTH], float origin) {
            tile.pad(x, origin);
            LS_UNROLL
            for (unsigned i = 0; i < LENGTH; i++) distances[i] = x[i] - origin;
        };
        const float first = __shfl_sync(ALL_LANES, x[0], lane_id() - tile.member(lane_id()));
        centre(other, first);
        s.origin = fmaf(row_sum(other, lanes), inverse_count, first);
        centre(x, s.origin);
        s.sum = row_sum(x, lanes);
        s.squares = row_sum_of_squares(x, lanes);
    } else {
        tile.pad(x, 0);
        s.squares = row_sum_of_squares(x, lanes);
    }
    return s;
}

// The general form, less the steps that change nothing or that `summarize` has taken.
template <ls_row_kind KIND, unsigned N> LS_DEVICE void apply(float (&x)[N], ls_scaling s) {
    LS_UNROLL
    for (float &value : x)
        value = KIND == LS_LAYER_NORM    ? fmaf(value, s.factor, s.shift)
                : KIND == LS_LOG_SOFTMAX ? (value - s.origin) + s.shift
                                         : value * s.factor;
}

// ---- Merging ----

constexpr unsigned WARP_CHUNKS = WARP * PER_LANE; // as many as a warp merges in one go

// Lanes read runs of adjacent summaries, and the gaps keep those in different banks.
LS_INLINE unsigned summary_slot(unsigned chunk) { return chunk + chunk / PER_LANE; }

LS_DEVICE ls_summary load_summary(const float4 *summaries, unsigned chunk) {
    const float4 s = summaries[summary_slot(chunk)];
    return {s.x, s.y, s.z, 0};
}

LS_DEVICE float4 packed(ls_summary s) { return {s.origin, s.sum, s.squares, 0}; }

// The terms of up to WARP_CHUNKS chunks, as one row across the warp.
template <typename Term> LS_DEVICE Eight chunk_terms(unsigned first, unsigned count, Term term) {
    const unsigned per_lane = count <= 2 * WARP ? 2 : count <= 4 * WARP ? 4 : PER_LANE;
    Eight terms = {};
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) {
        if (i == per_lane) break;
        const unsigned chunk = lane_id() * per_lane + i;
        const float value = term(first + min(chunk, count - 1));
        terms.at[i] = chunk < count ? value : 0.0F;
    }
    return terms;
}

template <bool ANY_COUNT, typename Term> LS_DEVICE float sum_chunks(unsigned count, Term term) {
    if constexpr (ANY_COUNT) {
        ls_pair_sum sum;
        sum.count = 0;
        for (unsigned first = 0; first < count; first += WARP_CHUNKS)
            ls_pair_sum_add(&sum, row_sum(chunk_terms(first, min(count - first, WARP_CHUNKS), term).at));
        return ls_pair_sum_total(&sum);
    } else if (count <= WARP) {
        const float value = term(min(lane_id(), count - 1));
        return reduce_lanes(lane_id() < count ? value : 0.0F, WARP, Add()) + 0.0F;
    } else {
        return row_sum(chunk_terms(0, count, term).at);
    }
}

// `last` is the length of the last chunk.
template <ls_row_kind KIND, bool ANY_COUNT>
LS_DEVICE ls_summary merge(const float4 *summaries, unsigned count, float last, float inverse_width) {
    const auto at = [=](unsigned chunk) { return load_summary(summaries, chunk); };
    const auto sum = [=](auto term) { return sum_chunks<ANY_COUNT>(count, term); };
    ls_summary row = {};
    if constexpr (ls_is_softmax(KIND)) {
        float top[1] = {-INFINITY};
#pragma unroll 1
        for (unsigned chunk = lane_id(); chunk < count; chunk += WARP) top[0] = fmaxf(top[0], at(chunk).origin);
        row.origin = row_max(top);
        row.sum = sum([&](unsigned chunk) { return at(chunk).sum * ls_softmax_share(at(chunk), row.origin); });
    } else if constexpr (KIND == LS_LAYER_NORM) {
        const auto length = [=](unsigned chunk) { return chunk + 1 < count ? float(LS_SUM_CHUNK) : last; };
        const float first = at(0).origin;
        row.origin = fmaf(sum([&](unsigned chunk) { return ls_mean_term(at(chunk), length(chunk), first); }),
                          inverse_width, first);
        row.sum = sum([&](unsigned chunk) { return ls_recentre(at(chunk), length(chunk), row.origin).sum; });
        row.squares = sum([&](unsigned chunk) { return ls_recentre(at(chunk), length(chunk), row.origin).squares; });
    } else {
        row.squares = sum([&](unsigned chunk) { return at(chunk).squares; });
    }
    return row;
}

#endif
