/* Reads each keyword as a term. One that no draft of JSON Schema asserts anything with is ignored, as they all ask. */
#include "sampling/grammar/automata/numbers.h"
#include "sampling/grammar/automata/regex.h"
#include "sampling/grammar/schema/formula.h"
#include "json/tree.h"

#include <math.h>

typedef struct keyword {
    const char *name;
    ls_term *(*read)(ls_schema *s, const json_t *value, const struct keyword *k);
    ls_value_type type;
    bool is_upper;
    int first_draft, last_draft; /* that have it; 0 for no limit */
} keyword;

static void expect(ls_schema *s, bool holds, const char *what) {
    if (!holds) ls_refuse(s->c, LS_ERR_ARGUMENT, "it must be %s; correct it", what);
}

static bool is_object(const json_t *value) { return json_is_object(value) && !ls_json_digits(value); }
static const json_t *sibling(const ls_schema *s, const char *name) { return json_object_get(s->c->owner, name); }
static void add(ls_schema *s, ls_term *term, const ls_term *part) { ls_list_add(s->c, &term->parts, part); }

static ls_term *of_types(ls_schema *s, unsigned types) {
    ls_term *term = ls_term_new(s, LS_TERM_TYPES);
    term->types = types;
    return term;
}

static ls_term *with_type(ls_schema *s, ls_value_type type, ls_term *term) {
    return ls_term_pair(s, LS_TERM_ALL, of_types(s, 1U << type), term);
}

/* For what the schema's author meant, but some validators would not check. */
static ls_term *disputed(ls_schema *s, ls_term *term) {
    ls_term *between = ls_term_new(s, LS_TERM_BETWEEN);
    between->inner = term;
    between->outer = s->always;
    return between;
}

/* ---- Any type ---- */

static ls_term *read_type(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    static const char *const names[] = {"null", "boolean", "boolean", "number", "string", "array", "object", "integer"};
    unsigned types = 0;
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        const ls_str name = ls_json_str(json_is_array(value) ? json_array_get(value, i) : value);
        unsigned named = 0;
        for (size_t type = 0; type < LS_COUNT(names); type++) named |= (unsigned)ls_str_is(name, names[type]) << type;
        expect(s, named, "null, boolean, integer, number, string, array or object, or a list of those");
        types |= named;
    }
    if (!(types >> LS_TYPE_COUNT) || types >> LS_NUMBER & 1) return of_types(s, types);
    return ls_term_pair(s, LS_TERM_ALL, of_types(s, types | 1U << LS_NUMBER),
                        ls_atom_new(s, LS_ATOM_INTEGER, LS_NUMBER));
}

static ls_term *read_const(ls_schema *s, const json_t *value, const keyword *k);

static ls_term *equal_to_container(ls_schema *s, const json_t *value) {
    const ls_value_type type = json_is_array(value) ? LS_ARRAY : LS_OBJECT;
    const uint32_t size = (uint32_t)(json_array_size(value) + json_object_size(value));
    ls_term *all = with_type(s, type, ls_atom_size(s, type, size, size));
    ls_descend(s->c);
    for (uint32_t i = 0; i < json_array_size(value); i++)
        add(s, all, ls_atom_items(s, i, i, read_const(s, json_array_get(value, i), NULL)));
    LS_EACH_MEMBER(member, value) {
        add(s, all, ls_atom_required(s, ls_member_key(member)));
        add(s, all, ls_atom_property(s, ls_member_key(member), read_const(s, json_object_iter_value(member), NULL)));
    }
    ls_ascend(s->c);
    return all;
}

