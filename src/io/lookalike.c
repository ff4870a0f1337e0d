/* What people end up with in place of a model file. */
#include "base/memory.h"
#include "io/file.h"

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
