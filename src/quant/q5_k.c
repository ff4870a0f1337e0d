/* Q5_K: Q4_K with a fifth bit. */
#include "quant/q4_k.h"
#include "quant/random.h"

typedef struct {
    ls_q4_k_head head;
    uint8_t fifth_bits[32], nibbles[128];
} block;

static void unpack_block(ls_row out, const block *b) {
    ls_read_q4_k(out, &b->head, b->nibbles);
    for (size_t j = 0; j < 8; j++) ls_read_high_field(out.codes + j * LS_BLOCK, b->fifth_bits, LS_BLOCK, j, 1, 4);
}

LS_BLOCK_FORMAT(q5_k, 13, LS_SPAN, LS_LAYOUT_K5, .randomize = ls_random_row);
