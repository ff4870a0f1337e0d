/* From the library's statuses to Python's exceptions. */
#ifndef LS_PYTHON_ERRORS_H
#define LS_PYTHON_ERRORS_H

#include <Python.h>

#include <lockstep/base.h>

/* Sets the exception, and returns NULL. */
PyObject *raise_status(ls_status status, const ls_error *err);

#endif
