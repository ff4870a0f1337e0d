#include "io/file.h"

#include "base/disk.h"
#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

ls_status ls_file_read(const char *path, const char *what, size_t limit, ls_file *file, ls_error *err) {
    *file = (ls_file){0};
    ls_disk_file *disk;
    LS_TRY(ls_disk_open(path, &disk, err));
    uint8_t *data = NULL;
    ls_status status = ls_file_check_count(path, what, disk->size, limit, err);
    if (status == LS_OK && !(data = ls_realloc(NULL, disk->size, 1))) status = ls_out_of_memory(err);
    if (status == LS_OK) status = ls_disk_read(data, (ls_disk_place){disk, 0}, disk->size, err);
    if (status == LS_OK)
        *file = (ls_file){data, disk->size};
    else
        ls_free(data);
    ls_disk_close(disk);
    return status;
}

void ls_file_free(ls_file *file) {
    ls_free((void *)file->data);
    *file = (ls_file){0};
}

ls_str ls_skip_byte_order_mark(ls_str text) {
    static const char mark[] = "\xEF\xBB\xBF";
    return ls_str_starts_with(text, mark) ? ls_str_slice(text, strlen(mark), text.length) : text;
}

ls_status ls_file_check_count(const char *path, const char *what, size_t count, size_t limit, ls_error *err) {
    if (count <= limit) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s has %zu %s, and the limit is %zu; download it again, or use another model", path, count, what,
                   limit);
}

char *ls_path_join(const char *folder, const char *name) {
    const size_t length = strlen(folder), size = length + strlen(name) + sizeof "/";
    char *path = ls_calloc(size, 1);
    if (path) snprintf(path, size, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/", name);
    return path;
}

bool ls_path_is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool ls_folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat about;
    if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) >= sizeof path) return false;
    return lstat(path, &about) == 0 || errno != ENOENT;
}

/* ---- What people end up with in place of a model file ---- */

#define WEB_PAGE "a web page, not a model file; download the file itself (a link with /resolve/, not /blob/)"
#define PICKLE "a zip archive or a PyTorch pickle; unpack it, or use the model's safetensors or GGUF version"
#define UTF16 "text in UTF-16; save it as UTF-8"
#define OLD_GGML "in a format from before GGUF; download or convert the model as GGUF"

enum { MOST_BLANKS = 1024 };

static const struct {
    const char *start, *verdict;
} signatures[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository"},
    {"<!", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"<HTML", WEB_PAGE},
    {"<head", WEB_PAGE},
    {"<?xml", WEB_PAGE},
    {"PK\x03\x04", PICKLE},
    {"\x80\x02", PICKLE},
    {"\x80\x04", PICKLE},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"\xFF\xFE", UTF16},
    {"\xFE\xFF", UTF16},
    {"lmgg", OLD_GGML},
    {"fmgg", OLD_GGML},
    {"tjgg", OLD_GGML},
};

static bool is_blank(uint8_t c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

const char *ls_file_lookalike(const ls_file *file) {
    size_t at = file->size - ls_skip_byte_order_mark((ls_str){(const char *)file->data, file->size}).length;
    while (at < LS_MIN(file->size, MOST_BLANKS) && is_blank(file->data[at])) at++;
    for (size_t i = 0; i < LS_COUNT(signatures); i++) {
        const size_t length = strlen(signatures[i].start);
        if (length <= file->size - at && memcmp(file->data + at, signatures[i].start, length) == 0)
            return signatures[i].verdict;
    }
    return NULL;
}
