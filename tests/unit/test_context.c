/* The public API for running models. */
#include "engine/context.h"
#include "support/tiny_model.h"

#include <fenv.h>
#include <lockstep/model.h>

enum { LENGTH = 70, SEQUENCES = 40 };

static ls_context *open_context(const ls_model *model, size_t batch, size_t sequences) {
    return open_long_context(model, batch, sequences, LENGTH);
}

static void check_every_prompt_length(const char *device, const char *path) {
    ls_model *model = open_model(device, path);
    ls_context *whole = open_context(model, 512, 1), *single = open_context(model, 1, 1);
    const int32_t *tokens = random_tokens(LENGTH);
    const float *want = logits_of(single, tokens, LENGTH, LENGTH);
    for (size_t n = 1; n <= LENGTH; n++)
        check_same_bits(want + (n - 1) * VOCABULARY, logits_of(whole, tokens, n, 1), VOCABULARY, "%s, %zu tokens", path,
                        n);
    ls_context_close(whole);
    ls_context_close(single);
    ls_model_close(model);
}

static void every_prompt_length_equals_decoding(void **state) {
    static const char *const models[] = {"shape:tiny-llama:q4_0",   "shape:tiny-qwen3:q4_k",   "shape:tiny-qwen2:q5_1",
                                         "shape:tiny-gemma3:q6_k",  "shape:tiny-gpt2:f16",     "shape:tiny-bitnet:i2_s",
                                         "shape:tiny-qwen3.5:q8_0", "shape:tiny-gpt-oss:mxfp4"};
    /* The portable code treats every length alike, and is slow. */
    for (size_t i = 0; i < (strcmp(*state, "cpu:portable") == 0 ? 1 : LS_COUNT(models)); i++)
        check_every_prompt_length(*state, models[i]);
}

static void sequences_do_not_see_each_other(void **state) {
    ls_model *model = open_model(*state, "shape:tiny-bitnet:i2_s");
    ls_context *alone = open_context(model, 512, 1), *crowded = open_context(model, 50, SEQUENCES);
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    sampling.temperature = 1;
    const int32_t *tokens = random_tokens(LENGTH + SEQUENCES);
    int32_t drawn[SEQUENCES], want = -1;
    ls_feed prompts[SEQUENCES], steps[SEQUENCES];
    for (size_t s = 0; s < SEQUENCES; s++) {
        const size_t length = 1 + s * 29 % (LENGTH - 1);
        prompts[s] = feed_of(SEQUENCES - 1 - s, tokens + s, length, 0);
        steps[s] = feed_of(SEQUENCES - 1 - s, tokens + s + length, 1, 1);
        steps[s].sampling = &sampling;
        steps[s].next_token = &drawn[s];
    }
    assert_ok(ls_context_feed(crowded, prompts, SEQUENCES, &err));
    assert_ok(ls_context_feed(crowded, steps, SEQUENCES, &err));
    for (size_t s = 0; s < SEQUENCES; s++) {
        ls_feed feed = feed_of(0, tokens + s, prompts[s].count + 1, 1);
        feed.sampling = &sampling;
        feed.next_token = &want;
        ls_context_truncate(alone, 0, 0);
        assert_ok(ls_context_feed(alone, &feed, 1, &err));
        check_same_bits(feed.logits, steps[s].logits, VOCABULARY, "sequence %zu", s);
        assert_int_equal(drawn[s], want);
        assert_int_equal(ls_context_length(crowded, steps[s].sequence), feed.count);
    }
    ls_context_close(alone);
    ls_context_close(crowded);
    ls_model_close(model);
}

