#include "chat/formats/parameters.h"

#include "base/memory.h"

enum { MOST_VISITS = 256 }; /* references may go round in circles */

static bool is_word(const json_t *value, const char *word) {
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

static void add_type(ls_schema_types *t, const json_t *name) {
    if (json_is_string(name))
        *(is_word(name, "string") ? &t->string : is_word(name, "null") ? &t->null : &t->other) = true;
}

static void add_value(ls_schema_types *t, const json_t *value) {
    if (value) *(json_is_string(value) ? &t->string : json_is_null(value) ? &t->null : &t->other) = true;
}

/* Follows a reference within the schema, such as "#/$defs/place". */
static const json_t *referred_to(const json_t *schema, const char *pointer) {
    if (!pointer || *pointer++ != '#') return NULL;
    for (size_t length; *pointer == '/'; pointer += length) {
        length = strcspn(++pointer, "/");
        schema = json_object_getn(schema, pointer, length);
    }
    return schema;
}

/* NOLINTNEXTLINE(misc-no-recursion): the visits are counted */
static void find_types(ls_schema_types *t, const json_t *schema) {
    static const char *const lists[] = {"anyOf", "oneOf", "allOf"};
    if (!schema || ++t->visits > MOST_VISITS) return;
    const json_t *types = json_object_get(schema, "type"), *values = json_object_get(schema, "enum");
    add_type(t, types);
    for (size_t i = 0; i < json_array_size(types); i++) add_type(t, json_array_get(types, i));
    add_value(t, json_object_get(schema, "const"));
    for (size_t i = 0; i < json_array_size(values); i++) add_value(t, json_array_get(values, i));
    t->other |= ls_json_member(schema, "properties") || ls_json_member(schema, "items");
    find_types(t, referred_to(t->root, json_string_value(json_object_get(schema, "$ref"))));
    for (size_t list = 0; list < LS_COUNT(lists); list++) {
        const json_t *forms = json_object_get(schema, lists[list]);
        for (size_t i = 0; i < json_array_size(forms); i++) find_types(t, json_array_get(forms, i));
    }
}

ls_schema_types ls_types_of(const json_t *root, const json_t *schema) {
    ls_schema_types types = {.root = root};
    find_types(&types, schema);
    return types;
}

static bool is_among(const char *word, const char *const *words) {
    while (*words && strcmp(*words, word) != 0) words++;
    return *words;
}

bool ls_has_only(const json_t *schema, const char *const *keywords) {
    static const char *const notes[] = {"title",   "description", "default",     "examples", "$comment",
                                        "$schema", "$defs",       "definitions", NULL};
    for (void *at = json_object_iter((json_t *)schema); at; at = json_object_iter_next((json_t *)schema, at))
        if (!is_among(json_object_iter_key(at), notes) && !is_among(json_object_iter_key(at), keywords)) return false;
    return json_is_object(schema);
}

static bool is_plain_string(const json_t *schema) {
    return ls_has_only(schema, (const char *[]){"type", NULL}) && ls_types_of(NULL, schema).string;
}

bool ls_takes_any_text(const json_t *root, const json_t *schema, const json_t **choices) {
    if (ls_has_only(schema, (const char *[]){"$ref", NULL}))
        schema = referred_to(root, json_string_value(json_object_get(schema, "$ref")));
    const ls_schema_types types = ls_types_of(root, schema);
    const bool is_list = ls_has_only(schema, (const char *[]){"type", "enum", NULL}) && !types.null && !types.other;
    *choices = is_list ? json_object_get(schema, "enum") : NULL;
    const json_t *forms =
        ls_has_only(schema, (const char *[]){"anyOf", NULL}) ? json_object_get(schema, "anyOf") : NULL;
    for (size_t i = 0; i < json_array_size(forms); i++)
        if (is_plain_string(json_array_get(forms, i))) return true;
    return is_plain_string(schema);
}
