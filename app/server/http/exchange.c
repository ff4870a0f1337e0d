#include "server/http/exchange.h"

enum MHD_Result send_response(exchange *x, unsigned status, const char *type, struct MHD_Response *response) {
    if (!response) return MHD_NO;
    if (type) MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (x->origin) MHD_add_response_header(response, MHD_HTTP_HEADER_ACCESS_CONTROL_ALLOW_ORIGIN, x->origin);
    if (x->server->settings.allowed_origins.count) MHD_add_response_header(response, MHD_HTTP_HEADER_VARY, "Origin");
    if (status == HTTP_UNAUTHORIZED) MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (status == HTTP_WRONG_METHOD) MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, x->route->method);
    if (status == HTTP_UNAVAILABLE) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_RETRY_AFTER, "1");
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    x->server->metrics.responses[status]++;
    const enum MHD_Result result = MHD_queue_response(x->connection, status, response);
    MHD_destroy_response(response);
    return result;
}

enum MHD_Result send_json(exchange *x) {
    if (x->out.failed) (void)no_memory(&x->problem);
    if (x->problem.status) {
        buffer_release(&x->out);
        put_problem(&x->out, &x->problem);
        put(&x->out, "\n");
    }
    if (x->out.failed) return MHD_NO;
    return send_response(x, x->problem.status ? x->problem.status : HTTP_OK, "application/json",
                         MHD_create_response_from_buffer(x->out.length, x->out.data, MHD_RESPMEM_PERSISTENT));
}
