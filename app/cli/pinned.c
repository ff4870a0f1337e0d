#include "cli/pinned.h"

#include <stddef.h>

/* The long sequence fills a batch of 512 and starts another, and a window's pages are reused. Floats are slow on the
 * reference device, and their formats differ only in how a weight is read, so one of them is enough at that length. */
enum { LONG = 520, SHORT = 40, WIDE = 70 /* two chunks of the widest heads */ };
enum { TEXTS = 140 }; /* the longest has two chunks */

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 2;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", LONG, 0xe9c8a612e981b21c},
    {"shape:tiny-llama:q8_0", LONG, 0xc35be1bcd7318b9e},
    {"shape:tiny-llama:f16", LONG, 0x1bd527aa37d52217},
    {"shape:tiny-llama:bf16", SHORT, 0x4c9ac6398e1af265},
    {"shape:tiny-llama:f32", SHORT, 0x31c96ec82aff093f},
    {"shape:tiny-bitnet:i2_s", LONG, 0xd2b094c8af0524cf},
    {"shape:tiny-bitnet:tq2_0", SHORT, 0x8539a5b90e2fc1fc},
    {"shape:tiny-qwen2:q5_0", SHORT, 0x1f44047648694e1b},
    {"shape:tiny-qwen2:q4_1", SHORT, 0xda488382896c6ce3},
    {"shape:tiny-qwen2:q2_0", SHORT, 0x9d7bd5cbeed59124},
    {"shape:tiny-qwen3:q4_k", SHORT, 0xf5265c9c1c4ed80c},
    {"shape:tiny-qwen3:q2_k", SHORT, 0x511892a367deee54},
    {"shape:tiny-qwen3:q3_k", SHORT, 0xd69c73882e1b4f79},
    {"shape:tiny-qwen3:q5_k", SHORT, 0xfb6aa949ba491cfd},
    {"shape:tiny-qwen3:iq4_xs", SHORT, 0xc51c00dccb72cca6},
    {"shape:tiny-qwen3:tq1_0", SHORT, 0x9714de99d8476aa6},
    {"shape:tiny-gemma3:q6_k", SHORT, 0xcf1a79293feb5994},
    {"shape:tiny-gemma3:iq4_nl", LONG, 0xd29dfbd97bceee2f},
    {"shape:tiny-gpt2:q5_1", SHORT, 0xa40bde1f6b058683},
    {"shape:tiny-gemma3:q4_k_m", SHORT, 0x6fd0d2028dc4accf},
    {"shape:tiny-qwen3.5:q4_0", LONG, 0x523b2b2c1db62662},
    {"shape:tiny-gpt-oss:mxfp4", LONG, 0x841a05f91c45182e},
    {"shape:tiny-qwen3-moe:q4_k_m", SHORT, 0xd289c0b5e911dad0},
    {"shape:tiny-qwen3.5-moe:q8_0", SHORT, 0x83a2c9191fe054aa},
    {"shape:tiny-mistral:q4_0", SHORT, 0xcde5d668add446ef},
    {"shape:tiny-smollm3:q8_0", SHORT, 0x910675121bceb31e},
    {"shape:tiny-phi3:q4_0", SHORT, 0x0c35f61a41e9531a},
    {"shape:tiny-gemma4:q8_0", WIDE, 0x0164b77823f73adb},
    {"shape:tiny-gemma4-moe:q4_0", SHORT, 0x2e791c79c7152f88},
    {"shape:tiny-qwen3:iq1_s", SHORT, 0xda02a7ee301ad125},
    {"shape:tiny-qwen3:iq1_m", SHORT, 0x86d4d025fcd67945},
    {"shape:tiny-qwen3-moe:iq2_xxs", SHORT, 0x056edb5bad8e9cee},
    {"shape:tiny-qwen2:iq2_xs", SHORT, 0x0aad112ee90ce650},
    {"shape:tiny-gemma3:iq2_s", SHORT, 0xd4817c033a211e29},
    {"shape:tiny-qwen3:iq3_xxs", SHORT, 0x55188aefd44a1b2a},
    {"shape:tiny-qwen3:iq3_s", SHORT, 0x4e7b10d3fd0f6f7f},
    {"shape:tiny-qwen3-moe:nvfp4", SHORT, 0x6762d155f26c25f5},
    {"shape:tiny-qwen3:q1_0", SHORT, 0x1ee73fa1e82c7eb2},
    {"shape:tiny-bonsai-2:pq2_0", SHORT, 0x645673d379a27201},
    {"shape:tiny-qwen3-moe:ptq1_0", SHORT, 0xa8c19edbfe8d1999},
    {"shape:tiny-bert:f16", TEXTS, 0x6a8d8f9220d4ae14},
    {"shape:tiny-reranker:q8_0", TEXTS, 0x31e9b60c836dc935},
    {"shape:tiny-qwen3-embedding:f32", SHORT, 0xfb1a23451c7b3d96},
    {NULL, 0, 0},
};
