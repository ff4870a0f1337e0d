#ifndef LS_IO_SAFETENSORS_SAFETENSORS_H
#define LS_IO_SAFETENSORS_SAFETENSORS_H

#include "io/architecture.h"

/* Opens the folder's safetensors files and adds their tensors under the names that they have there.
 * Bytes are taken for ls_format_ternary_rows, with the scale still to be found. */
ls_status ls_folder_read_tensors(ls_source *source, const char *folder, bool quantized, ls_error *err);

/* Whether a tensor of this name plays no part in the source's model. */
bool ls_folder_skips(const ls_source *source, const char *name);

#endif
