#include "cli/engine.h"
#include "cli/input.h"
#include "cli/options.h"
#include "cli/report.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_TEMPERATURE = 100 };

typedef struct {
    engine_options engine;
    input_options input;
    const char *system;
    bool raw;
    text_list stops;
    uint64_t max_tokens; /* 0: no limit */
    ls_sampling sampling;
} run_options;

typedef struct {
    ls_tokenizer *tokenizer;
    int32_t *tokens;
    size_t count;
} prompt;

typedef struct {
    bool terminal, started, lost;
} printer;

static void parse(run_options *o, char **arguments) {
    uint64_t top_k = 0;
    ls_sampling *sampling = &o->sampling;
    ls_sampling_init(sampling);
    const option options[] = {
        {"--prompt", "-p", "TEXT", "the prompt", .text = &o->input.text},
        FILE_OPTION(o->input),
        {"--system", NULL, "TEXT", "a system message before the prompt", .text = &o->system},
        {"--raw", NULL, NULL, "no chat format: continue the text, and parse control tokens in it", .flag = &o->raw},
        {"--max-tokens", "-n", "N", "most tokens in the reply (default: no limit)", .whole = &o->max_tokens, .min = 1,
         .max = MAX_TOKENS},
        {"--stop", NULL, "TEXT", "end the reply before this text; may be repeated", .list = &o->stops},
        {"--temp", NULL, "T", "temperature; 0 takes the most likely token", .real = &sampling->temperature,
         .max = MAX_TEMPERATURE},
        {"--top-k", NULL, "K", "draw from the K most likely tokens; 0 is off", .whole = &top_k, .max = UINT32_MAX},
        {"--top-p", NULL, "P", "draw from the fewest that make up probability P", .real = &sampling->top_p, .max = 1},
        {"--min-p", NULL, "P", "drop those under P times the highest probability", .real = &sampling->min_p, .max = 1},
        {"--seed", NULL, "N", "seed of the draws", .whole = &sampling->seed, .max = UINT64_MAX},
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    o->engine.model = parse_arguments(&run_command, options, arguments);
    sampling->top_k = (uint32_t)top_k;
    require_one_input(&run_command, &o->input, "-p");
    if (o->raw && o->system) usage_error(&run_command, "--system needs the chat format, which --raw turns off");
    if (sampling->top_p == 0) usage_error(&run_command, "--top-p must be above 0");
}

static bool encode(const run_options *o, const char *text, size_t length, prompt *p) {
    ls_error err;
    ls_status status;
    if (o->raw) {
        status = ls_tokenizer_encode(p->tokenizer, text, length, LS_ENCODE_BOS | LS_ENCODE_SPECIAL, &p->tokens,
                                     &p->count, &err);
    } else {
        ls_message messages[2];
        size_t count = 0;
        if (o->system) messages[count++] = (ls_message){"system", o->system, strlen(o->system)};
        messages[count++] = (ls_message){"user", text, length};
        status = ls_tokenizer_encode_chat(p->tokenizer, messages, count, &p->tokens, &p->count, &err);
    }
    if (status != LS_OK) return fail("%s", err.message);
    return p->count > 0 || fail("the prompt is empty, and this model has no BOS token to start from; give some text");
}

static bool read_prompt(const run_options *o, prompt *p) {
    size_t length;
    char *text = read_input(&o->input, &length);
    if (text) p->tokenizer = open_tokenizer(&o->engine);
    const bool ok = p->tokenizer && encode(o, text, length, p);
    free(text);
    return ok;
}

static bool print_piece(void *user, const char *text, size_t length) {
    printer *out = user;
    if (out->terminal)
        write_escaped(stdout, text, length, "\n\t");
    else
        fwrite(text, 1, length, stdout);
    out->started = true;
    out->lost = !flush_stdout();
    return !out->lost;
}

static bool stream_reply(const run_options *o, ls_context *context, const prompt *p, ls_finish *finish,
                         size_t *generated) {
    printer out = {.terminal = isatty(STDOUT_FILENO)};
    ls_generate_options settings;
    ls_generate_options_init(&settings);
    if (o->max_tokens) settings.max_tokens = o->max_tokens;
    settings.sampling = &o->sampling;
    settings.stops = o->stops.items;
    settings.stop_count = o->stops.count;
    settings.on_text = print_piece;
    settings.user = &out;

    ls_error err;
    const int32_t *last = p->tokens + p->count - 1;
    const ls_status status = ls_generate(context, p->tokenizer, last, 1, &settings, finish, generated, &err);
    if (out.lost) return false;
    if ((status == LS_OK || out.started) && !print_piece(&out, "\n", 1)) return false;
    return status == LS_OK || fail("%s", err.message);
}

static void note_if_cut(ls_finish finish, size_t generated, const ls_context *context, const ls_model_info *about) {
    const size_t capacity = ls_context_capacity(context);
    if (finish == LS_FINISH_MAX_TOKENS) note("the reply was cut at -n %zu; raise it for more", generated);
    if (finish == LS_FINISH_CONTEXT)
        note("the reply was cut because the context of %zu tokens is full; %s for more", capacity,
             capacity < about->context_length ? "raise --context" : "shorten the prompt");
}

static bool answer(const run_options *o, const ls_model *model, ls_context *context, const prompt *p) {
    /* The prompt's last token is left to the reply, whose time is then exactly one pass for each token drawn. */
    const ls_feed head = feed_of(0, p->tokens, p->count - 1);
    const double start = seconds_now();
    if (head.count > 0 && !run_feeds(context, &head, 1)) return false;
    const double prefilled = seconds_now();
    ls_finish finish;
    size_t generated;
    if (!stream_reply(o, context, p, &finish, &generated)) return false;
    const double end = seconds_now();

    const ls_model_info *about = ls_model_describe(model);
    note_if_cut(finish, generated, context, about);
    fprintf(stderr, "[%s: prompt %zu tokens, %.0f tok/s; reply %zu tokens, %.1f tok/s]\n", about->device, p->count,
            head.count ? (double)head.count / (prefilled - start) : 0, generated,
            (double)generated / (end - prefilled));
    return true;
}

static bool run(char **arguments) {
    run_options o = {0};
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