/* Adds a value to a choice. Its strings are gathered in one atom, and its numbers in another. */
static void add_value(ls_schema *s, ls_term *any, ls_term *atoms[LS_TYPE_COUNT], const json_t *value) {
    if (!json_is_string(value) && !ls_is_number(value)) {
        const ls_value_type type = json_is_null(value) ? LS_NULL : json_is_true(value) ? LS_TRUE : LS_FALSE;
        add(s, any,
            json_is_array(value) || json_is_object(value) ? equal_to_container(s, value) : of_types(s, 1U << type));
        return;
    }
    const ls_value_type type = json_is_string(value) ? LS_STRING : LS_NUMBER;
    if (!atoms[type]) add(s, any, with_type(s, type, atoms[type] = ls_atom_new(s, LS_ATOM_VALUES, type)));
    ls_list_add(s->c, &atoms[type]->parts, value);
    *ls_table_slot(s->c, &atoms[type]->texts, type == LS_STRING ? ls_json_str(value) : ls_spell_number(s->c, value)) =
        any;
}

static ls_term *read_const(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    ls_term *any = ls_term_new(s, LS_TERM_ANY), *atoms[LS_TYPE_COUNT] = {0};
    add_value(s, any, atoms, value);
    return any;
}

static ls_term *read_enum(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    expect(s, json_is_array(value), "a list");
    ls_term *any = ls_term_new(s, LS_TERM_ANY), *atoms[LS_TYPE_COUNT] = {0};
    for (size_t i = 0; i < json_array_size(value); i++) add_value(s, any, atoms, json_array_get(value, i));
    return any;
}

static ls_term *read_list(ls_schema *s, const json_t *value, ls_term_kind kind) {
    expect(s, json_is_array(value), "a list of schemas");
    ls_term *term = ls_term_new(s, kind);
    for (size_t i = 0; i < json_array_size(value); i++) add(s, term, ls_schema_term(s, json_array_get(value, i)));
    return term;
}

static ls_term *read_all_of(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return read_list(s, value, LS_TERM_ALL);
}

static ls_term *read_any_of(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return read_list(s, value, LS_TERM_ANY);
}

static ls_term *read_one_of(ls_schema *s, const json_t *value, const keyword *k) {
    const ls_list options = read_any_of(s, value, k)->parts;
    ls_term *any = ls_term_new(s, LS_TERM_ANY);
    for (size_t i = 0; i < options.count; i++) {
        ls_term *only = ls_term_new(s, LS_TERM_ALL);
        for (size_t j = 0; j < options.count; j++)
            add(s, only, i == j ? options.items[j] : ls_term_not(s, options.items[j]));
        add(s, any, only);
    }
    return any;
}

static ls_term *read_not(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return ls_term_not(s, ls_schema_term(s, value));
}

static ls_term *read_if(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    ls_term *condition = ls_schema_term(s, value);
    const json_t *then = sibling(s, "then"), *otherwise = sibling(s, "else");
    if (!then && !otherwise) return s->always;
    return ls_term_pair(
        s, LS_TERM_ANY, ls_term_pair(s, LS_TERM_ALL, condition, then ? ls_schema_term(s, then) : s->always),
        ls_term_pair(s, LS_TERM_ALL, ls_term_not(s, condition), otherwise ? ls_schema_term(s, otherwise) : s->always));
}

static ls_term *read_ref(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    expect(s, json_is_string(value), "a string");
    return ls_schema_term(s, ls_schema_follow(s, s->c->owner, ls_json_str(value)));
}

/* It is refused only if a value of its type can come there. */
static ls_term *read_unsupported(ls_schema *s, const json_t *value, const keyword *k) {
    (void)value;
    ls_term *atom = ls_atom_new(s, LS_ATOM_UNSUPPORTED, k->type);
    if (k->type == LS_TYPE_COUNT) ls_refuse_term(s, atom);
    return atom;
}

static ls_term *read_unevaluated(ls_schema *s, const json_t *value, const keyword *k) {
    return ls_schema_term(s, value) == s->always ? s->always : read_unsupported(s, value, k);
}

/* ---- Numbers and strings ---- */

