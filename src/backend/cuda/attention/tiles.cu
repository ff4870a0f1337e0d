// Prefill attention, in the manner of FlashAttention with warp specialization, on the int8 tensor cores.
//
// A block takes a tile of 64 queries of one head through their chunks of 64 keys. It is three teams of four warps, a
// warp to 16 queries, of which lane 4g + t has g and g + 8. QK_TEAMS of the teams keep the queries in registers, and
// each takes one chunk in a step: Q K^T, the softmax, and quantizing the weights. They hand those over in shared
// memory. A step behind, the other teams do P V and keep the running sums, dividing the channels. Neither kind needs
// the other's registers, so there is room for three warps to a scheduler. Chunks are double-buffered if they fit.
#include "backend/cuda/attention/core.cuh"

constexpr unsigned WARP_ROWS = 16, TEAM_WARPS = LS_CUDA_TILE_ROWS / WARP_ROWS, TEAM = TEAM_WARPS * WARP, TEAMS = 3;

// What a chunk gives a lane's two queries of a tile, g and g + 8, before its values.
template <unsigned D> struct ChunkWeights {
    static constexpr unsigned ROWS = 2;

    Octet weights[ROWS][CHUNK_HALVES];
    ls_chunk_summary summaries[ROWS];

    // The results of a query that sees none of the chunk mean nothing.
    __device__ __forceinline__ ChunkWeights(const Chunk<D> *chunk, const LaneQuery<D> (&queries)[ROWS],
                                            const KeyRange (&visible)[ROWS]) {
        const unsigned g = mma_group(), t = mma_member();
        // The keys are dealt to the mma's columns so that a lane ends up with the scores of eight adjacent ones,
        // which as weights are just the octet that it has to supply to the second product.
        Eight scores[ROWS][CHUNK_HALVES];
        LS_UNROLL
        for (unsigned n = 0; n < LS_CHUNK / 8; n++) {
            const unsigned half = n / 4, pair = n % 4 * 2, key = half * MMA_DEPTH + g / 2 * 8 + pair + g % 2;
            CodeDots dots;
            LS_UNROLL
            for (unsigned step = 0; step < D / MMA_DEPTH; step++)
                dots.add(queries[0].codes[step], queries[ROWS - 1].codes[step], chunk->keys[step][key][t]);
            LS_UNROLL
            for (unsigned r = 0; r < ROWS; r++) {
                scores[r][half].at[pair] = dots.row(r).x;
                scores[r][half].at[pair + 1] = dots.row(r).y;
            }
        }
        // The usual case is compiled without the masks.
        const bool whole = __all_sync(ALL_LANES, visible[0].all() && visible[ROWS - 1].all());
        LS_UNROLL
        for (unsigned r = 0; r < ROWS; r++)
            summaries[r] = whole ? row_softmax(weights[r], scores[r], chunk, queries[r].scale, 0, LS_CHUNK)
                                 : row_softmax(weights[r], scores[r], chunk, queries[r].scale,
                                               visible[r].begin - 8 * int(t), visible[r].end - 8 * int(t));
    }

  private:
#define EACH_KEY(half, i)                                                                                              \
    LS_UNROLL                                                                                                          \
    for (int half = 0; half < int(CHUNK_HALVES); half++) LS_UNROLL                                                     \
    for (int i = 0; i < int(PER_LANE); i++)

    // The visible keys count from this lane's first.
    LS_DEVICE ls_chunk_summary row_softmax(Octet (&codes)[CHUNK_HALVES], Eight (&x)[CHUNK_HALVES],
                                           const Chunk<D> *chunk, float query_scale, int begin, int end) {
        const auto visible = [=](int half, int i) {
            return unsigned(half * int(MMA_DEPTH) + i - begin) < unsigned(end - begin);
        };
        const auto own = [](const float *scales, int half) {
            return load_eight(scales + half * MMA_DEPTH + 8 * mma_member(), 0, 8);
        };
        float row_max = -INFINITY;
        EACH_KEY (half, i) {
            const float score = (x[half].at[i] * own(chunk->key_scales, half).at[i]) * query_scale;
            x[half].at[i] = visible(half, i) ? score : -INFINITY;
            row_max = fmaxf(row_max, x[half].at[i]);
        }
        row_max = quad_max(row_max);

        uint32_t row_sum = 0, size = 0;
        EACH_KEY (half, i) {
            const float p = ls_exp(x[half].at[i] - row_max);
            row_sum += integer_probability(p);
            x[half].at[i] = visible(half, i) ? p * own(chunk->value_scales, half).at[i] : 0.0F;
            size = max(size, ls_magnitude(x[half].at[i]));
        }
        const ls_quantizer q = ls_range_quantizer(quad_max(size), LS_WEIGHT_LIMIT);
        LS_UNROLL
        for (unsigned half = 0; half < CHUNK_HALVES; half++) codes[half] = quantize_octet(x[half], q);
        return {row_max, ls_chunk_row_sum(quad_reduce(row_sum, [](uint32_t a, uint32_t b) { return a + b; })), q.scale};
    }
};

