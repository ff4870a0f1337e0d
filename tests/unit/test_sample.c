/* Sampling on every device, against its definition written with a sort, and against the float64 distribution. */
#include "support/views.h"

#include <stdlib.h>

static ls_sampling settings(float temperature, uint32_t top_k, float top_p, float min_p) {
    return (ls_sampling){.size = sizeof(ls_sampling),
                         .seed = check_random(),
                         .temperature = temperature,
                         .top_k = top_k,
                         .top_p = top_p,
                         .min_p = min_p};
}

/* Draws from one row of logits at `count` positions. */
static ls_batch draw_many(ls_target device, const float *logits, size_t n, ls_sampling sampling, size_t count) {
    const ls_batch batch = {.samples = check_memory(count * sizeof(ls_sample_args)),
                            .sampled = check_memory(count * sizeof(int32_t)),
                            .sample_count = count};
    for (size_t i = 0; i < count; i++) batch.samples[i] = ls_sampling_args(&sampling, (uint32_t)i);
    check_run(device, (ls_op){.kind = LS_OP_SAMPLE, .src = check_upload_rows(device, logits, 1, n)}, &batch);
    return batch;
}

static int falling(const void *a, const void *b) {
    const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x < y) - (x > y);
}

/* Each token's weight once the filters have been applied. Returns their total. */
static uint64_t filtered_weights(uint32_t *weights, const float *logits, size_t n, const ls_sample_args *draw) {
    uint64_t *keys = check_memory(n * sizeof *keys), total = 0, passed = 0, kept = 0;
    for (uint32_t id = 0; id < n; id++) keys[id] = ls_token_key(logits[id], id);
    qsort(keys, n, sizeof *keys, falling);
    for (size_t rank = 0; rank < n; rank++) {
        const uint32_t id = ls_key_token(keys[rank]);
        weights[id] = draw->top_k && rank >= draw->top_k
                          ? 0
                          : ls_probability_weight(
                                ls_token_probability(logits[id], logits[ls_key_token(keys[0])], draw->temperature));
        total += weights[id];
    }
    for (size_t rank = 0; rank < n; rank++) {
        uint32_t *weight = &weights[ls_key_token(keys[rank])];
        const bool past_top_p = draw->top_p && passed > ls_fraction_of(total, draw->top_p);
        passed += *weight;
        if (past_top_p || *weight < draw->least_weight) *weight = 0;
        kept += *weight;
    }
    return kept;
}

static size_t defined_token(const uint32_t *weights, uint64_t total, uint64_t random) {
    size_t id = 0;
    for (uint64_t target = ls_fraction_of(total, random); target >= weights[id]; id++) target -= weights[id];
    return id;
}

static void draws_follow_the_definition(void **state) {
    const ls_target device = check_device(*state);
    const size_t sizes[] = {1, 7, 1000, 50257};
    const ls_sampling cases[] = {settings(1, 0, 1, 0),        settings(0.7F, 40, 1, 0),      settings(1.5F, 0, 0.9F, 0),
                                 settings(1, 0, 1, 0.05F),    settings(2, 500, 0.5F, 0.01F), settings(100, 1, 1, 0),
                                 settings(1, 0, 0, 0),        settings(1e-30F, 0, 1, 1),     settings(100, 0, 0.7F, 0),
                                 settings(3, 9000, 0.99F, 0), settings(0.1F, 20000, 0.9F, 0)};
    for (size_t i = 0; i < LS_COUNT(sizes) * LS_COUNT(cases); i++, check_release()) {
        const size_t n = sizes[i / LS_COUNT(cases)];
        float *logits = check_floats(n, ORDINARY);
        /* Coarse steps make ties, which the cuts must break by id; the odd ids have few. */
        for (size_t id = 1; id < n; id++)
            logits[id] = id % 9 == 0    ? -INFINITY
                         : id % 13 == 0 ? NAN
                         : id % 2       ? logits[id] * 15
                                        : roundf(logits[id] * 60) / 4;
        const ls_batch batch = draw_many(device, logits, n, cases[i % LS_COUNT(cases)], 40);
        uint32_t *weights = check_memory(n * sizeof *weights);
        const uint64_t total = filtered_weights(weights, logits, n, &batch.samples[0]);
        for (size_t d = 0; d < batch.sample_count; d++)
            assert_int_equal(batch.sampled[d], defined_token(weights, total, batch.samples[d].random));
    }
}

