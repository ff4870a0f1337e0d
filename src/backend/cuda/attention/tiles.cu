// Prefill attention over the paged cache, in the manner of FlashAttention-3.
//
// A block takes a tile of one sequence's tokens through the chunks of one KV head. Its rows are all the queries that
// share that head, token by token, so each chunk is fetched once for them all. A warpgroup has 64 rows, a warp 16, and
// lane 4g + t a quarter of rows g and g + 8. For each chunk of 64 keys, a warpgroup does:
//
//   Q K^T     from shared memory, into a square of registers
//   softmax   in those registers, which leaves integer weights in f16
//   P V       from those and shared memory, a square for each 64 channels, each then added to the running sums
//
// The softmax takes longer than the products, so there are as many warpgroups as registers allow, and some run it
// while others have the tensor cores. None can be spared as a producer: the first warp refills a ring of chunks.
#include "backend/cuda/attention/products.cuh"

constexpr unsigned GROUP_ROWS = WARPGROUP * MMA_ROWS, GROUP_THREADS = WARPGROUP * WARP, MOST_STAGES = 6;

#ifndef G64
#define G64 4
#endif
#ifndef G128
#define G128 3
#endif
template <unsigned D> constexpr unsigned MOST_GROUPS = D == 64 ? G64 : D == 128 ? G128 : 2;

template <unsigned D> struct alignas(ATOM_BYTES) Stage : Chunk<D> {};

template <unsigned D> struct GroupQueries { Panel panels[D / PANEL_CHANNELS]; };

struct TilePlan {
    const ls_cuda_tile *tiles; // or, outside a plan, null: the rows are cut into tiles of `tile_rows`
    unsigned count, rows, tile_rows;
    unsigned sharing, block_heads, head_groups; // a KV head's queries, those of a block, and such blocks
    unsigned stages;
};

// What a block has to do. The blocks go by group of heads, then by tile, from the last: that has the most keys.
struct BlockWork {
    ls_cuda_tile tile;
    ls_batch_row first;
    unsigned kv_head, first_head, heads, rows;

    template <unsigned D> __device__ __forceinline__ BlockWork(const Job<D> &job, const TilePlan &plan) {
        const unsigned groups = job.op.attention.kv_heads * plan.head_groups, group = blockIdx.x % groups;
        const unsigned index = plan.count - 1 - blockIdx.x / groups, start = index * plan.tile_rows;
        const unsigned member = group % plan.head_groups * plan.block_heads;
        tile = plan.tiles ? plan.tiles[index] : ls_cuda_tile{start, min(plan.rows - start, plan.tile_rows)};
        first = job.row(tile.first);
        kv_head = group / plan.head_groups;
        first_head = kv_head * plan.sharing + member;
        heads = min(plan.block_heads, plan.sharing - member);
        rows = tile.count * heads;
    }

    // The last row stands in for those past it.
    __device__ __forceinline__ unsigned token(unsigned row) const { return min(row, rows - 1) / heads; }
    __device__ __forceinline__ unsigned head(unsigned row) const { return first_head + min(row, rows - 1) % heads; }
    __device__ __forceinline__ unsigned position(unsigned row) const { return first.position + token(row); }
};

// ---- The softmax ----

#define EACH_SCORE(i, r, e)                                                                                            \
    LS_UNROLL                                                                                                          \
    for (unsigned i = 0; i < 8; i++) LS_UNROLL                                                                         \
    for (unsigned r = 0; r < 2; r++) LS_UNROLL                                                                         \
    for (unsigned e = 0; e < 2; e++)

// Column 8i + 2t + e of row g + 8r.
LS_DEVICE float &at(Square &square, unsigned i, unsigned r, unsigned e) {
    return r ? (e ? square[i].w : square[i].z) : (e ? square[i].y : square[i].x);
}

LS_DEVICE float scale_at(const KeyScales &scales, unsigned i, unsigned e) {
    const float4 four = scales.fours[i / 2][mma_member()];
    return i % 2 ? (e ? four.w : four.z) : (e ? four.y : four.x);
}

// A row's terms combined by the contract's tree, in which a lane has the first four levels to itself.
template <typename Term, typename Combine> LS_DEVICE float reduce_keys(Term term, Combine combine) {
    const auto pair = [&](unsigned i, unsigned e) { return combine(term(i, e), term(i + 4, e)); };
    const auto eight = [&](unsigned e) {
        return combine(combine(pair(0, e), pair(2, e)), combine(pair(1, e), pair(3, e)));
    };
    return quad_reduce(combine(eight(0), eight(1)), combine);
}

