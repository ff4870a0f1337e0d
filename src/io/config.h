/* A model's settings, wherever they came from. */
#ifndef LS_IO_CONFIG_H
#define LS_IO_CONFIG_H

#include "io/keys.h"
#include "numerics/delta.h"
#include "numerics/routing.h"

/* LS_MAX_COLUMNS limits the hidden and intermediate sizes and heads * head_size, and LS_MAX_HEAD limits a head. */
enum { LS_MAX_LAYERS = 1024, LS_MAX_VOCABULARY = 1 << 21, LS_MAX_CONTEXT = 1 << 24 };

typedef struct {
    double base;
    double factor; /* divides the frequencies; 1 for none */
    /* If original_context is not 0, the factor applies as in Llama 3: not to wavelengths under
     * original_context / high_factor, and in full to those over original_context / low_factor. */
    double original_context, low_factor, high_factor;
    /* As YaRN does it instead: the blend between those follows the logarithm of the wavelength, and scores grow. */
    bool yarn;
    bool truncated; /* YaRN's blend starts and ends at whole pairs */
    /* LongRoPE instead gives each pair its own factor, in one list for the original context and one for any longer. */
    bool longrope, extended; /* the second says that the model's context is longer */
    float short_factors[LS_MAX_HEAD / 2], long_factors[LS_MAX_HEAD / 2];
    float attention_factor; /* multiplies the channels that turn; 0 for what YaRN's paper gives, or else none */
    double turning_share; /* unless 0, only this share of the pairs turn, the fastest, at the rates of a whole head's */
} ls_rope_config;

#define LS_YARN_GROWTH 0.1 /* of a query and of a key, with the logarithm of the factor, as its paper fits it */

/* The tensors in which a GGUF file has LongRoPE's lists. */
#define LS_SHORT_FACTORS_NAME "rope_factors_short.weight"
#define LS_LONG_FACTORS_NAME "rope_factors_long.weight"

/* How a text's last hidden states become its result. The numbers are GGUF's. */
typedef enum {
    LS_POOLING_NONE = 0, /* the model generates */
    LS_POOLING_MEAN,
    LS_POOLING_CLS,
    LS_POOLING_LAST,
    LS_POOLING_RANK /* a classifier makes one score of the first */
} ls_pooling;

enum { LS_MAX_ENCODER_CONTEXT = 16384 }; /* a text goes through an encoder in one pass */

/* What an embedder or a reranker does around its transformer. */
typedef struct {
    ls_pooling pooling;
    bool normalizes;     /* a vector to unit length */
    bool sigmoid;        /* of a score */
    bool skips_prompt;   /* the mean leaves out the tokens up to the prompt's end */
    bool lowercases;     /* texts must not keep their case */
    uint32_t max_tokens; /* of a text; 0 for the context */
    uint32_t dimensions; /* that a vector is cut to; 0 for all */
} ls_embedding_config;

typedef struct ls_architecture ls_architecture;

/* Every size is checked: at least 1 and within the limits, heads a multiple of kv_heads, head_size even. */
typedef struct {
    const ls_architecture *architecture;
    uint32_t layers, hidden_size, intermediate_size, heads, kv_heads, head_size, vocabulary, context_length;
    float norm_epsilon;
    ls_activation activation;
    bool tied_head; /* the embedding table is also the output head */
    ls_rope_config rope;
    double window_rope_base; /* if not 0, the layers with a window use this base, and no scaling */
    float attention_scale;   /* of the scores; 0 for 1 / sqrt(head_size) */
    uint32_t window;         /* the keys that a query sees, in the layers that are windowed */
    bool windowed[LS_MAX_LAYERS];

    /* These are 0 in an architecture that has no use for them. */
    uint32_t rotary_dim;                 /* the channels at the start of a head that RoPE turns */
    uint32_t no_rope_interval;           /* the last of every so many layers has no RoPE */
    uint32_t experts, experts_per_token; /* each expert has the intermediate size */
    uint32_t shared_expert_size;         /* the intermediate size of one more expert, which every token takes */
    uint32_t full_attention_interval; /* the last of every so many layers has attention, and the others a delta net */
    ls_delta_heads delta;
    uint32_t conv_kernel;    /* the taps of a delta net's convolution */
    uint32_t draft_layers;   /* further layers in a GGUF file, for speculation, which are not run */
    float query_temperature; /* how fast queries grow past YaRN's original context. The context then ends there */
    float logit_cap;         /* logits become cap * tanh(logit / cap) */
    uint32_t window_head_size, window_kv_heads; /* of the layers with a window */
    uint32_t shared_kv_layers; /* the last so many attend to the cache of the last earlier layer of their kind... */
    bool doubles_ffn;          /* ...and may have twice the intermediate size */
    bool keys_are_values;      /* in the layers with no window, before any norm or RoPE */
    uint32_t layer_input_size; /* of each layer's own embedding of a token */
    uint32_t hadamard_size;    /* of the blocks of the tensors that are rotated */
    uint32_t token_types;      /* rows of an encoder's table of those */
    uint32_t first_position;   /* rows of a folder's table of positions that come before a text's first */
    ls_embedding_config embedding;
} ls_config;

/* The config as the layers with a window of their own sizes have it. */
ls_config ls_config_of_windows(const ls_config *config);

/* Of all the heads: the queries; the keys, or the values; and the three side by side. */
static inline size_t ls_query_width(const ls_config *c) { return (size_t)c->heads * c->head_size; }
static inline size_t ls_key_width(const ls_config *c) { return (size_t)c->kv_heads * c->head_size; }
static inline size_t ls_qkv_width(const ls_config *c) { return ls_query_width(c) + 2 * ls_key_width(c); }

static inline size_t ls_config_rotated(const ls_config *c) { return c->rotary_dim ? c->rotary_dim : c->head_size; }

static inline bool ls_config_attends(const ls_config *c, size_t layer) {
    return !c->full_attention_interval || (layer + 1) % c->full_attention_interval == 0;
}

static inline bool ls_config_has_rope(const ls_config *c, size_t layer) {
    return !c->no_rope_interval || (layer + 1) % c->no_rope_interval != 0;
}

/* Gives a window to all but the last of every `period` layers. */
enum { LS_EVERY_LAYER = LS_MAX_LAYERS + 1 };
void ls_config_set_period(ls_config *config, uint32_t period);

/* Gives every layer this window; or none, if it is 0 or holds the whole context. */
void ls_config_set_window(ls_config *config, uint32_t window);

/* Turns YaRN on, with its paper's bounds, and lengthens the context to what it reaches. The factor and the original
 * context are set already. */
void ls_config_set_yarn(ls_config *config);
/* Makes its attention factor a ratio of two of the paper's, whose growths are multiplied by these. */
void ls_config_set_yarn_ratio(ls_config *config, double own, double divisor);

/* Sets the activation by transformers' name for it; and gives that name. */
void ls_config_read_activation(ls_keys *keys, const char *key, ls_config *config);
const char *ls_activation_name(ls_activation activation);

/* Enforces what ls_config promises. */
ls_status ls_config_check(const ls_config *config, const char *path, ls_error *err);

#endif
