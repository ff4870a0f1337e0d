/* File formats against their specifications, and packing as a lossless step. */
#include "support/check.h"

enum { ROWS = 20, COLUMNS = 96, WEIGHTS = ROWS * COLUMNS };

/* At an odd address, as a mapped file may have it. Clearing a bit of each byte keeps every float in it finite. */
static ls_tensor random_tensor(const ls_format *format) {
    ls_tensor tensor = {.name = "t",
                        .format = format,
                        .rows = ROWS,
                        .columns = LS_ROUND_UP(COLUMNS, format->trailer_bytes ? 1 : format->block_weights),
                        .scale = 0.25F};
    uint8_t *data = check_memory(ls_tensor_bytes(&tensor) + 1);
    for (size_t i = 0; i < ls_tensor_bytes(&tensor); i++) data[i] = (uint8_t)check_random();
    for (size_t i = 0; i < ls_tensor_bytes(&tensor) && format->layout != LS_LAYOUT_TERNARY; i += format->block_bytes)
        data[i + (format == &ls_format_f32 || format == &ls_format_tq2_0 ? format->block_bytes - 1 : 1)] &= 0xBF;
    tensor.data = data;
    return tensor;
}

static float half_at(const uint8_t *bytes) { return ls_f16_to_f32((uint16_t)(bytes[0] | bytes[1] << 8)); }

static float specified_weight(const ls_tensor *t, size_t i) {
    const uint8_t *block = t->data + i / t->format->block_weights * t->format->block_bytes;
    const size_t e = i % t->format->block_weights, row = i / COLUMNS;
    if (t->format == &ls_format_q8_0) return half_at(block) * (float)(int8_t)block[2 + e];
    if (t->format == &ls_format_q4_0) return half_at(block) * (float)((block[2 + e % 16] >> e / 16 * 4 & 15) - 8);
    if (t->format == &ls_format_i2_s) return t->scale * (float)((block[e % 32] >> (6 - e / 32 * 2) & 3) - 1);
    if (t->format == &ls_format_tq2_0)
        return half_at(block + 64) * (float)((block[e / 128 * 32 + e % 32] >> e % 128 / 32 * 2 & 3) - 1) * t->scale;
    if (t->format == &ls_format_ternary_rows)
        return t->scale * (float)((t->data[row % (ROWS / 4) * COLUMNS + i % COLUMNS] >> row / (ROWS / 4) * 2 & 3) - 1);
    if (t->format == &ls_format_f16) return half_at(block);
    uint32_t bits = 0;
    memcpy((char *)&bits + 4 - t->format->block_bytes, block, t->format->block_bytes);
    return ls_flush(ls_from_bits(bits));
}

static ls_matrix pack_one(const ls_tensor *tensor, const ls_format *quant) {
    return check_pack(&(ls_packing){.parts = {tensor}, .count = 1, .quant = quant});
}

static void expect_row(const ls_matrix *m, size_t row, const ls_tensor *t, size_t source_row) {
    for (size_t c = 0; c < t->columns; c++)
        check_same_bits(&(float){specified_weight(t, source_row * t->columns + c)},
                        &(float){ls_matrix_weight(m, row, c)}, 1, "%s, row %zu, column %zu", t->format->name, row, c);
}

static void expect_lossless(const ls_format *format) {
    const ls_tensor tensor = random_tensor(format);
    const ls_matrix m = pack_one(&tensor, NULL);
    for (size_t row = 0; row < ROWS; row++) expect_row(&m, row, &tensor, row);
}

static void every_format_packs_losslessly(void **state) {
    (void)state;
    for (const ls_format *const *format = ls_formats; *format; format++) expect_lossless(*format);
    expect_lossless(&ls_format_ternary_rows);
}

static void packing_adds_little(void **state) {
    (void)state;
    for (const ls_format *const *format = ls_formats; *format; format++) {
        const ls_tensor tensor = {.format = *format,
                                  .rows = 576,
                                  .columns = LS_ROUND_UP(576, (*format)->trailer_bytes ? 1 : (*format)->block_weights)};
        const ls_matrix m = ls_packed_shape(&(ls_packing){.parts = {&tensor}, .count = 1});
        assert_true(ls_matrix_bytes(&m) * 100 <= ls_tensor_bytes(&tensor) * 105);
    }
}

