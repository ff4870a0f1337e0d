/* Sizes prefill chunks by measured time. A token's cost depends on the device, the model and its position, by factors
 * of thousands, so no fixed count keeps streams flowing. Nothing here reads a clock: the scheduler reports each step.
 */
#ifndef LS_ENGINE_SCHEDULER_PACER_H
#define LS_ENGINE_SCHEDULER_PACER_H

#include <lockstep/base.h>

typedef struct {
    size_t position, count;
    bool scored; /* each token goes through the output head too */
} ls_prefill_chunk;

typedef struct {
    double seconds; /* for a token, with its share of the whole step; 0 until it is measured */
    double depth;   /* at which that was */
} ls_token_cost;

enum { LS_PACER_DEPTHS = 32 };

/* Start from the first two fields. */
typedef struct {
    size_t batch;      /* the most tokens in a step */
    size_t full_speed; /* the fewest at which prefill runs as fast as with a whole batch */

    ls_token_cost costs[2][LS_PACER_DEPTHS]; /* by `scored`, and the logarithm of the depth */
    double gap;                              /* the seconds of a step with no prefill... */
    size_t gap_decodes, gap_age;             /* ...with so many sequences, so many steps ago */

    /* The step being planned. */
    size_t decodes, tokens, most_tokens;
    double seconds, most_seconds;
} ls_pacer;

/* Starts a step in which this many sequences decode. */
void ls_pacer_begin(ls_pacer *pacer, size_t decodes);

/* How many of a prompt's remaining tokens fit in the step; and adds those that the prompt then takes. */
size_t ls_pacer_fit(const ls_pacer *pacer, ls_prefill_chunk rest);
void ls_pacer_add(ls_pacer *pacer, ls_prefill_chunk chunk);

/* Learns from the step, which had these chunks. */
void ls_pacer_end(ls_pacer *pacer, const ls_prefill_chunk *chunks, size_t count, double seconds);

#endif
