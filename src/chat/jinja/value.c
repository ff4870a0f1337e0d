#include "chat/jinja/value.h"

#include "base/memory.h"
#include "chat/jinja/operators.h"
#include "json/tree.h"

bool ls_jinja_is_true(jinja_value value) {
    switch (value.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE: return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER: return value.integer != 0;
    case JINJA_FLOAT: return value.real != 0;
    case JINJA_STRING: return value.text.length > 0;
    case JINJA_LIST:
    case JINJA_TUPLE: return value.items.count > 0;
    case JINJA_DICT: return value.dict->keys.count > 0;
    default: return true;
    }
}

void ls_jinja_wrong_type(jinja_run *run, jinja_value value, const char *wanted) {
    static const char *const kinds[] = {[JINJA_UNDEFINED] = "an undefined value",
                                        [JINJA_NONE] = "none",
                                        [JINJA_BOOLEAN] = "a boolean",
                                        [JINJA_INTEGER] = "an integer",
                                        [JINJA_FLOAT] = "a float",
                                        [JINJA_STRING] = "a string",
                                        [JINJA_LIST] = "a list",
                                        [JINJA_TUPLE] = "a tuple",
                                        [JINJA_GENERATOR] = "a generator",
                                        [JINJA_DICT] = "a dict",
                                        [JINJA_NAMESPACE] = "a namespace",
                                        [JINJA_LOOP] = "a loop",
                                        [JINJA_MACRO] = "a macro",
                                        [JINJA_FUNCTION] = "a function"};
    if (value.kind == JINJA_UNDEFINED && value.missing.length)
        ls_jinja_fail(run, LS_ERR_ARGUMENT, "expected %s, but `%.*s` is undefined", wanted, LS_STR_ARGS(value.missing));
    ls_jinja_fail(run, LS_ERR_ARGUMENT, "expected %s, but got %s", wanted, kinds[value.kind]);
}

jinja_text ls_jinja_expect_text(jinja_run *run, jinja_value value) {
    if (value.kind != JINJA_STRING) ls_jinja_wrong_type(run, value, "a string");
    return value.text;
}

int64_t ls_jinja_expect_integer(jinja_run *run, jinja_value value) {
    if (!jinja_is_whole(value)) ls_jinja_wrong_type(run, value, "an integer");
    return value.integer;
}

jinja_dict *ls_jinja_expect_dict(jinja_run *run, jinja_value value) {
    if (value.kind != JINJA_DICT) ls_jinja_wrong_type(run, value, "a dict");
    return value.dict;
}

jinja_list *ls_jinja_new_list(jinja_run *run) { return ls_jinja_allocate(run, 1, sizeof(jinja_list)); }

void ls_jinja_append(jinja_run *run, jinja_list *list, jinja_value item) {
    ls_jinja_spend(run, 1);
    if (!list->at || list->count == list->capacity) {
        list->capacity = LS_MAX(2 * list->count, 2);
        jinja_value *larger = ls_jinja_allocate(run, list->capacity, sizeof *larger);
        if (list->at) memcpy(larger, list->at, list->count * sizeof *larger);
        list->at = larger;
    }
    list->at[list->count++] = item;
}

jinja_value ls_jinja_new_dict(jinja_run *run) {
    return (jinja_value){JINJA_DICT, .dict = ls_jinja_allocate(run, 1, sizeof(jinja_dict))};
}

jinja_value *ls_jinja_look_up(jinja_run *run, const jinja_dict *dict, jinja_value key) {
    for (size_t i = 0; i < dict->keys.count; i++)
        if (ls_jinja_equal(run, &dict->keys.at[i], &key)) return &dict->values.at[i];
    return NULL;
}

static void add_entry(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    ls_jinja_append(run, &dict->keys, key);
    ls_jinja_append(run, &dict->values, value);
}

void ls_jinja_store(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    jinja_value *slot = ls_jinja_look_up(run, dict, key);
    if (slot)
        *slot = value;
    else
        add_entry(run, dict, key, value);
}