static ls_term *read_bound(ls_schema *s, const json_t *value, const keyword *k) {
    expect(s, ls_is_number(value), "a number");
    const json_t *exclusive = sibling(s, k->is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    return ls_atom_bound(s, value, k->is_upper, json_is_true(exclusive));
}

static ls_term *read_exclusive_bound(ls_schema *s, const json_t *value, const keyword *k) {
    if (json_is_boolean(value)) return s->always; /* draft 4's, which read_bound has seen */
    expect(s, ls_is_number(value), "a number");
    return ls_atom_bound(s, value, k->is_upper, true);
}

static ls_term *read_multiple(ls_schema *s, const json_t *value, const keyword *k) {
    expect(s, ls_is_number(value), "a number");
    ls_term *atom = ls_atom_new(s, json_number_value(value) == 1 ? LS_ATOM_INTEGER : LS_ATOM_MULTIPLE, k->type);
    atom->json = value;
    return atom;
}

/* No reply comes near the length at which counts saturate. */
static ls_term *read_size(ls_schema *s, const json_t *value, const keyword *k) {
    const char *digits = ls_json_digits(value);
    const double size = digits && strspn(digits, "0123456789") == strlen(digits) ? INT32_MAX : json_number_value(value);
    expect(s, (json_is_number(value) || size > 0) && size >= 0 && size == floor(size), "a whole number, 0 or more");
    const uint32_t count = (uint32_t)fmin(size, INT32_MAX);
    return ls_atom_size(s, k->type, k->is_upper ? 0 : count, k->is_upper && count < INT32_MAX ? count : LS_UNBOUNDED);
}

static ls_term *read_pattern(ls_schema *s, const json_t *value, const keyword *k) {
    expect(s, json_is_string(value), "a string");
    ls_term *atom = ls_atom_new(s, LS_ATOM_PATTERN, k->type);
    atom->key = ls_json_str(value);
    return atom;
}

static ls_term *read_format(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    expect(s, json_is_string(value), "a string");
    return ls_format_term(s, ls_json_str(value));
}

/* ---- Arrays ---- */

static ls_term *read_tuple(ls_schema *s, const json_t *value, const keyword *k) {
    ls_term *all = read_all_of(s, value, k);
    for (uint32_t i = 0; i < all->parts.count; i++) all->parts.items[i] = ls_atom_items(s, i, i, all->parts.items[i]);
    return all;
}

static ls_term *items_after(ls_schema *s, const json_t *tuple, const json_t *schema) {
    ls_term *inner = ls_schema_term(s, schema);
    return inner == s->always ? inner : ls_atom_items(s, (uint32_t)json_array_size(tuple), LS_UNBOUNDED, inner);
}

static ls_term *read_items(ls_schema *s, const json_t *value, const keyword *k) {
    if (json_is_array(value)) return read_tuple(s, value, k);
    return items_after(s, s->draft && s->draft < 2020 ? NULL : sibling(s, "prefixItems"), value);
}

static ls_term *read_additional_items(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return json_is_array(sibling(s, "items")) ? items_after(s, sibling(s, "items"), value) : s->always;
}

static ls_term *read_unique(ls_schema *s, const json_t *value, const keyword *k) {
    expect(s, json_is_boolean(value), "true or false");
    return json_is_true(value) ? ls_atom_new(s, LS_ATOM_UNIQUE, k->type) : s->always;
}

/* ---- Objects ---- */

static ls_term *read_required(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    expect(s, json_is_array(value), "a list of names");
    ls_term *all = ls_term_new(s, LS_TERM_ALL);
    for (size_t i = 0; i < json_array_size(value); i++) {
        expect(s, json_is_string(json_array_get(value, i)), "a list of names");
        add(s, all, ls_atom_required(s, ls_json_str(json_array_get(value, i))));
    }
    return all;
}

static ls_term *read_members(ls_schema *s, const json_t *value, ls_term *read(ls_schema *, ls_str, const json_t *)) {
    expect(s, is_object(value), "an object");
    ls_term *all = ls_term_new(s, LS_TERM_ALL);
    LS_EACH_MEMBER(member, value) add(s, all, read(s, ls_member_key(member), json_object_iter_value(member)));
    return all;
}

static ls_term *read_property(ls_schema *s, ls_str key, const json_t *schema) {
    return ls_atom_property(s, key, ls_schema_term(s, schema));
}

static ls_term *read_properties(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return read_members(s, value, read_property);
}

static ls_term *read_pattern_property(ls_schema *s, ls_str pattern, const json_t *schema) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_OTHER_KEYS, LS_OBJECT);
    atom->dfa = ls_dfa_of_regex(s->c, pattern, LS_ANYWHERE);
    atom->inner = ls_schema_term(s, schema);
    return atom->inner == s->always ? s->always : atom;
}

