// LS_OP_MAP, LS_OP_COPY, LS_OP_ROPE and LS_OP_QUANTIZE: a thread to eight elements.
#include "backend/cuda/matmul/input.cuh"

constexpr unsigned THREADS = 256, MOST_THREADS = 1024, SMALL_BLOCKS = 4;

// Calls visit(row, item) for this thread's share of `rows` rows of `items`.
template <typename Visit> LS_DEVICE void each_item(size_t rows, size_t items, Visit visit) {
    await_previous_kernel();
    for (size_t i = size_t(blockIdx.x) * THREADS + threadIdx.x; i < rows * items; i += size_t(gridDim.x) * THREADS) {
        const size_t row = rows == 1 ? 0 : i / items;
        visit(row, i - row * items);
    }
}

static __global__ void map_kernel(const __grid_constant__ ls_op op, size_t rows) {
    const size_t width = op.src.width;
    each_item(rows, LS_CEIL_DIV(width, PER_LANE), [&](size_t row, size_t item) {
        Eight x = load_eight(op.src, row, item * PER_LANE, width);
        Eight other = op.map.other.data ? load_eight(op.map.other, row, item * PER_LANE, width) : Eight{};
        const auto apply = [&](ls_map_kind kind, ls_activation activation) {
            LS_UNROLL
            for (unsigned i = 0; i < PER_LANE; i++) x.at[i] = ls_mapped(kind, activation, x.at[i], other.at[i]);
        };
        // In steps, each chosen once for all eight.
        if (op.map.kind <= LS_MAP_GATE) {
            if (op.map.activation == LS_SILU) apply(LS_MAP_ACTIVATE, LS_SILU);
            if (op.map.activation == LS_RELU_SQUARED) apply(LS_MAP_ACTIVATE, LS_RELU_SQUARED);
            if (op.map.activation == LS_GELU) apply(LS_MAP_ACTIVATE, LS_GELU);
            if (op.map.activation == LS_GELU_ERF) apply(LS_MAP_ACTIVATE, LS_GELU_ERF);
            if (op.map.activation == LS_SIGMOID) apply(LS_MAP_ACTIVATE, LS_SIGMOID);
            if (op.map.activation == LS_CLAMPED_SILU) {
                apply(LS_MAP_ACTIVATE, LS_CLAMPED_SILU);
                LS_UNROLL
                for (float &up : other.at) up = ls_gated_value(LS_CLAMPED_SILU, up);
            }
        }
        if (op.map.kind != LS_MAP_ACTIVATE) apply(op.map.kind == LS_MAP_ADD ? LS_MAP_ADD : LS_MAP_MULTIPLY, LS_SILU);
        store_eight(op.dst, row, item * PER_LANE, width, x);
    });
}

// A decoding step's maps are so small that they wait for their own code to arrive. This has little, and a thread for
// each element.
static __global__ void small_map_kernel(const ls_rows dst, const ls_rows src, const ls_map_op map) {
    const unsigned column = blockIdx.y * THREADS + threadIdx.x;
    const auto own = [=](const ls_rows &rows) {
        return static_cast<float *>(rows.data) + blockIdx.x * rows.stride + column;
    };
    const float *x = own(src), *other = own(map.other.data ? map.other : src);
    float *y = own(dst);
    asm volatile("" ::"l"(x), "l"(other), "l"(y), "r"(map.kind)); // or the arguments are first read after the wait
    await_previous_kernel();
    if (column < src.width) *y = ls_mapped(map.kind, map.activation, *x, *other);
}

static void launch_map(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const size_t width = op->src.width, shares = LS_CEIL_DIV(width, THREADS);
    const bool floats = op->dst.type == LS_F32 && op->src.type == LS_F32 && op->map.other.type == LS_F32;
    if (floats && rows * shares <= SMALL_BLOCKS * pass->sm_count)
        return launch_sharing(pass, small_map_kernel, dim3(rows, shares), THREADS, 0, op->dst, op->src, op->map);
    launch(pass, map_kernel, blocks_for(rows * LS_CEIL_DIV(width, PER_LANE), THREADS), THREADS, 0, *op, rows);
}

template <typename Unit> static __global__ void copy_kernel(ls_rows dst, ls_rows src, size_t rows, size_t units) {
    each_item(rows, units, [&](size_t row, size_t i) {
        static_cast<Unit *>(ls_row_at(dst, row))[i] = static_cast<const Unit *>(ls_row_at(src, row))[i];
    });
}

// In the widest unit that divides every address and length.
static void launch_copy(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const size_t size = ls_type_bytes(op->dst.type), bytes = op->dst.width * size;
    const size_t all =
        bytes | (op->dst.stride | op->src.stride) * size | uintptr_t(op->dst.data) | uintptr_t(op->src.data);
    const size_t unit = all % 16 == 0 ? 16 : all % 4 == 0 ? 4 : all % 2 == 0 ? 2 : 1;
    const auto kernel = unit == 16  ? copy_kernel<uint4>
                        : unit == 4 ? copy_kernel<uint32_t>
                        : unit == 2 ? copy_kernel<uint16_t>
                                    : copy_kernel<uint8_t>;
    launch(pass, kernel, blocks_for(rows * (bytes / unit), THREADS), THREADS, 0, op->dst, op->src, rows, bytes / unit);
}

// ---- RoPE: a block to a row, whose heads share their angles ----

struct RopeSteps {
    uint64_t at[LS_ROPE_PAIRS];
};

