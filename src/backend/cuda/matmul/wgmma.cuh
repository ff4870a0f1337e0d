// A span of ternary weights on Hopper's warpgroup instruction: four adjacent warps, each with panels of its own in
// registers, multiply the same 64 tokens, which the tensor cores read straight from shared memory.
//
// Block-scaled weights stay on mma. They are bound by the two float operations that each block's dot needs, and mma can
// start a dot at DOT_ORIGIN for nothing, whereas here that would be a third.
#ifndef LS_BACKEND_CUDA_MATMUL_WGMMA_CUH
#define LS_BACKEND_CUDA_MATMUL_WGMMA_CUH

#include "backend/cuda/matmul/codes.cuh"

constexpr unsigned WARPGROUP = 4, WGMMA_GROUPS = 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WGMMA = true;
#else
constexpr bool HAS_WGMMA = false;
#endif

// How wgmma is told where block b of the tokens lies: its start, the step to the second 16 columns, and the step to the
// next eight tokens, each in units of 16 bytes.
template <ls_layout L> LS_DEVICE uint64_t describe_block(const InputSpan<L> *x, unsigned b) {
    constexpr uint32_t ADDRESS_MASK = 0x3FFFF, COLUMN_STEP = MMA_TOKENS, TOKEN_STEP = sizeof *x / UNIT;
    const uint32_t start = (shared_address(x->words) & ADDRESS_MASK) / UNIT | COLUMN_STEP << 16;
    return uint64_t(TOKEN_STEP) << 32 | (start + b * unsigned(sizeof x->words[0] / UNIT));
}

// Starts d += a * b. The fragments are those of mma.
template <typename Four> LS_DEVICE void start_wgmma(Four (&d)[WGMMA_GROUPS], uint4 a, uint64_t b) {
#define FOUR(n) "+r"(d[n].x), "+r"(d[n].y), "+r"(d[n].z), "+r"(d[n].w)
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                 "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, 1;"
                 : FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b)
                 : "memory");
#undef FOUR
}

// Keeps the compiler from moving work on these registers past this place, while the tensor cores have them.
template <typename Four, unsigned N> LS_DEVICE void pin(Four (&values)[N]) {
    LS_UNROLL
    for (Four &v : values) asm volatile("" : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
}

// A short span needs no care: past its end the input's codes are zeros.
template <ls_layout L, unsigned PANELS, typename Meanwhile>
LS_DEVICE void add_span_by_warpgroup(Dots<L> (&dots)[PANELS][WGMMA_GROUPS], const uint8_t *weights,
                                     const InputSpan<L> *x, Meanwhile meanwhile) {
    uint4 codes[PANELS][SPAN_BLOCKS];
    LS_UNROLL
    for (unsigned p = 0; p < PANELS; p++) pin(dots[p]);
    LS_UNROLL
    for (unsigned p = 0; p < PANELS; p++) {
        LS_UNROLL
        for (unsigned b = 0; b < SPAN_BLOCKS; b++) codes[p][b] = load_block<L>(weights + p * ls_span_bytes(L), b).codes;
        pin(codes[p]);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        LS_UNROLL
        for (unsigned b = 0; b < SPAN_BLOCKS; b++) start_wgmma(dots[p], codes[p][b], describe_block<L>(x, b));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    meanwhile();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    LS_UNROLL
    for (unsigned p = 0; p < PANELS; p++) pin(dots[p]);
}

#endif
