#include "cli/engine.h"
#include "cli/options.h"
#include "cli/report.h"

#include <lockstep/embed.h>

#include <inttypes.h>
#include <stdlib.h>

enum { MIB = 1 << 20 };

static void print_text(const char *key, const char *value) { printf("%-18s %s\n", key, value); }
static void print_number(const char *key, uint64_t value) { printf("%-18s %" PRIu64 "\n", key, value); }

static void print_model(const ls_model_info *about) {
    print_text("architecture", about->architecture);
    print_text("formats", about->formats);
    print_text("device", about->device);
    print_number("parameters", about->parameters);
    print_number("layer_parameters", about->layer_parameters);
    print_number("layers", about->layers);
    print_number("width", about->width);
    print_number("ffn_width", about->ffn_width);
    print_number("heads", about->heads);
    print_number("kv_heads", about->kv_heads);
    print_number("head_size", about->head_size);
    print_number("vocabulary", about->vocabulary);
    print_number("context_length", about->context_length);
    print_number("bytes_per_token", about->bytes_per_token);
    print_number("cache_token_bytes", about->cache_token_bytes);
    if (about->state_bytes) print_number("state_bytes", about->state_bytes);
    if (about->experts) print_number("experts", about->experts);
    if (about->experts) print_number("chosen_experts", about->chosen_experts);
}

static void print_embedder(const ls_embedder_info *about) {
    if (!about) return;
    print_text("pooling", about->pooling);
    print_number("dimensions", about->dimensions);
    print_number("max_tokens", about->max_tokens);
    print_text("normalizes", about->normalizes ? "yes" : "no");
    if (*about->prompt_names) print_text("prompts", about->prompt_names);
}

static uint64_t bytes_of(const ls_model_share *share) {
    return share->weight_bytes + share->work_bytes + share->cache_bytes;
}

static void print_memory(const ls_model *model) {
    const ls_model_info *about = ls_model_describe(model);
    ls_model_share all = {0};
    const ls_model_share *share, *last = NULL;
    for (size_t i = 0; (share = ls_model_describe_share(model, i)); i++, last = share) {
        all.weight_bytes += share->weight_bytes;
        all.work_bytes += share->work_bytes;
        all.cache_bytes += share->cache_bytes;
    }
    print_number("weight_bytes", all.weight_bytes);
    print_number("work_bytes", all.work_bytes);
    print_number("cache_tokens", about->cache_tokens);
    print_number("cache_bytes", all.cache_bytes);
    print_number("memory_bytes", bytes_of(&all));
    if (about->split) print_text("split", about->split);
    if (about->split && last && is_cpu(last->device)) print_number("cpu_token_bytes", last->bytes_per_token);
}

static void print_verdict(const ls_model *model, const ls_error *no_tokenizer) {
    printf("%-18s ", "runs");
    const ls_model_share *share;
    for (size_t i = 0; (share = ls_model_describe_share(model, i)); i++) {
        if (bytes_of(share) <= share->room) continue;
        printf("no: it needs %" PRIu64 " MiB on %s, which has %" PRIu64 " MiB free\n",
               (bytes_of(share) + MIB - 1) / MIB, share->device, share->room / MIB);
        return;
    }
    if (no_tokenizer)
        printf("only on token ids: %s\n", no_tokenizer->message);
    else
        puts("yes");
}

static void note_unsupported(void *count, const char *message) {
    note("%s", message);
    ++*(size_t *)count;
}

static bool describe(const engine_options *engine, const char *path, bool loads) {
    ls_model_options settings = load_settings(engine);
    settings.flags = loads ? 0 : LS_MODEL_DESCRIBE_ONLY;
    ls_model *model;
    ls_error err, text_err;
    const ls_status status = ls_model_open(path, &settings, &model, &err);
    if (status != LS_OK && status != LS_ERR_UNSUPPORTED) return fail("%s", err.message);
    ls_tokenizer *tokenizer;
    const ls_status text_status = ls_tokenizer_open(path, &tokenizer, &text_err);
    ls_tokenizer_close(tokenizer);
    if (!model) {
        size_t count = 0;
        (void)ls_model_check(path, note_unsupported, &count, NULL);
        if (!count) note("%s", err.message);
        if (count && text_status == LS_ERR_UNSUPPORTED && strcmp(text_err.message, err.message) != 0)
            note("%s", text_err.message);
        return false;
    }
    note_unconverted(engine, model);
    print_model(ls_model_describe(model));
    print_embedder(ls_model_describe_embedder(model));
    print_memory(model);
    print_verdict(model, text_status == LS_OK ? NULL : &text_err);
    ls_model_close(model);
    return true;
}

static bool info(char **arguments) {
    engine_options engine = {0};
    bool loads = false;
    const option options[] = {
        {"--load", NULL, NULL, "also load the weights, which finds damaged ones", .flag = &loads},
        ENGINE_OPTIONS(engine),
        END_OF_OPTIONS,
    };
    engine.model = parse_arguments(&info_command, options, arguments);
    char *path = fetch_model(&engine);
    const bool ok = path && describe(&engine, path, loads);
    free(path);
    return ok;
}

const command info_command = {
    .name = "info",
    .synopsis = "MODEL [options]",
    .summary = "Describe a model, and say whether it will run",
    .details = "Prints a key and its value on each line, without loading the weights: the sizes, the memory that\n"
               "it needs with these options, and any split. If it is not supported, lists every reason.\n",
    .model = MODEL_REQUIRED,
    .run = info,
};
