#include "cli/pinned.h"

#include <stddef.h>

/* The long sequence fills a batch of 512 and starts another, and a window's pages are reused. Floats are slow on the
 * reference device, and their formats differ only in how a weight is read, so one of them is enough at that length. */
enum { LONG = 520, SHORT = 40 };

/* A digest may change only together with the version. `lockstep verify` prints the new ones. */
const uint32_t pinned_numerics_version = 2;

const pinned_model pinned_models[] = {
    {"shape:tiny-llama:q4_0", LONG, 0x51037a6475cbb5fb},
    {"shape:tiny-llama:q8_0", LONG, 0x2e63fc54628d2ed7},
    {"shape:tiny-llama:f16", LONG, 0xfd8fe68455b002dc},
    {"shape:tiny-llama:bf16", SHORT, 0x2ccc061e57c349be},
    {"shape:tiny-llama:f32", SHORT, 0xdcf74f6c2271283a},
    {"shape:tiny-bitnet:i2_s", LONG, 0x4ee4bf36563ebfef},
    {"shape:tiny-bitnet:tq2_0", SHORT, 0x31aa8928e0464a03},
    {"shape:tiny-qwen2:q5_0", SHORT, 0xe9b18dc80de6c164},
    {"shape:tiny-qwen2:q4_1", SHORT, 0x057c27e920c45150},
    {"shape:tiny-qwen2:q2_0", SHORT, 0x4af5b8d0c46a3ece},
    {"shape:tiny-qwen3:q4_k", SHORT, 0xa2f23f4d52ca22d9},
    {"shape:tiny-qwen3:q2_k", SHORT, 0xd2b8f7affb22a412},
    {"shape:tiny-qwen3:q3_k", SHORT, 0x54712699a6ff3015},
    {"shape:tiny-qwen3:q5_k", SHORT, 0x0efa46f079102705},
    {"shape:tiny-qwen3:iq4_xs", SHORT, 0x0972d92d4c0d9ea5},
    {"shape:tiny-qwen3:tq1_0", SHORT, 0xbd8c0741afea3a8b},
    {"shape:tiny-gemma3:q6_k", SHORT, 0x3dc9031850b888f8},
    {"shape:tiny-gemma3:iq4_nl", LONG, 0x93a972ca95f17af0},
    {"shape:tiny-gpt2:q5_1", SHORT, 0xbcbef04f9ae52d9d},
    {"shape:tiny-gemma3:q4_k_m", SHORT, 0xd4921279c9dafce8},
    {"shape:tiny-qwen3.5:q4_0", LONG, 0x846065f3fdd30de4},
    {"shape:tiny-gpt-oss:mxfp4", LONG, 0x3e42e9661d5a1b2e},
    {NULL, 0, 0},
};
