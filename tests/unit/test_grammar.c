/* What grammars accept and refuse, and that a mask has exactly the tokens that can be accepted. In the texts here a
 * single quote stands for a double one. tests/reference/test_grammar.py compares with other implementations. */
#include "sampling/grammar/grammar.h"
#include "support/check.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>

enum { END = 256, THINK, END_THINK, FIRST_PIECE, TOKENS = 1500, WORDS = TOKENS / 32 + 1, WALK_TOKENS = 24 };

typedef struct {
    ls_grammar_kind kind;
    const char *source;
    const char *valid[8], *invalid[16]; /* each ends with NULL */
} example;

#define SCHEMA LS_GRAMMAR_JSON_SCHEMA

static const example examples[] = {
    {LS_GRAMMAR_JSON_OBJECT,
     "",
     {"{}", "{'a': [1, -2.5e3, null], 'b': {'a': true}}", "{\n\t'a' : 1\n}", "{'':0,'a':0}"},
     {"[]", " {}", "{} ", "{'a':1,}", "{'a':01}", "{'a':1,'a':2}", "{'a':1,'b':2,'\\u0061':3}", "{'é':1,'\\u00e9':1}",
      "{'a':  1}", "{\n\n\n}", "{'a':1e999}", "{'a':[1,]}"}},
    {SCHEMA,
     "{'type':'string'}",
     {"''", "'é€🦙\\n\\/\\'\\\\'", "'\\ud83e\\uDD99\\u0000'", "'\x7F'"},
     {"'\n'", "'\\x'", "'\\ud83e'", "'\\udd99'", "'\\ud83e\\u0041'", "'\xC3'", "'\xC0\xAF'", "'\xE0\x80\x80'",
      "'\xED\xA0\x80'", "'\xF4\x90\x80\x80'", "'\x80'"}},
    {SCHEMA,
     "{'type':'string','minLength':2,'maxLength':3}",
     {"'ab'", "'🦙é€'", "'\\ud83e\\udd99\\n\\t'"},
     {"'é'", "'\\ud83e\\udd99'", "'abcd'"}},
    {SCHEMA,
     "{'type':'string','maxLength':40}",
     {"'the quick brown fox jumps over the lazy'"},
     {"'the quick brown fox jumps over the lazy dog'"}},
    {SCHEMA,
     "{'type':'string','pattern':'^(ab)+$','minLength':3,'maxLength':7}",
     {"'abab'", "'ababab'"},
     {"'ab'", "'abababab'", "'aba'"}},
    {SCHEMA,
     "{'type':'string','pattern':'^[a-z ]+\\\\.json$','maxLength':14}",
     {"'the quick.json'"},
     {"'the quicks.json'", "'a.json\\n'"}},
    {SCHEMA,
     "{'type':'string','pattern':'o.e|^\\\\p{Lu}\\\\n'}",
     {"'over'", "'a lové oée'", "'É\\nx'"},
     {"'o\\ne'",
      "'o\xE2\x80\xA8"
      "e'",
      "'xÉ\\n'"}},
    {SCHEMA,
     "{'type':'string','format':'date-time'}",
     {"'2024-02-29T23:59:59Z'", "'2000-02-29T00:00:00.5+05:30'"},
     {"'2023-02-29T00:00:00Z'", "'1900-02-29T00:00:00Z'", "'2024-04-31T00:00:00Z'", "'2024-01-01T00:00:00'"}},
    {SCHEMA,
     "{'type':'string','format':'uri','maxLength':30}",
     {"'https://[::1]:80/a%20?b#c'", "'urn:a'"},
     {"'/a'", "'a:%2'", "'a:b c'"}},
    {SCHEMA,
     "{'type':'integer','minimum':-7,'exclusiveMaximum':120,'multipleOf':3}",
     {"-6", "0", "117"},
     {"-9", "120", "4", "3.5", "03", "3e5"}},
    {SCHEMA,
     "{'type':'number','exclusiveMinimum':0,'exclusiveMaximum':1}",
     {"0.5", "0.000001", "0.9999999999999999"},
     {"0", "0.0", "-0.0", "1", "1.0", "0.99999999999999999999"}},
    {SCHEMA,
     "{'type':'number','minimum':-1.25,'maximum':10.05,'multipleOf':0.05}",
     {"-1.25", "10.050", "7", "0.1"},
     {"-1.3", "10.1", "0.051", "100"}},
    {SCHEMA,
     "{'type':'integer','minimum':9007199254740993,'maximum':18446744073709551615}",
     {"9007199254740993", "18446744073709551615"},
     {"9007199254740992", "18446744073709551616"}},
    {SCHEMA,
     "{'enum':['a','a\\'b',1.0,25e-1,null,[1,{'k':true}],'long'],'maxLength':3}",
     {"'a\\'b'", "1", "1.0", "2.5", "null", "[1, {'k': true}]"},
     {"'long'", "2", "[1]", "[1,{'k':true,'l':1}]", "false"}},
    {SCHEMA,
     "{'type':'array','prefixItems':[{'const':1},{'type':'string'}],'items':{'type':'null'},'minItems':1,'maxItems':3}",
     {"[1]", "[1,'a',null]"},
     {"[]", "[1,null]", "[1,'a',null,null]"}},
    {SCHEMA,
     "{'type':'object','properties':{'a':{'type':'integer'},'ab':false,'the':{'type':'null'}},'required':['the'],'"
     "additionalProperties':{'type':'string'}}",
     {"{'the':null}", "{'a':1,'the':null,'th':'','then':''}"},
     {"{'a':1}", "{'the':null,'a':''}", "{'the':null,'\\u0061':''}", "{'the':null,'ab':''}", "{'the':null,'the':null}",
      "{'the':null,'b':1}"}},
    {SCHEMA,
     "{'type':'object','properties':{'a':{},'b':{},'c':{}},'required':['c'],'minProperties':2,'maxProperties':2,'"
     "additionalProperties':false}",
     {"{'a':1,'c':1}", "{'b':1,'c':1}"},
     {"{'c':1}", "{'a':1,'b':1,'c':1}"}},
    {SCHEMA,
     "{'type':'object','propertyNames':{'enum':['a','ab','the']},'minProperties':2,'additionalProperties':{'const':1}}",
     {"{'ab':1,'a':1,'the':1}"},
     {"{'a':1}", "{'a':1,'a':1}", "{'a':1,'b':1}"}},
    {SCHEMA,
     "{'type':'object','patternProperties':{'^[a-z]{1,5}$':{'type':'integer'},'^a':{'minimum':5}},'"
     "additionalProperties':false}",
     {"{'b':1,'a':5,'aB':null}"},
     {"{'a':1}", "{'B':1}", "{'b':null}"}},
    {SCHEMA, "{'oneOf':[{'type':'integer'},{'type':'number','minimum':2}]}", {"1", "2.5"}, {"2", "3.0", "1.5"}},
    {SCHEMA,
     "{'type':'object','properties':{'a':{'const':1},'b':{'const':1}},'oneOf':[{'required':['a']},{'required':['b']}]}",
     {"{'a':1}", "{'b':1}"},
     {"{}", "{'a':1,'b':1}"}},
    {SCHEMA,
     "{'type':'string','not':{'enum':['a','the']},'if':{'pattern':'^t'},'then':{'maxLength':3}}",
     {"'th'", "'quick'"},
     {"'a'", "'\\u0061'", "'the'", "'then'"}},
    {SCHEMA,
     "{'anyOf':[{'type':'array','items':{'$ref':'#'},'maxItems':1},{'type':'array','items':{'$ref':'#'},'minItems':1}]"
     "}",
     {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[],[]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]"},
     {"[[1]]"}},
    {SCHEMA,
     "{'$id':'urn:a','type':'array','items':{'$ref':'#n'},'$defs':{'x':{'$anchor':'n','$ref':'#/$defs/a~1%62'},'a/"
     "b':{'type':'null'},'unused':{'contains':{}}}}",
     {"[null]"},
     {"[1]"}},
    {SCHEMA, "{'enum':[1,1e20],'not':{'minimum':1e20}}", {"1"}, {"100000000000000000000"}},
    {LS_GRAMMAR_REGEX, "(?!the)[a-z]{2,8}( \\d+|é)?", {"quick", "ab 12", "thé"}, {"a", "then", "ab ", "ab\n"}},
    {LS_GRAMMAR_CHOICE, "['the','then','é','']", {"the", "then", "é", ""}, {"th", "thee"}},
    {LS_GRAMMAR_RULES,
     "[{'text_without':['<a>']},{'repeat':['<a>',{'any_of':[{'json_schema':{'type':'integer'}},{'json_schema':'{\\'x\\'"
     ":{\\'type\\':\\'object\\'}}','at':'/x'}]},{'regex':'\\\\n?'}],'min':1,'max':2}]",
     {"<a>1", "the <a<a>{'a':1}\n<a>2"},
     {"the", "<a>x<a>1", "<a>1<a>1<a>1"}},
    {LS_GRAMMAR_RULES,
     "[{'repeat':{'repeat':{'regex':'[a-z]*'}},'min':2},{'json_schema':{'type':'string'}}]",
     {"''", "thequickbrownfox'a'"},
     {"the", "the ''"}},
};

