// LS_OP_MATMUL: prepares the input, and picks a kernel by the layout and the number of tokens.
#include "backend/cuda/matmul.cuh"

#include "backend/cuda/errand.cuh"
#include "backend/cuda/matmul_prepare.cuh"

constexpr unsigned ERRAND_PIECES = 8; // as many as last while the kernel before runs

size_t ls_cuda_matmul_bytes(const ls_op *op, size_t rows, const ls_plan *) {
    size_t span_bytes = 0;
    with_layout(op->matmul.weights.layout, [&](auto l) { span_bytes = sizeof(InputSpan<decltype(l)::value>); });
    return LS_CEIL_DIV(rows, MMA_TOKENS) * input_spans(&op->matmul.weights) * span_bytes;
}

// One layout stands for all those whose input is the same.
static constexpr ls_layout same_input(ls_layout l) {
    if (ls_layout_is_float(l)) return LS_LAYOUT_F32;
    if (ls_layout_is_ternary(l) || l == LS_LAYOUT_Q4) return l;
    if (ls_layout_has(l, LS_BLOCK_SCALES)) return ls_layout_has(l, LS_MINIMA) ? LS_LAYOUT_Q4_MINIMA : LS_LAYOUT_Q8;
    return !ls_layout_has(l, LS_MINIMA) ? LS_LAYOUT_K6 : ls_layout_has(l, LS_FACTORS_16) ? LS_LAYOUT_K2 : LS_LAYOUT_K4;
}

template <ls_layout L, bool PLAIN>
static __global__ void __launch_bounds__(PLAIN ? HALF_THREADS : MOST_NORMED_CHUNKS *WARP, PLAIN ? 2 : 1)
    prepare_kernel(const __grid_constant__ ls_op op, InputSpan<L> *out, unsigned tokens, const Errand errand) {
    if (blockIdx.x >= tokens) return errand.run(tokens);
    const InputPlace<L, MMA_TOKENS> place = {out + blockIdx.x / MMA_TOKENS, LS_CEIL_DIV(tokens, MMA_TOKENS),
                                             blockIdx.x % MMA_TOKENS};
    if constexpr (!PLAIN && !ls_layout_is_float(L))
        if (op.src.type == LS_I8) return take_codes(place, op, blockIdx.x);
    prepare_row<PLAIN>(place, op, blockIdx.x, blockDim.x / WARP, true);
}

void prepare_input(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const bool plain = is_plain(op, tokens);
    const size_t chunks = LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK), padded = LS_MAX(tokens, pass->processors);
    const size_t warps =
        LS_MIN(plain ? HALF_WARPS : MOST_NORMED_CHUNKS, padded > tokens ? LS_MAX(chunks, HALF_WARPS) : chunks);
    const Errand errand = errand_for(pass, &op->matmul.weights, tokens, ERRAND_PIECES);
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = same_input(decltype(l)::value);
        launch_sharing(pass, plain ? prepare_kernel<L, true> : prepare_kernel<L, false>, padded, warps * WARP, 0, *op,
                       static_cast<InputSpan<L> *>(pass->scratch), unsigned(tokens), errand);
    });
}

void ls_cuda_matmul(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    if (rows == 1 && multiply_one_token(pass, op)) return;
    prepare_input(pass, op, rows);
    if (multiply_few_tokens(pass, op, rows)) return;
    const ls_layout layout = op->matmul.weights.layout;
    (ls_layout_is_float(layout)     ? multiply_floats
     : ls_layout_is_ternary(layout) ? multiply_ternary
                                    : multiply_blocks)(pass, op, rows);
}
