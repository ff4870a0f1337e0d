/* Replies in a crowd are those that a CPU gives one at a time, with no cache and no speculation. */
#include "engine/context.h"
#include "engine/scheduler/pacer.h"
#include "engine/speculation/ngram.h"
#include "io/hash.h"
#include "support/tiny_model.h"

#include <lockstep/scheduler.h>

enum { CAPACITY = 330, REPLIES = 48, SEQUENCES = 5 };

typedef struct {
    uint64_t digest; /* of the text, the scores and their order */
    size_t scores, endings;
    ls_outcome outcome;
} transcript;

typedef struct {
    const int32_t *prompt;
    size_t count;
    ls_sampling sampling;
    ls_generate_options options;
    transcript alone, crowded;
} request;

typedef struct {
    ls_model *model;
    ls_tokenizer *tokenizer;
    ls_context *context;
    ls_scheduler *scheduler;
} runner;

static bool hear_text(void *user, const char *text, size_t length) {
    transcript *t = user;
    t->digest = ls_hash(t->digest, text, length);
    return true;
}

static void hear_score(void *user, const ls_token_score *score) {
    transcript *t = user;
    t->scores++;
    t->digest = ls_hash(t->digest + score->position, &score->chosen, sizeof score->chosen);
    t->digest = ls_hash(t->digest, score->top, score->top_count * sizeof *score->top);
}

static void hear_end(void *user, const ls_outcome *outcome) {
    transcript *t = user;
    t->endings++;
    t->outcome = *outcome;
}

static runner open_runner(const char *device, const char *path, size_t batch, size_t sequences, size_t cache_tokens) {
    runner r = {.model = open_model(device, path)};
    r.context = open_caching_context(r.model, batch, sequences, CAPACITY, cache_tokens);
    assert_ok(ls_tokenizer_open(path, &r.tokenizer, &err));
    assert_ok(ls_scheduler_open(r.context, r.tokenizer, &r.scheduler, &err));
    return r;
}

static void close_runner(const runner *r) {
    ls_scheduler_close(r->scheduler);
    ls_context_close(r->context);
    ls_tokenizer_close(r->tokenizer);
    ls_model_close(r->model);
}

static void plain_request(request *r, const int32_t *prompt, size_t count, size_t max_tokens) {
    *r = (request){.prompt = prompt, .count = count};
    ls_sampling_init(&r->sampling);
    ls_generate_options_init(&r->options);
    r->options.sampling = &r->sampling;
    r->options.max_tokens = max_tokens;
    r->options.on_text = hear_text;
    r->options.on_done = hear_end;
}

/* With `simple`, all are sampled on the device, which can then run ahead. Greedy ones loop, and so get drafts. */
static request *make_requests(const char *path, bool simple) {
    static const ls_token_value biases[] = {{'a', 4}, {'b', 4}, {7, -INFINITY}};
    static const char *const stops[] = {"ab", " 30"};
    const int32_t *texts[] = {random_tokens(CAPACITY), random_tokens(CAPACITY)};
    request *requests = check_memory(REPLIES * sizeof *requests);
    const runner cpu = open_runner("cpu", path, 0, 1, 0);
    for (size_t i = 0; i < REPLIES; i++) {
        request *r = &requests[i];
        plain_request(r, texts[i % 2] + (i % 5 == 0), i == 3 ? CAPACITY : 1 + check_random() % 290,
                      i % 11 ? check_random() % 90 : 0);
        r->sampling.seed = i;
        r->sampling.temperature = i % 3 ? 0 : 0.9F;
        r->sampling.top_k = i % 6 ? 0 : 30;
        r->options.client = i % 7 / 5;
        r->options.group = i % 2 ? i / 16 : 0;
        r->options.stops = stops;
        r->options.stop_count = i % 4 ? 0 : LS_COUNT(stops);
        if (!simple) {
            r->options.biases = biases;
            r->options.bias_count = i % 8 > 1 ? 0 : LS_COUNT(biases);
            r->options.frequency_penalty = i % 7 ? 0 : 0.4F;
            r->options.on_token = i % 5 < 2 ? hear_score : NULL;
            r->options.top_count = i % 4;
            r->options.flags = i % 10 == 1 ? LS_GENERATE_SCORE_PROMPT : 0;
        }
        ls_generate_options alone = r->options;
        alone.flags |= LS_GENERATE_NO_SPECULATION;
        alone.user = &r->alone;
        ls_context_truncate(cpu.context, 0, 0);
        assert_ok(ls_generate(cpu.context, cpu.tokenizer, r->prompt, r->count, &alone, NULL, NULL, &err));
    }
    close_runner(&cpu);
    return requests;
}

