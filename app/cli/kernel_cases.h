/* What `bench --kernels` times: for each kernel, a call on random data and the bytes that it has to move. */
#ifndef CLI_KERNEL_CASES_H
#define CLI_KERNEL_CASES_H

#include <lockstep/kernels.h>

enum { CASE_BUFFERS = 4 };

/* A case's `prepare` narrows the views, which start as `rows` of `columns` over two inputs and two outputs. */
typedef struct {
    ls_queue queue;
    ls_view a, b, y, z;
    ls_view vector, shift; /* one row of b, and one of a */
    size_t size;           /* of a float */
    double bytes;
    ls_weights *weights;
    ls_kv_cache cache;
} workspace;

typedef struct kernel_case {
    const char *name;
    size_t columns; /* 0: each of several widths */
    ls_status (*run)(const workspace *w, ls_error *err);
    unsigned operands; /* that it reads or writes in full */
    ls_order order;
    ls_status (*prepare)(workspace *w, const struct kernel_case *c, ls_error *err); /* may be NULL */
    const char *format;
} kernel_case;

/* Ends with a NULL name. The first two are the copies that set the limit. */
extern const kernel_case kernel_cases[];
enum { COPY_CASES = 2 };

/* Fills memory with finite floats of any type, a few units in size, which also serve as codes and as f16 scales. */
void fill_randomly(void *memory, size_t bytes, ls_type type);

#endif
