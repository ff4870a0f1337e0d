#include "server/generate.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum { STREAM_BLOCK = 16 << 10, EXACT_BITS = 53 /* of a whole number that any JSON reader keeps */ };
enum { MAX_LABEL_BYTES = 1024 }; /* of `user` or `cache_salt`, which each cached prompt has a copy of */

/* Estimates of the memory that a request holds. */
enum {
    TREES_PER_CHAT = 4,         /* while it is read: the server's, the library's, and the template's values */
    BYTES_PER_BODY_BYTE = 8,    /* once it is parsed */
    BYTES_PER_PROMPT_TOKEN = 8, /* for each choice */
    BYTES_PER_RESULT = 40,      /* a float of a vector, and its JSON in a buffer that doubles */
    BYTES_PER_SCORE_BYTE = 16   /* in an event, once it is JSON */
};

/* A stream lets go of what it has sent, and any other response is held until its end. */
static bool hold_events(exchange *x) {
    const size_t bytes = x->held_bytes + x->events.length * (x->request.logprobs ? BYTES_PER_SCORE_BYTE : 1);
    if (!x->request.stream) x->held_bytes = bytes;
    return admission_hold(&x->server->admission, &x->ticket, bytes, &x->problem);
}

/* The client was not idle while it waited for us. Turning the timeout off and on restarts its clock. */
static void restart_idle_clock(const exchange *x) {
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, x->server->settings.idle_seconds);
}

/* Waits until there is more to send. Returns false if there is nobody to send it to. */
static bool wait_for_output(exchange *x) {
    while (!x->out.length && !x->out.failed && !x->ended) {
        x->ended = !job_take(x->job, &x->events, &x->problem);
        if (hold_events(x))
            x->protocol->add(x->answer, &x->events);
        else
            x->ended = true;
        if (x->ended) admission_leave(&x->server->admission, &x->ticket);
        if (!x->ended && !x->out.length && client_has_left(x)) return false;
    }
    restart_idle_clock(x);
    return true;
}

