#include "quant/module.h"

#include "base/memory.h"
#include "quant/blocks.h"

enum { WORD_BITS = 32, WORD_BYTES = 4, NIBBLES = 8 /* in a word */, TILE = 16 /* words: a cache line */ };

static size_t code_bits(const ls_tensor *t) { return (size_t)8 * t->format->block_bytes / t->format->block_weights; }
static size_t row_bytes(const ls_tensor *t) { return t->columns * code_bits(t) / 8; }

const uint32_t *ls_column_order(const ls_tensor *t) { return t->modules ? t->modules->order : NULL; }

ls_module_bytes ls_module_sizes(const ls_tensor *t, const ls_module *m) {
    const size_t groups = LS_CEIL_DIV(t->columns, m->group_columns);
    return (ls_module_bytes){m->rows * row_bytes(t),
                             LS_CEIL_DIV(m->rows, m->group_rows) * groups * m->scale_format->block_bytes,
                             m->zeros.file ? LS_CEIL_DIV(m->rows * code_bits(t), WORD_BITS) * groups * WORD_BYTES : 0};
}

size_t ls_module_line_bytes(const ls_tensor *t) {
    const ls_module *m = t->modules;
    return m->packing == LS_BY_ROWS ? row_bytes(t) : m->rows * WORD_BYTES / (m->packing == LS_AWQ_PACKED ? NIBBLES : 1);
}

/* ---- GPTQ's and AWQ's codes ---- */

static uint32_t word_at(const uint8_t *words, size_t index) {
    uint32_t word;
    memcpy(&word, words + index * WORD_BYTES, sizeof word);
    return word;
}

/* Which of its word's nibbles AWQ gives to a row. */
static size_t awq_nibble(size_t row) { return row % NIBBLES / 2 + row % 2 * (NIBBLES / 2); }

LS_INLINE void transpose_nibbles(uint32_t words[NIBBLES]) {
    uint32_t mask = 0xFFFF;
    for (unsigned apart = NIBBLES / 2; apart; apart /= 2, mask ^= mask << 4 * apart)
        for (unsigned i = 0; i < NIBBLES; i++) {
            if (i & apart) continue;
            const uint32_t changes = (words[i] >> 4 * apart ^ words[i + apart]) & mask;
            words[i] ^= changes << 4 * apart;
            words[i + apart] ^= changes;
        }
}

typedef struct {
    uint8_t *out;
    const uint8_t *stored;
    size_t across, down; /* words in a stored line, and in a row of the result */
    bool nibbles;        /* eight stored lines make a word of each of eight rows */
} transposition;

static void transpose_word(const transposition *t, size_t across, size_t down) {
    if (!t->nibbles) {
        memcpy(t->out + (across * t->down + down) * WORD_BYTES, t->stored + (down * t->across + across) * WORD_BYTES,
               WORD_BYTES);
        return;
    }
    uint32_t words[NIBBLES];
    for (size_t i = 0; i < NIBBLES; i++) words[i] = word_at(t->stored, (down * NIBBLES + i) * t->across + across);
    transpose_nibbles(words);
    for (size_t i = 0; i < NIBBLES; i++)
        memcpy(t->out + ((across * NIBBLES + i) * t->down + down) * WORD_BYTES, words + awq_nibble(i), WORD_BYTES);
}

static void transpose_tiles(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const transposition t = *(const transposition *)argument;
    for (size_t left = begin * TILE; left < end * TILE; left += TILE)
        for (size_t top = 0; top < t.down; top += TILE)
            for (size_t across = left; across < LS_MIN(left + TILE, t.across); across++)
                for (size_t down = top; down < LS_MIN(top + TILE, t.down); down++) transpose_word(&t, across, down);
}

void ls_transpose_codes(uint8_t *out, const uint8_t *stored, const ls_tensor *tensor, ls_pool *pool) {
    const ls_module *m = tensor->modules;
    transposition t = {out, stored, ls_module_line_bytes(tensor) / WORD_BYTES, row_bytes(tensor) / WORD_BYTES,
                       m->packing == LS_AWQ_PACKED};
    if (pool)
        ls_pool_run(pool, transpose_tiles, &t, LS_CEIL_DIV(t.across, TILE), 1);
    else
        transpose_tiles(&t, 0, LS_CEIL_DIV(t.across, TILE), 0);
}

/* ---- Rows ---- */

bool ls_zeros_agree(const uint8_t *zeros, const ls_tensor *t) {
    const ls_module *m = t->modules;
    const unsigned middle = (1U << code_bits(t)) / 2 - m->zeros_less_one;
    const uint8_t wanted = (uint8_t)(code_bits(t) == 4 ? middle * 0x11 : middle);
    for (size_t i = 0, count = ls_module_sizes(t, m).zeros; t->format != &ls_format_int4_zeros && i < count; i++)
        if (zeros[i] != wanted) return false;
    return true;
}

ls_module_row ls_find_module_row(const ls_tensor *t, size_t row) {
    const size_t rows = t->rows / LS_MAX(t->stack, 1), own = t->module_row + row % rows;
    const ls_module *m = t->modules + (t->first_row + row) / rows;
    const ls_module_bytes bytes = ls_module_sizes(t, m);
    const uint8_t *codes = t->data + row / rows * (bytes.codes + bytes.scales + bytes.zeros);
    return (ls_module_row){m,
                           codes + own * row_bytes(t),
                           codes + bytes.codes,
                           codes + bytes.codes + bytes.scales,
                           own,
                           LS_CEIL_DIV(t->columns, m->group_columns)};
}

