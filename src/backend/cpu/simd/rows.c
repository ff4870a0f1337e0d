/* The kernels that make one pass over a row, 16 adjacent elements at a time, and the instruction set's table. */
#include "backend/cpu/scalar_kernels.h"
#include "backend/cpu/simd/simd.h"

static void widen(float *y, const void *x, size_t n, ls_type from) {
    LS_WITH_FLOAT_TYPE(from, LS_EACH_VECTOR(n, ls_vf_store(y + i, left, ls_vf_load_as(x, type, i, left))));
}

static void narrow(void *y, const float *x, size_t n, ls_type to) {
    LS_WITH_FLOAT_TYPE(to, LS_EACH_VECTOR(n, ls_vf_store_as(y, type, i, left, ls_vf_load(x + i, left), false)));
}

static void fence(void) { ls_stream_fence(); }

static uint32_t largest_magnitude(const float *x, size_t n) {
    ls_vi size = ls_vi_splat(0);
    for (size_t i = 0; i < n; i += LS_LANES) size = ls_vi_max(size, ls_vf_magnitude(ls_vf_load(x + i, n - i)));
    return (uint32_t)ls_vi_largest(size);
}

/* ls_grid_code for `padded` elements, of which x has the first n. Returns the scale. */
LS_INLINE float grid_codes(int16_t *codes, size_t padded, const float *x, size_t n, ls_quantizer q) {
    if (q.multiplier == 0) n = 0;
    for (size_t i = 0; i < padded; i += LS_LANES) {
        const ls_vf y = ls_vf_mul(ls_vf_load_padded(x, i, n), ls_vf_splat(q.multiplier));
        const ls_vf magic = ls_vf_select(ls_vf_less(ls_vf_from_bits(ls_vf_magnitude(y)), ls_vf_splat(LS_GRID_EVENS)),
                                         ls_vf_splat(LS_MAGIC), ls_vf_splat(2 * LS_MAGIC));
        ls_vi_store_i16(codes + i, ls_vf_round(ls_vf_sub(ls_vf_add(y, magic), magic)));
    }
    return q.scale;
}

static void quantize_grid(ls_grid_span *out, const float *x, size_t n) {
    out->scale = grid_codes(out->codes, LS_SPAN, x, n, ls_grid_quantizer(LS_ISA(ls_sum_of_squares)(x, n)));
}

LS_INLINE uint32_t block_size(ls_vf a, ls_vf b) {
    return (uint32_t)ls_vi_largest(ls_vi_max(ls_vf_magnitude(a), ls_vf_magnitude(b)));
}

LS_INLINE void quantize_block(ls_code_span *out, size_t i, ls_vf a, ls_vf b, ls_layout layout, ls_quantizer q) {
    const ls_vi first = ls_vf_quantize(q, a), second = ls_vf_quantize(q, b);
    ls_vi_store_i8(out->codes + i, first);
    ls_vi_store_i8(out->codes + i + LS_LANES, second);
    const int32_t both = ls_vi_total(ls_vi_add(first, ls_vi_left(second, 16))); /* each sum fits in 16 bits */
    ls_finish_block(out, i / LS_BLOCK, layout, q.scale, (int16_t)both, (both - (int16_t)both) / 0x10000);
}