static uint64_t submit(const runner *on, request *r) {
    uint64_t id = 0;
    r->crowded = (transcript){0};
    r->options.user = &r->crowded;
    assert_ok(ls_scheduler_submit(on->scheduler, r->prompt, r->count, &r->options, &id, &err));
    return id;
}

static void finish_all(const runner *on) {
    while (ls_scheduler_step(on->scheduler)) {
    }
}

static void check_same_reply(const request *r) {
    assert_int_equal(r->crowded.endings, 1);
    assert_int_equal(r->crowded.outcome.status, LS_OK);
    assert_int_equal(r->crowded.outcome.finish, r->alone.outcome.finish);
    assert_int_equal(r->crowded.outcome.generated, r->alone.outcome.generated);
    assert_int_equal(r->crowded.digest, r->alone.digest);
}

/* They arrive up to `gap` steps apart, and every ninth is cancelled soon after. Returns their totals. */
static ls_outcome run_crowd(const runner *on, request *requests, size_t gap) {
    for (size_t i = 0; i < REPLIES; i++) {
        const uint64_t id = submit(on, &requests[i]);
        for (size_t steps = check_random() % gap; steps; steps--) ls_scheduler_step(on->scheduler);
        if (i % 9 == 8) ls_scheduler_cancel(on->scheduler, id);
    }
    finish_all(on);
    ls_outcome total = {0};
    for (size_t i = 0; i < REPLIES; i++) {
        const ls_outcome *outcome = &requests[i].crowded.outcome;
        assert_int_equal(requests[i].crowded.endings, 1);
        if (i % 9 != 8 || outcome->finish != LS_FINISH_CANCELLED) check_same_reply(&requests[i]);
        total.cached += outcome->cached;
        total.guessed += outcome->guessed;
        total.accepted += outcome->accepted;
    }
    return total;
}

static void a_crowd_changes_no_reply(void **state) {
    static const char *const models[] = {"shape:tiny-qwen2:q8_0", "shape:tiny-gemma3:q4_0", "shape:tiny-qwen3.5:q4_0"};
    check_device(*state);
    /* The last model repeats itself only under biases, so it has no simple variant. */
    for (size_t variant = 0; variant < 5; variant += check_case_step) {
        request *requests = make_requests(models[variant / 2], variant % 2);
        const runner on = open_runner(*state, models[variant / 2], variant % 3 ? 100 : 0, SEQUENCES, variant * 700);
        const ls_outcome total = run_crowd(&on, requests, 30);
        assert_true(total.cached && total.accepted && total.accepted < total.guessed);
        run_crowd(&on, requests, 1);
        close_runner(&on);
    }
}

static void speculation_changes_no_reply_of_ls_generate(void **state) {
    check_device(*state);
    request *requests = make_requests("shape:tiny-gemma3:q4_0", true);
    const runner on = open_runner(*state, "shape:tiny-gemma3:q4_0", 0, 1, 0);
    size_t accepted = 0;
    for (request *r = requests; r < requests + REPLIES; r++) {
        const size_t kept = ls_context_reuse(on.context, 0, r->prompt, r->count);
        r->options.user = &r->crowded;
        assert_ok(
            ls_generate(on.context, on.tokenizer, r->prompt + kept, r->count - kept, &r->options, NULL, NULL, &err));
        check_same_reply(r);
        assert_int_equal(ls_context_length(on.context, 0), r->count + LS_MAX(r->crowded.outcome.generated, 1) - 1);
        accepted += r->crowded.outcome.accepted;
    }
    assert_true(accepted > 0);
    close_runner(&on);
}

static size_t bytes_left;

static ls_status allocate_scarce(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    if (bytes > bytes_left) return ls_out_of_memory(err);
    bytes_left -= bytes;
    return ls_backend_cpu.allocate(index, bytes, out, err);
}

static void with_memory_short_replies_wait_and_only_one_that_cannot_fit_fails(void **state) {
    (void)state;
    request *requests = make_requests("shape:tiny-qwen2:q8_0", false);
    ls_backend scarce = ls_backend_cpu;
    scarce.allocate = allocate_scarce;
    for (size_t pages = 8; pages; pages -= 4) {
        const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 0, SEQUENCES, 5000);
        ls_page_pool *pool = &on.context->cache.pools[LS_FULL_LAYERS];
        pool->parts->memory.device.backend = &scarce;
        bytes_left = pages * pool->parts->bytes;
        for (size_t i = 0; i < REPLIES; i++) submit(&on, &requests[i]);
        finish_all(&on);
        for (const request *r = requests; r < requests + REPLIES; r++) {
            const size_t length = r->count + r->alone.outcome.generated;
            if (length > pages * LS_CHUNK + 1)
                assert_int_equal(r->crowded.outcome.status, LS_ERR_MEMORY);
            else if (length <= (pages - 1) * LS_CHUNK) /* a copy of a shared page takes one more */
                check_same_reply(r);
        }
        close_runner(&on);
    }
}

