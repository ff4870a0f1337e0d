/* File formats against their specifications, and packing as a lossless step, but for the grid. */
#include "support/check.h"
#include "support/model_files.h"
#include "support/specified.h"

enum { ROWS = 20, COLUMNS = 288 };

/* At an odd address, as a caller may have it. Scales may be anything, infinite and NaN too. */
static ls_tensor random_tensor(const ls_format *format) {
    ls_tensor tensor = {.name = "t",
                        .format = format,
                        .rows = ROWS,
                        .columns = LS_ROUND_UP(COLUMNS, format->trailer_bytes ? 1 : format->block_weights),
                        .scale = 0.25F};
    uint8_t *data = check_memory(ls_tensor_bytes(&tensor) + 1);
    for (size_t i = 0; i < ls_tensor_bytes(&tensor); i++) data[i] = (uint8_t)check_random();
    tensor.data = data;
    return tensor;
}

static ls_matrix pack_one(const ls_tensor *tensor, const ls_format *quant) {
    return check_pack(&(ls_packing){.parts = {tensor}, .count = 1, .quant = quant, .looked_up = true});
}

static void expect_row(const ls_matrix *m, size_t row, const ls_tensor *t, size_t source_row) {
    for (size_t c = 0; c < t->columns; c++)
        check_same_bits(&(float){specified_weight(t, source_row * t->columns + c)},
                        &(float){ls_matrix_weight(m, row, c)}, 1, "%s, row %zu, column %zu", t->format->name, row, c);
}

/* For a format whose reading is checked in tests/python/test_formats.py instead. */
static void expect_row_as_read(const ls_matrix *m, size_t row, const ls_tensor *t) {
    float *want = check_memory(t->columns * sizeof *want);
    ls_read_weights(want, t, row, ls_row_in(check_memory(ls_row_bytes(t->columns)), t->columns));
    for (size_t c = 0; c < t->columns; c++) {
        const float got = ls_matrix_weight(m, row, c);
        assert_true(got == want[c] || (isnan(got) && isnan(want[c])));
    }
}

static void expect_lossless(const ls_format *format) {
    const ls_tensor tensor = random_tensor(format);
    const ls_matrix m = pack_one(&tensor, NULL);
    const bool specified =
        !ls_layout_has(format->layout, LS_EIGHTHS) && format != &ls_format_iq3_s && !format->multiplied;
    for (size_t row = 0; row < ROWS; row++)
        if (specified)
            expect_row(&m, row, &tensor, row);
        else
            expect_row_as_read(&m, row, &tensor);
}

/* By half of a unit, which is under 1/126 of the span's largest scale unless f16 has too few bits for that. */
static void multiplied_ternary_scales_round_little(void **state) {
    (void)state;
    const ls_tensor t = random_tensor(&ls_format_q1_0);
    const ls_matrix exact = pack_one(&t, NULL), m = check_pack(&(ls_packing){.parts = {&t}, .count = 1});
    for (size_t row = 0; row < ROWS; row++)
        for (size_t c = 0; c < t.columns; c++) {
            const float want = ls_matrix_weight(&exact, row, c), got = ls_matrix_weight(&m, row, c);
            const float other = (c ^ 128) < t.columns ? ls_matrix_weight(&exact, row, c ^ 128) : 0;
            if (isfinite(want + other))
                assert_near(got, want, fmaxf(fabsf(want), fabsf(other)) / 252 + 0x1p-28);
            else
                assert_true(isnan(got));
        }
}

static void every_format_packs_losslessly(void **state) {
    (void)state;
    for (const ls_format *const *format = ls_formats; *format; format++) expect_lossless(*format);
    expect_lossless(&ls_format_ternary_rows);
}

static void multiplied_halves_go_on_the_grid(void **state) {
    (void)state;
    static const size_t widths[] = {1, 3, 64, 65, 191, 256, 577};
    for (size_t i = 0; i < 4 * LS_COUNT(widths); i++) {
        const size_t n = widths[i / 4];
        const ls_type type = i % 2 ? LS_F16 : LS_BF16;
        float *values = check_floats(ROWS * n, i % 4 < 2 ? ORDINARY : SPREAD);
        uint8_t *data = check_memory(ROWS * n * sizeof(uint16_t));
        for (size_t j = 0; j < ROWS * n; j++) {
            ls_set_float(data, type, j, values[j]);
            values[j] = ls_get_float(data, type, j);
        }
        const ls_tensor t = {
            .format = i % 2 ? &ls_format_f16 : &ls_format_bf16, .rows = ROWS, .columns = n, .data = data};
        const ls_matrix m = check_pack(&(ls_packing){.parts = {&t}, .count = 1}),
                        widened = check_pack(&(ls_packing){.parts = {&t}, .count = 1, .quant = &ls_format_f32});
        for (size_t row = 0; row < ROWS; row++) {
            expect_row(&widened, row, &t, row);
            specified_grid(values + row * n, n);
            for (size_t c = 0; c < n; c++) assert_near(ls_matrix_weight(&m, row, c), values[row * n + c], 0);
        }
    }
}

static void storing_undoes_unpacking(void **state) {
    (void)state;
    for (const ls_format *const *format = ls_formats; *format; format++) {
        ls_tensor t = random_tensor(*format);
        t.rows = 1;
        t.columns = (size_t)2 * LS_SPAN;
        const size_t bytes = ls_tensor_bytes(&t) - t.format->trailer_bytes;
        uint8_t *stored = memset(check_memory(bytes), 0, bytes);
        const ls_row row = ls_row_in(check_memory(ls_row_bytes(t.columns)), t.columns);
        if (!t.format->store) continue;
        for (size_t i = 0; t.format == &ls_format_mxfp4 && i < bytes; i += t.format->block_bytes)
            ((uint8_t *)t.data)[i] |= 1; /* the exponents 0 and 1 are both read as a scale of zero */
        t.format->unpack(row, &t, 0);
        t.format->store(stored, row, t.columns);
        assert_memory_equal(stored, t.data, bytes);
    }
}

