/* Replies, by themselves or on a scheduler. A reply gathers its results here, where that needs no GIL. */
#include "runner.h"

#include <lockstep/scheduler.h>
#include <time.h>

#define REPLY "lockstep.reply"
#define SCHEDULER "lockstep.scheduler"
#define TURN_SECONDS 0.02 /* of steps, before the GIL is taken again, which can take longer than a step */

typedef struct {
    char *data;
    size_t length, room;
    bool failed;
} buffer;

static void append(buffer *b, const void *bytes, size_t count) {
    if (!b->failed && count > b->room - b->length) {
        b->room = 2 * b->length + count;
        char *grown = realloc(b->data, b->room);
        b->failed = !grown;
        if (grown) b->data = grown;
    }
    if (b->failed || !count) return;
    memcpy(b->data + b->length, bytes, count);
    b->length += count;
}

typedef struct {
    ls_scheduler *handle;
    buffer ended; /* ids, that `step` has yet to return */
} scheduler;

/* The first three are by ls_event_kind. A call is its name and its arguments, each terminated. */
enum { TEXT, REASONING, CALLS, TOKENS, LOGPROBS, TOP_LOGPROBS, RESULTS };

typedef struct {
    ls_generate_options options;
    ls_sampling sampling;
    int single_call; /* it ends with its first tool call */

    PyObject *on_text, *on_event; /* of one by itself... */
    PyThreadState *thread;
    scheduler *scheduler; /* ...or else these */
    uint64_t id;

    buffer results[RESULTS];
    ls_outcome outcome;
    ls_error failure;
} reply;

static int as_reply(PyObject *capsule, reply **out) { return (*out = PyCapsule_GetPointer(capsule, REPLY)) != NULL; }

static int as_scheduler(PyObject *capsule, scheduler **out) {
    return (*out = PyCapsule_GetPointer(capsule, SCHEDULER)) != NULL;
}

/* ---- The library's callbacks ---- */

/* Calls back with the GIL. An exception stops the reply, and stays set until generate returns. */
static bool deliver(reply *r, PyObject *callback, const char *format, ...) {
    PyEval_RestoreThread(r->thread);
    va_list values;
    va_start(values, format);
    PyObject *arguments = PyErr_Occurred() ? NULL : Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *answer = arguments ? PyObject_CallObject(callback, arguments) : NULL;
    const bool go_on = answer == Py_True;
    Py_XDECREF(arguments);
    Py_XDECREF(answer);
    r->thread = PyEval_SaveThread();
    return go_on;
}

static bool on_text(void *user, const char *text, size_t length) {
    reply *r = user;
    return deliver(r, r->on_text, "(s#)", text, (Py_ssize_t)length);
}

static bool has_made_its_call(const reply *r) { return r->single_call && r->results[CALLS].length; }

static bool on_event(void *user, const ls_event *event) {
    static const char *const kinds[] = {
        [LS_EVENT_TEXT] = "text", [LS_EVENT_REASONING] = "reasoning", [LS_EVENT_CALL] = "tool_call"};
    reply *r = user;
    buffer *part = &r->results[event->kind];
    if (event->name) append(part, event->name, strlen(event->name) + 1);
    append(part, event->text, event->length);
    if (event->name) append(part, "", 1);
    return (r->on_event == Py_None || deliver(r, r->on_event, "(ss#z)", kinds[event->kind], event->text,
                                              (Py_ssize_t)event->length, event->name)) &&
           !has_made_its_call(r);
}

static void on_token(void *user, const ls_token_score *score) {
    reply *r = user;
    append(&r->results[LOGPROBS], &score->chosen.value, sizeof score->chosen.value);
    append(&r->results[TOP_LOGPROBS], score->top, score->top_count * sizeof *score->top);
}

static void on_done(void *user, const ls_outcome *outcome) {
    reply *r = user;
    r->outcome = *outcome;
    if (has_made_its_call(r) && outcome->finish == LS_FINISH_CANCELLED) r->outcome.finish = LS_FINISH_END;
    if (outcome->message) snprintf(r->failure.message, sizeof r->failure.message, "%s", outcome->message);
    append(&r->results[TOKENS], outcome->tokens, outcome->generated * sizeof *outcome->tokens);
    if (r->scheduler) append(&r->scheduler->ended, &r->id, sizeof r->id);
}

