/* Small files that are read whole, and paths. */
#ifndef LS_IO_FILE_H
#define LS_IO_FILE_H

#include "base/bytes.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} ls_file;

/* Reads all of a regular file, or refuses it if it is empty or has more than `limit` of `what`, such as "bytes of
 * JSON". A failure leaves `file` zeroed, which ls_file_free accepts. */
ls_status ls_file_read(const char *path, const char *what, size_t limit, ls_file *file, ls_error *err);
void ls_file_free(ls_file *file);

/* Some editors start a UTF-8 file with one. */
ls_str ls_skip_byte_order_mark(ls_str text);

/* For a file that failed to parse. If it is a well-known other thing, such as a web page or a Git LFS pointer, gives
 * words to follow "PATH is " that say so and name the way out. Otherwise NULL. */
const char *ls_file_lookalike(const ls_file *file);

/* Refuses a file that has more of something, such as "tensors", than a limit. */
ls_status ls_file_check_count(const char *path, const char *what, size_t count, size_t limit, ls_error *err);

/* Gives "folder/name" for ls_free, or NULL if memory ran out. */
char *ls_path_join(const char *folder, const char *name);

bool ls_path_is_folder(const char *path);

/* Whether the folder has such an entry. A broken link counts, so that opening it gives the message. */
bool ls_folder_has(const char *folder, const char *name);

#endif
