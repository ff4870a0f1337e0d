// The arithmetic of softmax and the norms (base/row_maths.h), by one warp: summarizing a tile, merging a row's chunks,
// and scaling. Where the tiles and the summaries lie is the business of normalize.cuh.
#ifndef LS_BACKEND_CUDA_NORM_ROW_CORE_CUH
#define LS_BACKEND_CUDA_NORM_ROW_CORE_CUH

#include "backend/cuda/norm/tile.cuh"

#define EACH_ROW(r)                                                                                                    \
    LS_UNROLL                                                                                                          \
    for (unsigned r = 0; r < ROWS; r++)

// For the softmax, x becomes its exps, and for LayerNorm its distances from the origin. The rows go through each step
// together, so that their shuffles overlap.
template <ls_row_kind KIND, unsigned ROWS>
LS_DEVICE void summarize(ls_summary (&s)[ROWS], typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile,
                         float inverse_count) {
    constexpr unsigned LENGTH = Tile<ROWS>::LENGTH;
    const unsigned lanes = tile.lanes();
    typename Tile<ROWS>::Values other;
    const auto subtract_origin = [&](auto &distances) {
        tile.pad_each(x, [&](int r) { return s[r].origin; });
        EACH_ROW (r) {
            LS_UNROLL
            for (unsigned i = 0; i < LENGTH; i++) distances[r][i] = x[r][i] - s[r].origin;
        }
    };
    if constexpr (ls_is_softmax(KIND)) {
        tile.pad(x, -INFINITY);
        EACH_ROW (r) s[r].origin = row_max(x[r], lanes);
        if (KIND == LS_LOG_SOFTMAX) memcpy(other, x, sizeof x);
        EACH_ROW (r) s[r].sum = exponentiate(KIND == LS_SOFTMAX ? x[r] : other[r], s[r].origin, lanes);
    } else if constexpr (KIND == LS_LAYER_NORM) {
        EACH_ROW (r) s[r].origin = __shfl_sync(ALL_LANES, x[r][0], lane_id() - tile.member(lane_id()));
        subtract_origin(other);
        EACH_ROW (r) s[r].origin = fmaf(row_sum(other[r], lanes), inverse_count, s[r].origin);
        subtract_origin(x);
        EACH_ROW (r) s[r].sum = row_sum(x[r], lanes);
        EACH_ROW (r) s[r].squares = row_sum_of_squares(x[r], lanes);
    } else {
        tile.pad(x, 0);
        EACH_ROW (r) s[r].squares = row_sum_of_squares(x[r], lanes);
    }
}

// For rows of one chunk. Where a row has lanes enough, each works out one row's scaling and hands it to the others.
template <ls_row_kind KIND, unsigned ROWS>
LS_DEVICE void scale_whole_rows(ls_scaling (&out)[ROWS], const ls_summary (&s)[ROWS], unsigned lanes,
                                ls_row_constants constants) {
    if (ROWS < OCTETS || KIND == LS_SOFTMAX || lanes < ROWS) {
        EACH_ROW (r) out[r] = ls_row_scaling(KIND, s[r], s[r], false, constants);
        return;
    }
    ls_summary own = s[0];
    EACH_ROW (r) {
        const bool mine =
            opaque(lane_id()) % ROWS == r; // or the compiler makes this an index, and s an array in memory
        own = {mine ? s[r].origin : own.origin, mine ? s[r].sum : own.sum, mine ? s[r].squares : own.squares, 0};
    }
    const ls_scaling scaling = ls_row_scaling(KIND, own, own, false, constants);
    EACH_ROW (r) {
        const auto from_row = [r](float value) { return __shfl_sync(ALL_LANES, value, r, ROWS); };
        out[r] = {ls_softmax_origin(s[r].origin), KIND == LS_LOG_SOFTMAX ? 1 : from_row(scaling.scale),
                  KIND == LS_RMS_NORM ? 0 : from_row(scaling.shift)};
    }
}

