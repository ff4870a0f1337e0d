/* IQ1, IQ2 and IQ3: 256 weights of scale * sub-scale * level. An index picks a point of a lattice, whose digits give
 * the levels of eight or four weights. A sub-scale is an odd number, stored without its last bit.
 *
 * Each weight gets a code of its own here, so that a matmul needs only a byte shuffle to find its level. */
#include "quant/blocks.h"
#include "quant/lattice.h"
#include "quant/random.h"

enum { RUN = 8, RUNS = LS_SPAN / RUN, BLOCKS = LS_SPAN / LS_BLOCK, BLOCK_RUNS = LS_BLOCK / RUN };

typedef uint8_t word_bytes[4];

static uint32_t read_word(const word_bytes bytes) {
    return ls_read_half(bytes) | (uint32_t)ls_read_half(bytes + 2) << 16;
}

static int8_t odd(unsigned field) { return (int8_t)(2 * field + 1); }

static void read_subscales(int8_t *subscales, const uint8_t *nibbles, size_t count) {
    for (size_t j = 0; j < count; j++) subscales[j] = odd(nibbles[j / 2] >> j % 2 * 4 & 15);
}

/* A code has its sign above `bits` of digit. */
static void put_run(ls_row out, size_t run, uint64_t digits, uint8_t signs, unsigned bits) {
    const uint64_t codes = digits | ls_spread_bits(signs) << bits;
    memcpy(out.codes + run * RUN, &codes, sizeof codes);
}

/* Eight signs from the lowest seven bits, since an even number of them are negative. */
static uint8_t even_signs(uint32_t bits) { return (uint8_t)((bits & 127) | __builtin_parity(bits & 127) << 7); }

