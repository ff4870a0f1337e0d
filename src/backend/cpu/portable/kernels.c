/* docs/numerics.md as code. Nothing here is tuned: it is what the other back ends are compared with. */
#include "backend/cpu/kernels.h"

#include "base/memory.h"

/* ---- Rows ---- */

static float sum_of_squares(const float *x, size_t n) {
    float chunks[LS_MAX_SUM_CHUNKS] = {0};
    const size_t count = LS_CEIL_DIV(n, LS_SUM_CHUNK);
    for (size_t c = 0; c < count; c++) {
        float lanes[LS_SUM_LANES] = {0};
        for (size_t i = c * LS_SUM_CHUNK; i < LS_MIN(n, (c + 1) * LS_SUM_CHUNK); i++)
            lanes[i % LS_SUM_LANES] = fmaf(x[i], x[i], lanes[i % LS_SUM_LANES]);
        chunks[c] = ls_sum_by_pairs(lanes, LS_SUM_LANES);
    }
    return ls_sum_by_pairs(chunks, count);
}

static uint32_t largest_magnitude(const float *x, size_t n) {
    uint32_t size = 0;
    for (size_t i = 0; i < n; i++) size = LS_MAX(size, ls_magnitude(x[i]));
    return size;
}

static void rmsnorm(float *y, const float *x, const float *gain, size_t n, float epsilon) {
    const float scale = ls_rms_scale(sum_of_squares(x, n), n, epsilon);
    for (size_t i = 0; i < n; i++) y[i] = (x[i] * scale) * gain[i];
}

static void add(float *y, const float *x, size_t n) {
    for (size_t i = 0; i < n; i++) y[i] = y[i] + x[i];
}

static void gate(float *y, const float *up, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i++) y[i] = ls_activate(activation, y[i]) * up[i];
}

static void gate_pairs(float *y, const float *x, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i++) y[i] = ls_activate(activation, x[2 * i]) * x[2 * i + 1];
}

/* ---- Matmul ---- */

static void quantize(ls_code_span *out, size_t stride, const float *x, size_t n, ls_layout layout) {
    ls_quantizer q = ls_token_quantizer(largest_magnitude(x, n));
    for (size_t first = 0; first < LS_ROUND_UP(n, ls_block_columns(layout)); first += LS_BLOCK) {
        ls_code_span *span = out + first / LS_SPAN * stride;
        if (ls_layout_has_block_scales(layout))
            q = ls_block_quantizer(largest_magnitude(x + first, LS_MIN(LS_BLOCK, n - first)));
        int32_t sum = 0;
        for (size_t i = first; i < first + LS_BLOCK; i++) {
            const int32_t code = i < n ? ls_quantize(q, x[i]) : 0;
            span->codes[i % LS_SPAN] = (int8_t)code;
            sum += code;
        }
        ls_finish_block(out, stride, first, layout, q.scale, sum);
    }
}

/* One span of one row of weights, out of its layout. */
typedef struct {
    size_t columns;
    int8_t codes[LS_SPAN];
    float scales[LS_SPAN_BLOCKS], values[LS_SPAN];
} weight_span;

static void read_span(weight_span *w, const ls_matrix *m, size_t row, size_t span) {
    const ls_layout l = m->layout;
    const unsigned r = row % LS_PANEL, width = ls_block_columns(l), blocks = ls_matrix_span_blocks(m, l, span);
    const uint8_t *block = ls_matrix_block(m, row, span * LS_SPAN);
    w->columns = (size_t)blocks * width;
    for (unsigned b = 0; b < blocks; b++, block += ls_block_bytes(l)) {
        for (unsigned c = 0; c < width; c++) {
            if (ls_layout_is_float(l))
                w->values[b * width + c] = ls_float_at(block, l, c * LS_PANEL + r);
            else
                w->codes[b * width + c] = (int8_t)ls_block_code(block, l, r, c);
        }
        if (ls_layout_has_block_scales(l)) w->scales[b] = ls_block_scale(block, l, r);
    }
}

static int32_t integer_dot(const int8_t *a, const int8_t *b, size_t n) {
    int32_t dot = 0;
    for (size_t i = 0; i < n; i++) dot += a[i] * b[i];
    return dot;
}

static float block_scaled_span(const weight_span *w, const ls_code_span *x) {
    float sum = 0;
    for (size_t b = 0; b < w->columns / LS_BLOCK; b++) {
        const int32_t dot = integer_dot(w->codes + b * LS_BLOCK, x->codes + b * LS_BLOCK, LS_BLOCK);
        sum = fmaf((float)dot * x->scale[b], w->scales[b], sum);
    }
    return sum;
}

static float float_span(const weight_span *w, const ls_float_span *x) {
    float chains[LS_CHAINS] = {0};
    for (size_t i = 0; i < w->columns; i += LS_CHAINS)
        for (size_t c = 0; c < LS_CHAINS; c++) chains[c] = fmaf(w->values[i + c], x->values[i + c], chains[c]);
    return ((chains[0] + chains[1]) + chains[2]) + chains[3];
}

