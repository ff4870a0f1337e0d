/* A token's cost is taken as the whole step's time over the tokens in it. That includes the step's fixed part, so it
 * overstates the cost of a larger chunk, and chunks approach their target time from below. */
#include "engine/scheduler/pacer.h"

#include "base/memory.h"

#define TARGET_GAPS 3      /* a step with prefill aims at this many times one without... */
#define LEAST_SECONDS 0.03 /* ...but no less than this, which no reader notices and a GPU needs to be efficient */
#define ALONE_SECONDS 0.5  /* with nothing to decode, a step only keeps new requests waiting */
#define GAP_GROWTH 1.25    /* at most, between two measurements, so that one hiccup lengthens no chunk by much */

enum {
    BATCH_DIVISOR = 4,    /* beside decodes, prefill gets at most this part of a batch */
    EFFICIENT_CHUNK = 16, /* a step may take twice its target to reach this, since smaller ones cost throughput */
    FIRST_CHUNK = 4,      /* before anything has been measured */
    GAP_LIFETIME = 32,    /* steps */
    BASE_DEPTH = 16
};

static double depth_of(ls_prefill_chunk chunk) {
    return (double)(BASE_DEPTH + chunk.position) + (double)chunk.count / 2;
}

static size_t bucket_of(double depth) {
    size_t bucket = 0;
    for (size_t rest = (size_t)depth; rest > 1 && bucket + 1 < LS_PACER_DEPTHS; rest /= 2) bucket++;
    return bucket;
}

/* From the nearest measurement; 0 if there is none. Cost is a constant plus attention, which is linear in the depth, so
 * it grows at most in proportion. */
static double estimate(const ls_pacer *p, ls_prefill_chunk chunk) {
    const double depth = depth_of(chunk);
    const ls_token_cost *costs = p->costs[chunk.scored];
    size_t bucket = bucket_of(depth);
    while (bucket && costs[bucket].seconds == 0) bucket--;
    while (bucket + 1 < LS_PACER_DEPTHS && costs[bucket].seconds == 0) bucket++;
    const ls_token_cost cost = costs[bucket];
    return cost.seconds == 0 ? 0 : (double)chunk.count * cost.seconds * LS_MAX(1, depth / cost.depth);
}

static bool is_similar(size_t a, size_t b) { return 2 * a <= 3 * b && 2 * b <= 3 * a; }

/* A step with no prefill measures the gap, whenever that is out of date. */
void ls_pacer_begin(ls_pacer *p, size_t decodes) {
    const bool knows_gap = p->gap_age < GAP_LIFETIME && is_similar(decodes, p->gap_decodes);
    p->decodes = decodes;
    p->tokens = 0;
    p->seconds = 0;
    p->most_tokens = !decodes ? p->batch : knows_gap ? LS_CEIL_DIV(p->batch, BATCH_DIVISOR) : 0;
    p->most_seconds = decodes ? LS_MAX(TARGET_GAPS * p->gap, LEAST_SECONDS) : ALONE_SECONDS;
}

/* The most of a chunk's first tokens that take no longer than this. */
static size_t tokens_within(const ls_pacer *p, ls_prefill_chunk chunk, double seconds) {
    size_t low = 0;
    for (size_t high = chunk.count; low < high;) {
        chunk.count = high - (high - low) / 2;
        if (estimate(p, chunk) <= seconds)
            low = chunk.count;
        else
            high = chunk.count - 1;
    }
    return low;
}

size_t ls_pacer_fit(const ls_pacer *p, ls_prefill_chunk rest) {
    rest.count = LS_MIN(rest.count, p->most_tokens - p->tokens);
    const size_t assured = p->decodes ? 1 : p->full_speed;
    size_t count = p->decodes ? FIRST_CHUNK : 0;
    if (estimate(p, rest) > 0) {
        const size_t usual = tokens_within(p, rest, p->most_seconds - p->seconds),
                     stretched = p->tokens ? 0 : tokens_within(p, rest, 2 * p->most_seconds);
        count = LS_MAX(usual, LS_MIN(stretched, EFFICIENT_CHUNK));
    } else if (p->tokens) {
        count = 0;
    }
    return LS_MIN(rest.count, LS_MAX(count, assured - LS_MIN(assured, p->tokens)));
}

void ls_pacer_add(ls_pacer *p, ls_prefill_chunk chunk) {
    p->tokens += chunk.count;
    p->seconds += estimate(p, chunk);
}

void ls_pacer_end(ls_pacer *p, const ls_prefill_chunk *chunks, size_t count, double seconds) {
    p->gap_age++;
    if (!count) {
        p->gap = is_similar(p->decodes, p->gap_decodes) ? LS_MIN(seconds, GAP_GROWTH * p->gap) : seconds;
        p->gap_decodes = p->decodes;
        p->gap_age = 0;
        return;
    }
    /* The time is divided as it was expected to be. A chunk that had no estimate is charged with all of it. */
    const ls_pacer before = *p;
    for (const ls_prefill_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const double expected = estimate(&before, *chunk), share = expected > 0 ? expected / p->seconds : 1,
                     depth = depth_of(*chunk);
        p->costs[chunk->scored][bucket_of(depth)] = (ls_token_cost){share * seconds / (double)chunk->count, depth};
    }
}
