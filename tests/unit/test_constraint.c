/* Replies under a grammar follow it, and are the same alone and in a crowd, with and without speculation, and whether
 * or not their logits are read. */
#include "engine/reply.h"
#include "sampling/grammar/grammar.h"
#include "support/tiny_model.h"

#include <lockstep/scheduler.h>
#include <math.h>

enum { CAPACITY = 200, PROMPT = 20, MOST_TOKENS = 70, REPLIES = 18 };

typedef struct {
    ls_sampling sampling;
    ls_generate_options options;
    char text[8 * MOST_TOKENS];
    size_t length;
    ls_outcome outcome;
} request;

typedef struct {
    ls_model *model;
    ls_tokenizer *tokenizer;
    ls_context *context;
} runner;

static bool hear_text(void *user, const char *text, size_t length) {
    request *r = user;
    assert_true(r->length + length < sizeof r->text);
    memcpy(r->text + r->length, text, length);
    r->length += length;
    return true;
}

static void hear_end(void *user, const ls_outcome *outcome) { ((request *)user)->outcome = *outcome; }

static runner open_runner(const char *device, const char *path) {
    runner on = {.model = open_model(device, path)};
    on.context = open_long_context(on.model, 0, 4, CAPACITY);
    assert_ok(ls_tokenizer_open(path, &on.tokenizer, &err));
    return on;
}

static void close_runner(const runner *on) {
    ls_context_close(on->context);
    ls_tokenizer_close(on->tokenizer);
    ls_model_close(on->model);
}

static ls_grammar *open_grammar(const runner *on, ls_grammar_kind kind, const char *source) {
    ls_grammar *grammar;
    assert_ok(ls_grammar_open(on->tokenizer, kind, source, strlen(source), &grammar, &err));
    return grammar;
}

static request *new_request(const ls_grammar *grammar, size_t seed, float temperature) {
    request *r = memset(check_memory(sizeof *r), 0, sizeof *r);
    ls_sampling_init(&r->sampling);
    r->sampling.seed = seed;
    r->sampling.temperature = temperature;
    ls_generate_options_init(&r->options);
    r->options.sampling = &r->sampling;
    r->options.grammar = grammar;
    r->options.max_tokens = MOST_TOKENS;
    r->options.on_text = hear_text;
    r->options.on_done = hear_end;
    r->options.user = r;
    return r;
}

static ls_status generate(const runner *on, const int32_t *prompt, request *r) {
    ls_context_truncate(on->context, 0, 0);
    return ls_generate(on->context, on->tokenizer, prompt, PROMPT, &r->options, NULL, NULL, NULL);
}

/* As on a GPU. Returns how many of its steps gave no token. */
static size_t generate_sparing_logits(const runner *on, const int32_t *prompt, request *r) {
    ls_reply reply;
    ls_context_truncate(on->context, 0, 0);
    assert_ok(ls_reply_start(&reply, on->context, on->tokenizer, prompt, PROMPT, &r->options, true, &err));
    reply.sampler.spares_logits = true;
    size_t idle = 0;
    while (!reply.ended) {
        const size_t before = reply.outcome.generated;
        ls_reply_draft(&reply, LS_MAX_DRAFT);
        assert_int_equal(ls_reply_run(&reply, SIZE_MAX, true), LS_OK);
        idle += reply.outcome.generated == before;
    }
    ls_reply_release(&reply);
    return idle;
}

static void assert_same(const request *a, const request *b) {
    assert_int_equal(b->outcome.status, LS_OK);
    assert_int_equal(a->outcome.finish, b->outcome.finish);
    assert_int_equal(a->length, b->length);
    assert_memory_equal(a->text, b->text, sizeof a->text);
}

static void assert_follows(const request *r) {
    ls_matcher *matcher;
    assert_ok(ls_matcher_open(r->options.grammar, &matcher, &err));
    int32_t *tokens;
    size_t count;
    const ls_tokenizer *tokenizer = r->options.grammar->tokenizer;
    assert_ok(ls_tokenizer_encode(tokenizer, r->text, r->length, 0, &tokens, &count, &err));
    for (size_t i = 0; i < count; i++) assert_ok(ls_matcher_accept(matcher, tokens[i], &err));
    assert_true(r->outcome.finish != LS_FINISH_END || ls_parser_step(&matcher->parser, LS_END));
    ls_free(tokens);
    ls_matcher_close(matcher);
}

