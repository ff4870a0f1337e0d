#include "tokenizer/normalizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/nfc.h"

static const char *const prefix_names[] = {
    [LS_PREFIX_NEVER] = "never", [LS_PREFIX_ALWAYS] = "always", [LS_PREFIX_FIRST] = "first"};

bool ls_space_prefix_find(ls_str name, ls_space_prefix *prefix) {
    for (size_t i = 0; i < LS_COUNT(prefix_names); i++) {
        if (!prefix_names[i] || !ls_str_is(name, prefix_names[i])) continue;
        *prefix = (ls_space_prefix)i;
        return true;
    }
    return false;
}

const char *ls_space_prefix_name(ls_space_prefix prefix) { return prefix_names[prefix]; }

static bool gets_prefix(ls_space_prefix prefix, ls_str text, bool is_first) {
    if (prefix == LS_PREFIX_EVERY) return true;
    if (text.data[0] == ' ' || ls_str_starts_with(text, LS_SPACE_MARK)) return false;
    return prefix == LS_PREFIX_ALWAYS || (prefix == LS_PREFIX_FIRST && is_first);
}

static ls_status mark_spaces(ls_bytes *out, ls_str text, bool prefix, ls_error *err) {
    const ls_str mark = ls_str_of(LS_SPACE_MARK);
    if (prefix) LS_TRY(ls_bytes_append(out, mark.data, mark.length, err));
    for (const char *space; (space = memchr(text.data, ' ', text.length));) {
        const size_t length = (size_t)(space - text.data);
        LS_TRY(ls_bytes_append(out, text.data, length, err));
        LS_TRY(ls_bytes_append(out, mark.data, mark.length, err));
        text = ls_str_slice(text, length + 1, text.length);
    }
    return ls_bytes_append(out, text.data, text.length, err);
}

ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err) {
    if (normalizer->composes) {
        memory->composed.length = 0;
        LS_TRY(ls_nfc_append(&memory->composed, *text, &memory->scratch, err));
        *text = ls_bytes_str(&memory->composed);
    }
    if (normalizer->marks_spaces) {
        memory->marked.length = 0;
        LS_TRY(mark_spaces(&memory->marked, *text, gets_prefix(normalizer->prefix, *text, is_first), err));
        *text = ls_bytes_str(&memory->marked);
    }
    return LS_OK;
}

void ls_normalizing_release(ls_normalizing *memory) {
    ls_free(memory->composed.data);
    ls_free(memory->marked.data);
    ls_free(memory->scratch.data);
}
