// LS_OP_ATTENTION. A first kernel quantizes Q, K and V, rotated if need be. For a prompt, a block then takes a tile of
// rows of one head through their chunks in turn. For new tokens every chunk gets a block of its own, and a last kernel
// merges.
#include "backend/cuda/attention_core.cuh"

constexpr unsigned BLOCK_WARPS = 4, THREADS = BLOCK_WARPS * WARP, WARP_ROWS = LS_CUDA_TILE_ROWS / BLOCK_WARPS,
                   SPLIT_HEADS = 8;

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

// A chunk's result for one query, before merging.
template <unsigned D> struct alignas(16) Partial {
    float values[D];
    ls_chunk_summary summary;
};

template <unsigned D> struct Job {
    ls_op op;
    const ls_batch_row *rows; // these three are null outside a plan
    const ls_cuda_tile *tiles;
    uint8_t *const *pages;
    size_t max_pages;
    Query<D> *queries;    // [row][head]
    Partial<D> *partials; // [row][head][split_chunks], from the first chunk that the row sees
    unsigned row_count, split_chunks;

    __device__ ls_batch_row row(unsigned r) const { return ls_attention_row(&op.attention, rows, r); }
    __device__ unsigned first_chunk(unsigned position) const {
        return ls_oldest_key(position, op.attention.window) / LS_CHUNK;
    }
    __device__ ls_cuda_tile tile(unsigned index) const {
        const unsigned first = index * LS_CUDA_TILE_ROWS;
        return tiles ? tiles[index] : ls_cuda_tile{first, min(row_count - first, unsigned(LS_CUDA_TILE_ROWS))};
    }
    __device__ Chunk<D> *chunk(const ls_batch_row &row, unsigned index, unsigned kv_head) const {
        const ls_attention_op &a = op.attention;
        if (a.ring) return reinterpret_cast<Chunk<D> *>(a.ring) + size_t(index % a.ring_pages) * a.kv_heads + kv_head;
        uint8_t *page = pages[(a.first_table + row.sequence) * max_pages + index];
        return reinterpret_cast<Chunk<D> *>(page + a.cache_offset) + kv_head;
    }
    __device__ unsigned sharing() const { return op.attention.heads / op.attention.kv_heads; }
    __device__ size_t slot(unsigned row, unsigned head) const { return size_t(row) * op.attention.heads + head; }
    __device__ void *output(unsigned row, unsigned head) const {
        return ls_rows_part(op.dst, row, head * op.attention.head_size, 0).data;
    }
};

// `gain` is null for a head that is not normalized, and `angles` for one that is not rotated. One that is either is
// f32.
LS_DEVICE Eight load_head(ls_rows heads, unsigned row, unsigned head, const ls_attention_op &attention,
                          const float *gain, const float *angles) {
    const unsigned n = attention.head_size;
    const ls_rows own = ls_rows_part(heads, row, head * n, n);
    if (!angles && !gain) return load_eight(own, 0, lane_id() * PER_LANE, n);
    const float scale = gain ? ls_rms_scale(row_sum_of_squares(load_eight(own, 0, lane_id() * PER_LANE, n).at),
                                            float(n), attention.epsilon)
                             : 1.0F;
    const auto x = [&](unsigned c) {
        const float value = static_cast<const float *>(own.data)[c];
        return gain ? (value * scale) * gain[c] : value;
    };
    Eight y;
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) {
        const unsigned channel = lane_id() * PER_LANE + i, c = min(channel, n - 1), pair = c < n / 2 ? c : c - n / 2;
        const float a = x(pair), b = x(pair + n / 2);
        float value = c == pair ? a : b;
        if (angles) {
            const ls_angle angle = {angles[pair], angles[pair + n / 2]};
            value = c == pair ? ls_rotate_first(a, b, angle) : ls_rotate_second(a, b, angle);
        }
        y.at[i] = channel < n ? value : 0.0F;
    }
    return y;
}

// Those of Q, then K, then V. Without queries there are no heads of Q.
LS_INLINE unsigned heads_to_store(const ls_attention_op &a) { return a.heads + (a.keys.data ? 2 * a.kv_heads : 0); }

