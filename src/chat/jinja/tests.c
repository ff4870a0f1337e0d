/* What may follow `is`. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"

#define KIND(name) (1 << JINJA_##name)

/* Jinja's undefined value acts as an empty sequence. */
enum { SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) };

/* The variant is a set of kinds. */
static jinja_value test_kind(const jinja_call *call) { return jinja_boolean(call->variant & (1 << call->self.kind)); }

static jinja_value test_truth(const jinja_call *call) {
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

/* The variant is an operator. */
static jinja_value test_comparison(const jinja_call *call) {
    return jinja_boolean(ls_jinja_compare(call->run, (jinja_operator)call->variant, call->self, call->args[0]));
}

/* Templates use this for true, false and none, where Python's identity is equality within a type. */
static jinja_value test_sameas(const jinja_call *call) {
    return jinja_boolean(call->self.kind == call->args[0].kind &&
                         ls_jinja_equal(call->run, &call->self, &call->args[0]));
}

static jinja_value leaves_remainder(const jinja_call *call, jinja_value divisor, int remainder) {
    return jinja_boolean(jinja_real(ls_jinja_calculate(call->run, JINJA_REMAINDER, call->self, divisor)) == remainder);
}

static jinja_value test_parity(const jinja_call *call) {
    return leaves_remainder(call, jinja_integer(2), call->variant);
}

static jinja_value test_divisibleby(const jinja_call *call) { return leaves_remainder(call, call->args[0], 0); }

const jinja_builtin ls_jinja_tests[] = {
    {"defined", test_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", test_kind, .variant = KIND(UNDEFINED)},
    {"none", test_kind, .variant = KIND(NONE)},
    {"string", test_kind, .variant = KIND(STRING)},
    {"mapping", test_kind, .variant = KIND(DICT)},
    {"sequence", test_kind, .variant = SEQUENCES},
    {"iterable", test_kind, .variant = SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"boolean", test_kind, .variant = KIND(BOOLEAN)},
    {"integer", test_kind, .variant = KIND(INTEGER)},
    {"float", test_kind, .variant = KIND(FLOAT)},
    {"number", test_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"callable", test_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", test_truth, .variant = true},
    {"false", test_truth, .variant = false},
    {"odd", test_parity, .variant = 1},
    {"even", test_parity, .variant = 0},
    {"divisibleby", test_divisibleby, .parameters = {"num"}},
    {"sameas", test_sameas, .parameters = {"other"}},
    {"in", test_comparison, {"seq"}, .variant = JINJA_IN},
    {"==", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"eq", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"equalto", test_comparison, {"other"}, .variant = JINJA_EQUAL},
    {"!=", test_comparison, {"other"}, .variant = JINJA_UNEQUAL},
    {"ne", test_comparison, {"other"}, .variant = JINJA_UNEQUAL},
    {"<", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"lt", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"lessthan", test_comparison, {"other"}, .variant = JINJA_LESS},
    {"<=", test_comparison, {"other"}, .variant = JINJA_AT_MOST},
    {"le", test_comparison, {"other"}, .variant = JINJA_AT_MOST},
    {">", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {"gt", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {"greaterthan", test_comparison, {"other"}, .variant = JINJA_GREATER},
    {">=", test_comparison, {"other"}, .variant = JINJA_AT_LEAST},
    {"ge", test_comparison, {"other"}, .variant = JINJA_AT_LEAST},
    {0},
};
