#include "server/http/routes.h"

#include "clock.h"
#include "server/generate.h"
#include "server/http/access.h"
#include "server/web/page.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MIB = 1 << 20,
    MAX_BODY = 16 * MIB,
    MAX_DRAINED = 64 * MIB /* a client may not hear a refusal until it has sent its body, so up to this much is read */
};

static const struct {
    const char *name, *ability, *route;
} tasks[] = {[TASK_GENERATE] = {"generate", "generate text", "/v1/chat/completions"},
             [TASK_EMBED] = {"embed", "embed texts", "/v1/embeddings"},
             [TASK_RERANK] = {"rerank", "rerank documents", "/v1/rerank"}};

/* ---- The routes ---- */

static enum MHD_Result respond_with_health(exchange *x) {
    if (x->server->stopping)
        set_problem(&x->problem, HTTP_UNAVAILABLE, "shutting_down", NULL, "the server is shutting down; try another");
    else if (!pool_is_healthy(x->server->pool))
        set_problem(&x->problem, HTTP_UNAVAILABLE, "device_failed", NULL, "the device has failed; restart the server");
    put(&x->out, "{\"status\":\"ok\"}\n");
    return send_json(x);
}

static enum MHD_Result respond_with_metrics(exchange *x) {
    put_metrics(&x->out, &x->server->metrics);
    if (x->out.failed) return send_json(x);
    return send_response(x, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
                         MHD_create_response_from_buffer(x->out.length, x->out.data, MHD_RESPMEM_PERSISTENT));
}

static void put_model(buffer *out, const server *s, const served_model *m) {
    put(out, "{\"id\":");
    put_any_string(out, m->settings.name);
    put_format(out,
               ",\"object\":\"model\",\"created\":%jd,\"owned_by\":\"lockstep\",\"task\":\"%s\",\"max_model_len\":%zu,"
               "\"loaded\":%s}",
               (intmax_t)s->started, tasks[task_of(&m->settings)].name, m->settings.capacity,
               pool_has_loaded(s->pool, m) ? "true" : "false");
}

static enum MHD_Result respond_with_model(exchange *x) {
    put_model(&x->out, x->server, x->model);
    return send_json(x);
}

static enum MHD_Result respond_with_models(exchange *x) {
    put(&x->out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < x->server->settings.model_count; i++) {
        if (i) put(&x->out, ",");
        put_model(&x->out, x->server, pool_model(x->server->pool, i));
    }
    put(&x->out, "]}\n");
    return send_json(x);
}

/* The metrics would show one key what the others send. */
static const route routes[] = {
    {"/v1/chat/completions", "POST", respond_with_replies, ANY_KEY, .protocol = &openai_chat},
    {"/v1/completions", "POST", respond_with_replies, ANY_KEY, .protocol = &openai_completions},
    {"/v1/responses", "POST", respond_with_replies, ANY_KEY, .protocol = &openai_responses},
    {"/v1/responses/input_tokens", "POST", respond_with_replies, ANY_KEY, .protocol = &openai_input_tokens},
    {"/v1/messages", "POST", respond_with_replies, ANY_KEY, .protocol = &anthropic_messages},
    {"/v1/messages/count_tokens", "POST", respond_with_replies, ANY_KEY, .protocol = &anthropic_count_tokens},
    {"/v1/embeddings", "POST", respond_with_replies, ANY_KEY, .protocol = &openai_embeddings},
    {"/v1/rerank", "POST", respond_with_replies, ANY_KEY, .protocol = &rerank},
    {"/tokenize", "POST", respond_with_replies, ANY_KEY, .protocol = &tokenize},
    {"/detokenize", "POST", respond_with_replies, ANY_KEY, .protocol = &detokenize},
    {"/tokenizer_info", "GET", respond_with_replies, ANY_KEY, .protocol = &tokenizer_info},
    {"/v1/models", "GET", respond_with_models, .audience = ANY_KEY},
    {"/v1/models/", "GET", respond_with_model, ANY_KEY, .has_model = true},
    {"/metrics", "GET", respond_with_metrics, .audience = FIRST_KEY},
    {"/health", "GET", respond_with_health, .audience = ANYONE},
    {"/", "GET", respond_with_page, .audience = ANYONE},
    {"/web/", "GET", respond_with_page, .audience = ANYONE},
};

