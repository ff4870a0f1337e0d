/* Runs texts through an embedder or a reranker, as many to a pass as fit, with no padding between them. An encoder's
 * pass goes straight to the runner. A decoder needs its KV cache, so it goes through a context. */
#include "base/environment.h"
#include "base/memory.h"
#include "base/options.h"
#include "engine/context.h"
#include "engine/embed/input.h"

enum {
    DECODER_TEXTS = 256,
    GPU_BATCH = 16384 /* an encoder's matrices are small, so it takes this many rows to fill a GPU */
};

#define LEAST_LENGTH 1e-12 /* of a vector that is normalized, as in PyTorch */

struct ls_embedder {
    const ls_model *model;
    const ls_tokenizer *tokenizer;
    ls_embedder_options options;
    size_t most_texts; /* in a pass */
    ls_rows outputs;   /* on the host: a row for each of those */
    ls_runner runner;
    ls_batch batch;
    ls_context *context;
    ls_feed *feeds;
};

static const ls_embedder_options defaults = {.size = sizeof defaults};

void ls_embedder_options_init_sized(ls_embedder_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

/* ---- Opening ---- */

static ls_plan encoder_limits(const ls_model *model, size_t batch) {
    const size_t rows = LS_MAX(batch, model->config.context_length), texts = LS_CEIL_DIV(batch, LS_ROWS_PER_TEXT);
    return (ls_plan){.max_rows = rows, .sequences = texts, .max_pages = 1, .max_outputs = texts};
}

/* Placement has left room for the graph's own batch. A larger one may take a quarter of what is still free. */
static size_t encoder_batch(const ls_model *model) {
    const ls_graph *graph = &model->graph;
    const ls_target device = graph->devices->memory.device;
    size_t batch = GPU_BATCH, available, total;
    if (graph->is_split || device.backend->on_host || ls_target_memory(device, &available, &total, NULL) != LS_OK)
        return graph->batch;
    for (; batch > graph->batch; batch /= 2) {
        const ls_plan limits = encoder_limits(model, batch);
        if (ls_runner_bytes(graph, 0, &limits) <= LS_MIN(available, ls_quota_left(graph->quotas)) / 4) break;
    }
    return batch;
}

static ls_status open_encoder(ls_embedder *e, ls_error *err) {
    if (!e->options.batch) e->options.batch = encoder_batch(e->model);
    const ls_plan limits = encoder_limits(e->model, e->options.batch);
    e->most_texts = limits.sequences;
    e->batch.rows = ls_calloc(limits.max_rows, sizeof *e->batch.rows);
    e->batch.outputs = ls_calloc(e->most_texts, sizeof *e->batch.outputs);
    e->batch.runs = ls_calloc(e->most_texts, sizeof *e->batch.runs);
    if (!e->batch.rows || !e->batch.outputs || !e->batch.runs) return ls_out_of_memory(err);
    return ls_runner_open(&e->runner, &e->model->graph, &limits, e->options.threads, err);
}

static ls_status open_decoder(ls_embedder *e, ls_error *err) {
    if (!e->options.batch) e->options.batch = e->model->graph.batch;
    e->most_texts = LS_MIN(DECODER_TEXTS, LS_CEIL_DIV(e->options.batch, LS_ROWS_PER_TEXT));
    e->feeds = ls_calloc(e->most_texts, sizeof *e->feeds);
    if (!e->feeds) return ls_out_of_memory(err);
    const ls_context_options options = {
        .size = sizeof options, .batch = e->options.batch, .sequences = e->most_texts, .threads = e->options.threads};
    return ls_context_open_decoder(e->model, &options, &e->context, err);
}

static ls_status start(ls_embedder *e, const ls_embedder_options *given, ls_error *err) {
    LS_TRY(ls_options_read(&e->options, sizeof e->options, given, "ls_embedder_options", err));
    LS_TRY(ls_check_embedder(e->model, err));
    if (!e->model->has_weights)
        return ls_fail(err, LS_ERR_ARGUMENT, "the model has no weights; open it without LS_MODEL_DESCRIBE_ONLY");
    LS_TRY(ls_check_batch(e->options.batch, 1, err));
    LS_TRY(e->model->config.architecture->is_encoder ? open_encoder(e, err) : open_decoder(e, err));
    e->outputs = e->model->graph.outputs[LS_OUTPUT_LOGITS];
    e->outputs.data = ls_calloc(e->most_texts * e->outputs.stride, sizeof(float));
    return e->outputs.data ? LS_OK : ls_out_of_memory(err);
}

ls_status ls_embedder_open(const ls_model *model, const ls_tokenizer *tokenizer, const ls_embedder_options *options,
                           ls_embedder **out, ls_error *err) {
    if (out) *out = NULL;
    if (!model || !tokenizer || !out)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "ls_embedder_open needs a model, its tokenizer and a place for the embedder");
    ls_embedder *e = ls_calloc(1, sizeof *e);
    if (!e) return ls_out_of_memory(err);
    *e = (ls_embedder){model, tokenizer, .options = defaults};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = start(e, options, err);
    ls_environment_leave(caller);
    if (status == LS_OK)
        *out = e;
    else
        ls_embedder_close(e);
    return status;
}

