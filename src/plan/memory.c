/* Memory on any device. */
#include "base/memory.h"
#include "base/error.h"
#include "plan/backend.h"

static ls_status keep(ls_arena *arena, ls_memory memory, void **out, ls_error *err) {
    ls_memory *blocks = ls_realloc(arena->blocks, arena->count + 1, sizeof *blocks);
    if (!blocks) {
        arena->device.backend->release(arena->device.index, memory);
        return ls_out_of_memory(err);
    }
    arena->blocks = blocks;
    blocks[arena->count++] = memory;
    *out = memory.data;
    return LS_OK;
}

ls_status ls_arena_allocate(ls_arena *arena, size_t bytes, void **out, ls_error *err) {
    ls_memory memory;
    LS_TRY(arena->device.backend->allocate(arena->device.index, bytes, &memory, err));
    return keep(arena, memory, out, err);
}

ls_status ls_arena_adopt(ls_arena *arena, ls_memory host, void **out, ls_error *err) {
    ls_memory memory;
    LS_TRY(arena->device.backend->adopt(arena->device.index, host, &memory, err));
    return keep(arena, memory, out, err);
}

void ls_arena_free(ls_arena *arena, const void *data) {
    for (size_t i = 0; i < arena->count; i++) {
        if (arena->blocks[i].data != data) continue;
        arena->device.backend->release(arena->device.index, arena->blocks[i]);
        arena->blocks[i] = arena->blocks[--arena->count];
        return;
    }
}

void ls_arena_release(ls_arena *arena) {
    while (arena->count) arena->device.backend->release(arena->device.index, arena->blocks[--arena->count]);
    ls_free(arena->blocks);
    *arena = (ls_arena){.device = arena->device};
}

ls_status ls_pack_unchanged(ls_arena *memory, ls_weight_reader *from, ls_matrix *out, ls_error *err) {
    const ls_memory host = {ls_pages_alloc(from->bytes), from->bytes};
    void *data = NULL;
    ls_status status = host.data ? from->read(from, host.data, err) : ls_out_of_memory(err);
    if (status == LS_OK)
        status = ls_arena_adopt(memory, host, &data, err);
    else
        ls_pages_free(host.data, host.bytes);
    *out = from->matrix;
    out->data = data;
    return status;
}

ls_status ls_no_room(const char *what, size_t bytes, size_t available, size_t total, ls_error *err) {
    enum { MIB = 1 << 20 };
    return ls_fail(err, LS_ERR_MEMORY,
                   "%s needs %zu MiB of GPU memory, but only %zu of %zu MiB are free; use a smaller model, batch or "
                   "context, or --device cpu",
                   what, LS_CEIL_DIV(bytes, MIB), available / MIB, total / MIB);
}

ls_status ls_target_read(ls_target device, void *host, const void *data, size_t bytes, ls_error *err) {
    LS_TRY(device.backend->copy(device.index, NULL, host, data, bytes, LS_TO_HOST, err));
    return device.backend->wait(device.index, NULL, err);
}

ls_status ls_target_copy(ls_target to, void *to_data, ls_target from, const void *data, size_t bytes, ls_error *err) {
    if (to.backend->on_host) return ls_target_read(from, to_data, data, bytes, err);
    LS_TRY(to.backend->copy(to.index, NULL, to_data, data, bytes, LS_FROM_HOST, err));
    return to.backend->wait(to.index, NULL, err);
}
