/* GPT-2's alphabet, in which byte-level vocabularies spell each byte as one visible character: a space as U+0120. */
#ifndef LS_TOKENIZER_ALPHABET_H
#define LS_TOKENIZER_ALPHABET_H

#include "base/bytes.h"

enum { LS_BYTE_VALUES = 256, LS_MAX_LETTER = 2 /* bytes of UTF-8 */ };

/* Writes the letters for `bytes`, and returns their length. */
size_t ls_alphabet_spell(char *letters, ls_str bytes);

/* Takes one letter from the front of a text that is not empty and returns its byte, or -1 if it is no letter. */
int ls_alphabet_read(ls_str *letters);

#endif
