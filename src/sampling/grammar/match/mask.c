/* Finds the tokens that may come next, by walking the vocabulary's trie with the parser. Three things keep that short.
 *
 * 1. A state of an automaton knows a run of characters that it cannot refuse, and a node of the trie knows the
 *    characters below it. If the run has them all, the whole subtree is taken unread.
 * 2. Inside a string or free text most tokens may come, and which ones depends only on the automaton's state. That
 *    mask is made once and shared by all replies. A length limit then takes the long tokens out of it.
 * 3. The tokens that close a JSON string have a trie of their own, by what follows the quote. So `",` is parsed once,
 *    and not again for `.",` and each other such token.
 *
 * What is kept changes the speed alone: never a mask, nor the parser's count of work. */
#include "sampling/grammar/grammar.h"

#include "base/memory.h"

enum { MOST_MASK_BYTES = 8 << 20 /* that a grammar keeps */, FEW_CHILDREN = 3 };

/* What the mask of a state counts as, whether or not it was kept. */
enum { SHARED_MASK_WORK = 500, STATE_MASK_WORK = 30000 };

/* The tokens that stay within the text from some state. For unquoted text, a second mask follows: those that do not,
 * but get past a point where the text could end. */
struct ls_state_mask {
    bool any_leave;
    uint32_t words[];
};

static void add_tokens(uint32_t *mask, const ls_trie *trie, uint32_t first, uint32_t end) {
    for (uint32_t i = first; i < end; i++) ls_mask_add(mask, trie->tokens[i]);
}

static void add_own(uint32_t *mask, const ls_trie *trie, const ls_trie_node *node) {
    add_tokens(mask, trie, node->first_token, node->first_token + node->own_tokens);
}

static void add_below(uint32_t *mask, const ls_trie *trie, const ls_trie_node *node) {
    add_tokens(mask, trie, node->first_token + node->own_tokens, node->end_token);
}

static bool run_covers(const ls_text *text, const ls_text_state *s, const ls_trie_node *node) {
    static const ls_charset special = {
        {UINT32_MAX ^ (1U << LS_CHARS_U2000 | 1U << LS_CHARS_OTHER) ^ UINT64_C(1) << '"', UINT64_C(1) << ('\\' - 64)}};
    const ls_dfa_state *state = &text->dfa->states[s->state];
    return s->phase == LS_AT_CHARACTER && node->depth <= state->run_length &&
           ls_charset_within(node->below, state->run) &&
           !(text->is_quoted && ((node->below.bits[0] & special.bits[0]) | (node->below.bits[1] & special.bits[1])));
}

/* How many characters a thread takes whenever its automaton does. Past that, its length or the keys that it has seen
 * may refuse one. */
static uint32_t sure_characters(const ls_thread *t, const ls_text *text) {
    if (t->node->kind == LS_NODE_OBJECT) return LS_MAX(text->dfa->states[t->text.state].to_few, 1) - 1;
    const uint32_t room = text->most - t->text.count;
    return room - LS_MIN(room, text->dfa->slack);
}

/* ---- The masks of states ---- */

typedef struct {
    ls_text text; /* of any length */
    const ls_trie *trie;
    struct ls_state_mask *mask;
    size_t words;
} text_walk;

static void walk_text(const text_walk *w, const ls_trie_node *node, const ls_text_state *s, bool could_end) {
    const ls_trie *trie = w->trie;
    for (uint32_t i = node->first_child; i < node->first_child + node->children; i++) {
        const ls_trie_node *child = &trie->nodes[i];
        ls_text_state next = *s;
        if (ls_text_step(&w->text, &next, trie->bytes[i]) != LS_TEXT_TAKEN) {
            if (could_end) add_tokens(w->mask->words + w->words, trie, child->first_token, child->end_token);
            w->mask->any_leave |= could_end;
        } else if (!child->children || run_covers(&w->text, &next, child)) {
            add_tokens(w->mask->words, trie, child->first_token, child->end_token);
        } else {
            add_own(w->mask->words, trie, child);
            walk_text(w, child, &next, could_end || (!w->text.is_quoted && ls_text_can_end(&w->text, &next)));
        }
    }
}

