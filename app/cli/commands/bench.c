#include "cli/bench_kernels.h"
#include "cli/encoding.h"
#include "cli/engine.h"
#include "cli/options.h"
#include "cli/report.h"
#include "cli/timing.h"
#include "clock.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SEQUENCES = 1024 };

enum { CPU_WARM_UP = 8 };

typedef struct {
    engine_options engine;
    uint64_t prefill, decode, depth, sequences, repeat;
    bool json;
} bench_options;

typedef struct {
    size_t depth, sequences;
    ls_context *context;
    int32_t *tokens; /* sequence s reads them from index s on, so that no two are alike */
    ls_sampling greedy;
    ls_feed feeds[MAX_SEQUENCES];
    int32_t current[MAX_SEQUENCES], sampled[MAX_SEQUENCES];
    size_t warm_up; /* tokens that the first round decodes */
    double waking_seconds;
} workload;

/* Tokens a second, over all sequences. */
typedef struct {
    double median, min, max;
} speed;

/* ---- Measuring ---- */

/* Appends `count` tokens to each sequence, from `tokens + s` for sequence s, and samples the ones that follow. */
static bool step(workload *w, const int32_t *tokens, size_t count) {
    for (size_t s = 0; s < w->sequences; s++) {
        w->feeds[s] = feed_of(s, tokens + s, count);
        w->feeds[s].sampling = &w->greedy;
        w->feeds[s].next_token = &w->sampled[s];
    }
    return run_feeds(w->context, w->feeds, w->sequences);
}

static bool prefill(workload *w, size_t count) { return step(w, w->tokens + w->depth, count); }

static bool decode(workload *w, size_t count) {
    const int32_t *next = w->tokens + w->depth;
    for (size_t i = 0; i < count; i++, next = w->current) {
        if (!step(w, next, 1)) return false;
        for (size_t s = 0; s < w->sequences; s++) w->current[s] = w->sampled[s];
    }
    return true;
}

/* Going back may make the next feed run earlier tokens again, so that feed is not one that is timed. */
static bool return_to_depth(workload *w) {
    for (size_t s = 0; s < w->sequences; s++) ls_context_truncate(w->context, s, w->depth ? w->depth - 1 : 0);
    return !w->depth || decode(w, 1);
}

static bool measure(workload *w, bool (*phase)(workload *, size_t), size_t count, size_t repeat, speed *result) {
    if (count == 0) return true;
    /* The first round also grows the cache. */
    const size_t warm_up = phase == decode ? smaller(count, w->warm_up) : count;
    double awake = 0;
    do {
        if (!return_to_depth(w) || !phase(w, warm_up)) return false;
        if (awake == 0) awake = seconds_now() + w->waking_seconds;
    } while (seconds_now() < awake);

    double rates[MAX_REPEAT];
    for (size_t round = 0; round < repeat; round++) {
        if (!return_to_depth(w)) return false;
        const double start = seconds_now();
        if (!phase(w, count)) return false;
        rates[round] = (double)(count * w->sequences) / (seconds_now() - start);
    }
    const double middle = sort_for_median(rates, repeat);
    *result = (speed){middle, rates[0], rates[repeat - 1]};
    return true;
}

static size_t longest_sequence(const bench_options *o) { return o->depth + larger(o->prefill, o->decode); }

static bool measure_both(const bench_options *o, const ls_model *model, speed *prefill_speed, speed *decode_speed) {
    ls_context_options settings = context_settings(&o->engine);
    settings.sequences = o->sequences;
    /* A GPU records a graph for each length of step, but a CPU is warm after a few tokens. */
    workload w = {.warm_up = runs_on_cpu(model) ? CPU_WARM_UP : SIZE_MAX,
                  .waking_seconds = waking_seconds(ls_model_describe(model)->device),
                  .depth = o->depth,
                  .sequences = o->sequences,
                  .context = open_context(model, &settings)};
    ls_sampling_init(&w.greedy);
    if (w.context) w.tokens = seeded_tokens(longest_sequence(o) + o->sequences, ls_model_describe(model)->vocabulary);
    const bool ok = w.tokens && (w.depth == 0 || step(&w, w.tokens, w.depth)) &&
                    measure(&w, prefill, o->prefill, o->repeat, prefill_speed) &&
                    measure(&w, decode, o->decode, o->repeat, decode_speed);
    free(w.tokens);
    ls_context_close(w.context);
    return ok;
}

