/* One run of `verify`: seeded tokens through a model in one particular way, down to a digest. */
#ifndef CLI_TRIAL_H
#define CLI_TRIAL_H

#include "cli/engine.h"

enum {
    TRIAL_SAMPLES = 4,   /* tokens sampled at the end, and so the fewest that a trial can have */
    MIN_SHARED_BATCH = 3 /* a row for the sequence, and one for each of its two neighbours */
};

typedef struct {
    engine_options engine;
    size_t tokens;
    bool shared; /* each pass also holds rows of two other sequences */
} trial;

typedef struct {
    uint64_t digest; /* of the logits at every position, and then of the tokens sampled; or of some texts' results */
    bool finite;
} trial_result;

/* `model` was opened with the trial's options. */
bool run_trial(const trial *t, const ls_model *model, trial_result *result);

/* Opens the models of two trials that disagreed, runs both again with tracing, and writes a clause that says where they
 * part ways. */
bool explain_difference(const trial *reference, const trial *odd, char *text, size_t size);

#endif
