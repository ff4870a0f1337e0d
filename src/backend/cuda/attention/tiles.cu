// Prefill attention over the paged cache, in the manner of FlashAttention-3.
//
// A block takes a tile of one sequence's tokens through the chunks of one KV head. Its rows are all the queries that
// share that head, token by token, so each chunk is fetched once for them all. A warpgroup has 64 rows, a warp 16, and
// lane 4g + t a quarter of rows g and g + 8. For each chunk of 64 keys, a warpgroup does:
//
//   Q K^T     from shared memory, into a square of registers
//   softmax   in registers (softmax.cuh), which leaves integer weights in f16
//   P V       from those and shared memory, a square for each 64 channels, each then added to the running sums
//
// The softmax takes longer than both products, so there are as many warpgroups as registers allow, and some run it
// while others wait for the tensor cores. None can be spared as a producer: the first warp refills a ring of chunks as
// it goes.
#include "backend/cuda/attention/softmax.cuh"

constexpr unsigned MOST_STAGES = 6;

template <unsigned D> constexpr unsigned MOST_GROUPS = D <= 128 ? 3 : 2;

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
};

// ---- A block's chunks ----

// Among the block's threads that have rows.
LS_DEVICE void sync_working(unsigned threads) { asm volatile("barrier.sync.aligned 1, %0;" ::"r"(threads) : "memory"); }

struct RingBarriers {
    Mbarrier full[MOST_STAGES], empty[MOST_STAGES];
};

// Every warp acquires the chunks in turn, and later releases them in turn.
template <unsigned D> struct ChunkRing {
    const Job<D> &job;
    const BlockWork &work;
    Stage<D> *const stages;
    RingBarriers &barriers;
    const unsigned count, threads;
    const bool fetches;
    const unsigned window = job.op.attention.window, last = work.first.position + work.tile.count - 1;
    const unsigned begin = job.first_chunk(work.first.position), end = last / LS_CHUNK + 1;
    const unsigned whole_begin = LS_CEIL_DIV(ls_oldest_key(last, window), LS_CHUNK);
    const unsigned wholes = max(whole_begin, (work.first.position + 1) / LS_CHUNK) - whole_begin;

    struct Turn {
        unsigned stage = 0, round = 0;
    } acquired, released, refilled;
    unsigned fetched = begin;
    const Chunk<D> *next = job.chunk(work.first, begin, work.kv_head); // looked up a turn before it is needed

    // Whether every row sees all of a chunk's keys.
    __device__ __forceinline__ bool is_whole(unsigned index) const { return index - whole_begin < wholes; }

    __device__ __forceinline__ void fill() {
        for (unsigned stage = 0; fetches && stage < count && fetched < end; stage++) fetch(stage);
    }

    __device__ __forceinline__ const Chunk<D> *acquire(unsigned index) {
        barriers.full[acquired.stage].wait(acquired.round);
        Chunk<D> *chunk = stages + advance(acquired);
        if (!is_whole(index)) clamp_values(*chunk);
        return chunk;
    }

    // With stages to spare, one is refilled a turn late, when the other warps have long finished with it.
    __device__ __forceinline__ void release(unsigned index) {
        barriers.empty[advance(released)].arrive();
        if (!fetches || fetched == end || (index == begin && count > 3)) return;
        barriers.empty[refilled.stage].wait(refilled.round);
        fetch(advance(refilled));
    }

    __device__ __forceinline__ unsigned advance(Turn &turn) const {
        const unsigned stage = turn.stage;
        turn = stage + 1 < count ? Turn{stage + 1, turn.round} : Turn{0, turn.round + 1};
        return stage;
    }

    __device__ __forceinline__ void fetch(unsigned stage) {
        barriers.full[stage].copy_and_commit(stages + stage, next, sizeof *next);
        if (++fetched < end) next = job.chunk(work.first, fetched, work.kv_head);
    }

    // A key that some row must not see may never have been stored. This brings any bits into the range of codes.
    __device__ __forceinline__ void clamp_values(Chunk<D> &chunk) const {
        const auto clamp = [](uint32_t pair) {
            const uint32_t limit = pack_pair(LS_VALUE_LIMIT, LS_VALUE_LIMIT, LS_F16);
            asm("min.f16x2 %0, %0, %1;\n\tmax.f16x2 %0, %0, %2;" : "+r"(pair) : "r"(limit), "r"(limit | 0x80008000));
            return pair;
        };
        uint4 *units = reinterpret_cast<uint4 *>(chunk.values);
#pragma unroll 2
        for (unsigned i = threadIdx.x; i < sizeof chunk.values / UNIT; i += threads) {
            const uint4 unit = units[i];
            units[i] = {clamp(unit.x), clamp(unit.y), clamp(unit.z), clamp(unit.w)};
        }
        fence_async_proxy();
        sync_working(threads);
    }
};