static void choices_of_one_prompt_run_it_once(void **state) {
    (void)state;
    enum { PROMPT = 300 };
    const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 100, SEQUENCES, 0);
    const int32_t *prompt = random_tokens(PROMPT);
    request requests[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        plain_request(&requests[i], prompt, PROMPT, 5);
        submit(&on, &requests[i]);
    }
    assert_int_equal(ls_scheduler_waiting(on.scheduler), SEQUENCES);
    finish_all(&on);
    for (size_t i = 1; i < SEQUENCES; i++) assert_true(requests[i].crowded.outcome.cached > PROMPT - LS_CHUNK);
    close_runner(&on);
}

static void a_long_prompt_does_not_hold_up_a_reply(void **state) {
    (void)state;
    const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 100, 2, 0);
    request early, late;
    plain_request(&early, random_tokens(3), 3, 8);
    plain_request(&late, random_tokens(300), 300, 1);
    submit(&on, &early);
    ls_scheduler_step(on.scheduler);
    submit(&on, &late);
    while (!early.crowded.endings) ls_scheduler_step(on.scheduler);
    assert_int_equal(late.crowded.endings, 0);
    assert_int_equal(ls_scheduler_running(on.scheduler), 1);
    close_runner(&on);
    assert_int_equal(late.crowded.outcome.finish, LS_FINISH_CANCELLED);
}

static void a_short_prompt_does_not_wait_behind_a_long_one(void **state) {
    (void)state;
    for (size_t sequences = 1; sequences <= 2; sequences++) {
        const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 20, sequences, 0);
        request slow, quick;
        plain_request(&slow, random_tokens(320), 320, 1);
        plain_request(&quick, random_tokens(10), 10, 1);
        submit(&on, &slow);
        ls_scheduler_step(on.scheduler);
        submit(&on, &quick);
        ls_scheduler_step(on.scheduler);
        assert_int_equal(quick.crowded.endings, 1);
        finish_all(&on);
        assert_int_equal(slow.crowded.outcome.generated, 1);
        close_runner(&on);
    }
}

static void a_stream_of_short_prompts_does_not_starve_a_long_one(void **state) {
    (void)state;
    const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 20, SEQUENCES, 0);
    request slow, quick[40];
    plain_request(&slow, random_tokens(200), 200, 1);
    submit(&on, &slow);
    for (size_t i = 0; i < LS_COUNT(quick); i++) {
        plain_request(&quick[i], random_tokens(20), 20, 1);
        submit(&on, &quick[i]);
    }
    while (!slow.crowded.endings) ls_scheduler_step(on.scheduler);
    assert_int_equal(quick[15].crowded.endings, 0);
    close_runner(&on);
}

/* The crowd is one group of choices, or else another client's separate requests. */
static void a_newcomer_does_not_wait_behind_a_crowd(void **state) {
    (void)state;
    for (size_t variant = 0; variant < 4; variant++) {
        const runner on = open_runner("cpu", "shape:tiny-qwen3.5:q4_0", 0, variant % 2 ? 1 : SEQUENCES, 0);
        const int32_t *prompt = random_tokens(4);
        request crowd[3 * SEQUENCES], newcomer;
        for (size_t i = 0; i < LS_COUNT(crowd); i++) {
            plain_request(&crowd[i], prompt, 4, 20);
            crowd[i].options.flags = LS_GENERATE_IGNORE_END | LS_GENERATE_NO_SPECULATION;
            *(variant / 2 ? &crowd[i].options.client : &crowd[i].options.group) = 1;
            submit(&on, &crowd[i]);
        }
        for (size_t step = 0; step < 3; step++) ls_scheduler_step(on.scheduler);
        plain_request(&newcomer, prompt, 1, 1);
        submit(&on, &newcomer);
        ls_scheduler_step(on.scheduler);
        assert_int_equal(newcomer.crowded.endings, 1);
        finish_all(&on);
        for (size_t i = 0; i < LS_COUNT(crowd); i++) {
            assert_int_equal(crowd[i].crowded.outcome.generated, 20);
            assert_int_equal(crowd[i].crowded.digest, crowd[LS_COUNT(crowd) - 1].crowded.digest);
        }
        close_runner(&on);
    }
}

