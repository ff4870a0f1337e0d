/* A tokenizer for random weights, so that all that takes text can be timed and tested on them. Text becomes a token for
 * each byte. ChatML's two markers follow those, and every other id stands for itself: " 300". */
#include "base/error.h"
#include "base/memory.h"
#include "io/source.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/tokenizer.h"

#include <stdio.h>

static ls_status set_token(ls_vocabulary *vocabulary, size_t id, ls_error *err) {
    static const char *const markers[] = {"<|im_start|>", "<|im_end|>"};
    if (id >= LS_BYTE_VALUES && id < LS_BYTE_VALUES + LS_COUNT(markers))
        return ls_vocabulary_set(vocabulary, id, ls_str_of(markers[id - LS_BYTE_VALUES]), LS_TOKEN_CONTROL, err);
    char text[24] = {(char)id}, letters[sizeof text * LS_MAX_LETTER];
    const size_t length = id < LS_BYTE_VALUES ? 1 : (size_t)snprintf(text, sizeof text, " %zu", id);
    const ls_str spelling = {letters, ls_alphabet_spell(letters, (ls_str){text, length})};
    return ls_vocabulary_set(vocabulary, id, spelling, LS_TOKEN_NORMAL, err);
}

ls_status ls_tokenizer_make_up(ls_tokenizer *tokenizer, ls_error *err) {
    ls_source *source;
    LS_TRY(ls_source_open(tokenizer->path, &source, err));
    const size_t count = ls_source_config(source)->vocabulary;
    ls_source_close(source);
    LS_TRY(ls_vocabulary_create(&tokenizer->vocabulary, count, false, err));
    for (size_t id = 0; id < count; id++) LS_TRY(set_token(&tokenizer->vocabulary, id, err));
    LS_TRY(ls_vocabulary_index(&tokenizer->vocabulary, tokenizer->path, err));
    return ls_bpe_create(&tokenizer->bpe, &tokenizer->vocabulary, 0, tokenizer->path, err);
}
