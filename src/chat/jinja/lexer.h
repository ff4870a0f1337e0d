/* Cuts a template into tokens, and applies Jinja's rules for white space with trim_blocks and lstrip_blocks on. */
#ifndef LS_CHAT_JINJA_LEXER_H
#define LS_CHAT_JINJA_LEXER_H

#include "chat/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,     /* between tags */
    TOKEN_OPEN,     /* {{ or {% */
    TOKEN_CLOSE,    /* }} or %} */
    TOKEN_NAME,     /* keywords too */
    TOKEN_CONSTANT, /* a string or a number */
    TOKEN_SYMBOL
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    uint32_t line;
    ls_str spelling;
    jinja_value value; /* of a text or a constant */
} jinja_token;

/* A copy of one looks ahead without moving the original. */
typedef struct {
    jinja_run *run;
    jinja_text source;
    size_t at;
    uint32_t line;
    const char *closer; /* of the tag that is open, or NULL */
    size_t braces;      /* open in that tag, where "}}" then closes dicts */
} jinja_lexer;

jinja_lexer ls_jinja_start_lexer(jinja_run *run, ls_str source);
jinja_token ls_jinja_next_token(jinja_lexer *lexer);

#endif
