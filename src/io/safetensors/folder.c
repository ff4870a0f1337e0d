/* A model from a Hugging Face folder: its tensors get their scales, and then their GGUF names. */
#include "base/memory.h"
#include "io/embedding.h"
#include "io/loader.h"
#include "io/safetensors/config.h"
#include "io/safetensors/safetensors.h"
#include "io/safetensors/tensors.h"
#include "quant/rows.h"

#include <stdio.h>

enum { MOST_LAYER_DIGITS = 9, NAME_SIZE = 128 };

static const ls_alias outer_modules[] = {
    {"embed_tokens", "token_embd"}, {"norm", "output_norm"}, {"lm_head", "output"}, {0}};

static const ls_alias layer_norms[] = {
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {0},
};

static const ls_alias projections[] = {
    {"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"}, {"self_attn.o_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},  {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},  {0},
};

/* ---- Names ---- */

/* "model.layers.12.mlp.up_proj.weight" has the layer "12" and the rest "mlp.up_proj.weight". */
typedef struct {
    const char *layer, *rest;
    int digits; /* 0 outside the layers */
} split_name;

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static split_name split(const char *name) {
    /* Which of these a name has depends on the class that saved the model, and on its version. */
    static const char *const wrappers[] = {"model.", "language_model.", "model.",  "transformer.",
                                           "bert.",  "roberta.",        "encoder."};
    for (size_t i = 0; i < LS_COUNT(wrappers); i++)
        if (after(name, wrappers[i])) name = after(name, wrappers[i]);
    static const char *const stacks[] = {"layers.", "h.", "layer."};
    const char *layer = NULL;
    for (size_t i = 0; i < LS_COUNT(stacks) && !layer; i++) layer = after(name, stacks[i]);
    const size_t digits = layer ? strspn(layer, "0123456789") : 0;
    if (digits == 0 || digits > MOST_LAYER_DIGITS || layer[digits] != '.') return (split_name){NULL, name, 0};
    return (split_name){layer, layer + digits + 1, (int)digits};
}

/* GGUF's name for the module that has such a parameter, or NULL. */
static const char *find_module(const ls_alias *modules, const char *name, const char *parameter) {
    for (; modules && modules->folder; modules++) {
        const char *suffix = after(name, modules->folder);
        if (suffix && strcmp(suffix, parameter) == 0) return modules->gguf;
    }
    return NULL;
}

/* The same for "mlp.experts.12.up_proj.weight", whose `parameter` is then ".12". */
static const char *find_expert(const ls_alias *modules, const char *name, char parameter[NAME_SIZE]) {
    const char *number = after(name, "mlp.experts.");
    const size_t digits = number ? strspn(number, "0123456789") : 0;
    if (digits == 0 || digits > MOST_LAYER_DIGITS || number[digits] != '.') return NULL;
    snprintf(parameter, NAME_SIZE, ".%.*s", (int)digits, number);
    return find_module(modules, number + digits + 1, ".weight");
}

/* A tensor that no table knows keeps its name, so that it is reported as the user's files have it. */
static ls_status give_gguf_name(ls_source_entry *entry, const ls_architecture *architecture, ls_error *err) {
    ls_tensor *tensor = &entry->tensor;
    const split_name name = split(tensor->name);
    const ls_str rest = ls_str_of(name.rest);
    const char *parameter = ls_name_matches(rest, "*.bias *.LayerNorm.beta") ? ".bias" : ".weight";
    const bool has_old_name = ls_name_matches(rest, "*.LayerNorm.gamma *.LayerNorm.beta"); /* as the first BERTs do */
    const char *module =
        find_module(architecture->modules, name.rest, has_old_name ? strrchr(name.rest, '.') : parameter);
    if (!module) module = find_module(name.digits ? layer_norms : outer_modules, name.rest, parameter);
    if (!module && name.digits) module = find_module(projections, name.rest, parameter);
    if (!module && name.digits && (module = find_module(architecture->parameters, name.rest, ""))) parameter = "";
    char expert[NAME_SIZE];
    if (!module && name.digits && (module = find_expert(architecture->expert_modules, name.rest, expert)))
        parameter = expert;
    if (!module) return LS_OK;
    tensor->less_one = architecture->folder_norms_less_one && strstr(module, "norm");
    tensor->transposed = architecture->folder_transposes && name.digits && tensor->rows > 1;
    if (tensor->transposed) {
        const size_t rows = tensor->columns;
        tensor->columns = tensor->rows;
        tensor->rows = rows;
    }
    char renamed[2 * NAME_SIZE];
    if (name.digits)
        snprintf(renamed, sizeof renamed, "blk.%.*s.%s%s", name.digits, name.layer, module, parameter);
    else
        snprintf(renamed, sizeof renamed, "%s%s", module, parameter);
    return ls_source_rename(entry, renamed, err);
}

/* ---- Ternary weights ---- */

static ls_status take_scale(ls_source *source, ls_tensor *tensor, ls_ternary_form form, const char *path,
                            ls_error *err) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_scale", tensor->name);
    const ls_tensor *stored = ls_source_take(source, name);
    float scale;
    if (stored && stored->rows * stored->columns == 1) {
        LS_TRY(ls_load_vector(&scale, stored, err));
        tensor->scale = form == LS_TERNARY_DIVIDE ? 1.0F / scale : scale;
        ls_source_find(source, name)->redundant = true;
        if (isfinite(tensor->scale)) return LS_OK;
    }
    return ls_fail(err, LS_ERR_FORMAT, "%s: %s is missing or is not one usable number; download the model again", path,
                   name);
}

