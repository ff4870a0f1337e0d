#include "io/safetensors/tensors.h"

#include "base/memory.h"
#include "io/safetensors/safetensors.h"

static ls_status download(const ls_memory_reader *self, void *out, const void *from, size_t bytes, ls_error *err) {
    return ls_download(((const ls_given_tensors *)self)->queue, out, (ls_buffer){(void *)from, 0}, bytes, err);
}

static const char *start_of(const ls_named_tensor *t) {
    return (const char *)t->values.buffer.memory + t->values.buffer.offset;
}

/* A tied head that is another tensor's very memory need not be compared with it. */
static bool is_tied_head(const ls_source *source, const ls_given_tensors *given, const ls_named_tensor *t) {
    if (!source->config.tied_head || !ls_str_ends_with(ls_str_of(t->name), "lm_head.weight")) return false;
    for (const ls_named_tensor *other = given->tensors; other < given->tensors + given->count; other++)
        if (other != t && other->values.buffer.memory && start_of(other) == start_of(t)) return true;
    return false;
}

static ls_status add_tensor(ls_source *source, const ls_given_tensors *given, const ls_named_tensor *t, ls_error *err) {
    static const ls_format *const formats[] = {
        [LS_F32] = &ls_format_f32, [LS_F16] = &ls_format_f16, [LS_BF16] = &ls_format_bf16};
    const ls_view *v = &t->values;
    if (!t->name) return ls_fail(err, LS_ERR_ARGUMENT, "a tensor has no name; give the one that transformers does");
    if (ls_folder_skips(source, t->name)) return LS_OK;
    ls_tensor tensor = {.name = t->name, .rows = 1, .columns = v->columns};
    if ((size_t)v->type >= LS_COUNT(formats) || v->order != LS_ROW_MAJOR || !v->buffer.memory ||
        (v->rows > 1 && v->stride != v->columns) || (uintptr_t)start_of(t) % ls_type_bytes(v->type) ||
        !ls_tensor_stack(&tensor, v->rows))
        return ls_fail(err, LS_ERR_ARGUMENT, "tensor %s is empty, has gaps or is not floats; give f32, f16 or bf16",
                       t->name);
    if (is_tied_head(source, given, t)) return LS_OK;
    tensor.format = formats[v->type];
    ls_disk_file **file = &source->shards[source->shard_count];
    LS_TRY(ls_disk_borrow(t->name, &given->reader, start_of(t), ls_tensor_bytes(&tensor), file, err));
    source->shard_count++;
    tensor.stored.file = *file;
    return ls_source_add(source, &tensor, err);
}

ls_status ls_load_tensors(ls_source *source, ls_given_tensors *given, const ls_storage *storage, const char *path,
                          ls_error *err) {
    if (!given->queue || !given->queue->device || !given->tensors || !given->count)
        return ls_fail(err, LS_ERR_ARGUMENT, "there are no tensors, or no queue to read them with; give both");
    if (storage->scheme.kind != LS_NO_SCHEME || storage->ternary != LS_TERNARY_NONE)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s describes quantized weights; use the model's floats", path);
    given->reader.read = download;
    source->is_folder_of_floats = true;
    if (!(source->shards = ls_calloc(given->count, sizeof(ls_disk_file *)))) return ls_out_of_memory(err);
    for (size_t i = 0; i < given->count; i++) LS_TRY(add_tensor(source, given, &given->tensors[i], err));
    return ls_folder_adapt(source, storage, path, err);
}
