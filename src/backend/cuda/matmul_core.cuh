// What the matmul kernels share beyond the codes: reading floats, and finishing a pair of rows.
#ifndef LS_BACKEND_CUDA_MATMUL_CORE_CUH
#define LS_BACKEND_CUDA_MATMUL_CORE_CUH

#include "backend/cuda/matmul_codes.cuh"

// Rows 2 * pair and the next, at a column of a span of floats.
template <ls_layout L> LS_DEVICE float2 load_float_pair(const uint8_t *span, unsigned column, unsigned pair) {
    const unsigned i = column * (LS_PANEL / 2) + pair;
    if constexpr (L == LS_LAYOUT_F32) {
        return reinterpret_cast<const float2 *>(span)[i];
    } else {
        return unpack_pair(reinterpret_cast<const uint32_t *>(span)[i], L == LS_LAYOUT_F16 ? LS_F16 : LS_BF16);
    }
}

// The products of an even row and the next, from their totals.
template <ls_layout L, typename Total>
LS_DEVICE float2 scale_rows(Total upper, Total lower, const ls_matrix &w, unsigned row,
                            const InputSpan<L> &first_span) {
    if constexpr (ls_layout_is_ternary(L)) {
        float2 scales = *reinterpret_cast<const float2 *>(ls_panel_row_scales(&w, row / LS_PANEL) + row % LS_PANEL);
        if constexpr (L == LS_LAYOUT_TERNARY)
            scales = {scales.x * first_span.token.scale, scales.y * first_span.token.scale};
        return {float(upper) * scales.x, float(lower) * scales.y};
    } else {
        return {upper, lower};
    }
}

LS_DEVICE float gated(ls_activation activation, float gate, float up) { return ls_activated(activation, gate) * up; }

// Applies the epilogue to the products of an even row and the next.
LS_DEVICE void finish_pair(const ls_op &op, unsigned token, unsigned row, float2 products) {
    const ls_matmul_op &m = op.matmul;
    float *y = static_cast<float *>(ls_row_at(op.dst, token));
    if (row >= m.weights.rows) return;
    const unsigned next = min(row + 1, unsigned(m.weights.rows) - 1);
    if (m.factor) products = {products.x * m.factor[row], products.y * m.factor[next]};
    if (m.bias) products = {products.x + m.bias[row], products.y + m.bias[next]};
    if (m.epilogue == LS_GATE_PAIRS) {
        y[row / 2] = gated(m.activation, products.x, products.y);
        return;
    }
    LS_UNROLL
    for (unsigned r = row; r < row + 2; r++) {
        const float product = r == row ? products.x : products.y;
        if (r >= m.weights.rows) break;
        // Each element gets one addition, rounded and flushed like any other; as an atomic, nobody waits for its load.
        if (m.epilogue == LS_ADD)
            atomicAdd(y + r, product);
        else if (m.epilogue == LS_STORE)
            set_float(y, op.dst.type, r, product);
        else
            y[r] = gated(m.activation, m.epilogue == LS_GATE ? y[r] : product, m.epilogue == LS_GATE ? product : 1.0F);
    }
}

#endif
