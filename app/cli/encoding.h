/* The encodings that text files come in. */
#ifndef CLI_ENCODING_H
#define CLI_ENCODING_H

#include <stddef.h>

#define UTF8_MARK "\xEF\xBB\xBF"

/* Takes over a file's terminated bytes, and gives them as UTF-8 with no byte order mark; or NULL, after reporting. */
char *decode_text(char *bytes, size_t *length, const char *name);

/* The length of the UTF-8 character at the front of a terminated text, or 0 if there is none. */
int character_length(const unsigned char *c);

#endif
