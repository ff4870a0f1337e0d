/* What names a result: the versions, and the digest. */
#include "numerics/maths.h"

#include <lockstep/base.h>

const char *ls_version(void) { return LS_VERSION; }

uint32_t ls_numerics_version(void) { return 2; }

/* Each step is one-to-one in both the digest and the value, so a single difference can never cancel. */
uint64_t ls_digest(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = ls_magnitude(values[i]) > LS_INFINITY_BITS ? LS_NAN_BITS : ls_bits(values[i]);
        digest = (digest + bits + 1) * LS_GOLDEN;
        digest ^= digest >> 32;
    }
    return digest;
}
