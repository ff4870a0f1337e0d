/* Runs a loaded graph. Each device gets a plan: its own operations, with addresses in place of handles.
 *
 * Activations cross between devices through mailboxes, which are in the host's memory and in a GPU's reach. The GPU's
 * copies to and from its own are operations of its plan, so a step costs one launch and one wait. */
#ifndef LS_PLAN_RUNNER_H
#define LS_PLAN_RUNNER_H

#include "plan/schedule.h"

typedef struct {
    ls_plan plan;
    ls_executor *executor; /* NULL if it has nothing to run */
    ls_arena memory;
    size_t scratch_bytes; /* that its executor takes of the quota */
    void **buffers;       /* the activations, by handle; NULL for those that it never uses */
    size_t *slots;        /* by handle: where in the mailbox, plus 1; or 0 */
    size_t mailbox_bytes;
    ls_mailbox mailbox;
    void *streamed; /* room for any one of the matrices that stream in */
} ls_runner_device;

/* Starts zeroed, and stays where it is. */
typedef struct {
    const ls_graph *graph;
    ls_runner_device devices[LS_MAX_DEVICES];
    ls_schedule schedules[LS_PASS_KINDS]; /* the second has no steps if no pass streams */
    ls_pass_kind kind;                    /* of the last run... */
    size_t end;                           /* ...and where that stopped */
} ls_runner;

/* The memory that a runner takes on a device. */
size_t ls_runner_bytes(const ls_graph *graph, unsigned device, const ls_plan *limits);

/* `limits` is a plan with no operations. Close the runner whether or not this fails. */
ls_status ls_runner_open(ls_runner *runner, const ls_graph *graph, const ls_plan *limits, size_t threads,
                         ls_error *err);
void ls_runner_close(ls_runner *runner);

/* Runs operations [begin, end) of the graph, and waits for them. A pass runs each once, in order. */
ls_status ls_runner_run(ls_runner *runner, const ls_batch *batch, size_t begin, size_t end, ls_error *err);

/* Copies a row of f32 to the host, from the dst of an operation that has run. */
ls_status ls_runner_read(const ls_runner *runner, float *out, ls_rows rows, size_t row, ls_error *err);

/* Whether it acts on ls_batch's next_samples. */
static inline bool ls_runner_runs_ahead(const ls_runner *runner) {
    const ls_schedule *s = &runner->schedules[LS_SHORT_PASS];
    return s->step_count == 1 && runner->devices[s->steps->device].memory.device.backend->runs_ahead;
}

static inline bool ls_runner_streams(const ls_runner *runner) { return runner->schedules[LS_LONG_PASS].steps; }

#endif
