#include "io/safetensors/config.h"

#include "base/memory.h"
#include "io/json_file.h"
#include "numerics/maths64.h"

#define CONFIG_NAME "config.json"
#define ADAPTER_NAME "adapter_config.json"

/* Keys that cannot change a text model's logits: labels, and the settings of training, of sampling, of other kernels
 * and of the parts that are not run. Those of the last line show in the tensors, which are checked. */
#define HARMLESS                                                                                                       \
    "_* *_version *name *_or_path unsloth* quantized_by transformers.js_config model_type architectures auto_map "     \
    "is_decoder is_llama_config tokenizer* task_specific_params id2label label2id num_labels *_token_id* "             \
    "initializer_* *dropout* *_pdrop *_loss* neftune* gradient_checkpointing pretraining_tp tensor_parallel* "         \
    "sequence_parallel do_sample temperature top_k top_p typical_p *_penalty num_beam* num_return_sequences "          \
    "min_length max_length max_sequence_length use_cache return_dict* output_attentions output_hidden_states "         \
    "output_scores output_past output_router_logits *dtype *_fp32 *_implementation *flash_att* *fuse* mask_value "     \
    "chunk_size_feed_forward vision_config *_token_index mm_* mtp_* num_nextn_predict_layers max_window_layers "       \
    "use_sliding_window original_max_position_embeddings "                                                             \
    "hidden_size intermediate_size head_dim num_key_value_heads bias *lora*"

#define HARMLESS_IN_ROPE "finetuned original_max_position_embeddings"
#define HARMLESS_IN_QUANTIZATION "_* dequantize modules_to_not_convert rms_norm_eps offline_quantization"

/* ---- For the architectures ---- */

void ls_folder_read_decoder(ls_keys *k, ls_config *c) {
    /* A false key is otherwise passed over, but these would turn off what every such decoder does. */
    static const char *const switches[] = {"use_rope",       "apply_rope",   "enable_rope",
                                           "use_rotary_emb", "use_rms_norm", "use_rmsnorm"};
    for (size_t i = 0; i < LS_COUNT(switches); i++) ls_keys_expect_bool(k, switches[i], true, "RoPE and RMSNorm");
    ls_keys_size(k, "num_hidden_layers", &c->layers);
    ls_keys_size(k, "hidden_size", &c->hidden_size);
    ls_keys_size(k, "intermediate_size", &c->intermediate_size);
    ls_keys_size(k, "max_position_embeddings", &c->context_length);
    ls_keys_size(k, "num_attention_heads", &c->heads);
    /* Here null is not the default: it means a KV head for every head. */
    if (c->kv_heads == 0 || ls_keys_is_null(k, "num_key_value_heads")) c->kv_heads = c->heads;
    ls_keys_size(k, "num_key_value_heads", &c->kv_heads);
    if (c->head_size == 0) c->head_size = c->hidden_size / c->heads;
    ls_keys_size(k, "head_dim", &c->head_size);
    ls_keys_float(k, "rms_norm_eps", &c->norm_epsilon);
}

static void require_number(ls_keys *k, const char *key, double *value) {
    ls_keys_require(k, key);
    ls_keys_number(k, key, value);
}

static void read_attention_factor(ls_keys *k, ls_rope_config *rope) {
    if (ls_keys_float(k, "attention_factor", &rope->attention_factor) && rope->attention_factor == 0)
        ls_keys_refuse(k, "attention_factor", ls_str_of("0"), "a positive one");
}

static void read_yarn(ls_keys *k, ls_config *c) {
    ls_config_set_yarn(c);
    ls_keys_number(k, "beta_slow", &c->rope.low_factor);
    ls_keys_number(k, "beta_fast", &c->rope.high_factor);
    c->rope.truncated = true;
    ls_keys_bool(k, "truncate", &c->rope.truncated);
    double own = 0, divisor = 0; /* DeepSeek's way to give the attention factor */
    ls_keys_number(k, "mscale", &own);
    ls_keys_number(k, "mscale_all_dim", &divisor);
    if (own != 0 && divisor != 0) ls_config_set_yarn_ratio(c, own, divisor);
    read_attention_factor(k, &c->rope);
}

