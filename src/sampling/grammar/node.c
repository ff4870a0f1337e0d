#include "sampling/grammar/node.h"

#include "base/utf8.h"

#include <stdio.h>
#include <stdlib.h>

ls_grammar_node *ls_node_new(ls_compiler *c, ls_node_kind kind) {
    ls_grammar_node *node = LS_NEW(c, kept, ls_grammar_node, 1);
    *node =
        (ls_grammar_node){kind, .is_nullable = kind == LS_NODE_SEQUENCE, .parts.arena = &c->kept, .most = LS_UNBOUNDED};
    if (kind == LS_NODE_ARRAY || kind == LS_NODE_OBJECT)
        ls_byteset_add(&node->first, kind == LS_NODE_ARRAY ? '[' : '{');
    ls_list_add(c, &c->nodes, node);
    return node;
}

void ls_node_add(ls_compiler *c, ls_grammar_node *node, const ls_grammar_node *part) {
    ls_list_add(c, &node->parts, part);
    if (node->kind == LS_NODE_ARRAY) return;
    const bool in_sequence = node->kind == LS_NODE_SEQUENCE;
    if (!in_sequence || node->is_nullable) ls_byteset_join(&node->first, &part->first);
    node->is_nullable = in_sequence ? node->is_nullable && part->is_nullable : node->is_nullable || part->is_nullable;
}

