/* Perplexity by the method of llama.cpp's llama-perplexity, so that the two programs' figures compare. */
#include "cli/engine.h"
#include "cli/input.h"
#include "cli/options.h"
#include "cli/report.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    DEFAULT_CHUNK = 512,
    MIN_CHUNK = 5 /* the shortest that scores two tokens, which a standard error needs */
};

typedef struct {
    engine_options engine;
    input_options input;
    uint64_t chunks; /* 0: all */
    bool json;
} perplexity_options;

typedef struct {
    int32_t *tokens;
    size_t count;
    bool has_bos; /* it is tokens[0] */
    size_t chunk_length, chunks;
} corpus;

/* Of the scored tokens' losses, -log p, added in the order of the text. */
typedef struct {
    double sum, sum_of_squares;
    size_t count;
} totals;

typedef struct {
    ls_context *context;
    ls_queue cpu;
    float *logits; /* [rows, vocabulary] */
    size_t rows, vocabulary;
    totals loss;
} scorer;

/* ---- The text ---- */

static bool encode(const ls_tokenizer *tokenizer, const char *text, size_t length, corpus *c) {
    int32_t *start = NULL;
    size_t start_count = 0;
    ls_error err;
    ls_status status = ls_tokenizer_encode(tokenizer, "", 0, LS_ENCODE_BOS, &start, &start_count, &err);
    ls_free(start);
    c->has_bos = start_count > 0;
    if (status == LS_OK)
        status = ls_tokenizer_encode(tokenizer, text, length, LS_ENCODE_BOS, &c->tokens, &c->count, &err);
    return status == LS_OK || fail("%s", err.message);
}

static bool read_corpus(const perplexity_options *o, corpus *c) {
    size_t length;
    char *text = read_prose(&o->input, &length);
    ls_tokenizer *tokenizer = text ? open_tokenizer(&o->engine) : NULL;
    const bool ok = tokenizer && encode(tokenizer, text, length, c);
    ls_tokenizer_close(tokenizer);
    free(text);
    return ok && (c->count >= MIN_CHUNK || fail("%s is too short to score; give a text of at least %d tokens",
                                                input_file_name(&o->input), MIN_CHUNK));
}

static bool divide(const perplexity_options *o, const ls_model_info *about, corpus *c) {
    c->chunk_length = o->engine.context ? o->engine.context : smaller(DEFAULT_CHUNK, about->context_length);
    if (c->chunk_length < MIN_CHUNK)
        return fail("a context of %zu tokens is too short to score; it takes at least %d", c->chunk_length, MIN_CHUNK);
    if (c->count < c->chunk_length) {
        note("the text has only %zu tokens, so it is scored as one chunk of that length and not of %zu", c->count,
             c->chunk_length);
        c->chunk_length = c->count;
    }
    c->chunks = c->count / c->chunk_length;
    if (o->chunks > c->chunks) note("--chunks asks for more than the text holds, which is %zu", c->chunks);
    if (o->chunks) c->chunks = smaller(c->chunks, o->chunks);

    /* A chunk's last token is only looked up, so the library never sees it. */
    for (size_t i = 0; i < c->count; i++)
        if ((uint32_t)c->tokens[i] >= about->vocabulary)
            return fail("the tokenizer gives id %d, which the weights lack; get the model again", (int)c->tokens[i]);
    return true;
}

/* ---- The figures ---- */

/* For x >= 0. Each libm rounds its exp differently; this series has only positive terms, so it loses little. */
static double exp_series(double x) {
    double sum = 1, term = x;
    for (int n = 2; sum + term > sum; n++) {
        sum += term;
        term *= x / n;
    }
    return sum;
}

static double mean_loss(const totals *t) { return t->sum / (double)t->count; }
static double perplexity_of(const totals *t) { return exp_series(mean_loss(t)); }

/* That of the mean loss, carried through exp. */
static double standard_error(const totals *t) {
    const double variance = t->sum_of_squares / (double)t->count - mean_loss(t) * mean_loss(t);
    return variance > 0 ? perplexity_of(t) * sqrt(variance / (double)(t->count - 1)) : 0;
}

static void show_progress(size_t done, size_t chunks, const totals *t) {
    const bool overwrite = isatty(STDERR_FILENO) && done < chunks;
    fprintf(stderr, "[chunk %zu of %zu: %10.4f]%c", done, chunks, perplexity_of(t), overwrite ? '\r' : '\n');
}

static void print_result(const corpus *c, const totals *t, bool json) {
    if (json)
        printf("{\"perplexity\": %.17g, \"standard_error\": %.17g, \"scored_tokens\": %zu, \"chunks\": %zu, "
               "\"context\": %zu}\n",
               perplexity_of(t), standard_error(t), t->count, c->chunks, c->chunk_length);
    else
        printf("perplexity %.4f +/- %.4f (%zu tokens scored, in %zu chunk%s of %zu)\n", perplexity_of(t),
               standard_error(t), t->count, c->chunks, c->chunks == 1 ? "" : "s", c->chunk_length);
}

