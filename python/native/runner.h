/* What the files of lockstep._runner share. */
#ifndef LOCKSTEP_PYTHON_RUNNER_H
#define LOCKSTEP_PYTHON_RUNNER_H

#include "binding.h"

#include <lockstep/training.h>

#define MODEL "lockstep.model"

typedef struct {
    const int32_t *ids;
    size_t count;
} token_list;

/* Converters for PyArg_ParseTuple's "O&". A grammar may be None. */
int as_tokenizer(PyObject *capsule, ls_tokenizer **out);
int as_context(PyObject *capsule, ls_context **out);
int as_grammar(PyObject *capsule, const ls_grammar **out);
int as_tokens(PyObject *bytes, token_list *out);

/* An array for PyMem_Free; or NULL, with an exception. The tuple keeps its strings alive. */
void *read_items(PyObject *tuple, size_t size, bool (*convert)(PyObject *, void *));

typedef struct {
    ls_queue queue;
    ls_named_tensor *tensors; /* for PyMem_Free */
    size_t count;
} checkpoint;

/* False, with an exception. */
bool read_checkpoint(PyObject *given, checkpoint *out);

extern PyMethodDef reply_functions[], training_functions[], embedding_functions[];

#endif
