/* The file has no name until it is whole, so not even SIGKILL leaves a part of it. Where the file system cannot do
 * that, the part has a name and a lock, and the next command to write in that folder removes it once the lock is free.
 */
#include "cli/output_file.h"

#include "cli/report.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PART_PREFIX "lockstep-unfinished-"
#define OWN_DESCRIPTORS "/proc/self/fd"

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

static bool starts_with(const char *path, const char *signature) {
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    while (*signature && getc(file) == (unsigned char)*signature) signature++;
    fclose(file);
    return !*signature;
}

static bool may_replace(const output_file *file) {
    struct stat old;
    if (file->force || lstat(file->name, &old) != 0) return true;
    if (stat(file->name, &old) == 0 && !S_ISBLK(old.st_mode) &&
        (!S_ISREG(old.st_mode) || old.st_size == 0 || (file->signature && starts_with(file->name, file->signature))))
        return true;
    return fail("%s exists%s and would be lost; choose another name, or replace it with --force", file->name,
                file->signature ? ", is another kind of file," : "");
}

static void remove_abandoned_parts(const char *folder) {
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (fnmatch(PART_PREFIX "*.part", entry->d_name, 0) != 0) continue;
        const int part = openat(dirfd(entries), entry->d_name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
        if (part < 0) continue;
        if (flock(part, LOCK_EX | LOCK_NB) == 0) unlinkat(dirfd(entries), entry->d_name, 0);
        close(part);
    }
    closedir(entries);
}

static int create_part(output_file *file, const char *folder) {
    remove_abandoned_parts(folder);
    char *path;
    if (asprintf(&path, "%s/" PART_PREFIX "%lld-%ld.part", folder, (long long)time(NULL), (long)getpid()) < 0)
        return -1;
    file->temporary = path;
    remove_on_signals(path);
#ifdef O_TMPFILE
    const int unnamed = access(OWN_DESCRIPTORS, X_OK) == 0 ? open(folder, O_WRONLY | O_TMPFILE, DEFFILEMODE) : -1;
    file->unnamed = unnamed >= 0;
    if (file->unnamed) return unnamed;
#endif
    return open(path, O_WRONLY | O_CREAT | O_EXCL, DEFFILEMODE);
}

static bool open_part(output_file *file) {
    char *copy = file->target ? strdup(file->target) : NULL;
    const int part = copy ? create_part(file, dirname(copy)) : -1;
    free(copy);
    if (part < 0) return false;
    flock(part, LOCK_EX); /* where locks do not work, no part is ever taken for abandoned either */
    file->stream = fdopen(part, "wb");
    if (!file->stream) close(part);
    return file->stream != NULL;
}

static bool open_stream(output_file *file) {
    struct stat old;
    if (stat(file->name, &old) != 0) {
        if (errno != ENOENT || *file->name == '\0' || strrchr(file->name, '\0')[-1] == '/') return false;
        file->target = strdup(file->name);
        return open_part(file);
    }
    if (!S_ISREG(old.st_mode)) {
        file->stream = fopen(file->name, "wb");
        return file->stream != NULL;
    }
    if (access(file->name, W_OK) != 0) return false; /* a rename would ignore that the file is read-only */
    file->target = realpath(file->name, NULL);
    return open_part(file) && fchmod(fileno(file->stream), old.st_mode & ACCESSPERMS) == 0;
}

bool output_file_open(output_file *file) { return may_replace(file) && (open_stream(file) || fail_to_write(file)); }

bool output_file_write(output_file *file, const void *data, size_t size) {
    return fwrite(data, 1, size, file->stream) == size || fail_to_write(file);
}

bool output_file_commit(output_file *file) {
    if (fflush(file->stream) != 0) return fail_to_write(file);
    if (!file->temporary) return true;
    char own[sizeof OWN_DESCRIPTORS + 16];
    snprintf(own, sizeof own, OWN_DESCRIPTORS "/%d", fileno(file->stream));
    if (fsync(fileno(file->stream)) != 0) return fail_to_write(file);
    /* Unlike a rename, a link replaces no file that has appeared in the meantime. */
    if (linkat(AT_FDCWD, file->unnamed ? own : file->temporary, AT_FDCWD, file->target, AT_SYMLINK_FOLLOW) == 0)
        return true;
    if (!may_replace(file)) return false;
    if (file->unnamed && linkat(AT_FDCWD, own, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) != 0)
        return fail_to_write(file);
    return rename(file->temporary, file->target) == 0 || fail_to_write(file);
}

void output_file_close(output_file *file) {
    if (file->stream) fclose(file->stream);
    if (file->temporary) unlink(file->temporary);
    unfinished = NULL;
    free(file->temporary);
    free(file->target);
}
