/* Compute layouts: the few forms that weights take in memory, the same on every back end.
 *
 * Rows are grouped in panels of 16 so that a vector lane, or a row of a tensor-core tile, is an output row and nothing
 * is ever summed across lanes. A panel is its blocks in rising column order, then its trailer.
 *
 * A block of integer codes is a few 64-byte vectors, each with one 32-bit word for each row, then the rows' scales.
 * A word holds one group of four adjacent columns, a byte each; narrower codes put further groups in the higher bits of
 * the same bytes. Group g is in vector g % vectors, at shift bits * (g / vectors). Codes are unsigned:
 * weight = (code - offset) * scale. A block of floats is 32 columns, each of 16 values.
 *
 * A format with sub-scales, as the K-quants have, adds a layout whose block is a whole span. Kernels step from span to
 * span by the sizes below, and a span is 256 columns for that reason. */
#ifndef LS_FORMAT_LAYOUT_H
#define LS_FORMAT_LAYOUT_H

#include "base/maths.h"

enum {
    LS_PANEL = 16,          /* rows */
    LS_STRIP_PANELS = 4,    /* a matrix is padded with zero rows to whole strips */
    LS_STRIP = 64,          /* rows */
    LS_VECTOR_BYTES = 64,   /* a word for each row of a panel */
    LS_GROUP = 4,           /* columns in a word */
    LS_MAX_COLUMNS = 32768, /* of a matrix whose input goes through a norm */
    LS_MAX_SIDE = 1 << 22   /* of any: a ternary dot still fits in 32 bits */
};

typedef enum {
    LS_LAYOUT_TERNARY,       /* 2-bit codes; the trailer is an f32 scale for each row */
    LS_LAYOUT_TERNARY_SPANS, /* the same, and the trailer starts with an f16 scale for each span and row */
    LS_LAYOUT_Q4,            /* 4-bit codes; an f16 scale for each block */
    LS_LAYOUT_Q8,            /* 8-bit codes; likewise */
    LS_LAYOUT_F16,
    LS_LAYOUT_BF16,
    LS_LAYOUT_F32,
    LS_LAYOUTS
} ls_layout;

/* For code that is written once and compiled for each layout. */
#define LS_EACH_LAYOUT(X)                                                                                              \
    X(LS_LAYOUT_TERNARY)                                                                                               \
    X(LS_LAYOUT_TERNARY_SPANS) X(LS_LAYOUT_Q4) X(LS_LAYOUT_Q8) X(LS_LAYOUT_F16) X(LS_LAYOUT_BF16) X(LS_LAYOUT_F32)

LS_CONSTANT bool ls_layout_is_float(ls_layout l) { return l >= LS_LAYOUT_F16; }
LS_CONSTANT bool ls_layout_is_ternary(ls_layout l) { return l <= LS_LAYOUT_TERNARY_SPANS; }
LS_CONSTANT bool ls_layout_has_block_scales(ls_layout l) { return l == LS_LAYOUT_Q4 || l == LS_LAYOUT_Q8; }

LS_CONSTANT unsigned ls_layout_bits(ls_layout l) {
    return ls_layout_is_ternary(l) ? 2 : l == LS_LAYOUT_Q4 ? 4 : l == LS_LAYOUT_Q8 ? 8 : l == LS_LAYOUT_F32 ? 32 : 16;
}

/* The code that means zero. */
LS_CONSTANT int ls_layout_offset(ls_layout l) {
    return ls_layout_is_ternary(l) ? 1 : l == LS_LAYOUT_Q4 ? 8 : l == LS_LAYOUT_Q8 ? 128 : 0;
}

LS_CONSTANT unsigned ls_block_columns(ls_layout l) { return ls_layout_is_ternary(l) ? 2 * LS_BLOCK : LS_BLOCK; }
LS_CONSTANT unsigned ls_block_code_bytes(ls_layout l) { return LS_PANEL * ls_block_columns(l) * ls_layout_bits(l) / 8; }
LS_CONSTANT unsigned ls_block_vectors(ls_layout l) { return ls_block_code_bytes(l) / LS_VECTOR_BYTES; }

LS_CONSTANT unsigned ls_block_bytes(ls_layout l) {
    return ls_block_code_bytes(l) + (ls_layout_has_block_scales(l) ? LS_PANEL * 2 : 0);
}

LS_CONSTANT unsigned ls_span_blocks(ls_layout l) { return LS_SPAN / ls_block_columns(l); }
LS_CONSTANT unsigned ls_span_bytes(ls_layout l) { return ls_span_blocks(l) * ls_block_bytes(l); }

LS_CONSTANT size_t ls_trailer_bytes(ls_layout l, size_t spans) {
    return ls_layout_is_ternary(l) ? LS_PANEL * (4 + (l == LS_LAYOUT_TERNARY_SPANS ? 2 * spans : 0)) : 0;
}

