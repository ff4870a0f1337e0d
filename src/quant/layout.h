/* Compute layouts: the forms that weights take in memory, the same on every back end. A layout is a few traits, and
 * kernels are written in terms of those.
 *
 * Rows are grouped in panels of 16 so that a vector lane, or a row of a tensor-core tile, is an output row and nothing
 * is ever summed across lanes. With [x] for what only some layouts have:
 *
 *   panel = its spans of 256 columns, [an f32 scale for each row]
 *   span  = its blocks of 32 or 64 columns, [a plane of sub-scales], [f16 scales, [f16 minima]]
 *   block = a plane of codes, [a plane of their high bits], [f16 scales, [f16 minima]] or [byte scales]
 *
 * A plane is a few 64-byte vectors, each with one 32-bit word for each row. A word holds a group of four adjacent
 * values, a byte each; narrower values put further groups in the higher bits of the same bytes. A block of floats is
 * instead 32 columns, each of 16 values.
 *
 * weight = scale * sub-scale * (code - offset) + minimum * its sub-scale, where each sub-scale serves 16 or 32 columns.
 *
 * Some formats go on the grid if they are multiplied (quant/grid.h). There a weight is an integer times its span's
 * scale, and only a row's last span can be short of blocks:
 *
 *   span  = an f32 scale for each row, [a plane of sub-scales], its blocks
 *
 * For F16 and BF16 a block is 64 columns, and a word holds the int16 codes of two adjacent ones. A block format keeps
 * its planes of codes, and its integer is sub-scale * (code - offset) [+ centre]. A row's sub-scales follow each other
 * through its words. They are signed bytes; or with centres, int16 that have the centre above the sub-scale; or for
 * FP4 nibbles n, which stand for 2^n / 2, rounded down.
 */
#ifndef LS_QUANT_LAYOUT_H
#define LS_QUANT_LAYOUT_H

#include "numerics/maths.h"

enum {
    LS_PANEL = 16,          /* rows */
    LS_STRIP_PANELS = 4,    /* a matrix is padded with zero rows to whole strips */
    LS_STRIP = 64,          /* rows */
    LS_VECTOR_BYTES = 64,   /* a word for each row of a panel */
    LS_GRID_BLOCK = 64,     /* columns */
    LS_GRID_HEADER = 64,    /* bytes: a span's scales */
    LS_CENTRE_SHIFT = 6,    /* the bits of a sub-scale that has a centre above it */
    LS_GROUP = 4,           /* columns in a word */
    LS_HALVES_BYTES = 32,   /* an f16 for each row of a panel */
    LS_MAX_COLUMNS = 32768, /* of a matrix whose input goes through a norm */
    LS_MAX_SIDE = 1 << 22   /* of any: a ternary dot still fits in 32 bits */
};

/* The traits, above a byte for the bits of a code and a byte for the offset. */
enum {
    LS_ROW_SCALES = 1 << 16, /* which ternary layouts have */
    LS_BLOCK_SCALES = 1 << 17,
    LS_SPAN_SCALES = 1 << 18,
    LS_MINIMA = 1 << 19,
    LS_SUBSCALES_16 = 1 << 20,
    LS_SUBSCALES_32 = 1 << 21,
    LS_CODEBOOK = 1 << 22, /* a code is an index into ls_codebook */
    LS_FLOATING = 1 << 23,
    LS_FLOAT_BF16 = 1 << 24,
    LS_FP4_CODEBOOK = 1 << 25,
    LS_POWERS = 1 << 26, /* a block's scale is the exponent byte of an f32 */
    LS_GRID = 1 << 27,
    LS_BLOCK_GRID = 1 << 28, /* the grid, for a block format */
    LS_CENTRES = 1 << 29,
    LS_EIGHTHS = 1 << 30 /* an f16 scale counts in these, since an eighth of a small one would lose bits */
};

