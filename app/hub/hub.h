/* Finds "hf:" models in the local cache, and downloads them from the Hugging Face hub if they are not there.
 * docs/downloads.md describes the behaviour, the environment variables and the cache. */
#ifndef LOCKSTEP_HUB_H
#define LOCKSTEP_HUB_H

#include <lockstep/base.h>

typedef enum { HUB_TOKENIZER, HUB_EVERYTHING } hub_need;

/* Returns the local path of `model`, which the caller releases with free().
 *   hf:owner/name                 a folder with the configuration, the tokenizer and, for HUB_EVERYTHING, the weights;
 *                                 or the repository's only GGUF file, if it has no safetensors model
 *   hf:owner/name/path/file.gguf  that file; or if it is one part of a split model, the first, beside all the others
 * Progress goes to standard error. On failure it returns NULL and writes the cause and the way out into `err`.
 * Any number of processes and threads may call it at once. */
char *hub_resolve(const char *model, hub_need need, ls_error *err);

#endif
