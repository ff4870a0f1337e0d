/* The public matmul and embedding, from bytes as a file has them. */
#include "support/specified.h"
#include "support/views.h"

static const check_form plain = {.type = LS_F32};
static const char *const formats[] = {"f32", "f16", "bf16", "q8_0", "q4_0", "tq2_0", "i2_s"};
enum { FIRST_QUANTIZED = 3, Q4_0 = 4, TQ2_0 = 5, I2_S = 6, FORMATS };
static const size_t column_units[FORMATS] = {1, 1, 1, 32, 32, 256, 1},
                    input_blocks[FORMATS] = {0, 0, 0, 32, 32, 256, 0};

/* Weights in a file format, written from its specification, and what they stand for. */
typedef struct {
    ls_weights_source source;
    double *values;
} matrix;

/* Of either sign, and now and then subnormal. */
static double put_scale(uint8_t *place) {
    const uint16_t bits = (uint16_t)(check_random() & (check_random() % 8 ? 0xA7FF : 0x80FF));
    memcpy(place, &bits, sizeof bits);
    return ls_f16_to_f32(bits);
}

static double put_weight(uint8_t *data, size_t format, size_t e, double *scale) {
    const size_t code = check_random() >> 8, i = e % 32, field = e % 128 / 32;
    switch (format) {
    case 3:
        if (i == 0) *scale = put_scale(data + e / 32 * 34);
        return (int8_t)(data[e / 32 * 34 + 2 + i] = (uint8_t)code) * *scale;
    case Q4_0:
        if (i == 0) *scale = put_scale(data + e / 32 * 18);
        data[e / 32 * 18 + 2 + i % 16] |= code % 16 << i / 16 * 4;
        return ((double)(code % 16) - 8) * *scale;
    case TQ2_0:
        if (e % 256 == 0) *scale = put_scale(data + e / 256 * 66 + 64);
        data[e / 256 * 66 + e % 256 / 128 * 32 + i] |= code % 3 << 2 * field;
        return ((double)(code % 3) - 1) * *scale;
    case I2_S: data[e / 128 * 32 + i] |= code % 3 << (6 - 2 * field); return (double)(code % 3) - 1;
    default:
        ls_set_float(data, (ls_type)format, e, (float)(code % 2001) / 1000 - 1);
        return ls_get_float(data, (ls_type)format, e);
    }
}

static matrix random_matrix(size_t format, size_t rows, size_t columns) {
    const size_t count = rows * columns, scale_counts[] = {0, 1, rows};
    const size_t sizes[FORMATS] = {4 * count,
                                   2 * count,
                                   2 * count,
                                   count / 32 * 34,
                                   count / 32 * 18,
                                   count / 256 * 66,
                                   LS_CEIL_DIV(count, 128) * 32 + 32};
    uint8_t *data = memset(check_memory(sizes[format]), 0, sizes[format]);
    const float *scales = check_floats(rows, ORDINARY);
    const size_t scale_count = format >= TQ2_0 ? scale_counts[check_random() % 3] : 0;
    const matrix m = {
        {sizeof m.source, formats[format], rows, columns, data, sizes[format], scales, scale_count, LS_USE_ANY},
        check_memory(count * sizeof(double))};
    if (format == I2_S && !scale_count) memcpy(data + sizes[format] - 32, scales, sizeof *scales);
    double block_scale = 0;
    for (size_t e = 0; e < count; e++)
        m.values[e] = put_weight(data, format, e, &block_scale) * (scale_count > 1                 ? scales[e / columns]
                                                                   : scale_count || format == I2_S ? *scales
                                                                                                   : 1);
    return m;
}

static ls_weights *open_weights(const ls_queue *q, const matrix *m) {
    ls_weights *w = NULL;
    assert_ok(ls_weights_open(q->device, &m->source, &w, &err));
    return w;
}

