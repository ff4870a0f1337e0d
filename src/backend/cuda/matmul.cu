// LS_OP_MATMUL: picks a kernel by the number of tokens. All give the same bits.
#include "backend/cuda/matmul_few.cuh"
#include "backend/cuda/matmul_many.cuh"

constexpr unsigned PREPARE_THREADS = 256;
constexpr size_t MOST_FEW_TOKENS = 32;
constexpr size_t SUMS_BYTES = 16 << 10, MOST_OWN_INPUT_BYTES = 40 << 10;
constexpr size_t PREFETCH_BYTES = 20 << 20; // by all blocks together; more would not stay in the cache

size_t ls_cuda_matmul_bytes(const ls_op *op, size_t rows, const ls_plan *) {
    const ls_matrix *w = &op->matmul.weights;
    return rows * ls_matrix_spans(w) *
           (ls_layout_is_float(w->layout)         ? sizeof(FloatSpan)
            : ls_layout_has(w->layout, LS_MINIMA) ? sizeof(SummedSpan)
                                                  : sizeof(CodeSpan));
}

template <ls_layout L> static __global__ void prepare_kernel(const ls_op op, InputSpan<L> *out) {
    if constexpr (!ls_layout_is_float(L))
        if (op.src.type == LS_I8) return take_codes<L>(out + blockIdx.x, gridDim.x, op, blockIdx.x);
    prepare_row<L, false>(out + blockIdx.x, gridDim.x, op, blockIdx.x);
}

template <ls_layout L, unsigned TOKENS> static void launch_few(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const size_t spans = ls_matrix_spans(w), panels = LS_CEIL_DIV(w->rows, LS_PANEL),
                 groups = LS_CEIL_DIV(tokens, TOKENS);
    const size_t places = pass->processors * FEW_BLOCKS_PER_PROCESSOR;
    const size_t blocks = LS_MIN(panels, LS_MAX(1, places / groups)), share = LS_CEIL_DIV(panels, blocks);
    const size_t panel_sums = spans * sizeof(SpanSums<TOKENS>);
    const size_t round_panels = LS_MIN(share, LS_MAX(1, (TOKENS == 1 ? 1 : 2) * SUMS_BYTES / panel_sums));
    const size_t early_bytes = LS_ROUND_UP(PREFETCH_BYTES / blocks, PREFETCH_PIECE);
    const size_t shared = round_panels * panel_sums + (TOKENS == 1 ? spans * sizeof(InputSpan<L>) : 0);
    launch(pass, few_tokens_kernel<L, TOKENS>, dim3(blocks, groups), FEW_THREADS, shared, *op,
           static_cast<const InputSpan<L> *>(pass->scratch),
           FewPlan{unsigned(tokens), unsigned(round_panels), unsigned(early_bytes)});
}

template <ls_layout L> static void matmul(ls_cuda_pass *pass, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const bool plain = op->src.type == LS_F32 && is_aligned(op->src.data);
    if (tokens == 1 && plain && ls_matrix_spans(w) * sizeof(InputSpan<L>) <= MOST_OWN_INPUT_BYTES)
        return launch_few<L, 1>(pass, op, 1);

    InputSpan<L> *input = static_cast<InputSpan<L> *>(pass->scratch);
    launch(pass, prepare_kernel<L>, tokens, PREPARE_THREADS, 0, *op, input);
    const size_t shared = ls_layout_is_float(L) ? sizeof(FloatStage) : 2 * sizeof(CodeStage<L>);
    const bool sums_fit = (ls_matrix_spans(w) + 2) * sizeof(SpanSums<MMA_TOKENS>) < pass->shared_limit;
    if ((tokens <= MOST_FEW_TOKENS && sums_fit) || shared >= pass->shared_limit)
        return launch_few<L, MMA_TOKENS>(pass, op, tokens);

    const dim3 grid(LS_CEIL_DIV(tokens, TILE_TOKENS), LS_CEIL_DIV(w->rows, TILE_ROWS));
    if constexpr (ls_layout_is_float(L))
        launch(pass, many_floats_kernel<L>, grid, MANY_THREADS, shared, *op, input, unsigned(tokens));
    else
        launch(pass, many_codes_kernel<L>, grid, MANY_THREADS, shared, *op, input, unsigned(tokens));
}

void ls_cuda_matmul(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
#define CASE(L)                                                                                                        \
    if (op->matmul.weights.layout == (L)) matmul<L>(pass, op, rows);
    LS_EACH_LAYOUT(CASE)
}
