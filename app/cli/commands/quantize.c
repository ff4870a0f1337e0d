#include "cli/engine.h"
#include "cli/options.h"
#include "cli/output_file.h"
#include "cli/report.h"
#include "hub/progress.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    output_file file;
    hub_progress progress;
    uint64_t done;
    bool failed; /* and reported */
} destination;

static bool write_bytes(void *user, const void *bytes, size_t count, uint64_t total) {
    destination *d = user;
    if (d->done == 0 && isatty(STDERR_FILENO)) d->progress = hub_progress_start(d->file.name, 0, total);
    d->failed = !output_file_write(&d->file, bytes, count);
    d->done += count;
    hub_progress_update(&d->progress, d->done);
    return !d->failed;
}

static bool write_model(destination *d, const char *path, const ls_quantize_options *settings) {
    ls_error err;
    const ls_status status = ls_model_quantize(path, settings, write_bytes, d, &err);
    hub_progress_end(&d->progress);
    if (status != LS_OK) return !d->failed && fail("%s", err.message);
    return output_file_commit(&d->file);
}

static bool same_file(int folder_of_a, const char *a, const char *b) {
    struct stat first, second;
    return fstatat(folder_of_a, a, &first, 0) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* A folder's files, other than GGUF files, are the model's. So are all the parts of a split one. */
static bool is_part_of_model(const char *out, const char *model) {
    const size_t part_suffix = strlen("00001-of-00002.gguf"), length = strlen(model);
    const bool split = length > part_suffix && fnmatch("*-[0-9]*-of-[0-9]*.gguf", model, 0) == 0;
    const char *slash = strrchr(model, '/'), *name = slash ? slash + 1 : model;
    char *folder = split ? (slash ? strndup(model, (size_t)(name - model)) : strdup(".")) : strdup(model);
    DIR *entries = folder ? opendir(folder) : NULL;
    bool found = same_file(AT_FDCWD, model, out);
    for (const struct dirent *entry; entries && !found && (entry = readdir(entries));) {
        const bool belongs = split ? strlen(entry->d_name) == strlen(name) &&
                                         strncmp(entry->d_name, name, strlen(name) - part_suffix) == 0
                                   : fnmatch("*.gguf", entry->d_name, 0) != 0;
        found = belongs && same_file(dirfd(entries), entry->d_name, out);
    }
    if (entries) closedir(entries);
    free(folder);
    return found;
}

/* Not even --force allows this. */
static bool check_destination(const char *out, const char *model) {
    return !is_part_of_model(out, model) ||
           fail("%s is the model itself, or part of it, and would be lost; choose another name", out);
}

static bool quantize(char **arguments) {
    engine_options engine = {0};
    ls_quantize_options settings;
    ls_quantize_options_init(&settings);
    destination d = {0};
    const option options[] = {
        {.name = "OUT.gguf", .text = &d.file.name},
        {"--quant", NULL, "TYPE", "of the layers' matrices", .text = &settings.quant,
         .choices = "q8_0|q4_0|f16|f32|tq2_0|i2_s"},
        {"--head", NULL, "TYPE", "of the output head", .text = &settings.head, .choices = "q8_0|q4_0|f16|f32"},
        {"--force", NULL, NULL, "replace OUT.gguf if it exists", .flag = &d.file.force},
        THREADS_OPTION(engine, "CPU threads (default: one a processor)"),
        END_OF_OPTIONS,
    };
    engine.model = parse_arguments(&quantize_command, options, arguments);
    if (!d.file.name) usage_error(&quantize_command, "name the file to write, after MODEL");
    if (!settings.quant) usage_error(&quantize_command, "choose a type with --quant");
    settings.threads = engine.threads;

    /* Before a long download, and again once a hub's model has a path. */
    char *path =
        check_destination(d.file.name, engine.model) && output_file_open(&d.file) ? fetch_model(&engine) : NULL;
    const bool ok = path && check_destination(d.file.name, path) && write_model(&d, path, &settings);
    output_file_close(&d.file);
    free(path);
    return ok;
}

const command quantize_command = {
    .name = "quantize",
    .synopsis = "MODEL OUT.gguf --quant TYPE [options]",
    .summary = "Write a model as one GGUF file, in another type",
    .details = "tq2_0 and i2_s are for models that were trained ternary.\n"
               "Without --head, the head is q8_0 for q4_0, and f16 for the ternary types, unless it is\n"
               "quantized already. A tied embedding follows the head.\n",
    .model = MODEL_REQUIRED,
    .run = quantize,
};
