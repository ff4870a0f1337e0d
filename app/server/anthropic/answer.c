/* Writes Anthropic's message: one object, or a stream of events that adds up to it. */
#include "server/anthropic/request.h"
#include "server/parts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct answer {
    parts parts;
    const request *request;
    buffer *out;
    uint64_t id;
    bool begun;
    buffer blocks, text; /* unless it is a stream: those that are done, and the text or the input of the next */
};

static const char *error_type(unsigned status) {
    switch (status) {
    case HTTP_UNAUTHORIZED: return "authentication_error";
    case HTTP_FORBIDDEN: return "permission_error";
    case HTTP_NOT_FOUND: return "not_found_error";
    case HTTP_TOO_LARGE: return "request_too_large";
    case HTTP_UNAVAILABLE: return "overloaded_error";
    default: return status < HTTP_FAILED ? "invalid_request_error" : "api_error";
    }
}

/* Agents know a full context by the words that Anthropic's message starts with. */
static void put_error(buffer *out, const problem *p) {
    const bool is_full = p->code && strcmp(p->code, "context_length_exceeded") == 0;
    char message[2 * sizeof p->message];
    snprintf(message, sizeof message, "%s%s", is_full ? "prompt is too long: " : "", p->message);
    put_format(out, "{\"type\":\"error\",\"error\":{\"type\":\"%s\",\"message\":", error_type(p->status));
    put_any_string(out, message);
    if (p->code) put_format(out, ",\"details\":{\"error_code\":\"%s\"}", p->code);
    put(out, "}}");
}

/* ---- Blocks ---- */

static void put_block(buffer *out, const answer *a) {
    const parts *s = &a->parts;
    if (s->kind == EVENT_CALL) {
        put_format(out, "{\"type\":\"tool_use\",\"id\":\"toolu_%016" PRIx64 "\",\"name\":", call_id(s, a->request, 0));
        put_buffer_string(out, &s->name);
        put(out, a->text.length ? ",\"input\":" : ",\"input\":{}");
        put_copy(out, &a->text);
    } else {
        put(out, s->kind == EVENT_TEXT ? "{\"type\":\"text\",\"text\":"
                                       : "{\"type\":\"thinking\",\"signature\":\"\",\"thinking\":");
        put_buffer_string(out, &a->text);
    }
    put(out, "}");
}

static void open_block_event(const answer *a, const char *type) {
    open_event(a->out, type);
    put_format(a->out, ",\"index\":%zu", a->parts.count - 1);
}

static void add_text(answer *a, string_view text) {
    static const char *const deltas[] = {[EVENT_TEXT] = "\"text_delta\",\"text\"",
                                         [EVENT_REASONING] = "\"thinking_delta\",\"thinking\"",
                                         [EVENT_CALL] = "\"input_json_delta\",\"partial_json\""};
    if (!a->request->stream) {
        put_view(&a->text, text);
        return;
    }
    open_block_event(a, "content_block_delta");
    put_format(a->out, ",\"delta\":{\"type\":%s:", deltas[a->parts.kind]);
    put_string(a->out, text.text, text.length);
    put(a->out, "}");
    close_event(a->out);
}

/* An input must be an object. Arguments that are other JSON come whole, and are put in one. */
static void add_to_block(parts *s, string_view text, bool starts) {
    static const char wrapper[] = "{\"raw_arguments\":";
    answer *a = (answer *)s;
    if (a->request->stream && starts) {
        open_block_event(a, "content_block_start");
        put(a->out, ",\"content_block\":");
        put_block(a->out, a);
        close_event(a->out);
    }
    const char *arguments = starts && s->kind == EVENT_CALL ? s->arguments.data : NULL;
    const bool wraps = arguments && arguments[strspn(arguments, " \t\r\n")] != '{';
    if (wraps) add_text(a, (string_view){wrapper, strlen(wrapper)});
    add_text(a, text);
    if (wraps) add_text(a, (string_view){"}", 1});
}

