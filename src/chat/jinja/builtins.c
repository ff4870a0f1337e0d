#include "chat/jinja/builtins.h"

#include "base/memory.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"
#include "io/hash.h"

#include <locale.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

const jinja_builtin *ls_jinja_find_builtin(const jinja_builtin *table, ls_str name) {
    for (; name.length && table->name; table++)
        if (*table->name == *name.data && ls_str_is(name, table->name)) return table;
    return NULL;
}

const jinja_value *ls_jinja_find_argument(jinja_run *run, const jinja_arguments *given, size_t index, ls_str name) {
    return index < given->ordered.count ? &given->ordered.at[index]
                                        : ls_jinja_look_up(run, &given->named, jinja_name(name));
}

void ls_jinja_check_all_used(jinja_run *run, const jinja_arguments *given, size_t used, ls_str callee) {
    if (used < given->ordered.count + given->named.keys.count)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "`%.*s` is not supported with these arguments", LS_STR_ARGS(callee));
}

jinja_value ls_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                                  const jinja_arguments *given) {
    jinja_call call = {.run = run, .self = self, .given = given, .variant = builtin->variant};
    size_t used = 0;
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS && builtin->parameters[i]; i++) {
        const jinja_value *argument = ls_jinja_find_argument(run, given, i, ls_str_of(builtin->parameters[i]));
        if (argument) call.args[i] = *argument;
        used += argument != NULL;
    }
    if (!builtin->open_ended) ls_jinja_check_all_used(run, given, used, ls_str_of(builtin->name));
    ls_jinja_enter(run);
    const jinja_value result = builtin->function(&call);
    ls_jinja_leave(run);
    return result;
}

/* ---- Methods, attributes and items ---- */

static jinja_value dict_get(const jinja_call *call) {
    const jinja_value *found = ls_jinja_look_up(call->run, call->self.dict, call->args[0]);
    if (found) return *found;
    return call->given->ordered.count > 1 ? call->args[1] : jinja_none();
}

static jinja_value dict_items(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, ls_jinja_pairs(call->run, call->self.dict));
}

enum { KEYS, VALUES };

/* Without a home, so that adding to the result cannot grow the dict. */
static jinja_value dict_column(const jinja_call *call) {
    const jinja_list *column = call->variant == KEYS ? &call->self.dict->keys : &call->self.dict->values;
    return (jinja_value){JINJA_LIST, .items = {column->at, column->count, NULL}};
}

static jinja_value loop_cycle(const jinja_call *call) {
    const jinja_list *choices = &call->given->ordered;
    if (!choices->count) ls_jinja_fail(call->run, LS_ERR_ARGUMENT, "`cycle` has nothing to choose from");
    return choices->at[call->self.loop->index % choices->count];
}

const jinja_builtin *ls_jinja_find_method(jinja_kind owner, ls_str name) {
    static const jinja_builtin dict_methods[] = {{"get", dict_get, .parameters = {"key", "default"}},
                                                 {"items", .function = dict_items},
                                                 {"keys", dict_column, .variant = KEYS},
                                                 {"values", dict_column, .variant = VALUES},
                                                 {0}};
    static const jinja_builtin loop_methods[] = {{"cycle", loop_cycle, .open_ended = true}, {0}};
    switch (owner) {
    case JINJA_STRING: return ls_jinja_find_builtin(ls_jinja_string_methods, name);
    case JINJA_DICT: return ls_jinja_find_builtin(dict_methods, name);
    case JINJA_LOOP: return ls_jinja_find_builtin(loop_methods, name);
    default: return NULL;
    }
}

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

jinja_value ls_jinja_item(jinja_run *run, jinja_value owner, jinja_value key) {
    if (jinja_is_series(owner) && jinja_is_whole(key)) return ls_jinja_element(run, owner, key.integer);
    const jinja_value *found = member(run, owner, key);
    if (found) return *found;
    return key.kind == JINJA_STRING ? ls_jinja_attribute(run, owner, jinja_str(key.text)) : (jinja_value){0};
}

/* ---- The global functions: three of Jinja's, and the two that transformers adds ---- */

enum {
    MAX_RANGE = 100000, /* as in Jinja's sandbox */
    MAX_MESSAGE = 300,  /* bytes; leaves room in an ls_error for the path and the way out */
    MAX_TIME_FIELD = 128,
    TIME_STEPS = 200 /* for a call that may look at the time zone's file */
};