/* The columns that share a scale in the int8 input of a matmul; 0 for the whole row. */
LS_CONSTANT unsigned ls_input_block(ls_layout l) {
    return l == LS_LAYOUT_TERNARY ? 0 : l == LS_LAYOUT_TERNARY_SPANS ? (unsigned)LS_SPAN : (unsigned)LS_BLOCK;
}

/* Weights in a compute layout. `data` is in the memory of the device that computes with them. */
typedef struct {
    const uint8_t *data;
    size_t rows, columns;
    size_t blocks; /* in a row, whose last block is padded with zeros */
    size_t panel_bytes;
    ls_layout layout;
} ls_matrix;

LS_INLINE ls_matrix ls_matrix_shape(ls_layout layout, size_t rows, size_t columns) {
    const size_t blocks = (columns + ls_block_columns(layout) - 1) / ls_block_columns(layout);
    const size_t trailer = ls_trailer_bytes(layout, (columns + LS_SPAN - 1) / LS_SPAN);
    const ls_matrix m = {NULL, rows, columns, blocks, blocks * ls_block_bytes(layout) + trailer, layout};
    return m;
}

LS_INLINE size_t ls_matrix_strips(const ls_matrix *m) { return (m->rows + LS_STRIP - 1) / LS_STRIP; }
LS_INLINE size_t ls_matrix_spans(const ls_matrix *m) { return (m->columns + LS_SPAN - 1) / LS_SPAN; }
LS_INLINE size_t ls_matrix_bytes(const ls_matrix *m) { return ls_matrix_strips(m) * LS_STRIP_PANELS * m->panel_bytes; }

/* Only a row's last span can be short. */
LS_INLINE unsigned ls_matrix_span_blocks(const ls_matrix *m, ls_layout layout, size_t span) {
    const size_t left = m->blocks - span * ls_span_blocks(layout);
    return left < ls_span_blocks(layout) ? (unsigned)left : ls_span_blocks(layout);
}

/* ---- One weight at a time, for embeddings and the portable kernels ---- */

LS_INLINE const uint8_t *ls_matrix_block(const ls_matrix *m, size_t row, size_t column) {
    return m->data + row / LS_PANEL * m->panel_bytes + column / ls_block_columns(m->layout) * ls_block_bytes(m->layout);
}

LS_INLINE const float *ls_panel_row_scales(const ls_matrix *m, size_t panel) {
    return (const float *)(m->data + (panel + 1) * m->panel_bytes) - LS_PANEL;
}

LS_INLINE const uint16_t *ls_panel_span_scales(const ls_matrix *m, size_t panel, size_t span) {
    const uint8_t *trailer = m->data + panel * m->panel_bytes + m->blocks * ls_block_bytes(LS_LAYOUT_TERNARY_SPANS);
    return (const uint16_t *)trailer + span * LS_PANEL;
}

/* The signed integer at a row and column of a block of codes. */
LS_INLINE int ls_block_code(const uint8_t *block, ls_layout l, unsigned row, unsigned column) {
    const unsigned group = column / LS_GROUP, vectors = ls_block_vectors(l), bits = ls_layout_bits(l);
    const unsigned byte = block[group % vectors * LS_VECTOR_BYTES + row * LS_GROUP + column % LS_GROUP];
    return (int)(byte >> bits * (group / vectors) & ((1U << bits) - 1)) - ls_layout_offset(l);
}

LS_INLINE float ls_block_scale(const uint8_t *block, ls_layout l, unsigned row) {
    return ls_f16_to_f32(((const uint16_t *)(block + ls_block_code_bytes(l)))[row]);
}

/* Element i of an aligned array in a float layout's type. */
LS_INLINE float ls_float_at(const void *values, ls_layout l, size_t i) {
    return ls_get_float(values, l == LS_LAYOUT_F32 ? LS_F32 : l == LS_LAYOUT_F16 ? LS_F16 : LS_BF16, i);
}

LS_INLINE float ls_matrix_weight(const ls_matrix *m, size_t row, size_t column) {
    const ls_layout l = m->layout;
    const uint8_t *block = ls_matrix_block(m, row, column);
    const unsigned r = row % LS_PANEL, c = column % ls_block_columns(l);
    if (ls_layout_is_float(l)) return ls_flush(ls_float_at(block, l, c * LS_PANEL + r));
    float code = (float)ls_block_code(block, l, r, c);
    if (l == LS_LAYOUT_TERNARY_SPANS)
        code *= ls_f16_to_f32(ls_panel_span_scales(m, row / LS_PANEL, column / LS_SPAN)[r]);
    return code * (ls_layout_is_ternary(l) ? ls_panel_row_scales(m, row / LS_PANEL)[r] : ls_block_scale(block, l, r));
}

#endif
