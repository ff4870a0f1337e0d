// The f16 grid on CUDA. Weights and inputs are integers held as f16, whose dots over a span never round
// (docs/numerics.md), so the float tensor cores give the CPU's bits in whatever order they add.
//
// Both operands are stored as wgmma reads them, so that plain bulk copies can feed it. An atom is 8 rows (or tokens) by
// a block of 64 columns, with the 128-byte swizzle: a row is 8 chunks of 16 bytes, and chunk c of row r is at c ^ r.
//
//   weights: a strip of 64 rows is its spans. A span is its blocks, and then an f32 scale for each row. A block has two
//            atoms for each panel of 16 rows: of its even rows, and of its odd ones.
//   inputs:  a span is atoms as [block][group of 8 tokens], and then an f32 scale for each token.
//
// So in an mma fragment, lane 4g + t has rows 2g and 2g + 1 of a panel, as it has for integer codes.
#ifndef LS_BACKEND_CUDA_MATMUL_GRID_CUH
#define LS_BACKEND_CUDA_MATMUL_GRID_CUH

#include "backend/cuda/runtime/floats.cuh"

#include <cuda_fp16.h>

constexpr unsigned GRID_BLOCKS = LS_SPAN / LS_GRID_BLOCK; // in a span
constexpr unsigned ATOM_ROWS = 8, ROW_CHUNKS = 8, ATOM_CHUNKS = ATOM_ROWS * ROW_CHUNKS, ATOM_BYTES = ATOM_CHUNKS * UNIT;
constexpr unsigned PANEL_BLOCK_BYTES = 2 * ATOM_BYTES, STRIP_BLOCK_BYTES = LS_STRIP_PANELS * PANEL_BLOCK_BYTES;
constexpr unsigned STRIP_SCALE_BYTES = LS_STRIP * sizeof(float);
constexpr unsigned STRIP_SPAN_BYTES = GRID_BLOCKS * STRIP_BLOCK_BYTES + STRIP_SCALE_BYTES;

LS_DEVICE unsigned swizzled(unsigned row, unsigned chunk) { return row * ROW_CHUNKS + (chunk ^ row); }

// A span of the strip that a panel is in.
struct WeightSpan {
    const uint8_t *start;
    unsigned blocks, own; // the panel's place in the strip

    __device__ __forceinline__ WeightSpan(const uint8_t *weights, size_t panel_bytes, size_t panel, unsigned span,
                                          unsigned blocks)
        : start(weights + (panel - panel % LS_STRIP_PANELS) * panel_bytes + span * STRIP_SPAN_BYTES), blocks(blocks),
          own(panel % LS_STRIP_PANELS) {}

    __device__ __forceinline__ WeightSpan(const ls_matrix &w, size_t panel, unsigned span)
        : WeightSpan(w.data, w.panel_bytes, panel, span, ls_matrix_span_blocks(&w, LS_LAYOUT_GRID, span)) {}

    __device__ __forceinline__ const uint8_t *block(unsigned b) const {
        return start + b * STRIP_BLOCK_BYTES + own * PANEL_BLOCK_BYTES;
    }

    __device__ __forceinline__ const float *scales() const {
        return reinterpret_cast<const float *>(start + blocks * STRIP_BLOCK_BYTES) + own * LS_PANEL;
    }

    // For a row of the panel and a column of the span.
    __device__ __forceinline__ const __half *code(unsigned row, unsigned column) const {
        const unsigned chunk = row % 2 * ATOM_CHUNKS + swizzled(row / 2, column % LS_GRID_BLOCK / PER_LANE);
        return reinterpret_cast<const __half *>(block(column / LS_GRID_BLOCK) + chunk * UNIT) + column % PER_LANE;
    }
};

// As ls_matrix_weight, in this back end's layout.
LS_DEVICE float grid_weight(const ls_matrix &w, size_t row, size_t column) {
    const WeightSpan span(w, row / LS_PANEL, unsigned(column / LS_SPAN));
    return __half2float(*span.code(row % LS_PANEL, column % LS_SPAN)) * span.scales()[row % LS_PANEL];
}

