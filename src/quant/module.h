/* A quantized matrix as safetensors has it: its codes, its scales and any zero points are each a tensor of one module.
 *
 * weight = factor * scale * (code - zero point), where a scale and a zero point serve a group of rows and columns. */
#ifndef LS_QUANT_MODULE_H
#define LS_QUANT_MODULE_H

#include "base/pool.h"
#include "quant/format.h"

/* Where 32-bit words hold codes, the first is in the lowest bits. */
typedef enum {
    LS_BY_ROWS,     /* codes are [row][column], scales [row's group][column's], and zero points [rows' word][group] */
    LS_GPTQ_PACKED, /* codes are [columns' word][row], scales [group][row], and zero points [group][rows' word] */
    LS_AWQ_PACKED   /* the same, but codes are [column][rows' word], and a word has its even rows first */
} ls_module_packing;

struct ls_module {
    ls_disk_place codes, scales, zeros; /* without the last, a zero point is the middle code */
    const ls_format *scale_format;
    ls_module_packing packing;
    size_t rows;                      /* a tensor may be only some of them */
    size_t group_rows, group_columns; /* the last group may be short */
    bool zeros_less_one, signed_codes;
    float factor;
    uint32_t *order; /* see ls_column_order. Groups then go by the columns in this order */
};

/* FP8 becomes floats, and by default those become Q8_0. Integers of 4 bits go as Q4_0 does, or with zero points as Q4_1
 * does, but on the grid. Those of 8 bits go as Q8_0 does. */
extern const ls_format ls_format_fp8, ls_format_int4, ls_format_int4_zeros, ls_format_int8, ls_format_nvfp4_apart;

/* ---- In a slice, each matrix is its codes by rows, and then its scales and its zero points as they are stored ---- */

typedef struct {
    size_t codes, scales, zeros;
} ls_module_bytes;

ls_module_bytes ls_module_sizes(const ls_tensor *tensor, const ls_module *module);

/* Of the last dimension of its codes, as they are stored. */
size_t ls_module_line_bytes(const ls_tensor *tensor);

/* From codes as they are stored, for a packing that is not by rows. `pool` may be NULL. */
void ls_transpose_codes(uint8_t *out, const uint8_t *stored, const ls_tensor *tensor, ls_pool *pool);

/* Whether these stored zero points suit the tensor's format. */
bool ls_zeros_agree(const uint8_t *zeros, const ls_tensor *tensor);

/* A row of a slice, for the formats to unpack. */
typedef struct {
    const ls_module *module;
    const uint8_t *codes, *scales, *zeros; /* the row's, and then the matrix's */
    size_t row, groups;                    /* within the module; and in a row */
} ls_module_row;

ls_module_row ls_find_module_row(const ls_tensor *tensor, size_t row);
float ls_group_scale(const ls_module_row *r, size_t group); /* without the factor */

#endif
