#include "cli/reply.h"

#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/report.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

reply_options default_reply_options(void) {
    reply_options options = {0};
    ls_sampling_init(&options.sampling);
    return options;
}

void check_reply_options(const command *cmd, const reply_options *options) {
    if (options->sampling.top_p == 0) usage_error(cmd, "--top-p must be above 0");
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
    if (!options->template_file) return open_tokenizer(engine);
    size_t length;
    char *source = read_text_file(options->template_file, "--chat-template", &length);
    ls_tokenizer *tokenizer =
        source && check_is_template(source, options->template_file) ? open_tokenizer(engine) : NULL;
    ls_error err;
    if (tokenizer && ls_tokenizer_set_chat_template(tokenizer, source, length, &err) != LS_OK) {
        note("%s: %s", options->template_file, err.message);
        ls_tokenizer_close(tokenizer);
        tokenizer = NULL;
    }
    free(source);
    return tokenizer;
}

typedef struct {
    FILE *copy;
    bool terminal, started, lost;
} printer;

static bool print(printer *p, const char *text, size_t length) {
    if (p->terminal)
        write_escaped(stdout, text, length, "\n\t");
    else
        fwrite(text, 1, length, stdout);
    p->started = true;
    p->lost = !flush_stdout();
    return !p->lost;
}

static bool take_piece(void *user, const char *text, size_t length) {
    printer *p = user;
    if (p->copy) fwrite(text, 1, length, p->copy);
    return print(p, text, length) && !interrupted();
}

bool stream_reply(const reply_options *options, ls_context *context, const ls_tokenizer *tokenizer, int32_t last,
                  reply *out) {
    printer p = {.copy = out->copy, .terminal = isatty(STDOUT_FILENO)};
    ls_sampling sampling = options->sampling;
    sampling.top_k = (uint32_t)options->top_k;
    ls_generate_options settings;
    ls_generate_options_init(&settings);
    if (options->max_tokens) settings.max_tokens = options->max_tokens;
    settings.sampling = &sampling;
    settings.stops = options->stops.items;
    settings.stop_count = options->stops.count;
    settings.on_text = take_piece;
    settings.user = &p;
    if (!out->continues) settings.flags = LS_GENERATE_NEW_TEXT;
    if (options->no_speculation) settings.flags |= LS_GENERATE_NO_SPECULATION;

    ls_error err;
    const ls_status status = ls_generate(context, tokenizer, &last, 1, &settings, &out->finish, &out->generated, &err);
    if (p.lost) return false;
    if ((status == LS_OK || p.started) && !print(&p, "\n", 1)) return false;
    if (status != LS_OK) return fail("%s", err.message);
    if (out->finish == LS_FINISH_MAX_TOKENS) note("the reply was cut at -n %zu; raise it for more", out->generated);
    return true;
}