static void read_pair_factors(ls_keys *k, const char *key, size_t pairs, float factors[LS_MAX_HEAD / 2]) {
    ls_keys_require(k, key);
    const json_t *list = ls_keys_list(k, key);
    bool fits = json_array_size(list) == pairs;
    for (size_t i = 0; fits && i < LS_MIN(pairs, LS_MAX_HEAD / 2); i++) {
        factors[i] = (float)json_number_value(json_array_get(list, i));
        fits = factors[i] > 0 && isfinite(factors[i]);
    }
    if (!fits) ls_keys_refuse(k, key, ls_str_of("another list"), "a positive factor for each pair of channels");
}

/* Its `factor` only sets the attention factor. */
static void read_longrope(ls_keys *k, ls_config *c) {
    ls_rope_config *rope = &c->rope;
    rope->longrope = true;
    rope->extended = c->context_length > rope->original_context;
    read_pair_factors(k, "short_factor", ls_config_rotated(c) / 2, rope->short_factors);
    read_pair_factors(k, "long_factor", ls_config_rotated(c) / 2, rope->long_factors);
    double factor = c->context_length / rope->original_context;
    ls_keys_number(k, "factor", &factor);
    if (factor > 1) rope->attention_factor = (float)sqrt(1 + ls_log64(factor) / ls_log64(rope->original_context));
    read_attention_factor(k, rope);
}

/* `outer` holds the section, and may have the original context in its place. */
static void read_rope_scaling(ls_keys *k, ls_keys *outer, ls_config *c) {
    static const char original_key[] = "original_max_position_embeddings";
    ls_str type = ls_str_of("default");
    ls_keys_text(k, "type", &type); /* the older name */
    ls_keys_text(k, "rope_type", &type);
    c->rope = (ls_rope_config){.base = c->rope.base, .factor = 1};
    const bool longrope = ls_name_matches(type, "longrope su");
    if (!longrope && !ls_name_matches(type, "default proportional linear llama3 yarn")) {
        ls_keys_refuse(k, "rope_type", type, "default, linear, llama3, yarn or longrope");
        k->json = NULL; /* its other keys mean nothing to us */
        return;
    }
    if (ls_name_matches(type, "default proportional")) {
        ls_keys_expect(k, "factor", 1, "a rope_type beside it that scales");
        return;
    }
    if (!longrope) require_number(k, "factor", &c->rope.factor);
    if (ls_str_is(type, "linear")) return;
    uint32_t original = c->context_length;
    if (longrope && !ls_keys_size(outer, original_key, &original)) ls_keys_require(k, original_key);
    ls_keys_size(k, original_key, &original);
    ls_keys_expect(outer, original_key, original, "the same in its RoPE");
    c->rope.original_context = original;
    if (longrope) {
        read_longrope(k, c);
    } else if (ls_str_is(type, "yarn")) {
        read_yarn(k, c);
    } else {
        require_number(k, "low_freq_factor", &c->rope.low_factor);
        require_number(k, "high_freq_factor", &c->rope.high_factor);
    }
}