static const char *quoted(const char *text) {
    char *copy = memcpy(check_memory(strlen(text) + 1), text, strlen(text) + 1);
    for (char *c = copy; *c; c++) *c = *c == '\'' ? '"' : *c;
    return copy;
}

/* ---- A vocabulary of every byte, and of stretches of the examples, cut anywhere ---- */

static ls_tokenizer tokenizer;

static void set_piece(size_t id, ls_str piece) {
    char spelling[128];
    const size_t length = ls_alphabet_spell(spelling, piece);
    assert_ok(ls_vocabulary_set(&tokenizer.vocabulary, id, (ls_str){spelling, length}, LS_TOKEN_NORMAL, &err));
}

static int open_tokenizer(void **state) {
    check_begin(state);
    static const char *const controls[] = {"<end>", "<think>", "</think>"};
    ls_vocabulary *v = &tokenizer.vocabulary;
    assert_ok(ls_vocabulary_grow(v, TOKENS, &err));
    for (size_t id = 0; id < END; id++) set_piece(id, (ls_str){&(char){(char)id}, 1});
    for (size_t id = END; id < FIRST_PIECE; id++)
        assert_ok(ls_vocabulary_set(v, id, ls_str_of(controls[id - END]), LS_TOKEN_CONTROL, &err));
    ls_tokenizer_add_end(&tokenizer, END);
    for (size_t id = FIRST_PIECE; id < TOKENS; id++) {
        const example *e = &examples[check_random() % 3 ? check_random() % LS_COUNT(examples) : 0];
        const char *const *texts = check_random() % 2 ? e->valid : e->invalid;
        size_t count = 0;
        while (texts[count]) count++;
        const ls_str text = ls_str_of(quoted(texts[check_random() % count]));
        const size_t start = check_random() % (text.length + 1), length = 2 + check_random() % (id % 8 ? 5 : 50);
        set_piece(id, ls_str_slice(text, start, LS_MIN(start + length, text.length)));
    }
    return check_end(state);
}

