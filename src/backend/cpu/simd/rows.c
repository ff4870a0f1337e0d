/* The kernels that make one pass over a row, and the instruction set's table. */
#include "backend/cpu/simd/simd.h"

enum { SUM_VECTORS = LS_SUM_LANES / LS_LANES };

LS_INLINE ls_vf add_neighbours(ls_vf a, ls_vf b) { return ls_vf_add(ls_vf_evens(a, b), ls_vf_odds(a, b)); }

/* Lanes past a short row's end hold +0, so the branches of the tree that they make up are left out. */
static float chunk_sum_of_squares(const float *x, size_t n) {
    ls_vf sums[SUM_VECTORS + 1];
    size_t count = LS_MIN(SUM_VECTORS, LS_CEIL_DIV(n, LS_LANES));
    sums[0] = ls_vf_splat(0);
    for (size_t v = 0; v < count; v++) {
        ls_vf sum = ls_vf_splat(0);
        for (size_t i = v * LS_LANES; i < n; i += LS_SUM_LANES) {
            const ls_vf value = ls_vf_load(x + i, n - i);
            sum = ls_vf_fma(value, value, sum);
        }
        sums[v] = sum;
    }
    for (; count > 1; count = LS_CEIL_DIV(count, 2)) {
        sums[count] = ls_vf_splat(0);
        for (size_t v = 0; v < count; v += 2) sums[v / 2] = add_neighbours(sums[v], sums[v + 1]);
    }
    ls_vf sum = sums[0];
    for (size_t width = LS_LANES; width > 1; width /= 2) sum = add_neighbours(sum, sum);
    float lanes[LS_LANES];
    ls_vf_store(lanes, LS_LANES, sum);
    return lanes[0];
}

static float sum_of_squares(const float *x, size_t n) {
    float chunks[LS_MAX_SUM_CHUNKS] = {0};
    for (size_t i = 0; i < n; i += LS_SUM_CHUNK)
        chunks[i / LS_SUM_CHUNK] = chunk_sum_of_squares(x + i, LS_MIN(LS_SUM_CHUNK, n - i));
    return ls_sum_by_pairs(chunks, LS_CEIL_DIV(n, LS_SUM_CHUNK));
}

static uint32_t largest_magnitude(const float *x, size_t n) {
    ls_vi size = ls_vi_splat(0);
    for (size_t i = 0; i < n; i += LS_LANES) size = ls_vi_max(size, ls_vf_magnitude(ls_vf_load(x + i, n - i)));
    return (uint32_t)ls_vi_largest(size);
}

static void rmsnorm(float *y, const float *x, const float *gain, size_t n, float epsilon) {
    const ls_vf scale = ls_vf_splat(ls_rms_scale(sum_of_squares(x, n), n, epsilon));
    for (size_t i = 0; i < n; i += LS_LANES)
        ls_vf_store(y + i, n - i, ls_vf_mul(ls_vf_mul(ls_vf_load(x + i, n - i), scale), ls_vf_load(gain + i, n - i)));
}

static void quantize(ls_code_span *out, size_t stride, const float *x, size_t n, ls_layout layout) {
    const bool by_block = ls_layout_has_block_scales(layout);
    const size_t padded = LS_ROUND_UP(n, ls_block_columns(layout));
    ls_quantizer q = ls_token_quantizer(by_block ? 0 : largest_magnitude(x, n));
    for (size_t i = 0; i < padded; i += LS_BLOCK) {
        const ls_vf a = ls_vf_load_padded(x, i, n), b = ls_vf_load_padded(x, i + LS_LANES, n);
        if (by_block)
            q = ls_block_quantizer((uint32_t)ls_vi_largest(ls_vi_max(ls_vf_magnitude(a), ls_vf_magnitude(b))));
        const ls_vi first = ls_vf_quantize(q, a), second = ls_vf_quantize(q, b);
        ls_code_span *span = out + i / LS_SPAN * stride;
        ls_vi_store_i8(span->codes + i % LS_SPAN, first);
        ls_vi_store_i8(span->codes + i % LS_SPAN + LS_LANES, second);
        ls_finish_block(out, stride, i, layout, q.scale, ls_vi_total(ls_vi_add(first, second)));
    }
}

static void add(float *y, const float *x, size_t n) {
    for (size_t i = 0; i < n; i += LS_LANES)
        ls_vf_store(y + i, n - i, ls_vf_add(ls_vf_load(y + i, n - i), ls_vf_load(x + i, n - i)));
}

