/* Activations, add, multiply, split, RoPE, the Hadamard transform and the quantizers. */
#include "support/views.h"

#include <float.h>

#define ULP 0x1p-23

static const check_form plain = {.type = LS_F32};
static const size_t shapes[][2] = {{1, 1},   {300, 7}, {5, 8},    {3, 33},   {4, 256},
                                   {3, 257}, {9, 576}, {2, 4096}, {3, 9001}, {1, 1000003}};
enum { ROUNDS = 6, SHAPE_CASES = (LS_COUNT(shapes) - 1) * ROUNDS + 1 }; /* the widest only once */

/* ---- Activations, add and multiply ---- */

static double activated(ls_activation activation, double x) {
    if (activation == LS_RELU_SQUARED) return x > 0 ? x * x : 0;
    if (activation == LS_SIGMOID) return 1 / (1 + exp(-x));
    if (activation == LS_CLAMPED_SILU) return fmin(x, 7) / (1 + exp(-1.702 * fmin(x, 7)));
    const double z = activation == LS_SILU ? x : 2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
    return x / (1 + exp(-z));
}

static void activations_match_float64(void **state) {
    ls_queue q = check_queue(*state);
    enum { N = 20001 };
    float *x = check_memory(N * sizeof *x);
    for (int i = 0; i < N; i++) x[i] = (float)(2 * i - N) / 500;
    const float *up = check_floats(N, ORDINARY);
    const ls_view xs = check_view(&q, x, 1, N, plain), ups = check_view(&q, up, 1, N, plain),
                  y = check_view(&q, NULL, 1, N, plain);
    for (ls_activation a = LS_SILU; a <= LS_CLAMPED_SILU; a++) {
        assert_ok(ls_activate(&q, &y, &xs, NULL, a, &err));
        const float *alone = check_read(&q, y);
        assert_ok(ls_activate(&q, &y, &xs, &ups, a, &err));
        const float *gated = check_read(&q, y);
        for (size_t i = 0; i < N; i++) {
            const double want = activated(a, x[i]);
            assert_near(alone[i], want, 3 * ULP * fmax(fabs(want), a == LS_GELU || a == LS_CLAMPED_SILU ? 0.25 : 0));
            assert_near(gated[i], alone[i] * (a == LS_CLAMPED_SILU ? fminf(fmaxf(up[i], -7), 7) + 1 : up[i]), 0);
        }
    }
}

static void activations_stay_finite(void **state) {
    ls_queue q = check_queue(*state);
    const float x[] = {40, 200, 1e20F, FLT_MAX, -200, -1e20F, -FLT_MAX};
    const ls_view xs = check_view(&q, x, 1, LS_COUNT(x), plain), y = check_view(&q, NULL, 1, LS_COUNT(x), plain);
    for (ls_activation a = LS_SILU; a <= LS_GELU; a += LS_GELU) {
        assert_ok(ls_activate(&q, &y, &xs, NULL, a, &err));
        const float *got = check_read(&q, y);
        for (size_t i = 0; i < LS_COUNT(x); i++) assert_near(got[i], fmaxf(x[i], 0), 0);
    }
}

static void one_row_serves_all_in_add_and_multiply(void **state) {
    ls_queue q = check_queue(*state);
    enum { ROWS = 3, N = 21 };
    const float *a = check_floats((size_t)ROWS * N, ORDINARY), *b = check_floats((size_t)ROWS * N, ORDINARY);
    const ls_view as = check_view(&q, a, ROWS, N, plain), y = check_view(&q, NULL, ROWS, N, plain);
    for (size_t rows = 1; rows <= ROWS; rows += ROWS - 1) {
        const ls_view bs = check_view(&q, b, rows, N, plain);
        assert_ok(ls_add(&q, &y, &as, &bs, &err));
        const float *sums = check_read(&q, y);
        assert_ok(ls_multiply(&q, &y, &as, &bs, &err));
        const float *products = check_read(&q, y);
        for (size_t i = 0; i < (size_t)ROWS * N; i++)
            assert_true(sums[i] == a[i] + b[i % (rows * N)] && products[i] == a[i] * b[i % (rows * N)]);
    }
}

