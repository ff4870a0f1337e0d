/* lockstep._runner: models, tokenizers and contexts. _runner.pyi describes it.
 *
 * Token ids cross as bytes that hold int32 values. Every call that can take long releases the GIL, so it is for the
 * package to keep a context to one thread at a time. */
#define PY_SSIZE_T_CLEAN
#include "errors.h"

#include <lockstep/model.h>

#include <unistd.h>

#ifdef LS_PYTHON_HAS_HUB
#include "hub/hub.h"
#endif

#define MODEL "lockstep.model"
#define TOKENIZER "lockstep.tokenizer"
#define CONTEXT "lockstep.context"

#define WITHOUT_GIL(statement)                                                                                         \
    do {                                                                                                               \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        statement;                                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
    } while (0)

/* ---- Handles ---- */

typedef struct {
    ls_context *context;
    PyObject *model; /* its capsule, which must outlive the context */
    size_t vocabulary;
    pid_t process; /* that has the context's threads */
} context_handle;

typedef struct {
    const int32_t *ids;
    size_t count;
} token_list;

/* Converters for PyArg_ParseTuple's "O&". */
static int as_tokenizer(PyObject *capsule, ls_tokenizer **out) {
    *out = PyCapsule_GetPointer(capsule, TOKENIZER);
    return *out != NULL;
}

static int as_context(PyObject *capsule, context_handle **out) {
    *out = PyCapsule_GetPointer(capsule, CONTEXT);
    return *out != NULL;
}

static int as_tokens(PyObject *bytes, token_list *out) {
    out->ids = (const void *)PyBytes_AsString(bytes);
    out->count = out->ids ? (size_t)PyBytes_Size(bytes) / sizeof *out->ids : 0;
    return out->ids != NULL;
}

static void release_context(context_handle *handle) {
    /* After a fork, closing would wait for threads that only the parent has. */
    if (handle->process != getpid()) return;
    ls_context_close(handle->context);
    Py_DECREF(handle->model);
    PyMem_Free(handle);
}

static void close_context(PyObject *capsule) { release_context(PyCapsule_GetPointer(capsule, CONTEXT)); }
static void close_model(PyObject *capsule) { ls_model_close(PyCapsule_GetPointer(capsule, MODEL)); }
static void close_tokenizer(PyObject *capsule) { ls_tokenizer_close(PyCapsule_GetPointer(capsule, TOKENIZER)); }

static PyObject *open_model(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path;
    ls_model_options options;
    ls_model_options_init(&options);
    if (!PyArg_ParseTuple(arguments, "yzzn", &path, &options.device, &options.quant, &options.threads)) return NULL;
    ls_model *model;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_model_open(path, &options, &model, &err));
    if (status != LS_OK) return raise_status(status, &err);
    const ls_model_info *about = ls_model_describe(model);
    PyObject *capsule = PyCapsule_New(model, MODEL, close_model);
    if (capsule) return Py_BuildValue("NsII", capsule, about->device, about->vocabulary, about->context_length);
    ls_model_close(model);
    return NULL;
}

static PyObject *open_context(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner;
    ls_context_options options;
    ls_context_options_init(&options);
    if (!PyArg_ParseTuple(arguments, "Onnn", &owner, &options.context_length, &options.batch, &options.threads))
        return NULL;
    const ls_model *model = PyCapsule_GetPointer(owner, MODEL);
    if (!model) return NULL;
    context_handle *handle = PyMem_Malloc(sizeof *handle);
    if (!handle) return PyErr_NoMemory();
    *handle = (context_handle){NULL, Py_NewRef(owner), ls_model_describe(model)->vocabulary, getpid()};
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_context_open(model, &options, &handle->context, &err));
    PyObject *capsule = status == LS_OK ? PyCapsule_New(handle, CONTEXT, close_context) : raise_status(status, &err);
    if (!capsule) release_context(handle);
    return capsule;
}

