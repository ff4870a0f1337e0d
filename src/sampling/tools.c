/* The grammar of a reply that may call tools. The chat format writes its rules. */
#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "chat/formats/parameters.h"
#include "chat/formats/rules.h"
#include "chat/probe.h"
#include "tokenizer/tokenizer.h"
#include "json/json.h"
#include "json/tree.h"

#include <lockstep/grammar.h>

#define NO_ARGUMENTS "{\"type\":\"object\",\"additionalProperties\":false}"

typedef struct {
    const ls_tokenizer *tokenizer;
    ls_tool_use use;
    json_t *tools;
    json_t *names; /* an object with a member for each that may be called and has yet to be found; or NULL */
    ls_rule_tool *callable;
    ls_bytes *schemas; /* of those */
    size_t count;
    ls_error *err;
} tool_list;

static const ls_tool_use default_use = {.size = sizeof default_use};

void ls_tool_use_init_sized(ls_tool_use *use, size_t size) {
    ls_options_init(use, size, &default_use, sizeof default_use);
}

static ls_status read_list(const char *text, const char *what, json_t **out, ls_error *err) {
    if (ls_json_build(ls_str_of(text ? text : ""), LS_JSON_ROUNDED, out, NULL, err) == LS_ERR_MEMORY)
        return LS_ERR_MEMORY;
    return json_is_array(*out) ? LS_OK
                               : ls_fail(err, LS_ERR_ARGUMENT, "the %s cannot be read; pass a JSON array", what);
}

static ls_status read_names(tool_list *l) {
    if (!l->use.names) return LS_OK;
    json_t *names;
    ls_status status = read_list(l->use.names, "names of the tools", &names, l->err);
    if (status == LS_OK && !(l->names = json_object())) status = ls_out_of_memory(l->err);
    for (size_t i = 0; status == LS_OK && i < json_array_size(names); i++) {
        const ls_str name = ls_json_string(json_array_get(names, i));
        if (json_object_setn_new_nocheck(l->names, name.data, name.length, json_true()) != 0)
            status = ls_out_of_memory(l->err);
    }
    json_decref(names);
    return status;
}

static ls_status append(ls_bytes *out, const char *text, ls_error *err) {
    return ls_bytes_append(out, text, strlen(text), err);
}

/* It is taken as it was written, so that no number is rounded. Arguments are an object even where it does not say so.
 * A tool that is not strict seldom rules out other arguments than its own, but has no use for them. */
static ls_status write_schema(ls_bytes *out, const json_t *parameters, ls_str written, bool is_strict, ls_error *err) {
    static const char *const plain[] = {"type", "properties", "required", NULL};
    LS_TRY(append(out, json_object_get(parameters, "type") ? "{" : "{\"type\":\"object\",", err));
    if (!is_strict && json_object_get(parameters, "properties") && ls_has_only(parameters, plain))
        LS_TRY(append(out, "\"additionalProperties\":false,", err));
    return ls_bytes_append(out, written.data + 1, written.length - 1, err);
}

static ls_status add_tool(tool_list *l, json_t *tool, ls_str written) {
    const json_t *function = ls_function(tool), *parameters = ls_json_member(function, "parameters");
    const json_t *type = json_object_get(parameters, "type");
    const ls_str name = ls_json_text(function, "name");
    const bool is_strict = json_is_true(json_object_get(function, "strict"));
    if (l->names && json_object_deln(l->names, name.data, name.length) != 0) return LS_OK;
    const bool is_object =
        !parameters || (json_is_object(parameters) && (!type || ls_str_is(ls_json_string(type), "object")));
    if (is_strict && !is_object)
        return ls_fail(
            l->err, LS_ERR_ARGUMENT,
            "the parameters of the strict tool \"%.*s\" are no object; give their schema the type \"object\"",
            LS_STR_ARGS(name));
    if (function != tool) written = ls_json_find_last_member(written, "function");
    ls_bytes *schema = &l->schemas[l->count++];
    if (is_object && json_object_size(parameters))
        LS_TRY(write_schema(schema, parameters, ls_json_find_last_member(written, "parameters"), is_strict, l->err));
    else
        LS_TRY(append(schema, parameters ? LS_ANY_OBJECT : NO_ARGUMENTS, l->err));
    l->callable[l->count - 1] = (ls_rule_tool){function, name, ls_bytes_str(schema), is_strict};
    return LS_OK;
}

