#include "cli/format.h"

#include "cli/input.h"
#include "cli/report.h"

#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

void check_format(const command *cmd, const format_options *options) {
    if (options->json + !!options->schema + !!options->regex + !!options->choices.count > 1)
        usage_error(cmd, "give only one of --json, --json-schema, --regex and --choice");
}

/* `origin` says in a message where the source is from. */
static bool compile(const ls_tokenizer *tokenizer, ls_grammar_kind kind, const char *source, size_t length,
                    const char *origin, ls_grammar **out) {
    ls_error err;
    return ls_grammar_open(tokenizer, kind, source, length, out, &err) == LS_OK || fail("%s: %s", origin, err.message);
}

static bool compile_schema(const ls_tokenizer *tokenizer, const char *given, ls_grammar **out) {
    if (given[strspn(given, " \t\r\n")] == '{' && access(given, F_OK) != 0)
        return compile(tokenizer, LS_GRAMMAR_JSON_SCHEMA, given, strlen(given), "--json-schema", out);
    size_t length;
    char *source = read_text_file(given, "--json-schema", &length);
    const bool ok = source && compile(tokenizer, LS_GRAMMAR_JSON_SCHEMA, source, length, given, out);
    free(source);
    return ok;
}

static bool compile_choices(const ls_tokenizer *tokenizer, const text_list *choices, ls_grammar **out) {
    json_t *list = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < choices->count; i++)
        ok = json_array_append_new(list, json_string(choices->items[i])) == 0;
    char *source = ok ? json_dumps(list, JSON_COMPACT) : NULL;
    json_decref(list);
    if (!source) return ok ? fail(NO_MEMORY) : fail("a --choice is not UTF-8; give it in that encoding");
    ok = compile(tokenizer, LS_GRAMMAR_CHOICE, source, strlen(source), "--choice", out);
    free(source);
    return ok;
}

bool open_grammar(const format_options *options, const ls_tokenizer *tokenizer, ls_grammar **out) {
    *out = NULL;
    if (options->schema) return compile_schema(tokenizer, options->schema, out);
    if (options->choices.count) return compile_choices(tokenizer, &options->choices, out);
    if (options->regex)
        return compile(tokenizer, LS_GRAMMAR_REGEX, options->regex, strlen(options->regex), "--regex", out);
    return !options->json || compile(tokenizer, LS_GRAMMAR_JSON_OBJECT, NULL, 0, "--json", out);
}
