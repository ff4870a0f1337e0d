/* From the caller's feeds to batches of rows. */
#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "engine/context.h"

#include <string.h>

static const ls_feed defaults = {.size = sizeof defaults};

void ls_feed_init_sized(ls_feed *feed, size_t size) { ls_options_init(feed, size, &defaults, sizeof defaults); }

/* The caller's array has the caller's idea of the struct's size. */
static ls_status read_feed(ls_feed *feed, const ls_feed *feeds, size_t i, ls_error *err) {
    *feed = defaults;
    return ls_options_read(feed, sizeof *feed, (const char *)feeds + i * feeds->size, "ls_feed", err);
}

static ls_status check_feed(const ls_context *c, const ls_feed *feed, ls_error *err) {
    if (feed->sequence >= c->options.sequences)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "there is no sequence %zu in a context of %zu; open it with more sequences", feed->sequence,
                       c->options.sequences);
    const ls_sequence *sequence = &c->sequences[feed->sequence];
    if (sequence->fed)
        return ls_fail(err, LS_ERR_ARGUMENT, "two feeds name sequence %zu; join them into one", feed->sequence);
    if (!feed->tokens || !feed->count) return ls_fail(err, LS_ERR_ARGUMENT, "a feed has no tokens; give at least one");
    if (feed->logit_rows > feed->count || (feed->logit_rows && !feed->logits))
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu rows of logits need as many tokens, and a place to go",
                       feed->logit_rows);
    if (feed->sampling && !feed->next_token)
        return ls_fail(err, LS_ERR_ARGUMENT, "a feed with sampling needs a place for next_token");
    if (feed->count > c->options.context_length - sequence->length)
        return ls_fail(err, LS_ERR_CONTEXT,
                       "%zu tokens do not fit in a context of %zu; shorten the prompt, or raise the context up to %u",
                       sequence->length + feed->count, c->options.context_length, c->model->config.context_length);
    for (size_t i = 0; i < feed->count; i++)
        if ((uint32_t)feed->tokens[i] >= c->model->config.vocabulary)
            return ls_fail(err, LS_ERR_ARGUMENT, "token id %d is not in the vocabulary; use ids from 0 to %u",
                           feed->tokens[i], c->model->config.vocabulary - 1);
    ls_sampling unused;
    return ls_sampling_read(&unused, feed->sampling, err);
}

/* The tokens lie past the sequence's length until the whole call has succeeded. */
static ls_status record_tokens(ls_sequence *sequence, const ls_feed *feed, ls_error *err) {
    const size_t needed = sequence->length + feed->count;
    if (needed > sequence->room) {
        int32_t *grown = ls_realloc(sequence->tokens, 2 * needed, sizeof *grown);
        if (!grown) return ls_out_of_memory(err);
        sequence->tokens = grown;
        sequence->room = 2 * needed;
    }
    memcpy(sequence->tokens + sequence->length, feed->tokens, feed->count * sizeof *feed->tokens);
    return LS_OK;
}

/* Runs a sequence's tokens again, to fill windows that have moved on since. That gives the bits that they had. */
static ls_status append_replay(ls_context *c, size_t sequence, ls_error *err) {
    const ls_sequence *s = &c->sequences[sequence];
    for (size_t i = 0; i < s->length; i++) {
        if (c->batch.row_count == c->plan.max_rows) LS_TRY(ls_context_run_batch(c, err));
        c->batch.rows[c->batch.row_count++] = (ls_batch_row){s->tokens[i], (uint32_t)sequence, (uint32_t)i};
    }
    return LS_OK;
}

/* Appends a feed's rows to the batch, running it whenever it is full. */
static ls_status append_rows(ls_context *c, const ls_feed *feed, ls_error *err) {
    ls_batch *batch = &c->batch;
    const size_t start = c->sequences[feed->sequence].length, first_logits = feed->count - feed->logit_rows;
    LS_TRY(record_tokens(&c->sequences[feed->sequence], feed, err));
    const bool intact = ls_cache_can_continue(&c->cache, feed->sequence, start);
    LS_TRY(ls_cache_reserve(&c->cache, feed->sequence, intact ? start : 0, start + feed->count, err));
    if (!intact) LS_TRY(append_replay(c, feed->sequence, err));
    for (size_t i = 0; i < feed->count; i++) {
        const bool draws = feed->sampling && i + 1 == feed->count, outputs = draws || i >= first_logits;
        if (batch->row_count == c->plan.max_rows || (outputs && batch->output_count == c->max_outputs))
            LS_TRY(ls_context_run_batch(c, err));
        if (draws) {
            ls_sampling sampling;
            LS_TRY(ls_sampling_read(&sampling, feed->sampling, err));
            batch->draws[batch->draw_count] = ls_sampling_draw(&sampling, (uint32_t)(start + feed->count));
            c->next_draws[batch->draw_count] = ls_sampling_draw(&sampling, (uint32_t)(start + feed->count + 1));
            c->next_draws[batch->draw_count].output = (uint32_t)batch->output_count;
            batch->draws[batch->draw_count++].output = (uint32_t)batch->output_count;
        }
        if (outputs) {
            float *logits = i >= first_logits ? feed->logits + (i - first_logits) * c->logits.width : NULL;
            c->destinations[batch->output_count] = (ls_destination){logits, feed->next_token};
            batch->outputs[batch->output_count++] = (uint32_t)batch->row_count;
        }
        batch->rows[batch->row_count++] =
            (ls_batch_row){feed->tokens[i], (uint32_t)feed->sequence, (uint32_t)(start + i)};
    }
    return LS_OK;
}

/* Whether a feed hands back the token that was drawn for it, as a caller in the middle of a reply does; and whether the
 * token after it will fall in the same page of the cache. */
static bool will_go_on(const ls_context *c, const ls_feed *feed) {
    const ls_sequence *s = &c->sequences[feed->sequence];
    return feed->count == 1 && feed->sampling && !feed->logit_rows && feed->tokens[0] == s->drawn &&
           (s->length + 1) % LS_CHUNK != 0 && s->length + 1 < c->options.context_length;
}

static ls_status feed_all(ls_context *c, const ls_feed *feeds, size_t count, ls_error *err) {
    ls_feed feed;
    bool going_on = !c->options.trace;
    for (size_t i = 0; i < c->options.sequences; i++) c->sequences[i].fed = false;
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        LS_TRY(check_feed(c, &feed, err));
        c->sequences[feed.sequence].fed = true;
        going_on &= will_go_on(c, &feed);
    }
    c->batch.row_count = c->batch.output_count = c->batch.draw_count = 0;
    c->batch.next_draws = NULL;
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        LS_TRY(append_rows(c, &feed, err));
    }
    if (going_on && c->batch.row_count == count && c->batch.draw_count == count) c->batch.next_draws = c->next_draws;
    LS_TRY(ls_context_run_batch(c, err));
    for (size_t i = 0; i < count; i++) {
        LS_TRY(read_feed(&feed, feeds, i, err));
        c->sequences[feed.sequence].length += feed.count;
        c->sequences[feed.sequence].drawn = feed.sampling ? *feed.next_token : LS_NO_TOKEN;
        ls_cache_commit(&c->cache, feed.sequence);
    }
    return LS_OK;
}

ls_status ls_context_feed(ls_context *context, const ls_feed *feeds, size_t count, ls_error *err) {
    if (!context || (count && !feeds))
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_context_feed needs a context and feeds");
    if (count == 0) return LS_OK;
    const ls_environment caller = ls_environment_enter();
    const ls_status status = feed_all(context, feeds, count, err);
    ls_environment_leave(caller);
    return status;
}
