#include "tokenizer/bpe.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "numerics/maths.h"

#include <stdio.h>

enum { NO_RANK = 0, NO_SYMBOL = -1, MAX_MERGES = 1 << 22 };

/* ---- The table of merges ---- */

/* The slot that holds the pair, or the empty one where it belongs. */
static ls_merge *slot_of(const ls_bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t hash = ls_slot_hash(bpe->merges, (uint64_t)left << 32 | (uint32_t)right);; hash++) {
        ls_merge *slot = &bpe->merges[hash & bpe->slot_mask];
        if (slot->rank == NO_RANK || (slot->left == left && slot->right == right)) return slot;
    }
}

static int32_t find_text(const ls_bpe *bpe, ls_str spelling) {
    const int32_t id = ls_vocabulary_find(bpe->vocabulary, spelling);
    return ls_vocabulary_is_text(bpe->vocabulary, id) ? id : LS_NO_TOKEN;
}

static int32_t find_byte(const ls_bpe *bpe, char byte) {
    char spelling[sizeof "<0x41>"];
    if (!bpe->vocabulary->is_sentencepiece)
        return find_text(bpe, (ls_str){spelling, ls_alphabet_spell(spelling, (ls_str){&byte, 1})});
    snprintf(spelling, sizeof spelling, "<0x%02X>", (unsigned char)byte);
    const int32_t id = ls_vocabulary_find(bpe->vocabulary, ls_str_of(spelling));
    return ls_vocabulary_piece(bpe->vocabulary, id).length == 1 ? id : LS_NO_TOKEN;
}

ls_status ls_bpe_create(ls_bpe *bpe, const ls_vocabulary *vocabulary, size_t merges, const char *path, ls_error *err) {
    if (merges > MAX_MERGES)
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu merges, more than %d; download it again", path,
                       merges, MAX_MERGES);
    *bpe = (ls_bpe){.vocabulary = vocabulary, .path = path, .slot_mask = ls_slot_mask(merges), .unknown = LS_NO_TOKEN};
    for (int value = 0; value < LS_BYTE_VALUES; value++) bpe->byte_tokens[value] = find_byte(bpe, (char)value);
    bpe->merges = ls_calloc(bpe->slot_mask + 1, sizeof *bpe->merges);
    return bpe->merges ? LS_OK : ls_out_of_memory(err);
}

void ls_bpe_release(ls_bpe *bpe) {
    ls_free(bpe->merges);
    ls_free(bpe->scores);
}

void ls_bpe_add(ls_bpe *bpe, int32_t left, int32_t right, int32_t result) {
    *slot_of(bpe, left, right) = (ls_merge){left, right, result, ++bpe->merge_count};
}

ls_status ls_bpe_add_pair(ls_bpe *bpe, ls_str left, ls_str right, ls_bytes *scratch, ls_error *err) {
    scratch->length = 0;
    LS_TRY(ls_bytes_append(scratch, left.data, left.length, err));
    LS_TRY(ls_bytes_append(scratch, right.data, right.length, err));
    const ls_merge merge = {.left = ls_vocabulary_find(bpe->vocabulary, left),
                            .right = ls_vocabulary_find(bpe->vocabulary, right),
                            .result = ls_vocabulary_find(bpe->vocabulary, ls_bytes_str(scratch))};
    if (merge.left == LS_NO_TOKEN || merge.right == LS_NO_TOKEN || merge.result == LS_NO_TOKEN)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: the merge \"%.*s %.*s\" needs a token that the vocabulary lacks; download it again",
                       bpe->path, LS_STR_ARGS(left), LS_STR_ARGS(right));
    const ls_token *tokens = bpe->vocabulary->tokens;
    if (tokens[merge.left].kind == LS_TOKEN_BYTE || tokens[merge.right].kind == LS_TOKEN_BYTE)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: the merge \"%.*s %.*s\" joins a byte token; " LS_USE_IDS,
                       bpe->path, LS_STR_ARGS(left), LS_STR_ARGS(right));
    ls_bpe_add(bpe, merge.left, merge.right, merge.result);
    return LS_OK;
}

ls_status ls_bpe_add_line(ls_bpe *bpe, ls_str line, ls_bytes *scratch, ls_error *err) {
    const char *space = line.length ? memchr(line.data, ' ', line.length) : NULL;
    if (!space)
        return ls_fail(err, LS_ERR_FORMAT, "%s: merge %u of the tokenizer is not a pair of tokens; download it again",
                       bpe->path, bpe->merge_count);
    const size_t at = (size_t)(space - line.data);
    return ls_bpe_add_pair(bpe, ls_str_slice(line, 0, at), ls_str_slice(line, at + 1, line.length), scratch, err);
}

