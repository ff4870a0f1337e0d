#include "io/gguf/writer.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

typedef struct {
    char magic[4];
    uint32_t version;
    uint64_t tensors, keys;
} preamble;

void ls_gguf_add_bytes(ls_gguf_writer *w, const void *value, size_t size) {
    w->length = LS_MAX(w->length, sizeof(preamble));
    if (!w->failed && w->length + size > w->capacity) {
        w->capacity = 2 * (w->length + size);
        uint8_t *data = ls_realloc(w->data, w->capacity, 1);
        w->failed = !data;
        if (data) w->data = data;
    }
    if (w->failed || size == 0) return;
    memcpy(w->data + w->length, value, size);
    w->length += size;
}

static void add_u32(ls_gguf_writer *w, uint32_t value) { ls_gguf_add_bytes(w, &value, sizeof value); }
static void add_u64(ls_gguf_writer *w, uint64_t value) { ls_gguf_add_bytes(w, &value, sizeof value); }

void ls_gguf_add_string(ls_gguf_writer *w, const char *text, size_t length) {
    add_u64(w, length);
    ls_gguf_add_bytes(w, text, length);
}

static void put(ls_gguf_writer *w, const char *key, ls_gguf_type type, const void *value, size_t size) {
    w->keys++;
    ls_gguf_add_string(w, key, strlen(key));
    add_u32(w, type);
    ls_gguf_add_bytes(w, value, size);
}

void ls_gguf_put_bool(ls_gguf_writer *w, const char *key, bool value) {
    put(w, key, LS_GGUF_BOOL, &(uint8_t){value}, 1);
}
void ls_gguf_put_u32(ls_gguf_writer *w, const char *key, uint32_t value) {
    put(w, key, LS_GGUF_U32, &value, sizeof value);
}
void ls_gguf_put_i32(ls_gguf_writer *w, const char *key, int32_t value) {
    put(w, key, LS_GGUF_I32, &value, sizeof value);
}
void ls_gguf_put_f32(ls_gguf_writer *w, const char *key, float value) {
    put(w, key, LS_GGUF_F32, &value, sizeof value);
}

void ls_gguf_put_string(ls_gguf_writer *w, const char *key, const char *text, size_t length) {
    put(w, key, LS_GGUF_STRING, NULL, 0);
    ls_gguf_add_string(w, text, length);
}

void ls_gguf_put_array(ls_gguf_writer *w, const char *key, ls_gguf_type type, size_t count) {
    put(w, key, LS_GGUF_ARRAY, NULL, 0);
    add_u32(w, type);
    add_u64(w, count);
}

void ls_gguf_put_copy(ls_gguf_writer *w, ls_str stored) {
    w->keys++;
    ls_gguf_add_bytes(w, stored.data, stored.length);
}

void ls_gguf_put_tensor(ls_gguf_writer *w, const ls_gguf_tensor *tensor) {
    uint32_t rank = LS_GGUF_MAX_RANK;
    while (rank > 1 && tensor->dimensions[rank - 1] == 1) rank--;
    w->tensors++;
    ls_gguf_add_string(w, tensor->name, strlen(tensor->name));
    add_u32(w, rank);
    for (uint32_t i = 0; i < rank; i++) add_u64(w, tensor->dimensions[i]);
    add_u32(w, tensor->type);
    add_u64(w, tensor->offset);
}

ls_status ls_gguf_finish(ls_gguf_writer *w, ls_error *err) {
    static const uint8_t zeros[LS_GGUF_ALIGNMENT];
    w->length = LS_MAX(w->length, sizeof(preamble));
    ls_gguf_add_bytes(w, zeros, LS_ROUND_UP(w->length, LS_GGUF_ALIGNMENT) - w->length);
    if (w->failed) return ls_out_of_memory(err);
    const preamble start = {{'G', 'G', 'U', 'F'}, LS_GGUF_VERSION, w->tensors, w->keys};
    memcpy(w->data, &start, sizeof start);
    return LS_OK;
}