static check_result quantized(const ls_queue *q, ls_view x, size_t block) {
    const ls_view codes = check_view(q, NULL, x.rows, x.columns, check_form_of(LS_I8));
    const ls_view scales =
        check_view(q, NULL, x.rows, block ? LS_CEIL_DIV(x.columns, block) : 1, check_form_of(LS_F32));
    assert_ok(block ? ls_quantize_blocks(q, &codes, &scales, &x, block, &err)
                    : ls_quantize_tokens(q, &codes, &scales, &x, &err));
    return (check_result){{codes, scales}};
}

static float *on_grid(float *values, size_t rows, size_t columns) {
    for (size_t r = 0; r < rows; r++) specified_grid(values + r * columns, columns);
    return values;
}

/* What the matmul takes the weights to be, and x. */
static void round_weights(const matrix *m, size_t format) {
    if (format == 0 || format >= FIRST_QUANTIZED) return;
    const size_t count = m->source.rows * m->source.columns;
    float *values = check_memory(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = (float)m->values[i];
    on_grid(values, m->source.rows, m->source.columns);
    for (size_t i = 0; i < count; i++) m->values[i] = values[i];
}

static float *as_multiplied(const ls_queue *q, ls_view x, size_t format) {
    if (format == 0) return check_read(q, x);
    if (format < FIRST_QUANTIZED) return on_grid(check_read(q, x), x.rows, x.columns);
    const check_result r = quantized(q, x, input_blocks[format]);
    float *values = check_read(q, r.views[0]);
    const float *scales = check_read(q, r.views[1]);
    const size_t block = input_blocks[format] ? input_blocks[format] : x.columns;
    for (size_t i = 0; i < x.rows * x.columns; i++) values[i] *= scales[i / block];
    return values;
}

static void products_match_float64(void **state) {
    ls_queue q = check_queue(*state);
    enum { ROWS = 37, TOKENS = 2 };
    for (size_t i = 0; i < (size_t)3 * FORMATS; i++, check_release()) {
        const size_t format = i / 3, n = LS_ROUND_UP(i % 3 ? 576 * (i % 3) : 999, column_units[format]);
        const matrix m = random_matrix(format, ROWS, n);
        ls_weights *w = open_weights(&q, &m);
        const ls_view x = check_random_view(&q, TOKENS, n, ORDINARY, check_any_form()),
                      y = check_view(&q, NULL, TOKENS, ROWS, plain);
        check_scratch(&q, ls_matmul_scratch_bytes(w, TOKENS));
        assert_ok(ls_matmul(&q, &y, w, &x, &err));
        const float *got = check_read(&q, y), *input = as_multiplied(&q, x, format);
        round_weights(&m, format);
        ls_weights_close(w);
        for (size_t out = 0; out < (size_t)TOKENS * ROWS; out++) {
            double sum = 0, squares = 0;
            for (size_t c = 0; c < n; c++) {
                const double term = m.values[out % ROWS * n + c] * input[out / ROWS * n + c];
                sum += term;
                squares += term * term;
            }
            assert_near(got[out], sum, 1e-6 * sqrt(squares));
        }
    }
}

static void ones_by_127_are_exact(void **state) {
    ls_queue q = check_queue(*state);
    enum { ROWS = 3, N = 16384, BYTES = ROWS * N / 4, TOKENS = 40 };
    const matrix m = {.source = {sizeof m.source, "i2_s", ROWS, N, memset(check_memory(BYTES), 0xAA, BYTES), BYTES,
                                 &(float){1}, 1, LS_USE_MATMUL}};
    ls_weights *w = open_weights(&q, &m);
    float *codes = check_memory(sizeof(float) * TOKENS * N), ones[TOKENS];
    for (size_t i = 0; i < (size_t)TOKENS * N; i++) codes[i] = 127;
    for (size_t t = 0; t < TOKENS; t++) ones[t] = 1;
    for (size_t tokens = 1; tokens <= TOKENS; tokens += TOKENS - 1) {
        const ls_view x = check_view(&q, codes, tokens, N, check_form_of(LS_I8)),
                      scales = check_view(&q, ones, tokens, 1, plain);
        const ls_view y = check_view(&q, NULL, tokens, ROWS, plain);
        check_scratch(&q, ls_matmul_scratch_bytes(w, tokens));
        assert_ok(ls_matmul_int8(&q, &y, w, &x, &scales, &err));
        const float *got = check_read(&q, y);
        for (size_t i = 0; i < tokens * ROWS; i++) assert_near(got[i], 127.0 * N, 0);
    }
    ls_weights_close(w);
}

static const size_t shapes[][3] = {{1, 1, 1},     {17, 33, 1},    {66, 576, 1},   {5, 257, 3},    {130, 1152, 9},
                                   {19, 300, 45}, {70, 513, 133}, {262144, 3, 1}, {2, 1000003, 1}};

/* The second result is the same product by way of the public quantizers, and has to have the same bits. */
static check_result matmul_case(ls_queue *q, size_t index) {
    const size_t format = index % FORMATS, *size = shapes[index / FORMATS], tokens = size[2];
    const size_t n = LS_ROUND_UP(size[1], column_units[format]),
                 rows = size[0] > 1000 ? size[0] / column_units[format] : size[0];
    const matrix m = random_matrix(format, rows, n);
    ls_weights *w = open_weights(q, &m);
    const check_flavour flavour = check_random() % FLAVOURS;
    const ls_view x = check_random_view(q, tokens, n, flavour, check_any_form());
    const check_form form = check_any_form();
    check_result result = {{check_view(q, NULL, tokens, rows, form)}};
    check_scratch(q, ls_matmul_scratch_bytes(w, tokens));
    assert_ok(ls_matmul(q, result.views, w, &x, &err));
    if (format >= FIRST_QUANTIZED) {
        const check_result input = quantized(q, x, input_blocks[format]);
        result.views[1] = check_view(q, NULL, tokens, rows, form);
        assert_ok(ls_matmul_int8(q, result.views + 1, w, input.views, input.views + 1, &err));
        check_same_bits(check_read(q, result.views[0]), check_read(q, result.views[1]), tokens * rows,
                        "case %zu from int8", index);
    }
    ls_weights_close(w);
    return result;
}

static void matmul_equals_the_portable(void **state) {
    check_cases_match(*state, matmul_case, FORMATS * LS_COUNT(shapes));
}

static ls_view embed(ls_queue *q, const matrix *m, const float *ids, size_t count, check_form form) {
    ls_weights *w = open_weights(q, m);
    const ls_view column = check_view(q, ids, count, 1, check_integer_form()),
                  y = check_view(q, NULL, count, m->source.columns, form);
    assert_ok(ls_embedding(q, &y, w, &column, 1.7F, &err));
    assert_ok(ls_wait(q, &err));
    ls_weights_close(w);
    return y;
}

enum { TABLE_ROWS = 40 };
static const float ids[] = {39, 0, 17, TABLE_ROWS, -1, 1e9F, 17};

static void an_embedding_scales_rows_and_zeroes_strangers(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t format = 0; format < FORMATS; format++, check_release()) {
        const size_t n = LS_ROUND_UP(301, column_units[format]);
        const matrix m = random_matrix(format, TABLE_ROWS, n);
        const float *got = check_read(&q, embed(&q, &m, ids, LS_COUNT(ids), plain));
        for (size_t i = 0; i < LS_COUNT(ids) * n; i++) {
            const double want =
                ids[i / n] >= 0 && ids[i / n] < TABLE_ROWS ? m.values[(size_t)ids[i / n] * n + i % n] * 1.7F : 0;
            assert_near(got[i], format < FIRST_QUANTIZED ? (float)want : want,
                        format < FIRST_QUANTIZED ? 0 : 0x1p-22 * fabs(want));
        }
    }
}

