/* docs/numerics.md as code. Nothing here is tuned: it is what the other back ends are compared with. */
#include "backend/cpu/scalar_kernels.h"

/* ---- Rows ---- */

static void widen(float *y, const void *x, size_t n, ls_type type) {
    for (size_t i = 0; i < n; i++) y[i] = ls_get_float(x, type, i);
}

static void narrow(void *y, const float *x, size_t n, ls_type type) {
    for (size_t i = 0; i < n; i++) ls_set_float(y, type, i, x[i]);
}

static float chunk_sum(const float *x, size_t n, bool squares) {
    assert(n <= LS_SUM_CHUNK);
    float lanes[LS_SUM_LANES] = {0};
    for (size_t i = 0; i < n; i++) {
        float *lane = &lanes[i % LS_SUM_LANES];
        *lane = squares ? fmaf(x[i], x[i], *lane) : *lane + x[i];
    }
    for (size_t step = 1; step < LS_MIN(n, LS_SUM_LANES); step *= 2)
        for (size_t i = 0; i < LS_MIN(n, LS_SUM_LANES); i += 2 * step) lanes[i] = lanes[i] + lanes[i + step];
    return lanes[0] + 0.0F;
}

static float sum(const float *x, size_t n) { return chunk_sum(x, n, false); }
static float sum_of_squares(const float *x, size_t n) { return chunk_sum(x, n, true); }

static float element(const ls_rows *x, size_t r, size_t i) { return ls_get_float(ls_row_at(*x, r), x->type, i); }

static void stage(const ls_rows *values, const ls_rows *x, const ls_rows *addend, float scale, size_t rows) {
    for (size_t r = 0; r < rows; r++) {
        float *y = ls_row_at(*values, r);
        for (size_t i = 0; i < x->width; i++)
            y[i] = addend->data ? element(x, r, i) + element(addend, r, i) : element(x, r, i) * scale;
    }
}

static ls_summary softmax_summary(float *exps, const float *x, size_t n) {
    float top = -INFINITY;
    for (size_t i = 0; i < n; i++)
        if (x[i] > top) top = x[i];
    top += 0.0F;
    for (size_t i = 0; i < n; i++) exps[i] = ls_exp(x[i] - ls_softmax_origin(top));
    return (ls_summary){.origin = top, .sum = sum(exps, n)};
}

static ls_summary sums_about(float origin, const float *x, size_t n) {
    float centred[LS_SUM_CHUNK] = {0};
    for (size_t i = 0; i < n; i++) centred[i] = x[i] - origin;
    return (ls_summary){.origin = origin, .sum = sum(centred, n), .squares = sum_of_squares(centred, n)};
}

static ls_summary layer_norm_summary(const float *x, size_t n) {
    const size_t sample = LS_MIN(n, LS_ORIGIN_SAMPLE);
    const float inverse = 1.0F / (float)n;
    const ls_summary s = sums_about(ls_chunk_mean(sums_about(x[0], x, sample), 1.0F / (float)sample), x, n);
    return ls_is_off_centre(s, inverse) ? sums_about(ls_chunk_mean(s, inverse), x, n) : s;
}

static void summarize(ls_summary *out, const ls_rows *exps, const ls_rows *values, size_t rows, ls_row_kind kind) {
    assert(values->width <= LS_SUM_CHUNK);
    for (size_t r = 0; r < rows; r++) {
        float x[LS_SUM_CHUNK] = {0};
        widen(x, ls_row_at(*values, r), values->width, values->type);
        out[r] = ls_is_softmax(kind)     ? softmax_summary(ls_row_at(*exps, r), x, values->width)
                 : kind == LS_LAYER_NORM ? layer_norm_summary(x, values->width)
                                         : (ls_summary){.squares = sum_of_squares(x, values->width)};
    }
}

static void emit(const ls_emission *e, size_t rows) {
    for (size_t r = 0; r < rows; r++) {
        const ls_scaling *s = e->scalings ? e->scalings + r : NULL;
        for (size_t i = 0; i < e->y.width; i++) {
            float y = element(&e->values, r, i);
            if (s) y = fmaf(y - s->origin, s->scale, s->shift);
            if (e->gamma.data) y = y * element(&e->gamma, r, i);
            if (e->bias.data) y = y + element(&e->bias, r, i);
            ls_set_float(ls_row_at(e->y, r), e->y.type, i, y);
        }
    }
}

static uint32_t largest_magnitude(const float *x, size_t n) {
    uint32_t size = 0;
    for (size_t i = 0; i < n; i++) size = LS_MAX(size, ls_magnitude(x[i]));
    return size;
}

