#include "cli/reply.h"

#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

bool choose_seed(reply_options *options) {
    if (!options->any_seed) return true;
    uint32_t seed;
    if (getentropy(&seed, sizeof seed) != 0) return fail("the system gives no random numbers; give --seed a number");
    options->seed = seed;
    note("the seed is %" PRIu32 "; give that to --seed for the same again", seed);
    return true;
}

/* Any text is a template to Jinja, and one given by mistake would become the prompt. */
static bool check_is_template(const char *source, const char *path) {
    const char *first = source + strspn(source, " \t\r\n");
    if (*first == '{' && first[1 + strspn(first + 1, " \t\r\n")] == '"')
        return fail("%s is JSON; save its chat_template string as a file, and give that to --chat-template", path);
    return strstr(source, "messages") ||
           fail("%s never reads `messages`, so it is no chat template; give --chat-template a file of Jinja", path);
}

ls_tokenizer *open_chat_tokenizer(const engine_options *engine, const reply_options *options) {
    const char *file = options->template_file, *refused = NULL;
    size_t length = 0;
    char *source = file ? read_text_file(file, "--chat-template", &length) : NULL;
    ls_tokenizer *tokenizer = !file || (source && check_is_template(source, file)) ? open_tokenizer(engine) : NULL;
    ls_error err;
    if (tokenizer && ls_tokenizer_set_date(tokenizer, options->date, &err) != LS_OK)
        refused = "--date";
    else if (tokenizer && file && ls_tokenizer_set_chat_template(tokenizer, source, length, &err) != LS_OK)
        refused = file;
    free(source);
    if (!refused) return tokenizer;
    note("%s: %s", refused, err.message);
    ls_tokenizer_close(tokenizer);
    return NULL;
}

typedef struct {
    reply *reply;
    bool answer_only; /* on standard output, for a program to parse */
    bool terminal, started, lost;
    bool amid_reasoning; /* on standard error */
} printer;

static bool print(printer *p, const char *text, size_t length) {
    if (p->amid_reasoning) fputc('\n', stderr);
    p->amid_reasoning = false;
    if (p->terminal)
        write_escaped(stdout, text, length, "\n\t");
    else
        fwrite(text, 1, length, stdout);
    p->started = true;
    p->lost = !flush_stdout();
    return !p->lost;
}

/* The screen shows the text with its tags, and the conversation keeps the parts without them. */
static bool on_text(void *user, const char *text, size_t length) {
    printer *p = user;
    return (p->answer_only || print(p, text, length)) && !interrupted();
}

static bool on_event(void *user, const ls_event *event) {
    printer *p = user;
    const bool is_reasoning = event->kind == LS_EVENT_REASONING;
    put_bytes(is_reasoning ? &p->reply->reasoning : &p->reply->answer, event->text, event->length);
    if (!p->answer_only) return true;
    if (!is_reasoning) return print(p, event->text, event->length);
    write_escaped(stderr, event->text, event->length, "\n\t");
    p->amid_reasoning = true;
    return true;
}

bool stream_reply(const reply_options *options, ls_context *context, const ls_tokenizer *tokenizer, int32_t last,
                  bool is_chat, reply *out) {
    *out = (reply){0};
    printer p = {.reply = out, .answer_only = options->grammar != NULL, .terminal = isatty(STDOUT_FILENO)};
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    sampling.seed = options->seed;
    ls_generate_options settings;
    ls_generate_options_init(&settings);
    if (options->max_tokens) settings.max_tokens = options->max_tokens;
    settings.stops = options->stops.items;
    settings.stop_count = options->stops.count;
    settings.grammar = options->grammar;
    settings.on_text = on_text;
    settings.on_event = on_event;
    settings.user = &p;
    if (is_chat) settings.flags = LS_GENERATE_NEW_TEXT;
    if (options->no_speculation) settings.flags |= LS_GENERATE_NO_SPECULATION;

    ls_error err;
    ls_status status =
        ls_generate_configure(&settings, &sampling, tokenizer, options->sampling.items, options->sampling.count, &err);
    if (status == LS_OK)
        status = ls_generate(context, tokenizer, &last, 1, &settings, &out->finish, &out->generated, &err);
    if (p.lost) return false;
    if ((status == LS_OK || p.started) && !print(&p, "\n", 1)) return false;
    if (status != LS_OK) return fail("%s", err.message);
    if (out->finish == LS_FINISH_MAX_TOKENS) note("the reply was cut at -n %zu; raise it for more", out->generated);
    out->is_malformed = options->grammar && out->finish != LS_FINISH_END;
    if (out->is_malformed && out->finish == LS_FINISH_STOP)
        note("the reply was cut by --stop before it had the form asked for; leave that out");
    return true;
}

void reply_release(reply *r) {
    buffer_release(&r->answer);
    buffer_release(&r->reasoning);
}
