/* The loop that draws a reply, written on the public calls of a context alone. */
#include "base/error.h"
#include "base/options.h"
#include "engine/stream.h"
#include "text/tokenizer.h"

#include <lockstep/model.h>

static const ls_generate_options default_options = {.size = sizeof default_options, .max_tokens = SIZE_MAX};

void ls_generate_options_init_sized(ls_generate_options *options, size_t size) {
    ls_options_init(options, size, &default_options, sizeof default_options);
}

typedef struct {
    ls_context *context;
    const ls_tokenizer *tokenizer;
    ls_generate_options options;
    ls_stream stream;
    size_t generated;
    ls_finish finish;
} generation;

/* Streams a token. Returns whether the reply goes on, and sets g->finish if not. */
static bool take(generation *g, int32_t token) {
    g->generated++;
    if (ls_tokenizer_is_end(g->tokenizer, token)) {
        g->finish = LS_FINISH_END;
        return false;
    }
    size_t length;
    const char *piece = ls_tokenizer_piece(g->tokenizer, token, &length);
    ls_stream_push(&g->stream, piece, length);

    if (g->stream.state != LS_STREAM_OPEN)
        g->finish = g->stream.state == LS_STREAM_STOPPED ? LS_FINISH_STOP : LS_FINISH_CANCELLED;
    else if (g->generated == g->options.max_tokens)
        g->finish = LS_FINISH_MAX_TOKENS;
    else if (ls_context_length(g->context, g->options.sequence) == ls_context_capacity(g->context))
        g->finish = LS_FINISH_CONTEXT;
    else
        return true;
    return false;
}

static ls_status draw_reply(generation *g, const int32_t *prompt, size_t count, ls_error *err) {
    ls_feed feed;
    ls_feed_init(&feed);
    feed.sequence = g->options.sequence;
    feed.tokens = prompt;
    feed.count = count;
    if (g->options.max_tokens == 0) {
        g->finish = LS_FINISH_MAX_TOKENS;
        return ls_context_feed(g->context, &feed, 1, err);
    }

    ls_sampling greedy;
    ls_sampling_init(&greedy);
    int32_t last = 0, next = 0;
    feed.sampling = g->options.sampling ? g->options.sampling : &greedy;
    feed.next_token = &next;
    do {
        LS_TRY(ls_context_feed(g->context, &feed, 1, err));
        last = next;
        feed.tokens = &last;
        feed.count = 1;
    } while (take(g, last));
    return LS_OK;
}

static ls_status generate(generation *g, const int32_t *prompt, size_t count, const ls_generate_options *options,
                          ls_error *err) {
    LS_TRY(ls_options_read(&g->options, sizeof g->options, options, "ls_generate_options", err));
    if (!count) return ls_fail(err, LS_ERR_ARGUMENT, "the prompt is empty; give the model some text to continue");
    if (g->options.flags & ~(size_t)LS_GENERATE_NEW_TEXT)
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%zX; pass LS_GENERATE_NEW_TEXT or 0", g->options.flags);
    LS_TRY(ls_stream_start(&g->stream, &g->options, err));
    g->stream.drops_space =
        (g->options.flags & LS_GENERATE_NEW_TEXT) && g->tokenizer->normalizer.prefix != LS_PREFIX_NEVER;
    LS_TRY(draw_reply(g, prompt, count, err));
    ls_stream_flush(&g->stream);
    return LS_OK;
}

ls_status ls_generate(ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const ls_generate_options *options, ls_finish *finish, size_t *generated, ls_error *err) {
    generation g = {.context = context, .tokenizer = tokenizer, .options = default_options};
    const ls_status status = generate(&g, prompt, count, options, err);
    ls_stream_release(&g.stream);
    if (finish) *finish = g.finish;
    if (generated) *generated = g.generated;
    return status;
}
