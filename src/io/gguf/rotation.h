/* PrismML's keys for matrices that are stored in a rotated basis, as in Bonsai 2. */
#ifndef LS_IO_GGUF_ROTATION_H
#define LS_IO_GGUF_ROTATION_H

#include "io/source.h"

/* For ls_name_matches: those that it follows. */
#define LS_ROTATION_KEYS                                                                                               \
    "prism.hadamard.version prism.hadamard.block_size prism.hadamard.transform prism.hadamard.axis "                   \
    "prism.hadamard.sign_mode prism.hadamard.sign_widths prism.hadamard.sign_values prism.hadamard.weight_names "      \
    "prism.hadamard.inverse_weight_names prism.hadamard.gdn_v_grouped prism.hadamard.tied_output"

/* Sets the config's hadamard_size and the source's signs, and marks the tensors that are rotated. */
ls_status ls_gguf_read_rotation(ls_source *source, const char *path, ls_error *err);

#endif
