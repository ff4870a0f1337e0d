/* Seeded random weights. They come from integers and exact arithmetic, so every machine makes the same ones. */
#ifndef LS_QUANT_RANDOM_H
#define LS_QUANT_RANDOM_H

#include "quant/format.h"

/* Fills `codes` with values spread evenly over lowest .. lowest + levels - 1. */
LS_INLINE void ls_random_codes(uint8_t *codes, size_t count, uint64_t seed, unsigned lowest, unsigned levels) {
    const uint64_t low_bytes = 0x00FF00FF00FF00FFULL;
    for (size_t i = 0; i < count; i += 8) {
        /* Eight bytes at once, each as byte * levels / 256, with the even and the odd ones in separate words. */
        const uint64_t bits = ls_random(seed, i);
        const uint64_t even = (bits & low_bytes) * levels >> 8 & low_bytes;
        const uint64_t odd = (bits >> 8 & low_bytes) * levels & ~low_bytes;
        const uint64_t eight = (even | odd) + lowest * 0x0101010101010101ULL;
        if (count - i >= 8)
            memcpy(codes + i, &eight, 8);
        else
            memcpy(codes + i, &eight, count - i);
    }
}

/* Uniform on (-1, 1), from the low 16 bits. */
LS_INLINE float ls_random_signed(uint64_t bits) { return ((float)(bits & 0xFFFF) - 32767.5F) * 0x1p-15F; }

/* Block scales within a quarter of `typical`. */
LS_INLINE void ls_random_scales(uint16_t *scales, size_t count, uint64_t seed, float typical) {
    for (size_t i = 0; i < count; i++)
        scales[i] = ls_f32_to_f16(typical * (1.0F + 0.25F * ls_random_signed(ls_random(~seed, i))));
}

/* For any layout with f16 scales; and for the ternary ones, whose spread comes from the tensor's own scale. */
void ls_random_row(ls_row out, const ls_tensor *tensor, uint64_t seed);
void ls_random_ternary_row(ls_row out, const ls_tensor *tensor, uint64_t seed);

#endif
