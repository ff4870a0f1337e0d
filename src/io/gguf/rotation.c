#include "io/gguf/rotation.h"

#include "base/memory.h"
#include "io/architecture.h"
#include "plan/plan.h"

#include <stdio.h>

#define PREFIX "prism.hadamard."

static void expect_text(ls_keys *k, const char *key, const char *wanted) {
    ls_str value;
    ls_keys_require(k, key);
    if (ls_keys_text(k, key, &value) && !ls_str_is(value, wanted)) ls_keys_refuse(k, key, value, wanted);
}

static void refuse_number(ls_keys *k, const char *key, int64_t value, const char *supported) {
    char text[24];
    snprintf(text, sizeof text, "%lld", (long long)value);
    ls_keys_refuse(k, key, ls_str_of(text), supported);
}

static ls_status refuse(const ls_keys *k, const char *key, ls_str subject, const char *fault) {
    return ls_fail(k->err, LS_ERR_FORMAT, "%s: " PREFIX "%s %.*s%s; download or convert the model again", k->path, key,
                   LS_STR_ARGS(subject), fault);
}

/* Each width has its own, and they follow each other. */
static ls_status check_signs(const ls_keys *k, ls_gguf_array widths, ls_gguf_array values) {
    bool seen[LS_MAX_COLUMNS + 1] = {false}, sound = widths.count > 0;
    while (sound && widths.count) {
        int64_t width = ls_gguf_next_integer(&widths);
        sound = width > 0 && width <= LS_MAX_COLUMNS && (size_t)width <= values.count && !seen[width];
        if (sound) seen[width] = true;
        while (sound && width--) {
            const int64_t sign = ls_gguf_next_integer(&values);
            sound = sign == 1 || sign == -1;
        }
    }
    if (sound && !values.count) return LS_OK;
    return refuse(k, "sign_values", ls_str_of(""), "must hold 1 or -1 for each column of each of sign_widths, once");
}

static ls_status read_signs(ls_keys *k, ls_source *source) {
    ls_str mode = {0};
    ls_keys_require(k, "sign_mode");
    if (ls_keys_text(k, "sign_mode", &mode) && !ls_name_matches(mode, "identity explicit"))
        ls_keys_refuse(k, "sign_mode", mode, "explicit or identity");
    if (*k->status != LS_OK || ls_str_is(mode, "identity")) return *k->status;
    source->sign_widths = ls_keys_integers(k, "sign_widths");
    source->signs = ls_keys_integers(k, "sign_values");
    LS_TRY(*k->status);
    return check_signs(k, source->sign_widths, source->signs);
}

/* The embedding is the only table whose rows are turned back, and is no matrix that an input is turned for. */
static ls_status mark_tensors(const ls_keys *k, ls_source *source, const char *whole_key, bool inverse) {
    const char *key = whole_key + strlen(PREFIX);
    ls_gguf_array names = {0};
    LS_TRY(ls_gguf_get_strings(k->gguf, whole_key, &names, k->err));
    if (!names.count && !inverse) return refuse(k, key, ls_str_of(""), "is missing or empty");
    while (names.count) {
        const ls_str name = ls_gguf_next_string(&names);
        char text[LS_GGUF_NAME_SIZE];
        snprintf(text, sizeof text, "%.*s", LS_STR_ARGS(name));
        ls_source_entry *entry = ls_str_is(name, text) ? ls_source_find(source, text) : NULL;
        if (!entry) return refuse(k, key, name, " is no tensor of the file");
        ls_tensor *t = &entry->tensor;
        if (t->rotated || inverse != ls_str_is(name, LS_EMBEDDING_NAME))
            return refuse(k, key, name, " is out of place");
        if (t->columns % source->config.hadamard_size) return refuse(k, key, name, " is not whole blocks wide");
        if (!ls_source_signs(source, t->columns, NULL)) return refuse(k, key, name, " has a width with no signs");
        t->rotated = true;
    }
    return LS_OK;
}

ls_status ls_gguf_read_rotation(ls_source *source, const char *path, ls_error *err) {
    ls_config *c = &source->config;
    ls_status status = LS_OK;
    ls_keys k = {.gguf = source->parts[0], .path = path, .status = &status, .err = err, .prefix = PREFIX};
    int64_t version, size = 0;
    bool tied = false, grouped = false;
    if (!ls_keys_integer(&k, "version", &version)) return status;
    ls_keys_bool(&k, "tied_output", &tied);
    ls_keys_bool(&k, "gdn_v_grouped", &grouped);
    if (version != 1 + tied) refuse_number(&k, "version", version, "version 1, or version 2 and tied_output");
    expect_text(&k, "transform", "normalized-sylvester-walsh-hadamard");
    expect_text(&k, "axis", "input-last-dimension");
    ls_keys_require(&k, "block_size");
    ls_keys_integer(&k, "block_size", &size);
    if (size < LS_MIN_HADAMARD || size > LS_MAX_HADAMARD || size & (size - 1))
        refuse_number(&k, "block_size", size, "a power of two from 32 to 1024");
    c->hadamard_size = (uint32_t)size;
    LS_TRY(read_signs(&k, source));
    LS_TRY(mark_tensors(&k, source, PREFIX "weight_names", false));
    LS_TRY(mark_tensors(&k, source, PREFIX "inverse_weight_names", true));
    if (tied != (c->tied_head && ls_source_find(source, LS_EMBEDDING_NAME)->tensor.rotated))
        return refuse(&k, "tied_output", ls_str_of(""), "must say whether a rotated embedding is also the head");
    for (size_t i = 0; grouped && i < source->count; i++) ls_group_rotated_values(&source->entries[i].tensor, c);
    return LS_OK;
}
