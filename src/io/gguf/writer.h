/* Builds the header of a GGUF file in memory. It remembers that memory ran out, and its owner checks once. */
#ifndef LS_IO_GGUF_WRITER_H
#define LS_IO_GGUF_WRITER_H

#include "io/gguf/gguf.h"

/* Starts zeroed; `data` goes to ls_free. No key may be put twice. */
typedef struct {
    uint8_t *data;
    size_t length, capacity;
    uint64_t keys, tensors;
    bool failed;
} ls_gguf_writer;

void ls_gguf_put_bool(ls_gguf_writer *writer, const char *key, bool value);
void ls_gguf_put_u32(ls_gguf_writer *writer, const char *key, uint32_t value);
void ls_gguf_put_i32(ls_gguf_writer *writer, const char *key, int32_t value);
void ls_gguf_put_f32(ls_gguf_writer *writer, const char *key, float value);
void ls_gguf_put_string(ls_gguf_writer *writer, const char *key, const char *text, size_t length);

static inline void ls_gguf_put_text(ls_gguf_writer *writer, const char *key, const char *text) {
    ls_gguf_put_string(writer, key, text, strlen(text));
}

/* Starts an array of numbers, LS_GGUF_BOOL or LS_GGUF_STRING. Exactly `count` additions follow. */
void ls_gguf_put_array(ls_gguf_writer *writer, const char *key, ls_gguf_type type, size_t count);
void ls_gguf_add_bytes(ls_gguf_writer *writer, const void *value, size_t size);
void ls_gguf_add_string(ls_gguf_writer *writer, const char *text, size_t length);

/* A key and its value, as ls_gguf_key gives them. */
void ls_gguf_put_copy(ls_gguf_writer *writer, ls_str stored);

/* After the last key. */
void ls_gguf_put_tensor(ls_gguf_writer *writer, const ls_gguf_tensor *tensor);

/* Pads the header to where the tensors' data starts. */
ls_status ls_gguf_finish(ls_gguf_writer *writer, ls_error *err);

#endif
