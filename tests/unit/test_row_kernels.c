/* The CPU's kernels that only a model reaches: the portable ones against float64, and the fast ones against the
 * portable, bit for bit. Every array ends at a guard page. */
#include "backend/cpu/executor.h"
#include "support/check.h"

#define ULP 0x1p-23

static const size_t widths[] = {1,   2,   15,  16,  17,   31,   33,   48,   100,
                                255, 256, 257, 576, 1023, 1025, 3000, 6912, LS_MAX_COLUMNS};
static const size_t head_sizes[] = {2, 6, 16, 30, 34, 64, 80, 128, 254, 256};
static const ls_cpu_kernels *const portable = &ls_kernels_portable;

static float *copy(const float *x, size_t n) { return memcpy(check_memory(n * sizeof *x), x, n * sizeof *x); }

static double norm(const float *x, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += (double)x[i] * x[i];
    return sqrt(sum);
}

static double largest(const float *x, size_t n) {
    double size = 0;
    for (size_t i = 0; i < n; i++) size = fmax(size, fabs((double)x[i]));
    return size;
}

/* ---- Against float64 ---- */

static void rmsnorm_is_accurate(void **state) {
    (void)state;
    for (size_t w = 0; w < LS_COUNT(widths); w++) {
        const size_t n = widths[w];
        const float *x = check_floats(n, SPREAD), *gamma = check_floats(n, ORDINARY);
        float *y = check_memory(n * sizeof *y);
        ls_cpu_rms_norm(portable, y, x, gamma, n, 1e-5F);
        const double scale = 1 / sqrt(norm(x, n) * norm(x, n) / (double)n + 1e-5F);
        for (size_t i = 0; i < n; i++)
            assert_near(y[i], x[i] * scale * gamma[i], 4 * ULP * fabs(x[i] * scale * gamma[i]));
        ls_cpu_rms_norm(portable, y, memset(y, 0, n * sizeof *y), gamma, n, 1e-5F);
        assert_true(largest(y, n) == 0);
    }
}

static void heads_round_to_the_nearest_code(void **state) {
    (void)state;
    const float *x = check_floats(100, SPREAD);
    int16_t key[LS_MAX_HEAD], value[LS_MAX_HEAD];
    const double key_step = norm(x, 100) / LS_GRID_RADIUS, value_step = largest(x, 100) / LS_VALUE_LIMIT;
    assert_near(portable->quantize_key(key, x, 100), key_step, 3 * ULP * key_step);
    assert_near(portable->quantize_value(value, x, 100), value_step, ULP * value_step);
    for (size_t i = 0; i < 100; i++) {
        assert_near(key[i], x[i] / key_step, fabs(x[i] / key_step) < LS_GRID_EVENS ? 0.501 : 1.001);
        assert_near(value[i], x[i] / value_step, 0.501);
    }
}

static void rope_and_gates_are_accurate(void **state) {
    (void)state;
    enum { N = 34, HALF = N / 2 };
    const float *x = check_floats(N, ORDINARY), *other = check_floats(N, ORDINARY);
    float rotated[N], paired[HALF], *gated = copy(x, N), *added = copy(x, N);
    portable->rope(rotated, x, other, N);
    portable->gate_pairs(paired, x, HALF, LS_SILU);
    portable->map(gated, gated, other, N, LS_MAP_GATE, LS_SILU);
    portable->map(added, added, other, N, LS_MAP_ADD, LS_SILU);
    for (size_t i = 0, j = HALF; i < HALF; i++, j++) {
        assert_near(rotated[i], (double)x[i] * other[i] - (double)x[j] * other[j], 2 * ULP);
        assert_near(rotated[j], (double)x[j] * other[i] + (double)x[i] * other[j], 2 * ULP);
        assert_near(paired[i], x[2 * i] / (1 + exp(-(double)x[2 * i])) * x[2 * i + 1], 2 * ULP);
        assert_near(gated[j], x[j] / (1 + exp(-(double)x[j])) * other[j], 2 * ULP);
        assert_near(added[j], (double)x[j] + other[j], ULP);
    }
}

/* ---- Against the portable kernels ---- */

static void compare_elementwise(const ls_cpu_kernels *fast, size_t n, check_flavour flavour) {
    const float *x = check_floats(n, flavour), *other = check_floats(n, flavour), *pairs = check_floats(2 * n, flavour);
    float *want = copy(x, n), *got = copy(x, n);
    ls_cpu_rms_norm(portable, want, x, other, n, 1e-6F);
    ls_cpu_rms_norm(fast, got, x, other, n, 1e-6F);
    check_same_bits(want, got, n, "rmsnorm");
    for (ls_activation activation = LS_SILU; activation <= LS_GELU_ERF; activation++) {
        portable->gate_pairs(want, pairs, n, activation);
        fast->gate_pairs(got, pairs, n, activation);
        check_same_bits(want, got, n, "gate_pairs %d", activation);
    }
    assert_int_equal(fast->argmax(x, n), portable->argmax(x, n));
}

static void compare_head(const ls_cpu_kernels *fast, size_t n, check_flavour flavour) {
    const float *x = check_floats(n, flavour), *angles = check_floats(n, ORDINARY);
    float *want = copy(x, n), *got = copy(x, n);
    portable->rope(want, x, angles, n);
    fast->rope(got, x, angles, n);
    check_same_bits(want, got, n, "rope");
    const size_t bytes = ls_padded_head(n) * sizeof(int16_t);
    int16_t *want_codes = check_memory(bytes), *got_codes = check_memory(bytes);
    check_same_bits(&(float){portable->quantize_query(want_codes, x, n, *angles)},
                    &(float){fast->quantize_query(got_codes, x, n, *angles)}, 1, "query of %zu", n);
    assert_memory_equal(want_codes, got_codes, bytes);
    check_same_bits(&(float){portable->quantize_key(want_codes, x, n)}, &(float){fast->quantize_key(got_codes, x, n)},
                    1, "key of %zu", n);
    assert_memory_equal(want_codes, got_codes, bytes);
    check_same_bits(&(float){portable->quantize_value(want_codes, x, n)},
                    &(float){fast->quantize_value(got_codes, x, n)}, 1, "value of %zu", n);
    assert_memory_equal(want_codes, got_codes, bytes);
}

static void row_kernels_equal_the_portable(void **state) {
    const ls_cpu_kernels *fast = ls_isa_present(check_device(*state).index)->kernels;
    for (unsigned round = 0; round < 8 * FLAVOURS; round++, check_release()) {
        const check_flavour flavour = round % FLAVOURS;
        for (size_t w = 0; w < LS_COUNT(widths); w++) compare_elementwise(fast, widths[w], flavour);
        for (size_t h = 0; h < LS_COUNT(head_sizes); h++) compare_head(fast, head_sizes[h], flavour);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(rmsnorm_is_accurate),
        TEST(heads_round_to_the_nearest_code),
        TEST(rope_and_gates_are_accurate),
        ON_FAST_CPUS(row_kernels_equal_the_portable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
