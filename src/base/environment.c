#include "base/environment.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { DENORMALS_ARE_ZERO = 0x0040, ALL_TRAPS_MASKED = 0x1F80, FLUSH_TO_ZERO = 0x8000 };

ls_environment ls_environment_enter(void) {
    const ls_environment caller = {.control = _mm_getcsr()};
    _mm_setcsr(DENORMALS_ARE_ZERO | ALL_TRAPS_MASKED | FLUSH_TO_ZERO);
    return caller;
}

void ls_environment_leave(ls_environment caller) { _mm_setcsr((unsigned)caller.control); }

#elif defined(__aarch64__)

#define FLUSH_TO_ZERO ((uint64_t)1 << 24)

ls_environment ls_environment_enter(void) {
    ls_environment caller;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(caller.control), "=r"(caller.status));
    __asm__ volatile("msr fpcr, %0" : : "r"(FLUSH_TO_ZERO) : "memory");
    return caller;
}

void ls_environment_leave(ls_environment caller) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(caller.control), "r"(caller.status) : "memory");
}

#else
#error "Lockstep runs on x86-64 and AArch64"
#endif
