// What the host decides for the warp-specialized matmul of pipeline.cuh. It changes the speed and nothing else.
#ifndef LS_BACKEND_CUDA_MATMUL_PIPELINE_PLAN_CUH
#define LS_BACKEND_CUDA_MATMUL_PIPELINE_PLAN_CUH

#include "backend/cuda/matmul/input.cuh"
#include "backend/cuda/matmul/matmul.cuh"

constexpr unsigned WIDEST_GROUPS = 16, MOST_MMA_GROUPS = 8; // for more, only wgmma's consumers have the registers
constexpr unsigned MOST_CONSUMERS = 4, MOST_RING_PARTS = 8, GROUP_SCALE_BYTES = MMA_TOKENS * sizeof(float);

// As the registers allow.
LS_CONSTANT unsigned most_consumers(unsigned groups, bool has_wgmma) {
    return has_wgmma && groups <= 4 ? MOST_CONSUMERS : 2;
}

// Whether two blocks may share their weights.
LS_CONSTANT bool may_pair(ls_layout l, unsigned groups) { return l == LS_LAYOUT_GRID && groups == WIDEST_GROUPS; }

// A span of inputs arrives in parts of up to 16 atoms.
LS_CONSTANT unsigned input_parts(ls_layout l, unsigned groups) { return LS_CEIL_DIV(atom_blocks(l) * groups, 16); }

enum { INPUT_RING, SCALE_RING, WEIGHT_RING, RINGS = WEIGHT_RING + MOST_CONSUMERS };

struct RingShape {
    unsigned place, stage_bytes, stages; // in shared memory
    unsigned window;                     // the stages that are on their way at once, the first time round
    unsigned readers;                    // the warps that read a stage, in all the blocks that share it
    bool by_lanes;                       // whether those load from it themselves
};

struct PipelinePlan {
    const ls_place *places;
    unsigned tokens, groups, strips, spans, last_blocks; // of the whole matmul
    unsigned tile_strips, tile_groups;
    unsigned consumers, splits;     // in all; and of those, how many share a strip and take its spans in turn
    unsigned cluster, down, across; // the blocks in a cluster; and the clusters' tiles, of rows and of tokens
    RingShape rings[WEIGHT_RING + 1];
    unsigned totals, shared_bytes; // where those consumers keep their totals; and the size of all
};

PipelinePlan plan_pipeline(const ls_cuda_pass *pass, const ls_matrix *w, Tokens tokens);

#endif
