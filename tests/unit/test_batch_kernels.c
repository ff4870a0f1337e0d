/* The kernels that stand for several calls of others, whose bits they must give. */
#include "support/views.h"

static const check_form plain = {.type = LS_F32}, ids = {.type = LS_I32};

static void each_row_samples_as_it_would_alone(void **state) {
    enum { COLUMNS = 1100 };
    const size_t rows = strstr(*state, "vulkan") ? 9 : 300;
    ls_queue q = check_queue(*state);
    const ls_view logits = check_random_view(&q, rows, COLUMNS, ORDINARY, check_any_form());
    const ls_view want = check_view(&q, NULL, rows, 1, ids), got = check_view(&q, NULL, rows, 1, check_integer_form());
    ls_sampling *samplings = check_memory(rows * sizeof *samplings);
    uint32_t *positions = check_memory(rows * sizeof *positions);
    check_scratch(&q, ls_sampling_scratch_bytes(q.device, 1, COLUMNS));
    for (uint32_t r = 0; r < rows; r++) {
        samplings[r] = (ls_sampling){sizeof *samplings,     check_random(),   r % 7, r % 4 ? 0 : 9,
                                     (float)(r % 3) * 0.1F, r % 5 ? 1 : 0.8F, 0,     0};
        positions[r] = (uint32_t)check_random();
        const ls_view token = check_rows_of(want, r, 1), row = check_rows_of(logits, r, 1);
        assert_ok(ls_sample(&q, &token, &row, &samplings[r], positions[r], NULL, &err));
    }
    check_scratch(&q, ls_sample_each_scratch_bytes(q.device, rows, COLUMNS));
    assert_ok(ls_sample_each(&q, &got, &logits, samplings, positions, &err));
    samplings[0].seed++;
    samplings[rows - 1].temperature = -1;
    assert_int_equal(ls_sample_each(&q, &got, &logits, samplings, NULL, NULL), LS_ERR_ARGUMENT);
    check_same_bits(check_read(&q, want), check_read(&q, got), rows, "tokens");
}

enum { HEADS = 4, KV_HEADS = 2 };

static void attend_alone(ls_queue *q, const ls_packed_sequences *s, ls_view y, ls_view queries, ls_view keys,
                         ls_view values) {
    ls_kv_cache cache = {.capacity = keys.rows, KV_HEADS, s->head_size, s->window};
    assert_ok(ls_buffer_allocate(q->device, ls_kv_cache_bytes(q->device, &cache), &cache.buffer, &err));
    assert_ok(ls_kv_store(q, &cache, &keys, &values, 0, &err));
    check_scratch(q, ls_attention_scratch_bytes(q->device, &cache, y.rows, HEADS));
    const size_t step = s->causal ? y.rows : 1;
    for (size_t r = 0; r < y.rows; r += step) {
        const ls_view to = check_rows_of(y, r, step), from = check_rows_of(queries, r, step);
        assert_ok(ls_attention(q, &to, &from, &cache, keys.rows - step, 0.3F, &err));
    }
}

static void packed_sequences_attend_as_they_would_alone(void **state) {
    enum { QUERIES = 14, KEYS = 79 };
    static const size_t lengths[] = {3, 0, 11}, longer[] = {70, 0, 9}, causal[] = {68, 0, 11};
    ls_packed_sequences cases[] = {{sizeof *cases, 3, lengths, NULL, KV_HEADS, 24, 0, 1},
                                   {sizeof *cases, 3, lengths, causal, KV_HEADS, 24, 5, 1},
                                   {sizeof *cases, 3, lengths, NULL, KV_HEADS, 24, 0, 0},
                                   {sizeof *cases, 3, lengths, longer, KV_HEADS, 24, 0, 0}};
    ls_queue q = check_queue(*state);
    for (ls_packed_sequences *s = cases; s < cases + LS_COUNT(cases); s++) {
        const size_t key_rows = s->key_lengths ? KEYS : QUERIES, width = HEADS * s->head_size;
        const ls_view queries = check_random_view(&q, QUERIES, width, ORDINARY, plain),
                      keys = check_random_view(&q, key_rows, KV_HEADS * s->head_size, ORDINARY, plain),
                      values = check_random_view(&q, key_rows, keys.columns, ORDINARY, plain),
                      want = check_view(&q, NULL, QUERIES, width, plain),
                      got = check_view(&q, NULL, QUERIES, width, plain);
        for (size_t i = 0, query = 0, key = 0; i < s->count; query += lengths[i++]) {
            const size_t count = (s->key_lengths ? s->key_lengths : lengths)[i];
            if (count)
                attend_alone(&q, s, check_rows_of(want, query, lengths[i]), check_rows_of(queries, query, lengths[i]),
                             check_rows_of(keys, key, count), check_rows_of(values, key, count));
            key += count;
        }
        check_scratch(&q, ls_packed_attention_scratch_bytes(q.device, s, HEADS));
        assert_ok(ls_packed_attention(&q, &got, &queries, &keys, &values, s, 0.3F, &err));
        s->count--;
        assert_int_equal(ls_packed_attention(&q, &got, &queries, &keys, &values, s, 1, NULL), LS_ERR_ARGUMENT);
        check_same_bits(check_read(&q, want), check_read(&q, got), QUERIES * width, "case %td", s - cases);
    }
}

