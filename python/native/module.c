/* lockstep._native: from arrays, through their DLPack capsules, to the kernels' views. _native.pyi describes it.
 * A capsule is only read, never consumed, so its own destructor releases the tensor. */
#include "binding.h"
#include "dlpack.h"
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

/* One call: the kernel's request, and what has to live until it has been queued. */
typedef struct {
    request request;
    ls_view views[MAX_VIEWS];
    PyObject *capsules[MAX_VIEWS], *scratch;
} call;

static bool read_operands(call *c, PyObject *operands, PyObject *export, size_t c4_columns) {
    if (PyTuple_Size(operands) > MAX_VIEWS) return refuse(PyExc_TypeError, "too many operands");
    for (Py_ssize_t i = 0; i < PyTuple_Size(operands); i++) {
        PyObject *operand = PyTuple_GetItem(operands, i);
        if (operand == Py_None) continue;
        c->capsules[i] = PyObject_CallFunctionObjArgs(export, operand, NULL);
        if (!c->capsules[i] || !read_view(c->views + i, c->capsules[i], c4_columns)) return false;
        c->request.views[i] = c->views + i;
    }
    return c->request.views[0] || refuse(PyExc_TypeError, "the first operand is missing");
}

static bool read_numbers(request *r, PyObject *numbers, PyObject *framework) {
    if (PyTuple_Size(numbers) > MAX_NUMBERS) return refuse(PyExc_TypeError, "too many numbers");
    for (Py_ssize_t i = 0; i < PyTuple_Size(numbers); i++) {
        PyObject *number = PyTuple_GetItem(numbers, i);
        if (PyBytes_Check(number)) {
            r->arrays[i] = PyBytes_AsString(number);
            r->wholes[i] = (uint64_t)PyBytes_Size(number);
            continue;
        }
        if (PyLong_Check(number)) {
            r->wholes[i] = PyLong_AsUnsignedLongLongMask(number);
        } else if (!PyFloat_Check(number)) {
            PyObject *checked = PyObject_CallMethod(framework, "check_scalar", "(O)", number);
            if (!checked) return false;
            Py_DECREF(checked);
        }
        r->reals[i] = PyFloat_AsDouble(number);
        r->floats[i] = nearest_float(r->reals[i]);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

static bool take_scratch(call *c, const kernel *k, PyObject *framework) {
    const size_t bytes = k->scratch_bytes ? k->scratch_bytes(&c->request) : 0;
    if (!bytes) return true;
    c->scratch = PyObject_CallMethod(framework, "scratch", "K", (unsigned long long)bytes);
    ls_view scratch;
    if (!c->scratch || !read_view(&scratch, c->scratch, 0)) return false;
    c->request.queue.scratch = scratch.buffer;
    c->request.queue.scratch_bytes = scratch.columns;
    return true;
}

static PyObject *submit(call *c, const kernel *k, PyObject *framework) {
    if (!take_scratch(c, k, framework)) return NULL;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = k->run(&c->request, &err));
    return status == LS_OK ? Py_NewRef(Py_None) : raise_status(status, &err);
}

static PyObject *run(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    PyObject *device, *framework, *export, *operands, *numbers, *weights, *result = NULL;
    unsigned long long stream, c4_columns;
    if (!PyArg_ParseTuple(arguments, "sOKOOO!O!OK", &name, &device, &stream, &framework, &export, &PyTuple_Type,
                          &operands, &PyTuple_Type, &numbers, &weights, &c4_columns))
        return NULL;
    const kernel *k = find_kernel(name);
    if (!k) return PyErr_Format(PyExc_ValueError, "there is no kernel '%s'", name);
    call c = {.request.queue.device = PyCapsule_GetPointer(device, DEVICE)};
    memcpy(&c.request.queue.stream, &stream, sizeof c.request.queue.stream);
    if (weights != Py_None) c.request.weights = PyCapsule_GetPointer(weights, WEIGHTS);
    if (!PyErr_Occurred() && read_numbers(&c.request, numbers, framework) &&
        read_operands(&c, operands, export, c4_columns))
        result = c.views[0].rows && c.views[0].columns ? submit(&c, k, framework) : Py_NewRef(Py_None);
    for (size_t i = 0; i < MAX_VIEWS; i++) Py_XDECREF(c.capsules[i]);
    Py_XDECREF(c.scratch);
    return result;
}

/* ---- Handles ---- */

static void close_device(void *device) { ls_device_close(device); }
static void close_weights(void *weights) { ls_weights_close(weights); }

static PyObject *open_device(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    Py_ssize_t threads;
    if (!PyArg_ParseTuple(arguments, "sn", &name, &threads)) return NULL;
    ls_device *device;
    ls_error err;
    const ls_status status = ls_device_open(name, (size_t)threads, &device, &err);
    return status == LS_OK ? wrap_handle(device, DEVICE, close_device, NULL) : raise_status(status, &err);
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
    Py_ssize_t rows, columns, use;
    ls_weights_source source;
    ls_weights_source_init(&source);
    ls_view bytes;
    if (!PyArg_ParseTuple(arguments, "OsnnOO!n", &device, &source.format, &rows, &columns, &data, &PyList_Type, &scales,
                          &use))
        return NULL;
    ls_device *own = PyCapsule_GetPointer(device, DEVICE);
    float *floats = own && read_view(&bytes, data, 0) ? read_floats(scales) : NULL;
    if (!floats) return NULL;
    source.rows = (size_t)rows;
    source.columns = (size_t)columns;
    source.data = bytes.columns ? (char *)bytes.buffer.memory + bytes.buffer.offset : NULL;
    source.bytes = bytes.columns;
    source.use = (uint64_t)use;
    source.scales = floats;
    source.scale_count = (size_t)PyList_Size(scales);

    ls_weights *weights;
    ls_error err;
    ls_status status;
    WITHOUT_GIL(status = ls_weights_open(own, &source, &weights, &err));
    PyMem_Free(floats);
    return status == LS_OK ? wrap_handle(weights, WEIGHTS, close_weights, device) : raise_status(status, &err);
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
