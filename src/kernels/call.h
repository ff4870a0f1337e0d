/* What the public kernels share: each checks its arguments, turns them into an operation, and submits it.
 * A call remembers its first failure, so a kernel reads straight through and the status comes out of ls_call_end. */
#ifndef LS_KERNELS_CALL_H
#define LS_KERNELS_CALL_H

#include "base/environment.h"
#include "plan/backend.h"

#include <pthread.h>

struct ls_device {
    ls_device_info info;
    ls_arena memory;
    pthread_mutex_t memory_lock;
    ls_executor *executor;
    size_t threads;
};

enum { LS_MAX_OPERANDS = 6 };

typedef struct {
    const char *name;
    ls_rows rows;
    size_t count;
    bool written;
} ls_operand;

typedef struct {
    const char *name;
    const ls_queue *queue;
    ls_error *err;
    ls_status status;
    ls_environment caller;
    bool in_place;        /* an output may be the same view as an input */
    size_t scratch_taken; /* bytes at its start, that operations leave alone */
    ls_operand operands[LS_MAX_OPERANDS];
    size_t operand_count;
} ls_call;

/* What an operand may be: its types, as a bit each, and more. */
enum {
    LS_FLOATS = 1 << LS_F32 | 1 << LS_F16 | 1 << LS_BF16,
    LS_SCALES = 1 << LS_F32,
    LS_CODES = 1 << LS_I8,
    LS_INTEGERS = 1 << LS_I32 | 1 << LS_I64,
    LS_ANY_TYPE = LS_FLOATS | LS_CODES | LS_INTEGERS,
    LS_WRITTEN = 1 << 8,
    LS_OPTIONAL = 1 << 9,
    LS_ANY_ORDER = 1 << 10
};

/* For a size that an operand is free to choose. */
#define LS_ANY_SIZE SIZE_MAX

/* Enters the contract's floating-point environment, and ls_call_end leaves it. */
void ls_call_begin(ls_call *call, const char *name, const ls_queue *queue, bool in_place, ls_error *err);
ls_status ls_call_end(ls_call *call);

/* Fails the call unless a condition holds. Returns whether the call is still sound. */
bool ls_call_require(ls_call *call, bool holds, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Checks a view, also against those before it. After a failure the result is empty. */
ls_rows ls_call_operand(ls_call *call, const char *name, const ls_view *view, unsigned kind, size_t rows,
                        size_t columns);

/* The same for the operand that sets the number of rows, which is 0 after a failure. */
ls_rows ls_call_input(ls_call *call, const char *name, const ls_view *view, unsigned kind, size_t columns,
                      size_t *rows);

/* A kernel of several steps checks for all its scratch memory first. It may then set some aside, which takes `bytes`
 * and `alignment` together. */
bool ls_call_require_scratch(ls_call *call, size_t bytes);
void *ls_call_take_scratch(ls_call *call, size_t bytes, size_t alignment);

void ls_call_submit(ls_call *call, const ls_op *op, size_t rows);

/* What a caller has to provide for an operation, with room to align it. */
size_t ls_scratch_bytes(const ls_device *device, const ls_op *op, size_t rows);

static inline void *ls_buffer_data(ls_buffer buffer) {
    return buffer.memory ? (char *)buffer.memory + buffer.offset : NULL;
}

#endif
