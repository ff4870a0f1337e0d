#include "cli/console.h"
#include "cli/conversation.h"
#include "cli/interrupt.h"
#include "cli/reply.h"
#include "cli/report.h"
#include "clock.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEYS_HELP                                                                                                      \
    "  /reset   forget the conversation\n"                                                                             \
    "  /help    show this\n"                                                                                           \
    "  /exit    leave, as Ctrl-D does\n"                                                                               \
    "  " MESSAGE_QUOTES "      start and end a message of several lines\n"                                             \
    "  Ctrl-C   stop the reply, or discard what you are typing\n"

/* Ctrl-C takes effect between forward passes, and a CPU can spend many seconds on a full batch. */
enum { CPU_BATCH = 64 };

typedef struct {
    engine_options engine;
    reply_options options;
    bool show_stats;
    ls_tokenizer *tokenizer;
    ls_model *model;
    ls_context *context;
    size_t batch;
    conversation conversation;
    bool leaving, refused; /* the user asked to; a message was, or its answer is malformed */
} session;

/* ---- A turn ---- */

/* Feeds tokens[from] up to the last but one, unless the user interrupts. */
static bool prefill(const session *s, const int32_t *tokens, size_t from, size_t count) {
    for (size_t at = from; at + 1 < count && !interrupted(); at += s->batch) {
        const ls_feed feed = feed_of(0, tokens + at, smaller(s->batch, count - 1 - at));
        if (!run_feeds(s->context, &feed, 1)) return false;
    }
    return true;
}

/* What was said before an interruption stays in the conversation, as it does on the screen. */
static bool answer(session *s, string_view message, const int32_t *tokens, size_t count) {
    const size_t cached = ls_context_reuse(s->context, 0, tokens, count);
    if (!prefill(s, tokens, cached, count)) return false;
    if (interrupted()) {
        note("stopped before the reply began, so that message is left out");
        return true;
    }
    reply r;
    const double start = seconds_now();
    const bool ok = stream_reply(&s->options, s->context, s->tokenizer, tokens[count - 1], true, &r) &&
                    conversation_add(&s->conversation, message, &r.answer, &r.reasoning);
    reply_release(&r);
    if (!ok) return false;
    s->refused |= r.is_malformed;
    if (r.finish == LS_FINISH_CONTEXT)
        note("the reply was cut because the context of %zu tokens is full; go on, and the oldest messages will be "
             "forgotten, or /reset",
             ls_context_capacity(s->context));
    if (s->show_stats)
        fprintf(stderr, "[prompt %zu tokens, %zu of them cached; reply %zu tokens, %.1f tok/s]\n", count, cached,
                r.generated, (double)r.generated / (seconds_now() - start));
    return true;
}

/* A message that the template or the context cannot take is left out, and the chat goes on. */
static bool take_turn(session *s, string_view message) {
    set_interrupt_effect(INTERRUPT_IS_NOTED);
    encoded prompt = {0};
    const bool fits = conversation_encode(&s->conversation, message, ls_context_capacity(s->context), &prompt);
    const bool ok = !fits || answer(s, message, prompt.tokens, prompt.count);
    s->refused |= !fits;
    ls_free(prompt.tokens);
    return ok;
}

/* ---- The session ---- */

/* The length of the /word that a line starts with, if that is a command or may be meant as one; or 0.
 * A message may start with a path. */
static size_t command_length(typed_message message) {
    if (message.quoted || message.text[0] != '/' || strchr(message.text, '\n')) return 0;
    size_t length = 1;
    while (isalpha((unsigned char)message.text[length]) || message.text[length] == '?') length++;
    const char after = message.text[length];
    if (after != ' ' && after != '\t' && after != '\0') return 0;
    message.text[length] = '\0';
    const bool starts_with_path = after && access(message.text, F_OK) == 0;
    message.text[length] = after;
    return starts_with_path ? 0 : length;
}

