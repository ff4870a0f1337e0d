/* Chat formats, and the parser that splits a reply into its parts. The parts do not depend on how tokens divide the
 * text, and every byte that a model writes outside a header is in one of them.
 *
 * A format is one file that defines an ls_chat_format, and one row in format.c. */
#ifndef LS_CHAT_FORMATS_FORMAT_H
#define LS_CHAT_FORMATS_FORMAT_H

#include "tokenizer/vocabulary.h"
#include "json/scan.h"

#include <jansson.h>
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
    LS_PART_ARGUMENTS = LS_EVENT_ARGUMENTS,
    LS_PART_MARKUP
} ls_reply_part;

/* For a call, `text` has the arguments. It may be empty. */
typedef void ls_reply_part_fn(void *user, ls_reply_part part, ls_str text, const char *name);

/* How far the arguments of the call in progress have been streamed. Places count from the start of the call's text.
 * Starts zeroed. */
typedef struct {
    enum { LS_AT_NAME, LS_IN_JSON, LS_AT_KEY, LS_IN_VALUE, LS_STREAMED } state;
    const json_t *function; /* among the tools */
    size_t scanned;
    ls_json_nesting nesting;
    const json_t *schema; /* of the element whose value it is in, */
    size_t value, sent;   /* where that starts, and how far it has been emitted */
} ls_call_progress;

/* A format's own state starts with this. */
typedef struct {
    const struct ls_chat_format *format;
    const ls_vocabulary *vocabulary;
    const ls_generate_options *options;
    ls_reply_part_fn *emit;
    void *user;
    ls_reply_part part; /* that the reply is in */
    ls_bytes held;      /* text that has yet to be emitted */
    json_t *tools;      /* the options', once they have been needed */
    ls_call_progress progress;
    ls_status status; /* of the first failure, which `err` explains */
    ls_error *err;
} ls_reply_parser;

struct ls_marks;
struct ls_rule_writer;

/* The first four may be NULL. */
typedef struct ls_chat_format {
    const char *tools_marker; /* what a template prints, given tools, if it asks for calls in this format */
    /* Writes the grammar of a reply that may have such calls: see rules.h. */
    void (*write_rules)(struct ls_rule_writer *writer);
    /* What to put after a prompt that ends in `cue` for the reply to start with its answer; or NULL. */
    const char *(*skip_reasoning)(ls_str cue, bool has_tools);
    /* The source to use in place of a model's template, which may be empty; or NULL. */
    const char *(*correct_template)(const ls_vocabulary *vocabulary, ls_str architecture, ls_str source);

    const struct ls_marks *marks; /* NULL unless its parser is marked.h's */
    size_t size;                  /* of its parser's state; 0 if its replies need no parser of their own */
    /* Whether the prompt is in this format. If so, it finds which part the prompt's last tokens have opened. */
    bool (*start)(ls_reply_parser *parser, const int32_t *prompt, size_t count);
    /* Takes a control token, if it is one of the format's own. */
    bool (*control)(ls_reply_parser *parser, ls_str spelling);
    /* Emits the held text that no later text could change. */
    void (*read)(ls_reply_parser *parser);
    /* Emits the rest. `cut` says that the model had not finished. */
    void (*finish)(ls_reply_parser *parser, bool cut);
} ls_chat_format;

extern const ls_chat_format ls_format_bitnet, ls_format_harmony, ls_format_llama3, ls_format_gemma4, ls_format_mistral,
    ls_format_phi4, ls_format_elements, ls_format_tags;
enum { LS_CHAT_FORMATS = 8 };
extern const ls_chat_format *const ls_chat_formats[LS_CHAT_FORMATS + 1]; /* ends with NULL */

/* Opens a parser for the reply to a prompt. `settings` has the vocabulary, options, emit, user and err. Close *out
 * whether or not this fails. */
ls_status ls_parser_open(const ls_reply_parser *settings, const int32_t *prompt, size_t count, ls_reply_parser **out);
void ls_parser_close(ls_reply_parser *parser); /* accepts NULL */

/* Takes more of the reply's text, in whole characters. */
void ls_parser_push(ls_reply_parser *parser, ls_str text);

/* The object with the name: OpenAI wraps that of a call or a tool, and transformers need not. */
static inline json_t *ls_function(json_t *call) {
    json_t *function = json_object_get(call, "function");
    return json_is_object(function) ? function : call;
}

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

/* Takes a word from the start of the text, if it is there. */
static inline bool ls_str_take(ls_str *text, const char *word) {
    if (!ls_str_starts_with(*text, word)) return false;
    *text = ls_str_after(*text, strlen(word));
    return true;
}

/* Whether more text could make this one start with the word. */
static inline bool ls_str_may_become(ls_str text, const char *word) {
    return text.length < strlen(word) && memcmp(text.data, word, text.length) == 0;
}

/* The length of the white space at either end of a text, and the text without both. */
size_t ls_leading_space(ls_str text);
size_t ls_trailing_space(ls_str text);
ls_str ls_trim_space(ls_str text);

static inline ls_str ls_skip_space(ls_str text) { return ls_str_after(text, ls_leading_space(text)); }

#endif
