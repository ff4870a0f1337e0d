/* lockstep._runner: models, tokenizers and contexts. _runner.pyi describes it.
 *
 * Token ids cross as bytes that hold int32 values. Every call that can take long releases the GIL, so it is for the
 * package to keep a context to one thread at a time. */
#include "runner.h"

#ifdef LS_PYTHON_HAS_HUB
#include "hub/hub.h"
#endif

#define TOKENIZER "lockstep.tokenizer"
#define CONTEXT "lockstep.context"
#define GRAMMAR "lockstep.grammar"

/* ---- Handles ---- */

int as_tokenizer(PyObject *capsule, ls_tokenizer **out) {
    *out = PyCapsule_GetPointer(capsule, TOKENIZER);
    return *out != NULL;
}

int as_context(PyObject *capsule, ls_context **out) {
    *out = PyCapsule_GetPointer(capsule, CONTEXT);
    return *out != NULL;
}

int as_grammar(PyObject *capsule, const ls_grammar **out) {
    *out = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, GRAMMAR);
    return *out || capsule == Py_None;
}

int as_tokens(PyObject *bytes, token_list *out) {
    out->ids = (const void *)PyBytes_AsString(bytes);
    out->count = out->ids ? (size_t)PyBytes_Size(bytes) / sizeof *out->ids : 0;
    return out->ids != NULL;
}

void *read_items(PyObject *tuple, size_t size, bool (*convert)(PyObject *, void *)) {
    char *items = PyMem_Calloc((size_t)PyTuple_Size(tuple) + 1, size);
    if (!items) PyErr_NoMemory();
    for (Py_ssize_t i = 0; items && i < PyTuple_Size(tuple); i++) {
        if (convert(PyTuple_GetItem(tuple, i), items + (size_t)i * size)) continue;
        PyMem_Free(items);
        return NULL;
    }
    return items;
}

static void close_context(void *context) { ls_context_close(context); }
static void close_grammar(void *grammar) { ls_grammar_close(grammar); }
static void close_model(void *model) { ls_model_close(model); }
static void close_tokenizer(void *tokenizer) { ls_tokenizer_close(tokenizer); }

static PyObject *open_model(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path;
    ls_model_options options;
    ls_model_options_init(&options);
    PyObject *given = NULL;
    checkpoint c = {0};
    if (!PyArg_ParseTuple(arguments, "yzznnn|O", &path, &options.device, &options.quant, &options.threads,
                          &options.gpu_memory, &options.context_length, &given) ||
        (given && !read_checkpoint(given, &c)))
        return NULL;
    ls_model *model;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = given ? ls_model_open_tensors(path, &c.queue, c.tensors, c.count, &options, &model, &err)
                               : ls_model_open(path, &options, &model, &err));
    PyMem_Free(c.tensors);
    if (status != LS_OK) return raise_status(status, &err);
    const ls_model_info *about = ls_model_describe(model);
    PyObject *capsule = wrap_handle(model, MODEL, close_model, NULL);
    return capsule
               ? Py_BuildValue("NszII", capsule, about->device, about->split, about->vocabulary, about->context_length)
               : NULL;
}

static PyObject *open_context(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner;
    ls_context_options options;
    ls_context_options_init(&options);
    if (!PyArg_ParseTuple(arguments, "Onnnn", &owner, &options.context_length, &options.batch, &options.threads,
                          &options.sequences))
        return NULL;
    const ls_model *model = PyCapsule_GetPointer(owner, MODEL);
    if (!model) return NULL;
    ls_context *context;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_context_open(model, &options, &context, &err));
    return status == LS_OK ? wrap_handle(context, CONTEXT, close_context, owner) : raise_status(status, &err);
}

static PyObject *open_tokenizer(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path, *template, *date;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "yz#z", &path, &template, &length, &date)) return NULL;
    ls_tokenizer *tokenizer;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_tokenizer_open(path, &tokenizer, &err));
    if (status == LS_OK && template) status = ls_tokenizer_set_chat_template(tokenizer, template, (size_t)length, &err);
    if (status == LS_OK && date) status = ls_tokenizer_set_date(tokenizer, date, &err);
    if (status == LS_OK) return wrap_handle(tokenizer, TOKENIZER, close_tokenizer, NULL);
    ls_tokenizer_close(tokenizer);
    return raise_status(status, &err);
}

/* A schema that cannot be enforced is a bad argument, as a malformed one is. */
static PyObject *opened_grammar(ls_status status, ls_grammar *grammar, PyObject *owner, const ls_error *err) {
    if (status != LS_OK) return raise_status(status == LS_ERR_UNSUPPORTED ? LS_ERR_ARGUMENT : status, err);
    return grammar ? wrap_handle(grammar, GRAMMAR, close_grammar, owner) : Py_NewRef(Py_None);
}

static PyObject *open_grammar(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    int kind;
    const char *source;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(arguments, "O&is#", as_tokenizer, &tokenizer, &kind, &source, &length)) return NULL;
    ls_grammar *grammar;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_grammar_open(tokenizer, (ls_grammar_kind)kind, source, (size_t)length, &grammar, &err));
    return opened_grammar(status, grammar, PyTuple_GetItem(arguments, 0), &err);
}