static ssize_t read_stream(void *user, uint64_t position, char *to, size_t room) {
    (void)position;
    exchange *x = user;
    if (x->sent == x->out.length) {
        if (x->ended) return MHD_CONTENT_READER_END_OF_STREAM;
        buffer_drop(&x->out, x->sent);
        x->sent = 0;
        if (!wait_for_output(x)) return MHD_CONTENT_READER_END_WITH_ERROR;
        if (x->ended) x->protocol->end(x->answer, &x->problem);
    }
    if (x->out.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
    const size_t left = x->out.length - x->sent, count = left < room ? left : room;
    memcpy(to, x->out.data + x->sent, count);
    x->sent += count;
    return (ssize_t)count;
}

/* The prefix cache is shared only by requests with the same key, `user` and `cache_salt`. With labels too long to keep,
 * a request shares it with no other. */
static bool set_salt(exchange *x, uint64_t unique) {
    const string_view user = x->request.user, salt = x->request.cache_salt;
    if (user.length > MAX_LABEL_BYTES || salt.length > MAX_LABEL_BYTES) {
        put_format(&x->salt, "#%" PRIu64, unique);
    } else {
        put_format(&x->salt, "%zu,%zu,", x->key, user.length);
        put_bytes(&x->salt, user.text, user.length);
        put_bytes(&x->salt, salt.text, salt.length);
    }
    x->request.options.cache_salt = x->salt.data;
    x->request.options.cache_salt_length = x->salt.length;
    return !x->salt.failed || no_memory(&x->problem);
}

static bool admit(exchange *x, uint64_t id) {
    request *r = &x->request;
    admission *a = &x->server->admission;
    x->held_bytes += BYTES_PER_BODY_BYTE * x->received;
    for (size_t i = 0; i < r->prompt_count; i++) x->held_bytes += BYTES_PER_PROMPT_TOKEN * r->n * r->prompts[i].count;
    if (!admission_hold(a, &x->ticket, x->held_bytes, &x->problem) ||
        !admission_enter(a, &x->ticket, r->user, request_choices(r), &x->problem))
        return false;
    r->options.client = x->ticket.client;
    r->options.group = x->ticket.group;
    return set_salt(x, id);
}

static size_t longest_prompt(const request *r) {
    size_t longest = 0;
    for (size_t i = 0; i < r->prompt_count; i++)
        longest = r->prompts[i].count > longest ? r->prompts[i].count : longest;
    return longest;
}

/* The second random number is the response's id. */
static bool read_request(exchange *x, uint64_t random[2]) {
    server *s = x->server;
    x->in_flight = true;
    s->in_flight++;
    if (s->stopping)
        return refuse(&x->problem, HTTP_UNAVAILABLE, "shutting_down", "the server is shutting down; try another");
    if (getentropy(random, 2 * sizeof *random) != 0)
        return refuse(&x->problem, HTTP_FAILED, NULL, "the system gives no random numbers; check the server");
    x->protocol = x->route->protocol;
    x->held_bytes = tree_bytes(x->body.data, x->body.length);
    const size_t trees = x->protocol->chat ? TREES_PER_CHAT : 1;
    const size_t reading = READING_BYTES_PER_BODY_BYTE * x->received + trees * x->held_bytes;
    if (!admission_hold(&s->admission, &x->ticket, reading, &x->problem)) return false;
    x->request = (request){
        .settings = &x->model->settings, .chat = x->protocol->chat, .only_counts = uses_only_tokenizer(x->protocol)};
    const bool valid =
        x->protocol->read(&x->request, x->body.data, x->body.length, random[0] >> (64 - EXACT_BITS), &x->problem);
    buffer_release(&x->body);
    return valid;
}

static enum MHD_Result respond_with_result(exchange *x) {
    x->protocol->put_result(&x->out, &x->request);
    admission_hold(&x->server->admission, &x->ticket, x->held_bytes + BYTES_PER_BODY_BYTE * x->received + x->out.room,
                   &x->problem);
    return send_json(x);
}

/* A request's texts take one place in the queue between them. */
static bool run_texts(exchange *x) {
    text_batch *texts = &x->request.texts;
    admission *a = &x->server->admission;
    const size_t tokens = request_text_tokens(&x->request), results = texts->count * texts->dimensions;
    x->held_bytes += BYTES_PER_PROMPT_TOKEN * tokens + sizeof(float) * results;
    if (!admission_hold(a, &x->ticket, x->held_bytes + BYTES_PER_BODY_BYTE * x->received + BYTES_PER_RESULT * results,
                        &x->problem) ||
        !admission_enter(a, &x->ticket, x->request.user, 1, &x->problem) || !exchange_hold_model(x, 0))
        return false;
    if (!(texts->results = calloc(results + 1, sizeof *texts->results))) return no_memory(&x->problem);
    embed_job own = {.texts = texts};
    embed_job_open(x->model->embed_worker, &own);
    while (!embed_job_wait(&own, &x->problem) &&
           (!client_has_left(x) || refuse(&x->problem, HTTP_CLIENT_LEFT, NULL, "the client left"))) {
    }
    embed_job_close(&own);
    admission_leave(a, &x->ticket);
    restart_idle_clock(x);
    x->tokens.prompt = tokens;
    return !x->problem.status;
}

static bool start(exchange *x, uint64_t id) {
    if (!admit(x, id) || !exchange_hold_model(x, longest_prompt(&x->request))) return false;
    x->answer = x->protocol->open(&x->request, id, &x->out);
    if (!x->answer) return no_memory(&x->problem);
    x->job = job_open(x->model->worker, &x->request, &x->problem);
    return x->job;
}

/* A stream's headers wait for its first chunk, so that a failure until then has its own status, and a proxy can still
 * try elsewhere. */
enum MHD_Result respond_with_replies(exchange *x) {
    uint64_t random[2];
    if (!read_request(x, random)) return send_json(x);
    if (x->protocol->task != TASK_GENERATE && !run_texts(x)) return send_json(x);
    if (x->protocol->put_result) return respond_with_result(x);
    if (!start(x, random[1])) return send_json(x);
    if (!wait_for_output(x)) {
        x->server->metrics.responses[HTTP_CLIENT_LEFT]++;
        return MHD_NO;
    }
    if (x->problem.status) return send_json(x);
    if (x->ended) x->protocol->end(x->answer, &x->problem);
    if (!x->request.stream || x->out.failed) return send_json(x);
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK, read_stream, x, NULL);
    if (response) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    }
    return send_response(x, HTTP_OK, "text/event-stream; charset=utf-8", response);
}

void generation_release(exchange *x) {
    if (x->job) x->tokens = job_close(x->job);
    admission_leave(&x->server->admission, &x->ticket);
    buffer_release(&x->salt);
    if (x->answer) x->protocol->close(x->answer);
    request_release(&x->request);
    buffer_release(&x->events);
    if (x->in_flight) x->server->in_flight--;
}