// Those, on their way from a team to another.
struct Handover {
    Octet weights[2][CHUNK_HALVES][TEAM];
    float4 summaries[LS_CUDA_TILE_ROWS];
};

// A chunk here has the keys and scales for one step, beside the values for the step before.
template <unsigned D, unsigned QK_TEAMS> struct TileSpace {
    Handover handovers[2][QK_TEAMS];
    Chunk<D> chunks[2][QK_TEAMS]; // a GPU with little shared memory has only the first row
};

// What all of a block's warps know, and how they keep in step.
template <unsigned D, unsigned QK_TEAMS> struct TileWalk {
    const Job<D> &job;
    TileSpace<D, QK_TEAMS> &space;
    Mbarrier *barriers;
    const unsigned stages, head = blockIdx.x;
    const ls_cuda_tile tile = job.tile(gridDim.y - 1 - blockIdx.y); // the longest first
    const ls_batch_row first = job.row(tile.first);
    const unsigned begin = job.first_chunk(first.position), end = LS_CEIL_DIV(first.position + tile.count, LS_CHUNK);
    const unsigned steps = LS_CEIL_DIV(end - begin, QK_TEAMS) + 1;
    const unsigned team = uniform(threadIdx.x / TEAM), member = threadIdx.x % TEAM;

    // The lane's two rows, and the rows that stand in for them past the tile's end.
    __device__ __forceinline__ unsigned row(unsigned r) const {
        return member / WARP * WARP_ROWS + mma_group() + 8 * r;
    }
    __device__ __forceinline__ unsigned offset(unsigned r) const { return min(row(r), tile.count - 1); }
    __device__ __forceinline__ KeyRange visible(unsigned r, unsigned index) const {
        return {first.position + offset(r), job.op.attention.window, index};
    }

    // By the last team, a warp to the keys or the values of a chunk.
    __device__ __forceinline__ void fetch(unsigned step) const {
        constexpr unsigned KEY_BYTES = offsetof(Chunk<D>, values);
        if (step >= steps) return;
        const unsigned i = member / WARP / 2, of_values = member / WARP % 2, stage = step % stages;
        const unsigned index = begin + (step - of_values) * QK_TEAMS + i, skipped = of_values * KEY_BYTES;
        if (i < QK_TEAMS && step >= of_values && index < end)
            barriers[stage].copy(reinterpret_cast<char *>(&space.chunks[stage][i]) + skipped,
                                 reinterpret_cast<const char *>(job.chunk(first, index, head / job.sharing())) +
                                     skipped,
                                 of_values ? sizeof(Chunk<D>) - KEY_BYTES : KEY_BYTES);
        barriers[stage].commit();
    }

    __device__ __forceinline__ const Chunk<D> *await_chunks(unsigned step) const {
        barriers[step & (stages - 1)].wait(step >> (stages - 1));
        return space.chunks[step & (stages - 1)];
    }

    LS_DEVICE void end_step() { sync_block(); }
};

template <unsigned D, unsigned QK_TEAMS>
LS_DEVICE void softmax_chunks(const TileWalk<D, QK_TEAMS> &walk, const Query<D> *all_queries) {
    const auto query = [&](unsigned r) {
        return all_queries[walk.job.slot(walk.tile.first + walk.offset(r), walk.head)].share();
    };
    const LaneQuery<D> queries[2] = {query(0), query(1)};
#pragma unroll 1
    for (unsigned step = 0; step + 1 < walk.steps; step++, walk.end_step()) {
        const unsigned index = walk.begin + step * QK_TEAMS + walk.team;
        if (index >= walk.end) continue;
        const ChunkWeights<D> computed(walk.await_chunks(step) + walk.team, queries,
                                       {walk.visible(0, index), walk.visible(1, index)});
        Handover &out = walk.space.handovers[step % 2][walk.team];
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) {
            LS_UNROLL
            for (unsigned half = 0; half < CHUNK_HALVES; half++)
                out.weights[r][half][walk.member] = computed.weights[r][half];
            const ls_chunk_summary s = computed.summaries[r];
            if (mma_member() == 0) out.summaries[walk.row(r)] = {s.row_max, s.row_sum, s.weight_scale, 0};
        }
    }
}