static void nothing_but_the_grammar_changes_a_reply(void **state) {
    static const char *const models[] = {"shape:tiny-gemma3:q4_0", "shape:tiny-qwen3.5:q4_0"};
    check_device(*state);
    size_t idle = 0, accepted = 0, ended = 0;
    for (size_t model = 0; model < LS_COUNT(models); model++) {
        const runner on = open_runner(*state, models[model]);
        ls_grammar *grammars[] = {
            open_grammar(&on, LS_GRAMMAR_JSON_SCHEMA,
                         "{\"type\": \"array\", \"items\": {\"enum\": [\"a b\", 12]}, \"minItems\": 6}"),
            open_grammar(&on, LS_GRAMMAR_REGEX, "[^]*"), open_grammar(&on, LS_GRAMMAR_REGEX, "([^;]{9};)+")};
        const int32_t *prompt = random_tokens(PROMPT + REPLIES);
        request *alone[REPLIES], *crowded[REPLIES];
        for (size_t i = 0; i < REPLIES; i++) {
            const float temperature = i % 2 ? 0 : 0.7F;
            alone[i] = new_request(grammars[i % 3], i, temperature);
            crowded[i] = new_request(grammars[i % 3], i, temperature);
            alone[i]->options.flags = LS_GENERATE_NO_SPECULATION;
            assert_int_equal(generate(&on, prompt + i, alone[i]), LS_OK);
            assert_follows(alone[i]);
            ended += alone[i]->outcome.finish == LS_FINISH_END;
            request *spared = new_request(grammars[i % 3], i, temperature);
            idle += generate_sparing_logits(&on, prompt + i, spared);
            assert_same(alone[i], spared);
        }
        ls_scheduler *scheduler;
        assert_ok(ls_scheduler_open(on.context, on.tokenizer, &scheduler, &err));
        for (size_t i = 0; i < REPLIES; i++) {
            crowded[i]->options.client = i / 7;
            assert_ok(ls_scheduler_submit(scheduler, prompt + i, PROMPT, &crowded[i]->options, NULL, &err));
            for (size_t steps = check_random() % 30; steps; steps--) ls_scheduler_step(scheduler);
        }
        while (ls_scheduler_step(scheduler)) continue;
        ls_scheduler_close(scheduler);
        for (size_t i = 0; i < REPLIES; i++) {
            assert_same(alone[i], crowded[i]);
            accepted += crowded[i]->outcome.accepted;
        }
        for (size_t i = 0; i < LS_COUNT(grammars); i++) ls_grammar_close(grammars[i]);
        close_runner(&on);
    }
    assert_true(idle && accepted && ended);
}

/* The biases leave three letters, equally likely at this temperature. If the second sample reused the first's random
 * number, b would come two times in three. */
static void the_allowed_tokens_keep_their_odds(void **state) {
    (void)state;
    enum { SAMPLES = 600 };
    const runner on = open_runner("cpu", "shape:tiny-qwen2:q8_0");
    ls_grammar *grammar = open_grammar(&on, LS_GRAMMAR_CHOICE, "[\"b\", \"c\"]");
    ls_token_value biases[VOCABULARY];
    for (int32_t i = 0; i < VOCABULARY; i++) biases[i] = (ls_token_value){i, i >= 'a' && i <= 'c' ? 0 : -INFINITY};
    const int32_t *prompt = random_tokens(PROMPT);
    request *r = new_request(grammar, 0, 1e6F);
    r->options.biases = biases;
    r->options.bias_count = VOCABULARY;
    r->options.max_tokens = 1;
    size_t count = 0;
    for (; r->sampling.seed < SAMPLES; r->sampling.seed++, r->length = 0) {
        assert_int_equal(generate(&on, prompt, r), LS_OK);
        count += *r->text == 'b';
    }
    assert_in_range(count, SAMPLES * 44 / 100, SAMPLES * 56 / 100);

    biases['b'].value = biases['c'].value = -INFINITY;
    assert_int_equal(generate(&on, prompt, r), LS_ERR_ARGUMENT);
    const runner other = open_runner("cpu", "shape:tiny-qwen2:q8_0");
    assert_int_equal(generate(&other, prompt, new_request(grammar, 0, 0)), LS_ERR_ARGUMENT);
    ls_grammar_close(grammar);
    close_runner(&other);
    close_runner(&on);
}

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {ON_DEVICE(nothing_but_the_grammar_changes_a_reply, "cpu"),
                                       ON_GPUS(nothing_but_the_grammar_changes_a_reply),
                                       TEST(the_allowed_tokens_keep_their_odds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
