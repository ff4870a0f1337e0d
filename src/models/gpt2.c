/* GPT-2: learned positions, LayerNorm, a bias on every projection, and no gate. */
#include "models/model.h"

#define BIASED(name) ((ls_part){name, .biased = true})

static ls_input layer_norm(ls_builder *b, const char *name, ls_rows dst, ls_rows x, const char *weights) {
    const float *gamma = ls_vector_weight(b, weights, "weight", x.width);
    ls_build_op(b, name, ls_norm_op(b, dst, x, gamma, ls_vector_weight(b, weights, "bias", x.width)));
    return ls_plain(dst);
}

static void build(ls_builder *b, const ls_config *c) {
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows h = ls_build_rows(b, c->width), qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows ffn = ls_build_rows(b, c->ffn_width);

    ls_rows x = ls_build_embedding(b, 1);
    const ls_matrix positions = ls_table_weight(b, "position_embd", c->context_length, NULL, false);
    ls_build_op(b, "position", (ls_op){LS_OP_EMBED, .dst = h, .embed = {positions, 1, .by_position = true}});
    ls_build_op(b, "positioned", (ls_op){LS_OP_MAP, .dst = x, .src = x, .map = {LS_MAP_ADD, .other = h}});

    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_linear(b, "qkv", qkv, layer_norm(b, "attention_norm", h, x, "attn_norm"), BIASED("attn_qkv"),
                        LS_STORE);
        ls_build_attention(b, attended, qkv, (ls_attention_op){0});
        ls_build_select_if_last(b, &x, &attended);
        ls_build_linear(b, "attention_output", x, ls_plain(attended), BIASED("attn_output"), LS_ADD);
        ls_build_linear(b, "up", ffn, layer_norm(b, "ffn_norm", h, x, "ffn_norm"), BIASED("ffn_up"), LS_ACTIVATE);
        ls_build_linear(b, "down", x, ls_plain(ffn), BIASED("ffn_down"), LS_ADD);
    }
    b->layer = LS_NO_LAYER;
    ls_input last = layer_norm(b, "output_norm", h, x, "output_norm");
    last.outliers = true; /* the largest column is some 700 times the median */
    ls_build_logits(b, last);
}

const ls_architecture ls_architecture_gpt2 = {build};
