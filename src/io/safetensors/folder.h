/* The parts of the loader for Hugging Face folders. */
#ifndef LS_IO_SAFETENSORS_FOLDER_H
#define LS_IO_SAFETENSORS_FOLDER_H

#include "io/loader.h"

typedef enum {
    LS_TERNARY_NONE,
    LS_TERNARY_DIVIDE,   /* packed codes, divided by weight_scale */
    LS_TERNARY_MULTIPLY, /* packed codes, times weight_scale */
    LS_TERNARY_MASTERS   /* floats, to be rounded */
} ls_ternary_form;

/* What config.json says about how the weights are stored. */
typedef struct {
    const ls_family *family;
    ls_ternary_form ternary;
    bool some_left_float; /* not every projection is ternary */
} ls_storage;

/* Reads and checks config.json. */
ls_status ls_folder_read_config(const char *folder, ls_config *config, ls_storage *storage, ls_error *err);

/* Opens the folder's safetensors files and adds their tensors under the names that they have there.
 * Bytes are taken for ls_format_ternary_rows, with the scale still to be found. */
ls_status ls_folder_read_tensors(ls_source *source, const char *folder, ls_error *err);

/* Whether a tensor plays no part in a model's text: a table that it could work out, a part of its vision, or a layer
 * that guesses at later tokens. */
bool ls_folder_skips(const char *name);

#endif
