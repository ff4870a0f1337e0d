// A matmul's epilogue: from its accumulators to its output, for an even row and the next.
#ifndef LS_BACKEND_CUDA_MATMUL_EPILOGUE_CUH
#define LS_BACKEND_CUDA_MATMUL_EPILOGUE_CUH

#include "backend/cuda/runtime/floats.cuh"

// What two rows' totals are scaled by, and what is added. It is loaded well before it is used.
template <ls_layout L> struct RowTerms {
    float2 scales = {}, output_scales = {}, biases = {};

    RowTerms() = default;

    // Rows past the matrix's end get the terms of its last.
    __device__ __forceinline__ RowTerms(const ls_matmul_op &m, unsigned expert, unsigned row) {
        const unsigned last = unsigned(m.weights.rows) - 1, upper = min(row, last), lower = min(row + 1, last);
        const unsigned first = expert * (last + 1);
        if constexpr (ls_layout_is_ternary(L))
            scales = reinterpret_cast<const float2 *>(ls_panel_row_scales(
                &m.weights, ls_stacked_panel(&m.weights, expert) + upper / LS_PANEL))[row % LS_PANEL / 2];
        if (m.scale) output_scales = {m.scale[first + upper], m.scale[first + lower]};
        if (m.bias) biases = {m.bias[first + upper], m.bias[first + lower]};
    }

    // Only a layout with one scale to a token has not yet been multiplied by it.
    __device__ __forceinline__ float2 scaled(float2 totals, float token_scale) const {
        if constexpr (L == LS_LAYOUT_TERNARY)
            return {totals.x * (scales.x * token_scale), totals.y * (scales.y * token_scale)};
        else
            return ls_layout_is_ternary(L) ? float2{totals.x * scales.x, totals.y * scales.y} : totals;
    }

    __device__ __forceinline__ float2 adjusted(const ls_matmul_op &m, float2 products) const {
        if (m.scale) products = {products.x * output_scales.x, products.y * output_scales.y};
        if (m.bias) products = {products.x + biases.x, products.y + biases.y};
        return products;
    }
};

// Each element gets one addition, rounded and flushed like any other. As an atomic, nobody waits for its load.
LS_DEVICE void add_pair(float *aligned, float2 x) {
#if __CUDA_ARCH__ >= 900
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(aligned), "f"(x.x), "f"(x.y) : "memory");
#else
    atomicAdd(aligned, x.x);
    atomicAdd(aligned + 1, x.y);
#endif
}

// Applies any epilogue, to rows that need not exist.
LS_DEVICE void general_epilogue(const ls_op &op, unsigned token, unsigned row, float2 products) {
    const ls_matmul_op &m = op.matmul;
    float *y = static_cast<float *>(ls_row_at(op.dst, token));
    if (row >= m.weights.rows) return;
    if (m.epilogue == LS_GATE_PAIRS) {
        y[row / 2] = ls_gated(m.activation, products.x, products.y);
        return;
    }
    LS_UNROLL
    for (unsigned r = row; r < row + 2; r++) {
        const float product = r == row ? products.x : products.y;
        if (r >= m.weights.rows) break;
        if (m.epilogue == LS_ADD)
            atomicAdd(y + r, product);
        else if (m.epilogue == LS_STORE)
            set_float(y, op.dst.type, r, product);
        else
            y[r] = ls_activated(m.activation, m.epilogue == LS_GATE ? y[r] : product) *
                   (m.epilogue == LS_GATE ? ls_gated_value(m.activation, product) : 1.0F);
    }
}

// The epilogues that a layer uses have short forms, for rows that exist.
enum PairEpilogue { GATE_PAIR, STORE_PAIR, ADD_PAIR, ANY_EPILOGUE };

LS_INLINE PairEpilogue pair_epilogue_of(const ls_op &op) {
    const ls_matmul_op &m = op.matmul;
    const bool whole_pairs = op.dst.type == LS_F32 && (m.weights.rows | op.dst.stride) % 2 == 0 &&
                             uintptr_t(op.dst.data) % sizeof(float2) == 0;
    if (m.epilogue == LS_GATE_PAIRS) return GATE_PAIR;
    return !whole_pairs             ? ANY_EPILOGUE
           : m.epilogue == LS_STORE ? STORE_PAIR
           : m.epilogue == LS_ADD   ? ADD_PAIR
                                    : ANY_EPILOGUE;
}

LS_DEVICE float *pair_place(PairEpilogue kind, const ls_op &op, unsigned token, unsigned row) {
    return static_cast<float *>(op.dst.data) + token * op.dst.stride + (kind == GATE_PAIR ? row / 2 : row);
}

