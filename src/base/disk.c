#include "base/disk.h"

#include "base/error.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

enum { LARGEST_READ = 1 << 30 /* macOS refuses 2 GiB */, COMPARED_BYTES = 128 << 10 };

static ls_status system_failure(const char *path, ls_error *err) {
    const int cause = errno;
    if (cause == ENOENT || cause == ENOTDIR)
        return ls_fail(err, LS_ERR_IO,
                       "%s does not exist; check the path, or name a hub's model to `lockstep` as hf:owner/name", path);
    if (cause == ENOMEM) return ls_out_of_memory(err);
    return ls_fail(err, LS_ERR_IO, "%s cannot be read (%s); %s", path, strerror(cause),
                   cause == EMFILE ? "raise the limit with `ulimit -n`" : "check the path and its permissions");
}

static ls_status open_regular(ls_disk_file *file, ls_error *err) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat about;
    if (file->descriptor < 0 || fstat(file->descriptor, &about) != 0) return system_failure(file->path, err);
    if (!S_ISREG(about.st_mode))
        return ls_fail(err, LS_ERR_IO, "%s is %s; give the path of a file on disk", file->path,
                       S_ISDIR(about.st_mode) ? "a folder" : "a pipe or a device");
    if (about.st_size == 0) return ls_fail(err, LS_ERR_FORMAT, "%s is empty; download it again", file->path);
    file->size = (size_t)about.st_size;
    file->modified = about.st_mtim;
    return LS_OK;
}

static ls_disk_file *new_file(const char *path) {
    ls_disk_file *file = ls_calloc(1, sizeof *file + strlen(path) + 1);
    if (!file) return NULL;
    memcpy(file->path, path, strlen(path) + 1);
    file->descriptor = -1;
    return file;
}

ls_status ls_disk_open(const char *path, ls_disk_file **out, ls_error *err) {
    *out = NULL;
    ls_disk_file *file = new_file(path);
    if (!file) return ls_out_of_memory(err);
    const ls_status status = open_regular(file, err);
    if (status == LS_OK)
        *out = file;
    else
        ls_disk_close(file);
    return status;
}

ls_status ls_disk_join(const ls_disk_place *pieces, size_t count, size_t bytes, ls_disk_file **out, ls_error *err) {
    *out = NULL;
    ls_disk_file *file = new_file(pieces[0].file->path);
    if (file) file->pieces = ls_calloc(count, sizeof *pieces);
    if (!file || !file->pieces) {
        ls_disk_close(file);
        return ls_out_of_memory(err);
    }
    memcpy(file->pieces, pieces, count * sizeof *pieces);
    file->piece_bytes = bytes;
    file->size = pieces[0].offset + count * bytes;
    *out = file;
    return LS_OK;
}

ls_status ls_disk_borrow(const char *name, const ls_memory_reader *reader, const void *memory, size_t bytes,
                         ls_disk_file **out, ls_error *err) {
    ls_disk_file *file = *out = new_file(name);
    if (!file) return ls_out_of_memory(err);
    file->reader = reader;
    file->memory = memory;
    file->size = bytes;
    return LS_OK;
}

void ls_disk_close(ls_disk_file *file) {
    if (!file) return;
    if (file->descriptor >= 0) close(file->descriptor);
    ls_free(file->pieces);
    ls_free(file);
}

static ls_status read_regular(void *out, ls_disk_place from, size_t bytes, ls_error *err) {
    const ls_disk_file *file = from.file;
    if (file->reader)
        return file->reader->read(file->reader, out, (const char *)file->memory + from.offset, bytes, err);
    size_t done = 0;
    while (done < bytes) {
        const ssize_t count = pread(file->descriptor, (char *)out + done, LS_MIN(bytes - done, LARGEST_READ),
                                    (off_t)(from.offset + done));
        if (count == 0) break;
        if (count > 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return system_failure(file->path, err);
    }
    /* A write sets the time before it changes the bytes, so looking afterwards misses none that the read saw. */
    struct stat now;
    if (fstat(file->descriptor, &now) != 0) return system_failure(file->path, err);
    if (done == bytes && (size_t)now.st_size == file->size && now.st_mtim.tv_sec == file->modified.tv_sec &&
        now.st_mtim.tv_nsec == file->modified.tv_nsec)
        return LS_OK;
    return ls_fail(err, LS_ERR_IO, "%s changed while it was being read; wait until it is fully written", file->path);
}

ls_status ls_disk_read(void *out, ls_disk_place from, size_t bytes, ls_error *err) {
    const ls_disk_place *pieces = from.file->pieces;
    if (!pieces) return read_regular(out, from, bytes, err);
    const size_t start = pieces[0].offset, size = from.file->piece_bytes;
    for (size_t done = 0, count; done < bytes; done += count) {
        const size_t at = from.offset + done, i = at < start ? 0 : (at - start) / size;
        const size_t left = start + (i + 1) * size - at;
        count = LS_MIN(bytes - done, left);
        const ls_disk_place place = {pieces[i].file, pieces[i].offset + size - left};
        LS_TRY(read_regular((char *)out + done, place, count, err));
    }
    return LS_OK;
}

ls_status ls_disk_compare(ls_disk_place a, ls_disk_place b, size_t bytes, bool *equal, ls_error *err) {
    uint8_t *first = ls_realloc(NULL, 2, COMPARED_BYTES);
    ls_status status = first ? LS_OK : ls_out_of_memory(err);
    *equal = true;
    for (size_t done = 0; done < bytes && status == LS_OK && *equal; done += COMPARED_BYTES) {
        const size_t count = LS_MIN(bytes - done, COMPARED_BYTES);
        status = ls_disk_read(first, ls_disk_advance(a, done), count, err);
        if (status == LS_OK) status = ls_disk_read(first + count, ls_disk_advance(b, done), count, err);
        *equal = status == LS_OK && memcmp(first, first + count, count) == 0;
    }
    ls_free(first);
    return status;
}