// Eight pairs of a head, from `pair` on.
LS_DEVICE void rotate_eight(const ls_op &op, const ls_angle *angles, size_t row, size_t head, unsigned pair) {
    const ls_rope_op &rope = op.rope;
    const bool adjacent = rope.pairing == LS_ADJACENT_PAIRS;
    const size_t scale = adjacent ? 2 : 1, gap = adjacent ? PER_LANE : rope.head_size / 2;
    const size_t start = head * rope.head_size + scale * rope.first_pair, first = start + scale * pair;
    const size_t end = start + scale * rope.pairs, second_end = adjacent ? end : end + gap;
    Eight x = load_eight(op.src, row, first, end), y = load_eight(op.src, row, first + gap, second_end);
    const auto rotate = [&](float &a, float &b, unsigned i) {
        const float old = a;
        a = ls_rotate_first(old, b, angles[pair + i]);
        b = ls_rotate_second(old, b, angles[pair + i]);
    };
    if (adjacent) {
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE / 2; i++) {
            rotate(x.at[2 * i], x.at[2 * i + 1], i);
            rotate(y.at[2 * i], y.at[2 * i + 1], i + PER_LANE / 2);
        }
    } else {
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) rotate(x.at[i], y.at[i], i);
    }
    store_eight(op.dst, row, first, end, x);
    store_eight(op.dst, row, first + gap, second_end, y);
}

static __global__ void rope_kernel(const __grid_constant__ ls_op op, const __grid_constant__ RopeSteps steps,
                                   size_t rows, size_t items) {
    __shared__ ls_angle angles[LS_ROPE_PAIRS];
    const unsigned eights = LS_CEIL_DIV(op.rope.pairs, PER_LANE);
    await_previous_kernel();
    for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
        for (unsigned i = threadIdx.x; i < eights * PER_LANE; i += blockDim.x)
            angles[i] = ls_rope_angle(steps.at[i], ls_rope_position(&op.rope, row));
        __syncthreads();
        for (size_t i = threadIdx.x; i < items; i += blockDim.x)
            rotate_eight(op, angles, row, i / eights, i % eights * PER_LANE);
        __syncthreads();
    }
}

static unsigned threads_for(size_t items, size_t most) { return LS_MIN(LS_ROUND_UP(items, WARP), most); }

static void launch_rope(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    RopeSteps steps = {};
    memcpy(steps.at, op->rope.steps, op->rope.pairs * sizeof *steps.at);
    const size_t items = op->src.width / op->rope.head_size * LS_CEIL_DIV(op->rope.pairs, PER_LANE);
    launch(pass, rope_kernel, blocks_for(rows, 1), threads_for(items, THREADS / 2), 0, *op, steps, rows, items);
}

// ---- Quantizers: a block to a row, and for block scales to a share of one ----

static __global__ void __launch_bounds__(MOST_THREADS) quantize_kernel(const __grid_constant__ ls_op op, size_t rows) {
    const unsigned block = ls_input_block(op.quantize.layout);
    const size_t width = op.src.width, padded = LS_ROUND_UP(width, LS_SPAN);
    const size_t start = (size_t(blockIdx.y) * blockDim.x + threadIdx.x) * PER_LANE,
                 step = size_t(gridDim.y) * blockDim.x * PER_LANE;
    await_previous_kernel();
    for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
        float *scales = static_cast<float *>(ls_row_at(op.quantize.scales, row));
        ls_quantizer q = {};
        if (block == 0) {
            uint32_t size = 0;
            for (size_t first = start; first < width; first += step)
                size = max(size, largest_magnitude(load_eight(op.src, row, first, width)));
            q = ls_token_quantizer(block_max(size));
            if (threadIdx.x == 0) *scales = q.scale;
            __syncthreads();
        }
        for (size_t first = start; first < padded; first += step) {
            Eight x = load_eight(op.src, row, first, width);
            q = lane_quantizer(x, block, q);
            if (op.dst.type != LS_I8) {
                LS_UNROLL
                for (float &value : x.at) value = ls_remainder(value, int8_t(ls_quantize(q, value)), q.scale);
                if (first < width) store_eight(op.dst, row, first, width, x);
                continue;
            }
            save_codes(static_cast<int8_t *>(ls_row_at(op.dst, row)) + first, int64_t(width - first),
                       quantize_eight(x, q));
            if (block && first < width && (first & (block - 1)) == 0)
                scales[block == LS_BLOCK ? first / LS_BLOCK : first / LS_SPAN] = q.scale;
        }
    }
}

static void launch_quantize(ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    const size_t items = LS_CEIL_DIV(op->src.width, PER_LANE);
    const bool by_row = ls_input_block(op->quantize.layout) == 0;
    const unsigned threads = by_row ? threads_for(LS_CEIL_DIV(items, 2), MOST_THREADS) : threads_for(items, THREADS);
    const size_t shares = by_row ? 1 : LS_MIN(LS_CEIL_DIV(items, 2 * threads), size_t(MOST_GRID_ROWS));
    launch(pass, quantize_kernel, dim3(blocks_for(rows, 1), shares), threads, 0, *op, rows);
}

extern "C" const ls_cuda_operation ls_cuda_op_map = {launch_map, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_copy = {launch_copy, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_rope = {launch_rope, nullptr};
extern "C" const ls_cuda_operation ls_cuda_op_quantize = {launch_quantize, nullptr};
