#include "quant/q4_k.h"

#include "quant/random.h"

typedef struct {
    ls_q4_k_head head;
    uint8_t nibbles[128];
} block;

static void unpack_block(ls_row out, const block *b) { ls_read_q4_k(out, &b->head, b->nibbles); }

LS_BLOCK_FORMAT(q4_k, 12, LS_SPAN, LS_LAYOUT_K4, .randomize = ls_random_row);