static void a_truncated_sequence_forgets_its_tail(void **state) {
    ls_model *model = open_model(*state, "shape:tiny-llama:q8_0");
    ls_context *context = open_context(model, 512, 1);
    int32_t *tokens = random_tokens(LENGTH), *other = memcpy(random_tokens(LENGTH), tokens, 30 * sizeof *tokens);
    const float *want = logits_of(context, tokens, 40, 10);
    logits_of(context, other, LENGTH, 0);
    ls_context_truncate(context, 0, 30);
    const ls_feed feed = feed_of(0, tokens + 30, 10, 10);
    assert_ok(ls_context_feed(context, &feed, 1, &err));
    check_same_bits(want, feed.logits, (size_t)10 * VOCABULARY, "after truncating");
    ls_context_close(context);
    ls_model_close(model);
}

static void windows_reuse_their_pages_and_can_be_cut_back(void **state) {
    enum { LONG = 700, ROWS = 9 };
    static const size_t batches[] = {1, 50, 200}, cuts[] = {LONG - ROWS, 600, 400, 321, 192, 64, 5, 0};
    ls_model *model = open_model(*state, "shape:tiny-gemma3:q4_0");
    ls_context *whole = open_long_context(model, LONG, 1, LONG);
    const int32_t *tokens = random_tokens(LONG);
    const float *want = logits_of(whole, tokens, LONG, LONG);
    for (size_t b = 0; b < LS_COUNT(batches); b++) {
        ls_context *context = open_long_context(model, batches[b], 2, LONG);
        const ls_feed both[] = {feed_of(1, tokens + 1, LONG / 2, 0), feed_of(0, tokens, LONG, LONG)};
        assert_ok(ls_context_feed(context, both, 2, &err));
        check_same_bits(want, both[1].logits, (size_t)LONG * VOCABULARY, "batches of %zu", batches[b]);
        for (size_t i = 0; i < LS_COUNT(cuts); i++) {
            const ls_feed feed = feed_of(0, tokens + cuts[i], ROWS, ROWS);
            ls_context_truncate(context, 0, cuts[i]);
            assert_ok(ls_context_feed(context, &feed, 1, &err));
            check_same_bits(want + cuts[i] * VOCABULARY, feed.logits, (size_t)ROWS * VOCABULARY, "cut to %zu", cuts[i]);
        }
        logits_of(context, tokens, LONG, 0);
        assert_int_equal(ls_context_reuse(context, 0, tokens, LONG - ROWS + 1), LONG - ROWS);
        assert_int_equal(ls_context_reuse(context, 0, tokens, LS_CHUNK), 0);
        const ls_page_pool *pools = context->cache.pools;
        assert_true(pools[LS_WINDOWED_LAYERS].total <= 2 * (batches[b] / LS_CHUNK + 5));
        assert_true(pools[LS_FULL_LAYERS].total > 2 * (batches[b] / LS_CHUNK + 5));
        ls_context_close(context);
    }
    ls_context_close(whole);
    ls_model_close(model);
}

static void a_shared_prefix_is_reused(void **state) {
    (void)state;
    enum { SHARED = 20 };
    ls_model *model = open_model("cpu", "shape:tiny-llama:q4_0");
    ls_context *context = open_context(model, 7, 1);
    int32_t *tokens = random_tokens(LENGTH);
    const float *want = logits_of(context, tokens, LENGTH, 1);
    assert_int_equal(ls_context_reuse(context, 0, tokens, LENGTH), LENGTH - 1);

    const int32_t original = tokens[SHARED];
    tokens[SHARED] = (original + 1) % VOCABULARY;
    assert_int_equal(ls_context_reuse(context, 0, tokens, LENGTH), SHARED);
    tokens[SHARED] = original;
    assert_int_equal(ls_context_reuse(context, 0, tokens, LENGTH), LENGTH - 1); /* it was left behind */
    ls_context_truncate(context, 0, SHARED);
    assert_int_equal(ls_context_reuse(context, 0, tokens, LENGTH), SHARED);
    const ls_feed rest = feed_of(0, tokens + SHARED, LENGTH - SHARED, 1);
    assert_ok(ls_context_feed(context, &rest, 1, &err));
    check_same_bits(want, rest.logits, VOCABULARY, "after reuse");

    assert_int_equal(ls_context_reuse(context, 0, NULL, 0), 0);
    assert_int_equal(ls_context_length(context, 0), 0);
    ls_context_close(context);
    ls_model_close(model);
}