/* As docs/models.md has it. These are the formats whose codes are indices or digits, or have one bit. */
static size_t most_percent(const char *format) {
    static const struct {
        const char *name;
        size_t percent;
    } grown[] = {{"tq1_0", 125},   {"ptq1_0", 133}, {"q1_0", 206},  {"pq2_0", 109},   {"iq1_s", 148}, {"iq1_m", 204},
                 {"iq2_xxs", 173}, {"iq2_xs", 155}, {"iq2_s", 140}, {"iq3_xxs", 141}, {"iq3_s", 126}};
    for (size_t i = 0; i < LS_COUNT(grown); i++)
        if (strcmp(grown[i].name, format) == 0) return grown[i].percent;
    return 105;
}

static void packing_adds_what_the_manual_says(void **state) {
    (void)state;
    for (const ls_format *const *format = ls_formats; *format; format++) {
        const bool padded = ls_layout_has(ls_format_multiplied(*format), LS_SPAN_SCALES);
        const ls_tensor tensor = {
            .format = *format,
            .rows = 576,
            .columns = padded ? 768 : LS_ROUND_UP(576, (*format)->trailer_bytes ? 1 : (*format)->block_weights)};
        const ls_matrix m = ls_packed_shape(&(ls_packing){.parts = {&tensor}, .count = 1});
        assert_true(ls_matrix_bytes(&m) * 100 <= ls_tensor_bytes(&tensor) * most_percent((*format)->name));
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
    assert_int_equal(ls_pack(check_memory(ls_packed_bytes(&packing)), &packing, pool, &error), LS_ERR_UNSUPPORTED);
    assert_non_null(strstr(error.message, "big has values too large for f16"));
    ls_pool_close(pool);
}

/* Each is several slices long, and its rows lie in the file in another way. */
static void a_tensor_packs_the_same_from_a_file_as_from_memory(void **state) {
    enum { BYTES = 6 << 20, EXPONENTS = 5 << 20, START = 3, THREADS = 3 };
    const ls_tensor tensors[] = {
        {"plain", &ls_format_q4_k, 9001, 512, .scale = 1},
        {"interleaved", &ls_format_bf16, 4800, 256, .interleaved_head = 96},
        {"grouped", &ls_format_f16, 4096, 256, .grouped_rows = {1024, 128, 4}},
        {"transposed twins", &ls_format_f16, 3000, 400, .stack = 3, .twin = 2, .transposed = true},
        {"blocks across rows", &ls_format_i2_s, 16384, 500, .scale = 2},
        {"four rows to a byte", &ls_format_ternary_rows, 16384, 500, .scale = 2},
        {"exponents apart", &ls_format_mxfp4_apart, 9000, 512, .stack = 3, .twin = 1},
    };
    uint8_t *bytes = check_memory(BYTES);
    for (size_t i = 0; i < BYTES; i++) bytes[i] = (uint8_t)(check_random() & 0xBF); /* finite, in any float */
    ls_disk_file *file;
    ls_pool *pool;
    assert_int_equal(model_folder_create(state), 0);
    assert_ok(ls_disk_open(model_file_write("tensor", bytes, BYTES), &file, &err));
    assert_int_equal(model_folder_remove(state), 0);
    assert_ok(ls_pool_open(THREADS, &pool, &err));
    for (size_t i = 0; i < LS_COUNT(tensors); i++) {
        ls_tensor held = tensors[i], stored = tensors[i];
        held.data = bytes + START;
        held.exponents = bytes + EXPONENTS;
        stored.stored = (ls_disk_place){file, START};
        if (stored.format == &ls_format_mxfp4_apart) stored.stored_exponents = (ls_disk_place){file, EXPONENTS};
        ls_packing packing = {.parts = {&held}, .count = 1, .stack = held.stack};
        const uint8_t *want = check_pack(&packing).data;
        const size_t size = ls_packed_bytes(&packing);
        packing.parts[0] = &stored;
        uint8_t *got = memset(check_memory(size), 0, size);
        assert_ok(ls_pack(got, &packing, pool, &err));
        if (memcmp(got, want, size) != 0) fail_msg("%s differs", held.name);
    }
    ls_pool_close(pool);
    ls_disk_close(file);
}

static void master_weights_round_as_bitnet_trains(void **state) {
    (void)state;
    const float values[] = {1, -1, 1.25F, -1.25F, 5, -6, 0, 0.5F}, want[] = {0, 0, 2, -2, 2, -2, 0, 0};
    ls_tensor tensor = {.format = &ls_format_f32, .rows = 1, .columns = 8, .data = (const uint8_t *)values};
    assert_ok(ls_tensor_round_to_ternary(&tensor, &err));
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
        TEST(multiplied_ternary_scales_round_little),
        TEST(multiplied_halves_go_on_the_grid),
        TEST(storing_undoes_unpacking),
        TEST(packing_adds_what_the_manual_says),
        TEST(parts_stack_interleave_and_lose_their_permutation),
        TEST(quantizing_errs_by_under_a_step),
        TEST(a_value_too_large_for_the_format_is_refused),
        TEST(a_tensor_packs_the_same_from_a_file_as_from_memory),
        TEST(master_weights_round_as_bitnet_trains),
        TEST(seeded_weights_have_the_spread_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
