/* The keys of a GGUF file that holds a source's model. */
#ifndef LS_EXPORT_KEYS_H
#define LS_EXPORT_KEYS_H

#include "io/gguf/writer.h"
#include "io/loader.h"

/* `format` is that of most of the matrices. */
ls_status ls_save_keys(ls_gguf_writer *writer, const ls_source *source, const char *path, const ls_format *format,
                       ls_error *err);

#endif
