/* Finds the tensors of each quantized module, and checks that their shapes agree. */
#include "io/safetensors/quantized.h"

#include "base/memory.h"
#include "io/architecture.h"
#include "quant/module.h"
#include "quant/rows.h"

#include <stdio.h>

/* For the rounding of activations and of the KV cache. */
#define UNUSED_TENSORS                                                                                                 \
    "*.input_scale *.input_zero_point *.input_global_scale *.activation_scale *.output_scale *.q_scale *.k_scale "     \
    "*.v_scale *.kv_scale *.prob_scale"

enum { NAME_SIZE = 192, WORD_BITS = 32, NVFP4_GROUP = 16 };

#define STORED(NAME, bytes)                                                                                            \
    { .name = (NAME), .gguf_type = -1, .block_weights = 1, .block_bytes = (bytes) }
const ls_format ls_stored_fp8 = STORED("F8_E4M3", 1), ls_stored_i8 = STORED("I8", 1), ls_stored_i32 = STORED("I32", 4),
                ls_stored_i64 = STORED("I64", 8);

/* A module on its way. */
typedef struct {
    ls_source *source;
    const ls_scheme *scheme;
    ls_source_entry *entry; /* of its codes */
    ls_str prefix;          /* of its tensors' names, with the dot */
    const char *path;
    ls_error *err;

    ls_module module;
    const ls_format *format;
    size_t columns;
    const char *fault; /* once it is refused */
} gathering;

static ls_status refuse(gathering *g, ls_status code, const char *part, const char *fault) {
    g->fault = fault;
    return ls_fail(g->err, code, "%s: tensor %.*s%s %s; %s", g->path, (int)g->prefix.length, g->prefix.data, part,
                   fault, code == LS_ERR_FORMAT ? "download the model again" : "use another quantization of the model");
}

static ls_status refuse_shape(gathering *g, const char *part) {
    return refuse(g, LS_ERR_FORMAT, part, "is missing, or has a type or a shape that does not suit its module");
}

/* NULL if the module has none. */
static const ls_tensor *take_part(const gathering *g, const char *part) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%.*s%s", (int)g->prefix.length, g->prefix.data, part);
    ls_source_entry *entry = ls_source_find(g->source, name);
    if (!entry) return NULL;
    entry->taken = entry->redundant = true;
    return &entry->tensor;
}

static bool has_shape(const ls_tensor *t, size_t rows, size_t columns) {
    return t && t->rows == rows && t->columns == columns;
}

static bool is_float(const ls_tensor *t) { return t && ls_layout_is_float(t->format->layout); }

static void set_scales(gathering *g, const ls_tensor *scales, size_t group_rows, size_t group_columns) {
    g->module.scales = scales->stored;
    g->module.scale_format = scales->format;
    g->module.group_rows = group_rows;
    g->module.group_columns = group_columns;
}

/* The columns of each of so many groups, or 0. */
static size_t group_width(const gathering *g, size_t groups) {
    const size_t said = g->scheme->group_size;
    return said && LS_CEIL_DIV(g->columns, said) == groups ? said : g->columns % groups ? 0 : g->columns / groups;
}

/* One for the whole matrix, for each block, for each row, or for each group in a row. */
static ls_status take_scales_by_rows(gathering *g) {
    const uint32_t *block = g->scheme->block;
    const char *part = take_part(g, "weight_scale_inv") ? "weight_scale_inv" : "weight_scale"; /* either multiplies */
    const ls_tensor *scales = take_part(g, part);
    if (!is_float(scales)) return refuse_shape(g, part);
    const size_t rows = g->module.rows, count = scales->rows * scales->columns;
    const size_t down = block[0] ? LS_CEIL_DIV(rows, block[0]) : 0,
                 across = down ? LS_CEIL_DIV(g->columns, block[1]) : 0;
    if (count == 1)
        set_scales(g, scales, rows, g->columns);
    else if (has_shape(scales, down, across) || has_shape(scales, down * across, 1))
        set_scales(g, scales, block[0], block[1]);
    else if (has_shape(scales, 1, rows))
        set_scales(g, scales, 1, g->columns);
    else if (scales->rows == rows && group_width(g, scales->columns))
        set_scales(g, scales, 1, group_width(g, scales->columns));
    else
        return refuse(g, LS_ERR_FORMAT, part, "does not have the blocks or groups that config.json gives");
    return LS_OK;
}

/* ---- Integers ---- */

static ls_status choose_integers(gathering *g, const char *part, size_t bits, bool symmetric) {
    if (bits != 4 && (bits != 8 || !symmetric))
        return refuse(g, LS_ERR_UNSUPPORTED, part, "has integers that are neither of 4 bits, nor of 8 and symmetric");
    g->format = bits == 8 ? &ls_format_int8 : symmetric ? &ls_format_int4 : &ls_format_int4_zeros;
    return LS_OK;
}