/* out[token * LS_STRIP] for one row. A ternary total is an integer below 2^24, so its float holds it exactly. */
static void matmul_row(float *out, const ls_matrix *m, size_t row, const void *input, size_t tokens) {
    const ls_code_span *codes = input;
    const ls_float_span *floats = input;
    weight_span w;
    for (size_t span = 0; span < ls_matrix_spans(m); span++) {
        read_span(&w, m, row, span);
        for (size_t t = 0, i = span * tokens; t < tokens; t++, i++)
            out[t * LS_STRIP] += ls_layout_is_float(m->layout) ? float_span(&w, floats + i)
                                 : m->layout == LS_LAYOUT_TERNARY
                                     ? (float)integer_dot(w.codes, codes[i].codes, w.columns)
                                     : block_scaled_span(&w, codes + i);
    }
    if (m->layout != LS_LAYOUT_TERNARY) return;
    const float scale = ls_panel_row_scales(m, row / LS_PANEL)[row % LS_PANEL];
    for (size_t t = 0; t < tokens; t++) out[t * LS_STRIP] *= scale * codes[t].scale[0];
}

static void matmul(float *out, const ls_matrix *m, size_t strip, const void *input, size_t tokens) {
    memset(out, 0, tokens * LS_STRIP * sizeof *out);
    for (size_t r = 0; r < LS_MIN(LS_STRIP, m->rows - strip * LS_STRIP); r++)
        matmul_row(out + r, m, strip * LS_STRIP + r, input, tokens);
}

/* ---- Attention ---- */

static void rope(float *y, const float *x, const float *angles, size_t n) {
    for (size_t i = 0, j = n / 2; j < n; i++, j++) {
        const ls_angle angle = {angles[i], angles[j]};
        const float a = x[i], b = x[j];
        y[i] = ls_rotate_first(a, b, angle);
        y[j] = ls_rotate_second(a, b, angle);
    }
}

static float quantize_head(int16_t *codes, const float *x, size_t n, ls_quantizer q) {
    for (size_t i = 0; i < ls_padded_head(n); i++) codes[i] = (int16_t)(i < n ? ls_quantize(q, x[i]) : 0);
    return q.scale;
}

static float quantize_key(int16_t *codes, const float *x, size_t n) {
    return quantize_head(codes, x, n, ls_key_quantizer(sum_of_squares(x, n)));
}

static float quantize_value(int16_t *codes, const float *x, size_t n) {
    return quantize_head(codes, x, n, ls_range_quantizer(largest_magnitude(x, n), LS_VALUE_LIMIT));
}

static void attend_one(ls_query *query, const ls_kv_chunk *chunk, size_t keys, size_t head_size) {
    const size_t padded = ls_padded_head(head_size);
    float scores[LS_CHUNK], top = -INFINITY;
    for (size_t k = 0; k < keys; k++) {
        int32_t dot = 0;
        for (size_t c = 0; c < head_size; c++) dot += query->codes[c] * chunk->codes[ls_key_index(k, c, padded)];
        scores[k] = ((float)dot * chunk->key_scales[k]) * query->scale;
        if (scores[k] > top) top = scores[k];
    }

    float weights[LS_CHUNK] = {0};
    uint32_t mass = 0;
    for (size_t k = 0; k < keys; k++) {
        const float p = ls_exp(scores[k] - top);
        if (!isnan(p)) mass += (uint32_t)ls_round(p * LS_MASS_ONE); /* a NaN reaches the result through the unit */
        weights[k] = p * chunk->value_scales[k];
    }
    int16_t codes[LS_CHUNK];
    const float unit =
        quantize_head(codes, weights, LS_CHUNK, ls_range_quantizer(largest_magnitude(weights, keys), LS_WEIGHT_LIMIT));

    const ls_merge_factors factors =
        ls_softmax_merge(&query->softmax, (ls_chunk_summary){top, ls_chunk_mass(mass), unit});
    for (size_t c = 0; c < head_size; c++) {
        int32_t dot = 0;
        for (size_t k = 0; k < keys; k++) dot += codes[k] * chunk->codes[ls_value_index(k, c, padded)];
        query->sums[c] = ls_merge_sum(query->sums[c], factors.kept, (float)dot, factors.values);
    }
}

static void attend(ls_query *queries, size_t count, const ls_kv_chunk *chunk, size_t first, size_t head_size) {
    for (size_t i = 0; i < count; i++)
        attend_one(&queries[i], chunk, LS_MIN(LS_CHUNK, queries[i].position + 1 - first), head_size);
}

/* ---- Sampling ---- */

static size_t argmax(const float *logits, size_t n) {
    uint64_t best = 0;
    for (uint32_t i = 0; i < n; i++) best = LS_MAX(best, ls_token_key(logits[i], i));
    return ls_key_token(best);
}

static void weigh(uint32_t *weights, const float *logits, size_t n, float top, float temperature) {
    for (size_t i = 0; i < n; i++) weights[i] = ls_token_weight(logits[i], top, temperature);
}

const ls_cpu_kernels ls_kernels_portable = {
    .rmsnorm = rmsnorm,
    .quantize = quantize,
    .matmul = matmul,
    .add = add,
    .gate = gate,
    .gate_pairs = gate_pairs,
    .rope = rope,
    .quantize_key = quantize_key,
    .quantize_value = quantize_value,
    .attend = attend,
    .argmax = argmax,
    .weigh = weigh,
};