/* ---- Scoring ---- */

static bool open_scorer(scorer *s, const engine_options *engine, const ls_model *model, size_t chunk_length) {
    ls_context_options settings = context_settings(engine);
    settings.context_length = chunk_length;
    s->vocabulary = ls_model_describe(model)->vocabulary;
    const size_t row_bytes = s->vocabulary * sizeof *s->logits;
    s->rows = smaller(logit_rows(model), chunk_length / 2);
    s->context = open_context(model, &settings);
    s->logits = s->context ? allocate(s->rows, row_bytes) : NULL;
    if (!s->logits) return false;

    ls_error err;
    if (ls_device_open("cpu", engine->threads, &s->cpu.device, &err) != LS_OK) return fail("%s", err.message);
    s->cpu.scratch_bytes = ls_row_scratch_bytes(s->cpu.device, s->rows, s->vocabulary);
    s->cpu.scratch.memory = allocate(larger(s->cpu.scratch_bytes, 1), 1);
    return s->cpu.scratch.memory != NULL;
}

static void close_scorer(scorer *s) {
    free(s->cpu.scratch.memory);
    ls_device_close(s->cpu.device);
    free(s->logits);
    ls_context_close(s->context);
}

/* Feeds `count` tokens, and scores the one that follows each. */
static bool score_run(scorer *s, const int32_t *tokens, size_t count) {
    ls_feed feed = feed_of(0, tokens, count);
    feed.logits = s->logits;
    feed.logit_rows = count;
    if (!run_feeds(s->context, &feed, 1)) return false;
    const ls_view rows = ls_view_of(s->logits, LS_F32, count, s->vocabulary);
    ls_error err;
    if (ls_log_softmax(&s->cpu, &rows, &rows, 1, &err) != LS_OK) return fail("%s", err.message);
    for (size_t i = 0; i < count; i++) {
        const double loss = -s->logits[i * s->vocabulary + (size_t)tokens[i + 1]];
        s->loss.sum += loss;
        s->loss.sum_of_squares += loss * loss;
    }
    s->loss.count += count;
    return (isfinite(s->loss.sum) && isfinite(perplexity_of(&s->loss) + standard_error(&s->loss))) ||
           fail("the perplexity is not finite; the weights may be damaged, so get the model again");
}

/* The first half only gives the second its context. */
static bool score_chunk(scorer *s, const int32_t *tokens, size_t length) {
    ls_context_truncate(s->context, 0, 0);
    const ls_feed first_half = feed_of(0, tokens, length / 2);
    bool ok = run_feeds(s->context, &first_half, 1);
    for (size_t at = first_half.count; ok && at < length - 1; at += s->rows)
        ok = score_run(s, tokens + at, smaller(s->rows, length - 1 - at));
    return ok;
}

static bool score(const perplexity_options *o, const ls_model *model, corpus *c) {
    scorer s = {0};
    bool ok = open_scorer(&s, &o->engine, model, c->chunk_length);
    for (size_t i = 0; ok && i < c->chunks; i++) {
        int32_t *chunk = c->tokens + i * c->chunk_length;
        if (c->has_bos) chunk[0] = c->tokens[0];
        ok = score_chunk(&s, chunk, c->chunk_length);
        if (ok) show_progress(i + 1, c->chunks, &s.loss);
    }
    if (ok) print_result(c, &s.loss, o->json);
    close_scorer(&s);
    return ok;
}

static bool perplexity(char **arguments) {
    perplexity_options o = {0};
    const option options[] = {
        {"--file", "-f", "FILE", "the text; - is standard input", .text = &o.input.file},
        {"--context", NULL, "N", "tokens in a chunk (default: 512, or the model's limit if less)",
         .whole = &o.engine.context, .min = MIN_CHUNK, .max = MAX_TOKENS},
        {"--chunks", NULL, "N", "score only the first N chunks", .whole = &o.chunks, .min = 1, .max = MAX_TOKENS},
        {"--json", NULL, NULL, "print one JSON object", .flag = &o.json},
        BATCH_OPTION(o.engine, BATCH_HELP),
        MODEL_OPTIONS(o.engine),
        END_OF_OPTIONS,
    };
    o.engine.model = parse_arguments(&perplexity_command, options, arguments);
    if (!o.input.file) usage_error(&perplexity_command, "perplexity needs -f");

    corpus c = {0};
    ls_model *model = read_corpus(&o, &c) ? open_model(&o.engine) : NULL;
    const bool ok = model && check_fits(&o.engine, model, "a chunk", 0) && divide(&o, ls_model_describe(model), &c) &&
                    score(&o, model, &c);
    ls_model_close(model);
    ls_free(c.tokens);
    return ok;
}

const command perplexity_command = {
    .name = "perplexity",
    .synopsis = "MODEL -f FILE [options]",
    .summary = "Measure how well a model predicts a text",
    .details = "Cuts the text into chunks and scores the second half of each, as llama-perplexity does.\n"
               "Lower is better. The figure is the same on every device.\n",
    .model = MODEL_REQUIRED,
    .run = perplexity,
};
