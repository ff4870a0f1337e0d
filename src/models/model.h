/* A model on a device, and what an architecture has to supply. */
#ifndef LS_MODELS_MODEL_H
#define LS_MODELS_MODEL_H

#include "base/error.h"
#include "models/bind.h"
#include "models/pass.h"

#include <lockstep/model.h>

/* A kind of forward pass is one file that defines one of these, and a row in model.c. Families share them. */
typedef struct {
    /* Takes its tensors from the source. Returns its weights as one allocation for ls_free, or NULL if memory ran out.
     */
    void *(*bind)(ls_binder *binder, const ls_config *config);
    /* Writes its forward pass, from tokens to ls_pass_logits. */
    void (*forward)(ls_pass *pass, const ls_config *config, const void *weights);
} ls_architecture;

extern const ls_architecture ls_architecture_llama, ls_architecture_gpt2, ls_architecture_qwen35,
    ls_architecture_gpt_oss;

/* Checks that the source has all the tensors that its architecture needs, and no others. */
ls_status ls_model_check_source(ls_source *source, const char *path, ls_error *err);

struct ls_model {
    const ls_architecture *architecture;
    ls_config config;
    void *weights;
    ls_arena memory;
    ls_model_info info;
    ls_device_info device;
    char formats[LS_LIST_SIZE];
};

#endif
