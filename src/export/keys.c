#include "export/keys.h"

#include "base/memory.h"
#include "chat/chat.h"
#include "io/gguf/config.h"
#include "tokenizer/write_gguf.h"

enum { QUANTIZATION_VERSION = 2 };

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
        ls_gguf_write_config(w, &source->config);
        LS_TRY(put_tokenizer(w, source, path, err));
    }
    ls_gguf_put_u32(w, "general.file_type", format->gguf_file_type);
    ls_gguf_put_u32(w, "general.quantization_version", QUANTIZATION_VERSION);
    return LS_OK;
}
