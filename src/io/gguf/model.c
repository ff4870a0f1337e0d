/* A model from a GGUF file, or from the parts of a split one: the records become the tensors. */
#include "base/memory.h"
#include "io/embedding.h"
#include "io/gguf/config.h"
#include "io/gguf/rotation.h"
#include "io/loader.h"
#include "quant/i2_s.h"
#include "quant/rows.h"

#include <stdio.h>
#include <stdlib.h>

/* ggml's names for the tensor types that Lockstep lacks. */
static const char *const foreign_types[] = {
    [9] = "Q8_1", [15] = "Q8_K", [24] = "I8", [25] = "I16", [26] = "I32", [27] = "I64", [28] = "F64"};

typedef struct {
    const ls_gguf *gguf;
    const char *path;
    ls_error *err;
} reader;

static ls_status refuse_type(const reader *r, const ls_gguf_tensor *record) {
    const char *name = record->type < LS_COUNT(foreign_types) ? foreign_types[record->type] : NULL;
    char known[LS_LIST_SIZE] = "";
    ls_list_formats(known);
    return ls_fail(r->err, LS_ERR_UNSUPPORTED,
                   "%s: tensor %s has type %u (%s), which Lockstep lacks; use a file that holds only %s, or the "
                   "model's Hugging Face folder",
                   r->path, record->name, record->type, name ? name : "unknown", known);
}

static ls_status refuse_tensor(const reader *r, const ls_tensor *tensor, const char *fault) {
    return ls_fail(r->err, LS_ERR_FORMAT, "%s is cut or damaged: tensor %s %s; download it again", r->path,
                   tensor->name, fault);
}

static bool read_shape(ls_tensor *tensor, const ls_gguf_tensor *record) {
    tensor->rows = 1;
    tensor->columns = record->dimensions[0];
    for (size_t i = 1; i < LS_GGUF_MAX_RANK; i++)
        if (!ls_tensor_stack(tensor, record->dimensions[i])) return false;
    if (record->dimensions[2] > 1) tensor->stack = record->dimensions[2];
    /* Where one scale serves the whole tensor, blocks may run on from row to row. */
    const size_t run = tensor->format->trailer_bytes ? tensor->rows * tensor->columns : tensor->columns;
    return run % tensor->format->block_weights == 0;
}

static ls_status add_tensor(const reader *r, ls_source *source, const ls_gguf_tensor *record) {
    ls_tensor tensor = {.name = record->name, .format = ls_format_of_gguf_type(record->type), .scale = 1};
    if (!record->dimensions[0] && ls_name_matches(ls_str_of(record->name), "rope_factors_*"))
        return LS_OK; /* Ollama gives a Phi with no LongRoPE empty ones */
    const ls_str type = {(const char *)&record->type, sizeof record->type};
    if (!tensor.format) return ls_go_past(source->findings, refuse_type(r, record), type, r->err);
    if (!read_shape(&tensor, record)) return refuse_tensor(r, &tensor, "has a shape that its type cannot hold");
    const size_t bytes = ls_tensor_bytes(&tensor), trailer = tensor.format->trailer_bytes;
    tensor.stored = ls_gguf_tensor_place(r->gguf, record, bytes);
    if (!tensor.stored.file) return refuse_tensor(r, &tensor, "runs past the end of the file");
    if (trailer)
        LS_TRY(ls_disk_read(&tensor.scale, ls_disk_advance(tensor.stored, bytes - trailer), sizeof(float), r->err));
    if (!isfinite(tensor.scale)) return refuse_tensor(r, &tensor, "has a scale that is not finite");
    return ls_source_add(source, &tensor, r->err);
}

static ls_status add_parts(ls_source *source, ls_gguf *first, ls_error *err) {
    unsigned count = 0;
    const ls_status status = ls_gguf_part_count(first, &count, err);
    source->parts = ls_calloc(count + 1, sizeof(ls_gguf *));
    if (!source->parts) {
        ls_gguf_close(first);
        return ls_out_of_memory(err);
    }
    source->parts[source->part_count++] = first;
    LS_TRY(status);
    ls_gguf_tally tally = {0};
    for (ls_gguf *part = first;; source->parts[source->part_count++] = part) {
        LS_TRY(ls_gguf_add_to_tally(part, &tally, err));
        if (source->part_count == count) return LS_OK;
        LS_TRY(ls_gguf_open_part(first, (unsigned)source->part_count, &part, err));
    }
}

static ls_status add_tensors(ls_source *source, const char *path, ls_error *err) {
    for (size_t part = 0; part < source->part_count; part++) {
        const reader r = {source->parts[part], ls_gguf_path(source->parts[part]), err};
        size_t count;
        const ls_gguf_tensor *records = ls_gguf_tensors(r.gguf, &count);
        for (size_t i = 0; i < count; i++) LS_TRY(add_tensor(&r, source, &records[i]));
    }
    if (source->count) LS_TRY(ls_source_index(source, path, err));
    if (source->count && (ls_source_find(source, LS_EMBEDDING_NAME) || ls_stop_if_found(source->findings)))
        return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s has no " LS_EMBEDDING_NAME ", so it may be only a vocabulary or an adapter; use the GGUF "
                   "file of a whole model",
                   path);
}

/* A part from another conversion could leave out a tensor that is optional, such as the head. */
static ls_status check_tensor_count(const ls_source *source, const char *path, ls_error *err) {
    int64_t count = (int64_t)source->count;
    if (source->part_count > 1) LS_TRY(ls_gguf_get_integer(source->parts[0], "split.tensors.count", &count, err));
    if (count == (int64_t)source->count) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s: its parts hold %zu tensors, but split.tensors.count is %lld; download all the parts again",
                   path, source->count, (long long)count);
}

