/* Results are written in the order of the requests, each as one whole line. So the results' file is all the record
 * that a second run needs: it checks that each line answers the request in its place, and goes on after the last. */
#include "server/batch.h"
#include "cli/lines.h"
#include "cli/reply.h"
#include "cli/report.h"
#include "clock.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROGRESS_SECONDS 0.2

enum { MAX_SEQUENCES = 4096, CPU_SEQUENCES = 64, GPU_SEQUENCES = 256 };
enum { READ_AHEAD = 16 }; /* times the sequences, so that they stay busy while one long reply holds up the results */

typedef struct {
    engine_options engine;
    reply_options reply; /* only its template, date, thinking and speculation */
    input_options input;
    const char *out;
    uint64_t seed;
} batch_options;

typedef struct queued {
    batch_line line;
    size_t weight;
    struct queued *next;
} queued;

typedef struct {
    line_reader requests;
    FILE *results;
    const char *results_name;
    bool resumes; /* the results' file may have lines that have yet to be checked */
    batch_file file;
    queued *first, *last;
    size_t weight, most_weight; /* of the queue */
    size_t kept, written, refused;
    double shown; /* when the progress last was */
} batch_run;

static void parse(batch_options *o, char **arguments) {
    const option options[] = {
        {"--file", "-f", "FILE", "the requests, one on each line; - is standard input", .text = &o->input.file},
        {"--out", "-o", "FILE", "the results, after any from an earlier run (default: standard output)",
         .text = &o->out},
        {"--sequences", NULL, "N", "replies in progress at once (default: 64, or 256 on a GPU)",
         .whole = &o->engine.sequences, .min = 1, .max = MAX_SEQUENCES},
        {"--seed", NULL, "N", "gives each request with none its own, by its custom_id", .whole = &o->seed,
         .max = UINT64_MAX},
        {"--no-think", NULL, NULL, "turn reasoning off, unless a request asks for it", .flag = &o->reply.no_thinking},
        SPECULATION_OPTION(o->reply.no_speculation),
        TEMPLATE_OPTION(o->reply.template_file),
        DATE_OPTION(o->reply.date),
        ENGINE_OPTIONS(o->engine),
        END_OF_OPTIONS,
    };
    o->engine.model = parse_arguments(&batch_command, options, arguments);
    if (!o->input.file) usage_error(&batch_command, "batch needs -f");
}

/* ---- The results' file ---- */

static bool cannot_write(const batch_run *b) {
    return fail("cannot write %s: %s; put that right, and run this again to go on", b->results_name, strerror(errno));
}