static void weights_for_one_use_give_the_same_bits_and_refuse_the_other(void **state) {
    ls_queue q = check_queue(*state);
    enum { N = 256 };
    for (size_t format = 0; format < FORMATS; format++, check_release()) {
        matrix m = random_matrix(format, TABLE_ROWS, N);
        const ls_view x = check_random_view(&q, 1, N, ORDINARY, plain),
                      id = check_view(&q, ids, 1, 1, check_integer_form());
        const ls_view product = check_view(&q, NULL, 1, TABLE_ROWS, plain), row = check_view(&q, NULL, 1, N, plain);
        const float *want_product = NULL, *want_row = NULL;
        for (uint64_t use = LS_USE_ANY; use <= LS_USE_EMBEDDING; use++) {
            m.source.use = use;
            ls_weights *w = open_weights(&q, &m);
            check_scratch(&q, ls_matmul_scratch_bytes(w, 1));
            ls_error refusal;
            assert_int_equal(ls_matmul(&q, &product, w, &x, &refusal),
                             use == LS_USE_EMBEDDING ? LS_ERR_ARGUMENT : LS_OK);
            assert_int_equal(ls_embedding(&q, &row, w, &id, 1, &refusal),
                             use == LS_USE_MATMUL ? LS_ERR_ARGUMENT : LS_OK);
            if (use == LS_USE_ANY) {
                want_product = check_read(&q, product);
                want_row = check_read(&q, row);
            } else {
                assert_non_null(
                    strstr(refusal.message, use == LS_USE_MATMUL ? "only for matmul" : "only for embedding"));
                if (format != Q4_0)
                    check_same_bits(want_product, check_read(&q, product), TABLE_ROWS, "%s", formats[format]);
                check_same_bits(want_row, check_read(&q, row), N, "%s", formats[format]);
            }
            ls_weights_close(w);
        }
    }
}

