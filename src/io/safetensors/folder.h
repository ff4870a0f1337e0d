/* The parts of the loader for Hugging Face folders. */
#ifndef LS_IO_SAFETENSORS_FOLDER_H
#define LS_IO_SAFETENSORS_FOLDER_H

#include "io/loader.h"
#include "io/safetensors/config.h"

/* Opens the folder's safetensors files and adds their tensors under the names that they have there.
 * Bytes are taken for ls_format_ternary_rows, with the scale still to be found. */
ls_status ls_folder_read_tensors(ls_source *source, const char *folder, ls_error *err);

/* Whether a tensor plays no part in a model's text: a table that it could work out, a part of its vision, or a layer
 * that guesses at later tokens. */
bool ls_folder_skips(const char *name);

#endif
