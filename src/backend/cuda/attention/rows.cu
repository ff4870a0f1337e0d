// Decode attention, in the manner of FlashDecoding, fused with RoPE and the store to the cache.
//
// A block of 16 warps takes one token through a run of chunks of 64 keys, for up to 8 query heads that share a KV head.
// It has up to 8 chunks in shared memory, requested before its queries exist. It is the time to the result that counts,
// so all the warps divide each step, and the heads are the mma's 8 columns:
//
//   Q K^T     a warp to 16 keys of a chunk
//   softmax   a warp to a chunk and a head, a lane to two keys
//   P V       a warp to 16 channels. Lane 4g + t keeps channels g and g + 8 of heads 2t and 2t + 1
//
// A block that has all of a token's chunks merges them itself. If that would leave SMs idle, the chunks are split among
// blocks, which leave a Partial for each chunk, and merge_kernel joins those in the contract's order.
#include "backend/cuda/attention/head.cuh"

constexpr unsigned BLOCK_HEADS = 8, KEY_TILES = LS_CHUNK / MMA_ROWS;
// Half of a multiprocessor, as more warps than a matmul's. The first have a query each.
constexpr unsigned WARPS = 16, THREADS = WARPS * WARP, KEY_WARP = WARPS - 2, VALUE_WARP = WARPS - 1;
constexpr unsigned MOST_HELD = 8;             // chunks at a time: one for each g
constexpr size_t MOST_HELD_BYTES = 136 << 10; // more take a block longer to read than a second kernel takes to merge

constexpr unsigned PREFETCH_PIECES = 16; // as many as last while the matmul before runs

// A chunk's result for one query, before merging.
template <unsigned D> struct alignas(16) Partial {
    float values[D];
    ls_chunk_summary summary;
};

// A chunk in shared memory. A wide head's would not fit most GPUs, so its values come later, in place of its keys.
template <unsigned D> struct Held : Chunk<D> {};
template <> struct Held<LS_MAX_HEAD> {
    union {
        Panel keys[LS_MAX_HEAD / PANEL_CHANNELS], values[LS_MAX_HEAD / PANEL_CHANNELS];
    };
    KeyScales key_scales, value_scales;
};

// What a block works out from a chunk.
struct alignas(UNIT) ChunkWork {
    float dots[BLOCK_HEADS][LS_CHUNK + 4]; // both padded for the banks
    __half weights[BLOCK_HEADS][LS_CHUNK + PER_LANE];
    ls_chunk_summary summaries[BLOCK_HEADS];
};

// The start of a block's shared memory. Its chunks and their work follow.
template <unsigned D> struct alignas(SHARED_ALIGNMENT) BlockSpace {
    Query<D> queries[BLOCK_HEADS];
    Mbarrier barrier;
};

template <unsigned D> struct RowPlan {
    Partial<D> *partials;          // [row][head][chunks], from the first chunk that the row sees
    unsigned first_row, rows;      // of this launch, from which those count
    unsigned chunks;               // at most, for a row
    unsigned parts, blocks;        // that divide them, and that have work in all
    unsigned held;                 // by a block at a time
    unsigned sharing, head_groups; // for each KV head
    unsigned head_bits;            // that can count a block's heads
    unsigned eager;                // blocks that bring their later chunks to the second-level cache as they start
    bool stores;
    Prefetch prefetch;
};

// ---- The steps, each for one warp ----

// For an mma's second operand, two steps at a time: the lane's place in rows of codes, one row for each head.
LS_DEVICE uint4 load_heads(const void *rows, unsigned row_bytes, unsigned step) {
    return load_matrices(static_cast<const char *>(rows) + lane_id() % 8 * row_bytes +
                         (2 * step + lane_id() / 8) * UNIT);
}

template <unsigned D>
LS_DEVICE void score_keys(ChunkWork &work, const Held<D> &chunk, const Query<D> *queries, unsigned tile) {
    const SquareLane lane = SquareLane::down();
    const auto keys = [&](unsigned step) {
        return load_matrices(
            chunk.keys[step / PANEL_STEPS].at(tile * MMA_ROWS + lane.row, step % PANEL_STEPS * 2 + lane.unit));
    };
    float4 dots = {}, more = {}; // so that fewer of the mmas wait for each other
    LS_UNROLL
    for (unsigned step = 0; step < D / MMA_DEPTH; step += 2) {
        const uint4 q = load_heads(queries, sizeof *queries, step);
        add_mma(dots, keys(step), {q.x, q.y});
        add_mma(more, keys(step + 1), {q.z, q.w});
    }
    dots = add_fours(dots, more);
    const unsigned head = 2 * mma_member(), key = tile * MMA_ROWS + mma_group();
    work.dots[head][key] = dots.x;
    work.dots[head + 1][key] = dots.y;
    work.dots[head][key + 8] = dots.z;
    work.dots[head + 1][key + 8] = dots.w;
}