static void q4_0_for_matmul_alone_is_on_the_grid_and_takes_no_int8(void **state) {
    ls_queue q = check_queue(*state);
    enum { N = 576 };
    matrix m = random_matrix(Q4_0, TABLE_ROWS, N);
    m.source.use = LS_USE_MATMUL;
    ls_weights *w = open_weights(&q, &m);
    const float *input = check_floats(N, ORDINARY);
    const ls_view x = check_view(&q, input, 1, N, plain), y = check_view(&q, NULL, 1, TABLE_ROWS, plain);
    check_scratch(&q, ls_matmul_scratch_bytes(w, 1));
    assert_ok(ls_matmul(&q, &y, w, &x, &err));
    const float *got = check_read(&q, y);
    double errors = 0, squares = 0;
    for (size_t row = 0; row < TABLE_ROWS; row++) {
        double sum = 0;
        for (size_t c = 0; c < N; c++) sum += m.values[row * N + c] * input[c];
        errors += pow(got[row] - sum, 2);
        squares += sum * sum;
    }
    assert_near(sqrt(errors / squares), 0, 0.01);
    const check_result codes = quantized(&q, x, LS_BLOCK);
    ls_error refusal;
    assert_int_equal(ls_matmul_int8(&q, &y, w, codes.views, codes.views + 1, &refusal), LS_ERR_ARGUMENT);
    assert_non_null(strstr(refusal.message, "open them for any use"));
    ls_weights_close(w);
}

static check_result embedding_case(ls_queue *q, size_t index) {
    const matrix m =
        random_matrix(index % FORMATS, TABLE_ROWS, LS_ROUND_UP(1 + index * 37, column_units[index % FORMATS]));
    return (check_result){{embed(q, &m, ids, LS_COUNT(ids), check_any_form())}};
}

static void embedding_equals_the_portable(void **state) {
    check_cases_match(*state, embedding_case, (size_t)3 * FORMATS);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(products_match_float64),
        ON_ALL_DEVICES(ones_by_127_are_exact),
        ON_FAST_DEVICES(matmul_equals_the_portable),
        ON_ALL_DEVICES(an_embedding_scales_rows_and_zeroes_strangers),
        ON_FAST_DEVICES(embedding_equals_the_portable),
        ON_ALL_DEVICES(weights_for_one_use_give_the_same_bits_and_refuse_the_other),
        ON_ALL_DEVICES(q4_0_for_matmul_alone_is_on_the_grid_and_takes_no_int8),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
