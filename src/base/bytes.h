/* Bytes that are borrowed, and bytes that grow. */
#ifndef LS_BASE_BYTES_H
#define LS_BASE_BYTES_H

#include <lockstep/base.h>

#include <string.h>

/* Not terminated, and may hold NUL. */
typedef struct {
    const char *data;
    size_t length;
} ls_str;

static inline ls_str ls_str_of(const char *text) { return (ls_str){text, strlen(text)}; }

static inline ls_str ls_str_slice(ls_str text, size_t start, size_t end) {
    return (ls_str){text.data + start, end - start};
}

static inline bool ls_str_equal(ls_str a, ls_str b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

static inline bool ls_str_is(ls_str text, const char *word) { return ls_str_equal(text, ls_str_of(word)); }

static inline bool ls_str_starts_with(ls_str text, const char *start) {
    return text.length >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

static inline bool ls_str_ends_with(ls_str text, const char *end) {
    return text.length >= strlen(end) && ls_str_is(ls_str_slice(text, text.length - strlen(end), text.length), end);
}

/* The value of up to 7 hexadecimal digits, or -1 if one is none. */
int32_t ls_str_hex(ls_str digits);

/* The arguments of "%.*s", cut to a length that suits a message. */
#define LS_STR_ARGS(span) (int)((span).length < 80 ? (span).length : 80), (span).data

/* Starts zeroed; `data` goes to ls_free. */
typedef struct {
    void *data;
    size_t length, capacity; /* in bytes */
} ls_bytes;

/* Makes room for `extra` bytes after the buffer's length. */
ls_status ls_bytes_reserve(ls_bytes *buffer, size_t extra, ls_error *err);
ls_status ls_bytes_append(ls_bytes *buffer, const void *bytes, size_t length, ls_error *err);

static inline ls_str ls_bytes_str(const ls_bytes *bytes) { return (ls_str){bytes->data, bytes->length}; }

#endif
