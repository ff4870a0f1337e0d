/* lockstep._native: from DLPack capsules to views, and from statuses to exceptions. _native.pyi describes it.
 *
 * A capsule is only borrowed: the caller keeps it for the length of the call, and its own destructor then releases the
 * tensor. */
#include <Python.h>

#include "dlpack.h"
#include "errors.h"
#include "requests.h"

#include <fenv.h>

#define DEVICE "lockstep.device"
#define WEIGHTS "lockstep.weights"

static bool refuse(PyObject *kind, const char *message) {
    PyErr_SetString(kind, message);
    return false;
}

/* ---- Operands ---- */

/* Whatever rounding mode the caller has set. */
static float nearest_float(double x) {
    const int mode = fegetround();
    if (mode == FE_TONEAREST) return (float)x;
    fesetround(FE_TONEAREST);
    const volatile double wide = x; /* volatile keeps the conversion between the two calls */
    const volatile float narrow = (float)wide;
    fesetround(mode);
    return narrow;
}

static const dl_tensor *tensor_of(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return PyCapsule_GetPointer(capsule, "dltensor");
    const dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    return versioned->major == DL_MAJOR ||
                   refuse(PyExc_BufferError, "this version of DLPack is too new; upgrade lockstep")
               ? &versioned->tensor
               : NULL;
}

static bool read_type(const dl_tensor *t, ls_type *type) {
    static const uint8_t known[][2] = {
        [LS_F32] = {DL_FLOAT, 32}, [LS_F16] = {DL_FLOAT, 16}, [LS_BF16] = {DL_BFLOAT, 16},
        [LS_I8] = {DL_INT, 8},     [LS_I32] = {DL_INT, 32},   [LS_I64] = {DL_INT, 64}};
    for (*type = LS_F32; *type <= LS_I64; ++*type)
        if (t->type_code == known[*type][0] && t->type_bits == known[*type][1] && t->type_lanes == 1) return true;
    PyErr_Format(PyExc_TypeError,
                 "an operand's dtype, of %u-bit %s, is not supported; use float32, float16 or bfloat16, or for ids "
                 "int32 or int64",
                 t->type_bits, t->type_code == DL_FLOAT ? "floats" : "elements");
    return false;
}

/* The package has made sure that the leading axes step evenly. With `c4_columns`, three axes are [quads, rows, 4]. */
static bool read_view(ls_view *view, PyObject *capsule, size_t c4_columns) {
    const dl_tensor *t = tensor_of(capsule);
    ls_type type;
    if (!t || !read_type(t, &type)) return false;
    const size_t columns = t->rank ? (size_t)t->shape[t->rank - 1] : 1;
    *view = (ls_view){{t->data, t->byte_offset}, 1, columns, columns, type, LS_ROW_MAJOR};
    if (c4_columns && t->rank == 3) {
        *view = (ls_view){view->buffer, (size_t)t->shape[1], c4_columns, 0, type, LS_C4};
        return true;
    }
    for (int32_t axis = 0; axis + 1 < t->rank; axis++) {
        view->rows *= (size_t)t->shape[axis];
        if (t->strides && t->shape[axis] > 1) view->stride = (size_t)t->strides[axis];
    }
    return true;
}

static bool read_operands(request *r, ls_view *views, PyObject *capsules, PyObject *numbers, size_t c4_columns) {
    if (PyTuple_Size(capsules) > MAX_VIEWS || PyTuple_Size(numbers) > MAX_NUMBERS)
        return refuse(PyExc_TypeError, "too many operands");
    for (Py_ssize_t i = 0; i < PyTuple_Size(capsules); i++) {
        PyObject *capsule = PyTuple_GetItem(capsules, i);
        if (capsule != Py_None && !read_view(views + i, capsule, c4_columns)) return false;
        r->views[i] = capsule == Py_None ? NULL : views + i;
    }
    for (Py_ssize_t i = 0; i < PyTuple_Size(numbers); i++) {
        PyObject *number = PyTuple_GetItem(numbers, i);
        r->reals[i] = PyFloat_AsDouble(number);
        r->floats[i] = nearest_float(r->reals[i]);
        if (PyLong_Check(number)) r->wholes[i] = PyLong_AsUnsignedLongLongMask(number);
        if (PyErr_Occurred()) return false;
    }
    return r->views[0] || refuse(PyExc_TypeError, "the first operand is missing");
}

/* Calls `allocate` for an array of bytes, whose capsule has to be kept while the kernel is queued. */
static PyObject *take_scratch(request *r, size_t bytes, PyObject *allocate) {
    PyObject *capsule = PyObject_CallFunction(allocate, "K", (unsigned long long)bytes);
    ls_view scratch;
    if (capsule && read_view(&scratch, capsule, 0)) {
        r->queue.scratch = scratch.buffer;
        r->queue.scratch_bytes = scratch.columns;
        return capsule;
    }
    Py_XDECREF(capsule);
    return NULL;
}

