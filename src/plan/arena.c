#include "base/error.h"
#include "base/memory.h"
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
    arena->blocks = NULL;
}
