/* A model's settings, wherever they came from. */
#ifndef LS_LOAD_CONFIG_H
#define LS_LOAD_CONFIG_H

#include <lockstep/kernels.h>

/* Widths, heads * head_size among them, are limited by LS_MAX_COLUMNS, and a head by LS_MAX_HEAD. */
enum { LS_MAX_LAYERS = 1024, LS_MAX_VOCABULARY = 1 << 21, LS_MAX_CONTEXT = 1 << 24 };

typedef struct {
    double base;
    double factor; /* divides the frequencies; 1 for none */
    /* If original_context is not 0, the factor applies as in Llama 3: not to wavelengths under
     * original_context / high_factor, and in full to those over original_context / low_factor. */
    double original_context, low_factor, high_factor;
} ls_rope_config;

/* Every size is checked: at least 1 and within the limits, heads a multiple of kv_heads, head_size even. */
typedef struct {
    const char *architecture; /* the name of its ls_family */
    uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocabulary, context_length;
    float norm_epsilon;
    ls_activation activation;
    bool tied_head; /* the embedding table is also the output head */
    ls_rope_config rope;
    double window_rope_base; /* if not 0, the layers with a window use this base, and no scaling */
    float attention_scale;   /* of the scores; 0 for 1 / sqrt(head_size) */
    uint32_t window;         /* the keys that a query sees, in the layers that are windowed */
    bool windowed[LS_MAX_LAYERS];
} ls_config;

/* Stores the value that a file gives for `key`, if it is positive and fits. */
ls_status ls_config_set_size(uint32_t *size, int64_t value, const char *path, const char *key, ls_error *err);

/* Gives a window to all but the last of every `period` layers. */
void ls_config_set_period(ls_config *config, uint32_t period);

/* Sets the activation by transformers' name for it; and gives that name. */
ls_status ls_config_set_activation(ls_config *config, const char *name, size_t length, const char *path,
                                   const char *key, ls_error *err);
const char *ls_activation_name(ls_activation activation);

/* Enforces what ls_config promises. */
ls_status ls_config_check(const ls_config *config, const char *path, ls_error *err);

#endif
