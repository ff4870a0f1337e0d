/* Finds models in the local caches, and downloads them from the Hugging Face hub if they are not there.
 * docs/downloads.md describes the names, the behaviour, the environment variables and the cache. */
#ifndef LOCKSTEP_HUB_H
#define LOCKSTEP_HUB_H

#include "hub/choice.h"

/* Returns the local path of `model`, which the caller releases with free(). It is a folder with the configuration, the
 * tokenizer and, for HUB_EVERYTHING, the weights; or a GGUF file; or a split one's first part, beside all the others.
 * Progress goes to standard error. On failure it returns NULL and writes the cause and the way out into `err`.
 * Any number of processes and threads may call it at once. */
char *hub_resolve(const char *model, hub_need need, ls_error *err);

/* The same for the commit that the hub has now, whatever the caches hold. */
char *hub_pull(const char *model, ls_error *err);

/* Whether all of a model's files are in `folder`, under the snapshot's commit. */
bool hub_is_whole(const char *folder, const json_t *snapshot, const char *model);

#endif
