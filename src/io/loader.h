/* What the loaders share: each fills in the config and the tensors of a source. */
#ifndef LS_IO_LOADER_H
#define LS_IO_LOADER_H

#include "base/error.h"
#include "io/file.h"
#include "io/gguf/gguf.h"
#include "io/source.h"

#define LS_EMBEDDING_NAME "token_embd.weight"
#define LS_HEAD_NAME "output.weight"

typedef struct {
    ls_tensor tensor;      /* owns its name */
    bool taken, redundant; /* the second is for one that another tensor stands for, and implies the first */
} ls_source_entry;

/* The formats of a shape's tensors. In a mix, the values and the down projections of some layers have the finer one. */
typedef struct {
    const ls_format *usual, *finer, *head, *experts;
} ls_recipe;

struct ls_source {
    ls_config config;
    ls_source_entry *entries;
    size_t count, capacity;
    ls_gguf **parts;       /* the tensors' data lies here... */
    ls_disk_file **shards; /* ...or here */
    size_t part_count, shard_count;
    ls_recipe recipe; /* of a shape, whose entries are in the order in which they were asked for */
};

/* Each leaves the source ready for look-up, and its config checked. */
ls_status ls_load_shape(ls_source *source, const char *path, ls_error *err);
ls_status ls_load_gguf(ls_source *source, const char *path, ls_error *err);
ls_status ls_load_folder(ls_source *source, const char *path, ls_error *err);

/* These copy the name. */
ls_status ls_source_add(ls_source *source, const ls_tensor *tensor, ls_error *err);
ls_status ls_source_rename(ls_source_entry *entry, const char *name, ls_error *err);

/* Readies the tensors for look-up after any were added or renamed. Refuses two that share a name or bytes. */
ls_status ls_source_index(ls_source *source, const char *path, ls_error *err);
ls_source_entry *ls_source_find(const ls_source *source, const char *name);
ls_source_entry *ls_source_find_in_layer(const ls_source *source, size_t layer, const char *module, const char *suffix);

/* Whether a name is "blk.N." and then this. */
bool ls_is_in_layer(const char *name, const char *rest);

/* Whether a layer's tensor is one that a file has in the format of its weights. The others are small, and f32. */
bool ls_is_layer_matrix(const ls_tensor *tensor);

/* Multiplies a tensor's `rows` by one more dimension. False if it would have no weights, or absurdly many. */
bool ls_tensor_stack(ls_tensor *tensor, uint64_t dimension);

/* Whether a GGUF file of this family interleaves the tensor's heads. */
bool ls_gguf_interleaves(const ls_family *family, const char *name);

#endif
