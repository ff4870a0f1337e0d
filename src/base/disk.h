/* A file that is open for reading. It is never mapped: a mapping raises SIGBUS when the file shrinks, and shows new
 * bytes when it is rewritten. Here a read gives the bytes that the file had when it was opened, or fails. */
#ifndef LS_BASE_DISK_H
#define LS_BASE_DISK_H

#include <lockstep/base.h>

#include <time.h>

typedef struct {
    size_t size;
    struct timespec modified;
    int descriptor;
    char path[];
} ls_disk_file;

/* Refuses an empty file, and anything but a regular one. */
ls_status ls_disk_open(const char *path, ls_disk_file **out, ls_error *err);
void ls_disk_close(ls_disk_file *file);

typedef struct {
    const ls_disk_file *file;
    size_t offset;
} ls_disk_place;

static inline ls_disk_place ls_disk_advance(ls_disk_place place, size_t bytes) {
    return (ls_disk_place){place.file, place.offset + bytes};
}

/* The bytes must lie inside the file's `size`. Threads may share a file. */
ls_status ls_disk_read(void *out, ls_disk_place from, size_t bytes, ls_error *err);
ls_status ls_disk_compare(ls_disk_place a, ls_disk_place b, size_t bytes, bool *equal, ls_error *err);

#endif