static check_result map_case(ls_queue *q, size_t index) {
    enum { MAPS = 8 };
    const size_t which = index % MAPS, rows = shapes[index / MAPS / ROUNDS][0], n = shapes[index / MAPS / ROUNDS][1];
    const check_flavour flavour = check_random() % FLAVOURS;
    const ls_view x = check_random_view(q, rows, n, flavour, check_any_form());
    const ls_view other =
        check_random_view(q, which < 2 && check_random() % 3 == 0 ? 1 : rows, n, flavour, check_any_form());
    const ls_view y = check_random() % 4 ? check_view(q, NULL, rows, n, check_any_form()) : x;
    if (which < 2)
        assert_ok((which ? ls_multiply : ls_add)(q, &y, &x, &other, &err));
    else
        assert_ok(ls_activate(q, &y, &x, which % 2 ? &other : NULL, which / 2 - 1, &err));
    return (check_result){{y}};
}

static void maps_equal_the_portable(void **state) { check_cases_match(*state, map_case, (size_t)8 * SHAPE_CASES); }

static void split_copies_a_range_of_columns(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t i = 0; i < 60; i++, check_release()) {
        const size_t rows = 1 + i % 5, unit = i % 4 ? 1 : 16, first = check_random() % 9 * unit,
                     n = (1 + check_random() % 40) * unit;
        const size_t width = first + n + i % 2;
        float *x = check_memory(rows * width * sizeof *x);
        for (size_t j = 0; j < rows * width; j++) x[j] = (float)(check_random() % 127);
        const ls_view xs = check_view(&q, x, rows, width, check_form_of(i % (LS_I64 + 1))),
                      y = check_view(&q, NULL, rows, n, check_form_of(xs.type));
        assert_ok(ls_split(&q, &y, &xs, first, &err));
        const float *got = check_read(&q, y);
        for (size_t r = 0; r < rows; r++) check_same_bits(x + r * width + first, got + r * n, n, "case %zu", i);
    }
}

/* ---- RoPE ---- */

static void rope_matches_float64_far_into_a_sequence(void **state) {
    ls_queue q = check_queue(*state);
    enum { ROWS = 3, HEADS = 2, LAST = 131071 };
    const size_t sizes[] = {2, 30, 128, 600};
    const double bases[] = {10000, 500000, 1e6, 1};
    for (size_t c = 0; c < 4 * LS_COUNT(sizes); c++, check_release()) {
        ls_rope_options o = {sizeof o, sizes[c / 4], bases[(c + c / 4) % 4], LAST - (ROWS - 1), c % 2, NULL};
        const size_t n = HEADS * o.head_size, half = o.head_size / 2;
        const float *x = check_floats(ROWS * n, ORDINARY), offsets[ROWS] = {2, -100, 0};
        const ls_view xs = check_view(&q, x, ROWS, n, plain),
                      positions = check_view(&q, offsets, ROWS, 1, check_integer_form());
        assert_ok(ls_rope(&q, &xs, &xs, c & 2 ? &positions : NULL, &o, &err));
        const float *y = check_read(&q, xs);
        for (size_t pair = 0; pair < ROWS * n / 2; pair++) {
            const size_t r = pair / (n / 2), i = pair % half, head = pair / half * o.head_size;
            const size_t a = head + (o.pairing == LS_ADJACENT_PAIRS ? 2 * i : i),
                         b = a + (o.pairing == LS_ADJACENT_PAIRS ? 1 : half);
            const double angle =
                (o.position + (c & 2 ? offsets[r] : (double)r)) * pow(o.base, -(double)i / (double)half);
            assert_near(y[a], x[a] * cos(angle) - x[b] * sin(angle), 4e-7);
            assert_near(y[b], x[b] * cos(angle) + x[a] * sin(angle), 4e-7);
        }
    }
}

