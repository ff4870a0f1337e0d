#include "engine/reply.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "tokenizer/tokenizer.h"

_Static_assert(LS_MAX_DRAFT + 1 <= LS_MAX_SAMPLES, "one feed samples after a token and each draft token");

enum {
    CHAT_FLAGS = LS_GENERATE_NEW_TEXT | LS_GENERATE_TAGS,
    ALL_FLAGS = CHAT_FLAGS | LS_GENERATE_NO_SPECULATION | LS_GENERATE_IGNORE_END | LS_GENERATE_SCORE_PROMPT |
                LS_GENERATE_MARK_TAGS | LS_GENERATE_STREAM_CALLS | LS_GENERATE_SCORE_END
};

static ls_generate_options default_options(void) {
    ls_generate_options options = {.size = sizeof options, .max_tokens = SIZE_MAX};
    ls_sampler_defaults(&options);
    return options;
}

void ls_generate_options_init_sized(ls_generate_options *options, size_t size) {
    const ls_generate_options defaults = default_options();
    ls_options_init(options, size, &defaults, sizeof defaults);
}

static ls_status read_options(ls_reply *r, const ls_generate_options *given, ls_error *err) {
    ls_generate_options *o = &r->options;
    LS_TRY(ls_options_read(o, sizeof *o, given, "ls_generate_options", err));
    if (o->flags & ~(size_t)ALL_FLAGS)
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%zX; pass LS_GENERATE_ flags or 0", o->flags);
    if ((o->flags & LS_GENERATE_SCORE_PROMPT) && !o->on_token)
        return ls_fail(err, LS_ERR_ARGUMENT, "the prompt's scores have nowhere to go; set on_token");
    const ls_sampling_defaults *defaults = &r->tokenizer->sampling;
    if (o->max_tokens && defaults->fault != LS_OK)
        return ls_fail(err, defaults->fault, "%s", defaults->fault_cause.message);
    LS_TRY(ls_sampling_read(&r->sampling, o->sampling, err));
    o->sampling = &r->sampling;
    const ls_model_info *model = ls_model_describe(r->context->model);
    r->sampler = (ls_sampler){
        .options = o,
        .memory = &r->context->sampler_memory,
        .vocabulary = r->context->model->config.vocabulary,
        .sequences = r->context->options.sequences,
        .suppressed = &defaults->suppressed,
        /* A recurrent state cannot go back by a row that it did not expect to. */
        .spares_logits = !ls_str_starts_with(ls_str_of(model->device), "cpu") && !model->state_bytes,
        .scores_on_device = ls_str_starts_with(ls_str_of(model->device), "cuda") && !strchr(model->device, ',')};
    LS_TRY(ls_sampler_start(&r->sampler, err));
    LS_TRY(ls_stream_start(&r->stream, o, err));
    r->stream.drops_space = (o->flags & LS_GENERATE_NEW_TEXT) && ls_tokenizer_prepends_space(r->tokenizer);
    return LS_OK;
}

/* Leaves room for draft tokens after them. */
static ls_status add_tokens(ls_reply *r, const int32_t *tokens, size_t count, ls_error *err) {
    static const int32_t room[LS_MAX_DRAFT];
    if (!ls_sequence_write(&r->text, r->text.length, tokens, count)) return ls_out_of_memory(err);
    r->text.length += count;
    const bool has_room = r->text.room >= r->text.length + LS_COUNT(room);
    return has_room || ls_sequence_write(&r->text, r->text.length, room, LS_COUNT(room)) ? LS_OK
                                                                                         : ls_out_of_memory(err);
}

static ls_status start_parser(ls_reply *r, ls_error *err) {
    const ls_status status =
        ls_stream_parse(&r->stream, &r->tokenizer->vocabulary, r->text.tokens, r->text.length, &r->failure);
    if (status != LS_OK && err) *err = r->failure;
    return status;
}

static ls_status start_grammar(ls_reply *r, ls_error *err) {
    const ls_constraint_settings settings = {.options = &r->options,
                                             .tokenizer = r->tokenizer,
                                             .vocabulary = r->sampler.vocabulary,
                                             .parser = r->stream.parser,
                                             .prompt = r->text.tokens,
                                             .count = r->text.length,
                                             .drops_space = r->stream.drops_space};
    return ls_sampler_constrain(&r->sampler, &settings, err);
}

