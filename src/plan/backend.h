/* The one table through which the layers above reach a device. */
#ifndef LS_PLAN_BACKEND_H
#define LS_PLAN_BACKEND_H

#include "plan/floats.h"
#include "plan/plan.h"

#include <lockstep/base.h>
#include <stdatomic.h>

typedef struct ls_backend ls_backend;

/* Which device. It has no state, so it is passed by value. */
typedef struct {
    const ls_backend *backend;
    unsigned index; /* among its back end's */
} ls_target;

typedef struct {
    void *data;
    size_t bytes;
} ls_memory;

/* What a model and its contexts may take of a device between them. Threads may share it. */
typedef struct {
    size_t limit; /* 0 for none */
    atomic_size_t used;
} ls_quota;

/* Allocations that are released together. Start from {device}, or {device, quota}. */
typedef struct {
    ls_target device;
    ls_quota *quota; /* or NULL */
    ls_memory *blocks;
    size_t count;
    ls_memory slab; /* for a back end that cuts its weights from large allocations: what is left of the last */
} ls_arena;

/* Weights on their way to a device. `read` writes them in the common layout (quant/layout.h), to `bytes` of zeroed and
 * aligned memory on the host. */
typedef struct ls_weight_reader {
    ls_matrix matrix; /* the first of a stack, with no data. It has no rows if the weights are a vector */
    size_t bytes;
    ls_status (*read)(struct ls_weight_reader *self, void *out, ls_error *err);
} ls_weight_reader;

/* Puts weights in a device's memory, in whatever layout its kernels want. They get *out in place of `from->matrix`. */
typedef ls_status ls_pack_fn(ls_arena *memory, ls_weight_reader *from, ls_matrix *out, ls_error *err);
ls_pack_fn ls_pack_unchanged; /* keeps the common layout */

/* A back end's state for running one plan, or single operations: its threads or stream, scratch memory and page tables.
 */
typedef struct ls_executor ls_executor;

enum { LS_SCRATCH_ALIGNMENT = 64 };

typedef enum { LS_FROM_HOST, LS_TO_HOST, LS_ON_DEVICE } ls_direction;

/* Memory of the host's, which a GPU's operations reach at `address`. */
typedef struct {
    void *data, *address;
} ls_mailbox;

struct ls_backend {
    const char *name;
    uint32_t batch;      /* the tokens in a pass that suit it */
    bool on_host;        /* its memory is ordinary memory */
    bool runs_ahead;     /* it acts on ls_batch's next_samples */
    size_t granule;      /* unless 0, allocations of more than half of this take a multiple of it */
    size_t streams_from; /* the rows in a pass that repay streaming the host's weights to it */

    /* Describes a device, best first. For the first index past the last, returns false and says in
     * info->description why there are no more. */
    bool (*describe)(unsigned index, ls_device_info *info);
    /* Whether a device may be chosen when the user names none. NULL if any may. */
    bool (*suits_default)(unsigned index);
    /* See ls_device_report. NULL if the description says all. */
    ls_status (*report)(unsigned index, char *text, size_t size, ls_error *err);

    /* Memory comes zeroed. `release` accepts memory whose data is NULL. */
    ls_status (*allocate)(unsigned index, size_t bytes, ls_memory *out, ls_error *err);
    void (*release)(unsigned index, ls_memory memory);
    /* How much is free, of how much. NULL where the system decides that as memory is used. */
    ls_status (*memory)(unsigned index, size_t *available, size_t *total, ls_error *err);
    /* Readies some of the host's pages for fast copies, if it can; or undoes that. May be NULL. */
    void (*pin)(unsigned index, ls_memory host, bool pinned);
    /* Moves memory from ls_pages_alloc to the device. The host's is gone afterward, even on failure. */
    ls_status (*adopt)(unsigned index, ls_memory host, ls_memory *out, ls_error *err);
    /* Queues a copy; and waits for all that is queued. */
    ls_status (*copy)(unsigned index, void *stream, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err);
    ls_status (*wait)(unsigned index, void *stream, ls_error *err);

