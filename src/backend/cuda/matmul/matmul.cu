// LS_OP_MATMUL: prepares the input, and picks a kernel by the layout and the number of tokens.
#include "backend/cuda/matmul/matmul.cuh"

#include "backend/cuda/matmul/prepare.cuh"
#include "backend/cuda/matmul/tiles.cuh"

constexpr unsigned PREFETCH_PIECES = 8; // as many as last while the kernel before runs

// In whichever form it takes.
static size_t input_bytes(const ls_op *op, size_t rows) {
    size_t span_bytes = 0;
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = decltype(l)::value;
        span_bytes = LS_MAX(sizeof(InputSpan<L>), sizeof(InputSpan<L, MMA_TOKENS, has_pipeline(L)>));
    });
    return LS_CEIL_DIV(rows, MMA_TOKENS) * input_spans(&op->matmul.weights) * span_bytes;
}

// The places in a tile of one expert's. Larger ones do less for each product, but have more padding.
static size_t expert_tile(const ls_matmul_op &m, size_t rows, bool pipelined, bool has_wgmma) {
    const size_t average = rows / m.experts.count;
    if (m.weights.layout == LS_LAYOUT_F32) return FLOAT_TILE_TOKENS;
    if (!pipelined) return MMA_TOKENS * WARP_TILES[average < MMA_TOKENS ? 0 : average < 16 * MMA_TOKENS ? 1 : 2].groups;
    return average < 12 ? 16 : average < 28 ? 32 : average < 192 || !has_wgmma ? 64 : 128;
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *) {
    if (!op->matmul.experts.routes) return input_bytes(op, rows);
    const size_t tile = LS_MAX(expert_tile(op->matmul, rows, true, true), expert_tile(op->matmul, rows, false, false));
    const size_t places = ls_most_places(&op->matmul.experts, rows, tile);
    return input_bytes(op, places) + places * sizeof(ls_place);
}

// One layout stands for all those whose input is the same.
static constexpr ls_layout same_input(ls_layout l, bool atoms) {
    if (atoms && is_expanded(l)) return ls_input_has_subscales(l) ? LS_LAYOUT_GRID_Q4 : LS_LAYOUT_K3;
    if (ls_layout_has(l, LS_CENTRES)) return LS_LAYOUT_GRID_K4;
    if (ls_layout_is_float(l) || ls_layout_is_ternary(l) || ls_layout_is_on_grid(l) || l == LS_LAYOUT_Q4) return l;
    if (ls_layout_has(l, LS_BLOCK_SCALES)) return ls_layout_has(l, LS_MINIMA) ? LS_LAYOUT_Q4_MINIMA : LS_LAYOUT_Q8;
    return !ls_layout_has(l, LS_MINIMA)        ? LS_LAYOUT_K6
           : ls_layout_has(l, LS_SUBSCALES_16) ? LS_LAYOUT_K2
                                               : LS_LAYOUT_K4;
}

// A block takes `part_columns` of a token. Those past the `busy` ones only prefetch.
template <ls_layout L, bool ATOMS, bool PLAIN>
static __global__ void __launch_bounds__(PLAIN ? HALF_THREADS : MOST_NORMED_CHUNKS *WARP, PLAIN ? 2 : 1)
    prepare_kernel(const __grid_constant__ ls_op op, InputSpan<L, MMA_TOKENS, ATOMS> *out, unsigned tokens,
                   unsigned busy, unsigned part_columns, const ls_place *places, const Prefetch prefetch) {
    if (blockIdx.x >= busy) return prefetch.run(busy);
    unsigned row = blockIdx.x % tokens;
    const unsigned first = blockIdx.x / tokens * part_columns, groups = LS_CEIL_DIV(tokens, MMA_TOKENS);
    const InputPlace<L, MMA_TOKENS, ATOMS> place = {out + first / LS_SPAN * groups, groups, row / MMA_TOKENS,
                                                    row % MMA_TOKENS};
    if constexpr (!PLAIN && !ls_layout_is_float(L) && !ls_input_has_subscales(L))
        if (op.src.type == LS_I8) return take_codes(place, op, row);
    if (places) {
        await_previous_kernel();
        if ((row = places[row].row) == LS_NO_ROW) return;
        row /= op.matmul.experts.sharing;
    }
    const ls_rows part = ls_rows_part(op.src, 0, first, min(part_columns, unsigned(op.src.width) - first));
    prepare_row<PLAIN>(place, op, part, row, blockDim.x / WARP, true);
}

