#include "export/keys.h"

#include "base/memory.h"
#include "chat/chat.h"
#include "tokenizer/write_gguf.h"

#include <stdio.h>

enum { KEY_SIZE = 96, QUANTIZATION_VERSION = 2 };

/* ---- From a GGUF file ---- */

/* Whether a key is about how the file was stored, not about its model. */
static bool is_outdated(ls_str name) {
    static const char *const starts[] = {"general.file_type", "general.alignment", "general.quantization_version",
                                         "split.", "quantize."};
    for (size_t i = 0; i < LS_COUNT(starts); i++)
        if (name.length >= strlen(starts[i]) && memcmp(name.data, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

static void copy_keys(ls_gguf_writer *w, const ls_gguf *gguf) {
    ls_str name, stored;
    for (size_t i = 0; ls_gguf_key(gguf, i, &name, &stored); i++)
        if (!is_outdated(name)) ls_gguf_put_copy(w, stored);
}

/* ---- From a config ---- */

typedef struct {
    ls_gguf_writer *writer;
    const ls_family *family;
    char key[KEY_SIZE];
} keys;

static const char *key(keys *k, const char *suffix) {
    snprintf(k->key, sizeof k->key, "%s.%s", k->family->gguf_names[0], suffix);
    return k->key;
}

static void put_size(keys *k, const char *suffix, uint32_t value) { ls_gguf_put_u32(k->writer, key(k, suffix), value); }
static void put_number(keys *k, const char *suffix, double value) {
    ls_gguf_put_f32(k->writer, key(k, suffix), (float)value);
}

/* Llama 3's scaling goes into a tensor instead. */
static void put_rope(keys *k, const ls_config *c) {
    put_size(k, "rope.dimension_count", (uint32_t)ls_config_rotated(c));
    put_number(k, "rope.freq_base", c->rope.base);
    if (c->window_rope_base != 0) put_number(k, "rope.freq_base_swa", c->window_rope_base);
    if (!c->rope.yarn && (c->rope.factor == 1 || c->rope.original_context != 0)) return;
    ls_gguf_put_text(k->writer, key(k, "rope.scaling.type"), c->rope.yarn ? "yarn" : "linear");
    put_number(k, "rope.scaling.factor", c->rope.factor);
    if (!c->rope.yarn) return;
    put_size(k, "rope.scaling.original_context_length", (uint32_t)c->rope.original_context);
    put_number(k, "rope.scaling.yarn_beta_slow", c->rope.low_factor);
    put_number(k, "rope.scaling.yarn_beta_fast", c->rope.high_factor);
}

/* Other runners want these. The sections share the pairs among time, height and width, which for text are the same. */
static void put_delta_extras(keys *k, const ls_config *c) {
    const int32_t pairs = (int32_t)c->rotated / 2, sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    put_size(k, "ssm.inner_size", c->delta.value_heads * c->delta.size);
    ls_gguf_put_array(k->writer, key(k, "rope.dimension_sections"), LS_GGUF_I32, LS_COUNT(sections));
    ls_gguf_add_bytes(k->writer, sections, sizeof sections);
}

static void put_windows(keys *k, const ls_config *c) {
    if (!memchr(c->windowed, true, c->layers)) return;
    put_size(k, "attention.sliding_window", c->window);
    const bool *first_full = memchr(c->windowed, false, c->layers);
    const uint32_t period = 1 + (first_full ? (uint32_t)(first_full - c->windowed) : c->layers);
    ls_config periodic = *c;
    ls_config_set_period(&periodic, period);
    if (memcmp(periodic.windowed, c->windowed, c->layers) == 0) {
        put_size(k, "attention.sliding_window_pattern", period);
        return;
    }
    ls_gguf_put_array(k->writer, key(k, "attention.sliding_window_pattern"), LS_GGUF_BOOL, c->layers);
    ls_gguf_add_bytes(k->writer, c->windowed, c->layers);
}

static void put_config(ls_gguf_writer *w, const ls_config *c) {
    keys k = {.writer = w, .family = ls_family_named(c->architecture)};
    const bool gpt2 = k.family->pass == LS_PASS_GPT2;
    ls_gguf_put_text(w, "general.architecture", k.family->gguf_names[0]);
    put_size(&k, "vocab_size", c->vocabulary);
    put_size(&k, "block_count", c->layers);
    put_size(&k, "context_length", c->context_length);
    put_size(&k, "embedding_length", c->width);
    put_size(&k, "feed_forward_length", c->ffn_width);
    put_size(&k, "attention.head_count", c->heads);
    put_size(&k, "attention.head_count_kv", c->kv_heads);
    put_size(&k, "attention.key_length", c->head_size);
    put_size(&k, "attention.value_length", c->head_size);
    put_number(&k, gpt2 ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", c->norm_epsilon);
    if (!gpt2) put_rope(&k, c);
    for (const ls_size_key *size = k.family->sizes; size && size->gguf; size++)
        put_size(&k, size->gguf, *ls_size_in(c, size));
    if (c->attention_period) put_delta_extras(&k, c);
    put_windows(&k, c);
    if (c->attention_scale != ls_gguf_usual_scale(c))
        put_number(&k, "attention.scale",
                   c->attention_scale != 0 ? c->attention_scale : 1 / sqrtf((float)c->head_size));
    if (c->activation != k.family->defaults.activation)
        ls_gguf_put_text(w, key(&k, "hidden_activation"), ls_activation_name(c->activation));
}

/* A folder with nothing of a tokenizer is a model for token ids, as a shape is. */
static ls_status put_tokenizer(ls_gguf_writer *w, const ls_source *source, const char *path, ls_error *err) {
    static const char *const files[] = {"tokenizer.json", "tokenizer.model", "vocab.json"};
    bool any = false;
    for (size_t i = 0; source->shards && i < LS_COUNT(files); i++) any |= ls_folder_has(path, files[i]);
    if (!any) {
        ls_gguf_put_text(w, "tokenizer.ggml.model", "none");
        return LS_OK;
    }
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    ls_status status = ls_chat_check(tokenizer, err); /* or the file would quietly lack its template */
    if (status == LS_OK) status = ls_tokenizer_export(tokenizer, w, source->config.vocabulary, err);
    ls_chat_export(tokenizer, w);
    ls_tokenizer_close(tokenizer);
    return status;
}

ls_status ls_save_keys(ls_gguf_writer *w, const ls_source *source, const char *path, const ls_format *format,
                       ls_error *err) {
    if (source->parts) {
        copy_keys(w, source->parts[0]);
    } else {
        put_config(w, &source->config);
        LS_TRY(put_tokenizer(w, source, path, err));
    }
    ls_gguf_put_u32(w, "general.file_type", format->gguf_file_type);
    ls_gguf_put_u32(w, "general.quantization_version", QUANTIZATION_VERSION);
    return LS_OK;
}
