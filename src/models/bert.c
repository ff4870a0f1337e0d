/* BERT, RoBERTa and XLM-RoBERTa: encoders with learned positions, and a LayerNorm after each residual. They differ only
 * in their tokenizers, and in RoBERTa's positions starting after its padding token's. */
#include "io/embedding.h"
#include "models/architectures.h"

#define BIASED(name, ...) ((ls_part){name, .biased = true, __VA_ARGS__})

static void layer_norm(ls_builder *b, ls_rows x, const char *name) {
    const float *gamma = ls_vector_weight(b, name, "weight", x.width);
    ls_build_op(b, name, ls_norm_op(b, x, x, gamma, ls_vector_weight(b, name, "bias", x.width)));
}

/* x += a row of the table. `spare` is as wide. */
static void add_embedding(ls_builder *b, ls_rows x, ls_rows spare, const char *name, size_t rows, ls_embed_key by) {
    const ls_matrix table = ls_table_weight(b, name, rows, x.width, NULL, false);
    ls_build_op(b, name, (ls_op){LS_OP_EMBED, .dst = spare, .embed = {table, 1, by}});
    ls_build_map(b, "embedding_sum", x, x, LS_MAP_ADD, spare);
}

/* A score is out(tanh(dense(x))), and tanh(y) is 2 sigmoid(2y) - 1. */
static ls_rows classify(ls_builder *b, ls_rows x) {
    const ls_rows y = ls_build_rows(b, x.width), score = ls_build_rows(b, 1);
    ls_build_linear(b, "classifier", y, ls_plain(x), BIASED("cls", .exact = true), LS_STORE);
    ls_build_map(b, "doubled", y, y, LS_MAP_ADD, y);
    const ls_map_op sigmoid = {LS_MAP_GATE, LS_SIGMOID, ls_constant(b, y.width, 2)};
    ls_build_op(b, "sigmoid", (ls_op){LS_OP_MAP, .dst = y, .src = y, .map = sigmoid});
    ls_build_map(b, "tanh", y, y, LS_MAP_ADD, ls_constant(b, y.width, -1));
    ls_build_linear(b, "score", score, ls_plain(y), BIASED("cls.output", .exact = true), LS_STORE);
    return score;
}

static void build(ls_builder *b, const ls_config *c) {
    const ls_pooling pooling = c->embedding.pooling;
    const ls_part qkv_parts[] = {BIASED("attn_q", .rows = ls_query_width(c)), BIASED("attn_k", .rows = ls_key_width(c)),
                                 BIASED("attn_v", .rows = ls_key_width(c))};
    const ls_part output = {"attn_output", .biased = true}, up = {"ffn_up", .biased = true},
                  down = {"ffn_down", .biased = true};
    ls_rows attended = ls_build_rows(b, ls_query_width(c));
    const ls_rows spare = ls_build_rows(b, c->hidden_size), qkv = ls_build_rows(b, ls_qkv_width(c));
    const ls_rows ffn = ls_build_rows(b, c->intermediate_size);

    ls_rows x = ls_build_embedding(b, 1);
    add_embedding(b, x, spare, "token_types", c->token_types, LS_BY_TOKEN_TYPE);
    add_embedding(b, x, spare, "position_embd", c->context_length, LS_BY_POSITION);
    layer_norm(b, x, "token_embd_norm");

    for (b->layer = 0; b->layer < (int)c->layers; b->layer++) {
        ls_build_stacked(b, "qkv", qkv, ls_plain(x), qkv_parts, LS_COUNT(qkv_parts));
        ls_build_packed_attention(b, attended, qkv);
        if (pooling != LS_POOLING_MEAN) ls_build_select_if_last(b, &x, &attended);
        ls_build_linear(b, "attention_output", x, ls_plain(attended), output, LS_ADD);
        layer_norm(b, x, "attn_output_norm");
        ls_build_linear(b, "up", ffn, ls_plain(x), up, LS_ACTIVATE);
        ls_build_linear(b, "down", x, ls_plain(ffn), down, LS_ADD);
        layer_norm(b, x, "layer_output_norm");
    }
    b->layer = LS_NO_LAYER;
    if (pooling == LS_POOLING_MEAN) x = ls_build_mean(b, x);
    b->graph->outputs[LS_OUTPUT_LOGITS] = pooling == LS_POOLING_RANK ? classify(b, x) : x;
}

