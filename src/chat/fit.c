#include "chat/fit.h"

#include "base/error.h"
#include "chat/chat.h"
#include "chat/formats/format.h"
#include "json/tree.h"

#include <stdio.h>

#define EACH(i, list) for (size_t i = 0; (i) < json_array_size(list); (i)++)

/* For a template with no form of its own, that of Hermes and Qwen, which most models have seen. */
#define TOOLS_AS_TEXT                                                                                                  \
    "{{ v[0] + '\n\n' if v[0] }}These functions are available:\n<tools>\n"                                             \
    "{% for tool in v[1] %}{{ tool | tojson }}\n{% endfor %}</tools>\n\nTo call one, write:\n"                         \
    "<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>\nIts result will come in <tool_response> tags."
#define CALLS_AS_TEXT                                                                                                  \
    "{{ v.content }}{% for call in v.tool_calls %}{% set f = call.function or call %}"                                 \
    "{{ '\n' if v.content or not loop.first }}<tool_call>\n"                                                           \
    "{{ {'name': f.name, 'arguments': f.arguments} | tojson }}\n</tool_call>{% endfor %}"
#define RESULT_AS_TEXT "{{ '<tool_response>\n' + v.content }}\n</tool_response>"

static bool takes(ls_conversation *c, ls_trait trait) { return !c->plain && ls_probe(&c->prober, trait); }

static bool takes_own_form(ls_conversation *c, ls_trait trait) {
    return !(c->options.flags & LS_CHAT_PLAIN_TOOLS) && takes(c, trait);
}

static bool takes_order(ls_conversation *c, ls_turn first, ls_turn second) {
    const bool is_usual = first == LS_TURN_USER
                              ? second == LS_TURN_ANSWER
                              : second == LS_TURN_USER && (first == LS_TURN_NONE || first == LS_TURN_ANSWER);
    const bool opens =
        first == LS_TURN_NONE ? second == LS_TURN_SYSTEM : first == LS_TURN_SYSTEM && second == LS_TURN_USER;
    return is_usual || ((opens || !c->plain) && ls_probe_order(&c->prober, first, second));
}

/* Whether the template has the role as a string of its own. */
static bool knows_role(const ls_conversation *c, const json_t *message) {
    for (const char *quote = "'\""; *quote && !c->plain; quote++) {
        char quoted[96];
        snprintf(quoted, sizeof quoted, "%c%.*s%c", *quote, LS_STR_ARGS(ls_json_text(message, "role")), *quote);
        if (ls_chat_mentions(c->prober.tokenizer->chat, c->prober.has_tools, quoted)) return true;
    }
    return false;
}

static void reprint(ls_conversation *c, json_t *message, const char *role, const char *source) {
    ls_set(c, message, "content", ls_print(c, source, message));
    if (role) ls_set(c, message, "role", json_string(role));
}

/* ---- Tools ---- */

static void fit_tools(ls_conversation *c) {
    json_t *tools = json_object_get(c->variables, "tools");
    if (!json_array_size(tools) || takes_own_form(c, LS_TAKES_BARE_TOOLS)) return;
    if (takes_own_form(c, LS_TAKES_TOOLS)) {
        EACH (i, tools) {
            json_t *function = ls_function(json_array_get(tools, i));
            if (!json_is_object(function)) continue;
            if (!ls_json_member(function, "description")) ls_set(c, function, "description", json_string(""));
            if (!ls_json_member(function, "parameters"))
                ls_set(c, function, "parameters", json_pack("{ss s{}}", "type", "object", "properties"));
        }
        return;
    }
    if (ls_turn_of(json_array_get(ls_messages(c), 0)) > LS_TURN_DEVELOPER)
        ls_insert(c, ls_messages(c), 0, ls_new_message("system", json_string("")));
    json_t *first = json_array_get(ls_messages(c), 0),
           *both = json_pack("[OO]", json_object_get(first, "content"), tools);
    ls_set(c, first, "content", ls_print(c, TOOLS_AS_TEXT, both));
    json_decref(both);
    ls_set(c, c->variables, "tools", json_null());
    c->prober.has_tools = false;
}

/* Clients send arguments as a string, which a model may have cut short. Most templates expect an object. */
static void fit_arguments(ls_conversation *c, json_t *function) {
    json_t *given = ls_json_member(function, "arguments"), *parsed = NULL;
    const ls_str text = ls_json_text(function, "arguments");
    if (text.length && takes_own_form(c, LS_TAKES_TEXT_ARGUMENTS)) return;
    const ls_status status = text.length ? ls_json_build(text, LS_JSON_EXACT, &parsed, NULL, NULL) : LS_OK;
    json_t *value = parsed ? parsed : given;
    const bool is_empty = !value || json_is_null(value) || (json_is_string(given) && !text.length);
    ls_set(c, function, "arguments",
           status == LS_ERR_MEMORY                           ? NULL
           : json_is_object(value) && !ls_json_digits(value) ? json_incref(value)
           : is_empty                                        ? json_object()
                                                             : json_pack("{sO}", "raw_arguments", given));
    json_decref(parsed);
}