/* The one with another salt neither waits for the first one's pages nor finds them. */
static void only_the_same_salt_shares_a_prefix(void **state) {
    (void)state;
    static const char *const models[] = {"shape:tiny-qwen2:q8_0", "shape:tiny-gemma3:q4_0", "shape:tiny-qwen3.5:q4_0"};
    static const ls_str salts[] = {{"a\0b", 3}, {"a\0c", 3}, {"a", 1}, {NULL, 0}, {"a\0b", 3}};
    for (size_t m = 0; m < LS_COUNT(models); m++) {
        const runner on = open_runner("cpu", models[m], 0, SEQUENCES, 5000);
        const int32_t *prompt = random_tokens(100);
        request r[LS_COUNT(salts)];
        for (size_t round = 0; round < 2; round++) {
            for (size_t i = 0; i < LS_COUNT(r); i++) {
                plain_request(&r[i], prompt, 100, 1);
                r[i].options.cache_salt = salts[i].data;
                r[i].options.cache_salt_length = salts[i].length;
                submit(&on, &r[i]);
            }
            finish_all(&on);
            for (size_t i = 0; i < LS_COUNT(r); i++) assert_int_equal(r[i].crowded.outcome.cached > 0, round || i == 4);
        }
        close_runner(&on);
    }
}

static void a_prompt_in_small_chunks_leaves_a_checkpoint_before_its_end(void **state) {
    (void)state;
    const runner on = open_runner("cpu", "shape:tiny-qwen3.5:q4_0", 3, 1, 5000);
    request r;
    plain_request(&r, random_tokens(100), 100, 2);
    for (size_t round = 0; round < 2; round++) {
        submit(&on, &r);
        finish_all(&on);
    }
    assert_int_equal(r.crowded.outcome.cached, 100 - 16);
    close_runner(&on);
}

/* A device on which a step takes `fixed` seconds, and each token `flat` more, and `slope` for each position before. */
typedef struct {
    double fixed, flat, slope;
} simulated_device;

/* Prefills from one position to another. Returns the longest step, and counts the steps. */
static double simulate(ls_pacer *pacer, simulated_device d, size_t decodes, size_t from, size_t to, size_t *steps) {
    double longest = 0;
    for (*steps = 0; from < to; ++*steps) {
        ls_pacer_begin(pacer, decodes);
        ls_prefill_chunk chunk = {from, to - from, false};
        chunk.count = ls_pacer_fit(pacer, chunk);
        if (chunk.count) ls_pacer_add(pacer, chunk);
        double seconds = d.fixed + d.flat * (double)decodes;
        for (size_t i = 0; i < chunk.count; i++) seconds += d.flat + d.slope * (double)from++;
        ls_pacer_end(pacer, &chunk, chunk.count > 0, seconds);
        longest = LS_MAX(longest, seconds);
    }
    return longest;
}

static void prefill_is_paced_by_time_at_any_depth(void **state) {
    (void)state;
    const simulated_device cpu = {0.015, 0.005, 2e-6}, gpu = {0.0004, 1e-5, 1e-8};
    size_t steps;
    ls_pacer pacer = {.batch = 512, .full_speed = 128};
    assert_true(simulate(&pacer, cpu, 1, 0, 1000, &steps) <= 6 * 0.02);
    assert_in_range(steps, 1, 1000 / 13);
    assert_true(simulate(&pacer, cpu, 1, 30000, 30100, &steps) <= 6 * 0.02); /* after a long cached prefix */
    assert_true(simulate(&pacer, cpu, 32, 0, 1000, &steps) <= 4 * 0.175);
    assert_true(simulate(&pacer, cpu, 1, 0, 1000, &steps) <= 6 * 0.02);
    simulate(&pacer, cpu, 0, 0, 1280, &steps);
    assert_in_range(steps, 1, 10);

    pacer = (ls_pacer){.batch = 2048, .full_speed = 128};
    assert_true(simulate(&pacer, gpu, 1, 0, 100000, &steps) <= 0.06);
    simulate(&pacer, gpu, 32, 0, 2048, &steps);
    assert_in_range(steps, 1, 6);
    simulate(&pacer, gpu, 0, 0, 8192, &steps);
    assert_int_equal(steps, 4);
}

