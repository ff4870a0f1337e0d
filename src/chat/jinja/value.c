#include "chat/jinja/value.h"

#include "base/memory.h"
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

/* ---- Equality, order and membership ---- */

static bool equal_items(jinja_run *run, jinja_items left, jinja_items right) {
    if (left.count != right.count) return false;
    for (size_t i = 0; i < left.count; i++)
        if (!ls_jinja_equal(run, &left.at[i], &right.at[i])) return false;
    return true;
}

static bool equal_dicts(jinja_run *run, const jinja_dict *left, const jinja_dict *right) {
    if (left->keys.count != right->keys.count) return false;
    for (size_t i = 0; i < left->keys.count; i++) {
        const jinja_value *other = ls_jinja_look_up(run, right, left->keys.at[i]);
        if (!other || !ls_jinja_equal(run, &left->values.at[i], other)) return false;
    }
    return true;
}

static bool equal_containers(jinja_run *run, const jinja_value *left, const jinja_value *right) {
    ls_jinja_enter(run);
    const bool equal = left->kind == JINJA_DICT ? equal_dicts(run, left->dict, right->dict)
                                                : equal_items(run, left->items, right->items);
    ls_jinja_leave(run);
    return equal;
}

bool ls_jinja_equal(jinja_run *run, const jinja_value *left, const jinja_value *right) {
    if (left->kind == JINJA_STRING && right->kind == JINJA_STRING) {
        ls_jinja_spend_bytes(run, left->text.length == right->text.length ? left->text.length : 0);
        return ls_str_equal(jinja_str(left->text), jinja_str(right->text));
    }
    ls_jinja_spend(run, 1);
    if (jinja_is_whole(*left) && jinja_is_whole(*right)) return left->integer == right->integer;
    if (jinja_is_number(*left) && jinja_is_number(*right)) return jinja_real(*left) == jinja_real(*right);
    if (left->kind != right->kind) return false;
    switch (left->kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE: return true;
    case JINJA_NAMESPACE: return left->dict == right->dict;
    case JINJA_LOOP: return left->loop == right->loop;
    case JINJA_MACRO: return left->macro.definition == right->macro.definition;
    case JINJA_FUNCTION: return left->function.builtin == right->function.builtin;
    default: return equal_containers(run, left, right);
    }
}

static bool less(jinja_run *run, jinja_value left, jinja_value right);

/* UTF-8 sorts by byte as Python's strings do by character. */
static bool less_text(jinja_run *run, jinja_text left, jinja_text right) {
    const size_t shared = LS_MIN(left.length, right.length);
    ls_jinja_spend_bytes(run, shared);
    const int order = memcmp(left.data, right.data, shared);
    return order ? order < 0 : left.length < right.length;
}

static bool less_items(jinja_run *run, jinja_items left, jinja_items right) {
    size_t i = 0;
    while (i < left.count && i < right.count && ls_jinja_equal(run, &left.at[i], &right.at[i])) i++;
    if (i == left.count || i == right.count) return left.count < right.count;
    ls_jinja_enter(run);
    const bool is_less = less(run, left.at[i], right.at[i]);
    ls_jinja_leave(run);
    return is_less;
}

static bool less(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.kind == JINJA_STRING) return less_text(run, left.text, ls_jinja_expect_text(run, right));
    if (jinja_has_items(left) && left.kind == right.kind) return less_items(run, left.items, right.items);
    if (jinja_is_whole(left) && jinja_is_whole(right)) return left.integer < right.integer;
    if (!jinja_is_number(left) || !jinja_is_number(right))
        ls_jinja_wrong_type(run, jinja_is_number(left) ? right : left, "a number to compare");
    return jinja_real(left) < jinja_real(right);
}

/* The variables' text never becomes a control token, so a template that looks for one there does not find it. */
static bool contains_text(jinja_run *run, jinja_text whole, jinja_text part) {
    const bool is_control = !part.literal && ls_str_starts_with(jinja_str(part), "<|");
    size_t at = ls_jinja_find(run, whole, part, 0);
    while (is_control && at != JINJA_NOT_FOUND && jinja_is_literal(whole, at))
        at = ls_jinja_find(run, whole, part, at + 1);
    return at != JINJA_NOT_FOUND;
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING) return contains_text(run, whole.text, ls_jinja_expect_text(run, part));
    const jinja_items items = ls_jinja_iterate(run, whole);
    for (size_t i = 0; i < items.count; i++)
        if (ls_jinja_equal(run, &items.at[i], &part)) return true;
    return false;
}

bool ls_jinja_compare(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right) {
    switch (op) {
    case JINJA_EQUAL: return ls_jinja_equal(run, &left, &right);
    case JINJA_UNEQUAL: return !ls_jinja_equal(run, &left, &right);
    case JINJA_LESS: return less(run, left, right);
    case JINJA_AT_MOST: return less(run, left, right) || ls_jinja_equal(run, &left, &right);
    case JINJA_GREATER: return less(run, right, left);
    case JINJA_AT_LEAST: return less(run, right, left) || ls_jinja_equal(run, &left, &right);
    case JINJA_IN: return contains(run, right, left);
    default: return !contains(run, right, left);
    }
}

typedef struct {
    jinja_run *run;
    const jinja_value *keys;
    bool descending;
    size_t *scratch;
} sorter;

static bool comes_before(const sorter *s, size_t a, size_t b) {
    ls_jinja_spend(s->run, 1);
    return s->descending ? less(s->run, s->keys[b], s->keys[a]) : less(s->run, s->keys[a], s->keys[b]);
}

/* A merge sort, since qsort is not stable and may not be left by a jump. It recurses to a depth of log2(count). */
static void sort_indices(const sorter *s, size_t *order, size_t count) {
    if (count < 2) return;
    const size_t half = count / 2;
    sort_indices(s, order, half);
    sort_indices(s, order + half, count - half);
    for (size_t done = 0, a = 0, b = half; done < count; done++)
        s->scratch[done] = a == half || (b < count && comes_before(s, order[b], order[a])) ? order[b++] : order[a++];
    memcpy(order, s->scratch, count * sizeof *order);
}

jinja_list *ls_jinja_sort(jinja_run *run, jinja_items items, const jinja_value *keys, bool descending) {
    size_t *order = ls_jinja_allocate(run, items.count, sizeof *order);
    for (size_t i = 0; i < items.count; i++) order[i] = i;
    sort_indices(&(sorter){run, keys, descending, ls_jinja_allocate(run, items.count, sizeof *order)}, order,
                 items.count);
    jinja_list *sorted = ls_jinja_new_list(run);
    for (size_t i = 0; i < items.count; i++) ls_jinja_append(run, sorted, items.at[order[i]]);
    return sorted;
}
