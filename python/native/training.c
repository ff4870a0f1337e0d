/* Weights from a trainer's memory, and logits into it. Addresses cross as integers, which the package vouches for. */
#include "runner.h"

#define DEVICE "lockstep.runner_device"

static void close_device(void *device) { ls_device_close(device); }

static PyObject *open_device(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name)) return NULL;
    ls_device *device;
    ls_error err;
    const ls_status status = ls_device_open(name, 1, &device, &err);
    return status == LS_OK ? wrap_handle(device, DEVICE, close_device, NULL) : raise_status(status, &err);
}

static int as_address(PyObject *number, void **out) {
    *out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static int as_queue(PyObject *pair, ls_queue *out) {
    PyObject *device;
    *out = (ls_queue){0};
    return PyArg_Parse(pair, "(OO&)", &device, as_address, &out->stream) &&
           (out->device = PyCapsule_GetPointer(device, DEVICE));
}

static bool as_tensor(PyObject *item, void *out) {
    ls_named_tensor *t = out;
    ls_view *v = &t->values;
    if (!PyArg_ParseTuple(item, "sO&inn", &t->name, as_address, &v->buffer.memory, &v->type, &v->rows, &v->columns))
        return false;
    v->stride = v->columns;
    return true;
}

bool read_checkpoint(PyObject *given, checkpoint *out) {
    PyObject *tensors;
    if (!PyArg_Parse(given, "(O&O!)", as_queue, &out->queue, &PyTuple_Type, &tensors)) return false;
    out->count = (size_t)PyTuple_Size(tensors);
    return (out->tensors = read_items(tensors, sizeof *out->tensors, as_tensor));
}

static PyObject *update(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *given;
    if (!PyArg_ParseTuple(arguments, "OO", &capsule, &given)) return NULL;
    ls_model *model = PyCapsule_GetPointer(capsule, MODEL);
    checkpoint c;
    if (!model || !read_checkpoint(given, &c)) return NULL;
    bool fits;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_model_update(model, &c.queue, c.tensors, c.count, &fits, &err));
    PyMem_Free(c.tensors);
    return status == LS_OK ? PyBool_FromLong(fits) : raise_status(status, &err);
}

static bool as_feed(PyObject *item, void *out) {
    ls_feed *feed = out;
    token_list tokens;
    ls_feed_init(feed);
    if (!PyArg_ParseTuple(item, "nO&nO&", &feed->sequence, as_tokens, &tokens, &feed->logit_rows, as_address,
                          &feed->logits))
        return false;
    feed->tokens = tokens.ids;
    feed->count = tokens.count;
    return true;
}

static PyObject *feed_to_device(PyObject *module, PyObject *arguments) {
    (void)module;
    ls_context *context;
    ls_queue queue;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "O&O&O!", as_context, &context, as_queue, &queue, &PyTuple_Type, &given))
        return NULL;
    ls_feed *feeds = read_items(given, sizeof *feeds, as_feed);
    if (!feeds) return NULL;
    const size_t count = (size_t)PyTuple_Size(given);
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_context_feed_to_device(context, &queue, feeds, count, &err));
    PyMem_Free(feeds);
    return status == LS_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

PyMethodDef training_functions[] = {
    {"open_device", open_device, METH_VARARGS, NULL},
    {"update", update, METH_VARARGS, NULL},
    {"feed_to_device", feed_to_device, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
