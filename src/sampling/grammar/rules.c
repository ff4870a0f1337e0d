#include "sampling/grammar/rules.h"

#include "base/utf8.h"
#include "chat/formats/marked.h"
#include "sampling/grammar/automata/regex.h"
#include "sampling/grammar/schema/schema.h"

typedef struct {
    ls_compiler *c;
    const ls_vocabulary *vocabulary;
    ls_rules *rules;
    ls_table controls; /* their nodes, by spelling */
} composer;

static void expect(const composer *x, bool holds, const char *what) {
    if (!holds) ls_refuse(x->c, LS_ERR_ARGUMENT, "%s; correct it", what);
}

/* ---- Nodes. None of these can be other than viable ---- */

static ls_grammar_node *viable(ls_grammar_node *node) {
    node->is_viable = true;
    return node;
}

static const ls_grammar_node *literal(composer *x, const char *text) {
    return viable(ls_node_of_literal(x->c, ls_str_of(text)));
}

static const ls_grammar_node *text_node(composer *x, const ls_dfa *dfa) {
    expect(x, dfa != &ls_dfa_none, "no text can match the grammar");
    return viable(ls_node_of_text(x->c, (ls_text){dfa, false, 0, LS_UNBOUNDED}));
}

static const ls_grammar_node *regex_node(composer *x, ls_str pattern) {
    expect(x, ls_utf8_valid_length(pattern.data, pattern.length) == pattern.length,
           "the regular expression is not UTF-8");
    return text_node(x, ls_dfa_of_regex(x->c, pattern, LS_WHOLE_TEXT));
}

static const ls_grammar_node *text_without(composer *x, const ls_list *strings) {
    return text_node(x, ls_dfa_complement(x->c, ls_dfa_of_strings(x->c, strings, LS_ANYWHERE)));
}

static const ls_grammar_node *token_node(composer *x, ls_str spelling) {
    const int32_t token = ls_vocabulary_find(x->vocabulary, spelling);
    if (ls_vocabulary_kind(x->vocabulary, token) != LS_TOKEN_CONTROL) return viable(ls_node_of_literal(x->c, spelling));
    void **slot = ls_table_slot(x->c, &x->controls, spelling);
    if (*slot) return *slot;
    ls_grammar_node *node = *slot = viable(ls_node_new(x->c, LS_NODE_TOKEN));
    node->token = token;
    ls_list_add(x->c, &x->rules->controls, node);
    return node;
}

static const ls_grammar_node *repeat(composer *x, const ls_grammar_node *part, uint32_t least, uint32_t most) {
    ls_grammar_node *node = viable(ls_node_new(x->c, LS_NODE_REPEAT));
    ls_node_add(x->c, node, part);
    node->least = part->is_nullable ? 0 : least;
    node->most = most;
    node->is_nullable = !node->least;
    return node;
}

/* The parts end with NULL. */
static const ls_grammar_node *sequence(composer *x, const ls_grammar_node *const *parts) {
    ls_grammar_node *node = viable(ls_node_new(x->c, LS_NODE_SEQUENCE));
    for (; *parts; parts++) ls_node_add(x->c, node, *parts);
    return node;
}
#define SEQUENCE(x, ...) sequence(x, (const ls_grammar_node *[]){__VA_ARGS__, NULL})

/* ---- Sources ---- */

static ls_str string_of(const composer *x, const json_t *value) {
    expect(x, json_is_string(value), "the grammar has something else where a string belongs");
    return ls_json_str(value);
}

static const ls_grammar_node *choices_node(composer *x, const json_t *list) {
    expect(x, json_array_size(list), "the choices must be a list of at least one string");
    ls_word *words = LS_NEW(x->c, kept, ls_word, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++)
        words[i].text = ls_arena_join(x->c, &x->c->kept, string_of(x, json_array_get(list, i)), ls_str_of(""));
    return viable(ls_node_of_words(x->c, words, json_array_size(list)));
}

static const ls_grammar_node *rule_node(composer *x, const json_t *rule);

static const ls_grammar_node *list_node(composer *x, ls_node_kind kind, const json_t *list) {
    ls_grammar_node *node = viable(ls_node_new(x->c, kind));
    for (size_t i = 0; i < json_array_size(list); i++) ls_node_add(x->c, node, rule_node(x, json_array_get(list, i)));
    return node;
}

static uint32_t count_of(const composer *x, const json_t *value, uint32_t otherwise) {
    int64_t count = otherwise;
    expect(x, !value || (ls_json_integer(value, &count) && count >= 0), "\"min\" and \"max\" must be whole numbers");
    return (uint32_t)LS_MIN(count, LS_UNBOUNDED);
}

