/* What the loaders share: each fills in the config and the tensors of a source. */
#ifndef LS_LOAD_LOADER_H
#define LS_LOAD_LOADER_H

#include "base/error.h"
#include "load/file.h"
#include "load/gguf.h"
#include "load/source.h"

#define LS_SHAPE_PREFIX "shape:"
#define LS_EMBEDDING_NAME "token_embd.weight"
#define LS_HEAD_NAME "output.weight"

typedef struct {
    ls_tensor tensor; /* owns its name */
    bool taken;
} ls_source_entry;

struct ls_source {
    ls_config config;
    ls_source_entry *entries;
    size_t count, capacity;
    ls_gguf *gguf;   /* the tensors' data lies here... */
    ls_file *shards; /* ...or here */
    size_t shard_count;
};

/* Each leaves the source indexed and its config checked. */
ls_status ls_load_shape(ls_source *source, const char *path, ls_error *err);
ls_status ls_load_gguf(ls_source *source, const char *path, ls_error *err);
ls_status ls_load_folder(ls_source *source, const char *path, ls_error *err);

/* These copy the name. */
ls_status ls_source_add(ls_source *source, const ls_tensor *tensor, ls_error *err);
ls_status ls_source_rename(ls_source_entry *entry, const char *name, ls_error *err);

/* Readies the tensors for look-up after any were added or renamed. Refuses two that share a name or bytes. */
ls_status ls_source_index(ls_source *source, const char *path, ls_error *err);
ls_source_entry *ls_source_find(const ls_source *source, const char *name);

/* Multiplies a tensor's `rows` by one more dimension. False if it would have no weights, or absurdly many. */
bool ls_tensor_stack(ls_tensor *tensor, uint64_t dimension);

/* Stores the value that a file gives for `key`, if it is positive and fits. */
ls_status ls_config_set_size(uint32_t *size, int64_t value, const char *path, const char *key, ls_error *err);

/* Enforces what source.h promises. */
ls_status ls_config_check(const ls_config *config, const char *path, ls_error *err);

#endif
