/* TQ1_0: 256 weights of scale * (digit - 1). A byte is a fraction, whose digits in base 3 lie a run apart. */
#include "quant/blocks.h"
#include "quant/random.h"

typedef struct {
    uint8_t first[32], second[16], last[4];
    ls_half_bytes scale;
} block;

/* Returns the end of the codes that it wrote. */
LS_INLINE uint8_t *read_digits(uint8_t *restrict codes, const uint8_t *restrict bytes, size_t run, size_t digits) {
    for (unsigned power = 1; digits--; power *= 3, codes += run)
        for (size_t i = 0; i < run; i++) codes[i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
    return codes;
}

static void unpack_block(ls_row out, const block *b) {
    *out.scales = ls_read_half(b->scale);
    uint8_t *codes = read_digits(out.codes, b->first, sizeof b->first, 5);
    codes = read_digits(codes, b->second, sizeof b->second, 5);
    read_digits(codes, b->last, sizeof b->last, 4);
}

LS_BLOCK_FORMAT(tq1_0, 34, LS_SPAN, LS_LAYOUT_TERNARY_SPANS, .randomize = ls_random_ternary_row);
