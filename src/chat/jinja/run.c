#include "chat/jinja/run.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

enum {
    BLOCK_SIZE = 1 << 16,
    BYTES_PER_STEP = 8,
    MAX_DEPTH = 256 /* fits the 512 KiB stack of a thread on macOS */
};

/* So that a template which runs away is stopped at once, and yet a conversation can be of any length. */
enum { BASE_STEPS = 10000000, BASE_MEMORY = 64 << 20, BASE_OUTPUT = 1 << 20 };
enum { STEPS_PER_INPUT_BYTE = 32, MEMORY_PER_INPUT_BYTE = 128, OUTPUT_PER_INPUT_BYTE = 8 };
enum { STEPS_PER_PAIR = 32 }; /* for a template that goes through all messages for each one */

struct jinja_block {
    jinja_block *next;
    max_align_t memory[];
};

/* Apart from its caller, because the locals of a function that calls setjmp do not survive the jump. */
static void attempt(jinja_run *run, jinja_job *job, void *user) {
    if (setjmp(run->escape) == 0) job(run, user);
}

ls_status ls_jinja_protect(const ls_jinja_input *input, jinja_job *job, void *user, ls_error *err) {
    jinja_run run = {.input = input, .allowed = input->limits, .line = 1, .err = err};
    attempt(&run, job, user);
    for (jinja_block *block = run.blocks, *next; block; block = next) {
        next = block->next;
        ls_free(block);
    }
    return run.status;
}

void ls_jinja_set_allowance(jinja_run *run) {
    const size_t given = run->used.memory;
    const ls_jinja_limits most = run->input->limits;
    run->allowed.steps = LS_MIN(most.steps, run->used.steps + BASE_STEPS + STEPS_PER_INPUT_BYTE * given +
                                                STEPS_PER_PAIR * run->longest_list * run->longest_list);
    run->allowed.memory = LS_MIN(most.memory, BASE_MEMORY + MEMORY_PER_INPUT_BYTE * given);
    run->longest_output = BASE_OUTPUT + OUTPUT_PER_INPUT_BYTE * given;
}

void ls_jinja_fail(jinja_run *run, ls_status status, const char *format, ...) {
    char cause[2 * sizeof run->err->message]; /* ls_fail shortens it between characters */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    cause[ls_utf8_valid_length(cause, strlen(cause))] = '\0';
    run->status = ls_fail(run->err, status, "line %" PRIu32 ": %s", run->line, cause);
    longjmp(run->escape, 1);
}

void ls_jinja_out_of_memory(jinja_run *run) {
    run->status = ls_out_of_memory(run->err);
    longjmp(run->escape, 1);
}

static void *add_block(jinja_run *run, size_t size) {
    jinja_block *block = ls_calloc(1, sizeof *block + size);
    if (!block) ls_jinja_out_of_memory(run);
    block->next = run->blocks;
    run->blocks = block;
    return block->memory;
}

void *ls_jinja_allocate(jinja_run *run, size_t count, size_t size) {
    const size_t limit = run->allowed.memory;
    if (run->used.memory > limit || count > (limit - run->used.memory) / size)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "rendering takes more than %zu MiB of memory", limit >> 20);
    const size_t bytes = LS_ROUND_UP(LS_MAX(count, 1) * size, _Alignof(max_align_t));
    run->used.memory += bytes;
    if (bytes > BLOCK_SIZE / 8) return add_block(run, bytes);
    if (bytes > run->spare_size) {
        run->spare = add_block(run, BLOCK_SIZE);
        run->spare_size = BLOCK_SIZE;
    }
    run->spare_size -= bytes;
    return run->spare + run->spare_size;
}

void ls_jinja_spend(jinja_run *run, uint64_t steps) {
    const uint64_t limit = run->allowed.steps;
    if (steps > limit - run->used.steps)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "rendering takes more than %" PRIu64 " steps", limit);
    run->used.steps += steps;
}

void ls_jinja_spend_bytes(jinja_run *run, size_t bytes) { ls_jinja_spend(run, 1 + bytes / BYTES_PER_STEP); }

void ls_jinja_enter(jinja_run *run) {
    if (++run->depth > MAX_DEPTH)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "nesting goes deeper than %d levels", MAX_DEPTH);
    ls_jinja_spend(run, 1);
}