static ls_term *read_pattern_properties(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return read_members(s, value, read_pattern_property);
}

static ls_term *read_additional_properties(ls_schema *s, const json_t *value, const keyword *k) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_OTHER_KEYS, k->type);
    if ((atom->inner = ls_schema_term(s, value)) == s->always) return s->always;
    atom->json = sibling(s, "properties");
    atom->dfa = &ls_dfa_all;
    s->c->keyword = "patternProperties";
    LS_EACH_MEMBER(member, sibling(s, "patternProperties")) {
        const ls_dfa *keys = ls_dfa_of_regex(s->c, ls_member_key(member), LS_ANYWHERE);
        atom->dfa = ls_dfa_combine(s->c, atom->dfa, LS_ONLY_FIRST, keys);
    }
    return atom;
}

static ls_term *read_property_names(ls_schema *s, const json_t *value, const keyword *k) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_KEY_NAMES, k->type);
    atom->inner = ls_schema_term(s, value);
    return atom->inner == s->always ? s->always : atom;
}

static ls_term *read_dependency(ls_schema *s, ls_str key, const json_t *value) {
    ls_term *consequence = json_is_array(value) ? read_required(s, value, NULL) : ls_schema_term(s, value);
    return ls_term_pair(s, LS_TERM_ANY, ls_atom_property(s, key, s->never),
                        ls_term_pair(s, LS_TERM_ALL, ls_atom_required(s, key), consequence));
}

static ls_term *read_dependencies(ls_schema *s, const json_t *value, const keyword *k) {
    (void)k;
    return read_members(s, value, read_dependency);
}

/* ---- Schemas ---- */

#define ANY_TYPE .type = LS_TYPE_COUNT

static const keyword keywords[] = {
    {"type", read_type, ANY_TYPE},
    {"enum", read_enum, ANY_TYPE},
    {"const", read_const, ANY_TYPE, .first_draft = 6},
    {"allOf", read_all_of, ANY_TYPE},
    {"anyOf", read_any_of, ANY_TYPE},
    {"oneOf", read_one_of, ANY_TYPE},
    {"not", read_not, ANY_TYPE},
    {"if", read_if, ANY_TYPE, .first_draft = 7},
    {"$ref", read_ref, ANY_TYPE},
    {"$dynamicRef", read_unsupported, ANY_TYPE},
    {"$recursiveRef", read_unsupported, ANY_TYPE},
    {"minimum", read_bound, .type = LS_NUMBER},
    {"maximum", read_bound, LS_NUMBER, .is_upper = true},
    {"exclusiveMinimum", read_exclusive_bound, .type = LS_NUMBER},
    {"exclusiveMaximum", read_exclusive_bound, LS_NUMBER, .is_upper = true},
    {"multipleOf", read_multiple, .type = LS_NUMBER},
    {"minLength", read_size, .type = LS_STRING},
    {"maxLength", read_size, LS_STRING, .is_upper = true},
    {"pattern", read_pattern, .type = LS_STRING},
    {"format", read_format, .type = LS_STRING},
    {"prefixItems", read_tuple, LS_ARRAY, .first_draft = 2020},
    {"items", read_items, .type = LS_ARRAY},
    {"additionalItems", read_additional_items, LS_ARRAY, .last_draft = 2019},
    {"minItems", read_size, .type = LS_ARRAY},
    {"maxItems", read_size, LS_ARRAY, .is_upper = true},
    {"uniqueItems", read_unique, .type = LS_ARRAY},
    {"contains", read_unsupported, .type = LS_ARRAY},
    {"unevaluatedItems", read_unevaluated, .type = LS_ARRAY},
    {"properties", read_properties, .type = LS_OBJECT},
    {"patternProperties", read_pattern_properties, .type = LS_OBJECT},
    {"additionalProperties", read_additional_properties, .type = LS_OBJECT},
    {"propertyNames", read_property_names, LS_OBJECT, .first_draft = 6},
    {"required", read_required, .type = LS_OBJECT},
    {"minProperties", read_size, .type = LS_OBJECT},
    {"maxProperties", read_size, LS_OBJECT, .is_upper = true},
    {"dependencies", read_dependencies, LS_OBJECT, .last_draft = 7},
    {"dependentRequired", read_dependencies, LS_OBJECT, .first_draft = 2019},
    {"dependentSchemas", read_dependencies, LS_OBJECT, .first_draft = 2019},
    {"unevaluatedProperties", read_unevaluated, .type = LS_OBJECT},
};

