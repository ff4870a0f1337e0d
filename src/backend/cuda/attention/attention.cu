// LS_OP_ATTENTION. store_kernel, with a warp to a head of a token, makes the codes of Q, K and V and appends to the
// cache. tiles.cu then takes a prompt through them. New tokens go to rows.cu, which usually needs no kernel before it.
#include "backend/cuda/attention/head.cuh"

constexpr unsigned STORE_WARPS = 8, STORE_BLOCKS = 12; // for each SM: enough to fill it about twice

// Those of Q, then K, then V.
static unsigned heads_to_store(const ls_attention_op &a) { return a.heads + (a.keys.data ? 2 * a.kv_heads : 0); }

// A row has `row_blocks` adjacent blocks, whose warps are dealt its heads from `first_head` on.
template <unsigned D, bool PLAIN>
static __global__ void __launch_bounds__(STORE_WARPS *WARP)
    store_kernel(const __grid_constant__ Job<D> job, unsigned row_blocks, unsigned first_head, Query<D> *queries) {
    const ls_attention_op &a = job.op.attention;
    const unsigned r = blockIdx.x / row_blocks, step = row_blocks * STORE_WARPS;
    unsigned index = first_head + blockIdx.x % row_blocks * STORE_WARPS + uniform(warp_id());
    const auto each_head = [&](HeadKind kind, unsigned first, unsigned count, auto store) {
#pragma unroll 1
        for (; index < first + count; index += step) {
            Head<D, PLAIN> head(job.op, kind, r, index - first);
            await_previous_kernel();
            head.quantize();
            store(head, index - first);
        }
    };
    const ls_batch_row row = job.row(r);
    Chunk<D> *chunks = a.keys.data ? job.chunk(row, row.position / LS_CHUNK, 0) : nullptr;
    const auto to_cache = [&](const Head<D, PLAIN> &head, unsigned own) {
        head.store(chunks + own, row.position % LS_CHUNK);
    };
    each_head(QUERY, 0, a.heads,
              [&](const Head<D, PLAIN> &head, unsigned own) { head.store(queries + job.slot(r, own)); });
    if (!chunks) return;
    each_head(KEY, a.heads, a.kv_heads, to_cache);
    each_head(VALUE, a.heads + a.kv_heads, a.kv_heads, to_cache);
}

size_t ls_cuda_chunk_bytes(size_t head_size) {
    return with_any_head(head_size, [](auto d) { return sizeof(Chunk<decltype(d)::value>); });
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    // A window may start and end in the same page of a ring.
    const size_t pairs =
        plan ? rows * plan->max_pages : LS_MIN(rows, size_t(LS_CUDA_SPLIT_ROWS)) * (op->attention.ring_pages + 1);
    const size_t query_bytes =
        with_any_head(op->attention.head_size, [](auto d) { return sizeof(Query<decltype(d)::value>); });
    return LS_MAX(rows * op->attention.heads * query_bytes, attend_rows_bytes(op, pairs));
}

// What a plan's executor works out from its batch.
static ls_cuda_shape lone_shape(const ls_attention_op &a, size_t rows) {
    const size_t chunks = (a.position + rows - 1) / LS_CHUNK + 1 - ls_oldest_key(a.position, a.window) / LS_CHUNK;
    ls_cuda_shape shape = {};
    shape.split_chunks = rows <= LS_CUDA_SPLIT_ROWS ? chunks : 0;
    shape.apart = rows == 1;
    return shape;
}

template <unsigned D> static void attention(ls_cuda_pass *pass, const ls_op *op, unsigned rows) {
    const ls_attention_op &a = op->attention;
    const ls_cuda_shape shape = a.ring ? lone_shape(a, rows) : pass->shape;
    const bool by_rows = op->src.data && (shape.split_chunks || D > LS_SPAN);
    const bool fused = by_rows && shape.apart && a.keys.data && D <= LS_SPAN;
    const unsigned first_head = by_rows ? a.heads : 0;
    const unsigned row_blocks = fused ? 0
                                      : LS_MIN(LS_CEIL_DIV(heads_to_store(a) - first_head, STORE_WARPS),
                                               LS_CEIL_DIV(STORE_BLOCKS * pass->sm_count, rows));
    if (row_blocks)
        launch_sharing(pass, is_plain<D>(op) ? store_kernel<D, true> : store_kernel<D, false>, rows * row_blocks,
                       STORE_WARPS * WARP, 0, job_of<D>(pass, op), row_blocks, first_head,
                       static_cast<Query<D> *>(pass->scratch));
    if (by_rows)
        attend_rows(pass, op, rows, LS_MAX(shape.split_chunks, 1), fused); // a prompt's rows are not divided
    else if (op->src.data)
        attend_tiles(pass, op, rows);
}

static void launch_attention(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_any_head(op->attention.head_size, [&](auto d) { attention<decltype(d)::value>(pass, op, rows); });
}

extern "C" const ls_cuda_operation ls_cuda_op_attention = {launch_attention, scratch_bytes};