LS_DEVICE void short_epilogue(PairEpilogue kind, ls_activation activation, float *place, float2 products) {
    if (kind == ADD_PAIR)
        add_pair(place, products);
    else if (kind == STORE_PAIR)
        *reinterpret_cast<float2 *>(place) = products;
    else
        *place = ls_gated(activation, products.x, products.y);
}

// Gates N pairs with no branch, so that they overlap. Returns false for values that need a full division, if they are
// `wanted`: past the last token, a tile may hold anything.
template <bool SQUARES, unsigned N, typename Wanted>
LS_DEVICE bool gate_quickly(ls_activation activation, float (&out)[N], const float2 *pairs, Wanted wanted) {
    bool in_range = true;
    LS_UNROLL
    for (unsigned i = 0; i < N; i++) {
        if (SQUARES) {
            out[i] = ls_gated(LS_RELU_SQUARED, pairs[i].x, pairs[i].y);
        } else {
            const float x = LS_SIGMOID_INPUT(activation, pairs[i].x);
            const float e = ls_exp_minus_abs(LS_SIGMOID_ARGUMENT(activation, x));
            const float scale = activation == LS_SIGMOID ? 1 : x;
            const float numerator = LS_SIGMOID_NUMERATOR(x, scale, e), denominator = 1 + e;
            const float size = fabsf(numerator);
            in_range &= !wanted(i) || size == 0 || (size >= LS_LEAST_SIZE && size < LS_LARGEST_SIZE);
            out[i] = (size == 0 ? numerator : ls_fdiv_in_range(numerator, denominator)) *
                     ls_gated_value(activation, pairs[i].y);
        }
    }
    return in_range;
}

// A lane's pairs of a tile: pairs[p][k] is for rows row_of(p) and the next, and token token_of(k). With experts,
// that is an index into `places`, which cover whole tiles.
template <unsigned PAIRS, unsigned TOKENS, typename RowOf, typename TokenOf>
LS_DEVICE void tile_epilogue(const ls_op &op, const float2 (&pairs)[PAIRS][TOKENS], unsigned tokens,
                             const ls_place *places, RowOf row_of, TokenOf token_of) {
    const PairEpilogue kind = pair_epilogue_of(op);
    unsigned targets[TOKENS]; // the rows of dst
    LS_UNROLL
    for (unsigned k = 0; k < TOKENS; k++) targets[k] = token_of(k) < tokens ? token_of(k) : LS_NO_ROW;
    if (places) {
        LS_UNROLL
        for (unsigned k = 0; k < TOKENS; k++) targets[k] = places[token_of(k)].row;
    }
    const auto each = [&](auto save) {
        LS_UNROLL
        for (unsigned i = 0; i < PAIRS * TOKENS; i++) {
            const unsigned p = i % PAIRS, k = i / PAIRS;
            float *place = pair_place(kind, op, targets[k], row_of(p));
            if (targets[k] != LS_NO_ROW && row_of(p) < unsigned(op.matmul.weights.rows)) save(place, p, k);
        }
    };
    const auto shortly = [&](PairEpilogue known) {
        each([&](float *place, unsigned p, unsigned k) { short_epilogue(known, LS_SILU, place, pairs[p][k]); });
    };
    if (kind == STORE_PAIR) return shortly(STORE_PAIR);
    if (kind == ADD_PAIR) return shortly(ADD_PAIR);
    if (kind == GATE_PAIR) {
        float gates[PAIRS * TOKENS];
        const ls_activation activation = op.matmul.activation;
        const auto wanted = [&](unsigned i) { return targets[i % TOKENS] != LS_NO_ROW; };
        const bool done = activation == LS_RELU_SQUARED ? gate_quickly<true>(LS_RELU_SQUARED, gates, pairs[0], wanted)
                          : activation == LS_SILU       ? gate_quickly<false>(LS_SILU, gates, pairs[0], wanted)
                                                        : gate_quickly<false>(activation, gates, pairs[0], wanted);
        if (done) return each([&](float *place, unsigned p, unsigned k) { *place = gates[p * TOKENS + k]; });
    }
    float2 indexed[PAIRS * TOKENS]; // in memory, so that the general case is one loop
    LS_UNROLL
    for (unsigned i = 0; i < PAIRS * TOKENS; i++) indexed[i] = pairs[i % PAIRS][i / PAIRS];
#pragma unroll 1
    for (unsigned i = 0; i < PAIRS * TOKENS; i++) {
        unsigned token = token_of(i / PAIRS);
        if (token >= tokens || (places && (token = places[token].row) == LS_NO_ROW)) continue;
        general_epilogue(op, token, row_of(i % PAIRS), indexed[i]);
    }
}

#endif
