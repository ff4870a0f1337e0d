/* The contract's scalar maths against float64 and against the definitions of the storage types. */
#include "models/rope.h"
#include "numerics/maths64.h"
#include "support/check.h"

#define ULP 0x1p-23
#define PI 3.14159265358979323846

static void exp_is_within_one_ulp(void **state) {
    (void)state;
    for (uint32_t bits = ls_bits(-0.0F); bits <= ls_bits(LS_EXP_FLOOR); bits += 997) {
        const double want = exp((double)ls_from_bits(bits));
        assert_near(ls_exp(ls_from_bits(bits)), want, ULP * want);
    }
}

static void exp_edges(void **state) {
    (void)state;
    const float x[] = {0.0F, -0.0F, -44.000004F, -1e30F, -INFINITY, NAN}, want[] = {1, 1, 0, 0, 0, NAN};
    for (size_t i = 0; i < LS_COUNT(x); i++) check_same_bits(&want[i], &(float){ls_exp(x[i])}, 1, "exp(%g)", x[i]);
}

static void log_is_within_one_ulp(void **state) {
    (void)state;
    for (uint32_t bits = ls_bits(1); bits <= ls_bits(0x1p48F); bits += 499) {
        const double want = log((double)ls_from_bits(bits));
        assert_near(ls_log(ls_from_bits(bits)), want, ULP * want);
    }
}

static void every_bf16_rounds_to_even(void **state) {
    (void)state;
    for (uint32_t h = 0; h < 0x7F80; h++) {
        assert_int_equal(ls_f32_to_bf16(ls_from_bits(h << 16 | 0x7FFF)), h);
        assert_int_equal(ls_f32_to_bf16(ls_from_bits(h << 16 | 0x8000)), h + h % 2);
        assert_int_equal(ls_f32_to_bf16(ls_from_bits(h << 16 | 0x80008001)), (h + 1) | 0x8000);
    }
    assert_true(isnan(ls_bf16_to_f32(ls_f32_to_bf16(ls_from_bits(UINT32_MAX)))));
}

static void activations_are_accurate_and_finite(void **state) {
    (void)state;
    for (int i = -40000; i <= 40000; i++) {
        const float x = (float)i / 1000;
        const double silu = x / (1 + exp(-(double)x));
        assert_near(ls_activated(LS_SILU, x), silu, 3 * ULP * fabs(silu));
        assert_near(ls_activated(LS_RELU_SQUARED, x), x > 0 ? (double)x * x : 0, ULP * x * x);
    }
    assert_true(ls_activated(LS_SILU, -200) == 0 && ls_activated(LS_SILU, 3e38F) == 3e38F);
    assert_true(isnan(ls_activated(LS_SILU, NAN)) && isnan(ls_activated(LS_RELU_SQUARED, NAN)));
}

static void every_f16_decodes_and_rounds_to_even(void **state) {
    (void)state;
    for (unsigned h = 0; h < 0x7C00; h++) {
        const double want = h < 0x400 ? ldexp(h, -24) : ldexp(0x400 + (h & 0x3FF), (int)(h >> 10) - 25);
        const float x = ls_f16_to_f32((uint16_t)h), next = h == 0x7BFF ? 65536 : ls_f16_to_f32((uint16_t)(h + 1));
        const float tie = (x + next) / 2;
        assert_true(x == want && ls_f16_to_f32((uint16_t)(h | 0x8000)) == -want);
        assert_int_equal(ls_f32_to_f16(-x), h | 0x8000);
        assert_int_equal(ls_f32_to_f16(nextafterf(tie, 0)), h);
        assert_int_equal(ls_f32_to_f16(tie), h + h % 2);
        assert_int_equal(ls_f32_to_f16(nextafterf(tie, INFINITY)), h + 1);
    }
    assert_true(ls_f16_to_f32(0xFC00) == -INFINITY && isnan(ls_f16_to_f32(ls_f32_to_f16(NAN))));
}

static void rounding_ties_go_to_even(void **state) {
    (void)state;
    const float x[] = {0.5F, 1.5F, 2.5F, -0.5F, -1.5F, -126.5F, 0.50000006F, 0x1p22F};
    const int32_t want[] = {0, 2, 2, 0, -2, -126, 1, 1 << 22};
    for (size_t i = 0; i < LS_COUNT(x); i++) assert_int_equal(ls_round(x[i]), want[i]);
}

static void key_probabilities_are_powers_of_two(void **state) {
    (void)state;
    for (int i = 0; i <= 70000; i++) {
        const float x = 5 - (float)i / 1000;
        const double want = exp2(fmax(x - 5.0, -LS_OCTAVES));
        assert_near(ls_key_probability(x, 1, 5), want, 7.7e-5 * want);
    }
}

/* Otherwise a chunk's probabilities could all be too small to count. */
static void the_largest_score_is_within_an_octave_of_its_level(void **state) {
    (void)state;
    for (int i = 0; i < 100000; i++) {
        const float x = ldexpf((float)(int32_t)check_random(), i % 80 - 50), scale = (float)(check_random() % 9999) / 7;
        const float p = ls_key_probability(x, scale, ls_chunk_level(x, scale));
        assert_true(p > 0.499F && p <= 1);
    }
}