static const ls_grammar_node *object_rule_node(composer *x, const json_t *rule) {
    const json_t *value;
    if ((value = json_object_get(rule, "token"))) return token_node(x, string_of(x, value));
    if ((value = json_object_get(rule, "regex"))) return regex_node(x, string_of(x, value));
    if ((value = json_object_get(rule, "any_of"))) {
        expect(x, json_array_size(value), "\"any_of\" must be a list of at least one rule");
        return list_node(x, LS_NODE_CHOICE, value);
    }
    if ((value = json_object_get(rule, "repeat"))) {
        const uint32_t least = count_of(x, ls_json_member(rule, "min"), 0);
        const uint32_t most = count_of(x, ls_json_member(rule, "max"), LS_UNBOUNDED);
        expect(x, least <= most, "\"min\" is above \"max\"");
        return repeat(x, rule_node(x, value), least, most);
    }
    if ((value = json_object_get(rule, "text_without"))) {
        expect(x, json_is_array(value), "\"text_without\" must be a list of strings");
        ls_list strings = {0};
        for (size_t i = 0; i < json_array_size(value); i++)
            ls_list_add_str(x->c, &strings, string_of(x, json_array_get(value, i)));
        return text_without(x, &strings);
    }
    value = json_object_get(rule, "json_schema");
    expect(
        x, value,
        "a rule must be a string, a list, or an object with token, regex, any_of, repeat, text_without or json_schema");
    if (json_is_string(value)) value = ls_compiler_parse(x->c, ls_json_str(value), "the schema");
    return ls_compile_schema(x->c, value, ls_json_text(rule, "at"));
}

static const ls_grammar_node *rule_node(composer *x, const json_t *rule) {
    ls_descend(x->c);
    const ls_grammar_node *node = json_is_string(rule)  ? viable(ls_node_of_literal(x->c, ls_json_str(rule)))
                                  : json_is_array(rule) ? list_node(x, LS_NODE_SEQUENCE, rule)
                                                        : object_rule_node(x, rule);
    ls_ascend(x->c);
    return node;
}

static const ls_grammar_node *source_node(composer *x, ls_grammar_kind kind, ls_str source) {
    switch (kind) {
    case LS_GRAMMAR_REGEX: return regex_node(x, source);
    case LS_GRAMMAR_CHOICE: return choices_node(x, ls_compiler_parse(x->c, source, "the list of choices"));
    case LS_GRAMMAR_RULES: return rule_node(x, ls_compiler_parse(x->c, source, "the grammar"));
    case LS_GRAMMAR_JSON_OBJECT: source = ls_str_of("{\"type\": \"object\"}"); break;
    default: break;
    }
    return ls_compile_schema(x->c, ls_compiler_parse(x->c, source, "the schema"), ls_str_of(""));
}

/* ---- Reasoning ---- */

static const ls_grammar_node *tag(composer *x, const char *spelling) { return token_node(x, ls_str_of(spelling)); }

static void add_think_entries(composer *x, const ls_grammar_node *answer) {
    ls_list closing = {0};
    ls_list_add_str(x->c, &closing, ls_str_of(LS_END_THINK));
    const ls_marks *marks = ls_reasoning_marks(x->vocabulary);
    const ls_grammar_node *open = tag(x, marks ? marks->think : LS_THINK),
                          *close = tag(x, marks ? marks->end_think : LS_END_THINK);
    const ls_grammar_node *rest = SEQUENCE(x, text_without(x, &closing), close, regex_node(x, ls_str_of("\\n{0,2}")));
    x->rules->entries[LS_IN_THINK] = SEQUENCE(x, rest, answer);
    x->rules->entries[LS_MAY_THINK] = SEQUENCE(x, repeat(x, SEQUENCE(x, open, rest), 0, 1), answer);
}

static void add_harmony_entries(composer *x, const ls_grammar_node *answer, bool has_header) {
    const ls_grammar_node *channel = tag(x, "<|channel|>"), *message = tag(x, "<|message|>");
    const ls_grammar_node *json =
        repeat(x, SEQUENCE(x, literal(x, " "), tag(x, "<|constrain|>"), literal(x, "json")), 0, 1);
    const ls_grammar_node *last =
        has_header ? answer : SEQUENCE(x, channel, literal(x, "final"), json, message, answer);
    const ls_grammar_node *rest =
        SEQUENCE(x, text_node(x, &ls_dfa_all), tag(x, "<|end|>"), tag(x, "<|start|>"), literal(x, "assistant"));
    const ls_grammar_node *analyses =
        repeat(x, SEQUENCE(x, channel, literal(x, "analysis"), message, rest), 0, LS_UNBOUNDED);
    x->rules->entries[LS_AT_HARMONY_HEADER] = SEQUENCE(x, analyses, last);
    x->rules->entries[LS_IN_HARMONY_ANALYSIS] = SEQUENCE(x, rest, analyses, last);
}

void ls_compile_rules(ls_compiler *c, const ls_vocabulary *vocabulary, ls_grammar_kind kind, ls_str source,
                      ls_rules *rules) {
    *rules = (ls_rules){.controls.arena = &c->kept};
    composer x = {c, vocabulary, .rules = rules};
    const ls_grammar_node *answer = source_node(&x, kind, source);
    rules->entries[LS_AT_ANSWER] = SEQUENCE(&x, answer);
    add_think_entries(&x, answer);
    add_harmony_entries(&x, answer, kind == LS_GRAMMAR_RULES);
}
