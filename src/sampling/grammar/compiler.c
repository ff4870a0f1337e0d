#include "sampling/grammar/compiler.h"

#include "base/error.h"
#include "io/hash.h"
#include "json/tree.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    MOST_STEPS = 100 * 1000 * 1000,
    MOST_MEGABYTES = 128,
    MOST_DEPTH = 400,
    BLOCK_BYTES = 32 << 10,
    PATH_SIZE = 160
};

/* ---- Failure ---- */

/* Appends the JSON pointer from `from` to `target`, as far as it fits. */
static bool find_path(const json_t *from, const json_t *target, char path[PATH_SIZE]) {
    if (from == target) return true;
    const size_t length = strlen(path);
    LS_EACH_MEMBER(member, from) {
        snprintf(path + length, PATH_SIZE - length, "/%s", json_object_iter_key(member));
        if (find_path(json_object_iter_value(member), target, path)) return true;
    }
    for (size_t i = 0; i < json_array_size(from); i++) {
        snprintf(path + length, PATH_SIZE - length, "/%zu", i);
        if (find_path(json_array_get(from, i), target, path)) return true;
    }
    path[length] = '\0';
    return false;
}

void ls_refuse(ls_compiler *c, ls_status status, const char *format, ...) {
    char cause[256], path[PATH_SIZE] = "#";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (c->keyword && find_path(c->root, c->owner, path))
        ls_set_error(c->err, "the schema's \"%s\" at %s: %s", c->keyword, path, cause);
    else
        ls_set_error(c->err, "%s", cause);
    c->status = status;
    longjmp(c->exit, 1);
}

static _Noreturn void run_out_of_memory(ls_compiler *c) {
    c->status = ls_out_of_memory(c->err);
    longjmp(c->exit, 1);
}

void ls_spend(ls_compiler *c, size_t steps) {
    if ((c->steps += steps) > MOST_STEPS)
        ls_refuse(c, LS_ERR_UNSUPPORTED, "compiling takes more than %d steps; simplify it", MOST_STEPS);
}

void ls_descend(ls_compiler *c) {
    if (++c->depth > MOST_DEPTH)
        ls_refuse(c, LS_ERR_UNSUPPORTED, "it is nested more than %d deep; simplify it", MOST_DEPTH);
}

ls_status ls_compiler_run(ls_compiler *c, void compile(ls_compiler *, void *), void *job, ls_error *err) {
    *c = (ls_compiler){.prepared.arena = &c->kept, .err = err};
    if (!setjmp(c->exit)) compile(c, job);
    for (size_t i = 0; i < c->documents.count; i++) json_decref(c->documents.items[i]);
    ls_host_arena_release(&c->scratch);
    ls_host_arena_release(&c->temporary);
    if (c->status != LS_OK) ls_host_arena_release(&c->kept);
    return c->status;
}

json_t *ls_compiler_parse(ls_compiler *c, ls_str text, const char *what) {
    ls_list_add(c, &c->documents, NULL);
    ls_spend(c, text.length);
    json_t *value;
    ls_json_fault fault;
    const ls_status status = ls_json_build(text, LS_JSON_EXACT, &value, &fault, NULL);
    if (status == LS_ERR_MEMORY) run_out_of_memory(c);
    if (status != LS_OK)
        ls_refuse(c, LS_ERR_ARGUMENT, "%s is not JSON at line %zu, column %zu: %s; correct it", what, fault.line,
                  fault.column, fault.cause);
    return c->documents.items[c->documents.count - 1] = value;
}

/* ---- Arenas ---- */

struct ls_host_arena_block {
    struct ls_host_arena_block *previous;
    uint64_t data[];
};

void ls_host_arena_rewind(ls_host_arena *arena, ls_host_arena mark) {
    while (arena->block != mark.block) {
        struct ls_host_arena_block *previous = arena->block->previous;
        ls_free(arena->block);
        arena->block = previous;
    }
    *arena = mark;
}

void *ls_arena_take(ls_compiler *c, ls_host_arena *arena, size_t count, size_t size) {
    const size_t most = (size_t)MOST_MEGABYTES << 20;
    const size_t bytes = count > most / size ? most : LS_ROUND_UP(count * size, sizeof(uint64_t));
    if (!arena->block || bytes > arena->left) {
        const size_t room = LS_MAX(bytes, BLOCK_BYTES);
        if (c->kept.bytes + c->scratch.bytes + c->temporary.bytes + room >= most)
            ls_refuse(c, LS_ERR_UNSUPPORTED, "compiling takes more than %d MB; simplify it", MOST_MEGABYTES);
        struct ls_host_arena_block *block = ls_realloc(NULL, 1, sizeof *block + room);
        if (!block) run_out_of_memory(c);
        block->previous = arena->block;
        *arena = (ls_host_arena){block, room, arena->bytes + room};
    }
    ls_spend(c, 1 + bytes / 32);
    arena->left -= bytes;
    return memset((char *)arena->block->data + arena->left, 0, bytes);
}

ls_str ls_arena_join(ls_compiler *c, ls_host_arena *arena, ls_str first, ls_str second) {
    char *text = ls_arena_take(c, arena, first.length + second.length + 1, 1);
    if (first.length) memcpy(text, first.data, first.length);
    if (second.length) memcpy(text + first.length, second.data, second.length);
    return (ls_str){text, first.length + second.length};
}

/* ---- Lists and tables ---- */

/* A list's room is its count, rounded up to a power of two. */
void ls_list_add(ls_compiler *c, ls_list *list, const void *item) {
    if (!(list->count & (list->count - 1))) {
        void **items =
            ls_arena_take(c, list->arena ? list->arena : &c->scratch, LS_MAX(2 * list->count, 1), sizeof *items);
        if (list->count) memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
    }
    list->items[list->count++] = (void *)item;
}

void ls_list_add_str(ls_compiler *c, ls_list *list, ls_str text) {
    ls_list_add(c, list, memcpy(LS_NEW(c, scratch, ls_str, 1), &text, sizeof text));
}

typedef struct ls_table_entry {
    void *value;
    size_t length;
    char key[];
} entry;

/* The hash is keyed by an address, which differs from run to run, so that no input can make its entries collide. */
static entry **probe(const ls_table *table, ls_str key) {
    for (size_t i = ls_hash((uintptr_t)table->slots, key.data, key.length);; i++) {
        entry **slot = &table->slots[i & (table->size - 1)];
        if (!*slot || ls_str_equal(key, (ls_str){(*slot)->key, (*slot)->length})) return slot;
    }
}

void *ls_table_find(const ls_table *table, ls_str key) {
    const entry *found = table->count ? *probe(table, key) : NULL;
    return found ? found->value : NULL;
}

void **ls_table_slot(ls_compiler *c, ls_table *table, ls_str key) {
    ls_host_arena *arena = table->arena ? table->arena : &c->scratch;
    ls_spend(c, 4 + key.length / 8);
    if (2 * table->count >= table->size) {
        const ls_table old = *table;
        table->size = LS_MAX(4 * old.size, 8);
        table->slots = ls_arena_take(c, arena, table->size, sizeof(entry *));
        for (size_t i = 0; i < old.size; i++)
            if (old.slots[i]) *probe(table, (ls_str){old.slots[i]->key, old.slots[i]->length}) = old.slots[i];
    }
    entry **slot = probe(table, key);
    if (!*slot) {
        *slot = ls_arena_take(c, arena, 1, sizeof **slot + key.length);
        (*slot)->length = key.length;
        if (key.length) memcpy((*slot)->key, key.data, key.length);
        table->count++;
    }
    return &(*slot)->value;
}