static jinja_value function_range(const jinja_call *call) {
    jinja_run *run = call->run;
    const size_t given = call->given->ordered.count;
    const int64_t start = given > 1 ? ls_jinja_expect_integer(run, call->args[0]) : 0;
    const int64_t stop = ls_jinja_expect_integer(run, call->args[given > 1]);
    const int64_t step = given > 2 ? ls_jinja_expect_integer(run, call->args[2]) : 1;
    if (!step) ls_jinja_fail(run, LS_ERR_ARGUMENT, "a range has a step of zero");
    jinja_list *numbers = ls_jinja_new_list(run);
    for (int64_t i = start; step > 0 ? i < stop : i > stop;) {
        if (numbers->count == MAX_RANGE)
            ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "a range has more than %d items", MAX_RANGE);
        ls_jinja_append(run, numbers, jinja_integer(i));
        if (__builtin_add_overflow(i, step, &i)) break;
    }
    return jinja_sequence(JINJA_LIST, numbers);
}

static void store_pairs(jinja_run *run, jinja_dict *dict, jinja_value source) {
    if (source.kind == JINJA_DICT) source = jinja_sequence(JINJA_LIST, ls_jinja_pairs(run, source.dict));
    const jinja_items pairs = ls_jinja_iterate(run, source);
    for (size_t i = 0; i < pairs.count; i++) {
        const jinja_items pair = ls_jinja_iterate(run, pairs.at[i]);
        if (pair.count != 2) ls_jinja_wrong_type(run, pairs.at[i], "a key and its value");
        ls_jinja_store(run, dict, pair.at[0], pair.at[1]);
    }
}

/* The variant is the kind of value to make. */
static jinja_value function_dict(const jinja_call *call) {
    jinja_value result = ls_jinja_new_dict(call->run);
    const jinja_dict *named = &call->given->named;
    if (call->given->ordered.count) store_pairs(call->run, result.dict, call->given->ordered.at[0]);
    for (size_t i = 0; i < named->keys.count; i++)
        ls_jinja_store(call->run, result.dict, named->keys.at[i], named->values.at[i]);
    result.kind = (jinja_kind)call->variant;
    return result;
}

static jinja_value function_raise_exception(const jinja_call *call) {
    const jinja_text message = ls_jinja_str(call->run, call->args[0]);
    const size_t shown = ls_utf8_valid_length(message.data, LS_MIN(message.length, MAX_MESSAGE));
    ls_jinja_fail(call->run, LS_ERR_ARGUMENT, "\"%.*s\"", (int)shown, message.data);
}

/* `field` is a percent sign, perhaps a flag, and a letter. */
static void put_time_field(jinja_run *run, jinja_buffer *out, jinja_text field) {
    static const char date_fields[] = "aAbBCdDeFgGhjmuUVwWxyYnt%";
    char format[sizeof "%-d"] = "", text[MAX_TIME_FIELD];
    memcpy(format, field.data, field.length);
    ls_jinja_spend(run, TIME_STEPS);
    /* Months are in English, whatever locale the program around us has chosen. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) ls_jinja_out_of_memory(run);
    const size_t length = strftime_l(text, sizeof text, format, &run->input->now, plain);
    freelocale(plain);
    if (!strchr(date_fields, format[field.length - 1])) run->time_hash = ls_hash(run->time_hash, text, length);
    /* A time zone's name may be in any encoding. */
    ls_jinja_put_bytes(run, out, (ls_str){text, ls_utf8_valid_length(text, length)}, true);
}

/* The length of the field at a position, or 0 if that is plain text. */
static size_t time_field_length(jinja_text format, size_t at) {
    if (format.data[at] != '%' || at + 1 == format.length) return 0;
    const size_t letter = at + (format.data[at + 1] == '-' ? 2 : 1);
    return letter < format.length && ls_jinja_character(format, letter).length == 1 ? letter + 1 - at : 0;
}

/* Field by field, so that the text between them keeps its marks. */
static jinja_value function_strftime_now(const jinja_call *call) {
    jinja_run *run = call->run;
    const jinja_text format = ls_jinja_expect_text(run, call->args[0]);
    ls_jinja_spend(run, TIME_STEPS + format.length);
    jinja_buffer *out = ls_jinja_new_buffer(run);
    for (size_t at = 0; at < format.length;) {
        const size_t length = time_field_length(format, at);
        if (length)
            put_time_field(run, out, jinja_cut(format, at, at + length));
        else
            ls_jinja_put(run, out, jinja_cut(format, at, at + 1));
        at += LS_MAX(length, 1);
    }
    return jinja_string(ls_jinja_buffer_text(out));
}

const jinja_builtin ls_jinja_functions[] = {
    {"dict", function_dict, .variant = JINJA_DICT, .open_ended = true},
    {"namespace", function_dict, .variant = JINJA_NAMESPACE, .open_ended = true},
    {"raise_exception", function_raise_exception, .parameters = {"message"}},
    {"range", function_range, .parameters = {"start", "stop", "step"}},
    {"strftime_now", function_strftime_now, .parameters = {"format"}},
    {0},
};
