#include "cli/engine.h"

#include "cli/report.h"
#include "hub/hub.h"
#include "hub/name.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

ls_model_options load_settings(const engine_options *options) {
    ls_model_options settings;
    ls_model_options_init(&settings);
    settings.device = options->device;
    settings.quant = options->quant;
    settings.threads = options->threads;
    settings.gpu_memory = options->gpu_memory;
    settings.context_length = options->context;
    settings.batch = options->batch;
    settings.sequences = options->sequences;
    settings.flags = options->fingerprints ? LS_MODEL_FINGERPRINT : 0;
    return settings;
}

static ls_model *load(const engine_options *options) {
    char *path = fetch_model(options);
    if (!path) return NULL;
    const ls_model_options settings = load_settings(options);
    ls_model *model;
    ls_error err;
    if (ls_model_open(path, &settings, &model, &err) != LS_OK) note("%s", err.message);
    free(path);
    return model;
}

bool check_device(const char *names) {
    for (size_t length;; names += length + 1) {
        char *name = strndup(names, length = strcspn(names, ","));
        if (!name) return fail(NO_MEMORY);
        ls_device *device;
        ls_error err;
        const bool usable = ls_device_open(name, 1, &device, &err) == LS_OK || fail("%s", err.message);
        ls_device_close(device);
        free(name);
        if (!usable || !names[length]) return usable;
    }
}

static char *fetch(const engine_options *options, hub_need need) {
    if (!hub_is_name(options->model)) {
        char *path = strdup(options->model);
        if (!path) note(NO_MEMORY);
        return path;
    }
    if (options->device && !check_device(options->device)) return NULL; /* before a long download */
    ls_error err;
    char *path = hub_resolve(options->model, need, &err);
    if (!path) note("%s", err.message);
    return path;
}

char *fetch_model(const engine_options *options) { return fetch(options, HUB_EVERYTHING); }

static ls_tokenizer *load_tokenizer(const engine_options *options, hub_need need) {
    char *path = fetch(options, need);
    ls_tokenizer *tokenizer = NULL;
    ls_error err;
    if (path && ls_tokenizer_open(path, &tokenizer, &err) != LS_OK) note("%s", err.message);
    free(path);
    return tokenizer;
}

/* Fetched apart from the weights, it could be another commit's. */
ls_tokenizer *open_tokenizer(const engine_options *options) { return load_tokenizer(options, HUB_EVERYTHING); }

ls_tokenizer *open_tokenizer_alone(const engine_options *options) { return load_tokenizer(options, HUB_TOKENIZER); }

/* `formats` is a list such as "q4_0, bf16". */
static bool has_format(const char *formats, const char *name) {
    const char *found = strstr(formats, name);
    return found && (found == formats || found[-1] == ' ');
}

void note_unconverted(const engine_options *options, const ls_model *model) {
    const char *formats = ls_model_describe(model)->formats;
    if (options->quant && !has_format(formats, options->quant))
        note("--quant %s converts only float weights; these stay %s", options->quant, formats);
}

ls_model *open_model(const engine_options *options) {
    ls_model *model = load(options);
    if (model) note_unconverted(options, model);
    if (model && ls_model_describe(model)->split) note("%s", ls_model_describe(model)->split);
    return model;
}

ls_model *open_reference(const engine_options *options, const char *model) {
    engine_options as_f32 = *options;
    as_f32.model = model;
    as_f32.quant = "f32";
    return load(&as_f32);
}

ls_context_options context_settings(const engine_options *options) {
    ls_context_options settings;
    ls_context_options_init(&settings);
    settings.context_length = options->context;
    settings.threads = options->threads;
    settings.batch = options->batch;
    return settings;
}

size_t batch_size(const engine_options *options, const ls_model *model) {
    return options->batch ? options->batch : ls_model_describe(model)->batch;
}

void name_model(char name[MODEL_NAME_BYTES], const char *model) {
    size_t end = strlen(model);
    while (end > 1 && model[end - 1] == '/') end--;
    size_t start = hub_is_name(model) ? 0 : end;
    while (start && model[start - 1] != '/') start--;
    snprintf(name, MODEL_NAME_BYTES, "%.*s", (int)(end - start), model + start);
}

bool is_cpu(const char *device) { return strncmp(device, "cpu", strlen("cpu")) == 0; }

bool runs_on_cpu(const ls_model *model) { return is_cpu(ls_model_describe(model)->device); }

size_t logit_rows(const ls_model *model) {
    enum { MOST_BYTES = 32 << 20 };
    return larger(MOST_BYTES / (ls_model_describe(model)->vocabulary * sizeof(float)), 1);
}

ls_context *open_context(const ls_model *model, const ls_context_options *settings) {
    ls_context *context;
    ls_error err;
    if (ls_context_open(model, settings, &context, &err) != LS_OK) note("%s", err.message);
    return context;
}

bool check_fits(const engine_options *options, const ls_model *model, const char *what, size_t count) {
    if (options->context && count > options->context)
        return fail("%s has %zu tokens but the context holds %" PRIu64 "; shorten it or raise --context", what, count,
                    options->context);
    if (!model) return true;
    const uint32_t limit = ls_model_describe(model)->context_length;
    if (options->context > limit)
        return fail("--context %" PRIu64 " is more than this model's limit of %" PRIu32 " tokens; lower it",
                    options->context, limit);
    if (count > limit)
        return fail("%s has %zu tokens but this model's context holds %" PRIu32 "; shorten it", what, count, limit);
    return true;
}

ls_feed feed_of(size_t sequence, const int32_t *tokens, size_t count) {
    ls_feed feed;
    ls_feed_init(&feed);
    feed.sequence = sequence;
    feed.tokens = tokens;
    feed.count = count;
    return feed;
}

bool run_feeds(ls_context *context, const ls_feed *feeds, size_t count) {
    ls_error err;
    return ls_context_feed(context, feeds, count, &err) == LS_OK || fail("%s", err.message);
}

/* Knuth's MMIX generator, whose high bits are the good ones. The digests in pinned.c depend on it. */
int32_t *seeded_tokens(size_t count, uint32_t vocabulary) {
    int32_t *tokens = allocate(count, sizeof *tokens);
    uint64_t state = 1;
    for (size_t i = 0; tokens && i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        tokens[i] = (int32_t)((state >> 32) * vocabulary >> 32);
    }
    return tokens;
}

ls_device_info *list_devices(size_t *count) {
    *count = ls_device_list(NULL, 0);
    ls_device_info *devices = allocate(*count, sizeof *devices);
    if (devices) *count = smaller(*count, ls_device_list(devices, *count));
    return devices;
}
