#include "chat/jinja/operators.h"

#include "base/memory.h"
#include "chat/jinja/print.h"

#include <math.h>

/* ---- Indices and slices ---- */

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

jinja_value ls_jinja_element(jinja_run *run, jinja_value owner, int64_t index) {
    const int64_t length = length_of(run, owner);
    if (index < -length || index >= length) return (jinja_value){0};
    const size_t at = (size_t)(index < 0 ? index + length : index);
    return owner.kind == JINJA_STRING ? stretch(run, owner, at, 1) : owner.items.at[at];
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
    if (!jinja_is_series(owner)) ls_jinja_wrong_type(run, owner, "a string or a list to slice");
    const int64_t stride = step.kind == JINJA_NONE ? 1 : ls_jinja_expect_integer(run, step);
    if (!stride) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a slice has a step of zero");
    const int64_t length = length_of(run, owner);
    const int64_t first = slice_bound(run, start, length, stride < 0, true);
    const int64_t end = slice_bound(run, stop, length, stride < 0, false);
    if (stride == 1) return stretch(run, owner, (size_t)first, (size_t)LS_MAX(end - first, 0));
    return pick(run, owner, first, end, LS_MAX(LS_MIN(stride, length + 1), -length - 1));
}

/* ---- Arithmetic on numbers, and adding and repeating strings and lists ---- */

enum { REMAINDER_STEPS = 500 }; /* fmod may go a bit at a time */

static double calculate_floats(jinja_operator op, double a, double b) {
    switch (op) {
    case JINJA_ADD: return a + b;
    case JINJA_SUBTRACT: return a - b;
    case JINJA_MULTIPLY: return a * b;
    case JINJA_DIVIDE: return a / b;
    case JINJA_POWER: return pow(a, b);
    default: break;
    }
    double rest = fmod(a, b);
    if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
    return op == JINJA_REMAINDER ? copysign(rest, b) : round((a - rest) / b);
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

/* Python rounds a quotient down, where C rounds it towards zero. */
static bool division_overflows(jinja_operator op, int64_t a, int64_t b, int64_t *result) {
    if (a == INT64_MIN && b == -1) return true;
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == JINJA_REMAINDER ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static bool overflows(jinja_operator op, int64_t a, int64_t b, int64_t *result) {
    switch (op) {
    case JINJA_ADD: return __builtin_add_overflow(a, b, result);
    case JINJA_SUBTRACT: return __builtin_sub_overflow(a, b, result);
    case JINJA_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case JINJA_POWER: return power_overflows(a, b, result);
    default: return division_overflows(op, a, b, result);
    }
}

static jinja_value calculate_numbers(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right) {
    if (!jinja_is_number(left) || !jinja_is_number(right))
        ls_jinja_wrong_type(run, jinja_is_number(left) ? right : left, "a number");
    const bool divides = op == JINJA_DIVIDE || op == JINJA_FLOOR_DIVIDE || op == JINJA_REMAINDER;
    if (divides && !ls_jinja_is_true(right)) ls_jinja_fail(run, LS_ERR_ARGUMENT, "division by zero");
    if (left.kind == JINJA_FLOAT || right.kind == JINJA_FLOAT || op == JINJA_DIVIDE ||
        (op == JINJA_POWER && right.integer < 0)) {
        if (divides && op != JINJA_DIVIDE) ls_jinja_spend(run, REMAINDER_STEPS);
        return jinja_float(calculate_floats(op, jinja_real(left), jinja_real(right)));
    }
    int64_t result;
    if (overflows(op, left.integer, right.integer, &result))
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "an integer beyond 64 bits is not supported");
    return jinja_integer(result);
}

/* Extends `left` where it lies if it can, as ls_jinja_concatenate does. */
static jinja_value add_items(jinja_run *run, jinja_value left, jinja_value right) {
    if (right.kind != left.kind) ls_jinja_wrong_type(run, right, left.kind == JINJA_TUPLE ? "a tuple" : "a list");
    const jinja_items a = left.items, b = right.items;
    if (!a.count) return right;
    jinja_list *list = a.home;
    if (!list || a.at + a.count != list->at + list->count) {
        list = ls_jinja_new_list(run);
        for (size_t i = 0; i < a.count; i++) ls_jinja_append(run, list, a.at[i]);
    }
    for (size_t i = 0; i < b.count; i++) ls_jinja_append(run, list, b.at[i]);
    const size_t count = a.count + b.count;
    return (jinja_value){left.kind, .items = {list->at + list->count - count, count, list}};
}

static jinja_value add_series(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.kind != JINJA_STRING) return add_items(run, left, right);
    /* Python would refuse, but templates assume strings where a tool's schema may have any JSON. */
    const bool is_data = right.kind != JINJA_STRING && right.kind != JINJA_UNDEFINED;
    return jinja_string(ls_jinja_concatenate(
        run, left.text, is_data ? ls_jinja_json(run, right, &ls_jinja_one_line) : ls_jinja_expect_text(run, right)));
}

static jinja_value repeat(jinja_run *run, jinja_value series, jinja_value times) {
    jinja_value result = ls_jinja_slice(run, series, jinja_none(), jinja_integer(0), jinja_none());
    for (int64_t left = ls_jinja_expect_integer(run, times); left > 0; left--) {
        ls_jinja_spend(run, 1);
        result = add_series(run, result, series);
    }
    return result;
}

jinja_value ls_jinja_calculate(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right) {
    if (op == JINJA_JOIN)
        return jinja_string(ls_jinja_concatenate(run, ls_jinja_str(run, left), ls_jinja_str(run, right)));
    if (op == JINJA_ADD && jinja_is_series(left)) return add_series(run, left, right);
    if (op == JINJA_MULTIPLY && jinja_is_series(left)) return repeat(run, left, right);
    if (op == JINJA_MULTIPLY && jinja_is_series(right)) return repeat(run, right, left);
    if (op == JINJA_REMAINDER && left.kind == JINJA_STRING)
        return jinja_string(ls_jinja_format_percent(
            run, left.text, right.kind == JINJA_TUPLE ? right.items : (jinja_items){&right, 1, NULL}));
    return calculate_numbers(run, op, left, right);
}

jinja_value ls_jinja_negate(jinja_run *run, jinja_value number) {
    return calculate_numbers(run, JINJA_MULTIPLY, number, jinja_integer(-1));
}
