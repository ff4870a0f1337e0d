/* Mistral's [THINK]reasoning[/THINK], and its calls. Older models write [TOOL_CALLS] and a JSON list of them, and newer
 * ones, for each:
 *
 *     [TOOL_CALLS]NAME[CALL_ID]ID[ARGS]{"a": 1}
 *
 * The id may be left out, and is never used. */
#include "base/memory.h"
#include "chat/formats/marked.h"
#include "chat/formats/rules.h"

#define CALLS "[TOOL_CALLS]"
#define ID "[CALL_ID]"
#define ARGUMENTS "[ARGS]"

/* Takes all that comes before the arguments. */
static bool take_name(ls_str *text, ls_str *name) {
    const char *end = memmem(text->data, LS_MIN(text->length, LS_LONGEST_CALL_HEAD), ARGUMENTS, strlen(ARGUMENTS));
    if (!end) return false;
    const size_t length = (size_t)(end - text->data);
    const char *id = memmem(text->data, length, ID, strlen(ID));
    *name = ls_trim_space(ls_str_slice(*text, 0, id ? (size_t)(id - text->data) : length));
    *text = ls_str_after(*text, length + strlen(ARGUMENTS));
    return true;
}

static bool take_calls(ls_reply_parser *p, ls_str *text, ls_bytes *calls) {
    if (ls_str_starts_with(*text, "[")) return ls_take_call_list(p, text, calls);
    ls_str name;
    if (!take_name(text, &name)) return false;
    *text = ls_skip_space(*text);
    ls_json_nesting nesting = {0};
    ls_str arguments = {text->data, 0};
    while (arguments.length < text->length && ls_json_nest(&nesting, text->data[arguments.length++])) continue;
    *text = ls_str_after(*text, arguments.length);
    return ls_str_starts_with(arguments, "{") && ls_is_json(p, arguments) && ls_calls_append(p, calls, name) &&
           ls_calls_append(p, calls, arguments);
}

static void stream_call(ls_reply_parser *p, ls_str text) {
    ls_str name;
    if (ls_str_starts_with(ls_skip_space(text), "["))
        ls_stream_call_list(p, text);
    else if (take_name(&text, &name))
        ls_stream_arguments(p, name, text);
}

static bool write_call(ls_rule_writer *w, const ls_rule_tool *tool) {
    if (ls_vocabulary_find_control(w->vocabulary, ARGUMENTS) == LS_NO_TOKEN) {
        ls_rule(w, "[{\"regex\":\" ?\\\\[\"},");
        ls_write_json_call(w, tool, "arguments");
        ls_rule(w, ",\"]\"]");
        return true;
    }
    ls_rule(w,
            "[\"%t\",{\"repeat\":[{\"token\":\"" ID "\"},{\"regex\":\"[A-Za-z0-9]{9}\"}],\"max\":1},"
            "{\"token\":\"" ARGUMENTS "\"},{\"json_schema\":%r}]",
            tool->name, tool->schema);
    return true;
}

static void write_rules(ls_rule_writer *w) { ls_write_marked_calls(w, write_call, CALLS, NULL); }

static const ls_marks marks = {.think = "[THINK]",
                               .end_think = "[/THINK]",
                               .call = CALLS,
                               .within_call = ID " " ARGUMENTS,
                               .take_calls = take_calls,
                               .stream_call = stream_call};

const ls_chat_format ls_format_mistral = {
    .tools_marker = "[AVAILABLE_TOOLS]", .write_rules = write_rules, LS_MARKED_PARSER(&marks)};
