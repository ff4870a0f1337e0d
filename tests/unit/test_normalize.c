/* Softmax and the norms: against float64, at their edges, and bit for bit against the portable back end. */
#include "support/views.h"

#include <float.h>

#define ULP 0x1p-23
#define EPSILON 1e-5F

typedef enum { SOFTMAX, LOG_SOFTMAX, LAYER_NORM, RMS_NORM, ADD_LAYER_NORM, ADD_RMS_NORM, KERNELS } kernel;

static const check_form plain = {.type = LS_F32};

/* Views with no memory are absent. */
typedef struct {
    kernel kernel;
    ls_view y, sum, x, addend, gamma, beta;
    float scale;
} call;

static void run(ls_queue *q, const call *c) {
    const ls_view *gamma = c->gamma.buffer.memory ? &c->gamma : NULL, *beta = c->beta.buffer.memory ? &c->beta : NULL;
    check_scratch(q, ls_row_scratch_bytes(q->device, c->x.rows, c->x.columns));
    if (c->kernel <= LOG_SOFTMAX)
        assert_ok((c->kernel == SOFTMAX ? ls_softmax : ls_log_softmax)(q, &c->y, &c->x, c->scale, &err));
    else if (c->kernel <= RMS_NORM)
        assert_ok((c->kernel == LAYER_NORM ? ls_layer_norm : ls_rms_norm)(q, &c->y, &c->x, gamma, beta, EPSILON, &err));
    else
        assert_ok((c->kernel == ADD_LAYER_NORM ? ls_add_layer_norm : ls_add_rms_norm)(
            q, &c->y, &c->sum, &c->x, &c->addend, gamma, beta, EPSILON, &err));
}

/* One with no addend, gamma or beta. */
static const float *simply(ls_queue *q, kernel k, const float *x, size_t rows, size_t n, check_form form) {
    const call c = {k, .y = check_view(q, NULL, rows, n, form), .x = check_view(q, x, rows, n, form), .scale = 1};
    run(q, &c);
    return check_read(q, c.y);
}

static float *filled(size_t n, float value) {
    float *x = check_memory(n * sizeof *x);
    for (size_t i = 0; i < n; i++) x[i] = value;
    return x;
}

/* ---- Against float64 ---- */

static const size_t some_widths[] = {1, 4, 100, 300, 1024, 3000, 50257, 300001};

static void softmax_is_accurate(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t w = 0; w < LS_COUNT(some_widths); w++, check_release()) {
        const size_t n = some_widths[w];
        float *x = check_floats(n, ORDINARY);
        double top = -INFINITY, sum = 0;
        for (size_t i = 0; i < n; i++) top = fmax(top, x[i] = x[i] * 8 + 100);
        for (size_t i = 0; i < n; i++) sum += exp(x[i] - top);
        const float *y = simply(&q, SOFTMAX, x, 1, n, plain), *logs = simply(&q, LOG_SOFTMAX, x, 1, n, plain);
        for (size_t i = 0; i < n; i++) {
            const double want = x[i] - top - log(sum);
            assert_near(y[i], exp(want), 4 * ULP * exp(want));
            assert_near(logs[i], want, 2 * ULP * fmax(1, -want));
        }
    }
}

static void check_norm(ls_queue *q, kernel k, const float *x, size_t n) {
    double mean = 0, variance = 0;
    for (size_t i = 0; k == LAYER_NORM && i < n; i++) mean += (x[i] - (double)x[0]) / (double)n;
    mean += k == LAYER_NORM ? x[0] : 0;
    for (size_t i = 0; i < n; i++) variance += (x[i] - mean) * (x[i] - mean) / (double)n;
    const float *y = simply(q, k, x, 1, n, plain);
    for (size_t i = 0; i < n; i++) {
        const double want = (x[i] - mean) / sqrt(variance + EPSILON);
        assert_near(y[i], want, 3 * ULP * fmax(k == LAYER_NORM, fabs(want)));
    }
}

static void norms_are_accurate_whatever_the_mean(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t w = 0; w < LS_COUNT(some_widths); w++, check_release()) {
        const size_t n = some_widths[w];
        float *x = check_floats(n, ORDINARY);
        check_norm(&q, RMS_NORM, x, n);
        check_norm(&q, LAYER_NORM, x, n);
        x[0] = 1e4F; /* a first value that says nothing of the rest */
        check_norm(&q, LAYER_NORM, x, n);
        x[0] = 0;
        for (size_t i = 0; i < n; i++) x[i] = x[i] * 1.7320508F + 1e5F; /* a deviation of 1 */
        check_norm(&q, LAYER_NORM, x, n);
    }
}

