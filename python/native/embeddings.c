/* Embedding and reranking. */
#include "runner.h"

#include <lockstep/embed.h>

#define EMBEDDER "lockstep.embedder"

enum { TURN_BATCHES = 8 }; /* between two looks for a KeyboardInterrupt */

static int as_model(PyObject *capsule, const ls_model **out) {
    return (*out = PyCapsule_GetPointer(capsule, MODEL)) != NULL;
}

static PyObject *describe_embedder(PyObject *module, PyObject *arguments) {
    (void)module;
    const ls_model *model;
    if (!PyArg_ParseTuple(arguments, "O&", as_model, &model)) return NULL;
    const ls_embedder_info *about = ls_model_describe_embedder(model);
    return about ? PyLong_FromSize_t(about->dimensions) : Py_NewRef(Py_None);
}

static void close_embedder(void *embedder) { ls_embedder_close(embedder); }

static PyObject *open_embedder(PyObject *module, PyObject *arguments) {
    (void)module;
    const ls_model *model;
    ls_tokenizer *tokenizer;
    ls_embedder_options options;
    ls_embedder_options_init(&options);
    if (!PyArg_ParseTuple(arguments, "O&O&n", as_model, &model, as_tokenizer, &tokenizer, &options.threads))
        return NULL;
    ls_embedder *embedder;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_embedder_open(model, tokenizer, &options, &embedder, &err));
    return status == LS_OK ? wrap_handle(embedder, EMBEDDER, close_embedder, arguments) : raise_status(status, &err);
}

static bool as_text(PyObject *item, void *out) {
    ls_embed_text *text = out;
    return PyArg_Parse(item, "s#", &text->text, &text->length);
}

/* Returns their results, as bytes. */
static PyObject *run_inputs(ls_embedder *embedder, ls_embed_input *const *inputs, size_t count, size_t dimensions) {
    PyObject *bytes = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * dimensions * sizeof(float)));
    for (size_t first = 0, end = 0; bytes && first < count; first = end) {
        for (size_t tokens = 0, own; end < count && tokens < TURN_BATCHES * ls_embedder_batch(embedder); tokens += own)
            (void)ls_embed_input_tokens(inputs[end++], &own);
        float *results = (float *)PyByteArray_AsString(bytes) + first * dimensions;
        ls_error err;
        ls_status status;
        WITHOUT_GIL(status = ls_embedder_run(embedder, inputs + first, end - first, results, &err));
        if (status != LS_OK) raise_status(status, &err);
        if (status != LS_OK || PyErr_CheckSignals() != 0) Py_CLEAR(bytes);
    }
    return bytes;
}

static PyObject *embed(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *given, *result = NULL;
    const ls_model *model;
    ls_tokenizer *tokenizer;
    size_t threads;
    ls_embed_text query;
    ls_embed_options o;
    ls_embed_options_init(&o);
    if (!PyArg_ParseTuple(arguments, "Oz#O!zznnn", &capsule, &query.text, &query.length, &PyTuple_Type, &given,
                          &o.prompt_name, &o.prompt, &o.dimensions, &o.max_tokens, &o.flags))
        return NULL;
    ls_embedder *embedder = PyCapsule_GetPointer(capsule, EMBEDDER);
    if (!embedder ||
        !PyArg_ParseTuple(owner_of(capsule), "O&O&n", as_model, &model, as_tokenizer, &tokenizer, &threads))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(given);
    ls_embed_text *texts = read_items(given, sizeof *texts, as_text);
    if (!texts) return NULL;
    ls_embed_input **inputs = PyMem_Calloc(count + 1, sizeof(ls_embed_input *));
    ls_error err = {"out of memory; give fewer texts"};
    ls_status status = LS_ERR_MEMORY;
    if (inputs)
        WITHOUT_GIL(status = ls_embed_prepare(model, tokenizer, query.text ? &query : NULL, texts, count, &o, threads,
                                              inputs, &err));
    if (status == LS_OK)
        result = run_inputs(embedder, inputs, count,
                            o.dimensions ? o.dimensions : ls_model_describe_embedder(model)->dimensions);
    for (size_t i = 0; inputs && i < count; i++) ls_free(inputs[i]);
    PyMem_Free(inputs);
    PyMem_Free(texts);
    return status == LS_OK ? result : raise_status(status, &err);
}

PyMethodDef embedding_functions[] = {
    {"describe_embedder", describe_embedder, METH_VARARGS, NULL},
    {"open_embedder", open_embedder, METH_VARARGS, NULL},
    {"embed", embed, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
