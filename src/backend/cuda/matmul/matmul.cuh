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

// Of a span that has `blocks`, as the layout counts them.
LS_CONSTANT unsigned span_bytes(ls_layout l, unsigned blocks) {
    return ls_span_bytes(l) - (ls_span_blocks(l) - blocks) * ls_block_bytes(l);
}

// The layouts that pipeline.cuh takes. Those that expand to f16 have integers that it holds, and dots within 2^24.
LS_CONSTANT bool is_expanded(ls_layout l) {
    return ls_layout_has(l, LS_BLOCK_GRID) || l == LS_LAYOUT_K3 || l == LS_LAYOUT_TERNARY_SPANS ||
           l == LS_LAYOUT_K_TERNARY;
}
LS_CONSTANT bool has_pipeline(ls_layout l) {
    return l == LS_LAYOUT_GRID || is_expanded(l) || l == LS_LAYOUT_TERNARY || l == LS_LAYOUT_K6;
}

constexpr size_t MOST_TRIT_COLUMNS = 1 << 16; // in a row of ternary weights that goes through wgmma

static inline bool takes_pipeline(const ls_cuda_pass *pass, const ls_matrix *w) {
    if (w->layout == LS_LAYOUT_TERNARY && w->columns > MOST_TRIT_COLUMNS) return false;
    return pass->has_wgmma ? has_pipeline(w->layout) : w->layout == LS_LAYOUT_GRID;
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

// Leaves the input in scratch memory, as [span][group of tokens]: see InputSpan.
void prepare_input(ls_cuda_pass *pass, const ls_op *op, Tokens tokens, bool atoms);

// These two prepare their own input, or return false, having done nothing, if the matmul does not suit them. The first
// takes one token, or several that have an expert each.
bool multiply_singly(ls_cuda_pass *pass, const ls_op *op, size_t tokens);
bool multiply_few_tokens(ls_cuda_pass *pass, const ls_op *op, size_t tokens);

// The first takes its input in atoms.
template <ls_layout L> void multiply_in_pipeline(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);
void multiply_floats(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);
void multiply_blocks(ls_cuda_pass *pass, const ls_op *op, Tokens tokens);

#endif