// Turns the dots of the lane's two rows into weights. The usual case is compiled without the masks.
template <bool MASKED, unsigned D>
LS_DEVICE void chunk_softmax(Weights &weights, ls_chunk_summary (&summaries)[2], Square &x, const Chunk<D> &chunk,
                             const float (&query_scales)[2], const KeyRange (&ranges)[2]) {
    const auto masked = [&](float value, unsigned i, unsigned r, unsigned e, float otherwise) {
        return !MASKED || ranges[r].shifted(2 * mma_member()).has(8 * i + e) ? value : otherwise;
    };
    const auto add = [](float a, float b) { return a + b; };
    float levels[2], row_sums[2], multipliers[2];
    EACH_SCORE(i, r, e) at(x, i, r, e) = masked(at(x, i, r, e) * scale_at(chunk.key_scales, i, e), i, r, e, -INFINITY);
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++)
        levels[r] = ls_chunk_level(reduce_keys([&](unsigned i, unsigned e) { return at(x, i, r, e); }, max_or_nan),
                                   query_scales[r]);
    EACH_SCORE(i, r, e)
    at(x, i, r, e) = masked(ls_key_probability(at(x, i, r, e), query_scales[r], levels[r]), i, r, e, 0);
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++)
        row_sums[r] = reduce_keys([&](unsigned i, unsigned e) { return at(x, i, r, e); }, add);
    EACH_SCORE(i, r, e) at(x, i, r, e) = masked(at(x, i, r, e) * scale_at(chunk.value_scales, i, e), i, r, e, 0);
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++) {
        const float total = reduce_keys([&](unsigned i, unsigned e) { return at(x, i, r, e); }, add);
        summaries[r] = ls_summarize_chunk(levels[r], row_sums[r], total);
        if (MASKED && !ranges[r].any()) summaries[r] = {-INFINITY, 0, 1}; // which merges into no change
        multipliers[r] = weight_multiplier(summaries[r].unit);
    }
    const auto codes = [&](unsigned i, unsigned r) {
        return pack_pair(at(x, i, r, 0) * multipliers[r], at(x, i, r, 1) * multipliers[r], LS_F16);
    };
    LS_UNROLL
    for (unsigned i = 0; i < 8; i += 2) weights[i / 2] = {codes(i, 0), codes(i, 1), codes(i + 1, 0), codes(i + 1, 1)};
}

// ---- A lane's share of its two rows ----

template <unsigned D> struct RunningRows {
    static constexpr unsigned PANELS = D / PANEL_CHANNELS;

    float query_scales[2];
    unsigned positions[2];
    ls_softmax_state softmax[2];
    Square sums[PANELS] = {};

    __device__ __forceinline__ void attend(const Panel *queries, const Chunk<D> &chunk, unsigned index, unsigned window,
                                           bool whole) {
        Square products[2];
        Weights weights;
        ls_chunk_summary summaries[2];
        start_scores<D>(products[0], queries, chunk.keys);
        finish<0>(products[0]);
        const KeyRange ranges[2] = {{positions[0], window, index}, {positions[1], window, index}};
        if (whole)
            chunk_softmax<false>(weights, summaries, products[0], chunk, query_scales, ranges);
        else
            chunk_softmax<true>(weights, summaries, products[0], chunk, query_scales, ranges);

        start_values(products[0], weights, chunk.values[0]);
        float2 factors;
        LS_UNROLL
        for (unsigned p = 0; p < PANELS; p++) {
            if (p + 1 < PANELS) start_values(products[(p + 1) % 2], weights, chunk.values[p + 1]);
            if (p == 0) factors = rescale(summaries);
            asm volatile("" : "+f"(factors.x), "+f"(factors.y));
            p + 1 < PANELS ? finish<1>(products[p % 2]) : finish<0>(products[p % 2]);
            EACH_SCORE(i, r, e)
            at(sums[p], i, r, e) = fmaf(at(products[p % 2], i, r, e), r ? factors.y : factors.x, at(sums[p], i, r, e));
            pin(sums[p]);
        }
    }

    // `y` is row r's result.
    __device__ __forceinline__ void save(void *y, ls_type type, unsigned head_size, unsigned r) {
        const float inverse = 1.0F / softmax[r].row_sum;
        const auto each_pair = [&](auto save_pair) {
            LS_UNROLL
            for (unsigned i = 0; i < D / 8; i++)
                save_pair(8 * i + 2 * mma_member(), float2{ls_attended(at(sums[i / 8], i % 8, r, 0), inverse),
                                                           ls_attended(at(sums[i / 8], i % 8, r, 1), inverse)});
        };
        if (type == LS_F32 && head_size == D && is_aligned(y)) // the usual case, compiled without the choices
            each_pair([=](unsigned c, float2 pair) { static_cast<float2 *>(y)[c / 2] = pair; });
        else
            each_pair([&](unsigned c, float2 pair) { set_pair(y, type, c, head_size, pair); });
    }

  private:
    // Brings the sums to the chunk's level, which seldom is a new one, and returns what its products are multiplied by.
    __device__ __forceinline__ float2 rescale(const ls_chunk_summary (&summaries)[2]) {
        const ls_rescale upper = ls_softmax_merge(softmax, summaries[0]),
                         lower = ls_softmax_merge(softmax + 1, summaries[1]);
        if (__any_sync(ALL_LANES, upper.running != 1 || lower.running != 1)) {
            LS_UNROLL
            for (Square &square : sums) EACH_SCORE(i, r, e) at(square, i, r, e) *= r ? lower.running : upper.running;
        }
        return {upper.values / WEIGHT_STEP, lower.values / WEIGHT_STEP};
    }
};

