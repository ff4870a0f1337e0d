#include "engine/stream.h"

#include "base/memory.h"
#include "support/tiny_tokenizer.h"

#include <string.h>

#define FFFD "\xEF\xBF\xBD"
#define LLAMA TINY_EMOJI

typedef struct {
    ls_generate_options options;
    ls_stream stream;
    char text[4096];
    size_t length, pieces, cancel_at;
} reader;

static bool collect(void *user, const char *text, size_t length) {
    reader *r = user;
    assert_true(length > 0 && r->length + length < sizeof r->text);
    assert_int_equal(ls_utf8_valid_length(text, length), length);
    memcpy(r->text + r->length, text, length);
    r->length += length;
    return ++r->pieces != r->cancel_at;
}

static void start(reader *r, const char *const *stops, size_t count) {
    *r = (reader){.options = {.stops = stops, .stop_count = count, .on_text = collect, .user = r}};
    assert_int_equal(ls_stream_start(&r->stream, &r->options, NULL), LS_OK);
}

static void push(reader *r, const char *bytes, const char *text_so_far) {
    ls_stream_push(&r->stream, ls_str_of(bytes));
    assert_string_equal(r->text, text_so_far);
}

static void finish(reader *r, const char *text, ls_stream_state state) {
    ls_stream_finish(&r->stream, false);
    assert_string_equal(r->text, text);
    assert_int_equal(r->stream.state, state);
    ls_stream_release(&r->stream);
}

/* Streams the bytes in tokens of every size. */
static void check(const char *bytes, const char *const *stops, size_t count, const char *text, ls_stream_state state) {
    const size_t length = strlen(bytes);
    for (size_t size = 1; size <= length; size++) {
        reader r;
        start(&r, stops, count);
        for (size_t at = 0; at < length; at += size)
            ls_stream_push(&r.stream, (ls_str){bytes + at, LS_MIN(size, length - at)});
        finish(&r, text, state);
    }
}

static void holds_back_a_split_character(void **state) {
    (void)state;
    reader r;
    start(&r, NULL, 0);
    push(&r, "a\xF0\x9F", "a");
    push(&r, "\xA6", "a");
    push(&r, "", "a");
    push(&r, "\x99!", "a" LLAMA "!");
    finish(&r, "a" LLAMA "!", LS_STREAM_OPEN);
}

static void joins_the_byte_tokens_of_sentencepiece(void **state) {
    (void)state;
    static const char *const so_far[] = {" a", " a", " a", " a", " a" LLAMA, " a" LLAMA "b"};
    ls_tokenizer *tokenizer = tokenizer_open(tiny_sentencepiece_folder("{}"));
    int32_t *tokens;
    size_t count, length;
    assert_int_equal(ls_tokenizer_encode(tokenizer, "a" LLAMA "b", strlen("a" LLAMA "b"), 0, &tokens, &count, NULL),
                     LS_OK);
    assert_int_equal(count, LS_COUNT(so_far));
    reader r;
    start(&r, NULL, 0);
    for (size_t i = 0; i < LS_COUNT(so_far); i++) {
        const char *piece = ls_tokenizer_piece(tokenizer, tokens[i], &length);
        ls_stream_push(&r.stream, (ls_str){piece, length});
        assert_string_equal(r.text, so_far[i]);
    }
    finish(&r, " a" LLAMA "b", LS_STREAM_OPEN);
    ls_free(tokens);
    ls_tokenizer_close(tokenizer);
}

static void drops_only_a_first_space(void **state) {
    (void)state;
    static const char *const cases[][2] = {{" a b", "a b"}, {"  a", " a"}, {"a b", "a b"}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        reader r;
        start(&r, NULL, 0);
        r.stream.drops_space = true;
        push(&r, "", "");
        push(&r, cases[i][0], cases[i][1]);
        finish(&r, cases[i][1], LS_STREAM_OPEN);
    }
}

