/* What the kernel tests share: guarded memory, seeded inputs, comparisons, and running one operation on any device. */
#ifndef LS_TESTS_CHECK_H
#define LS_TESTS_CHECK_H

#include "base/memory.h"
#include "plan/backend.h"
#include "quant/pack.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        ls_error err = {""};                                                                                           \
        if ((call) != LS_OK) fail_msg("%s", err.message);                                                              \
    } while (0)

#define TEST(name) cmocka_unit_test_setup_teardown(name, check_begin, check_end)

/* A test that runs once on each device, with the device's name as its state. */
#define ON_DEVICE(test, name)                                                                                          \
    { #test " on " name, test, check_begin, check_end, (void *)(name) }
#ifdef __x86_64__
#define ON_FAST_CPUS(test)                                                                                             \
    ON_DEVICE(test, "cpu:avx2"), ON_DEVICE(test, "cpu:avxvnni"), ON_DEVICE(test, "cpu:avx512bw"),                      \
        ON_DEVICE(test, "cpu:avx512")
#else
#define ON_FAST_CPUS(test) ON_DEVICE(test, "cpu:neon"), ON_DEVICE(test, "cpu:neondot"), ON_DEVICE(test, "cpu:i8mm")
#endif
#define ON_GPUS(test) ON_DEVICE(test, "cuda:0"), ON_DEVICE(test, "vulkan:0")
#define ON_FAST_DEVICES(test) ON_FAST_CPUS(test), ON_GPUS(test)
#define ON_ALL_DEVICES(test) ON_DEVICE(test, "cpu:portable"), ON_FAST_DEVICES(test)

/* Enter the contract's floating-point environment and restart the random numbers; undo that and free the memory. */
int check_begin(void **state);
int check_end(void **state);

/* A program's first argument is a pattern such as "*cuda*" for the tests to run. With a second, N, or
 * LOCKSTEP_CASE_STEP, they take only every Nth of their seeded cases, which suits a slow tool. */
void check_select(int argc, char **argv);
extern size_t check_case_step;

/* With a third and a fourth, K and N, it is the Kth of N processes that share the work. A test on a device goes whole
 * to one of them, unless it starts with check_share_cases and then asks of each case whether it owns it. */
void check_share_cases(void);
bool check_owns_case(void);

/* It also sets these: all the formats, or those that LOCKSTEP_FORMATS names. The last is NULL. */
extern const ls_format *check_formats[];

/* Skips the test if the device is absent. */
ls_target check_device(const char *name);

/* Memory that lasts until check_release or the test's end. It is full of NaNs, and ends at a page that faults. */
void *check_memory(size_t bytes);
void check_release(void);

uint64_t check_random(void);
void check_seed(uint64_t seed); /* so that a case can be made again for another device */

typedef enum {
    ORDINARY, /* within +-1 */
    SPREAD,   /* over 40 powers of two, with zeros of both signs */
    HOSTILE,  /* also subnormals, huge values, infinities and NaNs */
    FLAVOURS
} check_flavour;

float *check_floats(size_t count, check_flavour flavour);

/* Any NaN equals any NaN. `what` is a printf format that names the case. */
void check_same_bits(const float *want, const float *got, size_t count, const char *what, ...)
    __attribute__((format(printf, 4, 5)));

/* Fails unless |got - want| <= bound. A NaN fails. */
#define assert_near(got, want, bound) check_near(got, want, bound, __FILE__, __LINE__)
void check_near(double got, double want, double bound, const char *file, int line);

/* A copy of host memory on a device, guarded if that is the CPU; and a copy back. */
void *check_upload(ls_target device, const void *host, size_t bytes);
ls_matrix check_upload_matrix(ls_target device, ls_matrix matrix);
void *check_download(ls_target device, const void *data, size_t bytes);

/* Rows with a gap of NaNs between them, and the same rows read back and packed. Any write to the gaps fails. */
ls_rows check_upload_rows(ls_target device, const float *values, size_t rows, size_t width);
float *check_download_rows(ls_target device, ls_rows rows, size_t count);

/* Packs a tensor into host memory. */
ls_matrix check_pack(const ls_packing *packing);

/* An executor with three threads for a plan, closed by check_release. */
ls_executor *check_executor(ls_target device, const ls_plan *plan);

/* Runs one operation that needs no cache. */
void check_run(ls_target device, ls_op op, const ls_batch *batch);

#endif