#define LS_CODED(bits, offset) ((bits) | (offset) << 8)

typedef enum {
    LS_LAYOUT_TERNARY = LS_CODED(2, 1) | LS_ROW_SCALES,
    LS_LAYOUT_TERNARY_SPANS = LS_CODED(2, 1) | LS_ROW_SCALES | LS_SPAN_SCALES,
    LS_LAYOUT_Q2 = LS_CODED(2, 1) | LS_BLOCK_SCALES,
    LS_LAYOUT_Q4 = LS_CODED(4, 8) | LS_BLOCK_SCALES,
    LS_LAYOUT_Q5 = LS_CODED(5, 16) | LS_BLOCK_SCALES,
    LS_LAYOUT_Q8 = LS_CODED(8, 128) | LS_BLOCK_SCALES,
    LS_LAYOUT_Q4_MINIMA = LS_CODED(4, 0) | LS_BLOCK_SCALES | LS_MINIMA,
    LS_LAYOUT_Q5_MINIMA = LS_CODED(5, 0) | LS_BLOCK_SCALES | LS_MINIMA,
    LS_LAYOUT_Q4_CODEBOOK = LS_CODED(4, 128) | LS_BLOCK_SCALES | LS_CODEBOOK,
    LS_LAYOUT_FP4 = LS_CODED(4, 12) | LS_BLOCK_SCALES | LS_CODEBOOK | LS_FP4_CODEBOOK | LS_POWERS,
    LS_LAYOUT_K2 = LS_CODED(2, 0) | LS_SPAN_SCALES | LS_SUBSCALES_16 | LS_MINIMA,
    LS_LAYOUT_K3 = LS_CODED(3, 4) | LS_SPAN_SCALES | LS_SUBSCALES_16,
    LS_LAYOUT_K4 = LS_CODED(4, 0) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_MINIMA,
    LS_LAYOUT_K5 = LS_CODED(5, 0) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_MINIMA,
    LS_LAYOUT_K6 = LS_CODED(6, 32) | LS_SPAN_SCALES | LS_SUBSCALES_16,
    LS_LAYOUT_K4_CODEBOOK = LS_CODED(4, 128) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_CODEBOOK,
    LS_LAYOUT_K_TERNARY = LS_CODED(2, 1) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_EIGHTHS,
    LS_LAYOUT_IQ1_S = LS_CODED(2, 16) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_CODEBOOK | LS_EIGHTHS,
    LS_LAYOUT_IQ1_M = LS_CODED(3, 16) | LS_SPAN_SCALES | LS_SUBSCALES_16 | LS_CODEBOOK | LS_EIGHTHS,
    LS_LAYOUT_IQ2 = LS_CODED(3, 64) | LS_SPAN_SCALES | LS_SUBSCALES_16 | LS_CODEBOOK | LS_EIGHTHS,
    LS_LAYOUT_IQ3_XXS = LS_CODED(4, 32) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_CODEBOOK | LS_EIGHTHS,
    LS_LAYOUT_IQ3_S = LS_CODED(4, 16) | LS_SPAN_SCALES | LS_SUBSCALES_32 | LS_CODEBOOK,
    LS_LAYOUT_NVFP4 = LS_CODED(4, 16) | LS_SPAN_SCALES | LS_SUBSCALES_16 | LS_CODEBOOK | LS_FP4_CODEBOOK | LS_EIGHTHS,
    LS_LAYOUT_GRID_Q4 = LS_CODED(4, 8) | LS_BLOCK_GRID,
    LS_LAYOUT_GRID_FP4 = LS_CODED(4, 12) | LS_BLOCK_GRID | LS_CODEBOOK | LS_FP4_CODEBOOK,
    LS_LAYOUT_GRID_K4 = LS_CODED(4, 8) | LS_BLOCK_GRID | LS_CENTRES,
    LS_LAYOUT_GRID_K5 = LS_CODED(5, 16) | LS_BLOCK_GRID | LS_CENTRES,
    LS_LAYOUT_GRID = 16 | LS_FLOATING | LS_GRID,
    LS_LAYOUT_F16 = 16 | LS_FLOATING,
    LS_LAYOUT_BF16 = 16 | LS_FLOATING | LS_FLOAT_BF16,
    LS_LAYOUT_F32 = 32 | LS_FLOATING
} ls_layout;