// ---- The kernel ----

// Only the values that some row sees are copied, over zeros or earlier values: the rest may be anything.
template <unsigned D> LS_DEVICE void fetch_chunk(Mbarrier &full, Chunk<D> &to, const Chunk<D> *from, KeyRange seen) {
    if (seen.all()) return full.copy_and_commit(&to, from, sizeof to);
    const unsigned begin = max(seen.begin, 0), bytes = (min(seen.end, int(LS_CHUNK)) - begin) * ROW_CHUNKS * UNIT;
    LS_UNROLL
    for (unsigned p = 0; p < D / PANEL_CHANNELS; p++)
        full.copy(to.values[p].units + begin * ROW_CHUNKS, from->values[p].units + begin * ROW_CHUNKS, bytes);
    full.copy_and_commit(to.keys, from->keys, sizeof to - sizeof to.values);
}

// A place in the ring of stages.
struct Turn {
    unsigned stage = 0, round = 0;

    __device__ __forceinline__ void advance(unsigned stages) {
        if (++stage < stages) return;
        stage = 0;
        round++;
    }
};

template <unsigned D>
static __global__ void __launch_bounds__(MOST_GROUPS<D> *GROUP_THREADS, 1)
    tile_kernel(const __grid_constant__ Job<D> job, const __grid_constant__ TilePlan plan, const Query<D> *queries) {
    extern __shared__ __align__(ATOM_BYTES) uint8_t space[];
    __shared__ Mbarrier full[MOST_STAGES], empty[MOST_STAGES];
    const ls_attention_op &a = job.op.attention;
    const BlockWork work(job, plan);
    const unsigned warp = uniform(warp_id()), group = warp / WARPGROUP, groups = LS_CEIL_DIV(work.rows, GROUP_ROWS);
    Stage<D> *stages = reinterpret_cast<Stage<D> *>(space);
    Panel *own_queries = reinterpret_cast<GroupQueries<D> *>(stages + plan.stages)[group].panels;

    const unsigned last = work.position(work.rows - 1), begin = job.first_chunk(work.first.position),
                   end = last / LS_CHUNK + 1;
    if (threadIdx.x < plan.stages) {
        full[threadIdx.x].open(1);
        empty[threadIdx.x].open(groups * WARPGROUP);
    }
    for (unsigned s = 0; s < min(plan.stages, end - begin); s++)
        for (unsigned i = threadIdx.x; i < sizeof stages->values / UNIT; i += blockDim.x)
            reinterpret_cast<uint4 *>(stages[s].values)[i] = {};
    fence_async_proxy();
    __syncthreads();
    await_previous_kernel();
    if (group >= groups) return;

    // The first warp asks for a chunk's place one turn before it needs it.
    unsigned fetched = begin;
    const Chunk<D> *next = job.chunk(work.first, begin, work.kv_head);
    const auto fetch = [&](unsigned stage) {
        KeyRange seen(work.first.position, a.window, fetched);
        seen.end += work.tile.count - 1;
        fetch_chunk<D>(full[stage], stages[stage], next, seen);
        if (++fetched < end) next = job.chunk(work.first, fetched, work.kv_head);
    };
    const auto query = [&](unsigned row) {
        return queries + job.slot(work.tile.first + work.token(row), work.head(row));
    };
    const unsigned copied = warp * MMA_ROWS + lane_id() / 2, own = warp * MMA_ROWS + mma_group();
    LS_UNROLL
    for (unsigned i = 0; i < D / PER_LANE; i += 2) {
        const unsigned unit = i + lane_id() % 2;
        __pipeline_memcpy_async(unit_of(own_queries, copied % GROUP_ROWS, unit * PER_LANE), query(copied)->codes + unit,
                                UNIT);
    }
    __pipeline_commit();
    RunningRows<D> rows;
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++) {
        rows.query_scales[r] = query(own + 8 * r)->scale;
        rows.positions[r] = work.position(own + 8 * r);
        rows.softmax[r] = ls_softmax_start(a.sinks, work.head(own + 8 * r));
    }
    for (unsigned s = 0; warp == 0 && s < plan.stages && fetched < end; s++) fetch(s);
    __pipeline_wait_prior(0);
    fence_async_proxy();
    asm volatile("barrier.sync %0, %1;" ::"r"(1 + group), "n"(GROUP_THREADS) : "memory");

    // Some row of the warpgroup sees part of the first range of chunks, and every row all of the second.
    const unsigned lowest = work.position(group * GROUP_ROWS), highest = work.position((group + 1) * GROUP_ROWS - 1);
    const unsigned any_begin = uniform(job.first_chunk(lowest)), any_end = uniform(highest / LS_CHUNK + 1);
    const unsigned all_begin = uniform(LS_CEIL_DIV(ls_oldest_key(highest, a.window), LS_CHUNK)),
                   all_end = uniform((lowest + 1) / LS_CHUNK);

    // With stages to spare, one is refilled a turn late, when the other warpgroups have long finished with it.
    const unsigned lag = plan.stages > 2;
    Turn turn, refill;
