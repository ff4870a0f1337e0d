/* Reads a tokenizer from GGUF metadata. */
#include "base/error.h"
#include "base/memory.h"
#include "load/gguf.h"
#include "load/source.h"
#include "text/advice.h"
#include "text/tokenizer.h"

#define KEY "tokenizer.ggml."

#define LLAMA3_PATTERN                                                                                                 \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"           \
    "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* A GGUF file gives only a name for its pre-tokenizer. */
typedef struct {
    const char *name;
    const char *passes[LS_MAX_PASSES];
    bool whole_words, adds_bos;
} pre_tokenizer;

static const pre_tokenizer pre_tokenizers[] = {
    {.name = "gpt-2", .passes = {LS_GPT2_PATTERN}},
    {.name = "smollm", .passes = {"\\p{N}", LS_GPT2_PATTERN}},
    {.name = "llama-bpe", .passes = {LLAMA3_PATTERN}, .whole_words = true, .adds_bos = true},
    {.name = "llama3", .passes = {LLAMA3_PATTERN}, .whole_words = true, .adds_bos = true},
    {.name = "llama-v3", .passes = {LLAMA3_PATTERN}, .whole_words = true, .adds_bos = true},
    {.name = "falcon", .passes = {LS_PUNCTUATION_CLASS "+", LS_GPT2_PATTERN, "[0-9]{3}"}},
    {.name = "falcon3", .passes = {LS_PUNCTUATION_CLASS "+", LS_GPT2_PATTERN, "[0-9]"}},
    {.name = "falcon_e", .passes = {LS_PUNCTUATION_CLASS "+", LS_GPT2_PATTERN, "[0-9]"}},
    {.name = "default", .passes = {"[\\p{P}$+<=>^~|]+", LS_GPT2_PATTERN, "\\p{N}+", "[0-9]{3}"}},
};

enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3, TYPE_USER = 4, TYPE_UNUSED = 5 };

static ls_span span_of(ls_gguf_string string) { return (ls_span){string.data, string.length}; }

/* Empty if the key is absent. */
static ls_status get_text(const ls_gguf *gguf, const char *key, ls_span *text, ls_error *err) {
    ls_gguf_string string = {"", 0};
    LS_TRY(ls_gguf_get_string(gguf, key, &string, err));
    *text = span_of(string);
    return LS_OK;
}

static ls_status check_family(const ls_gguf *gguf, const char *path, ls_error *err) {
    ls_span family;
    LS_TRY(get_text(gguf, KEY "model", &family, err));
    if (ls_span_is(family, "gpt2")) return LS_OK;
    if (ls_span_is(family, "llama")) return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: " LS_NO_SENTENCEPIECE, path);
    if (!family.length || ls_span_is(family, "none") || ls_span_is(family, "no_vocab"))
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s holds no tokenizer; " LS_USE_IDS, path);
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: the tokenizer is \"%.*s\", not byte-level BPE; " LS_USE_IDS, path,
                   LS_SPAN_ARGS(family));
}

static ls_status find_pre_tokenizer(const ls_gguf *gguf, bool is_bitnet, const char *path, const pre_tokenizer **out,
                                    ls_error *err) {
    ls_span name;
    LS_TRY(get_text(gguf, KEY "pre", &name, err));
    /* BitNet's file names none, though it was trained with Llama 3's. */
    if (!name.length || ls_span_is(name, "default")) name = ls_span_of(is_bitnet ? "llama-bpe" : "default");
    for (size_t i = 0; i < LS_COUNT(pre_tokenizers); i++) {
        *out = &pre_tokenizers[i];
        if (ls_span_is(name, pre_tokenizers[i].name)) return LS_OK;
    }
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: unknown pre-tokenizer \"%.*s\"; " LS_USE_IDS, path,
                   LS_SPAN_ARGS(name));
}

static ls_token_kind kind_of(int64_t type) {
    switch (type) {
    case TYPE_UNKNOWN:
    case TYPE_CONTROL: return LS_TOKEN_CONTROL;
    case TYPE_USER: return LS_TOKEN_USER;
    case TYPE_UNUSED: return LS_TOKEN_UNUSED;
    default: return LS_TOKEN_NORMAL;
    }
}