/* A row whose first elements lie `offset` deviations from the rest, so that they give a poor origin. */
static float *misleading_row(size_t n, size_t first, float offset, float mean) {
    float *x = check_floats(n, ORDINARY);
    for (size_t i = 0; i < n; i++) x[i] = x[i] * 1.7320508F + (i % LS_SUM_CHUNK < first ? offset : 0) + mean;
    return x;
}

/* The offsets pass through the point from which a chunk is measured twice. */
static void layer_norm_is_accurate_whatever_comes_first(void **state) {
    ls_queue q = check_queue(*state);
    const size_t widths[] = {33, 100, 1024, 5000}, firsts[] = {1, 2, 32, 40};
    for (size_t i = 0; i < 2 * LS_COUNT(widths) * LS_COUNT(firsts); i++, check_release()) {
        const size_t n = widths[i / 2 % LS_COUNT(widths)], first = firsts[i / 2 / LS_COUNT(widths)];
        for (int step = 0; step < 40; step++)
            check_norm(&q, LAYER_NORM, misleading_row(n, first, 0.2F * powf(1.4F, (float)step), i % 2 ? -3e4F : 0), n);
    }
}

static void gamma_beta_and_the_sum_are_applied_in_f32(void **state) {
    ls_queue q = check_queue(*state);
    enum { N = 1500 };
    const check_form half = {.type = LS_BF16};
    for (kernel k = ADD_LAYER_NORM; k <= ADD_RMS_NORM; k++) {
        const call c = {k,
                        check_view(&q, NULL, 1, N, plain),
                        check_view(&q, NULL, 1, N, half),
                        check_random_view(&q, 1, N, ORDINARY, half),
                        check_random_view(&q, 1, N, ORDINARY, half),
                        check_random_view(&q, 1, N, ORDINARY, plain),
                        check_random_view(&q, 1, N, ORDINARY, half),
                        1};
        run(&q, &c);
        float *sum = check_read(&q, c.x);
        const float *addend = check_read(&q, c.addend), *gamma = check_read(&q, c.gamma),
                    *beta = check_read(&q, c.beta);
        for (size_t i = 0; i < N; i++) sum[i] += addend[i];
        const float *bare = simply(&q, k == ADD_LAYER_NORM ? LAYER_NORM : RMS_NORM, sum, 1, N, plain);
        const float *y = check_read(&q, c.y), *stored = check_read(&q, c.sum);
        for (size_t i = 0; i < N; i++) {
            assert_near(y[i], bare[i] * gamma[i] + beta[i], 0);
            assert_near(stored[i], sum[i], check_rounding(LS_BF16) * fabs((double)sum[i]));
        }
    }
}

/* ---- Edges ---- */

static const size_t edge_widths[] = {5, 700, 2100, 40000};

static void masks_are_safe(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t w = 0; w < LS_COUNT(edge_widths); w++, check_release()) {
        const size_t n = edge_widths[w];
        float *x = filled(5 * n, -INFINITY); /* the first row stays so */
        for (size_t i = 0; i < n; i += 2) x[n + i] = -FLT_MAX;
        x[2 * n - 1] = x[2 * n - 2] = 3e38F;
        x[3 * n - 1] = NAN;
        x[3 * n] = INFINITY;
        x[4 * n] = -1e30F;
        const float *y = simply(&q, SOFTMAX, x, 5, n, plain), *logs = simply(&q, LOG_SOFTMAX, x, 5, n, plain);
        for (size_t i = 0; i < n; i++) {
            assert_true(ls_bits(y[i]) == 0 && logs[i] == -INFINITY);
            assert_true(y[n + i] == (i + 2 < n ? 0 : 0.5F) && (i + 2 >= n || logs[n + i] == -INFINITY));
            assert_true(isnan(y[2 * n + i]) && isnan(logs[2 * n + i]) && isnan(y[3 * n + i]));
            assert_true(y[4 * n + i] == (i == 0) && logs[4 * n + i] == (i ? -INFINITY : 0));
        }
    }
}

static void flat_and_huge_rows_are_exact(void **state) {
    ls_queue q = check_queue(*state);
    const float *y = simply(&q, LAYER_NORM, (const float[]){40000, 40001, 40002, 40003}, 1, 4, plain);
    for (size_t i = 0; i < 4; i++) assert_near(y[i], ((double)i - 1.5) * 0.89442, 1e-4);

    for (size_t w = 0; w < LS_COUNT(edge_widths); w++, check_release()) {
        const size_t n = edge_widths[w];
        const call c = {LAYER_NORM, .y = check_view(&q, NULL, 1, n, plain),
                        .x = check_view(&q, filled(n, 1.2345e37F), 1, n, plain),
                        .gamma = check_random_view(&q, 1, n, ORDINARY, plain),
                        .beta = check_random_view(&q, 1, n, ORDINARY, plain)};
        run(&q, &c);
        check_same_bits(check_read(&q, c.beta), check_read(&q, c.y), n, "a constant row");
        check_same_bits(filled(n, 0), simply(&q, RMS_NORM, filled(n, 0), 1, n, plain), n, "a zero row");

        const size_t even = n / 2 * 2;
        float *x = filled(even, 60000);
        for (size_t i = 0; i < even; i += 2) x[i] = -60000;
        for (kernel k = LAYER_NORM; k <= RMS_NORM; k++) {
            y = simply(&q, k, x, 1, even, (check_form){.type = LS_F16});
            for (size_t i = 0; i < even; i++) assert_near(y[i], i % 2 ? 1 : -1, 0);
        }
    }
}

