/* A model on a device, and what an architecture has to supply. */
#ifndef LS_MODELS_MODEL_H
#define LS_MODELS_MODEL_H

#include "base/error.h"
#include "models/builder.h"

#include <lockstep/model.h>

/* A kind of forward pass is one file that defines one of these, and a row in model.c. Families share them. */
typedef struct {
    /* Writes its forward pass, from ls_build_embedding to ls_build_logits. */
    void (*build)(ls_builder *builder, const ls_config *config);
} ls_architecture;

extern const ls_architecture ls_architecture_llama, ls_architecture_gpt2, ls_architecture_qwen35,
    ls_architecture_gpt_oss;

/* Checks that the source has all the tensors that its architecture needs, and no others. */
ls_status ls_model_check_source(ls_source *source, const char *path, ls_error *err);

/* ls_model_open, on this device and not the one that the options name. */
ls_status ls_model_open_on(const ls_target *device, const char *path, const ls_model_options *options, ls_model **out,
                           ls_error *err);

struct ls_model {
    ls_config config;
    ls_graph graph;
    ls_model_info info;
    ls_device_info device;
    char formats[LS_LIST_SIZE];
};

#endif
