#include "json/json.h"

#define LARGEST_EXACT_INTEGER 0x1p53

json_t *ls_json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

ls_str ls_json_text(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) ? (ls_str){json_string_value(value), json_string_length(value)} : ls_str_of("");
}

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