static PyObject *run(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    PyObject *device, *capsules, *numbers, *allocate, *weights, *scratch = NULL;
    unsigned long long stream, c4_columns;
    if (!PyArg_ParseTuple(arguments, "sOKO!O!OOK", &name, &device, &stream, &PyTuple_Type, &capsules, &PyTuple_Type,
                          &numbers, &allocate, &weights, &c4_columns))
        return NULL;
    const kernel *k = find_kernel(name);
    if (!k) return PyErr_Format(PyExc_ValueError, "there is no kernel '%s'", name);
    request r = {.queue.device = PyCapsule_GetPointer(device, DEVICE)};
    memcpy(&r.queue.stream, &stream, sizeof r.queue.stream);
    if (weights != Py_None) r.weights = PyCapsule_GetPointer(weights, WEIGHTS);
    ls_view views[MAX_VIEWS];
    if (PyErr_Occurred() || !read_operands(&r, views, capsules, numbers, c4_columns)) return NULL;
    const size_t bytes = k->scratch_bytes ? k->scratch_bytes(&r) : 0;
    if (bytes) scratch = take_scratch(&r, bytes, allocate);
    if (bytes && !scratch) return NULL;

    ls_error err;
    PyThreadState *thread = PyEval_SaveThread();
    const ls_status status = k->run(&r, &err);
    PyEval_RestoreThread(thread);
    Py_XDECREF(scratch);
    return status == LS_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

/* ---- Handles ---- */

static void close_device(PyObject *capsule) { ls_device_close(PyCapsule_GetPointer(capsule, DEVICE)); }
static void close_weights(PyObject *capsule) { ls_weights_close(PyCapsule_GetPointer(capsule, WEIGHTS)); }

static PyObject *open_device(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    Py_ssize_t threads;
    if (!PyArg_ParseTuple(arguments, "sn", &name, &threads)) return NULL;
    ls_device *device;
    ls_error err;
    const ls_status status = ls_device_open(name, (size_t)threads, &device, &err);
    if (status != LS_OK) return raise_status(status, &err);
    PyObject *capsule = PyCapsule_New(device, DEVICE, close_device);
    if (!capsule) ls_device_close(device);
    return capsule;
}

static PyObject *disown_device(PyObject *module, PyObject *capsule) {
    (void)module;
    return PyCapsule_SetDestructor(capsule, NULL) == 0 ? Py_NewRef(Py_None) : NULL;
}

/* For PyMem_Free; or NULL, with an exception. */
static float *read_floats(PyObject *list) {
    float *floats = PyMem_Calloc((size_t)PyList_Size(list) + 1, sizeof *floats);
    if (!floats) PyErr_NoMemory();
    for (Py_ssize_t i = 0; floats && i < PyList_Size(list); i++)
        floats[i] = nearest_float(PyFloat_AsDouble(PyList_GetItem(list, i)));
    if (!PyErr_Occurred()) return floats;
    PyMem_Free(floats);
    return NULL;
}

static PyObject *open_weights(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *device, *data, *scales;
    Py_ssize_t rows, columns;
    ls_weights_source source;
    ls_weights_source_init(&source);
    ls_view bytes;
    if (!PyArg_ParseTuple(arguments, "OsnnOO!", &device, &source.format, &rows, &columns, &data, &PyList_Type, &scales))
        return NULL;
    ls_device *own = PyCapsule_GetPointer(device, DEVICE);
    float *floats = own && read_view(&bytes, data, 0) ? read_floats(scales) : NULL;
    if (!floats) return NULL;
    source.rows = (size_t)rows;
    source.columns = (size_t)columns;
    source.data = bytes.columns ? (char *)bytes.buffer.memory + bytes.buffer.offset : NULL;
    source.bytes = bytes.columns;
    source.scales = floats;
    source.scale_count = (size_t)PyList_Size(scales);

    ls_weights *weights;
    ls_error err;
    PyThreadState *thread = PyEval_SaveThread();
    const ls_status status = ls_weights_open(own, &source, &weights, &err);
    PyEval_RestoreThread(thread);
    PyMem_Free(floats);
    if (status != LS_OK) return raise_status(status, &err);
    PyObject *capsule = PyCapsule_New(weights, WEIGHTS, close_weights);
    if (!capsule) ls_weights_close(weights);
    return capsule;
}

/* ---- Questions ---- */

static PyObject *kv_cache_bytes(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *device;
    Py_ssize_t sizes[4];
    if (!PyArg_ParseTuple(arguments, "Onnnn", &device, sizes, sizes + 1, sizes + 2, sizes + 3)) return NULL;
    const ls_device *own = PyCapsule_GetPointer(device, DEVICE);
    const ls_kv_cache cache = {.capacity = (size_t)sizes[0], (size_t)sizes[1], (size_t)sizes[2], (size_t)sizes[3]};
    return own ? PyLong_FromSize_t(ls_kv_cache_bytes(own, &cache)) : NULL;
}

static PyObject *device_names(PyObject *module, PyObject *unused) {
    (void)module;
    (void)unused;
    const size_t count = ls_device_list(NULL, 0);
    ls_device_info *devices = PyMem_Calloc(count, sizeof *devices);
    PyObject *names = devices ? PyList_New(0) : PyErr_NoMemory();
    if (devices) ls_device_list(devices, count);
    for (size_t i = 0; devices && names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(devices[i].name);
        if (!name || PyList_Append(names, name) != 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    PyMem_Free(devices);
    return names;
}

static PyMethodDef functions[] = {
    {"run", run, METH_VARARGS, NULL},
    {"open_device", open_device, METH_VARARGS, NULL},
    {"disown_device", disown_device, METH_O, NULL},
    {"open_weights", open_weights, METH_VARARGS, NULL},
    {"kv_cache_bytes", kv_cache_bytes, METH_VARARGS, NULL},
    {"device_names", device_names, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "lockstep._native", .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "version", ls_version()) != 0 ||
                   PyModule_AddIntConstant(module, "numerics_version", ls_numerics_version()) != 0 ||
                   PyModule_AddIntConstant(module, "default_threads", ls_default_threads()) != 0))
        Py_CLEAR(module);
    return module;
}
