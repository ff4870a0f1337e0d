/* A public device, for the layers above. */
#ifndef LS_KERNELS_DEVICE_H
#define LS_KERNELS_DEVICE_H

#include "plan/backend.h"

ls_target ls_device_target(const ls_device *device);

/* Whether an address on one means the same on the other, as on any two of a CPU's instruction sets. */
static inline bool ls_share_memory(ls_target a, ls_target b) {
    return a.backend == b.backend && (a.backend->on_host || a.index == b.index);
}

#endif