static void c4_gives_the_row_major_bits_and_zero_padding(void **state) {
    ls_queue q = check_queue(*state);
    static const size_t shapes[][2] = {{3, 1}, {300, 6}, {70, 130}, {19, 1023}, {21, 5001}, {5, 70001}};
    for (size_t i = 0; i < 2 * LS_COUNT(shapes); i++, check_release()) {
        const size_t rows = shapes[i / 2][0], n = shapes[i / 2][1];
        const float *x = check_floats(rows * n, ORDINARY);
        const check_form c4 = {.type = i % 3, .order = LS_C4};
        call c = {LAYER_NORM + i % 2, .y = check_view(&q, NULL, rows, n, c4), .x = check_view(&q, x, rows, n, c4)};
        run(&q, &c);
        check_same_bits(simply(&q, c.kernel, x, rows, n, (check_form){.type = c4.type}), check_read(&q, c.y), rows * n,
                        "C4");
        c.y.columns = LS_ROUND_UP(n, 4);
        const float *padded = check_read(&q, c.y);
        for (size_t j = 0; j < rows * c.y.columns; j++) assert_true(j % c.y.columns < n || padded[j] == 0);
    }
}

static void a_row_does_not_depend_on_its_neighbours(void **state) {
    ls_queue q = check_queue(*state);
    static const size_t shapes[][2] = {{600000, 3}, {1000, 48}, {9, 1500}, {40, 20000}, {7, 131072}};
    for (size_t i = 0; i < 4 * LS_COUNT(shapes); i++, check_release()) {
        const size_t rows = shapes[i / 4][0], n = shapes[i / 4][1];
        const float *x = check_floats(rows * n, ORDINARY), *all = simply(&q, i % 4, x, rows, n, plain);
        for (size_t r = 0; r < rows; r += rows - 1)
            check_same_bits(simply(&q, i % 4, x + r * n, 1, n, plain), all + r * n, n, "row %zu", r);
    }
}

/* ---- Against the portable back end ---- */

/* Each side of each boundary between shapes of work, with enough rows to fill more than one block of threads. */
static const size_t shapes[][2] = {
    {700, 1},    {530, 8},    {9, 13},     {270, 16},   {131, 31},   {67, 32},    {33, 50},    {35, 64},
    {18, 100},   {19, 128},   {17, 129},   {18, 256},   {9, 257},    {9, 384},    {17, 512},   {5, 513},
    {18, 768},   {5, 1024},   {3, 1025},   {17, 2048},  {3, 4095},   {2, 9216},   {3, 16384},  {1, 16385},
    {33, 17000}, {11, 50257}, {1, 201088}, {5, 131072}, {3, 262144}, {2, 262145}, {1, 1000003}};

static check_result random_case(ls_queue *q, kernel k, size_t rows, size_t n) {
    const ls_order order = k >= LAYER_NORM && check_random() % 3 == 0 ? LS_C4 : LS_ROW_MAJOR;
    const bool uniform = check_random() % 3;
    check_form forms[6];
    for (size_t i = 0; i < LS_COUNT(forms); i++) {
        forms[i] = uniform && i ? forms[0] : check_any_form();
        forms[i].order = i < 4 ? order : LS_ROW_MAJOR;
    }
    const check_flavour flavour = check_random() % FLAVOURS;
    call c = {k, .scale = check_random() % 2 ? 1 : 7.3F};
    c.x = check_random_view(q, rows, n, flavour, forms[0]);
    c.y = check_random() % 4 ? check_view(q, NULL, rows, n, forms[1]) : c.x;
    if (k >= ADD_LAYER_NORM) {
        c.addend = check_random_view(q, rows, n, flavour, forms[2]);
        c.sum = check_random() % 4 ? check_view(q, NULL, rows, n, forms[3]) : c.addend;
        if (check_random() % 2) { /* either output may stand on either input */
            const ls_view y = c.y;
            c.y = c.sum;
            c.sum = y;
        }
    }
    if (k >= LAYER_NORM && check_random() % 4) c.gamma = check_random_view(q, 1, n, ORDINARY, forms[4]);
    if (k >= LAYER_NORM && check_random() % 2) c.beta = check_random_view(q, 1, n, ORDINARY, forms[5]);
    run(q, &c);
    return (check_result){{c.y, c.sum}};
}