    /* Whether it can run an operation. In a model, one that it cannot runs on the CPU, which can run any. */
    bool (*supports)(const ls_op *op);
    ls_pack_fn *pack; /* for matrices */
    /* These two queue work on floats in its own memory, and are both NULL or neither. The first fills a matrix of any
     * layout of floats, as `pack` would. The second sets each column's sum, and after those, as floats, their
     * peaks: see models/columns.c. */
    ls_status (*pack_floats)(unsigned index, void *stream, const ls_matrix *to, const ls_float_parts *from,
                             ls_error *err);
    ls_status (*sum_columns)(unsigned index, void *stream, uint64_t *sums, const ls_float_parts *of, ls_error *err);

    /* The cache's size for LS_CHUNK tokens of one KV head. Its layout is the back end's own. */
    size_t (*chunk_bytes)(size_t head_size);

    /* The plan, if there is one, must outlive the executor. After a failed open, *out is still to be closed. */
    ls_status (*open)(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err);
    void (*close)(ls_executor *executor);
    /* These two take effect between the passes before and after them. The first fills entries of a table. */
    ls_status (*map_pages)(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                           ls_error *err);
    ls_status (*copy_page)(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err);
    /* A GPU's executor may get one mailbox, which it frees. LS_OP_COPY, which every GPU has, may read and write it. */
    ls_status (*open_mailbox)(ls_executor *executor, size_t bytes, ls_mailbox *out, ls_error *err);
    /* Queues a copy of a stack of the host's matrices for the next run, laid out as `pack` would. May be NULL. */
    ls_status (*stream)(ls_executor *executor, void *to, const ls_matrix *from, size_t bytes, ls_error *err);
    /* Runs operations [begin, end) and waits for them. The caller is in the contract's floating-point environment. */
    ls_status (*run)(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err);

    /* Queues one operation outside any plan, with scratch memory that is aligned to LS_SCRATCH_ALIGNMENT. Threads may
     * call it at once, each in the contract's floating-point environment. The size depends on no pointer in `op`. */
    ls_status (*submit)(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch,
                        ls_error *err);
    size_t (*scratch_bytes)(const ls_op *op, size_t rows, const ls_plan *plan); /* the plan is NULL outside one */
};

extern const ls_backend ls_backend_cpu, ls_backend_cuda, ls_backend_vulkan;

/* `name` is one from ls_device_list, a back end's name for its best device, or NULL for the fastest of all. */
ls_status ls_target_find(const char *name, ls_target *out, ls_error *err);

/* For a GPU, and otherwise SIZE_MAX for both. */
ls_status ls_target_memory(ls_target device, size_t *available, size_t *total, ls_error *err);

/* Fails, with both sizes, if `what` needs more than a GPU has free. */
ls_status ls_target_check_room(ls_target device, size_t bytes, const char *what, ls_error *err);

/* The failure for that, on a GPU. */
ls_status ls_no_room(const char *what, size_t bytes, size_t available, size_t total, ls_error *err);

/* What an allocation takes. */
size_t ls_footprint(ls_target device, size_t bytes);

/* Copies on no stream of a caller's, and waits. */
ls_status ls_target_read(ls_target device, void *host, const void *data, size_t bytes, ls_error *err);

/* These take NULL for no quota. */
size_t ls_quota_left(const ls_quota *quota);
ls_status ls_quota_take(ls_quota *quota, size_t bytes, const char *what, ls_error *err);
void ls_quota_return(ls_quota *quota, size_t bytes);

/* As ls_target_check_room, and against the quota too. */
ls_status ls_arena_check_room(const ls_arena *arena, size_t bytes, const char *what, ls_error *err);
ls_status ls_arena_allocate(ls_arena *arena, size_t bytes, void **out, ls_error *err);
ls_status ls_arena_adopt(ls_arena *arena, ls_memory host, void **out, ls_error *err); /* only with no quota */
void ls_arena_free(ls_arena *arena, const void *data);                                /* one of them */
void ls_arena_release(ls_arena *arena);

#endif