#pragma unroll 1
    for (unsigned index = begin; index < end; index++, turn.advance(plan.stages)) {
        full[turn.stage].wait(turn.round);
        if (any_begin <= index && index < any_end)
            rows.attend(own_queries, stages[turn.stage], index, a.window, all_begin <= index && index < all_end);
        empty[turn.stage].release(1);
        if (warp == 0 && index >= begin + lag && fetched < end) {
            empty[refill.stage].wait(refill.round);
            fetch(refill.stage);
            refill.advance(plan.stages);
        }
    }
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++) {
        const unsigned row = own + 8 * r;
        if (row < work.rows)
            rows.save(job.output(work.tile.first + work.token(row), work.head(row)), job.op.dst.type, a.head_size, r);
    }
}

// ---- Dividing the work ----

template <unsigned D> static unsigned stages_beside(const ls_cuda_pass *pass, unsigned groups) {
    const size_t room = pass->shared_limit - STATIC_SHARED, taken = groups * sizeof(GroupQueries<D>);
    return unsigned(LS_MIN(MOST_STAGES, (room - LS_MIN(room, taken)) / sizeof(Stage<D>)));
}

// As many as leave room for two stages. A GPU with little shared memory may have to do with one of each.
template <unsigned D> static unsigned groups_for(const ls_cuda_pass *pass) {
    unsigned groups = MOST_GROUPS<D>;
    while (groups > 1 && stages_beside<D>(pass, groups) < 2) groups--;
    return groups;
}

size_t ls_cuda_most_tile_rows(const ls_cuda_pass *pass, const ls_attention_op *a) {
    const unsigned groups =
        with_padded_head(a->head_size, [&](auto d) { return groups_for<decltype(d)::value>(pass); });
    return LS_MAX(1, groups * GROUP_ROWS / (a->heads / a->kv_heads));
}

template <unsigned D> static void attend(ls_cuda_pass *pass, const ls_op *op, unsigned rows) {
    const ls_attention_op &a = op->attention;
    const unsigned groups = groups_for<D>(pass);
    TilePlan plan = {pass->tiles};
    plan.rows = rows;
    plan.tile_rows = unsigned(ls_cuda_most_tile_rows(pass, &a));
    plan.count = plan.tiles ? unsigned(pass->shape.tiles) : LS_CEIL_DIV(rows, plan.tile_rows);
    plan.sharing = a.heads / a.kv_heads;
    plan.block_heads = LS_MIN(plan.sharing, groups * GROUP_ROWS);
    plan.head_groups = LS_CEIL_DIV(plan.sharing, plan.block_heads);
    plan.stages = stages_beside<D>(pass, groups);
    launch_sharing(pass, tile_kernel<D>, plan.count * a.kv_heads * plan.head_groups, groups * GROUP_THREADS,
                   plan.stages * sizeof(Stage<D>) + groups * sizeof(GroupQueries<D>), job_of<D>(pass, op), plan,
                   static_cast<const Query<D> *>(pass->scratch));
}

void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_padded_head(op->attention.head_size, [&](auto d) { attend<decltype(d)::value>(pass, op, unsigned(rows)); });
}