float ls_group_scale(const ls_module_row *r, size_t group) {
    const ls_module *m = r->module;
    const size_t size = m->scale_format->block_bytes;
    const size_t index =
        m->packing == LS_BY_ROWS ? r->row / m->group_rows * r->groups + group : group * m->rows + r->row;
    if (size == 1) return ls_fp8_to_f32(r->scales[index]);
    if (size == sizeof(float)) return ls_from_bits(word_at(r->scales, index));
    const uint16_t half = ls_read_half(r->scales + index * size);
    return m->scale_format == &ls_format_f16 ? ls_f16_to_f32(half) : ls_bf16_to_f32(half);
}

/* For codes of 4 bits. */
static unsigned zero_point(const ls_module_row *r, size_t group) {
    const ls_module *m = r->module;
    const size_t word = r->row / NIBBLES, nibble = m->packing == LS_AWQ_PACKED ? awq_nibble(r->row) : r->row % NIBBLES;
    const size_t index = m->packing == LS_BY_ROWS ? word * r->groups + group : group * (m->rows / NIBBLES) + word;
    return ((word_at(r->zeros, index) >> 4 * nibble) + m->zeros_less_one) & 15;
}

static void unpack_fp8(ls_row out, const ls_tensor *t, size_t row) {
    const ls_module_row r = ls_find_module_row(t, row);
    for (size_t first = 0; first < t->columns; first += LS_BLOCK) {
        const size_t stored = ls_stored_column(t, first), count = LS_MIN(LS_BLOCK, t->columns - first);
        const float scale = ls_group_scale(&r, stored / r.module->group_columns);
        float *restrict values = (float *)out.codes + first;
        const uint8_t *restrict codes = r.codes + stored;
        for (size_t i = 0; i < count; i++) values[i] = ls_fp8_to_f32(codes[i]) * scale;
    }
}

/* Reads a block's codes, and returns its group. */
LS_INLINE size_t read_integers(uint8_t *restrict codes, const ls_module_row *r, const ls_tensor *t, size_t first,
                               unsigned bits) {
    const uint32_t *order = r->module->order;
    const size_t stored = order ? first : ls_stored_column(t, first);
    if (order)
        for (size_t i = 0; i < LS_BLOCK; i++) {
            const size_t bit = (size_t)order[first + i] * bits;
            codes[i] = r->codes[bit / 8] >> bit % 8 & ((1U << bits) - 1);
        }
    else if (bits == 4)
        ls_read_adjacent_nibbles(codes, r->codes + stored / 2, LS_BLOCK);
    else
        memcpy(codes, r->codes + stored, LS_BLOCK);
    for (size_t i = 0; bits == 8 && r->module->signed_codes && i < LS_BLOCK; i++) codes[i] ^= 0x80;
    return stored / r->module->group_columns;
}

LS_INLINE void unpack_integers(ls_row out, const ls_tensor *t, size_t row, unsigned bits, bool zeros) {
    const ls_module_row r = ls_find_module_row(t, row);
    const size_t blocks = t->columns / LS_BLOCK;
    for (size_t b = 0, last = SIZE_MAX; b < blocks; b++) {
        const size_t group = read_integers(out.codes + b * LS_BLOCK, &r, t, b * LS_BLOCK, bits);
        out.scales[b] = group == last ? out.scales[b - 1] : ls_f32_to_f16(ls_group_scale(&r, group));
        if (zeros)
            out.minima[b] = group == last ? out.minima[b - 1]
                                          : ls_f32_to_f16(-(float)zero_point(&r, group) * ls_f16_to_f32(out.scales[b]));
        last = group;
    }
    for (size_t b = 0; zeros && b < blocks; b++) { /* the grid's sub-scales have no sign */
        if (!(out.scales[b] & LS_F16_SIGN)) continue;
        for (size_t i = 0; i < LS_BLOCK; i++) out.codes[b * LS_BLOCK + i] ^= 15;
        out.minima[b] = ls_f32_to_f16(ls_f16_to_f32(out.minima[b]) + 15 * ls_f16_to_f32(out.scales[b]));
        out.scales[b] ^= LS_F16_SIGN;
    }
    for (size_t b = blocks; zeros && b % (LS_SPAN / LS_BLOCK); b++) out.scales[b] = out.minima[b] = 0;
}

static void unpack_int4(ls_row out, const ls_tensor *t, size_t row) { unpack_integers(out, t, row, 4, false); }
static void unpack_int4_zeros(ls_row out, const ls_tensor *t, size_t row) { unpack_integers(out, t, row, 4, true); }
static void unpack_int8(ls_row out, const ls_tensor *t, size_t row) { unpack_integers(out, t, row, 8, false); }

#define INTEGERS(bits)                                                                                                 \
    .name = "int" #bits, .gguf_type = -1, .block_weights = LS_BLOCK, .block_bytes = LS_BLOCK * (bits) / 8

const ls_format ls_format_int4 = {INTEGERS(4), .layout = LS_LAYOUT_Q4, .unpack = unpack_int4};
const ls_format ls_format_int4_zeros = {INTEGERS(4), .layout = LS_LAYOUT_Q4_MINIMA, .multiplied = LS_LAYOUT_GRID_K4,
                                        .unpack = unpack_int4_zeros};
const ls_format ls_format_int8 = {INTEGERS(8), .layout = LS_LAYOUT_Q8, .unpack = unpack_int8};

const ls_format ls_format_fp8 = {.name = "fp8",
                                 .gguf_type = -1,
                                 .block_weights = 1,
                                 .block_bytes = 1,
                                 .layout = LS_LAYOUT_F32,
                                 .usual_quant = &ls_format_q8_0,
                                 .unpack = unpack_fp8};
