/* The CUDA back end's host code: backend.c has devices and memory, and executor.c runs plans. */
#ifndef LS_BACKEND_CUDA_RUNTIME_EXECUTOR_H
#define LS_BACKEND_CUDA_RUNTIME_EXECUTOR_H

#include "backend/cuda/runtime/launch.h"
#include "plan/backend.h"

/* Turns what a CUDA call returned into a status. `doing` completes "failed while ...". */
ls_status ls_cuda_check(cudaError_t error, const char *doing, ls_error *err);

bool ls_cuda_supports(const ls_op *op);
ls_status ls_cuda_open(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err);
void ls_cuda_close(ls_executor *executor);
ls_status ls_cuda_map_pages(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                            ls_error *err);
ls_status ls_cuda_copy_page(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err);
ls_status ls_cuda_run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err);
ls_status ls_cuda_submit(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch,
                         ls_error *err);
size_t ls_cuda_scratch_bytes(const ls_op *op, size_t rows);

/* Makes a device current for this thread. `index` counts only the GPUs that are new enough. Whether or not that
 * succeeds, ls_cuda_leave then puts back the caller's own, and passes the status on. */
typedef struct CUctx_st *ls_cuda_caller;
cudaError_t ls_cuda_enter(unsigned index, ls_cuda_caller *caller);
ls_status ls_cuda_leave(ls_cuda_caller caller, ls_status status);

#endif