jinja_list *ls_jinja_pairs(jinja_run *run, const jinja_dict *dict) {
    jinja_list *pairs = ls_jinja_new_list(run);
    for (size_t i = 0; i < dict->keys.count; i++) {
        jinja_list *pair = ls_jinja_new_list(run);
        ls_jinja_append(run, pair, dict->keys.at[i]);
        ls_jinja_append(run, pair, dict->values.at[i]);
        ls_jinja_append(run, pairs, jinja_sequence(JINJA_TUPLE, pair));
    }
    return pairs;
}

static jinja_items characters_of(jinja_run *run, jinja_text text) {
    jinja_list *characters = ls_jinja_new_list(run);
    for (size_t at = 0, end; at < text.length; at = end) {
        end = at + ls_jinja_character(text, at).length;
        ls_jinja_append(run, characters, jinja_string(jinja_cut(text, at, end)));
    }
    return jinja_sequence(JINJA_LIST, characters).items;
}

jinja_items ls_jinja_iterate(jinja_run *run, jinja_value value) {
    if (jinja_has_items(value)) return value.items;
    if (value.kind == JINJA_DICT) return (jinja_items){value.dict->keys.at, value.dict->keys.count, NULL};
    if (value.kind == JINJA_STRING) return characters_of(run, value.text);
    if (value.kind != JINJA_UNDEFINED) ls_jinja_wrong_type(run, value, "something with items");
    return (jinja_items){0};
}

static jinja_value marked_string(jinja_run *run, ls_str span, bool literal) {
    jinja_text text = jinja_own_text(span);
    if (literal) text.literal = memset(ls_jinja_allocate(run, span.length, sizeof(bool)), true, span.length);
    return jinja_string(text);
}

static ls_str span_of_json(const json_t *string) {
    return (ls_str){json_string_value(string), json_string_length(string)};
}

static jinja_value dict_from_json(jinja_run *run, json_t *object, bool literal) {
    const jinja_value dict = ls_jinja_new_dict(run);
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry)) {
        const ls_str key = {json_object_iter_key(entry), json_object_iter_key_len(entry)};
        json_t *member = json_object_iter_value(entry);
        const bool is_keyword =
            run->input->is_keyword && json_is_string(member) && run->input->is_keyword(key, span_of_json(member));
        const jinja_value value = ls_jinja_from_json(run, member, literal && !is_keyword);
        add_entry(run, dict.dict, marked_string(run, key, literal), value);
    }
    return dict;
}

static jinja_value list_from_json(jinja_run *run, json_t *array, bool literal) {
    jinja_list *list = ls_jinja_new_list(run);
    run->longest_list = LS_MAX(run->longest_list, json_array_size(array));
    for (size_t i = 0; i < json_array_size(array); i++)
        ls_jinja_append(run, list, ls_jinja_from_json(run, json_array_get(array, i), literal));
    return jinja_sequence(JINJA_LIST, list);
}

static jinja_value huge_number(jinja_run *run, const char *digits) {
    json_t *rounded;
    if (ls_json_build(ls_str_of(digits), LS_JSON_ROUNDED, &rounded, NULL, NULL) != LS_OK) ls_jinja_out_of_memory(run);
    const jinja_value number = {JINJA_FLOAT, .real = json_number_value(rounded), .digits = digits};
    json_decref(rounded);
    return number;
}

jinja_value ls_jinja_from_json(jinja_run *run, json_t *json, bool literal) {
    if (json_is_string(json)) return marked_string(run, span_of_json(json), literal);
    if (json_is_integer(json)) return jinja_integer(json_integer_value(json));
    if (json_is_real(json)) return jinja_float(json_real_value(json));
    if (ls_json_digits(json)) return huge_number(run, ls_json_digits(json));
    if (json_is_boolean(json)) return jinja_boolean(json_is_true(json));
    if (json_is_null(json)) return jinja_none();
    ls_jinja_enter(run);
    const jinja_value value =
        json_is_array(json) ? list_from_json(run, json, literal) : dict_from_json(run, json, literal);
    ls_jinja_leave(run);
    return value;
}