/* The blocks' quantizers are worked out side by side, since each is a long chain of steps. */
LS_INLINE void quantize_subscaled(ls_code_span *out, const float *x, size_t n, ls_layout layout) {
    uint32_t sizes[LS_SPAN_BLOCKS], size = 0;
    for (size_t b = 0, i = 0; b < LS_SPAN_BLOCKS; b++, i += LS_BLOCK) {
        sizes[b] = block_size(ls_vf_load_padded(x, i, n), ls_vf_load_padded(x, i + LS_LANES, n));
        size = LS_MAX(size, sizes[b]);
    }
    const ls_quantizer whole = ls_range_quantizer(size, LS_INT8_LIMIT);
    ls_vi squares = ls_vi_splat(0);
    for (size_t i = 0; i < n; i += LS_BLOCK) {
        const ls_vi first = ls_vf_quantize(whole, ls_vf_load_padded(x, i, n)),
                    second = ls_vf_quantize(whole, ls_vf_load_padded(x, i + LS_LANES, n));
        const ls_vi pairs = ls_vi_xor(ls_vi_and(first, ls_vi_splat(UINT16_MAX)), ls_vi_left(second, 16));
        squares = ls_dot_i16(squares, pairs, pairs);
    }
    const ls_quantizer span = ls_span_quantizer(whole, ls_top_subscale((uint32_t)ls_vi_total(squares)));
    ls_quantizer blocks[LS_SPAN_BLOCKS];
    for (size_t b = 0; b < LS_SPAN_BLOCKS; b++)
        blocks[b] = ls_subscale_quantizer(span, ls_input_subscale(span, sizes[b]));
    for (size_t i = 0; i < n; i += LS_BLOCK)
        quantize_block(out, i, ls_vf_load_padded(x, i, n), ls_vf_load_padded(x, i + LS_LANES, n), layout,
                       blocks[i / LS_BLOCK]);
    out->span_scale = span.scale;
}

static void quantize(ls_code_span *out, const float *x, size_t n, ls_layout layout, ls_quantizer q) {
    assert(n <= LS_SPAN && !ls_layout_is_float(layout));
    if (ls_input_has_subscales(layout)) {
        if (n == LS_SPAN) /* as a constant */
            quantize_subscaled(out, x, LS_SPAN, layout);
        else
            quantize_subscaled(out, x, n, layout);
        return;
    }
    const size_t block = ls_input_block(layout), padded = ls_padded_columns(layout, n);
    if (block == LS_SPAN) q = ls_block_quantizer(largest_magnitude(x, n));
    for (size_t i = 0; i < padded; i += LS_BLOCK) {
        const ls_vf a = ls_vf_load_padded(x, i, n), b = ls_vf_load_padded(x, i + LS_LANES, n);
        if (block == LS_BLOCK) q = ls_block_quantizer(block_size(a, b));
        quantize_block(out, i, a, b, layout, q);
    }
}

/* A NaN stays. */
LS_INLINE ls_vf at_most(ls_vf x, float limit) {
    return ls_vf_select(ls_vf_less(ls_vf_splat(limit), x), ls_vf_splat(limit), x);
}

LS_INLINE ls_vf gelu_erf(ls_vf x) {
    const ls_vf zero = ls_vf_splat(0), limit = ls_vf_splat(LS_TAIL_LIMIT), whole = ls_vf_from_bits(ls_vf_magnitude(x));
    const ls_vf size = ls_vf_select(ls_vf_less(whole, limit), whole, limit);
    ls_vf p = ls_vf_splat(LS_TAIL_LEADING);
#define STEP(c) p = ls_vf_fma(p, size, ls_vf_splat(c));
    LS_EACH_TAIL_COEFFICIENT(STEP)
#undef STEP
    return ls_vf_fma(ls_vf_negate(size), ls_vf_exp(p), ls_vf_select(ls_vf_less(x, zero), zero, x));
}

LS_INLINE ls_vf activate(ls_activation activation, ls_vf x) {
    if (activation == LS_GELU_ERF) return gelu_erf(x);
    const ls_mask negative = ls_vf_less(x, ls_vf_splat(0));
    if (activation == LS_RELU_SQUARED) return ls_vf_select(negative, ls_vf_splat(0), ls_vf_mul(x, x));
    ls_vf z = x;
    if (activation == LS_GELU)
        z = ls_vf_mul(x, ls_vf_fma(ls_vf_mul(x, x), ls_vf_splat(LS_GELU_C3), ls_vf_splat(LS_GELU_C1)));
    if (activation == LS_CLAMPED_SILU) z = ls_vf_mul(x = at_most(x, LS_CLAMP), ls_vf_splat(LS_CLAMPED_SLOPE));
    if (activation == LS_SIGMOID) x = ls_vf_splat(1);
    const ls_vf e = ls_vf_exp(ls_vf_negate(ls_vf_from_bits(ls_vf_magnitude(z))));
    return ls_vf_div(ls_vf_select(negative, ls_vf_mul(x, e), x), ls_vf_add(ls_vf_splat(1), e));
}

