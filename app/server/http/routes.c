/* The table of routes, and those that run no model. */
#include "server/http/exchange.h"

#include <string.h>

static enum MHD_Result respond_with_health(exchange *x) {
    if (x->server->stopping)
        set_problem(&x->problem, HTTP_UNAVAILABLE, "shutting_down", NULL, "the server is shutting down; try another");
    else if (!worker_is_healthy(x->server->worker))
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

static void put_model(buffer *out, const server *s) {
    put(out, "{\"id\":");
    put_any_string(out, s->settings.name);
    put_format(out, ",\"object\":\"model\",\"created\":%jd,\"owned_by\":\"lockstep\",\"max_model_len\":%zu}",
               (intmax_t)s->started, ls_context_capacity(s->settings.context));
}

static enum MHD_Result respond_with_model(exchange *x) {
    put_model(&x->out, x->server);
    return send_json(x);
}

static enum MHD_Result respond_with_models(exchange *x) {
    put(&x->out, "{\"object\":\"list\",\"data\":[");
    put_model(&x->out, x->server);
    put(&x->out, "]}\n");
    return send_json(x);
}

/* A path that ends in a slash takes anything after it. The metrics would show one key what the others send. */
static const route routes[] = {
    {"/v1/chat/completions", "POST", respond_with_chat, ANY_KEY},
    {"/v1/completions", "POST", respond_with_completion, ANY_KEY},
    {"/v1/models", "GET", respond_with_models, ANY_KEY},
    {"/v1/models/", "GET", respond_with_model, ANY_KEY},
    {"/metrics", "GET", respond_with_metrics, FIRST_KEY},
    {"/health", "GET", respond_with_health, ANYONE},
};

const route *find_route(const char *path) {
    for (const route *r = routes; r < routes + sizeof routes / sizeof *routes; r++) {
        const size_t length = strlen(r->path);
        if (strncmp(path, r->path, length) == 0 && (!path[length] || r->path[length - 1] == '/')) return r;
    }
    return NULL;
}
