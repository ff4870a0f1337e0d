#include "server/batch.h"

#include <inttypes.h>
#include <string.h>

enum { EXACT_BITS = 53 }; /* of a seed, as any JSON reader keeps it */

static const struct {
    const char *url;
    const protocol *protocol;
} routes[] = {{"/v1/chat/completions", &openai_chat},
              {"/v1/completions", &openai_completions},
              {"/v1/responses", &openai_responses},
              {"/v1/messages", &anthropic_messages}};

/* FNV-1a, of some numbers and then a text. */
static uint64_t hash(const uint64_t *numbers, size_t count, string_view text) {
    uint64_t state = UINT64_C(0xCBF29CE484222325);
    const string_view parts[] = {{(const char *)numbers, count * sizeof *numbers}, text};
    for (const string_view *part = parts; part < parts + 2; part++)
        for (size_t i = 0; i < part->length; i++)
            state = (state ^ (unsigned char)part->text[i]) * UINT64_C(0x100000001B3);
    return state;
}

batch_file batch_file_of(const model_settings *settings, worker *runner, uint64_t seed) {
    const uint64_t parts[] = {settings->fingerprint, ls_tokenizer_fingerprint(settings->tokenizer),
                              settings->capacity,    settings->no_thinking,
                              ls_numerics_version(), seed};
    return (batch_file){settings, runner, seed, .origin = hash(parts, sizeof parts / sizeof *parts, (string_view){0})};
}

void batch_file_release(batch_file *file) { json_decref(file->custom_ids); }

static bool read_custom_id(const batch_line *line, batch_file *file, size_t number, problem *p) {
    const string_view id = string_of(member(line->object, "custom_id"));
    if (!id.length) return refuse(p, HTTP_BAD_REQUEST, "invalid_custom_id", "there is no `custom_id`; give a string");
    if (!file->custom_ids) file->custom_ids = json_object();
    const json_t *earlier = json_object_getn(file->custom_ids, id.text, id.length);
    if (earlier)
        return refuse(p, HTTP_BAD_REQUEST, "duplicate_custom_id",
                      "line %" JSON_INTEGER_FORMAT " has the same `custom_id`; give each its own",
                      json_integer_value(earlier));
    return json_object_setn_new_nocheck(file->custom_ids, id.text, id.length, json_integer((json_int_t)number)) == 0 ||
           no_memory(p);
}

static bool read_route(batch_line *line, problem *p) {
    const json_t *method = member(line->object, "method");
    if (method && !is_word(method, "POST"))
        return refuse(p, HTTP_BAD_REQUEST, "invalid_method", "the `method` is not POST; use that");
    if (!json_is_object(member(line->object, "body")))
        return refuse(p, HTTP_BAD_REQUEST, "invalid_body", "there is no `body`; give the request as an object");
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++)
        if (is_word(member(line->object, "url"), routes[i].url)) line->protocol = routes[i].protocol;
    return line->protocol ||
           refuse(p, HTTP_BAD_REQUEST, "invalid_url",
                  "there is no known `url`; use /v1/chat/completions, /v1/completions, /v1/responses or /v1/messages");
}

static bool submit(batch_line *line, const batch_file *file, string_view body, problem *p) {
    const uint64_t seed = hash(&file->seed, 1, string_of(member(line->object, "custom_id"))) >> (64 - EXACT_BITS);
    request *r = &line->request;
    *r = (request){.settings = file->settings, .chat = line->protocol->chat};
    if (!line->protocol->read(r, body.text, body.length, seed, p)) return false;
    if (r->stream) return invalid(p, "stream", "a batch cannot stream; leave `stream` out");
    r->options.group = 1; /* so they run in order, and none preempts another */
    line->answer = line->protocol->open(r, line->id, &line->body);
    line->job = line->answer ? job_open(file->worker, r, p) : NULL;
    return line->job || no_memory(p);
}

void batch_line_read(batch_line *line, batch_file *file, string_view text, size_t number) {
    const uint64_t origin[] = {file->origin, number};
    line->id = hash(origin, sizeof origin / sizeof *origin, text);
    char name[sizeof "line 18446744073709551615"];
    snprintf(name, sizeof name, "line %zu", number);
    problem *p = &line->problem;
    if (text.length > MAX_BATCH_LINE)
        set_problem(p, HTTP_TOO_LARGE, "request_too_large", NULL, "%s is longer than %d MiB; shorten it", name,
                    MAX_BATCH_LINE >> 20);
    else
        line->object = parse_object(text.text, text.length, name, NULL, p);
    if (line->object && read_custom_id(line, file, number, p)) (void)read_route(line, p);
}

void batch_line_submit(batch_line *line, const batch_file *file, string_view text) {
    if (line->protocol) (void)submit(line, file, member_text(text.text, text.length, "body"), &line->problem);
}

void batch_line_put_head(buffer *out, const batch_line *line) {
    put_format(out, "{\"id\":\"batch_req_%016" PRIx64 "\",", line->id);
}

size_t batch_line_weight(const batch_line *line) {
    const request *r = &line->request;
    return line->job ? request_choices(r) * (1 + r->logprobs + r->options.top_count) : 1;
}

bool batch_line_wait(batch_line *line) {
    if (!line->job) return true;
    const bool more = job_take(line->job, &line->events, &line->problem);
    line->protocol->add(line->answer, &line->events);
    if (!more && !line->problem.status) line->protocol->end(line->answer, &line->problem);
    return !more;
}

/* Outside its strings, JSON may have a line's end wherever it may have a space. */
static void put_on_one_line(buffer *out, buffer *json) {
    while (json->length && json->data[json->length - 1] == '\n') json->length--;
    for (size_t i = 0; i < json->length; i++)
        if (json->data[i] == '\n' || json->data[i] == '\r') json->data[i] = ' ';
    put_copy(out, json);
}

void batch_line_put_result(buffer *out, batch_line *line) {
    const problem *p = &line->problem;
    const json_t *custom_id = member(line->object, "custom_id");
    batch_line_put_head(out, line);
    put(out, "\"custom_id\":");
    put_json(out, json_is_string(custom_id) ? custom_id : NULL);
    if (!line->protocol) {
        put_format(out,
                   ",\"response\":null,\"error\":{\"code\":\"%s\",\"message\":", p->code ? p->code : "invalid_json");
        put_any_string(out, p->message);
        put(out, "}}\n");
        return;
    }
    put_format(out, ",\"response\":{\"status_code\":%u,\"request_id\":\"req_%016" PRIx64 "\",\"body\":",
               p->status ? p->status : HTTP_OK, line->id);
    if (p->status)
        (line->protocol->put_problem ? line->protocol->put_problem : put_problem)(out, p);
    else
        put_on_one_line(out, &line->body);
    put(out, "},\"error\":null}\n");
}

void batch_line_release(batch_line *line) {
    (void)job_close(line->job);
    if (line->answer) line->protocol->close(line->answer);
    request_release(&line->request);
    buffer_release(&line->body);
    buffer_release(&line->events);
    json_decref(line->object);
}