LS_INLINE ls_vf gated(ls_activation activation, ls_vf gate, ls_vf up) {
    if (activation == LS_CLAMPED_SILU)
        up = ls_vf_add(ls_vf_max(ls_vf_splat(-LS_CLAMP), at_most(up, LS_CLAMP)), ls_vf_splat(1));
    return ls_vf_mul(activate(activation, gate), up);
}

LS_INLINE ls_vf mapped(ls_map_kind kind, ls_activation activation, ls_vf x, const float *other, size_t i, size_t left) {
    if (kind == LS_MAP_ACTIVATE) return activate(activation, x);
    const ls_vf y = ls_vf_load(other + i, left);
    return kind == LS_MAP_GATE ? gated(activation, x, y) : kind == LS_MAP_ADD ? ls_vf_add(x, y) : ls_vf_mul(x, y);
}

static void map(float *y, const float *x, const float *other, size_t n, ls_map_kind kind, ls_activation activation) {
    LS_EACH_VECTOR(n, ls_vf_store(y + i, left, mapped(kind, activation, ls_vf_load(x + i, left), other, i, left)));
}

static void gate_pairs(float *y, const float *x, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i += LS_LANES) {
        const ls_vf a = ls_vf_load_padded(x, 2 * i, 2 * n), b = ls_vf_load_padded(x, 2 * i + LS_LANES, 2 * n);
        ls_vf_store(y + i, n - i, gated(activation, ls_vf_evens(a, b), ls_vf_odds(a, b)));
    }
}

/* Each round pairs neighbours, and puts the sums before the differences. That moves an index's lowest bit to the top,
 * so the next round pairs by the next bit, and after the last all are in their places again. */
static void hadamard(float *y, size_t n, size_t size) {
    alignas(LS_VECTOR_BYTES) float spare[2][LS_MAX_HADAMARD];
    for (float *block = y; size > 1 && block < y + n; block += size) {
        const float *from = block;
        for (size_t left = size, turn = 0; left > 1; left /= 2, turn ^= 1) {
            float *to = left == 2 ? block : spare[turn];
            for (size_t i = 0; i < size / 2; i += LS_LANES) {
                const ls_vf low = ls_vf_load(from + 2 * i, LS_LANES),
                            high = ls_vf_load(from + 2 * i + LS_LANES, LS_LANES);
                const ls_vf a = ls_vf_evens(low, high), b = ls_vf_odds(low, high);
                ls_vf_store(to + i, LS_LANES, ls_vf_add(a, b));
                ls_vf_store(to + size / 2 + i, LS_LANES, ls_vf_sub(a, b));
            }
            from = to;
        }
    }
}

static void add_scaled(float *y, const float *x, size_t n, float scale) {
    LS_EACH_VECTOR(
        n, ls_vf_store(y + i, left, ls_vf_fma(ls_vf_load(x + i, left), ls_vf_splat(scale), ls_vf_load(y + i, left))));
}

static void convolve(float *y, const float *const inputs[LS_TAPS], const float *taps, size_t stride, size_t n) {
    assert(n % LS_LANES == 0);
    for (size_t i = 0; i < n; i += LS_LANES) {
        ls_vf sum = ls_vf_mul(ls_vf_load(inputs[0] + i, LS_LANES), ls_vf_load(taps + i, LS_LANES));
        for (size_t t = 1; t < LS_TAPS; t++)
            sum = ls_vf_fma(ls_vf_load(inputs[t] + i, LS_LANES), ls_vf_load(taps + t * stride + i, LS_LANES), sum);
        ls_vf_store(y + i, LS_LANES, activate(LS_SILU, sum));
    }
}