static bool open_results(batch_run *b, const char *path) {
    const bool named = path && strcmp(path, "-") != 0;
    struct stat about;
    b->results_name = named ? path : "standard output";
    b->resumes = named && (stat(path, &about) != 0 || S_ISREG(about.st_mode));
    if (!(b->results = named ? fopen(path, b->resumes ? "a+b" : "wb") : stdout)) return cannot_write(b);
    if (!b->resumes) return true;
    rewind(b->results);
    return flock(fileno(b->results), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           fail("another run is writing %s; wait for it, or choose another --out", path);
}

static bool is_another_file(const batch_run *b) {
    return fail("line %zu of %s is not a result of this model and these options for %s; give the first run's options "
                "and its --date, choose another --out, or delete it",
                b->kept + 1, b->results_name, b->requests.name);
}

/* Moves past the line's result, or else ends the resuming. One that a kill cut short is dropped. */
static bool skip_result(batch_run *b, const buffer *head) {
    const off_t start = ftello(b->results);
    int c = 0;
    for (size_t i = 0; c != '\n' && (c = getc_unlocked(b->results)) != EOF; i++)
        if (i < head->length && c != head->data[i]) return is_another_file(b);
    if (ferror(b->results)) return cannot_write(b);
    b->resumes = c == '\n';
    b->kept += b->resumes;
    return b->resumes || (ftruncate(fileno(b->results), start) == 0 && fseeko(b->results, 0, SEEK_END) == 0) ||
           cannot_write(b);
}

static void show_progress(batch_run *b) {
    if (!isatty(STDERR_FILENO) || isatty(fileno(b->results)) || seconds_now() < b->shown + PROGRESS_SECONDS) return;
    fprintf(stderr, "%zu done\r", b->kept + b->written);
    b->shown = seconds_now();
}

/* A failure of the machine's is no answer to a request, so the run ends there, and the next tries again. */
static bool write_result(batch_run *b, batch_line *line) {
    while (!batch_line_wait(line)) {
    }
    if (line->problem.status == HTTP_UNAVAILABLE)
        return fail("out of memory after %zu results; lower --sequences, and run this again to go on",
                    b->kept + b->written);
    if (line->problem.status == HTTP_FAILED && !worker_is_healthy(b->file.worker))
        return fail("%s", line->problem.message);
    buffer text = {0};
    batch_line_put_result(&text, line);
    const bool ok = text.failed
                        ? fail(NO_MEMORY)
                        : (fwrite(text.data, 1, text.length, b->results) == text.length && fflush(b->results) == 0) ||
                              cannot_write(b);
    buffer_release(&text);
    b->written++;
    b->refused += line->problem.status != 0;
    show_progress(b);
    return ok;
}

/* ---- Running ---- */

static void drop_first(batch_run *b) {
    queued *q = b->first;
    b->first = q->next;
    b->weight -= q->weight;
    batch_line_release(&q->line);
    free(q);
}

static bool write_until(batch_run *b, size_t weight) {
    for (; b->weight > weight; drop_first(b))
        if (!write_result(b, &b->first->line)) return false;
    return true;
}

static bool take_line(batch_run *b) {
    const string_view text = {b->requests.line.data, b->requests.line.length};
    queued *q = allocate(1, sizeof *q);
    if (!q) return false;
    batch_line_read(&q->line, &b->file, text, b->requests.number);
    buffer head = {0};
    batch_line_put_head(&head, &q->line);
    const bool ok = head.failed ? fail(NO_MEMORY) : !b->resumes || skip_result(b, &head);
    buffer_release(&head);
    if (ok && !b->resumes) batch_line_submit(&q->line, &b->file, text);
    *(b->first ? &b->last->next : &b->first) = q;
    b->last = q;
    b->weight += q->weight = batch_line_weight(&q->line);
    if (b->resumes) drop_first(b);
    return ok;
}

static bool run_lines(batch_run *b) {
    while (lines_next(&b->requests, MAX_BATCH_LINE))
        if (!take_line(b) || !write_until(b, b->most_weight)) return false;
    if (!write_until(b, 0) || b->requests.failed) return false;
    if (b->resumes && getc(b->results) != EOF) return is_another_file(b);
    if (fsync(fileno(b->results)) != 0 && (errno == EIO || errno == ENOSPC || errno == EDQUOT)) return cannot_write(b);
    if (b->kept) note("kept %zu results of an earlier run, and added %zu", b->kept, b->written);
    if (b->refused) note("%zu of %zu requests have an error for their result", b->refused, b->written);
    return true;
}

static bool run_model(batch_run *b, const batch_options *o, const ls_tokenizer *tokenizer, const ls_model *model) {
    ls_context_options options = context_settings(&o->engine);
    options.sequences = o->engine.sequences ? o->engine.sequences : runs_on_cpu(model) ? CPU_SEQUENCES : GPU_SEQUENCES;
    ls_context *context = open_context(model, &options);
    if (!context) return false;
    char name[MODEL_NAME_BYTES];
    name_model(name, o->engine.model);
    const model_settings settings = {.name = name,
                                     .tokenizer = tokenizer,
                                     .about = ls_model_describe(model),
                                     .capacity = ls_context_capacity(context),
                                     .speculates = !o->reply.no_speculation,
                                     .no_thinking = o->reply.no_thinking,
                                     .fingerprint = ls_model_describe(model)->fingerprint};
    metrics unread = {0};
    ls_error err;
    b->file = batch_file_of(&settings, worker_start(context, tokenizer, &unread, &err), o->seed);
    b->most_weight = READ_AHEAD * larger(options.sequences, CPU_SEQUENCES);
    const bool ok = b->file.worker ? run_lines(b) : fail("%s", err.message);
    while (b->first) drop_first(b);
    worker_stop(b->file.worker);
    batch_file_release(&b->file);
    ls_context_close(context);
    return ok;
}

static bool batch(char **arguments) {
    batch_options o = {.engine.fingerprints = true};
    parse(&o, arguments);
    batch_run b = {0};
    ls_tokenizer *tokenizer = NULL;
    ls_model *model = NULL;
    const bool ok = lines_open(&b.requests, &o.input) && (tokenizer = open_chat_tokenizer(&o.engine, &o.reply)) &&
                    open_results(&b, o.out) && (model = open_model(&o.engine)) && check_fits(&o.engine, model, "", 0) &&
                    run_model(&b, &o, tokenizer, model);
    ls_model_close(model);
    ls_tokenizer_close(tokenizer);
    if (b.results && b.results != stdout) fclose(b.results);
    lines_close(&b.requests);
    return ok;
}

const command batch_command = {
    .name = "batch",
    .synopsis = "MODEL -f FILE [options]",
    .summary = "Answer a file of requests in OpenAI's batch format",
    .details = "Each line has a custom_id, a url and a body, and gets what 'lockstep serve' would answer, in order.\n"
               "A bad line gets an error, and the rest go on. After a kill, the same command goes on where it was.\n",
    .model = MODEL_REQUIRED,
    .run = batch,
};
