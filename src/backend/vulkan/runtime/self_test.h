#ifndef LS_BACKEND_VULKAN_RUNTIME_SELF_TEST_H
#define LS_BACKEND_VULKAN_RUNTIME_SELF_TEST_H

#include "backend/vulkan/runtime/device.h"

/* Fails unless the shaders' arithmetic is the contract's. Of the abilities in `doubted`, it first gives up any that the
 * device gets wrong. */
ls_status ls_vk_self_test(ls_vk_device *d, unsigned doubted, ls_error *err);

#endif