/* ---- Files ---- */

/* As in sentence-transformers, a lone score goes through a sigmoid unless the files say otherwise. */
static void read_classifier(ls_keys *k, ls_config *c) {
    const ls_str class = ls_json_string(json_array_get(ls_keys_list(k, "architectures"), 0));
    if (!ls_str_ends_with(class, "ForSequenceClassification")) return;
    c->embedding = (ls_embedding_config){LS_POOLING_RANK, .sigmoid = true};
    ls_keys newer = ls_keys_section(k, "sentence_transformers");
    ls_embedding_read_activation(k, "sbert_ce_default_activation_function", c);
    ls_embedding_read_activation(&newer, "activation_fn", c);
}

static void read_folder(ls_keys *k, ls_config *c) {
    ls_keys_size(k, "num_hidden_layers", &c->layers);
    ls_keys_size(k, "hidden_size", &c->hidden_size);
    ls_keys_size(k, "intermediate_size", &c->intermediate_size);
    ls_keys_size(k, "num_attention_heads", &c->heads);
    ls_keys_size(k, "max_position_embeddings", &c->context_length);
    c->kv_heads = c->heads;
    c->head_size = c->hidden_size / c->heads;
    int64_t padding;
    if (c->first_position && ls_keys_integer(k, "pad_token_id", &padding))
        c->first_position = (uint32_t)LS_MIN(LS_MAX(padding, -1), LS_MAX_CONTEXT) + 1;
    c->context_length -= LS_MIN(c->first_position, c->context_length);
    ls_keys_float(k, "layer_norm_eps", &c->norm_epsilon);
    ls_config_read_activation(k, "hidden_act", c);
    ls_keys_expect_bool(k, "is_decoder", false, "no mask");
    ls_str positions;
    if (ls_keys_text(k, "position_embedding_type", &positions) && !ls_str_is(positions, "absolute"))
        ls_keys_refuse(k, "position_embedding_type", positions, "absolute positions");
    read_classifier(k, c);
}

static void read_gguf(ls_keys *k, ls_config *c) {
    ls_keys_require(k, "attention.layer_norm_epsilon");
    ls_keys_float(k, "attention.layer_norm_epsilon", &c->norm_epsilon);
    ls_config_read_activation(k, "hidden_activation", c);
}

static void write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_number(w, "attention.layer_norm_epsilon", c->norm_epsilon);
    ls_gguf_put_bool(w->gguf, ls_gguf_key_name(w, "attention.causal"), false);
    ls_gguf_put_u32(w->gguf, "tokenizer.ggml.token_type_count", c->token_types);
    if (c->embedding.pooling != LS_POOLING_RANK) return;
    ls_gguf_put_array(w->gguf, ls_gguf_key_name(w, "classifier.output_labels"), LS_GGUF_STRING, 1);
    ls_gguf_add_string(w->gguf, "score", strlen("score"));
}

/* The tensors show the number of token types and of labels. An embedder has no use for BERT's pooler. */
static ls_status adapt(ls_source *source, const char *path, ls_error *err) {
    ls_config *c = &source->config;
    const ls_source_entry *types = ls_source_find(source, "token_types.weight");
    if (types) c->token_types = (uint32_t)LS_MIN(types->tensor.rows, UINT32_MAX);
    const ls_source_entry *labels = ls_source_find(source, "cls.output.weight");
    for (ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++)
        if (c->embedding.pooling != LS_POOLING_RANK && ls_name_matches(ls_str_of(entry->tensor.name), "cls.*"))
            entry->taken = entry->redundant = true;
    if (c->embedding.pooling != LS_POOLING_RANK || !labels) return LS_OK;
    if (labels->tensor.rows != 1)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s is a classifier with %zu labels; use a reranker, which has one",
                       path, labels->tensor.rows);
    if (ls_source_find(source, "cls.weight")) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s lacks the dense layer before its classifier, which some converters drop; use the model's "
                   "Hugging Face folder",
                   path);
}