static void expect_refusal(ls_context *context, ls_feed bad, ls_status status, const char *words) {
    const ls_feed feeds[] = {feed_of(0, random_tokens(3), 3, 0), bad};
    ls_error err;
    assert_int_equal(ls_context_feed(context, feeds, 2, &err), status);
    if (!strstr(err.message, words)) fail_msg("'%s' lacks '%s'", err.message, words);
    assert_int_equal(ls_context_length(context, 0), 0);
}

static void bad_feeds_are_refused_and_change_nothing(void **state) {
    (void)state;
    ls_model *model = open_model("cpu", "shape:tiny-llama:q8_0");
    ls_context *context = open_context(model, 2, 2);
    const int32_t *tokens = random_tokens(LENGTH + 1);
    expect_refusal(context, feed_of(1, tokens, LENGTH + 1, 0), LS_ERR_CONTEXT,
                   "71 tokens do not fit in a context of 70");
    expect_refusal(context, feed_of(2, tokens, 1, 0), LS_ERR_ARGUMENT, "no sequence 2");
    expect_refusal(context, feed_of(0, tokens, 1, 0), LS_ERR_ARGUMENT, "two feeds");
    expect_refusal(context, feed_of(1, tokens, 0, 0), LS_ERR_ARGUMENT, "no tokens");
    expect_refusal(context, feed_of(1, tokens, 1, 2), LS_ERR_ARGUMENT, "2 rows of logits");
    expect_refusal(context, feed_of(1, (const int32_t[]){VOCABULARY}, 1, 0), LS_ERR_ARGUMENT, "token id 515");
    expect_refusal(context, feed_of(1, (const int32_t[]){-1}, 1, 0), LS_ERR_ARGUMENT, "token id -1");
    expect_refusal(context, (ls_feed){0}, LS_ERR_ARGUMENT, "ls_feed_init");
    ls_feed feed = feed_of(1, tokens, 1, 0);
    feed.sampling = &(ls_sampling){.size = sizeof(ls_sampling), .temperature = NAN};
    expect_refusal(context, feed, LS_ERR_ARGUMENT, "next_token");
    feed.next_token = &(int32_t){0};
    expect_refusal(context, feed, LS_ERR_ARGUMENT, "temperature");
    feed.draw_rows = 2;
    expect_refusal(context, feed, LS_ERR_ARGUMENT, "cannot sample after 2");
    ls_context_close(context);
    ls_model_close(model);
}

static void an_older_programs_shorter_struct_gets_the_defaults(void **state) {
    (void)state;
    ls_model *model = open_model("cpu", "shape:tiny-llama:q8_0");
    const size_t size = offsetof(ls_context_options, batch);
    ls_context_options *options = check_memory(size);
    ls_context_options_init_sized(options, size);
    ls_context *context = NULL;
    assert_ok(ls_context_open(model, options, &context, &err));
    assert_int_equal(ls_context_capacity(context), ls_model_describe(model)->context_length);
    ls_context_close(context);
    ls_model_close(model);
}

static void the_callers_rounding_mode_changes_nothing_and_is_kept(void **state) {
    const int32_t *tokens = random_tokens(9);
    const float *logits[2];
    for (size_t i = 0; i < 2; i++) {
        const int mode = i ? FE_UPWARD : FE_TONEAREST;
        assert_int_equal(fesetenv(FE_DFL_ENV) | fesetround(mode), 0);
        ls_model *model = open_model(*state, "shape:tiny-bitnet:i2_s");
        ls_context *context = open_context(model, 512, 1);
        logits[i] = logits_of(context, tokens, 9, 9);
        ls_context_close(context);
        ls_model_close(model);
        const volatile float subnormal = 1e-40F, one = 1;
        assert_true(ls_bits(subnormal * 2) != 0 && (one + 1e-20F > 1) == (mode == FE_UPWARD));
    }
    assert_int_equal(fesetenv(FE_DFL_ENV), 0);
    check_same_bits(logits[0], logits[1], (size_t)9 * VOCABULARY, "rounding upward");
}

