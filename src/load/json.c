#include "load/json.h"

#include "base/error.h"
#include "load/file.h"

#include <string.h>

#define LARGEST_EXACT_INTEGER 0x1p53

static json_t *load(const uint8_t *text, size_t size, json_error_t *why) {
    json_t *json = json_loadb((const char *)text, size, JSON_ALLOW_NUL, why);
    if (json || json_error_code(why) != json_error_numeric_overflow) return json;
    return json_loadb((const char *)text, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, why);
}

ls_status ls_json_parse(const char *path, const uint8_t *text, size_t size, json_t **out, ls_error *err) {
    *out = NULL;
    const size_t skip =
        size >= strlen(LS_UTF8_BOM) && memcmp(text, LS_UTF8_BOM, strlen(LS_UTF8_BOM)) == 0 ? strlen(LS_UTF8_BOM) : 0;
    json_error_t why = {0};
    json_t *json = load(text + skip, size - skip, &why);
    if (json_is_object(json)) {
        *out = json;
        return LS_OK;
    }
    if (json) {
        json_decref(json);
        return ls_fail(err, LS_ERR_FORMAT, "%s holds a JSON list, not an object; download it again", path);
    }
    if (json_error_code(&why) == json_error_out_of_memory) return ls_out_of_memory(err);
    const char *other = ls_file_lookalike(&(ls_file){text + skip, size - skip});
    if (other) return ls_fail(err, LS_ERR_FORMAT, "%s is %s", path, other);
    return ls_fail(err, LS_ERR_FORMAT, "%s has cut or damaged JSON (line %d: %s); download it again", path, why.line,
                   why.text);
}

ls_status ls_json_read(const char *folder, const char *name, json_t **out, ls_error *err) {
    *out = NULL;
    char *path = ls_path_join(folder, name);
    if (!path) return ls_out_of_memory(err);
    ls_file file;
    ls_status status = ls_file_map(path, &file, err);
    if (status == LS_OK) status = ls_json_parse(path, file.data, file.size, out, err);
    ls_file_unmap(&file);
    ls_free(path);
    return status;
}

json_t *ls_json_member(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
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
