// What the attention kernels share: the KV cache's layout, and its way into the f16 tensor cores.
//
// Codes are integers held as f16, and neither product's sums ever round (numerics/attention.h). Keys and values are
// stored as wgmma reads them, so that plain bulk copies can feed it. The cache is never cleared, and 0 times NaN is
// NaN, so a kernel must keep the values of keys that were never stored out of its products.
#ifndef LS_BACKEND_CUDA_ATTENTION_CORE_CUH
#define LS_BACKEND_CUDA_ATTENTION_CORE_CUH

#include "backend/cuda/matmul/wgmma.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

#include <type_traits>

constexpr unsigned MMA_ROWS = 16, MMA_DEPTH = 16, KEY_STEPS = LS_CHUNK / MMA_DEPTH;
constexpr unsigned PANEL_CHANNELS = 64, PANEL_STEPS = PANEL_CHANNELS / MMA_DEPTH;

// 64 channels of 64 keys, values or queries. A row is 8 units of 16 bytes, with the 128-byte swizzle.
struct Panel {
    uint4 units[LS_CHUNK * ROW_CHUNKS];

    __device__ __forceinline__ static unsigned index(unsigned row, unsigned unit) {
        return row * ROW_CHUNKS + (unit ^ row % ATOM_ROWS);
    }
    __device__ __forceinline__ const uint4 *at(unsigned row, unsigned unit) const { return units + index(row, unit); }
};

// The unit of a row that has this channel, in adjacent panels.
LS_DEVICE uint4 *unit_of(Panel *panels, unsigned row, unsigned channel) {
    return panels[channel / PANEL_CHANNELS].units + Panel::index(row, channel % PANEL_CHANNELS / PER_LANE);
}

// A float for each key. Of every 16, the four that lane 4g + t meets in an mma's columns are together.
struct KeyScales {
    float4 fours[KEY_STEPS][4];

    __device__ __forceinline__ float &operator[](unsigned key) {
        return (&fours[key / MMA_DEPTH][key % 8 / 2].x)[key / 8 % 2 * 2 + key % 2];
    }
};

// One KV head for LS_CHUNK tokens. D is the head size, padded with zeros.
template <unsigned D> struct Chunk {
    Panel values[D / PANEL_CHANNELS], keys[D / PANEL_CHANNELS];
    KeyScales key_scales, value_scales;
};

template <unsigned D> struct Query {
    uint4 codes[D / PER_LANE];
    float scale;
};

// Four 8 by 8 matrices. Lane 8m + r gives the place of row r of matrix m, and lane 4g + t receives elements 2t and
// 2t + 1 of each one's row g, or of its column g.
template <bool TRANSPOSED = false> LS_DEVICE uint4 load_matrices(const void *row) {
    uint4 m;
#define LOAD_MATRICES(order)                                                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];"                              \
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)                                                          \
                 : "r"(shared_address(row))                                                                            \
                 : "memory")
    if constexpr (TRANSPOSED)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
#undef LOAD_MATRICES
    return m;
}

// Which row and unit of a 16 by 16 square a lane gives to that, for the matrices in the order of an mma's first operand
// (DOWN first) or of two second operands (ACROSS first).
struct SquareLane {
    unsigned row, unit;

    LS_DEVICE SquareLane down() { return {lane_id() % 16, lane_id() / 16}; }
    LS_DEVICE SquareLane across() { return {lane_id() / 16 * 8 + lane_id() % 8, lane_id() / 8 % 2}; }
};

// A weight's code is held in steps of f16's least subnormal, since a plain conversion then rounds as ls_weight_code
// does. Sums of weighted values come out as much too small.
constexpr float WEIGHT_STEP = 0x1p-24F;

LS_DEVICE float weight_multiplier(float unit) { return ls_power_inverse(unit) * WEIGHT_STEP; }

LS_DEVICE float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// The keys that a query sees, counted from a chunk's first. They may reach beyond it on either side.
struct KeyRange {
    int begin, end;

    __device__ __forceinline__ KeyRange(unsigned position, unsigned window, unsigned chunk)
        : begin(int(ls_oldest_key(position, window) - chunk * LS_CHUNK)), end(int(position + 1 - chunk * LS_CHUNK)) {}
    __device__ __forceinline__ KeyRange(int begin = 0, int end = LS_CHUNK) : begin(begin), end(end) {}
    __device__ __forceinline__ KeyRange shifted(int keys) const { return {begin - keys, end - keys}; }
    __device__ __forceinline__ KeyRange after(unsigned chunks) const { return shifted(int(chunks * LS_CHUNK)); }
    __device__ __forceinline__ bool has(int key) const { return begin <= key && key < end; }
    __device__ __forceinline__ bool any() const { return end > 0 && begin < LS_CHUNK; }
    __device__ __forceinline__ int nearest(int key) const { return min(max(key, begin), end - 1); }
};

// ---- Where a row's chunks are, and the sizes that the kernels are compiled for ----

template <unsigned D> struct Job {
    ls_op op;
    const ls_batch_row *rows; // these two are null outside a plan
    uint8_t *const *pages;
    size_t max_pages;

    __device__ ls_batch_row row(unsigned r) const { return ls_attention_row(&op.attention, rows, r); }
    __device__ unsigned first_chunk(unsigned position) const {
        return ls_oldest_key(position, op.attention.window) / LS_CHUNK;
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

template <unsigned D> static Job<D> job_of(const ls_cuda_pass *pass, const ls_op *op) {
    return {*op, pass->rows, pass->pages, pass->max_pages};
}

// Calls `use` with the padded head size as a constant.
template <typename Use> static auto with_padded_head(size_t head_size, Use use) {
    if (head_size <= 64) return use(std::integral_constant<unsigned, 64>());
    if (head_size <= 128) return use(std::integral_constant<unsigned, 128>());
    return use(std::integral_constant<unsigned, LS_SPAN>());
}

// The same for the kernels that also take wide heads.
template <typename Use> static auto with_any_head(size_t head_size, Use use) {
    return head_size > LS_SPAN ? use(std::integral_constant<unsigned, LS_MAX_HEAD>())
                               : with_padded_head(head_size, use);
}

// Attends row by row, over up to `chunks` each. If it `stores`, each row is of another sequence, and brings its own key
// and value to the cache; otherwise they are there once the previous kernel has finished.
void attend_rows(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t chunks, bool stores);
size_t attend_rows_bytes(const ls_op *op, size_t pairs); // of a row and a chunk

// Attends tile by tile, with the queries in scratch memory as [row][head].
void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows);

#endif
