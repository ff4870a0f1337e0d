#include "cli/engine.h"
#include "cli/options.h"
#include "cli/report.h"

#include <inttypes.h>

static void print_text(const char *key, const char *value) { printf("%-18s %s\n", key, value); }
static void print_number(const char *key, uint64_t value) { printf("%-18s %" PRIu64 "\n", key, value); }

static bool info(char **arguments) {
    engine_options engine = {.device = "cpu"};
    const option options[] = {
        DEVICE_OPTION(engine, "load it on this device (default: cpu)"),
        QUANT_OPTION(engine),
        END_OF_OPTIONS,
    };
    engine.model = parse_arguments(&info_command, options, arguments);
    ls_model *model = open_model(&engine);
    if (!model) return false;

    const ls_model_info *about = ls_model_describe(model);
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
    ls_model_close(model);
    return true;
}

const command info_command = {
    .name = "info",
    .synopsis = "MODEL [options]",
    .summary = "Describe a model",
    .details = "Loads it, and prints a key and its value on each line.\n",
    .model = MODEL_REQUIRED,
    .run = info,
};
