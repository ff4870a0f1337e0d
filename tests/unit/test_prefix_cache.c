/* Sequences share the KV cache's pages, leave them behind and lose them, and no logit changes. */
#include "engine/context.h"
#include "support/tiny_model.h"

enum { LENGTH = 420, TEXTS = 6, SEQUENCES = 4, STEPS = 150 };

/* Texts that part ways at a page's edge, just beside one, and in the middle of one. */
static void make_texts(int32_t *texts[TEXTS]) {
    static const size_t shared[TEXTS] = {0, 64, 129, 191, 300, 5};
    for (size_t t = 0; t < TEXTS; t++) {
        texts[t] = random_tokens(LENGTH);
        if (t) memcpy(texts[t], texts[t - 1], shared[t] * sizeof **texts);
    }
}

static void wander(ls_context *context, int32_t *const *texts, const float *const *want) {
    size_t text[SEQUENCES] = {0};
    for (size_t step = 0; step < STEPS; step += check_case_step) {
        ls_feed feeds[SEQUENCES];
        size_t count = 0;
        for (size_t s = 0; s < SEQUENCES; s++) {
            const size_t move = check_random() % 8, place = check_random() % LENGTH;
            if (move == 0) ls_context_truncate(context, s, place);
            if (move == 1) ls_context_reuse(context, s, NULL, 0);
            if (move == 2 || move == 3)
                ls_context_reuse(context, s, texts[text[s] = check_random() % TEXTS], place + 1);
            const size_t held = ls_context_length(context, s), wanted = check_random() % (move % 2 ? 3 : 150);
            if (wanted && held < LENGTH)
                feeds[count++] = feed_of(s, texts[text[s]] + held, LS_MIN(wanted, LENGTH - held), 1);
        }
        assert_ok(ls_context_feed(context, feeds, count, &err));
        for (const ls_feed *feed = feeds; feed < feeds + count; feed++) {
            const size_t last = ls_context_length(context, feed->sequence) - 1;
            check_same_bits(want[text[feed->sequence]] + last * VOCABULARY, feed->logits, VOCABULARY, "step %zu", step);
        }
    }
}

static void any_history_gives_the_same_logits(void **state) {
    static const char *const models[] = {"shape:tiny-qwen2:q8_0", "shape:tiny-gemma3:q4_0", "shape:tiny-qwen3.5:q8_0"};
    static const size_t limits[] = {0, 1500};
    for (size_t m = 0; m < LS_COUNT(models); m++, check_release()) {
        ls_model *model = open_model(*state, models[m]);
        ls_context *plain = open_long_context(model, 0, 1, LENGTH);
        int32_t *texts[TEXTS];
        const float *want[TEXTS];
        make_texts(texts);
        for (size_t t = 0; t < TEXTS; t++) want[t] = logits_of(plain, texts[t], LENGTH, LENGTH);
        for (size_t i = 0; i < LS_COUNT(limits); i++) {
            ls_context *context = open_caching_context(model, 70, SEQUENCES, LENGTH, limits[i]);
            wander(context, texts, want);
            assert_true(context->cache.pools[LS_FULL_LAYERS].total <= SEQUENCES * LS_CEIL_DIV(LENGTH, LS_CHUNK) + 1);
            ls_context_close(context);
        }
        ls_context_close(plain);
        ls_model_close(model);
    }
}

/* Runs a text and leaves it behind. Returns how much of it was in the cache. */
static size_t visit(ls_context *context, size_t sequence, const int32_t *tokens, size_t count) {
    const size_t cached = ls_context_reuse(context, sequence, tokens, count);
    const ls_feed feed = feed_of(sequence, tokens + cached, count - cached, 0);
    assert_ok(ls_context_feed(context, &feed, 1, &err));
    ls_context_reuse(context, sequence, NULL, 0);
    return cached;
}

static void the_least_recently_used_goes_first(void **state) {
    (void)state;
    enum { TEXT = 2 * LS_CHUNK, KEPT = 3 * TEXT };
    ls_model *model = open_model("cpu", "shape:tiny-qwen2:q8_0");
    ls_context *context = open_caching_context(model, 0, 2, TEXT, KEPT);
    const int32_t *a = random_tokens(TEXT), *b = random_tokens(TEXT), *c = random_tokens(TEXT),
                  *d = random_tokens(TEXT);
    assert_int_equal(visit(context, 0, a, TEXT) + visit(context, 1, b, TEXT) + visit(context, 0, c, TEXT), 0);
    assert_int_equal(ls_context_cached(context), KEPT);
    assert_int_equal(ls_context_reuse(context, 1, a, TEXT), TEXT - 1);
    ls_context_reuse(context, 1, NULL, 0);
    assert_int_equal(visit(context, 0, d, TEXT), 0);
    assert_int_equal(ls_context_cached(context), KEPT);
    assert_int_equal(ls_context_reuse(context, 0, b, TEXT), 0);
    assert_int_equal(ls_context_reuse(context, 0, c, TEXT), TEXT - 1);
    assert_int_equal(ls_context_reuse(context, 0, a, TEXT), TEXT - 1);
    ls_context_close(context);
    ls_model_close(model);
}

static void sequences_that_start_alike_share_their_pages(void **state) {
    (void)state;
    ls_model *model = open_model("cpu", "shape:tiny-gemma3:q4_0");
    ls_context *context = open_caching_context(model, 0, SEQUENCES, LENGTH, 1000);
    const int32_t *tokens = random_tokens(LENGTH);
    visit(context, 0, tokens, LENGTH);
    for (size_t s = 0; s < SEQUENCES; s++) assert_int_equal(ls_context_reuse(context, s, tokens, 100 * s + 1), 100 * s);
    assert_int_equal(ls_context_cached(context), LENGTH);
    ls_context_close(context);
    ls_model_close(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(any_history_gives_the_same_logits, "cpu"),
        ON_GPUS(any_history_gives_the_same_logits),
        TEST(the_least_recently_used_goes_first),
        TEST(sequences_that_start_alike_share_their_pages),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
