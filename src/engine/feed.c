/* From the caller's feeds to batches of rows. */
#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "engine/context.h"

#include <lockstep/training.h>

static const ls_feed defaults = {.size = sizeof defaults, .draw_rows = 1};

void ls_feed_init_sized(ls_feed *feed, size_t size) { ls_options_init(feed, size, &defaults, sizeof defaults); }

/* The caller's array has the caller's idea of the struct's size. */
static ls_status read_feed(ls_feed *feed, const ls_feed *feeds, size_t i, ls_error *err) {
    *feed = defaults;
    return ls_options_read(feed, sizeof *feed, (const char *)feeds + i * feeds->size, "ls_feed", err);
}

ls_status ls_context_check_tokens(const ls_context *c, size_t held, const int32_t *tokens, size_t count,
                                  ls_error *err) {
    if (count > c->options.context_length - held)
        return ls_fail(err, LS_ERR_CONTEXT,
                       "%zu tokens do not fit in a context of %zu; shorten the prompt, or raise the context up to %u",
                       held + count, c->options.context_length, c->model->config.context_length);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= c->model->config.vocabulary)
            return ls_fail(err, LS_ERR_ARGUMENT, "token id %d is not in the vocabulary; use ids from 0 to %u",
                           tokens[i], c->model->config.vocabulary - 1);
    return LS_OK;
}

static ls_status check_feed(const ls_context *c, const ls_feed *feed, ls_error *err) {
    if (feed->sequence >= c->options.sequences)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "there is no sequence %zu in a context of %zu; open it with more sequences", feed->sequence,
                       c->options.sequences);
    const ls_sequence *sequence = &c->sequences[feed->sequence];
    if (sequence->goal)
        return ls_fail(err, LS_ERR_ARGUMENT, "two feeds name sequence %zu; join them into one", feed->sequence);
    if (!feed->tokens || !feed->count) return ls_fail(err, LS_ERR_ARGUMENT, "a feed has no tokens; give at least one");
    if (feed->logit_rows > feed->count || (feed->logit_rows && !feed->logits))
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu rows of logits need as many tokens, and a place to go",
                       feed->logit_rows);
    if (feed->sampling && !feed->next_token)
        return ls_fail(err, LS_ERR_ARGUMENT, "a feed with sampling needs a place for next_token");
    if (feed->sampling && (!feed->draw_rows || feed->draw_rows > feed->count))
        return ls_fail(err, LS_ERR_ARGUMENT, "a feed of %zu tokens cannot sample after %zu; use 1 to %zu", feed->count,
                       feed->draw_rows, feed->count);
    LS_TRY(ls_context_check_tokens(c, sequence->length, feed->tokens, feed->count, err));
    ls_sampling unused;
    return ls_sampling_read(&unused, feed->sampling, err);
}

static void add_sample(ls_context *c, const ls_sampling *sampling, size_t position) {
    ls_batch *batch = &c->batch;
    ls_sample_args *sample = &batch->samples[batch->sample_count], *next = &c->next_samples[batch->sample_count++];
    *sample = ls_sampling_args(sampling, (uint32_t)position);
    *next = ls_sampling_args(sampling, (uint32_t)position + 1);
    sample->output = next->output = (uint32_t)batch->output_count;
}

/* Appends a feed's rows to the batch, running it whenever it is full. */
static ls_status append_rows(ls_context *c, const ls_feed *feed, ls_error *err) {
    ls_batch *batch = &c->batch;
    const ls_sequence *s = &c->sequences[feed->sequence];
    const size_t first_logits = s->goal - feed->logit_rows,
                 first_sample = s->goal - (feed->sampling ? feed->draw_rows : 0);
    ls_sampling sampling;
    LS_TRY(ls_sampling_read(&sampling, feed->sampling, err));
    for (size_t i = s->start; i < s->goal; i++) {
        const bool outputs = i >= first_sample || i >= first_logits;
        if (batch->row_count == c->plan.max_rows || (outputs && batch->output_count == c->plan.max_outputs))
            LS_TRY(ls_context_run_batch(c, err));
        if (i >= first_sample) add_sample(c, &sampling, i + 1);
        if (outputs) {
            c->destinations[batch->output_count] = (ls_destination){
                i >= first_logits ? feed->logits + (i - first_logits) * c->model->info.vocabulary : NULL,
                i >= first_sample ? feed->next_token + (i - first_sample) : NULL,
                i >= first_sample && s->logprobs ? s->logprobs + (i - first_sample) : NULL};
            batch->outputs[batch->output_count++] = (uint32_t)batch->row_count;
        }
        batch->rows[batch->row_count++] = (ls_batch_row){s->tokens[i], (uint32_t)feed->sequence, (uint32_t)i, 0, 0};
    }
    return LS_OK;
}

