/* The formats of PrismML's Bonsai models: 128 weights of scale * (code - 1). Each is two blocks of Q2_0. */
#include "quant/blocks.h"
#include "quant/random.h"

enum { WEIGHTS = 128 };

static void read_scale(ls_row out, const ls_half_bytes scale) { out.scales[0] = out.scales[1] = ls_read_half(scale); }

#define BONSAI_FORMAT(NAME, TYPE)                                                                                      \
    LS_FORMAT_OF_BLOCKS(NAME, TYPE, WEIGHTS, LS_LAYOUT_Q2, NAME##_block, unpack_##NAME,                                \
                        .multiplied = LS_LAYOUT_K_TERNARY, .randomize = ls_random_row)

/* Q1_0 has only the codes 0 and 2, as a bit each. */
typedef struct {
    ls_half_bytes scale;
    uint8_t bits[WEIGHTS / 8];
} q1_0_block;

static void unpack_q1_0(ls_row out, const q1_0_block *b) {
    read_scale(out, b->scale);
    for (size_t i = 0; i < sizeof b->bits; i++)
        memcpy(out.codes + 8 * i, &(uint64_t){2 * ls_spread_bits(b->bits[i])}, 8);
}

BONSAI_FORMAT(q1_0, 41);

typedef struct {
    ls_half_bytes scale;
    uint8_t codes[WEIGHTS / 4];
} pq2_0_block;

static void unpack_pq2_0(ls_row out, const pq2_0_block *b) {
    read_scale(out, b->scale);
    ls_read_adjacent_pairs(out.codes, b->codes, WEIGHTS);
}

BONSAI_FORMAT(pq2_0, 142);

/* PTQ1_0 has TQ1_0's digits, in runs of half the length. */
typedef struct {
    uint8_t first[16], second[8], last[2];
    ls_half_bytes scale;
} ptq1_0_block;

static void unpack_ptq1_0(ls_row out, const ptq1_0_block *b) {
    read_scale(out, b->scale);
    uint8_t *codes = ls_read_trits(out.codes, b->first, sizeof b->first, 5);
    codes = ls_read_trits(codes, b->second, sizeof b->second, 5);
    ls_read_trits(codes, b->last, sizeof b->last, 4);
}

BONSAI_FORMAT(ptq1_0, 143);
