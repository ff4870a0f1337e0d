/* What both modules share: exceptions for the library's statuses, and capsules for its handles. */
#ifndef LOCKSTEP_PYTHON_BINDING_H
#define LOCKSTEP_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <lockstep/base.h>

#define WITHOUT_GIL(statement)                                                                                         \
    do {                                                                                                               \
        PyThreadState *thread = PyEval_SaveThread();                                                                   \
        statement;                                                                                                     \
        PyEval_RestoreThread(thread);                                                                                  \
    } while (0)

/* Sets the exception, and returns NULL. */
PyObject *raise_status(ls_status status, const ls_error *err);

/* Takes over `handle`, even on failure. The capsule keeps `owner`, which may be NULL, alive until it has closed the
 * handle. A forked child never closes it: that would wait for threads, or call a driver, that only the parent has. */
PyObject *wrap_handle(void *handle, const char *name, void (*close)(void *), PyObject *owner);
PyObject *owner_of(PyObject *capsule);

#endif
