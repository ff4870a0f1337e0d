#include "engine/reply.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "tokenizer/tokenizer.h"

enum {
    ALL_FLAGS = LS_GENERATE_NEW_TEXT | LS_GENERATE_NO_SPECULATION | LS_GENERATE_IGNORE_END | LS_GENERATE_SCORE_PROMPT |
                LS_GENERATE_TAGS | LS_GENERATE_MARK_TAGS,
    MOST_SCORED_ROWS = 64 /* in a step. Each can be a megabyte */
};

static const ls_generate_options defaults = {.size = sizeof defaults, .max_tokens = SIZE_MAX};

void ls_generate_options_init_sized(ls_generate_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

static ls_status read_options(ls_reply *r, const ls_generate_options *given, ls_error *err) {
    ls_generate_options *o = &r->options;
    LS_TRY(ls_options_read(o, sizeof *o, given, "ls_generate_options", err));
    if (o->flags & ~(size_t)ALL_FLAGS)
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%zX; pass LS_GENERATE_ flags or 0", o->flags);
    if ((o->flags & LS_GENERATE_SCORE_PROMPT) && !o->on_token)
        return ls_fail(err, LS_ERR_ARGUMENT, "the prompt's scores have nowhere to go; set on_token");
    LS_TRY(ls_sampling_read(&r->sampling, o->sampling, err));
    o->sampling = &r->sampling;
    r->scorer = (ls_sampler){.options = o, .vocabulary = r->context->model->config.vocabulary};
    LS_TRY(ls_sampler_check(&r->scorer, err));
    LS_TRY(ls_stream_start(&r->stream, o, err));
    r->stream.drops_space = (o->flags & LS_GENERATE_NEW_TEXT) && r->tokenizer->normalizer.prefix != LS_PREFIX_NEVER;
    return LS_OK;
}

/* Leaves room for guesses after them. */
static ls_status add_tokens(ls_reply *r, const int32_t *tokens, size_t count, ls_error *err) {
    static const int32_t room[LS_MAX_DRAFT];
    if (!ls_sequence_write(&r->text, r->text.length, tokens, count)) return ls_out_of_memory(err);
    r->text.length += count;
    const bool has_room = r->text.room >= r->text.length + LS_COUNT(room);
    return has_room || ls_sequence_write(&r->text, r->text.length, room, LS_COUNT(room)) ? LS_OK
                                                                                         : ls_out_of_memory(err);
}

ls_status ls_reply_start(ls_reply *r, ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt,
                         size_t count, const ls_generate_options *options, bool appends, ls_error *err) {
    *r = (ls_reply){.context = context, .tokenizer = tokenizer, .options = defaults};
    if (!context || !tokenizer) return ls_fail(err, LS_ERR_ARGUMENT, "a reply needs a context and a tokenizer");
    if (!prompt || !count)
        return ls_fail(err, LS_ERR_ARGUMENT, "the prompt is empty; give the model some text to continue");
    LS_TRY(read_options(r, options, err));
    const size_t held = appends ? ls_context_length(context, r->options.sequence) : 0;
    LS_TRY(ls_context_check_tokens(context, held, prompt, count, err));
    if (held) LS_TRY(add_tokens(r, context->sequences[r->options.sequence].tokens, held, err));
    r->told = held + (r->options.flags & LS_GENERATE_SCORE_PROMPT ? 1 : count);
    LS_TRY(add_tokens(r, prompt, count, err));
    if (r->options.flags & LS_GENERATE_NEW_TEXT)
        ls_harmony_start(&r->harmony, &tokenizer->vocabulary, r->text.tokens, r->text.length,
                         r->options.flags & LS_GENERATE_MARK_TAGS);
    return LS_OK;
}

void ls_reply_release(ls_reply *r) {
    ls_stream_release(&r->stream);
    ls_sampler_release(&r->scorer);
    ls_free(r->text.tokens);
}

void ls_reply_end(ls_reply *r, ls_status status, ls_finish finish) {
    r->ended = true;
    r->outcome.status = status;
    r->outcome.message = status == LS_OK ? NULL : r->failure.message;
    r->outcome.finish = finish;
    if (status == LS_OK && finish != LS_FINISH_CANCELLED) ls_stream_flush(&r->stream);
    if (r->options.on_done) r->options.on_done(r->options.user, &r->outcome);
}

/* ---- Before a pass ---- */

static size_t held(const ls_reply *r) { return ls_context_length(r->context, r->options.sequence); }

size_t ls_reply_pending(const ls_reply *r) { return r->text.length - held(r); }

size_t ls_reply_draft(ls_reply *r, size_t most) {
    const size_t samples_left = r->options.max_tokens - r->outcome.generated;
    if (ls_reply_pending(r) > 1 || !samples_left || (r->options.flags & LS_GENERATE_NO_SPECULATION))
        return r->guesses = 0;
    most = LS_MIN(most, LS_MIN(samples_left - 1, ls_context_capacity(r->context) - r->text.length));
    return r->guesses = ls_ngram_draft(&r->drafter, r->text.tokens, r->text.length, most);
}

/* How many of the rows before `end` are about a position that has not been told. They are the last. */
static size_t rows_wanted(const ls_reply *r, size_t end) {
    const bool any = r->options.max_tokens || r->told < r->text.length;
    return any && end >= r->told ? end + 1 - r->told : 0;
}

ls_feed ls_reply_plan(ls_reply *r, size_t budget) {
    const size_t start = held(r),
                 end = LS_MIN(start + LS_MIN(budget, ls_reply_pending(r)), r->told - 1 + MOST_SCORED_ROWS);
    const size_t rows = rows_wanted(r, end + r->guesses);
    ls_feed feed;
    ls_feed_init(&feed);
    feed.sequence = r->options.sequence;
    feed.tokens = r->text.tokens + start;
    feed.count = end + r->guesses - start;
    if (rows && ls_sampler_is_needed(&r->scorer)) {
        const ls_status status = ls_sampler_reserve(&r->scorer, rows, &r->failure);
        if (status != LS_OK) ls_reply_end(r, status, LS_FINISH_END);
        feed.logits = r->scorer.logits;
        feed.logit_rows = rows;
    } else if (rows) {
        feed.sampling = &r->sampling;
        feed.next_token = r->sampled;
        feed.draw_rows = rows;
    }
    return feed;
}

/* ---- After it ---- */

static ls_str text_of(ls_reply *r, int32_t token, bool is_end) {
    static const char *const tags[] = {LS_THINK, LS_END_THINK, "<tool_call>", "</tool_call>"};
    if (r->harmony.part != LS_HARMONY_ABSENT)
        return is_end ? ls_harmony_end(&r->harmony) : ls_harmony_next(&r->harmony, token);
    if (is_end) return ls_str_of("");
    const ls_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    if ((r->options.flags & LS_GENERATE_TAGS) && ls_vocabulary_kind(vocabulary, token) == LS_TOKEN_CONTROL)
        for (size_t i = 0; i < LS_COUNT(tags); i++)
            if (ls_str_is(ls_vocabulary_spelling(vocabulary, token), tags[i])) return ls_str_of(tags[i]);
    return ls_vocabulary_piece(vocabulary, token);
}

/* Whether the reply is over, and why. */
static bool is_over(const ls_reply *r, ls_finish *finish) {
    if (r->stream.state != LS_STREAM_OPEN)
        *finish = r->stream.state == LS_STREAM_STOPPED ? LS_FINISH_STOP : LS_FINISH_CANCELLED;
    else if (r->outcome.generated == r->options.max_tokens)
        *finish = LS_FINISH_MAX_TOKENS;
    else if (r->text.length > ls_context_capacity(r->context))
        *finish = LS_FINISH_CONTEXT;
    else
        return false;
    return true;
}

/* Samples from a row, and streams the token. */
static ls_status take_token(ls_reply *r, size_t row, bool *over, ls_finish *finish) {
    int32_t token = LS_NO_TOKEN;
    if (ls_sampler_is_needed(&r->scorer))
        LS_TRY(ls_sampler_sample(&r->scorer, row, r->told, &token, &r->failure));
    else
        token = r->sampled[row];
    LS_TRY(add_tokens(r, &token, 1, &r->failure));
    r->outcome.generated++;
    *over = ls_tokenizer_is_end(r->tokenizer, token) && !(r->options.flags & LS_GENERATE_IGNORE_END);
    if (!*over) LS_TRY(ls_sampler_report(&r->scorer, row, r->told++, token, &r->failure));
    const ls_str text = text_of(r, token, *over);
    ls_stream_push(&r->stream, text.data, text.length);
    *over = *over || is_over(r, finish);
    return LS_OK;
}

/* A row after a guess counts only if that guess is what was sampled. */
static ls_status take_rows(ls_reply *r, const ls_feed *feed, bool *over, ls_finish *finish) {
    const size_t rows = feed->sampling ? feed->draw_rows : feed->logit_rows;
    size_t row = 0, accepted = 0;
    for (; row < rows && r->told < r->text.length; row++, r->told++)
        LS_TRY(ls_sampler_report(&r->scorer, row, r->told, r->text.tokens[r->told], &r->failure));
    if (!r->options.max_tokens) *over = !ls_reply_pending(r) && is_over(r, finish);
    int32_t guesses[LS_MAX_DRAFT];
    memcpy(guesses, r->text.tokens + r->text.length, r->guesses * sizeof *guesses);
    for (; row < rows && !*over; row++, accepted++) {
        LS_TRY(take_token(r, row, over, finish));
        if (accepted == r->guesses || guesses[accepted] != r->text.tokens[r->text.length - 1]) break;
    }
    if (r->guesses) ls_ngram_learn(&r->drafter, r->guesses, accepted);
    r->outcome.guessed += r->guesses;
    r->outcome.accepted += accepted;
    return LS_OK;
}

void ls_reply_advance(ls_reply *r, const ls_feed *feed) {
    bool over = false;
    ls_finish finish = LS_FINISH_END;
    const ls_status status = take_rows(r, feed, &over, &finish);
    if (r->guesses) ls_context_truncate(r->context, r->options.sequence, r->text.length - 1);
    r->guesses = 0;
    if (over || status != LS_OK) ls_reply_end(r, status, finish);
}

ls_status ls_reply_run(ls_reply *r, size_t budget, bool may_go_on) {
    const ls_feed feed = ls_reply_plan(r, budget);
    if (r->ended) return LS_OK;
    LS_TRY(ls_context_step(r->context, &feed, 1, may_go_on, &r->failure));
    ls_reply_advance(r, &feed);
    return LS_OK;
}
