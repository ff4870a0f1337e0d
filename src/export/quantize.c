/* ls_model_quantize: decides what each tensor becomes, and then streams the file. */
#include "base/environment.h"
#include "base/memory.h"
#include "base/options.h"
#include "chat/chat.h"
#include "io/embedding.h"
#include "io/gguf/config.h"
#include "io/loader.h"
#include "models/model.h"
#include "models/rope.h"
#include "quant/rows.h"
#include "quant/slice.h"
#include "tokenizer/write_gguf.h"

#include <stdatomic.h>
#include <stdio.h>

#define DIVISORS_NAME "rope_freqs.weight"
/* These say how a GGUF file was stored, and nothing of its model. */
#define STORAGE_KEYS "general.file_type general.alignment general.quantization_version split.* quantize.*"

enum { QUANTIZATION_VERSION = 2 };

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
    ls_write_fn *write;
    void *user;
    uint64_t total; /* bytes of the file */
    ls_pool *pool;
} job;

/* ---- One tensor ---- */

enum { WORKER_ROWS = 2 };

/* Rows [first, first + a count) of the file's tensor. */
typedef struct {
    const ls_tensor *to, *from;
    ls_slice slice; /* of `from` */
    size_t first, row_bytes;
    uint8_t *out;
    uint8_t *buffers; /* [worker][WORKER_ROWS][ls_row_bytes] */
    float scale;      /* the size of every weight of an I2_S tensor that is not zero */
    _Atomic(ls_row_fault) fault;
    atomic_bool not_ternary;
} piece;

static ls_status write_bytes(const job *j, const void *bytes, size_t count, ls_error *err) {
    if (count == 0 || j->write(j->user, bytes, count, j->total)) return LS_OK;
    return ls_fail(err, LS_ERR_IO, "the file could not be written; make room for it, or choose another place");
}

static float largest_size(const float *values, size_t count) {
    uint32_t size = 0;
    for (size_t i = 0; i < count; i++) size = LS_MAX(size, ls_magnitude(values[i]));
    return ls_from_bits(size);
}

/* False unless each value is zero or has this size. Ternary weights are made by training: rounding others ruins them.
 */
static bool take_signs(uint8_t *restrict codes, const float *restrict values, size_t count, float size) {
    unsigned strays = 0;
    for (size_t i = 0; i < count; i++) {
        codes[i] = (uint8_t)(1 + (values[i] > 0) - (values[i] < 0));
        strays |= values[i] != 0 && fabsf(values[i]) != size;
    }
    return !strays;
}

static ls_row_fault convert(ls_row out, const float *values, piece *p) {
    const ls_format *format = p->to->format;
    const size_t columns = p->to->columns;
    if (format->quantize) return ls_quantize_row(out, format, values, columns);
    if (format == &ls_format_f32) memcpy(out.codes, values, columns * sizeof *values);
    if (format->layout == LS_LAYOUT_TERNARY && !take_signs(out.codes, values, columns, p->scale)) p->not_ternary = true;
    for (size_t first = 0; format->layout == LS_LAYOUT_TERNARY_SPANS && first < columns; first += LS_SPAN) {
        const float size = largest_size(values + first, LS_SPAN);
        if (!take_signs(out.codes + first, values + first, LS_SPAN, size)) p->not_ternary = true;
        out.scales[first / LS_SPAN] = ls_f32_to_f16(size);
        if (!isfinite(ls_f16_to_f32(out.scales[first / LS_SPAN]))) return LS_ROW_TOO_LARGE;
    }
    return LS_ROW_SOUND;
}

/* The row that a file with interleaved heads has in this place. */
static size_t row_in_place(size_t place, size_t head) {
    if (!head) return place;
    const size_t i = place % head;
    return place - i + i % 2 * (head / 2) + i / 2;
}

/* TQ2_0 has no place for a scale of the whole tensor. */
static bool keeps_codes(const piece *p) {
    const ls_layout layout = p->from->format->layout;
    if (p->from->format->usual_quant || ls_column_order(p->from)) return false;
    return layout == p->to->format->layout && (layout != LS_LAYOUT_TERNARY_SPANS || p->from->scale == 1);
}

static void fill_rows(void *argument, size_t begin, size_t end, size_t worker) {
    piece *p = argument;
    const ls_tensor *to = p->to, *from = &p->slice.tensor;
    uint8_t *memory = p->buffers + worker * WORKER_ROWS * ls_row_bytes(to->columns);
    const ls_row staged = ls_row_in(memory, to->columns);
    float *values = (float *)(memory + ls_row_bytes(to->columns));
    for (size_t i = begin; i < end; i++) {
        const size_t row = row_in_place(p->first + i, to->interleaved_head);
        uint8_t *out = p->out + i * p->row_bytes;
        const bool copied = from->format == to->format && from->data && ls_has_whole_rows(from);
        const bool kept = copied || keeps_codes(p);
        ls_row_fault fault =
            kept ? ls_read_row(staged, from, row, NULL, NULL) : ls_read_weights(values, from, row, staged);
        if (!fault && !kept) fault = convert(staged, values, p);
        if (fault)
            p->fault = fault;
        else if (copied)
            memcpy(out, from->data + (ls_stored_row(from, row) - from->first_row) * p->row_bytes, p->row_bytes);
        else
            to->format->store(memset(out, 0, p->row_bytes), staged, to->columns);
    }
}

