/* GPT-2: learned positions, LayerNorm, a bias on every projection, and no gate. */
#include "models/architectures.h"

#define BIASED(name) ((ls_part){name, .biased = true})

static ls_input layer_norm(ls_builder *b, const char *name, ls_rows dst, ls_rows x, const char *weights) {
    const float *gamma = ls_vector_weight(b, weights, "weight", x.width);
    const float *beta = ls_vector_weight(b, weights, "bias", x.width);
    ls_build_op(b, name, ls_norm_op(b, dst, x, gamma, beta));
    return (ls_input){.rows = dst, .applied = {gamma, beta}};
}

static void build(ls_builder *b, const ls_config *c) {
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows h = ls_build_rows(b, c->hidden_size), qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows ffn = ls_build_rows(b, c->intermediate_size);

    ls_rows x = ls_build_embedding(b, 1);
    const ls_matrix positions = ls_table_weight(b, "position_embd", c->context_length, c->hidden_size, NULL, false);
    ls_build_op(b, "position", (ls_op){LS_OP_EMBED, .dst = h, .embed = {positions, 1, LS_BY_POSITION}});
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

static void read_folder(ls_keys *k, ls_config *c) {
    const struct {
        const char *key, *alias;
        uint32_t *size;
    } sizes[] = {{"n_layer", "num_hidden_layers", &c->layers},
                 {"n_embd", "hidden_size", &c->hidden_size},
                 {"n_head", "num_attention_heads", &c->heads},
                 {"n_positions", "max_position_embeddings", &c->context_length}};
    for (size_t i = 0; i < LS_COUNT(sizes); i++) {
        ls_keys_size(k, sizes[i].key, sizes[i].size);
        ls_keys_size(k, sizes[i].alias, sizes[i].size);
    }
    if (!ls_keys_size(k, "n_inner", &c->intermediate_size))
        c->intermediate_size = 4 * LS_MIN(c->hidden_size, LS_MAX_COLUMNS);
    c->kv_heads = c->heads;
    c->head_size = c->hidden_size / c->heads;
    ls_keys_float(k, "layer_norm_epsilon", &c->norm_epsilon);
    ls_config_read_activation(k, "activation_function", c);
    bool scaled = true;
    if (ls_keys_bool(k, "scale_attn_weights", &scaled) && !scaled) c->attention_scale = 1;
}

static void read_gguf(ls_keys *k, ls_config *c) {
    ls_keys_require(k, "attention.layer_norm_epsilon");
    ls_keys_float(k, "attention.layer_norm_epsilon", &c->norm_epsilon);
    ls_config_read_activation(k, "hidden_activation", c);
}

static void write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_number(w, "attention.layer_norm_epsilon", c->norm_epsilon);
}

static const ls_shape shapes[] = {
    {"gpt2-124m", 768, 3072, 12, 12, 12, 64, 50257, 1024, 1e4F, 1e-5F, .tied_head = true},
    {"tiny-gpt2", 96, 384, 2, 3, 3, 32, 515, 600, 1e4F, 1e-5F, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_gpt2 = {
    .name = "gpt2",
    .gguf_names = {"gpt2"},
    .pre_tokenizer = "gpt-2",
    .model_type = "gpt2",
    .classes = "GPT2LMHeadModel",
    .harmless = "n_ctx n_special predict_special_tokens summary_* reorder_and_upcast_attn attention_bias mlp_bias",
    .modules = (const ls_alias[]){{"wte", "token_embd"},
                                  {"wpe", "position_embd"},
                                  {"ln_f", "output_norm"},
                                  {"ln_1", "attn_norm"},
                                  {"ln_2", "ffn_norm"},
                                  {"attn.c_attn", "attn_qkv"},
                                  {"attn.c_proj", "attn_output"},
                                  {"mlp.c_fc", "ffn_up"},
                                  {"mlp.c_proj", "ffn_down"},
                                  {0}},
    .skipped = "*.attn.bias *.attn.masked_bias", /* causal masks */
    .folder_transposes = true,
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = write_gguf,
    .build = build,
    .shapes = shapes,
    .defaults = {LS_SIZES(12, 768, 0, 12, 50257, 1024), .norm_epsilon = 1e-5F, .activation = LS_GELU, .tied_head = true,
                 .rope = {.base = 1e4, .factor = 1}},
};
