// LS_OP_CONVOLVE and LS_OP_DELTA: the gated delta net. A value head's state is [column][row], and columns do not
// interact. Eight lanes, one for each of the contract's chains, keep a column in registers through a whole sequence, so
// the state is read once. A block of 128 threads has 16 columns.
#include "backend/cuda/runtime/floats.cuh"

constexpr unsigned THREADS = 128, WARPS = THREADS / WARP, BLOCK_COLUMNS = THREADS / LS_DELTA_CHAINS;
constexpr unsigned MOST_ROUNDS = LS_MAX_DELTA_SIZE / LS_DELTA_ROUND;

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

// A warp takes a head of a row.
static __global__ void __launch_bounds__(THREADS) convolve_kernel(const __grid_constant__ DeltaJob job) {
    const ls_delta_op &d = job.op.delta;
    const unsigned r = blockIdx.x, head = blockIdx.y * WARPS + warp_id(), channels = job.op.src.width;
    const unsigned first = head * d.heads.size + lane_id() * PER_LANE, end = min(channels, (head + 1) * d.heads.size);
    const auto load = [=](const float *row) {
        return row && first < end ? load_eight(row + first, 0, PER_LANE) : Eight{};
    };
    const auto store = [=](void *row, const Eight &x) {
        if (first < end) store_eight({row, channels, 0, LS_F32}, 0, first, end, x);
    };
    Eight taps[LS_TAPS], x[LS_TAPS], y;
    LS_UNROLL
    for (unsigned t = 0; t < LS_TAPS; t++) taps[t] = load(d.taps + t * channels);
    const float *inputs[LS_TAPS];
    ls_convolution_inputs(inputs, &job.op, job.rows, r, job.state(job.rows[r].load));
    float *history = job.state(job.rows[r].save);
    await_previous_kernel();
    LS_UNROLL
    for (unsigned t = 0; t < LS_TAPS; t++) x[t] = load(inputs[t]);
    LS_UNROLL
    for (unsigned t = 1; t < LS_TAPS; t++)
        if (history) store(history + (t - 1) * channels, x[t]);
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) {
        const float own[] = {x[0].at[i], x[1].at[i], x[2].at[i], x[3].at[i]};
        const float own_taps[] = {taps[0].at[i], taps[1].at[i], taps[2].at[i], taps[3].at[i]};
        y.at[i] = ls_convolved(own, own_taps);
    }
    if (head < 2 * d.heads.key_heads) {
        const float scale = ls_l2_scale(row_sum_of_squares(y.at), head < d.heads.key_heads ? d.query_scale : 1);
        LS_UNROLL
        for (float &value : y.at) value *= scale;
    }
    store(ls_row_at(job.op.dst, r), y);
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

    __device__ __forceinline__ float dot(const Chain &other) const {
        float sum = 0;
        LS_UNROLL
        for (unsigned i = 0; i < ROUNDS; i++) {
            const float4 a = runs[i], b = other.runs[i];
            sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
        }
        LS_UNROLL
        for (unsigned step = 1; step < LS_DELTA_CHAINS; step *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, step);
        return sum;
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

template <unsigned ROUNDS> struct DeltaToken {
    Chain<ROUNDS> query, key;
    float value;
    unsigned save;
};

// The grid's x goes over the columns of all the heads, and its y is the sequence.
template <unsigned ROUNDS>
static __global__ void __launch_bounds__(THREADS) delta_kernel(const __grid_constant__ DeltaJob job) {
    constexpr unsigned SIZE = ROUNDS * LS_DELTA_ROUND;
    const ls_delta_op &d = job.op.delta;
    const unsigned column = blockIdx.x * BLOCK_COLUMNS + threadIdx.x / LS_DELTA_CHAINS, head = column / SIZE;
    const unsigned begin = job.runs[blockIdx.y],
                   end = blockIdx.y + 1 < gridDim.y ? job.runs[blockIdx.y + 1] : job.row_count;
    const unsigned query = head % d.heads.key_heads * SIZE, keys = d.heads.key_heads * SIZE;
    const auto floats = [](const ls_rows &rows, unsigned r) {
        return static_cast<float *>(rows.data) + r * rows.stride;
    };
    const auto column_in = [&](unsigned state) {
        return job.state(state) + ls_delta_history_floats(d.heads) + column * SIZE;
    };
    const auto fetch = [&](unsigned r) {
        const float *x = floats(job.op.src, r);
        return DeltaToken<ROUNDS>{Chain<ROUNDS>::load(x + query), Chain<ROUNDS>::load(x + keys + query),
                                  x[2 * keys + column], job.rows[r].save};
    };
    // An earlier pass wrote this, so it need not wait.
    Chain<ROUNDS> state = job.rows[begin].load ? Chain<ROUNDS>::load(column_in(job.rows[begin].load)) : Chain<ROUNDS>{};
    await_previous_kernel();
    DeltaToken<ROUNDS> next = fetch(begin);
    for (unsigned first = begin; first < end; first += WARP) {
        const unsigned own = min(first + lane_id(), end - 1); // the lanes work out a token's gates each
        const float decays = ls_delta_decay(floats(d.steps, own)[head], d.step_biases[head], d.rates[head]);
        const float strengths = ls_activated(LS_SIGMOID, floats(d.strengths, own)[head]);
#pragma unroll 2
        for (unsigned r = first; r < min(first + WARP, end); r++) {
            const DeltaToken<ROUNDS> token = next;
            next = fetch(min(r + 1, end - 1));
            const float decay = __shfl_sync(ALL_LANES, decays, r - first),
                        strength = __shfl_sync(ALL_LANES, strengths, r - first);
            state.update_with(token.key, ls_delta_update(token.value, state.dot(token.key), decay, strength), decay);
            const float recalled = state.dot(token.query);
            if (threadIdx.x % LS_DELTA_CHAINS == 0) floats(job.op.dst, r)[column] = recalled;
            if (token.save) state.store(column_in(token.save));
        }
    }
}

static void launch_delta(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    static constexpr void (*kernels[MOST_ROUNDS])(DeltaJob) = {delta_kernel<1>, delta_kernel<2>, delta_kernel<3>,
                                                               delta_kernel<4>};
    launch_sharing(pass, kernels[op->delta.heads.size / LS_DELTA_ROUND - 1],
                   dim3(op->dst.width / BLOCK_COLUMNS, pass->shape.runs), THREADS, 0, job_of(pass, op, rows));
}

extern "C" const ls_cuda_operation ls_cuda_op_convolve = {launch_convolve, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_delta = {launch_delta, nullptr};
