/* The global functions: three of Jinja's, and the two that transformers adds. */
#include "base/memory.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/print.h"
#include "numerics/hash.h"

#include <locale.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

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