static PyObject *open_tokenizer(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path, *template;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "yz#", &path, &template, &length)) return NULL;
    ls_tokenizer *tokenizer;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_tokenizer_open(path, &tokenizer, &err));
    if (status == LS_OK && template) status = ls_tokenizer_set_chat_template(tokenizer, template, (size_t)length, &err);
    PyObject *capsule =
        status == LS_OK ? PyCapsule_New(tokenizer, TOKENIZER, close_tokenizer) : raise_status(status, &err);
    if (!capsule) ls_tokenizer_close(tokenizer);
    return capsule;
}

static PyObject *download(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "y", &name)) return NULL;
#ifdef LS_PYTHON_HAS_HUB
    char *path;
    ls_error err;
    WITHOUT_GIL(path = hub_resolve(name, HUB_EVERYTHING, &err));
    PyObject *result = path ? PyBytes_FromString(path) : raise_status(LS_ERR_IO, &err);
    free(path);
    return result;
#else
    return PyErr_Format(PyExc_RuntimeError,
                        "cannot download %s, as lockstep was built without libcurl; give a local path, or install "
                        "libcurl4-openssl-dev and then lockstep again",
                        name);
#endif
}

/* ---- Text ---- */

/* Takes over `tokens`. */
static PyObject *encoded(ls_status status, int32_t *tokens, size_t count, const ls_error *err) {
    if (status != LS_OK) return raise_status(status, err);
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)tokens, (Py_ssize_t)(count * sizeof *tokens));
    ls_free(tokens);
    return bytes;
}

static PyObject *encode(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    const char *text;
    Py_ssize_t length;
    int bos, special;
    if (!PyArg_ParseTuple(arguments, "O&s#pp", as_tokenizer, &tokenizer, &text, &length, &bos, &special)) return NULL;
    const uint32_t flags = (bos ? LS_ENCODE_BOS : 0) | (special ? LS_ENCODE_SPECIAL : 0);
    int32_t *tokens = NULL;
    size_t count = 0;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_tokenizer_encode(tokenizer, text, (size_t)length, flags, &tokens, &count, &err));
    return encoded(status, tokens, count, &err);
}

static PyObject *encode_chat(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    ls_chat_request request;
    ls_chat_request_init(&request);
    if (!PyArg_ParseTuple(arguments, "O&szz", as_tokenizer, &tokenizer, &request.messages, &request.tools,
                          &request.variables))
        return NULL;
    if (!ls_tokenizer_has_chat_template(tokenizer))
        return PyErr_Format(PyExc_ValueError, "this model has no chat template; give Model a chat_template, or "
                                              "continue a text with generate");
    int32_t *tokens = NULL;
    size_t count = 0;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, &err));
    return encoded(status, tokens, count, &err);
}

static PyObject *piece(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    int token;
    if (!PyArg_ParseTuple(arguments, "O&i", as_tokenizer, &tokenizer, &token)) return NULL;
    size_t length;
    const char *bytes = ls_tokenizer_piece(tokenizer, token, &length);
    return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)length);
}

/* ---- Running ---- */

static PyObject *reuse(PyObject *module, PyObject *arguments) {
    (void)module;
    context_handle *handle;
    token_list tokens;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_context, &handle, as_tokens, &tokens)) return NULL;
    return PyLong_FromSize_t(ls_context_reuse(handle->context, 0, tokens.ids, tokens.count));
}

static PyObject *feed(PyObject *module, PyObject *arguments) {
    (void)module;
    context_handle *handle;
    token_list tokens;
    int wants_logits;
    if (!PyArg_ParseTuple(arguments, "O&O&p", as_context, &handle, as_tokens, &tokens, &wants_logits)) return NULL;
    ls_feed request;
    ls_feed_init(&request);
    request.tokens = tokens.ids;
    request.count = tokens.count;
    request.logit_rows = wants_logits ? tokens.count : 0;
    const size_t bytes = request.logit_rows * handle->vocabulary * sizeof *request.logits;
    PyObject *logits = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (!logits) return NULL;
    request.logits = (void *)PyBytes_AsString(logits);
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_context_feed(handle->context, &request, 1, &err));
    if (status == LS_OK) return logits;
    Py_DECREF(logits);
    return raise_status(status, &err);
}

