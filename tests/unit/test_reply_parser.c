/* What holds of any reply. tests/cli/test_serve_tools.py and test_harmony.py say how particular ones are parsed. */
#include "base/memory.h"
#include "engine/stream.h"
#include "support/check.h"
#include "support/scarce_memory.h"

#include <stdio.h>

enum { ROOM = 4096, MOST_PIECES = 14, REPLIES = 20000 };

#define TOOLS                                                                                                          \
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": {\"type\": \"array\"}, \"c\": "        \
    "{\"type\": [\"string\", \"null\"]}}}}}]"
#define BARE_CALL "{\"name\": \"f\", \"parameters\": {\"a\": [1]}}"
#define CALL "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": [1]}}</tool_call>"
#define ELEMENTS "<function=f><parameter=a>[1]</parameter><parameter=b>x</parameter></function>"

typedef struct {
    char text[ROOM], events[ROOM]; /* the second has a line for each run of one kind */
    char words[ROOM];              /* of the answer and the reasoning */
    char streamed[ROOM];           /* of the arguments of the call in progress */
    int last_kind;
    size_t calls, streamed_calls;
} reader;

static bool on_text(void *user, const char *text, size_t length) {
    return strncat(((reader *)user)->text, text, length);
}

static bool on_event(void *user, const ls_event *e) {
    reader *r = user;
    if ((int)e->kind != r->last_kind || e->kind == LS_EVENT_CALL)
        snprintf(r->events + strlen(r->events), ROOM / 2, "\n%d %s:", e->kind, e->name ? e->name : "");
    strncat(r->events, e->text, e->length);
    const size_t streamed = strlen(r->streamed);
    if (e->kind == LS_EVENT_CALL && streamed) { /* its pieces were a start of it */
        assert_true(streamed < e->length);
        assert_memory_equal(r->streamed, e->text, streamed);
        r->streamed_calls++;
    }
    if (e->kind == LS_EVENT_ARGUMENTS)
        strncat(r->streamed, e->text, e->length);
    else
        *r->streamed = '\0';
    if (!e->name) strncat(r->words, e->text, e->length);
    r->last_kind = (int)e->kind;
    r->calls += e->kind == LS_EVENT_CALL;
    return true;
}

static ls_vocabulary harmony, plain, llama, gemma, mistral, phi;

static int make_vocabularies(void **state) {
    (void)state;
    static const char *const markers[] = {"<|start|>", "<|channel|>", "<|message|>"};
    ls_vocabulary *const both[] = {&harmony, &plain};
    for (size_t v = 0; v < LS_COUNT(both); v++) {
        assert_ok(ls_vocabulary_grow(both[v], LS_COUNT(markers), &err));
        for (size_t i = 0; i < (v ? 1 : LS_COUNT(markers)); i++)
            assert_ok(ls_vocabulary_set(both[v], i, ls_str_of(markers[i]), LS_TOKEN_CONTROL, &err));
    }
    assert_ok(ls_vocabulary_grow(&llama, 1, &err));
    assert_ok(ls_vocabulary_set(&llama, 0, ls_str_of("<|end_header_id|>"), LS_TOKEN_CONTROL, &err));
    ls_vocabulary *const marked[] = {&gemma, &mistral, &phi};
    static const char *const calls[] = {"<|tool_call>", "[TOOL_CALLS]", "<|tool_call|>"};
    for (size_t v = 0; v < LS_COUNT(marked); v++) {
        assert_ok(ls_vocabulary_grow(marked[v], 1, &err));
        assert_ok(ls_vocabulary_set(marked[v], 0, ls_str_of(calls[v]), LS_TOKEN_CONTROL, &err));
    }
    return 0;
}

static int release_vocabularies(void **state) {
    (void)state;
    ls_vocabulary_release(&harmony);
    ls_vocabulary_release(&plain);
    ls_vocabulary_release(&llama);
    ls_vocabulary_release(&gemma);
    ls_vocabulary_release(&mistral);
    ls_vocabulary_release(&phi);
    return 0;
}

/* Sends text in tokens of up to `size` bytes. What is between <| and |> is a control token, as is what is between two
 * `. */