static void obey(session *s, char *name, size_t length) {
    const bool has_more = name[length + strspn(name + length, " \t")] != '\0';
    name[length] = '\0';
    const bool leaves = find_choice("/exit|/bye|/quit", name), resets = find_choice("/reset|/clear", name);
    if (find_choice("/help|/?", name)) {
        fputs(KEYS_HELP, stderr);
    } else if ((leaves || resets) && has_more) {
        note("%s takes nothing after it; to send the line as a message, put " MESSAGE_QUOTES " around it", name);
        s->refused = true;
    } else if (leaves) {
        s->leaving = true;
    } else if (resets) {
        conversation_reset(&s->conversation);
        note("the conversation is forgotten");
    } else {
        note("there is no command %s; use one of these, or put " MESSAGE_QUOTES " around a message", name);
        fputs(KEYS_HELP, stderr);
        s->refused |= has_more;
    }
}

static bool converse(session *s) {
    console input = console_open();
    if (input.interactive)
        fprintf(stderr, "[%s, a context of %zu tokens. /help lists the commands; Ctrl-D leaves]\n",
                ls_model_describe(s->model)->device, ls_context_capacity(s->context));
    bool ok = true;
    while (ok && !s->leaving) {
        typed_message message;
        ok = console_read(&input, &message);
        if (!message.text) break;
        const size_t length = command_length(message);
        if (length)
            obey(s, message.text, length);
        else
            ok = take_turn(s, (string_view){message.text, message.length});
        free(message.text);
    }
    console_close(&input);
    /* A person saw the refusal and went on. A script has only the status to tell it that a reply is missing. */
    return ok && (input.interactive || !s->refused);
}

static bool open_session(session *s) {
    s->tokenizer = open_chat_tokenizer(&s->engine, &s->options);
    if (!s->tokenizer) return false;
    if (!ls_tokenizer_has_chat_template(s->tokenizer))
        return fail("this model has no chat template; give one with --chat-template, or continue a text with "
                    "'lockstep run'");
    if (!open_grammar(&s->options.format, s->tokenizer, &s->options.grammar)) return false;
    s->model = open_model(&s->engine);
    if (!s->model || !check_fits(&s->engine, s->model, "the conversation", 0)) return false;
    ls_context_options settings = context_settings(&s->engine);
    if (runs_on_cpu(s->model) && !s->engine.batch) settings.batch = CPU_BATCH;
    s->batch = settings.batch ? settings.batch : batch_size(&s->engine, s->model);
    s->context = open_context(s->model, &settings);
    return s->context &&
           conversation_start(&s->conversation, s->tokenizer, s->options.system, !s->options.no_thinking) &&
           choose_seed(&s->options);
}

static bool chat(char **arguments) {
    session s = {0};
    const option options[] = {
        REPLY_OPTIONS(s.options),
        {"--stats", NULL, NULL, "show the token counts and the speed after each reply", .flag = &s.show_stats},
        CONTEXT_OPTION(s.engine),
        BATCH_OPTION(s.engine, "tokens in a forward pass (default: 512, or on a CPU 64)"),
        MODEL_OPTIONS(s.engine),
        END_OF_OPTIONS,
    };
    s.engine.model = parse_arguments(&chat_command, options, arguments);
    check_format(&chat_command, &s.options.format);

    const bool ok = open_session(&s) && converse(&s);
    conversation_release(&s.conversation);
    ls_context_close(s.context);
    ls_model_close(s.model);
    ls_grammar_close(s.options.grammar);
    ls_tokenizer_close(s.tokenizer);
    return ok;
}

const command chat_command = {
    .name = "chat",
    .synopsis = "MODEL [options]",
    .summary = "Hold a conversation with a model",
    .details =
        "Each line of standard input, or each paste, is a message, except for these:\n" KEYS_HELP "\n" SAMPLING_HELP,
    .model = MODEL_REQUIRED,
    .run = chat,
};
