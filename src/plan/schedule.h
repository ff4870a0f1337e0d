/* A pass of a placed graph as steps, each on one device, and the activations that are handed from one to another. */
#ifndef LS_PLAN_SCHEDULE_H
#define LS_PLAN_SCHEDULE_H

#include "plan/graph.h"

typedef struct {
    size_t buffer;
    size_t from, to; /* steps: the one that wrote it last, and the one that needs it */
    bool selected;   /* it has only the rows that want outputs */
} ls_handoff;

typedef struct {
    unsigned device;
    size_t first, end; /* the graph's operations. Only the first may read streamed weights */

    /* In its device's plan, the copies that receive hand-offs come before those, and the ones that send them after. */
    size_t plan_begin, plan_first, plan_end;
    size_t first_handoff; /* of those that it receives */
} ls_step;

/* Starts zeroed. */
typedef struct {
    ls_step *steps;
    ls_handoff *handoffs; /* in the order of the steps that receive them */
    size_t step_count, handoff_count;
} ls_schedule;

/* Leaves the places in the plans to the runner. Release the schedule whether or not this fails. */
ls_status ls_schedule_make(ls_schedule *schedule, const ls_graph *graph, ls_pass_kind kind, ls_error *err);
void ls_schedule_release(ls_schedule *schedule);

#endif