// With the lower bits of the negative ones turned over, floats are in order as integers, and a GPU's NaN is on top.
LS_DEVICE float warp_max(float x) {
    const auto ordered = [](int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; };
    return __int_as_float(ordered(__reduce_max_sync(ALL_LANES, ordered(__float_as_int(x)))));
}

// The contract's tree, from its second level on.
LS_DEVICE float sum_keys(float x) {
    LS_UNROLL
    for (const unsigned distance : {16, 8, 1, 2, 4}) x += __shfl_xor_sync(ALL_LANES, x, distance);
    return x;
}

// A lane has a key of each half.
template <unsigned D>
LS_DEVICE void chunk_softmax(ChunkWork &work, Held<D> &chunk, unsigned head, float query_scale, KeyRange visible) {
    const unsigned keys[2] = {lane_id(), lane_id() + WARP};
    float x[2], p[2], weights[2];
    LS_UNROLL
    for (unsigned i = 0; i < 2; i++)
        x[i] = visible.has(keys[i]) ? work.dots[head][keys[i]] * chunk.key_scales[keys[i]] : -INFINITY;
    const float level = ls_chunk_level(warp_max(max_or_nan(x[0], x[1])), query_scale);
    LS_UNROLL
    for (unsigned i = 0; i < 2; i++) {
        const float probability = ls_key_probability(x[i], query_scale, level);
        p[i] = visible.has(keys[i]) ? probability : 0.0F;
        weights[i] = visible.has(keys[i]) ? probability * chunk.value_scales[keys[i]] : 0.0F;
    }
    const ls_chunk_summary summary =
        ls_summarize_chunk(level, sum_keys(p[0] + p[1]), sum_keys(weights[0] + weights[1]));
    LS_UNROLL
    for (unsigned i = 0; i < 2; i++)
        work.weights[head][keys[i]] = __float2half_rn(weights[i] * weight_multiplier(summary.unit));
    if (lane_id() == 0) work.summaries[head] = summary;
}

// The integer sums of weighted values, for channels g and g + 8 of a tile of 16, by heads 2t and 2t + 1. A key that
// is not visible has a weight of 0, and borrows the values of one that is.
template <unsigned D>
LS_DEVICE float4 sum_values(const ChunkWork &work, const Held<D> &chunk, unsigned tile, KeyRange visible) {
    const SquareLane lane = SquareLane::across();
    const auto values = [&](unsigned step) {
        const unsigned key = visible.nearest(step * MMA_DEPTH + lane.row);
        return load_matrices<true>(chunk.values[tile / PANEL_STEPS].at(key, tile % PANEL_STEPS * 2 + lane.unit));
    };
    float4 sums = {}, more = {};
    LS_UNROLL
    for (unsigned step = 0; step < KEY_STEPS; step += 2) {
        const uint4 w = load_heads(work.weights, sizeof *work.weights, step);
        add_mma(sums, values(step), {w.x, w.y});
        add_mma(more, values(step + 1), {w.z, w.w});
    }
    sums = add_fours(sums, more);
    return {sums.x / WEIGHT_STEP, sums.y / WEIGHT_STEP, sums.z / WEIGHT_STEP, sums.w / WEIGHT_STEP};
}

LS_DEVICE float sum_for(float4 sums, unsigned channel, unsigned head) {
    return channel ? (head ? sums.w : sums.z) : (head ? sums.y : sums.x);
}

// A lane's share of a row's result, in the order of sum_values.
struct RunningSums {
    ls_softmax_state softmax[2];
    float sums[2][2] = {}; // [channel][head]

    __device__ __forceinline__ RunningSums(const float *sinks, unsigned first_head, unsigned heads) {
        LS_UNROLL
        for (unsigned h = 0; h < 2; h++)
            softmax[h] = ls_softmax_start(sinks, first_head + min(2 * mma_member() + h, heads - 1));
    }

