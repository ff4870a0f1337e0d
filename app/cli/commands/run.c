#include "cli/input.h"
#include "cli/reply.h"
#include "cli/report.h"
#include "clock.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    engine_options engine;
    input_options input;
    reply_options reply;
    bool raw;
} run_options;

typedef struct {
    ls_tokenizer *tokenizer;
    int32_t *tokens;
    size_t count;
} prompt;

static void parse(run_options *o, char **arguments) {
    const option options[] = {
        {"--prompt", "-p", "TEXT", "the prompt", .text = &o->input.text},
        FILE_OPTION(o->input),
        {"--raw", NULL, NULL, "no chat format: continue the text, and parse control tokens in it", .flag = &o->raw},
        REPLY_OPTIONS(o->reply),
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    o->engine.model = parse_arguments(&run_command, options, arguments);
    require_one_input(&run_command, &o->input, "-p");
    check_reply_options(&run_command, &o->reply);
    if (o->raw && (o->reply.system || o->reply.template_file))
        usage_error(&run_command, "%s needs the chat format, which --raw turns off",
                    o->reply.system ? "--system" : "--chat-template");
}

static bool encode_text(const char *text, size_t length, uint32_t flags, prompt *p) {
    ls_error err;
    if (ls_tokenizer_encode(p->tokenizer, text, length, LS_ENCODE_BOS | flags, &p->tokens, &p->count, &err) != LS_OK)
        return fail("%s", err.message);
    return p->count > 0 || fail("the prompt is empty, and this model has no BOS token to start from; give some text");
}

static bool encode(const run_options *o, const char *text, size_t length, prompt *p) {
    const char *system = o->reply.system;
    if (o->raw) return encode_text(text, length, LS_ENCODE_SPECIAL, p);
    if (ls_tokenizer_has_chat_template(p->tokenizer)) {
        ls_message messages[2];
        size_t count = 0;
        if (system) messages[count++] = (ls_message){"system", system, strlen(system)};
        messages[count++] = (ls_message){"user", text, length};
        return encode_messages(p->tokenizer, messages, count, &p->tokens, &p->count);
    }
    if (system) return fail("this model has no chat template for --system; leave it out, or give --chat-template");
    if (!encode_text(text, length, 0, p)) return false;
    note("this model has no chat template, so it continues the text");
    return true;
}

static bool read_prompt(const run_options *o, prompt *p) {
    size_t length;
    char *text = read_prose(&o->input, &length);
    if (text) p->tokenizer = open_chat_tokenizer(&o->engine, &o->reply);
    const bool ok = p->tokenizer && encode(o, text, length, p);
    free(text);
    return ok;
}

static bool answer(const run_options *o, const ls_model *model, ls_context *context, const prompt *p) {
    /* The prompt's last token is left to the reply, whose time is then that of drawing tokens and no more. */
    const ls_feed head = feed_of(0, p->tokens, p->count - 1);
    const double start = seconds_now();
    if (head.count > 0 && !run_feeds(context, &head, 1)) return false;
    const double prefilled = seconds_now();
    reply r = {.continues = o->raw || !ls_tokenizer_has_chat_template(p->tokenizer)};
    if (!stream_reply(&o->reply, context, p->tokenizer, p->tokens[head.count], &r)) return false;
    const double end = seconds_now();

    const ls_model_info *about = ls_model_describe(model);
    const size_t capacity = ls_context_capacity(context);
    if (r.finish == LS_FINISH_CONTEXT)
        note("the reply was cut because the context of %zu tokens is full; %s for more", capacity,
             capacity < about->context_length ? "raise --context" : "shorten the prompt");
    fprintf(stderr, "[%s: prompt %zu tokens, %.0f tok/s; reply %zu tokens, %.1f tok/s]\n", about->device, p->count,
            head.count ? (double)head.count / (prefilled - start) : 0, r.generated,
            (double)r.generated / (end - prefilled));
    return true;
}

static bool run(char **arguments) {
    run_options o = {.reply = default_reply_options()};
    parse(&o, arguments);
    const ls_context_options settings = context_settings(&o.engine);
    prompt p = {0};
    ls_model *model = NULL;
    ls_context *context = NULL;
    if (read_prompt(&o, &p) && check_fits(&o.engine, NULL, "the prompt", p.count)) model = open_model(&o.engine);
    if (model && check_fits(&o.engine, model, "the prompt", p.count)) context = open_context(model, &settings);
    const bool ok = context && answer(&o, model, context, &p);
    ls_context_close(context);
    ls_model_close(model);
    ls_free(p.tokens);
    ls_tokenizer_close(p.tokenizer);
    return ok;
}

const command run_command = {
    .name = "run",
    .synopsis = "MODEL (-p TEXT | -f FILE) [options]",
    .summary = "Stream a model's reply to a prompt",
    .details = "The same prompt, sampling options and seed give the same reply on every device.\n"
               "--top-k, --top-p, --min-p and --seed matter only when --temp is above 0.\n",
    .model = MODEL_REQUIRED,
    .run = run,
};
