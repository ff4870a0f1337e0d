#include "cli/trial.h"

#include "cli/report.h"

#include <lockstep/embed.h>

#include <stdlib.h>
#include <string.h>

/* In a shared pass, the rows of the sequence that is digested lie between those of its neighbours. */
enum { BEFORE, OURS, AFTER, SEQUENCES };
enum { MAX_ROWS_BEFORE = 3, ROWS_AFTER = 1, MAX_OPERATIONS = 1 << 15 };

typedef struct {
    char name[64];
    uint64_t digest;  /* of our rows in order, which does not depend on how they were batched */
    size_t rows_seen; /* in the current step, which the library may split into several passes */
} operation;

typedef struct {
    operation operations[MAX_OPERATIONS];
    size_t count;
    size_t first_row, end_row; /* ours, within the current step */
} trace;

typedef struct {
    const trial *trial;
    trial_result *result;
    size_t vocabulary;
    size_t rows_before, rows_after; /* the neighbours' in each step */
    ls_context *context;
    int32_t *tokens;
    float *logits; /* of one step, the neighbours' too */
    trace *trace;  /* or NULL */
} runner;

/* ---- Tracing ---- */

static void record(void *user, size_t index, const char *name, const float *values, size_t rows, size_t width) {
    trace *t = user;
    if (index >= MAX_OPERATIONS) return;
    operation *op = &t->operations[index];
    if (op->name[0] == '\0') snprintf(op->name, sizeof op->name, "%s", name);
    t->count = larger(t->count, index + 1);
    for (size_t row = 0; row < rows; row++, op->rows_seen++)
        if (op->rows_seen >= t->first_row && op->rows_seen < t->end_row)
            op->digest = ls_digest(op->digest, values + row * width, width);
}

static void record_rows(trace *t, size_t first, size_t count) {
    if (!t) return;
    t->first_row = first;
    t->end_row = first + count;
    for (size_t i = 0; i < t->count; i++) t->operations[i].rows_seen = 0;
}

/* ---- Running ---- */

/* A neighbour has tokens and positions of its own, and starts again when it is full. */
static ls_feed neighbour_feed(const runner *r, size_t sequence, size_t count) {
    if (ls_context_length(r->context, sequence) + count > r->trial->tokens)
        ls_context_truncate(r->context, sequence, 0);
    const size_t from_end = ls_context_length(r->context, sequence) + count;
    return feed_of(sequence, r->tokens + r->trial->tokens - from_end, count);
}

/* Appends `count` tokens to our sequence. Without `sampling` every row gives logits; with it every sequence samples. */
static bool step(const runner *r, size_t count, const ls_sampling *sampling, int32_t sampled[SEQUENCES]) {
    ls_feed feeds[SEQUENCES];
    size_t used = 0;
    if (r->trial->shared) feeds[used++] = neighbour_feed(r, BEFORE, r->rows_before);
    feeds[used++] = feed_of(OURS, r->tokens + ls_context_length(r->context, OURS), count);
    if (r->trial->shared) feeds[used++] = neighbour_feed(r, AFTER, r->rows_after);
    float *logits = r->logits;
    for (ls_feed *feed = feeds; feed < feeds + used; feed++) {
        if (sampling) {
            feed->sampling = sampling;
            feed->next_token = &sampled[feed->sequence];
        } else {
            feed->logits = logits;
            feed->logit_rows = feed->count;
            logits += feed->count * r->vocabulary;
        }
    }
    record_rows(r->trace, r->rows_before, sampling ? 0 : count);
    ls_error err;
    const ls_status status = ls_context_feed(r->context, feeds, used, &err);
    r->result->finite = status != LS_ERR_NUMERIC; /* which ends a trial, as one of its results */
    return status == LS_OK || !r->result->finite || fail("%s", err.message);
}

static bool digest_logits(const runner *r, size_t rows) {
    trial_result *result = r->result;
    const float *ours = r->logits + r->rows_before * r->vocabulary;
    for (size_t done = 0; done < r->trial->tokens && result->finite; done += rows) {
        const size_t count = smaller(rows, r->trial->tokens - done);
        if (!step(r, count, NULL, NULL)) return false;
        result->digest = ls_digest(result->digest, ours, count * r->vocabulary);
    }
    return true;
}

/* Goes over the last few positions again as decoding does: one token a step, and no logits leave the device. */
static bool digest_samples(const runner *r) {
    trial_result *result = r->result;
    static const ls_sampling ways[TRIAL_SAMPLES] = {
        {.size = sizeof *ways, .temperature = 0, .top_p = 1},
        {.size = sizeof *ways, .seed = 1, .temperature = 1, .top_p = 1},
        {.size = sizeof *ways, .seed = 2, .temperature = 1.5f, .top_p = 0.9f},
        {.size = sizeof *ways, .seed = 3, .temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0.05f},
    };
    ls_context_truncate(r->context, OURS, r->trial->tokens - TRIAL_SAMPLES);
    for (size_t i = 0; i < TRIAL_SAMPLES && result->finite; i++) {
        int32_t sampled[SEQUENCES] = {0};
        if (!step(r, 1, &ways[i], sampled)) return false;
        result->digest = ls_digest(result->digest, &(float){(float)sampled[OURS]}, 1);
    }
    return true;
}

