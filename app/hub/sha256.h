/* SHA-256 (FIPS 180-4), the checksum that the hub gives for large files. */
#ifndef LOCKSTEP_HUB_SHA256_H
#define LOCKSTEP_HUB_SHA256_H

#include <stddef.h>
#include <stdint.h>

enum { SHA256_BLOCK = 64, SHA256_DIGITS = 64 };

typedef struct {
    uint32_t state[8];
    uint64_t length;             /* bytes added so far */
    uint8_t block[SHA256_BLOCK]; /* the last length % SHA256_BLOCK of them */
} sha256;

sha256 sha256_start(void);
void sha256_add(sha256 *hash, const void *data, size_t size);

/* Writes the digest of the bytes added so far, in lower-case hexadecimal. */
void sha256_hex(sha256 hash, char hex[SHA256_DIGITS + 1]);

#endif
