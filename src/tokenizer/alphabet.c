#include "tokenizer/alphabet.h"

#include "base/utf8.h"

/* The invisible bytes take the codes from U+0100 in order: 0 to the space, delete to the no-break space, and the soft
 * hyphen. Every other byte keeps its own. */
enum {
    SPACE = 0x20,
    DELETE = 0x7F,
    NO_BREAK_SPACE = 0xA0,
    SOFT_HYPHEN = 0xAD,
    CODE_OF_NUL = 0x100,
    CODE_OF_DELETE = CODE_OF_NUL + SPACE + 1,
    CODE_OF_SOFT_HYPHEN = CODE_OF_DELETE + (NO_BREAK_SPACE - DELETE) + 1
};

static uint32_t code_of(uint32_t byte) {
    if (byte <= SPACE) return CODE_OF_NUL + byte;
    if (byte >= DELETE && byte <= NO_BREAK_SPACE) return CODE_OF_DELETE + (byte - DELETE);
    return byte == SOFT_HYPHEN ? CODE_OF_SOFT_HYPHEN : byte;
}

static int byte_of(uint32_t code) {
    if (code < CODE_OF_NUL) return code_of(code) == code ? (int)code : -1;
    if (code < CODE_OF_DELETE) return (int)(code - CODE_OF_NUL);
    if (code < CODE_OF_SOFT_HYPHEN) return (int)(DELETE + (code - CODE_OF_DELETE));
    return code == CODE_OF_SOFT_HYPHEN ? SOFT_HYPHEN : -1;
}

size_t ls_alphabet_spell(char *letters, ls_str bytes) {
    size_t length = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        const uint32_t code = code_of((unsigned char)bytes.data[i]);
        if (code < 0x80) {
            letters[length++] = (char)code;
        } else {
            letters[length++] = (char)(0xC0 | code >> 6);
            letters[length++] = (char)(0x80 | (code & 0x3F));
        }
    }
    return length;
}

int ls_alphabet_read(ls_str *letters) {
    const ls_character c = ls_utf8_first(letters->data, letters->length);
    *letters = ls_str_slice(*letters, c.length, letters->length);
    return c.state == LS_UTF8_WHOLE ? byte_of(c.code) : -1;
}
