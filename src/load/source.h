/* One description of a model's weights, whether they come from GGUF, from safetensors or from a seed. */
#ifndef LS_LOAD_SOURCE_H
#define LS_LOAD_SOURCE_H

#include "format/format.h"

#include <lockstep/base.h>

/* Every size is checked: at least 1 and within the limits below, heads a multiple of kv_heads, head_size even. */
typedef struct {
    const char *architecture; /* our name for the family: "llama" or "bitnet" */
    uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocabulary, context_length;
    float norm_epsilon;
    ls_activation activation;
    bool tied_head; /* the embedding table is also the output head */
    double rope_base;
    double rope_factor; /* divides the frequencies; 1 for none */
    /* If rope_original_context is not 0, the factor applies as in Llama 3: not to wavelengths under
     * original / high_factor, and in full to those over original / low_factor. */
    double rope_original_context, rope_low_factor, rope_high_factor;
} ls_config;

/* Widths, heads * head_size among them, are limited by LS_MAX_COLUMNS, and a head by LS_MAX_HEAD. */
enum { LS_MAX_LAYERS = 1024, LS_MAX_VOCABULARY = 1 << 21, LS_MAX_CONTEXT = 1 << 24 };

typedef struct ls_source ls_source;

/* `path` is a GGUF file, a Hugging Face folder or "shape:NAME:TYPE". */
ls_status ls_source_open(const char *path, ls_source **out, ls_error *err);
void ls_source_close(ls_source *source);

const ls_config *ls_source_config(const ls_source *source);

/* Tensors go by their GGUF names ("blk.0.attn_q.weight") and lie wholly inside their files. Taking one that is absent
 * gives NULL. */
const ls_tensor *ls_source_take(ls_source *source, const char *name);

/* A tensor that nobody took, or NULL. Running without it would be silently wrong. */
const ls_tensor *ls_source_untaken(const ls_source *source);

/* Tells the system that a tensor has been copied, so that its pages of the file need not stay resident. */
void ls_source_release(const ls_tensor *tensor);

#endif
