/* LS_OP_DRAW on the CPU. The filters find their cut by radix selection, so nothing is sorted. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* The tokens still in the running, in rising order of id. */
typedef struct {
    uint64_t *keys, *spare;
    uint32_t *weights; /* by id */
    size_t count;
} candidates;

size_t ls_cpu_draw_bytes(size_t vocabulary) { return vocabulary * (2 * sizeof(uint64_t) + sizeof(uint32_t)); }

static uint32_t weight_of(const candidates *c, uint64_t key) { return c->weights[ls_key_token(key)]; }

static uint64_t total_weight(const candidates *c) {
    uint64_t total = 0;
    for (size_t i = 0; i < c->count; i++) total += weight_of(c, c->keys[i]);
    return total;
}

/* Going down from the largest key, the one at which the count, or the weight, first reaches `goal`. */
static uint64_t find_cut(const candidates *c, uint64_t goal, bool by_weight) {
    const uint64_t *keys = c->keys;
    size_t count = c->count;
    for (int shift = 64 - DIGIT_BITS; count > 1; shift -= DIGIT_BITS) {
        uint64_t sums[DIGITS] = {0};
        for (size_t i = 0; i < count; i++) sums[(keys[i] >> shift) % DIGITS] += by_weight ? weight_of(c, keys[i]) : 1;
        size_t digit = DIGITS - 1, kept = 0;
        for (; sums[digit] < goal; digit--) goal -= sums[digit];
        for (size_t i = 0; i < count; i++)
            if ((keys[i] >> shift) % DIGITS == digit) c->spare[kept++] = keys[i];
        keys = c->spare;
        count = kept;
    }
    return keys[0];
}

static void keep_from(candidates *c, uint64_t least_key, uint32_t least_weight) {
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++)
        if (c->keys[i] >= least_key && weight_of(c, c->keys[i]) >= least_weight) c->keys[kept++] = c->keys[i];
    c->count = kept;
}

static int32_t draw_token(const ls_cpu_executor *e, const float *logits, size_t n, const ls_draw *draw) {
    const size_t best = e->kernels->argmax(logits, n);
    if (!isfinite(logits[best])) return LS_NO_TOKEN;
    if (draw->temperature == 0) return (int32_t)best;

    uint64_t *keys = e->shared;
    candidates c = {keys, keys + n, (uint32_t *)(keys + 2 * n), 0};
    e->kernels->weigh(c.weights, logits, n, logits[best], draw->temperature);
    for (uint32_t id = 0; id < n; id++)
        if (c.weights[id]) c.keys[c.count++] = ls_token_key(logits[id], id);
    if (draw->top_k && draw->top_k < c.count) keep_from(&c, find_cut(&c, draw->top_k, false), 0);
    const uint64_t cut = draw->top_p ? find_cut(&c, ls_fraction_of(total_weight(&c), draw->top_p) + 1, true) : 0;
    keep_from(&c, cut, draw->least_weight);

    uint64_t target = ls_fraction_of(total_weight(&c), draw->random);
    size_t i = 0;
    for (; target >= weight_of(&c, c.keys[i]); i++) target -= weight_of(&c, c.keys[i]);
    return (int32_t)ls_key_token(c.keys[i]);
}

void ls_cpu_draw(ls_cpu_job *job) {
    const ls_rows logits = job->op->src;
    for (size_t i = 0; i < job->rows; i++) {
        const ls_draw *draw = &job->batch->draws[i];
        job->batch->drawn[i] =
            draw_token(job->executor, logits.data + draw->output * logits.stride, logits.width, draw);
    }
}
