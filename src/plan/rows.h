/* An operand of an operation: `width` elements for each row of a batch, in a device's memory. */
#ifndef LS_PLAN_ROWS_H
#define LS_PLAN_ROWS_H

#include "numerics/maths.h"

enum { LS_QUAD = 4 }; /* columns that lie together in the C4 order */

/* With no data, the operand is absent. */
typedef struct {
    void *data;
    size_t width;
    size_t stride; /* in elements; 0 if one row serves all. In the C4 order, the number of rows */
    ls_type type;
    ls_order order;
} ls_rows;

LS_INLINE void *ls_row_at(ls_rows rows, size_t row) {
    return (char *)rows.data + row * rows.stride * ls_type_bytes(rows.type);
}

/* Columns [first, first + width), from a row on. In the C4 order, `first` starts a quad. */
LS_INLINE ls_rows ls_rows_part(ls_rows rows, size_t row, size_t first, size_t width) {
    const size_t offset = rows.order == LS_C4 ? first * rows.stride + row * LS_QUAD : row * rows.stride + first;
    if (rows.data) rows.data = (char *)rows.data + offset * ls_type_bytes(rows.type);
    rows.width = width;
    return rows;
}

/* For a column of LS_I32 or LS_I64. */
LS_INLINE int64_t ls_get_integer(ls_rows column, size_t row) {
    const void *place = ls_row_at(column, row);
    return column.type == LS_I64 ? *(const int64_t *)place : *(const int32_t *)place;
}

LS_INLINE void ls_set_integer(ls_rows column, size_t row, int32_t value) {
    if (column.type == LS_I64)
        *(int64_t *)ls_row_at(column, row) = value;
    else
        *(int32_t *)ls_row_at(column, row) = value;
}

#endif
