/* One rendering's memory and budget, and the way out of it.
 *
 * Nothing is freed before the rendering ends, so a failure has nothing to unwind: it jumps straight back to
 * ls_jinja_protect, and no function in this folder needs to pass a status up. */
#ifndef LS_CHAT_JINJA_RUN_H
#define LS_CHAT_JINJA_RUN_H

#include "chat/jinja/jinja.h"

#include <setjmp.h>

typedef struct jinja_block jinja_block;

typedef struct {
    const ls_jinja_input *input;
    ls_jinja_limits allowed, used;
    size_t longest_output;
    size_t longest_list; /* among the variables */
    uint64_t time_hash;
    uint32_t depth;
    uint32_t line; /* for messages */
    jinja_block *blocks;
    char *spare; /* the unused end of a block */
    size_t spare_size;
    ls_status status;
    ls_error *err;
    jmp_buf escape;
} jinja_run;

/* Does the job in a new run, and then frees all that it allocated. */
typedef void jinja_job(jinja_run *run, void *user);
ls_status ls_jinja_protect(const ls_jinja_input *input, jinja_job *job, void *user, ls_error *err);

/* Sets what the run may take, by the memory that it has used so far, which is that of its variables. */
void ls_jinja_set_allowance(jinja_run *run);

_Noreturn void ls_jinja_fail(jinja_run *run, ls_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
_Noreturn void ls_jinja_out_of_memory(jinja_run *run);

/* Zeroed. */
void *ls_jinja_allocate(jinja_run *run, size_t count, size_t size) __attribute__((returns_nonnull));

void ls_jinja_spend(jinja_run *run, uint64_t steps);
void ls_jinja_spend_bytes(jinja_run *run, size_t bytes);

/* These bracket a level of recursion, which costs a step. */
void ls_jinja_enter(jinja_run *run);
static inline void ls_jinja_leave(jinja_run *run) { run->depth--; }

#endif