/* A path that ends in a slash, other than the root, takes anything after it. */
static const route *find_route(const char *path) {
    for (const route *r = routes; r < routes + sizeof routes / sizeof *routes; r++) {
        const size_t length = strlen(r->path);
        const bool takes_more = length > 1 && r->path[length - 1] == '/';
        if (strncmp(path, r->path, length) == 0 && (!path[length] || takes_more)) return r;
    }
    return NULL;
}

/* A request that names no model gets the first that can serve it. */
static bool check_task(exchange *x, bool is_named) {
    const protocol *api = x->route->protocol;
    if (!api || can_serve(&x->model->settings, api)) return true;
    served_model *other = NULL;
    for (size_t i = x->server->settings.model_count; i--;)
        if (can_serve(&pool_model(x->server->pool, i)->settings, api)) other = pool_model(x->server->pool, i);
    if (other && !is_named) return (x->model = other);
    set_problem(&x->problem, HTTP_BAD_REQUEST, "model_not_supported", "model",
                "%.150s cannot %s, and is for %s; %s%.150s", x->model->settings.name, tasks[api->task].ability,
                tasks[task_of(&x->model->settings)].route,
                other ? "use " : "start the server with a model that can too", other ? other->settings.name : "");
    return false;
}

/* A GET names its model at the end of its path, or in its query. A body that is malformed is left for its route to
 * refuse. */
static bool choose_model(exchange *x) {
    const char *in_url = x->path + strlen(x->route->path);
    if (!*in_url) in_url = MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, "model");
    string_view name = {in_url, in_url ? strlen(in_url) : 0};
    json_t *in_body = NULL;
    if (x->body.length && x->server->settings.model_count > 1) {
        enum { MAX_WRITTEN_BYTES = 4096 };
        name = member_text(x->body.data, x->body.length, "model");
        if (name.length && name.length <= MAX_WRITTEN_BYTES)
            in_body = json_loadb(name.text, name.length, JSON_DECODE_ANY, NULL);
        if (json_is_string(in_body) || json_is_null(in_body))
            name = (string_view){json_string_value(in_body), json_string_length(in_body)};
    }
    x->model = pool_find(x->server->pool, name, &x->problem);
    json_decref(in_body);
    return x->model && check_task(x, name.length);
}

static enum MHD_Result respond(exchange *x) {
    const bool ready = !x->problem.status && (!(x->route->has_model || x->route->protocol) || choose_model(x));
    return ready ? x->route->respond(x) : send_json(x);
}

/* ---- Receiving ---- */