/* For code that is written once and compiled for each layout. */
/* clang-format off */
#define LS_EACH_LAYOUT(X)                                                                                              \
    X(LS_LAYOUT_TERNARY) X(LS_LAYOUT_TERNARY_SPANS) X(LS_LAYOUT_Q2) X(LS_LAYOUT_Q4) X(LS_LAYOUT_Q5) X(LS_LAYOUT_Q8)    \
    X(LS_LAYOUT_Q4_MINIMA) X(LS_LAYOUT_Q5_MINIMA) X(LS_LAYOUT_Q4_CODEBOOK) X(LS_LAYOUT_K2) X(LS_LAYOUT_K3)             \
    X(LS_LAYOUT_K4) X(LS_LAYOUT_K5) X(LS_LAYOUT_K6) X(LS_LAYOUT_K4_CODEBOOK) X(LS_LAYOUT_FP4)                          \
    X(LS_LAYOUT_K_TERNARY) X(LS_LAYOUT_IQ1_S) X(LS_LAYOUT_IQ1_M) X(LS_LAYOUT_IQ2) X(LS_LAYOUT_IQ3_XXS)                 \
    X(LS_LAYOUT_IQ3_S) X(LS_LAYOUT_NVFP4)                                                                              \
    X(LS_LAYOUT_GRID_Q4) X(LS_LAYOUT_GRID_FP4) X(LS_LAYOUT_GRID_K4) X(LS_LAYOUT_GRID_K5)                               \
    X(LS_LAYOUT_GRID) X(LS_LAYOUT_F32)
/* With those that are only ever looked up. */
#define LS_EACH_TABLE_LAYOUT(X) LS_EACH_LAYOUT(X) X(LS_LAYOUT_F16) X(LS_LAYOUT_BF16)
/* clang-format on */

LS_CONSTANT bool ls_layout_has(ls_layout l, unsigned traits) { return (l & traits) != 0; }
LS_CONSTANT bool ls_layout_is_float(ls_layout l) { return ls_layout_has(l, LS_FLOATING); }
LS_CONSTANT bool ls_layout_is_ternary(ls_layout l) { return ls_layout_has(l, LS_ROW_SCALES); }
LS_CONSTANT unsigned ls_layout_bits(ls_layout l) { return l & 0xFF; }
LS_CONSTANT int ls_layout_offset(ls_layout l) { return l >> 8 & 0xFF; }

LS_CONSTANT bool ls_layout_is_on_grid(ls_layout l) { return ls_layout_has(l, LS_GRID | LS_BLOCK_GRID); }

/* The layout in which a format's weights are multiplied. Most others' integers are too large for the grid. */
LS_CONSTANT ls_layout ls_multiplied_layout(ls_layout l) {
    switch (l) {
    case LS_LAYOUT_F16:
    case LS_LAYOUT_BF16: return LS_LAYOUT_GRID;
    case LS_LAYOUT_Q4: return LS_LAYOUT_GRID_Q4;
    case LS_LAYOUT_FP4: return LS_LAYOUT_GRID_FP4;
    case LS_LAYOUT_K4: return LS_LAYOUT_GRID_K4;
    case LS_LAYOUT_K5: return LS_LAYOUT_GRID_K5;
    default: return l;
    }
}

/* A stored centre counts in ones for codes of 4 bits, and in twos for those of 5. */
LS_CONSTANT int ls_centre_unit(ls_layout l) { return ls_layout_offset(l) / 8; }

