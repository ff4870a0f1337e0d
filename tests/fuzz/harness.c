#include "fuzz/harness.h"

#include "base/memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MARK "==> "
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_-."

enum { MOST_FILES = 8, LONGEST_LINE = 80, MOST_FILLER = 1 << 20 };
enum { FILLER = 0x3C }; /* a small number in every type of float */

void fuzz_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
    abort();
}

bool fuzz_succeeded(ls_status status, const ls_error *err) {
    REQUIRE(status != LS_ERR_MEMORY);
    REQUIRE(status == LS_OK || *err->message);
    return status == LS_OK;
}

/* ---- The scratch folder ---- */

static char folder[PATH_MAX / 2], subfolder[PATH_MAX / 2 + sizeof "/p"], paths[MOST_FILES][PATH_MAX];
static size_t file_count;

static void remove_files(void) {
    while (file_count) unlink(paths[--file_count]);
}

static void remove_folder(void) {
    remove_files();
    rmdir(subfolder);
    rmdir(folder);
}

static void start_folder(void) {
    remove_files();
    if (*folder) return;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/lockstep-XXXXXX", parent && *parent ? parent : "/tmp");
    REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    snprintf(subfolder, sizeof subfolder, "%s/p", folder);
    REQUIRE(mkdir(subfolder, S_IRWXU) == 0);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static void add_file(const char *name, const uint8_t *data, size_t size, size_t filler_size) {
    static uint8_t filler[MOST_FILLER];
    if (!*filler) memset(filler, FILLER, sizeof filler);
    char *path = paths[file_count++];
    snprintf(path, sizeof *paths, "%s/%s", folder, strcmp(name, "pooling.json") == 0 ? "p/config.json" : name);
    FILE *file = fopen(path, "wb");
    REQUIRE(file);
    if (ends_with(name, ".safetensors") && size && *data == '{') fwrite(&(uint64_t){size}, sizeof(uint64_t), 1, file);
    fwrite(data, 1, size, file);
    fwrite(filler, 1, LS_MIN(filler_size, sizeof filler), file);
    REQUIRE(fclose(file) == 0);
}

/* `entry` is all that lies between one mark and the next. */
static void add_entry(const uint8_t *entry, size_t size) {
    const uint8_t *line_end = memchr(entry, '\n', LS_MIN(size, LONGEST_LINE));
    if (!line_end || *entry == '.') return;
    const size_t line_size = (size_t)(line_end - entry) + 1;
    char line[LONGEST_LINE + 1] = "";
    memcpy(line, entry, line_size);
    const size_t name_length = strspn(line, NAME_LETTERS);
    line[name_length] = '\0';
    if (name_length) add_file(line, line_end + 1, size - line_size, strtoul(line + name_length + 1, NULL, 10));
}

const char *fuzz_unpack(const uint8_t *bundle, size_t size) {
    start_folder();
    const uint8_t *end = bundle + size, *mark = memmem(bundle, size, FILE_MARK, strlen(FILE_MARK));
    while (mark && file_count < MOST_FILES) {
        const uint8_t *entry = mark + strlen(FILE_MARK);
        mark = memmem(entry, (size_t)(end - entry), FILE_MARK, strlen(FILE_MARK));
        add_entry(entry, (size_t)((mark ? mark : end) - entry));
    }
    return file_count && ends_with(paths[0], ".gguf") ? paths[0] : folder;
}

const char *fuzz_write(const char *name, const uint8_t *data, size_t size) {
    start_folder();
    add_file(name, data, size, 0);
    return folder;
}