static ls_status parse(reader *r, const ls_vocabulary *v, const char *text, size_t size, size_t flags, bool cut) {
    *r = (reader){.last_kind = -1};
    const ls_generate_options options = {
        .on_text = on_text, .on_event = on_event, .user = r, .tools = TOOLS, .flags = flags};
    ls_stream stream;
    ls_status status = ls_stream_start(&stream, &options, NULL);
    if (status == LS_OK) status = ls_stream_parse(&stream, v, &(int32_t){0}, 1, NULL);
    const char *const end = text + strlen(text);
    for (size_t length; text < end && status == LS_OK; text += length) {
        const char *marker = strstr(text, "<|"), *tick = strchr(text, '`');
        if (tick == text) {
            length = strcspn(text + 1, "`") + 2;
            status = ls_stream_control(&stream, (ls_str){text + 1, length - 2});
            continue;
        }
        if (tick && (!marker || tick < marker)) marker = tick;
        length = marker == text ? (size_t)(strstr(text, "|>") + 2 - text)
                                : LS_MIN(size, (size_t)((marker ? marker : end) - text));
        status = (marker == text ? ls_stream_control : ls_stream_push)(&stream, (ls_str){text, length});
    }
    if (status == LS_OK) status = ls_stream_finish(&stream, cut);
    ls_stream_release(&stream);
    return status;
}

static void join_at_random(char *text, const char *const *pieces, size_t count, uint64_t seed) {
    for (uint64_t i = 1; i <= ls_random(seed, 0) % MOST_PIECES; i++)
        snprintf(text + strlen(text), ROOM / 2, "%s", pieces[ls_random(seed, i) % count]);
}

static size_t count_of(const char *text, char letter) {
    size_t count = 0;
    for (; *text; text++) count += *text == letter;
    return count;
}

/* No tag or header has a Z, so each must reach an event. Streaming the calls adds events, and changes no other. */
static void check_random_replies(const ls_vocabulary *v, const char *const *pieces, size_t count) {
    static reader whole, cut_up, streamed;
    size_t calls = 0;
    for (uint64_t seed = 0; seed < REPLIES; seed += check_case_step) {
        char text[ROOM] = "";
        join_at_random(text, pieces, count, seed);
        assert_int_equal(parse(&whole, v, text, ROOM, 0, seed % 2), LS_OK);
        assert_int_equal(parse(&cut_up, v, text, 1 + seed % 5, 0, seed % 2), LS_OK);
        if (strcmp(whole.events, cut_up.events) != 0 || strcmp(whole.text, cut_up.text) != 0 ||
            count_of(whole.events, 'Z') != count_of(text, 'Z') ||
            (v != &harmony && !strstr(text, "<|") && !strchr(text, '`') && strcmp(whole.text, text) != 0))
            fail_msg("%s\ngives%s\nand%s", text, whole.events, cut_up.events);
        assert_int_equal(parse(&streamed, v, text, ROOM, LS_GENERATE_STREAM_CALLS, seed % 2), LS_OK);
        assert_int_equal(parse(&cut_up, v, text, 1 + seed % 5, LS_GENERATE_STREAM_CALLS, seed % 2), LS_OK);
        if (strcmp(streamed.events, cut_up.events) != 0 || strcmp(streamed.words, whole.words) != 0 ||
            streamed.calls != whole.calls)
            fail_msg("%s\nstreams as%s\nand%s", text, streamed.events, cut_up.events);
        calls += streamed.streamed_calls;
    }
    assert_true(calls > 0);
}

static void tags_lose_nothing_however_the_tokens_fall(void **state) {
    (void)state;
    static const char *const pieces[] = {"<think>",
                                         "</think>",
                                         "<tool_call>",
                                         "</tool_call>",
                                         CALL,
                                         ELEMENTS,
                                         "{\"name\": \"Z\"}",
                                         "<function=f>",
                                         "</function>",
                                         "<parameter=a>",
                                         "</parameter>",
                                         "{",
                                         "\"",
                                         "\\",
                                         "<",
                                         "Z",
                                         "\xC3\xA9",
                                         "\n",
                                         "                                        "};
    check_random_replies(&plain, pieces, LS_COUNT(pieces));
}

static void elements_stream_a_start_of_their_call(void **state) {
    (void)state;
    static const char *const pieces[] = {"<tool_call>\n<function=f>\n<parameter=b>\n",
                                         "<tool_call><function=f><parameter=c>",
                                         "\n</parameter>\n<parameter=a>\n",
                                         "</parameter><parameter=c>",
                                         "\n</parameter>\n</function>\n</tool_call>",
                                         "</parameter></function></tool_call>",
                                         "<parameter=a>",
                                         "</parameter>",
                                         "None",
                                         "[1]",
                                         "Z\"\\",
                                         "\n",
                                         " "};
    check_random_replies(&plain, pieces, LS_COUNT(pieces));
}