static ls_status read_tokens(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    ls_gguf_array tokens = {0}, types = {0};
    LS_TRY(ls_gguf_get_strings(gguf, KEY "tokens", &tokens, err));
    LS_TRY(ls_gguf_get_integers(gguf, KEY "token_type", &types, err));
    if (!tokens.count || tokens.count > LS_MAX_VOCABULARY || (types.count && types.count != tokens.count))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has %zu tokens and %zu token types; download it again",
                       tokenizer->path, tokens.count, types.count);
    LS_TRY(ls_vocabulary_create(&tokenizer->vocabulary, tokens.count, err));
    for (size_t id = 0; tokens.count; id++) {
        const ls_token_kind kind = kind_of(types.count ? ls_gguf_next_integer(&types) : TYPE_NORMAL);
        LS_TRY(ls_vocabulary_set(&tokenizer->vocabulary, id, span_of(ls_gguf_next_string(&tokens)), kind, err));
    }
    return ls_vocabulary_index(&tokenizer->vocabulary, err);
}

static ls_status read_merges(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    if (!ls_gguf_has(gguf, KEY "merges"))
        return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer has no merges; convert the model again", tokenizer->path);
    ls_gguf_array merges = {0};
    LS_TRY(ls_gguf_get_strings(gguf, KEY "merges", &merges, err));
    ls_status status = ls_bpe_create(&tokenizer->bpe, &tokenizer->vocabulary, merges.count, tokenizer->path, err);
    ls_bytes scratch = {0};
    while (status == LS_OK && merges.count)
        status = ls_bpe_add_line(&tokenizer->bpe, span_of(ls_gguf_next_string(&merges)), &scratch, err);
    ls_free(scratch.data);
    return status;
}

static ls_status read_bos(ls_tokenizer *tokenizer, const ls_gguf *gguf, bool adds_bos, ls_error *err) {
    int64_t id = LS_NO_TOKEN;
    LS_TRY(ls_gguf_get_bool(gguf, KEY "add_bos_token", &adds_bos, err));
    if (!adds_bos) return LS_OK;
    LS_TRY(ls_gguf_get_integer(gguf, KEY "bos_token_id", &id, err));
    return ls_tokenizer_set_bos(tokenizer, id, err);
}

static ls_status read_ends(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    static const char *const keys[] = {KEY "eos_token_id", KEY "eot_token_id", KEY "eom_token_id"};
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        int64_t id = LS_NO_TOKEN;
        LS_TRY(ls_gguf_get_integer(gguf, keys[i], &id, err));
        ls_tokenizer_add_end(tokenizer, id);
    }
    return LS_OK;
}

static ls_status read_metadata(ls_tokenizer *tokenizer, const ls_gguf *gguf, ls_error *err) {
    LS_TRY(check_family(gguf, tokenizer->path, err));
    ls_span architecture;
    LS_TRY(get_text(gguf, "general.architecture", &architecture, err));
    const bool is_bitnet = ls_span_is(architecture, "bitnet-b1.58") || ls_span_is(architecture, "bitnet-25");

    const pre_tokenizer *pre;
    LS_TRY(find_pre_tokenizer(gguf, is_bitnet, tokenizer->path, &pre, err));
    for (size_t i = 0; i < LS_MAX_PASSES && pre->passes[i]; i++)
        LS_TRY(ls_splitter_add(&tokenizer->splitter, pre->passes[i], tokenizer->path, err));
    tokenizer->splitter.raw_passes = tokenizer->splitter.pass_count;

    LS_TRY(read_tokens(tokenizer, gguf, err));
    LS_TRY(read_merges(tokenizer, gguf, err));
    tokenizer->bpe.whole_words = pre->whole_words;
    LS_TRY(read_bos(tokenizer, gguf, pre->adds_bos, err));
    LS_TRY(read_ends(tokenizer, gguf, err));
    return ls_chat_read_gguf(tokenizer, gguf, err);
}

ls_status ls_tokenizer_read_gguf(ls_tokenizer *tokenizer, ls_error *err) {
    ls_gguf *gguf;
    LS_TRY(ls_gguf_open(tokenizer->path, &gguf, err));
    const ls_status status = read_metadata(tokenizer, gguf, err);
    ls_gguf_close(gguf);
    return status;
}
