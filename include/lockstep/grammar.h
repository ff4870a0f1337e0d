/* Structured output: grammars that a reply must follow. docs/structured-output.md has the keywords and the limits. */
#ifndef LOCKSTEP_GRAMMAR_H
#define LOCKSTEP_GRAMMAR_H

#include <lockstep/text.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Compiled for one tokenizer, which must outlive it. Any number of threads and replies may share one. */
typedef struct ls_grammar ls_grammar;

typedef enum {
    LS_GRAMMAR_JSON_SCHEMA = 0, /* the source is a JSON Schema */
    LS_GRAMMAR_JSON_OBJECT = 1, /* any JSON object; there is no source */
    LS_GRAMMAR_REGEX = 2,       /* a regular expression that the whole answer matches */
    LS_GRAMMAR_CHOICE = 3,      /* a JSON array of strings, of which the answer is one */
    LS_GRAMMAR_RULES = 4        /* JSON that composes text, control tokens and schemas, as tool calls need */
} ls_grammar_kind;

/* Compiles on the calling thread. The tokenizer keeps the last grammars, so opening one of those again is cheap.
 * LS_ERR_ARGUMENT:    the source is malformed, or nothing could match it.
 * LS_ERR_UNSUPPORTED: it has a keyword that cannot be enforced, which the message names, or is past a limit. */
ls_status ls_grammar_open(const ls_tokenizer *tokenizer, ls_grammar_kind kind, const char *source, size_t length,
                          ls_grammar **out, ls_error *err);
void ls_grammar_close(ls_grammar *grammar);

/* ---- Tool calls ---- */

enum {
    LS_TOOLS_REQUIRED = 1, /* the reply is calls, and no answer */
    LS_TOOLS_SINGLE = 2,   /* it has one call at most */
    LS_TOOLS_ANSWER = 4    /* a reply without calls must match `answer` */
};

typedef struct {
    size_t size;
    const char *tools;  /* as in ls_chat_request. The arguments of one with "strict": true must fit its schema */
    const char *names;  /* a JSON array of those that may be called; NULL: all */
    const char *answer; /* the source of a grammar */
    size_t answer_length;
    ls_grammar_kind answer_kind;
    uint32_t flags; /* 0 */
} ls_tool_use;
#define ls_tool_use_init(use) ls_tool_use_init_sized(use, sizeof(ls_tool_use))
void ls_tool_use_init_sized(ls_tool_use *use, size_t size);

/* The grammar of a chat's reply, with calls in the form that the template asks for; or if it lacks LS_CHAT_TOOLS, in
 * that of LS_CHAT_PLAIN_TOOLS. A required call fits its schema even if it is not strict, where that can be enforced.
 * *out is NULL if there is nothing to enforce but LS_TOOLS_SINGLE, for which on_event can stop at the first call. */
ls_status ls_grammar_open_tools(const ls_tokenizer *tokenizer, const ls_tool_use *use, ls_grammar **out, ls_error *err);

/* ---- For a sampler of your own. ls_generate needs only the `grammar` in its options ---- */

/* A position in a grammar, which must outlive it. One thread at a time may use it. */
typedef struct ls_matcher ls_matcher;

ls_status ls_matcher_open(const ls_grammar *grammar, ls_matcher **out, ls_error *err);
void ls_matcher_close(ls_matcher *matcher);

/* Sets bit t % 32 of mask[t / 32] if token t may come next, and clears the rest of the `words`. The tokens that end a
 * reply may come once the text is complete. */
ls_status ls_matcher_mask(ls_matcher *matcher, uint32_t *mask, size_t words, ls_error *err);

/* Moves past a token. If it may not come next, this fails with LS_ERR_ARGUMENT and nothing changes. */
ls_status ls_matcher_accept(ls_matcher *matcher, int32_t token, ls_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