static void map(float *y, const float *x, const float *other, size_t n, ls_map_kind kind, ls_activation activation) {
    for (size_t i = 0; i < n; i++) y[i] = ls_mapped(kind, activation, x[i], kind == LS_MAP_ACTIVATE ? 0 : other[i]);
}

static void gate_pairs(float *y, const float *x, size_t n, ls_activation activation) {
    for (size_t i = 0; i < n; i++) y[i] = ls_gated(activation, x[2 * i], x[2 * i + 1]);
}

static void hadamard(float *y, size_t n, size_t size) {
    for (size_t apart = 1; apart < size; apart *= 2)
        for (size_t i = 0; i < n; i++) {
            if (i & apart) continue;
            const float a = y[i], b = y[i + apart];
            y[i] = a + b;
            y[i + apart] = a - b;
        }
}

static void add_scaled(float *y, const float *x, size_t n, float scale) {
    for (size_t i = 0; i < n; i++) y[i] = fmaf(x[i], scale, y[i]);
}

/* ---- Matmul ---- */

static ls_quantizer span_quantizer(const float *x, size_t n) {
    const ls_quantizer whole = ls_range_quantizer(largest_magnitude(x, n), LS_INT8_LIMIT);
    int32_t squares = 0;
    for (size_t i = 0; i < n; i++) squares += ls_quantize(whole, x[i]) * ls_quantize(whole, x[i]);
    return ls_span_quantizer(whole, ls_top_subscale((uint32_t)squares));
}

static void quantize(ls_code_span *out, const float *x, size_t n, ls_layout layout, ls_quantizer q) {
    assert(n <= LS_SPAN && !ls_layout_is_float(layout));
    const size_t block = ls_input_block(layout);
    const ls_quantizer span = ls_input_has_subscales(layout) ? span_quantizer(x, n) : q;
    out->span_scale = span.scale;
    for (size_t first = 0; first < ls_padded_columns(layout, n); first += LS_BLOCK) {
        if (block && first % block == 0) {
            const uint32_t size = first < n ? largest_magnitude(x + first, LS_MIN(block, n - first)) : 0;
            q = ls_input_has_subscales(layout) ? ls_subscale_quantizer(span, ls_input_subscale(span, size))
                                               : ls_block_quantizer(size);
        }
        int32_t sums[2] = {0};
        for (size_t i = first; i < first + LS_BLOCK; i++) {
            const int32_t code = i < n ? ls_quantize(q, x[i]) : 0;
            out->codes[i] = (int8_t)code;
            sums[2 * (i - first) / LS_BLOCK] += code;
        }
        ls_finish_block(out, first / LS_BLOCK, layout, q.scale, sums[0], sums[1]);
    }
}

static void quantize_grid(ls_grid_span *out, const float *x, size_t n) {
    const ls_quantizer q = ls_grid_quantizer(sum_of_squares(x, n));
    for (size_t i = 0; i < LS_SPAN; i++) out->codes[i] = (int16_t)(i < n ? ls_grid_code(q, x[i]) : 0);
    out->scale = q.scale;
}

/* One span of one row of weights, out of its layout. */
typedef struct {
    size_t columns;
    int16_t codes[2][LS_SPAN]; /* by ls_term: code * sub-scale, and the minimum's sub-scale */
    float scales[2][LS_SPAN_BLOCKS], values[LS_SPAN];
} weight_span;

LS_INLINE void read_span_as(weight_span *w, const ls_matrix *m, ls_layout l, size_t row, size_t index) {
    const uint8_t *span = ls_matrix_span(m, l, row / LS_PANEL, index);
    const unsigned r = row % LS_PANEL;
    w->columns = (size_t)ls_matrix_span_blocks(m, l, index) * ls_block_columns(l);
    for (unsigned c = 0; c < w->columns; c++) {
        if (ls_layout_is_on_grid(l)) {
            w->codes[LS_OF_SCALE][c] = (int16_t)ls_grid_weight(span, l, r, c);
            w->scales[LS_OF_SCALE][0] = ((const float *)span)[r];
            continue;
        }
        if (ls_layout_is_float(l)) {
            w->values[c] = ls_float_at(span, l, c * LS_PANEL + r);
            continue;
        }
        for (ls_term term = LS_OF_SCALE; term <= ls_layout_has(l, LS_MINIMA); term++) {
            w->codes[term][c] = (int16_t)((term ? 1 : ls_span_code(span, l, r, c)) * ls_subscale(span, l, r, c, term));
            if (l != LS_LAYOUT_TERNARY && c % LS_BLOCK == 0)
                w->scales[term][c / LS_BLOCK] = ls_span_scale(span, l, r, c, term);
        }
    }
}

