#ifndef LS_IO_HASH_H
#define LS_IO_HASH_H

#include <lockstep/base.h>

/* Folds bytes into a running hash, at the speed of memory. It tells data apart, and is not cryptographic. */
uint64_t ls_hash(uint64_t hash, const void *bytes, size_t count);

#endif
