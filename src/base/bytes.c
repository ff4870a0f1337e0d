#include "base/bytes.h"

#include "base/error.h"
#include "base/memory.h"

int32_t ls_str_hex(ls_str digits) {
    static const char lower[] = "0123456789abcdef", upper[] = "0123456789ABCDEF";
    int32_t value = 0;
    for (size_t i = 0; i < digits.length; i++) {
        int32_t digit = 0;
        while (lower[digit] && digits.data[i] != lower[digit] && digits.data[i] != upper[digit]) digit++;
        if (!lower[digit]) return -1;
        value = value << 4 | digit;
    }
    return value;
}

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