static int close_tokenizer(void **state) {
    (void)state;
    ls_tokenizer_release(&tokenizer);
    return 0;
}

static ls_grammar *open_grammar(ls_grammar_kind kind, const char *source) {
    ls_grammar *grammar;
    assert_ok(ls_grammar_open(&tokenizer, kind, quoted(source), strlen(source), &grammar, &err));
    return grammar;
}

/* A byte at a time, but that \1 and \2 are the control tokens <think> and </think>. */
static bool accepts(const ls_grammar *grammar, ls_entry entry, const char *text) {
    ls_matcher *m;
    assert_ok(ls_matcher_open_at(grammar, entry, &m, &err));
    bool all = true;
    for (const uint8_t *c = (const uint8_t *)quoted(text); *c && all; c++)
        all = ls_matcher_accept(m, *c <= 2 ? END + *c : *c, NULL) == LS_OK;
    all = all && ls_matcher_accept(m, END, NULL) == LS_OK;
    ls_matcher_close(m);
    return all;
}

/* ---- Tests ---- */

static void only_valid_texts_are_accepted(void **state) {
    (void)state;
    for (const example *e = examples; e < examples + LS_COUNT(examples); e++) {
        ls_grammar *grammar = open_grammar(e->kind, e->source);
        for (const char *const *text = e->valid; *text; text++)
            if (!accepts(grammar, LS_AT_ANSWER, *text)) fail_msg("%s refuses %s", e->source, *text);
        for (const char *const *text = e->invalid; *text; text++)
            if (accepts(grammar, LS_AT_ANSWER, *text)) fail_msg("%s accepts %s", e->source, *text);
        ls_grammar_close(grammar);
    }
}

static bool parses(ls_matcher *m, int32_t token) {
    ls_str piece = ls_vocabulary_piece(&tokenizer.vocabulary, token);
    if (!piece.length) return false;
    if (m->drops_space && *piece.data == ' ') piece = ls_str_slice(piece, 1, piece.length);
    const ls_position before = m->parser.at;
    const bool passes = ls_parser_step_text(&m->parser, piece);
    m->parser.at = before;
    return passes;
}

