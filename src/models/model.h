/* A model on a device, and the source that it comes from. */
#ifndef LS_MODELS_MODEL_H
#define LS_MODELS_MODEL_H

#include "models/builder.h"
#include "models/shares.h"

#include <lockstep/embed.h>

extern const ls_architecture *const ls_all_architectures[]; /* it ends with NULL */

/* `path` is a GGUF file, a Hugging Face folder or "shape:NAME:TYPE". */
ls_status ls_source_open(const char *path, ls_source **out, ls_error *err);

/* Checks that the source has all the tensors that its architecture needs, and no others. */
ls_status ls_model_check_source(ls_source *source, const char *path, ls_error *err);

/* ls_model_open, on these devices and not the ones that the options name. */
ls_status ls_model_open_on(const ls_device_set *devices, const char *path, const ls_model_options *options,
                           ls_model **out, ls_error *err);

/* The steps of loading that an update shares: the graph from the source, and then the model's info. */
ls_status ls_model_build(ls_builder *b);
void ls_model_summarize(ls_model *model, ls_builder *b);

/* Whether these options of a context are in range. */
ls_status ls_check_batch(size_t batch, size_t sequences, ls_error *err);

/* A pass of an encoder holds a text for each so many of its rows, at most. */
enum { LS_ROWS_PER_TEXT = 8 };

struct ls_model {
    ls_config config;
    ls_graph graph;
    ls_model_info info;
    ls_embedder_info embedder_info;
    ls_bytes prompts; /* see io/embedding.h */
    char prompt_names[LS_LIST_SIZE];
    ls_shares shares;
    char formats[LS_LIST_SIZE];
    bool has_weights;

    /* For ls_model_update. */
    bool takes_tensors, is_half_updated;
    const ls_format *quant;
    size_t threads;
    uint64_t version; /* of its weights, which a cache is good for */
};

#endif
