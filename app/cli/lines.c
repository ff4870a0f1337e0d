#include "cli/lines.h"

#include "cli/encoding.h"
#include "cli/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool lines_open(line_reader *r, const input_options *input) {
    r->name = input_file_name(input);
    r->stream = strcmp(input->file, "-") == 0 ? stdin : fopen(input->file, "rb");
    if (!r->stream) return fail("cannot open %s: %s; check the path given to -f", r->name, strerror(errno));
    const int first = ungetc(getc(r->stream), r->stream);
    if (ferror(r->stream)) return fail("cannot read %s: %s; give -f a text file", r->name, strerror(errno));
    if (first != 0xFF && first != 0xFE) return true; /* which start UTF-16's byte order marks */
    size_t length;
    if (!(r->converted = read_input(input, &length))) return false;
    if (r->stream != stdin) fclose(r->stream);
    r->converted[length] = '\n'; /* in place of its terminator, so that even an empty text has a byte */
    r->stream = fmemopen(r->converted, length + 1, "r");
    return r->stream || fail(NO_MEMORY);
}

void lines_close(line_reader *r) {
    if (r->stream && r->stream != stdin) fclose(r->stream);
    free(r->converted);
    buffer_release(&r->line);
}

/* False at the end. */
static bool read_line(line_reader *r, size_t most) {
    buffer *line = &r->line;
    buffer_drop(line, line->length);
    int c;
    while ((c = getc_unlocked(r->stream)) != EOF && c != '\n')
        if (line->length < most) put_bytes(line, &(char){(char)c}, 1);
    r->number++;
    return c != EOF || line->length;
}

bool lines_next(line_reader *r, size_t limit) {
    buffer *line = &r->line;
    const size_t mark = strlen(UTF8_MARK);
    while (read_line(r, limit + sizeof UTF8_MARK "\r") && !ferror(r->stream) && !line->failed) {
        if (!line->length) continue;
        if (strncmp(line->data, UTF8_MARK, mark) == 0) buffer_drop(line, mark); /* joined files have one each */
        if (line->length && line->data[line->length - 1] == '\r') line->data[--line->length] = '\0';
        if (strspn(line->data, " \t") < line->length) return true;
    }
    if (line->failed) note(NO_MEMORY);
    if (ferror(r->stream)) note("cannot read %s: %s; check the file, and run this again", r->name, strerror(errno));
    r->failed = line->failed || ferror(r->stream);
    return false;
}
