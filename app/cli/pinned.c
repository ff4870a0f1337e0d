#include "cli/pinned.h"

#include <stddef.h>

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 1;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", 0x0000000000000000},
    {"shape:tiny-llama:q8_0", 0x0000000000000000},
    {"shape:tiny-llama:f16", 0x0000000000000000},
    {"shape:tiny-llama:bf16", 0x0000000000000000},
    {"shape:tiny-llama:f32", 0x0000000000000000},
    {"shape:tiny-bitnet:i2_s", 0x0000000000000000},
    {NULL, 0},
};