/* ---- Reporting ---- */

typedef struct {
    const ls_model_info *about;
    uint64_t threads, batch;
    speed prefill, decode;
    double prefill_gop_s, decode_gb_s;
} results;

/* A path can hold any bytes, but JSON cannot. */
static void json_text(const char *key, const char *value) {
    printf("  \"%s\": \"", key);
    for (const unsigned char *c = (const unsigned char *)value; *c;) {
        const int length = character_length(c);
        if (length == 0 || *c < ' ' || *c == '"' || *c == '\\')
            printf("\\u%04x", length ? *c : 0xFFFD);
        else
            fwrite(c, 1, (size_t)length, stdout);
        c += length ? length : 1;
    }
    puts("\",");
}

static void json_whole(const char *key, uint64_t value) { printf("  \"%s\": %" PRIu64 ",\n", key, value); }

/* A half that was skipped has rates of 0, which are given as null. */
static void json_rate(const char *key, double value, const char *comma) {
    if (value > 0)
        printf("  \"%s\": %.6g%s\n", key, value, comma);
    else
        printf("  \"%s\": null%s\n", key, comma);
}

static void print_json(const bench_options *o, const results *r) {
    puts("{");
    json_text("model", o->engine.model);
    json_text("formats", r->about->formats);
    json_text("device", r->about->device);
    json_whole("threads", r->threads);
    json_whole("batch", r->batch);
    json_whole("prefill_tokens", o->prefill);
    json_whole("decode_tokens", o->decode);
    json_whole("depth", o->depth);
    json_whole("sequences", o->sequences);
    json_whole("repeat", o->repeat);
    json_whole("layer_parameters", r->about->layer_parameters);
    json_whole("bytes_per_token", r->about->bytes_per_token);
    json_rate("prefill_tok_s", r->prefill.median, ",");
    json_rate("prefill_tok_s_min", r->prefill.min, ",");
    json_rate("prefill_tok_s_max", r->prefill.max, ",");
    json_rate("prefill_gop_s", r->prefill_gop_s, ",");
    json_rate("decode_tok_s", r->decode.median, ",");
    json_rate("decode_tok_s_min", r->decode.min, ",");
    json_rate("decode_tok_s_max", r->decode.max, ",");
    json_rate("decode_gb_s", r->decode_gb_s, "");
    puts("}");
}

static void print_row(const char *name, uint64_t tokens, const speed *s, double work, const char *unit) {
    if (tokens == 0) return;
    printf("%-7s %5" PRIu64 " tokens %10.1f tok/s (%.1f to %.1f), %.1f %s\n", name, tokens, s->median, s->min, s->max,
           work, unit);
}

static void print_table(const bench_options *o, const results *r) {
    printf("%s (%s) on %s: threads %" PRIu64 ", batch %" PRIu64 ", depth %" PRIu64 ", sequences %" PRIu64
           "; median of %" PRIu64 "\n",
           r->about->architecture, r->about->formats, r->about->device, r->threads, r->batch, o->depth, o->sequences,
           o->repeat);
    print_row("prefill", o->prefill, &r->prefill, r->prefill_gop_s, "Gop/s");
    print_row("decode", o->decode, &r->decode, r->decode_gb_s, "GB/s");
}