static void read_span(weight_span *w, const ls_matrix *m, size_t row, size_t index) {
    w->columns = 0;
    w->scales[LS_OF_SCALE][0] = 0;
#define CASE(L)                                                                                                        \
    if (m->layout == (L)) read_span_as(w, m, L, row, index);
    LS_EACH_LAYOUT(CASE)
}

static int32_t integer_dot(const int16_t *a, const int8_t *b, size_t n) {
    int32_t dot = 0;
    for (size_t i = 0; i < n; i++) dot += a[i] * b[i];
    return dot;
}

static float scaled_span(const weight_span *w, const ls_code_span *x, ls_layout l) {
    float total = 0;
    for (size_t first = 0; first < w->columns; first += ls_input_block(l))
        for (ls_term term = LS_OF_SCALE; term <= ls_layout_has(l, LS_MINIMA); term++) {
            const int32_t dot = integer_dot(w->codes[term] + first, x->codes + first, ls_input_block(l));
            total = fmaf((float)dot * x->scale[first / LS_BLOCK], w->scales[term][first / LS_BLOCK], total);
        }
    return total;
}

static float grid_span(const weight_span *w, const ls_grid_span *x) {
    int32_t dot = 0;
    for (size_t i = 0; i < w->columns; i++) dot += w->codes[LS_OF_SCALE][i] * x->codes[i];
    return ls_grid_term((float)dot, x->scale, w->scales[LS_OF_SCALE][0]);
}

static float block_grid_span(const weight_span *w, const ls_code_span *x, ls_layout l) {
    const bool subscales = ls_input_has_subscales(l);
    int32_t dot = 0;
    for (size_t first = 0; first < w->columns; first += LS_BLOCK)
        dot += integer_dot(w->codes[LS_OF_SCALE] + first, x->codes + first, LS_BLOCK) *
               (subscales ? (int32_t)x->scale[first / LS_BLOCK] : 1);
    return ls_grid_term((float)dot, subscales ? x->span_scale : x->scale[0], w->scales[LS_OF_SCALE][0]);
}

static float float_span(const weight_span *w, const ls_float_span *x) {
    float chains[LS_CHAINS] = {0};
    for (size_t i = 0; i + LS_CHAINS <= w->columns; i += LS_CHAINS)
        for (size_t c = 0; c < LS_CHAINS; c++) chains[c] = fmaf(w->values[i + c], x->values[i + c], chains[c]);
    return ((chains[0] + chains[1]) + chains[2]) + chains[3];
}

/* out[token * LS_STRIP] for one row. */
static void matmul_row(float *out, const ls_matrix *m, size_t row, const void *input, size_t tokens) {
    const ls_code_span *codes = input;
    const ls_float_span *floats = input;
    int32_t dots[LS_CPU_TOKEN_GROUP] = {0};
    weight_span w;
    for (size_t span = 0; span < ls_matrix_spans(m); span++) {
        read_span(&w, m, row, span);
        for (size_t t = 0, i = span * tokens; t < tokens; t++, i++) {
            if (m->layout == LS_LAYOUT_TERNARY)
                dots[t] += integer_dot(w.codes[LS_OF_SCALE], codes[i].codes, w.columns);
            else if (m->layout == LS_LAYOUT_GRID)
                out[t * LS_STRIP] += grid_span(&w, (const ls_grid_span *)input + i);
            else if (ls_layout_is_on_grid(m->layout))
                out[t * LS_STRIP] += block_grid_span(&w, codes + i, m->layout);
            else
                out[t * LS_STRIP] +=
                    ls_layout_is_float(m->layout) ? float_span(&w, floats + i) : scaled_span(&w, codes + i, m->layout);
        }
    }
    if (!ls_layout_is_ternary(m->layout)) return;
    const float scale = ls_panel_row_scales(m, row / LS_PANEL)[row % LS_PANEL];
    for (size_t t = 0; t < tokens; t++, out += LS_STRIP)
        *out = m->layout == LS_LAYOUT_TERNARY ? (float)dots[t] * (scale * codes[t].scale[0]) : *out * scale;
}

static void matmul(float *out, const ls_matrix *m, size_t strip, const void *input, size_t tokens) {
    assert(tokens <= LS_CPU_TOKEN_GROUP && strip < ls_matrix_strips(m));
    memset(out, 0, tokens * LS_STRIP * sizeof *out);
    for (size_t r = 0; r < LS_MIN(LS_STRIP, m->rows - strip * LS_STRIP); r++)
        matmul_row(out + r, m, strip * LS_STRIP + r, input, tokens);
}

