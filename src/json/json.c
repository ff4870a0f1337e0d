#include "json/json.h"

#include "base/error.h"
#include "io/file.h"
#include "json/tree.h"

#include <string.h>

#define LARGEST_EXACT_INTEGER 0x1p53

ls_status ls_json_parse(const char *path, const uint8_t *text, size_t size, json_t **out, ls_error *err) {
    *out = NULL;
    LS_TRY(ls_file_check_count(path, "bytes of JSON", size, LS_MAX_JSON_BYTES, err));
    const ls_str rest = ls_skip_byte_order_mark((ls_str){(const char *)text, size});
    ls_json_fault why;
    json_t *json;
    if (ls_json_build(rest, LS_JSON_STRICT, &json, &why, err) == LS_ERR_MEMORY) return LS_ERR_MEMORY;
    if (json_is_object(json)) {
        *out = json;
        return LS_OK;
    }
    if (json) {
        json_decref(json);
        return ls_fail(err, LS_ERR_FORMAT, "%s holds JSON that is not an object; download it again", path);
    }
    const char *other = ls_file_lookalike(&(ls_file){text, size});
    if (other) return ls_fail(err, LS_ERR_FORMAT, "%s is %s", path, other);
    return ls_fail(err, LS_ERR_FORMAT, "%s has cut or damaged JSON (line %zu: %s); download it again", path, why.line,
                   why.cause);
}

ls_status ls_json_read(const char *folder, const char *name, json_t **out, ls_error *err) {
    *out = NULL;
    char *path = ls_path_join(folder, name);
    if (!path) return ls_out_of_memory(err);
    ls_file file;
    ls_status status = ls_file_read(path, "bytes of JSON", LS_MAX_JSON_BYTES, &file, err);
    if (status == LS_OK) status = ls_json_parse(path, file.data, file.size, out, err);
    ls_file_free(&file);
    ls_free(path);
    return status;
}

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
