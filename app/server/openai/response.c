/* Writes a response of the Responses API: one object, or a stream of events that ends with it. */
#include "server/openai/request.h"
#include "server/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct answer {
    parts parts;
    const request *request;
    buffer *out;
    uint64_t id;
    buffer head;  /* the members that never change */
    buffer items; /* of the output, that are done */
    buffer text;  /* of the message or the reasoning that is not */
    size_t events;
};

/* What each kind of item is called. */
static const struct {
    const char *id, *type, *part, *delta, *done;
} names[] = {
    [EVENT_TEXT] = {"msg", "message", "output_text", "response.output_text.delta", "response.output_text.done"},
    [EVENT_REASONING] = {"rs", "reasoning", "reasoning_text", "response.reasoning_text.delta",
                         "response.reasoning_text.done"},
    [EVENT_CALL] = {"fc", "function_call", NULL, "response.function_call_arguments.delta",
                    "response.function_call_arguments.done"}};

static void open_numbered_event(answer *a, const char *type) {
    open_event(a->out, type);
    put_format(a->out, ",\"sequence_number\":%zu", a->events++);
}

/* ---- Items. The one in progress is written empty until it has a `status` ---- */

static void put_item_id(buffer *out, const answer *a) {
    put_format(out, "\"%s_%016" PRIx64 "_%zu\"", names[a->parts.kind].id, a->id, a->parts.count - 1);
}

static void put_part(buffer *out, const answer *a) {
    put_format(out, "{\"type\":\"%s\",\"text\":", names[a->parts.kind].part);
    put_buffer_string(out, &a->text);
    put(out, a->parts.kind == EVENT_TEXT ? ",\"annotations\":[],\"logprobs\":[]}" : "}");
}

/* The model knows a function in a namespace as NAMESPACE.NAME. */
static void put_name(buffer *out, const answer *a) {
    const buffer *whole = &a->parts.name;
    const json_t *tools = member(a->request->body, "tools");
    string_view name = {whole->data, whole->length};
    for (size_t i = 0; i < json_array_size(tools) && name.length == whole->length; i++) {
        const json_t *tool = json_array_get(tools, i);
        const string_view group = string_of(member(tool, "name"));
        if (!is_word(member(tool, "type"), "namespace") || name.length <= group.length ||
            name.text[group.length] != '.' || memcmp(name.text, group.text, group.length) != 0)
            continue;
        put(out, ",\"namespace\":");
        put_string(out, group.text, group.length);
        name = (string_view){name.text + group.length + 1, name.length - group.length - 1};
    }
    put(out, ",\"name\":");
    put_string(out, name.text, name.length);
}

static void put_item(buffer *out, const answer *a, const char *status) {
    const parts *s = &a->parts;
    put(out, "{\"id\":");
    put_item_id(out, a);
    put_format(out, ",\"type\":\"%s\",\"status\":\"%s\",", names[s->kind].type, status ? status : "in_progress");
    if (s->kind == EVENT_CALL) {
        put_format(out, "\"call_id\":\"call_%016" PRIx64 "\"", call_id(s, a->request, 0));
        put_name(out, a);
        put(out, ",\"arguments\":");
        put_buffer_string(out, status ? &s->arguments : &(buffer){0});
    } else {
        put(out, s->kind == EVENT_TEXT ? "\"role\":\"assistant\",\"content\":[" : "\"summary\":[],\"content\":[");
        if (status) put_part(out, a);
        put(out, "]");
    }
    put(out, "}");
}

static void put_item_event(answer *a, const char *type, const char *status) {
    open_numbered_event(a, type);
    put_format(a->out, ",\"output_index\":%zu,\"item\":", a->parts.count - 1);
    put_item(a->out, a, status);
    close_event(a->out);
}

/* Starts an event about the inside of the item, up to the value of `key`. */
static void open_inner_event(answer *a, const char *type, const char *key) {
    open_numbered_event(a, type);
    put(a->out, ",\"item_id\":");
    put_item_id(a->out, a);
    put_format(a->out, ",\"output_index\":%zu%s,\"%s\":", a->parts.count - 1,
               a->parts.kind == EVENT_CALL ? "" : ",\"content_index\":0", key);
}

static void put_part_event(answer *a, const char *type) {
    if (a->parts.kind == EVENT_CALL) return;
    open_inner_event(a, type, "part");
    put_part(a->out, a);
    close_event(a->out);
}

static void put_text_event(answer *a, const char *type, const char *key, string_view text) {
    open_inner_event(a, type, key);
    put_string(a->out, text.text, text.length);
    if (a->parts.kind == EVENT_TEXT) put(a->out, ",\"logprobs\":[]");
    close_event(a->out);
}

static void add_to_item(parts *s, string_view text, bool starts) {
    answer *a = (answer *)s;
    if (a->request->stream && starts) {
        put_item_event(a, "response.output_item.added", NULL);
        put_part_event(a, "response.content_part.added");
    }
    if (a->request->stream) put_text_event(a, names[s->kind].delta, "delta", text);
    if (s->kind != EVENT_CALL) put_view(&a->text, text);
}

