#include "cli/pinned.h"

#include <stddef.h>

/* The long sequence fills a batch of 512 and starts another. Floats are slow on the reference device, and their formats
 * differ only in how a weight is read, so one of them is enough at that length. */
enum { LONG = 520, SHORT = 40 };

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 1;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", LONG, 0x51037a6475cbb5fb},    {"shape:tiny-llama:q8_0", LONG, 0x2e63fc54628d2ed7},
    {"shape:tiny-llama:f16", LONG, 0xc63c088850aa099c},     {"shape:tiny-llama:bf16", SHORT, 0x10cb90d33aac7954},
    {"shape:tiny-llama:f32", SHORT, 0xdcf74f6c2271283a},    {"shape:tiny-bitnet:i2_s", LONG, 0x85389505748a6780},
    {"shape:tiny-bitnet:tq2_0", SHORT, 0x77ce871156d3b23e}, {NULL, 0, 0},
};
