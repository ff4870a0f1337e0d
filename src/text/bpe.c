#include "text/bpe.h"

#include "base/error.h"
#include "base/maths.h"
#include "base/memory.h"

enum { NO_RANK = 0, NO_SYMBOL = -1, MAX_MERGES = 1 << 24 };

struct ls_merge {
    int32_t left, right, result;
    uint32_t rank; /* from 1; NO_RANK in an empty slot */
};

/* ---- The table of merges ---- */

/* The slot that holds the pair, or the empty one where it belongs. */
static ls_merge *slot_of(const ls_bpe *bpe, int32_t left, int32_t right) {
    for (uint64_t hash = ls_random((uint64_t)left, (uint64_t)right);; hash++) {
        ls_merge *slot = &bpe->merges[hash & bpe->slot_mask];
        if (slot->rank == NO_RANK || (slot->left == left && slot->right == right)) return slot;
    }
}

static bool is_control(const ls_bpe *bpe, int32_t id) {
    return ls_vocabulary_kind(bpe->vocabulary, id) == LS_TOKEN_CONTROL;
}

ls_status ls_bpe_create(ls_bpe *bpe, const ls_vocabulary *vocabulary, size_t merges, const char *path, ls_error *err) {
    if (merges > MAX_MERGES)
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu merges, more than %d; download it again", path,
                       merges, MAX_MERGES);
    *bpe = (ls_bpe){.vocabulary = vocabulary, .path = path, .slot_mask = ls_slot_mask(merges), .unknown = LS_NO_TOKEN};
    for (int value = 0; value < LS_BYTE_VALUES; value++) {
        const char byte = (char)value;
        char letter[LS_MAX_LETTER];
        const size_t length = ls_alphabet_spell(letter, (ls_span){&byte, 1});
        const int32_t id = ls_vocabulary_find(vocabulary, (ls_span){letter, length});
        bpe->byte_tokens[value] = is_control(bpe, id) ? LS_NO_TOKEN : id;
    }
    bpe->merges = ls_calloc(bpe->slot_mask + 1, sizeof *bpe->merges);
    return bpe->merges ? LS_OK : ls_out_of_memory(err);
}

void ls_bpe_release(ls_bpe *bpe) { ls_free(bpe->merges); }

ls_status ls_bpe_add_pair(ls_bpe *bpe, ls_span left, ls_span right, ls_bytes *scratch, ls_error *err) {
    scratch->length = 0;
    LS_TRY(ls_bytes_append(scratch, left.data, left.length, err));
    LS_TRY(ls_bytes_append(scratch, right.data, right.length, err));
    const ls_merge merge = {.left = ls_vocabulary_find(bpe->vocabulary, left),
                            .right = ls_vocabulary_find(bpe->vocabulary, right),
                            .result = ls_vocabulary_find(bpe->vocabulary, ls_bytes_span(scratch)),
                            .rank = ++bpe->merge_count};
    if (merge.left == LS_NO_TOKEN || merge.right == LS_NO_TOKEN || merge.result == LS_NO_TOKEN)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: the merge \"%.*s %.*s\" needs a token that the vocabulary lacks; download it again",
                       bpe->path, LS_SPAN_ARGS(left), LS_SPAN_ARGS(right));
    if (!is_control(bpe, merge.result)) *slot_of(bpe, merge.left, merge.right) = merge;
    return LS_OK;
}

ls_status ls_bpe_add_line(ls_bpe *bpe, ls_span line, ls_bytes *scratch, ls_error *err) {
    const char *space = line.length ? memchr(line.data, ' ', line.length) : NULL;
    if (!space)
        return ls_fail(err, LS_ERR_FORMAT, "%s: merge %u of the tokenizer is not a pair of tokens; download it again",
                       bpe->path, bpe->merge_count);
    const size_t at = (size_t)(space - line.data);
    return ls_bpe_add_pair(bpe, ls_span_slice(line, 0, at), ls_span_slice(line, at + 1, line.length), scratch, err);
}

/* ---- Merging ---- */

/* A word is a linked list of symbols. Each remembers what merging with the next would give. */
typedef struct {
    int32_t token, previous, next, merged;
    uint32_t rank;
} symbol;

/* Candidates are rank << 32 | position, so the least is the most urgent merge, and the leftmost on a tie. One that a
 * neighbouring merge has spoilt stays in the heap, and is known by its rank when it comes out. */
typedef struct {
    const ls_bpe *bpe;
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

static void consider(merger *m, int32_t position) {
    symbol *s = &m->symbols[position];
    s->rank = NO_RANK;
    if (s->next == NO_SYMBOL) return;
    const ls_merge *merge = slot_of(m->bpe, s->token, m->symbols[s->next].token);
    s->rank = merge->rank;
    s->merged = merge->result;
    if (s->rank != NO_RANK) heap_push(m, (uint64_t)s->rank << 32 | (uint32_t)position);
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

static ls_status start_from_bytes(merger *m, ls_span word, ls_error *err) {
    const ls_bpe *bpe = m->bpe;
    int32_t count = 0;
    while (word.length) {
        const unsigned char byte = (unsigned char)ls_alphabet_read(&word);
        int32_t token = bpe->byte_tokens[byte];
        if (token == LS_NO_TOKEN) {
            token = bpe->unknown;
            if (token == LS_NO_TOKEN)
                return ls_fail(err, LS_ERR_ARGUMENT,
                               "%s: the vocabulary has no token for the byte 0x%02X; take the character that holds it "
                               "out of the text",
                               bpe->path, byte);
            if (bpe->fuse_unknown && count && m->symbols[count - 1].token == token) continue;
        }
        m->symbols[count] = (symbol){.token = token, .previous = count - 1, .next = NO_SYMBOL};
        if (count) {
            m->symbols[count - 1].next = count;
            consider(m, count - 1);
        }
        count++;
    }
    return LS_OK;
}

ls_status ls_bpe_encode(const ls_bpe *bpe, ls_span word, ls_bytes *ids, ls_bytes *scratch, ls_error *err) {
    if (!word.length) return LS_OK;
    if (bpe->whole_words) {
        const int32_t id = ls_vocabulary_find(bpe->vocabulary, word);
        if (ls_vocabulary_kind(bpe->vocabulary, id) == LS_TOKEN_NORMAL)
            return ls_bytes_append(ids, &id, sizeof id, err);
    }

    const size_t heap_capacity = CANDIDATES_PER_SYMBOL * word.length;
    LS_TRY(ls_bytes_reserve(scratch, heap_capacity * sizeof(uint64_t) + word.length * sizeof(symbol), err));
    merger m = {.bpe = bpe, .heap = scratch->data};
    m.symbols = (symbol *)(m.heap + heap_capacity);

    LS_TRY(start_from_bytes(&m, word, err));
    while (m.heap_count) {
        const uint64_t candidate = heap_pop(&m);
        const int32_t position = (int32_t)(uint32_t)candidate;
        if (m.symbols[position].rank == candidate >> 32) merge_with_next(&m, position);
    }
    for (int32_t at = 0; at != NO_SYMBOL; at = m.symbols[at].next)
        LS_TRY(ls_bytes_append(ids, &m.symbols[at].token, sizeof(int32_t), err));
    return LS_OK;
}