static ls_status find_ternary_scale(piece *p, ls_error *err) {
    const ls_tensor *from = p->from;
    float *values = (float *)(p->buffers + ls_row_bytes(from->columns));
    p->scale = keeps_codes(p) ? from->scale : 0;
    for (size_t row = 0; !keeps_codes(p) && row < from->rows && p->scale == 0; row++) {
        LS_TRY(ls_slice_read(&p->slice, from, row, row + 1, NULL, err));
        ls_read_weights(values, &p->slice.tensor, row, ls_row_in(p->buffers, from->columns));
        p->scale = largest_size(values, from->columns);
    }
    return LS_OK;
}

static ls_status save_rows(const job *j, piece *p, size_t piece_rows, ls_error *err) {
    const ls_tensor *to = p->to;
    if (to->format->trailer_bytes) LS_TRY(find_ternary_scale(p, err));
    for (p->first = 0; p->first < to->rows; p->first += piece_rows) {
        const size_t count = LS_MIN(piece_rows, to->rows - p->first);
        LS_TRY(ls_slice_read(&p->slice, p->from, p->first, p->first + count, j->pool, err));
        ls_pool_run(j->pool, fill_rows, p, count, LS_PANEL);
        LS_TRY(ls_refuse_row(p->fault, p->from, to->format, err));
        if (p->not_ternary)
            return ls_fail(err, LS_ERR_ARGUMENT,
                           "tensor %s is not ternary, and %s would ruin it; choose q4_0, q8_0 or f16", to->name,
                           to->format->name);
        LS_TRY(write_bytes(j, p->out, count * p->row_bytes, err));
    }
    uint8_t trailer[LS_GGUF_ALIGNMENT] = {0};
    memcpy(trailer, &p->scale, sizeof p->scale);
    return write_bytes(j, trailer, to->format->trailer_bytes, err);
}

static ls_status save_vector(const job *j, const piece *p, ls_error *err) {
    float *values = (float *)p->buffers, *stored = (float *)p->out;
    LS_TRY(ls_load_vector(values, p->from, err));
    for (size_t i = 0; i < p->to->columns; i++) stored[i] = values[row_in_place(i, p->to->interleaved_head)];
    return write_bytes(j, stored, p->row_bytes, err);
}

/* `to` has the shape, the format and the interleaving that the file is to have, and no data. Pads to the alignment. */
static ls_status save_tensor(job *j, const ls_tensor *to, const ls_tensor *from, ls_error *err) {
    static const uint8_t padding[LS_GGUF_ALIGNMENT];
    piece p = {.to = to, .from = from, .row_bytes = to->columns / to->format->block_weights * to->format->block_bytes};
    const size_t head = LS_MAX(to->interleaved_head, 1), bytes = ls_tensor_bytes(to); /* a piece has whole heads */
    const size_t piece_rows = LS_MIN(to->rows, LS_ROUND_UP(ls_slice_rows(from, j->pool), head));
    p.out = ls_realloc(NULL, piece_rows, p.row_bytes);
    p.buffers = ls_realloc(NULL, ls_pool_threads(j->pool) * WORKER_ROWS, ls_row_bytes(to->columns));
    const ls_status status = !p.out || !p.buffers                            ? ls_out_of_memory(err)
                             : to->rows == 1 && to->format == &ls_format_f32 ? save_vector(j, &p, err)
                                                                             : save_rows(j, &p, piece_rows, err);
    ls_free(p.slice.memory);
    ls_free(p.out);
    ls_free(p.buffers);
    LS_TRY(status);
    return write_bytes(j, padding, LS_ROUND_UP(bytes, LS_GGUF_ALIGNMENT) - bytes, err);
}

/* ---- The keys ---- */

