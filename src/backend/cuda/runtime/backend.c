#include "backend/cuda/runtime/executor.h"
#include "base/error.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { OLDEST_MAJOR = 8, MIB = 1 << 20 };

ls_status ls_cuda_check(cudaError_t error, const char *doing, ls_error *err) {
    if (error == cudaSuccess) return LS_OK;
    (void)cudaGetLastError(); /* so that the failure is not reported again by an innocent call */
    return ls_fail(err, error == cudaErrorMemoryAllocation ? LS_ERR_MEMORY : LS_ERR_DEVICE,
                   "the GPU failed while %s: %s; check it with nvidia-smi, or use --device cpu", doing,
                   cudaGetErrorString(error));
}

static cudaError_t find_ordinal(unsigned index, int *ordinal) {
    int count = 0, major = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    for (*ordinal = 0; error == cudaSuccess && *ordinal < count; ++*ordinal) {
        error = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, *ordinal);
        if (error == cudaSuccess && major >= OLDEST_MAJOR && index-- == 0) return cudaSuccess;
    }
    return error == cudaSuccess ? cudaErrorInvalidDevice : error;
}

/* The runtime cannot tell a thread that chose the first GPU from one that chose none, and putting that choice back
 * would start up a GPU that nobody uses. The driver can. */
static struct {
    int (*get)(ls_cuda_caller *context);
    int (*set)(ls_cuda_caller context);
} current;

static void find_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    void *get = driver ? dlsym(driver, "cuCtxGetCurrent") : NULL,
         *set = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
    if (!get || !set) return;
    memcpy(&current.get, &get, sizeof get);
    memcpy(&current.set, &set, sizeof set);
}

cudaError_t ls_cuda_enter(unsigned index, ls_cuda_caller *caller) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_driver);
    int ordinal;
    const cudaError_t error = find_ordinal(index, &ordinal);
    if (!current.get || current.get(caller) != 0) *caller = NULL;
    return error == cudaSuccess ? cudaSetDevice(ordinal) : error;
}

ls_status ls_cuda_leave(ls_cuda_caller caller, ls_status status) {
    if (caller) (void)current.set(caller);
    return status;
}

static const char *why_absent(cudaError_t error) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) return "no NVIDIA driver is installed";
    return error == cudaErrorInvalidDevice ? "there is no such GPU of compute capability 8.0 or later"
                                           : cudaGetErrorString(error);
}

static bool describe(unsigned index, ls_device_info *info) {
    int ordinal;
    struct cudaDeviceProp gpu;
    cudaError_t error = find_ordinal(index, &ordinal);
    if (error == cudaSuccess) error = cudaGetDeviceProperties(&gpu, ordinal);
    if (error != cudaSuccess) {
        (void)cudaGetLastError();
        snprintf(info->description, sizeof info->description, "%s", why_absent(error));
        return false;
    }
    snprintf(info->name, sizeof info->name, "cuda:%d", ordinal);
    snprintf(info->description, sizeof info->description, "%.128s, %zu MiB, sm_%d%d", gpu.name,
             gpu.totalGlobalMem / MIB, gpu.major, gpu.minor);
    return true;
}

static void release(unsigned index, ls_memory memory) {
    if (!memory.data) return;
    /* There is nothing to do about a failure here, and the next call that can report one will meet it too. */
    ls_cuda_caller caller;
    if (ls_cuda_enter(index, &caller) == cudaSuccess) (void)cudaFree(memory.data);
    (void)ls_cuda_leave(caller, LS_OK);
}

static ls_status check_room(unsigned index, size_t bytes, const char *what, ls_error *err) {
    ls_cuda_caller caller;
    size_t available = 0, total = 0;
    cudaError_t error = ls_cuda_enter(index, &caller);
    if (error == cudaSuccess) error = cudaMemGetInfo(&available, &total);
    const ls_status status = ls_cuda_check(error, "starting", err);
    return ls_cuda_leave(caller, status == LS_OK && bytes > available ? ls_no_room(what, bytes, available, total, err)
                                                                      : status);
}

/* Allocates on the current device, and fills the memory from `host`, or with zeros. */
static ls_status fill_new(ls_memory *memory, const void *host, ls_error *err) {
    cudaError_t error = cudaMalloc(&memory->data, LS_MAX(memory->bytes, 1));
    size_t available, total;
    if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess) {
        (void)cudaGetLastError();
        return ls_no_room("a buffer", memory->bytes, available, total, err);
    }
    /* Kernels run on streams that do not wait for this one, so the filling has to be over when this returns. */
    cudaStream_t stream = cudaStreamPerThread;
    if (error == cudaSuccess)
        error = host ? cudaMemcpyAsync(memory->data, host, memory->bytes, cudaMemcpyHostToDevice, stream)
                     : cudaMemsetAsync(memory->data, 0, memory->bytes, stream);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    if (error != cudaSuccess) (void)cudaFree(memory->data);
    return ls_cuda_check(error, "allocating memory", err);
}

static ls_status create(unsigned index, size_t bytes, const void *host, ls_memory *out, ls_error *err) {
    *out = (ls_memory){NULL, bytes};
    ls_cuda_caller caller;
    const ls_status status = ls_cuda_check(ls_cuda_enter(index, &caller), "starting", err);
    return ls_cuda_leave(caller, status == LS_OK ? fill_new(out, host, err) : status);
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    return create(index, bytes, NULL, out, err);
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    const ls_status status = create(index, host.bytes, host.data, out, err);
    ls_pages_free(host.data, host.bytes);
    return status;
}

static ls_status copy(unsigned index, void *stream, void *to, const void *from, size_t bytes, ls_direction direction,
                      ls_error *err) {
    (void)direction; /* the runtime can tell */
    ls_cuda_caller caller;
    cudaError_t error = ls_cuda_enter(index, &caller);
    if (error == cudaSuccess) error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
    return ls_cuda_leave(caller, ls_cuda_check(error, "copying", err));
}

static ls_status wait_for(unsigned index, void *stream, ls_error *err) {
    ls_cuda_caller caller;
    cudaError_t error = ls_cuda_enter(index, &caller);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    return ls_cuda_leave(caller, ls_cuda_check(error, "running kernels", err));
}

const ls_backend ls_backend_cuda = {
    .name = "cuda",
    .batch = 2048,
    .runs_ahead = true,
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .check_room = check_room,
    .adopt = adopt,
    .copy = copy,
    .wait = wait_for,
    .supports = ls_cuda_supports,
    .pack = ls_pack_unchanged,
    .chunk_bytes = ls_cuda_chunk_bytes,
    .open = ls_cuda_open,
    .close = ls_cuda_close,
    .map_pages = ls_cuda_map_pages,
    .copy_page = ls_cuda_copy_page,
    .run = ls_cuda_run,
    .submit = ls_cuda_submit,
    .scratch_bytes = ls_cuda_scratch_bytes,
};