static ls_status read_tools(tool_list *l) {
    LS_TRY(read_list(l->use.tools, "tools", &l->tools, l->err));
    LS_TRY(read_names(l));
    l->callable = ls_calloc(json_array_size(l->tools), sizeof *l->callable);
    l->schemas = ls_calloc(json_array_size(l->tools), sizeof *l->schemas);
    if (!l->callable || !l->schemas) return ls_out_of_memory(l->err);
    ls_json_scan scan = {.rest = ls_str_of(l->use.tools)};
    ls_json_expect(&scan, '[');
    for (size_t i = 0; ls_json_more(&scan, i, ']'); i++)
        LS_TRY(add_tool(l, json_array_get(l->tools, i), ls_json_take_value(&scan)));
    if (json_object_size(l->names))
        return ls_fail(l->err, LS_ERR_ARGUMENT, "no tool is named \"%.80s\"; choose one of those given",
                       json_object_iter_key(json_object_iter(l->names)));
    return l->count ? LS_OK : ls_fail(l->err, LS_ERR_ARGUMENT, "there is no tool to call; give at least one");
}

static void write_answer(ls_rule_writer *w, const ls_tool_use *use) {
    static const char *const patterns[] = {[LS_GRAMMAR_JSON_SCHEMA] = "{\"json_schema\":\"%t\"}",
                                           [LS_GRAMMAR_JSON_OBJECT] = ("{\"json_schema\":" LS_ANY_OBJECT "}"),
                                           [LS_GRAMMAR_REGEX] = "{\"regex\":\"%t\"}",
                                           [LS_GRAMMAR_CHOICE] = "{\"any_of\":%r}",
                                           [LS_GRAMMAR_RULES] = "%r"};
    if (use->flags & LS_TOOLS_ANSWER) ls_rule(w, patterns[use->answer_kind], (ls_str){use->answer, use->answer_length});
}

static ls_status compile(const tool_list *l, bool all_strict, ls_grammar **out) {
    ls_prober prober = {.tokenizer = l->tokenizer, .has_tools = true};
    const ls_chat_format *format = ls_probe_calls(&prober);
    if (prober.out_of_memory) return ls_out_of_memory(l->err);
    ls_rule_writer answer = {.err = l->err};
    write_answer(&answer, &l->use);
    ls_rule_writer w = {l->callable,
                        l->count,
                        l->use.flags & LS_TOOLS_REQUIRED,
                        l->use.flags & LS_TOOLS_SINGLE,
                        all_strict,
                        ls_bytes_str(&answer.text),
                        &l->tokenizer->vocabulary,
                        .status = answer.status,
                        .err = l->err};
    (format ? format : &ls_format_tags)->write_rules(&w);
    if (w.status == LS_OK)
        w.status = ls_grammar_open(l->tokenizer, LS_GRAMMAR_RULES, w.text.data, w.text.length, out, l->err);
    ls_free(w.text.data);
    ls_free(answer.text.data);
    return w.status;
}

static ls_status open_tools(tool_list *l, const ls_tool_use *use, ls_grammar **out) {
    enum { ALL_FLAGS = LS_TOOLS_REQUIRED | LS_TOOLS_SINGLE | LS_TOOLS_ANSWER };
    LS_TRY(ls_options_read(&l->use, sizeof l->use, use, "ls_tool_use", l->err));
    if (l->use.flags > ALL_FLAGS || (unsigned)l->use.answer_kind > LS_GRAMMAR_RULES)
        return ls_fail(l->err, LS_ERR_ARGUMENT,
                       "the flags or the kind of answer are unknown; start from ls_tool_use_init");
    LS_TRY(read_tools(l));
    size_t strict = 0;
    for (size_t i = 0; i < l->count; i++) strict += l->callable[i].is_strict;
    if (!strict && !l->names && !(l->use.flags & (LS_TOOLS_REQUIRED | LS_TOOLS_ANSWER))) return LS_OK;
    /* A caller who forces a call is about to read its arguments, so they are held to their schemas where that can be
     * done, even if it was not asked for. */
    if ((l->use.flags & LS_TOOLS_REQUIRED) && strict < l->count) {
        const ls_status status = compile(l, true, out);
        if (status == LS_OK || status == LS_ERR_MEMORY) return status;
    }
    return compile(l, false, out);
}

ls_status ls_grammar_open_tools(const ls_tokenizer *tokenizer, const ls_tool_use *use, ls_grammar **out,
                                ls_error *err) {
    if (out) *out = NULL;
    if (!tokenizer || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "the tokenizer or the place for the grammar is NULL; give both");
    tool_list l = {.tokenizer = tokenizer, .use = default_use, .err = err};
    const ls_status status = open_tools(&l, use, out);
    for (size_t i = 0; i < l.count; i++) ls_free(l.schemas[i].data);
    ls_free(l.schemas);
    ls_free(l.callable);
    json_decref(l.names);
    json_decref(l.tools);
    return status;
}
