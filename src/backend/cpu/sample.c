/* LS_OP_SAMPLE on the CPU. The threads share out a row's blocks, first for the best token and then for the weights.
 * The filters find their cut by radix selection, so nothing is sorted. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, BLOCK = LS_SAMPLING_BLOCK, BLOCK_GRAIN = LS_CPU_GRAIN / BLOCK };

/* The tokens still in the running, in rising order of id. */
typedef struct {
    uint64_t *keys, *spare;
    uint32_t *weights; /* by id */
    size_t count;
} candidates;

typedef struct {
    const ls_cpu_job *job;
    ls_sample_args sample;
    uint64_t best;
    uint64_t *blocks; /* the best key of each, and later its total weight */
    candidates c;
} row_job;

size_t ls_cpu_sample_bytes(const ls_op *op, size_t rows) {
    (void)rows;
    return op->src.width * (2 * sizeof(uint64_t) + sizeof(uint32_t)) +
           LS_CEIL_DIV(op->src.width, BLOCK) * sizeof(uint64_t);
}

/* ---- Passes over a row ---- */

static size_t block_length(const row_job *r, size_t b) { return LS_MIN(BLOCK, r->job->op->src.width - b * BLOCK); }

static const float *read_block(const row_job *r, float *buffer, size_t b) {
    return ls_cpu_read(r->job, buffer, r->job->op->src, r->sample.output, b * BLOCK, block_length(r, b));
}

static void find_best(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const row_job *r = argument;
    float buffer[BLOCK];
    for (size_t b = begin; b < end; b++) {
        const float *logits = read_block(r, buffer, b);
        const size_t best = r->job->kernels->argmax(logits, block_length(r, b));
        r->blocks[b] = ls_token_key(logits[best], (uint32_t)(b * BLOCK + best));
    }
}

static void block_probabilities(const row_job *r, float *probabilities, size_t b) {
    if (r->sample.temperature > 0) {
        r->job->kernels->probabilities(probabilities, read_block(r, probabilities, b), block_length(r, b),
                                       ls_key_logit(r->best), r->sample.temperature);
        return;
    }
    const size_t best = (size_t)ls_best_token(r->best);
    memset(probabilities, 0, BLOCK * sizeof *probabilities);
    if (best / BLOCK == b) probabilities[best % BLOCK] = 1;
}

static void write_probabilities(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const row_job *r = argument;
    const ls_sample_op *d = &r->job->op->sample;
    float probabilities[BLOCK];
    for (size_t b = begin; b < end; b++) {
        block_probabilities(r, probabilities, b);
        if (d->probabilities.data)
            ls_cpu_write(r->job, d->probabilities, r->sample.output, b * BLOCK, probabilities, block_length(r, b));
        if (d->sums.data)
            ((float *)ls_row_at(d->sums, r->sample.output))[b] =
                r->job->kernels->sum(probabilities, block_length(r, b));
    }
}

static bool has_cuts(const ls_sample_args *sample) { return sample->top_k || sample->top_p; }

/* With no cuts to find, min-p can apply at once. */
static void find_weights(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const row_job *r = argument;
    const int32_t least = has_cuts(&r->sample) ? 0 : (int32_t)r->sample.least_weight;
    float probabilities[BLOCK];
    for (size_t b = begin; b < end; b++) {
        uint32_t *weights = r->c.weights + b * BLOCK;
        uint64_t total = 0;
        block_probabilities(r, probabilities, b);
        for (size_t i = 0, n = block_length(r, b); i < n; i++) {
            const uint32_t weight = ls_probability_weight(probabilities[i]);
            total += weights[i] = (int32_t)weight < least ? 0 : weight;
        }
        r->blocks[b] = total;
    }
}

/* ---- Filters ---- */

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

/* ---- Sampling ---- */

static int32_t sample_with_cuts(row_job *r, size_t blocks) {
    candidates *c = &r->c;
    float buffer[BLOCK];
    for (size_t b = 0; b < blocks; b++) {
        if (r->blocks[b] == 0) continue;
        const float *logits = read_block(r, buffer, b);
        for (uint32_t i = 0, id = (uint32_t)(b * BLOCK); i < block_length(r, b); i++, id++)
            if (c->weights[id]) c->keys[c->count++] = ls_token_key(logits[i], id);
    }
    if (r->sample.top_k && r->sample.top_k < c->count) keep_from(c, find_cut(c, r->sample.top_k, false), 0);
    const uint64_t cut = r->sample.top_p ? find_cut(c, ls_fraction_of(total_weight(c), r->sample.top_p) + 1, true) : 0;
    keep_from(c, cut, r->sample.least_weight);

    uint64_t target = ls_fraction_of(total_weight(c), r->sample.random);
    size_t i = 0;
    for (; target >= weight_of(c, c->keys[i]); i++) target -= weight_of(c, c->keys[i]);
    return (int32_t)ls_key_token(c->keys[i]);
}

static int32_t walk_blocks(const row_job *r, size_t blocks) {
    uint64_t total = 0;
    for (size_t b = 0; b < blocks; b++) total += r->blocks[b];
    uint64_t target = ls_fraction_of(total, r->sample.random);
    size_t id = 0;
    for (; target >= r->blocks[id / BLOCK]; id += BLOCK) target -= r->blocks[id / BLOCK];
    for (; target >= r->c.weights[id]; id++) target -= r->c.weights[id];
    return (int32_t)id;
}

static int32_t sample_token(const ls_cpu_job *job, ls_sample_args sample) {
    const ls_sample_op *d = &job->op->sample;
    const size_t n = job->op->src.width, blocks = LS_CEIL_DIV(n, BLOCK);
    uint64_t *keys = job->scratch;
    row_job r = {job, sample, 0, keys + 2 * n, {keys, keys + n, (uint32_t *)(keys + 2 * n + blocks), 0}};
    ls_pool *pool = job->executor->pool;

    ls_pool_run(pool, find_best, &r, blocks, BLOCK_GRAIN);
    for (size_t b = 0; b < blocks; b++) r.best = LS_MAX(r.best, r.blocks[b]);
    if (d->probabilities.data || d->sums.data) ls_pool_run(pool, write_probabilities, &r, blocks, BLOCK_GRAIN);
    const int32_t best = ls_best_token(r.best);
    if (d->greedy || sample.temperature == 0 || best == LS_NO_TOKEN) return best;
    ls_pool_run(pool, find_weights, &r, blocks, BLOCK_GRAIN);
    return has_cuts(&sample) ? sample_with_cuts(&r, blocks) : walk_blocks(&r, blocks);
}

void ls_cpu_sample(ls_cpu_job *job) {
    for (uint32_t i = 0; i < job->rows; i++) {
        const int32_t token = sample_token(job, ls_sample_args_of(&job->op->sample, job->batch->samples, i));
        if (job->batch->sampled) job->batch->sampled[i] = token;
        if (job->op->dst.data) ls_set_integer(job->op->dst, i, token);
    }
}
