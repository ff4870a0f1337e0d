#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "io/loader.h"

static ls_status load(ls_source *source, const char *path, ls_error *err) {
    if (ls_is_shape(path)) return ls_load_shape(source, path, err);
    return ls_path_is_folder(path) ? ls_load_folder(source, path, err) : ls_load_gguf(source, path, err);
}

ls_status ls_source_open(const char *path, ls_source **out, ls_error *err) {
    *out = NULL;
    if (!path || !*path)
        return ls_fail(err, LS_ERR_ARGUMENT, "the model's path is empty; give a GGUF file or a Hugging Face folder");
    ls_source *source = ls_calloc(1, sizeof *source);
    if (!source) return ls_out_of_memory(err);
    /* Scales and settings are rounded here, and they reach the logits. */
    const ls_environment caller = ls_environment_enter();
    const ls_status status = load(source, path, err);
    ls_environment_leave(caller);
    if (status == LS_OK)
        *out = source;
    else
        ls_source_close(source);
    return status;
}

void ls_source_close(ls_source *source) {
    if (!source) return;
    for (size_t i = 0; i < source->count; i++) ls_free((char *)source->entries[i].tensor.name);
    for (size_t i = 0; i < source->shard_count; i++) ls_disk_close(source->shards[i]);
    for (size_t i = 0; i < source->part_count; i++) ls_gguf_close(source->parts[i]);
    ls_free(source->parts);
    ls_free(source->shards);
    ls_free(source->entries);
    ls_free(source);
}

const ls_config *ls_source_config(const ls_source *source) { return &source->config; }

const ls_tensor *ls_source_take(ls_source *source, const char *name) {
    ls_source_entry *entry = ls_source_find(source, name);
    if (!entry) return NULL;
    entry->taken = true;
    return &entry->tensor;
}

const ls_tensor *ls_source_untaken(const ls_source *source) {
    for (size_t i = 0; i < source->count; i++)
        if (!source->entries[i].taken) return &source->entries[i].tensor;
    return NULL;
}