enum { MOST_REPLIES = 300 };

typedef struct {
    const char *model;
    size_t replies, prompt, steps;
} workload;

/* Replies side by side, from a caller who now and then does what a device that runs ahead does not expect. Gives the
 * digest of their tokens and of the logits asked for. */
static uint64_t digest_replies(ls_context *context, workload w, const int32_t *prompt) {
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    sampling.temperature = 1;
    int32_t current[MOST_REPLIES] = {1, 2, 3}, drawn[MOST_REPLIES];
    float logits[VOCABULARY];
    uint64_t digest = 0;
    for (size_t s = 0; s < w.replies; s++) ls_context_truncate(context, s, 0);
    ls_feed first;
    ls_feed_init(&first);
    first.tokens = prompt;
    first.count = w.prompt;
    assert_ok(ls_context_feed(context, &first, 1, &err));
    for (size_t step = 1; step <= w.steps; step++) {
        const size_t count = step % 23 < 3 ? 1 : w.replies;
        if (step % 11 == 0) current[0] = (current[0] + 1) % VOCABULARY;
        if (step % 13 == 0) sampling.seed++;
        if (step % 17 == 0) sampling.top_k = sampling.top_k ? 0 : 20;
        if (step % 19 == 0) ls_context_truncate(context, 1, ls_context_length(context, 1) - 2);
        ls_feed feeds[MOST_REPLIES];
        for (size_t s = 0; s < count; s++) {
            ls_feed_init(&feeds[s]);
            feeds[s].sequence = s;
            feeds[s].tokens = &current[s];
            feeds[s].count = 1;
            feeds[s].sampling = &sampling;
            feeds[s].next_token = &drawn[s];
        }
        feeds[0].logit_rows = step % 7 == 0;
        feeds[0].logits = logits;
        assert_ok(ls_context_feed(context, feeds, count, &err));
        digest = ls_digest(digest, logits, feeds[0].logit_rows * VOCABULARY);
        for (size_t s = 0; s < count; s++) digest = ls_digest(digest, &(float){(float)(current[s] = drawn[s])}, 1);
    }
    return digest;
}

static void check_replies(const char *device, workload w, size_t runs) {
    check_device(device);
    const int32_t *prompt = random_tokens(w.prompt);
    ls_model *models[] = {open_model("cpu", w.model), open_model(device, w.model)};
    ls_context *reference = open_long_context(models[0], 0, w.replies, w.prompt + w.steps),
               *context = open_long_context(models[1], 0, w.replies, w.prompt + w.steps);
    const uint64_t want = digest_replies(reference, w, prompt);
    for (size_t i = 0; i < runs; i += check_case_step) assert_int_equal(digest_replies(context, w, prompt), want);
    ls_context_close(reference);
    ls_context_close(context);
    for (size_t i = 0; i < LS_COUNT(models); i++) ls_model_close(models[i]);
}

static void running_ahead_changes_no_reply(void **state) {
    check_replies(*state, (workload){"shape:tiny-bitnet:i2_s", 3, 1, 150}, 1);
    check_replies(*state, (workload){"shape:tiny-gemma3:q4_0", 3, 1, 150}, 1);
    check_replies(*state, (workload){"shape:tiny-qwen3:q8_0", MOST_REPLIES, 1, 12}, 1);
    check_replies(*state, (workload){"shape:tiny-qwen3.5:q4_0", 3, 1, 150}, 1);
}