LS_CONSTANT float ls_scale_unit(ls_layout l) { return ls_layout_has(l, LS_EIGHTHS) ? 0.125F : 1; }

LS_CONSTANT uint64_t ls_four_bytes(int a, int b, int c, int d) {
    return (uint8_t)a | (uint8_t)b << 8 | (uint8_t)c << 16 | (uint64_t)(uint8_t)d << 24;
}
LS_CONSTANT uint64_t ls_eight_bytes(int a, int b, int c, int d, int e, int f, int g, int h) {
    return ls_four_bytes(a, b, c, d) | ls_four_bytes(e, f, g, h) << 32;
}

/* Eight of a codebook's levels, as signed bytes from the lowest up. Where there are sixteen, each eight have one sign.
 * FP4's are twice its values. */
LS_CONSTANT uint64_t ls_signed_codebook(ls_layout l, unsigned half) {
    const int s = half ? -1 : 1;
    if (ls_layout_has(l, LS_FP4_CODEBOOK)) return ls_eight_bytes(0, s, 2 * s, 3 * s, 4 * s, 6 * s, 8 * s, 12 * s);
    switch (l) {
    case LS_LAYOUT_IQ1_S:
    case LS_LAYOUT_IQ1_M: return ls_eight_bytes(-7, 1, 9, 0, -9, -1, 7, 0);
    case LS_LAYOUT_IQ2: return ls_eight_bytes(8, 25, 43, 0, -8, -25, -43, 0);
    case LS_LAYOUT_IQ3_XXS: return ls_eight_bytes(2 * s, 6 * s, 10 * s, 14 * s, 18 * s, 22 * s, 26 * s, 31 * s);
    case LS_LAYOUT_IQ3_S: return ls_eight_bytes(s, 3 * s, 5 * s, 7 * s, 9 * s, 11 * s, 13 * s, 15 * s);
    default:
        return half ? ls_eight_bytes(1, 13, 25, 38, 53, 69, 89, 113)
                    : ls_eight_bytes(-127, -104, -83, -65, -49, -35, -22, -10);
    }
}

/* The same plus the offset. With 128 added first, no byte borrows. */
LS_CONSTANT uint64_t ls_codebook(ls_layout l, unsigned half) {
    return (ls_signed_codebook(l, half) ^ 0x8080808080808080ULL) -
           (uint64_t)(128 - ls_layout_offset(l)) * 0x0101010101010101ULL;
}

/* The columns that a sub-scale serves, or 0; and how many sub-scales a span has for its scale. As many again follow for
 * its minimum, if it has one. */
LS_CONSTANT unsigned ls_subscale_columns(ls_layout l) {
    return ls_layout_has(l, LS_SUBSCALES_16) ? 16 : ls_layout_has(l, LS_SUBSCALES_32) ? 32 : 0;
}
LS_CONSTANT unsigned ls_subscale_count(ls_layout l) {
    return ls_layout_has(l, LS_SUBSCALES_16) ? LS_SPAN / 16 : ls_layout_has(l, LS_SUBSCALES_32) ? LS_SPAN / 32 : 0;
}
LS_CONSTANT unsigned ls_span_subscales(ls_layout l) { return ls_subscale_count(l) << ls_layout_has(l, LS_MINIMA); }

/* The columns that share a scale in the int8 input of a matmul; 0 for the whole row. */
LS_CONSTANT unsigned ls_input_block(ls_layout l) {
    if (l == LS_LAYOUT_TERNARY) return 0;
    return ls_layout_has(l, LS_SPAN_SCALES | LS_CENTRES) ? (unsigned)LS_SPAN : (unsigned)LS_BLOCK;
}

/* Whether those scales are whole multiples of one for their span: see ls_span_quantizer. */
LS_CONSTANT bool ls_input_has_subscales(ls_layout l) {
    return ls_layout_has(l, LS_BLOCK_GRID) && !ls_layout_has(l, LS_CENTRES);
}