constexpr uint32_t EACH_BYTE = 0x01010101, EACH_HALF = 0x00010001, SIGNS = 0x80 * EACH_BYTE;
constexpr uint32_t HALVES_1024 = 0x6400 * EACH_HALF; // plus any integers in the low 10 bits of each

LS_DEVICE __half2 as_halves(uint32_t bits) { return reinterpret_cast<const __half2 &>(bits); }
LS_DEVICE uint32_t bits_of(__half2 halves) { return reinterpret_cast<const uint32_t &>(halves); }
LS_DEVICE __half2 times_plus(__half2 x, float factor, float term) {
    return __hfma2(x, __float2half2_rn(factor), __float2half2_rn(term));
}

// Expanded weights are their integers times this, and take the even columns of each 16 before the odd ones: expand.cuh.
constexpr float EXPANDED_UNIT = 1.0F / 65536;

// The room that a span of a group of tokens takes. A span's groups are interleaved, so only the first is ever named.
// A lone token's atom is just its first row.
template <unsigned TOKENS, unsigned BLOCKS = GRID_BLOCKS> struct alignas(TOKENS * sizeof(uint4)) AtomSpan {
    uint4 room[(BLOCKS * ROW_CHUNKS + 1) * TOKENS];

    __device__ __forceinline__ const uint4 *atom(unsigned groups, unsigned block, unsigned group) const {
        return room + (block * groups + group) * (ROW_CHUNKS * TOKENS);
    }

    __device__ __forceinline__ const float *scales(unsigned groups, unsigned group) const {
        return reinterpret_cast<const float *>(atom(groups, BLOCKS, 0)) + group * TOKENS;
    }

    // Of a token's span.
    __device__ __forceinline__ uint4 *chunk(unsigned groups, unsigned group, unsigned token, unsigned index) {
        return const_cast<uint4 *>(atom(groups, index / ROW_CHUNKS, group)) + swizzled(token, index % ROW_CHUNKS);
    }
};

// ---- Without wgmma ----

// d += a * b, for a of 16 x 16 f16 and b of 16 x 8.
LS_DEVICE void add_mma(float4 &d, uint4 a, uint2 b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Lane 4g + t's share of an atom: chunks 2t and 2t + 1 of row g. An exact dot may take its columns in any order, as
// long as both operands do.
struct AtomShare {
    uint4 chunks[2];

    AtomShare() = default;
    __device__ __forceinline__ AtomShare(const void *atom, unsigned row = mma_group()) {
        LS_UNROLL
        for (unsigned i = 0; i < 2; i++)
            chunks[i] = static_cast<const uint4 *>(atom)[swizzled(row, 2 * mma_member() + i)];
    }
};

struct PanelShare {
    AtomShare even, odd;

    __device__ __forceinline__ explicit PanelShare(const uint8_t *block) : even(block), odd(block + ATOM_BYTES) {}

    // dots += half of the block's columns times those of a group of tokens.
    __device__ __forceinline__ void multiply(float4 &dots, const AtomShare &x, unsigned half) const {
        const uint4 e = even.chunks[half], o = odd.chunks[half], b = x.chunks[half];
        add_mma(dots, {e.x, o.x, e.y, o.y}, {b.x, b.y});
        add_mma(dots, {e.z, o.z, e.w, o.w}, {b.z, b.w});
    }
};

// A span's terms, from a fragment of dots and the scales of its two rows and its two tokens.
LS_DEVICE float4 grid_terms(float4 dots, float2 rows, float2 tokens) {
    return {ls_grid_term(dots.x, tokens.x, rows.x), ls_grid_term(dots.y, tokens.y, rows.x),
            ls_grid_term(dots.z, tokens.x, rows.y), ls_grid_term(dots.w, tokens.y, rows.y)};
}

#endif
