/* Reading a layout one weight at a time, for embeddings and the portable kernels. Rows and columns count within a
 * panel's span. */
#ifndef LS_QUANT_WEIGHT_H
#define LS_QUANT_WEIGHT_H

#include "quant/layout.h"

LS_INLINE unsigned ls_plane_value(const uint8_t *base, ls_plane p, unsigned row, unsigned index) {
    if (p.vectors == 0) return 0;
    const unsigned byte = base[ls_group_place(p, index / LS_GROUP) + row * LS_GROUP + index % LS_GROUP];
    return byte >> ls_group_shift(p, index / LS_GROUP) & ((1U << p.bits) - 1);
}

/* The signed integer that a code stands for. */
LS_INLINE int ls_code_level(ls_layout l, unsigned code) {
    if (ls_layout_has(l, LS_CODEBOOK)) code = (uint8_t)(ls_codebook(l, code / 8) >> code % 8 * 8);
    return (int)code - ls_layout_offset(l);
}

LS_INLINE int ls_span_code(const uint8_t *span, ls_layout l, unsigned row, unsigned column) {
    const uint8_t *block = span + ls_span_header_bytes(l) + (size_t)column / ls_block_columns(l) * ls_block_bytes(l);
    const unsigned c = column % ls_block_columns(l);
    const unsigned high = ls_plane_value(block, ls_high_plane(l), row, c);
    return ls_code_level(l, ls_plane_value(block, ls_low_plane(l), row, c) | high << ls_low_bits(l));
}

typedef enum { LS_OF_SCALE, LS_OF_MINIMUM } ls_term;

/* 1 if the layout has no sub-scales. */
LS_INLINE int ls_subscale(const uint8_t *span, ls_layout l, unsigned row, unsigned column, ls_term term) {
    if (!ls_subscale_count(l)) return 1;
    const unsigned index = term * ls_subscale_count(l) + column * ls_subscale_count(l) / LS_SPAN;
    return (int8_t)ls_plane_value(span, ls_subscale_plane(l), row, index);
}

LS_INLINE float ls_scale_value(ls_layout l, uint16_t stored) {
    return ls_layout_has(l, LS_POWERS) ? ls_from_bits((uint32_t)stored << 23)
                                       : ls_f16_to_f32(stored) * ls_scale_unit(l);
}

LS_INLINE float ls_span_scale(const uint8_t *span, ls_layout l, unsigned row, unsigned column, ls_term term) {
    const uint8_t *scales = span + (size_t)column / ls_unit_columns(l) * ls_unit_bytes(l) + ls_unit_code_bytes(l);
    return ls_scale_value(l, ls_layout_has(l, LS_POWERS) ? scales[row]
                                                         : ((const uint16_t *)scales)[term * LS_PANEL + row]);
}

/* Where a span on the grid has a code, counted in codes from its start. */
LS_INLINE unsigned ls_grid_place(unsigned row, unsigned column) {
    return LS_GRID_HEADER / 2 + (column / 2 * LS_PANEL + row) * 2 + column % 2;
}

/* Where a block format's has the sub-scale of block b, counted in sub-scales from its start. */
LS_INLINE unsigned ls_grid_subscale_place(ls_layout l, unsigned row, unsigned b) {
    const unsigned in_word = 32 / ls_grid_subscale_plane(l).bits;
    return (LS_GRID_HEADER / LS_GROUP + b / in_word * LS_PANEL + row) * in_word + b % in_word;
}

/* A weight on the grid, in units of its span's scale. */
LS_INLINE int ls_grid_weight(const uint8_t *span, ls_layout l, unsigned row, unsigned column) {
    if (l == LS_LAYOUT_GRID) return ((const int16_t *)span)[ls_grid_place(row, column)];
    const unsigned place = ls_grid_subscale_place(l, row, column / LS_BLOCK);
    const int level = ls_span_code(span, l, row, column);
    if (l == LS_LAYOUT_GRID_FP4) return (1 << (span[place / 2] >> place % 2 * 4 & 15) >> 1) * level;
    if (!ls_layout_has(l, LS_CENTRES)) return (int8_t)span[place] * level;
    const int both = ((const int16_t *)span)[place];
    return (both & ((1 << LS_CENTRE_SHIFT) - 1)) * level + (both >> LS_CENTRE_SHIFT) * ls_centre_unit(l);
}

/* Element i of an aligned array in a float layout's type. */
LS_INLINE float ls_float_at(const void *values, ls_layout l, size_t i) {
    return ls_get_float(values, l == LS_LAYOUT_F32 ? LS_F32 : l == LS_LAYOUT_F16 ? LS_F16 : LS_BF16, i);
}

LS_INLINE float ls_matrix_weight(const ls_matrix *m, size_t row, size_t column) {
    const ls_layout l = m->layout;
    const uint8_t *span = ls_matrix_span(m, l, row / LS_PANEL, column / LS_SPAN);
    const unsigned r = row % LS_PANEL, c = column % LS_SPAN;
    if (ls_layout_is_on_grid(l)) return (float)ls_grid_weight(span, l, r, c) * ((const float *)span)[r];
    if (ls_layout_is_float(l)) return ls_flush(ls_float_at(span, l, c * LS_PANEL + r));
    float weight = (float)ls_span_code(span, l, r, c);
    if (l != LS_LAYOUT_TERNARY)
        weight *= ls_span_scale(span, l, r, c, LS_OF_SCALE) * (float)ls_subscale(span, l, r, c, LS_OF_SCALE);
    if (ls_layout_has(l, LS_MINIMA))
        weight += ls_span_scale(span, l, r, c, LS_OF_MINIMUM) * (float)ls_subscale(span, l, r, c, LS_OF_MINIMUM);
    return ls_layout_is_ternary(l) ? weight * ls_panel_row_scales(m, row / LS_PANEL)[r] : weight;
}

#endif
