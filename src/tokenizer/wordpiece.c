#include "tokenizer/wordpiece.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

enum { MARK_BYTES = sizeof LS_CONTINUATION - 1 };

static bool has_more_characters(ls_str word, size_t limit) {
    size_t count = 0;
    for (size_t i = 0; i < word.length && count <= limit; i++) count += !ls_utf8_continues(word.data[i]);
    return count > limit;
}

/* The longest token that `text` starts with, of more than `least` bytes, and its length. */
static int32_t longest_token(const ls_vocabulary *vocabulary, ls_str text, size_t least, size_t *length) {
    for (*length = LS_MIN(text.length, vocabulary->longest); *length > least; --*length) {
        if (*length < text.length && ls_utf8_continues(text.data[*length])) continue;
        const int32_t id = ls_vocabulary_find(vocabulary, ls_str_slice(text, 0, *length));
        if (ls_vocabulary_is_text(vocabulary, id)) return id;
    }
    return LS_NO_TOKEN;
}

ls_status ls_wordpiece_encode(const ls_wordpiece *wordpiece, ls_str word, ls_encoding *encoding, ls_error *err) {
    if (has_more_characters(word, wordpiece->most_characters))
        return ls_encoding_append(encoding, wordpiece->unknown, err);
    char room[MARK_BYTES + LS_MOST_WORD_CHARACTERS * LS_UTF8_MAX], *copy = room + MARK_BYTES;
    memcpy(copy, word.data, word.length);
    int32_t ids[LS_MOST_WORD_CHARACTERS];
    size_t count = 0;
    for (size_t at = 0, length; at < word.length; count++) {
        const size_t mark = at ? MARK_BYTES : 0; /* which overwrites what has been taken */
        memcpy(copy + at - mark, LS_CONTINUATION, mark);
        const ls_str rest = {copy + at - mark, mark + word.length - at};
        ids[count] = longest_token(wordpiece->vocabulary, rest, mark, &length);
        if (ids[count] == LS_NO_TOKEN) return ls_encoding_append(encoding, wordpiece->unknown, err);
        at += length - mark;
    }
    LS_TRY(ls_encoding_check(encoding, count, err));
    return ls_bytes_append(encoding->ids, ids, count * sizeof *ids, err);
}
