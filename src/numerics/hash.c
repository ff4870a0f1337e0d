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
