#include "tokenizer/pattern.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/vocabulary.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

struct ls_pattern {
    pcre2_code *code;
    uint64_t steps_per_byte;
    char source[];
};

struct ls_pattern_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    uint64_t steps_left;
    size_t position; /* at the last step */
};

/* A file's pattern may backtrack exponentially, or read to the end of the text for each short match. So one that is not
 * known to be linear pays a step for each item that it tries and each byte that it moves over. The allowance is for the
 * whole text, and lets each item be tried twice at each byte. */
enum { LONGEST_SOURCE = 4096, BASE_STEPS = 10000, STEPS_PER_BYTE = 64, MOST_HEAP_KIB = 256 << 10 };

/* Unicode's White_Space. PCRE2's own \s also takes U+180E, which left that set in Unicode 6.3. */
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"

static void *allocate(size_t size, void *user) {
    (void)user;
    return ls_realloc(NULL, size, 1);
}

static void release(void *memory, void *user) {
    (void)user;
    ls_free(memory);
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

/* The length of the escape or single byte that the text starts with. */
static size_t item_length(ls_str text) {
    const bool escape = text.data[0] == '\\' && text.length > 1;
    const bool property = escape && is_one_of(text.data[1], "pP");
    const char *brace = property ? memchr(text.data, '}', text.length) : NULL;
    return brace ? (size_t)(brace - text.data) + 1 : (size_t)1 + escape;
}

/* Whether the item that `rest` starts with means the same to both engines. They differ in \w, \h and their like, in
 * anchors, in nested and intersected classes, in most (?flags), in (*VERBS), and in "{1,3}+", which only PCRE2 takes as
 * possessive. */
static bool is_portable(const char *rest, bool in_class) {
    if (rest[0] == '\\' && is_one_of(rest[1], "pP")) return rest[2] == '{';
    if (rest[0] == '\\')
        return is_one_of(rest[1], "dfnrst !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~") || (rest[1] == 'S' && !in_class);
    if (rest[0] == '[') return !in_class && rest[1 + (rest[1] == '^')] != ']';
    if (in_class) return rest[0] != '&' || rest[1] != '&';
    if (rest[0] == '(' && rest[1] == '?') return is_one_of(rest[2], ":=!<>") || (rest[2] == 'i' && rest[3] == ':');
    if (rest[0] == '(') return rest[1] != '*';
    if (rest[0] == '{') return rest[1] != ',';
    if (rest[0] == '}') return rest[1] != '+';
    return !is_one_of(rest[0], "^$");
}

static ls_status refuse(ls_str source, const char *cause, const char *path, ls_error *err) {
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: cannot follow the pre-tokenizer pattern \"%.*s\" (%s); " LS_USE_IDS,
                   path, LS_STR_ARGS(source), cause);
}

/* `source` has a NUL after it, so that is_portable may look ahead. */
static ls_status translate(ls_bytes *out, ls_str source, const char *path, ls_error *err) {
    if (source.length > LONGEST_SOURCE) return refuse(source, "it has more than 4096 bytes", path, err);
    bool in_class = false;
    for (size_t at = 0; at < source.length;) {
        ls_str item = ls_str_slice(source, at, source.length);
        if (!is_portable(item.data, in_class)) return refuse(source, "PCRE2 would read it differently", path, err);
        item.length = item_length(item);
        at += item.length;
        if (ls_str_is(item, "[")) in_class = true;
        if (ls_str_is(item, "]")) in_class = false;
        if (ls_str_is(item, "\\s")) item = ls_str_of(in_class ? WHITE_SPACE : "[" WHITE_SPACE "]");
        if (ls_str_is(item, "\\S")) item = ls_str_of("[^" WHITE_SPACE "]");
        LS_TRY(ls_bytes_append(out, item.data, item.length, err));
    }
    return LS_OK;
}

static ls_status compile(ls_pattern *pattern, ls_str translated, ls_str source, const char *path, ls_error *err) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int failure = PCRE2_ERROR_HEAP_FAILED;
    size_t offset = 0;
    const uint32_t options = PCRE2_UTF | PCRE2_UCP | (pattern->steps_per_byte ? PCRE2_AUTO_CALLOUT : 0);
    if (context)
        pattern->code =
            pcre2_compile((PCRE2_SPTR)translated.data, translated.length, options, &failure, &offset, context);
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    if (!pattern->code) {
        if (failure == PCRE2_ERROR_HEAP_FAILED) return ls_out_of_memory(err);
        PCRE2_UCHAR cause[128];
        pcre2_get_error_message(failure, cause, sizeof cause);
        return refuse(source, (const char *)cause, path, err);
    }

    uint32_t matches_empty = 0;
    pcre2_pattern_info(pattern->code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
    if (matches_empty) return refuse(source, "it can match empty text", path, err);
    pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE); /* where this fails, the interpreter gives the same matches */
    return LS_OK;
}