/* A GGUF file has only the positions that a text can have. */
static ls_status adapt_folder(ls_source *source, const char *path, ls_error *err) {
    const ls_config *c = &source->config;
    ls_source_entry *entry = ls_source_find(source, "position_embd.weight");
    ls_tensor *t = entry ? &entry->tensor : NULL;
    if (t && t->rows == (size_t)c->first_position + c->context_length && ls_layout_is_float(t->format->layout) &&
        !t->modules) {
        t->stored = ls_disk_advance(t->stored, ls_tensor_bytes(t) / t->rows * c->first_position);
        t->rows = c->context_length;
    }
    return adapt(source, path, err);
}

static const ls_alias modules[] = {{"embeddings.word_embeddings", "token_embd"},
                                   {"embeddings.token_type_embeddings", "token_types"},
                                   {"embeddings.position_embeddings", "position_embd"},
                                   {"embeddings.LayerNorm", "token_embd_norm"},
                                   {"attention.self.query", "attn_q"},
                                   {"attention.self.key", "attn_k"},
                                   {"attention.self.value", "attn_v"},
                                   {"attention.output.dense", "attn_output"},
                                   {"attention.output.LayerNorm", "attn_output_norm"},
                                   {"intermediate.dense", "ffn_up"},
                                   {"output.dense", "ffn_down"},
                                   {"output.LayerNorm", "layer_output_norm"},
                                   {"pooler.dense", "cls"},
                                   {"classifier", "cls.output"},
                                   {"classifier.dense", "cls"},
                                   {"classifier.out_proj", "cls.output"},
                                   {0}};

static const ls_shape shapes[] = {
    {"minilm-l6", 384, 1536, 6, 12, 12, 32, 30522, 512, 1e4F, 1e-12F, .pooling = LS_POOLING_MEAN},
    {"bert-base", 768, 3072, 12, 12, 12, 64, 30522, 512, 1e4F, 1e-12F, .pooling = LS_POOLING_MEAN},
    {"tiny-bert", 96, 288, 2, 3, 3, 32, 515, 600, 1e4F, 1e-12F, .pooling = LS_POOLING_MEAN},
    {"tiny-reranker", 128, 160, 2, 2, 2, 64, 515, 600, 1e4F, 1e-12F, .pooling = LS_POOLING_RANK},
    {0},
};

/* The heads for masked words and for the next sentence are skipped. */
#define ENCODER(skipped_too, tokens, first)                                                                            \
    .gguf_names = {"bert"}, .is_encoder = true, .folder_floats_only = true, .modules = modules,                        \
    .harmless = "type_vocab_size pooler_* directionality classifier.output_labels pooling_layer problem_type "         \
                "sbert_ce_default_activation_function",                                                                \
    .skipped = "cls.* lm_head.* *.position_ids *.token_type_ids" skipped_too, .read_folder = read_folder,              \
    .read_gguf = read_gguf, .write_gguf = write_gguf, .adapt_folder = adapt_folder, .adapt_gguf = adapt,               \
    .build = build,                                                                                                    \
    .defaults = {LS_SIZES(12, 768, 3072, 12, tokens, 512), .norm_epsilon = 1e-12F, .activation = LS_GELU_ERF,          \
                 .rope = {.base = 1e4, .factor = 1},       .token_types = 2,       .first_position = (first),          \
                 .embedding.pooling = LS_POOLING_MEAN}

const ls_architecture ls_architecture_bert = {.name = "bert",
                                              .model_type = "bert",
                                              .classes = "Bert*",
                                              .pre_tokenizer = "gpt-2",
                                              .shapes = shapes,
                                              ENCODER("", 30522, 0)};

/* Its classifier has a dense layer of its own. */
const ls_architecture ls_architecture_roberta = {
    .name = "roberta", .model_type = "roberta", .classes = "Roberta*", ENCODER(" *pooler.*", 50265, 2)};

const ls_architecture ls_architecture_xlm_roberta = {
    .name = "xlm-roberta", .model_type = "xlm-roberta", .classes = "XLMRoberta*", ENCODER(" *pooler.*", 30522, 2)};
