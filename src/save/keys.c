#include "save/keys.h"

#include "base/memory.h"
#include "chat/chat.h"
#include "text/write_gguf.h"

#include <stdio.h>

enum { KEY_SIZE = 96, QUANTIZATION_VERSION = 2 };

static void put_text(ls_gguf_writer *w, const char *key, const char *text) {
    ls_gguf_put_string(w, key, text, strlen(text));
}

/* ---- From a GGUF file ---- */

/* Whether a key is about how the file was stored, not about its model. */
static bool is_outdated(ls_gguf_string name) {
    static const char *const starts[] = {"general.file_type", "general.alignment", "general.quantization_version",
                                         "split.", "quantize."};
    for (size_t i = 0; i < LS_COUNT(starts); i++)
        if (name.length >= strlen(starts[i]) && memcmp(name.data, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

static void copy_keys(ls_gguf_writer *w, const ls_gguf *gguf) {
    ls_gguf_string name, stored;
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
    put_size(k, "rope.dimension_count", c->head_size);
    put_number(k, "rope.freq_base", c->rope.base);
    if (c->window_rope_base != 0) put_number(k, "rope.freq_base_swa", c->window_rope_base);
    if (c->rope.factor == 1 || c->rope.original_context != 0) return;
    put_text(k->writer, key(k, "rope.scaling.type"), "linear");
    put_number(k, "rope.scaling.factor", c->rope.factor);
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
    put_text(w, "general.architecture", k.family->gguf_names[0]);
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
    put_windows(&k, c);
    if (c->attention_scale != ls_gguf_usual_scale(c))
        put_number(&k, "attention.scale",
                   c->attention_scale != 0 ? c->attention_scale : 1 / sqrtf((float)c->head_size));
    if (c->activation != k.family->defaults.activation)
        put_text(w, key(&k, "hidden_activation"), ls_activation_name(c->activation));
}

/* A folder with nothing of a tokenizer is a model for token ids, as a shape is. */
static ls_status put_tokenizer(ls_gguf_writer *w, const ls_source *source, const char *path, ls_error *err) {
    static const char *const files[] = {"tokenizer.json", "tokenizer.model", "vocab.json"};
    bool any = false;
    for (size_t i = 0; source->shards && i < LS_COUNT(files); i++) any |= ls_folder_has(path, files[i]);
    if (!any) {
        put_text(w, "tokenizer.ggml.model", "none");
        return LS_OK;
    }
    ls_tokenizer *tokenizer;
    LS_TRY(ls_tokenizer_open(path, &tokenizer, err));
    const ls_status status = ls_tokenizer_export(tokenizer, w, source->config.vocabulary, err);
    ls_chat_export(tokenizer, w);
    ls_tokenizer_close(tokenizer);
    return status;
}

/* llama.cpp's and bitnet.cpp's numbers for a file that is mostly of one format. */
static uint32_t file_type(const ls_format *format) {
    return format == &ls_format_q4_0    ? 2
           : format == &ls_format_q8_0  ? 7
           : format == &ls_format_tq2_0 ? 37
           : format == &ls_format_i2_s  ? 40
                                        : 1;
}

ls_status ls_save_keys(ls_gguf_writer *w, const ls_source *source, const char *path, const ls_format *format,
                       ls_error *err) {
    if (source->parts) {
        copy_keys(w, source->parts[0]);
    } else {
        put_config(w, &source->config);
        LS_TRY(put_tokenizer(w, source, path, err));
    }
    ls_gguf_put_u32(w, "general.file_type", file_type(format));
    ls_gguf_put_u32(w, "general.quantization_version", QUANTIZATION_VERSION);
    return LS_OK;
}