static void rope_turns_back_at_negative_positions(void **state) {
    ls_queue q = check_queue(*state);
    enum { ROWS = 3, HALF = 32, N = 2 * HALF };
    const float *x = check_floats((size_t)ROWS * N, ORDINARY), offsets[ROWS] = {-6, -100, -131071};
    for (ls_type type = LS_I32; type <= LS_I64; type++) {
        const ls_rope_options o = {sizeof o, N, 10000, 5, LS_SPLIT_HALVES, NULL};
        const ls_view xs = check_view(&q, x, ROWS, N, plain),
                      positions = check_view(&q, offsets, ROWS, 1, check_form_of(type));
        assert_ok(ls_rope(&q, &xs, &xs, &positions, &o, &err));
        const float *y = check_read(&q, xs);
        for (size_t r = 0; r < ROWS; r++)
            for (size_t i = 0, a = r * N, b = a + HALF; i < HALF; i++, a++, b++) {
                const double angle = (o.position + (double)offsets[r]) * pow(o.base, -(double)i / HALF);
                assert_near(y[a], x[a] * cos(angle) - x[b] * sin(angle), 4e-7);
                assert_near(y[b], x[b] * cos(angle) + x[a] * sin(angle), 4e-7);
            }
    }
}

static check_result rope_case(ls_queue *q, size_t index) {
    static const size_t sizes[][3] = {{9, 1, 2},   {3, 5, 6},   {40, 3, 34},  {5, 32, 64},   {3, 9, 128},
                                      {2, 2, 256}, {2, 2, 258}, {2, 1, 1100}, {1, 1, 100002}};
    const size_t *size = sizes[index / 8], n = size[1] * size[2];
    const ls_rope_options o = {sizeof o, size[2], 10000, (uint32_t)check_random(), index % 2, NULL};
    const ls_view x = check_random_view(q, size[0], n, index % FLAVOURS, check_any_form());
    const ls_view y = check_random() % 4 ? check_view(q, NULL, size[0], n, check_any_form()) : x;
    assert_ok(ls_rope(q, &y, &x, NULL, &o, &err));
    return (check_result){{y}};
}

static void rope_equals_the_portable(void **state) { check_cases_match(*state, rope_case, 8 * 8 + 2); }

/* ---- Quantizers ---- */

static const size_t blocks[] = {0, 32, 256}; /* 0 for the whole row */

static check_result quantize(ls_queue *q, ls_view x, size_t block) {
    const ls_view codes = check_view(q, NULL, x.rows, x.columns, check_form_of(LS_I8));
    const ls_view scales =
        check_view(q, NULL, x.rows, block ? LS_CEIL_DIV(x.columns, block) : 1, check_form_of(LS_F32));
    assert_ok(block ? ls_quantize_blocks(q, &codes, &scales, &x, block, &err)
                    : ls_quantize_tokens(q, &codes, &scales, &x, &err));
    return (check_result){{codes, scales}};
}

static void quantizers_round_to_the_nearest_code(void **state) {
    ls_queue q = check_queue(*state);
    enum { N = 600 };
    const float *x = check_floats(N, SPREAD);
    for (size_t b = 0; b < LS_COUNT(blocks); b++) {
        const check_result r = quantize(&q, check_view(&q, x, 1, N, plain), blocks[b]);
        const float *codes = check_read(&q, r.views[0]), *scales = check_read(&q, r.views[1]);
        const size_t block = blocks[b] ? blocks[b] : N;
        for (size_t i = 0; i < N; i++) {
            double step = 0;
            for (size_t j = i / block * block; j < LS_MIN(N, (i / block + 1) * block); j++)
                step = fmax(step, fabs((double)x[j]) / 127);
            assert_near(scales[i / block], step, 5 * ULP * step);
            assert_near(codes[i], x[i] / step, 0.5001);
        }
    }
}

static void quantizer_edges(void **state) {
    ls_queue q = check_queue(*state);
    const float x[][5] = {{127, 0.5F, 1.5F, -2.5F, 0}, {0}, {1, -1e30F, 1e5F}, {1, INFINITY}, {NAN, 1}};
    const float want[][5] = {{127, 0, 2, -2, 0}, {0}, {0, -127}, {0}, {0}};
    for (size_t b = 0; b < LS_COUNT(blocks); b++) {
        const check_result r = quantize(&q, check_view(&q, *x, 5, 5, plain), blocks[b]);
        const float *scales = check_read(&q, r.views[1]);
        check_same_bits(*want, check_read(&q, r.views[0]), 25, "blocks of %zu", blocks[b]);
        assert_true(scales[0] == 1 && isnan(scales[3]) && isnan(scales[4]));
        assert_near(scales[1], blocks[b] ? 0 : 1e-5 / 127, 1e-13);
        assert_near(scales[2], 1e30 / 127, 1e22);
    }
}

