/* A model from a Hugging Face folder: its tensors get their ternary scales, and then their GGUF names. */
#include "load/folder.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"

#include <lockstep/model.h>

#include <stdio.h>

enum { MOST_LAYER_DIGITS = 9, NAME_SIZE = 128 };

static const ls_module_name outer_modules[] = {
    {"embed_tokens", "token_embd"}, {"norm", "output_norm"}, {"lm_head", "output"}, {NULL, NULL}};

static const ls_module_name layer_norms[] = {
    {"input_layernorm", "attn_norm"}, {"post_attention_layernorm", "ffn_norm"}, {NULL, NULL}};

static const ls_module_name projections[] = {
    {"self_attn.q_proj", "attn_q"}, {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"}, {"self_attn.o_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},  {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},  {NULL, NULL},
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
    if (after(name, "model.")) name = after(name, "model."); /* a model saved without its head lacks this */
    const char *layer = after(name, "layers.");
    const size_t digits = layer ? strspn(layer, "0123456789") : 0;
    if (digits == 0 || digits > MOST_LAYER_DIGITS || layer[digits] != '.') return (split_name){NULL, name, 0};
    return (split_name){layer, layer + digits + 1, (int)digits};
}

static const char *module_of_weight(const ls_module_name *modules, const char *name) {
    for (; modules->module; modules++) {
        const char *suffix = after(name, modules->module);
        if (suffix && strcmp(suffix, ".weight") == 0) return modules->gguf_name;
    }
    return NULL;
}

/* A tensor that no table knows keeps its name, so that it is reported as the user's files have it. */
static ls_status give_gguf_name(ls_source_entry *entry, const ls_storage *storage, ls_error *err) {
    const split_name name = split(entry->tensor.name);
    const char *module = module_of_weight(name.digits ? storage->own_modules : outer_modules, name.rest);
    if (!module && name.digits) module = module_of_weight(layer_norms, name.rest);
    if (!module && name.digits) module = module_of_weight(projections, name.rest);
    if (!module) return LS_OK;
    char renamed[NAME_SIZE];
    if (name.digits)
        snprintf(renamed, sizeof renamed, "blk.%.*s.%s.weight", name.digits, name.layer, module);
    else
        snprintf(renamed, sizeof renamed, "%s.weight", module);
    return ls_source_rename(entry, renamed, err);
}

/* ---- Ternary weights ---- */

static bool read_scalar(const ls_tensor *tensor, float *value) {
    if (tensor->rows * tensor->columns != 1) return false;
    union {
        float full;
        uint16_t half;
    } aligned;
    memcpy(&aligned, tensor->data, ls_tensor_bytes(tensor));
    *value = ls_float_at(&aligned, tensor->format->layout, 0);
    return isfinite(*value);
}

static ls_status take_scale(ls_source *source, ls_tensor *tensor, ls_ternary_form form, const char *path,
                            ls_error *err) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_scale", tensor->name);
    const ls_tensor *stored = ls_source_take(source, name);
    float scale;
    if (stored && read_scalar(stored, &scale)) {
        tensor->scale = form == LS_TERNARY_DIVIDE ? 1.0F / scale : scale;
        if (isfinite(tensor->scale)) return LS_OK;
    }
    return ls_fail(err, LS_ERR_FORMAT, "%s: %s is missing or is not one usable number; download the model again", path,
                   name);
}

static ls_status settle_format(ls_source *source, ls_tensor *tensor, const ls_storage *storage, const char *path,
                               ls_error *err) {
    const split_name name = split(tensor->name);
    const ls_ternary_form form =
        name.digits && module_of_weight(projections, name.rest) ? storage->ternary : LS_TERNARY_NONE;
    const bool packed = tensor->format == &ls_format_ternary_rows;
    const bool should_be_packed = form == LS_TERNARY_DIVIDE || form == LS_TERNARY_MULTIPLY;
    if (packed && should_be_packed) return take_scale(source, tensor, form, path, err);
    if (packed || (should_be_packed && !storage->some_left_float))
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: tensor %s holds %s, against the quantization_config of config.json; take the weights and "
                       "the config from the same revision",
                       path, tensor->name, packed ? "packed bytes (U8)" : "floats");
    if (form == LS_TERNARY_MASTERS) {
        ls_tensor_make_ternary(tensor);
        ls_source_release(tensor);
    }
    return LS_OK;
}

/* ---- Tensors that say nothing new ---- */

static bool is_rope_table(const char *name) { return strstr(name, "rotary_emb.inv_freq") != NULL; }

static bool same_weights(const ls_tensor *a, const ls_tensor *b) {
    return a->format == b->format && a->rows == b->rows && a->columns == b->columns &&
           memcmp(a->data, b->data, ls_tensor_bytes(a)) == 0;
}

/* A tied table may be stored under either of its names, or under both. */
static ls_status tie_head(ls_source *source, const char *path, ls_error *err) {
    ls_source_entry *head = ls_source_find(source, LS_HEAD_NAME);
    const ls_source_entry *embedding = ls_source_find(source, LS_EMBEDDING_NAME);
    if (!head) return LS_OK;
    if (!embedding) {
        LS_TRY(ls_source_rename(head, LS_EMBEDDING_NAME, err));
        return ls_source_index(source, path, err);
    }
    if (!same_weights(&head->tensor, &embedding->tensor))
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: lm_head.weight differs from the embedding that config.json ties it to; set "
                       "tie_word_embeddings to false to use it",
                       path);
    head->taken = true;
    ls_source_release(&head->tensor);
    return LS_OK;
}

ls_status ls_model_check_folder(const char *folder, ls_error *err) {
    if (!folder) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_check_folder needs a path");
    ls_config config = {0};
    ls_storage storage;
    const ls_environment caller = ls_environment_enter();
    const ls_status status = ls_folder_read_config(folder, &config, &storage, err);
    ls_environment_leave(caller);
    return status;
}

ls_status ls_load_folder(ls_source *source, const char *path, ls_error *err) {
    ls_storage storage;
    LS_TRY(ls_folder_read_config(path, &source->config, &storage, err));
    LS_TRY(ls_folder_read_tensors(source, path, err));
    LS_TRY(ls_source_index(source, path, err));
    for (size_t i = 0; i < source->count; i++) {
        ls_source_entry *entry = &source->entries[i];
        if (is_rope_table(entry->tensor.name)) entry->taken = true;
        LS_TRY(settle_format(source, &entry->tensor, &storage, path, err));
    }
    for (size_t i = 0; i < source->count; i++) LS_TRY(give_gguf_name(&source->entries[i], &storage, err));
    LS_TRY(ls_source_index(source, path, err));
    return source->config.tied_head ? tie_head(source, path, err) : LS_OK;
}
