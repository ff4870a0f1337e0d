#include "text/tokenizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "load/file.h"

#define SHAPE_PREFIX "shape:"

/* A GGUF file declares one EOS, which is often not the token that ends a turn: BitNet's leaves out <|eot_id|>. */
static const char *const end_spellings[] = {"<|eot_id|>",    "<|eom_id|>",    "<|end_of_text|>", "<|im_end|>",
                                            "<|endoftext|>", "<end_of_turn>", "<eos>",           "</s>",
                                            "<|return|>",    "<|call|>"};

ls_status ls_tokenizer_set_bos(ls_tokenizer *tokenizer, int64_t id, ls_error *err) {
    if (ls_vocabulary_kind(&tokenizer->vocabulary, id) == LS_TOKEN_UNUSED)
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s: texts should start with a BOS token, but the vocabulary has none; download the model again",
                       tokenizer->path);
    tokenizer->bos = (int32_t)id;
    ls_vocabulary_protect(&tokenizer->vocabulary, tokenizer->bos);
    return LS_OK;
}

void ls_tokenizer_add_end(ls_tokenizer *tokenizer, int64_t id) {
    if (ls_vocabulary_kind(&tokenizer->vocabulary, id) == LS_TOKEN_UNUSED) return;
    tokenizer->vocabulary.tokens[id].ends_reply = true;
    ls_vocabulary_protect(&tokenizer->vocabulary, (int32_t)id);
}

static void add_usual_ends(ls_tokenizer *tokenizer) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    ls_tokenizer_add_end(tokenizer, tokenizer->named.eos);
    for (size_t i = 0; i < LS_COUNT(end_spellings); i++)
        ls_tokenizer_add_end(tokenizer, ls_vocabulary_find_control(vocabulary, end_spellings[i]));
    /* In gpt-oss, which has <|return|>, this closes the reasoning that comes before the answer. */
    if (ls_vocabulary_find_control(vocabulary, "<|return|>") == LS_NO_TOKEN)
        ls_tokenizer_add_end(tokenizer, ls_vocabulary_find_control(vocabulary, "<|end|>"));
}

static ls_status read_tokenizer(ls_tokenizer *tokenizer, const char *path, ls_error *err) {
    tokenizer->bos = LS_NO_TOKEN;
    tokenizer->named = (ls_named_tokens){LS_NO_TOKEN, LS_NO_TOKEN, LS_NO_TOKEN, LS_NO_TOKEN};
    tokenizer->path = ls_strndup(path, strlen(path));
    if (!tokenizer->path) return ls_out_of_memory(err);
    LS_TRY(ls_path_is_folder(path) ? ls_tokenizer_read_folder(tokenizer, err) : ls_tokenizer_read_gguf(tokenizer, err));
    add_usual_ends(tokenizer);
    return LS_OK;
}

ls_status ls_tokenizer_open(const char *path, ls_tokenizer **out, ls_error *err) {
    *out = NULL;
    if (strncmp(path, SHAPE_PREFIX, strlen(SHAPE_PREFIX)) == 0)
        return ls_fail(
            err, LS_ERR_UNSUPPORTED,
            "%s: random weights have no tokenizer; use `lockstep logits` or `lockstep bench`, which need none", path);
    ls_tokenizer *tokenizer = ls_calloc(1, sizeof *tokenizer);
    if (!tokenizer) return ls_out_of_memory(err);
    const ls_status status = read_tokenizer(tokenizer, path, err);
    if (status == LS_OK)
        *out = tokenizer;
    else
        ls_tokenizer_close(tokenizer);
    return status;
}

void ls_tokenizer_close(ls_tokenizer *tokenizer) {
    if (!tokenizer) return;
    ls_chat_close(tokenizer->chat);
    ls_bpe_release(&tokenizer->bpe);
    ls_splitter_release(&tokenizer->splitter);
    ls_vocabulary_release(&tokenizer->vocabulary);
    ls_free(tokenizer->path);
    ls_free(tokenizer);
}

const char *ls_tokenizer_piece(const ls_tokenizer *tokenizer, int32_t token, size_t *length) {
    const ls_span piece = ls_vocabulary_piece(&tokenizer->vocabulary, token);
    *length = piece.length;
    return piece.data;
}

bool ls_tokenizer_is_end(const ls_tokenizer *tokenizer, int32_t token) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    return ls_vocabulary_kind(vocabulary, token) != LS_TOKEN_UNUSED && vocabulary->tokens[token].ends_reply;
}
