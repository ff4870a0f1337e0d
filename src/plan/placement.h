/* Which device runs each operation of a graph. That changes the speed and the memory taken, and never a bit. */
#ifndef LS_PLAN_PLACEMENT_H
#define LS_PLAN_PLACEMENT_H

#include "plan/graph.h"

enum { LS_MAX_GPUS = LS_MAX_DEVICES - 1 };

/* The devices that a model may use. */
typedef struct {
    ls_target gpus[LS_MAX_GPUS]; /* they take layers in this order. There may be none */
    size_t gpu_count;
    bool only_if_needed; /* the first is used alone, if the model fits there */
    ls_target host;      /* runs whatever a GPU cannot... */
    bool spills;         /* ...and, if this is set, what they have no room for */
    size_t cap;          /* on the bytes taken of each GPU; 0 for none */
} ls_device_set;

/* `names` is a list such as "cuda:0,cpu", or NULL for the fastest device and, as needed, its like and the CPU. */
ls_status ls_device_set_find(const char *names, size_t cap, ls_device_set *out, ls_error *err);

/* The context that a placement leaves room for. */
typedef struct {
    size_t tokens; /* in the KV cache; 0 for a usual number */
    size_t batch;  /* 0 for what suits the devices */
    size_t sequences, context_length;
} ls_workload;

/* What does not fit on the GPUs goes to the host: first an embedding that is not also the head, then the experts of one
 * layer after another, then whole layers with their KV cache, and last the head. Several GPUs take consecutive layers,
 * in proportion to their room. In a long pass, the first GPU also runs the host's matmuls, as their weights stream in.
 */
ls_status ls_graph_place(ls_graph *graph, const ls_device_set *devices, ls_workload workload, ls_error *err);

#endif