static void llama_loses_nothing_however_the_tokens_fall(void **state) {
    (void)state;
    static const char *const pieces[] = {BARE_CALL,
                                         "<|python_tag|>",
                                         "{\"name\": \"f\", \"parameters\": ",
                                         "{\"name\": \"Z\"}",
                                         "{\"Z\": \"}\\\"\"}",
                                         CALL,
                                         "}",
                                         "Z",
                                         ";",
                                         "\n",
                                         "                                        "};
    check_random_replies(&llama, pieces, LS_COUNT(pieces));
}

static void harmony_loses_nothing_however_the_tokens_fall(void **state) {
    (void)state;
    static const char *const pieces[] = {"<|start|>assistant ",
                                         "<|channel|>final<|message|>",
                                         "<|channel|>analysis<|message|>",
                                         "<|channel|>commentary to=functions.f <|constrain|>json<|message|>",
                                         "<|channel|>final ",
                                         "<|end|>",
                                         "{\"Z\": 1}",
                                         "Z",
                                         "\xC3\xA9",
                                         "\n"};
    check_random_replies(&harmony, pieces, LS_COUNT(pieces));
}

#define Q "`<|\"|>`"
#define GEMMA_CALL(text) "`<|tool_call>`call:f" text "`<tool_call|>`"

static void marked_formats_lose_nothing_however_the_tokens_fall(void **state) {
    (void)state;
    static const char *const of_gemma[] = {"`<|channel>`",
                                           "thought\n",
                                           "`<channel|>`",
                                           "`<|tool_call>`call:f{",
                                           "}`<tool_call|>`",
                                           GEMMA_CALL("{a:[1],c:" Q "Z<\"" Q "}"),
                                           ("c:" Q),
                                           Q,
                                           "Z:\"\\n\"",
                                           ",",
                                           "Z",
                                           "\xC3\xA9",
                                           "\n",
                                           CALL};
    static const char *const of_mistral[] = {"`[THINK]`",
                                             "`[/THINK]`",
                                             "`[TOOL_CALLS]`",
                                             "`[TOOL_CALLS]`f`[ARGS]`",
                                             "{\"Z\": 1}",
                                             "`[TOOL_CALLS]`[{\"name\": \"f\", \"arguments\": {\"Z\": 1}}",
                                             "]",
                                             "Z",
                                             "\n",
                                             CALL};
    check_random_replies(&gemma, of_gemma, LS_COUNT(of_gemma));
    check_random_replies(&mistral, of_mistral, LS_COUNT(of_mistral));
}

static void marked_formats_become_tags_and_json(void **state) {
    (void)state;
#define TAGGED(arguments) "<tool_call>{\"name\": \"f\", \"arguments\": " arguments "}</tool_call>"
#define LISTED "{\"name\": \"f\", \"arguments\": {\"a\": 1}}"
    static const struct {
        const ls_vocabulary *vocabulary;
        const char *reply, *text, *words;
        size_t calls;
    } cases[] = {
        {&gemma, "`<|channel>`thought\nHm.\n`<channel|>`Yes", "<think>\nHm.\n</think>Yes", "Hm.Yes", 0},
        {&gemma, GEMMA_CALL("{a:[1.50,true,{b c:None}],c:" Q "a:\"{\n" Q "}") GEMMA_CALL("{}"),
         TAGGED("{\"a\": [1.50, true, {\"b c\": null}], \"c\": \"a:\\\"{\\n\"}") TAGGED("{}"), "", 2},
        {&gemma, GEMMA_CALL("{\"a\":\"x, }\\\"\"}"), TAGGED("{\"a\": \"x, }\\\"\"}"), "", 1},
        {&gemma, GEMMA_CALL("{a:no}"), "call:f{a:no}", "call:f{a:no}", 0},
        {&mistral,
         "`[THINK]`Hm.`[/THINK]`So`[TOOL_CALLS]`f`[CALL_ID]`123456789`[ARGS]`{\"a\": 1}`[TOOL_CALLS]`f`[ARGS]`{} Done",
         "<think>Hm.</think>So" TAGGED("{\"a\": 1}") TAGGED("{}") "Done", "Hm.So\n\nDone", 2},
        {&mistral, "`[TOOL_CALLS]` [" LISTED ", " LISTED "]", TAGGED("{\"a\": 1}") TAGGED("{\"a\": 1}"), "", 2},
        {&phi, "<|tool_call|>[" LISTED "]<|/tool_call|>" CALL, TAGGED("{\"a\": 1}") CALL, "", 2},
    };
    static reader r;
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        assert_int_equal(parse(&r, cases[i].vocabulary, cases[i].reply, 2, LS_GENERATE_STREAM_CALLS, false), LS_OK);
        assert_string_equal(r.text, cases[i].text);
        assert_string_equal(r.words, cases[i].words);
        assert_int_equal(r.calls, cases[i].calls);
        assert_int_equal(r.streamed_calls > 0, r.calls > 0);
    }
}

