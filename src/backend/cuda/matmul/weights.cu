// From a trainer's plain floats to this back end's layouts, and the column sums that balance them, at memory speed.
#include "backend/cuda/matmul/weights.h"

#include "backend/cuda/matmul/grid.cuh"

constexpr unsigned THREADS = 256, WARPS = THREADS / WARP;

// A row of the parts. One past their end, as in a matrix's padding, is all zeros.
struct FloatRow {
    ls_rows row = {};
    bool as_f16;

    __device__ __forceinline__ FloatRow(const ls_float_parts &from, size_t index) : as_f16(from.as_f16) {
        unsigned part = 0;
        if (from.interleave) {
            part = unsigned(index) % unsigned(from.count);
            index = unsigned(index) / unsigned(from.count);
        } else {
            for (; part + 1 < from.count && index >= from.rows[part]; part++) index -= from.rows[part];
        }
        if (index < from.rows[part]) row = ls_rows_part(from.parts[part], index, 0, from.parts[part].width);
    }

    __device__ __forceinline__ Eight eight(unsigned first) const {
        Eight x = load_eight(row, 0, first, row.width);
        return as_f16 ? unpack_unit(pack_unit(x.at, LS_F16), LS_F16) : x;
    }
};

// A warp takes a row through its spans. The blocks go by rows.
static __global__ void __launch_bounds__(THREADS)
    grid_kernel(const ls_matrix to, const __grid_constant__ ls_float_parts from) {
    const size_t index = size_t(blockIdx.x) * WARPS + warp_id();
    const FloatRow row(from, index);
    const unsigned column = lane_id() * PER_LANE;
    for (unsigned s = 0; s < ls_matrix_spans(&to); s++) {
        Eight x = row.eight(s * LS_SPAN + column);
        if (from.factors) {
            const Eight factors = load_eight(from.factors + s * LS_SPAN + column, 0, PER_LANE);
            LS_UNROLL
            for (unsigned i = 0; i < PER_LANE; i++) x.at[i] *= factors.at[i];
        }
        const ls_quantizer q = ls_grid_quantizer(row_sum_of_squares(x.at));
        LS_UNROLL
        for (float &value : x.at) value = ls_grid_code(q, value);
        const WeightSpan span(to, index / LS_PANEL, s);
        if (column < span.blocks * LS_GRID_BLOCK)
            *reinterpret_cast<uint4 *>(const_cast<__half *>(span.code(index % LS_PANEL, column))) =
                pack_unit(x.at, LS_F16);
        if (column == 0) const_cast<float *>(span.scales())[index % LS_PANEL] = q.scale;
    }
}

// The other layouts of floats have a panel's values column by column. A block takes a panel, and a thread eight
// columns of one row.
static __global__ void __launch_bounds__(THREADS)
    columns_kernel(const ls_matrix to, ls_type type, const __grid_constant__ ls_float_parts from) {
    const unsigned r = threadIdx.x % LS_PANEL;
    const FloatRow row(from, size_t(blockIdx.x) * LS_PANEL + r);
    uint8_t *panel = const_cast<uint8_t *>(to.data) + blockIdx.x * to.panel_bytes;
    for (unsigned first = threadIdx.x / LS_PANEL * PER_LANE; first < to.blocks * LS_BLOCK;
         first += THREADS / LS_PANEL * PER_LANE) {
        const Eight x = row.eight(first);
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) set_float(panel, type, size_t(first + i) * LS_PANEL + r, x.at[i]);
    }
}

cudaError_t ls_cuda_pack_floats(cudaStream_t stream, const ls_matrix *to, const ls_float_parts *from) {
    ls_cuda_pass pass = {};
    pass.stream = stream;
    const size_t rows = ls_matrix_strips(to) * LS_STRIP;
    const ls_type type = to->layout == LS_LAYOUT_F32 ? LS_F32 : to->layout == LS_LAYOUT_F16 ? LS_F16 : LS_BF16;
    if (to->layout == LS_LAYOUT_GRID)
        launch(&pass, grid_kernel, unsigned(rows / WARPS), THREADS, 0, *to, *from);
    else
        launch(&pass, columns_kernel, unsigned(rows / LS_PANEL), THREADS, 0, *to, type, *from);
    return pass.error;
}

// A block takes WARPS rows. Each warp finds one's step, and then each thread adds up eight columns of them all.
static __global__ void __launch_bounds__(THREADS)
    sums_kernel(unsigned long long *sums, uint32_t *peaks, const __grid_constant__ ls_float_parts of) {
    __shared__ float multipliers[WARPS];
    const size_t first_row = size_t(blockIdx.x) * WARPS;
    const unsigned width = unsigned(of.parts[0].width);
    const FloatRow own(of, first_row + warp_id());
    uint32_t largest = 0;
    for (unsigned first = lane_id() * PER_LANE; first < width; first += LS_SPAN)
        largest = max(largest, largest_magnitude(own.eight(first)));
    largest = __reduce_max_sync(ALL_LANES, largest);
    if (lane_id() == 0) multipliers[warp_id()] = ls_range_quantizer(largest, LS_POW2(16)).multiplier;
    __syncthreads();

    for (unsigned first = threadIdx.x * PER_LANE; first < width; first += THREADS * PER_LANE) {
        unsigned long long totals[PER_LANE] = {};
        Eight tops = {};
        for (unsigned r = 0; r < WARPS; r++) {
            if (multipliers[r] == 0) continue;
            const Eight x = FloatRow(of, first_row + r).eight(first);
            LS_UNROLL
            for (unsigned i = 0; i < PER_LANE; i++) {
                const float share = fabsf(x.at[i]) * multipliers[r] * LS_POW2(14);
                totals[i] += uint32_t(int32_t(share));
                tops.at[i] = fmaxf(tops.at[i], share);
            }
        }
        LS_UNROLL
        for (unsigned i = 0; i < PER_LANE; i++) {
            if (first + i >= width) break;
            atomicAdd(sums + first + i, totals[i]);
            atomicMax(peaks + first + i, ls_bits(tops.at[i])); // positive floats are in the order of their bits
        }
    }
}

cudaError_t ls_cuda_sum_columns(cudaStream_t stream, uint64_t *sums, const ls_float_parts *of) {
    ls_cuda_pass pass = {};
    pass.stream = stream;
    size_t rows = 0;
    for (size_t i = 0; i < of->count; i++) rows += of->rows[i];
    const size_t width = of->parts[0].width;
    pass.error = cudaMemsetAsync(sums, 0, width * (sizeof *sums + sizeof(float)), stream);
    launch(&pass, sums_kernel, blocks_for(rows, WARPS), THREADS, 0, reinterpret_cast<unsigned long long *>(sums),
           reinterpret_cast<uint32_t *>(sums + width), *of);
    return pass.error;
}