ls_status ls_reply_start(ls_reply *r, ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt,
                         size_t count, const ls_generate_options *options, bool appends, ls_error *err) {
    *r = (ls_reply){.context = context, .tokenizer = tokenizer, .options = default_options()};
    if (!context || !tokenizer) return ls_fail(err, LS_ERR_ARGUMENT, "a reply needs a context and a tokenizer");
    if (!prompt || !count)
        return ls_fail(err, LS_ERR_ARGUMENT, "the prompt is empty; give the model some text to continue");
    LS_TRY(read_options(r, options, err));
    const size_t held = appends ? ls_context_length(context, r->options.sequence) : 0;
    LS_TRY(ls_context_check_tokens(context, held, prompt, count, err));
    if (held) LS_TRY(add_tokens(r, context->sequences[r->options.sequence].tokens, held, err));
    r->told = held + (r->options.flags & LS_GENERATE_SCORE_PROMPT ? 1 : count);
    LS_TRY(add_tokens(r, prompt, count, err));
    if (r->options.flags & CHAT_FLAGS) LS_TRY(start_parser(r, err));
    return r->options.grammar ? start_grammar(r, err) : LS_OK;
}

void ls_reply_release(ls_reply *r) {
    ls_stream_release(&r->stream);
    ls_sampler_release(&r->sampler);
    ls_free(r->text.tokens);
}

void ls_reply_end(ls_reply *r, ls_status status, ls_finish finish) {
    if (status == LS_OK && finish != LS_FINISH_CANCELLED)
        status = ls_stream_finish(&r->stream, finish != LS_FINISH_END);
    r->ended = true;
    r->outcome.status = status;
    r->outcome.message = status == LS_OK ? NULL : r->failure.message;
    r->outcome.finish = r->stream.state == LS_STREAM_STOPPED ? LS_FINISH_STOP : finish;
    r->outcome.stop = r->stream.stop;
    r->outcome.tokens = r->text.tokens + r->text.length - r->outcome.generated;
    if (r->options.on_done) r->options.on_done(r->options.user, &r->outcome);
}

/* ---- Before a pass ---- */

static size_t held(const ls_reply *r) { return ls_context_length(r->context, r->options.sequence); }

size_t ls_reply_pending(const ls_reply *r) { return r->text.length - held(r); }

size_t ls_reply_draft(ls_reply *r, size_t most) {
    const size_t samples_left = r->options.max_tokens - r->outcome.generated;
    if (ls_reply_pending(r) > 1 || !samples_left || (r->options.flags & LS_GENERATE_NO_SPECULATION))
        return r->drafted = 0;
    most = LS_MIN(most, LS_MIN(samples_left - 1, ls_context_capacity(r->context) - r->text.length));
    return r->drafted = ls_ngram_draft(&r->drafter, r->text.tokens, r->text.length, most);
}

/* How many of the rows before `end` are about a position that has yet to be scored or sampled. They are the last. */
static size_t rows_wanted(const ls_reply *r, size_t end) {
    const bool any = r->options.max_tokens || r->told < r->text.length;
    return any && end >= r->told ? end + 1 - r->told : 0;
}

ls_feed ls_reply_plan(ls_reply *r, size_t budget) {
    const size_t most_rows = ls_sampler_most_rows(&r->sampler), start = held(r);
    const size_t end = LS_MIN(start + LS_MIN(budget, ls_reply_pending(r)), r->told - 1 + most_rows);
    r->drafted = LS_MIN(r->drafted, most_rows - 1);
    const size_t rows = rows_wanted(r, end + r->drafted);
    ls_feed feed;
    ls_feed_init(&feed);
    feed.sequence = r->options.sequence;
    feed.tokens = r->text.tokens + start;
    feed.count = end + r->drafted - start;
    const ls_status status = rows ? ls_sampler_plan(&r->sampler, rows, &feed, &r->failure) : LS_OK;
    if (status != LS_OK) ls_reply_end(r, status, LS_FINISH_END);
    if (feed.sampling && r->options.on_token && feed.sequence < r->context->options.sequences)
        r->context->sequences[feed.sequence].logprobs = r->sampler.logprobs;
    return feed;
}

/* ---- After it ---- */