void ls_folder_read_rope(ls_keys *k, ls_keys parameters, ls_config *c) {
    const ls_config *usual = &c->architecture->defaults;
    ls_keys scaling = ls_keys_section(k, "rope_scaling"), *rope = scaling.json ? &scaling : &parameters;
    ls_keys_number(k, "rope_theta", &c->rope.base);
    ls_keys_number(rope, "rope_theta", &c->rope.base);

    double share = usual->rotary_dim ? (double)usual->rotary_dim / usual->head_size : 1;
    ls_keys_number(k, "partial_rotary_factor", &share);
    ls_keys_number(rope, "partial_rotary_factor", &share);
    ls_str type = {0};
    ls_keys_text(rope, "rope_type", &type);
    const bool proportional = ls_str_is(type, "proportional") && !usual->rotary_dim && share > 0 && share <= 1;
    if (usual->rotary_dim && ls_str_is(type, "proportional"))
        ls_keys_refuse(rope, "rope_type", type, "the partial RoPE of its class");
    else if (usual->rotary_dim && share <= 1 && share * c->head_size >= 1)
        c->rotary_dim = (uint32_t)(share * c->head_size);
    else if (share != 1 && !proportional)
        ls_keys_refuse(k, "partial_rotary_factor", ls_str_of(usual->rotary_dim ? "out of range" : "not 1"),
                       "RoPE over the whole head");
    if (rope->json || !(c->rope.yarn || c->rope.turning_share != 0)) read_rope_scaling(rope, k, c);
    if (proportional) c->rope.turning_share = share;

    /* transformers lets rope_scaling replace the parameters, which must then say nothing else. */
    ls_keys_expect(&parameters, "rope_theta", c->rope.base, "the same base in rope_scaling");
    ls_keys_expect(&parameters, "partial_rotary_factor", share, "the same factor in rope_scaling");
    ls_keys_has(&parameters, "rope_type");
    ls_keys_refuse_unread(&parameters,
                          (ls_unread){{HARMLESS_IN_ROPE, c->architecture->harmless}, .repeats = scaling.json});
    ls_keys_refuse_unread(&scaling, (ls_unread){.harmless = {HARMLESS_IN_ROPE, c->architecture->harmless}});
}

void ls_folder_read_two_ropes(ls_keys *k, ls_config *c) {
    ls_keys both = ls_keys_section(k, "rope_parameters"), scaling = ls_keys_section(k, "rope_scaling");
    ls_keys local = ls_keys_section(&both, "sliding_attention");
    const ls_keys global = ls_keys_section(&both, "full_attention");
    if (ls_keys_has(&scaling, "type")) ls_keys_require(&scaling, "rope_type"); /* the class ignores the older name */
    ls_folder_read_rope(k, global, c);
    ls_keys_number(k, "rope_local_base_freq", &c->window_rope_base);
    ls_keys_number(&local, "rope_theta", &c->window_rope_base);
    ls_str type;
    if (ls_keys_text(&local, "rope_type", &type) && !ls_str_is(type, "default"))
        ls_keys_refuse(&local, "rope_type", type, "the default there");
    ls_keys_refuse_unread(&local, (ls_unread){0});
    ls_keys_expect(&both, "rope_theta", c->rope.base, "its base under full_attention");
    ls_keys_refuse_unread(&both, (ls_unread){.harmless = {"rope_type"}, .repeats = global.json});
}

bool ls_folder_read_layer_types(ls_keys *k, const ls_config *c, const char *type, bool *flags) {
    const json_t *types = ls_keys_list(k, "layer_types");
    if (types && json_array_size(types) != c->layers)
        ls_keys_refuse(k, "layer_types", ls_str_of("a list for another number of layers"), "a type for each layer");
    for (size_t i = 0; i < LS_MIN(json_array_size(types), LS_MAX_LAYERS); i++) {
        const json_t *item = json_array_get(types, i);
        const ls_str found = ls_str_of(json_is_string(item) ? json_string_value(item) : "not a string");
        flags[i] = ls_name_matches(found, type);
        if (!flags[i] && !ls_str_is(found, "full_attention"))
            ls_keys_refuse(k, "layer_types", found, "only the types of layer that its architecture has");
    }
    return types != NULL;
}

void ls_folder_read_windows(ls_keys *k, ls_config *c) {
    ls_keys_size(k, "sliding_window", &c->window);
    ls_folder_read_layer_types(k, c, "sliding_attention", c->windowed);
    if (ls_keys_is_null(k, "sliding_window") && memchr(c->windowed, true, sizeof c->windowed))
        ls_keys_refuse(k, "sliding_window", ls_str_of("null"), "a size for the windows of its sliding layers");
}

/* ---- The whole file ---- */