/* Text beside a call may have to become a message of its own, or take in the reasoning. */
static void fit_text_with_calls(ls_conversation *c) {
    json_t *messages = ls_messages(c), *out = json_array();
    size_t answered = json_array_size(messages);
    while (answered && ls_turn_of(json_array_get(messages, answered - 1)) != LS_TURN_ANSWER) answered--;
    EACH (i, messages) {
        json_t *message = json_array_get(messages, i);
        const bool has_both = ls_calls(message) && ls_json_text(message, "content").length;
        if (has_both && !takes(c, i < answered ? LS_TAKES_TEXT_WITH_EARLIER_CALL : LS_TAKES_TEXT_WITH_CALL)) {
            ls_push(c, out, ls_new_message("assistant", json_incref(json_object_get(message, "content"))));
            ls_set(c, message, "content", json_string(""));
        } else if (has_both && ls_json_text(message, "thinking").length &&
                   !takes(c, LS_TAKES_TEXT_AND_REASONING_WITH_CALL)) {
            reprint(c, message, NULL, "{{ v.thinking }}\n\n{{ v.content }}");
            ls_set_reasoning(c, message, json_string(""));
        }
        ls_push(c, out, json_incref(message));
    }
    ls_set(c, c->variables, "messages", out);
}

static void fit_calls(ls_conversation *c) {
    const bool is_native = takes_own_form(c, LS_TAKES_CALLS);
    const ls_pairing_rules rules = {.one_call_each = is_native && !takes(c, LS_TAKES_PARALLEL_CALLS),
                                    .nine_letter_ids = is_native && !takes(c, LS_TAKES_ANY_ID)};
    if (rules.one_call_each || rules.nine_letter_ids || !takes_own_form(c, LS_PRINTS_IDS)) ls_pair_results(c, rules);
    if (is_native) {
        fit_text_with_calls(c);
        return;
    }
    EACH (i, ls_messages(c)) {
        json_t *message = json_array_get(ls_messages(c), i);
        if (ls_has_role(message, "tool")) reprint(c, message, "user", RESULT_AS_TEXT);
        if (ls_calls(message)) reprint(c, message, NULL, CALLS_AS_TEXT);
        json_object_del(message, "tool_calls");
    }
}

/* ---- Roles ---- */

/* Templates ignore a message's `name`. That matters when several speakers share a role. */
static void name_speakers(ls_conversation *c, const char *role) {
    ls_str first = {0};
    bool several = false;
    EACH (i, ls_messages(c)) {
        const json_t *message = json_array_get(ls_messages(c), i);
        const ls_str name = ls_json_text(message, "name");
        if (!name.length || !ls_has_role(message, role)) continue;
        if (!first.length) first = name;
        several |= !ls_str_equal(first, name);
    }
    if (!several || takes(c, LS_TAKES_NAMES)) return;
    EACH (i, ls_messages(c)) {
        json_t *message = json_array_get(ls_messages(c), i);
        if (ls_has_role(message, role) && ls_json_text(message, "name").length &&
            ls_json_text(message, "content").length)
            reprint(c, message, NULL, "{{ v.name }}: {{ v.content }}");
    }
}

/* Whether the first </think> of a message ends reasoning, which the message or the template's cue has opened. */
static bool ends_reasoning(ls_conversation *c, const char *text, const char *tag) {
    const char *open = strstr(text, LS_THINK), after = tag[strlen(LS_END_THINK)];
    if (open && open < tag) return open == text + strspn(text, " \n");
    return (tag == text || tag[-1] == '\n') && (!after || after == '\n') && ls_probe(&c->prober, LS_OPENS_REASONING);
}

/* Without a reasoning field, Qwen takes all before the last </think> for reasoning and drops it, even where the answer
 * only quotes the tag. */
static void keep_quoted_tag(ls_conversation *c, json_t *message) {
    const ls_str text = ls_json_text(message, "content");
    const char *tag = strstr(text.data, LS_END_THINK);
    if (!tag || !ls_has_role(message, "assistant") || json_object_get(message, "reasoning_content")) return;
    const char *answer = tag + strlen(LS_END_THINK);
    if (!ends_reasoning(c, text.data, tag)) {
        ls_set(c, message, "reasoning_content", json_string(""));
    } else if (strstr(answer, LS_END_THINK) &&
               ls_chat_mentions(c->prober.tokenizer->chat, c->prober.has_tools, "reasoning_content")) {
        ls_str reasoning = ls_trim_space((ls_str){text.data, (size_t)(tag - text.data)});
        if (ls_str_starts_with(reasoning, LS_THINK)) reasoning = ls_str_after(reasoning, strlen(LS_THINK));
        ls_set_reasoning(c, message, ls_new_text(ls_trim_space(reasoning)));
        answer += strspn(answer, "\n");
        ls_set(c, message, "content", ls_new_text(ls_str_after(text, (size_t)(answer - text.data))));
    }
}

