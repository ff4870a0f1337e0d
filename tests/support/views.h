/* For tests of the public kernels: operands in every form that a caller might have, and comparing devices.
 * Everything lasts until check_release. On a CPU, each operand and the scratch memory end at a page that faults. */
#ifndef LS_TESTS_VIEWS_H
#define LS_TESTS_VIEWS_H

#include "support/check.h"

/* Skips the test if the device is absent. A CPU has three threads. */
ls_queue check_queue(const char *device);

/* Gives the queue exactly this much, full of NaNs and at an odd address. */
void check_scratch(ls_queue *queue, size_t bytes);

typedef struct {
    ls_type type;
    ls_order order;
    size_t offset, gap; /* elements before the first row, and between rows */
} check_form;

/* These are random: half are aligned, and the rest have odd offsets or gaps. */
check_form check_form_of(ls_type type);
check_form check_any_form(void); /* of floats */
check_form check_integer_form(void);

/* `values` are rounded to the type. If they are NULL, and in the gaps, all bits are set. */
ls_view check_view(const ls_queue *queue, const float *values, size_t rows, size_t columns, check_form form);
ls_view check_random_view(const ls_queue *queue, size_t rows, size_t columns, check_flavour flavour, check_form form);

/* The elements as [rows][columns]. Fails if anything was written before or between the rows. */
float *check_read(const ls_queue *queue, ls_view view);

/* Rows [first, first + count) of a row-major view. */
ls_view check_rows_of(ls_view view, size_t first, size_t count);

typedef struct {
    ls_view views[3]; /* those with no memory are unused */
} check_result;

/* Makes and runs a numbered case, from check_random alone. */
typedef check_result check_case_fn(ls_queue *queue, size_t index);

/* Each case has to give the bits on `device` that it gives on the portable back end. */
void check_cases_match(const char *device, check_case_fn *run, size_t count);

/* The relative error of one rounding to a type. */
double check_rounding(ls_type type);

#endif