/* Starts the config as that architecture's defaults. */
static ls_status find_architecture(ls_keys *root, ls_architectures known, ls_config *c, bool *multimodal) {
    ls_str type = ls_str_of("missing");
    ls_keys_text(root, "model_type", &type);
    LS_TRY(*root->status);
    const ls_str text_type = ls_json_text(json_object_get(root->json, "text_config"), "model_type");
    const ls_architecture *found = NULL;
    char types[LS_LIST_SIZE] = "";
    for (; *known; known++) { /* a multimodal class may take several text models */
        const bool wraps = ls_name_matches(type, (*known)->multimodal_type);
        if (wraps ? !found || ls_str_is(text_type, (*known)->model_type) : ls_str_is(type, (*known)->model_type)) {
            found = *known;
            *multimodal = wraps;
        }
        ls_list_append(types, (*known)->model_type);
    }
    if (found) {
        *c = found->defaults;
        c->architecture = found;
        return LS_OK;
    }
    return ls_fail(root->err, LS_ERR_UNSUPPORTED, "%s: model_type is %.*s; use one of the architectures %s", root->path,
                   LS_STR_ARGS(type), types);
}

/* Whether the folder brings code of its own, which may read any key. Only a copy of the architecture's class will do.
 */
static bool has_own_code(ls_keys *root, const ls_config *c) {
    if (!ls_keys_has(root, "auto_map")) return false;
    const char *class = json_string_value(json_array_get(ls_keys_list(root, "architectures"), 0));
    if (class && !ls_name_matches(ls_str_of(class), c->architecture->classes))
        ls_keys_refuse(root, "architectures", ls_str_of(class), "no code of its own in auto_map");
    return true;
}

static bool names_more_than_head(const json_t *modules) {
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *name = json_string_value(json_array_get(modules, i));
        if (!name || strcmp(name, "lm_head") != 0) return true;
    }
    return false;
}

static void read_ternary_form(ls_keys *q, const ls_config *c, ls_storage *storage) {
    ls_str class = ls_str_of("bitlinear"), mode = ls_str_of("offline");
    if (c->architecture->folder_transposes)
        ls_keys_refuse(q, "quant_method", ls_str_of("bitnet for transposed matrices"), "unquantized weights");
    ls_keys_expect_bool(q, "use_rms_norm", false, "no norm inside its projections");
    if (ls_keys_text(q, "quantization_mode", &mode) && !ls_name_matches(mode, "offline online"))
        ls_keys_refuse(q, "quantization_mode", mode, "offline or online");
    if (ls_keys_text(q, "linear_class", &class) && !ls_name_matches(class, "bitlinear autobitlinear"))
        ls_keys_refuse(q, "linear_class", class, "bitlinear or autobitlinear");
    storage->ternary = ls_str_is(class, "bitlinear") ? LS_TERNARY_DIVIDE
                       : ls_str_is(mode, "online")   ? LS_TERNARY_MASTERS
                                                     : LS_TERNARY_MULTIPLY;
    /* A packed tensor shows by its type that it is ternary. A master weight does not. */
    storage->some_left_float = names_more_than_head(ls_keys_list(q, "modules_to_not_convert"));
    if (storage->some_left_float && storage->ternary == LS_TERNARY_MASTERS)
        ls_keys_refuse(q, "modules_to_not_convert", ls_str_of("more than lm_head"), "packed weights");
}

static void read_quantization(ls_keys *root, const ls_config *c, ls_storage *storage) {
    ls_keys q = ls_keys_section(root, "quantization_config");
    if (!q.json) return;
    ls_str method = ls_str_of("missing");
    ls_keys_text(&q, "quant_method", &method);
    if (ls_keys_has(&q, "quant_algo") && ls_str_is(method, "missing")) method = ls_str_of("modelopt");
    if (!c->architecture->folder_transposes && ls_read_scheme(&q, method, &storage->scheme)) return;
    if (c->architecture->folder_floats_only)
        ls_keys_refuse(&q, "quant_method", method, "floats, FP8, NVFP4, AWQ or GPTQ");
    else if (ls_str_is(method, "bitnet"))
        read_ternary_form(&q, c, storage);
    else if (!ls_str_is(method, "mxfp4") || !c->experts) /* the tensors' names show MXFP4 */
        ls_keys_refuse(&q, "quant_method", method,
                       c->architecture->folder_transposes ? "unquantized weights"
                                                          : "floats, FP8, NVFP4, AWQ, GPTQ or bitnet");
    ls_keys_refuse_unread(&q, (ls_unread){.harmless = {HARMLESS_IN_QUANTIZATION}});
}