static PyObject *open_tool_grammar(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    int kind;
    Py_ssize_t length;
    ls_tool_use use;
    ls_tool_use_init(&use);
    if (!PyArg_ParseTuple(arguments, "O&szIiz#", as_tokenizer, &tokenizer, &use.tools, &use.names, &use.flags, &kind,
                          &use.answer, &length))
        return NULL;
    use.answer_kind = (ls_grammar_kind)kind;
    use.answer_length = (size_t)length;
    if (use.answer) use.flags |= LS_TOOLS_ANSWER;
    ls_grammar *grammar;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_grammar_open_tools(tokenizer, &use, &grammar, &err));
    return opened_grammar(status, grammar, PyTuple_GetItem(arguments, 0), &err);
}

static PyObject *is_hub_name(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "y", &name)) return NULL;
#ifdef LS_PYTHON_HAS_HUB
    return PyBool_FromLong(hub_is_name(name));
#else
    Py_RETURN_FALSE;
#endif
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
    return PyErr_Format(
        PyExc_RuntimeError,
        "cannot download %s, as lockstep was built without libcurl or Nettle; give a local path, or install "
        "libcurl4-openssl-dev and nettle-dev, and then lockstep again",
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
    size_t limit;
    if (!PyArg_ParseTuple(arguments, "O&s#ppn", as_tokenizer, &tokenizer, &text, &length, &bos, &special, &limit))
        return NULL;
    const uint32_t flags = (bos ? LS_ENCODE_BOS : 0) | (special ? LS_ENCODE_SPECIAL : 0);
    int32_t *tokens = NULL;
    size_t count = 0;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status =
                    ls_tokenizer_encode_within(tokenizer, text, (size_t)length, flags, limit, &tokens, &count, &err));
    return encoded(status, tokens, count, &err);
}

static PyObject *encode_chat(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_tokenizer *tokenizer;
    ls_chat_request request;
    ls_chat_request_init(&request);
    bool continues = false;
    request.continues = &continues;
    unsigned flags;
    int cue, needs_calls;
    if (!PyArg_ParseTuple(arguments, "O&szznIpp", as_tokenizer, &tokenizer, &request.messages, &request.tools,
                          &request.variables, &request.limit, &flags, &cue, &needs_calls))
        return NULL;
    if (!ls_tokenizer_has_chat_template(tokenizer))
        return PyErr_Format(PyExc_ValueError, "this model has no chat template; give Model a chat_template, or "
                                              "continue a text with generate");
    int32_t *tokens = NULL;
    size_t count = 0;
    ls_error err;
    uint32_t abilities = LS_CHAT_TOOLS;
    ls_status status = needs_calls ? ls_tokenizer_chat_abilities(tokenizer, &abilities, &err) : LS_OK;
    request.cue = cue;
    request.flags = flags | (abilities & LS_CHAT_TOOLS ? 0 : LS_CHAT_PLAIN_TOOLS);
    if (status == LS_OK) WITHOUT_GIL(status = ls_tokenizer_encode_request(tokenizer, &request, &tokens, &count, &err));
    PyObject *ids = encoded(status, tokens, count, &err);
    return ids ? Py_BuildValue("Ni", ids, continues ? LS_GENERATE_TAGS : LS_GENERATE_NEW_TEXT) : NULL;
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
    ls_context *context;
    token_list tokens;
    size_t sequence = 0;
    if (!PyArg_ParseTuple(arguments, "O&O&|n", as_context, &context, as_tokens, &tokens, &sequence)) return NULL;
    return PyLong_FromSize_t(ls_context_reuse(context, sequence, tokens.ids, tokens.count));
}

static PyObject *feed(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_context *context;
    token_list tokens;
    int wants_logits;
    if (!PyArg_ParseTuple(arguments, "O&O&p", as_context, &context, as_tokens, &tokens, &wants_logits)) return NULL;
    ls_feed request;
    ls_feed_init(&request);
    request.tokens = tokens.ids;
    request.count = tokens.count;
    request.logit_rows = wants_logits ? tokens.count : 0;
    const ls_model *model = PyCapsule_GetPointer(owner_of(PyTuple_GetItem(arguments, 0)), MODEL);
    const size_t bytes = request.logit_rows * ls_model_describe(model)->vocabulary * sizeof *request.logits;
    PyObject *logits = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (!logits) return NULL;
    request.logits = (void *)PyBytes_AsString(logits);
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_context_feed(context, &request, 1, &err));
    if (status == LS_OK) return logits;
    Py_DECREF(logits);
    return raise_status(status, &err);
}

static PyMethodDef functions[] = {
    {"open_model", open_model, METH_VARARGS, NULL},
    {"open_context", open_context, METH_VARARGS, NULL},
    {"open_tokenizer", open_tokenizer, METH_VARARGS, NULL},
    {"open_grammar", open_grammar, METH_VARARGS, NULL},
    {"open_tool_grammar", open_tool_grammar, METH_VARARGS, NULL},
    {"is_hub_name", is_hub_name, METH_VARARGS, NULL},
    {"download", download, METH_VARARGS, NULL},
    {"encode", encode, METH_VARARGS, NULL},
    {"encode_chat", encode_chat, METH_VARARGS, NULL},
    {"piece", piece, METH_VARARGS, NULL},
    {"reuse", reuse, METH_VARARGS, NULL},
    {"feed", feed, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__runner(void);

PyMODINIT_FUNC PyInit__runner(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "lockstep._runner", .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    PyMethodDef *const others[] = {reply_functions, training_functions, embedding_functions};
    for (size_t i = 0; module && i < sizeof others / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, others[i]) != 0) Py_CLEAR(module);
    return module;
}
