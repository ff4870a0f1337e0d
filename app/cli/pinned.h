/* The digests that `verify` expects of the built-in models. */
#ifndef CLI_PINNED_H
#define CLI_PINNED_H

#include <stdint.h>

typedef struct {
    const char *model;
    uint32_t tokens;
    uint64_t digest;
} pinned_model;

/* The ls_numerics_version() that the digests belong to. */
extern const uint32_t pinned_numerics_version;

/* Ends with a NULL model. */
extern const pinned_model pinned_models[];

#endif
