/* Runs a loaded graph. Each device gets a plan: its own operations, with addresses in place of handles. Where a pass
 * goes from one device to another, the activations that the other lacks are copied to it. */
#ifndef LS_PLAN_RUNNER_H
#define LS_PLAN_RUNNER_H

#include "plan/graph.h"

typedef struct {
    ls_plan plan;
    ls_executor *executor;
    ls_arena memory;
    void **buffers; /* the activations, by handle; NULL for those that it never uses */
} ls_runner_device;

/* Starts zeroed, and stays where it is. */
typedef struct {
    const ls_graph *graph;
    ls_runner_device devices[LS_MAX_DEVICES];
    size_t *places; /* of each operation, in its device's plan */
    uint8_t *stale; /* for each buffer, a bit for each device that lacks its latest contents */
} ls_runner;

/* `limits` is a plan with no operations. Close the runner whether or not this fails. */
ls_status ls_runner_open(ls_runner *runner, const ls_graph *graph, const ls_plan *limits, size_t threads,
                         ls_error *err);
void ls_runner_close(ls_runner *runner);

/* Runs operations [begin, end) of the graph, and waits for them. */
ls_status ls_runner_run(ls_runner *runner, const ls_batch *batch, size_t begin, size_t end, ls_error *err);

/* Copies a row of f32 to the host, from an operand of the graph that has been written. */
ls_status ls_runner_read(const ls_runner *runner, float *out, ls_rows rows, size_t row, ls_error *err);

/* Whether it acts on ls_batch's next_samples. */
static inline bool ls_runner_runs_ahead(const ls_runner *runner) {
    return runner->graph->device_count == 1 && runner->devices[0].memory.device.backend->runs_ahead;
}

#endif
