#include "tokenizer/pre_tokenizers.h"

#include "base/memory.h"

/* The patterns are spelled exactly as in tokenizer.json, by which they are recognised. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

static const char llama3[] = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES;
static const char qwen2[] = CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" SPACES;
static const char qwen35[] = CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES;
static const char gpt4o[] = LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION
                                       "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" SPACES;
static const char gpt2[] = LS_GPT2_PATTERN, punctuation[] = LS_PUNCTUATION_CLASS "+";

/* A name is read by its first row. Further rows are other forms that tokenizer.json gives the same model. */
static const ls_pre_tokenizer pre_tokenizers[] = {
    {.name = "gpt-2", .passes = {gpt2}},
    {.name = "smollm", .passes = {"\\p{N}", gpt2}},
    {.name = "llama-bpe", .passes = {llama3}, .whole_words = true, .adds_bos = true},
    {.name = "llama3", .passes = {llama3}, .whole_words = true, .adds_bos = true},
    {.name = "llama-v3", .passes = {llama3}, .whole_words = true, .adds_bos = true},
    {.name = "smaug-bpe", .passes = {llama3}},
    {.name = "qwen2", .passes = {qwen2}, .composes = true},
    {.name = "deepseek-r1-qwen", .passes = {qwen2}, .composes = true},
    {.name = "qwen35", .passes = {qwen35}, .composes = true},
    {.name = "gpt-4o", .passes = {gpt4o}, .whole_words = true},
    {.name = "falcon", .passes = {punctuation, gpt2, "[0-9]{3}"}},
    {.name = "falcon", .passes = {punctuation, gpt2, "\\p{N}+", "[0-9][0-9][0-9]"}, .spelled_passes = 2},
    {.name = "falcon3", .passes = {punctuation, gpt2, "[0-9]"}},
    {.name = "falcon3", .passes = {punctuation, gpt2, "\\p{N}"}, .spelled_passes = 1},
    {.name = "falcon3", .passes = {punctuation, gpt2, "[0-9]"}, .spelled_passes = 1},
    {.name = "falcon3", .passes = {punctuation, gpt2, "\\p{N}+", "[0-9]"}, .spelled_passes = 2},
    {.name = "falcon_e", .passes = {punctuation, gpt2, "[0-9]"}},
    {.name = "default", .passes = {"[\\p{P}$+<=>^~|]+", gpt2, "\\p{N}+", "[0-9]{3}"}},
};

/* BitNet's official file names no pre-tokenizer, and nor do files from before there were names. */
static const struct {
    const char *architecture, *name;
} usual_names[] = {{"bitnet", "llama-bpe"}, {"bitnet-25", "llama-bpe"}, {"bitnet-b1.58", "llama-bpe"},
                   {"gpt2", "gpt-2"},       {"qwen2", "qwen2"},         {"qwen3", "qwen2"}};

static const char *usual_name(ls_str architecture) {
    for (size_t i = 0; i < LS_COUNT(usual_names); i++)
        if (ls_str_is(architecture, usual_names[i].architecture)) return usual_names[i].name;
    return "default";
}

const ls_pre_tokenizer *ls_pre_tokenizer_find(ls_str name, ls_str architecture) {
    if (!name.length || ls_str_is(name, "default")) name = ls_str_of(usual_name(architecture));
    for (size_t i = 0; i < LS_COUNT(pre_tokenizers); i++)
        if (ls_str_is(name, pre_tokenizers[i].name)) return &pre_tokenizers[i];
    return NULL;
}

static bool describes(const ls_pre_tokenizer *pre, const ls_tokenizer *tokenizer) {
    const ls_splitter *splitter = &tokenizer->splitter;
    size_t count = 0;
    for (; count < LS_MAX_PASSES && pre->passes[count]; count++)
        if (count == splitter->pass_count ||
            strcmp(pre->passes[count], ls_pattern_source(splitter->passes[count])) != 0)
            return false;
    return count == splitter->pass_count && count - pre->spelled_passes == splitter->raw_passes &&
           pre->whole_words == tokenizer->bpe.whole_words && pre->composes == tokenizer->normalizer.composes;
}

static bool merges_digits(const ls_vocabulary *vocabulary) {
    for (int32_t id = 0; (size_t)id < vocabulary->count; id++) {
        const ls_str piece = ls_vocabulary_piece(vocabulary, id);
        if (ls_vocabulary_kind(vocabulary, id) != LS_TOKEN_NORMAL || piece.length == 1) continue;
        for (size_t i = 0; i < piece.length; i++)
            if (piece.data[i] >= '0' && piece.data[i] <= '9') return true;
    }
    return false;
}

const char *ls_pre_tokenizer_name(const ls_tokenizer *tokenizer) {
    for (size_t i = 0; i < LS_COUNT(pre_tokenizers); i++) {
        const char *name = pre_tokenizers[i].name;
        if (!describes(&pre_tokenizers[i], tokenizer)) continue;
        /* llama.cpp takes "falcon3" for Llama 3's pattern. "falcon" differs only in how it groups digits. */
        return strcmp(name, "falcon3") == 0 && !merges_digits(&tokenizer->vocabulary) ? "falcon" : name;
    }
    return NULL;
}
