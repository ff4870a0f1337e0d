#include "tokenizer/splitter.h"

#include "base/error.h"
#include "base/memory.h"
#include "tokenizer/advice.h"
#include "tokenizer/alphabet.h"

ls_status ls_splitter_add(ls_splitter *splitter, const char *pattern, const char *path, ls_error *err) {
    if (splitter->pass_count == LS_MAX_PASSES)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s: the pre-tokenizer has more than %d steps; " LS_USE_IDS, path,
                       LS_MAX_PASSES);
    LS_TRY(ls_pattern_open(pattern, path, &splitter->passes[splitter->pass_count], err));
    splitter->pass_count++;
    return LS_OK;
}

void ls_splitter_release(ls_splitter *splitter) {
    for (size_t i = 0; i < splitter->pass_count; i++) ls_pattern_close(splitter->passes[i]);
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each pass */
static ls_status split(ls_splitting *s, ls_str text, size_t pass, ls_error *err) {
    if (!text.length) return LS_OK;
    if (pass == s->splitter->raw_passes) {
        LS_TRY(ls_bytes_reserve(&s->spelled, LS_MAX_LETTER * text.length, err));
        text = (ls_str){s->spelled.data, ls_alphabet_spell(s->spelled.data, text)};
    }
    if (pass == s->splitter->pass_count) return s->on_word(s->user, text, err);

    for (size_t done = 0; done < text.length;) {
        ls_match match;
        LS_TRY(ls_pattern_find(s->splitter->passes[pass], s->matcher, text, done, &match, err));
        LS_TRY(split(s, ls_str_slice(text, done, match.start), pass + 1, err));
        LS_TRY(split(s, ls_str_slice(text, match.start, match.end), pass + 1, err));
        done = match.end;
    }
    return LS_OK;
}

ls_status ls_splitting_run(ls_splitting *splitting, ls_str text, ls_error *err) {
    if (!splitting->matcher) LS_TRY(ls_matcher_open(&splitting->matcher, err));
    return split(splitting, text, 0, err);
}

void ls_splitting_release(ls_splitting *splitting) {
    ls_matcher_close(splitting->matcher);
    ls_free(splitting->spelled.data);
}
