/* A context's life, and one forward pass. */
#include "engine/context.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "engine/outputs.h"

#include <string.h>

static const ls_context_options defaults = {.size = sizeof defaults, .sequences = 1};

void ls_context_options_init_sized(ls_context_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

static ls_status check_options(ls_context_options *o, const ls_config *config, ls_error *err) {
    if (o->context_length == 0) o->context_length = config->context_length;
    if (o->context_length > config->context_length)
        return ls_fail(err, LS_ERR_CONTEXT,
                       "a context of %zu tokens is longer than this model's %u; ask for at most that",
                       o->context_length, config->context_length);
    return ls_check_batch(o->batch, o->sequences, err);
}

static ls_status allocate_host_arrays(ls_context *c, ls_error *err) {
    const size_t rows = c->plan.max_rows;
    const ls_graph *graph = &c->model->graph;
    size_t widest = 0;
    for (size_t i = 0; i < graph->count && c->options.trace; i++)
        widest = LS_MAX(widest, graph->ops[i].dst.width * ls_op_slots(&graph->ops[i]));
    c->sequences = ls_calloc(c->options.sequences, sizeof *c->sequences);
    c->batch.rows = ls_calloc(rows, sizeof *c->batch.rows);
    c->batch.outputs = ls_calloc(rows, sizeof *c->batch.outputs);
    c->batch.samples = ls_calloc(rows, sizeof *c->batch.samples);
    c->batch.sampled = ls_calloc(rows, sizeof *c->batch.sampled);
    c->batch.runs = ls_calloc(rows, sizeof *c->batch.runs);
    c->batch.next_saves = ls_calloc(rows, sizeof *c->batch.next_saves);
    c->destinations = ls_calloc(rows, sizeof *c->destinations);
    c->next_samples = ls_calloc(rows, sizeof *c->next_samples);
    c->traced = ls_calloc(rows * widest, sizeof *c->traced);
    const bool all = c->sequences && c->batch.rows && c->batch.outputs && c->batch.samples && c->batch.sampled &&
                     c->batch.runs && c->batch.next_saves && c->destinations && c->next_samples && c->traced;
    return all ? LS_OK : ls_out_of_memory(err);
}

static ls_status build(ls_context *c, const ls_context_options *given, ls_error *err) {
    const ls_model *model = c->model;
    const ls_graph *graph = &model->graph;
    ls_context_options *o = &c->options;
    LS_TRY(ls_options_read(o, sizeof *o, given, "ls_context_options", err));
    LS_TRY(check_options(o, &model->config, err));
    c->plan = ls_graph_limits(graph, o->batch, o->sequences, o->context_length);
    if (o->batch == 0) o->batch = graph->batch;
    const size_t kept_tokens = LS_MIN(o->cache_tokens, UINT32_MAX); /* the states may take as much memory again */
    c->plan.max_states = ls_states_needed(&c->plan, graph->state_bytes, kept_tokens * model->info.cache_token_bytes);
    LS_TRY(allocate_host_arrays(c, err));
    LS_TRY(ls_runner_open(&c->runner, graph, &c->plan, o->threads, err));
    return ls_cache_open(&c->cache, &c->runner, o->cache_tokens, err);
}

ls_status ls_context_open(const ls_model *model, const ls_context_options *options, ls_context **out, ls_error *err) {
    if (out) *out = NULL;
    if (!model || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_context_open needs a model and a place for the context");
    const ls_embedder_info *embedder = ls_model_describe_embedder(model);
    if (!embedder) return ls_context_open_decoder(model, options, out, err);
    return ls_fail(err, LS_ERR_ARGUMENT,
                   "this model %s, and cannot generate text or give logits; use `%s`, or another model",
                   embedder->reranks ? "reranks documents" : "embeds texts", embedder->reranks ? "rerank" : "embed");
}

ls_status ls_context_open_decoder(const ls_model *model, const ls_context_options *options, ls_context **out,
                                  ls_error *err) {
    if (!model->has_weights)
        return ls_fail(err, LS_ERR_ARGUMENT, "the model has no weights; open it without LS_MODEL_DESCRIBE_ONLY");
    ls_context *context = ls_calloc(1, sizeof *context);
    if (!context) return ls_out_of_memory(err);
    context->model = model;
    context->options = defaults;
    const ls_environment caller = ls_environment_enter();
    const ls_status status = build(context, options, err);
    ls_environment_leave(caller);
    if (status == LS_OK)
        *out = context;
    else
        ls_context_close(context);
    return status;
}

void ls_context_close(ls_context *c) {
    if (!c) return;
    ls_runner_close(&c->runner);
    ls_cache_close(&c->cache);
    for (size_t i = 0; c->sequences && i < c->options.sequences; i++) ls_free(c->sequences[i].tokens);
    ls_free(c->sequences);
    ls_free(c->batch.rows);
    ls_free(c->batch.outputs);
    ls_free(c->batch.samples);
    ls_free(c->batch.sampled);
    ls_free(c->batch.runs);
    ls_free(c->batch.next_saves);
    ls_free(c->destinations);
    ls_free(c->next_samples);
    ls_free(c->traced);
    ls_device_close(c->scoring_queue.device);
    ls_free(c->scores);
    ls_sampler_memory_release(&c->sampler_memory);
    ls_free(c);
}

size_t ls_context_capacity(const ls_context *context) { return context->options.context_length; }

size_t ls_context_length(const ls_context *context, size_t sequence) {
    return sequence < context->options.sequences ? context->sequences[sequence].length : 0;
}

size_t ls_context_cached(const ls_context *context) { return context->cache.tokens; }

void ls_context_truncate(ls_context *context, size_t sequence, size_t length) {
    if (length >= ls_context_length(context, sequence)) return;
    context->sequences[sequence].length = length;
    ls_cache_cut(&context->cache, sequence, length);
}

bool ls_sequence_write(ls_sequence *sequence, size_t position, const int32_t *tokens, size_t count) {
    const size_t needed = position + count;
    if (needed > sequence->room) {
        int32_t *grown = ls_realloc(sequence->tokens, 2 * needed, sizeof *grown);
        if (!grown) return false;
        sequence->tokens = grown;
        sequence->room = 2 * needed;
    }
    if (count) memcpy(sequence->tokens + position, tokens, count * sizeof *tokens);
    return true;
}

void ls_context_refresh(ls_context *context) {
    if (context->version == context->model->version) return;
    context->version = context->model->version;
    for (size_t i = 0; i < context->options.sequences; i++) context->sequences[i].sampled = LS_NO_TOKEN;
    ls_cache_forget(&context->cache);
}

size_t ls_context_reuse(ls_context *context, size_t sequence, const int32_t *tokens, size_t count) {
    if (sequence >= context->options.sequences) return 0;
    ls_context_refresh(context);
    ls_sequence *s = &context->sequences[sequence];
    s->sampled = LS_NO_TOKEN;
    s->length = ls_cache_resume(&context->cache, sequence, tokens, count ? count - 1 : 0);
    if (!ls_sequence_write(s, 0, tokens, s->length)) s->length = ls_cache_resume(&context->cache, sequence, NULL, 0);
    return s->length;
}

/* No sound model gives a logit that is not finite, so none is handed on, unless a trace is looking for its cause. */
static ls_status read_logits(const ls_context *c, size_t output, ls_error *err) {
    const ls_rows rows = c->model->graph.outputs[LS_OUTPUT_LOGITS];
    float *logits = c->destinations[output].logits;
    LS_TRY(ls_runner_read(&c->runner, logits, rows, output, err));
    unsigned faults = 0;
    for (size_t i = 0; i < rows.width; i++) faults |= ls_magnitude(logits[i]) >= LS_INFINITY_BITS;
    return faults && !c->options.trace ? ls_fail_not_finite(c->batch.rows[c->batch.outputs[output]].position, err)
                                       : LS_OK;
}

static ls_status run_traced(ls_context *c, ls_error *err) {
    for (size_t i = 0; i < c->model->graph.count; i++) {
        const ls_op *op = &c->model->graph.ops[i];
        const size_t rows = ls_op_rows(op, &c->batch), width = op->dst.width;
        LS_TRY(ls_runner_run(&c->runner, &c->batch, i, i + 1, err));
        if (!rows || !width) continue;
        for (size_t r = 0; r < rows; r++) LS_TRY(ls_runner_read(&c->runner, c->traced + r * width, op->dst, r, err));
        c->options.trace(c->options.trace_user, i, op->name, c->traced, rows / ls_op_slots(op),
                         width * ls_op_slots(op));
    }
    return LS_OK;
}

/* Gives each row a place in the cache, and one to the rows that a back end may run ahead to. */
static ls_status place_rows(ls_context *c, ls_error *err) {
    ls_batch *batch = &c->batch;
    batch->run_count = 0;
    for (size_t first = 0, end = 0; first < batch->row_count; first = end) {
        const ls_batch_row row = batch->rows[first];
        const ls_sequence *s = &c->sequences[row.sequence];
        while (end < batch->row_count && batch->rows[end].sequence == row.sequence) end++;
        LS_TRY(ls_cache_append(&c->cache, row.sequence, s->tokens + row.position, end - first, s->goal, err));
        if (batch->next_samples) LS_TRY(ls_cache_append(&c->cache, row.sequence, NULL, 0, s->goal + 1, err));
        if (!c->plan.max_states) continue;
        batch->runs[batch->run_count++] = (uint32_t)first;
        LS_TRY(ls_place_states(&c->cache, batch->rows + first, end - first, s->marks,
                               batch->next_samples ? batch->next_saves + first : NULL, err));
    }
    return LS_OK;
}

ls_status ls_context_run_batch(ls_context *c, ls_error *err) {
    ls_batch *batch = &c->batch;
    LS_TRY(place_rows(c, err));
    LS_TRY(c->options.trace ? run_traced(c, err) : ls_runner_run(&c->runner, batch, 0, c->model->graph.count, err));
    if (c->logits_queue) LS_TRY(ls_outputs_copy(c, err));
    for (size_t i = 0; !c->logits_queue && i < batch->output_count; i++)
        if (c->destinations[i].logits) LS_TRY(read_logits(c, i, err));
    for (size_t i = 0; i < batch->sample_count; i++) {
        const uint32_t output = batch->samples[i].output;
        if (batch->sampled[i] == LS_NO_TOKEN)
            return ls_fail_not_finite(batch->rows[batch->outputs[output]].position, err);
        *c->destinations[output].token = batch->sampled[i];
    }
    LS_TRY(ls_outputs_score(c, err));
    ls_states_end_pass(&c->cache.states);
    batch->row_count = batch->output_count = batch->sample_count = 0;
    return LS_OK;
}
