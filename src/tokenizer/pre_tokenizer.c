#include "tokenizer/pre_tokenizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/alphabet.h"
#include "tokenizer/vocabulary.h"

ls_status ls_pre_tokenizer_add(ls_pre_tokenizer *pre_tokenizer, const char *pattern, const char *path, ls_error *err) {
    if (pre_tokenizer->split_count == LS_MAX_SPLITS)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: the pre-tokenizer has more than %d steps; " LS_USE_IDS, path,
                       LS_MAX_SPLITS);
    LS_TRY(ls_pattern_open(pattern, ls_pattern_is_linear(pattern), path,
                           &pre_tokenizer->splits[pre_tokenizer->split_count], err));
    pre_tokenizer->split_count++;
    return LS_OK;
}

void ls_pre_tokenizer_release(ls_pre_tokenizer *pre_tokenizer) {
    for (size_t i = 0; i < pre_tokenizer->split_count; i++) ls_pattern_close(pre_tokenizer->splits[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each step */
static ls_status split(ls_pre_tokenizing *s, ls_str text, size_t step, ls_error *err) {
    if (!text.length) return LS_OK;
    if (step == s->pre_tokenizer->raw_splits) {
        LS_TRY(ls_bytes_reserve(&s->spelled, LS_MAX_LETTER * text.length, err));
        text = (ls_str){s->spelled.data, ls_alphabet_spell(s->spelled.data, text)};
    }
    if (step == s->pre_tokenizer->split_count) return s->on_word(s->user, text, err);

    for (size_t done = 0; done < text.length;) {
        ls_match match;
        LS_TRY(ls_pattern_find(s->pre_tokenizer->splits[step], s->matcher, text, done, &match, err));
        LS_TRY(split(s, ls_str_slice(text, done, match.start), step + 1, err));
        LS_TRY(split(s, ls_str_slice(text, match.start, match.end), step + 1, err));
        done = match.end;
    }
    return LS_OK;
}

ls_status ls_pre_tokenize(ls_pre_tokenizing *pre_tokenizing, ls_str text, ls_error *err) {
    if (!pre_tokenizing->matcher) LS_TRY(ls_pattern_matcher_open(&pre_tokenizing->matcher, err));
    return split(pre_tokenizing, text, 0, err);
}

void ls_pre_tokenizing_release(ls_pre_tokenizing *pre_tokenizing) {
    ls_pattern_matcher_close(pre_tokenizing->matcher);
    ls_free(pre_tokenizing->spelled.data);
}
