#include "plan/placement.h"

#include "base/error.h"
#include "base/memory.h"
#include "plan/runner.h"

#include <stdlib.h>

enum {
    LEAST_TOKENS = 4096,      /* with room for these, a model is not split */
    USUAL_TOKENS = 8192,      /* that one which is split leaves room for */
    DRIVER_BYTES = 384 << 20, /* are left free, for the driver's kernels and recorded passes */
    WORK_DIVISOR = 4,         /* the batch shrinks until the work space is at most this part of the room... */
    LEAST_BATCH = 256,        /* ...or it is this small */
    WHOLE = 1 << 10,          /* all of a GPU's room, as a fraction */
    STATES = 4                /* that a conversation keeps, besides the checkpoints of one pass */
};

typedef enum { LAYER, EXPERTS, TABLE } role;

/* The head counts as one more layer. */
typedef struct {
    size_t layer;
    role role;
} op_part;

typedef struct {
    ls_graph *graph;
    const ls_device_set *set;
    ls_workload workload;
    op_part *parts;
    size_t layers;
    unsigned host; /* its index, after the GPUs' */
    size_t room[LS_MAX_GPUS];

    /* The placement that is being tried. */
    size_t gpu_count;
    size_t spilled;           /* see spills_tables */
    size_t ends[LS_MAX_GPUS]; /* of each GPU's layers */
    bool streams;
} placer;

/* Each step of `spilled` moves one more thing to the host. */
static bool spills_tables(const placer *p) { return p->spilled > 0; }
static bool spills_experts(const placer *p, size_t layer) { return p->spilled > 1 + layer; }
static bool spills_layer(const placer *p, size_t layer) { return p->spilled > 1 + p->layers + layer; }
static size_t all_spilled(const placer *p) { return 2 + 2 * p->layers; }

/* ---- The parts of a graph ---- */

static bool is_read_by_matmul(const ls_graph *g, const void *weights) {
    for (const ls_op *op = g->ops; op < g->ops + g->count; op++)
        if (op->kind == LS_OP_MATMUL && op->matmul.weights.data == weights) return true;
    return false;
}

/* What reads the experts' results for each slot stays beside them, so that only their sum crosses to another device. */
static void find_parts(placer *p) {
    const ls_graph *g = p->graph;
    const char prefix[] = "blk.";
    for (size_t i = 0; i < g->count; i++) {
        const ls_op *op = &g->ops[i];
        const bool in_layer = strncmp(op->name, prefix, strlen(prefix)) == 0;
        const size_t layer = in_layer ? strtoul(op->name + strlen(prefix), NULL, 10) : p->layers;
        if (in_layer) p->layers = layer + 1;
        const bool of_experts =
            (op->kind == LS_OP_MATMUL && op->matmul.experts.routes) ||
            (i && p->parts[i - 1].role == EXPERTS && op[-1].slots && op[-1].dst.data == op->src.data);
        p->parts[i] = (op_part){layer, of_experts ? EXPERTS : LAYER};
    }
    for (size_t i = 0; i < g->count; i++) {
        if (g->ops[i].kind != LS_OP_EMBED) continue;
        if (is_read_by_matmul(g, g->ops[i].embed.table.data))
            p->parts[i].layer = p->layers;
        else
            p->parts[i].role = TABLE;
    }
}

/* ---- One placement ---- */

static const ls_backend *backend_of(const placer *p, unsigned device) {
    return p->graph->devices[device].memory.device.backend;
}

static unsigned device_of_layer(const placer *p, size_t layer) {
    if (!p->gpu_count || spills_layer(p, layer)) return p->host;
    unsigned gpu = 0;
    while (gpu + 1 < p->gpu_count && layer >= p->ends[gpu]) gpu++;
    return gpu;
}

/* A delta net's two operations share its state. */
static bool can_run(const placer *p, unsigned device, const ls_op *op) {
    const ls_op *partner = op + (op->kind == LS_OP_CONVOLVE) - (op->kind == LS_OP_DELTA);
    return backend_of(p, device)->supports(op) && backend_of(p, device)->supports(partner);
}

