/* What every stage of compiling a grammar shares: memory, limits and failure.
 *
 * All memory comes from the compiler's arenas, so a failure jumps straight out of ls_compiler_run and no function that
 * takes a compiler returns a status. The limits count steps and bytes, not time, so they are the same everywhere. */
#ifndef LS_SAMPLING_GRAMMAR_COMPILER_H
#define LS_SAMPLING_GRAMMAR_COMPILER_H

#include "base/memory.h"
#include "json/json.h"

#include <setjmp.h>

#define LS_UNBOUNDED UINT32_MAX /* as the most of a count */

/* Starts zeroed. A copy of one is a mark to rewind it to. */
typedef struct {
    struct ls_host_arena_block *block;
    size_t left;  /* in that block */
    size_t bytes; /* of all blocks */
} ls_host_arena;

void ls_host_arena_rewind(ls_host_arena *arena, ls_host_arena mark);
static inline void ls_host_arena_release(ls_host_arena *arena) { ls_host_arena_rewind(arena, (ls_host_arena){0}); }

/* These two start zeroed, and live in the scratch arena unless they name another. */
typedef struct {
    void **items;
    size_t count;
    ls_host_arena *arena;
} ls_list;

typedef struct {
    struct ls_table_entry **slots;
    size_t count, size;
    ls_host_arena *arena;
} ls_table;

typedef struct {
    ls_host_arena kept;      /* becomes the grammar's */
    ls_host_arena scratch;   /* lasts until the end */
    ls_host_arena temporary; /* whoever takes from it rewinds it */
    ls_table automata;       /* by what they were made from */
    ls_list prepared;        /* the automata that nodes use; kept */
    ls_list nodes, documents;
    size_t steps, depth;

    /* What a failure is blamed on: a keyword of `owner`, which is an object somewhere in `root`. */
    const char *keyword;
    const json_t *root, *owner;

    jmp_buf exit;
    ls_status status;
    ls_error *err;
} ls_compiler;

/* Calls `compile` with a zeroed compiler. Afterwards only its `kept` arena is left, and only on success. */
ls_status ls_compiler_run(ls_compiler *c, void compile(ls_compiler *, void *), void *job, ls_error *err);

_Noreturn void ls_refuse(ls_compiler *c, ls_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Counts steps, each of a few nanoseconds, against the limit. */
void ls_spend(ls_compiler *c, size_t steps);

/* Go around each level of a recursion. */
void ls_descend(ls_compiler *c);
static inline void ls_ascend(ls_compiler *c) { c->depth--; }

/* Zeroed memory. */
void *ls_arena_take(ls_compiler *c, ls_host_arena *arena, size_t count, size_t size);
#define LS_NEW(c, arena, type, count) ((type *)ls_arena_take(c, &(c)->arena, count, sizeof(type)))

/* A terminated copy of two texts, one after the other. */
ls_str ls_arena_join(ls_compiler *c, ls_host_arena *arena, ls_str first, ls_str second);

void ls_list_add(ls_compiler *c, ls_list *list, const void *item);

/* Adds an ls_str, and not its bytes, to a list in the scratch arena. */
void ls_list_add_str(ls_compiler *c, ls_list *list, ls_str text);

static inline ls_str ls_key_of(const void *bytes, size_t length) { return (ls_str){bytes, length}; }

/* The place of a key's value, which is NULL if the key is new. It never moves. The key is copied. */
void **ls_table_slot(ls_compiler *c, ls_table *table, ls_str key);
void *ls_table_find(const ls_table *table, ls_str key);

/* Parses JSON, which lasts until the end. `what` names it in a message. */
json_t *ls_compiler_parse(ls_compiler *c, ls_str text, const char *what);

static inline ls_str ls_json_str(const json_t *string) {
    return (ls_str){json_string_value(string), json_string_length(string)};
}

/* Visits an object's members in order, as `member`. */
#define LS_EACH_MEMBER(member, object)                                                                                 \
    for (void *(member) = json_object_iter((json_t *)(object)); (member);                                              \
         (member) = json_object_iter_next((json_t *)(object), member))

static inline ls_str ls_member_key(void *member) {
    return (ls_str){json_object_iter_key(member), json_object_iter_key_len(member)};
}

#endif
