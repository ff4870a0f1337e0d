#include "text/bytes.h"

#include "base/error.h"
#include "base/memory.h"

ls_status ls_bytes_reserve(ls_bytes *buffer, size_t extra, ls_error *err) {
    if (buffer->data && extra <= buffer->capacity - buffer->length) return LS_OK;
    if (extra > SIZE_MAX / 2 - buffer->length) return ls_out_of_memory(err);
    const size_t capacity = LS_MAX(buffer->length + extra, 2 * buffer->length);
    void *data = ls_realloc(buffer->data, capacity, 1);
    if (!data) return ls_out_of_memory(err);
    buffer->data = data;
    buffer->capacity = capacity;
    return LS_OK;
}

ls_status ls_bytes_append(ls_bytes *buffer, const void *bytes, size_t length, ls_error *err) {
    LS_TRY(ls_bytes_reserve(buffer, length, err));
    if (length) memcpy((char *)buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    return LS_OK;
}