// A warp for each head.
template <unsigned D> static __global__ void store_kernel(const __grid_constant__ Job<D> job) {
    const ls_attention_op &a = job.op.attention;
    const unsigned r = blockIdx.x, index = blockIdx.y * BLOCK_WARPS + warp_id(), lane = lane_id();
    if (index >= heads_to_store(a)) return;
    const bool is_query = index < a.heads, is_value = index >= a.heads + a.kv_heads;
    const unsigned head = is_query ? index : index - a.heads - (is_value ? a.kv_heads : 0);
    const ls_batch_row row = job.row(r);
    const unsigned key = row.position % LS_CHUNK;
    Chunk<D> *chunk = job.chunk(row, row.position / LS_CHUNK, is_query ? 0 : head);
    await_previous_kernel();

    if (is_value) {
        const Eight x = load_head(a.values, r, head, a, nullptr, nullptr);
        const ls_quantizer q = ls_range_quantizer(__reduce_max_sync(ALL_LANES, largest_magnitude(x)), LS_VALUE_LIMIT);
        if (lane == 0) chunk->value_scales[key] = q.scale;
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE && lane * PER_LANE < D; i++) {
            Octet &octet = chunk->values[key / MMA_DEPTH][lane * PER_LANE + i][key % MMA_DEPTH / 8];
            const int code = ls_quantize(q, x.at[i]);
            reinterpret_cast<uint8_t *>(&octet.high)[key % 8] = uint8_t(code >> 8);
            reinterpret_cast<uint8_t *>(&octet.low)[key % 8] = uint8_t(code);
        }
        return;
    }
    const float *angles = static_cast<const float *>(ls_rows_part(a.angles, r, 0, 0).data);
    const Eight x = load_head(is_query ? job.op.src : a.keys, r, head, a, is_query ? a.query_gain : a.key_gain, angles);
    const ls_quantizer q = ls_key_quantizer(row_sum_of_squares(x.at));
    if (lane * PER_LANE >= D) return;
    Query<D> *query = job.queries + job.slot(r, is_query ? head : 0);
    (is_query ? query->codes[lane / 4] : chunk->keys[lane / 4][key])[lane % 4] = quantize_octet(x, q);
    if (lane == 0) (is_query ? query->scale : chunk->key_scales[key]) = is_query ? q.scale * a.scale : q.scale;
}

template <unsigned D> static __global__ void __launch_bounds__(THREADS) tile_kernel(const Job<D> job) {
    extern __shared__ uint4 shared[];
    Chunk<D> *stages = reinterpret_cast<Chunk<D> *>(shared);
    const ls_attention_op &a = job.op.attention;
    const unsigned head = blockIdx.x, kv_head = head / job.sharing(), own = warp_id() * WARP_ROWS + mma_group();
    const ls_cuda_tile tile = job.tile(gridDim.y - 1 - blockIdx.y); // the longest first
    const ls_batch_row first = job.row(tile.first);
    const unsigned offsets[2] = {min(own, tile.count - 1), min(own + 8, tile.count - 1)};
    const unsigned begin = job.first_chunk(first.position), chunks = LS_CEIL_DIV(first.position + tile.count, LS_CHUNK);
    await_previous_kernel();
    fetch_chunk(stages + begin % TILE_STAGES<D>, job.chunk(first, begin, kv_head));
    const LaneQuery<D> queries[2] = {job.queries[job.slot(tile.first + offsets[0], head)].share(),
                                     job.queries[job.slot(tile.first + offsets[1], head)].share()};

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

// One chunk, for up to eight heads that share it. Each warp works out the weights, and then its share of the channels.
template <unsigned D> static __global__ void __launch_bounds__(THREADS) split_kernel(const Job<D> job) {
    extern __shared__ uint4 shared[];
    Chunk<D> *chunk = reinterpret_cast<Chunk<D> *>(shared);
    const unsigned r = blockIdx.z, sharing = job.sharing(), groups = LS_CEIL_DIV(sharing, SPLIT_HEADS);
    const ls_batch_row row = job.row(r);
    const unsigned index = job.first_chunk(row.position) + blockIdx.x;
    if (index * LS_CHUNK > row.position) return;
    const unsigned kv_head = blockIdx.y / groups, member = blockIdx.y % groups * SPLIT_HEADS + mma_group();
    const size_t slot = job.slot(r, kv_head * sharing + min(member, sharing - 1));
    const Chunk<D> *cached = job.chunk(row, index, kv_head);
    const bool settled = (index + 1) * LS_CHUNK + r <= row.position; // no row of this pass writes to it
    if (settled)
        fetch_chunk(chunk, cached);
    else if (warp_id() == 0)
        prefetch(cached, sizeof *cached);
    await_previous_kernel();
    if (!settled) fetch_chunk(chunk, cached);
    const LaneQuery<D> queries[1] = {job.queries[slot].share()};
    await_chunk();

    const ChunkAttention<D, 1> attention(chunk, queries, {KeyRange(row.position, job.op.attention.window, index)});
    Partial<D> &partial = job.partials[slot * job.split_chunks + blockIdx.x];
    if (member < sharing && threadIdx.x % 4 == 0 && warp_id() == 0) partial.summary = attention.summaries[0];
    LS_UNROLL
    for (unsigned i = 0, n = warp_id(); i < D / 8 / BLOCK_WARPS; i++, n += BLOCK_WARPS) {
        const float2 sums = attention.values(chunk, n).row(0);
        if (member < sharing) reinterpret_cast<float2 *>(partial.values)[4 * n + mma_member()] = sums;
    }
}

// A thread for each channel. The factors of 32 chunks come from a running maximum alone, so the lanes work them out
// side by side, and only the additions go in turn.
template <unsigned D> static __global__ void __launch_bounds__(D) merge_kernel(const Job<D> job) {
    const unsigned head = blockIdx.x, r = blockIdx.y, position = job.row(r).position;
    const unsigned chunks = position / LS_CHUNK + 1 - job.first_chunk(position);
    const Partial<D> *partials = job.partials + job.slot(r, head) * job.split_chunks;
    await_previous_kernel();

    float top = -INFINITY, mass = 0, sum = 0;
    for (unsigned first = 0; first < chunks; first += WARP) {
        const ls_chunk_summary own = partials[min(first + lane_id(), chunks - 1)].summary;
        float values[WARP];
        LS_UNROLL
        for (unsigned i = 0; i < WARP; i++)
            values[i] = first + i < chunks ? partials[first + i].values[threadIdx.x] : 0.0F;

        float running = fmaxf(top, own.top);
        LS_UNROLL
        for (unsigned step = 1; step < WARP; step *= 2)
            running = fmaxf(running, __shfl_up_sync(ALL_LANES, running, step));
        const float before = __shfl_up_sync(ALL_LANES, running, 1);
        ls_softmax_state state = {lane_id() ? before : top, 0};
        const ls_merge_factors factors = ls_softmax_merge(&state, own);
        top = __shfl_sync(ALL_LANES, running, WARP - 1);
        LS_UNROLL
        for (unsigned i = 0; i < WARP; i++) {
            if (first + i >= chunks) break;
            const auto of_chunk = [i](float x) { return __shfl_sync(ALL_LANES, x, i); };
            const float kept = of_chunk(factors.kept);
            mass = ls_merge_sum(mass, kept, of_chunk(own.mass), of_chunk(factors.mass));
            sum = ls_merge_sum(sum, kept, values[i], of_chunk(factors.values));
        }
    }
    if (threadIdx.x < job.op.attention.head_size)
        set_float(job.output(r, head), job.op.dst.type, threadIdx.x, sum * (1.0F / mass));
}

// Calls `use` with the padded head size as a constant.
template <typename Use> static auto with_padded_head(size_t head_size, Use use) {
    if (head_size <= 64) return use(std::integral_constant<unsigned, 64>());
    if (head_size <= 128) return use(std::integral_constant<unsigned, 128>());
    return use(std::integral_constant<unsigned, LS_MAX_HEAD>());
}

size_t ls_cuda_chunk_bytes(size_t head_size) {
    return with_padded_head(head_size, [](auto d) { return sizeof(Chunk<decltype(d)::value>); });
}

size_t ls_cuda_attention_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    // A window may start and end in the same page of a ring.
    const size_t pairs =
        plan ? rows * plan->max_pages : LS_MIN(rows, size_t(LS_CUDA_SPLIT_ROWS)) * (op->attention.ring_pages + 1);
    return with_padded_head(op->attention.head_size, [&](auto d) {
        constexpr unsigned D = decltype(d)::value;
        return op->attention.heads *
               (rows * sizeof(Query<D>) + LS_MIN(size_t(LS_CUDA_SPLIT_CHUNKS), pairs) * sizeof(Partial<D>));
    });
}

