#include "tokenizer/presets.h"

#include "base/memory.h"
#include "io/keys.h"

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
static const char tekken[] = LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" SPACES;
static const char gpt2[] = LS_GPT2_PATTERN, punctuation[] = LS_PUNCTUATION_CLASS "+";

/* The rows that llama.cpp has no name for are other forms that tokenizer.json gives the same models. */
const ls_preset ls_presets[] = {
    {"gpt-2 phi-2 mpt olmo roberta-bpe", .splits = {gpt2}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b", .splits = {"\\p{N}", gpt2}},
    {"llama-bpe llama3 llama-v3", .splits = {llama3}, .ignore_merges = true, .adds_bos = true},
    {"smaug-bpe dbrx", .splits = {llama3}},
    {"qwen2 deepseek-r1-qwen", .splits = {qwen2}, .nfc = true},
    {"qwen35", .splits = {qwen35}, .nfc = true},
    {"gpt-4o", .splits = {gpt4o}, .ignore_merges = true},
    {"tekken", .splits = {tekken}, .ignore_merges = true, .adds_bos = true},
    {"falcon", .splits = {punctuation, gpt2, "[0-9]{3}"}},
    {"falcon-numbers", "falcon", {punctuation, gpt2, "\\p{N}+", "[0-9][0-9][0-9]"}, .byte_level_splits = 2},
    {"falcon3 falcon_e", "falcon3", .splits = {punctuation, gpt2, "[0-9]"}},
    {"falcon3-digits", "falcon3", {punctuation, gpt2, "\\p{N}"}, .byte_level_splits = 1},
    {"falcon3-ascii", "falcon3", {punctuation, gpt2, "[0-9]"}, .byte_level_splits = 1},
    {"falcon3-numbers", "falcon3", {punctuation, gpt2, "\\p{N}+", "[0-9]"}, .byte_level_splits = 2},
    {"default", "default", .splits = {"[\\p{P}$+<=>^~|]+", gpt2, "\\p{N}+", "[0-9]{3}"}},
    {0},
};

const ls_preset *ls_preset_find(ls_str name) {
    for (const ls_preset *preset = ls_presets; preset->names; preset++)
        if (ls_name_matches(name, preset->names)) return preset;
    return NULL;
}

bool ls_pattern_is_linear(const char *pattern) {
    for (const ls_preset *preset = ls_presets; preset->names; preset++)
        for (size_t i = 0; i < LS_MAX_SPLITS && preset->splits[i]; i++)
            if (strcmp(pattern, preset->splits[i]) == 0) return true;
    return strcmp(pattern, LS_PUNCTUATION_CLASS) == 0 || strcmp(pattern, LS_METASPACE_PATTERN) == 0;
}

bool ls_pattern_matches_all(const char *pattern) {
    static const char *const patterns[] = {gpt2, llama3, qwen2, qwen35, gpt4o, tekken};
    for (size_t i = 0; i < LS_COUNT(patterns); i++)
        if (strcmp(pattern, patterns[i]) == 0) return true;
    return false;
}