// The general form, less the steps that change nothing or that `summarize` has taken.
template <ls_row_kind KIND, unsigned N> LS_DEVICE void apply(float (&x)[N], ls_scaling s) {
    LS_UNROLL
    for (float &value : x)
        value = KIND == LS_LAYER_NORM    ? fmaf(value, s.scale, s.shift)
                : KIND == LS_LOG_SOFTMAX ? (value - s.origin) + s.shift
                                         : value * s.scale;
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

struct Chunks {
    unsigned count;
    float last_length, inverse_width;
};

// Over chunks [first, end), of which there are up to MOST: the sums of the x of each term and, if BOTH, of its y.
template <unsigned MOST, bool BOTH, typename Term>
LS_DEVICE float2 sum_chunks(unsigned first, unsigned end, Term term) {
    const auto add = [](float2 a, float2 b) { return float2{a.x + b.x, a.y + b.y}; };
    const auto one = [&](unsigned chunk) {
        const float2 value = term(min(chunk, end - 1));
        return chunk < end ? value : float2{};
    };
    const auto two = [&](unsigned chunk) { return add(one(chunk), one(chunk + 1)); };
    if constexpr (MOST <= WARP_CHUNKS) {
        float2 own = {};
        if constexpr (MOST == WARP) {
            own = one(lane_id());
        } else if constexpr (MOST == 2 * WARP) {
            own = two(2 * lane_id());
        } else {
            // Beside a tile, the registers have room for only four whole summaries at a time.
#pragma unroll(BOTH ? 1 : 2)
            for (unsigned i = 0; i < PER_LANE; i += 4)
                own = add(own, add(two(first + column(i)), two(first + column(i + 2))));
        }
        return {reduce_lanes(own.x, WARP, Add()) + 0.0F, BOTH ? reduce_lanes(own.y, WARP, Add()) + 0.0F : 0};
    } else {
        ls_pair_sum x, y;
        for (x.count = y.count = 0; first < end; first += WARP_CHUNKS) {
            const float2 part = sum_chunks<WARP_CHUNKS, BOTH>(first, end, term);
            ls_pair_sum_add(&x, part.x);
            ls_pair_sum_add(&y, part.y);
        }
        return {ls_pair_sum_total(&x), ls_pair_sum_total(&y)};
    }
}

template <ls_row_kind KIND, unsigned MOST> LS_DEVICE ls_summary merge(const float4 *summaries, Chunks chunks) {
    const auto at = [=](unsigned chunk) { return load_summary(summaries, chunk); };
    const auto sum = [=](auto term) {
        return sum_chunks<MOST, false>(0, chunks.count, [&](unsigned chunk) { return float2{term(chunk), 0}; }).x;
    };
    ls_summary row = {};
    if constexpr (ls_is_softmax(KIND)) {
        float top[1] = {-INFINITY};
#pragma unroll 8
        for (unsigned first = 0; first < (MOST <= WARP_CHUNKS ? MOST : chunks.count); first += WARP)
            top[0] = fmaxf(top[0], at(min(first + lane_id(), chunks.count - 1)).origin);
        row.origin = row_max(top);
        row.sum = sum([&](unsigned chunk) { return at(chunk).sum * ls_softmax_rescale(at(chunk), row.origin); });
    } else if constexpr (KIND == LS_LAYER_NORM) {
        const auto length = [=](unsigned chunk) {
            return chunk + 1 < chunks.count ? float(LS_SUM_CHUNK) : chunks.last_length;
        };
        const float first = at(0).origin;
        row.origin = fmaf(sum([&](unsigned chunk) { return ls_mean_term(at(chunk), length(chunk), first); }),
                          chunks.inverse_width, first);
        const float2 sums = sum_chunks<MOST, true>(0, chunks.count, [&](unsigned chunk) {
            const ls_summary moved = ls_recentre(at(chunk), length(chunk), row.origin);
            return float2{moved.sum, moved.squares};
        });
        row.sum = sums.x;
        row.squares = sums.y;
    } else {
        row.squares = sum([&](unsigned chunk) { return at(chunk).squares; });
    }
    return row;
}

#endif