typedef struct {
    PyObject *on_text;
    PyThreadState *thread;
} listener;

/* An exception stops the reply, and stays set until generate returns. */
static bool deliver(void *user, const char *text, size_t length) {
    listener *l = user;
    PyEval_RestoreThread(l->thread);
    PyObject *answer = PyObject_CallFunction(l->on_text, "s#", text, (Py_ssize_t)length);
    const bool go_on = answer == Py_True;
    Py_XDECREF(answer);
    l->thread = PyEval_SaveThread();
    return go_on;
}

/* For PyMem_Free; or NULL, with an exception. The tuple keeps the strings alive. */
static const char **borrow_strings(PyObject *tuple) {
    const char **strings = PyMem_Calloc((size_t)PyTuple_Size(tuple) + 1, sizeof *strings);
    if (!strings) PyErr_NoMemory();
    for (Py_ssize_t i = 0; strings && i < PyTuple_Size(tuple); i++) {
        if (PyArg_Parse(PyTuple_GetItem(tuple, i), "s", strings + i)) continue;
        PyMem_Free(strings);
        return NULL;
    }
    return strings;
}

static PyObject *generate(PyObject *module, PyObject *arguments) {
    (void)module;
    context_handle *handle;
    ls_tokenizer *tokenizer;
    token_list prompt;
    PyObject *stop_tuple;
    unsigned long long seed;
    int new_text;
    listener l;
    ls_sampling sampling;
    ls_sampling_init(&sampling);
    ls_generate_options options;
    ls_generate_options_init(&options);
    if (!PyArg_ParseTuple(arguments, "O&O&O&(nO!fIffK)pO", as_context, &handle, as_tokenizer, &tokenizer, as_tokens,
                          &prompt, &options.max_tokens, &PyTuple_Type, &stop_tuple, &sampling.temperature,
                          &sampling.top_k, &sampling.top_p, &sampling.min_p, &seed, &new_text, &l.on_text))
        return NULL;
    const char **stops = borrow_strings(stop_tuple);
    if (!stops) return NULL;
    sampling.seed = seed;
    options.sampling = &sampling;
    options.stops = stops;
    options.stop_count = (size_t)PyTuple_Size(stop_tuple);
    options.on_text = deliver;
    options.user = &l;
    options.flags = new_text ? LS_GENERATE_NEW_TEXT : 0;

    ls_finish finish;
    size_t generated;
    ls_error err;
    l.thread = PyEval_SaveThread();
    const ls_status status =
        ls_generate(handle->context, tokenizer, prompt.ids, prompt.count, &options, &finish, &generated, &err);
    PyEval_RestoreThread(l.thread);
    PyMem_Free(stops);
    if (PyErr_Occurred()) return NULL;
    static const char *const names[] = {[LS_FINISH_END] = "end",
                                        [LS_FINISH_STOP] = "stop",
                                        [LS_FINISH_MAX_TOKENS] = "max_tokens",
                                        [LS_FINISH_CONTEXT] = "context",
                                        [LS_FINISH_CANCELLED] = "cancelled"};
    return status == LS_OK ? Py_BuildValue("sn", names[finish], (Py_ssize_t)generated) : raise_status(status, &err);
}

static PyMethodDef functions[] = {
    {"open_model", open_model, METH_VARARGS, NULL},
    {"open_context", open_context, METH_VARARGS, NULL},
    {"open_tokenizer", open_tokenizer, METH_VARARGS, NULL},
    {"download", download, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"encode_chat", encode_chat, METH_VARARGS, NULL},
    {"piece", piece, METH_VARARGS, NULL},
    {"reuse", reuse, METH_VARARGS, NULL},
    {"feed", feed, METH_VARARGS, NULL},
    {"generate", generate, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__runner(void);

PyMODINIT_FUNC PyInit__runner(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "lockstep._runner", .m_methods = functions};
    return PyModule_Create(&definition);
}
