#include "server/schema.h"

#include "server/json.h"

#include <string.h>

enum { MOST_VISITS = 256 }; /* references may go round in circles */

typedef struct {
    const json_t *root;
    size_t visits;
    schema_types found;
} search;

static void add_type(search *s, const json_t *name) {
    if (!json_is_string(name)) return;
    *(is_word(name, "string") ? &s->found.string : is_word(name, "null") ? &s->found.null : &s->found.other) = true;
}

static void add_value(search *s, const json_t *value) {
    if (!value) return;
    *(json_is_string(value) ? &s->found.string : json_is_null(value) ? &s->found.null : &s->found.other) = true;
}

static const json_t *referred_to(const json_t *root, const char *pointer) {
    static const char *const places[][2] = {{"#/$defs/", "$defs"}, {"#/definitions/", "definitions"}};
    for (size_t i = 0; pointer && i < sizeof places / sizeof *places; i++)
        if (strncmp(pointer, places[i][0], strlen(places[i][0])) == 0)
            return member(member(root, places[i][1]), pointer + strlen(places[i][0]));
    return NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): the visits are counted */
static void visit(search *s, const json_t *schema) {
    static const char *const lists[] = {"anyOf", "oneOf", "allOf"};
    if (!schema || ++s->visits > MOST_VISITS) return;
    const json_t *types = member(schema, "type"), *values = member(schema, "enum");
    add_type(s, types);
    for (size_t i = 0; i < json_array_size(types); i++) add_type(s, json_array_get(types, i));
    add_value(s, json_object_get(schema, "const"));
    for (size_t i = 0; i < json_array_size(values); i++) add_value(s, json_array_get(values, i));
    s->found.other |= member(schema, "properties") || member(schema, "items");
    visit(s, referred_to(s->root, json_string_value(member(schema, "$ref"))));
    for (size_t list = 0; list < sizeof lists / sizeof *lists; list++) {
        const json_t *forms = member(schema, lists[list]);
        for (size_t i = 0; i < json_array_size(forms); i++) visit(s, json_array_get(forms, i));
    }
}

schema_types parameter_types(const json_t *parameters, const char *name) {
    search s = {.root = parameters};
    visit(&s, member(member(parameters, "properties"), name));
    return s.found;
}