/* ---- Where things lie ---- */

typedef struct {
    unsigned start; /* in bytes, within its block or span */
    unsigned bits, vectors;
} ls_plane;

LS_CONSTANT ls_plane ls_plane_of(unsigned start, unsigned bits, unsigned values) {
    const ls_plane plane = {start, bits, values * bits / 32};
    return plane;
}

LS_CONSTANT unsigned ls_plane_end(ls_plane p) { return p.start + p.vectors * LS_VECTOR_BYTES; }
LS_CONSTANT unsigned ls_group_place(ls_plane p, unsigned group) {
    return p.start + group % p.vectors * LS_VECTOR_BYTES;
}
LS_CONSTANT unsigned ls_group_shift(ls_plane p, unsigned group) { return group / p.vectors * p.bits; }

/* The largest power of two that the bits hold. */
LS_CONSTANT unsigned ls_low_bits(ls_layout l) {
    const unsigned bits = ls_layout_bits(l), highest = bits & (bits - 1);
    return highest ? highest : bits;
}

LS_CONSTANT unsigned ls_block_columns(ls_layout l) {
    return ls_low_bits(l) == 2 || l == LS_LAYOUT_GRID ? 2 * LS_BLOCK : LS_BLOCK;
}
LS_CONSTANT ls_plane ls_low_plane(ls_layout l) { return ls_plane_of(0, ls_low_bits(l), ls_block_columns(l)); }

LS_CONSTANT ls_plane ls_high_plane(ls_layout l) {
    return ls_plane_of(ls_plane_end(ls_low_plane(l)), ls_layout_bits(l) - ls_low_bits(l), ls_block_columns(l));
}

/* Of the scales, and any minima, that a block or a span has: `level` is LS_BLOCK_SCALES or LS_SPAN_SCALES. */
LS_CONSTANT unsigned ls_scales_bytes(ls_layout l, unsigned level) {
    if (!ls_layout_has(l, level)) return 0;
    return ls_layout_has(l, LS_POWERS) ? (unsigned)LS_PANEL : (unsigned)LS_HALVES_BYTES << ls_layout_has(l, LS_MINIMA);
}

LS_CONSTANT unsigned ls_block_code_bytes(ls_layout l) { return ls_plane_end(ls_high_plane(l)); }
LS_CONSTANT unsigned ls_block_bytes(ls_layout l) {
    return ls_block_code_bytes(l) + ls_scales_bytes(l, LS_BLOCK_SCALES);
}
LS_CONSTANT unsigned ls_span_blocks(ls_layout l) { return LS_SPAN / ls_block_columns(l); }

/* Sub-scales are signed bytes or, where a span has 32 of them, unsigned nibbles. */
LS_CONSTANT ls_plane ls_subscale_plane(ls_layout l) {
    return ls_plane_of(ls_span_blocks(l) * ls_block_bytes(l), ls_span_subscales(l) == 32 ? 4 : 8, ls_span_subscales(l));
}

LS_CONSTANT unsigned ls_span_code_bytes(ls_layout l) { return ls_plane_end(ls_subscale_plane(l)); }

/* What comes before a span's blocks, on the grid. */
LS_CONSTANT ls_plane ls_grid_subscale_plane(ls_layout l) {
    const unsigned bits = ls_layout_has(l, LS_CENTRES) ? 16 : ls_layout_has(l, LS_FP4_CODEBOOK) ? 4 : 8;
    return ls_plane_of(LS_GRID_HEADER, bits, ls_layout_has(l, LS_BLOCK_GRID) ? LS_SPAN / LS_BLOCK : 0);
}
LS_CONSTANT unsigned ls_span_header_bytes(ls_layout l) {
    return ls_layout_is_on_grid(l) ? ls_plane_end(ls_grid_subscale_plane(l)) : 0;
}

