/* Pairs tool results with their calls. It works on a round at a time: the assistant's messages with calls that come in
 * a row, and all that others say before the assistant speaks again. */
#include "chat/fit.h"

enum { ID_LENGTH = 9 };

typedef struct {
    ls_conversation *c;
    ls_pairing_rules rules;
    json_t *in, *out; /* messages; one that has found its place is null in the first */
    json_t *earlier;  /* the calls of past rounds, by id */
    size_t made_ids;
    /* Of this round. A queue is a list of places in `results`, with the first at its end. */
    json_t *results;         /* one for each call, or null */
    json_t *by_id, *by_name; /* objects of queues */
    json_t *all;             /* a queue */
} pairer;

static json_t *member(const json_t *object, ls_str key) {
    return key.length ? json_object_getn(object, key.data, key.length) : NULL;
}

static void enqueue(pairer *p, json_t *queues, ls_str key, size_t place) {
    if (!key.length) return;
    if (!member(queues, key)) ls_setn(p->c, queues, key, json_array());
    ls_push(p->c, member(queues, key), json_integer((json_int_t)place));
}

static void list_calls(pairer *p, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        for (size_t n = json_array_size(ls_calls(json_array_get(p->in, i))); n; n--)
            ls_push(p->c, p->results, json_null());
    size_t place = json_array_size(p->results);
    for (size_t i = end; i-- > first;) {
        const json_t *calls = ls_calls(json_array_get(p->in, i));
        for (size_t k = json_array_size(calls); k--;) {
            json_t *call = json_array_get(calls, k);
            enqueue(p, p->by_id, ls_json_text(call, "id"), --place);
            enqueue(p, p->by_name, ls_json_text(ls_function(call), "name"), place);
            ls_push(p->c, p->all, json_integer((json_int_t)place));
        }
    }
}

/* Gives a message to the first call of a queue that has no result yet. */
static bool assign(pairer *p, json_t *queue, size_t index) {
    for (size_t left; (left = json_array_size(queue));) {
        const size_t place = (size_t)json_integer_value(json_array_get(queue, left - 1));
        json_array_remove(queue, left - 1);
        if (!json_is_null(json_array_get(p->results, place))) continue;
        json_array_set(p->results, place, json_array_get(p->in, index));
        json_array_set_new(p->in, index, json_null());
        return true;
    }
    return false;
}

/* By id; and then by name or order, unless the id is plainly another call's. */
static void match_results(pairer *p, size_t first, size_t end) {
    bool ids_match = false;
    for (size_t i = first; i < end; i++) {
        const json_t *message = json_array_get(p->in, i);
        if (ls_has_role(message, "tool"))
            ids_match |= assign(p, member(p->by_id, ls_json_text(message, "tool_call_id")), i);
    }
    for (size_t i = first; i < end; i++) {
        const json_t *message = json_array_get(p->in, i);
        const ls_str id = ls_json_text(message, "tool_call_id");
        if (!ls_has_role(message, "tool") || (id.length && (ids_match || member(p->earlier, id)))) continue;
        if (!assign(p, member(p->by_name, ls_json_text(message, "name")), i)) assign(p, p->all, i);
    }
}

static void put_result(pairer *p, json_t *call, json_t *result, bool must_fill_place) {
    const ls_str id = ls_json_text(call, "id");
    if (id.length) ls_setn(p->c, p->earlier, id, json_incref(ls_function(call)));
    if (p->rules.nine_letter_ids && id.length != ID_LENGTH)
        ls_set(p->c, call, "id", json_sprintf("%0*zu", ID_LENGTH, ++p->made_ids));
    if (json_is_null(result) && !must_fill_place) return;
    json_t *message = json_is_null(result) ? ls_new_message("tool", json_string("[No result]")) : json_incref(result);
    if (json_object_get(call, "id") && (p->rules.nine_letter_ids || json_is_null(result)))
        ls_set(p->c, message, "tool_call_id", json_incref(json_object_get(call, "id")));
    ls_push(p->c, p->out, message);
}

/* `place` is that of its first call. */
static void put_calls(pairer *p, json_t *message, size_t place) {
    json_t *calls = json_incref(ls_calls(message));
    size_t answered = json_array_size(calls);
    while (answered && json_is_null(json_array_get(p->results, place + answered - 1))) answered--;
    for (size_t k = 0; k < json_array_size(calls); k++) {
        json_t *call = json_array_get(calls, k);
        if (k == 0 || p->rules.one_call_each) {
            json_t *part = k == 0 ? json_incref(message) : ls_new_message("assistant", json_string(""));
            if (p->rules.one_call_each) ls_set(p->c, part, "tool_calls", json_pack("[O]", call));
            ls_push(p->c, p->out, part);
        }
        put_result(p, call, json_array_get(p->results, place + k), k < answered);
    }
    json_decref(calls);
}

/* A result that is left over stays one only if it follows no call, and belongs to none that is known. */
static void put_other(pairer *p, json_t *message, bool follows_calls) {
    json_t *call = member(p->earlier, ls_json_text(message, "tool_call_id"));
    if (ls_has_role(message, "tool") && (call || follows_calls)) {
        json_t *both = json_pack("[O? O]", call, message);
        ls_push(
            p->c, p->out,
            ls_new_message(
                "user",
                ls_print(p->c,
                         "{{ '[Result of the call ' + v[0] if v[0] else '[Tool result' }}{{ ']\n' + v[1].content }}",
                         both)));
        json_decref(both);
    } else if (!json_is_null(message)) {
        ls_push(p->c, p->out, json_incref(message));
    }
}

/* Gives the index of the message after it. */
static size_t put_round(pairer *p, size_t first) {
    size_t others = first, end;
    while (ls_calls(json_array_get(p->in, others))) others++;
    for (end = others; end < json_array_size(p->in) && !ls_has_role(json_array_get(p->in, end), "assistant");) end++;
    p->results = json_array();
    p->all = json_array();
    p->by_id = json_object();
    p->by_name = json_object();
    list_calls(p, first, others);
    match_results(p, others, end);
    for (size_t i = first, place = 0; p->c->status == LS_OK && i < others; i++) {
        json_t *message = json_array_get(p->in, i);
        const size_t count = json_array_size(ls_calls(message));
        put_calls(p, message, place);
        place += count;
    }
    for (size_t i = others; i < end; i++) put_other(p, json_array_get(p->in, i), true);
    json_decref(p->results);
    json_decref(p->all);
    json_decref(p->by_id);
    json_decref(p->by_name);
    return end;
}

void ls_pair_results(ls_conversation *c, ls_pairing_rules rules) {
    pairer p = {c, rules, .in = ls_messages(c), .out = json_array(), .earlier = json_object()};
    for (size_t i = 0; c->status == LS_OK && i < json_array_size(p.in);)
        if (ls_calls(json_array_get(p.in, i)))
            i = put_round(&p, i);
        else
            put_other(&p, json_array_get(p.in, i++), false);
    json_decref(p.earlier);
    ls_set(c, c->variables, "messages", p.out);
}
