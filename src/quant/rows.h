/* Reading a tensor row by row, in the terms of a compute layout. */
#ifndef LS_QUANT_ROWS_H
#define LS_QUANT_ROWS_H

#include "quant/format.h"

/* The memory for a row of any layout, which is a multiple of a cache line; and the row that lies in such memory. */
size_t ls_row_bytes(size_t columns);
ls_row ls_row_in(void *memory, size_t columns);

/* The format that a tensor has once `quant`, which may be NULL, is applied. */
const ls_format *ls_converted_format(const ls_tensor *tensor, const ls_format *quant);

/* What may be wrong with a row. Only weights from a file have to be finite: the public kernels take any. */
typedef enum { LS_ROW_SOUND, LS_ROW_NOT_FINITE, LS_ROW_TOO_LARGE /* for an f16 value or scale */ } ls_row_fault;

/* The failure that a fault stands for, on the way to `format`, or for NULL its usual one. LS_OK for a sound row. */
ls_status ls_refuse_row(ls_row_fault fault, const ls_tensor *tensor, const ls_format *format, ls_error *err);

/* Reads a row, counted as the model means it, and converts it to ls_converted_format. `spare` is ls_row_bytes of
 * memory. For a tensor in a file, pass a slice that holds the row. */
ls_row_fault ls_read_row(ls_row out, const ls_tensor *tensor, size_t row, const ls_format *quant, void *spare);

/* The same as f32, from any format, by way of `spare`. */
ls_row_fault ls_read_weights(float *out, const ls_tensor *tensor, size_t row, ls_row spare);

/* The weights of one of the tensor's rows, which has been read into a layout that is not a float's. */
void ls_dequantize_row(float *out, ls_row row, ls_layout layout, const ls_tensor *tensor);

ls_row_fault ls_quantize_row(ls_row out, const ls_format *format, const float *values, size_t count);

/* All the values of a tensor in a float format, row after row, as the model means them. Refuses damaged ones. */
ls_status ls_load_vector(float *out, const ls_tensor *tensor, ls_error *err);

/* Where a file with interleaved heads of this size has a row. With a size of 0, the same row. */
LS_INLINE size_t ls_interleaved_row(size_t row, size_t head) {
    if (!head) return row;
    const size_t i = row % head;
    return row - i + (i < head / 2 ? 2 * i : 2 * i - head + 1);
}

/* Where the file has a row of a tensor. */
LS_INLINE size_t ls_stored_row(const ls_tensor *t, size_t row) {
    return ls_grouped_place(t->grouped_rows, ls_interleaved_row(row, t->interleaved_head), t->rows);
}

#endif
