#include "model/model.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

#include <stdio.h>
#include <stdlib.h>

static const ls_architecture *const architectures[] = {
    [LS_PASS_LLAMA] = &ls_architecture_llama, [LS_PASS_GPT2] = &ls_architecture_gpt2};

static const ls_model_options defaults = {.size = sizeof defaults};

void ls_model_options_init_sized(ls_model_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

static void append_name(char *list, size_t capacity, const char *name) {
    const size_t length = strlen(list);
    snprintf(list + length, capacity - length, "%s%s", length ? ", " : "", name);
}

static ls_status find_quant(const char *name, const ls_format **out, ls_error *err) {
    *out = name ? ls_format_named(name) : NULL;
    if (!name || (*out && (*out)->quantize)) return LS_OK;
    char known[128] = "";
    for (const ls_format *const *format = ls_formats; *format; format++)
        if ((*format)->quantize) append_name(known, sizeof known, (*format)->name);
    return ls_fail(err, LS_ERR_ARGUMENT, "cannot quantize to '%s'; choose one of %s", name, known);
}

static int most_bytes_first(const void *a, const void *b) {
    const uint64_t x = ((const ls_format_share *)a)->bytes, y = ((const ls_format_share *)b)->bytes;
    return (x < y) - (x > y);
}

static void describe(ls_model *model, ls_binder *b) {
    const ls_config *c = &model->config;
    const ls_target device = model->memory.device;
    device.backend->describe(device.index, &model->device);
    qsort(b->shares, LS_MAX_FORMATS, sizeof *b->shares, most_bytes_first);
    for (const ls_format_share *share = b->shares; share->name; share++)
        append_name(model->formats, sizeof model->formats, share->name);
    model->info = (ls_model_info){
        .architecture = c->architecture,
        .device = model->device.name,
        .formats = model->formats,
        .parameters = b->parameters,
        .layer_parameters = b->layer_parameters,
        .bytes_per_token = b->bytes_per_token,
        .cache_token_bytes = (uint64_t)c->layers * c->kv_heads * device.backend->chunk_bytes(c->head_size) / LS_CHUNK,
        .layers = c->layers,
        .width = c->width,
        .ffn_width = c->ffn_width,
        .heads = c->heads,
        .kv_heads = c->kv_heads,
        .head_size = c->head_size,
        .vocabulary = c->vocabulary,
        .context_length = c->context_length,
        .batch = device.backend->batch,
    };
}

static ls_status bind(ls_model *model, ls_binder *b, ls_error *err) {
    model->config = *ls_source_config(b->source);
    model->architecture = architectures[ls_family_named(model->config.architecture)->pass];
    model->weights = model->architecture->bind(b, &model->config);
    if (!model->weights) return ls_out_of_memory(err);
    LS_TRY(b->status);
    const ls_tensor *extra = ls_source_untaken(b->source);
    if (!extra) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s: tensor %s has no place in Lockstep's %s, so the results would be wrong; use another model",
                   b->path, extra->name, model->config.architecture);
}

/* Binds with nowhere to put the weights. */
static ls_status rehearse(ls_binder *b, ls_error *err) {
    ls_model model = {0};
    const ls_status status = bind(&model, b, err);
    ls_free(model.weights);
    return status;
}

ls_status ls_model_check_source(ls_source *source, const char *path, ls_error *err) {
    return rehearse(&(ls_binder){.path = path, .source = source, .layer = LS_NO_LAYER, .err = err}, err);
}

static ls_status load(ls_model *model, ls_binder *b, const ls_model_options *options, ls_error *err) {
    LS_TRY(find_quant(options->quant, &b->quant, err));
    LS_TRY(ls_target_find(options->device, &model->memory.device, err));
    LS_TRY(ls_source_open(b->path, &b->source, err));
    ls_binder rehearsal = *b; /* before the time goes into loading */
    rehearsal.memory = NULL;
    LS_TRY(rehearse(&rehearsal, err));
    LS_TRY(ls_target_check_room(model->memory.device, rehearsal.matrix_bytes, "the model", err));
    LS_TRY(ls_pool_open(options->threads, &b->pool, err));
    LS_TRY(bind(model, b, err));
    describe(model, b);
    return LS_OK;
}

ls_status ls_model_open(const char *path, const ls_model_options *given, ls_model **out, ls_error *err) {
    if (out) *out = NULL;
    if (!path || !out) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_open needs a path and a place for the model");
    ls_model_options options = defaults;
    LS_TRY(ls_options_read(&options, sizeof options, given, "ls_model_options", err));
    ls_model *model = ls_calloc(1, sizeof *model);
    if (!model) return ls_out_of_memory(err);

    ls_binder binder = {.path = path, .memory = &model->memory, .layer = LS_NO_LAYER, .err = err};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = load(model, &binder, &options, err);
    ls_environment_leave(caller);
    ls_pool_close(binder.pool);
    ls_source_close(binder.source);
    if (status == LS_OK)
        *out = model;
    else
        ls_model_close(model);
    return status;
}

void ls_model_close(ls_model *model) {
    if (!model) return;
    ls_arena_release(&model->memory);
    ls_free(model->weights);
    ls_free(model);
}

const ls_model_info *ls_model_describe(const ls_model *model) { return &model->info; }
