#include "chat/formats/rules.h"

#include "json/json.h"

#include <stdarg.h>

static void append(ls_rule_writer *w, ls_str text, bool escapes) {
    if (w->status != LS_OK) return;
    w->status =
        escapes ? ls_json_escape(&w->text, text, w->err) : ls_bytes_append(&w->text, text.data, text.length, w->err);
}

void ls_rule(ls_rule_writer *w, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    for (const char *mark; (mark = strchr(pattern, '%')); pattern = mark + strlen("%r")) {
        append(w, (ls_str){pattern, (size_t)(mark - pattern)}, false);
        append(w, va_arg(arguments, ls_str), mark[1] == 't');
    }
    va_end(arguments);
    append(w, ls_str_of(pattern), false);
}

bool ls_write_any_call(ls_rule_writer *w, ls_call_rule_fn *write) {
    for (size_t i = 0; i < w->tool_count; i++) {
        ls_rule(w, i ? "," : "{\"any_of\":[");
        ls_rule_tool tool = w->tools[i];
        tool.is_strict |= w->all_strict;
        if (!tool.is_strict) tool.schema = ls_str_of(LS_ANY_OBJECT);
        if (!write(w, &tool)) return false;
    }
    ls_rule(w, "]}");
    return true;
}

/* The name is escaped twice: for the call's JSON, and for the rule's. */
void ls_write_json_call(ls_rule_writer *w, const ls_rule_tool *tool, const char *key) {
    ls_bytes name = {0};
    if (w->status == LS_OK) w->status = ls_json_escape(&name, tool->name, w->err);
    ls_rule(w, "[\"{\\\"name\\\": \\\"%t\\\", \\\"%r\\\": \",{\"json_schema\":%r},\"}\"]", ls_bytes_str(&name),
            ls_str_of(key), tool->schema);
    ls_free(name.data);
}

/* Free text may come before and after calls, but not with an answer that has a rule of its own. */
bool ls_write_marked_calls(ls_rule_writer *w, ls_call_rule_fn *write, const char *open, const char *close) {
    const bool is_free = !w->required && !w->answer.length, has_answer = !w->required && w->answer.length;
    const ls_str text = ls_str_of("{\"text_without\":[\"" LS_TOOL_CALL "\"]}"),
                 gap = ls_str_of("{\"regex\":\"\\\\n?\"}");
    if (has_answer) ls_rule(w, "{\"any_of\":[%r,", w->answer);
    ls_rule(w, is_free ? "[%r," : "[", text);
    ls_rule(w, "{\"repeat\":[{\"token\":\"%t\"},%r,", ls_str_of(open), gap);
    const bool possible = ls_write_any_call(w, write);
    if (close) ls_rule(w, ",%r,{\"token\":\"%t\"}", gap, ls_str_of(close));
    ls_rule(w, ",%r],\"min\":%r", is_free ? text : gap, ls_str_of(is_free ? "0" : "1"));
    ls_rule(w, w->single ? ",\"max\":1}]" : "}]");
    if (has_answer) ls_rule(w, "]}");
    return possible;
}
