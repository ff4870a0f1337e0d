/* Ollama's store of models, which is only ever read. It holds:
 *   manifests/HOST/OWNER/NAME/TAG   JSON that lists a model's layers, one of which is a GGUF file
 *   blobs/sha256-HASH               each layer */
#ifndef LOCKSTEP_HUB_OLLAMA_H
#define LOCKSTEP_HUB_OLLAMA_H

#include "hub/text.h"

#define HUB_OLLAMA_SCHEME "ollama:"

/* Gives the GGUF file of "ollama:[[HOST/]OWNER/]NAME[:TAG]". */
bool hub_ollama_find(const char *model, char path[HUB_PATH_MAX], ls_error *err);

#endif
