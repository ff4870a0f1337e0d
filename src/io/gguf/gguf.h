/* The GGUF container: keys and tensor records, with no knowledge of models or of tensor types. */
#ifndef LS_IO_GGUF_GGUF_H
#define LS_IO_GGUF_GGUF_H

#include "base/bytes.h"
#include "base/disk.h"

enum { LS_GGUF_VERSION = 3, LS_GGUF_ALIGNMENT = 32 /* unless a key says otherwise */ };
enum { LS_MAX_TENSORS = 1 << 16, LS_MAX_KEYS = 1 << 16 }; /* of a whole model, in any kind of file */

typedef enum {
    LS_GGUF_U8,
    LS_GGUF_I8,
    LS_GGUF_U16,
    LS_GGUF_I16,
    LS_GGUF_U32,
    LS_GGUF_I32,
    LS_GGUF_F32,
    LS_GGUF_BOOL,
    LS_GGUF_STRING,
    LS_GGUF_ARRAY,
    LS_GGUF_U64,
    LS_GGUF_I64,
    LS_GGUF_F64,
    LS_GGUF_TYPES
} ls_gguf_type;

/* Immutable once open. Every string, array and record that it gives out lives until it is closed. */
typedef struct ls_gguf ls_gguf;

/* Checks the whole header, but not that the tensors' data is there. For any part of a split model it opens the first.
 */
ls_status ls_gguf_open(const char *path, ls_gguf **out, ls_error *err);
void ls_gguf_close(ls_gguf *gguf);
const char *ls_gguf_path(const ls_gguf *gguf);

enum { LS_GGUF_MAX_PARTS = 1024 };

ls_status ls_gguf_part_count(const ls_gguf *gguf, unsigned *count, ls_error *err);
ls_status ls_gguf_open_part(const ls_gguf *known, unsigned index, ls_gguf **out, ls_error *err);

/* The limits of a header hold for all the parts together. Start from zeros, and add each part. */
typedef struct {
    size_t keys, tensors, bytes;
} ls_gguf_tally;
ls_status ls_gguf_add_to_tally(const ls_gguf *gguf, ls_gguf_tally *tally, ls_error *err);

/* A cursor over an array. */
typedef struct {
    size_t count; /* the elements left, each of which takes at least a byte of the file */
    const uint8_t *next;
    uint32_t type;
} ls_gguf_array;

bool ls_gguf_has(const ls_gguf *gguf, const char *key);

/* A key's name, and all the bytes that the file has for it. False past the last. */
bool ls_gguf_key(const ls_gguf *gguf, size_t index, ls_str *name, ls_str *stored);
/* That key's value, of any type. */
ls_gguf_array ls_gguf_value(const ls_gguf *gguf, size_t index);
/* The same bytes by the key's name, or none. */
ls_str ls_gguf_stored(const ls_gguf *gguf, ls_str name);

/* A string is bytes of the file, and not always UTF-8.
 * An absent key is no failure and leaves *value alone, so set the default first. A value of another type is
 * LS_ERR_FORMAT. Any width will do, an integer also counts as a number, and a lone value as an array of one. */
ls_status ls_gguf_get_bool(const ls_gguf *gguf, const char *key, bool *value, ls_error *err);
ls_status ls_gguf_get_integer(const ls_gguf *gguf, const char *key, int64_t *value, ls_error *err);
ls_status ls_gguf_get_number(const ls_gguf *gguf, const char *key, double *value, ls_error *err);
ls_status ls_gguf_get_string(const ls_gguf *gguf, const char *key, ls_str *value, ls_error *err);
ls_status ls_gguf_get_integers(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err);
ls_status ls_gguf_get_numbers(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err);
ls_status ls_gguf_get_strings(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err);

/* Each takes the next element of an array from the matching look-up, whose count must not be 0.
 * An integer above INT64_MAX reads as INT64_MAX. */
int64_t ls_gguf_next_integer(ls_gguf_array *array);
double ls_gguf_next_number(ls_gguf_array *array);
ls_str ls_gguf_next_string(ls_gguf_array *array);

enum { LS_GGUF_MAX_RANK = 4, LS_GGUF_NAME_SIZE = 64 };

typedef struct {
    char name[LS_GGUF_NAME_SIZE];
    uint64_t dimensions[LS_GGUF_MAX_RANK]; /* the contiguous one first; 1 beyond the rank */
    uint64_t offset;
    uint32_t type;
} ls_gguf_tensor;

/* The records in file order. */
const ls_gguf_tensor *ls_gguf_tensors(const ls_gguf *gguf, size_t *count);

/* Where a tensor's data starts; with no file, if that ends before `bytes` of it. */
ls_disk_place ls_gguf_tensor_place(const ls_gguf *gguf, const ls_gguf_tensor *tensor, size_t bytes);

#endif