bool ls_gguf_interleaves(const ls_architecture *architecture, const char *name) {
    return architecture->gguf_interleaves && (strstr(name, ".attn_q.") || strstr(name, ".attn_k."));
}

/* Whether it is in a layer that the file counts, and the config does not. */
static bool is_draft(const ls_source *source, const char *name) {
    if (strncmp(name, "blk.", strlen("blk.")) != 0) return false;
    const size_t layer = strtoul(name + strlen("blk."), NULL, 10);
    return layer >= source->config.layers && layer - source->config.layers < source->config.draft_layers;
}

/* Ollama's files also hold a model's vision, its hearing and its draft layers, and have some names of their own. */
static ls_status adapt_ollama(ls_source *source, const char *path, ls_error *err) {
    const ls_alias *names = source->config.architecture->ollama_names;
    for (ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++) {
        const char *old = entry->tensor.name;
        if (ls_name_matches(ls_str_of(old), "v.* a.* mm.* mtp.* model.vision_tower.*"))
            entry->taken = entry->redundant = true;
        const ls_alias *alias = names;
        while (alias && alias->folder && !ls_is_in_layer(old, alias->folder)) alias++;
        if (!alias || !alias->folder) continue;
        char name[2 * LS_GGUF_NAME_SIZE];
        snprintf(name, sizeof name, "%.*s%s", (int)(strlen(old) - strlen(alias->folder)), old, alias->gguf);
        LS_TRY(ls_source_rename(entry, name, err));
    }
    return names ? ls_source_index(source, path, err) : LS_OK;
}

static ls_status settle_i2_s_packing(ls_source *source, ls_error *err) {
    ls_i2_s_evidence evidence = {0};
    const size_t layers = source->config.layers;
    for (size_t layer = 0; layer < layers; layer += LS_CEIL_DIV(layers, LS_I2_S_SAMPLED_LAYERS)) {
        const ls_source_entry *up = ls_source_find_in_layer(source, layer, "ffn_up", "weight");
        const ls_source_entry *down = ls_source_find_in_layer(source, layer, "ffn_down", "weight");
        if (up && down) LS_TRY(ls_i2_s_sample(&evidence, &up->tensor, &down->tensor, err));
    }
    for (size_t i = 0; i < source->count; i++) ls_i2_s_settle(&evidence, &source->entries[i].tensor);
    return LS_OK;
}

static ls_status take_pair_factors(ls_source *source, const char *name, float *factors, const char *path,
                                   ls_error *err) {
    const ls_tensor *t = ls_source_take(source, name);
    const size_t pairs = ls_config_rotated(&source->config) / 2;
    if (t && t->rows == 1 && t->columns == pairs && ls_layout_is_float(t->format->layout))
        return ls_load_vector(factors, t, err);
    return ls_fail(err, LS_ERR_FORMAT, "%s: LongRoPE needs %zu floats in tensor %s; convert the model again", path,
                   pairs, name);
}

ls_status ls_load_gguf(ls_source *source, const char *path, ls_architectures known, ls_error *err) {
    ls_gguf *first;
    ls_config *c = &source->config;
    LS_TRY(ls_gguf_open(path, &first, err));
    LS_TRY(add_parts(source, first, err));
    ls_status status = LS_OK;
    ls_keys keys = {.gguf = first, .path = path, .status = &status, .err = err, .findings = source->findings};
    const ls_status named = ls_gguf_find_architecture(&keys, known, c); /* a better reason than any tensor's type */
    LS_TRY(ls_go_past(source->findings, named, ls_str_of("architecture"), err));
    LS_TRY(add_tensors(source, path, err));
    LS_TRY(named);
    if (!ls_stop_if_found(source->findings)) LS_TRY(check_tensor_count(source, path, err));
    const ls_source_entry *embedding = ls_source_find(source, LS_EMBEDDING_NAME);
    c->vocabulary = embedding ? (uint32_t)LS_MIN(embedding->tensor.rows, UINT32_MAX) : 1;
    c->tied_head = !ls_source_find(source, LS_HEAD_NAME);
    c->rope.longrope = ls_source_find(source, LS_LONG_FACTORS_NAME);
    ls_gguf_read_config(&keys, c);
    if (status == LS_OK) ls_embedding_read_gguf(&keys, source);
    if (status == LS_OK) status = ls_gguf_read_rotation(source, path, err);
    for (size_t i = 0; i < source->part_count; i++) ls_gguf_refuse_unread(&keys, c, source->parts[i]);
    LS_TRY(status);
    LS_TRY(ls_stop_if_found(source->findings));
    LS_TRY(adapt_ollama(source, path, err));
    ls_embedding_drop_head(source);
    if (c->architecture->adapt_gguf) LS_TRY(c->architecture->adapt_gguf(source, path, err));
    for (ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++) {
        if (ls_gguf_interleaves(c->architecture, entry->tensor.name)) entry->tensor.interleaved_head = c->head_size;
        entry->taken |= is_draft(source, entry->tensor.name);
    }
    if (c->rope.longrope && c->rope.original_context != 0) { /* an architecture without RoPE has no place for them */
        LS_TRY(take_pair_factors(source, LS_SHORT_FACTORS_NAME, c->rope.short_factors, path, err));
        LS_TRY(take_pair_factors(source, LS_LONG_FACTORS_NAME, c->rope.long_factors, path, err));
    }
    return settle_i2_s_packing(source, err);
}
