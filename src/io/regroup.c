#include "io/regroup.h"

#include "base/memory.h"
#include "quant/module.h"

#include <stdio.h>

enum { NAME_SIZE = 128 };

static ls_status join(ls_source_entry *entry, const ls_disk_place *pieces, size_t count, ls_error *err) {
    LS_TRY(ls_disk_join(pieces, count, ls_tensor_bytes(&entry->tensor) / count, &entry->joined, err));
    entry->tensor.stored = (ls_disk_place){entry->joined, pieces[0].offset};
    return LS_OK;
}

/* ---- Splitting ---- */

static size_t fused_rows(const ls_fusion *fusion) {
    size_t rows = 0;
    for (size_t i = 0; i < LS_MAX_FUSED; i++) rows += fusion->parts[i].rows;
    return rows;
}

static ls_status split_tensor(ls_source *source, size_t index, const ls_fusion *fusion, const char *suffix,
                              const char *path, ls_error *err) {
    ls_source_entry *entry = &source->entries[index];
    entry->tensor.stack = fusion->stack;
    entry->taken = true;
    entry->redundant = fusion->stack && !source->parts;
    const bool writes_parts = entry->redundant;
    const ls_tensor whole = entry->tensor; /* the entries move as they grow */
    const bool is_bias = strcmp(suffix, "bias") == 0;
    const size_t count = LS_MAX(fusion->stack, 1), rows = fused_rows(fusion);
    if (whole.format->trailer_bytes || (whole.modules && (is_bias || fusion->stack)) ||
        (is_bias && !ls_layout_is_float(whole.format->layout)))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: tensor %s is fused, which %s cannot be; use another type", path,
                       whole.name, whole.format->name);
    if (is_bias ? whole.rows != 1 || whole.columns != rows : whole.rows != count * rows)
        return ls_fail(
            err, LS_ERR_FORMAT,
            "%s: tensor %s is %zu x %zu, but the model's sizes call for %zu outputs; download or convert it again",
            path, whole.name, whole.rows, whole.columns, count * rows);
    const size_t row_bytes = ls_tensor_bytes(&whole) / (count * rows);
    const int prefix = (int)(strstr(whole.name, fusion->whole) - whole.name);
    for (size_t i = 0, first = 0; i < LS_MAX_FUSED && fusion->parts[i].name; first += fusion->parts[i++].rows) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%.*s%s.%s", prefix, whole.name, fusion->parts[i].name, suffix);
        ls_tensor part = whole;
        part.name = name;
        part.stored = ls_disk_advance(whole.stored, first * row_bytes);
        part.module_row = first;
        *(is_bias ? &part.columns : &part.rows) = count * fusion->parts[i].rows;
        LS_TRY(ls_source_add(source, &part, err));
        entry = &source->entries[source->count - 1];
        entry->redundant = !writes_parts;
        ls_disk_place pieces[LS_MAX_EXPERTS];
        for (size_t e = 0; e < count; e++) pieces[e] = ls_disk_advance(part.stored, e * rows * row_bytes);
        if (count > 1) LS_TRY(join(entry, pieces, count, err));
    }
    return LS_OK;
}

ls_status ls_source_split(ls_source *source, const ls_fusion *fusion, const char *path, ls_error *err) {
    static const char *const suffixes[] = {"weight", "bias"};
    const size_t count = source->count;
    for (size_t s = 0; s < (fusion->stack ? 1 : LS_COUNT(suffixes)); s++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%s.%s", fusion->whole, suffixes[s]);
        for (size_t i = 0; i < count; i++)
            if (ls_is_in_layer(source->entries[i].tensor.name, name))
                LS_TRY(split_tensor(source, i, fusion, suffixes[s], path, err));
    }
    return source->count == count ? LS_OK : ls_source_index(source, path, err);
}

/* ---- Stacking ---- */

static bool is_like(const ls_tensor *a, const ls_tensor *b) {
    if (a->format != b->format || a->rows != b->rows || a->columns != b->columns) return false;
    const ls_module *m = a->modules, *n = b->modules;
    return !m || (m->scale_format == n->scale_format && m->group_rows == n->group_rows &&
                  m->group_columns == n->group_columns);
}

/* One matmul takes all the experts, so they cannot each have their own order of columns. */
static ls_status add_module(ls_source_entry *stack, size_t index, const ls_tensor *expert, const char *path,
                            ls_error *err) {
    if (ls_column_order(expert))
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: tensor %s is an expert with act-order (desc_act), which Lockstep cannot run; use a "
                       "quantization without it",
                       path, expert->name);
    const ls_module module = *expert->modules;
    ls_module *modules = ls_realloc(stack->modules, index + 1, sizeof *modules);
    if (!modules) return ls_out_of_memory(err);
    modules[index] = module;
    stack->tensor.modules = stack->modules = modules;
    return LS_OK;
}

/* The first expert's entry becomes the stack. Its new name sorts among its siblings', so other modules can be found. */
static ls_status stack_layer(ls_source *source, size_t layer, const char *module, const char *path, ls_error *err) {
    const size_t count = source->config.experts;
    ls_source_entry *stack = ls_source_find_in_layer(source, layer, module, "weight");
    if (stack && stack->tensor.modules)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: tensor %s has all the experts in one quantized module; use a "
                       "checkpoint with a module for each",
                       path, stack->tensor.name);
    if (stack) stack->tensor.stack = count;
    if (stack || !(stack = ls_source_find_in_layer(source, layer, module, "0"))) return LS_OK;
    ls_tensor *t = &stack->tensor;
    ls_disk_place pieces[LS_MAX_EXPERTS] = {t->stored};
    char name[NAME_SIZE];
    if (t->modules) LS_TRY(add_module(stack, 0, t, path, err));
    for (size_t e = 1; e < count; e++) {
        snprintf(name, sizeof name, "%zu", e);
        ls_source_entry *other = ls_source_find_in_layer(source, layer, module, name);
        if (!other || !is_like(t, &other->tensor))
            return ls_fail(err, LS_ERR_FORMAT,
                           "%s: tensor blk.%zu.%s.%zu is missing, or lacks the type and sizes that the first expert "
                           "calls for; download the model again",
                           path, layer, module, e);
        other->taken = other->redundant = true;
        pieces[e] = other->tensor.stored;
        if (t->modules) LS_TRY(add_module(stack, e, &other->tensor, path, err));
    }
    t->rows *= count;
    t->stack = count;
    LS_TRY(join(stack, pieces, LS_MAX(count, 1), err));
    snprintf(name, sizeof name, "blk.%zu.%s.weight", layer, module);
    return ls_source_rename(stack, name, err);
}

ls_status ls_source_stack_experts(ls_source *source, const char *module, const char *path, ls_error *err) {
    for (size_t layer = 0; layer < source->config.layers; layer++)
        LS_TRY(stack_layer(source, layer, module, path, err));
    return ls_source_index(source, path, err);
}
