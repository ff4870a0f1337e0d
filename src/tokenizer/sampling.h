/* The sampling defaults that a model's files give, in generation_config.json or in GGUF's general.sampling.* keys. */
#ifndef LS_TOKENIZER_SAMPLING_H
#define LS_TOKENIZER_SAMPLING_H

#include "io/gguf/writer.h"
#include "json/json.h"

enum { LS_SAMPLING_PARAMETERS = 8 };

/* Starts zeroed. The values are floats, as in GGUF, so that a folder and the file made from it agree. */
typedef struct {
    bool given[LS_SAMPLING_PARAMETERS];
    float values[LS_SAMPLING_PARAMETERS];
    ls_bytes suppressed; /* int32_t ids that are never sampled, which the model may lack. Its data goes to ls_free */
    ls_status fault;     /* for generating: a key would change a reply in a way that Lockstep lacks */
    ls_error fault_cause;
} ls_sampling_defaults;

/* `config` may be NULL. `folder` and `file` name it in messages. */
ls_status ls_sampling_defaults_read_json(ls_sampling_defaults *defaults, const json_t *config, const char *folder,
                                         const char *file, ls_error *err);
ls_status ls_sampling_defaults_read_gguf(ls_sampling_defaults *defaults, const ls_gguf *gguf, ls_error *err);
void ls_sampling_defaults_write(const ls_sampling_defaults *defaults, ls_gguf_writer *writer);

/* `name` is as for ls_tokenizer_sampling_default. */
bool ls_sampling_defaults_find(const ls_sampling_defaults *defaults, const char *name, double *value);

#endif
