// Between the files of LS_OP_MATMUL. Their kernels all give the same bits, and matmul.cu picks one.
#ifndef LS_BACKEND_CUDA_MATMUL_CUH
#define LS_BACKEND_CUDA_MATMUL_CUH

#include "backend/cuda/common.cuh"

#include <type_traits>

// Calls `use` with the layout as a constant.
template <typename Use> static void with_layout(ls_layout layout, Use use) {
#define CASE(L)                                                                                                        \
    if (layout == (L)) use(std::integral_constant<ls_layout, L>());
    LS_EACH_LAYOUT(CASE)
#undef CASE
}

// Leaves the input in scratch memory, as [span][group of tokens], for all the kernels below but the first.
void prepare_input(ls_cuda_pass *pass, const ls_op *op, size_t tokens);

// These two return false, having done nothing, if the matmul does not suit them.
bool multiply_one_token(ls_cuda_pass *pass, const ls_op *op);
bool multiply_few_tokens(ls_cuda_pass *pass, const ls_op *op, size_t tokens);

void multiply_floats(ls_cuda_pass *pass, const ls_op *op, size_t tokens);
void multiply_ternary(ls_cuda_pass *pass, const ls_op *op, size_t tokens);
void multiply_blocks(ls_cuda_pass *pass, const ls_op *op, size_t tokens);

#endif