/* Qwen does not count a message that looks like a result. */
static void supply_user(ls_conversation *c) {
    json_t *messages = ls_messages(c);
    size_t place = 0;
    EACH (i, messages) {
        const json_t *message = json_array_get(messages, i);
        if (ls_has_role(message, "user") && !ls_str_starts_with(ls_json_text(message, "content"), "<tool_response>"))
            return;
        place += place == i && ls_turn_of(message) < LS_TURN_USER;
    }
    if (!takes(c, LS_TAKES_NO_USER)) ls_insert(c, messages, place, ls_new_message("user", json_string("")));
}

/* Gives a message a role that the template has a place for after `last`, and says which. */
static ls_turn fit_role(ls_conversation *c, json_t *message, ls_turn last) {
    ls_turn turn = ls_turn_of(message);
    if (turn == LS_TURN_DEVELOPER && !takes_order(c, last, turn)) {
        ls_set(c, message, "role", json_string("system"));
        turn = LS_TURN_SYSTEM;
    }
    if (turn == LS_TURN_USER || turn == LS_TURN_ANSWER || turn == LS_TURN_CALL || takes_order(c, last, turn) ||
        (turn == LS_TURN_SYSTEM && (last == turn || last == LS_TURN_DEVELOPER)))
        return turn;
    reprint(c, message, "user",
            turn == LS_TURN_RESULT  ? "{{ '[Tool result]\n' + v.content }}"
            : turn == LS_TURN_OTHER ? "[{{ v.role }}]\n{{ v.content }}"
            : last == LS_TURN_NONE  ? "{{ v.content }}"
                                    : "[System message]\n{{ v.content }}");
    return LS_TURN_USER;
}

/* `texts` are the contents of a run of messages, of which only the first is in `out`. */
static void end_run(ls_conversation *c, json_t *out, json_t *texts) {
    if (json_array_size(texts) > 1)
        ls_set(c, json_array_get(out, json_array_size(out) - 1), "content", ls_join(texts, "\n\n"));
    json_array_clear(texts);
}

/* Where one message may not follow another, the two are joined if they have one role, and otherwise kept apart by an
 * empty turn. */
static void fit_order(ls_conversation *c) {
    json_t *messages = ls_messages(c), *out = json_array(), *texts = json_array(), *first = json_array_get(messages, 0);
    if (ls_has_role(first, "system") && !ls_has_role(json_array_get(messages, json_array_size(messages) - 1), "user") &&
        !ls_probe(&c->prober, LS_TAKES_SYSTEM_AT_ANY_END))
        ls_set(c, first, "role", json_string("user"));
    ls_turn last = LS_TURN_NONE;
    EACH (i, messages) {
        json_t *message = json_array_get(messages, i);
        const bool is_own_role = ls_turn_of(message) == LS_TURN_OTHER && knows_role(c, message);
        const ls_turn turn = is_own_role ? LS_TURN_OTHER : fit_role(c, message, last);
        const bool follows =
            is_own_role || (last == LS_TURN_OTHER && turn >= LS_TURN_USER) || takes_order(c, last, turn);
        if (follows || (turn != LS_TURN_SYSTEM && (turn != last || turn == LS_TURN_CALL))) {
            end_run(c, out, texts);
            if (!follows) ls_push(c, out, ls_new_message(turn == LS_TURN_USER ? "assistant" : "user", json_string("")));
            ls_push(c, out, json_incref(message));
            last = turn;
        }
        ls_push(c, texts, json_incref(json_object_get(message, "content")));
    }
    end_run(c, out, texts);
    json_decref(texts);
    ls_set(c, c->variables, "messages", out);
}

/* Ministral's template refuses an answer with nothing in it. */
static void fill_empty_answers(ls_conversation *c) {
    EACH (i, ls_messages(c)) {
        json_t *message = json_array_get(ls_messages(c), i);
        if (ls_turn_of(message) == LS_TURN_ANSWER && !ls_json_text(message, "content").length &&
            !ls_probe(&c->prober, LS_TAKES_EMPTY_ANSWER))
            ls_set(c, message, "content", json_string(" "));
    }
}

ls_status ls_conversation_fit(ls_conversation *c) {
    const bool is_usual = ls_probe(&c->prober, LS_TAKES_TURNS);
    if (is_usual) fit_tools(c);
    bool has_calls = false;
    EACH (i, ls_messages(c)) {
        json_t *message = json_array_get(ls_messages(c), i);
        if (ls_has_role(message, "developer") && !knows_role(c, message))
            ls_set(c, message, "role", json_string("system"));
        if (is_usual && !json_is_string(json_object_get(message, "content")) &&
            !takes_own_form(c, LS_TAKES_STRUCTURED_RESULTS))
            reprint(c, message, NULL, "{{ v.content | tojson }}");
        keep_quoted_tag(c, message);
        EACH (k, ls_calls(message)) fit_arguments(c, ls_function(json_array_get(ls_calls(message), k)));
        has_calls |= ls_calls(message) != NULL;
    }
    if (is_usual) {
        name_speakers(c, "user");
        name_speakers(c, "assistant");
        if (has_calls) fit_calls(c);
        supply_user(c);
        fit_order(c);
        fill_empty_answers(c);
    }
    return c->prober.out_of_memory ? ls_out_of_memory(c->err) : c->status;
}