/* If the grammar does not keep it, *unkept is for the caller to free. */
static const struct ls_state_mask *state_mask(const ls_grammar *grammar, const ls_text *text, uint16_t state,
                                              void **unkept) {
    ls_token_index *index = grammar->index;
    const bool is_shared = text->dfa == &ls_dfa_all;
    ls_mask_slot *slot = (is_shared ? index->any_text : text->dfa->masks + 2 * state) + text->is_quoted;
    struct ls_state_mask *known = atomic_load(slot);
    if (known) return known;
    const size_t bytes = sizeof *known + (text->is_quoted ? 1 : 2) * index->words * sizeof *known->words;
    const text_walk w = {
        {text->dfa, text->is_quoted, 0, LS_UNBOUNDED}, &index->pieces, ls_calloc(1, bytes), index->words};
    if (!w.mask) return NULL;
    walk_text(&w, w.trie->nodes, &(ls_text_state){.state = state}, false);
    atomic_size_t *kept = (atomic_size_t *)&grammar->mask_bytes;
    if ((!is_shared && *kept >= MOST_MASK_BYTES) || !atomic_compare_exchange_strong(slot, &known, w.mask))
        *unkept = w.mask;
    else if (!is_shared)
        *kept += bytes;
    return w.mask;
}

/* ---- Walking with the parser ---- */

typedef struct {
    ls_parser *parser;
    const ls_token_index *index;
    const ls_trie *trie;
    uint32_t *mask;
    const ls_thread *closing; /* in the trie of what follows a quote: the thread whose string that closes */
} walk;

/* What follows the token's quote is known to pass. That was parsed without the key itself, so after a comma, where the
 * key could come again, all is parsed anew. */
static bool closes(const walk *w, int32_t token, bool after_comma) {
    const ls_thread *t = w->closing;
    const ls_text *text = ls_thread_text(t);
    const bool is_key = t->node->kind == LS_NODE_OBJECT;
    if (!is_key && text->dfa == &ls_dfa_all) {
        const uint64_t length = (uint64_t)t->text.count + w->index->lengths[token];
        return length >= text->least && length <= text->most;
    }
    const ls_str piece = ls_vocabulary_piece(w->index->vocabulary, token);
    if (is_key && after_comma) {
        const ls_position now = w->parser->at;
        ls_parser_clear(w->parser);
        ls_parser_add(w->parser, t);
        const bool passes = ls_parser_step_text(w->parser, piece);
        w->parser->at = now;
        return passes;
    }
    ls_text_state state = t->text;
    ls_text_result result = LS_TEXT_TAKEN;
    for (size_t at = 0; result == LS_TEXT_TAKEN; at++) result = ls_text_step(text, &state, (uint8_t)piece.data[at]);
    return result == LS_TEXT_CLOSED && (!is_key || ls_parser_is_new_key(w->parser, t, state.hash));
}

static bool any_run_covers(const ls_parser *p, const ls_trie_node *node) {
    for (uint32_t i = p->at.first; i < p->at.threads; i++) {
        const ls_thread *t = ls_parser_thread(p, i);
        const ls_text *text = ls_thread_text(t);
        if (text && run_covers(text, &t->text, node) && node->depth <= sure_characters(t, text)) return true;
    }
    return false;
}

/* The parser has taken the bytes that lead to the node. */
static void walk_trie(const walk *w, const ls_trie_node *node, bool after_comma) {
    ls_parser *p = w->parser;
    const ls_trie *trie = w->trie;
    for (uint32_t i = node->first_token; i < node->first_token + node->own_tokens; i++)
        if (!w->closing || closes(w, trie->tokens[i], after_comma)) ls_mask_add(w->mask, trie->tokens[i]);
    p->work += node->own_tokens;
    if (!node->children) return;
    if (any_run_covers(p, node)) { /* never in the trie of what follows a quote, where every node has LS_CHARS_NEVER */
        add_below(w->mask, trie, node);
        return;
    }
    const ls_position here = p->at;
    const ls_byteset next = node->children > FEW_CHILDREN ? ls_parser_next_bytes(p) : ls_all_bytes;
    for (uint32_t i = node->first_child; i < node->first_child + node->children; i++) {
        if (!ls_byteset_has(&next, trie->bytes[i]) || !ls_parser_step(p, trie->bytes[i])) continue;
        walk_trie(w, &trie->nodes[i], after_comma || trie->bytes[i] == ',');
        p->at = here;
    }
}

/* ---- Threads inside a text ---- */

static bool is_in_wide_text(const ls_thread *t) {
    const ls_text *text = ls_thread_text(t);
    return text && t->text.phase == LS_AT_CHARACTER && text->dfa->states[t->text.state].is_wide;
}

