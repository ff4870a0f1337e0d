/* All that sets an architecture apart. Each is a file or a row in models/, and the loaders follow what it says. */
#ifndef LS_IO_ARCHITECTURE_H
#define LS_IO_ARCHITECTURE_H

#include "io/source.h"

/* The lists of the next four types end with {0}. */

/* A module's name in transformers, and in GGUF. */
typedef struct {
    const char *folder, *gguf;
} ls_alias;

/* A size that only some architectures have, by its keys in a GGUF file and in config.json. */
typedef struct {
    const char *gguf, *folder;
    size_t offset; /* of its uint32_t in ls_config */
    bool optional; /* in a GGUF file */
} ls_size_key;

/* A key of config.json that may have only this value. */
typedef struct {
    const char *name;
    double value;
    const char *meaning;
} ls_fixed_key;

/* The sizes of "shape:NAME:TYPE". Committed digests depend on them. Tiny ones are for tests, and awkward on purpose. */
typedef struct {
    const char *name;
    uint32_t hidden_size, intermediate_size, layers, heads, kv_heads, head_size, vocabulary, context_length;
    float rope_base, norm_epsilon;
    uint32_t window;
    bool tied_head;
    uint32_t experts[2]; /* in a layer, and for a token */
    ls_delta_heads delta;
    uint32_t shared_expert_size;
    struct {
        uint32_t window_period, window_kv_heads, window_head_size, shared_kv_layers, layer_input_size;
        bool keys_are_values, doubles_ffn;
    } gemma4;
    uint32_t rotary_dim;    /* 0 for the architecture's share of a head */
    uint32_t yarn_factor;   /* 0 for the architecture's scaling */
    uint32_t hadamard_size; /* unless 0, it is stored as Bonsai 2 is */
    ls_pooling pooling;
} ls_shape;

static inline uint32_t *ls_size_in(const ls_config *config, const ls_size_key *key) {
    return (uint32_t *)((const char *)config + key->offset);
}

#define LS_SIZES(layer_count, hidden, ffn, head_count, tokens, context)                                                \
    .layers = (layer_count), .hidden_size = (hidden), .intermediate_size = (ffn), .heads = (head_count),               \
    .vocabulary = (tokens), .context_length = (context)

typedef struct ls_builder ls_builder;
typedef struct ls_key_writer ls_key_writer;

enum { LS_GGUF_NAMES = 3 };

struct ls_architecture {
    const char *name;
    const char *gguf_names[LS_GGUF_NAMES];    /* general.architecture; the first is the one that we write */
    const char *model_type, *multimodal_type; /* the second, if any, has its settings in text_config */
    /* Lists for ls_name_matches: its classes in transformers; keys, in either kind of file, that change nothing for it;
     * and a folder's tensors that it has no need of. */
    const char *classes, *harmless, *skipped;
    bool is_encoder;           /* its attention has no mask, so it only embeds or reranks */
    bool may_embed;            /* it is a decoder that embeds if its files pool the last token */
    const char *pre_tokenizer; /* for a GGUF file that names none, or NULL */

    const ls_alias *modules;        /* beyond, or in place of, the usual ones in io/safetensors/folder.c */
    const ls_alias *parameters;     /* those of a layer that are no module's weight or bias, by their whole names */
    const ls_alias *expert_modules; /* those under "mlp.experts.E.", which become "blk.N.MODULE.E" */
    const ls_alias *ollama_names; /* of a layer's tensors, in place of the folder's, where they are not GGUF's usual */
    bool folder_floats_only;      /* it takes neither ternary weights nor MXFP4 */
    bool gguf_interleaves, folder_norms_less_one, folder_transposes; /* how files store tensors: see ls_tensor */
    /* Unless NULL, each says more of how its kind of file stores tensors, once they have GGUF's names. It may add some.
     */
    ls_status (*adapt_folder)(ls_source *source, const char *path, ls_error *err);
    ls_status (*adapt_gguf)(ls_source *source, const char *path, ls_error *err);

    /* The keys that not every architecture has. When these read them, the config starts as the defaults. */
    const ls_size_key *sizes;
    const ls_fixed_key *fixed;
    const char *own_gguf_sizes; /* a list of the usual ones that may differ by layer, which these read and write */
    void (*read_folder)(ls_keys *keys, ls_config *config);
    void (*read_gguf)(ls_keys *keys, ls_config *config);
    void (*write_gguf)(ls_key_writer *writer, const ls_config *config);
    bool gguf_may_lack_rope_base; /* as files older than that key do */
    uint32_t window_period;       /* if a file does not say which layers have the window */

    /* Writes its forward pass, from ls_build_embedding to ls_build_logits or, in an encoder, to its pooling. */
    void (*build)(ls_builder *builder, const ls_config *config);
    unsigned traits; /* for hooks that several share: see models/llama.h */
    const ls_shape *shapes;
    const char *rates; /* unless NULL, a layer's vector that holds rates of decay, which a shape makes negative */
    /* Those of its class in transformers, where a size of 0 follows from the others. It has windows, partial RoPE or
     * experts only if these do. */
    ls_config defaults;
};

/* Those that a loader may choose from, ending with NULL. */
typedef const ls_architecture *const *ls_architectures;

#endif
