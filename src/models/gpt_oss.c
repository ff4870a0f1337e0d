/* gpt-oss: attention with sinks, and then a few of many experts. */
#include "base/memory.h"
#include "models/model.h"

#define BIASED(...) ((ls_part){__VA_ARGS__, .biased = true})

static void build(ls_builder *b, const ls_config *c) {
    const ls_part qkv_parts[] = {BIASED("attn_q", ls_query_width(c)), BIASED("attn_k", ls_key_width(c)),
                                 BIASED("attn_v", ls_key_width(c))};
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows logits = ls_build_rows(b, c->experts), routes = ls_build_routes(b);
    const ls_rows ffn = ls_build_slots(b, c->ffn_width), expert_outputs = ls_build_slots(b, c->width);

    ls_rows x = ls_build_embedding(b, 1);
    const ls_rows angles = ls_build_angles(b, &c->rope, "rope_freqs");
    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_stacked(b, "qkv", qkv, ls_rms_normed(b, x, "attn_norm"), qkv_parts, LS_COUNT(qkv_parts));
        const float *sinks = ls_vector_weight(b, "attn_sinks", "weight", c->heads);
        ls_build_attention(b, attended, qkv, (ls_attention_op){.angles = angles, .sinks = sinks});
        ls_build_select_if_last(b, &x, &attended);
        ls_build_linear(b, "attention_output", x, ls_plain(attended), BIASED("attn_output"), LS_ADD);

        const ls_input h = ls_rms_normed(b, x, "post_attention_norm");
        ls_build_linear(b, "router", logits, h, BIASED("ffn_gate_inp", .exact = true), LS_STORE);
        ls_build_route(b, routes, logits);
        ls_build_gated(b, "gate_up", ffn, ls_for_experts(b, h, routes, false), BIASED("ffn_gate_exps"),
                       BIASED("ffn_up_exps"));
        ls_build_linear(b, "down", expert_outputs, ls_for_experts(b, ls_plain(ffn), routes, true),
                        BIASED("ffn_down_exps"), LS_STORE);
        ls_build_mix(b, x, expert_outputs, routes);
    }
    b->layer = LS_NO_LAYER;
    ls_build_logits(b, ls_rms_normed(b, x, "output_norm"));
}

const ls_architecture ls_architecture_gpt_oss = {build};
