/* The entries of the back end's table that run operations. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_EXECUTOR_H
#define LS_BACKEND_VULKAN_RUNTIME_EXECUTOR_H

#include "backend/vulkan/runtime/record.h"

ls_status ls_vk_open(unsigned index, const ls_plan *plan, size_t threads, ls_executor **out, ls_error *err);
void ls_vk_close(ls_executor *executor);
ls_status ls_vk_map_pages(ls_executor *executor, size_t table, size_t first, size_t count, uint8_t *const *pages,
                          ls_error *err);
ls_status ls_vk_copy_page(ls_executor *executor, void *to, const void *from, size_t bytes, ls_error *err);
ls_status ls_vk_run(ls_executor *executor, const ls_batch *batch, size_t begin, size_t end, ls_error *err);
ls_status ls_vk_submit(ls_executor *executor, const ls_op *op, size_t rows, void *stream, void *scratch, ls_error *err);

#endif
