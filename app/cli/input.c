#include "cli/input.h"

#include "cli/encoding.h"
#include "cli/options.h"
#include "cli/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Far beyond any context, yet it stops an endless stream before memory runs out. */
enum { MAX_INPUT_MIB = 256, FIRST_CAPACITY = 1 << 16 };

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

char *read_text_file(const char *path, const char *option_name, size_t *length) {
    FILE *stream = fopen(path, "rb");
    if (!stream) {
        note("cannot open %s: %s; check the path given to %s", path, strerror(errno), option_name);
        return NULL;
    }
    char *bytes = read_stream(stream, path, option_name, length);
    fclose(stream);
    return bytes ? decode_text(bytes, length, path) : NULL;
}

char *read_input(const input_options *input, size_t *length) {
    if (input->text) {
        *length = strlen(input->text);
        char *copy = allocate(*length + 1, 1);
        return copy ? memcpy(copy, input->text, *length + 1) : NULL;
    }
    if (!is_stdin(input)) return read_text_file(input->file, "-f", length);
    char *bytes = read_stream(stdin, input_file_name(input), "-f", length);
    return bytes ? decode_text(bytes, length, input_file_name(input)) : NULL;
}

char *read_prose(const input_options *input, size_t *length) {
    char *text = read_input(input, length);
    if (!text || input->text) return text;
    size_t kept = 0;
    for (size_t i = 0; i < *length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
    text[ *length = kept] = '\0';
    return text;
}
