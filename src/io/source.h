/* One description of a model's weights, whether they come from GGUF, from safetensors or from a seed. */
#ifndef LS_IO_SOURCE_H
#define LS_IO_SOURCE_H

#include "base/error.h"
#include "io/config.h"
#include "io/file.h"
#include "io/findings.h"
#include "quant/format.h"

#define LS_SHAPE_PREFIX "shape:"
#define LS_EMBEDDING_NAME "token_embd.weight"
#define LS_HEAD_NAME "output.weight"

static inline bool ls_is_shape(const char *path) { return ls_str_starts_with(ls_str_of(path), LS_SHAPE_PREFIX); }

typedef struct {
    ls_tensor tensor;      /* owns its name */
    bool taken, redundant; /* the second is for one that another tensor stands for, so no file need have it */
    ls_disk_file *joined;  /* if the tensor's bytes do not lie together, this is its file */
    ls_module *modules;    /* the tensor's, unless it is a part of another; with the first one's order */
} ls_source_entry;

/* The formats of a shape's tensors. In a mix, the values and the down projections of some layers have the finer one. */
typedef struct {
    const ls_format *usual, *finer, *head, *experts;
} ls_recipe;

typedef struct {
    ls_config config;
    ls_source_entry *entries;
    size_t count, capacity;
    ls_gguf **parts;       /* the tensors' data lies here... */
    ls_disk_file **shards; /* ...or here */
    size_t part_count, shard_count;
    ls_recipe recipe;                 /* of a shape, whose entries are in the order in which they were asked for */
    ls_gguf_array sign_widths, signs; /* see ls_source_signs */
    ls_bytes prompts;                 /* see io/embedding.h */
    ls_findings *findings;            /* or NULL */
    bool is_folder_of_floats;
} ls_source;

void ls_source_close(ls_source *source);

static inline const ls_config *ls_source_config(const ls_source *source) { return &source->config; }

/* Tensors go by their GGUF names ("blk.0.attn_q.weight") and lie wholly inside their files. Taking one that is absent
 * gives NULL. */
const ls_tensor *ls_source_take(ls_source *source, const char *name);

/* The signs of the columns of a rotated tensor this wide, as 1 and -1. False if it has none. `out` may be NULL. */
bool ls_source_signs(const ls_source *source, size_t width, float *out);

/* ---- For the loaders ---- */

/* Says of a delta net's rotated output that it was rotated with the value heads of each key head together. */
void ls_group_rotated_values(ls_tensor *tensor, const ls_config *config);

/* These copy the name. */
ls_status ls_source_add(ls_source *source, const ls_tensor *tensor, ls_error *err);
ls_status ls_source_rename(ls_source_entry *entry, const char *name, ls_error *err);

/* Readies the tensors for look-up after any were added or renamed. Refuses two that share a name or bytes. */
ls_status ls_source_index(ls_source *source, const char *path, ls_error *err);
ls_source_entry *ls_source_find(const ls_source *source, const char *name);
ls_source_entry *ls_source_find_in_layer(const ls_source *source, size_t layer, const char *module, const char *suffix);

/* Whether a name is "blk.N." and then this. */
bool ls_is_in_layer(const char *name, const char *rest);

/* Whether it has a row for each token, to be looked up. */
bool ls_is_token_table(const ls_tensor *tensor);

/* Whether a layer's tensor is one that a file has in the format of its weights. The others are small, and f32. */
bool ls_is_layer_matrix(const ls_tensor *tensor);

/* Multiplies a tensor's `rows` by one more dimension. False if it would have no weights, or absurdly many. */
bool ls_tensor_stack(ls_tensor *tensor, uint64_t dimension);

#endif