// The warpgroups start P V in turn, which staggers them. Each waits at a named barrier of its own for the one before.
struct Turns {
    static constexpr unsigned FIRST_BARRIER = 2, PAIR = 2 * GROUP_THREADS;
    const unsigned groups, own = uniform(warp_id()) / WARPGROUP, next = own + 1 < groups ? own + 1 : 0;
    const bool taken = HAS_WGMMA && groups > 1;

    __device__ __forceinline__ explicit Turns(unsigned groups) : groups(groups) {
        if (next == 0) pass();
    }
    __device__ __forceinline__ void take() const {
        if (taken) asm volatile("barrier.sync.aligned %0, %1;" ::"r"(FIRST_BARRIER + own), "n"(PAIR) : "memory");
    }
    __device__ __forceinline__ void pass() const {
        if (taken) asm volatile("barrier.arrive.aligned %0, %1;" ::"r"(FIRST_BARRIER + next), "n"(PAIR) : "memory");
    }
    __device__ __forceinline__ void end() const {
        if (own == 0) take();
    }
};

// ---- A lane's share of its two rows ----

template <unsigned D> struct RunningRows : RowSums<D> {
    using RowSums<D>::PANELS;

    float query_scales[2];
    unsigned positions[2];

    // The products alternate between two squares, so that each runs while the one before is added. With wgmma, the
    // last of them is the next chunk's Q K^T. That must not be conditional, so the last chunk scores its own keys
    // again.
    __device__ __forceinline__ void attend(ChunkRing<D> &ring, const Panel *queries) {
        Square squares[2], &dots = squares[0];
        const Chunk<D> *chunk;
        const auto start_chunk = [&](unsigned index) {
            if (index < ring.end) chunk = ring.acquire(index);
            start_scores<D>(dots, queries, chunk->keys);
        };
        start_chunk(ring.begin);
        LaneScales key_scales(chunk->key_scales);
        finish<0>(dots);
        const Turns turns(ring.threads / GROUP_THREADS);
#pragma unroll 1
        for (unsigned index = ring.begin; index < ring.end; index++) {
            ChunkSoftmax scores = {ring.is_whole(index),
                                   {{positions[0], ring.window, index}, {positions[1], ring.window, index}}};
            Weights weights;
            ls_chunk_summary summaries[2];
            scores.scale(dots, key_scales);
            const LaneScales value_scales(chunk->value_scales);
            scores.exponentiate(query_scales);
            scores.weigh(weights, summaries, value_scales);

            const Panel *values = chunk->values;
            const auto start_panel = [&](unsigned p) { start_values(squares[(PANELS - p) % 2], weights, values[p]); };
            turns.take();
            start_panel(0);
            if (PANELS > 1) start_panel(1);
            turns.pass();
            const float2 factors = this->rescale(summaries);
            LS_UNROLL
            for (unsigned p = 0; p < PANELS; p++) {
                if (p > 0 && p + 1 < PANELS) start_panel(p + 1);
                if (HAS_WGMMA && p + 1 == PANELS) start_chunk(index + 1);
                Square &products = squares[(PANELS - p) % 2];
                HAS_WGMMA || p + 1 < PANELS ? finish<1>(products) : finish<0>(products);
                this->add(p, products, factors);
            }
            ring.release(index);
            if (!HAS_WGMMA && index + 1 < ring.end) start_chunk(index + 1);
            key_scales = LaneScales(chunk->key_scales);
            finish<0>(dots);
        }
        turns.end();
    }
};

// ---- The kernel ----

