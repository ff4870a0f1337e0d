#include "io/hash.h"

#define XXH_INLINE_ALL /* so that nothing more is linked */
#include <xxhash.h>

uint64_t ls_hash(uint64_t hash, const void *bytes, size_t count) { return XXH3_64bits_withSeed(bytes, count, hash); }
