/* A file that is open for reading. It is never mapped: a mapping raises SIGBUS when the file shrinks, and shows new
 * bytes when it is rewritten. Here a read gives the bytes that the file had when it was opened, or fails. */
#ifndef LS_BASE_DISK_H
#define LS_BASE_DISK_H

#include <lockstep/base.h>

#include <time.h>

typedef struct ls_disk_file ls_disk_file;

typedef struct {
    const ls_disk_file *file;
    size_t offset;
} ls_disk_place;

/* Copies from memory that may be a GPU's. */
typedef struct ls_memory_reader {
    ls_status (*read)(const struct ls_memory_reader *self, void *out, const void *from, size_t bytes, ls_error *err);
} ls_memory_reader;

struct ls_disk_file {
    size_t size;
    struct timespec modified;
    int descriptor;
    ls_disk_place *pieces; /* of a joined file, which has no descriptor */
    size_t piece_bytes;
    const ls_memory_reader *reader; /* of memory that passes for a file, which has none either */
    const void *memory;
    char path[];
};

/* Refuses an empty file, and anything but a regular one. */
ls_status ls_disk_open(const char *path, ls_disk_file **out, ls_error *err);

/* Pieces of open files, each of `bytes`, as one file. It is the first piece's file as far as that piece's end, and then
 * the others follow. Those files must outlive it. */
ls_status ls_disk_join(const ls_disk_place *pieces, size_t count, size_t bytes, ls_disk_file **out, ls_error *err);

/* Memory as a file of this name. It and the reader must outlive that. */
ls_status ls_disk_borrow(const char *name, const ls_memory_reader *reader, const void *memory, size_t bytes,
                         ls_disk_file **out, ls_error *err);
static inline bool ls_disk_is_memory(const ls_disk_file *file) {
    return (file->pieces ? file->pieces->file : file)->reader;
}

void ls_disk_close(ls_disk_file *file);

static inline ls_disk_place ls_disk_advance(ls_disk_place place, size_t bytes) {
    return (ls_disk_place){place.file, place.offset + bytes};
}

/* The bytes must lie inside the file's `size`. Threads may share a file. */
ls_status ls_disk_read(void *out, ls_disk_place from, size_t bytes, ls_error *err);
ls_status ls_disk_compare(ls_disk_place a, ls_disk_place b, size_t bytes, bool *equal, ls_error *err);

#endif
