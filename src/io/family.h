/* The architectures, as data: what each is called in files, and what it adds to the plain forward pass. */
#ifndef LS_IO_FAMILY_H
#define LS_IO_FAMILY_H

#include "io/config.h"

enum {
    LS_SUB_NORMS = 1 << 0,        /* a norm before each projection into the residual */
    LS_POST_NORMS = 1 << 1,       /* a norm after each of those */
    LS_HEAD_NORMS = 1 << 2,       /* a norm of each head of Q and K */
    LS_QKV_BIASES = 1 << 3,       /* which the other families may have, but need not */
    LS_SCALED_EMBEDDING = 1 << 4, /* by the root of the width */
    /* How the files store things. */
    LS_GGUF_MAY_LACK_ROPE_BASE = 1 << 7, /* as its files older than that key do, which have the default */
    LS_GGUF_INTERLEAVES = 1 << 8,        /* the rows of Q and K: see ls_tensor */
    LS_FOLDER_NORMS_LESS_ONE = 1 << 9,
    LS_FOLDER_TRANSPOSES = 1 << 10 /* the layers' matrices */
};

typedef enum { LS_PASS_LLAMA, LS_PASS_GPT2, LS_PASS_QWEN35, LS_PASS_GPT_OSS } ls_pass_kind;

/* A module, as transformers names it for this family and as Lockstep does. Lists end with NULLs. */
typedef struct {
    const char *theirs, *ours;
} ls_alias;

/* A size that only some families have, by its keys in a GGUF file and in config.json. Lists end with NULLs. */
typedef struct {
    const char *gguf, *folder;
    size_t offset; /* of its uint32_t in ls_config */
    bool optional; /* in a GGUF file */
} ls_size_key;

static inline uint32_t *ls_size_in(const ls_config *config, const ls_size_key *key) {
    return (uint32_t *)((const char *)config + key->offset);
}

#define LS_SIZES(layer_count, hidden, ffn, head_count, tokens, context)                                                \
    .layers = (layer_count), .width = (hidden), .ffn_width = (ffn), .heads = (head_count), .vocabulary = (tokens),     \
    .context_length = (context)

typedef struct ls_source ls_source;
typedef struct ls_key_writer ls_key_writer;
typedef struct ls_family ls_family;

enum { LS_FAMILY_NAMES = 3 };

struct ls_family {
    ls_pass_kind pass;
    unsigned traits;
    const char *gguf_names[LS_FAMILY_NAMES];  /* the first is the one that we write */
    const char *model_type, *multimodal_type; /* the second, if any, has its settings in text_config */
    const char *classes;                      /* transformers' own, for ls_name_matches */
    const char *harmless;       /* keys, of either kind of file, that change nothing in this family; likewise */
    const ls_alias *modules;    /* beyond, or in place of, Llama's; it may be NULL */
    const ls_alias *parameters; /* those of a layer that are no module's weight or bias, by their whole names */
    const ls_size_key *sizes;
    /* Each handles the keys that not every family has. The config starts as the defaults. */
    void (*read_folder)(ls_keys *keys, const ls_family *family, ls_config *config);
    void (*read_gguf)(ls_keys *keys, const ls_family *family, ls_config *config);
    void (*write_gguf)(ls_key_writer *writer, const ls_config *config);
    /* Unless NULL, says how a folder stores its tensors, once they have GGUF's names. It may add some. */
    ls_status (*adapt_folder)(ls_source *source, const char *path, ls_error *err);
    uint32_t window_period; /* if a file does not say */
    /* Those of its configuration class, where a size of 0 follows from the others. A family has windows, YaRN, partial
     * RoPE or experts only if these do. */
    ls_config defaults;
};

/* Those with files of their own. */
extern const ls_family ls_family_qwen35, ls_family_gpt_oss;

/* Ends with NULL. */
extern const ls_family *const ls_families[];

/* By ls_config's architecture, which must be known. */
const ls_family *ls_family_named(const char *architecture);

#endif
