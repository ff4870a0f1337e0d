// The C4 order. A block copies its rows to a row-major image in shared memory and back, with adjacent threads on
// adjacent rows, which is how they lie in global memory. Its warps then take their tiles from the image as from any
// other rows.
#ifndef LS_BACKEND_CUDA_NORM_C4_CUH
#define LS_BACKEND_CUDA_NORM_C4_CUH

#include "backend/cuda/norm/tile.cuh"

// Starts a copy to shared memory by way of the first-level cache. The form that bypasses it is several times slower
// when adjacent threads write far apart.
template <typename Quad> LS_DEVICE void copy_scattered(Quad *to, const Quad *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(sizeof(Quad))
                 : "memory");
}

struct Image {
    char *bytes;
    size_t row, first;    // where it starts in the operands
    unsigned rows, count; // that exist
    unsigned row_bits;    // it has room for 2 to this power rows...
    unsigned room;        // ...of this many columns

    // The extra unit puts adjacent rows in different banks.
    LS_INLINE unsigned pitch(unsigned room, unsigned size) { return room * size + UNIT; }

    __device__ __forceinline__ ls_rows as_rows(ls_type type) const {
        const unsigned stride = type == LS_F32 ? pitch(room, 4) / 4 : pitch(room, 2) / 2;
        return {bytes, room, stride, type, LS_ROW_MAJOR};
    }

    // The same tile, counted from the image's corner.
    template <unsigned ROWS> __device__ __forceinline__ Tile<ROWS> within(Tile<ROWS> tile) const {
        tile.row = threadIdx.z * ROWS << tile.side_bits();
        tile.chunk = threadIdx.y;
        return tile;
    }

    // If `ahead` is not 0, the rows that much further on are sent for too.
    template <typename Quad, bool OUT>
    __device__ __forceinline__ void copy(const ls_rows &operand, unsigned ahead) const {
        const unsigned threads = WARP * blockDim.y * blockDim.z,
                       thread = opaque((threadIdx.z * blockDim.y + threadIdx.y) * WARP + threadIdx.x);
        Quad *corner = static_cast<Quad *>(operand.data) + first / LS_QUAD * operand.stride + row;
        const bool aligned = uintptr_t(corner) % sizeof(Quad) == 0;
        const unsigned quads = LS_CEIL_DIV(count, LS_QUAD), step = max(threads >> row_bits, 1U);
        const auto each_quad = [&](auto move) {
#pragma unroll 1
            for (unsigned r = thread & ((1U << row_bits) - 1); r < rows; r += threads) {
                Quad *shared = reinterpret_cast<Quad *>(bytes + r * pitch(room, sizeof(Quad) / LS_QUAD));
                Quad *global = corner + (thread >> row_bits) * operand.stride + r;
                const auto next = [&](unsigned quad) {
                    move(OUT ? global : shared + quad, OUT ? shared + quad : global);
                    global += step * operand.stride;
                };
                unsigned quad = thread >> row_bits;
#pragma unroll 1
                for (; aligned && quad + 3 * step < quads; quad += 4 * step) {
                    LS_UNROLL
                    for (unsigned i = 0; i < 4; i++) next(quad + i * step);
                }
#pragma unroll 1
                for (; quad < quads; quad += step) next(quad);
            }
        };
        if (aligned && OUT)
            each_quad([](Quad *to, const Quad *from) { *to = *from; });
        else if (aligned)
            each_quad([=](Quad *to, const Quad *from) {
                copy_scattered(to, from);
                if (ahead) asm volatile("prefetch.global.L2 [%0];" ::"l"(from + ahead));
            });
        else
            each_quad([](Quad *to, const Quad *from) {
#pragma unroll 1
                for (unsigned i = 0; i < sizeof(Quad) / 2; i++)
                    reinterpret_cast<uint16_t *>(to)[i] = reinterpret_cast<const uint16_t *>(from)[i];
            });
    }

    template <bool OUT> __device__ __forceinline__ void copy(const ls_rows &operand, unsigned ahead = 0) const {
        operand.type == LS_F32 ? copy<uint4, OUT>(operand, ahead) : copy<uint2, OUT>(operand, ahead);
    }

    // The whole block calls these together.
    template <unsigned ROWS, typename Combine>
    __device__ __forceinline__ void load(typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile, const ls_rows &operand,
                                         Combine combine, unsigned ahead) const {
        __syncthreads();
        copy<false>(operand, ahead);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        load_tile<true>(x, within(tile), as_rows(operand.type), 0, combine);
    }

    template <unsigned ROWS>
    __device__ __forceinline__ void store(typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile,
                                          const ls_rows &operand) const {
        tile.pad(x, 0);
        __syncthreads();
        store_tile<true>(x, within(tile), as_rows(operand.type), nullptr);
        __syncthreads();
        copy<true>(operand);
    }
};

#endif