static bool run_traced(const trial *t, const ls_model *model, trace *tracing, trial_result *result) {
    ls_context_options settings = context_settings(&t->engine);
    settings.sequences = SEQUENCES;
    settings.trace = tracing ? record : NULL;
    settings.trace_user = tracing;
    runner r = {.trial = t, .result = result, .vocabulary = ls_model_describe(model)->vocabulary, .trace = tracing};
    if (t->shared) {
        r.rows_after = ROWS_AFTER;
        r.rows_before = smaller(MAX_ROWS_BEFORE, settings.batch - ROWS_AFTER - 1);
    }
    const size_t other_rows = r.rows_before + r.rows_after, rows = smaller(settings.batch - other_rows, t->tokens);

    r.context = open_context(model, &settings);
    if (r.context) r.tokens = seeded_tokens(t->tokens, (uint32_t)r.vocabulary);
    if (r.tokens) r.logits = allocate(rows + other_rows, r.vocabulary * sizeof *r.logits);
    *result = (trial_result){.finite = true};
    const bool ok = r.logits && digest_logits(&r, rows) && digest_samples(&r);
    free(r.logits);
    free(r.tokens);
    ls_context_close(r.context);
    return ok;
}

/* ---- Embedders and rerankers ---- */

enum { TEXTS = 6, NEIGHBOURS = 2 /* that come first in a shared trial */ };

/* Seeded words, of about a token a letter. The last text has half of the letters, and each before it half as many. */
static bool digest_texts(const trial *t, const ls_embedder_info *about, ls_embedder *embedder, trial_result *result) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz   ,.";
    const size_t skipped = t->shared ? 0 : NEIGHBOURS, count = NEIGHBOURS + TEXTS - skipped;
    int32_t *seeded = seeded_tokens(t->tokens, (uint32_t)strlen(letters));
    char *text = seeded ? allocate(t->tokens, 1) : NULL;
    float *results = text ? allocate(count, about->dimensions * sizeof *results) : NULL;
    ls_status status = LS_ERR_MEMORY;
    if (results) {
        for (size_t i = 0; i < t->tokens; i++) text[i] = letters[seeded[i]];
        ls_embed_text texts[NEIGHBOURS + TEXTS] = {{text, 1}, {text, TRIAL_SAMPLES}};
        for (size_t i = 0; i < TEXTS; i++)
            texts[NEIGHBOURS + i] = (ls_embed_text){text + (t->tokens >> (TEXTS - i)), t->tokens >> (TEXTS - i)};
        const ls_embed_options options = {sizeof options, .flags = LS_EMBED_TRUNCATE};
        ls_error err;
        status = about->reranks ? ls_rerank(embedder, texts[1], texts + skipped, count, &options, results, &err)
                                : ls_embed(embedder, texts + skipped, count, &options, results, &err);
        if (status != LS_OK && status != LS_ERR_NUMERIC) note("%s", err.message);
        *result = (trial_result){
            ls_digest(0, results + (count - TEXTS) * about->dimensions, (size_t)TEXTS * about->dimensions),
            status != LS_ERR_NUMERIC};
    }
    free(results);
    free(text);
    free(seeded);
    return status == LS_OK || status == LS_ERR_NUMERIC;
}

static bool run_embedder(const trial *t, const ls_model *model, trial_result *result) {
    const ls_embedder_options options = {sizeof options, t->engine.batch, t->engine.threads};
    ls_tokenizer *tokenizer = open_tokenizer(&t->engine);
    ls_embedder *embedder = NULL;
    ls_error err;
    const bool ok =
        tokenizer &&
        (ls_embedder_open(model, tokenizer, &options, &embedder, &err) == LS_OK || fail("%s", err.message)) &&
        digest_texts(t, ls_model_describe_embedder(model), embedder, result);
    ls_embedder_close(embedder);
    ls_tokenizer_close(tokenizer);
    return ok;
}

bool run_trial(const trial *t, const ls_model *model, trial_result *result) {
    if (ls_model_describe_embedder(model)) return run_embedder(t, model, result);
    return run_traced(t, model, NULL, result);
}

/* ---- Explaining ---- */

static bool rerun(const trial *t, trace *tracing, trial_result *result) {
    ls_model *model = open_model(&t->engine);
    *result = (trial_result){0};
    const bool ok = model && (ls_model_describe_embedder(model) || run_traced(t, model, tracing, result));
    ls_model_close(model);
    return ok;
}

bool explain_difference(const trial *reference, const trial *odd, char *text, size_t size) {
    trace *traces = allocate(2, sizeof *traces);
    trial_result want, got;
    const bool ok = traces && rerun(reference, &traces[0], &want) && rerun(odd, &traces[1], &got);
    if (ok) {
        const operation *wanted = traces[0].operations, *found = traces[1].operations;
        size_t first = 0;
        while (first < traces[0].count && wanted[first].digest == found[first].digest) first++;
        if (!traces[0].count)
            snprintf(text, size, "in its results, as an embedder cannot be traced");
        else if (first < traces[0].count)
            snprintf(text, size, "first at operation %zu, %s", first, wanted[first].name);
        else if (want.digest != got.digest)
            snprintf(text, size, "in the tokens sampled, though every operation agrees");
        else
            snprintf(text, size, "though not when traced, which points to a race or a fused kernel");
    }
    free(traces);
    return ok;
}
