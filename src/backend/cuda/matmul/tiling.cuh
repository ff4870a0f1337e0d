// How a matmul of many tokens is cut into tiles. The choice changes the speed and nothing else.
#ifndef LS_BACKEND_CUDA_MATMUL_TILING_CUH
#define LS_BACKEND_CUDA_MATMUL_TILING_CUH

#include "backend/cuda/matmul/matmul.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

// Two blocks fit a multiprocessor, if one whose warps have two panels each has half as many.
constexpr unsigned MOST_TILE_WARPS = 8, MOST_STAGES = 8;

// What a warp holds. The largest does the least for each product, and the smaller ones fill the device with less work.
struct WarpTile {
    unsigned panels, groups;
};
constexpr WarpTile WARP_TILES[] = {{1, 1}, {1, 4}, {2, 8}};

struct Tiling {
    const ls_place *places;
    unsigned tokens, panels, groups;      // of the whole matmul
    unsigned spans, last_blocks;          // as the layout counts them
    unsigned warp_tile, warps_m, warps_n; // a block's warps
    unsigned tiles, tiles_n;
    unsigned stages, stage_bytes, shared_bytes;
};

// `group_bytes` is the input's size for a span of a group of tokens.
Tiling choose_tiling(const ls_cuda_pass *pass, const ls_matrix *w, Tokens tokens, size_t group_bytes);

#endif