static void close_block(parts *s, bool is_whole) {
    (void)is_whole;
    answer *a = (answer *)s;
    if (a->request->stream) {
        open_block_event(a, "content_block_stop");
        close_event(a->out);
        return;
    }
    put_comma(&a->blocks);
    put_block(&a->blocks, a);
    buffer_drop(&a->text, a->text.length);
}

/* ---- The message ---- */

static const char *stop_reason(const answer *a) {
    if (a->parts.end.finish == LS_FINISH_MAX_TOKENS) return "max_tokens";
    if (a->parts.end.finish == LS_FINISH_CONTEXT) return "model_context_window_exceeded";
    return a->parts.whole_calls ? "tool_use" : a->parts.end.stop ? "stop_sequence" : "end_turn";
}

static void put_ending(const answer *a) {
    if (a->parts.end.kind == EVENT_DONE)
        put_format(a->out, "\"stop_reason\":\"%s\",\"stop_sequence\":", stop_reason(a));
    else
        put(a->out, "\"stop_reason\":null,\"stop_sequence\":");
    if (a->parts.end.stop && !a->parts.whole_calls)
        put_any_string(a->out, a->parts.end.stop);
    else
        put(a->out, "null");
}

/* The input leaves out what was cached, which is known only at the end. */
static void put_usage(const answer *a) {
    put_format(a->out,
               ",\"usage\":{\"input_tokens\":%zu,\"cache_read_input_tokens\":%zu,\"cache_creation_input_tokens\":0,"
               "\"output_tokens\":%zu}",
               a->request->prompts->count - a->parts.end.cached, a->parts.end.cached, a->parts.end.generated);
}

static void put_message(const answer *a) {
    put_format(a->out, "{\"id\":\"msg_%016" PRIx64 "\",\"type\":\"message\",\"role\":\"assistant\",\"model\":", a->id);
    put_any_string(a->out, a->request->settings->name);
    put_format(a->out, ",\"seed\":%" PRId64 ",\"content\":[", (int64_t)a->request->sampling.seed);
    put_copy(a->out, &a->blocks);
    put(a->out, "],");
    put_ending(a);
    put_usage(a);
    put(a->out, "}");
}

static void add_event(answer *a, const event *e, const char *bytes) {
    if (a->request->stream && !a->begun) {
        open_event(a->out, "message_start");
        put(a->out, ",\"message\":");
        put_message(a);
        close_event(a->out);
    }
    a->begun = true;
    parts_add(&a->parts, e, bytes);
}

static void answer_add(answer *a, buffer *events) { take_events(a, add_event, events, a->out); }

static void answer_end(answer *a, const problem *p) {
    if (p->status) {
        put(a->out, "event: error\ndata: ");
        put_error(a->out, p);
        put(a->out, "\n\n");
    } else if (a->request->stream) {
        open_event(a->out, "message_delta");
        put(a->out, ",\"delta\":{");
        put_ending(a);
        put(a->out, "}");
        put_usage(a);
        close_event(a->out);
        open_event(a->out, "message_stop");
        close_event(a->out);
    } else {
        put_message(a);
        put(a->out, "\n");
    }
}

static answer *answer_open(const request *r, uint64_t id, buffer *out) {
    answer *a = malloc(sizeof *a);
    if (a)
        *a = (answer){
            .parts = {.out = out, .add = add_to_block, .close = close_block}, .request = r, .out = out, .id = id};
    return a;
}

static void answer_close(answer *a) {
    parts_release(&a->parts);
    buffer_release(&a->blocks);
    buffer_release(&a->text);
    free(a);
}

static void put_count(buffer *out, const request *r) { put_format(out, "{\"input_tokens\":%zu}\n", r->prompts->count); }

const protocol anthropic_messages = {true,         read_message_request,    answer_open, answer_add, answer_end,
                                     answer_close, .put_problem = put_error};
const protocol anthropic_count_tokens = {true, read_message_request, .put_result = put_count, .put_problem = put_error};