static bool measure_and_print(const bench_options *o, const ls_model *model) {
    results r = {.about = ls_model_describe(model),
                 .threads = o->engine.threads ? o->engine.threads : ls_default_threads(),
                 .batch = batch_size(&o->engine, model)};
    if (!measure_both(o, model, &r.prefill, &r.decode)) return false;
    r.prefill_gop_s = 2e-9 * (double)r.about->layer_parameters * r.prefill.median;
    /* One step reads the weights once for all the sequences. */
    r.decode_gb_s = 1e-9 * (double)r.about->bytes_per_token * r.decode.median / (double)o->sequences;
    (o->json ? print_json : print_table)(o, &r);
    return true;
}

static bool bench(char **arguments) {
    bench_options o = {.prefill = 512, .decode = 128, .sequences = 1, .repeat = 5};
    kernel_bench kernels = {0};
    bool time_kernels = false;
    const option options[] = {
        {"--prefill", "-p", "N", "prompt tokens; 0 skips this half", .whole = &o.prefill, .max = MAX_TOKENS},
        {"--decode", "-n", "N", "tokens to decode; 0 skips this half", .whole = &o.decode, .max = MAX_TOKENS},
        {"--depth", NULL, "D", "tokens in the cache before each half", .whole = &o.depth, .max = MAX_TOKENS},
        {"--sequences", NULL, "S", "sequences run together; speeds are their total", .whole = &o.sequences, .min = 1,
         .max = MAX_SEQUENCES},
        {"--repeat", NULL, "R", "timed rounds, after one to warm up", .whole = &o.repeat, .min = 1, .max = MAX_REPEAT},
        {"--json", NULL, NULL, "print one JSON object", .flag = &o.json},
        {"--kernels", NULL, NULL, "time each kernel beside a plain copy, in place of a MODEL", .flag = &time_kernels},
        {"--only", NULL, "NAME", "with --kernels: just this kernel; may be repeated", .list = &kernels.only},
        {"--type", NULL, "TYPE", "with --kernels: the floats' type (default: bf16)", .text = &kernels.type,
         .choices = "f32|f16|bf16"},
        {"--columns", NULL, "N", "with --kernels: the one width for softmax and the norms", .whole = &kernels.columns,
         .min = 1, .max = MAX_TOKENS},
        {"--elements", NULL, "N", "with --kernels: an operand's size (default: 2^28 on a GPU, 2^26 on a CPU)",
         .whole = &kernels.elements, .min = 1 << 16, .max = 1ULL << 34},
        ENGINE_OPTIONS(o.engine),
        END_OF_OPTIONS,
    };
    o.engine.model = parse_arguments(&bench_command, options, arguments);
    if (time_kernels == (o.engine.model != NULL))
        usage_error(&bench_command, "bench needs a MODEL or --kernels, but not both");
    if (time_kernels) return bench_kernels(&kernels, &o.engine, o.repeat, o.json);
    if (kernels.only.count || kernels.columns || kernels.elements || kernels.type)
        usage_error(&bench_command, "--only, --type, --columns and --elements need --kernels");
    if (o.prefill == 0 && o.decode == 0) usage_error(&bench_command, "-p 0 with -n 0 leaves nothing to time");

    o.engine.sequences = o.sequences;
    const char *what = "the sequence to time (--depth, then -p or -n)";
    ls_model *model = check_fits(&o.engine, NULL, what, longest_sequence(&o)) ? open_model(&o.engine) : NULL;
    const bool ok = model && check_fits(&o.engine, model, what, longest_sequence(&o)) && measure_and_print(&o, model);
    ls_model_close(model);
    return ok;
}

const command bench_command = {
    .name = "bench",
    .synopsis = "(MODEL | --kernels) [options]",
    .summary = "Time prefill and decode, or the kernels",
    .details = "Prefill feeds seeded random ids and samples the next token. Decode takes the most likely token,\n"
               "one at a time, and starts each step once the last is known. Prints the median and the range.\n",
    .model = MODEL_OPTIONAL,
    .run = bench,
};