ls_status ls_pattern_open(const char *source, bool is_linear, const char *path, ls_pattern **out, ls_error *err) {
    *out = NULL;
    ls_pattern *pattern = ls_calloc(1, sizeof *pattern + strlen(source) + 1);
    if (!pattern) return ls_out_of_memory(err);
    memcpy(pattern->source, source, strlen(source) + 1);
    if (!is_linear) pattern->steps_per_byte = STEPS_PER_BYTE + 2 * strlen(source);
    ls_bytes translated = {0};
    ls_status status = translate(&translated, ls_str_of(source), path, err);
    if (status == LS_OK) status = compile(pattern, ls_bytes_str(&translated), ls_str_of(source), path, err);
    ls_free(translated.data);
    if (status == LS_OK)
        *out = pattern;
    else
        ls_pattern_close(pattern);
    return status;
}

void ls_pattern_close(ls_pattern *pattern) {
    if (!pattern) return;
    pcre2_code_free(pattern->code);
    ls_free(pattern);
}

const char *ls_pattern_source(const ls_pattern *pattern) { return pattern->source; }

static int pay_step(pcre2_callout_block *step, void *user) {
    ls_pattern_matcher *matcher = user;
    const size_t from = matcher->position, to = matcher->position = step->current_position;
    const uint64_t cost = 1 + LS_MAX(from, to) - LS_MIN(from, to);
    if (cost > matcher->steps_left) return PCRE2_ERROR_CALLOUT;
    matcher->steps_left -= cost;
    return 0;
}

ls_status ls_pattern_matcher_open(ls_pattern_matcher **out, ls_error *err) {
    *out = NULL;
    ls_pattern_matcher *matcher = ls_calloc(1, sizeof *matcher);
    pcre2_general_context *memory = pcre2_general_context_create(allocate, release, NULL);
    if (matcher && memory) {
        matcher->data = pcre2_match_data_create(1, memory);
        matcher->context = pcre2_match_context_create(memory);
    }
    pcre2_general_context_free(memory);
    if (!matcher || !matcher->data || !matcher->context) {
        ls_pattern_matcher_close(matcher);
        return ls_out_of_memory(err);
    }
    pcre2_set_heap_limit(matcher->context, MOST_HEAP_KIB);
    pcre2_set_match_limit(matcher->context, UINT32_MAX);
    pcre2_set_callout(matcher->context, pay_step, matcher);
    matcher->steps_left = BASE_STEPS;
    *out = matcher;
    return LS_OK;
}

void ls_pattern_matcher_close(ls_pattern_matcher *matcher) {
    if (!matcher) return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    ls_free(matcher);
}

/* PCRE2's own check of the UTF-8 would read the whole text again for each match. */
static int run(const ls_pattern *pattern, ls_pattern_matcher *matcher, ls_str text, size_t from, uint32_t options) {
    return pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.length, from, options | PCRE2_NO_UTF_CHECK,
                       matcher->data, matcher->context);
}

ls_status ls_pattern_find(const ls_pattern *pattern, ls_pattern_matcher *matcher, ls_str text, size_t from,
                          ls_match *match, ls_error *err) {
    if (from == 0) matcher->steps_left += pattern->steps_per_byte * text.length;
    matcher->position = from;
    int result = run(pattern, matcher, text, from, 0);
    /* Only a repeated group fills the JIT's small stack. The interpreter keeps its own on the heap. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = run(pattern, matcher, text, from, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) {
        *match = (ls_match){text.length, text.length};
        return LS_OK;
    }
    if (result == PCRE2_ERROR_NOMEMORY) return ls_out_of_memory(err);
    if (result < 0)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "the pre-tokenizer's pattern takes too much work on this text (PCRE2 error %d); " LS_USE_IDS,
                       result);
    const size_t *ends = pcre2_get_ovector_pointer(matcher->data);
    *match = (ls_match){ends[0], ends[1]};
    return LS_OK;
}