enum { NARROW_SHAPES = 22, NARROW_ROUNDS = 6 };

static check_result listed_case(ls_queue *q, size_t index) {
    const size_t shape = index / KERNELS;
    const size_t *size = shapes[shape < LS_COUNT(shapes) ? shape : (shape - LS_COUNT(shapes)) % NARROW_SHAPES];
    return random_case(q, index % KERNELS, size[0], size[1]);
}

static check_result any_case(ls_queue *q, size_t index) {
    const size_t n = 1 + check_random() % ((size_t)8 << index / KERNELS % 13);
    return random_case(q, index % KERNELS, 1 + check_random() % (3 + 20000 / n), n);
}

static void every_form_equals_the_portable(void **state) {
    check_cases_match(*state, listed_case, KERNELS * (LS_COUNT(shapes) + (size_t)NARROW_SHAPES * NARROW_ROUNDS));
    check_cases_match(*state, any_case, (size_t)KERNELS * 13 * 4);
}

/* Rows that need a second round lie beside rows that do not. */
static check_result misleading_case(ls_queue *q, size_t index) {
    static const size_t widths[] = {7, 33, 64, 100, 256, 500, 1024, 1030, 4200, 20000};
    enum { ROWS = 19 };
    const size_t n = widths[index];
    float *x = check_memory(ROWS * n * sizeof *x);
    for (size_t r = 0; r < ROWS; r++)
        memcpy(x + r * n, misleading_row(n, 32, r % 3 ? (float)r / 10 : 0, 100), n * sizeof *x);
    const call c = {LAYER_NORM, .y = check_view(q, NULL, ROWS, n, plain), .x = check_view(q, x, ROWS, n, plain)};
    run(q, &c);
    return (check_result){{c.y}};
}

static void a_second_round_equals_the_portable(void **state) { check_cases_match(*state, misleading_case, 10); }

/* Out of a CPU's cache, and enough for a GPU's clusters and blocks to take several rows each. */
static check_result large_case(ls_queue *q, size_t index) {
    static const size_t large[][2] = {{340, 50257}, {66000, 257}, {170, 65536}, {140000, 128}};
    return random_case(q, (index * 5 + 5) % KERNELS, large[index][0], large[index][1]);
}

static void large_inputs_equal_the_portable(void **state) { check_cases_match(*state, large_case, 4); }

/* In place, on zeros but for the last rows. */
static void a_softmax_may_pass_2_to_the_32_elements(void **state) {
    ls_queue q = check_queue(*state), portable = check_queue("cpu:portable");
    enum { LAST = 3 };
    const check_form form = {.type = LS_BF16};
    const size_t widths[] = {24, 4096, 50257};
    for (size_t w = 0; w < LS_COUNT(widths); w++, check_release()) {
        const size_t n = widths[w], rows = ((size_t)1 << 32) / n + 100, row_bytes = 2 * n;
        ls_view all = ls_view_of(NULL, LS_BF16, rows, n);
        if (ls_buffer_allocate(q.device, rows * row_bytes, &all.buffer, NULL) != LS_OK) {
            print_message("skipped: the device has too little memory\n");
            skip();
        }
        const float *x = check_floats(LAST * n, SPREAD);
        const ls_view last = check_view(&q, x, LAST, n, form);
        const ls_buffer end = check_rows_of(all, rows - LAST, LAST).buffer;
        assert_ok(ls_copy(&q, end, last.buffer, LAST * row_bytes, &err));
        run(&q, &(call){SOFTMAX, .y = all, .x = all, .scale = 1});
        assert_ok(ls_copy(&q, last.buffer, end, LAST * row_bytes, &err));
        check_same_bits(simply(&portable, SOFTMAX, x, LAST, n, form), check_read(&q, last), LAST * n, "the last rows");
        ls_buffer_free(q.device, all.buffer);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(softmax_is_accurate, "cpu:portable"),
        ON_DEVICE(norms_are_accurate_whatever_the_mean, "cpu:portable"),
        ON_DEVICE(layer_norm_is_accurate_whatever_comes_first, "cpu:portable"),
        ON_ALL_DEVICES(gamma_beta_and_the_sum_are_applied_in_f32),
        ON_ALL_DEVICES(masks_are_safe),
        ON_ALL_DEVICES(flat_and_huge_rows_are_exact),
        ON_ALL_DEVICES(c4_gives_the_row_major_bits_and_zero_padding),
        ON_FAST_DEVICES(a_row_does_not_depend_on_its_neighbours),
        ON_FAST_DEVICES(every_form_equals_the_portable),
        ON_FAST_DEVICES(a_second_round_equals_the_portable),
        ON_FAST_DEVICES(large_inputs_equal_the_portable),
        ON_DEVICE(a_softmax_may_pass_2_to_the_32_elements, "cuda:0"),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
