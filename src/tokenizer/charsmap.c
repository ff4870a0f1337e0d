#include "tokenizer/charsmap.h"

#include "base/error.h"
#include "base/utf8.h"

#include <utf8proc.h>

enum { UNIT_BYTES = sizeof(uint32_t), LONGEST_REPLACEMENT = 64 /* NFKC's has 33 bytes */ };
enum { HAS_LEAF = 1 << 8, HAS_FAR_OFFSET = 1 << 9, OFFSET_SHIFT = 10, FAR_SHIFT = 8 };
enum { LONGEST_CLUSTER = 5 }; /* bytes of a grapheme cluster that is looked up whole */

#define IS_LEAF (UINT32_C(1) << 31)

/* The map starts with the trie's size in bytes. */
static size_t trie_bytes(ls_str map) {
    uint32_t bytes;
    memcpy(&bytes, map.data, UNIT_BYTES);
    return bytes;
}

static ls_str replacements_of(ls_str map) { return ls_str_slice(map, UNIT_BYTES + trie_bytes(map), map.length); }

static bool is_sound(ls_str map) {
    if (map.length < UNIT_BYTES || trie_bytes(map) >= map.length - UNIT_BYTES) return false;
    const ls_str all = replacements_of(map);
    if (all.data[all.length - 1] || ls_utf8_valid_length(all.data, all.length) != all.length) return false;
    for (size_t at = 0; at < all.length; at += strlen(all.data + at) + 1)
        if (strlen(all.data + at) > LONGEST_REPLACEMENT) return false;
    return true;
}

ls_status ls_charsmap_check(ls_str map, const char *path, ls_error *err) {
    if (is_sound(map)) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT, "%s: the tokenizer's precompiled_charsmap is damaged; download it again", path);
}

/* Past the trie's end, a leaf that matches no byte and has no replacement. */
static uint32_t unit_at(ls_str map, size_t index) {
    uint32_t unit = UINT32_MAX;
    if (index < trie_bytes(map) / UNIT_BYTES) memcpy(&unit, map.data + (1 + index) * UNIT_BYTES, UNIT_BYTES);
    return unit;
}

static size_t offset_of(uint32_t unit) { return unit >> OFFSET_SHIFT << (unit & HAS_FAR_OFFSET ? FAR_SHIFT : 0); }

/* The replacement of the shortest start of the text that has one, or NULL. */
static const char *find(ls_str map, ls_str text) {
    size_t node = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < text.length && text.data[i]; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        const uint32_t unit = unit_at(map, node ^ byte);
        if ((unit & (IS_LEAF | UINT8_MAX)) != byte) break;
        node ^= byte ^ offset_of(unit);
        if (!(unit & HAS_LEAF)) continue;
        const ls_str all = replacements_of(map);
        const size_t at = unit_at(map, node) & ~IS_LEAF;
        return at < all.length && !ls_utf8_continues(all.data[at]) ? all.data + at : NULL;
    }
    return NULL;
}

static size_t cluster_length(ls_str text) {
    if (text.length > 1 && (uint8_t)(text.data[0] | text.data[1]) < 0x80 && text.data[0] != '\r') return 1;
    ls_character last = ls_utf8_first(text.data, text.length), next;
    utf8proc_int32_t state = 0;
    size_t end = last.length;
    for (; end < text.length; end += next.length, last = next) {
        next = ls_utf8_first(text.data + end, text.length - end);
        if (utf8proc_grapheme_break_stateful((int32_t)last.code, (int32_t)next.code, &state)) break;
    }
    return end;
}

/* As in the `tokenizers` package, a short cluster is replaced whole, and any other character by character. */
ls_status ls_charsmap_apply(ls_str map, ls_bytes *out, ls_str text, ls_error *err) {
    size_t copied = 0;
    for (size_t at = 0, cluster_end = 0, length; at < text.length; at += length) {
        const char *replacement = NULL;
        if (at == cluster_end) {
            cluster_end += length = cluster_length(ls_str_slice(text, at, text.length));
            if (length <= LONGEST_CLUSTER) replacement = find(map, ls_str_slice(text, at, cluster_end));
        }
        if (!replacement) {
            length = ls_utf8_first(text.data + at, text.length - at).length;
            replacement = find(map, ls_str_slice(text, at, at + length));
        }
        if (!replacement) continue;
        LS_TRY(ls_bytes_append(out, text.data + copied, at - copied, err));
        LS_TRY(ls_bytes_append(out, replacement, strlen(replacement), err));
        copied = at + length;
    }
    return ls_bytes_append(out, text.data + copied, text.length - copied, err);
}
