/* Sampling on every device, against its definition written with a sort, and against the float64 distribution. */
#include "support/views.h"

#include <float.h>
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

/* Each token's probability over the best one's, or 0 if the filters drop it. */
static float *filtered(const float *logits, size_t n, const ls_sample_args *draw) {
    uint64_t *keys = check_memory(n * sizeof *keys), total = 0, passed = 0;
    float *probabilities = check_memory(n * sizeof *probabilities);
    for (uint32_t id = 0; id < n; id++) keys[id] = ls_token_key(logits[id], id);
    qsort(keys, n, sizeof *keys, falling);
    for (size_t rank = 0; rank < n; rank++) {
        const uint32_t id = ls_key_token(keys[rank]);
        probabilities[id] = draw->top_k && rank >= draw->top_k
                                ? 0
                                : ls_token_probability(logits[id], ls_key_logit(keys[0]), draw->temperature);
        total += ls_probability_weight(probabilities[id]);
    }
    for (size_t rank = 0; rank < n; rank++) {
        float *p = &probabilities[ls_key_token(keys[rank])];
        const bool past_top_p = draw->top_p && passed > ls_fraction_of(total, draw->top_p);
        passed += ls_probability_weight(*p);
        if (past_top_p || ls_probability_weight(*p) < draw->least_weight) *p = 0;
    }
    return probabilities;
}

/* With no screening. */
static size_t defined_token(const float *probabilities, size_t n, uint64_t random) {
    size_t winner = 0;
    float best = 0;
    for (uint32_t id = 0; id < n; id++) {
        const float score = probabilities[id] > 0 ? probabilities[id] / ls_token_noise(random, id) : 0;
        winner = score > best ? id : winner;
        best = LS_MAX(score, best);
    }
    return winner;
}

static void check_draws(ls_target device, const float *logits, size_t n, ls_sampling sampling, size_t count) {
    const ls_batch batch = draw_many(device, logits, n, sampling, count);
    const float *probabilities = filtered(logits, n, &batch.samples[0]);
    for (size_t d = 0; d < count; d++)
        assert_int_equal(batch.sampled[d], defined_token(probabilities, n, batch.samples[d].random));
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
        check_draws(device, logits, n, cases[i % LS_COUNT(cases)], n > 1000 ? 12 : 40);
    }
}

/* Where screening has least to go by, or its bounds would overflow, vanish or round away. */
static void draws_follow_the_definition_at_the_extremes(void **state) {
    enum { N = 5000, LEVELS = 7 };
    const struct {
        double middle, step;
        float temperature;
    } rows[] = {{0, 0, 1},         {0, 1, 1},           {0, FLT_MIN, FLT_MIN}, {9 * FLT_MIN, FLT_MIN / 4.0, FLT_MIN},
                {-1e8F, 8, 1e-3F}, {0, 1e38F, FLT_MAX}, {1e7F, 1, 0.7F},       {-FLT_MAX, 0, 2}};
    const ls_sampling cuts[] = {settings(1, 0, 1, 0), settings(1, 3, 1, 0), settings(1, 1500, 0.3F, 0),
                                settings(1, 0, 0.02F, 0.5F)};
    for (size_t i = 0; i < LS_COUNT(rows) * LS_COUNT(cuts); i++, check_release()) {
        const size_t row = i / LS_COUNT(cuts);
        float *logits = check_memory(N * sizeof *logits);
        for (size_t id = 0; id < N; id++) {
            const int level = (int)(check_random() % LEVELS) - LEVELS / 2;
            logits[id] = (float)(rows[row].middle + rows[row].step * level);
        }
        ls_sampling sampling = cuts[i % LS_COUNT(cuts)];
        sampling.temperature = rows[row].temperature;
        check_draws(check_device(*state), logits, N, sampling, 12);
    }
}

/* ---- The distribution ---- */

static void the_noise_is_exponential_at_every_size(void **state) {
    (void)state;
    assert_true(ls_uniform(0) == 0x1p-48F && ls_uniform(UINT64_MAX) < 1);
    for (size_t i = 0; i < 100000; i++) {
        const uint64_t bits = check_random() >> i % 48;
        const float u = ls_uniform(i % 5 ? bits : ~bits);
        assert_near(u, (double)(i % 5 ? bits : ~bits) * 0x1p-64, 0x1p-24 * u + 0x1p-48);
        assert_near(ls_exponential(u), -log1p(-(double)u), 0x1p-22 * -log1p(-(double)u));
    }
}

/* Against the float64 softmax, with token `id` in the class classes[id], of 12. */
enum { CLASSES = 12 };

