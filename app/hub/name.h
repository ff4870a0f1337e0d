/* The ways in which people write the name of a model on the hub. docs/downloads.md lists them. */
#ifndef LOCKSTEP_HUB_NAME_H
#define LOCKSTEP_HUB_NAME_H

#include "hub/text.h"

#define HUB_MAIN "main"

/* A part that is not given is empty, but for the revision, which is then HUB_MAIN. */
typedef struct {
    char repo[HUB_PATH_MAX];     /* owner/name */
    char revision[HUB_PATH_MAX]; /* a branch, a tag or a commit */
    char file[HUB_PATH_MAX];     /* a GGUF file's path, or a folder's with a slash at its end */
    char quant[HUB_PATH_MAX];    /* "Q4_K_M" */
} hub_name;

/* Whether MODEL is meant for the hub, and is no local path. Unless it starts with "hf:" or "ollama:" or is a URL,
 * anything local that has the name of its first step comes first, so that a slip in "models/llama" is reported as such.
 */
bool hub_is_name(const char *model);

bool hub_parse_name(const char *model, hub_name *out, ls_error *err);

static inline bool hub_is_gguf(const char *file) { return hub_ends_with(file, ".gguf"); }

#endif