static void parts_stack_interleave_and_lose_their_permutation(void **state) {
    (void)state;
    ls_tensor a = random_tensor(&ls_format_i2_s), b = random_tensor(&ls_format_i2_s);
    b.scale = 3;
    const ls_matrix paired = check_pack(&(ls_packing){.parts = {&a, &b}, .count = 2, .interleave = true});
    b.interleaved_head = 10;
    const ls_matrix stacked = check_pack(&(ls_packing){.parts = {&a, &b}, .count = 2});
    const size_t order[] = {0, 2, 4, 6, 8, 1, 3, 5, 7, 9};
    for (size_t row = 0; row < ROWS; row++) {
        expect_row(&paired, 2 * row, &a, row);
        expect_row(&paired, 2 * row + 1, &b, row);
        expect_row(&stacked, row, &a, row);
        expect_row(&stacked, ROWS + row, &b, row / 10 * 10 + order[row % 10]);
    }
}

static void quantizing_errs_by_under_a_step(void **state) {
    (void)state;
    enum { ODD = 70 };
    const float *values = check_floats((size_t)ROWS * ODD, ORDINARY);
    const ls_tensor tensor = {.format = &ls_format_f32, .rows = ROWS, .columns = ODD, .data = (const uint8_t *)values};
    const ls_matrix q8 = pack_one(&tensor, &ls_format_q8_0), q4 = pack_one(&tensor, &ls_format_q4_0),
                    f16 = pack_one(&tensor, &ls_format_f16);
    for (size_t i = 0; i < (size_t)ROWS * ODD; i++) {
        assert_near(ls_matrix_weight(&f16, i / ODD, i % ODD), values[i], 0x1p-12);
        assert_near(ls_matrix_weight(&q8, i / ODD, i % ODD), values[i], 0.5 / 127 + 0x1p-11);
        /* Opposite the largest weight, the codes stop one short. */
        assert_near(ls_matrix_weight(&q4, i / ODD, i % ODD), values[i],
                    (fabsf(values[i]) < 0.4F ? 0.5 : 1) / 8 + 0x1p-11);
    }
}

static void a_value_too_large_for_the_format_is_refused(void **state) {
    (void)state;
    const float values[LS_BLOCK] = {1, 7e4F};
    const ls_tensor tensor = {
        .name = "big", .format = &ls_format_f32, .rows = 1, .columns = LS_BLOCK, .data = (const uint8_t *)values};
    ls_pool *pool = NULL;
    ls_error error;
    assert_ok(ls_pool_open(1, &pool, &err));
    const ls_packing packing = {.parts = {&tensor}, .count = 1, .quant = &ls_format_f16};
    assert_int_equal(ls_pack(check_memory(1 << 12), &packing, pool, &error), LS_ERR_UNSUPPORTED);
    assert_non_null(strstr(error.message, "big has values too large for f16"));
    ls_pool_close(pool);
}

static void master_weights_round_as_bitnet_trains(void **state) {
    (void)state;
    const float values[] = {1, -1, 1.25F, -1.25F, 5, -6, 0, 0.5F}, want[] = {0, 0, 2, -2, 2, -2, 0, 0};
    ls_tensor tensor = {.format = &ls_format_f32, .rows = 1, .columns = 8, .data = (const uint8_t *)values};
    ls_tensor_make_ternary(&tensor);
    const ls_matrix m = pack_one(&tensor, &ls_format_q8_0);
    for (size_t i = 0; i < 8; i++) assert_near(ls_matrix_weight(&m, 0, i), want[i], 0);
}

static void seeded_weights_have_the_spread_asked_for(void **state) {
    (void)state;
    enum { SIDE = 300, COUNT = SIDE * SIDE };
    for (const ls_format *const *format = ls_formats; *format; format++) {
        const ls_tensor tensor = {
            .format = *format, .rows = SIDE, .columns = SIDE, .seed = 5, .deviation = 0.1F, .scale = 0.12247F};
        const ls_matrix m = pack_one(&tensor, NULL);
        double sum = 0, squares = 0;
        for (size_t i = 0; i < COUNT; i++) {
            sum += ls_matrix_weight(&m, i / SIDE, i % SIDE);
            squares += pow(ls_matrix_weight(&m, i / SIDE, i % SIDE), 2);
        }
        assert_near(sum / COUNT, 0, 0.002);
        assert_near(sqrt(squares / COUNT), 0.1, 0.003);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_format_packs_losslessly),
        TEST(packing_adds_little),
        TEST(parts_stack_interleave_and_lose_their_permutation),
        TEST(quantizing_errs_by_under_a_step),
        TEST(a_value_too_large_for_the_format_is_refused),
        TEST(master_weights_round_as_bitnet_trains),
        TEST(seeded_weights_have_the_spread_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
