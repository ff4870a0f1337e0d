#include "tokenizer/read.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/source.h"
#include "models/model.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/readers.h"

#include <stdio.h>

enum { LONGEST_TOKEN = 4096 }; /* in bytes. Matching may go that far from each byte of a text */

/* A tokenizer for random weights, so that all that takes text can be timed and tested on them. Text becomes a token for
 * each byte. ChatML's two markers follow those, and every other id stands for itself: " 300". An embedder's texts
 * lie between the markers. */
static ls_status set_token(ls_vocabulary *vocabulary, size_t id, ls_error *err) {
    static const char *const markers[] = {"<|im_start|>", "<|im_end|>"};
    if (id >= LS_BYTE_VALUES && id < LS_BYTE_VALUES + LS_COUNT(markers))
        return ls_vocabulary_set(vocabulary, id, ls_str_of(markers[id - LS_BYTE_VALUES]), LS_TOKEN_CONTROL, err);
    char text[24] = {(char)id}, letters[sizeof text * LS_MAX_LETTER];
    const size_t length = id < LS_BYTE_VALUES ? 1 : (size_t)snprintf(text, sizeof text, " %zu", id);
    const ls_str spelling = {letters, ls_alphabet_spell(letters, (ls_str){text, length})};
    return ls_vocabulary_set(vocabulary, id, spelling, LS_TOKEN_NORMAL, err);
}

static ls_status make_up(ls_tokenizer *tokenizer, ls_error *err) {
    ls_source *source;
    LS_TRY(ls_source_open(tokenizer->path, &source, err));
    const ls_config *config = ls_source_config(source);
    const size_t count = config->vocabulary;
    if (config->embedding.pooling) {
        tokenizer->bos = LS_BYTE_VALUES;
        tokenizer->ending = LS_BERT_ENDING;
        tokenizer->ending.end = LS_BYTE_VALUES + 1;
    }
    ls_source_close(source);
    LS_TRY(ls_vocabulary_grow(&tokenizer->vocabulary, count, err));
    for (size_t id = 0; id < count; id++) LS_TRY(set_token(&tokenizer->vocabulary, id, err));
    return ls_bpe_create(&tokenizer->bpe, &tokenizer->vocabulary, 0, tokenizer->path, err);
}

/* A GGUF file declares one EOS, which is often not the token that ends a turn: BitNet's leaves out <|eot_id|>. */
static const char *const end_spellings[] = {"<|eot_id|>",    "<|eom_id|>",    "<|end_of_text|>", "<|im_end|>",
                                            "<|endoftext|>", "<end_of_turn>", "<eos>",           "</s>",
                                            "<|return|>",    "<|call|>",      "<turn|>",         "<|tool_response>"};

static void add_usual_ends(ls_tokenizer *tokenizer) {
    const ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    ls_tokenizer_add_end(tokenizer, tokenizer->named.eos);
    for (size_t i = 0; i < LS_COUNT(end_spellings); i++)
        ls_tokenizer_add_end(tokenizer, ls_vocabulary_find_control(vocabulary, end_spellings[i]));
    /* In gpt-oss, which has <|return|>, this closes the reasoning that comes before the answer. */
    if (ls_vocabulary_find_control(vocabulary, "<|return|>") == LS_NO_TOKEN)
        ls_tokenizer_add_end(tokenizer, ls_vocabulary_find_control(vocabulary, "<|end|>"));
}

static ls_status list_added_tokens(ls_tokenizer *tokenizer, ls_error *err) {
    ls_vocabulary *vocabulary = &tokenizer->vocabulary;
    if (vocabulary->longest > LONGEST_TOKEN)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: a token has %zu bytes, and the limit is %d; " LS_USE_IDS,
                       tokenizer->path, vocabulary->longest, LONGEST_TOKEN);
    /* After Prepend, a normalized token takes in the space before it, and so stands for that too. */
    for (int32_t id = 0; tokenizer->normalizer.prepends && (size_t)id < vocabulary->count; id++)
        if (vocabulary->tokens[id].normalized && vocabulary->tokens[id].kind == LS_TOKEN_USER)
            LS_TRY(ls_vocabulary_prepend_space(vocabulary, id, err));
    LS_TRY(ls_added_tokens_create(&tokenizer->raw_tokens, vocabulary, NULL, err));
    return ls_added_tokens_create(&tokenizer->normalized_tokens, vocabulary, &tokenizer->normalizer, err);
}

ls_status ls_tokenizer_read(ls_tokenizer *tokenizer, const char *path, const ls_gguf *gguf, ls_error *err) {
    tokenizer->bos = tokenizer->ending.end = LS_NO_TOKEN;
    tokenizer->named = (ls_named_tokens){LS_NO_TOKEN, LS_NO_TOKEN, LS_NO_TOKEN, LS_NO_TOKEN};
    tokenizer->path = ls_strndup(path, strlen(path));
    if (!tokenizer->path) return ls_out_of_memory(err);
    if (gguf) {
        LS_TRY(ls_tokenizer_read_gguf(tokenizer, gguf, err));
    } else if (ls_is_shape(path)) {
        LS_TRY(make_up(tokenizer, err));
    } else {
        LS_TRY(ls_tokenizer_read_json(tokenizer, err));
        LS_TRY(ls_tokenizer_read_folder(tokenizer, err));
    }
    add_usual_ends(tokenizer);
    return list_added_tokens(tokenizer, err);
}
