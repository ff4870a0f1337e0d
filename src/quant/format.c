#include "quant/format.h"

#include "base/memory.h"

#include <strings.h>

#define ENTRY(name) &ls_format_##name,
const ls_format *const ls_formats[] = {LS_EACH_FORMAT(ENTRY) NULL};

const ls_format *ls_format_named(const char *name) {
    for (const ls_format *const *format = ls_formats; *format; format++)
        if (strcasecmp((*format)->name, name) == 0) return *format;
    return NULL;
}

const ls_format *ls_format_of_gguf_type(uint32_t type) {
    for (const ls_format *const *format = ls_formats; *format; format++)
        if ((uint32_t)(*format)->gguf_type == type) return *format;
    return NULL;
}

const ls_format *ls_head_format(const ls_format *format) {
    if (ls_layout_is_ternary(format->layout)) return &ls_format_f16;
    return ls_layout_is_float(format->layout) ? format : &ls_format_q8_0;
}

size_t ls_tensor_bytes(const ls_tensor *tensor) {
    const ls_format *format = tensor->format;
    return LS_CEIL_DIV(tensor->rows * tensor->columns, format->block_weights) * format->block_bytes +
           format->trailer_bytes;
}

void ls_list_formats(char list[LS_LIST_SIZE]) {
    for (const ls_format *const *format = ls_formats; *format; format++) ls_list_append(list, (*format)->name);
}
