#include "cli/engine.h"
#include "cli/input.h"
#include "cli/npy.h"
#include "cli/options.h"
#include "cli/report.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n\v\f"

enum { MAX_QUOTED = 24 };

typedef struct {
    int32_t *values;
    size_t count;
} id_list;

static const char *skip_spaces(const char *text) {
    while (isspace((unsigned char)*text)) text++;
    return text;
}

/* `text` is terminated, and `ids` has room. Returns NULL, or the place where an id was expected but is not. One pass
 * with no calls, so that an input that is far too long is refused soon after it is read. */
static const char *parse_ids(const char *text, size_t length, id_list *ids) {
    for (const char *item = skip_spaces(text);;) {
        const char *end = item;
        uint64_t id = 0;
        for (; *end >= '0' && *end <= '9' && id <= INT32_MAX; end++) id = 10 * id + (uint64_t)(*end - '0');
        const char *next = skip_spaces(end);
        if (end == item || id > INT32_MAX || (next == end && *next && *next != ',')) return item;
        ids->values[ids->count++] = (int32_t)id;
        if (next == text + length) return NULL;
        item = *next == ',' ? skip_spaces(next + 1) : next;
    }
}

static bool read_ids(const input_options *input, id_list *ids) {
    size_t length;
    char *text = read_input(input, &length);
    if (text) ids->values = allocate(length / 2 + 1, sizeof *ids->values);
    const char *bad = ids->values ? parse_ids(text, length, ids) : NULL;
    char found[MAX_QUOTED + 1];
    if (bad) snprintf(found, sizeof found, "%.*s", (int)smaller(strcspn(bad, "," SPACES), MAX_QUOTED), bad);
    free(text);
    if (!bad) return ids->values != NULL;
    if (input->text)
        usage_error(&logits_command, "--ids takes ids such as 1,2,3, but item %zu is '%s'", ids->count + 1, found);
    return fail("%s: item %zu, '%s', is not a token id; give whole numbers separated by commas or white space",
                input_file_name(input), ids->count + 1, found);
}

static bool check_ids(const id_list *ids, uint32_t vocabulary) {
    for (size_t i = 0; i < ids->count; i++)
        if ((uint32_t)ids->values[i] >= vocabulary)
            return fail("token id %" PRId32 " is outside this model's vocabulary; use ids from 0 to %" PRIu32,
                        ids->values[i], vocabulary - 1);
    return true;
}

/* Holds one batch of logits at a time. `out` may be NULL. */
static bool digest_logits(const ls_model *model, const ls_context_options *settings, const id_list *ids,
                          output_file *out, uint64_t *digest) {
    const size_t vocabulary = ls_model_describe(model)->vocabulary;
    ls_context *context = open_context(model, settings);
    float *logits = context ? allocate(smaller(settings->batch, ids->count), vocabulary * sizeof *logits) : NULL;
    bool ok = logits && (!out || write_npy_header(out, ids->count, vocabulary));
    for (size_t done = 0; ok && done < ids->count; done += settings->batch) {
        ls_feed feed = feed_of(0, ids->values + done, smaller(settings->batch, ids->count - done));
        feed.logits = logits;
        feed.logit_rows = feed.count;
        const size_t values = feed.count * vocabulary;
        ok = run_feeds(context, &feed, 1) && (!out || output_file_write(out, logits, values * sizeof *logits));
        *digest = ls_digest(*digest, logits, values);
    }
    free(logits);
    ls_context_close(context);
    return ok && (!out || output_file_commit(out));
}

static bool print_digest(const engine_options *engine, const id_list *ids, output_file *out) {
    ls_model *model = open_model(engine);
    ls_context_options settings = context_settings(engine);
    if (model && !engine->batch) settings.batch = smaller(batch_size(engine, model), logit_rows(model));
    uint64_t digest = 0;
    const bool ok = model && check_fits(engine, model, "the input", ids->count) &&
                    check_ids(ids, ls_model_describe(model)->vocabulary) &&
                    digest_logits(model, &settings, ids, out, &digest);
    if (ok) printf("%016" PRIx64 "\n", digest);
    ls_model_close(model);
    return ok;
}

static bool logits(char **arguments) {
    engine_options engine = {0};
    input_options input = {0};
    output_file out = {.signature = NPY_SIGNATURE};
    const option options[] = {
        {"--ids", NULL, "LIST", "token ids, separated by commas or white space", .text = &input.text},
        FILE_OPTION(input),
        {"--out", NULL, "F.npy", "also save the logits, as f32 [positions, vocabulary]", .text = &out.name},
        {"--force", NULL, NULL, "let --out replace a file that is not a NumPy array", .flag = &out.force},
        CONTEXT_OPTION(engine),
        BATCH_OPTION(engine, "tokens in a forward pass (default: 512, or fewer with a large vocabulary)"),
        MODEL_OPTIONS(engine),
        END_OF_OPTIONS,
    };
    engine.model = parse_arguments(&logits_command, options, arguments);
    require_one_input(&logits_command, &input, "--ids");

    id_list ids = {0};
    const bool ok = read_ids(&input, &ids) && check_fits(&engine, NULL, "the input", ids.count) &&
                    (!out.name || output_file_open(&out)) && print_digest(&engine, &ids, out.name ? &out : NULL);
    output_file_close(&out);
    free(ids.values);
    return ok;
}

const command logits_command = {
    .name = "logits",
    .synopsis = "MODEL (--ids 1,2,3 | -f FILE) [options]",
    .summary = "Print a digest of the logits for some token ids",
    .details = "The digest covers every position, and is the same for every device, thread count and batch size.\n"
               "No tokenizer is needed, and no BOS token is added.\n",
    .model = MODEL_REQUIRED,
    .run = logits,
};