int ls_compare_bytes(ls_str a, ls_str b) {
    const int order = memcmp(a.data, b.data, LS_MIN(a.length, b.length));
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

static int by_bytes(const void *a, const void *b) {
    return ls_compare_bytes(((const ls_word *)a)->text, ((const ls_word *)b)->text);
}

static void set_words(ls_compiler *c, ls_grammar_node *node, ls_word *words, size_t count) {
    ls_spend(c, 32 * count);
    qsort(words, count, sizeof *words, by_bytes);
    node->words = words;
    for (size_t i = 0; i < count; i++)
        if (!i || !ls_str_equal(words[i].text, words[node->word_count - 1].text)) words[node->word_count++] = words[i];
}

ls_grammar_node *ls_node_of_words(ls_compiler *c, ls_word *words, size_t count) {
    ls_grammar_node *node = ls_node_new(c, LS_NODE_WORDS);
    set_words(c, node, words, count);
    for (size_t i = 0; i < node->word_count; i++) {
        node->is_nullable |= !words[i].text.length;
        if (words[i].text.length) ls_byteset_add(&node->first, (uint8_t)*words[i].text.data);
    }
    return node;
}

ls_grammar_node *ls_node_of_literal(ls_compiler *c, ls_str text) {
    ls_word *word = LS_NEW(c, kept, ls_word, 1);
    word->text = ls_arena_join(c, &c->kept, text, ls_str_of(""));
    return ls_node_of_words(c, word, 1);
}

ls_grammar_node *ls_node_of_text(ls_compiler *c, ls_text text) {
    ls_grammar_node *node = ls_node_new(c, LS_NODE_TEXT);
    ls_dfa_prepare(c, text.dfa);
    node->text = text;
    node->is_nullable = !text.is_quoted && !text.dfa->shortest[LS_START];
    if (text.is_quoted)
        ls_byteset_add(&node->first, '"');
    else
        node->first = text.dfa->states[LS_START].next_bytes;
    return node;
}

ls_str ls_quote(ls_compiler *c, ls_str text) {
    static const char plain[] = LS_ESCAPED, escaped[] = LS_ESCAPE_LETTERS;
    size_t room = text.length + 3;
    for (size_t i = 0; i < text.length; i++) room += (uint8_t)text.data[i] < ' ' ? 5 : !!strchr(plain, text.data[i]);
    char *quoted = LS_NEW(c, kept, char, room), *end = quoted;
    *end++ = '"';
    for (size_t i = 0; i < text.length; i++) {
        const char *special = memchr(plain, text.data[i], sizeof plain - 1);
        if (special)
            end += snprintf(end, 3, "\\%c", escaped[special - plain]);
        else if ((uint8_t)text.data[i] < ' ')
            end += snprintf(end, 7, "\\u%04x", (uint8_t)text.data[i]);
        else
            *end++ = text.data[i];
    }
    *end++ = '"';
    return (ls_str){quoted, (size_t)(end - quoted)};
}

/* ---- Viability ---- */

/* How many parts at the start are viable. */
static size_t viable_parts(const ls_grammar_node *node) {
    size_t count = 0;
    while (count < node->parts.count && ((const ls_grammar_node *)node->parts.items[count])->is_viable) count++;
    return count;
}

static uint32_t most_items(const ls_grammar_node *array) {
    const size_t viable = viable_parts(array);
    return viable == array->parts.count ? array->most : LS_MIN(array->most, (uint32_t)viable);
}

static bool is_open(const ls_grammar_node *node) {
    const ls_object *object = &node->object;
    const uint32_t enough = LS_MIN(node->least + object->property_count, LS_MANY_ENDINGS);
    for (size_t i = 0; i < object->other_count; i++) {
        const ls_other_keys *other = &object->others[i];
        if (other->value->is_viable && other->keys.dfa->states[LS_START].endings >= enough) return true;
    }
    return false;
}

static bool object_is_viable(const ls_grammar_node *node) {
    uint32_t required = 0, possible = 0;
    for (size_t i = 0; i < node->object.property_count; i++) {
        const ls_property *property = &node->object.properties[i];
        if (property->is_required && !property->value->is_viable) return false;
        required += property->is_required;
        possible += property->value->is_viable;
    }
    return LS_MAX(required, node->least) <= node->most && (node->least <= possible || is_open(node));
}

static bool is_viable(const ls_grammar_node *node) {
    switch (node->kind) {
    case LS_NODE_WORDS: return node->word_count;
    case LS_NODE_CHOICE:
        for (size_t i = 0; i < node->parts.count; i++)
            if (((const ls_grammar_node *)node->parts.items[i])->is_viable) return true;
        return false;
    case LS_NODE_ARRAY: return node->least <= most_items(node);
    case LS_NODE_OBJECT: return object_is_viable(node);
    default: return true;
    }
}

/* ---- Finishing ---- */

static uint64_t hash_of(ls_str name) {
    uint64_t hash = 0;
    for (size_t at = 0; at < name.length;) {
        const ls_character character = ls_utf8_first(name.data + at, name.length - at);
        hash = ls_hash_character(hash, character.code);
        at += character.length;
    }
    return hash;
}

static int by_hash(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void finish_object(ls_compiler *c, ls_grammar_node *node) {
    ls_object *o = &node->object;
    ls_word *keys = LS_NEW(c, kept, ls_word, o->property_count);
    o->is_open = is_open(node);
    o->name_count = o->property_count;
    o->names = LS_NEW(c, kept, uint64_t, o->name_count);
    o->property_count = 0;
    for (size_t i = 0; i < o->name_count; i++) {
        o->names[i] = hash_of(o->properties[i].name);
        if (!o->properties[i].value->is_viable) continue;
        const ls_str quoted = ls_quote(c, o->properties[i].name);
        keys[o->property_count] = (ls_word){ls_str_slice(quoted, 1, quoted.length), o->property_count};
        o->properties[o->property_count++] = o->properties[i];
    }
    qsort(o->names, o->name_count, sizeof *o->names, by_hash);
    set_words(c, node, keys, o->property_count);
    for (size_t i = o->property_count; i-- > 0;)
        o->properties[i].required_from = o->properties[i + 1].required_from + o->properties[i].is_required;

    const size_t others = o->other_count;
    o->other_count = 0;
    for (size_t i = 0; i < others; i++)
        if (o->others[i].value->is_viable) o->others[o->other_count++] = o->others[i];
}

static void finish_choice(ls_grammar_node *node) {
    const size_t count = node->parts.count;
    node->parts.count = 0;
    for (size_t i = 0; i < count; i++)
        if (((const ls_grammar_node *)node->parts.items[i])->is_viable)
            node->parts.items[node->parts.count++] = node->parts.items[i];
}

void ls_nodes_finish(ls_compiler *c, size_t first) {
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = c->nodes.count; i-- > first;) { /* most lead to later ones */
            ls_grammar_node *node = c->nodes.items[i];
            ls_spend(c, 1);
            if (node->is_viable) continue;
            ls_spend(c, node->kind == LS_NODE_OBJECT ? node->object.property_count : node->parts.count);
            changed |= node->is_viable = is_viable(node);
        }
    }
    for (size_t i = first; i < c->nodes.count; i++) {
        ls_grammar_node *node = c->nodes.items[i];
        if (node->kind == LS_NODE_CHOICE) finish_choice(node);
        if (node->kind == LS_NODE_ARRAY) node->most = most_items(node);
        if (node->kind == LS_NODE_OBJECT && node->is_viable) finish_object(c, node);
    }
}
