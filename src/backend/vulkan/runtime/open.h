#ifndef LS_BACKEND_VULKAN_RUNTIME_OPEN_H
#define LS_BACKEND_VULKAN_RUNTIME_OPEN_H

#include "backend/vulkan/runtime/device.h"

/* Opens and tests the device if this is the first call, and takes its lock unless the result is a failure. */
ls_status ls_vk_enter(unsigned index, ls_vk_device **out, ls_error *err);
ls_status ls_vk_leave(ls_vk_device *d, ls_status status);

#endif
