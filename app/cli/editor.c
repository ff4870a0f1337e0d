#include "cli/editor.h"

#include <stdlib.h>

#ifdef CLI_HAS_LIBEDIT

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <string.h>

enum { HISTORY_LINES = 1000 };

struct editor {
    EditLine *line;
    History *history;
    const char *prompt;
};

static const char *current_prompt(EditLine *line) {
    editor *e = NULL;
    el_get(line, EL_CLIENTDATA, &e);
    return e->prompt;
}

/* libedit drops the characters that the locale lacks, and a container often sets no locale at all. */
static void use_utf8_locale(void) {
    static const char *const names[] = {"", "C.UTF-8", "en_US.UTF-8"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (setlocale(LC_CTYPE, names[i]) && strcmp(nl_langinfo(CODESET), "UTF-8") == 0) return;
}

editor *editor_open(void) {
    editor *e = calloc(1, sizeof *e);
    if (!e) return NULL;
    use_utf8_locale();
    e->line = el_init("lockstep", stdin, stderr, stderr);
    e->history = history_init();
    if (!e->line || !e->history) {
        editor_close(e);
        return NULL;
    }
    HistEvent event;
    history(e->history, &event, H_SETSIZE, HISTORY_LINES);
    history(e->history, &event, H_SETUNIQUE, 1);
    el_set(e->line, EL_HIST, history, e->history);
    el_set(e->line, EL_CLIENTDATA, e);
    el_set(e->line, EL_PROMPT, current_prompt);
    el_set(e->line, EL_EDITOR, "emacs");
    el_set(e->line, EL_SIGNAL, 1); /* restores the terminal on Ctrl-Z, and follows a change of size */
    el_set(e->line, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(e->line, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(e->line, EL_BIND, "\\e[3~", "ed-delete-next-char", NULL);
    el_source(e->line, NULL);
    return e;
}

void editor_close(editor *e) {
    if (!e) return;
    if (e->line) el_end(e->line);
    if (e->history) history_end(e->history);
    free(e);
}

const char *editor_read(editor *e, const char *prompt) {
    e->prompt = prompt;
    el_set(e->line, EL_PREP_TERM, 1); /* before the prompt shows: a Ctrl-D that comes sooner is lost */
    int length;
    const char *line = el_gets(e->line, &length);
    HistEvent event;
    if (line && *line != '\n') history(e->history, &event, H_ENTER, line);
    return line;
}

#else

editor *editor_open(void) { return NULL; }

void editor_close(editor *e) { (void)e; }

const char *editor_read(editor *e, const char *prompt) {
    (void)e;
    (void)prompt;
    return NULL;
}

#endif
