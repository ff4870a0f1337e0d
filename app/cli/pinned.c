#include "cli/pinned.h"

#include <stddef.h>

/* The long sequence fills a batch of 512 and starts another. Floats are slow on the reference device, and their formats
 * differ only in how a weight is read, so one of them is enough at that length. */
enum { LONG = 520, SHORT = 40 };

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 1;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", LONG, 0x0000000000000000},
    {"shape:tiny-llama:q8_0", LONG, 0x0000000000000000},
    {"shape:tiny-llama:f16", LONG, 0x0000000000000000},
    {"shape:tiny-llama:bf16", SHORT, 0x0000000000000000},
    {"shape:tiny-llama:f32", SHORT, 0x0000000000000000},
    {"shape:tiny-bitnet:i2_s", LONG, 0x0000000000000000},
    {NULL, 0, 0},
};