static ls_status settle_format(ls_source *source, ls_tensor *tensor, const ls_storage *storage, const char *path,
                               ls_error *err) {
    const split_name name = split(tensor->name);
    const ls_ternary_form form =
        name.digits && find_module(projections, name.rest, ".weight") ? storage->ternary : LS_TERNARY_NONE;
    const bool packed = tensor->format == &ls_format_ternary_rows;
    const bool should_be_packed = form == LS_TERNARY_DIVIDE || form == LS_TERNARY_MULTIPLY;
    const bool may_be_mxfp4 = source->config.experts && !source->config.architecture->folder_floats_only;
    if (packed && may_be_mxfp4 && name.digits && after(name.rest, "mlp.experts.")) return LS_OK;
    if (packed && should_be_packed) return take_scale(source, tensor, form, path, err);
    if (packed || (should_be_packed && !storage->some_left_float))
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: tensor %s holds %s, against the quantization_config of config.json; take the weights and "
                       "the config from the same revision",
                       path, tensor->name, packed ? "packed bytes (U8)" : "floats");
    return form == LS_TERNARY_MASTERS ? ls_tensor_round_to_ternary(tensor, err) : LS_OK;
}

/* ---- Tensors that say nothing new ---- */

/* A tied table may be stored under either of its names, or under both. */
static ls_status tie_head(ls_source *source, const char *path, ls_error *err) {
    ls_source_entry *head = ls_source_find(source, LS_HEAD_NAME);
    const ls_source_entry *embedding = ls_source_find(source, LS_EMBEDDING_NAME);
    if (!head) return LS_OK;
    if (!embedding) {
        LS_TRY(ls_source_rename(head, LS_EMBEDDING_NAME, err));
        return ls_source_index(source, path, err);
    }
    const ls_tensor *a = &head->tensor, *b = &embedding->tensor;
    bool same = !a->modules && a->format == b->format && a->rows == b->rows && a->columns == b->columns;
    if (same) LS_TRY(ls_disk_compare(a->stored, b->stored, ls_tensor_bytes(a), &same, err));
    if (!same)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: lm_head.weight differs from the embedding that config.json ties it to; set "
                       "tie_word_embeddings to false to use it",
                       path);
    head->taken = head->redundant = true;
    return LS_OK;
}

static ls_status check_biases(const ls_source *source, const ls_storage *storage, const char *path, ls_error *err) {
    for (const ls_source_entry *entry = source->entries; entry < source->entries + source->count; entry++) {
        const ls_str name = ls_str_of(entry->tensor.name);
        const bool in_attention =
            storage->no_attention_bias && ls_name_matches(name, "*_q.bias *_k.bias *_v.bias *.attn_output.bias");
        if (in_attention || (storage->no_mlp_bias && ls_name_matches(name, "*_gate.bias *_up.bias *_down.bias")))
            return ls_fail(err, LS_ERR_FORMAT,
                           "%s has the tensor %s, but %s is false in config.json; set it to true to use it", path,
                           name.data, in_attention ? "attention_bias" : "mlp_bias");
    }
    return LS_OK;
}

ls_status ls_folder_adapt(ls_source *source, const ls_storage *storage, const char *path, ls_error *err) {
    const ls_architecture *architecture = source->config.architecture;
    LS_TRY(ls_source_index(source, path, err));
    LS_TRY(ls_gather_modules(source, &storage->scheme, path, err));
    for (size_t i = 0; i < source->count; i++)
        LS_TRY(settle_format(source, &source->entries[i].tensor, storage, path, err));
    for (size_t i = 0; i < source->count; i++) LS_TRY(give_gguf_name(&source->entries[i], architecture, err));
    LS_TRY(ls_source_index(source, path, err));
    if (storage->scheme.kind != LS_GPTQ_SCHEME) /* AutoGPTQ gives every module a bias, of zeros if it had none */
        LS_TRY(check_biases(source, storage, path, err));
    if (architecture->adapt_folder) {
        LS_TRY(architecture->adapt_folder(source, path, err));
        LS_TRY(ls_source_index(source, path, err));
    }
    if (source->config.tied_head) LS_TRY(tie_head(source, path, err));
    ls_embedding_drop_head(source);
    return LS_OK;
}

ls_status ls_load_folder(ls_source *source, const char *path, ls_architectures known, ls_error *err) {
    ls_storage storage;
    const ls_status status = ls_folder_read_config(path, known, &source->config, &storage, source->findings, err);
    const ls_architecture *architecture = source->config.architecture;
    LS_TRY(architecture ? ls_go_past(source->findings, status, ls_str_of("config"), err) : status);
    if (status == LS_OK)
        LS_TRY(ls_go_past(source->findings, ls_embedding_read_folder(path, &source->config, &source->prompts, err),
                          ls_str_of("modules"), err));
    LS_TRY(ls_folder_read_tensors(source, path, storage.scheme.kind != LS_NO_SCHEME, err));
    LS_TRY(ls_stop_if_found(source->findings));
    source->is_folder_of_floats = storage.scheme.kind == LS_NO_SCHEME && storage.ternary == LS_TERNARY_NONE;
    return ls_folder_adapt(source, &storage, path, err);
}
