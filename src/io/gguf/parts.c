/* A model in several GGUF files, named STEM-00001-of-0000N.gguf. The first has the keys. */
#include "base/error.h"
#include "base/memory.h"
#include "io/gguf/gguf.h"

#include <stdio.h>
#include <string.h>

#define ENDING "-%05u-of-%05u.gguf"

enum { ENDING_LENGTH = sizeof "-00001-of-00002.gguf" - 1 };

static ls_status read_place(const ls_gguf *gguf, const char *path, unsigned *index, unsigned *count, ls_error *err) {
    int64_t number = 0, parts = 1;
    LS_TRY(ls_gguf_get_integer(gguf, "split.no", &number, err));
    LS_TRY(ls_gguf_get_integer(gguf, "split.count", &parts, err));
    if (parts == 0) parts = 1; /* as in a file that was merged again */
    if (number < 0 || number >= parts || parts > LS_GGUF_MAX_PARTS)
        return ls_fail(err, LS_ERR_FORMAT, "%s claims to be part %lld of %lld of a split model; download it again",
                       path, (long long)number, (long long)parts);
    *index = (unsigned)number;
    *count = (unsigned)parts;
    return LS_OK;
}

ls_status ls_gguf_part_count(const ls_gguf *gguf, unsigned *count, ls_error *err) {
    unsigned index;
    return read_place(gguf, ls_gguf_path(gguf), &index, count, err);
}

static ls_status open_checked(const char *path, unsigned index, unsigned count, ls_gguf **out, ls_error *err) {
    unsigned found_index, found_count;
    LS_TRY(ls_gguf_open_file(path, out, err));
    LS_TRY(read_place(*out, path, &found_index, &found_count, err));
    if (found_index == index && found_count == count) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT, "%s holds part %u of %u, against its name; download the split model again", path,
                   found_index + 1, found_count);
}

ls_status ls_gguf_open_part(const ls_gguf *known, unsigned index, ls_gguf **out, ls_error *err) {
    const char *known_path = ls_gguf_path(known);
    const size_t length = strlen(known_path);
    char ending[2 * ENDING_LENGTH];
    unsigned own, count;
    *out = NULL;
    LS_TRY(read_place(known, known_path, &own, &count, err));
    snprintf(ending, sizeof ending, ENDING, own + 1, count);
    if (length < ENDING_LENGTH || strcmp(known_path + length - ENDING_LENGTH, ending) != 0)
        return ls_fail(err, LS_ERR_IO,
                       "%s is one part of a split model; give it back a name that ends in %s, beside the others",
                       known_path, ending);
    char *path = ls_strndup(known_path, length);
    if (!path) return ls_out_of_memory(err);
    snprintf(ending, sizeof ending, ENDING, index + 1, count);
    memcpy(path + length - ENDING_LENGTH, ending, ENDING_LENGTH + 1);
    const ls_status status = open_checked(path, index, count, out, err);
    ls_free(path);
    if (status == LS_OK) return LS_OK;
    ls_gguf_close(*out);
    *out = NULL;
    return status;
}

ls_status ls_gguf_open(const char *path, ls_gguf **out, ls_error *err) {
    ls_gguf *given;
    unsigned index = 0, count;
    *out = NULL;
    LS_TRY(ls_gguf_open_file(path, &given, err));
    ls_status status = read_place(given, path, &index, &count, err);
    if (status == LS_OK && index == 0) {
        *out = given;
        return LS_OK;
    }
    if (status == LS_OK) status = ls_gguf_open_part(given, 0, out, err);
    ls_gguf_close(given);
    return status;
}
