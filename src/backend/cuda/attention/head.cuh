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
            const float rstd = ls_rms_scale(sum_of_squares(x), float(n), a.epsilon);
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
        const uint32_t size =
            kind == VALUE ? __reduce_max_sync(ALL_LANES, largest_magnitude(x.at)) : ls_key_size(sum_of_squares(x));
        const ls_quantizer q = ls_range_quantizer(size, kind == VALUE ? LS_VALUE_LIMIT : LS_KEY_RADIUS);
        LS_UNROLL
        for (unsigned i = 0; i < OWN / 2; i++) codes[i] = quantize_two(x.at[2 * i], x.at[2 * i + 1], q);
        scale = kind == QUERY ? q.scale * a.scale : q.scale;
    }

    __device__ __forceinline__ void store(Query<D> *query) const {
        store_in(query->codes[first() / MMA_DEPTH][first() % MMA_DEPTH / 8]);
        if (lane_id() == 0) query->scale = scale;
    }

    __device__ __forceinline__ void store_scale(Chunk<D> *chunk, unsigned key) const {
        if (lane_id() == 0) (kind == KEY ? chunk->key_scales : chunk->value_scales)[key] = scale;
    }

    __device__ __forceinline__ void store_codes(Chunk<D> *chunk, unsigned key) const {
        if (kind == KEY) return store_in(chunk->keys[first() / MMA_DEPTH][key][first() % MMA_DEPTH / 8]);
        store_value(&chunk->values[key / MMA_DEPTH][0][key % MMA_DEPTH / 8], 4, key % 8);
    }

    // As code `place` of octets[channel * stride]. The bytes lie in few banks, so neighbouring lanes go round those in
    // different orders.
    __device__ __forceinline__ void store_value(Octet *octets, unsigned stride, unsigned place) const {
        LS_UNROLL
        for (unsigned i = 0; i < 2 * OWN; i++) {
            const unsigned byte = i % 4 ^ mma_member();
            Octet &octet = octets[(first() + i / 4 * 2 + byte % 2) * stride];
            reinterpret_cast<uint8_t *>(byte < 2 ? &octet.low : &octet.high)[place] = uint8_t(codes[i / 4] >> 8 * byte);
        }
    }

  private:
    struct alignas(OWN < 4 ? 8 : 16) Run {
        float at[OWN];
    };

    const ls_attention_op &a;
    const unsigned n;
    ls_type type;
    const void *channels;
    const float *angles;
    bool normed;
    Run gammas, partner_gammas;
    uint32_t codes[OWN / 2]; // as quantize_two gives them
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

    LS_DEVICE float sum_of_squares(Run x) {
        EACH_CHANNEL(i) x.at[i] *= x.at[i];
        LS_UNROLL
        for (unsigned step = 1; step < OWN; step *= 2) {
            EACH_CHANNEL(i)
            if (i % (2 * step) == 0) x.at[i] += x.at[i + step];
        }
        return reduce_lanes(x.at[0], WARP, [](float u, float v) { return u + v; });
    }

    __device__ __forceinline__ void store_in(Octet &octet) const {
        if constexpr (OWN == 2) {
            store_two(octet, first() % 8, codes[0]);
        } else {
            LS_UNROLL
            for (unsigned i = 0; i < OWN / 4; i++) {
                const unsigned word = first() % 8 / 4 + i;
                reinterpret_cast<uint32_t *>(&octet.high)[word] = __byte_perm(codes[2 * i], codes[2 * i + 1], 0x7632);
                reinterpret_cast<uint32_t *>(&octet.low)[word] = __byte_perm(codes[2 * i], codes[2 * i + 1], 0x5410);
            }
        }
    }
};

#endif
