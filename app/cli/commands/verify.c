#include "cli/options.h"
#include "cli/pinned.h"
#include "cli/report.h"
#include "cli/trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define REFERENCE_DEVICE "cpu:portable"
#define TIMED_MODEL "shape:qwen3-0.6b:q4_0"
#define LENGTH(array) (sizeof(array) / sizeof *(array))

enum { LONGEST_DEFAULT = 600, SHORTEST_DEFAULT = 16, SHARED_BATCH = 24 };
enum { TIMED_PREFILL = 256, TIMED_DECODE = 32 };

/* In multiply-adds for one run, of which the reference device does 0.5 to 3 billion a second on each core. */
static const uint64_t default_work = 10000000000; /* sets the default length */
static const uint64_t small_work = 4000000000;    /* up to here, every thread count meets every batch size */

static const uint64_t thread_counts[] = {1, 2, 3, 16};
static const uint64_t batch_sizes[] = {512, 7, 1};

/* What this version can run on, where the hardware is present. */
#ifdef __x86_64__
static const char *const device_kinds[] = {"cpu:avx2", "cpu:avxvnni", "cpu:avx512bw", "cpu:avx512", "cuda", "vulkan"};
#else
static const char *const device_kinds[] = {"cpu:neondot", "cpu:i8mm", "cuda", "vulkan"};
#endif

typedef struct {
    trial given;  /* what the user fixed; the rest is 0 */
    bool reports; /* in place of a row for each run */
    ls_device_info *devices;
    size_t device_count; /* the reference device comes first */
    size_t unusable;     /* devices that a report had to leave out */

    /* The model being checked. */
    const pinned_model *pinned; /* NULL for the user's own */
    bool thorough;
    trial reference;
    uint64_t reference_digest;

    /* What was found. */
    size_t runs, odd_runs;
    trial odd, odd_reference;      /* the first run that differed from its reference */
    const pinned_model *unmatched; /* the first model whose reference missed its pinned digest */
    uint64_t unmatched_digest;
} verifier;

/* ---- Devices ---- */

static bool is_list(const char *device) { return device && strchr(device, ','); }

static bool is_software(const ls_device_info *d) { return strstr(d->description, "software (slow)"); }

static void print_line(const char *before, const char *text, size_t length) {
    fputs(before, stdout);
    write_escaped(stdout, text, length, "");
    putchar('\n');
}

static void print_machine(void) {
    struct utsname system = {0};
    (void)uname(&system);
    printf("lockstep %s (numerics %" PRIu32 ") on %s %s %s, with %" PRIu32 " threads\n", ls_version(),
           ls_numerics_version(), system.sysname, system.release, system.machine, ls_default_threads());
}

/* Returns whether the device can be used. */
static bool print_details(const char *name) {
    char text[2048];
    ls_error err;
    const bool usable = ls_device_report(name, text, sizeof text, &err) == LS_OK;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1)
        print_line("  ", line, (size_t)(end - line));
    if (!usable) print_line("  ", err.message, strlen(err.message));
    return usable;
}

/* Names the hardware and its driver, for whoever reads of a difference. Returns whether to check the device. */
static bool introduce(verifier *v, const ls_device_info *d) {
    if (is_software(d) && !v->given.engine.device) {
        printf("not checked: %s is a software device, which takes minutes; name it with --device\n", d->name);
        return false;
    }
    if (v->reports || !is_cpu(d->name)) {
        printf("%s", d->name);
        print_line(" is ", d->description, strlen(d->description));
    }
    const bool usable = !v->reports || print_details(d->name);
    v->unusable += !usable;
    return usable;
}

/* The first of a list stands for it. */
static bool is_named(const ls_device_info *d, const char *name) {
    const size_t length = strcspn(name, ",");
    return strncmp(d->name, name, length) == 0 && (!d->name[length] || d->name[length] == ':');
}