static check_result quantize_case(ls_queue *q, size_t index) {
    const size_t *size = shapes[index / LS_COUNT(blocks) / ROUNDS];
    const check_flavour flavour = check_random() % FLAVOURS;
    return quantize(q, check_random_view(q, size[0], size[1], flavour, check_any_form()),
                    blocks[index % LS_COUNT(blocks)]);
}

static void quantizers_equal_the_portable(void **state) {
    check_cases_match(*state, quantize_case, LS_COUNT(blocks) * SHAPE_CASES);
}

/* ---- The Hadamard transform ---- */

static const float *transformed(ls_target device, const float *x, size_t rows, size_t width, ls_hadamard_op h) {
    const ls_rows src = check_upload_rows(device, x, rows, width);
    const ls_rows dst = h.sources ? check_upload_rows(device, NULL, rows, width) : src;
    h.factors = check_upload(device, h.factors, width * sizeof *h.factors);
    if (h.sources) h.sources = check_upload(device, h.sources, width * sizeof *h.sources);
    ls_batch_row *batch = memset(check_memory(rows * sizeof *batch), 0, rows * sizeof *batch);
    for (uint32_t r = 0; r < rows; r++) batch[r].position = r;
    check_run(device, (ls_op){LS_OP_HADAMARD, .dst = dst, .src = src, .hadamard = h},
              &(ls_batch){.rows = batch, .row_count = rows});
    return check_download_rows(device, dst, rows);
}

static void hadamard_is_sylvesters_matrix(void **state) {
    enum { ROWS = 3 };
    const ls_target device = check_device(*state), portable = check_device("cpu:portable");
    static const uint32_t cases[][2] = {{1, 1036},   {32, 1056}, {64, 64},    {128, 384},
                                        {256, 1280}, {512, 512}, {1024, 3072}};
    for (size_t n = 0; n < 2 * LS_COUNT(cases); n++) {
        const uint32_t size = cases[n / 2][0], width = cases[n / 2][1];
        uint32_t *sources = check_memory(width * sizeof *sources);
        for (uint32_t i = 0; i < width; i++) sources[i] = n % 2 ? (uint32_t)(check_random() % width) : i;
        const ls_hadamard_op h = {check_floats(width, ORDINARY), n % 2 ? sources : NULL, size};
        for (check_flavour flavour = ORDINARY; flavour < FLAVOURS; flavour++) {
            const float *x = check_floats((size_t)ROWS * width, flavour), *y = transformed(device, x, ROWS, width, h);
            check_same_bits(transformed(portable, x, ROWS, width, h), y, (size_t)ROWS * width, "size %u", size);
            for (uint32_t i = 0; flavour == ORDINARY && i < width; i += 7) {
                double sum = 0;
                for (uint32_t j = i - i % size; j < i - i % size + size; j++)
                    sum += (__builtin_parity(i & j & (size - 1)) ? -1.0 : 1.0) * x[sources[j]] * h.factors[j];
                assert_near(y[i], sum, 4 * ULP * sqrt(size));
            }
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(activations_match_float64),
        ON_ALL_DEVICES(activations_stay_finite),
        ON_ALL_DEVICES(one_row_serves_all_in_add_and_multiply),
        ON_FAST_DEVICES(maps_equal_the_portable),
        ON_ALL_DEVICES(split_copies_a_range_of_columns),
        ON_ALL_DEVICES(rope_matches_float64_far_into_a_sequence),
        ON_ALL_DEVICES(rope_turns_back_at_negative_positions),
        ON_FAST_DEVICES(rope_equals_the_portable),
        ON_ALL_DEVICES(hadamard_is_sylvesters_matrix),
        ON_ALL_DEVICES(quantizers_round_to_the_nearest_code),
        ON_ALL_DEVICES(quantizer_edges),
        ON_FAST_DEVICES(quantizers_equal_the_portable),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
