/* The CUDA back end's host code: backend.c has devices and memory, and executor.c runs plans. */
#ifndef LS_BACKEND_CUDA_EXECUTOR_H
#define LS_BACKEND_CUDA_EXECUTOR_H

#include "backend/backend.h"
#include "backend/cuda/launch.h"

/* Turns what a CUDA call returned into a status. `doing` completes "failed while ...". */
ls_status ls_cuda_check(cudaError_t error, const char *doing, ls_error *err);

ls_status ls_cuda_open(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err);
void ls_cuda_close(ls_executor *executor);
ls_status ls_cuda_map_page(ls_executor *executor, size_t sequence, size_t page, void *data, ls_error *err);
ls_status ls_cuda_run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err);

/* Makes a device current for this thread. `index` counts only the GPUs that are new enough. */
cudaError_t ls_cuda_use(unsigned index);

#endif
