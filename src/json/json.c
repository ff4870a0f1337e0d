#include "json/json.h"

#include "base/error.h"

#define LARGEST_EXACT_INTEGER 0x1p53

json_t *ls_json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

ls_str ls_json_string(const json_t *value) {
    return json_is_string(value) ? (ls_str){json_string_value(value), json_string_length(value)} : ls_str_of("");
}

ls_str ls_json_text(const json_t *object, const char *key) { return ls_json_string(json_object_get(object, key)); }

bool ls_json_integer(const json_t *value, int64_t *out) {
    if (json_is_integer(value)) {
        *out = json_integer_value(value);
        return true;
    }
    const double real = json_real_value(value);
    if (!json_is_real(value) || real < -LARGEST_EXACT_INTEGER || real > LARGEST_EXACT_INTEGER) return false;
    if ((double)(int64_t)real != real) return false;
    *out = (int64_t)real;
    return true;
}

static int append_dumped(const char *text, size_t length, void *out) {
    return ls_bytes_append(out, text, length, NULL) == LS_OK ? 0 : -1;
}

ls_status ls_json_escape(ls_bytes *out, ls_str text, ls_error *err) {
    const size_t start = out->length;
    json_t *string = json_stringn_nocheck(text.length ? text.data : "", text.length);
    const bool dumped = string && json_dump_callback(string, append_dumped, out, JSON_ENCODE_ANY) == 0;
    json_decref(string);
    if (!dumped) return ls_out_of_memory(err);
    out->length -= strlen("\"\"");
    memmove((char *)out->data + start, (char *)out->data + start + 1, out->length - start);
    return LS_OK;
}
