#include "backend/cuda/executor.h"
#include "base/error.h"
#include "base/memory.h"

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

cudaError_t ls_cuda_use(unsigned index) {
    int ordinal;
    const cudaError_t error = find_ordinal(index, &ordinal);
    return error == cudaSuccess ? cudaSetDevice(ordinal) : error;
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
    snprintf(info->name, sizeof info->name, "cuda:%u", index);
    snprintf(info->description, sizeof info->description, "%.128s, %zu MiB, sm_%d%d", gpu.name,
             gpu.totalGlobalMem / MIB, gpu.major, gpu.minor);
    return true;
}

static void release(unsigned index, ls_memory memory) {
    /* There is nothing to do about a failure here, and the next call that can report one will meet it too. */
    if (memory.data && ls_cuda_use(index) == cudaSuccess) (void)cudaFree(memory.data);
}

/* Fills the new memory from `host`, or with zeros. */
static ls_status create(unsigned index, size_t bytes, const void *host, ls_memory *out, ls_error *err) {
    *out = (ls_memory){NULL, bytes};
    LS_TRY(ls_cuda_check(ls_cuda_use(index), "starting", err));
    cudaError_t error = cudaMalloc(&out->data, LS_MAX(bytes, 1));
    size_t available, total;
    if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&available, &total) == cudaSuccess) {
        (void)cudaGetLastError();
        return ls_fail(
            err, LS_ERR_MEMORY,
            "cuda:%u is out of memory: %zu MiB more are needed and %zu of %zu are free; use a smaller model, "
            "batch or context, or --device cpu",
            index, LS_CEIL_DIV(bytes, MIB), available / MIB, total / MIB);
    }
    /* Executors run on streams that do not wait for this one, so the filling has to be over when this returns. */
    cudaStream_t stream = cudaStreamPerThread;
    if (error == cudaSuccess)
        error = host ? cudaMemcpyAsync(out->data, host, bytes, cudaMemcpyHostToDevice, stream)
                     : cudaMemsetAsync(out->data, 0, bytes, stream);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    if (error != cudaSuccess) release(index, *out);
    return ls_cuda_check(error, "allocating memory", err);
}

static ls_status allocate(unsigned index, size_t bytes, ls_memory *out, ls_error *err) {
    return create(index, bytes, NULL, out, err);
}

static ls_status adopt(unsigned index, ls_memory host, ls_memory *out, ls_error *err) {
    const ls_status status = create(index, host.bytes, host.data, out, err);
    ls_pages_free(host.data, host.bytes);
    return status;
}

static ls_status read_memory(unsigned index, void *host, const void *data, size_t bytes, ls_error *err) {
    cudaError_t error = ls_cuda_use(index);
    if (error == cudaSuccess) error = cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, cudaStreamPerThread);
    if (error == cudaSuccess) error = cudaStreamSynchronize(cudaStreamPerThread);
    return ls_cuda_check(error, "returning results", err);
}

const ls_backend ls_backend_cuda = {
    .name = "cuda",
    .describe = describe,
    .allocate = allocate,
    .release = release,
    .adopt = adopt,
    .read = read_memory,
    .chunk_bytes = ls_cuda_chunk_bytes,
    .open = ls_cuda_open,
    .close = ls_cuda_close,
    .map_page = ls_cuda_map_page,
    .run = ls_cuda_run,
};
