// LS_OP_ATTENTION. For a prompt, a first kernel makes the codes of Q, K and V, and a block then takes a tile of rows of
// one head through their chunks in turn. New tokens go to attention_rows.cu.
#include "backend/cuda/attention_head.cuh"
#include "backend/cuda/attention_job.cuh"

constexpr unsigned BLOCK_WARPS = 4, THREADS = BLOCK_WARPS * WARP, WARP_ROWS = LS_CUDA_TILE_ROWS / BLOCK_WARPS;

// Chunks in shared memory at a time. Two of the largest would not fit on every GPU.
template <unsigned D> constexpr unsigned TILE_STAGES = D < LS_MAX_HEAD ? 2 : 1;

template <unsigned D> LS_DEVICE void fetch_chunk(Chunk<D> *to, const Chunk<D> *from) {
    copy_async(to, from, sizeof *to, threadIdx.x, THREADS);
    __pipeline_commit();
}

LS_DEVICE void await_chunk() {
    __pipeline_wait_prior(0);
    __syncthreads();
}

// Those of Q, then K, then V.
LS_INLINE unsigned heads_to_store(const ls_attention_op &a) { return a.heads + (a.keys.data ? 2 * a.kv_heads : 0); }

// A warp for each head, from `first_head` on. `queries` is [row][head].
template <unsigned D, bool PLAIN>
static __global__ void store_kernel(const __grid_constant__ Job<D> job, unsigned first_head, Query<D> *queries) {
    const ls_attention_op &a = job.op.attention;
    const unsigned r = blockIdx.x, index = first_head + blockIdx.y * BLOCK_WARPS + uniform(warp_id());
    if (index >= heads_to_store(a)) return;
    const HeadKind kind = index < a.heads ? QUERY : index < a.heads + a.kv_heads ? KEY : VALUE;
    const unsigned own = kind == QUERY ? index : index - a.heads - (kind == VALUE ? a.kv_heads : 0);
    Head<D, PLAIN> head(job.op, kind, r, own);
    const ls_batch_row row = job.row(r);
    Chunk<D> *chunk = job.chunk(row, row.position / LS_CHUNK, kind == QUERY ? 0 : own);
    await_previous_kernel();
    head.quantize();
    if (kind == QUERY) return head.store(queries + job.slot(r, own));
    head.store_scale(chunk, row.position % LS_CHUNK);
    head.store_codes(chunk, row.position % LS_CHUNK);
}

template <unsigned D>
static __global__ void __launch_bounds__(THREADS)
    tile_kernel(const __grid_constant__ Job<D> job, const Query<D> *all_queries) {
    Chunk<D> *stages = dynamic_shared<Chunk<D>>();
    const ls_attention_op &a = job.op.attention;
    const unsigned head = blockIdx.x, kv_head = head / job.sharing(), own = warp_id() * WARP_ROWS + mma_group();
    const ls_cuda_tile tile = job.tile(gridDim.y - 1 - blockIdx.y); // the longest first
    const ls_batch_row first = job.row(tile.first);
    const unsigned offsets[2] = {min(own, tile.count - 1), min(own + 8, tile.count - 1)};
    const unsigned begin = job.first_chunk(first.position), chunks = LS_CEIL_DIV(first.position + tile.count, LS_CHUNK);
    await_previous_kernel();
    fetch_chunk(stages + begin % TILE_STAGES<D>, job.chunk(first, begin, kv_head));
    const LaneQuery<D> queries[2] = {all_queries[job.slot(tile.first + offsets[0], head)].share(),
                                     all_queries[job.slot(tile.first + offsets[1], head)].share()};

    ls_softmax_state softmax[2] = {ls_softmax_start(), ls_softmax_start()};
    float2 sums[2][D / 8] = {};
    for (unsigned index = begin; index < chunks; index++) {
        if (TILE_STAGES<D> == 1 && index > begin) {
            __syncthreads();
            fetch_chunk(stages, job.chunk(first, index, kv_head));
        }
        await_chunk();
        if (TILE_STAGES<D> == 2 && index + 1 < chunks)
            fetch_chunk(stages + (index + 1) % 2, job.chunk(first, index + 1, kv_head));
        const Chunk<D> *chunk = stages + index % TILE_STAGES<D>;
        const KeyRange visible[2] = {{first.position + offsets[0], a.window, index},
                                     {first.position + offsets[1], a.window, index}};
        const ChunkAttention<D, 2> attention(chunk, queries, visible);
        ls_merge_factors factors[2] = {};
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++)
            if (visible[r].any()) factors[r] = ls_softmax_merge(&softmax[r], attention.summaries[r]);
        LS_UNROLL
        for (unsigned n = 0; n < D / 8; n++) {
            const CodeDots dots = attention.values(chunk, n);
            LS_UNROLL
            for (unsigned r = 0; r < 2; r++)
                if (visible[r].any())
                    sums[r][n] = {ls_merge_sum(sums[r][n].x, factors[r].kept, dots.row(r).x, factors[r].values),
                                  ls_merge_sum(sums[r][n].y, factors[r].kept, dots.row(r).y, factors[r].values)};
        }
    }

    LS_UNROLL
    for (unsigned r = 0; r < 2; r++) {
        if (own + 8 * r >= tile.count) continue;
        void *y = job.output(tile.first + offsets[r], head);
        const float inverse = 1.0F / softmax[r].mass;
        LS_UNROLL
        for (unsigned n = 0; n < D / 8; n++)
            set_pair(y, job.op.dst.type, 8 * n + 2 * mma_member(), a.head_size,
                     {sums[r][n].x * inverse, sums[r][n].y * inverse});
    }
}

