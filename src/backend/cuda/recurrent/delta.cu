// LS_OP_CONVOLVE and LS_OP_DELTA: the gated delta net. A value head's state is [column][row], and columns do not
// interact. Eight lanes, one for each of the contract's chains, keep a column in registers through a whole sequence, so
// the state is read once. A block of 128 threads has 16 columns. Its tokens pass through shared memory in stages, the
// next arriving while one is used, since a token takes less time than a load.
#include "backend/cuda/runtime/floats.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

constexpr unsigned THREADS = 128, WARPS = THREADS / WARP, BLOCK_COLUMNS = THREADS / LS_DELTA_CHAINS;
constexpr unsigned MOST_ROUNDS = LS_MAX_DELTA_SIZE / LS_DELTA_ROUND, STAGE_TOKENS = 16, HELD_TOKENS = 2 * STAGE_TOKENS;

struct DeltaJob {
    ls_op op;
    const ls_batch_row *rows;
    const uint32_t *runs;
    uint8_t *const *states;
    unsigned row_count;

    // The layer's part; null for number 0.
    __device__ float *state(unsigned number) const {
        return number ? reinterpret_cast<float *>(states[number]) + op.delta.state_offset : nullptr;
    }
};

static DeltaJob job_of(const ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    return {*op, pass->rows, pass->runs, pass->states, unsigned(rows)};
}

// A warp takes a head of a row, with four channels to a lane.
static __global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ DeltaJob job) {
    const ls_delta_op &d = job.op.delta;
    const unsigned r = blockIdx.x, head = blockIdx.y * WARPS + warp_id(), channels = job.op.src.width;
    const unsigned first = head * d.heads.size + lane_id() * LS_QUAD;
    const bool exists = first < min(channels, (head + 1) * d.heads.size), is_normed = head < 2 * d.heads.key_heads;
    const auto load = [=](const float *row) {
        return row && exists ? *reinterpret_cast<const float4 *>(row + first) : float4{};
    };
    const auto store = [=](float *row, float4 x) {
        if (exists) *reinterpret_cast<float4 *>(row + first) = x;
    };
    float4 taps[LS_TAPS], x[LS_TAPS];
    LS_UNROLL
    for (unsigned t = 0; t < LS_TAPS; t++) taps[t] = load(d.taps + t * channels);
    const float *inputs[LS_TAPS], *past = job.state(job.rows[r].load);
    ls_convolution_inputs(inputs, &job.op, job.rows, r, past);
    for (unsigned t = 0; past && exists && t < LS_TAPS - 1; t++) touch(past + t * channels + first);
    float *history = job.state(job.rows[r].save), *result = static_cast<float *>(ls_row_at(job.op.dst, r));
    const float times = head < d.heads.key_heads ? d.query_scale : 1;
    asm volatile("" ::"l"(result), "f"(times)); // or the arguments are first read after the wait
    await_previous_kernel();
    LS_UNROLL
    for (unsigned t = 0; t < LS_TAPS; t++) x[t] = load(inputs[t]);
    LS_UNROLL
    for (unsigned t = 1; t < LS_TAPS; t++)
        if (history) store(history + (t - 1) * channels, x[t]);
    const auto convolved = [&](float float4::*channel) {
        const float own[] = {x[0].*channel, x[1].*channel, x[2].*channel, x[3].*channel};
        const float own_taps[] = {taps[0].*channel, taps[1].*channel, taps[2].*channel, taps[3].*channel};
        return ls_convolved(own, own_taps);
    };
    float4 y = {convolved(&float4::x), convolved(&float4::y), convolved(&float4::z), convolved(&float4::w)};
    if (is_normed) {
        float squares = (y.x * y.x + y.y * y.y) + (y.z * y.z + y.w * y.w);
        LS_UNROLL
        for (unsigned step = 1; step < WARP; step *= 2) squares += __shfl_xor_sync(ALL_LANES, squares, step);
        const float scale = ls_l2_scale(squares, times);
        y = {y.x * scale, y.y * scale, y.z * scale, y.w * scale};
    }
    store(result, y);
}

