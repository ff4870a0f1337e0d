/* The CPU's kernels behind a GPU's table, for testing splits where there is no GPU. */
#ifndef LS_TESTS_PRETEND_GPU_H
#define LS_TESTS_PRETEND_GPU_H

#include "plan/backend.h"

/* It reports 64 GiB, less what is allocated on it. Its mailboxes last until check_release. */
ls_target pretend_gpu(void);

/* What it has allocated now, apart from its executors' scratch memory. */
size_t pretend_gpu_bytes(void);

#endif
