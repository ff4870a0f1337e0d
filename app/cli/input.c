#include "cli/input.h"

#include "cli/options.h"
#include "cli/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Far beyond any context, yet it stops an endless stream before memory runs out. */
enum { MAX_INPUT_MIB = 256, FIRST_CAPACITY = 1 << 16 };
enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, SURROGATE_BITS = 10, FIRST_PAIR = 0x10000 };

void require_one_input(const command *cmd, const input_options *input, const char *text_option) {
    if (!input->text && !input->file) usage_error(cmd, "%s needs %s or -f", cmd->name, text_option);
    if (input->text && input->file) usage_error(cmd, "give either %s or -f, not both", text_option);
}

static bool is_stdin(const input_options *input) { return strcmp(input->file, "-") == 0; }

const char *input_file_name(const input_options *input) { return is_stdin(input) ? "standard input" : input->file; }

static char *read_stream(FILE *stream, const char *name, const char *option_name, size_t *length) {
    char *text = NULL;
    *length = 0;
    for (size_t capacity = FIRST_CAPACITY; capacity <= (size_t)MAX_INPUT_MIB << 20; capacity *= 2) {
        char *grown = realloc(text, capacity);
        if (grown) {
            text = grown;
            *length += fread(text + *length, 1, capacity - *length, stream);
        }
        if (!grown || ferror(stream)) {
            note("cannot read %s: %s; give %s a text file", name, strerror(errno), option_name);
            free(text);
            return NULL;
        }
        if (*length < capacity) {
            text[*length] = '\0';
            return text;
        }
    }
    note("%s holds %d MiB or more; give %s a shorter text", name, MAX_INPUT_MIB, option_name);
    free(text);
    return NULL;
}

static char *put_utf8(char *out, uint32_t code) {
    static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    int trailing = (code >= 0x80) + (code >= 0x800) + (code >= FIRST_PAIR);
    *out++ = (char)(leads[trailing] | code >> (6 * trailing));
    while (trailing-- > 0) *out++ = (char)(0x80 | ((code >> (6 * trailing)) & 0x3F));
    return out;
}

static uint32_t unit_at(const char *bytes, bool big_endian) {
    return (uint32_t)(unsigned char)bytes[!big_endian] << 8 | (unsigned char)bytes[big_endian];
}

static bool is_surrogate(uint32_t unit, uint32_t first) { return unit >> SURROGATE_BITS == first >> SURROGATE_BITS; }

/* `bytes` starts with the byte order mark. */
static char *from_utf16(const char *bytes, size_t *length, const char *name) {
    const bool big_endian = bytes[0] == '\xFE';
    char *text = allocate(*length / 2, 3); /* a unit gives at most three bytes, and the mark's are left for the NUL */
    if (!text) return NULL;
    char *out = text;
    size_t at = 2;
    for (; at + 2 <= *length; at += 2) {
        uint32_t code = unit_at(bytes + at, big_endian);
        if (is_surrogate(code, LOW_SURROGATES)) break;
        if (is_surrogate(code, HIGH_SURROGATES)) {
            const uint32_t low = at + 4 <= *length ? unit_at(bytes + at + 2, big_endian) : 0;
            if (!is_surrogate(low, LOW_SURROGATES)) break;
            code = FIRST_PAIR + ((code - HIGH_SURROGATES) << SURROGATE_BITS) + (low - LOW_SURROGATES);
            at += 2;
        }
        out = put_utf8(out, code);
    }
    if (at != *length) {
        note("%s starts as UTF-16 but is damaged at byte %zu; save it as UTF-8", name, at);
        free(text);
        return NULL;
    }
    *length = (size_t)(out - text);
    return text;
}

int character_length(const unsigned char *c) {
    if (c[0] < 0x80) return 1;
    if (c[0] < 0xC2 || c[0] > 0xF4) return 0;
    const int length = 2 + (c[0] >= 0xE0) + (c[0] >= 0xF0);
    for (int i = 1; i < length; i++)
        if ((c[i] & 0xC0) != 0x80) return 0;
    return length;
}

/* In UTF-16, every other byte of Latin text is a NUL. */
static bool check_utf8(const char *bytes, size_t length, const char *name) {
    size_t nuls = 0;
    for (size_t at = 0, step; at < length; at += step) {
        step = (size_t)character_length((const unsigned char *)bytes + at);
        if (step == 0) return fail("%s is not UTF-8 at byte %zu; save it as UTF-8", name, at);
        nuls += bytes[at] == '\0';
    }
    return nuls < 2 || nuls < length / 4 ||
           fail("%s looks like UTF-16 with no byte order mark; save it as UTF-8", name);
}

#define STARTS_WITH(bytes, length, mark) ((length) >= sizeof(mark) - 1 && memcmp(bytes, mark, sizeof(mark) - 1) == 0)

/* Takes over `bytes`. */
static char *decode(char *bytes, size_t *length, const char *name) {
    char *text = bytes;
    if (STARTS_WITH(bytes, *length, UTF8_MARK)) {
        *length -= strlen(UTF8_MARK);
        memmove(bytes, bytes + strlen(UTF8_MARK), *length + 1);
    } else if (STARTS_WITH(bytes, *length, "\xFF\xFE\0\0") || STARTS_WITH(bytes, *length, "\0\0\xFE\xFF")) {
        note("%s is UTF-32; save it as UTF-8", name);
        text = NULL;
    } else if (STARTS_WITH(bytes, *length, "\xFF\xFE") || STARTS_WITH(bytes, *length, "\xFE\xFF")) {
        text = from_utf16(bytes, length, name);
    }
    if (text == bytes && !check_utf8(bytes, *length, name)) text = NULL;
    if (text != bytes) free(bytes);
    return text;
}

char *read_text_file(const char *path, const char *option_name, size_t *length) {
    FILE *stream = fopen(path, "rb");
    if (!stream) {
        note("cannot open %s: %s; check the path given to %s", path, strerror(errno), option_name);
        return NULL;
    }
    char *bytes = read_stream(stream, path, option_name, length);
    fclose(stream);
    return bytes ? decode(bytes, length, path) : NULL;
}

char *read_input(const input_options *input, size_t *length) {
    if (input->text) {
        *length = strlen(input->text);
        char *copy = allocate(*length + 1, 1);
        return copy ? memcpy(copy, input->text, *length + 1) : NULL;
    }
    if (!is_stdin(input)) return read_text_file(input->file, "-f", length);
    char *bytes = read_stream(stdin, input_file_name(input), "-f", length);
    return bytes ? decode(bytes, length, input_file_name(input)) : NULL;
}
