#include "cli/console.h"

#include "cli/encoding.h"
#include "cli/interrupt.h"
#include "cli/report.h"
#include "server/buffer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#define FIRST_PROMPT "> "
#define NEXT_PROMPT ". "

enum { PASTE_GAP_MILLISECONDS = 20 };

static bool drop_prefix(string_view *s, const char *prefix) {
    const size_t length = strlen(prefix);
    if (s->length < length || memcmp(s->text, prefix, length) != 0) return false;
    *s = (string_view){s->text + length, s->length - length};
    return true;
}

static bool drop_suffix(string_view *s, const char *suffix) {
    const size_t length = strlen(suffix);
    if (s->length < length || memcmp(s->text + s->length - length, suffix, length) != 0) return false;
    s->length -= length;
    return true;
}

static bool is_utf16(string_view s) { return drop_prefix(&s, "\xFF\xFE") || drop_prefix(&s, "\xFE\xFF"); }

console console_open(void) {
    const bool interactive = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
    return (console){.interactive = interactive, .editor = interactive ? editor_open() : NULL};
}

void console_close(console *c) {
    editor_close(c->editor);
    free(c->line);
}

/* The line's text is NULL if none came. */
static string_view read_raw_line(console *c, const char *prompt) {
    if (c->editor) {
        const char *line = editor_read(c->editor, prompt);
        return (string_view){line, line ? strlen(line) : 0};
    }
    if (c->interactive) fputs(prompt, stderr);
    const ssize_t length = getline(&c->line, &c->line_room, stdin);
    if (!interrupted()) return length < 0 ? (string_view){0} : (string_view){c->line, (size_t)length};
    clearerr(stdin);
    return (string_view){0};
}

static string_view read_line(console *c, const char *prompt) {
    set_interrupt_effect(c->interactive ? INTERRUPT_BREAKS_READ : INTERRUPT_ENDS_PROGRAM);
    string_view line = read_raw_line(c, prompt);
    if (!line.text) {
        if (c->interactive) fputc('\n', stderr);
        return line;
    }
    if (!c->started) drop_prefix(&line, UTF8_MARK);
    /* In UTF-16 the lines would not even end where they seem to, so none after it can be trusted. */
    if (!c->interactive && (memchr(line.text, '\0', line.length) || (!c->started && is_utf16(line)))) {
        c->fault = "standard input is UTF-16, or holds NULs; convert it to UTF-8";
        return (string_view){0};
    }
    c->started = true;
    drop_suffix(&line, "\n");
    drop_suffix(&line, "\r");
    return line;
}

/* `line` is what followed the opening quotes. A line that holds only quotes adds no empty line to the message. */
static void copy_quoted(console *c, string_view line, FILE *text) {
    const char *separator = "";
    for (bool first = true; line.text; first = false) {
        const bool last = drop_suffix(&line, MESSAGE_QUOTES);
        if (line.length > 0 || !(first || last)) {
            fputs(separator, text);
            fwrite(line.text, 1, line.length, text);
            separator = "\n";
        }
        if (last) return;
        line = read_line(c, NEXT_PROMPT);
    }
    if (!c->interactive && !c->fault)
        c->fault = "the input ends inside a message that starts with " MESSAGE_QUOTES "; end a line with them too";
}

static bool has_input(int milliseconds) { return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, milliseconds) > 0; }

/* In canonical mode, a terminal holds back a line until it ends. */
static bool has_unfinished_line(void) {
    struct termios usual;
    if (tcgetattr(STDIN_FILENO, &usual) != 0 || !(usual.c_lflag & ICANON)) return false;
    struct termios raw = usual;
    raw.c_lflag &= ~(tcflag_t)ICANON;
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    const bool has = tcsetattr(STDIN_FILENO, TCSANOW, &raw) == 0 && has_input(0);
    tcsetattr(STDIN_FILENO, TCSANOW, &usual);
    return has;
}

/* A terminal that does not mark a paste still sends it faster than anyone types. */
static bool paste_goes_on(const console *c) {
    return c->interactive && (has_input(PASTE_GAP_MILLISECONDS) || has_unfinished_line());
}

static void copy_unquoted(console *c, string_view line, FILE *text) {
    fwrite(line.text, 1, line.length, text);
    while (paste_goes_on(c)) {
        line = read_line(c, c->editor ? NEXT_PROMPT : ""); /* without one, the terminal has shown the line already */
        c->ended = !line.text && !interrupted();
        if (!line.text) return;
        fputc('\n', text);
        fwrite(line.text, 1, line.length, text);
    }
}

/* Sets *ended if the input ran out, or Ctrl-C came, before the message began. */
static bool read_once(console *c, typed_message *out, bool *ended) {
    FILE *text = open_memstream(&out->text, &out->length);
    if (!text) return fail(NO_MEMORY);
    string_view line = read_line(c, FIRST_PROMPT);
    *ended = !line.text;
    /* A paste has lines of its own, and may start with a docstring. */
    const bool is_one_line = line.text && !memchr(line.text, '\n', line.length);
    out->quoted = is_one_line && drop_prefix(&line, MESSAGE_QUOTES);
    if (out->quoted)
        copy_quoted(c, line, text);
    else if (line.length > 0)
        copy_unquoted(c, line, text);
    if (!close_memory_stream(text)) return false;
    if (c->fault) return fail("%s", c->fault);
    return !ferror(stdin) || fail("cannot read standard input: %s; check where it comes from", strerror(errno));
}

bool console_read(console *c, typed_message *out) {
    for (;;) {
        *out = (typed_message){0};
        if (c->ended) return true;
        bool ended = false;
        const bool ok = read_once(c, out, &ended);
        if (ok && out->length > 0 && !interrupted()) return true;
        free(out->text);
        out->text = NULL;
        if (!ok || (ended && !interrupted())) return ok;
    }
}
