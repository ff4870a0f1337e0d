/* A folder's tokenizer files or a GGUF vocabulary: encodes and decodes with it, and writes it as GGUF keys. */
#include "base/memory.h"
#include "base/utf8.h"
#include "fuzz/harness.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/write_gguf.h"

enum { TAIL_BYTES = 64 };

static void encode_and_decode(const ls_tokenizer *tokenizer, ls_str text, uint32_t flags) {
    int32_t *tokens;
    size_t count, length;
    char *decoded;
    ls_error err = {""};
    if (!fuzz_succeeded(ls_tokenizer_encode(tokenizer, text.data, text.length, flags, &tokens, &count, &err), &err))
        return;
    for (size_t i = 0; i < count; i++)
        REQUIRE(ls_vocabulary_kind(&tokenizer->vocabulary, tokens[i]) != LS_TOKEN_UNUSED);
    REQUIRE(ls_tokenizer_decode(tokenizer, tokens, count, LS_DECODE_SPECIAL, &decoded, &length, NULL) == LS_OK);
    REQUIRE(ls_utf8_valid_length(decoded, length) == length);
    ls_free(decoded);
    ls_free(tokens);
}

static void chat(const ls_tokenizer *tokenizer) {
    const ls_message message = {"user", "ab <s>", strlen("ab <s>")};
    int32_t *tokens;
    size_t count;
    ls_error err = {""};
    if (fuzz_succeeded(ls_tokenizer_encode_chat(tokenizer, &message, 1, &tokens, &count, &err), &err)) ls_free(tokens);
}

static void export(const ls_tokenizer *tokenizer) {
    ls_gguf_writer writer = {0};
    ls_error err = {""};
    fuzz_succeeded(ls_tokenizer_export(tokenizer, &writer, tokenizer->vocabulary.count, &err), &err);
    ls_free(writer.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ls_tokenizer *tokenizer;
    ls_error err = {""};
    if (!fuzz_succeeded(ls_tokenizer_open(fuzz_unpack(data, size), &tokenizer, &err), &err)) return 0;
    /* The input's own end is the text that mutations can change. */
    const ls_str input = {(const char *)data, size}, tail = ls_str_slice(input, size - LS_MIN(size, TAIL_BYTES), size);
    encode_and_decode(tokenizer, ls_str_of("<s> abc  aab's 1234\n\n\xC3\xA9 e\xCC\x81<b> </s>"), LS_ENCODE_SPECIAL);
    encode_and_decode(tokenizer, tail, LS_ENCODE_BOS);
    encode_and_decode(tokenizer, tail, LS_ENCODE_SPECIAL);
    chat(tokenizer);
    export(tokenizer);
    ls_tokenizer_close(tokenizer);
    return 0;
}
