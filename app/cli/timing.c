#include "cli/timing.h"

#include <stdlib.h>
#include <string.h>

#define VULKAN_WAKING_SECONDS 0.4

double waking_seconds(const char *device) {
    return strncmp(device, "vulkan", strlen("vulkan")) == 0 ? VULKAN_WAKING_SECONDS : 0;
}

static int rising(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double sort_for_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, rising);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
