#include "models/model.h"

#include "base/environment.h"
#include "base/options.h"
#include "io/embedding.h"
#include "io/hash.h"
#include "io/loader.h"
#include "models/architectures.h"
#include "models/resident.h"
#include "models/rope.h"

#include <stdio.h>
#include <stdlib.h>

static ls_status open_source(const char *path, ls_findings *findings, ls_source **out, ls_error *err) {
    *out = NULL;
    if (!path || !*path)
        return ls_fail(err, LS_ERR_ARGUMENT, "the model's path is empty; give a GGUF file or a Hugging Face folder");
    ls_source *source = ls_calloc(1, sizeof *source);
    if (!source) return ls_out_of_memory(err);
    source->findings = findings;
    /* Scales and settings are rounded here, and they reach the logits. */
    const ls_environment caller = ls_environment_enter();
    const ls_status status = (ls_is_shape(path)         ? ls_load_shape
                              : ls_path_is_folder(path) ? ls_load_folder
                                                        : ls_load_gguf)(source, path, ls_all_architectures, err);
    ls_environment_leave(caller);
    if (status == LS_OK)
        *out = source;
    else
        ls_source_close(source);
    return status;
}

ls_status ls_source_open(const char *path, ls_source **out, ls_error *err) { return open_source(path, NULL, out, err); }

ls_status ls_model_check_folder(const char *folder, ls_error *err) {
    if (!folder) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_check_folder needs a path");
    ls_config config = {0};
    ls_storage storage;
    const ls_environment caller = ls_environment_enter();
    ls_bytes prompts = {0};
    ls_status status = ls_folder_read_config(folder, ls_all_architectures, &config, &storage, NULL, err);
    if (status == LS_OK) status = ls_embedding_read_folder(folder, &config, &prompts, err);
    ls_free(prompts.data);
    ls_environment_leave(caller);
    return status;
}

static const ls_model_options defaults = {.size = sizeof defaults};