/* Gives a random token of the mask, or half the time one that ends something. */
static int32_t check_mask(ls_matcher *m, const char *source) {
    uint32_t mask[WORDS];
    assert_ok(ls_matcher_mask(m, mask, WORDS, &err));
    int32_t chosen = LS_NO_TOKEN;
    for (int32_t token = 0, count = 0; token < TOKENS; token++) {
        if ((token < END || token >= FIRST_PIECE) && ls_mask_has(mask, token) != parses(m, token))
            fail_msg("%s: the mask is wrong about %.*s", source,
                     LS_STR_ARGS(ls_vocabulary_piece(&tokenizer.vocabulary, token)));
        if (ls_mask_has(mask, token) && check_random() % (uint64_t)++count == 0) chosen = token;
    }
    if (chosen == LS_NO_TOKEN) fail_msg("%s has a dead end", source);
    const int32_t closing = (int32_t[]){'"', ',', '"', END_THINK}[check_random() % 4];
    return check_random() % 2 && ls_mask_has(mask, closing) ? closing : chosen;
}

static void a_mask_has_exactly_the_tokens_that_parse(void **state) {
    (void)state;
    for (size_t i = 0; i < 12 * LS_COUNT(examples); i += check_case_step) {
        const example *e = &examples[i / 12];
        ls_grammar *grammar = open_grammar(e->kind, e->source);
        ls_matcher *m;
        assert_ok(ls_matcher_open_at(grammar, i % 6 ? LS_AT_ANSWER : LS_IN_THINK, &m, &err));
        m->drops_space = i % 4 == 0;
        for (int32_t n = 0, token = 0; n < WALK_TOKENS && token != END; n++)
            assert_ok(ls_matcher_accept(m, token = check_mask(m, e->source), &err));
        ls_matcher_close(m);
        ls_grammar_close(grammar);
    }
}

static void reasoning_comes_first(void **state) {
    (void)state;
    ls_grammar *grammar = open_grammar(LS_GRAMMAR_CHOICE, "['yes']");
    assert_true(accepts(grammar, LS_MAY_THINK, "yes") && accepts(grammar, LS_MAY_THINK, "\1no?\2\n\nyes"));
    assert_true(accepts(grammar, LS_IN_THINK, "no\2yes"));
    assert_false(accepts(grammar, LS_AT_ANSWER, "\1\2yes") || accepts(grammar, LS_IN_THINK, "yes"));
    assert_false(accepts(grammar, LS_IN_THINK, "</think>no\2yes") || accepts(grammar, LS_MAY_THINK, "\1\2no"));
    assert_true(accepts(grammar, LS_IN_HARMONY_ANALYSIS, "no<|end|><|start|>assistant<|channel|>final<|message|>yes"));
    assert_false(accepts(grammar, LS_AT_HARMONY_HEADER, "<|channel|>final<|message|>no"));
    ls_grammar_close(grammar);
}

static void assert_refused(ls_grammar_kind kind, const char *source, ls_status status, const char *cause) {
    ls_grammar *grammar;
    ls_error err = {""};
    if (ls_grammar_open(&tokenizer, kind, quoted(source), strlen(source), &grammar, &err) != status || grammar ||
        !strstr(err.message, quoted(cause)))
        fail_msg("%.200s gave: %s", source, err.message);
}

