/* Why a request fails. A function that takes one returns false once it has filled it in. */
#ifndef SERVER_PROBLEM_H
#define SERVER_PROBLEM_H

#include "server/buffer.h"

#include <lockstep/base.h>

enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_CLIENT_LEFT = 499, /* is counted, and never sent */
    HTTP_FAILED = 500,
    HTTP_UNAVAILABLE = 503,
    HTTP_STATUSES = 600
};

typedef struct {
    unsigned status; /* 0 if there is none */
    const char *code;
    char parameter[64];
    char message[sizeof(ls_error)];
} problem;

/* `code` and `parameter` may be NULL. */
__attribute__((format(printf, 5, 6))) void set_problem(problem *p, unsigned status, const char *code,
                                                       const char *parameter, const char *format, ...);
void set_library_problem(problem *p, ls_status status, const char *parameter, const char *message);
bool succeeded(ls_status status, const ls_error *err, const char *parameter, problem *p);

#define refuse(p, status, code, ...) (set_problem(p, status, code, NULL, __VA_ARGS__), false)
#define invalid(p, parameter, ...) (set_problem(p, HTTP_BAD_REQUEST, "invalid_value", parameter, __VA_ARGS__), false)
#define unsupported(p, parameter, ...)                                                                                 \
    (set_problem(p, HTTP_BAD_REQUEST, "unsupported_parameter", parameter, __VA_ARGS__), false)
#define no_memory(p) refuse(p, HTTP_UNAVAILABLE, "out_of_memory", "the server is out of memory; try again later")

/* In OpenAI's shape, which is that of every route whose protocol has no other. */
void put_problem(buffer *out, const problem *p);

#endif
