// The tiled matmul for ternary weights. This file is also compiled for sm_90a, which has wgmma.
#include "backend/cuda/matmul/tiles.cuh"

void multiply_ternary(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = decltype(l)::value;
        if constexpr (ls_layout_is_ternary(L)) multiply_tiles<L>(pass, op, tokens);
    });
}
