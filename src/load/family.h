/* The architectures, as data: what each is called in files, and what it adds to the plain forward pass. */
#ifndef LS_LOAD_FAMILY_H
#define LS_LOAD_FAMILY_H

#include "load/config.h"

enum {
    LS_SUB_NORMS = 1 << 0,        /* a norm before each projection into the residual */
    LS_POST_NORMS = 1 << 1,       /* a norm after each of those */
    LS_HEAD_NORMS = 1 << 2,       /* a norm of each head of Q and K */
    LS_QKV_BIASES = 1 << 3,       /* which the other families may have, but need not */
    LS_SCALED_EMBEDDING = 1 << 4, /* by the root of the width */
    LS_WINDOWS = 1 << 5,
    /* How the files store things. */
    LS_GGUF_INTERLEAVES = 1 << 6, /* the rows of Q and K: see ls_tensor */
    LS_FOLDER_NORMS_LESS_ONE = 1 << 7,
    LS_FOLDER_TRANSPOSES = 1 << 8 /* the layers' matrices */
};

typedef enum { LS_PASS_LLAMA, LS_PASS_GPT2 } ls_pass_kind;

/* A module or a setting, as transformers names it for this family and as Lockstep does. Lists end with NULLs. */
typedef struct {
    const char *theirs, *ours;
} ls_alias;

enum { LS_FAMILY_NAMES = 3 };

typedef struct {
    ls_pass_kind pass;
    unsigned traits;
    const char *gguf_names[LS_FAMILY_NAMES]; /* the first is the one that we write */
    const char *model_types[LS_FAMILY_NAMES];
    const ls_alias *modules, *settings; /* beyond, or in place of, Llama's; either may be NULL */
    uint32_t window_period;             /* if a file does not say; with 0, its last layers have the window */
    /* Those of its configuration class, where a size of 0 follows from the others. A GGUF file gives all but the
     * activation and the windows' RoPE base. */
    ls_config defaults;
} ls_family;

/* Ends with NULL. */
extern const ls_family *const ls_families[];

/* By ls_config's architecture, which must be known. */
const ls_family *ls_family_named(const char *architecture);

#endif