ls_status ls_bpe_list_merges(const ls_bpe *bpe, ls_merge **merges, size_t *count, ls_error *err) {
    ls_merge *list = *merges = ls_calloc(bpe->merge_count, sizeof *list);
    *count = 0;
    if (!list) return ls_out_of_memory(err);
    for (size_t i = 0; i <= bpe->slot_mask; i++)
        if (bpe->merges[i].rank != NO_RANK) list[bpe->merges[i].rank - 1] = bpe->merges[i];
    /* A pair that was added twice has left a gap. */
    for (size_t i = 0; i < bpe->merge_count; i++)
        if (list[i].rank != NO_RANK) list[(*count)++] = list[i];
    return LS_OK;
}

/* ---- Merging ---- */

/* A word is a linked list of symbols. Each remembers what merging with the next would give. */
typedef struct {
    int32_t token; /* LS_NO_TOKEN for a character that has none */
    int32_t start; /* in the word */
    int32_t previous, next, merged;
    uint32_t rank;
} symbol;

/* Candidates are rank << 32 | position, so the least is the most urgent merge, and the leftmost on a tie. One that a
 * neighbouring merge has spoilt stays in the heap, and is known by its rank when it comes out. */
typedef struct {
    const ls_bpe *bpe;
    ls_str word;
    symbol *symbols;
    uint64_t *heap;
    size_t heap_count;
} merger;

/* Each merge takes one candidate out and puts at most two in. */
enum { CANDIDATES_PER_SYMBOL = 2 };

static void heap_push(merger *m, uint64_t candidate) {
    size_t at = m->heap_count++;
    for (; at > 0 && m->heap[(at - 1) / 2] > candidate; at = (at - 1) / 2) m->heap[at] = m->heap[(at - 1) / 2];
    m->heap[at] = candidate;
}

static uint64_t heap_pop(merger *m) {
    const uint64_t least = m->heap[0], last = m->heap[--m->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < m->heap_count; at = child, child = 2 * at + 1) {
        if (child + 1 < m->heap_count && m->heap[child + 1] < m->heap[child]) child++;
        if (last <= m->heap[child]) break;
        m->heap[at] = m->heap[child];
    }
    m->heap[at] = last;
    return least;
}

/* The text from one symbol to another, both included. */
static ls_str text_of(const merger *m, const symbol *first, const symbol *last) {
    const size_t end = last->next == NO_SYMBOL ? m->word.length : (size_t)m->symbols[last->next].start;
    return ls_str_slice(m->word, (size_t)first->start, end);
}

/* Falls as the score rises. The bits of a float order as its magnitude does. */
static uint32_t rank_of(float score) {
    const uint32_t zero = UINT32_C(1) << 31, magnitude = ls_magnitude(score);
    return score < 0 ? zero + magnitude : zero - magnitude;
}

static ls_merge merge_of(const merger *m, const symbol *left, const symbol *right) {
    if (!m->bpe->scores) return *slot_of(m->bpe, left->token, right->token);
    const int32_t id = ls_vocabulary_find(m->bpe->vocabulary, text_of(m, left, right));
    return (ls_merge){.result = id, .rank = id == LS_NO_TOKEN ? NO_RANK : rank_of(m->bpe->scores[id])};
}

static void consider(merger *m, int32_t position) {
    symbol *s = &m->symbols[position];
    s->rank = NO_RANK;
    if (s->next == NO_SYMBOL) return;
    const ls_merge merge = merge_of(m, s, &m->symbols[s->next]);
    if (merge.rank == NO_RANK || !ls_vocabulary_is_text(m->bpe->vocabulary, merge.result)) return;
    s->rank = merge.rank;
    s->merged = merge.result;
    heap_push(m, (uint64_t)s->rank << 32 | (uint32_t)position);
}

static void merge_with_next(merger *m, int32_t position) {
    symbol *s = &m->symbols[position], *absorbed = &m->symbols[s->next];
    s->token = s->merged;
    s->next = absorbed->next;
    absorbed->rank = NO_RANK;
    if (s->next != NO_SYMBOL) m->symbols[s->next].previous = position;
    if (s->previous != NO_SYMBOL) consider(m, s->previous);
    consider(m, position);
}

/* Takes a character from the front of the text, and gives its token. */
static int32_t take_character(const ls_bpe *bpe, ls_str *text) {
    if (!bpe->vocabulary->is_sentencepiece) return bpe->byte_tokens[(unsigned char)ls_alphabet_read(text)];
    const ls_str character = ls_str_slice(*text, 0, ls_utf8_first(text->data, text->length).length);
    *text = ls_str_slice(*text, character.length, text->length);
    return find_text(bpe, character);
}