void ls_embedder_close(ls_embedder *e) {
    if (!e) return;
    ls_runner_close(&e->runner);
    ls_context_close(e->context);
    ls_free(e->batch.rows);
    ls_free(e->batch.outputs);
    ls_free(e->batch.runs);
    ls_free(e->feeds);
    ls_free(e->outputs.data);
    ls_free(e);
}

size_t ls_embedder_batch(const ls_embedder *embedder) { return embedder->options.batch; }

/* ---- A pass. The inputs that have tokens each get a row of the outputs ---- */

/* The token that is the result, or that the mean starts from. */
static size_t pooled_token(const ls_embedding_config *c, const ls_embed_input *input) {
    if (c->pooling == LS_POOLING_LAST) return input->count - 1;
    return c->pooling == LS_POOLING_MEAN && c->skips_prompt ? input->after_prompt : 0;
}

static ls_status run_encoder(ls_embedder *e, ls_embed_input *const *inputs, size_t count, ls_error *err) {
    const ls_config *c = &e->model->config;
    ls_batch *batch = &e->batch;
    batch->row_count = batch->run_count = 0;
    for (size_t i = 0; i < count; i++) {
        const ls_embed_input *input = inputs[i];
        if (!input->count) continue;
        const uint32_t sequence = (uint32_t)batch->run_count++;
        batch->runs[sequence] = (uint32_t)batch->row_count;
        batch->outputs[sequence] = (uint32_t)(batch->row_count + pooled_token(&c->embedding, input));
        for (uint32_t t = 0; t < input->count; t++)
            batch->rows[batch->row_count++] =
                (ls_batch_row){input->tokens[t], sequence, t, .load = t >= input->second_type && c->token_types > 1};
    }
    if (!(batch->output_count = batch->run_count)) return LS_OK;
    LS_TRY(ls_runner_run(&e->runner, batch, 0, e->model->graph.count, err));
    ls_rows all = e->model->graph.outputs[LS_OUTPUT_LOGITS]; /* as one row, for one copy */
    all.width += (batch->output_count - 1) * all.stride;
    return ls_runner_read(&e->runner, e->outputs.data, all, 0, err);
}

static ls_status run_decoder(ls_embedder *e, ls_embed_input *const *inputs, size_t count, ls_error *err) {
    size_t used = 0;
    for (size_t i = 0; i < count; i++) {
        if (!inputs[i]->count) continue;
        e->feeds[used] =
            (ls_feed){sizeof(ls_feed), used, inputs[i]->tokens, inputs[i]->count, .logits = ls_row_at(e->outputs, used),
                      .logit_rows = 1};
        used++;
    }
    const ls_status status = ls_context_feed(e->context, e->feeds, used, err);
    for (size_t i = 0; i < used; i++) ls_context_truncate(e->context, i, 0);
    return status;
}

