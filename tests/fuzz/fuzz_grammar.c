/* A schema, or after a digit another kind of grammar. Whatever compiles must have no dead end and accept every token of
 * its masks, and a schema's texts must be JSON with no key twice. */
#include "base/bytes.h"
#include "base/memory.h"
#include "fuzz/harness.h"
#include "numerics/maths.h"

#include <jansson.h>

enum { WORDS = 32, MOST_TOKENS = 48 };

static int32_t pick(const uint32_t *mask, uint64_t random) {
    const int32_t closing = (uint8_t) "\"\"]},"[random % 5];
    if (random >> 8 & 1 && mask[closing / 32] >> closing % 32 & 1) return closing;
    for (uint64_t i = 0; i < 32 * WORDS; i++) {
        const int32_t token = (int32_t)((37 * i + (random >> 16)) % (32 * WORDS));
        if (mask[token / 32] >> token % 32 & 1) return token;
    }
    return LS_NO_TOKEN;
}

static void check_json(const ls_bytes *text) {
    json_error_t error;
    json_t *value =
        json_loadb(text->data, text->length,
                   JSON_ALLOW_NUL | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_REJECT_DUPLICATES, &error);
    REQUIRE(value || json_error_code(&error) == json_error_null_byte_in_key);
    json_decref(value);
}

static void walk(const ls_tokenizer *tokenizer, const ls_grammar *grammar, bool is_json, uint64_t seed) {
    ls_matcher *matcher;
    ls_error err;
    REQUIRE(ls_matcher_open(grammar, &matcher, &err) == LS_OK);
    ls_bytes text = {0};
    uint32_t mask[WORDS];
    for (uint64_t i = 0; i < MOST_TOKENS && fuzz_succeeded(ls_matcher_mask(matcher, mask, WORDS, &err), &err); i++) {
        const int32_t token = pick(mask, ls_random(seed, i));
        REQUIRE(token != LS_NO_TOKEN || !is_json); /* rules may put text after a token that ends the reply */
        if (token == LS_NO_TOKEN) break;
        REQUIRE(ls_matcher_accept(matcher, token, &err) != LS_ERR_ARGUMENT);
        if (ls_tokenizer_is_end(tokenizer, token)) {
            if (is_json) check_json(&text);
            break;
        }
        ls_str piece;
        piece.data = ls_tokenizer_piece(tokenizer, token, &piece.length);
        REQUIRE(ls_bytes_append(&text, piece.data, piece.length, &err) == LS_OK);
    }
    ls_free(text.data);
    ls_matcher_close(matcher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static ls_tokenizer *tokenizer;
    ls_error err;
    if (!tokenizer) REQUIRE(ls_tokenizer_open("shape:tiny-gpt2:q8_0", &tokenizer, &err) == LS_OK);
    const size_t marked = size && *data >= '0' + LS_GRAMMAR_REGEX && *data <= '0' + LS_GRAMMAR_RULES;
    const ls_grammar_kind kind = marked ? (ls_grammar_kind)(*data - '0') : LS_GRAMMAR_JSON_SCHEMA;
    ls_grammar *grammar;
    if (fuzz_succeeded(ls_grammar_open(tokenizer, kind, (const char *)data + marked, size - marked, &grammar, &err),
                       &err))
        walk(tokenizer, grammar, !marked, size);
    ls_grammar_close(grammar);
    return 0;
}