// What a plan's executor works out from its batch.
static ls_cuda_shape lone_shape(const ls_attention_op &a, size_t rows) {
    const size_t chunks = (a.position + rows - 1) / LS_CHUNK + 1 - ls_oldest_key(a.position, a.window) / LS_CHUNK;
    ls_cuda_shape shape = {};
    shape.tiles = LS_CEIL_DIV(rows, LS_CUDA_TILE_ROWS);
    shape.split_chunks = rows <= LS_CUDA_SPLIT_ROWS && rows * chunks <= LS_CUDA_SPLIT_CHUNKS ? chunks : 0;
    return shape;
}

template <unsigned D> static void attention(ls_cuda_pass *pass, const ls_op *op, unsigned rows) {
    const ls_attention_op &a = op->attention;
    const ls_cuda_shape shape = a.ring ? lone_shape(a, rows) : pass->shape;
    Query<D> *queries = static_cast<Query<D> *>(pass->scratch);
    Partial<D> *partials = reinterpret_cast<Partial<D> *>(queries + size_t(rows) * a.heads);
    const Job<D> job = {*op,
                        pass->rows,
                        pass->tiles,
                        pass->pages,
                        pass->max_pages,
                        queries,
                        partials,
                        rows,
                        unsigned(shape.split_chunks)};
    launch(pass, store_kernel<D>, dim3(rows, LS_CEIL_DIV(heads_to_store(a), BLOCK_WARPS)), THREADS, 0, job);
    if (!op->src.data) return;
    if (job.split_chunks) {
        const unsigned groups = a.kv_heads * LS_CEIL_DIV(a.heads / a.kv_heads, SPLIT_HEADS);
        launch(pass, split_kernel<D>, dim3(job.split_chunks, groups, rows), THREADS, sizeof(Chunk<D>), job);
        launch(pass, merge_kernel<D>, dim3(a.heads, rows), D, 0, job);
    } else {
        launch(pass, tile_kernel<D>, dim3(a.heads, shape.tiles), THREADS, TILE_STAGES<D> * sizeof(Chunk<D>), job);
    }
}

void ls_cuda_attention(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_padded_head(op->attention.head_size, [&](auto d) { attention<decltype(d)::value>(pass, op, rows); });
}
