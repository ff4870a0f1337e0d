/* LS_OP_ROUTE and LS_OP_MIX on the CPU, and the order in which a matmul takes the rows that were routed. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

static void route_row(ls_route *routes, size_t chosen, const float *logits, size_t experts) {
    float best[LS_MAX_CHOSEN];
    uint64_t last = UINT64_MAX;
    for (size_t i = chosen; i < LS_MAX_CHOSEN; i++) best[i] = -INFINITY;
    for (size_t i = 0; i < chosen; i++) {
        uint64_t next = 0;
        for (uint32_t e = 0; e < experts; e++)
            if (ls_token_key(logits[e], e) < last) next = LS_MAX(next, ls_token_key(logits[e], e));
        last = next;
        routes[i].expert = (float)ls_key_token(next);
        best[i] = logits[ls_key_token(next)];
    }
    for (size_t i = 0; i < chosen; i++) routes[i].weight = ls_route_weight(best, best[i]);
}

static void route_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_op *op = ((const ls_cpu_job *)argument)->op;
    for (size_t r = begin; r < end; r++)
        route_row((ls_route *)op->dst.data + r * op->slots, op->slots, ls_row_at(op->src, r), op->src.width);
}

void ls_cpu_route(ls_cpu_job *job) {
    enum { GRAIN = 8 };
    ls_pool_run(job->executor->pool, route_rows, job, job->rows / job->op->slots, GRAIN);
}

static void mix_rows(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_op *op = job->op;
    for (size_t slot = begin * op->mix.slots; slot < end * op->mix.slots; slot++)
        job->kernels->add_scaled(ls_row_at(op->dst, slot / op->mix.slots), ls_row_at(op->src, slot), op->dst.width,
                                 op->mix.routes[slot].weight);
}

void ls_cpu_mix(ls_cpu_job *job) { ls_cpu_each_row(job, mix_rows); }

size_t ls_cpu_grouping_bytes(size_t rows) { return rows * (sizeof(ls_cpu_group) + 2 * sizeof(uint32_t)); }

void ls_cpu_group_by_expert(ls_cpu_job *job, void *memory) {
    const ls_experts *experts = &job->op->matmul.experts;
    uint32_t *numbers = (uint32_t *)((ls_cpu_group *)memory + job->rows);
    ls_cpu_grouping g = {memory, 0, numbers, numbers + job->rows};
    uint32_t counts[LS_MAX_EXPERTS] = {0}, next[LS_MAX_EXPERTS];
    for (size_t r = 0; r < job->rows; r++) counts[(size_t)experts->routes[r].expert]++;
    for (uint32_t e = 0, place = 0; e < experts->count; e++) {
        next[e] = place;
        for (uint32_t i = 0; i < counts[e]; i++, place++) {
            if (i % LS_CPU_TOKEN_GROUP == 0)
                g.groups[g.count++] = (ls_cpu_group){place, LS_MIN(counts[e] - i, LS_CPU_TOKEN_GROUP), e};
            g.group_at[place] = (uint32_t)g.count - 1;
        }
    }
    for (uint32_t r = 0; r < job->rows; r++) g.row_at[next[(size_t)experts->routes[r].expert]++] = r;
    job->grouping = g;
}
