#include "io/source.h"

#include "base/memory.h"
#include "quant/module.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

/* Far more than any file holds, and few enough that a count of bytes cannot overflow. */
#define MOST_WEIGHTS (SIZE_MAX >> 8)

void ls_source_close(ls_source *source) {
    if (!source) return;
    for (size_t i = 0; i < source->count; i++) {
        ls_free((char *)source->entries[i].tensor.name);
        ls_disk_close(source->entries[i].joined);
        if (source->entries[i].modules) ls_free(source->entries[i].modules->order);
        ls_free(source->entries[i].modules);
    }
    for (size_t i = 0; i < source->shard_count; i++) ls_disk_close(source->shards[i]);
    for (size_t i = 0; i < source->part_count; i++) ls_gguf_close(source->parts[i]);
    ls_free(source->prompts.data);
    ls_free(source->parts);
    ls_free(source->shards);
    ls_free(source->entries);
    ls_free(source);
}

const ls_tensor *ls_source_take(ls_source *source, const char *name) {
    ls_source_entry *entry = ls_source_find(source, name);
    if (!entry) return NULL;
    entry->taken = true;
    return &entry->tensor;
}

bool ls_source_signs(const ls_source *source, size_t width, float *out) {
    ls_gguf_array widths = source->sign_widths, signs = source->signs;
    for (size_t i = 0; out && i < width; i++) out[i] = source->recipe.usual && ls_random(width, i) >> 63 ? -1 : 1;
    if (!widths.count) return true;
    while (widths.count) {
        const size_t own = (size_t)ls_gguf_next_integer(&widths);
        for (size_t i = 0; out && i < own; i++) {
            const int64_t sign = ls_gguf_next_integer(&signs);
            if (own == width) out[i] = (float)sign;
        }
        if (own == width) return true;
    }
    return false;
}

void ls_group_rotated_values(ls_tensor *t, const ls_config *c) {
    if (t->rotated && ls_is_in_layer(t->name, "ssm_out.weight"))
        t->grouped_columns = (ls_grouped_heads){0, c->delta.size, c->delta.key_heads};
}

ls_status ls_source_add(ls_source *source, const ls_tensor *tensor, ls_error *err) {
    if (source->count == source->capacity) {
        const size_t capacity = LS_MAX(2 * source->capacity, FIRST_CAPACITY);
        ls_source_entry *entries = ls_realloc(source->entries, capacity, sizeof *entries);
        if (!entries) return ls_out_of_memory(err);
        source->entries = entries;
        source->capacity = capacity;
    }
    ls_source_entry *entry = &source->entries[source->count++];
    *entry = (ls_source_entry){.tensor = *tensor};
    entry->tensor.name = NULL;
    return ls_source_rename(entry, tensor->name, err);
}

ls_status ls_source_rename(ls_source_entry *entry, const char *name, ls_error *err) {
    char *copy = ls_strndup(name, strlen(name));
    if (!copy) return ls_out_of_memory(err);
    ls_free((char *)entry->tensor.name);
    entry->tensor.name = copy;
    return LS_OK;
}

static const ls_tensor *tensor_of(const void *entry) { return &((const ls_source_entry *)entry)->tensor; }

static int compare_names(const void *a, const void *b) { return strcmp(tensor_of(a)->name, tensor_of(b)->name); }

static int compare_places(const void *left, const void *right) {
    const ls_disk_place a = tensor_of(left)->stored, b = tensor_of(right)->stored;
    if (a.file != b.file) return (uintptr_t)a.file < (uintptr_t)b.file ? -1 : 1;
    return (a.offset > b.offset) - (a.offset < b.offset);
}

ls_status ls_source_index(ls_source *source, const char *path, ls_error *err) {
    ls_source_entry *entries = source->entries;
    if (source->count == 0) return ls_fail(err, LS_ERR_FORMAT, "%s holds no tensors; download the model again", path);
    /* Shared bytes would let a small file ask for any amount of memory and time. */
    qsort(entries, source->count, sizeof *entries, compare_places);
    const ls_tensor *first = NULL;
    for (size_t i = 0; i < source->count; i++) {
        if (entries[i].redundant) continue; /* it has been checked, or is a part of one that has */
        const ls_tensor *second = &entries[i].tensor;
        if (first && first->stored.file && first->stored.file == second->stored.file && !first->twin &&
            second->stored.offset - first->stored.offset < ls_tensor_bytes(first))
            return ls_fail(err, LS_ERR_FORMAT, "%s is damaged: tensors %s and %s overlap; download it again", path,
                           first->name, second->name);
        first = second;
    }
    qsort(entries, source->count, sizeof *entries, compare_names);
    for (size_t i = 1; i < source->count; i++)
        if (compare_names(&entries[i - 1], &entries[i]) == 0)
            return ls_fail(err, LS_ERR_FORMAT, "%s is damaged: tensor %s occurs twice; download it again", path,
                           entries[i].tensor.name);
    return LS_OK;
}

ls_source_entry *ls_source_find(const ls_source *source, const char *name) {
    const ls_source_entry wanted = {.tensor.name = name};
    if (!source->recipe.usual) return bsearch(&wanted, source->entries, source->count, sizeof wanted, compare_names);
    for (ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++)
        if (compare_names(entry, &wanted) == 0) return entry;
    return NULL;
}

ls_source_entry *ls_source_find_in_layer(const ls_source *source, size_t layer, const char *module,
                                         const char *suffix) {
    char name[LS_GGUF_NAME_SIZE];
    snprintf(name, sizeof name, "blk.%zu.%s.%s", layer, module, suffix);
    return ls_source_find(source, name);
}

static const char *after_layer(const char *name) {
    const char *dot = strncmp(name, "blk.", strlen("blk.")) == 0 ? strchr(name + strlen("blk."), '.') : NULL;
    return dot ? dot + 1 : "";
}

bool ls_is_in_layer(const char *name, const char *rest) { return strcmp(after_layer(name), rest) == 0; }

bool ls_is_token_table(const ls_tensor *t) { return ls_str_ends_with(ls_str_of(t->name), LS_EMBEDDING_NAME); }

bool ls_is_layer_matrix(const ls_tensor *t) {
    if (strcmp(t->name, "per_layer_model_proj.weight") == 0) return true;
    return t->rows > 1 && strstr(after_layer(t->name), ".weight") && !ls_is_in_layer(t->name, "ffn_gate_inp.weight") &&
           !ls_is_in_layer(t->name, "ssm_conv1d.weight");
}

bool ls_tensor_stack(ls_tensor *tensor, uint64_t dimension) {
    if (tensor->columns == 0 || dimension == 0 || dimension > MOST_WEIGHTS / tensor->columns / tensor->rows)
        return false;
    tensor->rows *= dimension;
    return true;
}