size_t ls_cuda_chunk_bytes(size_t head_size) {
    return with_padded_head(head_size, [](auto d) { return sizeof(Chunk<decltype(d)::value>); });
}

size_t ls_cuda_attention_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    // A window may start and end in the same page of a ring.
    const size_t pairs =
        plan ? rows * plan->max_pages : LS_MIN(rows, size_t(LS_CUDA_SPLIT_ROWS)) * (op->attention.ring_pages + 1);
    const size_t query_bytes =
        with_padded_head(op->attention.head_size, [](auto d) { return sizeof(Query<decltype(d)::value>); });
    return LS_MAX(rows * op->attention.heads * query_bytes, attend_rows_bytes(op, pairs));
}

// What a plan's executor works out from its batch.
static ls_cuda_shape lone_shape(const ls_attention_op &a, size_t rows) {
    const size_t chunks = (a.position + rows - 1) / LS_CHUNK + 1 - ls_oldest_key(a.position, a.window) / LS_CHUNK;
    ls_cuda_shape shape = {};
    shape.tiles = LS_CEIL_DIV(rows, LS_CUDA_TILE_ROWS);
    shape.split_chunks = rows <= LS_CUDA_SPLIT_ROWS ? chunks : 0;
    shape.apart = rows == 1;
    return shape;
}

template <unsigned D> static void attention(ls_cuda_pass *pass, const ls_op *op, unsigned rows) {
    const ls_attention_op &a = op->attention;
    const ls_cuda_shape shape = a.ring ? lone_shape(a, rows) : pass->shape;
    const Job<D> job = job_of<D>(pass, op, rows);
    Query<D> *queries = static_cast<Query<D> *>(pass->scratch);
    const bool by_rows = op->src.data && shape.split_chunks, fused = by_rows && shape.apart && a.keys.data;
    const unsigned first_head = by_rows ? a.heads : 0, heads = fused ? 0 : heads_to_store(a) - first_head;
    if (heads)
        launch_sharing(pass, is_plain<D>(op) ? store_kernel<D, true> : store_kernel<D, false>,
                       dim3(rows, LS_CEIL_DIV(heads, BLOCK_WARPS)), THREADS, 0, job, first_head, queries);
    if (by_rows)
        attend_rows(pass, op, rows, shape.split_chunks, fused);
    else if (op->src.data)
        launch_sharing(pass, tile_kernel<D>, dim3(a.heads, shape.tiles), THREADS, TILE_STAGES<D> * sizeof(Chunk<D>),
                       job, queries);
}

void ls_cuda_attention(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_padded_head(op->attention.head_size, [&](auto d) { attention<decltype(d)::value>(pass, op, rows); });
}