static void replaces_invalid_bytes(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"x\x80y\xFF", "x" FFFD "y" FFFD},
        {"\xF0\x9F\xA6x", FFFD "x"},                        /* broken off */
        {"\xE2\x82" LLAMA, FFFD LLAMA},                     /* by the start of another */
        {"x\xF0\x9F", "x" FFFD},                            /* by the end */
        {"\xC0\xAF\xE0\x9F\x80", FFFD FFFD FFFD FFFD FFFD}, /* overlong */
        {"\xF0\x8F", FFFD FFFD},
        {"\xED\xA0\x80", FFFD FFFD FFFD}, /* a surrogate */
        {"\xF4\x90", FFFD FFFD},          /* past U+10FFFF */
        {"\xED\x9F\xBF\xF4\x8F\xBF\xBF", "\xED\x9F\xBF\xF4\x8F\xBF\xBF"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) check(cases[i][0], NULL, 0, cases[i][1], LS_STREAM_OPEN);
}

static void holds_back_a_stop_until_it_is_decided(void **state) {
    (void)state;
    const char *const stops[] = {"DEFGHIJ"};
    reader r;
    start(&r, stops, 1);
    push(&r, "ABCDEF", "ABC");
    push(&r, "GHI", "ABC");
    push(&r, "xDEF", "ABCDEFGHIx");
    push(&r, "GHIJK", "ABCDEFGHIx");
    push(&r, "more", "ABCDEFGHIx");
    finish(&r, "ABCDEFGHIx", LS_STREAM_STOPPED);
}

static void finds_stops_however_the_tokens_fall(void **state) {
    (void)state;
    const char *const stops[] = {"aab", "wxyz", "xy", "!", "?!", LLAMA};
    check("aaaab", stops, LS_COUNT(stops), "aa", LS_STREAM_STOPPED);
    check("aab", stops, LS_COUNT(stops), "", LS_STREAM_STOPPED);
    check("wxyz", stops, LS_COUNT(stops), "w", LS_STREAM_STOPPED);
    check("so?!", stops, LS_COUNT(stops), "so", LS_STREAM_STOPPED);
    check("\xF0\x9F\xA6\x98" LLAMA "x", stops, LS_COUNT(stops), "\xF0\x9F\xA6\x98", LS_STREAM_STOPPED);
    check("baa", stops, LS_COUNT(stops), "baa", LS_STREAM_OPEN);
}

static void takes_long_tokens_and_long_stops(void **state) {
    (void)state;
    enum { LEAD = 600, STOP = 300 };
    char bytes[LEAD + STOP + 1] = {0}, lead[LEAD + 1] = {0};
    memset(bytes, 'a', LEAD + STOP - 1);
    bytes[LEAD + STOP - 1] = 'b';
    memset(lead, 'a', LEAD);
    const char *const stops[] = {bytes + LEAD};
    check(bytes, stops, 1, lead, LS_STREAM_STOPPED);
}

static void is_silent_once_cancelled(void **state) {
    (void)state;
    const char *const stops[] = {"bc"};
    reader r;
    start(&r, stops, 1);
    r.cancel_at = 1;
    push(&r, "ab", "a");
    push(&r, "x\xF0", "a");
    finish(&r, "a", LS_STREAM_CANCELLED);
}

static void refuses_stops_that_cannot_match(void **state) {
    (void)state;
    const char *const refused[] = {"", NULL, "\xF0\x9F"};
    for (size_t i = 0; i < LS_COUNT(refused); i++) {
        const char *const stops[] = {"fine", refused[i]};
        const ls_generate_options options = {.stops = stops, .stop_count = LS_COUNT(stops)};
        ls_stream stream;
        ls_error err;
        assert_int_equal(ls_stream_start(&stream, &options, &err), LS_ERR_ARGUMENT);
        assert_non_null(strstr(err.message, "stop string 2"));
        ls_stream_release(&stream);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(holds_back_a_split_character),
        cmocka_unit_test(replaces_invalid_bytes),
        cmocka_unit_test(holds_back_a_stop_until_it_is_decided),
        cmocka_unit_test(finds_stops_however_the_tokens_fall),
        cmocka_unit_test(takes_long_tokens_and_long_stops),
        cmocka_unit_test(is_silent_once_cancelled),
        cmocka_unit_test(refuses_stops_that_cannot_match),
        model_file_test(joins_the_byte_tokens_of_sentencepiece),
        cmocka_unit_test(drops_only_a_first_space),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
