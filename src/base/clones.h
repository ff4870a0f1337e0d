/* LS_CLONED marks a static function of plain loops that is worth vectorizing for wider registers than every x86-64 has.
 * The dynamic linker picks a clone, which is too early for a sanitizer. Arithmetic is never fused or reordered, so
 * all give the same bits. */
#ifndef LS_BASE_CLONES_H
#define LS_BASE_CLONES_H

#include <stdlib.h>

#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 && !defined(__SANITIZE_THREAD__) &&                    \
    !defined(__SANITIZE_ADDRESS__)
#define LS_CLONED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define LS_CLONED
#endif

#endif
