#include "cli/pinned.h"

#include <stddef.h>

/* The long sequence fills a batch of 512 and starts another, and a window's pages are reused. Floats are slow on the
 * reference device, and their formats differ only in how a weight is read, so one of them is enough at that length. */
enum { LONG = 520, SHORT = 40 };

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 2;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", LONG, 0xf4a66e4ad0483c81},
    {"shape:tiny-llama:q8_0", LONG, 0x11d73a584963fd20},
    {"shape:tiny-llama:f16", LONG, 0x76d56d30e00e86fa},
    {"shape:tiny-llama:bf16", SHORT, 0x26960f719b95df3d},
    {"shape:tiny-llama:f32", SHORT, 0x5449a31596eb442c},
    {"shape:tiny-bitnet:i2_s", LONG, 0xdd6cd81480597ac6},
    {"shape:tiny-bitnet:tq2_0", SHORT, 0xbb5c131b86db8c69},
    {"shape:tiny-qwen2:q5_0", SHORT, 0x2ee3407093aa01e3},
    {"shape:tiny-qwen2:q4_1", SHORT, 0x9d22be04d225e718},
    {"shape:tiny-qwen2:q2_0", SHORT, 0xdca421f78f238b79},
    {"shape:tiny-qwen3:q4_k", SHORT, 0x442985959528619e},
    {"shape:tiny-qwen3:q2_k", SHORT, 0x7d6754238123ce2b},
    {"shape:tiny-qwen3:q3_k", SHORT, 0x3fb4dab7b9439e5f},
    {"shape:tiny-qwen3:q5_k", SHORT, 0x95f1bc2a8b321991},
    {"shape:tiny-qwen3:iq4_xs", SHORT, 0x967effce675cae1f},
    {"shape:tiny-qwen3:tq1_0", SHORT, 0x25ebf1e61dfc6166},
    {"shape:tiny-gemma3:q6_k", SHORT, 0x5476609aab65df34},
    {"shape:tiny-gemma3:iq4_nl", LONG, 0xc430acd470c77358},
    {"shape:tiny-gpt2:q5_1", SHORT, 0xad5ce83fb47b7ec1},
    {"shape:tiny-gemma3:q4_k_m", SHORT, 0x2d64192a81752199},
    {"shape:tiny-qwen3.5:q4_0", LONG, 0x5319439ee2863ede},
    {"shape:tiny-gpt-oss:mxfp4", LONG, 0x725fbb9155495aff},
    {"shape:tiny-qwen3-moe:q4_k_m", SHORT, 0x5b33da251bb15546},
    {"shape:tiny-qwen3.5-moe:q8_0", SHORT, 0xe062a9c64799e393},
    {"shape:tiny-mistral:q4_0", SHORT, 0x0},
    {"shape:tiny-smollm3:q8_0", SHORT, 0x0},
    {"shape:tiny-phi3:q4_0", SHORT, 0x0},
    {NULL, 0, 0},
};
