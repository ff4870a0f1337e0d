/* config.json, read as the architecture's class in transformers reads it. */
#ifndef LS_IO_SAFETENSORS_CONFIG_H
#define LS_IO_SAFETENSORS_CONFIG_H

#include "io/architecture.h"
#include "io/safetensors/quantized.h"

typedef enum {
    LS_TERNARY_NONE,
    LS_TERNARY_DIVIDE,   /* packed codes, divided by weight_scale */
    LS_TERNARY_MULTIPLY, /* packed codes, times weight_scale */
    LS_TERNARY_MASTERS   /* floats, to be rounded */
} ls_ternary_form;

/* What config.json says about how the weights are stored. */
typedef struct {
    ls_scheme scheme;
    ls_ternary_form ternary;
    bool some_left_float;                /* not every projection is ternary */
    bool no_attention_bias, no_mlp_bias; /* transformers would drop such tensors */
} ls_storage;

/* Reads and checks config.json. */
ls_status ls_folder_read_config(const char *folder, ls_architectures known, ls_config *config, ls_storage *storage,
                                ls_findings *findings, ls_error *err);

/* The rest are for the architectures' hooks. */

/* Llama's sizes, and RMSNorm's epsilon. */
void ls_folder_read_decoder(ls_keys *keys, ls_config *config);

/* `parameters` is the section that transformers 5 writes in place of rope_theta and rope_scaling. */
void ls_folder_read_rope(ls_keys *keys, ls_keys parameters, ls_config *config);

/* Gemma's two kinds of layer have a RoPE each, and only the full layers' can be scaled. */
void ls_folder_read_two_ropes(ls_keys *keys, ls_config *config);

/* The window's size, and layer_types, which overrides the layers that the config has marked so far. */
void ls_folder_read_windows(ls_keys *keys, ls_config *config);

/* Sets flags[i] to whether layer i is of `type`; the others must have full attention. False if there is no list. */
bool ls_folder_read_layer_types(ls_keys *keys, const ls_config *config, const char *type, bool *flags);

#endif
