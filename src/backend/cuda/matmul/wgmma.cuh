// Hopper's warpgroup instructions. Four adjacent warps multiply 64 rows together, in the background.
#ifndef LS_BACKEND_CUDA_MATMUL_WGMMA_CUH
#define LS_BACKEND_CUDA_MATMUL_WGMMA_CUH

#include "backend/cuda/matmul/grid.cuh"

constexpr unsigned WARPGROUP = 4; // warps

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool HAS_WGMMA = true;
#else
constexpr bool HAS_WGMMA = false;
#endif

// Keeps the compiler from moving work on these registers past this place, while the tensor cores have them.
template <unsigned N> LS_DEVICE void pin(float4 (&values)[N]) {
    LS_UNROLL
    for (float4 &v : values) asm volatile("" : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w));
}

template <typename Four, unsigned N> LS_DEVICE void pin(Four (&values)[N]) {
    LS_UNROLL
    for (Four &v : values) asm volatile("" : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w));
}

// Between a thread's own use of shared memory and wgmma's or a bulk copy's use of the same place.
LS_DEVICE void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// These do nothing where there is no wgmma. A warpgroup fences before it starts a batch, commits the batch, and later
// waits until no more than PENDING batches are left.
LS_DEVICE void fence_wgmma() {
    if constexpr (HAS_WGMMA) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
LS_DEVICE void commit_wgmma() {
    if constexpr (HAS_WGMMA) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <unsigned PENDING> LS_DEVICE void await_wgmma() {
    if constexpr (HAS_WGMMA) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
template <unsigned LEFT> LS_DEVICE void give_up_registers() {
    if constexpr (HAS_WGMMA) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(LEFT));
}
template <unsigned TOTAL> LS_DEVICE void take_registers() {
    if constexpr (HAS_WGMMA) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(TOTAL));
}

// The low word of the descriptor of an operand in shared memory, which is adjacent atoms. Adding n moves its start by n
// chunks. The high word has the step from atom to atom, and says that they have the 128-byte swizzle.
LS_DEVICE uint32_t describe_atoms(const void *start) {
    constexpr uint32_t ADDRESS_MASK = 0x3FFFF;
    return 1 << 16 | (shared_address(start) & ADDRESS_MASK) / UNIT;
}
constexpr uint64_t SWIZZLED_ATOMS = uint64_t(1) << 62 | uint64_t(ATOM_CHUNKS) << 32;

// Starts d += a * b, or d = a * b, for 64 rows by 32 bytes of columns and a number of groups of tokens. The operands
// are f16 if the sums are floats, and otherwise int8. `a` is a descriptor or, as for mma, a fragment.
#define SUMS_2(kind, n)                                                                                                \
    kind(d[n].x), kind(d[n].y), kind(d[n].z), kind(d[n].w), kind(d[n + 1].x), kind(d[n + 1].y), kind(d[n + 1].z),      \
        kind(d[n + 1].w)
#define SUMS_4(kind, n) SUMS_2(kind, n), SUMS_2(kind, n + 2)
#define SUMS_8(kind, n) SUMS_4(kind, n), SUMS_4(kind, n + 4)
#define SUMS_16(kind, n) SUMS_8(kind, n), SUMS_8(kind, n + 8)
#define NAMES_2 "%0,%1,%2,%3,%4,%5,%6,%7"
#define NAMES_4 NAMES_2 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_8 NAMES_4 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_16                                                                                                       \
    NAMES_8 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"                                         \
            ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define WGMMA(groups, kind, shape, adding, operands, ...)                                                              \
    asm volatile("{\n\t.reg .pred adds;\n\tsetp.ne.b32 adds, " adding ", 0;\n\t"                                       \
                 "wgmma.mma_async.sync.aligned." shape " {" NAMES_##groups "}, " operands ";\n}"                       \
                 : SUMS_##groups(kind, 0)                                                                              \
                 : "r"(int(adds)), "l"(SWIZZLED_ATOMS | b), __VA_ARGS__                                                \
                 : "memory")
#define DEFINE_WGMMA(groups, shape, adding, inputs, weights, fragment)                                                 \
    LS_DEVICE void start_wgmma(float4(&d)[groups], uint32_t a, uint32_t b, bool adds) {                                \
        WGMMA(groups, "+f", shape "k16.f32.f16.f16", adding, weights ", " inputs ", adds, 1, 1, 0, 0",                 \
              "l"(SWIZZLED_ATOMS | a));                                                                                \
    }                                                                                                                  \
    LS_DEVICE void start_wgmma(float4(&d)[groups], uint4 a, uint32_t b, bool adds) {                                   \
        WGMMA(groups, "+f", shape "k16.f32.f16.f16", adding, fragment ", " inputs ", adds, 1, 1, 0", "r"(a.x),         \
              "r"(a.y), "r"(a.z), "r"(a.w));                                                                           \
    }                                                                                                                  \
    LS_DEVICE void start_wgmma(int4(&d)[groups], uint4 a, uint32_t b, bool adds) {                                     \
        WGMMA(groups, "+r", shape "k32.s32.s8.s8", adding, fragment ", " inputs ", adds", "r"(a.x), "r"(a.y),          \
              "r"(a.z), "r"(a.w));                                                                                     \
    }                                                                                                                  \
    LS_DEVICE void start_unsigned_wgmma(int4(&d)[groups], uint4 a, uint32_t b, bool adds) {                            \
        WGMMA(groups, "+r", shape "k32.s32.u8.s8", adding, fragment ", " inputs ", adds", "r"(a.x), "r"(a.y),          \
              "r"(a.z), "r"(a.w));                                                                                     \
    }
DEFINE_WGMMA(2, "m64n16", "%8", "%9", "%10", "{%10,%11,%12,%13}")
DEFINE_WGMMA(4, "m64n32", "%16", "%17", "%18", "{%18,%19,%20,%21}")
DEFINE_WGMMA(8, "m64n64", "%32", "%33", "%34", "{%34,%35,%36,%37}")
DEFINE_WGMMA(16, "m64n128", "%64", "%65", "%66", "{%66,%67,%68,%69}")

// For a `b` whose rows are the steps of the sums.
LS_DEVICE void start_transposed_wgmma(float4 (&d)[8], uint4 a, uint32_t b, bool adds) {
    WGMMA(8, "+f", "m64n64k16.f32.f16.f16", "%32", "{%34,%35,%36,%37}, %33, adds, 1, 1, 1", "r"(a.x), "r"(a.y),
          "r"(a.z), "r"(a.w));
}
#undef DEFINE_WGMMA
#undef WGMMA

#endif