    // The rescaling comes from the running level alone, so group g works out that of chunk g, side by side with the
    // rest.
    template <unsigned D>
    __device__ __forceinline__ void merge(const ChunkWork *works, const Held<D> *chunks, unsigned count, unsigned tile,
                                          KeyRange visible) {
        const unsigned g = mma_group(), t = mma_member();
        float before[2] = {softmax[0].level, softmax[1].level};
        ls_rescale own[2];
#pragma unroll 1
        for (unsigned c = 0; c < count; c++) {
            LS_UNROLL
            for (unsigned h = 0; h < 2; h++) {
                softmax[h].level = fmaxf(softmax[h].level, works[c].summaries[2 * t + h].level);
                if (c < g) before[h] = softmax[h].level;
            }
        }
        LS_UNROLL
        for (unsigned h = 0; h < 2; h++)
            own[h] = ls_rescale_for(before[h], works[min(g, count - 1)].summaries[2 * t + h]);
#pragma unroll 1
        for (unsigned c = 0; c < count; c++) {
            const float4 dots = sum_values(works[c], chunks[c], tile, visible.after(c));
            const auto of_chunk = [=](float x) { return __shfl_sync(ALL_LANES, x, 4 * c + t); };
            LS_UNROLL
            for (unsigned h = 0; h < 2; h++) {
                const float running = of_chunk(own[h].running), scale = of_chunk(own[h].values);
                softmax[h].row_sum = ls_merge_sum(softmax[h].row_sum, running, works[c].summaries[2 * t + h].row_sum,
                                                  of_chunk(own[h].row_sum));
                LS_UNROLL
                for (unsigned r = 0; r < 2; r++)
                    sums[r][h] = ls_merge_sum(sums[r][h], running, sum_for(dots, r, h), scale);
            }
        }
    }
};

// ---- The kernels ----

// What a block has to do. The blocks go by part, then by group of heads, then by row.
struct Share {
    unsigned r, kv_head, first_head, heads;
    ls_batch_row row;
    unsigned oldest, begin, end; // the row's first chunk, and the block's own
    bool has_newest, leads; // the chunk of the row's own token; and whether it is the first of the blocks that have

    template <unsigned D> __device__ __forceinline__ Share(const Job<D> &job, const RowPlan<D> &plan) {
        const unsigned groups = job.op.attention.kv_heads * plan.head_groups, group = blockIdx.x / plan.parts % groups;
        const unsigned member = group % plan.head_groups * BLOCK_HEADS;
        r = plan.first_row + blockIdx.x / plan.parts / groups;
        kv_head = group / plan.head_groups;
        first_head = kv_head * plan.sharing + member;
        heads = min(BLOCK_HEADS, plan.sharing - member);
        leads = member == 0;
        row = job.row(r);
        oldest = job.first_chunk(row.position);
        const unsigned stop = row.position / LS_CHUNK + 1, each = LS_CEIL_DIV(stop - oldest, plan.parts);
        begin = oldest + blockIdx.x % plan.parts * each;
        end = min(stop, begin + each);
        has_newest = end == stop;
    }
};

// `partials` is at the chunk's, for the block's first head.
template <unsigned D>
LS_DEVICE void save_partials(Partial<D> *partials, unsigned stride, unsigned heads, const ChunkWork &work, float4 dots,
                             unsigned channel) {
    LS_UNROLL
    for (unsigned h = 0; h < 2; h++) {
        const unsigned head = 2 * mma_member() + h;
        Partial<D> &partial = partials[head * stride];
        if (head >= heads) continue;
        partial.values[channel] = sum_for(dots, 0, h);
        partial.values[channel + 8] = sum_for(dots, 1, h);
        if (channel == 0) partial.summary = work.summaries[head];
    }
}

// `y` is at the block's first head.
LS_DEVICE void save_result(void *y, ls_type type, unsigned heads, unsigned head_size, const RunningSums &running,
                           unsigned channel) {
    LS_UNROLL
    for (unsigned h = 0; h < 2; h++) {
        const unsigned head = 2 * mma_member() + h;
        // A row sum is from about 2^-64 up to the number of keys, unless the sums are NaN.
        const float inverse = ls_fdiv_in_range(1, running.softmax[h].row_sum);
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++)
            if (head < heads && channel + 8 * r < head_size)
                set_float(y, type, head * head_size + channel + 8 * r, ls_attended(running.sums[r][h], inverse));
    }
}