static void print_absent(const verifier *v, size_t present) {
    for (const char *const *kind = device_kinds; kind < device_kinds + LENGTH(device_kinds); kind++) {
        bool found = false;
        for (size_t i = 0; i < present; i++) found |= is_named(&v->devices[i], *kind);
        if (!found) printf("not checked: no %s device is present\n", *kind);
        if (!found && v->reports && !is_cpu(*kind)) (void)print_details(*kind);
    }
}

static bool choose_devices(verifier *v) {
    const char *only = v->given.engine.device;
    size_t present, first = 1; /* past the alias "cpu", whose place the reference takes */
    v->devices = list_devices(&present);
    if (!v->devices) return false;
    while (only && first < present && !is_named(&v->devices[first], only)) first++;
    if (only && (first == present || !v->reports || is_list(only)) && !check_device(only)) return false;
    if (v->reports) print_machine();
    if (only)
        puts("not checked: the devices that --device leaves out");
    else
        print_absent(v, present);
    snprintf(v->devices[0].name, sizeof v->devices[0].name, REFERENCE_DEVICE);
    v->device_count = 1;
    for (size_t i = first; i < (only ? smaller(first + 1, present) : present); i++)
        if (strcmp(v->devices[i].name, REFERENCE_DEVICE) != 0 && introduce(v, &v->devices[i]))
            v->devices[v->device_count++] = v->devices[i];
    return flush_stdout();
}

/* ---- Runs ---- */

/* `remark` is for a run that went wrong. A report has only those. */
static bool print_run(verifier *v, const trial *t, const ls_model *model, const trial_result *result,
                      const char *remark) {
    v->runs++;
    if (v->reports && !*remark && result->finite) return true;
    printf("  %-13s", ls_model_describe(model)->device);
    if (is_cpu(t->engine.device))
        printf(" threads %-4" PRIu64, t->engine.threads);
    else
        printf(" %12s", "");
    printf(" batch %-4" PRIu64 " %-6s  %016" PRIx64 "%s%s\n", t->engine.batch, t->shared ? "shared" : "",
           result->digest, result->finite ? "" : "  NOT FINITE", remark);
    return flush_stdout();
}

/* The user's --threads and --batch take the place of those asked for here. */
static trial trial_on(const verifier *v, const char *device, uint64_t threads, uint64_t batch) {
    trial t = v->reference;
    t.engine.device = device;
    t.engine.threads = v->given.engine.threads ? v->given.engine.threads : threads;
    t.engine.batch = v->given.engine.batch ? v->given.engine.batch : batch;
    return t;
}

static bool compare(verifier *v, const trial *t, const ls_model *model) {
    trial_result result;
    if (!run_trial(t, model, &result)) return false;
    const bool differs = result.digest != v->reference_digest;
    if (differs && v->odd_runs++ == 0) {
        v->odd = *t;
        v->odd_reference = v->reference;
    }
    return print_run(v, t, model, &result, differs ? "  DIFFERS" : "");
}

static bool repeats_reference(const verifier *v, const trial *t) {
    const engine_options *a = &t->engine, *b = &v->reference.engine;
    return strcmp(a->device, b->device) == 0 && a->threads == b->threads && a->batch == b->batch;
}

static bool check_on_device(verifier *v, const char *device, const ls_model *model) {
    const size_t counts = is_cpu(device) && !v->given.engine.threads ? LENGTH(thread_counts) : 1;
    const size_t sizes = v->given.engine.batch ? 1 : LENGTH(batch_sizes);
    const size_t runs = v->thorough ? counts * sizes : larger(counts, sizes);
    for (size_t i = 0; i < runs; i++) {
        const size_t count = v->thorough ? i / sizes : i % counts;
        const trial t = trial_on(v, device, thread_counts[count], batch_sizes[i % sizes]);
        if (!repeats_reference(v, &t) && !compare(v, &t, model)) return false;
    }
    trial t = trial_on(v, device, ls_default_threads(), SHARED_BATCH);
    t.shared = true;
    return t.engine.batch < MIN_SHARED_BATCH || compare(v, &t, model);
}

