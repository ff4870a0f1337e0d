#include "tokenizer/added_tokens.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "tokenizer/characters.h"

#include <stdlib.h>

/* ---- The list ---- */

/* A spelling that is not whole characters is left out: matching it would cut the input inside a character. */
static bool belongs(const ls_vocabulary *vocabulary, int32_t id, bool normalized) {
    const ls_token *token = &vocabulary->tokens[id];
    if (!ls_vocabulary_is_added(vocabulary, id) || token->normalized != normalized) return false;
    const ls_str spelling = ls_vocabulary_spelling(vocabulary, id);
    return spelling.length && ls_utf8_valid_length(spelling.data, spelling.length) == spelling.length;
}

/* Leaves the contents' addresses unset, since `text` may move. */
static ls_status collect(ls_added_tokens *added, const ls_normalizer *normalizer, ls_normalizing *memory,
                         ls_error *err) {
    const ls_vocabulary *vocabulary = added->vocabulary;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        if (!belongs(vocabulary, id, normalizer != NULL)) continue;
        ls_segment content = {ls_vocabulary_spelling(vocabulary, id), NULL};
        if (normalizer) LS_TRY(ls_normalize(normalizer, memory, &content, err));
        if (!content.text.length) continue;
        LS_TRY(ls_bytes_append(&added->text, content.text.data, content.text.length, err));
        added->tokens[added->count++] = (ls_added_token){{NULL, content.text.length}, id};
        added->starts[(uint8_t)content.text.data[0]] = true;
        added->longest = LS_MAX(added->longest, content.text.length);
        added->strips |= vocabulary->tokens[id].lstrip || vocabulary->tokens[id].rstrip;
    }
    return LS_OK;
}

static int compare_tokens(const void *left, const void *right) {
    const ls_added_token *a = left, *b = right;
    const int order = memcmp(a->content.data, b->content.data, LS_MIN(a->content.length, b->content.length));
    if (order) return order;
    if (a->content.length != b->content.length) return a->content.length < b->content.length ? -1 : 1;
    return a->id - b->id;
}

ls_status ls_added_tokens_create(ls_added_tokens *added, const ls_vocabulary *vocabulary,
                                 const ls_normalizer *normalizer, ls_error *err) {
    size_t count = 0;
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) count += belongs(vocabulary, id, normalizer != NULL);
    *added = (ls_added_tokens){.vocabulary = vocabulary,
                               .tokens = ls_calloc(count, sizeof *added->tokens),
                               .prefix = normalizer && normalizer->prepends ? strlen(LS_SPACE_MARK) : 0};
    if (!added->tokens) return ls_out_of_memory(err);
    ls_normalizing memory = {0};
    const ls_status status = collect(added, normalizer, &memory, err);
    ls_normalizing_release(&memory);
    LS_TRY(status);
    for (size_t i = 0, at = 0; i < added->count; at += added->tokens[i++].content.length)
        added->tokens[i].content.data = (const char *)added->text.data + at;
    qsort(added->tokens, added->count, sizeof *added->tokens, compare_tokens);
    return LS_OK;
}

void ls_added_tokens_release(ls_added_tokens *added) {
    ls_free(added->tokens);
    ls_free(added->text.data);
}

/* ---- Matching ---- */

/* Among tokens that agree before `depth`, the first whose byte there is at least `byte`. */
static const ls_added_token *lower_bound(const ls_added_token *first, const ls_added_token *end, size_t depth,
                                         int byte) {
    while (first < end) {
        const ls_added_token *middle = first + (end - first) / 2;
        if (middle->content.length > depth && (unsigned char)middle->content.data[depth] >= byte)
            end = middle;
        else
            first = middle + 1;
    }
    return first;
}

/* The sorted list serves as a trie: each byte of the text narrows the range, and a whole match leads its range. */
static const ls_added_token *longest_at(const ls_added_tokens *added, ls_segment input, size_t at, bool control) {
    const ls_added_token *first = added->tokens, *end = first + added->count, *longest = NULL;
    for (size_t depth = 0; at + depth < input.text.length; depth++) {
        const int byte = (unsigned char)input.text.data[at + depth];
        first = lower_bound(first, end, depth, byte);
        end = lower_bound(first, end, depth, byte + 1);
        if (first == end) break;
        if (input.literal && depth >= added->prefix && input.literal[at + depth]) control = false;
        const bool wanted = control || added->vocabulary->tokens[first->id].kind == LS_TOKEN_USER;
        if (wanted && first->content.length == depth + 1) longest = first;
    }
    return longest;
}

/* Unicode's \w: letters, marks, digits, connectors, the two joiners, and letters in circles and squares. */
static bool is_word(ls_character c) {
    const utf8proc_category_t category = utf8proc_category((int32_t)c.code);
    return ls_is_between(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
           ls_is_between(c.code, 0x200C, 0x200D) || ls_is_between(c.code, 0x24B6, 0x24E9) ||
           ls_is_between(c.code, 0x1F130, 0x1F149) || ls_is_between(c.code, 0x1F150, 0x1F169) ||
           ls_is_between(c.code, 0x1F170, 0x1F189);
}

static bool is_whole_word(ls_str text, size_t start, size_t end) {
    return !(start > 0 && is_word(ls_utf8_last(text.data, start))) &&
           !(end < text.length && is_word(ls_utf8_first(text.data + end, text.length - end)));
}

/* Widens a match over the white space that its token strips, but not to before `from`. */
static void widen(const ls_token *token, ls_str text, size_t from, ls_added_match *m) {
    while (token->lstrip && m->start > from) {
        const ls_character c = ls_utf8_last(text.data, m->start);
        if (!ls_is_white(c.code)) break;
        m->start -= c.length;
    }
    if (token->rstrip) m->end = LS_MAX(m->end, m->stripped);
    while (token->rstrip && m->end < text.length) {
        const ls_character c = ls_utf8_first(text.data + m->end, text.length - m->end);
        if (!ls_is_white(c.code)) break;
        m->end += c.length;
    }
    m->stripped = LS_MAX(m->stripped, m->end);
}

void ls_added_tokens_next(const ls_added_tokens *added, ls_segment input, bool control, ls_added_match *match) {
    const ls_str text = input.text;
    for (size_t at = match->resume; added->count && at < text.length; at++) {
        if (!added->starts[(uint8_t)text.data[at]]) continue;
        const ls_added_token *found = longest_at(added, input, at, control);
        if (!found) continue;
        const ls_token *token = &added->vocabulary->tokens[found->id];
        const size_t from = match->end, end = at + found->content.length;
        if (!token->single_word || is_whole_word(text, at, end)) {
            *match = (ls_added_match){found->id, at, end, end, match->stripped};
            widen(token, text, from, match);
            return;
        }
        at = end - 1;
    }
    *match = (ls_added_match){LS_NO_TOKEN, text.length, text.length, text.length, text.length};
}
