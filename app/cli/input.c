#include "cli/input.h"

#include "cli/encoding.h"
#include "cli/report.h"
#include "server/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Far beyond any context, yet it stops an endless stream before memory runs out. */
enum { MAX_INPUT_MIB = 256, FIRST_CAPACITY = 1 << 16 };

void require_one_input(const command *cmd, const input_options *input, const char *text_option) {
    if (!input->text && !input->file) usage_error(cmd, "%s needs %s or -f", cmd->name, text_option);
    if (input->text && input->file) usage_error(cmd, "give either %s or -f, not both", text_option);
}

bool find_prompt(const command *cmd, input_options *input) {
    if (input->text && input->words.count)
        usage_error(cmd, "unexpected argument '%s'; put all that -p gives in quotes", input->words.items[0]);
    if (input->text || input->file) {
        require_one_input(cmd, input, "-p");
    } else if (input->words.count == 1 && strcmp(input->words.items[0], "-") == 0) {
        *input = (input_options){.file = "-"};
    } else if (!isatty(STDIN_FILENO) && ungetc(getchar(), stdin) != EOF) {
        input->file = "-";
    }
    return input->text || input->file || input->words.count;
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

static char *read_file(const input_options *input, size_t *length) {
    if (!is_stdin(input)) return read_text_file(input->file, "-f", length);
    char *bytes = read_stream(stdin, input_file_name(input), "-f", length);
    return bytes ? decode_text(bytes, length, input_file_name(input)) : NULL;
}

/* Takes over the file's text, which may be NULL, and adds what the arguments give after an empty line. */
static char *add_arguments(const input_options *input, char *text, size_t *length) {
    if (text && !input->words.count) return text;
    buffer all = {0};
    put_bytes(&all, text ? text : "", *length);
    if (text && *length) put(&all, text[*length - 1] == '\n' ? "\n" : "\n\n");
    free(text);
    if (input->text) put(&all, input->text);
    for (size_t i = 0; i < input->words.count; i++) put_format(&all, "%s%s", i ? " " : "", input->words.items[i]);
    *length = all.length;
    if (!all.failed) return all.data;
    buffer_release(&all);
    note(NO_MEMORY);
    return NULL;
}

static char *read_all(const input_options *input, bool keeps_crlf, size_t *length) {
    *length = 0;
    char *text = input->file ? read_file(input, length) : NULL;
    if (input->file && !text) return NULL;
    if (text && !keeps_crlf) {
        size_t kept = 0;
        for (size_t i = 0; i < *length; i++)
            if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
        *length = kept;
        text[kept] = '\0';
    }
    return add_arguments(input, text, length);
}

char *read_input(const input_options *input, size_t *length) { return read_all(input, true, length); }

char *read_prose(const input_options *input, size_t *length) { return read_all(input, false, length); }