/* ---- A reply ---- */

static bool as_string(PyObject *item, void *out) { return PyArg_Parse(item, "s", out); }

static bool as_parameter(PyObject *item, void *out) {
    ls_parameter *parameter = out;
    return PyArg_ParseTuple(item, "sd", &parameter->name, &parameter->value);
}

static bool as_bias(PyObject *item, void *out) {
    ls_token_value *bias = out;
    return PyArg_ParseTuple(item, "if", &bias->token, &bias->value);
}

static void close_reply(void *handle) {
    reply *r = handle;
    for (size_t i = 0; i < RESULTS; i++) free(r->results[i].data);
    PyMem_Free((void *)r->options.stops);
    PyMem_Free((void *)r->options.biases);
    PyMem_Free(r);
}

static bool configure(reply *r, const ls_tokenizer *tokenizer, PyObject *given) {
    ls_parameter *parameters = read_items(given, sizeof *parameters, as_parameter);
    if (!parameters) return false;
    ls_error err;
    const ls_status status =
        ls_generate_configure(&r->options, &r->sampling, tokenizer, parameters, (size_t)PyTuple_Size(given), &err);
    PyMem_Free(parameters);
    return status == LS_OK || raise_status(status, &err);
}

static bool read_settings(reply *r, PyObject *arguments) {
    ls_generate_options *o = &r->options;
    ls_tokenizer *tokenizer;
    PyObject *stops, *parameters, *biases;
    unsigned long long seed;
    int scored;
    if (!PyArg_ParseTuple(arguments, "O&(nO!KIO!O!pns#nzO&p)", as_tokenizer, &tokenizer, &o->max_tokens, &PyTuple_Type,
                          &stops, &seed, &r->sampling.choice, &PyTuple_Type, &parameters, &PyTuple_Type, &biases,
                          &scored, &o->top_count, &o->cache_salt, &o->cache_salt_length, &o->flags, &o->tools,
                          as_grammar, &o->grammar, &r->single_call))
        return false;
    r->sampling.seed = seed;
    o->stop_count = (size_t)PyTuple_Size(stops);
    o->bias_count = (size_t)PyTuple_Size(biases);
    o->on_token = scored ? on_token : NULL;
    return (o->stops = read_items(stops, sizeof *o->stops, as_string)) &&
           (o->biases = read_items(biases, sizeof *o->biases, as_bias)) && configure(r, tokenizer, parameters);
}

static PyObject *open_reply(PyObject *module, PyObject *arguments) {
    (void)module;
    reply *r = PyMem_Calloc(1, sizeof *r);
    if (!r) return PyErr_NoMemory();
    ls_generate_options_init(&r->options);
    ls_sampling_init(&r->sampling);
    r->on_event = Py_None;
    r->options.on_event = on_event;
    r->options.on_done = on_done;
    r->options.user = r;
    if (read_settings(r, arguments)) return wrap_handle(r, REPLY, close_reply, arguments);
    close_reply(r);
    return NULL;
}

static PyObject *result(PyObject *module, PyObject *arguments) {
    (void)module;
    static const char *const finishes[] = {[LS_FINISH_END] = "end",
                                           [LS_FINISH_STOP] = "stop",
                                           [LS_FINISH_MAX_TOKENS] = "max_tokens",
                                           [LS_FINISH_CONTEXT] = "context",
                                           [LS_FINISH_CANCELLED] = "cancelled"};
    reply *r;
    if (!PyArg_ParseTuple(arguments, "O&", as_reply, &r)) return NULL;
    if (r->outcome.status != LS_OK) return raise_status(r->outcome.status, &r->failure);
    PyObject *parts = PyList_New(RESULTS);
    for (Py_ssize_t i = 0; parts && i < RESULTS; i++) {
        const buffer *b = &r->results[i];
        PyObject *bytes = b->failed ? PyErr_NoMemory() : PyBytes_FromStringAndSize(b->data, (Py_ssize_t)b->length);
        if (!bytes || PyList_SetItem(parts, i, bytes) != 0) Py_CLEAR(parts);
    }
    return parts ? Py_BuildValue("snN", finishes[r->outcome.finish], (Py_ssize_t)r->outcome.cached, parts) : NULL;
}

