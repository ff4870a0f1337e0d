// LS_OP_ATTENTION. store_kernel, with a warp to a head of a token, makes the codes of Q, K and V and appends to the
// cache. tiles.cu then takes a prompt through them. New tokens go to rows.cu, which usually needs no kernel before it.
#include "backend/cuda/attention/head.cuh"

// A block has a warp for each key of an octet. A tile that starts within one reaches into one more.
constexpr unsigned OCTET_KEYS = 8, TILE_OCTETS = LS_CUDA_TILE_ROWS / OCTET_KEYS + 1;

// Those of Q, then K, then V.
LS_INLINE unsigned heads_to_store(const ls_attention_op &a) { return a.heads + (a.keys.data ? 2 * a.kv_heads : 0); }

// The grid is (octet of a tile, head from `first_head` on), the heads going on into z. If it is not `tiled`, each row
// is a tile of one octet.
template <unsigned D, bool PLAIN>
static __global__ void __launch_bounds__(OCTET_KEYS *WARP)
    store_kernel(const __grid_constant__ Job<D> job, bool tiled, unsigned first_head, Query<D> *queries) {
    __shared__ Octet values[D];
    const ls_attention_op &a = job.op.attention;
    const ls_cuda_tile tile = tiled ? job.tile(blockIdx.x / TILE_OCTETS) : ls_cuda_tile{blockIdx.x, 1};
    const ls_batch_row first = job.row(tile.first);
    const unsigned start = (first.position / OCTET_KEYS + (tiled ? blockIdx.x % TILE_OCTETS : 0)) * OCTET_KEYS;
    const unsigned position = start + uniform(warp_id()), r = tile.first + (position - first.position);
    const unsigned index = first_head + blockIdx.z * gridDim.y + blockIdx.y, key = position % LS_CHUNK;
    if (position - first.position >= tile.count || index >= heads_to_store(a)) return;

    const HeadKind kind = index < a.heads ? QUERY : index < a.heads + a.kv_heads ? KEY : VALUE;
    const unsigned own = kind == QUERY ? index : index - a.heads - (kind == VALUE ? a.kv_heads : 0);
    Head<D, PLAIN> head(job.op, kind, r, own);
    Chunk<D> *chunk = kind == QUERY ? nullptr : job.chunk(first, position / LS_CHUNK, own);
    await_previous_kernel();
    head.quantize();
    if (kind == QUERY) return head.store(queries + job.slot(r, own));
    head.store_scale(chunk, key);
    const bool whole = start >= first.position && start + OCTET_KEYS <= first.position + tile.count;
    if (kind == KEY || !whole) return head.store_codes(chunk, key);

    // Whole octets are put together here, since the cache is slow to take single bytes.
    head.store_value(values, 1, warp_id());
    __syncthreads();
    if (threadIdx.x < D)
        chunk->values[key / MMA_DEPTH][threadIdx.x][key % MMA_DEPTH / OCTET_KEYS] = values[threadIdx.x];
}

size_t ls_cuda_chunk_bytes(size_t head_size) {
    return with_padded_head(head_size, [](auto d) { return sizeof(Chunk<decltype(d)::value>); });
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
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
    const bool tiled = !shape.split_chunks, by_rows = op->src.data && !tiled,
               fused = by_rows && shape.apart && a.keys.data;
    const unsigned first_head = by_rows ? a.heads : 0, heads = fused ? 0 : heads_to_store(a) - first_head;
    if (heads)
        launch_sharing(pass, is_plain<D>(op) ? store_kernel<D, true> : store_kernel<D, false>,
                       dim3(tiled ? shape.tiles * TILE_OCTETS : rows, LS_MIN(heads, MOST_GRID_ROWS),
                            LS_CEIL_DIV(heads, MOST_GRID_ROWS)),
                       OCTET_KEYS * WARP, 0, job_of<D>(pass, op, rows), tiled, first_head,
                       static_cast<Query<D> *>(pass->scratch));
    if (by_rows)
        attend_rows(pass, op, rows, shape.split_chunks, fused);
    else if (op->src.data)
        attend_tiles(pass, op, rows, shape.tiles);
}

static void launch_attention(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_padded_head(op->attention.head_size, [&](auto d) { attention<decltype(d)::value>(pass, op, rows); });
}

extern "C" const ls_cuda_operation ls_cuda_op_attention = {launch_attention, scratch_bytes};
