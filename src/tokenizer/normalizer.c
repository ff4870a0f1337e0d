#include "tokenizer/normalizer.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "tokenizer/characters.h"
#include "tokenizer/charsmap.h"

/* ---- NFC ----
 *
 * utf8proc decomposes and composes. The step between, which puts combining marks in order, is ours, since utf8proc's
 * takes quadratic time in the length of a run of marks. */

enum {
    MAX_DECOMPOSITION = 4,   /* characters that one can become, by Unicode's stability policy */
    FIRST_COMBINING = 0x300, /* characters before this are in NFC, and never join the one before them */
    CLASSES = 256
};

static size_t class_of(int32_t code) { return (size_t)utf8proc_get_property(code)->combining_class; }

/* Besides marks, the vowels and finals of Hangul and two vowels of Kirat Rai do. U+11A7 does not, and must be kept
 * apart: some versions of utf8proc take it for a final and drop it. */
static bool may_join_previous(uint32_t code) {
    if (code < FIRST_COMBINING) return false;
    const utf8proc_category_t category = utf8proc_category((int32_t)code);
    return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
           (code >= 0x1161 && code <= 0x11C2 && code != 0x11A7) || code == 0x16D67 || code == 0x16D68;
}

/* The end of the characters from `at` on that may join the one before them. */
static size_t end_of_cluster(ls_str text, size_t at) {
    while (at < text.length) {
        const ls_character c = ls_utf8_first(text.data + at, text.length - at);
        if (!may_join_previous(c.code)) break;
        at += c.length;
    }
    return at;
}