static bool is_false(ls_keys *k, const ls_config *c, const char *key) {
    bool value = true;
    return !ls_name_matches(ls_str_of(key), c->architecture->harmless) && ls_keys_bool(k, key, &value) && !value;
}

/* transformers' cache obeys these even where the model's class does not. */
static void refuse_windows(ls_keys *k, ls_config *c) {
    bool used = true;
    double window = 0;
    ls_keys_bool(k, "use_sliding_window", &used);
    if (ls_keys_number(k, "sliding_window", &window) && used && window != 0 && window < c->context_length)
        ls_keys_refuse(k, "sliding_window", ls_str_of("shorter than the context"), "full attention");
    if (!c->full_attention_interval) ls_folder_read_layer_types(k, c, NULL, c->windowed);
}

static void read_text(ls_keys *k, ls_config *c, ls_storage *storage) {
    ls_keys_size(k, "vocab_size", &c->vocabulary);
    for (const ls_size_key *size = c->architecture->sizes; size && size->folder; size++)
        ls_keys_size(k, size->folder, ls_size_in(c, size));
    c->architecture->read_folder(k, c);
    for (const ls_fixed_key *key = c->architecture->fixed; key && key->name; key++)
        ls_keys_expect(k, key->name, key->value, key->meaning);
    if (!c->architecture->defaults.window) refuse_windows(k, c);
    ls_keys_bool(k, "tie_word_embeddings", &c->tied_head);
    ls_keys_expect_bool(k, "is_causal", !c->architecture->is_encoder,
                        c->architecture->is_encoder ? "no mask" : "causal attention");
    storage->no_attention_bias = is_false(k, c, "attention_bias");
    storage->no_mlp_bias = is_false(k, c, "mlp_bias");
}

static ls_status read_root(ls_keys *root, ls_architectures known, ls_config *c, ls_storage *storage) {
    bool multimodal = false;
    LS_TRY(find_architecture(root, known, c, &multimodal));
    read_quantization(root, c, storage);
    ls_unread rules = {{HARMLESS, c->architecture->harmless}, .notes = !has_own_code(root, c)};
    if (multimodal) {
        ls_keys_require(root, "text_config");
        ls_keys text = ls_keys_section(root, "text_config");
        read_text(&text, c, storage);
        if (!ls_keys_has(root, "quantization_config")) read_quantization(&text, c, storage);
        ls_keys_has(&text, "quantization_config"); /* otherwise a copy */
        ls_keys_bool(root, "tie_word_embeddings", &c->tied_head);
        ls_keys_refuse_unread(&text, rules);
        rules.repeats = text.json;
    } else {
        read_text(root, c, storage);
    }
    ls_keys_refuse_unread(root, rules);
    LS_TRY(*root->status);
    return ls_config_check(c, root->path, root->err);
}

ls_status ls_folder_read_config(const char *folder, ls_architectures known, ls_config *config, ls_storage *storage,
                                ls_findings *findings, ls_error *err) {
    *storage = (ls_storage){0};
    if (ls_folder_has(folder, ADAPTER_NAME))
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s has " ADAPTER_NAME
                       ", and Lockstep cannot apply an adapter such as LoRA; merge it into the weights with PEFT's "
                       "merge_and_unload, or remove the file to run without it",
                       folder);
    if (!ls_folder_has(folder, CONFIG_NAME))
        return ls_fail(err, LS_ERR_IO,
                       "%s is a folder with no " CONFIG_NAME "; give a Hugging Face model's folder, or the path of a "
                       "GGUF file itself",
                       folder);
    char *path = ls_path_join(folder, CONFIG_NAME);
    if (!path) return ls_out_of_memory(err);
    json_t *json;
    ls_status status = ls_json_read(folder, CONFIG_NAME, &json, err);
    ls_keys root = {.json = json, .path = path, .status = &status, .err = err, .findings = findings};
    if (status == LS_OK) status = read_root(&root, known, config, storage);
    if (status == LS_OK && !storage->scheme.kind && !config->architecture->folder_transposes)
        status = ls_read_modelopt_file(folder, &storage->scheme, err);
    json_decref(json);
    ls_free(path);
    return status;
}
