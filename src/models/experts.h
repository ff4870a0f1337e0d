/* A mixture of experts in place of the feed-forward network: a router gives each token a few, by a softmax over their
 * logits alone. A shared expert, if there is one, takes every token and has a sigmoid gate. */
#ifndef LS_MODELS_EXPERTS_H
#define LS_MODELS_EXPERTS_H

#include "models/architectures.h"

typedef struct {
    ls_rows logits, routes, ffn, outputs;
    ls_rows shared_route, shared_ffn, shared_output;
} ls_expert_buffers;

/* They are absent if the model has no experts. */
ls_expert_buffers ls_build_expert_buffers(ls_builder *b);

/* x += experts(h). The router reads `routed`, or else h too. */
void ls_build_routed_experts(ls_builder *b, const ls_expert_buffers *in, ls_rows x, ls_input routed, ls_input h,
                             bool biased);
static inline void ls_build_experts(ls_builder *b, const ls_expert_buffers *in, ls_rows x, ls_input h, bool biased) {
    ls_build_routed_experts(b, in, x, h, h, biased);
}

/* ---- Files, as Qwen's have them. A folder has a tensor for each expert, or one for them all ---- */

/* clang-format off */
#define LS_EXPERT_SIZES \
    {"expert_count", "num_experts", offsetof(ls_config, experts), false}, \
    {"expert_used_count", "num_experts_per_tok", offsetof(ls_config, experts_per_token), false}, \
    {"expert_feed_forward_length", "moe_intermediate_size", offsetof(ls_config, intermediate_size), false}
#define LS_ROUTER_MODULE {"mlp.gate", "ffn_gate_inp"}
#define LS_EXPERT_PARAMETERS \
    {"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"}, {"mlp.experts.down_proj", "ffn_down_exps.weight"}
/* clang-format on */

extern const ls_alias ls_expert_modules[];

/* It follows ls_folder_read_decoder, whose intermediate size is that of no layer. */
void ls_experts_read_folder(ls_keys *keys, ls_config *config);
ls_status ls_experts_adapt_folder(ls_source *source, const char *path, ls_error *err);
ls_status ls_experts_adapt_gguf(ls_source *source, const char *path, ls_error *err);

#endif