#define IQ_FORMAT(NAME, TYPE, LAYOUT)                                                                                  \
    LS_FORMAT_OF_BLOCKS(NAME, TYPE, LS_SPAN, LAYOUT, NAME##_block, unpack_##NAME, .randomize = ls_random_row)

/* ---- IQ1: a level is digit - 1, shifted up or down by an eighth ---- */

typedef struct {
    ls_half_bytes scale;
    uint8_t indices[RUNS];
    ls_half_bytes rest[BLOCKS]; /* three more bits of each index, three of sub-scale, and whether the shift is down */
} iq1_s_block;

/* Levels shifted down are the mirror image of those shifted up, so the sub-scale's sign can say which. */
static void unpack_iq1_s(ls_row out, const iq1_s_block *b) {
    const uint64_t *points = ls_lattice_points()->iq1;
    *out.scales = ls_read_half(b->scale);
    for (size_t run = 0; run < RUNS; run++) {
        const unsigned rest = ls_read_half(b->rest[run / BLOCK_RUNS]), down = rest >> 15;
        const uint64_t digits = points[b->indices[run] | (rest >> run % BLOCK_RUNS * 3 & 7) << 8];
        put_run(out, run, down ? 2 * LS_EACH_BYTE - digits : digits, 0, 0);
        out.subscales[run / BLOCK_RUNS] = (int8_t)(odd(rest >> 12 & 7) * (down ? -1 : 1));
    }
}

IQ_FORMAT(iq1_s, 19, LS_LAYOUT_IQ1_S);

typedef struct {
    uint8_t indices[RUNS];
    uint8_t nibbles[RUNS / 2];  /* three more bits of each, and whether its shift is down */
    ls_half_bytes subscales[4]; /* four of three bits, under a quarter of the scale */
} iq1_m_block;

static void unpack_iq1_m(ls_row out, const iq1_m_block *b) {
    const uint64_t *points = ls_lattice_points()->iq1;
    *out.scales = 0;
    for (size_t i = 0; i < 4; i++) {
        const unsigned fields = ls_read_half(b->subscales[i]);
        *out.scales |= (uint16_t)(fields >> 12 << 4 * i);
        for (size_t j = 0; j < 4; j++) out.subscales[4 * i + j] = odd(fields >> 3 * j & 7);
    }
    for (size_t run = 0; run < RUNS; run++) {
        const unsigned rest = b->nibbles[run / 2] >> run % 2 * 4;
        put_run(out, run, points[b->indices[run] | (rest & 7) << 8], rest & 8 ? UINT8_MAX : 0, 2);
    }
}

IQ_FORMAT(iq1_m, 29, LS_LAYOUT_IQ1_M);

/* ---- IQ2: a level is 8, 25 or 43 eighths, with a sign ---- */

typedef struct {
    ls_half_bytes scale;
    struct {
        uint8_t indices[BLOCK_RUNS];
        word_bytes rest; /* seven signs for each, and the sub-scale */
    } blocks[BLOCKS];
} iq2_xxs_block;

static void unpack_iq2_xxs(ls_row out, const iq2_xxs_block *b) {
    const uint64_t *points = ls_lattice_points()->iq2_xxs;
    *out.scales = ls_read_half(b->scale);
    for (size_t j = 0; j < BLOCKS; j++) {
        const uint32_t rest = read_word(b->blocks[j].rest);
        out.subscales[2 * j] = out.subscales[2 * j + 1] = odd(rest >> 28);
        for (size_t i = 0; i < BLOCK_RUNS; i++)
            put_run(out, j * BLOCK_RUNS + i, points[b->blocks[j].indices[i]], even_signs(rest >> 7 * i), 2);
    }
}

IQ_FORMAT(iq2_xxs, 16, LS_LAYOUT_IQ2);

typedef struct {
    ls_half_bytes scale;
    ls_half_bytes runs[RUNS]; /* an index of nine bits, and seven signs */
    uint8_t subscales[BLOCKS];
} iq2_xs_block;

static void unpack_iq2_xs(ls_row out, const iq2_xs_block *b) {
    const uint64_t *points = ls_lattice_points()->iq2_xs;
    *out.scales = ls_read_half(b->scale);
    read_subscales(out.subscales, b->subscales, 2 * sizeof b->subscales);
    for (size_t run = 0; run < RUNS; run++) {
        const unsigned both = ls_read_half(b->runs[run]);
        put_run(out, run, points[both & 511], even_signs(both >> 9), 2);
    }
}

IQ_FORMAT(iq2_xs, 17, LS_LAYOUT_IQ2);

typedef struct {
    ls_half_bytes scale;
    uint8_t indices[RUNS], signs[RUNS], high_bits[RUNS / 4], subscales[BLOCKS];
} iq2_s_block;

static void unpack_iq2_s(ls_row out, const iq2_s_block *b) {
    const uint64_t *points = ls_lattice_points()->iq2_s;
    *out.scales = ls_read_half(b->scale);
    read_subscales(out.subscales, b->subscales, 2 * sizeof b->subscales);
    for (size_t run = 0; run < RUNS; run++)
        put_run(out, run, points[b->indices[run] | (b->high_bits[run / 4] >> run % 4 * 2 & 3) << 8], b->signs[run], 2);
}

IQ_FORMAT(iq2_s, 22, LS_LAYOUT_IQ2);

/* ---- IQ3: a level is one of eight, with a sign. A run has two points ---- */

typedef struct {
    ls_half_bytes scale;
    uint8_t indices[RUNS][2];
    word_bytes rest[BLOCKS]; /* as in IQ2_XXS */
} iq3_xxs_block;

static void unpack_iq3_xxs(ls_row out, const iq3_xxs_block *b) {
    const uint32_t *points = ls_lattice_points()->iq3_xxs;
    *out.scales = ls_read_half(b->scale);
    for (size_t run = 0; run < RUNS; run++) {
        const uint32_t rest = read_word(b->rest[run / BLOCK_RUNS]);
        put_run(out, run, points[b->indices[run][0]] | (uint64_t)points[b->indices[run][1]] << 32,
                even_signs(rest >> run % BLOCK_RUNS * 7), 3);
        out.subscales[run / BLOCK_RUNS] = (int8_t)(4 * odd(rest >> 28)); /* its levels are halves, not eighths */
    }
}

IQ_FORMAT(iq3_xxs, 18, LS_LAYOUT_IQ3_XXS);

typedef struct {
    ls_half_bytes scale;
    uint8_t indices[RUNS][2], high_bits[RUNS / 4], signs[RUNS], subscales[BLOCKS / 2];
} iq3_s_block;

static void unpack_iq3_s(ls_row out, const iq3_s_block *b) {
    const uint32_t *points = ls_lattice_points()->iq3_s;
    *out.scales = ls_read_half(b->scale);
    read_subscales(out.subscales, b->subscales, BLOCKS);
    for (size_t run = 0; run < RUNS; run++) {
        const unsigned high = b->high_bits[run / 4] >> run % 4 * 2;
        const uint64_t first = points[b->indices[run][0] | (high & 1) << 8],
                       second = points[b->indices[run][1] | (high & 2) << 7];
        put_run(out, run, first | second << 32, b->signs[run], 3);
    }
}

IQ_FORMAT(iq3_s, 21, LS_LAYOUT_IQ3_S);
