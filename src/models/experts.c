#include "models/experts.h"

#include "io/regroup.h"

ls_expert_buffers ls_build_expert_buffers(ls_builder *b) {
    const ls_config *c = b->config;
    ls_expert_buffers in = {0};
    if (!c->experts) return in;
    in.logits = ls_build_rows(b, c->experts + (c->shared_expert_size != 0)); /* the shared expert's gate comes last */
    in.routes = ls_build_routes(b, c->experts_per_token);
    in.ffn = ls_build_slots(b, c->intermediate_size);
    in.outputs = ls_build_slots(b, c->hidden_size);
    if (!c->shared_expert_size) return in;
    in.shared_route = ls_build_routes(b, 1);
    in.shared_ffn = ls_build_rows(b, c->shared_expert_size);
    in.shared_output = ls_build_rows(b, c->hidden_size);
    return in;
}

/* Its gate becomes the weight of a route, so that it is mixed in as the others are. */
static void shared_expert(ls_builder *b, const ls_expert_buffers *in, ls_input h) {
    const ls_rows gate = ls_rows_part(in->logits, 0, b->config->experts, 1);
    const ls_rows weight = ls_rows_part(in->shared_route, 0, offsetof(ls_route, weight) / sizeof(float), 1);
    ls_build_op(b, "shared_gate",
                (ls_op){LS_OP_MAP, .dst = weight, .src = gate, .map = {LS_MAP_ACTIVATE, .activation = LS_SIGMOID}});
    ls_build_gated(b, "shared_gate_up", in->shared_ffn, h, (ls_part){.name = "ffn_gate_shexp"},
                   (ls_part){.name = "ffn_up_shexp"});
    ls_build_linear(b, "shared_down", in->shared_output, ls_plain(in->shared_ffn), (ls_part){.name = "ffn_down_shexp"},
                    LS_STORE);
}

void ls_build_routed_experts(ls_builder *b, const ls_expert_buffers *in, ls_rows x, ls_input routed, ls_input h,
                             bool biased) {
    const ls_config *c = b->config;
    const bool shares = c->shared_expert_size != 0;
    const ls_part router[] = {{"ffn_gate_inp", c->experts, .biased = biased, .exact = true},
                              {"ffn_gate_inp_shexp", .rows = 1}};
    const ls_part gate = {"ffn_gate_exps", .biased = biased}, up = {"ffn_up_exps", .biased = biased},
                  down = {"ffn_down_exps", .biased = biased};

    ls_build_stacked(b, "router", in->logits, routed, router, 1 + shares);
    ls_build_route(b, in->routes, ls_rows_part(in->logits, 0, 0, c->experts));
    if (shares) shared_expert(b, in, h);
    ls_build_gated(b, "gate_up", in->ffn, ls_for_experts(b, h, in->routes, false), gate, up);
    ls_build_linear(b, "down", in->outputs, ls_for_experts(b, ls_plain(in->ffn), in->routes, true), down, LS_STORE);
    ls_build_mix(b, x, in->outputs, in->routes);
    if (shares)
        ls_build_op(b, "shared_mix",
                    (ls_op){LS_OP_MIX, .dst = x, .src = in->shared_output, .mix = {in->shared_route.data, 1}});
}

/* ---- Files ---- */

const ls_alias ls_expert_modules[] = {
    {"gate_proj", "ffn_gate_exps"}, {"up_proj", "ffn_up_exps"}, {"down_proj", "ffn_down_exps"}, {0}};

void ls_experts_read_folder(ls_keys *k, ls_config *c) {
    c->intermediate_size = c->architecture->defaults.intermediate_size;
    ls_keys_size(k, "moe_intermediate_size", &c->intermediate_size);
    ls_keys_expect(k, "decoder_sparse_step", 1, "experts in every layer");
}

ls_status ls_experts_adapt_gguf(ls_source *source, const char *path, ls_error *err) {
    const ls_config *c = &source->config;
    const ls_fusion gate_up = {"ffn_gate_up_exps",
                               {{"ffn_gate_exps", c->intermediate_size}, {"ffn_up_exps", c->intermediate_size}},
                               c->experts};
    return c->experts ? ls_source_split(source, &gate_up, path, err) : LS_OK;
}

ls_status ls_experts_adapt_folder(ls_source *source, const char *path, ls_error *err) {
    for (const ls_alias *module = ls_expert_modules; module->gguf && source->config.experts; module++)
        LS_TRY(ls_source_stack_experts(source, module->gguf, path, err));
    return ls_experts_adapt_gguf(source, path, err);
}
