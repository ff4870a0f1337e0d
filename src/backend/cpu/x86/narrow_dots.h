/* Integer dots without VNNI, at either width. This is the end of a vector.h, and uses what that has defined. */
#ifndef LS_BACKEND_CPU_X86_NARROW_DOTS_H
#define LS_BACKEND_CPU_X86_NARROW_DOTS_H

LS_INLINE ls_vi ls_dot_i16(ls_vi sum, ls_vi a, ls_vi b) {
    ls_vi terms;
    MULTIPLY("vpmaddwd", terms, a, b);
    ACCUMULATE("vpaddd", sum, terms);
    return sum;
}

/* Byte products are summed in 16 bits, two to a step: 128 * 2 * 128 = 2^15. */
#define LS_DOTS_ARE_NARROW 1
enum { LS_DOT_BITS = 6, LS_DOT_ROOM = 128, LS_DOTS_ARE_SIGNED = false };

LS_INLINE ls_vi ls_dots_begin(ls_vi sum, int shift, ls_vi codes, ls_vi inputs) {
    (void)shift;
    MULTIPLY("vpmaddubsw", sum, codes, inputs);
    return sum;
}

LS_INLINE ls_vi ls_dots_add(ls_vi dots, ls_vi codes, ls_vi inputs) {
    ls_vi terms;
    MULTIPLY("vpmaddubsw", terms, codes, inputs);
    ACCUMULATE("vpaddw", dots, terms);
    return dots;
}

LS_INLINE ls_vi ls_dots_end(ls_vi sum, ls_vi dots, int shift) {
    const ls_vi weights = ls_vi_splat(0x00010001 << shift);
    return ls_vi_add(sum, multiply_pairs(dots, weights));
}

/* The multiplication that widens the sums applies it, so it stands in both halves of a lane. */
LS_INLINE ls_vi ls_dots_subscale(ls_vi pair, unsigned half) {
    const uint64_t step = half * 0x0202020202020202ULL;
    const ls_vi order = sixteen_bytes(0x0504050401000100ULL + step, 0x0D0C0D0C09080908ULL + step);
    return shuffle_bytes(pair, order);
}

LS_INLINE ls_vi ls_dots_end_times(ls_vi sum, ls_vi dots, ls_vi subscale, int shift) {
    return ls_dot_i16(sum, dots, shift ? left_16(subscale, shift) : subscale);
}

#endif
