/* Every kernel behind one signature, so that the module needs only one way in. */
#ifndef LOCKSTEP_PYTHON_REQUESTS_H
#define LOCKSTEP_PYTHON_REQUESTS_H

#include <lockstep/kernels.h>

enum { MAX_VIEWS = 6, MAX_NUMBERS = 8 };

/* The views and the numbers are in the order of the kernel's own arguments. */
typedef struct {
    ls_queue queue;
    const ls_view *views[MAX_VIEWS]; /* NULL for None */
    const ls_weights *weights;
    double reals[MAX_NUMBERS]; /* each number in all three ways */
    float floats[MAX_NUMBERS];
    uint64_t wholes[MAX_NUMBERS];
    const void *arrays[MAX_NUMBERS]; /* for one that is bytes, whose length is then its whole */
} request;

typedef struct {
    const char *name;
    ls_status (*run)(const request *r, ls_error *err);
    size_t (*scratch_bytes)(const request *r); /* NULL for none */
} kernel;

const kernel *find_kernel(const char *name);

#endif