/* Returns whether the result is finite. */
static bool finish(float *y, const float *x, const ls_embed_input *input, bool sigmoid) {
    double squares = 0;
    for (size_t i = 0; i < input->dimensions; i++) squares += (double)x[i] * x[i];
    const float scale = input->normalizes ? (float)(1 / fmax(sqrt(squares), LEAST_LENGTH)) : 1;
    for (size_t i = 0; i < input->dimensions; i++) y[i] = x[i] * scale;
    if (sigmoid) *y = ls_activated(LS_SIGMOID, *x);
    return isfinite(squares);
}

/* Moves *results past those that it writes. */
static ls_status run_pass(ls_embedder *e, ls_embed_input *const *inputs, size_t count, float **results, ls_error *err) {
    LS_TRY((e->context ? run_decoder : run_encoder)(e, inputs, count, err));
    const bool sigmoid = e->model->embedder_info.reranks && e->model->config.embedding.sigmoid;
    for (size_t i = 0, row = 0; i < count; *results += inputs[i++]->dimensions) {
        if (!inputs[i]->count)
            memset(*results, 0, inputs[i]->dimensions * sizeof **results);
        else if (!finish(*results, ls_row_at(e->outputs, row++), inputs[i], sigmoid))
            return ls_fail(
                err, LS_ERR_NUMERIC,
                "the model gave a result that is not finite; its weights may be damaged, so download it again");
    }
    return LS_OK;
}

static bool suits(const ls_model *model, const ls_embed_input *input) {
    if (!input || input->count > model->config.context_length || input->dimensions > model->embedder_info.dimensions)
        return false;
    unsigned strays = 0;
    for (size_t i = 0; i < input->count; i++) strays |= (uint32_t)input->tokens[i] >= model->config.vocabulary;
    return !strays;
}

static ls_status run_all(ls_embedder *e, ls_embed_input *const *inputs, size_t count, float *results, ls_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!suits(e->model, inputs[i]))
            return ls_fail(err, LS_ERR_ARGUMENT, "input %zu is NULL or another model's; prepare it for this one",
                           i + 1);
    for (size_t first = 0, end = 1; first < count; first = end++) {
        for (size_t rows = inputs[first]->count; end < LS_MIN(count, first + e->most_texts); end++)
            if ((rows += inputs[end]->count) > e->options.batch) break;
        LS_TRY(run_pass(e, inputs + first, end - first, &results, err));
    }
    return LS_OK;
}

ls_status ls_embedder_run(ls_embedder *embedder, ls_embed_input *const *inputs, size_t count, float *results,
                          ls_error *err) {
    if (!embedder || (count && (!inputs || !results)))
        return ls_fail(err, LS_ERR_ARGUMENT, "embedding needs an embedder, inputs and a place for their results");
    const ls_environment caller = ls_environment_enter();
    const ls_status status = run_all(embedder, inputs, count, results, err);
    ls_environment_leave(caller);
    return status;
}

/* ---- Texts ---- */

static ls_status run_texts(ls_embedder *e, const ls_embed_text *query, const ls_embed_text *texts, size_t count,
                           const ls_embed_options *options, float *results, ls_error *err) {
    if (!e) return ls_fail(err, LS_ERR_ARGUMENT, "embedding needs an embedder");
    ls_embed_input **inputs = ls_calloc(count, sizeof(ls_embed_input *));
    if (!inputs) return ls_out_of_memory(err);
    ls_status status =
        ls_embed_prepare(e->model, e->tokenizer, query, texts, count, options, e->options.threads, inputs, err);
    if (status == LS_OK) status = ls_embedder_run(e, inputs, count, results, err);
    for (size_t i = 0; i < count; i++) ls_free(inputs[i]);
    ls_free(inputs);
    return status;
}

ls_status ls_embed(ls_embedder *embedder, const ls_embed_text *texts, size_t count, const ls_embed_options *options,
                   float *vectors, ls_error *err) {
    return run_texts(embedder, NULL, texts, count, options, vectors, err);
}

ls_status ls_rerank(ls_embedder *embedder, ls_embed_text query, const ls_embed_text *documents, size_t count,
                    const ls_embed_options *options, float *scores, ls_error *err) {
    return run_texts(embedder, &query, documents, count, options, scores, err);
}
