/* The architectures that have a file of their own. Those that are Llama with small changes are rows in architectures.c.
 */
#ifndef LS_MODELS_ARCHITECTURES_H
#define LS_MODELS_ARCHITECTURES_H

#include "base/memory.h"
#include "io/gguf/config.h"
#include "io/safetensors/config.h"
#include "models/builder.h"

#define LS_EACH_ARCHITECTURE(X)                                                                                        \
    X(llama)                                                                                                           \
    X(bitnet)                                                                                                          \
    X(qwen35) X(qwen35_moe) X(gemma3) X(gemma4) X(gemma4_unified) X(gpt2) X(gpt_oss) X(bert) X(roberta) X(xlm_roberta)

#define LS_DECLARE(name) extern const ls_architecture ls_architecture_##name;
LS_EACH_ARCHITECTURE(LS_DECLARE)
#undef LS_DECLARE

#endif