static ls_status stream_token(ls_reply *r, int32_t token) {
    const ls_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    return ls_vocabulary_kind(vocabulary, token) == LS_TOKEN_CONTROL
               ? ls_stream_control(&r->stream, ls_vocabulary_spelling(vocabulary, token))
               : ls_stream_push(&r->stream, ls_vocabulary_piece(vocabulary, token));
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

/* Streams the token that was sampled from a row. */
static ls_status take_token(ls_reply *r, size_t row, int32_t token, bool *over, ls_finish *finish) {
    LS_TRY(add_tokens(r, &token, 1, &r->failure));
    r->outcome.generated++;
    *over = ls_tokenizer_is_end(r->tokenizer, token) && !(r->options.flags & LS_GENERATE_IGNORE_END);
    if (!*over || r->options.flags & LS_GENERATE_SCORE_END)
        LS_TRY(ls_sampler_report(&r->sampler, row, r->told++, token, &r->failure));
    if (*over) return LS_OK;
    r->outcome.reasoning += r->stream.parser && r->stream.parser->part == LS_PART_REASONING;
    LS_TRY(stream_token(r, token));
    *over = is_over(r, finish);
    return LS_OK;
}

/* A row after a draft token counts only if that token is what was sampled. */
static ls_status take_rows(ls_reply *r, const ls_feed *feed, bool *over, ls_finish *finish) {
    const size_t rows = feed->sampling ? feed->draw_rows : feed->logit_rows;
    size_t row = 0, accepted = 0;
    for (; row < rows && r->told < r->text.length; row++, r->told++)
        LS_TRY(ls_sampler_report(&r->sampler, row, r->told, r->text.tokens[r->told], &r->failure));
    if (!r->options.max_tokens) *over = !ls_reply_pending(r) && is_over(r, finish);
    int32_t drafts[LS_MAX_DRAFT];
    memcpy(drafts, r->text.tokens + r->text.length, r->drafted * sizeof *drafts);
    for (; row < rows && !*over; row++, accepted++) {
        int32_t token = LS_NO_TOKEN;
        LS_TRY(ls_sampler_sample(&r->sampler, row, r->text.tokens, r->text.length, &token, &r->failure));
        r->runs_again = token == LS_NO_TOKEN;
        if (r->runs_again) break;
        LS_TRY(take_token(r, row, token, over, finish));
        if (accepted == r->drafted || drafts[accepted] != token) break;
    }
    if (r->drafted) ls_ngram_learn(&r->drafter, r->drafted, accepted);
    r->outcome.guessed += r->drafted;
    r->outcome.accepted += accepted;
    return LS_OK;
}

void ls_reply_advance(ls_reply *r, const ls_feed *feed) {
    bool over = false;
    ls_finish finish = LS_FINISH_END;
    const ls_status status = take_rows(r, feed, &over, &finish);
    if (r->drafted || r->runs_again) ls_context_truncate(r->context, r->options.sequence, r->text.length - 1);
    r->drafted = 0;
    r->runs_again = false;
    if (over || status != LS_OK) ls_reply_end(r, status, finish);
}

ls_status ls_reply_run(ls_reply *r, size_t budget, bool may_go_on) {
    const ls_feed feed = ls_reply_plan(r, budget);
    if (r->ended) return LS_OK;
    LS_TRY(ls_context_step(r->context, &feed, 1, may_go_on, &r->failure));
    ls_reply_advance(r, &feed);
    return LS_OK;
}

/* ---- One reply by itself ---- */

static void step(ls_reply *r) {
    /* A step that the device has started on is worth more than draft tokens, which then wait for the one after. */
    const bool wants_drafts = ls_reply_draft(r, LS_MAX_DRAFT);
    if (ls_context_is_ahead(r->context)) ls_reply_draft(r, 0);
    ls_status status = ls_reply_run(r, SIZE_MAX, !wants_drafts);
    if (status != LS_OK && r->drafted) { /* a draft must not be what fails it */
        ls_reply_draft(r, 0);
        status = ls_reply_run(r, SIZE_MAX, false);
    }
    if (status != LS_OK) ls_reply_end(r, status, LS_FINISH_END);
}

ls_status ls_generate(ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const ls_generate_options *options, ls_finish *finish, size_t *generated, ls_error *err) {
    ls_reply reply;
    const ls_status status = ls_reply_start(&reply, context, tokenizer, prompt, count, options, true, err);
    while (status == LS_OK && !reply.ended) step(&reply);
    ls_reply_release(&reply);
    if (finish) *finish = reply.outcome.finish;
    if (generated) *generated = reply.outcome.generated;
    if (err && reply.outcome.status != LS_OK) *err = reply.failure;
    return status == LS_OK ? reply.outcome.status : status;
}