static void merge_all(merger *m) {
    int32_t count = 0;
    for (ls_str rest = m->word; rest.length; count++) {
        const int32_t start = (int32_t)(rest.data - m->word.data), token = take_character(m->bpe, &rest);
        m->symbols[count] = (symbol){
            .token = token, .start = start, .previous = count - 1, .next = rest.length ? count + 1 : NO_SYMBOL};
    }
    for (int32_t position = 0; position < count; position++) consider(m, position);
    while (m->heap_count) {
        const uint64_t candidate = heap_pop(m);
        const int32_t position = (int32_t)(uint32_t)candidate;
        if (m->symbols[position].rank == candidate >> 32) merge_with_next(m, position);
    }
}

/* ---- From symbols to ids ---- */

ls_status ls_encoding_check(const ls_encoding *encoding, size_t more, ls_error *err) {
    if (more <= encoding->limit - encoding->ids->length / sizeof(int32_t)) return LS_OK;
    return ls_fail(err, LS_ERR_CONTEXT, "the text has more than %zu tokens; shorten it", encoding->limit);
}

ls_status ls_encoding_append(ls_encoding *encoding, int32_t id, ls_error *err) {
    LS_TRY(ls_encoding_check(encoding, 1, err));
    return ls_bytes_append(encoding->ids, &id, sizeof id, err);
}

void ls_encoding_release(ls_encoding *encoding) {
    ls_free(encoding->scratch.data);
    ls_free(encoding->spans);
}

static bool has_byte_tokens(const ls_bpe *bpe, ls_str character) {
    if (!bpe->byte_fallback) return false;
    for (size_t i = 0; i < character.length; i++)
        if (bpe->byte_tokens[(unsigned char)character.data[i]] == LS_NO_TOKEN) return false;
    return true;
}

static ls_status refuse_character(const ls_bpe *bpe, ls_str character, ls_error *err) {
    if (bpe->vocabulary->is_sentencepiece)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s: the vocabulary has no token for U+%04X; take it out of the text",
                       bpe->path, ls_utf8_first(character.data, character.length).code);
    return ls_fail(
        err, LS_ERR_ARGUMENT,
        "%s: the vocabulary has no token for the byte 0x%02X; take the character that holds it out of the text",
        bpe->path, (unsigned)ls_alphabet_read(&character));
}

/* *after_unknown carries from one part of a word to the next. */
static ls_status append_symbols(const merger *m, bool *after_unknown, ls_encoding *encoding, ls_error *err) {
    const ls_bpe *bpe = m->bpe;
    for (int32_t at = 0; at != NO_SYMBOL; at = m->symbols[at].next) {
        const symbol *s = &m->symbols[at];
        const ls_str text = text_of(m, s, s);
        const bool is_unknown = s->token == LS_NO_TOKEN && !has_byte_tokens(bpe, text);
        if (is_unknown) {
            if (bpe->unknown == LS_NO_TOKEN) return refuse_character(bpe, text, err);
            if (!*after_unknown || !bpe->fuse_unknown) LS_TRY(ls_encoding_append(encoding, bpe->unknown, err));
        } else if (s->token == LS_NO_TOKEN) {
            for (size_t i = 0; i < text.length; i++)
                LS_TRY(ls_encoding_append(encoding, bpe->byte_tokens[(unsigned char)text.data[i]], err));
        } else {
            LS_TRY(ls_encoding_append(encoding, s->token, err));
        }
        *after_unknown = is_unknown;
    }
    return LS_OK;
}

static ls_status encode_part(const ls_bpe *bpe, ls_str part, bool *after_unknown, ls_encoding *encoding,
                             ls_error *err) {
    if (part.length > INT32_MAX)
        return ls_fail(err, LS_ERR_ARGUMENT, "the text has a word of %zu bytes; encode it in parts", part.length);
    const size_t heap_capacity = CANDIDATES_PER_SYMBOL * part.length;
    LS_TRY(ls_bytes_reserve(&encoding->scratch, heap_capacity * sizeof(uint64_t) + part.length * sizeof(symbol), err));
    merger m = {.bpe = bpe, .word = part, .heap = encoding->scratch.data};
    m.symbols = (symbol *)(m.heap + heap_capacity);
    merge_all(&m);
    return append_symbols(&m, after_unknown, encoding, err);
}

/* ---- Long words ----
 *
 * SentencePiece takes a whole text as one word. So that time and memory stop growing at the limit, a long word is
 * merged in parts. The span of two characters is the length of the longest token in which they are neighbours. Where it
 * is 0 no merge can cross, and a part ends. Elsewhere it bounds the token there, and so the fewest that a part has.
 * Windows of eight bytes have spans too, which bound runs more closely. A shared slot has the greater span. */