template <unsigned D>
static __global__ void __launch_bounds__(MOST_GROUPS<D> *GROUP_THREADS, 1)
    tile_kernel(const __grid_constant__ Job<D> job, const __grid_constant__ TilePlan plan, const Query<D> *queries) {
    extern __shared__ __align__(ATOM_BYTES) uint8_t space[];
    __shared__ RingBarriers barriers;
    const ls_attention_op &a = job.op.attention;
    const BlockWork work(job, plan);
    const unsigned warp = uniform(warp_id()), group = warp / WARPGROUP, groups = LS_CEIL_DIV(work.rows, GROUP_ROWS);
    ChunkRing<D> ring = {
        job, work, reinterpret_cast<Stage<D> *>(space), barriers, plan.stages, groups * GROUP_THREADS, warp == 0};
    if (threadIdx.x < plan.stages) {
        barriers.full[threadIdx.x].open(1);
        barriers.empty[threadIdx.x].open(groups * WARPGROUP, true);
    }
    __syncthreads();
    await_previous_kernel();
    if (group >= groups) return;

    // Two lanes copy each of the warp's queries.
    Panel *own_queries = reinterpret_cast<GroupQueries<D> *>(ring.stages + plan.stages)[group].panels;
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
        rows.positions[r] = work.first.position + work.token(own + 8 * r);
        rows.softmax[r] = ls_softmax_start(a.sinks, work.head(own + 8 * r));
    }
    ring.fill();
    __pipeline_wait_prior(0);
    fence_async_proxy();
    sync_working(ring.threads);

    rows.attend(ring, own_queries);
    LS_UNROLL
    for (unsigned r = 0; r < 2; r++) {
        const unsigned row = own + 8 * r;
        if (row < work.rows)
            rows.save(job.output(work.tile.first + work.token(row), work.head(row)), job.op.dst.type, a.head_size, r);
    }
}

// ---- Dividing the work ----

struct BlockShape {
    unsigned groups, stages;
};

// As many warpgroups as leave room for two stages, which Hopper needs, but no more than it takes to have all the
// queries on the device at once. A GPU with little shared memory may have to do with one of each.
template <unsigned D> static BlockShape block_shape(const ls_cuda_pass *pass, size_t queries) {
    for (size_t groups = LS_MIN(MOST_GROUPS<D>, LS_CEIL_DIV(queries, pass->sm_count * GROUP_ROWS));; groups--) {
        const size_t room = pass->shared_limit - STATIC_SHARED - groups * sizeof(GroupQueries<D>);
        const size_t stages = LS_MIN(MOST_STAGES, room / sizeof(Stage<D>));
        if (stages >= 2 || groups == 1) return {unsigned(groups), unsigned(stages)};
    }
}

size_t ls_cuda_most_tile_rows(const ls_cuda_pass *pass, const ls_attention_op *a, size_t rows) {
    const BlockShape shape =
        with_padded_head(a->head_size, [&](auto d) { return block_shape<decltype(d)::value>(pass, rows * a->heads); });
    return LS_MAX(1, shape.groups * GROUP_ROWS / (a->heads / a->kv_heads));
}

template <unsigned D> static void attend(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const ls_attention_op &a = op->attention;
    const BlockShape shape = block_shape<D>(pass, rows * a.heads);
    TilePlan plan = {};
    plan.tiles = pass->tiles;
    plan.rows = unsigned(rows);
    plan.tile_rows = unsigned(ls_cuda_most_tile_rows(pass, &a, rows));
    plan.count = unsigned(plan.tiles ? pass->shape.tiles : LS_CEIL_DIV(rows, plan.tile_rows));
    plan.sharing = a.heads / a.kv_heads;
    plan.block_heads = LS_MIN(plan.sharing, shape.groups * GROUP_ROWS);
    plan.head_groups = LS_CEIL_DIV(plan.sharing, plan.block_heads);
    plan.stages = shape.stages;
    launch_sharing(pass, tile_kernel<D>, plan.count * a.kv_heads * plan.head_groups, shape.groups * GROUP_THREADS,
                   shape.stages * sizeof(Stage<D>) + shape.groups * sizeof(GroupQueries<D>), job_of<D>(pass, op), plan,
                   static_cast<const Query<D> *>(pass->scratch));
}

void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    with_padded_head(op->attention.head_size, [&](auto d) { attend<decltype(d)::value>(pass, op, rows); });
}
