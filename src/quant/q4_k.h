/* Q4_K: 256 weights of scale * sub-scale * code - minimum * sub-scale, with two 6-bit sub-scales for each 32. Q5_K is
 * the same with a further bit for each code. */
#ifndef LS_QUANT_Q4_K_H
#define LS_QUANT_Q4_K_H

#include "quant/blocks.h"

typedef struct {
    ls_half_bytes scale, minimum;
    /* For the scale and for the minimum: four sub-scales, under the top bits of four more. Then the low bits of those.
     */
    uint8_t subscales[2][4], low_subscales[4];
} ls_q4_k_head;

LS_INLINE void ls_read_q4_k(ls_row out, const ls_q4_k_head *head, const uint8_t nibbles[128]) {
    *out.scales = ls_read_half(head->scale);
    *out.minima = ls_read_half(head->minimum) ^ LS_F16_SIGN;
    for (size_t term = 0; term < 2; term++) {
        uint8_t *subscales = (uint8_t *)out.subscales + 8 * term;
        ls_read_field(subscales, head->subscales[term], 4, 0, 6);
        ls_read_field(subscales + 4, head->low_subscales, 4, 4 * term, 4);
        ls_read_high_field(subscales + 4, head->subscales[term], 4, 6, 2, 4);
    }
    for (size_t j = 0; j < 8; j++)
        ls_read_field(out.codes + j * LS_BLOCK, nibbles + j / 2 * LS_BLOCK, LS_BLOCK, j % 2 * 4, 4);
}

#endif