template <unsigned D, bool PLAIN>
static __global__ void __launch_bounds__(THREADS, PLAIN ? 2 : 1)
    rows_kernel(const __grid_constant__ Job<D> job, const __grid_constant__ RowPlan<D> plan) {
    constexpr bool WIDE = D > LS_SPAN;
    constexpr unsigned CHANNEL_TILES = WIDE ? WARPS : D / MMA_ROWS, OWN_TILES = 1 + WIDE; // at a time, and for a warp
    let_next_kernel_start();
    if (blockIdx.x >= plan.blocks) return plan.prefetch.run(plan.blocks);
    const ls_attention_op &a = job.op.attention;
    const Share share(job, plan);
    if (share.begin >= share.end) return await_previous_kernel();
    BlockSpace<D> &space = *dynamic_shared<BlockSpace<D>>();
    Held<D> *chunks = dynamic_shared<Held<D>>(sizeof space);
    ChunkWork *works = reinterpret_cast<ChunkWork *>(chunks + plan.held);
    const unsigned warp = uniform(warp_id()), tile = warp % CHANNEL_TILES, channel = tile * MMA_ROWS + mma_group();
    const auto fetch = [&](unsigned first, bool late_values = false) {
        if (warp < plan.held && first + warp < share.end) {
            const Chunk<D> *chunk = job.chunk(share.row, first + warp, share.kv_head);
            space.barrier.copy(chunks + warp, WIDE && !late_values ? chunk->keys : chunk->values,
                               late_values ? sizeof chunk->values : sizeof *chunks);
        }
        space.barrier.commit();
    };
    if (threadIdx.x == 0) space.barrier.open(WARPS);
    __syncthreads();

    const bool early = plan.stores || (a.ring && !a.keys.data); // no kernel of this pass has written to the chunks
    const bool stores = !WIDE && plan.stores && share.has_newest && warp >= KEY_WARP;
    const unsigned newest = share.row.position % LS_CHUNK;
    Chunk<D> *cached = job.chunk(share.row, share.end - 1, share.kv_head);
    void *y = job.output(share.r, share.first_head);
    Partial<D> *partials =
        plan.partials + job.slot(share.r - plan.first_row, share.first_head) * plan.chunks - share.oldest;
    if (early) fetch(share.begin);
    if (early && blockIdx.x < plan.eager && warp >= plan.held && share.begin + warp < share.end)
        prefetch(job.chunk(share.row, share.begin + warp, share.kv_head), sizeof *chunks);
    Head<D, PLAIN> head(job.op,
                        warp == KEY_WARP     ? KEY
                        : warp == VALUE_WARP ? VALUE
                                             : QUERY,
                        share.r, warp >= KEY_WARP ? share.kv_head : share.first_head + warp);
    await_previous_kernel();
    if (!early) fetch(share.begin);
    if (warp < share.heads || stores) head.quantize();
    if (warp < share.heads) head.store(space.queries + warp);

    const RunningSums start(a.sinks, share.first_head, share.heads);
    RunningSums running[] = {start, start};
    for (unsigned first = share.begin, round = 0;; round++) {
        const unsigned count = min(plan.held, share.end - first);
        const bool last = first + count == share.end;
        const KeyRange visible(share.row.position, a.window, first);
        space.barrier.wait(round);
        if constexpr (!WIDE)
            if (stores && last) head.store(chunks + count - 1, newest);
        __syncthreads();
#pragma unroll 1
        for (unsigned i = warp; i < count * KEY_TILES; i += WARPS)
            score_keys(works[i / KEY_TILES], chunks[i / KEY_TILES], space.queries, i % KEY_TILES);
        __syncthreads();
        const unsigned h = warp & ((1U << plan.head_bits) - 1);
#pragma unroll 1
        for (unsigned c = warp >> plan.head_bits; c < count && h < share.heads; c += WARPS >> plan.head_bits)
            chunk_softmax(works[c], chunks[c], h, space.queries[h].scale, visible.after(c));
        __syncthreads();
        if (WIDE) {
            fetch(first, true);
            space.barrier.wait(++round);
        }
        LS_UNROLL
        for (unsigned i = 0; i < OWN_TILES; i++) {
            if (plan.parts > 1) {
#pragma unroll 1
                for (unsigned c = warp / CHANNEL_TILES; c < count; c += WARPS / CHANNEL_TILES)
                    save_partials(partials + first + c, plan.chunks, share.heads, works[c],
                                  sum_values(works[c], chunks[c], tile + i * WARPS, visible.after(c)),
                                  channel + i * LS_SPAN);
            } else if (warp < CHANNEL_TILES) {
                running[i].merge(works, chunks, count, tile + i * WARPS, visible);
            }
        }
        if (last) break;
        __syncthreads();
        fetch(first += count);
    }
    LS_UNROLL
    for (unsigned i = 0; i < OWN_TILES; i++)
        if (plan.parts == 1 && warp < CHANNEL_TILES)
            save_result(y, PLAIN ? LS_F32 : job.op.dst.type, share.heads, a.head_size, running[i],
                        channel + i * LS_SPAN);
    if (stores && share.leads) head.store(cached, newest);
}

