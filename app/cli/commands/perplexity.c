/* Perplexity by the method of llama.cpp's llama-perplexity, so that the two programs' figures compare. */
#include "cli/engine.h"
#include "cli/input.h"
#include "cli/options.h"
#include "cli/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    DEFAULT_CHUNK = 512,
    MIN_CHUNK = 5 /* the shortest that scores two tokens, which a standard error needs */
};

typedef struct {
    engine_options engine;
    input_options input;
    const char *against; /* the reference, or NULL */
    uint64_t chunks;     /* 0: all */
    bool json;
} perplexity_options;

typedef struct {
    ls_tokenizer *tokenizer;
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
    float *logits; /* [rows, vocabulary] */
    totals loss;
} scored_model;

typedef struct {
    scored_model models[2]; /* MODEL, and any reference */
    size_t model_count;
    ls_queue cpu;
    size_t rows, vocabulary;
    double divergence; /* the sum over the scored tokens */
    size_t agreements;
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
    c->tokenizer = text ? open_tokenizer(&o->engine) : NULL;
    const bool ok = c->tokenizer && encode(c->tokenizer, text, length, c);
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

/* ---- The reference ---- */

/* Formats differ in how they mark control tokens and padding, which have no bytes, so those are not compared. */
static bool check_pieces(const perplexity_options *o, const ls_tokenizer *tokenizer, uint32_t vocabulary) {
    ls_tokenizer *other = open_tokenizer(&(engine_options){.model = o->against});
    bool ok = other != NULL;
    for (int32_t id = 0; ok && (uint32_t)id < vocabulary; id++) {
        size_t length, other_length;
        const char *piece = ls_tokenizer_piece(tokenizer, id, &length),
                   *other_piece = ls_tokenizer_piece(other, id, &other_length);
        if (length && other_length && (length != other_length || memcmp(piece, other_piece, length) != 0))
            ok = fail("%s and %s have different vocabularies, from token %d on; --against needs the same one",
                      o->engine.model, o->against, (int)id);
    }
    ls_tokenizer_close(other);
    return ok;
}

static bool check_reference(const perplexity_options *o, const ls_model *model, const ls_model *reference,
                            const corpus *c) {
    const ls_model_info *own = ls_model_describe(model), *other = ls_model_describe(reference);
    if (own->vocabulary != other->vocabulary)
        return fail("%s has a vocabulary of %" PRIu32 " tokens and %s one of %" PRIu32 "; --against needs the same one",
                    o->engine.model, own->vocabulary, o->against, other->vocabulary);
    if (c->chunk_length > other->context_length)
        return fail("a chunk has %zu tokens but the context of %s holds %" PRIu32 "; lower --context", c->chunk_length,
                    o->against, other->context_length);
    if (strcmp(other->formats, "f32") != 0)
        note("the reference runs as %s, so its own rounding is not measured; 'lockstep quantize --quant f32' writes an "
             "exact one",
             other->formats);
    return check_pieces(o, c->tokenizer, own->vocabulary);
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

static void print_result(const corpus *c, const scorer *s, bool json) {
    const totals *t = &s->models[0].loss, *reference = &s->models[1].loss;
    if (json)
        printf("{\"perplexity\": %.17g, \"standard_error\": %.17g, \"scored_tokens\": %zu, \"chunks\": %zu, "
               "\"context\": %zu",
               perplexity_of(t), standard_error(t), t->count, c->chunks, c->chunk_length);
    else
        printf("perplexity %.4f +/- %.4f (%zu tokens scored, in %zu chunk%s of %zu)", perplexity_of(t),
               standard_error(t), t->count, c->chunks, c->chunks == 1 ? "" : "s", c->chunk_length);
    if (reference->count) {
        const double divergence = fmax(s->divergence / (double)t->count, 0); /* rounding can take it just below */
        const double agreement = (double)s->agreements / (double)t->count;
        if (json)
            printf(", \"reference_perplexity\": %.17g, \"kl_divergence\": %.17g, \"top_token_agreement\": %.17g",
                   perplexity_of(reference), divergence, agreement);
        else
            printf("\nreference  %.4f; mean KL divergence %.3e; the likeliest token agrees %.2f%% of the time",
                   perplexity_of(reference), divergence, 100 * agreement);
    }
    puts(json ? "}" : "");
}

/* ---- Scoring ---- */

static bool open_scorer(scorer *s, const engine_options *engine, ls_model *const models[2], size_t chunk_length) {
    ls_context_options settings = context_settings(engine);
    settings.context_length = chunk_length;
    s->vocabulary = ls_model_describe(models[0])->vocabulary;
    s->rows = smaller(logit_rows(models[0]), chunk_length / 2);
    s->model_count = models[1] ? 2 : 1;
    for (size_t i = 0; i < s->model_count; i++) {
        scored_model *m = &s->models[i];
        m->context = open_context(models[i], &settings);
        m->logits = m->context ? allocate(s->rows, s->vocabulary * sizeof *m->logits) : NULL;
        if (!m->logits) return false;
    }

    ls_error err;
    if (ls_device_open("cpu", engine->threads, &s->cpu.device, &err) != LS_OK) return fail("%s", err.message);
    s->cpu.scratch_bytes = ls_row_scratch_bytes(s->cpu.device, s->rows, s->vocabulary);
    s->cpu.scratch.memory = allocate(larger(s->cpu.scratch_bytes, 1), 1);
    return s->cpu.scratch.memory != NULL;
}

static void close_scorer(scorer *s) {
    free(s->cpu.scratch.memory);
    ls_device_close(s->cpu.device);
    for (size_t i = 0; i < s->model_count; i++) {
        free(s->models[i].logits);
        ls_context_close(s->models[i].context);
    }
}

/* The lowest id wins a tie. */
static size_t likeliest(const scorer *s, const scored_model *m, size_t row) {
    const float *logits = m->logits + row * s->vocabulary;
    size_t best = 0;
    for (size_t id = 1; id < s->vocabulary; id++)
        if (logits[id] > logits[best]) best = id;
    return best;
}

/* Turns `count` rows of logits into log-probabilities, and scores the token that follows each. */
static bool add_losses(const scorer *s, scored_model *m, const int32_t *tokens, size_t count) {
    const ls_view rows = ls_view_of(m->logits, LS_F32, count, s->vocabulary);
    ls_error err;
    if (ls_log_softmax(&s->cpu, &rows, &rows, 1, &err) != LS_OK) return fail("%s", err.message);
    for (size_t i = 0; i < count; i++) {
        const double loss = -m->logits[i * s->vocabulary + (size_t)tokens[i + 1]];
        m->loss.sum += loss;
        m->loss.sum_of_squares += loss * loss;
    }
    m->loss.count += count;
    return (isfinite(m->loss.sum) && isfinite(perplexity_of(&m->loss) + standard_error(&m->loss))) ||
           fail("the perplexity is not finite; the weights may be damaged, so get the model again");
}

/* The sum of p * (log p - log q), where p is the reference's. It uses up both models' log-probabilities. */
static bool add_divergence(scorer *s, size_t count) {
    float *gaps = s->models[0].logits, *p = s->models[1].logits;
    for (size_t i = 0; i < count * s->vocabulary; i++) gaps[i] = p[i] - gaps[i];
    const ls_view rows = ls_view_of(p, LS_F32, count, s->vocabulary);
    ls_error err;
    if (ls_softmax(&s->cpu, &rows, &rows, 1, &err) != LS_OK) return fail("%s", err.message);
    for (size_t i = 0; i < count * s->vocabulary; i++) s->divergence += (double)p[i] * gaps[i];
    return isfinite(s->divergence) ||
           fail("the KL divergence is not finite; the weights may be damaged, so get the models again");
}

/* Feeds `count` tokens to each model, and keeps their logits if they are to be scored. */
static bool feed_all(const scorer *s, const int32_t *tokens, size_t count, bool scored) {
    bool ok = true;
    for (size_t i = 0; ok && i < s->model_count; i++) {
        ls_feed feed = feed_of(0, tokens, count);
        feed.logits = scored ? s->models[i].logits : NULL;
        feed.logit_rows = scored ? count : 0;
        ok = run_feeds(s->models[i].context, &feed, 1);
    }
    return ok;
}

static bool score_run(scorer *s, const int32_t *tokens, size_t count) {
    scored_model *own = &s->models[0], *reference = &s->models[1];
    if (!feed_all(s, tokens, count, true)) return false;
    if (s->model_count == 1) return add_losses(s, own, tokens, count);
    for (size_t row = 0; row < count; row++) s->agreements += likeliest(s, own, row) == likeliest(s, reference, row);
    return add_losses(s, own, tokens, count) && add_losses(s, reference, tokens, count) && add_divergence(s, count);
}

/* The first half only gives the second its context. */
static bool score_chunk(scorer *s, const int32_t *tokens, size_t length) {
    for (size_t i = 0; i < s->model_count; i++) ls_context_truncate(s->models[i].context, 0, 0);
    bool ok = feed_all(s, tokens, length / 2, false);
    for (size_t at = length / 2; ok && at < length - 1; at += s->rows)
        ok = score_run(s, tokens + at, smaller(s->rows, length - 1 - at));
    return ok;
}

static bool score(const perplexity_options *o, ls_model *const models[2], corpus *c) {
    scorer s = {0};
    bool ok = open_scorer(&s, &o->engine, models, c->chunk_length);
    for (size_t i = 0; ok && i < c->chunks; i++) {
        int32_t *chunk = c->tokens + i * c->chunk_length;
        if (c->has_bos) chunk[0] = c->tokens[0];
        ok = score_chunk(&s, chunk, c->chunk_length);
        if (ok) show_progress(i + 1, c->chunks, &s.models[0].loss);
    }
    if (ok) print_result(c, &s, o->json);
    close_scorer(&s);
    return ok;
}

static bool perplexity(char **arguments) {
    perplexity_options o = {0};
    const option options[] = {
        {"--file", "-f", "FILE", "the text; - is standard input", .text = &o.input.file},
        {"--context", "-c", "N", "tokens in a chunk (default: 512, or the model's limit if less)",
         .whole = &o.engine.context, .min = MIN_CHUNK, .max = MAX_TOKENS},
        {"--chunks", NULL, "N", "score only the first N chunks", .whole = &o.chunks, .min = 1, .max = MAX_TOKENS},
        {"--against", NULL, "MODEL", "also give the KL divergence from this reference", .text = &o.against},
        {"--json", NULL, NULL, "print one JSON object", .flag = &o.json},
        BATCH_OPTION(o.engine, BATCH_HELP),
        MODEL_OPTIONS(o.engine),
        END_OF_OPTIONS,
    };
    o.engine.model = parse_arguments(&perplexity_command, options, arguments);
    if (!o.input.file) usage_error(&perplexity_command, "perplexity needs -f");

    corpus c = {0};
    ls_model *models[2] = {read_corpus(&o, &c) ? open_model(&o.engine) : NULL};
    bool ok =
        models[0] && check_fits(&o.engine, models[0], "a chunk", 0) && divide(&o, ls_model_describe(models[0]), &c);
    if (ok && o.against) {
        models[1] = open_reference(&o.engine, o.against);
        ok = models[1] && check_reference(&o, models[0], models[1], &c);
    }
    ok = ok && score(&o, models, &c);
    ls_model_close(models[1]);
    ls_model_close(models[0]);
    ls_tokenizer_close(c.tokenizer);
    ls_free(c.tokens);
    return ok;
}

const command perplexity_command = {
    .name = "perplexity",
    .synopsis = "MODEL -f FILE [options]",
    .summary = "Measure how well a model predicts a text",
    .details = "Cuts the text into chunks and scores the second half of each, as llama-perplexity does.\n"
               "Lower is better. The figures are the same on every device.\n"
               "A reference's float weights run as f32, so a model of floats may be its own reference.\n",
    .model = MODEL_REQUIRED,
    .run = perplexity,
};
