/* Items, attributes and slices. */
#include "base/memory.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"

static jinja_value loop_attribute(const jinja_loop *loop, ls_str name) {
    const int64_t index = (int64_t)loop->index, length = (int64_t)loop->items.count;
    if (ls_str_is(name, "first")) return jinja_boolean(index == 0);
    if (ls_str_is(name, "last")) return jinja_boolean(index == length - 1);
    if (ls_str_is(name, "index0")) return jinja_integer(index);
    if (ls_str_is(name, "index")) return jinja_integer(index + 1);
    if (ls_str_is(name, "revindex0")) return jinja_integer(length - index - 1);
    if (ls_str_is(name, "revindex")) return jinja_integer(length - index);
    if (ls_str_is(name, "length")) return jinja_integer(length);
    if (ls_str_is(name, "depth0")) return jinja_integer(0);
    if (ls_str_is(name, "depth")) return jinja_integer(1);
    if (ls_str_is(name, "previtem") && index > 0) return loop->items.at[index - 1];
    if (ls_str_is(name, "nextitem") && index < length - 1) return loop->items.at[index + 1];
    return jinja_undefined(name);
}

static const jinja_value *member(jinja_run *run, jinja_value owner, jinja_value key) {
    if (owner.kind == JINJA_UNDEFINED) ls_jinja_wrong_type(run, owner, "something to look into");
    return owner.kind == JINJA_DICT || owner.kind == JINJA_NAMESPACE ? ls_jinja_look_up(run, owner.dict, key) : NULL;
}

jinja_value ls_jinja_attribute(jinja_run *run, jinja_value owner, ls_str name) {
    const jinja_builtin *method = ls_jinja_find_method(owner.kind, name);
    if (method) {
        jinja_value *self = ls_jinja_allocate(run, 1, sizeof *self);
        *self = owner;
        return (jinja_value){JINJA_FUNCTION, .function = {method, self}};
    }
    if (owner.kind == JINJA_LOOP) return loop_attribute(owner.loop, name);
    const jinja_value *found = member(run, owner, jinja_name(name));
    return found ? *found : jinja_undefined(name);
}

static bool is_indexed(jinja_value owner) { return owner.kind == JINJA_STRING || jinja_has_items(owner); }

static int64_t length_of(jinja_run *run, jinja_value owner) {
    return (int64_t)(owner.kind == JINJA_STRING ? ls_jinja_count_characters(run, owner.text) : owner.items.count);
}

/* Shares its owner's memory. */
static jinja_value stretch(jinja_run *run, jinja_value owner, size_t start, size_t count) {
    if (owner.kind != JINJA_STRING)
        return (jinja_value){owner.kind, .items = {count ? owner.items.at + start : NULL, count, owner.items.home}};
    const jinja_text rest = jinja_cut(owner.text, ls_jinja_skip_characters(run, owner.text, start), owner.text.length);
    return jinja_string(jinja_cut(rest, 0, ls_jinja_skip_characters(run, rest, count)));
}

static jinja_value element(jinja_run *run, jinja_value owner, int64_t index) {
    const int64_t length = length_of(run, owner);
    if (index < -length || index >= length) return (jinja_value){0};
    const size_t at = (size_t)(index < 0 ? index + length : index);
    return owner.kind == JINJA_STRING ? stretch(run, owner, at, 1) : owner.items.at[at];
}

jinja_value ls_jinja_item(jinja_run *run, jinja_value owner, jinja_value key) {
    if (is_indexed(owner) && jinja_is_whole(key)) return element(run, owner, key.integer);
    const jinja_value *found = member(run, owner, key);
    if (found) return *found;
    return key.kind == JINJA_STRING ? ls_jinja_attribute(run, owner, jinja_str(key.text)) : (jinja_value){0};
}

/* Going backwards, a slice runs from length - 1 at most, to -1 at least. */
static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t length, bool backwards, bool is_start) {
    const int64_t lowest = backwards ? -1 : 0, highest = lowest + length;
    if (bound.kind == JINJA_NONE) return is_start == backwards ? highest : lowest;
    const int64_t index = ls_jinja_expect_integer(run, bound);
    return index < 0 ? LS_MAX(index + length, lowest) : LS_MIN(index, highest);
}

static jinja_value pick(jinja_run *run, jinja_value owner, int64_t first, int64_t end, int64_t stride) {
    const jinja_items items = ls_jinja_iterate(run, owner);
    jinja_list *picked = ls_jinja_new_list(run);
    for (int64_t i = first; stride > 0 ? i < end : i > end; i += stride) ls_jinja_append(run, picked, items.at[i]);
    if (owner.kind != JINJA_STRING) return jinja_sequence(owner.kind, picked);
    jinja_buffer *text = ls_jinja_new_buffer(run);
    for (size_t i = 0; i < picked->count; i++) ls_jinja_put(run, text, picked->at[i].text);
    return jinja_string(ls_jinja_buffer_text(text));
}

jinja_value ls_jinja_slice(jinja_run *run, jinja_value owner, jinja_value start, jinja_value stop, jinja_value step) {
    if (!is_indexed(owner)) ls_jinja_wrong_type(run, owner, "a string or a list to slice");
    const int64_t stride = step.kind == JINJA_NONE ? 1 : ls_jinja_expect_integer(run, step);
    if (!stride) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a slice has a step of zero");
    const int64_t length = length_of(run, owner);
    const int64_t first = slice_bound(run, start, length, stride < 0, true);
    const int64_t end = slice_bound(run, stop, length, stride < 0, false);
    if (stride == 1) return stretch(run, owner, (size_t)first, (size_t)LS_MAX(end - first, 0));
    return pick(run, owner, first, end, LS_MAX(LS_MIN(stride, length + 1), -length - 1));
}
