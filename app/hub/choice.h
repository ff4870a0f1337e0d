/* Which of a snapshot's models a name means. A model is given by the name of its GGUF file, which for a split one is
 * that of its first part, or by HUB_FOLDER. */
#ifndef LOCKSTEP_HUB_CHOICE_H
#define LOCKSTEP_HUB_CHOICE_H

#include "hub/name.h"
#include "hub/snapshot.h"

#define HUB_FOLDER "" /* the safetensors model, with its configuration and tokenizer */
#define HUB_TOKENIZER_FILE "tokenizer.json"
#define HUB_WEIGHTS "model.safetensors"
#define HUB_SHARD_INDEX "model.safetensors.index.json"

typedef enum { HUB_TOKENIZER, HUB_EVERYTHING } hub_need;

bool hub_choose(const hub_name *name, const json_t *snapshot, hub_need need, char model[HUB_PATH_MAX], ls_error *err);

/* The model that a file belongs to. */
bool hub_model_of(const char *file, char model[HUB_PATH_MAX], ls_error *err);

/* Whether a GGUF file is a vision model's projector, which is no model by itself. */
bool hub_is_projector(const char *file);

/* A GGUF model is one file, or parts that are named as in STEM-00002-of-00005.gguf. They count from 1. */
unsigned long hub_count_parts(const char *file);
bool hub_name_part(const char *file, unsigned long part, char out[HUB_PATH_MAX], ls_error *err);

#endif