/* A folder with nothing of a tokenizer is a model for token ids, as a shape is. */
static ls_status put_tokenizer(ls_gguf_writer *w, const ls_source *source, const char *path, ls_error *err) {
    static const char *const files[] = {"tokenizer.json", "tokenizer.model", "vocab.json"};
    bool any = false;
    for (size_t i = 0; source->shards && i < LS_COUNT(files); i++) any |= ls_folder_has(path, files[i]);
    if (!any) {
        ls_gguf_put_text(w, "tokenizer.ggml.model", "none");
        return LS_OK;
    }
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    ls_status status = ls_chat_check(tokenizer, err); /* or the file would quietly lack its template */
    if (status == LS_OK)
        status = (source->config.embedding.pooling ? ls_tokenizer_export_embedder
                                                   : ls_tokenizer_export)(tokenizer, w, source->config.vocabulary, err);
    ls_chat_export(tokenizer, w);
    ls_tokenizer_close(tokenizer);
    return status;
}

static ls_status put_keys(job *j, ls_error *err) {
    ls_gguf_writer *w = &j->header;
    if (j->source->parts) {
        ls_str name, stored;
        for (size_t i = 0; ls_gguf_key(j->source->parts[0], i, &name, &stored); i++)
            if (!ls_name_matches(name, STORAGE_KEYS)) ls_gguf_put_copy(w, stored);
    } else if (j->source->config.hadamard_size) {
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s is a rotated shape, which cannot be written; choose another",
                       j->path);
    } else {
        ls_gguf_write_config(w, &j->source->config);
        ls_embedding_write_gguf(w, j->source);
        LS_TRY(put_tokenizer(w, j->source, j->path, err));
    }
    ls_gguf_put_u32(w, "general.file_type", j->quant->gguf_file_type);
    ls_gguf_put_u32(w, "general.quantization_version", QUANTIZATION_VERSION);
    return LS_OK;
}

/* ---- The file ---- */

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
    if (!head && !ls_is_token_table(t)) return ls_is_layer_matrix(t) ? j->quant : &ls_format_f32;
    /* Widening one that is quantized already would gain nothing. */
    const bool keep =
        !ls_layout_is_float(t->format->layout) && !ls_layout_is_float(j->quant->layout) && !ls_is_shape(j->path);
    if (!keep || t->modules) return ls_head_format(j->quant);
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
    if (ls_gguf_interleaves(c->architecture, to->name) && !strstr(to->name, "scale"))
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

static ls_status add_pair_values(job *j, const char *name, const float *values, ls_error *err) {
    const size_t pairs = ls_config_rotated(&j->source->config) / 2;
    return ls_source_add(j->source, &(ls_tensor){name, &ls_format_f32, 1, pairs, .data = (const uint8_t *)values}, err);
}

/* The RoPE scalings that a GGUF file has as tensors. */
static ls_status add_divisors(job *j, ls_error *err) {
    const ls_config *c = &j->source->config;
    if ((c->rope.original_context == 0 && c->rope.turning_share == 0) || c->rope.yarn || j->source->parts) return LS_OK;
    if (c->rope.longrope) {
        LS_TRY(add_pair_values(j, LS_SHORT_FACTORS_NAME, c->rope.short_factors, err));
        return add_pair_values(j, LS_LONG_FACTORS_NAME, c->rope.long_factors, err);
    }
    const size_t rotated = ls_config_rotated(c);
    for (size_t i = 0; i < rotated / 2; i++) j->divisors[i] = ls_rope_divisor(&c->rope, i, rotated);
    return add_pair_values(j, DIVISORS_NAME, j->divisors, err);
}

static ls_status put_record(job *j, const ls_tensor *to, const ls_tensor *from, ls_error *err) {
    (void)from;
    (void)err;
    const size_t stack = LS_MAX(to->stack, 1);
    ls_gguf_tensor record = {.dimensions = {to->columns, to->rows / stack, stack, 1},
                             .offset = j->total,
                             .type = (uint32_t)to->format->gguf_type};
    snprintf(record.name, sizeof record.name, "%s", to->name);
    ls_gguf_put_tensor(&j->header, &record);
    j->total += LS_ROUND_UP(ls_tensor_bytes(to), LS_GGUF_ALIGNMENT);
    return LS_OK;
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
    LS_TRY(put_keys(j, err));
    LS_TRY(each_tensor(j, put_record, err));
    LS_TRY(ls_gguf_finish(&j->header, err));
    j->total += j->header.length;
    LS_TRY(ls_pool_open(options->threads, &j->pool, err));
    LS_TRY(write_bytes(j, j->header.data, j->header.length, err));
    return each_tensor(j, save_tensor, err);
}

ls_status ls_model_quantize(const char *path, const ls_quantize_options *given, ls_write_fn *write, void *user,
                            ls_error *err) {
    if (!path || !write)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_quantize needs a path and a function that writes");
    ls_quantize_options options = defaults;
    LS_TRY(ls_options_read(&options, sizeof options, given, "ls_quantize_options", err));
    job j = {.path = path, .write = write, .user = user};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = quantize(&j, &options, err);
    ls_environment_leave(caller);
    ls_pool_close(j.pool);
    ls_source_close(j.source);
    ls_free(j.header.data);
    return status;
}