// A lane for each channel. As above, the lanes work out the rescaling of 64 chunks side by side, and only the additions
// go in turn.
template <unsigned D>
LS_DEVICE float merge_partials(const Partial<D> *partials, unsigned chunks, unsigned channel, ls_softmax_state start) {
    constexpr unsigned OWN = 2, BATCH = OWN * WARP, RUN = 8;
    __shared__ float4 all_rescales[HALF_WARPS][BATCH];
    float4 *rescale = all_rescales[warp_id()];
    float level = start.level, row_sum = start.row_sum, sum = 0;
    for (unsigned left = chunks;; left -= BATCH, partials += BATCH) {
        ls_chunk_summary own[OWN];
        float values[BATCH];
        LS_UNROLL
        for (unsigned i = 0; i < OWN; i++) own[i] = partials[min(OWN * lane_id() + i, left - 1)].summary;
        LS_UNROLL
        for (unsigned i = 0; i < BATCH; i++) {
            if (i % RUN == 0 && i >= left) break;
            values[i] = i < left ? partials[i].values[channel] : 0.0F;
        }

        float running = fmaxf(level, fmaxf(own[0].level, own[1].level));
        LS_UNROLL
        for (unsigned step = 1; step < WARP; step *= 2)
            running = fmaxf(running, __shfl_up_sync(ALL_LANES, running, step));
        const float earlier = __shfl_up_sync(ALL_LANES, running, 1), before = lane_id() ? earlier : level;
        level = __shfl_sync(ALL_LANES, running, WARP - 1);
        __syncwarp();
        LS_UNROLL
        for (unsigned i = 0; i < OWN; i++) {
            const ls_rescale f = ls_rescale_for(i ? fmaxf(before, own[0].level) : before, own[i]);
            // Past the end, these add 0 times -0, which changes nothing.
            const bool present = OWN * lane_id() + i < left;
            rescale[OWN * lane_id() + i] =
                present ? float4{f.running, f.row_sum, f.values, own[i].row_sum} : float4{1, -0.0F, -0.0F, 0};
        }
        __syncwarp();
        LS_UNROLL
        for (unsigned i = 0; i < BATCH; i++) {
            if (i % RUN == 0 && i >= left) break;
            const float4 f = rescale[i];
            row_sum = ls_merge_sum(row_sum, f.x, f.w, f.y);
            sum = ls_merge_sum(sum, f.x, values[i], f.z);
        }
        if (left <= BATCH) return ls_attended(sum, 1.0F / row_sum);
    }
}

// The warps' work is dealt round the blocks, so that a little of it spreads over the device.
template <unsigned D>
static __global__ void __launch_bounds__(HALF_THREADS, 2)
    merge_kernel(const __grid_constant__ Job<D> job, const __grid_constant__ RowPlan<D> plan) {
    let_next_kernel_start();
    const ls_attention_op &a = job.op.attention;
    const unsigned task = warp_id() * gridDim.x + blockIdx.x, slot = task / (D / WARP);
    const unsigned r = plan.first_row + slot / a.heads, channel = task % (D / WARP) * WARP + lane_id();
    if (r >= plan.first_row + plan.rows) return await_previous_kernel();
    const unsigned position = job.row(r).position, chunks = position / LS_CHUNK + 1 - job.first_chunk(position);
    const ls_softmax_state start = ls_softmax_start(a.sinks, slot % a.heads);
    await_previous_kernel();
    const float result = merge_partials(plan.partials + size_t(slot) * plan.chunks, chunks, channel, start);
    if (channel < a.head_size) set_float(job.output(r, slot % a.heads), job.op.dst.type, channel, result);
}

// ---- Dividing the work ----

