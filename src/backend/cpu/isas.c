/* The list of instruction sets, alone in its file so that a test can link another in its place. */
#include "backend/cpu/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

/* The compiler's test also checks that the system saves the wide registers. */
static bool has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c(); }

static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vnni");
}
#endif

const ls_isa ls_isas[] = {
#if defined(__x86_64__)
    {"cpu:avx512", "AVX-512 with VNNI", &ls_kernels_avx512, has_avx512},
    {"cpu:avx2", "AVX2 with FMA", &ls_kernels_avx2, has_avx2},
#endif
    {"cpu:portable", "plain C: the slow reference that every other device must equal", &ls_kernels_portable, NULL},
    {NULL, NULL, NULL, NULL},
};