// A lane's share of its rows' results: of each eight channels, 2t and the next.
template <unsigned D, unsigned QK_TEAMS> struct TileSums {
    static constexpr unsigned CHANNELS = D / (TEAMS - QK_TEAMS);

    ls_softmax_state softmax[2];
    float2 sums[2][CHANNELS / 8] = {};

    __device__ __forceinline__ void merge(const TileWalk<D, QK_TEAMS> &walk, unsigned index, const Handover &in,
                                          const Chunk<D> &chunk) {
        const unsigned first_channel = (walk.team - QK_TEAMS) * CHANNELS;
        Octet weights[2][CHUNK_HALVES];
        ls_rescale rescale[2];
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) {
            // A row that sees none of the chunk has codes of zero there, and 0 times -0 adds nothing.
            const float4 s = in.summaries[walk.row(r)];
            rescale[r] = {1, 0, -0.0F};
            if (walk.visible(r, index).any()) rescale[r] = ls_softmax_merge(&softmax[r], {s.x, s.y, s.z});
            LS_UNROLL
            for (unsigned half = 0; half < CHUNK_HALVES; half++) weights[r][half] = in.weights[r][half][walk.member];
        }
        LS_UNROLL
        for (unsigned n = 0; n < CHANNELS / 8; n++) {
            CodeDots dots;
            LS_UNROLL
            for (unsigned half = 0; half < CHUNK_HALVES; half++)
                dots.add(weights[0][half], weights[1][half],
                         chunk.values[half][first_channel + 8 * n + mma_group()][mma_member()]);
            LS_UNROLL
            for (unsigned r = 0; r < 2; r++)
                sums[r][n] = {ls_merge_sum(sums[r][n].x, rescale[r].running, dots.row(r).x, rescale[r].values),
                              ls_merge_sum(sums[r][n].y, rescale[r].running, dots.row(r).y, rescale[r].values)};
        }
    }

    __device__ __forceinline__ void save(const TileWalk<D, QK_TEAMS> &walk) const {
        const ls_op &op = walk.job.op;
        const unsigned first = (walk.team - QK_TEAMS) * CHANNELS + 2 * mma_member(), n = op.attention.head_size;
        LS_UNROLL
        for (unsigned r = 0; r < 2; r++) {
            if (walk.row(r) >= walk.tile.count) continue;
            void *y = walk.job.output(walk.tile.first + walk.row(r), walk.head);
            const float inverse = 1.0F / softmax[r].row_sum;
            const auto each_pair = [&](auto save_pair) {
                LS_UNROLL
                for (unsigned i = 0; i < CHANNELS / 8; i++)
                    save_pair(first + 8 * i, float2{sums[r][i].x * inverse, sums[r][i].y * inverse});
            };
            if (op.dst.type == LS_F32 && n == D && is_aligned(y)) // the usual case, compiled without the choices
                each_pair([=](unsigned c, float2 pair) { static_cast<float2 *>(y)[c / 2] = pair; });
            else
                each_pair([&](unsigned c, float2 pair) { set_pair(y, op.dst.type, c, n, pair); });
        }
    }
};

template <unsigned D, unsigned QK_TEAMS> LS_DEVICE void accumulate_chunks(const TileWalk<D, QK_TEAMS> &walk) {
    const bool fetches = walk.team == TEAMS - 1;
    for (unsigned step = 0; fetches && step < walk.stages; step++) walk.fetch(step);
    const ls_softmax_state start = ls_softmax_start(walk.job.op.attention.sinks, walk.head);
    TileSums<D, QK_TEAMS> sums = {{start, start}};
    walk.await_chunks(0);
#pragma unroll 1
    for (unsigned step = 1; step < walk.steps; step++) {
        walk.end_step();
        if (fetches) walk.fetch(step - 1 + walk.stages);
        const Chunk<D> *chunks = walk.await_chunks(step);
#pragma unroll 1
        for (unsigned i = 0, index = walk.begin + (step - 1) * QK_TEAMS; i < QK_TEAMS && index < walk.end; i++, index++)
            sums.merge(walk, index, walk.space.handovers[(step - 1) % 2][i], chunks[i]);
    }
    sums.save(walk);
}

template <unsigned D, unsigned QK_TEAMS>
static __global__ void __launch_bounds__(TEAMS *TEAM, 1)
    tile_kernel(const __grid_constant__ Job<D> job, const Query<D> *queries, unsigned stages) {
    __shared__ Mbarrier barriers[2];
    const TileWalk<D, QK_TEAMS> walk = {job, *dynamic_shared<TileSpace<D, QK_TEAMS>>(), barriers, stages};
    if (threadIdx.x < stages) barriers[threadIdx.x].open(TEAM_WARPS);
    __syncthreads();
    await_previous_kernel();
    if (walk.team < QK_TEAMS)
        softmax_chunks(walk, queries);
    else
        accumulate_chunks(walk);
}

template <unsigned D, unsigned QK_TEAMS>
static void attend(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t tiles) {
    using Space = TileSpace<D, QK_TEAMS>;
    const unsigned stages = sizeof(Space) <= pass->shared_limit - STATIC_SHARED ? 2 : 1;
    if constexpr (QK_TEAMS > 1)
        if (stages == 1) return attend<D, 1>(pass, op, rows, tiles);
    launch_sharing(pass, tile_kernel<D, QK_TEAMS>, dim3(op->attention.heads, tiles), TEAMS * TEAM,
                   offsetof(Space, chunks) + stages * QK_TEAMS * sizeof(Chunk<D>), job_of<D>(pass, op, rows),
                   static_cast<const Query<D> *>(pass->scratch), stages);
}

void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t tiles) {
    with_padded_head(op->attention.head_size, [&](auto d) {
        constexpr unsigned D = decltype(d)::value;
        attend<D, (D < LS_MAX_HEAD ? 2 : 1)>(pass, op, rows, tiles); // the widest sums need two teams' registers
    });
}
