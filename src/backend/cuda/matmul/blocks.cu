// The tiled matmul for quantized weights.
#include "backend/cuda/matmul/tiles.cuh"

void multiply_blocks(ls_cuda_pass *pass, const ls_op *op, Tokens tokens) {
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = decltype(l)::value;
        if constexpr (!ls_layout_is_float(L)) multiply_tiles<L>(pass, op, tokens);
    });
}
