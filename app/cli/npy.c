#include "cli/npy.h"

#include <string.h>

enum { NPY_HEADER_BYTES = 128 };

/* Format 1.0: the magic, the version, a 16-bit length, and a Python dict padded to a multiple of 64 bytes. */
bool write_npy_header(output_file *out, size_t rows, size_t columns) {
    static const char prefix[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_BYTES - 10, 0};
    char dict[NPY_HEADER_BYTES - sizeof prefix];
    const size_t used = (size_t)snprintf(
        dict, sizeof dict, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu)}", rows, columns);
    memset(dict + used, ' ', sizeof dict - used);
    dict[sizeof dict - 1] = '\n';
    return output_file_write(out, prefix, sizeof prefix) && output_file_write(out, dict, sizeof dict);
}