void ls_model_options_init_sized(ls_model_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

ls_status ls_check_batch(size_t batch, size_t sequences, ls_error *err) {
    enum { MAX_BATCH = 16384, MAX_SEQUENCES = 4096 };
    if (batch > MAX_BATCH)
        return ls_fail(err, LS_ERR_ARGUMENT, "a batch of %zu tokens is out of range; use 1 to %d", batch, MAX_BATCH);
    if (sequences < 1 || sequences > MAX_SEQUENCES)
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu sequences are out of range; use 1 to %d", sequences, MAX_SEQUENCES);
    return LS_OK;
}

static ls_status find_quant(const char *name, const ls_format **out, ls_error *err) {
    *out = name ? ls_format_named(name) : NULL;
    if (!name || (*out && (*out)->quantize)) return LS_OK;
    char known[LS_LIST_SIZE] = "";
    for (const ls_format *const *format = ls_formats; *format; format++)
        if ((*format)->quantize) ls_list_append(known, (*format)->name);
    return ls_fail(err, LS_ERR_ARGUMENT, "cannot quantize to '%s'; choose one of %s", name, known);
}

static int most_bytes_first(const void *a, const void *b) {
    const uint64_t x = ((const ls_format_share *)a)->bytes, y = ((const ls_format_share *)b)->bytes;
    return (x < y) - (x > y);
}

/* The settings that change the logits and do not show in the weights or in RoPE's steps. */
static uint64_t hash_settings(uint64_t hash, const ls_config *c) {
    const double numbers[] = {c->heads,           c->kv_heads, c->norm_epsilon,      c->activation,
                              c->attention_scale, c->window,   c->experts_per_token, ls_rope_score_factor(&c->rope)};
    hash = ls_hash(ls_hash(hash, c->architecture->name, strlen(c->architecture->name)), numbers, sizeof numbers);
    if (c->embedding.pooling) hash = ls_hash(hash, &c->embedding, sizeof c->embedding);
    if (c->no_rope_interval) hash = ls_hash(hash, &c->no_rope_interval, sizeof c->no_rope_interval);
    return ls_hash(hash, c->windowed, c->layers * sizeof *c->windowed);
}

static void describe_embedder(ls_model *model) {
    static const char *const poolings[] = {
        [LS_POOLING_MEAN] = "mean", [LS_POOLING_CLS] = "cls", [LS_POOLING_LAST] = "last", [LS_POOLING_RANK] = "rank"};
    const ls_config *c = &model->config;
    const ls_embedding_config *e = &c->embedding;
    const bool reranks = e->pooling == LS_POOLING_RANK;
    ls_prompts_list(&model->prompts, model->prompt_names);
    model->embedder_info = (ls_embedder_info){
        .pooling = poolings[e->pooling],
        .prompt_names = model->prompt_names,
        .dimensions = reranks         ? 1
                      : e->dimensions ? LS_MIN(e->dimensions, c->hidden_size)
                                      : c->hidden_size,
        .max_tokens = e->max_tokens ? LS_MIN(e->max_tokens, c->context_length) : c->context_length,
        .reranks = reranks,
        .normalizes = e->normalizes && !reranks,
    };
}

void ls_model_summarize(ls_model *model, ls_builder *b) {
    const ls_config *c = &model->config;
    const ls_graph *graph = &model->graph;
    model->formats[0] = '\0';
    qsort(b->shares, LS_MAX_FORMATS, sizeof *b->shares, most_bytes_first);
    for (const ls_format_share *share = b->shares; share->name; share++) ls_list_append(model->formats, share->name);
    model->info = (ls_model_info){
        .architecture = c->architecture->name,
        .device = model->shares.devices,
        .formats = model->formats,
        .parameters = b->parameters,
        .layer_parameters = b->layer_parameters,
        .bytes_per_token = b->bytes_per_token,
        .cache_token_bytes = graph->cache_token_bytes,
        .layers = c->layers,
        .width = c->hidden_size,
        .ffn_width = c->intermediate_size,
        .heads = c->heads,
        .kv_heads = c->kv_heads,
        .head_size = c->head_size,
        .vocabulary = c->vocabulary,
        .context_length = c->context_length,
        .batch = graph->batch,
        .fingerprint = b->fingerprints ? hash_settings(b->fingerprint, c) : 0,
        .state_bytes = graph->state_bytes,
        .experts = c->experts,
        .chosen_experts = c->experts_per_token,
        .weight_bytes = graph->weight_bytes,
        .split = graph->is_split ? model->shares.line : NULL,
        .cache_tokens = graph->tokens,
    };
}

static ls_str without_layer(const char *name) {
    const char *number = name + strcspn(name, "0123456789");
    return ls_str_of(*number ? number + strspn(number, "0123456789") : name);
}

ls_status ls_model_build(ls_builder *b) {
    b->config->architecture->build(b, b->config);
    LS_TRY(b->status);
    for (const ls_source_entry *entry = b->source->entries; entry < b->source->entries + b->source->count; entry++) {
        if (entry->taken) continue;
        const ls_tensor *extra = &entry->tensor;
        const ls_status status =
            ls_fail(b->err, LS_ERR_UNSUPPORTED,
                    "%s: tensor %s has no place in Lockstep's %s, so the results would be wrong; use another model",
                    b->path, extra->name, b->config->architecture->name);
        LS_TRY(ls_go_past(b->source->findings, status, without_layer(extra->name), b->err));
    }
    return LS_OK;
}

ls_status ls_model_check_source(ls_source *source, const char *path, ls_error *err) {
    ls_graph graph = {0};
    const ls_environment caller = ls_environment_enter();
    const ls_status status =
        ls_model_build(&(ls_builder){path, source, ls_source_config(source), &graph, LS_NO_LAYER, .err = err});
    ls_environment_leave(caller);
    ls_graph_release(&graph);
    return status;
}

ls_status ls_model_check(const char *path, ls_message_fn *on_unsupported, void *user, ls_error *err) {
    ls_findings findings = {on_unsupported, .user = user};
    ls_error last = {""};
    ls_source *source;
    ls_status status = open_source(path, &findings, &source, &last);
    if (status == LS_OK) status = ls_model_check_source(source, path, &last);
    ls_source_close(source);
    status = ls_go_past(&findings, status, ls_str_of("the last"), &last);
    if (err && (findings.count || status != LS_OK)) *err = findings.count ? findings.first : last;
    return findings.count ? LS_ERR_UNSUPPORTED : status;
}

static ls_status open_given(ls_builder *b, ls_given_tensors *given) {
    ls_storage storage;
    if (!(b->source = ls_calloc(1, sizeof *b->source))) return ls_out_of_memory(b->err);
    LS_TRY(ls_folder_read_config(b->path, ls_all_architectures, &b->source->config, &storage, NULL, b->err));
    return ls_load_tensors(b->source, given, &storage, b->path, b->err);
}

static ls_status load(ls_model *model, ls_builder *b, const ls_device_set *devices, ls_given_tensors *tensors,
                      const ls_model_options *options) {
    ls_error *err = b->err;
    if (options->flags & ~(size_t)(LS_MODEL_FINGERPRINT | LS_MODEL_DESCRIBE_ONLY))
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%zX; pass LS_MODEL_ flags or 0", options->flags);
    model->has_weights = !(options->flags & LS_MODEL_DESCRIBE_ONLY);
    b->fingerprints = model->has_weights && options->flags & LS_MODEL_FINGERPRINT;
    LS_TRY(find_quant(options->quant, &b->quant, err));
    const size_t sequences = LS_MAX(options->sequences, 1);
    LS_TRY(ls_check_batch(options->batch, sequences, err));
    ls_device_set named;
    if (!devices) LS_TRY(ls_device_set_find(options->device, options->gpu_memory, &named, err));
    LS_TRY(tensors ? open_given(b, tensors) : ls_source_open(b->path, &b->source, err));
    model->quant = b->quant;
    model->threads = options->threads;
    model->config = *ls_source_config(b->source);
    if (model->has_weights) LS_TRY(ls_pool_open(options->threads, &b->pool, err));
    LS_TRY(ls_model_build(b));
    const size_t longest = model->config.context_length, tokens = LS_MIN(options->context_length, longest);
    const ls_workload workload = model->config.architecture->is_encoder
                                     ? (ls_workload){longest, options->batch ? LS_MAX(options->batch, longest) : 0,
                                                     LS_MAX(options->batch, longest) / LS_ROWS_PER_TEXT + 1, longest}
                                     : (ls_workload){tokens, options->batch, sequences, tokens ? tokens : longest};
    LS_TRY(ls_graph_place(&model->graph, devices ? devices : &named, workload, err));
    LS_TRY(ls_shares_describe(&model->shares, &model->graph, err));
    if (model->has_weights) LS_TRY(ls_graph_load(&model->graph, err));
    model->prompts = b->source->prompts;
    b->source->prompts = (ls_bytes){0};
    ls_model_summarize(model, b);
    describe_embedder(model);
    model->takes_tensors = model->has_weights && b->source->is_folder_of_floats && !ls_model_describe_embedder(model);
    return LS_OK;
}

static ls_status open_model(const ls_device_set *devices, const char *path, ls_given_tensors *tensors,
                            const ls_model_options *given, ls_model **out, ls_error *err) {
    if (out) *out = NULL;
    if (!path || !out) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_open needs a path and a place for the model");
    ls_model_options options = defaults;
    LS_TRY(ls_options_read(&options, sizeof options, given, "ls_model_options", err));
    ls_model *model = ls_calloc(1, sizeof *model);
    if (!model) return ls_out_of_memory(err);

    ls_builder builder = {path, .config = &model->config, .graph = &model->graph, .layer = LS_NO_LAYER, .err = err};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = load(model, &builder, devices, tensors, &options);
    ls_environment_leave(caller);
    ls_pool_close(builder.pool);
    ls_source_close(builder.source);
    if (status == LS_OK)
        *out = model;
    else
        ls_model_close(model);
    return status;
}

ls_status ls_model_open_on(const ls_device_set *devices, const char *path, const ls_model_options *options,
                           ls_model **out, ls_error *err) {
    return open_model(devices, path, NULL, options, out, err);
}

ls_status ls_model_open_tensors(const char *folder, const ls_queue *queue, const ls_named_tensor *tensors, size_t count,
                                const ls_model_options *options, ls_model **out, ls_error *err) {
    return open_model(NULL, folder, &(ls_given_tensors){.queue = queue, tensors, count}, options, out, err);
}

ls_status ls_model_open(const char *path, const ls_model_options *options, ls_model **out, ls_error *err) {
    return ls_model_open_on(NULL, path, options, out, err);
}

void ls_model_close(ls_model *model) {
    if (!model) return;
    ls_graph_release(&model->graph);
    ls_free(model->prompts.data);
    ls_free(model);
}

const ls_model_info *ls_model_describe(const ls_model *model) { return &model->info; }

const ls_embedder_info *ls_model_describe_embedder(const ls_model *model) {
    return model->config.embedding.pooling ? &model->embedder_info : NULL;
}

const ls_model_share *ls_model_describe_share(const ls_model *model, size_t index) {
    return index < model->shares.count ? &model->shares.all[index] : NULL;
}

ls_status ls_model_check_room(const ls_model *model, size_t bytes, ls_error *err) {
    if (!model) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_check_room needs a model");
    return ls_shares_check_room(&model->graph, bytes, err);
}
