/* Opens grammars, and keeps the last of them with their tokenizer. */
#include "sampling/grammar/grammar.h"

#include "base/error.h"
#include "tokenizer/tokenizer.h"

#include <pthread.h>

enum { LONGEST_SOURCE = 4 << 20, MOST_KEPT = 64, MOST_KEPT_BYTES = 64 << 20 };

struct ls_grammars {
    ls_token_index index;
    ls_grammar *kept[MOST_KEPT]; /* the most recently opened first */
    size_t count;
};

/* For every tokenizer's grammars. It is not held while one is compiled. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void ls_grammar_close(ls_grammar *grammar) {
    if (!grammar || --grammar->holders) return;
    for (size_t i = 0; i < grammar->automata.count; i++) {
        const ls_dfa *dfa = grammar->automata.items[i];
        for (size_t slot = 0; slot < 2 * (size_t)dfa->state_count; slot++) ls_free(dfa->masks[slot]);
    }
    ls_host_arena arena = grammar->arena; /* which has the grammar itself */
    ls_host_arena_release(&arena);
}

/* ---- With the lock ---- */

static void close_grammars(struct ls_grammars *grammars) {
    for (size_t i = 0; i < grammars->count; i++) ls_grammar_close(grammars->kept[i]);
    ls_token_index_release(&grammars->index);
    ls_free(grammars);
}

static ls_status open_grammars(ls_tokenizer *tokenizer, ls_error *err) {
    struct ls_grammars *grammars = ls_calloc(1, sizeof *grammars);
    if (!grammars) return ls_out_of_memory(err);
    const ls_status status = ls_token_index_build(&grammars->index, &tokenizer->vocabulary, err);
    if (status != LS_OK) {
        close_grammars(grammars);
        return status;
    }
    tokenizer->grammars = grammars;
    tokenizer->close_grammars = close_grammars;
    return LS_OK;
}

static void put_first(struct ls_grammars *grammars, ls_grammar *grammar, size_t from) {
    memmove(grammars->kept + 1, grammars->kept, from * sizeof(ls_grammar *));
    grammars->kept[0] = grammar;
    grammar->holders++;
}

static ls_grammar *find(struct ls_grammars *grammars, ls_grammar_kind kind, ls_str source) {
    for (size_t i = 0; i < grammars->count; i++) {
        ls_grammar *grammar = grammars->kept[i];
        if (grammar->kind != kind || !ls_str_equal(grammar->source, source)) continue;
        put_first(grammars, grammar, i);
        return grammar;
    }
    return NULL;
}

static void keep(struct ls_grammars *grammars, ls_grammar *grammar) {
    size_t count = 0;
    for (size_t bytes = grammar->arena.bytes; count < LS_MIN(grammars->count, MOST_KEPT - 1); count++)
        if ((bytes += grammars->kept[count]->arena.bytes + grammars->kept[count]->mask_bytes) > MOST_KEPT_BYTES) break;
    while (grammars->count > count) ls_grammar_close(grammars->kept[--grammars->count]);
    put_first(grammars, grammar, grammars->count++);
}

/* ---- Without it ---- */

typedef struct {
    const ls_tokenizer *tokenizer;
    ls_grammar_kind kind;
    ls_str source;
    ls_grammar *grammar;
} job;

static void compile(ls_compiler *c, void *argument) {
    job *j = argument;
    ls_grammar *g = LS_NEW(c, kept, ls_grammar, 1);
    g->tokenizer = j->tokenizer;
    g->index = &j->tokenizer->grammars->index;
    g->kind = j->kind;
    g->source = ls_arena_join(c, &c->kept, j->source, ls_str_of(""));
    g->holders = 1;
    ls_compile_rules(c, &j->tokenizer->vocabulary, j->kind, g->source, &g->rules);
    g->automata = c->prepared;
    g->arena = c->kept;
    j->grammar = g;
}

ls_status ls_grammar_open(const ls_tokenizer *tokenizer, ls_grammar_kind kind, const char *source, size_t length,
                          ls_grammar **out, ls_error *err) {
    if (out) *out = NULL;
    if (kind == LS_GRAMMAR_JSON_OBJECT) length = 0;
    if (!tokenizer || (length && !source) || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_grammar_open needs a tokenizer, a source and a place for the grammar");
    if ((unsigned)kind > LS_GRAMMAR_RULES)
        return ls_fail(err, LS_ERR_ARGUMENT, "there is no kind of grammar %d; pass an LS_GRAMMAR_ constant", (int)kind);
    if (length > LONGEST_SOURCE)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "a schema or grammar of %zu bytes is too long; use at most %d", length,
                       LONGEST_SOURCE);
    job j = {tokenizer, kind, {source, length}, NULL};
    pthread_mutex_lock(&lock);
    ls_status status = tokenizer->grammars ? LS_OK : open_grammars((ls_tokenizer *)tokenizer, err);
    if (status == LS_OK) *out = find(tokenizer->grammars, kind, j.source);
    pthread_mutex_unlock(&lock);
    if (status != LS_OK || *out) return status;

    ls_compiler c;
    status = ls_compiler_run(&c, compile, &j, err);
    if (status != LS_OK) return status;
    pthread_mutex_lock(&lock);
    keep(tokenizer->grammars, *out = j.grammar);
    pthread_mutex_unlock(&lock);
    return LS_OK;
}
