/* Opens a tokenizer together with its chat templates. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/chat.h"
#include "io/file.h"
#include "io/source.h"
#include "tokenizer/read.h"

ls_status ls_tokenizer_open(const char *path, ls_tokenizer **out, ls_error *err) {
    if (out) *out = NULL;
    if (!path || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "the path or the place for the tokenizer is NULL; give both");
    ls_tokenizer *tokenizer = ls_calloc(1, sizeof *tokenizer);
    if (!tokenizer) return ls_out_of_memory(err);
    ls_gguf *gguf = NULL;
    ls_status status = ls_is_shape(path) || ls_path_is_folder(path) ? LS_OK : ls_gguf_open(path, &gguf, err);
    if (status == LS_OK) status = ls_tokenizer_read(tokenizer, path, gguf, err);
    if (status == LS_OK) status = ls_chat_read(tokenizer, gguf, err);
    ls_gguf_close(gguf);
    if (status == LS_OK)
        *out = tokenizer;
    else
        ls_tokenizer_close(tokenizer);
    return status;
}

void ls_tokenizer_close(ls_tokenizer *tokenizer) {
    if (!tokenizer) return;
    ls_chat_close(tokenizer->chat);
    ls_tokenizer_release(tokenizer);
    ls_free(tokenizer);
}
