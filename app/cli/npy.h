/* NumPy's file format. */
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include "cli/output_file.h"

#define NPY_SIGNATURE "\x93NUMPY"

/* For an array of f32, whose rows are to follow. */
bool write_npy_header(output_file *out, size_t rows, size_t columns);

#endif
