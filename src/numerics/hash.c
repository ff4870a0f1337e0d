/* What names data and results: a hash of bytes, the versions, and the digest. */
#include "numerics/hash.h"

#include "numerics/maths.h"

enum { LANES = 8 }; /* whose multiplications overlap */

static uint64_t fold(uint64_t hash, uint64_t word) {
    hash = (hash + word + 1) * LS_GOLDEN;
    return hash ^ hash >> 32;
}

uint64_t ls_hash(uint64_t hash, const void *bytes, size_t count) {
    const uint8_t *next = bytes;
    uint64_t lanes[LANES] = {0}, words[LANES];
    for (; count >= sizeof words; next += sizeof words, count -= sizeof words) {
        memcpy(words, next, sizeof words);
        for (size_t i = 0; i < LANES; i++) lanes[i] = fold(lanes[i], words[i]);
    }
    for (size_t i = 0; i < LANES; i++) hash = fold(hash, lanes[i]);
    for (size_t i = 0; i < count; i++) hash = fold(hash, next[i]);
    return hash;
}

const char *ls_version(void) { return LS_VERSION; }

uint32_t ls_numerics_version(void) { return 1; }

/* Each step is one-to-one in both the digest and the value, so a single difference can never cancel. */
uint64_t ls_digest(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = ls_magnitude(values[i]) > LS_INFINITY_BITS ? LS_NAN_BITS : ls_bits(values[i]);
        digest = (digest + bits + 1) * LS_GOLDEN;
        digest ^= digest >> 32;
    }
    return digest;
}
