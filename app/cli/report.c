#include "cli/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void note(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0) text = NULL;
    va_end(arguments);
    const char *line = text ? text : NO_MEMORY;
    fputs("lockstep: ", stderr);
    write_escaped(stderr, line, strlen(line), "");
    fputc('\n', stderr);
    free(text);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        note("out of memory for %zu items of %zu bytes; try a smaller --batch or a shorter input", count, size);
    return memory;
}

bool close_memory_stream(FILE *stream) {
    const bool whole = !ferror(stream);
    return (fclose(stream) == 0 && whole) || fail(NO_MEMORY);
}

void write_escaped(FILE *stream, const char *text, size_t length, const char *kept) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < length; i++) {
        const bool c0 = bytes[i] < ' ' || bytes[i] == 0x7F;
        const bool c1 = bytes[i] == 0xC2 && i + 1 < length && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xA0;
        if (c1) i++; /* the second byte is the code point */
        if (c1 || (c0 && (bytes[i] == 0 || !strchr(kept, bytes[i]))))
            fprintf(stream, "\\x%02x", bytes[i]);
        else
            fputc(bytes[i], stream);
    }
}

bool flush_stdout(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return true;
    return fail("cannot write to standard output: %s; check where it leads", strerror(errno));
}
