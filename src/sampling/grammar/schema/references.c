/* Follows $ref within one document, by JSON pointer, anchor or $id. Nothing is ever fetched. */
#include "sampling/grammar/schema/formula.h"

#include <stdlib.h>

/* The length of the text before any of these marks. */
static size_t length_before(ls_str text, const char *marks) {
    size_t length = 0;
    while (length < text.length && !strchr(marks, text.data[length])) length++;
    return length;
}

static ls_str from(ls_str text, size_t start) { return ls_str_slice(text, LS_MIN(start, text.length), text.length); }
static ls_str without_fragment(ls_str uri) { return ls_str_slice(uri, 0, length_before(uri, "#")); }

/* RFC 3986's merge, for dot segments only at the start. The base has no fragment. */
static ls_str resolve(ls_compiler *c, ls_str base, ls_str reference) {
    ls_spend(c, base.length + reference.length);
    if (length_before(reference, ":") < length_before(reference, "/#?")) return reference;
    const size_t slash = length_before(base, "/");
    const size_t root =
        ls_str_starts_with(from(base, slash), "//") ? slash + 2 + length_before(from(base, slash + 2), "/") : 0;
    if (ls_str_starts_with(reference, "/")) {
        base.length = ls_str_starts_with(reference, "//") ? slash : root;
    } else if (without_fragment(reference).length) {
        if (ls_str_starts_with(reference, "./")) reference = from(reference, 2);
        while (base.length > root && base.data[base.length - 1] != '/') base.length--;
        for (; ls_str_starts_with(reference, "../") && base.length > root + 1; reference = from(reference, 3))
            for (base.length--; base.length > root && base.data[base.length - 1] != '/';) base.length--;
        if (root && base.length == root) base = ls_arena_join(c, &c->scratch, base, ls_str_of("/"));
    }
    return ls_arena_join(c, &c->scratch, base, reference);
}

/* ---- The index ---- */

static void add_resource(ls_schema *s, ls_str uri, const json_t *schema) {
    void **slot = ls_table_slot(s->c, &s->resources, uri);
    if (!*slot) *slot = (void *)schema;
}

static bool is_one_of(ls_str name, const char *const *names) {
    while (*names && !ls_str_is(name, *names)) names++;
    return *names;
}

/* Gives the base URI for what is within the schema. */
static ls_str take_names(ls_schema *s, const json_t *schema, ls_str base) {
    ls_compiler *c = s->c;
    const bool has_ref = json_object_get(schema, "$ref");
    ls_str id = ls_json_text(schema, s->draft == 4 ? "id" : "$id");
    if (!s->draft && !id.length && schema == c->root) id = ls_json_text(schema, "id");
    if (id.length && !(has_ref && s->draft && s->draft < 2019)) {
        const ls_str uri = resolve(c, base, id);
        base = without_fragment(uri);
        add_resource(s, uri, schema);
        add_resource(s, base, schema);
    }
    const ls_str anchor = ls_json_text(schema, json_object_get(schema, "$anchor") ? "$anchor" : "$dynamicAnchor");
    if (anchor.length) add_resource(s, resolve(c, base, ls_arena_join(c, &c->scratch, ls_str_of("#"), anchor)), schema);
    return base;
}

typedef enum { SCHEMA, MAP_OF_SCHEMAS, UNKNOWN } role;

static role role_of(ls_str keyword) {
    static const char *const maps[] = {
        "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties", NULL};
    static const char *const schemas[] = {"additionalItems",
                                          "additionalProperties",
                                          "allOf",
                                          "anyOf",
                                          "contains",
                                          "else",
                                          "if",
                                          "items",
                                          "not",
                                          "oneOf",
                                          "prefixItems",
                                          "propertyNames",
                                          "then",
                                          "unevaluatedItems",
                                          "unevaluatedProperties",
                                          NULL};
    return is_one_of(keyword, maps) ? MAP_OF_SCHEMAS : is_one_of(keyword, schemas) ? SCHEMA : UNKNOWN;
}

/* A pointer may lead under an unknown keyword too, but an $id there names nothing. The JSON's depth is bounded. */
static void index_value(ls_schema *s, const json_t *value, ls_str base, role r) {
    for (size_t i = 0; i < json_array_size(value); i++) index_value(s, json_array_get(value, i), base, r);
    if (json_is_object(value) && r == SCHEMA) base = take_names(s, value, base);
    if (json_object_get(value, "$ref"))
        *ls_table_slot(s->c, &s->bases, ls_key_of(&value, sizeof(const json_t *))) =
            memcpy(LS_NEW(s->c, scratch, ls_str, 1), &base, sizeof base);
    LS_EACH_MEMBER(member, value) {
        const json_t *inner = json_object_iter_value(member);
        if (json_is_object(inner) || json_is_array(inner))
            index_value(s, inner, base, r == SCHEMA ? role_of(ls_member_key(member)) : r == UNKNOWN ? UNKNOWN : SCHEMA);
    }
}

void ls_schema_index(ls_schema *s, const json_t *root) {
    add_resource(s, ls_str_of(""), root);
    index_value(s, root, ls_str_of(""), SCHEMA);
}

/* ---- Following ---- */

const json_t *ls_json_at(ls_compiler *c, const json_t *root, ls_str pointer) {
    char *name = LS_NEW(c, scratch, char, pointer.length + 1);
    while (root && ls_str_starts_with(pointer, "/")) {
        size_t at = 1, length = 0;
        for (; at < pointer.length && pointer.data[at] != '/'; at++) {
            const bool is_slash = ls_str_starts_with(from(pointer, at), "~1");
            name[length++] = is_slash ? '/' : pointer.data[at];
            at += is_slash || ls_str_starts_with(from(pointer, at), "~0");
        }
        name[length] = '\0';
        pointer = from(pointer, at);
        const bool is_index = json_is_array(root) && length && strspn(name, "0123456789") == length;
        root = is_index ? json_array_get(root, strtoul(name, NULL, 10)) : json_object_getn(root, name, length);
    }
    return pointer.length ? NULL : root;
}

static ls_str decode_percents(ls_compiler *c, ls_str text) {
    char *decoded = LS_NEW(c, scratch, char, text.length + 1);
    size_t length = 0;
    for (size_t at = 0; at < text.length; at++) {
        const int32_t byte =
            text.data[at] == '%' && at + 2 < text.length ? ls_str_hex(ls_str_slice(text, at + 1, at + 3)) : -1;
        decoded[length++] = byte < 0 ? text.data[at] : (char)byte;
        if (byte >= 0) at += 2;
    }
    return (ls_str){decoded, length};
}

const json_t *ls_schema_follow(ls_schema *s, const json_t *owner, ls_str reference) {
    const ls_str *base = ls_table_find(&s->bases, ls_key_of(&owner, sizeof(const json_t *)));
    const ls_str uri = resolve(s->c, base ? *base : ls_str_of(""), reference), document = without_fragment(uri);
    const json_t *resource = ls_table_find(&s->resources, document);
    if (!resource)
        ls_refuse(s->c, LS_ERR_UNSUPPORTED, "%.*s is outside the schema; copy it into \"$defs\"",
                  LS_STR_ARGS(reference));
    const json_t *target = ls_json_at(s->c, resource, decode_percents(s->c, from(uri, document.length + 1)));
    if (!target && !ls_str_starts_with(from(uri, document.length), "#/")) target = ls_table_find(&s->resources, uri);
    if (!target) ls_refuse(s->c, LS_ERR_ARGUMENT, "there is nothing at %.*s; correct it", LS_STR_ARGS(reference));
    return target;
}