/* The prompts give an expert a few rows, tens and hundreds. */
static void experts_may_have_any_layout(void **state) {
    static const char *const models[] = {"shape:tiny-gpt-oss:mxfp4", "shape:tiny-gpt-oss:bf16",
                                         "shape:tiny-gpt-oss:i2_s", "shape:tiny-gpt-oss:q4_1"};
    static const size_t prompts[] = {9, 60, 400};
    for (size_t i = 0; i < LS_COUNT(models) * LS_COUNT(prompts); i += check_case_step)
        check_replies(*state, (workload){models[i % LS_COUNT(models)], 3, prompts[i % LS_COUNT(prompts)], 5}, 1);
}

/* Kernels overlap, so a missing wait would show only now and then. The prompt is long enough for a divided attention.
 */
static void a_thousand_runs_give_one_digest(void **state) {
    check_replies(*state, (workload){"shape:tiny-gemma3:q4_0", 3, 300, 8}, 1000);
    check_replies(*state, (workload){"shape:tiny-qwen3.5:q4_0", 3, 300, 8}, 100);
    check_replies(*state, (workload){"shape:tiny-gpt-oss:mxfp4", 3, 300, 8}, 100);
}

static void the_default_batch_takes_any_number_of_logit_rows(void **state) {
    enum { ROWS = 700 };
    ls_model *model = open_model(*state, "shape:tiny-qwen2:q8_0");
    ls_context *usual = open_long_context(model, 0, 1, ROWS), *whole = open_long_context(model, ROWS, 1, ROWS);
    const int32_t *tokens = random_tokens(ROWS);
    check_same_bits(logits_of(whole, tokens, ROWS, ROWS - 9), logits_of(usual, tokens, ROWS, ROWS - 9),
                    (size_t)(ROWS - 9) * VOCABULARY, "the default batch");
    ls_context_close(usual);
    ls_context_close(whole);
    ls_model_close(model);
}

/* With a real vocabulary and a small batch, the draws need more scratch memory than anything else. */
static void one_sequence_can_draw_after_every_row(void **state) {
    enum { ROWS = 16 };
    ls_model *model = open_model(*state, "shape:smollm2-135m:q4_0");
    ls_context *context = open_long_context(model, ROWS, 1, ROWS);
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    sampling.temperature = 1;
    sampling.top_p = 0.9F;
    int32_t want[ROWS], got[ROWS];
    ls_feed all = feed_of(0, random_tokens(ROWS), ROWS, 0);
    all.sampling = &sampling;
    for (size_t i = 0; i < ROWS; i++) {
        ls_feed one = all;
        one.tokens += i;
        one.count = 1;
        one.next_token = &want[i];
        assert_ok(ls_context_feed(context, &one, 1, &err));
    }
    all.next_token = got;
    all.draw_rows = ROWS;
    ls_context_truncate(context, 0, 0);
    assert_ok(ls_context_feed(context, &all, 1, &err));
    assert_memory_equal(want, got, sizeof want);
    ls_context_close(context);
    ls_model_close(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_FAST_DEVICES(every_prompt_length_equals_decoding),
        ON_FAST_DEVICES(sequences_do_not_see_each_other),
        ON_ALL_DEVICES(a_truncated_sequence_forgets_its_tail),
        ON_FAST_DEVICES(windows_reuse_their_pages_and_can_be_cut_back),
        ON_GPUS(running_ahead_changes_no_reply),
        ON_GPUS(experts_may_have_any_layout),
        ON_GPUS(a_thousand_runs_give_one_digest),
        ON_DEVICE(the_default_batch_takes_any_number_of_logit_rows, "cpu"),
        ON_GPUS(the_default_batch_takes_any_number_of_logit_rows),
        ON_DEVICE(one_sequence_can_draw_after_every_row, "cpu"),
        ON_GPUS(one_sequence_can_draw_after_every_row),
        TEST(a_shared_prefix_is_reused),
        TEST(bad_feeds_are_refused_and_change_nothing),
        TEST(an_older_programs_shorter_struct_gets_the_defaults),
        ON_ALL_DEVICES(the_callers_rounding_mode_changes_nothing_and_is_kept),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