static void a_refusal_names_its_cause(void **state) {
    (void)state;
    static const char *const unsupported[][2] = {
        {"{'properties':{'a':{'uniqueItems':true}}}", "'uniqueItems' at #/properties/a: it cannot be enforced"},
        {"{'anyOf':[{'contains':{}}]}", "'contains' at #/anyOf/0"},
        {"{'unevaluatedProperties':false}", "'unevaluatedProperties'"},
        {"{'$dynamicRef':'#a'}", "'$dynamicRef'"},
        {"{'$ref':'other.json'}", "'$ref' at #: other.json is outside"},
        {"{'format':'regex'}", "'format'"},
        {"{'not':{'multipleOf':2}}", "'multipleOf' at #/not"},
        {"{'multipleOf':86400}", "'multipleOf'"},
        {"{'maximum':1e999}", "'maximum'"},
        {"{'pattern':'(a)\\\\1'}", "'pattern' at #: a back-reference"},
        {"{'pattern':'a\\\\b'}", "\\b"},
        {"{'pattern':'a(?=b)'}", "lookahead"},
        {"{'pattern':'a[ab]{20}$'}", "'pattern' at #: it needs an automaton of more than"},
        {"{'pattern':'((a{999}){999}){999}'}", "'pattern' at #: compiling takes more than"},
        {"{'dependentRequired':{'a':['z'],'b':['z'],'c':['z'],'d':['z'],'e':['z'],'f':['z'],'g':['z'],'h':['z'],'i':['"
         "z']}}",
         "'dependentRequired' at #: it makes more than 256 alternatives"}};
    static const char *const malformed[][2] = {
        {"{'type':", "not JSON at line 1"},
        {"[]", "must be an object"},
        {"{'type':'any'}", "'type'"},
        {"{'required':true}", "'required'"},
        {"{'minLength':-1}", "'minLength'"},
        {"{'pattern':'(a'}", "unclosed"},
        {"{'$ref':'#/a'}", "nothing at #/a"},
        {"{'allOf':[{'$ref':'#'}]}", "back to itself"},
        {"{'type':'integer','minimum':1.2,'maximum':1.8}", "no value"},
        {"{'type':'object','properties':{'a':{'$ref':'#'}},'required':['a']}", "no value"}};
    for (size_t i = 0; i < LS_COUNT(unsupported); i += check_case_step)
        assert_refused(SCHEMA, unsupported[i][0], LS_ERR_UNSUPPORTED, unsupported[i][1]);
    for (size_t i = 0; i < LS_COUNT(malformed); i++)
        assert_refused(SCHEMA, malformed[i][0], LS_ERR_ARGUMENT, malformed[i][1]);
    assert_refused(LS_GRAMMAR_REGEX, "\xFF", LS_ERR_ARGUMENT, "UTF-8");
    assert_refused(LS_GRAMMAR_REGEX, "a^", LS_ERR_ARGUMENT, "no text");
    assert_refused(LS_GRAMMAR_CHOICE, "[]", LS_ERR_ARGUMENT, "at least one");
    assert_refused(LS_GRAMMAR_RULES, "{'choice':[]}", LS_ERR_ARGUMENT, "a rule must be");
    char *deep = memset(check_memory(1001), '(', 1000);
    deep[1000] = '\0';
    assert_refused(LS_GRAMMAR_REGEX, deep, LS_ERR_UNSUPPORTED, "nested");
}

static void a_mask_that_takes_too_long_fails(void **state) {
    (void)state;
    char *source = check_memory(8000);
    size_t length = (size_t)sprintf(source, "{'any_of':['a'");
    for (int i = 0; i < 200; i++) length += (size_t)sprintf(source + length, ",{'regex':'.+%d'}", i);
    memcpy(source + length, "]}", 3);
    ls_grammar *grammar = open_grammar(LS_GRAMMAR_RULES, source);
    ls_matcher *m;
    assert_ok(ls_matcher_open(grammar, &m, &err));
    assert_ok(ls_matcher_accept(m, 'a', &err));
    uint32_t mask[WORDS];
    assert_int_equal(ls_matcher_mask(m, mask, WORDS, NULL), LS_ERR_UNSUPPORTED);
    assert_ok(ls_matcher_accept(m, '7', &err));
    ls_matcher_close(m);
    ls_grammar_close(grammar);
}

static void the_last_grammars_are_kept(void **state) {
    (void)state;
    ls_grammar *first = open_grammar(LS_GRAMMAR_REGEX, "a"), *again = open_grammar(LS_GRAMMAR_REGEX, "a");
    assert_ptr_equal(first, again);
    ls_grammar_close(again);
    for (int i = 0; i < 100; i++) {
        char source[8];
        snprintf(source, sizeof source, "%d", i);
        ls_grammar_close(open_grammar(LS_GRAMMAR_REGEX, source));
    }
    again = open_grammar(LS_GRAMMAR_REGEX, "a");
    assert_true(first != again && accepts(first, LS_AT_ANSWER, "a"));
    ls_grammar_close(first);
    ls_grammar_close(again);
}

int main(int argc, char **argv) {
    check_select(argc, argv);
    const struct CMUnitTest tests[] = {TEST(only_valid_texts_are_accepted),
                                       TEST(a_mask_has_exactly_the_tokens_that_parse),
                                       TEST(reasoning_comes_first),
                                       TEST(a_refusal_names_its_cause),
                                       TEST(a_mask_that_takes_too_long_fails),
                                       TEST(the_last_grammars_are_kept)};
    return cmocka_run_group_tests(tests, open_tokenizer, close_tokenizer);
}
