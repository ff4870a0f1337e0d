#ifndef LS_KERNELS_WEIGHTS_H
#define LS_KERNELS_WEIGHTS_H

#include "kernels/call.h"

struct ls_weights {
    const ls_device *device;
    ls_arena memory;
    ls_matrix matrix, table; /* to multiply, and to look up. One that was not asked for has no rows */
};

#endif
