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

static bool has_avx512bw(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
}

static bool has_avx512(void) { return has_avx512bw() && __builtin_cpu_supports("avx512vnni"); }

static bool has_avx_vnni(void) {
#ifdef LS_VNNI_AS_AVX512
    return has_avx512();
#else
    enum { EXTENDED_FEATURES = 7, AVX_VNNI = 1 << 4 };
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(EXTENDED_FEATURES, 0, &a, &b, &c, &d) && a >= 1 &&
           __get_cpuid_count(EXTENDED_FEATURES, 1, &a, &b, &c, &d) && (a & AVX_VNNI);
#endif
}

#elif defined(__linux__)
#include <sys/auxv.h>

static bool has_dot_product(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
static bool has_i8mm(void) { return has_dot_product() && (getauxval(AT_HWCAP2) & HWCAP2_I8MM); }

#else
/* Elsewhere, only if the compiler may take it for granted, as on a Mac. */
static bool has_dot_product(void) {
#ifdef __ARM_FEATURE_DOTPROD
    return true;
#else
    return false;
#endif
}
#endif

const ls_isa ls_isas[] = {
#if defined(__x86_64__)
    {"cpu:avx512", "AVX-512 with VNNI", &ls_kernels_avx512, has_avx512},
    {"cpu:avxvnni", "AVX2 with FMA and AVX-VNNI", &ls_kernels_avxvnni, has_avx_vnni},
    {"cpu:avx512bw", "AVX-512", &ls_kernels_avx512bw, has_avx512bw},
    {"cpu:avx2", "AVX2 with FMA", &ls_kernels_avx2, has_avx2},
#else
#ifdef __linux__
    {"cpu:i8mm", "NEON with dot products and int8 matrices", &ls_kernels_i8mm, has_i8mm},
#endif
    {"cpu:neondot", "NEON with dot products", &ls_kernels_neondot, has_dot_product},
    {"cpu:neon", "NEON", &ls_kernels_neon, NULL},
#endif
    {"cpu:portable", "plain C: the slow reference that every other device must equal", &ls_kernels_portable, NULL},
    {NULL, NULL, NULL, NULL},
};