static void weight_codes_round_as_f16_does(void **state) {
    (void)state;
    for (int i = 0; i < 4 << 14; i++) {
        const float y = (float)i / 4, want = y < 1024 ? rintf(y) : ls_f16_to_f32(ls_f32_to_f16(y));
        assert_true(ls_weight_code(y / 32, 1.0F / 32) == want);
    }
}

/* Equal weights all round the same way. */
static void weighted_values_stay_under_24_bits(void **state) {
    (void)state;
    for (int keys = 1; keys <= LS_CHUNK; keys++)
        for (int i = 4096; i < 8192; i++) {
            const float weight = (float)i / 4096, unit = ls_weight_unit((float)keys * weight);
            const float most = (float)keys * ls_weight_code(weight, unit) * LS_VALUE_LIMIT;
            assert_true(most < 0x1p24F && most > 0.98F * 0x1p23F);
        }
}

static void the_magic_start_gives_the_plain_product(void **state) {
    (void)state;
    for (int i = 0; i < 100000; i++) {
        const float scale = ls_block_quantizer((uint32_t)(check_random() % LS_INFINITY_BITS)).scale;
        const int32_t most = scale == 0 ? 0 : LS_BLOCK * 128 * 127; /* a block with no scale has no codes */
        const int32_t dot = (int32_t)(check_random() % (2U * most + 1)) - most;
        const float got = fmaf(ls_from_bits((uint32_t)(LS_MAGIC_BITS + dot)), scale, -LS_MAGIC * scale);
        check_same_bits(&(float){(float)dot * scale}, &got, 1, "%d * %a", dot, scale);
    }
}

static void f64_exp_and_log_match_the_system(void **state) {
    (void)state;
    for (int i = -7000; i <= 7000; i++) {
        const double x = i / 100.0, y = exp(x);
        assert_near(ls_exp64(x), y, 2e-14 * y);
        assert_near(ls_log64(y), log(y), 1e-15 * fmax(1, fabs(x)));
    }
}

static void rope_angles_hold_at_long_range(void **state) {
    (void)state;
    const ls_rope_config rope = {.base = 5e5, .factor = 1};
    const uint32_t positions[] = {0, 1, 2, 63, 4095, 131071, LS_MAX_CONTEXT - 1};
    for (size_t pair = 0; pair < 64; pair++) {
        uint64_t step;
        assert_true(ls_rope_step(&rope, pair, 128, 1, &step));
        for (size_t i = 0; i < LS_COUNT(positions); i++) {
            const double want = positions[i] * pow(5e5, -(double)pair / 64);
            assert_near(ls_rope_angle(step, positions[i]).cos, cos(want), 2e-7);
            assert_near(ls_rope_angle(step, positions[i]).sin, sin(want), 2e-7);
        }
    }
}

static void llama3_scaling_follows_its_formula(void **state) {
    (void)state;
    const ls_rope_config rope = {
        .base = 5e5, .factor = 32, .original_context = 8192, .low_factor = 1, .high_factor = 4};
    for (size_t pair = 0; pair < 32; pair++) {
        const double wavelength = 2 * PI * pow(5e5, (double)pair / 32),
                     t = fmin(1, fmax(0, (8192 / wavelength - 1) / 3));
        const float divisor = (float)(1 / ((1 - t) / 32 + t)); /* as a GGUF file holds it */
        const double want = 1 / (wavelength * divisor);
        uint64_t step;
        assert_true(ls_rope_step(&rope, pair, 64, 1, &step));
        assert_near((double)step * 0x1p-64, want, 1e-10 * want);
    }
    assert_false(ls_rope_step(&rope, 0, 64, 0, &(uint64_t){0}));
}

static void digests_see_every_bit_but_not_which_nan(void **state) {
    (void)state;
    float *x = check_floats(9, ORDINARY);
    const uint64_t digest = ls_digest(0, x, 9);
    assert_int_equal(ls_digest(ls_digest(0, x, 4), x + 4, 5), digest);
    for (size_t bit = 0; bit < (size_t)9 * 32; bit++) {
        const float kept = x[bit / 32];
        x[bit / 32] = ls_from_bits(ls_bits(kept) ^ 1U << bit % 32);
        assert_int_not_equal(ls_digest(0, x, 9), digest);
        x[bit / 32] = kept;
    }
    assert_int_equal(ls_digest(0, &(float){NAN}, 1), ls_digest(0, &(float){ls_from_bits(0xFF800001)}, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(exp_is_within_one_ulp),
        TEST(exp_edges),
        TEST(log_is_within_one_ulp),
        TEST(every_bf16_rounds_to_even),
        TEST(activations_are_accurate_and_finite),
        TEST(every_f16_decodes_and_rounds_to_even),
        TEST(rounding_ties_go_to_even),
        TEST(key_probabilities_are_powers_of_two),
        TEST(the_largest_score_is_within_an_octave_of_its_level),
        TEST(weight_codes_round_as_f16_does),
        TEST(weighted_values_stay_under_24_bits),
        TEST(the_magic_start_gives_the_plain_product),
        TEST(f64_exp_and_log_match_the_system),
        TEST(rope_angles_hold_at_long_range),
        TEST(llama3_scaling_follows_its_formula),
        TEST(digests_see_every_bit_but_not_which_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
