/* Small vocabularies, written as GGUF or as a folder, and assertions about tokenizers made from them.
 *
 * Expected tokens are written as their spellings with spaces between. In the byte-level vocabulary a space
 * is spelled Ġ, and a newline Ċ. */
#ifndef LS_TESTS_TINY_TOKENIZER_H
#define LS_TESTS_TINY_TOKENIZER_H

#include "support/model_files.h"

#include <lockstep/text.h>

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The control tokens and one user token come first. */
enum { TINY_BEGIN, TINY_END_OF_TEXT, TINY_EOT, TINY_IM_START, TINY_IM_END, TINY_STOP, TINY_USER_TOKEN };

/* The tokens and merges, BOS and EOS. With `pre` NULL that key is left out. */
gguf_draft tiny_tokenizer_gguf(const char *architecture, const char *pre);

/* Writes tokenizer.json, with GPT-2's pre-tokenizer, and gives the folder. `changes` is JSON to lay over it, in which
 * single quotes stand for double ones. A token there takes the place of the one that had its id. */
const char *tiny_tokenizer_folder(const char *changes);

/* The same for SentencePiece, with Llama 2's steps. Its only byte tokens are those of a newline and of TINY_EMOJI. */
#define TINY_EMOJI "\xF0\x9F\xA6\x99"
enum { TINY_UNKNOWN, TINY_BOS, TINY_EOS, TINY_START_OF_TURN, TINY_END_OF_TURN, TINY_TAG };
gguf_draft tiny_sentencepiece_gguf(const char *architecture);
const char *tiny_sentencepiece_folder(const char *changes);

ls_tokenizer *tokenizer_open(const char *path);

/* Opening fails with a message that names the path, holds `cause`, and gives a way out after a semicolon. */
void assert_tokenizer_refused(const char *path, ls_status status, const char *cause);

/* Takes byte-level tokens, and frees them. */
void assert_spelled(int32_t *tokens, size_t count, const char *want);
void assert_encodes(const char *path, const char *text, uint32_t flags, const char *want);

#endif
