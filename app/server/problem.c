#include "server/problem.h"

#include <stdarg.h>
#include <stdio.h>

void set_problem(problem *p, unsigned status, const char *code, const char *parameter, const char *format, ...) {
    p->status = status;
    p->code = code;
    snprintf(p->parameter, sizeof p->parameter, "%s", parameter ? parameter : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(p->message, sizeof p->message, format, arguments);
    va_end(arguments);
}

void set_library_problem(problem *p, ls_status status, const char *parameter, const char *message) {
    switch (status) {
    case LS_ERR_ARGUMENT:
    case LS_ERR_UNSUPPORTED: set_problem(p, HTTP_BAD_REQUEST, "invalid_value", parameter, "%s", message); break;
    case LS_ERR_CONTEXT: set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", parameter, "%s", message); break;
    case LS_ERR_MEMORY: set_problem(p, HTTP_UNAVAILABLE, "out_of_memory", NULL, "%s", message); break;
    default: set_problem(p, HTTP_FAILED, NULL, NULL, "%s", message);
    }
}

bool succeeded(ls_status status, const ls_error *err, const char *parameter, problem *p) {
    if (status != LS_OK) set_library_problem(p, status, parameter, err->message);
    return status == LS_OK;
}

static void put_nullable(buffer *out, const char *key, const char *text) {
    put_format(out, ",\"%s\":", key);
    if (text && *text)
        put_any_string(out, text);
    else
        put(out, "null");
}

void put_problem(buffer *out, const problem *p) {
    put(out, "{\"error\":{\"message\":");
    put_any_string(out, p->message);
    put_nullable(out, "type", p->status < HTTP_FAILED ? "invalid_request_error" : "server_error");
    put_nullable(out, "param", p->parameter);
    put_nullable(out, "code", p->code);
    put(out, "}}");
}