static void check_frequencies(const ls_batch *batch, const float *logits, const uint8_t *classes, size_t n) {
    double counts[CLASSES] = {0}, shares[CLASSES] = {0}, total = 0, chi_squared = 0;
    for (size_t d = 0; d < batch->sample_count; d++) counts[classes[batch->sampled[d]]]++;
    for (size_t id = 0; id < n; id++) shares[classes[id]] += exp(logits[id] / 0.5);
    for (size_t c = 0; c < CLASSES; c++) total += shares[c];
    for (size_t c = 0; c < CLASSES; c++) {
        const double expected = (double)batch->sample_count * shares[c] / total;
        chi_squared += pow(counts[c] - expected, 2) / expected;
    }
    assert_near(chi_squared, 0, 37.4); /* exceeded once in 10,000 seeds */
}

static void frequencies_match_the_softmax(void **state) {
    const float *logits = check_floats(CLASSES, ORDINARY);
    const ls_batch batch = draw_many(check_device(*state), logits, CLASSES, settings(0.5F, 0, 1, 0), 12000);
    check_frequencies(&batch, logits, (const uint8_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, CLASSES);
}

/* Each class has some 2.6 times the tokens of the last, each a quarter as likely, down to 2^-22. The ids are
 * shuffled over whole blocks and a short one, and neither they nor the last draw may matter. */
static void frequencies_match_in_the_tails(void **state) {
    enum { N = 45000, DRAWS = 60000 };
    float *logits = check_memory(N * sizeof *logits);
    uint8_t *classes = check_memory(N);
    for (size_t i = 0; i < N; i++) {
        const size_t id = i * 7919 % N;
        classes[id] = (uint8_t)(log(2.5 * (double)i + 1) * 1.03);
        logits[id] = (float)(-classes[id] * log(2));
    }
    const ls_batch batch = draw_many(check_device(*state), logits, N, settings(0.5F, 0, 1, 0), DRAWS);
    check_frequencies(&batch, logits, classes, N);
    for (size_t id = 0; id < N; id++) classes[id] = (uint8_t)(id * CLASSES / N);
    check_frequencies(&batch, logits, classes, N);

    double repeats = 0, sum = 0, squares = 0;
    for (size_t d = 1; d < DRAWS; d++) repeats += batch.sampled[d] == batch.sampled[d - 1];
    for (size_t id = 0; id < N; id++) sum += exp(2.0 * logits[id]), squares += exp(4.0 * logits[id]);
    const double expected = DRAWS * squares / (sum * sum);
    assert_near(repeats, expected, 5 * sqrt(expected));
}

/* Two distributions that share the noise agree with a chance of (1 - d) / (1 + d) or more, where d is their total
 * variation distance. No coupling passes 1 - d. The draft's vocabulary is padded differently. */
static void a_draft_model_agrees_with_its_target(void **state) {
    enum { N = 3000, PADDED = 3200, DRAWS = 2000 };
    float *target = check_floats(N, ORDINARY), *draft = check_floats(PADDED, ORDINARY);
    double target_sum = 0, draft_sum = 0, distance = 0, agreed = 0;
    for (size_t id = 0; id < PADDED; id++) draft[id] = id < N ? (target[id] *= 4) + draft[id] / 2 : -INFINITY;
    for (size_t id = 0; id < N; id++) target_sum += exp((double)target[id]), draft_sum += exp((double)draft[id]);
    for (size_t id = 0; id < N; id++)
        distance += fabs(exp((double)target[id]) / target_sum - exp((double)draft[id]) / draft_sum) / 2;
    const ls_sampling sampling = settings(1, 0, 1, 0);
    const ls_batch first = draw_many(check_device(*state), target, N, sampling, DRAWS),
                   second = draw_many(check_device(*state), draft, PADDED, sampling, DRAWS);
    for (size_t d = 0; d < DRAWS; d++) agreed += first.sampled[d] == second.sampled[d];
    assert_true(distance < 0.2 && agreed / DRAWS > (1 - distance) / (1 + distance));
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
        for (size_t r = 0; r < rows; r++, sampling.choice++) {
            const ls_sample_args draw = ls_sampling_args(&sampling, 7 + (uint32_t)offsets[r]);
            assert_int_equal(got[r], defined_token(filtered(values + r * n, n, &draw), n, draw.random));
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
        ON_ALL_DEVICES(draws_follow_the_definition_at_the_extremes),
        cmocka_unit_test(the_noise_is_exponential_at_every_size),
        ON_ALL_DEVICES(frequencies_match_the_softmax),
        ON_DEVICE(frequencies_match_in_the_tails, "cpu"),
        ON_DEVICE(a_draft_model_agrees_with_its_target, "cpu"),
        ON_ALL_DEVICES(the_greedy_token_is_the_first_largest),
        ON_ALL_DEVICES(each_row_draws_with_its_own_choice_and_position),
        ON_ALL_DEVICES(the_sampling_softmax_matches_float64),
        ON_FAST_DEVICES(the_sampling_softmax_equals_the_portable),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