static void a_cleared_cache_holds_no_memory_and_gives_the_same_replies(void **state) {
    (void)state;
    const runner on = open_runner("cpu", "shape:tiny-qwen3.5:q4_0", 0, SEQUENCES, 0);
    request r[SEQUENCES];
    for (size_t i = 0; i < SEQUENCES; i++) {
        plain_request(&r[i], random_tokens(30), 30, 3);
        submit(&on, &r[i]);
    }
    finish_all(&on);
    ls_cache *cache = &on.context->cache;
    const size_t before = cache->budgets[LS_HOST_BUDGET].allocated;
    ls_cache_clear(cache);
    assert_true(before > 0 && cache->budgets[LS_HOST_BUDGET].allocated == 0 && ls_context_cached(on.context) == 0);
    for (size_t i = 0; i < SEQUENCES; i++) {
        r[i].alone = r[i].crowded;
        submit(&on, &r[i]);
    }
    finish_all(&on);
    for (size_t i = 0; i < SEQUENCES; i++) check_same_reply(&r[i]);
    close_runner(&on);
}

static void bad_requests_are_refused_at_once(void **state) {
    (void)state;
    const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0", 0, 1, 0);
    request r[6];
    for (size_t i = 0; i < LS_COUNT(r); i++) plain_request(&r[i], random_tokens(CAPACITY + 1), 4, 4);
    r[0].count = CAPACITY + 1;
    r[1].prompt = (const int32_t[]){1, 2, VOCABULARY, 3};
    r[2].options.biases = &(ls_token_value){VOCABULARY, 1};
    r[2].options.bias_count = 1;
    r[3].options.presence_penalty = NAN;
    r[4].options.top_count = LS_MAX_TOP_TOKENS + 1;
    r[5].options.flags = LS_GENERATE_SCORE_PROMPT;
    static const char *const causes[] = {"331 tokens", "token id 515", "bias 1", "penalty", "top tokens", "on_token"};
    for (size_t i = 0; i < LS_COUNT(r); i++) {
        ls_error err;
        assert_int_not_equal(ls_scheduler_submit(on.scheduler, r[i].prompt, r[i].count, &r[i].options, NULL, &err),
                             LS_OK);
        if (!strstr(err.message, causes[i])) fail_msg("'%s' lacks '%s'", err.message, causes[i]);
    }
    assert_int_equal(ls_scheduler_step(on.scheduler), 0);
    close_runner(&on);
}

static void drafts_grow_while_they_hit_and_stop_when_they_miss(void **state) {
    (void)state;
    int32_t tokens[9 + LS_MAX_DRAFT] = {1, 2, 3, 4, 5, 9, 1, 2, 3};
    ls_ngram_drafter drafter = {0};
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 8, LS_MAX_DRAFT), 0);
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 9, LS_MAX_DRAFT), 3);
    assert_memory_equal(tokens + 9, ((int32_t[]){4, 5, 9}), 3 * sizeof *tokens);
    for (size_t i = 0; i < 5; i++) ls_ngram_learn(&drafter, 3, 3);
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 9, LS_MAX_DRAFT), LS_MAX_DRAFT);
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 9, 2), 2);
    ls_ngram_learn(&drafter, LS_MAX_DRAFT, 0);
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 9, LS_MAX_DRAFT), 0);
    assert_int_equal(ls_ngram_draft(&drafter, tokens, 12, 1), 1); /* six tokens match now */
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(a_crowd_changes_no_reply, "cpu"),
        ON_GPUS(a_crowd_changes_no_reply),
        ON_DEVICE(speculation_changes_no_reply_of_ls_generate, "cpu"),
        ON_GPUS(speculation_changes_no_reply_of_ls_generate),
        TEST(with_memory_short_replies_wait_and_only_one_that_cannot_fit_fails),
        TEST(choices_of_one_prompt_run_it_once),
        TEST(a_long_prompt_does_not_hold_up_a_reply),
        TEST(a_short_prompt_does_not_wait_behind_a_long_one),
        TEST(a_stream_of_short_prompts_does_not_starve_a_long_one),
        TEST(a_newcomer_does_not_wait_behind_a_crowd),
        TEST(only_the_same_salt_shares_a_prefix),
        TEST(a_prompt_in_small_chunks_leaves_a_checkpoint_before_its_end),
        TEST(prefill_is_paced_by_time_at_any_depth),
        TEST(a_cleared_cache_holds_no_memory_and_gives_the_same_replies),
        TEST(bad_requests_are_refused_at_once),
        TEST(drafts_grow_while_they_hit_and_stop_when_they_miss),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