/* ---- Attention ---- */

static void rope(float *y, const float *x, const float *angles, size_t n) {
    assert(n % 2 == 0);
    for (size_t i = 0, j = n / 2; j < n; i++, j++) {
        const ls_angle angle = {angles[i], angles[j]};
        const float a = x[i], b = x[j];
        y[i] = ls_rotate_first(a, b, angle);
        y[j] = ls_rotate_second(a, b, angle);
    }
}

static void rope_adjacent(float *y, const float *x, const float *angles, size_t n) {
    assert(n % 2 == 0);
    for (size_t i = 0; i < n / 2; i++) {
        const ls_angle angle = {angles[i], angles[i + n / 2]};
        const float a = x[2 * i], b = x[2 * i + 1];
        y[2 * i] = ls_rotate_first(a, b, angle);
        y[2 * i + 1] = ls_rotate_second(a, b, angle);
    }
}

static float head_on_grid(int16_t *codes, const float *x, size_t n, ls_quantizer q) {
    for (size_t i = 0; i < ls_padded_head(n); i++) codes[i] = (int16_t)(i < n ? ls_grid_code(q, x[i]) : 0);
    return q.scale;
}

static float quantize_query(int16_t *codes, const float *x, size_t n, float score_scale) {
    return head_on_grid(codes, x, n, ls_query_quantizer(ls_head_squares(sum_of_squares, x, n), score_scale));
}

static float quantize_key(int16_t *codes, const float *x, size_t n) {
    return head_on_grid(codes, x, n, ls_grid_quantizer(ls_head_squares(sum_of_squares, x, n)));
}

static float quantize_value(int16_t *codes, const float *x, size_t n) {
    const ls_quantizer q = ls_range_quantizer(largest_magnitude(x, n), LS_VALUE_LIMIT);
    for (size_t i = 0; i < ls_padded_head(n); i++) codes[i] = (int16_t)(i < n ? ls_quantize(q, x[i]) : 0);
    return q.scale;
}

/* The tree of ls_summarize_chunk. */
static float sum_over_keys(const float terms[LS_CHUNK]) {
    float t[LS_CHUNK];
    memcpy(t, terms, sizeof t);
    for (size_t half = LS_CHUNK / 2; half >= 8; half /= 2)
        for (size_t k = 0; k < half; k++) t[k] = t[k] + t[k + half];
    return ((t[0] + t[1]) + (t[2] + t[3])) + ((t[4] + t[5]) + (t[6] + t[7]));
}

static void attend_one(ls_partial *out, const ls_query *query, const ls_kv_chunk *chunk, ls_key_range keys,
                       size_t head_size) {
    const size_t padded = ls_padded_head(head_size);
    float x[LS_CHUNK], largest = -INFINITY;
    for (size_t k = keys.begin; k < keys.end; k++) {
        int32_t dot = 0;
        for (size_t c = 0; c < head_size; c++) dot += query->codes[c] * chunk->codes[ls_key_index(k, c, padded)];
        x[k] = (float)dot * chunk->key_scales[k];
        if (x[k] > largest || isnan(x[k])) largest = x[k];
    }

    const float level = ls_chunk_level(largest, query->scale);
    float probabilities[LS_CHUNK] = {0}, weights[LS_CHUNK] = {0};
    for (size_t k = keys.begin; k < keys.end; k++) {
        probabilities[k] = ls_key_probability(x[k], query->scale, level);
        weights[k] = probabilities[k] * chunk->value_scales[k];
    }
    out->summary = ls_summarize_chunk(level, sum_over_keys(probabilities), sum_over_keys(weights));

    int32_t codes[LS_CHUNK] = {0};
    for (size_t k = keys.begin; k < keys.end && !isnan(out->summary.unit); k++)
        codes[k] = ls_round(ls_weight_code(weights[k], out->summary.unit));
    for (size_t c = 0; c < head_size; c++) {
        int32_t dot = 0;
        for (size_t k = keys.begin; k < keys.end; k++) dot += codes[k] * chunk->codes[ls_value_index(k, c, padded)];
        out->dots[c] = dot;
    }
}

static void attend(ls_partial *out, const ls_query *queries, size_t count, const ls_chunk_visit *visit) {
    assert(count <= LS_CPU_QUERY_BATCH && visit->head_size <= LS_MAX_HEAD && queries->position >= visit->first);
    for (size_t i = 0; i < count; i++)
        attend_one(&out[i], &queries[i], visit->chunk, ls_visible_keys(&queries[i], visit->first), visit->head_size);
}