static size_t choose_length(const verifier *v, const ls_model_info *about) {
    if (v->given.tokens) return v->given.tokens;
    if (v->pinned) return v->pinned->tokens;
    const size_t affordable = larger(SHORTEST_DEFAULT, smaller(default_work / about->parameters, LONGEST_DEFAULT));
    const size_t room = v->given.engine.context ? v->given.engine.context : about->context_length;
    return larger(TRIAL_SAMPLES, smaller(affordable, room));
}

static bool run_reference(verifier *v, const ls_model *model, const char *name) {
    const ls_model_info *about = ls_model_describe(model);
    const size_t tokens = v->reference.tokens = choose_length(v, about);
    if (!check_fits(&v->reference.engine, model, "the sequence to verify", tokens)) return false;
    v->thorough = !v->pinned && about->parameters <= small_work / tokens;
    write_escaped(stdout, name, strlen(name), "");
    printf(": %zu tokens\n", tokens);

    trial_result result;
    if (!flush_stdout() || !run_trial(&v->reference, model, &result)) return false;
    char remark[32] = "";
    v->reference_digest = result.digest;
    if (v->pinned && result.digest != v->pinned->digest) {
        snprintf(remark, sizeof remark, "  WANTED %016" PRIx64, v->pinned->digest);
        if (!v->unmatched) {
            v->unmatched = v->pinned;
            v->unmatched_digest = result.digest;
        }
    }
    if (!print_run(v, &v->reference, model, &result, remark)) return false;
    return result.finite ||
           fail("%s gives logits that are not finite; its weights may be damaged, so fetch it again", name);
}

/* It is slow, so it runs more than once only if that is cheap and wanted, or if there is nothing else to compare. */
static bool checks_reference_device(const verifier *v) {
    return v->device_count == 1 || (v->thorough && !v->given.engine.device);
}

/* Only one copy of the weights is open at a time. */
static bool check_model(verifier *v, const char *path, const char *name) {
    v->reference = v->given;
    v->reference.engine.model = path;
    v->reference = trial_on(v, REFERENCE_DEVICE, ls_default_threads(), batch_sizes[0]);
    bool ok = true;
    for (size_t i = 0; ok && i < v->device_count; i++) {
        engine_options engine = v->reference.engine;
        engine.device = i && is_list(v->given.engine.device) ? v->given.engine.device : v->devices[i].name;
        ls_model *model = open_model(&engine);
        ok = model && (i > 0 || run_reference(v, model, name));
        if (ok && (i > 0 || checks_reference_device(v))) ok = check_on_device(v, engine.device, model);
        ls_model_close(model);
    }
    return ok;
}

static bool check_pinned_models(verifier *v) {
    if (ls_numerics_version() != pinned_numerics_version)
        return fail("the built-in digests are for numerics version %" PRIu32 " but the library has %" PRIu32
                    "; build the program and the library from the same source",
                    pinned_numerics_version, ls_numerics_version());
    for (v->pinned = pinned_models; v->pinned->model; v->pinned++)
        if (!check_model(v, v->pinned->model, v->pinned->model)) return false;
    return true;
}

/* With `bench`: the best of the CPU's devices, and each GPU. One that cannot be timed says why, and spoils nothing
 * else. */
static void print_timings(const verifier *v, const char *path) {
    const engine_options *given = &v->given.engine;
    const size_t tokens = path ? smaller(v->reference.tokens, TIMED_PREFILL) : TIMED_PREFILL;
    char prefill[24], decode[24], threads[24];
    snprintf(prefill, sizeof prefill, "%zu", tokens);
    snprintf(decode, sizeof decode, "%zu", smaller(tokens, TIMED_DECODE));
    snprintf(threads, sizeof threads, "%" PRIu64, given->threads ? given->threads : ls_default_threads());
    for (size_t i = 1; i < v->device_count; i++) {
        ls_device_info *d = &v->devices[i];
        if ((i > 1 && is_cpu(d->name)) || (is_software(d) && !path)) continue;
        const char *words[] = {path ? path : TIMED_MODEL,
                               "--device",
                               d->name,
                               "-p",
                               prefill,
                               "-n",
                               decode,
                               "-t",
                               threads,
                               "--repeat",
                               "3",
                               given->quant ? "--quant" : NULL,
                               given->quant,
                               NULL};
        (void)bench_command.run((char **)words);
    }
}