/* The cache and the states stay where they are, and few rows of a long pass are looked up twice or want outputs. */
static bool is_worth_streaming(const ls_op *op) {
    return !op->selected && op->kind != LS_OP_EMBED && op->kind != LS_OP_SELECT && !ls_op_has_store(op);
}

static void apply(placer *p) {
    ls_graph *g = p->graph;
    for (unsigned d = 0; d < g->device_count; d++) g->devices[d].layers = g->devices[d].expert_layers = 0;
    for (size_t layer = 0; layer < p->layers; layer++) g->devices[device_of_layer(p, layer)].layers++;
    for (size_t i = 0, counted = SIZE_MAX; i < g->count; i++) {
        ls_op *op = &g->ops[i];
        const op_part part = p->parts[i];
        const unsigned own = device_of_layer(p, part.layer), gpu = own == p->host ? 0 : own;
        const bool spilled =
            part.role == TABLE ? spills_tables(p) : part.role == EXPERTS && spills_experts(p, part.layer);
        op->device = spilled || !can_run(p, own, op) ? p->host : own;
        op->device = ls_cache_owner(g, op)->device;
        const bool streamed = p->streams && op->device == p->host && backend_of(p, gpu)->stream &&
                              is_worth_streaming(op) && can_run(p, gpu, op);
        g->long_pass_devices[i] = (uint8_t)(streamed ? gpu : op->device);
        if (part.role != EXPERTS || part.layer == counted) continue;
        g->devices[op->device].expert_layers++;
        counted = part.layer;
    }
    ls_graph_lay_out(g);
}

/* Fills in what the workload takes on a device, and returns all that it then holds. */
static size_t measure(const placer *p, unsigned index) {
    ls_graph *g = p->graph;
    ls_graph_device *d = &g->devices[index];
    const ls_workload w = p->workload;
    const ls_plan limits = ls_graph_limits(g, w.batch, w.sequences, w.context_length);
    d->work_bytes = ls_runner_bytes(g, index, &limits);
    d->cache_bytes = (STATES + limits.max_rows / LS_CHECKPOINT_TOKENS) * d->state_bytes;
    for (ls_layer_kind kind = 0; kind < LS_LAYER_KINDS; kind++)
        d->cache_bytes +=
            LS_MIN(LS_CEIL_DIV(g->tokens, LS_CHUNK), ls_graph_most_pages(g, &limits, kind)) * d->page_bytes[kind];
    return d->weight_bytes + d->work_bytes + d->cache_bytes;
}

/* Gives each GPU in turn as many layers as fit in `fraction` of its room. Returns whether the last holds the rest. */
static bool fill(placer *p, size_t fraction) {
    for (unsigned gpu = 0;; gpu++) {
        const size_t room = p->room[gpu] / WHOLE * fraction;
        size_t low = gpu ? p->ends[gpu - 1] : 0, high = gpu + 1 < p->gpu_count ? p->layers + 1 : low;
        while (low < high) {
            p->ends[gpu] = high - (high - low) / 2;
            for (unsigned later = gpu + 1; later < p->gpu_count; later++) p->ends[later] = p->ends[gpu];
            apply(p);
            if (measure(p, gpu) <= room)
                low = p->ends[gpu];
            else
                high = p->ends[gpu] - 1;
        }
        p->ends[gpu] = low;
        if (gpu + 1 == p->gpu_count) break;
    }
    apply(p);
    bool fits = true;
    for (unsigned gpu = 0; gpu < p->gpu_count; gpu++) fits &= measure(p, gpu) <= p->room[gpu] / WHOLE * fraction;
    return fits;
}

/* ---- The search ---- */

static bool fits_spilling(placer *p, size_t spilled) {
    p->spilled = spilled;
    return fill(p, WHOLE);
}

/* Settles on the least value that fits, where all greater ones do too. If none does, that is `high`. */
static bool least(placer *p, bool (*fits)(placer *, size_t), size_t low, size_t high) {
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (fits(p, middle))
            high = middle;
        else
            low = middle + 1;
    }
    return fits(p, high);
}

static void shrink_batch(placer *p) {
    for (ls_graph *g = p->graph; !p->workload.batch && g->batch > LEAST_BATCH; g->batch /= 2) {
        (void)measure(p, 0);
        if (g->devices[0].work_bytes <= p->room[0] / WORK_DIVISOR) return;
    }
}