static void launch_convolve(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    launch_sharing(pass, convolve_kernel, dim3(rows, LS_CEIL_DIV(op->src.width / op->delta.heads.size, WARPS)), THREADS,
                   0, job_of(pass, op, rows));
}

// What one chain has of a column, a key or a query. Eight adjacent lanes have the whole.
template <unsigned ROUNDS> struct Chain {
    float4 runs[ROUNDS];

    LS_DEVICE unsigned place(unsigned round) { return round * LS_DELTA_CHAINS + threadIdx.x % LS_DELTA_CHAINS; }

    LS_DEVICE Chain load(const float *whole) {
        Chain x;
        LS_UNROLL
        for (unsigned i = 0; i < ROUNDS; i++) x.runs[i] = reinterpret_cast<const float4 *>(whole)[place(i)];
        return x;
    }

    __device__ __forceinline__ void store(float *whole) const {
        LS_UNROLL
        for (unsigned i = 0; i < ROUNDS; i++) reinterpret_cast<float4 *>(whole)[place(i)] = runs[i];
    }

    // Two at once, which takes hardly longer than one.
    __device__ __forceinline__ float2 dots(const Chain &first, const Chain &second) const {
        const auto add = [](float sum, float4 a, float4 b) {
            return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
        };
        float2 sums = {};
        LS_UNROLL
        for (unsigned i = 0; i < ROUNDS; i++)
            sums = {add(sums.x, runs[i], first.runs[i]), add(sums.y, runs[i], second.runs[i])};
        LS_UNROLL
        for (unsigned step = 1; step < LS_DELTA_CHAINS; step *= 2)
            sums = {sums.x + __shfl_xor_sync(ALL_LANES, sums.x, step),
                    sums.y + __shfl_xor_sync(ALL_LANES, sums.y, step)};
        return sums;
    }

    __device__ __forceinline__ void update_with(const Chain &key, float update, float decay) {
        LS_UNROLL
        for (unsigned i = 0; i < ROUNDS; i++) {
            const float4 s = runs[i], k = key.runs[i];
            runs[i] = {fmaf(k.x, update, s.x * decay), fmaf(k.y, update, s.y * decay), fmaf(k.z, update, s.z * decay),
                       fmaf(k.w, update, s.w * decay)};
        }
    }
};

// What a block needs of a token.
template <unsigned SIZE> struct DeltaToken { float query[SIZE], key[SIZE], values[BLOCK_COLUMNS]; };

