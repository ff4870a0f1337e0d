#include "cli/output_file.h"

#include "cli/report.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *_Atomic unfinished; /* the temporary file, for the signal handler */

static void remove_and_die(int number) {
    const char *path = unfinished;
    if (path) unlink(path);
    signal(number, SIG_DFL);
    raise(number);
}

static void remove_on_signals(const char *path) {
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM};
    unfinished = path;
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
        if (signal(signals[i], remove_and_die) == SIG_IGN) signal(signals[i], SIG_IGN); /* as under nohup */
}

static bool fail_to_write(const output_file *file) {
    return fail("cannot write %s: %s; check the path, its permissions and the free space", file->name, strerror(errno));
}

static bool open_temporary(output_file *file) {
    char *path;
    if (!file->target || asprintf(&path, "%s.%ld.part", file->target, (long)getpid()) < 0) return false;
    file->temporary = path;
    remove_on_signals(path);
    unlink(path); /* left by a killed process that had our id */
    file->stream = fopen(path, "wbx");
    return file->stream != NULL;
}

static bool open_stream(output_file *file) {
    struct stat old;
    if (stat(file->name, &old) != 0) {
        if (errno != ENOENT || *file->name == '\0') return false;
        file->target = strdup(file->name);
        return open_temporary(file);
    }
    if (!S_ISREG(old.st_mode)) {
        file->stream = fopen(file->name, "wb");
        return file->stream != NULL;
    }
    if (access(file->name, W_OK) != 0) return false; /* a rename would ignore that the file is read-only */
    file->target = realpath(file->name, NULL);
    return open_temporary(file) && fchmod(fileno(file->stream), old.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO)) == 0;
}

bool output_file_open(output_file *file, const char *path) {
    *file = (output_file){.name = path};
    return open_stream(file) || fail_to_write(file);
}

bool output_file_write(output_file *file, const void *data, size_t size) {
    return fwrite(data, 1, size, file->stream) == size || fail_to_write(file);
}

bool output_file_commit(output_file *file) {
    if (fflush(file->stream) != 0) return fail_to_write(file);
    if (!file->temporary) return true;
    return (fsync(fileno(file->stream)) == 0 && rename(file->temporary, file->target) == 0) || fail_to_write(file);
}

void output_file_close(output_file *file) {
    if (file->stream) fclose(file->stream);
    if (file->temporary) unlink(file->temporary);
    unfinished = NULL;
    free(file->temporary);
    free(file->target);
}