static void frequencies_match_the_softmax(void **state) {
    enum { N = 12, DRAWS = 12000 };
    const float *logits = check_floats(N, ORDINARY);
    const ls_batch batch = draw_many(check_device(*state), logits, N, settings(0.5F, 0, 1, 0), DRAWS);
    double counts[N] = {0}, total = 0, chi_squared = 0;
    for (size_t d = 0; d < DRAWS; d++) counts[batch.sampled[d]]++;
    for (size_t id = 0; id < N; id++) total += exp(logits[id] / 0.5);
    for (size_t id = 0; id < N; id++) {
        const double expected = DRAWS * exp(logits[id] / 0.5) / total;
        chi_squared += pow(counts[id] - expected, 2) / expected;
    }
    assert_near(chi_squared, 0, 31.3); /* exceeded once in 1,000 seeds */
}

static void the_greedy_token_is_the_first_largest(void **state) {
    const ls_target device = check_device(*state);
    enum { N = 9001 };
    const struct {
        float rest, at_1500, at_9000;
        int32_t want;
    } cases[] = {{-1, 2, 2, 1500},
                 {-3, -2, -1, 9000},
                 {-1, -0.0F, 0.0F, 1500},
                 {NAN, -5, NAN, 1500},
                 {4, 4, 4, 0},
                 {0, 1, INFINITY, LS_NO_TOKEN},
                 {-INFINITY, NAN, -INFINITY, LS_NO_TOKEN}};
    float *logits = check_memory(N * sizeof *logits);
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        for (size_t id = 0; id < N; id++)
            logits[id] = id == 1500 ? cases[i].at_1500 : id == 9000 ? cases[i].at_9000 : cases[i].rest;
        assert_int_equal(draw_many(device, logits, N, settings(0, 0, 1, 0), 1).sampled[0], cases[i].want);
    }
}

/* ---- The public functions ---- */

static const size_t shapes[][2] = {{1, 1}, {70, 9}, {3, 1024}, {2, 1025}, {40, 5000}, {2, 201088}, {1, 1100003}};

static ls_view random_logits(const ls_queue *queue, size_t rows, size_t n) {
    float *logits = check_floats(rows * n, ORDINARY);
    for (size_t i = 0; i < rows * n; i++)
        logits[i] = i % n % 9 == 8 ? -INFINITY : i % n % 13 == 12 ? NAN : roundf(logits[i] * 60) / 4;
    return check_view(queue, logits, rows, n, check_any_form());
}

static void each_row_draws_with_its_own_choice_and_position(void **state) {
    ls_queue queue = check_queue(*state);
    for (size_t i = 0; i < 2 * LS_COUNT(shapes); i++, check_release()) {
        const size_t rows = shapes[i / 2][0], n = shapes[i / 2][1];
        const ls_view logits = random_logits(&queue, rows, n),
                      tokens = check_view(&queue, NULL, rows, 1, check_integer_form());
        float *offsets = check_memory(rows * sizeof *offsets);
        for (size_t r = 0; r < rows; r++) offsets[r] = (float)(check_random() % 1000);
        const ls_view positions = check_view(&queue, offsets, rows, 1, check_integer_form());
        ls_sampling sampling = i % 2 ? settings(1.3F, 50, 0.9F, 0) : settings(0.8F, 0, 1, 0.001F);
        check_scratch(&queue, ls_sampling_scratch_bytes(queue.device, rows, n));
        assert_ok(ls_sample(&queue, &tokens, &logits, &sampling, 7, &positions, &err));

        const float *got = check_read(&queue, tokens), *values = check_read(&queue, logits);
        uint32_t *weights = check_memory(n * sizeof *weights);
        for (size_t r = 0; r < rows; r++, sampling.choice++) {
            const ls_sample_args draw = ls_sampling_args(&sampling, 7 + (uint32_t)offsets[r]);
            const uint64_t total = filtered_weights(weights, values + r * n, n, &draw);
            assert_int_equal(got[r], defined_token(weights, total, draw.random));
        }
    }
}

