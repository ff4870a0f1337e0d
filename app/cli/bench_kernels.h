/* `lockstep bench --kernels`. */
#ifndef CLI_BENCH_KERNELS_H
#define CLI_BENCH_KERNELS_H

#include "cli/engine.h"
#include "cli/options.h"

/* Zero and NULL stand for the defaults. */
typedef struct {
    text_list only;
    const char *type;
    uint64_t columns, elements;
} kernel_bench;

bool bench_kernels(const kernel_bench *options, const engine_options *engine, size_t repeat, bool json);

#endif