/* Sorts the columns by their groups, which must each be as large as if they lay together. */
static ls_status sort_columns(gathering *g, const int32_t *groups, const char *part, uint32_t *counts) {
    const size_t size = g->module.group_columns;
    bool sorted = true;
    for (size_t i = 0; i < g->columns; i++) {
        const size_t group = (uint32_t)groups[i];
        if (group >= LS_CEIL_DIV(g->columns, size) || counts[group] >= LS_MIN(size, g->columns - group * size))
            return refuse(g, LS_ERR_UNSUPPORTED, part, "does not share out the columns evenly among the groups");
        g->module.order[group * size + counts[group]++] = (uint32_t)i;
        sorted &= group == i / size;
    }
    if (sorted) {
        ls_free(g->module.order);
        g->module.order = NULL;
    }
    return LS_OK;
}

/* With act-order, a tensor says which group each column is in. */
static ls_status take_order(gathering *g, const char *part) {
    const ls_tensor *indices = take_part(g, part);
    if (!indices && g->scheme->ordered && g->module.group_columns < g->columns)
        return refuse(g, LS_ERR_FORMAT, part, "is missing, though config.json asks for act-order");
    if (!indices) return LS_OK;
    if (indices->format != &ls_stored_i32 || !has_shape(indices, 1, g->columns)) return refuse_shape(g, part);
    int32_t *groups = ls_calloc(2 * g->columns, sizeof *groups);
    g->module.order = ls_calloc(g->columns, sizeof *g->module.order);
    ls_status status = groups && g->module.order
                           ? ls_disk_read(groups, indices->stored, ls_tensor_bytes(indices), g->err)
                           : ls_out_of_memory(g->err);
    if (status == LS_OK) status = sort_columns(g, groups, part, (uint32_t *)groups + g->columns);
    ls_free(groups);
    return status;
}

static ls_status gather_transposed(gathering *g, const ls_tensor *codes) {
    const bool awq = g->scheme->kind == LS_AWQ_SCHEME;
    const ls_tensor *scales = take_part(g, "scales"), *zeros = take_part(g, "qzeros");
    if (!is_float(scales)) return refuse_shape(g, "scales");
    const size_t rows = g->module.rows = scales->columns, groups = scales->rows;
    if (!zeros || zeros->format != &ls_stored_i32 || zeros->rows != groups || zeros->columns * WORD_BITS % rows)
        return refuse_shape(g, "qzeros");
    const size_t bits = zeros->columns * WORD_BITS / rows;
    LS_TRY(choose_integers(g, "qweight", bits, g->scheme->symmetric));
    if (codes->columns != (awq ? zeros->columns : rows)) return refuse_shape(g, "qweight");
    g->columns = awq ? codes->rows : codes->rows * WORD_BITS / bits;
    if (!group_width(g, groups)) return refuse_shape(g, "scales");
    set_scales(g, scales, 1, group_width(g, groups));
    g->module.packing = awq ? LS_AWQ_PACKED : LS_GPTQ_PACKED;
    g->module.zeros = zeros->stored;
    g->module.zeros_less_one = g->scheme->zeros_less_one;
    return awq ? LS_OK : take_order(g, "g_idx");
}

static ls_status gather_packed(gathering *g, const ls_tensor *codes) {
    const ls_tensor *shape = take_part(g, "weight_shape"), *zeros = take_part(g, "weight_zero_point");
    if (!has_shape(shape, 1, 2) || (shape->format != &ls_stored_i64 && shape->format != &ls_stored_i32))
        return refuse_shape(g, "weight_shape");
    const size_t size = shape->format->block_bytes;
    uint64_t columns = 0;
    LS_TRY(ls_disk_read(&columns, ls_disk_advance(shape->stored, size), size, g->err));
    if (!columns || codes->columns * WORD_BITS % columns) return refuse_shape(g, "weight_shape");
    g->columns = columns;
    if (!zeros && g->scheme->has_zeros)
        return refuse(g, LS_ERR_FORMAT, "weight_zero_point", "is missing, though config.json is not symmetric");
    LS_TRY(choose_integers(g, "weight_packed", codes->columns * WORD_BITS / columns, !zeros));
    LS_TRY(take_scales_by_rows(g));
    const size_t groups = LS_CEIL_DIV(g->columns, g->module.group_columns);
    if (zeros && (zeros->format != &ls_stored_i32 || !has_shape(zeros, LS_CEIL_DIV(codes->rows, 8), groups)))
        return refuse_shape(g, "weight_zero_point");
    if (zeros) g->module.zeros = zeros->stored;
    return take_order(g, "weight_g_idx");
}

/* ---- NVFP4 ---- */

