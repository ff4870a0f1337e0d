#include "tokenizer/presets.h"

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
const ls_preset ls_presets[] = {
    {.name = "gpt-2", .splits = {gpt2}},
    {.name = "smollm", .splits = {"\\p{N}", gpt2}},
    {.name = "llama-bpe", .splits = {llama3}, .ignore_merges = true, .adds_bos = true},
    {.name = "llama3", .splits = {llama3}, .ignore_merges = true, .adds_bos = true},
    {.name = "llama-v3", .splits = {llama3}, .ignore_merges = true, .adds_bos = true},
    {.name = "smaug-bpe", .splits = {llama3}},
    {.name = "qwen2", .splits = {qwen2}, .nfc = true},
    {.name = "deepseek-r1-qwen", .splits = {qwen2}, .nfc = true},
    {.name = "qwen35", .splits = {qwen35}, .nfc = true},
    {.name = "gpt-4o", .splits = {gpt4o}, .ignore_merges = true},
    {.name = "falcon", .splits = {punctuation, gpt2, "[0-9]{3}"}},
    {.name = "falcon", .splits = {punctuation, gpt2, "\\p{N}+", "[0-9][0-9][0-9]"}, .byte_level_splits = 2},
    {.name = "falcon3", .splits = {punctuation, gpt2, "[0-9]"}},
    {.name = "falcon3", .splits = {punctuation, gpt2, "\\p{N}"}, .byte_level_splits = 1},
    {.name = "falcon3", .splits = {punctuation, gpt2, "[0-9]"}, .byte_level_splits = 1},
    {.name = "falcon3", .splits = {punctuation, gpt2, "\\p{N}+", "[0-9]"}, .byte_level_splits = 2},
    {.name = "falcon_e", .splits = {punctuation, gpt2, "[0-9]"}},
    {.name = "default", .splits = {"[\\p{P}$+<=>^~|]+", gpt2, "\\p{N}+", "[0-9]{3}"}},
    {0},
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

const ls_preset *ls_preset_find(ls_str name, ls_str architecture) {
    if (!name.length || ls_str_is(name, "default")) name = ls_str_of(usual_name(architecture));
    for (const ls_preset *pre = ls_presets; pre->name; pre++)
        if (ls_str_is(name, pre->name)) return pre;
    return NULL;
}