size_t attend_rows_bytes(const ls_op *op, size_t pairs) {
    return op->attention.heads * LS_MIN(pairs, size_t(LS_CUDA_SPLIT_CHUNKS)) *
           with_any_head(op->attention.head_size, [](auto d) { return sizeof(Partial<decltype(d)::value>); });
}

// How rows' chunks are divided, which changes the speed and nothing else.
struct Division {
    size_t parts, held;
};

// A block has a multiprocessor to itself if it can then hold all its chunks at once. Otherwise two take turns.
template <unsigned D> static Division divide(const ls_cuda_pass *pass, size_t items, size_t chunks) {
    const auto fitting = [](size_t bytes) {
        const size_t count = (bytes - sizeof(BlockSpace<D>)) / (sizeof(Held<D>) + sizeof(ChunkWork));
        return LS_MAX(1, LS_MIN(count, LS_MIN(MOST_HELD, MOST_HELD_BYTES / sizeof(Held<D>))));
    };
    const size_t in_whole = fitting(pass->shared_limit - STATIC_SHARED), in_half = fitting(half_shared(pass));
    size_t parts = LS_MIN(chunks, LS_MAX(1, pass->sm_count / items));
    if (LS_CEIL_DIV(chunks, parts) > in_whole) parts = LS_MIN(chunks, LS_MAX(1, 2 * pass->sm_count / items));
    if (chunks <= in_whole || chunks > LS_CUDA_SPLIT_CHUNKS) parts = 1;
    return {parts, LS_MIN(LS_CEIL_DIV(chunks, parts), items * parts <= pass->sm_count ? in_whole : in_half)};
}

template <unsigned D> static void attend(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t chunks, bool stores) {
    const ls_attention_op &a = op->attention;
    if (a.window) chunks = LS_MIN(chunks, LS_CEIL_DIV(a.window - 1, LS_CHUNK) + size_t(1));
    const Job<D> job = job_of<D>(pass, op);
    RowPlan<D> plan = {};
    plan.partials = static_cast<Partial<D> *>(pass->scratch);
    plan.chunks = unsigned(chunks);
    plan.sharing = a.heads / a.kv_heads;
    plan.head_groups = LS_CEIL_DIV(plan.sharing, BLOCK_HEADS);
    plan.head_bits = plan.sharing > 4 ? 3 : plan.sharing > 2 ? 2 : plan.sharing - 1;
    plan.stores = stores;

    // Rows that are divided go in as few turns as the scratch memory allows.
    const size_t row_items = a.kv_heads * plan.head_groups;
    const bool whole = divide<D>(pass, rows * row_items, chunks).parts == 1;
    const size_t turn_rows = whole ? rows : LS_CEIL_DIV(rows, LS_CEIL_DIV(rows, LS_CUDA_SPLIT_CHUNKS / chunks));
    for (; plan.first_row < rows; plan.first_row += plan.rows) {
        plan.rows = unsigned(LS_MIN(turn_rows, rows - plan.first_row));
        const Division division = divide<D>(pass, plan.rows * row_items, chunks);
        plan.parts = unsigned(division.parts);
        plan.held = unsigned(division.held);
        plan.blocks = unsigned(plan.rows * row_items * plan.parts);
        // The first blocks start on the SMs that the matmul before leaves free, while the memory may have little to do.
        plan.eager = pass->overlap ? unsigned(pass->cache_bytes / 2 / (WARPS * sizeof(Chunk<D>))) : 0;
        plan.prefetch = prefetch_for(pass, pass->large_weights, plan.blocks, PREFETCH_PIECES);
        launch_sharing(pass, is_plain<D>(op) ? rows_kernel<D, true> : rows_kernel<D, false>,
                       LS_MAX(plan.blocks, pass->sm_count), THREADS,
                       sizeof(BlockSpace<D>) + plan.held * (sizeof(Held<D>) + sizeof(ChunkWork)), job, plan);
        const size_t merging = LS_CEIL_DIV(size_t(plan.rows) * a.heads * (D / WARP), HALF_WARPS);
        if (plan.parts > 1)
            launch_sharing(pass, merge_kernel<D>, LS_MAX(merging, pass->sm_count), HALF_THREADS, 0, job, plan);
    }
}

void attend_rows(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t chunks, bool stores) {
    with_any_head(op->attention.head_size, [&](auto d) { attend<decltype(d)::value>(pass, op, rows, chunks, stores); });
}