static void plain_weights_multiply_as_prepared_ones(void **state) {
    static const char *const formats[] = {"f32", "f16", "bf16"};
    static const size_t sizes[][3] = {{1, 1, 1}, {70, 333, 5}, {128, 1024, 40}}; /* outputs, inputs and tokens */
    ls_queue q = check_queue(*state);
    for (size_t c = 0; c < LS_COUNT(sizes) * LS_COUNT(formats) * FLAVOURS; c++) {
        const size_t *size = sizes[c % 3];
        const ls_type type = (ls_type)(c / 3 % 3);
        const ls_view w = check_random_view(&q, size[0], size[1], (check_flavour)(c / 9),
                                            (check_form){type, .offset = c % 2}),
                      x = check_random_view(&q, size[2], size[1], ORDINARY, check_any_form()),
                      want = check_view(&q, NULL, size[2], size[0], plain),
                      got = check_view(&q, NULL, size[2], size[0], plain);
        const size_t bytes = size[0] * size[1] * ls_type_bytes(type);
        void *host = check_memory(bytes);
        assert_ok(ls_download(&q, host, w.buffer, bytes, &err));
        const ls_weights_source source = {sizeof source, formats[type], size[0], size[1], host, .bytes = bytes};
        ls_weights *prepared;
        assert_ok(ls_weights_open(q.device, &source, &prepared, &err));
        check_scratch(&q, ls_matmul_scratch_bytes(prepared, x.rows));
        assert_ok(ls_matmul(&q, &want, prepared, &x, &err));
        check_scratch(&q, ls_linear_scratch_bytes(q.device, &w, x.rows));
        assert_ok(ls_linear(&q, &got, &w, &x, &err));
        check_same_bits(check_read(&q, want), check_read(&q, got), size[0] * size[2], "case %zu", c);
        ls_weights_close(prepared);
    }
}

static void a_divisor_slows_its_pair(void **state) {
    const ls_queue q = check_queue(*state);
    const ls_view x = check_random_view(&q, 1, 4, ORDINARY, plain), y = check_view(&q, NULL, 1, 4, plain);
    float divisors[] = {8, 0.5F};
    const ls_rope_options options = {sizeof options, 4, 100, 1000, LS_ADJACENT_PAIRS, divisors};
    assert_ok(ls_rope(&q, &y, &x, NULL, &options, &err));
    const float *from = check_read(&q, x), *to = check_read(&q, y);
    const double angles[] = {1000.0 / 8, 100.0 / 0.5};
    for (size_t i = 0; i < 2; i++)
        assert_near(to[2 * i], from[2 * i] * cos(angles[i]) - from[2 * i + 1] * sin(angles[i]), 4e-7);
    divisors[1] = NAN;
    assert_int_equal(ls_rope(&q, &y, &x, NULL, &options, NULL), LS_ERR_ARGUMENT);
}

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(each_row_samples_as_it_would_alone),
        ON_ALL_DEVICES(packed_sequences_attend_as_they_would_alone),
        ON_FAST_CPUS(plain_weights_multiply_as_prepared_ones),
        ON_DEVICE(plain_weights_multiply_as_prepared_ones, "cuda:0"),
        ON_ALL_DEVICES(a_divisor_slows_its_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