static void the_sampling_softmax_matches_float64(void **state) {
    ls_queue queue = check_queue(*state);
    for (size_t i = 0; i < 2 * LS_COUNT(shapes) - 2; i++, check_release()) {
        const size_t rows = shapes[i / 2][0], n = shapes[i / 2][1], blocks = LS_CEIL_DIV(n, LS_SAMPLING_BLOCK);
        const float temperature = i % 2 ? 2 : 0;
        const ls_view logits = random_logits(&queue, rows, n),
                      weights = check_view(&queue, NULL, rows, n, check_form_of(LS_F32));
        const ls_view sums = check_view(&queue, NULL, rows, blocks, check_form_of(LS_F32));
        const ls_view argmax = check_view(&queue, NULL, rows, 1, check_integer_form());
        check_scratch(&queue, ls_sampling_scratch_bytes(queue.device, rows, n));
        assert_ok(ls_sampling_softmax(&queue, &weights, &sums, &argmax, &logits, temperature, &err));

        const float *x = check_read(&queue, logits), *got = check_read(&queue, weights);
        const float *got_sums = check_read(&queue, sums), *got_best = check_read(&queue, argmax);
        for (size_t r = 0; r < rows; r++, x += n, got += n) {
            size_t best = 0;
            for (size_t id = 0; id < n; id++) best = x[id] > x[best] ? id : best;
            assert_int_equal(got_best[r], best);
            double sum = 0;
            for (size_t id = 0; id < n; id++) {
                const double want = temperature == 0 ? id == best : isnan(x[id]) ? 0 : exp((x[id] - x[best]) / 2.0);
                assert_near(got[id], want, 0x1p-23 * want);
                sum = (id % LS_SAMPLING_BLOCK ? sum : 0) + want;
                if (id + 1 == n || (id + 1) % LS_SAMPLING_BLOCK == 0)
                    assert_near(got_sums[r * blocks + id / LS_SAMPLING_BLOCK], sum, 0x1p-21 * sum);
            }
        }
    }
}

static check_result sampling_softmax_case(ls_queue *queue, size_t index) {
    const size_t rows = shapes[index / FLAVOURS][0], n = shapes[index / FLAVOURS][1];
    const ls_view logits = check_random_view(queue, rows, n, index % FLAVOURS, check_any_form());
    const check_result result = {
        {check_random() % 2 ? logits : check_view(queue, NULL, rows, n, check_any_form()),
         check_view(queue, NULL, rows, LS_CEIL_DIV(n, LS_SAMPLING_BLOCK), check_form_of(LS_F32)),
         check_view(queue, NULL, rows, 1, check_form_of(LS_I32))}};
    check_scratch(queue, ls_sampling_scratch_bytes(queue->device, rows, n));
    assert_ok(ls_sampling_softmax(queue, result.views, result.views + 1, result.views + 2, &logits, 0.7F, &err));
    return result;
}

static void the_sampling_softmax_equals_the_portable(void **state) {
    check_cases_match(*state, sampling_softmax_case, LS_COUNT(shapes) * FLAVOURS);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(draws_follow_the_definition),
        ON_ALL_DEVICES(frequencies_match_the_softmax),
        ON_ALL_DEVICES(the_greedy_token_is_the_first_largest),
        ON_ALL_DEVICES(each_row_draws_with_its_own_choice_and_position),
        ON_ALL_DEVICES(the_sampling_softmax_matches_float64),
        ON_FAST_DEVICES(the_sampling_softmax_equals_the_portable),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
