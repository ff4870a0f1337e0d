/* Unicode's normalization form C, in O(n log n). */
#ifndef LS_TOKENIZER_NFC_H
#define LS_TOKENIZER_NFC_H

#include "base/bytes.h"

enum { LS_NFC_MOST_SHRINKING = 4 }; /* NFC leaves at least a quarter of a text's bytes */

/* `text` is valid UTF-8. `scratch` is the caller's, to be reused from call to call. */
ls_status ls_nfc_append(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err);

#endif