/* The tokens lie past the sequence's length until the whole call has succeeded. If a window has moved past what they
 * attend to, or there is no state to start from, earlier ones run again, which gives the bits that they had. */
static ls_status prepare(ls_context *c, const ls_feed *feed, ls_error *err) {
    LS_TRY(check_feed(c, feed, err));
    ls_sequence *s = &c->sequences[feed->sequence];
    if (!ls_sequence_write(s, s->length, feed->tokens, feed->count)) return ls_out_of_memory(err);
    const bool intact = ls_cache_can_continue(&c->cache, feed->sequence, s->length);
    s->start = intact ? s->length : ls_cache_resume(&c->cache, feed->sequence, s->tokens, s->length);
    s->goal = s->length + feed->count;
    s->marks =
        ls_feed_marks(s->start, s->goal, feed->count, LS_MAX(feed->logit_rows, feed->sampling ? feed->draw_rows : 0));
    return LS_OK;
}

static ls_status feed_all(ls_context *c, const ls_feed *feeds, size_t count, bool going_on, ls_error *err) {
    if (c->model->is_half_updated)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "the model's last update failed part of the way; update its weights again");
    ls_context_refresh(c);
    ls_feed feed;
    bool only_samples = !c->options.trace && count <= c->plan.max_outputs;
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        LS_TRY(prepare(c, &feed, err));
        const ls_sequence *s = &c->sequences[feed.sequence];
        only_samples &= s->goal == s->start + 1 && feed.sampling && !feed.logit_rows && !s->logprobs;
        /* A caller in the middle of a reply hands back the token that was sampled. */
        going_on &= feed.tokens[0] == s->sampled && s->goal < c->options.context_length;
    }
    c->batch.row_count = c->batch.output_count = c->batch.sample_count = 0;
    c->batch.only_samples = only_samples;
    c->batch.next_samples = only_samples && going_on ? c->next_samples : NULL;
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        LS_TRY(append_rows(c, &feed, err));
    }
    LS_TRY(ls_context_run_batch(c, err));
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        ls_sequence *s = &c->sequences[feed.sequence];
        s->length = s->goal;
        s->sampled = feed.sampling ? feed.next_token[feed.draw_rows - 1] : LS_NO_TOKEN;
    }
    return LS_OK;
}

ls_status ls_context_step(ls_context *c, const ls_feed *feeds, size_t count, bool may_go_on, ls_error *err) {
    for (size_t i = 0; i < c->options.sequences; i++) c->sequences[i].goal = 0;
    c->sampler_memory.taken = 0;
    const ls_environment caller = ls_environment_enter();
    const ls_status status = feed_all(c, feeds, count, may_go_on && ls_runner_runs_ahead(&c->runner), err);
    ls_environment_leave(caller);
    for (size_t i = 0; i < c->options.sequences; i++) c->sequences[i].logprobs = NULL;
    for (size_t i = 0; status != LS_OK && i < c->options.sequences; i++)
        if (c->sequences[i].goal) ls_cache_cut(&c->cache, i, c->sequences[i].start);
    ls_states_end_pass(&c->cache.states);
    return status;
}

ls_status ls_context_feed(ls_context *context, const ls_feed *feeds, size_t count, ls_error *err) {
    if (!context || (count && !feeds))
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_context_feed needs a context and feeds");
    return count ? ls_context_step(context, feeds, count, true, err) : LS_OK;
}

ls_status ls_context_feed_to_device(ls_context *context, const ls_queue *queue, const ls_feed *feeds, size_t count,
                                    ls_error *err) {
    if (!context || !queue || !queue->device)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_context_feed_to_device needs a context and a queue with a device");
    context->logits_queue = queue;
    const ls_status status = ls_context_feed(context, feeds, count, err);
    context->logits_queue = NULL;
    return status;
}