static ls_term *read_keyword(ls_schema *s, ls_str name, const json_t *value) {
    const keyword *k = keywords, *end = keywords + LS_COUNT(keywords);
    while (k < end && (*name.data != *k->name || !ls_str_is(name, k->name))) k++;
    ls_spend(s->c, LS_COUNT(keywords));
    if (k == end) return s->always;
    s->c->keyword = k->name;
    ls_term *term = k->read(s, value, k);
    const bool is_in_draft = !s->draft || (s->draft >= k->first_draft && (!k->last_draft || s->draft <= k->last_draft));
    return is_in_draft || term == s->always ? term : disputed(s, term);
}

ls_term *ls_schema_read(ls_schema *s, ls_term *term) {
    if (term->inner) return term->inner;
    s->c->owner = term->json;
    const bool only_ref = s->draft && s->draft < 2019 && json_object_get(term->json, "$ref");
    ls_list parts = {0};
    LS_EACH_MEMBER(member, term->json) {
        if (only_ref && !ls_str_is(ls_member_key(member), "$ref")) continue;
        const ls_term *part = read_keyword(s, ls_member_key(member), json_object_iter_value(member));
        if (part != s->always) ls_list_add(s->c, &parts, part);
    }
    if (parts.count < 2) return term->inner = parts.count ? parts.items[0] : s->always;
    term->inner = ls_term_new(s, LS_TERM_ALL);
    term->inner->parts = parts;
    return term->inner;
}

ls_term *ls_schema_term(ls_schema *s, const json_t *schema) {
    if (json_is_boolean(schema)) return json_is_true(schema) ? s->always : s->never;
    if (!is_object(schema)) ls_refuse(s->c, LS_ERR_ARGUMENT, "a schema must be an object, true or false; correct it");
    if (!json_object_size(schema)) return s->always;
    void **slot = ls_table_slot(s->c, &s->terms, ls_key_of(&schema, sizeof(const json_t *)));
    if (!*slot) *slot = ls_term_new(s, LS_TERM_SCHEMA);
    ((ls_term *)*slot)->json = schema;
    return *slot;
}

void ls_schema_open(ls_schema *s, ls_compiler *c, const json_t *root) {
    static const struct {
        const char *name;
        int number;
    } drafts[] = {{"/draft-03/", 3}, {"/draft-04/", 4},   {"/draft-06/", 6},
                  {"/draft-07/", 7}, {"/2019-09/", 2019}, {"/2020-12/", 2020}};
    *s = (ls_schema){.c = c};
    s->always = ls_term_new(s, LS_TERM_ALL);
    s->never = ls_term_new(s, LS_TERM_ANY);
    s->always->negation = s->never;
    s->never->negation = s->always;
    c->root = c->owner = root;
    for (size_t i = 0; i < LS_COUNT(drafts); i++)
        if (strstr(ls_json_text(root, "$schema").data, drafts[i].name)) s->draft = drafts[i].number;
    c->keyword = s->draft == 3 ? "$schema" : NULL;
    if (c->keyword) ls_refuse(c, LS_ERR_UNSUPPORTED, "draft 3 cannot be enforced; use draft 4 or later");
    ls_schema_index(s, root);
}
