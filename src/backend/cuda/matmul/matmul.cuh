// Between the files of LS_OP_MATMUL. Their kernels all give the same bits, and matmul.cu picks one.
#ifndef LS_BACKEND_CUDA_MATMUL_MATMUL_CUH
#define LS_BACKEND_CUDA_MATMUL_MATMUL_CUH

#include "backend/cuda/runtime/common.cuh"

#include <type_traits>

// Calls `use` with the layout as a constant.
template <typename Use> static void with_layout(ls_layout layout, Use use) {
#define CASE(L)                                                                                                        \
    if (layout == (L)) use(std::integral_constant<ls_layout, L>());
    LS_EACH_LAYOUT(CASE)
#undef CASE
}

// The rows of a matmul, for the kernels that make tiles.
struct Tokens {
    size_t count;
    const ls_place *places; // null unless there are experts. Then the count is of these...
    size_t tile;            // ...and the kernel must take this many at a time
};

constexpr size_t FLOAT_TILE_ROWS = 256, FLOAT_TILE_TOKENS = 32;

// Gives the rows their places, which it leaves in `memory`.
Tokens group_by_expert(ls_cuda_pass *pass, const ls_experts &experts, size_t rows, size_t tile, void *memory);

// These two return false, having done nothing, if the matmul does not suit them. The first prepares its own input, and
// takes one token or several that have an expert each. The others find it in scratch memory, as [span][group of
// tokens].
bool multiply_singly(ls_cuda_pass *pass, const ls_op *op, size_t tokens);
bool multiply_few_tokens(ls_cuda_pass *pass, const ls_op *op, size_t tokens);

void multiply_floats(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);
void multiply_grid(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);
void multiply_ternary(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);
void multiply_blocks(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);

#endif
