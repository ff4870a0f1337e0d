/* LS_OP_SAMPLE on the CPU. The threads share out a row's blocks to find the best token of each. By those, top-k and the
 * race skip most blocks. Top-p never finds its cut: it rejects winners until one lies above it. Nothing is sorted. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

#include <float.h>

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, BLOCK = LS_SAMPLING_BLOCK, BLOCK_GRAIN = LS_CPU_GRAIN / BLOCK };

/* Tokens are known by their ls_token_key. */
typedef struct {
    const ls_cpu_job *job;
    ls_sample_args sample;
    size_t blocks;
    uint64_t *block_bests, *block_weights;
    uint64_t *keys, *spare; /* each has room for every token */
    uint64_t best;
    uint64_t cut; /* the tokens above this are still in the running */
    ls_race race;
} row_job;

size_t ls_cpu_sample_bytes(const ls_op *op, size_t rows) {
    (void)rows;
    return 2 * (op->src.width + LS_CEIL_DIV(op->src.width, BLOCK)) * sizeof(uint64_t);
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
        r->block_bests[b] = ls_token_key(logits[best], (uint32_t)(b * BLOCK + best));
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

/* Exceeding this is reaching x, as there are no subnormals. */
static float just_under(float x) { return x == 0 ? -FLT_MIN : nextafterf(x, -INFINITY); }

/* Before the cut's own id, a logit that ties with it is above it. */
static void weigh_blocks(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const row_job *r = argument;
    const ls_cpu_kernels *kernels = r->job->kernels;
    const float limit = ls_key_logit(r->cut), top = r->race.max_logit, temperature = r->race.temperature;
    const size_t id = ls_key_token(r->cut);
    float buffer[BLOCK];
    for (size_t b = begin; b < end; b++) {
        r->block_weights[b] = 0;
        if (r->block_bests[b] <= r->cut) continue;
        const float *logits = read_block(r, buffer, b);
        const size_t n = block_length(r, b), before = LS_MIN(n, id - LS_MIN(id, b * BLOCK));
        if (before) r->block_weights[b] += kernels->weight_above(logits, before, just_under(limit), top, temperature);
        if (before < n)
            r->block_weights[b] += kernels->weight_above(logits + before, n - before, limit, top, temperature);
    }
}

static uint64_t weight_above(row_job r, uint64_t cut) {
    r.cut = cut;
    ls_pool_run(r.job->executor->pool, weigh_blocks, &r, r.blocks, BLOCK_GRAIN);
    uint64_t total = 0;
    for (size_t b = 0; b < r.blocks; b++) total += r.block_weights[b];
    return total;
}

/* Lists the tokens of a block that are in the running and reach a logit, and returns their count. */
static size_t list_block(const row_job *r, uint64_t *keys, size_t b, float least) {
    if (r->block_bests[b] <= r->cut || ls_key_logit(r->block_bests[b]) < least) return 0;
    float buffer[BLOCK];
    uint32_t places[BLOCK];
    const float *logits = read_block(r, buffer, b), limit = just_under(LS_MAX(least, ls_key_logit(r->cut)));
    size_t count = 0;
    for (size_t i = 0, listed = r->job->kernels->list_above(places, logits, block_length(r, b), limit); i < listed;
         i++) {
        keys[count] = ls_token_key(logits[places[i]], (uint32_t)(b * BLOCK) + places[i]);
        count += keys[count] > r->cut;
    }
    return count;
}

/* ---- Top-k ---- */

/* By radix selection, on keys that all differ. A digit starts at the first bit in which those that are left do. */
static uint64_t kth_largest(const uint64_t *keys, size_t count, size_t k, uint64_t *spare) {
    while (count > 1) {
        uint64_t differences = DIGITS - 1;
        for (size_t i = 0; i < count; i++) differences |= keys[i] ^ keys[0];
        const int shift = 64 - DIGIT_BITS - __builtin_clzll(differences);
        uint32_t counts[DIGITS] = {0};
        for (size_t i = 0; i < count; i++) counts[(keys[i] >> shift) % DIGITS]++;
        size_t digit = DIGITS - 1, kept = 0;
        for (; counts[digit] < k; digit--) k -= counts[digit];
        for (size_t i = 0; i < count; i++)
            if ((keys[i] >> shift) % DIGITS == digit) spare[kept++] = keys[i];
        keys = spare;
        count = kept;
    }
    return keys[0];
}

static void raise_cut(row_job *r, const uint64_t *keys, size_t count) {
    if (count < r->sample.top_k) return;
    const uint64_t last = kth_largest(keys, count, r->sample.top_k, r->spare);
    r->cut = LS_MAX(r->cut, last - 1);
}

/* The blocks' best tokens give a first cut, which rises whenever twice too many tokens have passed it. */
static void apply_top_k(row_job *r) {
    size_t count = 0;
    raise_cut(r, r->block_bests, r->blocks);
    for (size_t b = 0; b < r->blocks; b++) {
        count += list_block(r, r->keys + count, b, -INFINITY);
        if (count / 2 < r->sample.top_k) continue;
        raise_cut(r, r->keys, count);
        const size_t listed = count;
        for (size_t i = count = 0; i < listed; i++) count += (r->keys[count] = r->keys[i]) > r->cut;
    }
    raise_cut(r, r->keys, count);
}

/* ---- The race ---- */

typedef struct {
    uint64_t token;
    float score;
} contender;

static uint64_t token_at(const row_job *r, uint32_t id) {
    const ls_rows src = r->job->op->src;
    return id < src.width ? ls_token_key(ls_get_float(ls_row_at(src, r->sample.output), src.type, id), id) : 0;
}

LS_INLINE void challenge(const row_job *r, contender *winner, uint64_t token, ls_block_draw block) {
    const float logit = ls_key_logit(token);
    const uint32_t id = ls_key_token(token);
    if (!ls_may_reach(r->race, winner->score, block, logit, id)) return;
    const float score = ls_race_score(r->race, logit, id);
    if (ls_token_key(score, id) > ls_token_key(winner->score, ls_key_token(winner->token)))
        *winner = (contender){token, score};
}

/* The best token and the blocks' leaders go first, since one of them usually sets a score that few others may reach. */
static uint64_t race(const row_job *r) {
    contender winner = {r->best, ls_race_score(r->race, r->race.max_logit, ls_key_token(r->best))};
    for (uint32_t b = 0; b < r->blocks; b++) {
        const ls_block_draw block = ls_draw_block(r->race.random, b);
        const uint64_t leader = token_at(r, block.leader);
        if (leader > r->cut) challenge(r, &winner, leader, block);
    }
    for (uint32_t b = 0; b < r->blocks; b++) {
        const ls_block_draw block = ls_draw_block(r->race.random, b);
        const size_t count = list_block(r, r->keys, b, ls_least_logit(r->race, winner.score, ls_least_noise(block)));
        for (size_t i = 0; i < count; i++) challenge(r, &winner, r->keys[i], block);
    }
    return winner.token;
}

/* A winner that top-p drops takes all the tokens under it along, which leaves half the weight on average. */
static uint64_t draw(row_job *r) {
    if (r->sample.top_k && r->sample.top_k < r->job->op->src.width) apply_top_k(r);
    r->race = ls_race_of(r->sample.random, r->best, r->sample.temperature, r->sample.least_weight);
    uint64_t winner = race(r);
    if (!r->sample.top_p || winner == r->best) return winner;
    const uint64_t most = ls_fraction_of(weight_above(*r, r->cut), r->sample.top_p);
    for (; weight_above(*r, winner) > most; winner = race(r)) r->cut = winner;
    return winner;
}

static int32_t sample_token(const ls_cpu_job *job, ls_sample_args sample) {
    const ls_sample_op *d = &job->op->sample;
    const size_t n = job->op->src.width, blocks = LS_CEIL_DIV(n, BLOCK);
    uint64_t *scratch = job->scratch, *keys = scratch + 2 * blocks;
    row_job r = {job, sample, blocks, scratch, scratch + blocks, keys, keys + n, .cut = ls_token_key(-INFINITY, 0)};
    ls_pool *pool = job->executor->pool;

    ls_pool_run(pool, find_best, &r, blocks, BLOCK_GRAIN);
    for (size_t b = 0; b < blocks; b++) r.best = LS_MAX(r.best, r.block_bests[b]);
    if (d->probabilities.data || d->sums.data) ls_pool_run(pool, write_probabilities, &r, blocks, BLOCK_GRAIN);
    const int32_t best = ls_best_token(r.best);
    if (d->greedy || sample.temperature == 0 || best == LS_NO_TOKEN) return best;
    return (int32_t)ls_key_token(draw(&r));
}

void ls_cpu_sample(ls_cpu_job *job) {
    for (uint32_t i = 0; i < job->rows; i++) {
        const int32_t token = sample_token(job, ls_sample_args_of(&job->op->sample, job->batch->samples, i));
        if (job->batch->sampled) job->batch->sampled[i] = token;
        if (job->op->dst.data) ls_set_integer(job->op->dst, i, token);
    }
}
