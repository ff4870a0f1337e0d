/* Chat formats, and the parser that splits a reply into its parts. The parts do not depend on how tokens divide the
 * text, and every byte that a model writes outside a header is in one of them.
 *
 * A format is one file that defines an ls_chat_format, and one row in format.c. */
#ifndef LS_CHAT_FORMATS_FORMAT_H
#define LS_CHAT_FORMATS_FORMAT_H

#include "tokenizer/vocabulary.h"

#include <lockstep/model.h>

#define LS_THINK "<think>"
#define LS_END_THINK "</think>"
#define LS_TOOL_CALL "<tool_call>"
#define LS_END_TOOL_CALL "</tool_call>"

/* The events, and what only on_text shows: a tag by itself, white space beside one, or a call as it is written. */
typedef enum {
    LS_PART_TEXT = LS_EVENT_TEXT,
    LS_PART_REASONING = LS_EVENT_REASONING,
    LS_PART_CALL = LS_EVENT_CALL,
    LS_PART_MARKUP
} ls_reply_part;

/* For a call, `text` has the arguments. It may be empty. */
typedef void ls_reply_part_fn(void *user, ls_reply_part part, ls_str text, const char *name);

/* A format's own state starts with this. */
typedef struct {
    const struct ls_chat_format *format;
    const ls_vocabulary *vocabulary;
    const ls_generate_options *options;
    ls_reply_part_fn *emit;
    void *user;
    ls_reply_part part; /* that the reply is in */
    ls_bytes held;      /* text that has yet to be emitted */
    ls_status status;   /* of the first failure, which `err` explains */
    ls_error *err;
} ls_reply_parser;

/* The first two may be NULL. */
typedef struct ls_chat_format {
    const char *tools_marker; /* what a template prints, given tools, if it asks for calls in this format */
    /* The source to use in place of a model's template, which may be empty; or NULL. */
    const char *(*correct_template)(const ls_vocabulary *vocabulary, ls_str architecture, ls_str source);

    size_t size; /* of its parser's state; 0 if its replies need no parser of their own */
    /* Whether the prompt is in this format. If so, it finds which part the prompt's last tokens have opened. */
    bool (*start)(ls_reply_parser *parser, const int32_t *prompt, size_t count);
    /* Takes a control token, if it is one of the format's own. */
    bool (*control)(ls_reply_parser *parser, ls_str spelling);
    /* Emits the held text that no later text could change. */
    void (*read)(ls_reply_parser *parser);
    /* Emits the rest. `cut` says that the model had not finished. */
    void (*finish)(ls_reply_parser *parser, bool cut);
} ls_chat_format;

extern const ls_chat_format ls_format_bitnet, ls_format_harmony, ls_format_tags;
extern const ls_chat_format *const ls_chat_formats[]; /* ends with NULL */

/* Opens a parser for the reply to a prompt. `settings` has the vocabulary, options, emit, user and err. Close *out
 * whether or not this fails. */
ls_status ls_parser_open(const ls_reply_parser *settings, const int32_t *prompt, size_t count, ls_reply_parser **out);
void ls_parser_close(ls_reply_parser *parser); /* accepts NULL */

/* Takes more of the reply's text, in whole characters. */
void ls_parser_push(ls_reply_parser *parser, ls_str text);

/* ---- For formats ---- */

/* Appends, unless the parser has failed. */
void ls_parser_append(ls_reply_parser *parser, ls_bytes *to, ls_str text);

/* Forgets the first bytes held, or emits them. */
void ls_parser_drop(ls_reply_parser *parser, size_t length);
void ls_parser_emit(ls_reply_parser *parser, ls_reply_part part, size_t length);

static inline ls_str ls_parser_held(const ls_reply_parser *parser) {
    return parser->held.length ? ls_bytes_str(&parser->held) : ls_str_of("");
}

static inline ls_str ls_str_after(ls_str text, size_t count) { return ls_str_slice(text, count, text.length); }

/* Whether more text could make this one start with the word. */
static inline bool ls_str_may_become(ls_str text, const char *word) {
    return text.length < strlen(word) && memcmp(text.data, word, text.length) == 0;
}

/* The length of the white space at either end of a text, and the text without both. */
size_t ls_leading_space(ls_str text);
size_t ls_trailing_space(ls_str text);
ls_str ls_trim_space(ls_str text);

#endif
