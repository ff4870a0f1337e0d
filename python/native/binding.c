#include "binding.h"

#include <unistd.h>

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

typedef struct {
    void (*close)(void *);
    PyObject *owner;
    pid_t process;
} lifetime;

static void release(PyObject *capsule) {
    lifetime *life = PyCapsule_GetContext(capsule);
    if (life->process == getpid()) life->close(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
    Py_XDECREF(life->owner);
    PyMem_Free(life);
}

PyObject *wrap_handle(void *handle, const char *name, void (*close)(void *), PyObject *owner) {
    lifetime *life = PyMem_Malloc(sizeof *life);
    PyObject *capsule = life ? PyCapsule_New(handle, name, release) : PyErr_NoMemory();
    if (!capsule) {
        PyMem_Free(life);
        close(handle);
        return NULL;
    }
    *life = (lifetime){close, Py_XNewRef(owner), getpid()};
    PyCapsule_SetContext(capsule, life);
    return capsule;
}

PyObject *owner_of(PyObject *capsule) { return ((lifetime *)PyCapsule_GetContext(capsule))->owner; }
