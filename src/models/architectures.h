/* The architectures. To add one, define its ls_architecture in a file of its own, and give it a row here. */
#ifndef LS_MODELS_ARCHITECTURES_H
#define LS_MODELS_ARCHITECTURES_H

#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/safetensors/config.h"
#include "models/builder.h"

#define LS_EACH_ARCHITECTURE(X)                                                                                        \
    X(llama)                                                                                                           \
    X(mistral) X(smollm3) X(phi3) X(bitnet) X(qwen2) X(qwen3) X(qwen3_moe) X(qwen35) X(qwen35_moe) X(gemma3) X(gpt2)   \
        X(gpt_oss)

#define LS_DECLARE(name) extern const ls_architecture ls_architecture_##name;
LS_EACH_ARCHITECTURE(LS_DECLARE)
#undef LS_DECLARE

#endif
