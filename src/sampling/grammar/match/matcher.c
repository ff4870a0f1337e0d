#include "base/error.h"
#include "sampling/grammar/grammar.h"
#include "tokenizer/tokenizer.h"

/* A failure leaves the parser where it was, so it may go on. */
static ls_status check(ls_matcher *m, ls_error *err) {
    const ls_status status = m->parser.status;
    m->parser.status = LS_OK;
    if (status == LS_ERR_MEMORY) return ls_out_of_memory(err);
    if (status == LS_OK) return LS_OK;
    return ls_fail(err, status,
                   "following the grammar takes too many steps, or too much memory; give it fewer alternatives that "
                   "start alike");
}

ls_status ls_matcher_open_at(const ls_grammar *grammar, ls_entry entry, ls_matcher **out, ls_error *err) {
    ls_matcher *m = ls_calloc(1, sizeof *m);
    if (!m) return ls_out_of_memory(err);
    m->grammar = grammar;
    ls_parser_start(&m->parser, grammar->rules.entries[entry]);
    const ls_status status = check(m, err);
    if (status == LS_OK)
        *out = m;
    else
        ls_matcher_close(m);
    return status;
}

ls_status ls_matcher_open(const ls_grammar *grammar, ls_matcher **out, ls_error *err) {
    if (out) *out = NULL;
    if (!grammar || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_matcher_open needs a grammar and a place for the matcher");
    return ls_matcher_open_at(grammar, LS_AT_ANSWER, out, err);
}

void ls_matcher_close(ls_matcher *m) {
    if (!m) return;
    ls_parser_release(&m->parser);
    ls_free(m);
}

static bool step_token(ls_matcher *m, int32_t token) {
    const ls_tokenizer *tokenizer = m->grammar->tokenizer;
    const bool is_end = ls_tokenizer_is_end(tokenizer, token);
    if (is_end && ls_parser_step(&m->parser, LS_END)) return true;
    if (ls_vocabulary_kind(&tokenizer->vocabulary, token) == LS_TOKEN_CONTROL) {
        const ls_position before = m->parser.at;
        const uint32_t symbol = LS_CONTROL + (uint32_t)ls_control_id(&tokenizer->vocabulary, token);
        if (ls_parser_step(&m->parser, symbol) && (!is_end || ls_parser_step(&m->parser, LS_END))) return true;
        m->parser.at = before;
        return false;
    }
    const ls_str piece = ls_vocabulary_piece(&tokenizer->vocabulary, token);
    if (is_end || !piece.length || piece.length > LS_LONGEST_PIECE) return false;
    if (!ls_parser_step_text(&m->parser, ls_str_slice(piece, m->drops_space && *piece.data == ' ', piece.length)))
        return false;
    m->drops_space = false;
    return true;
}

ls_status ls_matcher_try(ls_matcher *m, int32_t token, bool *accepted, ls_error *err) {
    m->parser.work = 0;
    *accepted = step_token(m, token);
    ls_parser_commit(&m->parser);
    return check(m, err);
}

ls_status ls_matcher_accept(ls_matcher *m, int32_t token, ls_error *err) {
    if (!m) return ls_fail(err, LS_ERR_ARGUMENT, "ls_matcher_accept needs a matcher");
    bool accepted;
    LS_TRY(ls_matcher_try(m, token, &accepted, err));
    return accepted ? LS_OK
                    : ls_fail(err, LS_ERR_ARGUMENT, "the grammar does not allow token %d here; take one from the mask",
                              token);
}

static void mask_control(ls_matcher *m, uint32_t *mask, int32_t token) {
    const ls_position before = m->parser.at;
    if (step_token(m, token)) ls_mask_add(mask, token);
    m->parser.at = before;
}

ls_status ls_matcher_mask(ls_matcher *m, uint32_t *mask, size_t words, ls_error *err) {
    if (!m || !mask) return ls_fail(err, LS_ERR_ARGUMENT, "ls_matcher_mask needs a matcher and a mask");
    const ls_token_index *index = m->grammar->index;
    if (words < index->words)
        return ls_fail(err, LS_ERR_ARGUMENT, "a mask of %zu words is too short for this vocabulary; give at least %zu",
                       words, index->words);
    memset(mask, 0, words * sizeof *mask);
    m->parser.work = 0;
    ls_mask_pieces(m, mask);
    const int32_t *specials = index->specials.data;
    for (size_t i = 0; i < index->specials.length / sizeof *specials; i++) mask_control(m, mask, specials[i]);
    const ls_list *controls = &m->grammar->rules.controls;
    for (size_t i = 0; i < controls->count; i++)
        mask_control(m, mask, ((const ls_grammar_node *)controls->items[i])->token);
    return check(m, err);
}
