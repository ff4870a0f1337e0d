// A warp makes the codes of a head of Q, K or V: normalized, rotated and quantized.
#ifndef LS_BACKEND_CUDA_ATTENTION_HEAD_CUH
#define LS_BACKEND_CUDA_ATTENTION_HEAD_CUH

#include "backend/cuda/attention/core.cuh"

enum HeadKind { QUERY, KEY, VALUE };

// An attention is PLAIN if all its operands are f32, and a lane's channels are aligned and in one half of their head.
template <unsigned D> static bool is_plain(const ls_op *op) {
    const ls_attention_op &a = op->attention;
    const auto plain = [](const ls_rows &rows) {
        return !rows.data || (rows.type == LS_F32 && is_aligned(rows.data) && rows.stride * sizeof(float) % UNIT == 0);
    };
    return a.head_size % (2 * D / WARP) == 0 && plain(op->dst) && plain(op->src) && plain(a.keys) && plain(a.values) &&
           plain(a.angles) && is_aligned(a.query_norm) && is_aligned(a.key_norm);
}

#define EACH_CHANNEL(i)                                                                                                \
    LS_UNROLL                                                                                                          \
    for (unsigned i = 0; i < OWN; i++)

// By adjacent pairs, over a team of lanes that each have a run of the head's channels.
template <typename Run> LS_DEVICE float head_squares(Run x, unsigned team) {
    constexpr unsigned OWN = sizeof x.at / sizeof(float);
    EACH_CHANNEL(i) x.at[i] *= x.at[i];
    LS_UNROLL
    for (unsigned step = 1; step < OWN; step *= 2) {
        EACH_CHANNEL(i)
        if (i % (2 * step) == 0) x.at[i] += x.at[i + step];
    }
    return reduce_lanes(x.at[0], team, [](float u, float v) { return u + v; });
}

template <unsigned D, bool PLAIN> struct Head {
    static constexpr unsigned OWN = D / WARP; // adjacent channels in a lane

    const HeadKind kind;

    // This much can be done before the previous kernel has finished.
    __device__ __forceinline__ Head(const ls_op &op, HeadKind kind, unsigned row, unsigned head)
        : kind(kind), a(op.attention), n(a.head_size) {
        const ls_rows &heads = kind == QUERY ? op.src : kind == KEY ? a.keys : a.values;
        const float *gamma = kind == QUERY ? a.query_norm : kind == KEY ? a.key_norm : nullptr;
        type = PLAIN ? LS_F32 : heads.type;
        channels = static_cast<const char *>(heads.data) + (row * heads.stride + head * n) * ls_type_bytes(type);
        angles = kind == VALUE || !a.angles.data ? nullptr
                                                 : static_cast<const float *>(a.angles.data) + row * a.angles.stride;
        normed = gamma;
        if (!normed) return;
        gammas = load(gamma, LS_F32, [](unsigned c) { return c; });
        partner_gammas = load(gamma, LS_F32, [&](unsigned c) { return partner(c); });
    }

    __device__ __forceinline__ void quantize() {
        Run x = load(channels, type, [](unsigned c) { return c; }), partners = {}, cosines = {}, sines = {};
        if (angles) {
            partners = load(channels, type, [&](unsigned c) { return partner(c); });
            cosines = load(angles, LS_F32, [&](unsigned c) { return min(c, partner(c)); });
            sines = load(angles, LS_F32, [&](unsigned c) { return max(c, partner(c)); });
        }
        // The padding stays zero unless the norm is NaN, and then so is the scale.
        if (normed) {
            const float rstd = ls_rms_scale(head_squares(x, WARP), float(n), a.epsilon);
            EACH_CHANNEL(i) x.at[i] = (x.at[i] * rstd) * gammas.at[i];
            EACH_CHANNEL(i) partners.at[i] = (partners.at[i] * rstd) * partner_gammas.at[i];
        }
        if (angles) {
            EACH_CHANNEL(i) {
                const ls_angle angle = {cosines.at[i], sines.at[i]};
                x.at[i] = first() + (PLAIN ? 0 : i) < n / 2 ? ls_rotate_first(x.at[i], partners.at[i], angle)
                                                            : ls_rotate_second(partners.at[i], x.at[i], angle);
            }
        }
        const ls_quantizer q = quantizer(x);
        LS_UNROLL
        for (unsigned i = 0; i < OWN / 2; i++)
            codes.pairs[i] = pack_pair(ls_grid_code(q, x.at[2 * i]), ls_grid_code(q, x.at[2 * i + 1]), LS_F16);
        scale = q.scale;
    }

    __device__ __forceinline__ void store(Query<D> *query) const {
        reinterpret_cast<Codes *>(query->codes)[lane_id()] = codes;
        if (lane_id() == 0) query->scale = scale;
    }

    __device__ __forceinline__ void store(Chunk<D> *chunk, unsigned key) const {
        Panel *panels = kind == KEY ? chunk->keys : chunk->values;
        if constexpr (OWN > PER_LANE) {
            LS_UNROLL
            for (unsigned i = 0; i < OWN; i += PER_LANE) {
                const uint32_t *pairs = codes.pairs + i / 2;
                *unit_of(panels, key, first() + i) = {pairs[0], pairs[1], pairs[2], pairs[3]};
            }
        } else {
            reinterpret_cast<Codes *>(unit_of(panels, key, first()))[first() % PER_LANE / OWN] = codes;
        }
        if (lane_id() == 0) (kind == KEY ? chunk->key_scales : chunk->value_scales)[key] = scale;
    }

  private:
    struct alignas(OWN < 4 ? 8 : 16) Run {
        float at[OWN];
    };
    struct alignas(OWN < PER_LANE ? 2 * OWN : UNIT) Codes {
        uint32_t pairs[OWN / 2];
    };

    const ls_attention_op &a;
    const unsigned n;
    ls_type type;
    const void *channels;
    const float *angles;
    bool normed;
    Run gammas, partner_gammas;
    Codes codes;
    float scale;

    LS_DEVICE unsigned first() { return lane_id() * OWN; }

    // The channel that RoPE pairs with this one.
    __device__ __forceinline__ unsigned partner(unsigned c) const { return c < n / 2 ? c + n / 2 : c - n / 2; }

    // For each of the lane's channels c, element index(c); or zero past the head's end.
    template <typename Index> __device__ __forceinline__ Run load(const void *array, ls_type of, Index index) const {
        Run x = {};
        if constexpr (PLAIN) {
            if (first() < n) x = *reinterpret_cast<const Run *>(static_cast<const float *>(array) + index(first()));
        } else {
            EACH_CHANNEL(i)
            if (first() + i < n) x.at[i] = get_float(array, of, index(first() + i));
        }
        return x;
    }

    __device__ __forceinline__ ls_quantizer quantizer(const Run &x) const {
        if (kind == VALUE)
            return ls_range_quantizer(__reduce_max_sync(ALL_LANES, largest_magnitude(x.at)), LS_VALUE_LIMIT);
        const float squares = head_squares(x, WARP);
        return kind == QUERY ? ls_query_quantizer(squares, a.scale) : ls_grid_quantizer(squares);
    }
};

#endif
