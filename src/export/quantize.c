/* ls_model_quantize: decides what each tensor becomes, and then streams the file. */
#include "base/environment.h"
#include "base/memory.h"
#include "base/options.h"
#include "export/keys.h"
#include "export/tensors.h"
#include "models/model.h"
#include "models/rope.h"

#include <stdio.h>

#define DIVISORS_NAME "rope_freqs.weight"

static const ls_quantize_options defaults = {.size = sizeof defaults};

void ls_quantize_options_init_sized(ls_quantize_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

typedef struct {
    const char *path;
    ls_source *source;
    const ls_format *quant, *head; /* the second may be NULL */
    float divisors[LS_MAX_HEAD / 2];
    ls_gguf_writer header;
    ls_sink sink;
} job;

static ls_status find_format(const char *name, bool ternary_too, const ls_format **out, ls_error *err) {
    char known[LS_LIST_SIZE] = "";
    for (const ls_format *const *format = ls_formats; *format; format++) {
        if (!(*format)->quantize && !(ternary_too && (*format)->store && ls_layout_is_ternary((*format)->layout)))
            continue;
        *out = *format;
        if (name && ls_format_named(name) == *format) return LS_OK;
        ls_list_append(known, (*format)->name);
    }
    return ls_fail(err, LS_ERR_ARGUMENT, "cannot quantize %s to '%s'; choose one of %s",
                   ternary_too ? "a model" : "a head", name ? name : "", known);
}

static const ls_format *wanted_format(const job *j, const ls_tensor *t) {
    const bool embedding = strcmp(t->name, LS_EMBEDDING_NAME) == 0;
    const bool head = embedding ? j->source->config.tied_head : strcmp(t->name, LS_HEAD_NAME) == 0;
    if (head && j->head) return j->head;
    if (t->stack && t->format->layout == LS_LAYOUT_FP4) return &ls_format_mxfp4; /* they were trained so */
    if (!head && !embedding) return ls_is_layer_matrix(t) ? j->quant : &ls_format_f32;
    /* Widening one that is quantized already would gain nothing. */
    const bool keep =
        !ls_layout_is_float(t->format->layout) && !ls_layout_is_float(j->quant->layout) && !ls_is_shape(j->path);
    if (!keep) return ls_head_format(j->quant);
    return t->format->layout == LS_LAYOUT_TERNARY ? &ls_format_i2_s : t->format; /* however it was packed */
}

/* The tensor as the file will have it. */
static ls_status plan_tensor(const job *j, const ls_tensor *from, ls_tensor *to, ls_error *err) {
    const ls_config *c = &j->source->config;
    *to = (ls_tensor){.name = from->name,
                      .format = wanted_format(j, from),
                      .rows = from->rows,
                      .columns = from->columns,
                      .stack = from->stack};
    if (ls_gguf_interleaves(ls_family_named(c->architecture), to->name) && !strstr(to->name, ".scale"))
        to->interleaved_head = c->head_size;
    if (to->columns % to->format->block_weights == 0) return LS_OK;
    if (ls_layout_is_ternary(to->format->layout))
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "%s: tensor %s has rows of %zu, but %s is for ternary models with a multiple of %u; choose %s",
                       j->path, to->name, to->columns, to->format->name, to->format->block_weights,
                       to->columns % ls_format_i2_s.block_weights ? "f16" : "i2_s");
    to->format = &ls_format_f16;
    return LS_OK;
}

static ls_status add_divisors(job *j, ls_error *err) {
    const ls_config *c = &j->source->config;
    if (c->rope.original_context == 0 || c->rope.yarn) return LS_OK;
    const size_t rotated = ls_config_rotated(c);
    for (size_t i = 0; i < rotated / 2; i++) j->divisors[i] = ls_rope_divisor(&c->rope, i, rotated);
    const ls_tensor tensor = {DIVISORS_NAME, &ls_format_f32, 1, rotated / 2, .data = (const uint8_t *)j->divisors};
    return ls_source_add(j->source, &tensor, err);
}

static ls_status put_record(job *j, const ls_tensor *to, const ls_tensor *from, ls_error *err) {
    (void)from;
    (void)err;
    const size_t stack = LS_MAX(to->stack, 1);
    ls_gguf_tensor record = {.dimensions = {to->columns, to->rows / stack, stack, 1},
                             .offset = j->sink.total,
                             .type = (uint32_t)to->format->gguf_type};
    snprintf(record.name, sizeof record.name, "%s", to->name);
    ls_gguf_put_tensor(&j->header, &record);
    j->sink.total += LS_ROUND_UP(ls_tensor_bytes(to), LS_GGUF_ALIGNMENT);
    return LS_OK;
}

static ls_status put_data(job *j, const ls_tensor *to, const ls_tensor *from, ls_error *err) {
    return ls_save_tensor(&j->sink, to, from, err);
}

static ls_status each_tensor(job *j, ls_status (*put)(job *, const ls_tensor *, const ls_tensor *, ls_error *),
                             ls_error *err) {
    for (const ls_source_entry *entry = j->source->entries; entry < j->source->entries + j->source->count; entry++) {
        ls_tensor to;
        if (entry->redundant) continue;
        LS_TRY(plan_tensor(j, &entry->tensor, &to, err));
        LS_TRY(put(j, &to, &entry->tensor, err));
    }
    return LS_OK;
}

static ls_status quantize(job *j, const ls_quantize_options *options, ls_error *err) {
    LS_TRY(find_format(options->quant, true, &j->quant, err));
    if (options->head) LS_TRY(find_format(options->head, false, &j->head, err));
    LS_TRY(ls_source_open(j->path, &j->source, err));
    LS_TRY(ls_model_check_source(j->source, j->path, err));
    LS_TRY(add_divisors(j, err));
    LS_TRY(ls_save_keys(&j->header, j->source, j->path, j->quant, err));
    LS_TRY(each_tensor(j, put_record, err));
    LS_TRY(ls_gguf_finish(&j->header, err));
    j->sink.total += j->header.length;
    LS_TRY(ls_pool_open(options->threads, &j->sink.pool, err));
    LS_TRY(ls_sink_write(&j->sink, j->header.data, j->header.length, err));
    return each_tensor(j, put_data, err);
}

ls_status ls_model_quantize(const char *path, const ls_quantize_options *given, ls_write_fn *write, void *user,
                            ls_error *err) {
    if (!path || !write)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_quantize needs a path and a function that writes");
    ls_quantize_options options = defaults;
    LS_TRY(ls_options_read(&options, sizeof options, given, "ls_quantize_options", err));
    job j = {.path = path, .sink = {.write = write, .user = user}};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = quantize(&j, &options, err);
    ls_environment_leave(caller);
    ls_pool_close(j.sink.pool);
    ls_source_close(j.source);
    ls_free(j.header.data);
    return status;
}
