/* Memory on any device. */
#include "base/memory.h"
#include "base/error.h"
#include "plan/backend.h"

enum { MIB = 1 << 20 };

/* ---- Room ---- */

size_t ls_footprint(ls_target device, size_t bytes) {
    const size_t granule = device.backend->granule;
    return granule && bytes > granule / 2 && bytes < SIZE_MAX / 2 ? LS_ROUND_UP(bytes, granule) : bytes;
}

ls_status ls_no_room(const char *what, size_t bytes, size_t available, size_t total, ls_error *err) {
    return ls_fail(err, LS_ERR_MEMORY,
                   "%s needs %zu MiB of GPU memory, but only %zu of %zu MiB are free; use a smaller model, batch or "
                   "context, or add the CPU to --device, as in cuda,cpu",
                   what, LS_CEIL_DIV(bytes, MIB), available / MIB, total / MIB);
}

ls_status ls_target_memory(ls_target device, size_t *available, size_t *total, ls_error *err) {
    *available = *total = SIZE_MAX;
    return device.backend->memory ? device.backend->memory(device.index, available, total, err) : LS_OK;
}

ls_status ls_target_check_room(ls_target device, size_t bytes, const char *what, ls_error *err) {
    size_t available, total;
    LS_TRY(ls_target_memory(device, &available, &total, err));
    return bytes <= available ? LS_OK : ls_no_room(what, bytes, available, total, err);
}

static ls_status over_quota(const ls_quota *quota, size_t bytes, const char *what, ls_error *err) {
    return ls_fail(err, LS_ERR_MEMORY,
                   "%s needs %zu MiB of GPU memory, but only %zu of this model's %zu MiB are left; give --context and "
                   "--batch as it is loaded, so that it leaves room, or raise --gpu-memory",
                   what, LS_CEIL_DIV(bytes, MIB), ls_quota_left(quota) / MIB, quota->limit / MIB);
}

size_t ls_quota_left(const ls_quota *quota) {
    if (!quota || !quota->limit) return SIZE_MAX;
    const size_t used = quota->used;
    return quota->limit - LS_MIN(quota->limit, used);
}

ls_status ls_quota_take(ls_quota *quota, size_t bytes, const char *what, ls_error *err) {
    if (!quota) return LS_OK;
    size_t used = quota->used;
    do {
        if (quota->limit && bytes > quota->limit - LS_MIN(quota->limit, used))
            return over_quota(quota, bytes, what, err);
    } while (!atomic_compare_exchange_weak(&quota->used, &used, used + bytes));
    return LS_OK;
}

void ls_quota_return(ls_quota *quota, size_t bytes) {
    if (quota) quota->used -= bytes;
}

ls_status ls_arena_check_room(const ls_arena *arena, size_t bytes, const char *what, ls_error *err) {
    return bytes > ls_quota_left(arena->quota) ? over_quota(arena->quota, bytes, what, err)
                                               : ls_target_check_room(arena->device, bytes, what, err);
}

/* ---- Arenas ---- */

static void release(ls_arena *arena, ls_memory memory) {
    arena->device.backend->release(arena->device.index, memory);
    ls_quota_return(arena->quota, ls_footprint(arena->device, memory.bytes));
}

static ls_status keep(ls_arena *arena, ls_memory memory, void **out, ls_error *err) {
    ls_memory *blocks = ls_realloc(arena->blocks, arena->count + 1, sizeof *blocks);
    if (!blocks) {
        release(arena, memory);
        return ls_out_of_memory(err);
    }
    arena->blocks = blocks;
    blocks[arena->count++] = memory;
    *out = memory.data;
    return LS_OK;
}

ls_status ls_arena_allocate(ls_arena *arena, size_t bytes, void **out, ls_error *err) {
    ls_memory memory;
    LS_TRY(ls_quota_take(arena->quota, ls_footprint(arena->device, bytes), "a buffer", err));
    const ls_status status = arena->device.backend->allocate(arena->device.index, bytes, &memory, err);
    if (status == LS_OK) return keep(arena, memory, out, err);
    ls_quota_return(arena->quota, ls_footprint(arena->device, bytes));
    return status;
}

ls_status ls_arena_adopt(ls_arena *arena, ls_memory host, void **out, ls_error *err) {
    ls_memory memory;
    LS_TRY(arena->device.backend->adopt(arena->device.index, host, &memory, err));
    return keep(arena, memory, out, err);
}

void ls_arena_free(ls_arena *arena, const void *data) {
    for (size_t i = 0; i < arena->count; i++) {
        if (arena->blocks[i].data != data) continue;
        release(arena, arena->blocks[i]);
        arena->blocks[i] = arena->blocks[--arena->count];
        return;
    }
}

void ls_arena_release(ls_arena *arena) {
    while (arena->count) release(arena, arena->blocks[--arena->count]);
    ls_free(arena->blocks);
    *arena = (ls_arena){.device = arena->device, .quota = arena->quota};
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

ls_status ls_target_read(ls_target device, void *host, const void *data, size_t bytes, ls_error *err) {
    LS_TRY(device.backend->copy(device.index, NULL, host, data, bytes, LS_TO_HOST, err));
    return device.backend->wait(device.index, NULL, err);
}