// The grid's x goes over the columns of all the heads, and its y is the sequence.
template <unsigned ROUNDS>
static __global__ void __launch_bounds__(THREADS) delta_kernel(const __grid_constant__ DeltaJob job) {
    constexpr unsigned SIZE = ROUNDS * LS_DELTA_ROUND;
    using Token = DeltaToken<SIZE>;
    const ls_delta_op &d = job.op.delta;
    const unsigned first_column = blockIdx.x * BLOCK_COLUMNS, own_column = threadIdx.x / LS_DELTA_CHAINS;
    const unsigned column = first_column + own_column, head = first_column / SIZE;
    const unsigned begin = job.runs[blockIdx.y],
                   end = blockIdx.y + 1 < gridDim.y ? job.runs[blockIdx.y + 1] : job.row_count;
    const unsigned query = head % d.heads.key_heads * SIZE, keys = d.heads.key_heads * SIZE;
    const auto floats = [](const ls_rows &rows, unsigned r) {
        return static_cast<float *>(rows.data) + r * rows.stride;
    };
    const unsigned in_state = ls_delta_history_floats(d.heads) + column * SIZE;
    const auto stage_from = [=](unsigned first) { return dynamic_shared<Token>() + (first - begin) % HELD_TOKENS; };
    // A lane has what is left of a token: its two gates, and where its state is saved.
    const auto own_row = [=](unsigned first) { return min(first + lane_id() % STAGE_TOKENS, end - 1); };
    const auto saved_state = [&](unsigned first) { return job.state(job.rows[own_row(first)].save); };
    const auto fetch = [&](unsigned first) {
#pragma unroll 1
        for (unsigned t = warp_id(); t < STAGE_TOKENS && first + t < end; t += WARPS) {
            Token &token = stage_from(first)[t];
            const float *x = floats(job.op.src, first + t);
            const auto copy = [](auto &to, const float *from) {
                if (lane_id() * sizeof(float4) < sizeof to)
                    __pipeline_memcpy_async(to + lane_id() * LS_QUAD, from + lane_id() * LS_QUAD, sizeof(float4));
            };
            copy(token.query, x + query);
            copy(token.key, x + keys + query);
            copy(token.values, x + 2 * keys + first_column);
        }
        __pipeline_commit();
        const unsigned r = own_row(first);
        return float2{floats(d.steps, r)[head], floats(d.strengths, r)[head]};
    };
    // An earlier pass wrote this, so it need not wait.
    const float *past = job.state(job.rows[begin].load);
    Chain<ROUNDS> state = past ? Chain<ROUNDS>::load(past + in_state) : Chain<ROUNDS>{};
    const float step_bias = d.step_biases[head], rate = d.rates[head];
    float *next_saved = saved_state(begin);
    await_previous_kernel();
    float2 next_gates = fetch(begin);
    for (unsigned first = begin; first < end; first += STAGE_TOKENS) {
        const float2 gates = next_gates;
        const uintptr_t saved = uintptr_t(next_saved);
        const unsigned saves = __ballot_sync(ALL_LANES, saved != 0), count = min(STAGE_TOKENS, end - first);
        __pipeline_wait_prior(0);
        __syncthreads();
        if (first + STAGE_TOKENS < end) {
            next_gates = fetch(first + STAGE_TOKENS);
            next_saved = saved_state(first + STAGE_TOKENS);
        }
        const Token *tokens = stage_from(first);
        Chain<ROUNDS> key = Chain<ROUNDS>::load(tokens->key);
        float recalled = state.dots(key, key).x;
        const float decays = ls_delta_decay(gates.x, step_bias, rate), strengths = ls_activated(LS_SIGMOID, gates.y);
#pragma unroll 2
        for (unsigned t = 0; t < count; t++) {
            const Chain<ROUNDS> next_key = Chain<ROUNDS>::load(tokens[min(t + 1, count - 1)].key);
            const float decay = __shfl_sync(ALL_LANES, decays, t), strength = __shfl_sync(ALL_LANES, strengths, t);
            state.update_with(key, ls_delta_update(tokens[t].values[own_column], recalled, decay, strength), decay);
            const float2 dots = state.dots(next_key, Chain<ROUNDS>::load(tokens[t].query));
            key = next_key;
            recalled = dots.x;
            if (threadIdx.x % LS_DELTA_CHAINS == 0) floats(job.op.dst, first + t)[column] = dots.y;
            if (saves >> t & 1) state.store(reinterpret_cast<float *>(__shfl_sync(ALL_LANES, saved, t)) + in_state);
        }
    }
}

static void launch_delta(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    static_assert(LS_MAX_DELTA_SIZE <= WARP * LS_QUAD, "a warp copies a key at once");
    static constexpr void (*kernels[MOST_ROUNDS])(DeltaJob) = {delta_kernel<1>, delta_kernel<2>, delta_kernel<3>,
                                                               delta_kernel<4>};
    const size_t size = op->delta.heads.size, longest_run = rows - pass->shape.runs + 1;
    launch_sharing(pass, kernels[size / LS_DELTA_ROUND - 1], dim3(op->dst.width / BLOCK_COLUMNS, pass->shape.runs),
                   THREADS, LS_MIN(longest_run, HELD_TOKENS) * (2 * size + BLOCK_COLUMNS) * sizeof(float),
                   job_of(pass, op, rows));
}

extern "C" const ls_cuda_operation ls_cuda_op_convolve = {launch_convolve, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_delta = {launch_delta, nullptr};
