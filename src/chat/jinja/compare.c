/* Equality, order and membership. */
#include "base/memory.h"
#include "chat/jinja/operators.h"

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