template <ls_layout L, bool ATOMS>
static void launch_prepare(ls_cuda_pass *pass, const ls_op *op, size_t tokens, const ls_place *places) {
    constexpr size_t SPREAD_CHUNKS = HALF_WARPS / CHUNK_SPANS; // a span for each warp
    const bool plain = is_plain(op, tokens), few = tokens < pass->sm_count;
    // A few long rows are cut into parts, unless something is taken over the whole row.
    size_t chunks = LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK);
    if (few && plain && !op->matmul.gamma && L != LS_LAYOUT_TERNARY)
        chunks = LS_MAX(SPREAD_CHUNKS, LS_CEIL_DIV(chunks, LS_MAX(2, pass->sm_count / tokens)));
    const size_t busy = tokens * LS_CEIL_DIV(op->src.width, chunks * LS_SUM_CHUNK);
    const size_t warps = LS_MIN(plain ? HALF_WARPS : MOST_NORMED_CHUNKS, few ? LS_MAX(chunks, HALF_WARPS) : chunks);
    const Prefetch prefetch = prefetch_for(pass, places ? nullptr : &op->matmul.weights, busy, PREFETCH_PIECES);
    launch_sharing(pass, plain ? prepare_kernel<L, ATOMS, true> : prepare_kernel<L, ATOMS, false>,
                   LS_MAX(busy, pass->sm_count), warps * WARP, 0, *op,
                   static_cast<InputSpan<L, MMA_TOKENS, ATOMS> *>(pass->scratch), unsigned(tokens), unsigned(busy),
                   unsigned(chunks * LS_SUM_CHUNK), places, prefetch);
}

void prepare_input(ls_cuda_pass *pass, const ls_op *op, Tokens tokens, bool atoms) {
    with_layout(op->matmul.weights.layout, [&](auto l) {
        constexpr ls_layout L = decltype(l)::value;
        if constexpr (has_pipeline(L))
            if (atoms) launch_prepare<same_input(L, true), true>(pass, op, tokens.count, tokens.places);
        if constexpr (L != LS_LAYOUT_GRID)
            if (!atoms) launch_prepare<same_input(L, false), false>(pass, op, tokens.count, tokens.places);
    });
}

static void launch_matmul(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_experts &experts = op->matmul.experts;
    // Until rows outnumber the experts, few of them share one.
    if (rows <= (experts.routes ? experts.count : 1) && multiply_singly(pass, op, rows)) return;
    if (!experts.routes && multiply_few_tokens(pass, op, rows)) return;
    const bool pipelined = takes_pipeline(pass, &op->matmul.weights);
    Tokens tokens = {rows, nullptr, 0};
    if (experts.routes) {
        const size_t tile = expert_tile(op->matmul, rows, pipelined, pass->has_wgmma),
                     bytes = input_bytes(op, ls_most_places(&experts, rows, tile));
        tokens = group_by_expert(pass, experts, rows, tile, static_cast<char *>(pass->scratch) + bytes);
    }
    prepare_input(pass, op, tokens, pipelined);
    const ls_layout layout = op->matmul.weights.layout;
    if (!pipelined) return (layout == LS_LAYOUT_F32 ? multiply_floats : multiply_blocks)(pass, op, tokens);
    with_layout(layout, [&](auto l) {
        if constexpr (has_pipeline(decltype(l)::value)) multiply_in_pipeline<decltype(l)::value>(pass, op, tokens);
    });
}

extern "C" const ls_cuda_operation ls_cuda_op_matmul = {launch_matmul, scratch_bytes};