static void leave_room_for(placer *p, size_t usual_tokens) {
    const ls_workload w = p->workload;
    p->graph->tokens = LS_MIN(w.tokens ? w.tokens : usual_tokens, w.context_length);
}

/* The embedding is the first to go, and its going needs no room for streaming, so that is tried apart. */
static bool spill(placer *p) {
    leave_room_for(p, USUAL_TOKENS);
    shrink_batch(p);
    if (fits_spilling(p, 1)) return true;
    p->streams = true;
    if (least(p, fits_spilling, 1, all_spilled(p))) return true;
    p->streams = false;
    return least(p, fits_spilling, 1, all_spilled(p) - 1);
}

/* A GPU that is named twice offers half of its room each time. */
static ls_status use_gpus(placer *p, size_t count, ls_error *err) {
    const ls_device_set *set = p->set;
    for (size_t gpu = 0; gpu < count; gpu++) {
        size_t available, total, named = 0;
        LS_TRY(ls_target_memory(set->gpus[gpu], &available, &total, err));
        for (size_t other = 0; other < set->gpu_count; other++)
            named +=
                set->gpus[other].backend == set->gpus[gpu].backend && set->gpus[other].index == set->gpus[gpu].index;
        p->room[gpu] =
            LS_MIN(available - LS_MIN(available, DRIVER_BYTES), set->cap ? set->cap : SIZE_MAX) / LS_MAX(named, 1);
        p->graph->quotas[gpu].limit = set->cap / LS_MAX(named, 1);
    }
    p->gpu_count = count;
    return LS_OK;
}

/* Asking a GPU for its room starts it up, so the others are left alone if the first will do. */
static ls_status choose(placer *p, ls_error *err) {
    const ls_device_set *set = p->set;
    ls_graph *g = p->graph;
    LS_TRY(use_gpus(p, set->only_if_needed ? 1 : set->gpu_count, err));
    bool fits = fill(p, WHOLE);
    if (!fits && p->gpu_count < set->gpu_count) {
        LS_TRY(use_gpus(p, set->gpu_count, err));
        fits = fill(p, WHOLE);
    }
    if (fits || !set->spills) {
        if (p->gpu_count > 1) (void)least(p, fill, 1, fits ? WHOLE : (size_t)WHOLE * WHOLE);
    } else if (spill(p)) {
        for (unsigned gpu = 0; gpu < p->gpu_count; gpu++) g->quotas[gpu].limit = p->room[gpu];
    } else {
        p->gpu_count = 0;
        g->batch = backend_of(p, p->host)->batch;
    }
    g->is_split = p->gpu_count != 1 || p->spilled;
    return LS_OK;
}

static ls_status place(placer *p, ls_error *err) {
    ls_graph *g = p->graph;
    const ls_device_set *set = p->set;
    g->device_count = set->gpu_count + 1;
    g->batch = UINT32_MAX;
    for (unsigned d = 0; d < g->device_count; d++) {
        g->devices[d].memory.device = d == p->host ? set->host : set->gpus[d];
        if (d < p->host || !d) g->batch = LS_MIN(g->batch, backend_of(p, d)->batch);
    }
    find_parts(p);
    p->gpu_count = set->gpu_count;
    leave_room_for(p, LEAST_TOKENS);
    if (set->gpu_count > 1 || (set->gpu_count && set->spills)) LS_TRY(choose(p, err));
    apply(p);
    for (unsigned d = 0; d < g->device_count; d++) {
        (void)measure(p, d);
        g->quotas[d].used = g->devices[d].weight_bytes;
    }
    return LS_OK;
}

ls_status ls_graph_place(ls_graph *g, const ls_device_set *set, ls_workload workload, ls_error *err) {
    placer p = {g, set, workload, ls_calloc(g->count, sizeof *p.parts), .host = (unsigned)set->gpu_count};
    g->long_pass_devices = ls_calloc(g->count, sizeof *g->long_pass_devices);
    g->quotas = ls_calloc(LS_MAX_DEVICES, sizeof *g->quotas);
    const ls_status status = p.parts && g->long_pass_devices && g->quotas ? place(&p, err) : ls_out_of_memory(err);
    ls_free(p.parts);
    return status;
}
