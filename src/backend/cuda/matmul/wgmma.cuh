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

// Starts d += a * b, or d = a * b, for 64 rows by 16 columns of f16 and a number of groups of tokens.
#define SUMS_OF_2(n)                                                                                                   \
    "+f"(d[n].x), "+f"(d[n].y), "+f"(d[n].z), "+f"(d[n].w), "+f"(d[n + 1].x), "+f"(d[n + 1].y), "+f"(d[n + 1].z),      \
        "+f"(d[n + 1].w)
#define DEFINE_WGMMA(groups, tokens, sums, operands, adding, ...)                                                      \
    LS_DEVICE void start_wgmma(float4(&d)[groups], uint32_t a, uint32_t b, bool adds) {                                \
        asm volatile("{\n\t.reg .pred adds;\n\tsetp.ne.b32 adds, " adding ", 0;\n\t"                                   \
                     "wgmma.mma_async.sync.aligned.m64n" #tokens "k16.f32.f16.f16 {" sums "}, " operands               \
                     ", adds, 1, 1, 0, 0;\n}"                                                                          \
                     : __VA_ARGS__                                                                                     \
                     : "l"(SWIZZLED_ATOMS | a), "l"(SWIZZLED_ATOMS | b), "r"(int(adds))                                \
                     : "memory");                                                                                      \
    }
DEFINE_WGMMA(2, 16, "%0,%1,%2,%3,%4,%5,%6,%7", "%8, %9", "%10", SUMS_OF_2(0))
DEFINE_WGMMA(4, 32, "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15", "%16, %17", "%18", SUMS_OF_2(0),
             SUMS_OF_2(2))
DEFINE_WGMMA(8, 64,
             "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,"
             "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31",
             "%32, %33", "%34", SUMS_OF_2(0), SUMS_OF_2(2), SUMS_OF_2(4), SUMS_OF_2(6))
DEFINE_WGMMA(16, 128,
             "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,"
             "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,"
             "%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,"
             "%56,%57,%58,%59,%60,%61,%62,%63",
             "%64, %65", "%66", SUMS_OF_2(0), SUMS_OF_2(2), SUMS_OF_2(4), SUMS_OF_2(6), SUMS_OF_2(8), SUMS_OF_2(10),
             SUMS_OF_2(12), SUMS_OF_2(14))
#undef DEFINE_WGMMA
#undef SUMS_OF_2

#endif
