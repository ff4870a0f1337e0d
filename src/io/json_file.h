/* Files of JSON, with messages that name them. */
#ifndef LS_IO_JSON_FILE_H
#define LS_IO_JSON_FILE_H

#include "json/json.h"

enum { LS_MAX_JSON_BYTES = 32 << 20 };

/* These give an object, for json_decref, or NULL on failure. `path` names the text in messages. A UTF-8 BOM is skipped,
 * and an integer beyond 64 bits, as tokenizer_config.json often has, is read as a real. */
ls_status ls_json_parse(const char *path, const uint8_t *text, size_t size, json_t **out, ls_error *err);
ls_status ls_json_read(const char *folder, const char *name, json_t **out, ls_error *err);
/* The same for a file that holds a list. */
ls_status ls_json_read_list(const char *folder, const char *name, json_t **out, ls_error *err);

#endif