LS_CONSTANT unsigned ls_span_bytes(ls_layout l) {
    return ls_span_header_bytes(l) + ls_span_code_bytes(l) + ls_scales_bytes(l, LS_SPAN_SCALES);
}

/* The columns that share a scale, or on the grid a block. */
LS_CONSTANT unsigned ls_unit_columns(ls_layout l) {
    return ls_layout_has(l, LS_SPAN_SCALES) ? (unsigned)LS_SPAN : ls_block_columns(l);
}
LS_CONSTANT unsigned ls_unit_bytes(ls_layout l) {
    return ls_layout_has(l, LS_SPAN_SCALES) ? ls_span_bytes(l) : ls_block_bytes(l);
}
LS_CONSTANT unsigned ls_unit_code_bytes(ls_layout l) {
    return ls_layout_has(l, LS_SPAN_SCALES) ? ls_span_code_bytes(l) : ls_block_code_bytes(l);
}

/* Rows and inputs are padded to whole blocks of their format. */
LS_CONSTANT size_t ls_padded_columns(ls_layout l, size_t columns) {
    const size_t step = ls_layout_has(l, LS_CENTRES) ? (unsigned)LS_SPAN : ls_unit_columns(l);
    return (columns + step - 1) / step * step;
}

/* ---- Matrices ---- */

/* Weights in a compute layout. `data` is in the memory of the device that computes with them. */
typedef struct {
    const uint8_t *data;
    size_t rows, columns;
    size_t blocks; /* in a row, with its padding */
    size_t panel_bytes;
    ls_layout layout;
} ls_matrix;

LS_INLINE ls_matrix ls_matrix_shape(ls_layout l, size_t rows, size_t columns) {
    const size_t units = ls_padded_columns(l, columns) / ls_unit_columns(l);
    const size_t bytes = units * ls_unit_bytes(l) + (columns + LS_SPAN - 1) / LS_SPAN * ls_span_header_bytes(l) +
                         (ls_layout_is_ternary(l) ? LS_PANEL * sizeof(float) : 0);
    const ls_matrix m = {NULL, rows, columns, units * ls_unit_columns(l) / ls_block_columns(l), bytes, l};
    return m;
}

LS_INLINE size_t ls_matrix_strips(const ls_matrix *m) { return (m->rows + LS_STRIP - 1) / LS_STRIP; }
LS_INLINE size_t ls_matrix_spans(const ls_matrix *m) { return (m->columns + LS_SPAN - 1) / LS_SPAN; }
LS_INLINE size_t ls_matrix_bytes(const ls_matrix *m) { return ls_matrix_strips(m) * LS_STRIP_PANELS * m->panel_bytes; }

/* Of matrices of one shape that lie one after another, as experts do. */
LS_INLINE size_t ls_stacked_panel(const ls_matrix *m, size_t index) {
    return index * ls_matrix_strips(m) * LS_STRIP_PANELS;
}

LS_INLINE ls_matrix ls_stacked_matrix(ls_matrix m, size_t index) {
    m.data += index * ls_matrix_bytes(&m);
    return m;
}

/* Only a row's last span can be short. */
LS_INLINE unsigned ls_matrix_span_blocks(const ls_matrix *m, ls_layout layout, size_t span) {
    const size_t left = m->blocks - span * ls_span_blocks(layout);
    return !ls_layout_has(layout, LS_SPAN_SCALES | LS_CENTRES) && left < ls_span_blocks(layout)
               ? (unsigned)left
               : ls_span_blocks(layout);
}

LS_INLINE const uint8_t *ls_matrix_span(const ls_matrix *m, ls_layout layout, size_t panel, size_t span) {
    return m->data + panel * m->panel_bytes + span * ls_span_bytes(layout);
}

LS_INLINE const float *ls_panel_row_scales(const ls_matrix *m, size_t panel) {
    return (const float *)(m->data + (panel + 1) * m->panel_bytes) - LS_PANEL;
}

#endif