/* Adds the tokens of a word of a mask that pass from the parser's position. */
static void add_if_parsed(const walk *w, size_t word, uint32_t tokens) {
    const ls_position here = w->parser->at;
    for (tokens &= ~w->mask[word]; tokens; tokens &= tokens - 1) {
        const int32_t token = (int32_t)(32 * word) + __builtin_ctz(tokens);
        if (ls_parser_step_text(w->parser, ls_vocabulary_piece(w->index->vocabulary, token)))
            ls_mask_add(w->mask, token);
        w->parser->at = here;
    }
}

static void add_inner_tokens(const walk *w, const ls_thread *t, const uint32_t *inner) {
    const ls_token_index *index = w->index;
    const ls_text *text = ls_thread_text(t);
    const uint32_t sure = sure_characters(t, text), room = text->most - t->text.count;
    const size_t words = index->words;
    uint32_t *mask = w->mask;
    if (sure >= index->pieces.nodes->depth) {
        for (size_t i = 0; i < words; i++) mask[i] |= inner[i];
        return;
    }
    const uint32_t *longer = index->longer + LS_MIN(sure, LS_LENGTH_MASKS - 1) * words;
    const uint32_t *too_long = room < LS_LENGTH_MASKS ? index->longer + room * words : NULL;
    for (size_t i = 0; i < words; i++) mask[i] |= inner[i] & ~longer[i];
    for (size_t i = 0; longer != too_long && i < words; i++)
        for (uint32_t left = inner[i] & longer[i] & ~(too_long ? too_long[i] : 0); left; left &= left - 1) {
            const uint32_t length = index->lengths[32 * i + (size_t)__builtin_ctz(left)];
            if (length <= sure)
                w->mask[i] |= left & -left;
            else if (length <= room)
                add_if_parsed(w, i, left & -left);
        }
}

static void mask_wide_text(const ls_grammar *grammar, walk w, const ls_thread *t) {
    ls_parser *p = w.parser;
    const ls_text *text = ls_thread_text(t);
    if (!ls_parser_spend(p, text->dfa == &ls_dfa_all ? SHARED_MASK_WORK : STATE_MASK_WORK)) return;
    void *unkept = NULL;
    const struct ls_state_mask *known = state_mask(grammar, text, t->text.state, &unkept);
    if (!known) {
        p->status = LS_ERR_MEMORY;
        return;
    }
    const ls_thread after = ls_thread_after_text(t);
    ls_parser_clear(p);
    ls_parser_add(p, &after);
    if (text->is_quoted) {
        w.trie = &w.index->after_quote;
        w.closing = t;
        walk_trie(&w, w.trie->nodes, false);
    }
    bool may_leave = false;
    for (unsigned byte = 0; known->any_leave && !may_leave && byte < LS_END; byte++)
        may_leave = ls_parser_step(p, byte);
    ls_parser_clear(p);
    ls_parser_add(p, t);
    add_inner_tokens(&w, t, known->words);
    for (size_t i = 0; may_leave && i < w.index->words; i++) add_if_parsed(&w, i, known->words[w.index->words + i]);
    ls_free(unkept);
}

static void mask_position(const ls_grammar *grammar, const walk *w) {
    ls_parser *p = w->parser;
    const ls_position start = p->at;
    ls_parser_clear(p);
    for (uint32_t i = start.first; i < start.threads; i++) {
        ls_thread t = *ls_parser_thread(p, i);
        if (is_in_wide_text(&t)) {
            const ls_position others = p->at;
            mask_wide_text(grammar, *w, &t);
            p->at = others;
            if (ls_thread_text(&t)->is_quoted || !ls_text_can_end(ls_thread_text(&t), &t.text)) continue;
            t = ls_thread_after_text(&t);
        }
        ls_parser_add(p, &t);
    }
    walk_trie(w, w->trie->nodes, false);
    p->at = start;
}

void ls_mask_pieces(ls_matcher *m, uint32_t *mask) {
    const ls_token_index *index = m->grammar->index;
    const ls_trie *trie = &index->pieces;
    const walk w = {&m->parser, index, trie, mask, NULL};
    mask_position(m->grammar, &w);
    const uint8_t *space = m->drops_space ? memchr(trie->bytes + 1, ' ', trie->nodes->children) : NULL;
    if (!space) return;
    const ls_trie_node *node = &trie->nodes[space - trie->bytes];
    for (uint32_t i = node->first_token; i < node->end_token; i++) ls_mask_remove(mask, trie->tokens[i]);
    walk_trie(&w, node, false);
}
