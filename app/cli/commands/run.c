#include "cli/conversation.h"
#include "cli/input.h"
#include "cli/reply.h"
#include "cli/report.h"
#include "clock.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    engine_options engine;
    input_options input;
    reply_options reply;
    bool raw;
} run_options;

typedef struct {
    string_view text;
    ls_tokenizer *tokenizer;
    bool is_chat;
    encoded encoded;
} prompt;

static void parse(run_options *o, char **arguments) {
    const option options[] = {
        PROMPT_OPTIONS(o->input, "PROMPT"),
        {"--raw", NULL, NULL, "no chat format: continue the text, and parse control tokens in it", .flag = &o->raw},
        REPLY_OPTIONS(o->reply),
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    o->engine.model = parse_arguments(&run_command, options, arguments);
    check_format(&run_command, &o->reply.format);
    const char *for_chat = o->reply.system          ? "--system"
                           : o->reply.template_file ? "--chat-template"
                           : o->reply.no_thinking   ? "--no-think"
                                                    : NULL;
    if (o->raw && for_chat) usage_error(&run_command, "%s needs the chat format, which --raw turns off", for_chat);
}

static bool encode(const run_options *o, size_t capacity, prompt *p) {
    if (!p->is_chat)
        return encode_text(p->tokenizer, p->text, LS_ENCODE_BOS | (o->raw ? LS_ENCODE_SPECIAL : 0), capacity,
                           &p->encoded) &&
               (p->encoded.count ||
                fail("the prompt is empty, and this model has no BOS token to start from; give some text"));
    conversation c;
    const bool ok = conversation_start(&c, p->tokenizer, o->reply.system, !o->reply.no_thinking) &&
                    conversation_encode_alone(&c, p->text, capacity, &p->encoded);
    conversation_release(&c);
    return ok;
}

/* Without --context, a huge prompt has to wait for the model, whose limit may be high enough. */
static bool check_length(const run_options *o, const ls_model *model, prompt *p) {
    const size_t capacity = o->engine.context ? o->engine.context
                            : model           ? ls_model_describe(model)->context_length
                                              : 0;
    if (p->encoded.is_huge && capacity > p->encoded.count && !encode(o, capacity, p)) return false;
    if (!p->encoded.is_huge) return check_fits(&o->engine, model, "the prompt", p->encoded.count);
    return !capacity || fail("the prompt has more than %zu tokens but the context holds %zu; shorten it",
                             p->encoded.count, capacity);
}

static bool read_prompt(const run_options *o, prompt *p) {
    p->text.text = read_prose(&o->input, &p->text.length);
    if (p->text.text) p->tokenizer = open_chat_tokenizer(&o->engine, &o->reply);
    if (!p->tokenizer) return false;
    p->is_chat = !o->raw && ls_tokenizer_has_chat_template(p->tokenizer);
    if (!p->is_chat && o->reply.system)
        return fail("this model has no chat template for --system; leave it out, or give --chat-template");
    return encode(o, o->engine.context, p) && check_length(o, NULL, p);
}

static bool answer(const run_options *o, const ls_model *model, ls_context *context, const prompt *p) {
    if (!p->is_chat && !o->raw) note("this model has no chat template, so it continues the text");
    /* The prompt's last token is left to the reply, whose time is then that of decoding and no more. */
    const ls_feed head = feed_of(0, p->encoded.tokens, p->encoded.count - 1);
    const double start = seconds_now();
    if (head.count > 0 && !run_feeds(context, &head, 1)) return false;
    const double prefilled = seconds_now();
    reply r;
    const bool ok = stream_reply(&o->reply, context, p->tokenizer, head.tokens[head.count], p->is_chat, &r);
    reply_release(&r);
    if (!ok) return false;
    const double end = seconds_now();

    const ls_model_info *about = ls_model_describe(model);
    const size_t capacity = ls_context_capacity(context);
    if (r.finish == LS_FINISH_CONTEXT)
        note("the reply was cut because the context of %zu tokens is full; %s for more", capacity,
             capacity < about->context_length ? "raise --context" : "shorten the prompt");
    fprintf(stderr, "[%s: prompt %zu tokens, %.0f tok/s; reply %zu tokens, %.1f tok/s]\n", about->device,
            p->encoded.count, head.count ? (double)head.count / (prefilled - start) : 0, r.generated,
            (double)r.generated / (end - prefilled));
    return !r.is_malformed;
}

static bool run(char **arguments) {
    run_options o = {0};
    parse(&o, arguments);
    if (!find_prompt(&run_command, &o.input)) {
        if (!o.raw && isatty(STDIN_FILENO)) return chat_command.run(arguments);
        usage_error(&run_command, "run needs a prompt: after MODEL, from a pipe, or with -p or -f");
    }
    const ls_context_options settings = context_settings(&o.engine);
    prompt p = {0};
    ls_model *model = NULL;
    ls_context *context = NULL;
    if (read_prompt(&o, &p) && open_grammar(&o.reply.format, p.tokenizer, &o.reply.grammar))
        model = open_model(&o.engine);
    if (model && check_length(&o, model, &p)) context = open_context(model, &settings);
    const bool ok = context && choose_seed(&o.reply) && answer(&o, model, context, &p);
    ls_context_close(context);
    ls_model_close(model);
    free((char *)p.text.text);
    ls_free(p.encoded.tokens);
    ls_grammar_close(o.reply.grammar);
    ls_tokenizer_close(p.tokenizer);
    return ok;
}

const command run_command = {
    .name = "run",
    .synopsis = "MODEL [PROMPT] [options]",
    .summary = "Stream a model's reply to a prompt",
    .details = "Text from a pipe or from -f comes before PROMPT. On a terminal, no prompt at all starts a chat.\n"
               "The same prompt, sampling options and seed give the same reply on every device.\n" SAMPLING_HELP,
    .model = MODEL_REQUIRED,
    .run = run,
};