/* ---- The verdict ---- */

static bool fail_for_odd_run(const verifier *v) {
    char place[160];
    if (!explain_difference(&v->odd_reference, &v->odd, place, sizeof place)) return false;
    const engine_options *odd = &v->odd.engine;
    if (v->reports) {
        printf("%s differs", odd->device);
        print_line(" ", place, strlen(place));
    }
    return fail("%zu of %zu runs differ: %s on %s (threads %" PRIu64 ", batch %" PRIu64
                "%s) parts from " REFERENCE_DEVICE " %s; use another --device, and report this output",
                v->odd_runs, v->runs, v->pinned ? odd->model : v->given.engine.model, odd->device, odd->threads,
                odd->batch, v->odd.shared ? ", shared" : "", place);
}

static bool give_verdict(const verifier *v) {
    if (v->given.engine.batch && v->given.engine.batch < MIN_SHARED_BATCH)
        printf("not checked: passes shared with other sequences, which need a --batch of %d\n", MIN_SHARED_BATCH);
    if (!flush_stdout()) return false;
    if (v->odd_runs > 0) return fail_for_odd_run(v);
    if (v->unmatched)
        return fail("%s gave %016" PRIx64 " but numerics version %" PRIu32 " wants %016" PRIx64
                    "; rebuild with the default compiler flags, and report this output if it persists",
                    v->unmatched->model, v->unmatched_digest, pinned_numerics_version, v->unmatched->digest);
    if (v->unusable) return fail("a device cannot be used, for the reason above; please report this output");
    if (v->pinned)
        printf("ok: all %zu runs match the digests of numerics version %" PRIu32 "\n", v->runs,
               pinned_numerics_version);
    else
        printf("ok: all %zu runs give %016" PRIx64 "\n", v->runs, v->reference_digest);
    return true;
}

static bool verify(char **arguments) {
    verifier v = {0};
    engine_options *engine = &v.given.engine;
    uint64_t tokens = 0;
    const option options[] = {
        {"--tokens", NULL, "N", "length of the sequence (default: 600, and fewer for big models)", .whole = &tokens,
         .min = TRIAL_SAMPLES, .max = MAX_TOKENS},
        {"--report", NULL, NULL, "for a bug report: add drivers, self-tests and timings; omit equal runs",
         .flag = &v.reports},
        DEVICE_OPTION(*engine, "check only this device or split (default: all but software ones)"),
        GPU_MEMORY_OPTION(*engine),
        THREADS_OPTION(*engine, "use only this thread count (default: 1, 2, 3 and 16)"),
        BATCH_OPTION(*engine, "use only this batch size (default: 1, 7 and 512)"),
        CONTEXT_OPTION(*engine),
        QUANT_OPTION(*engine),
        END_OF_OPTIONS,
    };
    engine->model = parse_arguments(&verify_command, options, arguments);
    v.given.tokens = tokens;
    if (!engine->model && (tokens || engine->quant))
        usage_error(&verify_command, "%s needs a MODEL, as the built-in digests are fixed",
                    tokens ? "--tokens" : "--quant");

    char *path = NULL;
    bool ok = check_fits(engine, NULL, "the sequence to verify", tokens) && choose_devices(&v);
    if (ok && engine->model) {
        path = fetch_model(engine);
        ok = path && check_model(&v, path, engine->model);
    } else if (ok) {
        ok = check_pinned_models(&v);
    }
    if (ok && v.reports) print_timings(&v, path);
    ok = ok && give_verdict(&v);
    free(path);
    free(v.devices);
    return ok;
}

const command verify_command = {
    .name = "verify",
    .synopsis = "[MODEL] [options]",
    .summary = "Check that every device, thread count and batch size gives the same bits",
    .details = "Prints a digest for each run. If two differ, names the first operation that does and exits with 1.\n"
               "Without MODEL, checks tiny built-in models against the digests pinned in the program.\n",
    .model = MODEL_OPTIONAL,
    .run = verify,
};