LS_INLINE ls_vf activate(ls_activation activation, ls_vf x) {
    const ls_mask negative = ls_vf_less(x, ls_vf_splat(0));
    if (activation == LS_RELU_SQUARED) return ls_vf_select(negative, ls_vf_splat(0), ls_vf_mul(x, x));
    const ls_vf e = ls_vf_exp(ls_vf_negate(ls_vf_from_bits(ls_vf_magnitude(x))));
    return ls_vf_div(ls_vf_select(negative, ls_vf_mul(x, e), x), ls_vf_add(ls_vf_splat(1), e));
}

static void gate(float *y, const float *up, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i += LS_LANES)
        ls_vf_store(y + i, n - i, ls_vf_mul(activate(activation, ls_vf_load(y + i, n - i)), ls_vf_load(up + i, n - i)));
}

static void gate_pairs(float *y, const float *x, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i += LS_LANES) {
        const ls_vf a = ls_vf_load_padded(x, 2 * i, 2 * n), b = ls_vf_load_padded(x, 2 * i + LS_LANES, 2 * n);
        ls_vf_store(y + i, n - i, ls_vf_mul(activate(activation, ls_vf_evens(a, b)), ls_vf_odds(a, b)));
    }
}

static void rope(float *y, const float *x, const float *angles, size_t n) {
    for (size_t i = 0, j = n / 2; j < n; i += LS_LANES, j += LS_LANES) {
        const ls_vf a = ls_vf_load(x + i, n - j), b = ls_vf_load(x + j, n - j);
        const ls_vf cos = ls_vf_load(angles + i, n - j), sin = ls_vf_load(angles + j, n - j);
        ls_vf_store(y + i, n - j, ls_vf_fma(a, cos, ls_vf_negate(ls_vf_mul(b, sin))));
        ls_vf_store(y + j, n - j, ls_vf_fma(b, cos, ls_vf_mul(a, sin)));
    }
}

static float quantize_head(int16_t *codes, const float *x, size_t n, ls_quantizer q) {
    for (size_t i = 0; i < n; i += LS_LANES) ls_vi_store_i16(codes + i, ls_vf_quantize(q, ls_vf_load(x + i, n - i)));
    return q.scale;
}

static float quantize_key(int16_t *codes, const float *x, size_t n) {
    return quantize_head(codes, x, n, ls_key_quantizer(chunk_sum_of_squares(x, n)));
}

static float quantize_value(int16_t *codes, const float *x, size_t n) {
    return quantize_head(codes, x, n, ls_range_quantizer(largest_magnitude(x, n), LS_VALUE_LIMIT));
}

/* Finds the first stretch that holds the largest logit, and searches only that one for its place. */
static size_t argmax(const float *logits, size_t n) {
    enum { STRETCH = 1024 };
    const ls_vf lowest = ls_vf_splat(-INFINITY);
    float top = -INFINITY;
    size_t best = 0;
    for (size_t first = 0; first < n; first += STRETCH) {
        ls_vf tops = lowest;
        for (size_t i = first; i < LS_MIN(n, first + STRETCH); i += LS_LANES)
            tops = ls_vf_max(ls_vf_select(ls_mask_first(n - i), ls_vf_load(logits + i, n - i), lowest), tops);
        const float candidate = ls_vf_largest(tops);
        if (candidate > top) {
            top = candidate;
            best = first;
        }
    }
    while (top > -INFINITY && logits[best] != top) best++;
    return best;
}

static void weigh(uint32_t *weights, const float *logits, size_t n, float top, float temperature) {
    for (size_t i = 0; i < n; i += LS_LANES) {
        const ls_vf x = ls_vf_div(ls_vf_sub(ls_vf_load(logits + i, n - i), ls_vf_splat(top)), ls_vf_splat(temperature));
        const ls_vf p = ls_vf_select(ls_vf_less(ls_vf_splat(LS_EXP_FLOOR), x), ls_vf_exp(x), ls_vf_splat(0));
        ls_vf_store((float *)weights + i, n - i,
                    ls_vf_from_bits(ls_vf_truncate(ls_vf_mul(p, ls_vf_splat(LS_WEIGHT_ONE)))));
    }
}

const ls_cpu_kernels LS_ISA(ls_kernels) = {
    .rmsnorm = rmsnorm,
    .quantize = quantize,
    .matmul = LS_ISA(ls_matmul),
    .add = add,
    .gate = gate,
    .gate_pairs = gate_pairs,
    .rope = rope,
    .quantize_key = quantize_key,
    .quantize_value = quantize_value,
    .attend = LS_ISA(ls_attend),
    .argmax = argmax,
    .weigh = weigh,
};