/* Rotates pairs i to i + 15 of n / 2. */
LS_INLINE void rotate(ls_vf *a, ls_vf *b, const float *angles, size_t i, size_t n) {
    const ls_vf cos = ls_vf_load(angles + i, n / 2 - i), sin = ls_vf_load(angles + n / 2 + i, n / 2 - i);
    const ls_vf first = ls_vf_fma(*a, cos, ls_vf_negate(ls_vf_mul(*b, sin)));
    *b = ls_vf_fma(*b, cos, ls_vf_mul(*a, sin));
    *a = first;
}

static void rope(float *y, const float *x, const float *angles, size_t n) {
    assert(n % 2 == 0);
    for (size_t i = 0, j = n / 2; j < n; i += LS_LANES, j += LS_LANES) {
        ls_vf a = ls_vf_load(x + i, n - j), b = ls_vf_load(x + j, n - j);
        rotate(&a, &b, angles, i, n);
        ls_vf_store(y + i, n - j, a);
        ls_vf_store(y + j, n - j, b);
    }
}

static void rope_adjacent(float *y, const float *x, const float *angles, size_t n) {
    assert(n % 2 == 0);
    for (size_t i = 0, j = LS_LANES; i < n; i += 2 * LS_LANES, j += 2 * LS_LANES) {
        const ls_vf low = ls_vf_load_padded(x, i, n), high = ls_vf_load_padded(x, j, n);
        ls_vf a = ls_vf_evens(low, high), b = ls_vf_odds(low, high);
        rotate(&a, &b, angles, i / 2, n);
        ls_vf_store(y + i, n - i, ls_vf_zip_low(a, b));
        if (j < n) ls_vf_store(y + j, n - j, ls_vf_zip_high(a, b));
    }
}

static float quantize_query(int16_t *codes, const float *x, size_t n, float score_scale) {
    return grid_codes(codes, ls_padded_head(n), x, n,
                      ls_query_quantizer(ls_head_squares(LS_ISA(ls_sum_of_squares), x, n), score_scale));
}

static float quantize_key(int16_t *codes, const float *x, size_t n) {
    return grid_codes(codes, ls_padded_head(n), x, n,
                      ls_grid_quantizer(ls_head_squares(LS_ISA(ls_sum_of_squares), x, n)));
}

static float quantize_value(int16_t *codes, const float *x, size_t n) {
    const ls_quantizer q = ls_range_quantizer(largest_magnitude(x, n), LS_VALUE_LIMIT);
    for (size_t i = 0; i < n; i += LS_LANES) ls_vi_store_i16(codes + i, ls_vf_quantize(q, ls_vf_load(x + i, n - i)));
    return q.scale;
}

const ls_cpu_kernels LS_ISA(ls_kernels) = {
    .widen = widen,
    .narrow = narrow,
    .stage = LS_ISA(ls_stage),
    .summarize = LS_ISA(ls_summarize),
    .merge = ls_merge_chunks,
    .scale = ls_scale_chunks,
    .emit = LS_ISA(ls_emit),
    .fence = fence,
    .sum = LS_ISA(ls_sum),
    .largest_magnitude = largest_magnitude,
    .quantize = quantize,
    .quantize_grid = quantize_grid,
    .matmul = LS_ISA(ls_matmul),
    .map = map,
    .gate_pairs = gate_pairs,
    .add_scaled = add_scaled,
    .hadamard = hadamard,
    .convolve = convolve,
    .recur = LS_ISA(ls_recur),
    .angles = ls_rope_angles,
    .rope = rope,
    .rope_adjacent = rope_adjacent,
    .quantize_query = quantize_query,
    .quantize_key = quantize_key,
    .quantize_value = quantize_value,
    .attend = LS_ISA(ls_attend),
    .accumulate = LS_ISA(ls_accumulate),
    .finish = ls_finish_query,
    .argmax = LS_ISA(ls_argmax),
    .probabilities = LS_ISA(ls_probabilities),
    .list_above = LS_ISA(ls_list_above),
    .weight_above = LS_ISA(ls_weight_above),
};