/* A counting sort by class, which keeps the order within one. */
static ls_status sort_marks(int32_t *marks, size_t count, ls_error *err) {
    int32_t *sorted = ls_calloc(count, sizeof *sorted);
    if (!sorted) return ls_out_of_memory(err);
    uint32_t starts[CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++) starts[class_of(marks[i]) + 1]++;
    for (size_t i = 0; i < CLASSES; i++) starts[i + 1] += starts[i];
    for (size_t i = 0; i < count; i++) sorted[starts[class_of(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
    ls_free(sorted);
    return LS_OK;
}

static ls_status order_marks(int32_t *codes, size_t count, ls_error *err) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        bool in_order = true;
        for (; end < count && class_of(codes[end]); end++)
            in_order &= end == start || class_of(codes[end - 1]) <= class_of(codes[end]);
        if (!in_order) LS_TRY(sort_marks(codes + start, end - start, err));
    }
    return LS_OK;
}

static ls_status append_decomposed(ls_bytes *codes, uint32_t code, ls_error *err) {
    int32_t parts[MAX_DECOMPOSITION];
    const utf8proc_ssize_t count =
        utf8proc_decompose_char((int32_t)code, parts, MAX_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    return ls_bytes_append(codes, parts, (size_t)LS_MIN(count, MAX_DECOMPOSITION) * sizeof *parts, err);
}

static ls_status decompose(ls_bytes *codes, ls_str text, ls_error *err) {
    codes->length = 0;
    for (size_t at = 0; at < text.length;) {
        const ls_character c = ls_utf8_first(text.data + at, text.length - at);
        LS_TRY(append_decomposed(codes, c.code, err));
        at += c.length;
    }
    return LS_OK;
}

static ls_status compose(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err) {
    LS_TRY(decompose(scratch, text, err));
    int32_t *codes = scratch->data;
    const size_t parts = scratch->length / sizeof *codes;
    LS_TRY(order_marks(codes, parts, err));
    const size_t count =
        (size_t)utf8proc_normalize_utf32(codes, (utf8proc_ssize_t)parts, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    LS_TRY(ls_bytes_reserve(out, count * LS_UTF8_MAX, err));
    for (size_t i = 0; i < count; i++)
        out->length += (size_t)utf8proc_encode_char(codes[i], (uint8_t *)out->data + out->length);
    return LS_OK;
}

/* Whether a character that stands alone is in NFC. Hangul's syllables are, and utf8proc lists no parts for them. */
static bool is_settled(uint32_t code) {
    const utf8proc_property_t *property = utf8proc_get_property((int32_t)code);
    return property->decomp_seqindex == UINT16_MAX || property->decomp_type;
}

/* Copies the text, but for the clusters that NFC may change. */
static ls_status append_nfc(ls_bytes *out, ls_str text, ls_bytes *scratch, ls_error *err) {
    size_t copied = 0;
    for (size_t at = 0, end; at < text.length; at = end) {
        while (at + 1 < text.length && (uint8_t)(text.data[at] | text.data[at + 1]) < 0x80) at++;
        const ls_character c = ls_utf8_first(text.data + at, text.length - at);
        end = end_of_cluster(text, at + c.length);
        if (end == at + c.length && (c.code < FIRST_COMBINING || is_settled(c.code))) continue;
        LS_TRY(ls_bytes_append(out, text.data + copied, at - copied, err));
        LS_TRY(compose(out, ls_str_slice(text, at, end), scratch, err));
        copied = end;
    }
    return ls_bytes_append(out, text.data + copied, text.length - copied, err);
}

/* ---- BERT's normalizer ---- */

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, REPLACEMENT_CHARACTER = 0xFFFD };

static bool is_dropped(uint32_t code) {
    if (code < LS_ASCII_END) return code == 0x7F || (code < ' ' && code != '\t' && code != '\n' && code != '\r');
    return code == REPLACEMENT_CHARACTER || ls_has_category(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

/* The package leaves out the start of Extension E, and all that came after it. */
static bool is_ideograph(uint32_t code) {
    static const uint32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                         {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < LS_COUNT(blocks) && code >= blocks[i][0]; i++)
        if (code <= blocks[i][1]) return true;
    return false;
}

static ls_status append_code(ls_bytes *codes, uint32_t code, ls_error *err) {
    return ls_bytes_append(codes, &code, sizeof code, err);
}

static ls_status clean(ls_bytes *codes, ls_str text, unsigned steps, ls_error *err) {
    codes->length = 0;
    for (size_t at = 0; at < text.length;) {
        ls_character c = ls_utf8_first(text.data + at, text.length - at);
        at += c.length;
        if (steps & LS_STEP_CLEAN && is_dropped(c.code)) continue;
        if (steps & LS_STEP_CLEAN && ls_is_white(c.code)) c.code = ' ';
        const bool apart = steps & LS_STEP_CHINESE && is_ideograph(c.code);
        if (apart) LS_TRY(append_code(codes, ' ', err));
        LS_TRY((steps & LS_STEP_STRIP_ACCENTS ? append_decomposed : append_code)(codes, c.code, err));
        if (apart) LS_TRY(append_code(codes, ' ', err));
    }
    return steps & LS_STEP_STRIP_ACCENTS ? order_marks(codes->data, codes->length / sizeof(int32_t), err) : LS_OK;
}

/* The usual text needs no tables. Leaves `out` as long as it was, and returns false, at any other byte. */
static bool append_printable_ascii(ls_bytes *out, ls_str text, bool lowercases) {
    char *end = (char *)out->data + out->length;
    for (size_t i = 0; i < text.length; i++) {
        const uint8_t c = (uint8_t)text.data[i];
        if (!ls_is_between(c, ' ', '~')) return false;
        end[i] = (char)(lowercases && ls_is_between(c, 'A', 'Z') ? c | ' ' : c);
    }
    out->length += text.length;
    return true;
}

static ls_status append_as_bert(ls_bytes *out, ls_str text, unsigned steps, ls_bytes *scratch, ls_error *err) {
    const bool lowercases = steps & LS_STEP_LOWERCASE;
    LS_TRY(ls_bytes_reserve(out, text.length + 1, err));
    if (append_printable_ascii(out, text, lowercases)) return LS_OK;
    LS_TRY(clean(scratch, text, steps, err));
    const int32_t *codes = scratch->data;
    const size_t count = scratch->length / sizeof *codes;
    LS_TRY(ls_bytes_reserve(out, count * LS_UTF8_MAX, err));
    uint8_t *bytes = out->data;
    for (size_t i = 0; i < count; i++) {
        if (steps & LS_STEP_STRIP_ACCENTS && utf8proc_category(codes[i]) == UTF8PROC_CATEGORY_MN) continue;
        out->length +=
            (size_t)utf8proc_encode_char(lowercases ? utf8proc_tolower(codes[i]) : codes[i], bytes + out->length);
        if (lowercases && codes[i] == DOTTED_CAPITAL_I) /* the only one that becomes two */
            out->length += (size_t)utf8proc_encode_char(DOT_ABOVE, bytes + out->length);
    }
    return LS_OK;
}

/* ---- White space and words ---- */

const char *const ls_step_names[LS_STEP_COUNT] = {"clean",           "chinese",      "strip_accents",
                                                  "lowercase",       "strip_left",   "strip_right",
                                                  "collapse_spaces", "split_spaces", "split_punctuation"};

static ls_str stripped_left(ls_str text) {
    for (ls_character c; text.length && ls_is_white((c = ls_utf8_first(text.data, text.length)).code);)
        text = ls_str_slice(text, c.length, text.length);
    return text;
}

static ls_str stripped_right(ls_str text) {
    for (ls_character c; text.length && ls_is_white((c = ls_utf8_last(text.data, text.length)).code);)
        text.length -= c.length;
    return text;
}

/* Of the bytes from `start` on. */
static void tidy_spaces(ls_bytes *bytes, size_t start, unsigned steps) {
    if (!(steps & (LS_STEP_STRIP_LEFT | LS_STEP_STRIP_RIGHT | LS_STEP_COLLAPSE_SPACES)) || bytes->length == start)
        return;
    ls_str text = ls_str_slice(ls_bytes_str(bytes), start, bytes->length);
    if (steps & LS_STEP_STRIP_LEFT) text = stripped_left(text);
    if (steps & LS_STEP_STRIP_RIGHT) text = stripped_right(text);
    char *out = bytes->data;
    bytes->length = start;
    for (size_t i = 0; i < text.length; i++) {
        const bool repeats = i + 1 < text.length && text.data[i] == ' ' && text.data[i + 1] == ' ';
        if (!repeats || !(steps & LS_STEP_COLLAPSE_SPACES)) out[bytes->length++] = text.data[i];
    }
}

ls_str ls_next_word(const ls_normalizer *normalizer, ls_str *text) {
    const bool splits = normalizer->steps & LS_STEP_SPLIT_SPACES;
    const ls_str rest = splits ? stripped_left(*text) : *text;
    size_t end = splits ? 0 : rest.length;
    for (bool is_mark = false; end < rest.length && !is_mark;) {
        const ls_character c = ls_utf8_first(rest.data + end, rest.length - end);
        is_mark = normalizer->steps & LS_STEP_SPLIT_PUNCTUATION && ls_is_punctuation(c.code);
        if (is_mark ? end > 0 : ls_is_white(c.code)) break;
        end += c.length;
    }
    *text = ls_str_slice(rest, end, rest.length);
    return ls_str_slice(rest, 0, end);
}

/* ---- SentencePiece's spaces ---- */

static const char *const scheme_names[] = {
    [LS_PREPEND_NEVER] = "never", [LS_PREPEND_ALWAYS] = "always", [LS_PREPEND_FIRST] = "first"};

bool ls_prepend_scheme_find(ls_str name, ls_prepend_scheme *scheme) {
    for (size_t i = 0; i < LS_COUNT(scheme_names); i++) {
        if (!ls_str_is(name, scheme_names[i])) continue;
        *scheme = (ls_prepend_scheme)i;
        return true;
    }
    return false;
}

const char *ls_prepend_scheme_name(ls_prepend_scheme scheme) { return scheme_names[scheme]; }

static ls_status append_mark(ls_bytes *out, ls_error *err) {
    return ls_bytes_append(out, LS_SPACE_MARK, strlen(LS_SPACE_MARK), err);
}

static ls_status append_marked(ls_bytes *out, ls_str text, ls_error *err) {
    for (const char *space; (space = memchr(text.data, ' ', text.length));) {
        const size_t length = (size_t)(space - text.data);
        LS_TRY(ls_bytes_append(out, text.data, length, err));
        LS_TRY(append_mark(out, err));
        text = ls_str_slice(text, length + 1, text.length);
    }
    return ls_bytes_append(out, text.data, text.length, err);
}

ls_status ls_metaspace(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str *text, bool is_first,
                       ls_error *err) {
    if (!normalizer->metaspace) return LS_OK;
    const bool wants_space =
        normalizer->scheme == LS_PREPEND_ALWAYS || (normalizer->scheme == LS_PREPEND_FIRST && is_first);
    const bool has_space = text->data[0] == ' ' || ls_str_starts_with(*text, LS_SPACE_MARK);
    memory->marked.length = 0;
    if (wants_space && !has_space) LS_TRY(append_mark(&memory->marked, err));
    LS_TRY(append_marked(&memory->marked, *text, err));
    *text = ls_bytes_str(&memory->marked);
    return LS_OK;
}

/* ---- The normalizer ---- */

static bool has_steps(const ls_normalizer *normalizer) { return normalizer->steps || normalizer->charsmap.length; }

static ls_status append_by_steps(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str text, ls_error *err) {
    ls_bytes *out = &memory->normalized;
    const size_t start = out->length;
    if (normalizer->charsmap.length) {
        memory->composed.length = 0;
        LS_TRY(ls_charsmap_apply(ls_bytes_str(&normalizer->charsmap), &memory->composed, text, err));
        text = ls_bytes_str(&memory->composed);
    }
    LS_TRY(normalizer->steps & LS_BERT_STEPS ? append_as_bert(out, text, normalizer->steps, &memory->codes, err)
                                             : ls_bytes_append(out, text.data, text.length, err));
    tidy_spaces(out, start, normalizer->steps);
    return LS_OK;
}

static ls_status append_normalized(const ls_normalizer *normalizer, ls_normalizing *memory, ls_str text,
                                   ls_error *err) {
    ls_bytes *out = &memory->normalized;
    if (has_steps(normalizer)) return append_by_steps(normalizer, memory, text, err);
    if (normalizer->nfc && !normalizer->replaces) return append_nfc(out, text, &memory->codes, err);
    if (normalizer->nfc) {
        memory->composed.length = 0;
        LS_TRY(append_nfc(&memory->composed, text, &memory->codes, err));
        text = ls_bytes_str(&memory->composed);
    }
    return normalizer->replaces ? append_marked(out, text, err) : ls_bytes_append(out, text.data, text.length, err);
}

/* Goes through the runs of bytes that are all literal or all not, so that the result can be marked likewise. */
static ls_status append_runs(const ls_normalizer *normalizer, ls_normalizing *memory, ls_segment input, ls_error *err) {
    ls_bytes *flags = &memory->literal;
    for (size_t at = 0, end; at < input.text.length; at = end) {
        const bool *change = memchr(input.literal + at, !input.literal[at], input.text.length - at);
        end = change ? (size_t)(change - input.literal) : input.text.length;
        if (normalizer->nfc) end = end_of_cluster(input.text, end);
        LS_TRY(append_normalized(normalizer, memory, ls_str_slice(input.text, at, end), err));
        const size_t more = memory->normalized.length - flags->length;
        if (!more) continue;
        LS_TRY(ls_bytes_reserve(flags, more, err));
        memset((bool *)flags->data + flags->length, input.literal[at], more);
        flags->length += more;
    }
    return LS_OK;
}

ls_status ls_normalize(const ls_normalizer *normalizer, ls_normalizing *memory, ls_segment *input, ls_error *err) {
    if (!normalizer->nfc && !normalizer->prepends && !normalizer->replaces && !has_steps(normalizer)) return LS_OK;
    memory->normalized.length = memory->literal.length = 0;
    if (normalizer->prepends) LS_TRY(append_mark(&memory->normalized, err));
    LS_TRY(input->literal ? append_runs(normalizer, memory, *input, err)
                          : append_normalized(normalizer, memory, input->text, err));
    *input = (ls_segment){ls_bytes_str(&memory->normalized), input->literal ? memory->literal.data : NULL};
    return LS_OK;
}

void ls_normalizing_release(ls_normalizing *memory) {
    ls_free(memory->normalized.data);
    ls_free(memory->literal.data);
    ls_free(memory->composed.data);
    ls_free(memory->codes.data);
    ls_free(memory->marked.data);
}
