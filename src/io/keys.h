/* Reads a model's settings from config.json or from a GGUF header, and accounts for every key: one that nobody read is
 * refused unless it cannot change the logits. A reader remembers the first failure and then does nothing, so an
 * architecture's code needs no checks. */
#ifndef LS_IO_KEYS_H
#define LS_IO_KEYS_H

#include "io/findings.h"
#include "io/gguf/gguf.h"
#include "json/json.h"

enum { LS_KEY_SIZE = 160, LS_MOST_READ_KEYS = 64 };

/* An object of config.json, which may be absent, or the keys that follow a GGUF file's architecture. */
typedef struct {
    const json_t *json;
    const ls_gguf *gguf;
    const char *path;
    ls_status *status; /* shared with its sections */
    ls_error *err;
    ls_findings *findings;        /* unless NULL, a refusal is no failure */
    char prefix[LS_KEY_SIZE / 2]; /* such as "llama." or "text_config." */
    char name[LS_KEY_SIZE];       /* the last key that was looked up, with its prefix */
    const char *read[LS_MOST_READ_KEYS];
    size_t read_count;
} ls_keys;

/* Whether a name matches one of a list such as "use_cache *_id unsloth* *dropout*". The list may be NULL. */
bool ls_name_matches(ls_str name, const char *patterns);

/* Keeps the first failure. Returns whether there has been none. */
bool ls_keys_check(ls_keys *keys, ls_status status);

/* All the calls below count their key as read, and keep the pointer. A JSON null is absent. */
bool ls_keys_has(ls_keys *keys, const char *key);
bool ls_keys_is_null(ls_keys *keys, const char *key);
void ls_keys_require(ls_keys *keys, const char *key);

/* Each returns whether it gave a value. An absent key leaves *value alone, so set the default first. */
bool ls_keys_integer(ls_keys *keys, const char *key, int64_t *value);
bool ls_keys_size(ls_keys *keys, const char *key, uint32_t *value); /* at least 1 */
bool ls_keys_number(ls_keys *keys, const char *key, double *value);
bool ls_keys_float(ls_keys *keys, const char *key, float *value);
bool ls_keys_bool(ls_keys *keys, const char *key, bool *value);
bool ls_keys_text(ls_keys *keys, const char *key, ls_str *value);

/* These two are for config.json, and the next for GGUF. An empty object counts as absent. */
ls_keys ls_keys_section(ls_keys *keys, const char *key);
const json_t *ls_keys_list(ls_keys *keys, const char *key);
ls_gguf_array ls_keys_integers(ls_keys *keys, const char *key);

/* "KEY is VALUE, which Lockstep cannot run; use a model with SUPPORTED" */
void ls_keys_refuse(ls_keys *keys, const char *key, ls_str value, const char *supported);
/* Each refuses a key that is there with another value. */
void ls_keys_expect(ls_keys *keys, const char *key, double value, const char *supported);
void ls_keys_expect_bool(ls_keys *keys, const char *key, bool value, const char *supported);

/* What makes a key that nobody read safe to pass over. One that is null, false, zero or empty always is. */
typedef struct {
    const char *harmless[2]; /* lists for ls_name_matches: the file format's, and the architecture's */
    const json_t *repeats;   /* the key only repeats what this object says */
    bool notes;              /* its name has no word of a forward pass in it, such as rope, norm or scale */
} ls_unread;

void ls_keys_refuse_unread(ls_keys *keys, ls_unread rules);

/* The same for every key of a GGUF file's part. Outside the architecture's prefix a key must match `others`, or be a
 * note in text. A later part may also repeat the keys of the first. */
void ls_keys_refuse_unread_part(ls_keys *keys, const ls_gguf *part, ls_unread rules, const char *others);

#endif