static void close_item(parts *s, bool is_whole) {
    answer *a = (answer *)s;
    const char *status = is_whole ? "completed" : "incomplete";
    const buffer *whole = s->kind == EVENT_CALL ? &s->arguments : &a->text;
    if (a->request->stream) {
        put_text_event(a, names[s->kind].done, s->kind == EVENT_CALL ? "arguments" : "text",
                       (string_view){whole->data, whole->length});
        put_part_event(a, "response.content_part.done");
        put_item_event(a, "response.output_item.done", status);
    }
    put_comma(&a->items);
    put_item(&a->items, a, status);
    buffer_drop(&a->text, a->text.length);
}

/* ---- The response ---- */

static void put_usage(const answer *a) {
    const size_t input = a->request->prompts->count;
    put_format(a->out,
               "{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":%zu,\"cache_write_tokens\":0},"
               "\"output_tokens\":%zu,\"output_tokens_details\":{\"reasoning_tokens\":%zu},\"total_tokens\":%zu}",
               input, a->parts.end.cached, a->parts.end.generated, a->parts.end.reasoning,
               input + a->parts.end.generated);
}

/* Without a problem, even an empty one, it is in progress. */
static void put_response(const answer *a, const problem *p) {
    const bool has_ended = p && !p->status, cut = has_ended && is_cut(&a->parts.end);
    put_copy(a->out, &a->head);
    put_format(a->out, ",\"status\":\"%s\",\"incomplete_details\":%s,\"output\":[",
               !p          ? "in_progress"
               : p->status ? "failed"
               : cut       ? "incomplete"
                           : "completed",
               cut ? "{\"reason\":\"max_output_tokens\"}" : "null");
    put_copy(a->out, &a->items);
    if (has_ended) {
        put(a->out, "],\"error\":null,\"usage\":");
        put_usage(a);
    } else if (p) {
        put(a->out, "],\"usage\":null,\"error\":{\"code\":\"server_error\",\"message\":");
        put_any_string(a->out, p->message);
        put(a->out, "}");
    } else {
        put(a->out, "],\"usage\":null,\"error\":null");
    }
    put(a->out, "}");
}

static void put_response_event(answer *a, const char *type, const problem *p) {
    open_numbered_event(a, type);
    put(a->out, ",\"response\":");
    put_response(a, p);
    close_event(a->out);
}

static void add_event(answer *a, const event *e, const char *bytes) {
    if (a->request->stream && !a->events) {
        put_response_event(a, "response.created", NULL);
        put_response_event(a, "response.in_progress", NULL);
    }
    parts_add(&a->parts, e, bytes);
}

static void answer_add(answer *a, buffer *events) { take_events(a, add_event, events, a->out); }

static void answer_end(answer *a, const problem *p) {
    if (a->request->stream) {
        put_response_event(a,
                           p->status               ? "response.failed"
                           : is_cut(&a->parts.end) ? "response.incomplete"
                                                   : "response.completed",
                           p);
        return;
    }
    put_response(a, p);
    put(a->out, "\n");
}

/* A response repeats much of its request. */
static void put_head(buffer *out, const request *r, uint64_t id) {
    static const char *const repeated[][2] = {{"instructions", "null"},    {"max_output_tokens", "null"},
                                              {"metadata", "{}"},          {"parallel_tool_calls", "true"},
                                              {"reasoning", "null"},       {"text", "{\"format\":{\"type\":\"text\"}}"},
                                              {"tool_choice", "\"auto\""}, {"tools", "[]"}};
    put_format(out, "{\"id\":\"resp_%016" PRIx64 "\",\"object\":\"response\",\"created_at\":%jd,\"model\":", id,
               (intmax_t)time(NULL));
    put_any_string(out, r->settings->name);
    for (size_t i = 0; i < sizeof repeated / sizeof *repeated; i++) {
        const json_t *given = member(r->body, repeated[i][0]);
        put_format(out, ",\"%s\":%s", repeated[i][0], given ? "" : repeated[i][1]);
        if (given) put_json(out, given);
    }
    put_format(out,
               ",\"temperature\":%.7g,\"top_p\":%.7g,\"seed\":%" PRId64
               ",\"store\":false,\"previous_response_id\":null,\"truncation\":\"disabled\"",
               r->sampling.temperature, r->sampling.top_p, (int64_t)r->sampling.seed);
}

static answer *answer_open(const request *r, uint64_t id, buffer *out) {
    answer *a = malloc(sizeof *a);
    if (!a) return NULL;
    *a = (answer){.parts = {.out = out, .add = add_to_item, .close = close_item}, .request = r, .out = out, .id = id};
    put_head(&a->head, r, id);
    return a;
}

static void answer_close(answer *a) {
    parts_release(&a->parts);
    buffer_release(&a->head);
    buffer_release(&a->items);
    buffer_release(&a->text);
    free(a);
}

static void put_count(buffer *out, const request *r) {
    put_format(out, "{\"object\":\"response.input_tokens\",\"input_tokens\":%zu}\n", r->prompts->count);
}

const protocol openai_responses = {true,       read_response_request, answer_open, answer_add,
                                   answer_end, .close = answer_close};
const protocol openai_input_tokens = {true, read_response_request, .put_result = put_count};
