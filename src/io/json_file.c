#include "io/json_file.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "json/tree.h"

static ls_status parse(const char *path, const uint8_t *text, size_t size, json_type type, json_t **out,
                       ls_error *err) {
    *out = NULL;
    LS_TRY(ls_file_check_count(path, "bytes of JSON", size, LS_MAX_JSON_BYTES, err));
    const ls_str rest = ls_skip_byte_order_mark((ls_str){(const char *)text, size});
    ls_json_fault why;
    json_t *json;
    if (ls_json_build(rest, LS_JSON_STRICT, &json, &why, err) == LS_ERR_MEMORY) return LS_ERR_MEMORY;
    if (json && json_typeof(json) == type) {
        *out = json;
        return LS_OK;
    }
    if (json) {
        json_decref(json);
        return ls_fail(err, LS_ERR_FORMAT, "%s holds JSON that is not %s; download it again", path,
                       type == JSON_OBJECT ? "an object" : "a list");
    }
    const char *other = ls_file_lookalike(&(ls_file){text, size});
    if (other) return ls_fail(err, LS_ERR_FORMAT, "%s is %s", path, other);
    return ls_fail(err, LS_ERR_FORMAT, "%s has cut or damaged JSON (line %zu: %s); download it again", path, why.line,
                   why.cause);
}

ls_status ls_json_parse(const char *path, const uint8_t *text, size_t size, json_t **out, ls_error *err) {
    return parse(path, text, size, JSON_OBJECT, out, err);
}

static ls_status read_file(const char *folder, const char *name, json_type type, json_t **out, ls_error *err) {
    *out = NULL;
    char *path = ls_path_join(folder, name);
    if (!path) return ls_out_of_memory(err);
    ls_file file;
    ls_status status = ls_file_read(path, "bytes of JSON", LS_MAX_JSON_BYTES, &file, err);
    if (status == LS_OK) status = parse(path, file.data, file.size, type, out, err);
    ls_file_free(&file);
    ls_free(path);
    return status;
}

ls_status ls_json_read(const char *folder, const char *name, json_t **out, ls_error *err) {
    return read_file(folder, name, JSON_OBJECT, out, err);
}

ls_status ls_json_read_list(const char *folder, const char *name, json_t **out, ls_error *err) {
    return read_file(folder, name, JSON_ARRAY, out, err);
}
