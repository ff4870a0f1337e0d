#include "cli/editor.h"

#include <stdbool.h>
#include <stdlib.h>

#ifdef CLI_HAS_LIBEDIT

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

/* In bracketed paste mode, a terminal sends marks around what is pasted. */
#define MARK_PASTES "\033[?2004h"
#define STOP_MARKING "\033[?2004l"
#define PASTE_END L"\033[201~"

enum { HISTORY_LINES = 1000 };

struct editor {
    EditLine *line;
    History *history;
    const char *prompt;
    bool marks_pastes;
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

/* Inserts all up to the closing mark as text, so that no line end or tab in it acts as a key. */
static unsigned char take_paste(EditLine *line, wint_t key) {
    (void)key;
    wchar_t c[2] = {0}, open_pair = 0; /* the first half of what may be a CRLF, which the terminal's modes may swap */
    for (size_t matched = 0; PASTE_END[matched];) {
        if (el_wgetc(line, c) != 1) return CC_EOF;
        if (*c == PASTE_END[matched]) {
            matched++;
            continue;
        }
        for (size_t i = 0; i < matched; i++) el_winsertstr(line, (wchar_t[]){PASTE_END[i], 0});
        matched = *c == PASTE_END[0];
        const bool ends_line = *c == L'\r' || *c == L'\n', closes_pair = ends_line && open_pair && *c != open_pair;
        open_pair = ends_line && !closes_pair ? *c : 0;
        if (!matched && !closes_pair) el_winsertstr(line, ends_line ? L"\n" : c);
    }
    return CC_REFRESH;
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
    el_wset(e->line, EL_ADDFN, L"take-paste", L"Insert what the terminal marks as pasted", take_paste);
    el_set(e->line, EL_BIND, "\\e[200~", "take-paste", NULL);
    el_source(e->line, NULL);

    int edits = 0; /* not under Emacs, or if ~/.editrc says "edit off" */
    if (el_get(e->line, EL_EDITMODE, &edits) != 0 || !edits) {
        editor_close(e);
        return NULL;
    }

    /* vi's keys, which ~/.editrc may choose, have no place for the mark. */
    const char *keys = "", *terminal = getenv("TERM");
    el_get(e->line, EL_EDITOR, &keys);
    e->marks_pastes = strcmp(keys, "emacs") == 0 && terminal && strcmp(terminal, "dumb") != 0;
    if (e->marks_pastes) fputs(MARK_PASTES, stderr);
    return e;
}

void editor_close(editor *e) {
    if (!e) return;
    if (e->marks_pastes) fputs(STOP_MARKING, stderr);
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