enum { LONG_WORD = 1 << 16 }; /* bytes, whose merging takes longer than finding the spans */
enum { SPAN_BITS = 18, WINDOW = sizeof(uint64_t) };

static size_t pair_slot(uint32_t left, uint32_t right) { return ls_random(left, right) >> (64 - SPAN_BITS); }

/* Of the window that ends at `end`. These slots follow those of the pairs. */
static size_t window_slot(const char *end) {
    uint64_t window;
    memcpy(&window, end - WINDOW, WINDOW);
    return ((size_t)1 << SPAN_BITS) + (ls_random(window, 0) >> (64 - SPAN_BITS));
}

static void raise_span(uint16_t *span, size_t length) { *span = (uint16_t)LS_MAX(*span, length); }

static ls_status find_spans(const ls_bpe *bpe, ls_encoding *encoding, ls_error *err) {
    uint16_t *spans = encoding->spans = ls_calloc((size_t)2 << SPAN_BITS, sizeof *spans);
    if (!spans) return ls_out_of_memory(err);
    for (int32_t id = 0; (size_t)id < bpe->vocabulary->count; id++) {
        const ls_str spelling = ls_vocabulary_spelling(bpe->vocabulary, id);
        ls_character left = {0}, right;
        for (size_t at = 0; at < spelling.length && ls_vocabulary_is_text(bpe->vocabulary, id);
             at += right.length, left = right) {
            right = ls_utf8_first(spelling.data + at, spelling.length - at);
            if (at) raise_span(&spans[pair_slot(left.code, right.code)], spelling.length);
            if (at + right.length >= WINDOW)
                raise_span(&spans[window_slot(spelling.data + at + right.length)], spelling.length);
        }
    }
    return LS_OK;
}

/* Whether the first character cannot be part of a run that one unknown token stands for. */
static bool starts_known(const ls_bpe *bpe, ls_str text) {
    ls_str rest = text;
    return take_character(bpe, &rest) != LS_NO_TOKEN ||
           has_byte_tokens(bpe, ls_str_slice(text, 0, text.length - rest.length));
}

/* Finds the length of the word's first part, or fails once that must pass the limit. It counts the longest pieces that
 * the spans allow, no two of which can start in one token. */
static ls_status measure_part(const ls_bpe *bpe, ls_str word, const ls_encoding *encoding, size_t *length,
                              ls_error *err) {
    ls_character left = ls_utf8_first(word.data, word.length), right;
    size_t at = left.length, start = 0, allowed = SIZE_MAX, pieces = 0;
    for (; at < word.length; at += right.length, left = right) {
        right = ls_utf8_first(word.data + at, word.length - at);
        const size_t span = encoding->spans[pair_slot(left.code, right.code)];
        if (!span) break;
        allowed = LS_MIN(allowed, span);
        const size_t end = at + right.length;
        if (end - start >= WINDOW) allowed = LS_MIN(allowed, encoding->spans[window_slot(word.data + end)]);
        if (end - start <= allowed) continue;
        start = at;
        allowed = SIZE_MAX;
        pieces += starts_known(bpe, ls_str_slice(word, at, word.length));
        LS_TRY(ls_encoding_check(encoding, pieces, err));
    }
    *length = at;
    return LS_OK;
}

bool ls_bpe_has_all_bytes(const ls_bpe *bpe) {
    for (int value = 0; value < LS_BYTE_VALUES; value++)
        if (bpe->byte_tokens[value] == LS_NO_TOKEN) return false;
    return bpe->byte_fallback || !bpe->vocabulary->is_sentencepiece;
}

ls_status ls_bpe_encode(const ls_bpe *bpe, ls_str word, ls_encoding *encoding, ls_error *err) {
    if (bpe->ignore_merges && word.length <= bpe->vocabulary->longest) {
        const int32_t id = ls_vocabulary_find(bpe->vocabulary, word);
        if (ls_vocabulary_kind(bpe->vocabulary, id) == LS_TOKEN_NORMAL) return ls_encoding_append(encoding, id, err);
    }
    const bool is_long = word.length >= LONG_WORD;
    if (is_long && !encoding->spans) LS_TRY(find_spans(bpe, encoding, err));
    for (bool after_unknown = false; word.length;) {
        size_t length = word.length;
        if (is_long) LS_TRY(measure_part(bpe, word, encoding, &length, err));
        LS_TRY(encode_part(bpe, ls_str_slice(word, 0, length), &after_unknown, encoding, err));
        word = ls_str_slice(word, length, word.length);
    }
    return LS_OK;
}
