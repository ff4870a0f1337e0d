#include "chat/formats/harmony.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <lockstep/model.h>
#include <stdio.h>

#define RECIPIENT "to="
#define FUNCTIONS "functions."
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

#define TAG(h, before, after) ((h)->marks ? before "<" LS_TAG_MARK after : before "<" after)

static bool is_marker(const ls_vocabulary *vocabulary, int32_t token, const char *spelling) {
    return ls_vocabulary_kind(vocabulary, token) == LS_TOKEN_CONTROL &&
           ls_str_is(ls_vocabulary_spelling(vocabulary, token), spelling);
}

bool ls_is_harmony(const ls_vocabulary *vocabulary) {
    return ls_vocabulary_find_control(vocabulary, "<|channel|>") != LS_NO_TOKEN &&
           ls_vocabulary_find_control(vocabulary, "<|message|>") != LS_NO_TOKEN;
}

void ls_harmony_start(ls_harmony *h, const ls_vocabulary *vocabulary, const int32_t *prompt, size_t count, bool marks) {
    *h = (ls_harmony){.vocabulary = vocabulary, .marks = marks};
    if (!ls_is_harmony(vocabulary)) return;
    size_t header = count;
    while (header && !is_marker(vocabulary, prompt[header - 1], "<|start|>"))
        if (is_marker(vocabulary, prompt[--header], "<|message|>")) return;
    if (!header) return;
    h->part = LS_HARMONY_NOTHING;
    for (size_t i = header - 1; i < count; i++) ls_harmony_next(h, prompt[i]);
}

/* Closes the part in progress, and opens another. `rest` follows the markup. */
static ls_str enter(ls_harmony *h, ls_harmony_part part, ls_str rest) {
    const bool goes_on = part == h->part && part != LS_HARMONY_CALL;
    const char *closing = h->part == LS_HARMONY_CALL                    ? TAG(h, "}", "/tool_call>")
                          : h->part == LS_HARMONY_REASONING && !goes_on ? TAG(h, "", "/think>")
                                                                        : "";
    const char *gap = h->part == LS_HARMONY_NOTHING || part == LS_HARMONY_NOTHING ? "" : "\n\n";
    const char *opening = part == LS_HARMONY_CALL                    ? TAG(h, "", "tool_call>{\"name\": \"")
                          : part == LS_HARMONY_REASONING && !goes_on ? TAG(h, "", "think>")
                                                                     : "";
    const int length = snprintf(h->text, sizeof h->text, "%s%s%s%.*s%s", closing, gap, opening, (int)rest.length,
                                rest.data, part == LS_HARMONY_CALL ? "\", \"arguments\": " : "");
    h->part = part;
    h->in_header = false;
    h->header[h->header_length = 0] = '\0';
    return (ls_str){h->text, (size_t)length};
}

static ls_str start_message(ls_harmony *h) {
    const char *name = strstr(h->header, RECIPIENT);
    if (!name) return enter(h, strstr(h->header, "analysis") ? LS_HARMONY_REASONING : LS_HARMONY_ANSWER, ls_str_of(""));
    name += strlen(RECIPIENT);
    if (ls_str_starts_with(ls_str_of(name), FUNCTIONS)) name += strlen(FUNCTIONS);
    return enter(h, LS_HARMONY_CALL, (ls_str){name, strspn(name, NAME_LETTERS)});
}

static ls_str own_text(const ls_harmony *h, int32_t token) {
    const ls_str piece = ls_vocabulary_piece(h->vocabulary, token);
    return h->marks && piece.length && memchr(piece.data, *LS_TAG_MARK, piece.length) ? ls_str_of(LS_REPLACEMENT)
                                                                                      : piece;
}

ls_str ls_harmony_next(ls_harmony *h, int32_t token) {
    const ls_vocabulary *v = h->vocabulary;
    const bool is_control = ls_vocabulary_kind(v, token) == LS_TOKEN_CONTROL;
    h->in_header |=
        is_marker(v, token, "<|end|>") || is_marker(v, token, "<|start|>") || is_marker(v, token, "<|channel|>");
    if (!h->in_header) return own_text(h, token);
    if (is_marker(v, token, "<|message|>")) return start_message(h);
    const ls_str piece = is_control ? ls_str_of(" ") : own_text(h, token);
    const size_t taken = LS_MIN(piece.length, sizeof h->header - 1 - h->header_length);
    memcpy(h->header + h->header_length, piece.data, taken);
    h->header[h->header_length += taken] = '\0';
    if (h->header_length < sizeof h->header / 2) return ls_str_of("");
    /* No header is so long. The model has left the format, and what it says is better shown than lost. */
    const size_t spaces = strspn(h->header, " ");
    return enter(h, LS_HARMONY_ANSWER, (ls_str){h->header + spaces, h->header_length - spaces});
}

ls_str ls_harmony_end(ls_harmony *h) { return enter(h, LS_HARMONY_NOTHING, ls_str_of("")); }