static void harmony_becomes_tags_for_on_text(void **state) {
    (void)state;
    static const char text[] = "<|channel|>analysis<|message|>Hm<|end|><|channel|>commentary<|message|><" LS_TAG_MARK
                               "<|end|> to=functions.f<|message|>{}";
    reader r;
    assert_int_equal(parse(&r, &harmony, text, ROOM, 0, false), LS_OK);
    assert_string_equal(r.text,
                        "<think>Hm</think>\n\n<\036\n\n<tool_call>{\"name\": \"f\", \"arguments\": {}}</tool_call>");
    assert_int_equal(parse(&r, &harmony, text, ROOM, LS_GENERATE_MARK_TAGS, false), LS_OK);
    assert_string_equal(r.text, "<\036think>Hm<\036/think>\n\n<" LS_REPLACEMENT
                                "\n\n<\036tool_call>{\"name\": \"f\", \"arguments\": {}}<\036/tool_call>");
}

static void harmony_drops_the_role_that_follows_the_prompts_start(void **state) {
    (void)state;
    reader r;
    assert_int_equal(parse(&r, &harmony, "assistantHello there", 3, 0, false), LS_OK);
    assert_string_equal(r.words, "Hello there");
}

static void a_failed_allocation_is_no_wrong_reply(void **state) {
    (void)state;
    if (!HAS_SCARCE_MEMORY) skip();
    static const char *const texts[] = {"<think>Hm</think>Yes" CALL "<tool_call>" ELEMENTS,
                                        " to=functions.f<|message|>{\"a\": [1]}<|end|><|channel|>final<|message|>Yes",
                                        BARE_CALL "; " BARE_CALL};
    const ls_vocabulary *const vocabularies[] = {&plain, &harmony, &llama};
    static reader want, got;
    for (size_t i = 0; i < LS_COUNT(texts); i++) {
        assert_int_equal(parse(&want, vocabularies[i], texts[i], 3, LS_GENERATE_STREAM_CALLS, false), LS_OK);
        assert_int_equal(want.streamed_calls, 2 - i % 2);
        bool reached = true;
        for (long request = 1; reached; request++) {
            const long blocks = scarce.blocks;
            scarce_begin(request, request);
            const ls_status status = parse(&got, vocabularies[i], texts[i], 3, LS_GENERATE_STREAM_CALLS, false);
            reached = scarce_end();
            assert_int_equal(scarce.blocks, blocks);
            assert_true(status == LS_OK || status == LS_ERR_MEMORY);
            assert_memory_equal(got.events, want.events, strlen(status == LS_OK ? want.events : got.events));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tags_lose_nothing_however_the_tokens_fall),
        cmocka_unit_test(elements_stream_a_start_of_their_call),
        cmocka_unit_test(llama_loses_nothing_however_the_tokens_fall),
        cmocka_unit_test(harmony_loses_nothing_however_the_tokens_fall),
        cmocka_unit_test(marked_formats_lose_nothing_however_the_tokens_fall),
        cmocka_unit_test(marked_formats_become_tags_and_json),
        cmocka_unit_test(harmony_becomes_tags_for_on_text),
        cmocka_unit_test(harmony_drops_the_role_that_follows_the_prompts_start),
        cmocka_unit_test(a_failed_allocation_is_no_wrong_reply),
    };
    return cmocka_run_group_tests(tests, make_vocabularies, release_vocabularies);
}
