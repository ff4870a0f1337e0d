#include "errors.h"

static PyObject *exception_for(ls_status status) {
    switch (status) {
    case LS_ERR_ARGUMENT:
    case LS_ERR_CONTEXT:
    case LS_ERR_FORMAT: return PyExc_ValueError;
    case LS_ERR_MEMORY: return PyExc_MemoryError;
    case LS_ERR_IO: return PyExc_OSError;
    default: return PyExc_RuntimeError;
    }
}

PyObject *raise_status(ls_status status, const ls_error *err) {
    /* A message may quote a path or a name that is not UTF-8. */
    PyObject *message = PyUnicode_DecodeUTF8(err->message, (Py_ssize_t)strlen(err->message), "replace");
    if (message) PyErr_SetObject(exception_for(status), message);
    Py_XDECREF(message);
    return NULL;
}
