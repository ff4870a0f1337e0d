/* Measuring speed. */
#ifndef CLI_TIMING_H
#define CLI_TIMING_H

#include <stddef.h>

double sort_for_median(double *values, size_t count);

/* How long a benchmark keeps a device busy before it times it. A GPU slows down while its driver compiles shaders. */
double waking_seconds(const char *device);

#endif