static void accumulate(ls_query *queries, const ls_partial *partials, size_t count, size_t head_size) {
    for (size_t i = 0; i < count; i++) {
        const ls_rescale rescale = ls_softmax_merge(&queries[i].softmax, partials[i].summary);
        for (size_t c = 0; c < head_size; c++)
            queries[i].sums[c] =
                ls_merge_sum(queries[i].sums[c], rescale.running, (float)partials[i].dots[c], rescale.values);
    }
}

/* ---- The delta net ---- */

static void convolve(float *y, const float *const inputs[LS_TAPS], const float *taps, size_t stride, size_t n) {
    for (size_t i = 0; i < n; i++) {
        float x[LS_TAPS], w[LS_TAPS];
        for (size_t t = 0; t < LS_TAPS; t++) {
            x[t] = inputs[t][i];
            w[t] = taps[t * stride + i];
        }
        y[i] = ls_convolved(x, w);
    }
}

static float column_dot(const float *column, const float *x, size_t size) {
    float c[LS_DELTA_CHAINS] = {0};
    for (size_t i = 0; i < size; i++) {
        float *chain = &c[i / LS_DELTA_RUN % LS_DELTA_CHAINS];
        *chain = fmaf(column[i * LS_PANEL], x[i], *chain);
    }
    return ((c[0] + c[1]) + (c[2] + c[3])) + ((c[4] + c[5]) + (c[6] + c[7]));
}

static void recur(float *to, const float *from, const ls_delta_tokens *tokens, size_t size) {
    assert(size <= LS_MAX_DELTA_SIZE && size % LS_DELTA_ROUND == 0 && tokens->count <= LS_CPU_DELTA_TOKENS);
    memmove(to, from, size * size * sizeof *to);
    for (const ls_delta_token *t = tokens->at; t < tokens->at + tokens->count; t++) {
        const float decay = ls_delta_decay(t->step, tokens->step_bias, tokens->rate);
        const float strength = ls_activated(LS_SIGMOID, t->strength);
        for (size_t c = 0; c < size; c++) {
            float *column = to + c / LS_PANEL * LS_PANEL * size + c % LS_PANEL;
            const float update = ls_delta_update(t->value[c], column_dot(column, t->key, size), decay, strength);
            for (size_t i = 0; i < size; i++)
                column[i * LS_PANEL] = fmaf(t->key[i], update, column[i * LS_PANEL] * decay);
            t->out[c] = column_dot(column, t->query, size);
        }
    }
}

/* ---- Sampling ---- */

static size_t argmax(const float *logits, size_t n) {
    uint64_t best = 0;
    for (uint32_t i = 0; i < n; i++) best = LS_MAX(best, ls_token_key(logits[i], i));
    return ls_key_token(best);
}

static void probabilities(float *y, const float *logits, size_t n, float top, float temperature) {
    for (size_t i = 0; i < n; i++) y[i] = ls_token_probability(logits[i], top, temperature);
}

static size_t list_above(uint32_t *places, const float *logits, size_t n, float limit) {
    size_t count = 0;
    for (uint32_t i = 0; i < n; i++)
        if (logits[i] > limit) places[count++] = i;
    return count;
}

static uint64_t weight_above(const float *logits, size_t n, float limit, float top, float temperature) {
    uint64_t total = 0;
    for (size_t i = 0; i < n; i++)
        if (logits[i] > limit) total += ls_probability_weight(ls_token_probability(logits[i], top, temperature));
    return total;
}

const ls_cpu_kernels ls_kernels_portable = {
    .widen = widen,
    .narrow = narrow,
    .stage = stage,
    .summarize = summarize,
    .merge = ls_merge_chunks,
    .scale = ls_scale_chunks,
    .emit = emit,
    .sum = sum,
    .largest_magnitude = largest_magnitude,
    .quantize = quantize,
    .quantize_grid = quantize_grid,
    .matmul = matmul,
    .map = map,
    .gate_pairs = gate_pairs,
    .add_scaled = add_scaled,
    .hadamard = hadamard,
    .convolve = convolve,
    .recur = recur,
    .angles = ls_rope_angles,
    .rope = rope,
    .rope_adjacent = rope_adjacent,
    .quantize_query = quantize_query,
    .quantize_key = quantize_key,
    .quantize_value = quantize_value,
    .attend = attend,
    .accumulate = accumulate,
    .finish = ls_finish_query,
    .argmax = argmax,
    .probabilities = probabilities,
    .list_above = list_above,
    .weight_above = weight_above,
};