static PyObject *generate(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_context *context;
    ls_tokenizer *tokenizer;
    token_list prompt;
    reply *r;
    PyObject *text_callback, *event_callback;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&OO", as_context, &context, as_tokenizer, &tokenizer, as_tokens, &prompt,
                          as_reply, &r, &text_callback, &event_callback))
        return NULL;
    r->on_text = text_callback;
    r->on_event = event_callback;
    r->options.on_text = on_text;
    ls_error err;
    r->thread = PyEval_SaveThread();
    const ls_status status = ls_generate(context, tokenizer, prompt.ids, prompt.count, &r->options, NULL, NULL, &err);
    PyEval_RestoreThread(r->thread);
    if (PyErr_Occurred()) return NULL;
    return status == LS_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

/* ---- A scheduler ---- */

static void close_scheduler(void *handle) {
    scheduler *s = handle;
    ls_scheduler_close(s->handle);
    free(s->ended.data);
    PyMem_Free(s);
}

static PyObject *open_scheduler(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_context *context;
    ls_tokenizer *tokenizer;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_context, &context, as_tokenizer, &tokenizer)) return NULL;
    scheduler *s = PyMem_Calloc(1, sizeof *s);
    if (!s) return PyErr_NoMemory();
    ls_error err;
    const ls_status status = ls_scheduler_open(context, tokenizer, &s->handle, &err);
    if (status == LS_OK) return wrap_handle(s, SCHEDULER, close_scheduler, arguments);
    close_scheduler(s);
    return raise_status(status, &err);
}

static PyObject *submit(PyObject *module, PyObject *arguments) {
    (void)module;
    scheduler *s;
    token_list prompt;
    reply *r;
    size_t group;
    if (!PyArg_ParseTuple(arguments, "O&O&O&n", as_scheduler, &s, as_tokens, &prompt, as_reply, &r, &group))
        return NULL;
    r->scheduler = s;
    r->options.group = group;
    ls_error err;
    const ls_status status = ls_scheduler_submit(s->handle, prompt.ids, prompt.count, &r->options, &r->id, &err);
    return status == LS_OK ? PyLong_FromUnsignedLongLong(r->id) : raise_status(status, &err);
}

static PyObject *cancel(PyObject *module, PyObject *arguments) {
    (void)module;
    scheduler *s;
    unsigned long long id;
    if (!PyArg_ParseTuple(arguments, "O&K", as_scheduler, &s, &id)) return NULL;
    ls_scheduler_cancel(s->handle, id);
    Py_RETURN_NONE;
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* It ends early once a sequence is free that nothing waits for. */
static void take_turn(const scheduler *s) {
    const double end = seconds_now() + TURN_SECONDS;
    while (ls_scheduler_step(s->handle) && (!s->ended.length || ls_scheduler_waiting(s->handle)) &&
           seconds_now() < end) {
    }
}

static PyObject *step(PyObject *module, PyObject *arguments) {
    (void)module;
    scheduler *s;
    if (!PyArg_ParseTuple(arguments, "O&", as_scheduler, &s)) return NULL;
    WITHOUT_GIL(take_turn(s));
    if (s->ended.failed) return PyErr_NoMemory();
    PyObject *ids = PyBytes_FromStringAndSize(s->ended.data, (Py_ssize_t)s->ended.length);
    s->ended.length = 0;
    return ids;
}

PyMethodDef reply_functions[] = {
    {"open_reply", open_reply, METH_VARARGS, NULL},
    {"result", result, METH_VARARGS, NULL},
    {"generate", generate, METH_VARARGS, NULL},
    {"open_scheduler", open_scheduler, METH_VARARGS, NULL},
    {"submit", submit, METH_VARARGS, NULL},
    {"cancel", cancel, METH_VARARGS, NULL},
    {"step", step, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
