/* The readers of a tokenizer's files, and the GGUF keys that they share with the writer. */
#ifndef LS_TOKENIZER_READERS_H
#define LS_TOKENIZER_READERS_H

#include "tokenizer/tokenizer.h"

ls_status ls_tokenizer_read_json(ls_tokenizer *tokenizer, ls_error *err);
ls_status ls_tokenizer_read_folder(ls_tokenizer *tokenizer, ls_error *err); /* after ls_tokenizer_read_json */
ls_status ls_tokenizer_read_gguf(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err);

/* Adds a token, or changes the options of one that is there. `options` is its object in one of a folder's files, or
 * NULL. It may make the token special, and overrides `normalized`. */
ls_status ls_tokenizer_add_token(ls_tokenizer *tokenizer, ls_str content, const json_t *options, bool special,
                                 bool normalized, ls_error *err);

#define LS_KEY "tokenizer.ggml."

/* llama.cpp ignores these. They keep what its own keys cannot say. */
#define LS_KEY_ENDS LS_KEY "eos_token_ids"                  /* every token that ends a reply */
#define LS_KEY_PREFIX LS_KEY "space_prefix_scheme"          /* Metaspace's prepend_scheme */
#define LS_KEY_PRESET LS_KEY "pre_variant"                  /* the preset, where "pre" only comes near it */
#define LS_KEY_MERGES LS_KEY "merge_ids"                    /* SentencePiece's merges: left, right and result of each */
#define LS_KEY_ADDED LS_KEY "added_token_ids"               /* added tokens that are typed as normal ones */
#define LS_KEY_NORMALIZED LS_KEY "normalized_token_ids"     /* added tokens that are normalized */
#define LS_KEY_STEPS LS_KEY "steps"                         /* of WordPiece or Unigram: ls_step_names, with spaces */
#define LS_KEY_WORD_CHARACTERS LS_KEY "max_word_characters" /* WordPiece's */
#define LS_KEY_PAIR LS_KEY "pair_form"                      /* ls_ending's separators and second_type */

#define LS_FAMILY_WORDPIECE                                                                                            \
    "bert" /* a word's first token has a mark for a space, and the others no LS_CONTINUATION                           \
            */
#define LS_FAMILY_UNIGRAM "t5"
#define LS_FAMILY_BYTE_LEVEL "gpt2"
#define LS_FAMILY_SENTENCEPIECE "llama"
#define LS_FAMILY_GEMMA4 "gemma4" /* that, with merges in place of scores */

enum { LS_TYPE_NORMAL = 1, LS_TYPE_UNKNOWN, LS_TYPE_CONTROL, LS_TYPE_USER, LS_TYPE_UNUSED, LS_TYPE_BYTE };

#endif
