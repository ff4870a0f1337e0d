#include "tokenizer/unigram.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <float.h>

#define UNKNOWN_PENALTY 10.0 /* below the least score */

enum { LONGEST_PIECE = 512 }; /* bytes. The search goes that far from each character */
enum { LONG_WORD = 1 << 12 };

static size_t score_count(const ls_unigram *u) { return u->scores.length / sizeof(double); }

ls_status ls_unigram_finish(ls_unigram *u, const ls_vocabulary *vocabulary, int64_t unknown, const char *path,
                            ls_error *err) {
    u->vocabulary = vocabulary;
    u->unknown = ls_vocabulary_id(vocabulary, unknown);
    if (u->unknown == LS_NO_TOKEN)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: the Unigram tokenizer has no unknown token; " LS_USE_IDS, path);
    const double *scores = u->scores.data;
    double least = INFINITY;
    for (int32_t id = 0; (size_t)id < score_count(u); id++) {
        if (!(fabs(scores[id]) <= FLT_MAX))
            return ls_fail(err, LS_ERR_FORMAT, "%s: token %d has the score %g; download it again", path, id,
                           scores[id]);
        if (ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_UNUSED) least = fmin(least, scores[id]);
        u->longest = LS_MAX(u->longest, ls_vocabulary_spelling(vocabulary, id).length);
    }
    const ls_environment caller = ls_environment_enter();
    u->unknown_score = least - UNKNOWN_PENALTY;
    ls_environment_leave(caller);
    if (u->longest <= LONGEST_PIECE) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: a Unigram token has %zu bytes, and the limit is %d; " LS_USE_IDS, path,
                   u->longest, LONGEST_PIECE);
}

static bool is_piece(const ls_unigram *u, int32_t id) {
    return ls_vocabulary_is_text(u->vocabulary, id) && (size_t)id < score_count(u);
}

static size_t character_at(ls_str word, size_t at) { return ls_utf8_first(word.data + at, word.length - at).length; }

/* Fails as soon as the characters that have a token are too many for the longest tokens to hold within the limit. */
static ls_status check_length(const ls_unigram *u, ls_str word, const ls_encoding *encoding, ls_error *err) {
    for (size_t at = 0, known = 0, length; at < word.length; at += length) {
        length = character_at(word, at);
        if (!is_piece(u, ls_vocabulary_find(u->vocabulary, ls_str_slice(word, at, at + length)))) continue;
        known += length;
        LS_TRY(ls_encoding_check(encoding, known / u->longest, err));
    }
    return LS_OK;
}

/* The best spelling of the word up to some byte, by its last token. */
typedef struct {
    double score;
    int32_t token;
    uint32_t length; /* 0 until one is found */
} path_end;

/* Of two that tie, the one with the longer last token stays. */
static void offer(path_end *from, size_t length, int32_t token, double score) {
    const path_end offered = {from->score + score, token, (uint32_t)length};
    if (!from[length].length || offered.score > from[length].score) from[length] = offered;
}

/* Viterbi's search. */
static void search(const ls_unigram *u, ls_str word, path_end *ends) {
    const double *scores = u->scores.data;
    for (size_t at = 0, first; at < word.length; at += first) {
        first = character_at(word, at);
        ls_spelling_search piece = ls_vocabulary_search(u->vocabulary, word.data + at);
        do {
            const size_t more = character_at(word, at + piece.text.length);
            const int32_t id = ls_vocabulary_extend(u->vocabulary, &piece, more);
            if (is_piece(u, id))
                offer(ends + at, piece.text.length, id, scores[id]);
            else if (piece.text.length == first)
                offer(ends + at, first, u->unknown, u->unknown_score);
        } while (piece.text.length < LS_MIN(u->longest, word.length - at));
    }
}

static ls_status append_path(const ls_unigram *u, const path_end *ends, size_t end, ls_encoding *encoding,
                             ls_error *err) {
    const size_t before = encoding->ids->length / sizeof(int32_t);
    for (int32_t next = LS_NO_TOKEN; end; next = ends[end].token, end -= ends[end].length)
        if (ends[end].token != u->unknown || next != u->unknown)
            LS_TRY(ls_encoding_append(encoding, ends[end].token, err));
    int32_t *ids = encoding->ids->data;
    for (size_t low = before, high = encoding->ids->length / sizeof *ids; low + 1 < high; low++, high--) {
        const int32_t id = ids[low];
        ids[low] = ids[high - 1];
        ids[high - 1] = id;
    }
    return LS_OK;
}

ls_status ls_unigram_encode(const ls_unigram *u, ls_str word, ls_encoding *encoding, ls_error *err) {
    if (word.length >= LONG_WORD) LS_TRY(check_length(u, word, encoding, err));
    const size_t bytes = (word.length + 1) * sizeof(path_end);
    LS_TRY(ls_bytes_reserve(&encoding->scratch, bytes, err));
    path_end *ends = memset(encoding->scratch.data, 0, bytes);
    const ls_environment caller = ls_environment_enter();
    search(u, word, ends);
    ls_environment_leave(caller);
    return append_path(u, ends, word.length, encoding, err);
}