/* NULL if there is none. */
static const char *header(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

/* A browser asks this before a page from another origin may send JSON or a key. */
static enum MHD_Result respond_to_preflight(exchange *x) {
    struct MHD_Response *response = MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    const char *headers = header(x, "Access-Control-Request-Headers");
    if (response && headers) MHD_add_response_header(response, "Access-Control-Allow-Headers", headers);
    if (response) MHD_add_response_header(response, "Access-Control-Max-Age", "600");
    return send_response(x, HTTP_NO_CONTENT, NULL, response);
}

static bool check_size(exchange *x, unsigned long long bytes) {
    return bytes <= MAX_BODY || refuse(&x->problem, HTTP_TOO_LARGE, "request_too_large",
                                       "the body is larger than the limit of %d MiB; send less", MAX_BODY / MIB);
}

static bool check_head(exchange *x, const char *path, const char *method) {
    static const route preflight = {"", "OPTIONS", respond_to_preflight, .audience = ANYONE};
    const server_settings *settings = &x->server->settings;
    problem *p = &x->problem;
    const char *origin = header(x, "Origin");
    if (is_listed_origin(settings, origin)) x->origin = origin;
    if (is_surplus(x->server,
                   MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context))
        return refuse(p, HTTP_UNAVAILABLE, "too_many_connections",
                      "the server has its limit of %zu connections; try again later", settings->connections);
    x->route = x->origin && strcmp(method, preflight.method) == 0 ? &preflight : find_route(path);
    /* The page is no secret. Under a name that the server does not know, it is what tells its user how to allow that.
     */
    const bool is_page = x->route && x->route->respond == respond_with_page;
    if (!is_page && !check_site(settings, x->server->on_loopback, header(x, MHD_HTTP_HEADER_HOST), origin, p))
        return false;
    if (!x->route)
        return refuse(p, HTTP_NOT_FOUND, "unknown_url",
                      "there is no route %.100s; try /v1/chat/completions, /v1/completions or /v1/models", path);
    if (x->route->audience != ANYONE &&
        !check_key(settings, header(x, MHD_HTTP_HEADER_AUTHORIZATION), header(x, "x-api-key"), &x->key, p))
        return false;
    if (x->route->audience == FIRST_KEY && x->key > 1)
        return refuse(p, HTTP_FORBIDDEN, "wrong_api_key", "%s covers every client; send the server's first API key",
                      x->route->path);
    if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, x->route->method) != 0)
        return refuse(p, HTTP_WRONG_METHOD, NULL, "%s does not take %.20s; use %s", x->route->path, method,
                      x->route->method);
    const char *encoding = header(x, MHD_HTTP_HEADER_CONTENT_ENCODING);
    if (encoding && *encoding && strcasecmp(encoding, "identity") != 0)
        return refuse(p, HTTP_BAD_REQUEST, NULL, "the body is encoded as %.20s; send it uncompressed", encoding);
    x->ticket.client = settings->api_keys.count > 1 ? x->key : network_of(peer_of(x->connection));
    return true;
}

static enum MHD_Result receive_head(exchange *x, const char *path, const char *method) {
    x->began = seconds_now();
    x->path = path;
    snprintf(x->action, sizeof x->action, "%.10s %s", method, path);
    for (char *c = strchr(x->action, ' ') + 1; *c; c++)
        if (*c <= ' ' || *c > '~') *c = '?'; /* so that a path cannot pass for other fields of the log */
    const char *length = header(x, MHD_HTTP_HEADER_CONTENT_LENGTH);
    const unsigned long long declared = length ? strtoull(length, NULL, 10) : 0;
    if (check_head(x, path, method) && check_size(x, declared)) return MHD_YES;
    return declared > MAX_DRAINED || header(x, MHD_HTTP_HEADER_EXPECT) ? send_json(x) : MHD_YES;
}

static void release_body(exchange *x) {
    buffer_release(&x->body);
    admission_hold(&x->server->admission, &x->ticket, 0, NULL);
}

/* Only the routes that generate have a use for a body. */
static enum MHD_Result receive_body(exchange *x, const char *bytes, size_t count) {
    x->received += count;
    if (!x->problem.status && check_size(x, x->received) && strcmp(x->route->method, "POST") == 0 &&
        admission_hold(&x->server->admission, &x->ticket, READING_BYTES_PER_BODY_BYTE * x->received, &x->problem))
        put_bytes(&x->body, bytes, count);
    if (x->body.failed) (void)no_memory(&x->problem);
    if (x->problem.status) release_body(x);
    return x->received <= MAX_DRAINED ? MHD_YES : MHD_NO;
}

enum MHD_Result on_request(void *user, struct MHD_Connection *connection, const char *path, const char *method,
                           const char *version, const char *bytes, size_t *count, void **state) {
    (void)version;
    exchange *x = *state;
    if (!x) {
        if (!(*state = x = calloc(1, sizeof *x))) return MHD_NO;
        x->server = user;
        x->connection = connection;
        return receive_head(x, path, method);
    }
    if (!*count) return respond(x);
    const size_t taken = *count;
    *count = 0;
    return receive_body(x, bytes, taken);
}

void on_request_end(void *user, struct MHD_Connection *connection, void **state, enum MHD_RequestTerminationCode why) {
    (void)user;
    (void)connection;
    exchange *x = *state;
    if (!x) return;
    generation_release(x);
    hold_release(x->server->pool, &x->hold);
    if (x->server->settings.logs_requests) log_exchange(x, why == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    release_body(x);
    buffer_release(&x->out);
    free(x);
    *state = NULL;
}