/* A tensor of bytes counts four rows for each, as if it were ternary. */
static ls_status gather_nvfp4(gathering *g, const ls_tensor *codes) {
    const ls_tensor *scales = take_part(g, "weight_scale"), *divisor = take_part(g, "weight_global_scale");
    const ls_tensor *factor = divisor ? divisor : take_part(g, "weight_scale_2");
    g->format = &ls_format_nvfp4_apart;
    g->module.rows = codes->rows / codes->format->block_weights;
    g->columns = 2 * codes->columns;
    if (!scales || scales->format != &ls_stored_fp8)
        return refuse(g, LS_ERR_UNSUPPORTED, "weight_scale", "is missing or is not FP8, so these bytes are not NVFP4");
    if (!has_shape(scales, g->module.rows, g->columns / NVFP4_GROUP)) return refuse_shape(g, "weight_scale");
    if (!is_float(factor) || !has_shape(factor, 1, 1))
        return refuse_shape(g, divisor ? "weight_global_scale" : "weight_scale_2");
    set_scales(g, scales, 1, NVFP4_GROUP);
    LS_TRY(ls_load_vector(&g->module.factor, factor, g->err));
    if (divisor) g->module.factor = 1 / g->module.factor;
    return LS_OK;
}

/* ---- Any ---- */

/* Leaves no format if this tensor is no module's codes. */
static ls_status gather(gathering *g) {
    const ls_tensor *codes = &g->entry->tensor;
    const char *part = codes->name + g->prefix.length;
    const bool plain = strcmp(part, "weight") == 0, packed = strcmp(part, "weight_packed") == 0;
    g->module = (ls_module){.codes = codes->stored, .rows = codes->rows, .factor = 1};
    if (g->scheme->kind != LS_SCALED_SCHEME)
        return strcmp(part, "qweight") == 0 && codes->format == &ls_stored_i32 ? gather_transposed(g, codes) : LS_OK;
    const bool bytes = plain && codes->format == &ls_stored_i8, words = packed && codes->format == &ls_stored_i32;
    if ((bytes || words) && g->scheme->only_floats)
        return refuse(g, LS_ERR_UNSUPPORTED, part, "has integers, though config.json has only floats");
    if (bytes && g->scheme->has_zeros) return choose_integers(g, part, 8, false);
    if (words) return gather_packed(g, codes);
    if ((plain || packed) && codes->format == &ls_format_ternary_rows) return gather_nvfp4(g, codes);
    if (!bytes && !(plain && codes->format == &ls_stored_fp8)) return LS_OK;
    g->module.signed_codes = bytes;
    g->format = bytes ? &ls_format_int8 : &ls_format_fp8;
    g->columns = codes->columns;
    return take_scales_by_rows(g);
}

/* The new name sorts among its siblings', so other modules can still be found. */
static ls_status replace_codes(gathering *g) {
    ls_tensor *t = &g->entry->tensor;
    const size_t group = g->module.group_columns;
    if (g->columns % g->format->block_weights ||
        (g->format != &ls_format_nvfp4_apart && group < g->columns && group % LS_BLOCK))
        return refuse(g, LS_ERR_UNSUPPORTED, t->name + g->prefix.length,
                      "has rows or groups that are no multiple of 32");
    t->modules = g->entry->modules = ls_calloc(1, sizeof g->module);
    if (!t->modules) return ls_out_of_memory(g->err);
    *g->entry->modules = g->module;
    g->module.order = NULL;
    t->format = g->format;
    t->rows = g->module.rows;
    t->columns = g->columns;
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%.*sweight", (int)g->prefix.length, g->prefix.data);
    return ls_source_rename(g->entry, name, g->err);
}

ls_status ls_gather_modules(ls_source *source, const ls_scheme *scheme, const char *path, ls_error *err) {
    for (ls_source_entry *entry = source->entries; scheme->kind && entry < source->entries + source->count; entry++) {
        const char *name = entry->tensor.name, *dot = strrchr(name, '.');
        if (ls_name_matches(ls_str_of(name), UNUSED_TENSORS)) entry->taken = entry->redundant = true;
        if (entry->taken || !dot || dot - name > NAME_SIZE / 2) continue;
        gathering g = {source, scheme, entry, {name, (size_t)(dot + 1 - name)}, path, .err = err};
        ls_status status = gather(&g);
        if (status == LS_OK && g.format) status = replace_codes(&g);
        ls_free(g.module.order);
        LS_TRY(g.fault ? ls_go_past(source->findings, status, ls_str_of(g.fault), err) : status);
    }
    LS_TRY(ls_stop_if_found(source->findings));
    for (const ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++)
        if (!entry->taken && !entry->tensor.format->unpack)
            return ls_fail(err, LS_ERR_UNSUPPORTED,
                           "%s: tensor %s has type %s, which %s; use the model's F32, F16 or BF16 weights", path,
                           entry->tensor.name, entry->tensor.format->name,
                           scheme->kind ? "has no place in its module" : "needs a quantization_config in config.json");
    return scheme->kind ? ls_source_index(source, path, err) : LS_OK;
}
