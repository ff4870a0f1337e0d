/* What a tokenizer keeps for chat: Jinja source, and the spellings of the special tokens that it may print. */
#ifndef LS_CHAT_CHAT_H
#define LS_CHAT_CHAT_H

#include "chat/jinja/jinja.h"
#include "io/gguf/writer.h"
#include "tokenizer/tokenizer.h"
#include "json/json.h"

enum { LS_LONGEST_TEMPLATE = 1 << 20, LS_MOST_PROBES = 96 };

typedef enum { LS_TEMPLATE_DEFAULT, LS_TEMPLATE_TOOL_USE, LS_TEMPLATE_COUNT } ls_template_use;

typedef struct {
    const char *name; /* in a list of named templates */
    const char *gguf_key, *file;
} ls_template_place;

extern const ls_template_place ls_template_places[LS_TEMPLATE_COUNT];

typedef struct {
    const char *variable, *gguf_key;
} ls_special_token;

enum { LS_SPECIAL_BOS, LS_SPECIAL_COUNT = 7 };
extern const ls_special_token ls_special_tokens[LS_SPECIAL_COUNT];

/* A template is parsed each time that it is used, which costs less than encoding what it prints. */
typedef struct ls_chat {
    ls_bytes sources[LS_TEMPLATE_COUNT];  /* empty if there is none */
    ls_bytes spellings[LS_SPECIAL_COUNT]; /* likewise */
    ls_status fault;                      /* of reading them */
    ls_error fault_cause;
    bool replaced;                      /* by the caller's own */
    uint64_t hashes[LS_TEMPLATE_COUNT]; /* of the sources */
    bool reads_clock[LS_TEMPLATE_COUNT];
    _Atomic uint64_t tokenizer_hash;           /* slow, so made at its first use; 0 until then */
    _Atomic uint8_t probed[2][LS_MOST_PROBES]; /* probe.c's answers, without tools and with them; zero until known */
    struct tm date;                            /* pinned, unless it is zero */
} ls_chat;

#define LS_USE_RAW "use --raw and write the prompt in the form that the model expects"
#define LS_GIVEN_TEMPLATE "the template given" /* in place of a path */

/* `path` names it in messages. After a failure, the old source stays. */
ls_status ls_chat_keep_source(ls_chat *chat, ls_template_use use, ls_str source, const char *path, ls_error *err);

bool ls_chat_mentions(const ls_chat *chat, bool has_tools, const char *words);

/* Renders "messages", "tools" and any other variables as they are. */
ls_status ls_chat_render(const ls_tokenizer *tokenizer, json_t *variables, bool cue, const struct tm *now,
                         ls_jinja_output *output, ls_error *err);

/* The time for strftime_now, and the tokenizer's fingerprint on that day. */
struct tm ls_chat_clock(const ls_chat *chat);
uint64_t ls_chat_fingerprint(const ls_tokenizer *tokenizer, const struct tm *now);

/* Gives the fault, if there was one, of reading the templates. */
ls_status ls_chat_check(const ls_tokenizer *tokenizer, ls_error *err);

/* Puts the keys of the templates in force, with any correction. */
void ls_chat_export(const ls_tokenizer *tokenizer, ls_gguf_writer *writer);

#endif
