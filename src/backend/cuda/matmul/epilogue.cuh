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
LS_DEVICE void add_pair(float *aligned, float2 x, bool exists) {
#if __CUDA_ARCH__ >= 900
    asm volatile("{\n\t.reg .pred exists;\n\tsetp.ne.b32 exists, %3, 0;\n\t" // the compiler would branch
                 "@exists red.global.add.v2.f32 [%0], {%1, %2};\n}" ::"l"(aligned),
                 "f"(x.x), "f"(x.y), "r"(int(exists))
                 : "memory");
#else
    if (!exists) return;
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
enum PairEpilogue { GATE_PAIR, STORE_PAIR, ADD_PAIR, GELU_ERF_PAIR, ANY_EPILOGUE };

LS_INLINE PairEpilogue pair_epilogue_of(const ls_op &op) {
    const ls_matmul_op &m = op.matmul;
    const bool whole_pairs = op.dst.type == LS_F32 && (m.weights.rows | op.dst.stride) % 2 == 0 &&
                             uintptr_t(op.dst.data) % sizeof(float2) == 0;
    if (op.dst.stride > UINT32_MAX / sizeof(float)) return ANY_EPILOGUE;
    if (m.epilogue == LS_GATE_PAIRS)
        return m.activation == LS_SIGMOID || m.activation == LS_GELU_ERF ? ANY_EPILOGUE : GATE_PAIR;
    if (whole_pairs && m.epilogue == LS_ACTIVATE && m.activation == LS_GELU_ERF) return GELU_ERF_PAIR;
    return !whole_pairs             ? ANY_EPILOGUE
           : m.epilogue == LS_STORE ? STORE_PAIR
           : m.epilogue == LS_ADD   ? ADD_PAIR
                                    : ANY_EPILOGUE;
}

LS_DEVICE float *pair_place(PairEpilogue kind, const ls_op &op, unsigned token, unsigned row) {
    return static_cast<float *>(op.dst.data) + token * op.dst.stride + (kind == GATE_PAIR ? row / 2 : row);
}

LS_DEVICE float2 gelu_erf_pair(float2 x) { return {ls_gelu_erf(x.x), ls_gelu_erf(x.y)}; }

LS_DEVICE void short_epilogue(PairEpilogue kind, ls_activation activation, float *place, float2 products) {
    if (kind == ADD_PAIR)
        add_pair(place, products, true);
    else if (kind == STORE_PAIR)
        *reinterpret_cast<float2 *>(place) = products;
    else if (kind == GELU_ERF_PAIR)
        *reinterpret_cast<float2 *>(place) = gelu_erf_pair(products);
    else
        *place = ls_gated(activation, products.x, products.y);
}

// As ls_gated, but with no branch, so that many overlap. The division takes the usual steps, which need a numerator
// that is neither tiny nor huge. Here a tiny one is divided by 2 and a huge one by 1, and there they are exact too.
LS_DEVICE float gated_without_branch(ls_activation activation, float2 pair) {
    if (activation == LS_RELU_SQUARED) return ls_gated(activation, pair.x, pair.y);
    const float x = LS_SIGMOID_INPUT(activation, pair.x), e = ls_exp_minus_abs(LS_SIGMOID_ARGUMENT(activation, x));
    const float a = LS_SIGMOID_NUMERATOR(x, x, e), b = 1 + e;
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
    inverse = fmaf(inverse, fmaf(-b, inverse, 1), inverse);
    const float quotient = a * inverse;
    const float excess = fminf(fmaf(b, quotient, -a), 1); // which keeps infinity, and the sign of a zero
    return fmaf(-inverse, excess, quotient) * ls_gated_value(activation, pair.y);
}

// A lane's pairs of a tile: pairs[p][k] is for rows row_of(p) and the next, and token token_of(k). With experts,
// that is an index into `places`, which cover whole tiles.
template <unsigned PAIRS, unsigned TOKENS, typename RowOf, typename TokenOf>
LS_DEVICE void tile_epilogue(const ls_op &op, const float2 (&pairs)[PAIRS][TOKENS], unsigned tokens,
                             const ls_place *places, RowOf row_of, TokenOf token_of) {
    const PairEpilogue kind = pair_epilogue_of(op);
    // Calls save(place, p, k, whether that exists) for each pair.
    const auto each = [&](PairEpilogue known, auto save) {
        unsigned targets[TOKENS]; // the rows of dst
        LS_UNROLL
        for (unsigned k = 0; k < TOKENS; k++) targets[k] = token_of(k);
        if (places) {
            LS_UNROLL
            for (unsigned k = 0; k < TOKENS; k++) targets[k] = places[token_of(k)].row;
        }
        unsigned row_bytes = unsigned(op.dst.stride * sizeof(float));
        asm("" : "+r"(row_bytes)); // or it is widened again
        LS_UNROLL
        for (unsigned p = 0; p < PAIRS; p++) {
            const unsigned end = row_of(p) >= unsigned(op.matmul.weights.rows) ? 0 : places ? LS_NO_ROW : tokens;
            char *first = reinterpret_cast<char *>(pair_place(known, op, 0, row_of(p)));
            LS_UNROLL
            for (unsigned k = 0; k < TOKENS; k++)
                save(reinterpret_cast<float *>(first + size_t(targets[k]) * row_bytes), p, k, targets[k] < end);
        }
    };
    if (kind == ADD_PAIR)
        return each(kind,
                    [&](float *place, unsigned p, unsigned k, bool exists) { add_pair(place, pairs[p][k], exists); });
    if (kind == STORE_PAIR)
        return each(kind, [&](float *place, unsigned p, unsigned k, bool exists) {
            if (exists) *reinterpret_cast<float2 *>(place) = pairs[p][k];
        });
    if (kind == GELU_ERF_PAIR)
        return each(kind, [&](float *place, unsigned p, unsigned k, bool exists) {
            const float2 activated = gelu_erf_pair(pairs[p][k]);
            if (exists) *reinterpret_cast<float2 *>(place) = activated;
        });
    if (kind == GATE_PAIR) {
        float gates[PAIRS][TOKENS];
        const auto gate = [&](ls_activation known) {
            LS_UNROLL
            for (unsigned i = 0; i < PAIRS * TOKENS; i++)
                gates[i / TOKENS][i % TOKENS] = gated_without_branch(known, pairs[i / TOKENS][i % TOKENS]);
        };
        switch (op.matmul.activation) {
        case LS_SILU: gate(LS_SILU); break;
        case LS_GELU: gate(LS_GELU); break;
        case LS_CLAMPED_SILU: gate(LS_CLAMPED_SILU); break;
        default: gate(LS_RELU_SQUARED);
        }
        return each(kind, [&](float *place, unsigned p, unsigned k, bool exists) {
            if (exists) *place = gates[p][k];
        });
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
