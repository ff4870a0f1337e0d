/* The three ways to fill a source. */
#ifndef LS_IO_LOADER_H
#define LS_IO_LOADER_H

#include "io/architecture.h"

/* Each fills in a zeroed source, with its config checked and its tensors ready for look-up. */
ls_status ls_load_shape(ls_source *source, const char *path, ls_architectures known, ls_error *err);
ls_status ls_load_gguf(ls_source *source, const char *path, ls_architectures known, ls_error *err);
ls_status ls_load_folder(ls_source *source, const char *path, ls_architectures known, ls_error *err);

/* A shape has whatever its architecture cannot do without: this makes and takes a tensor with the name and the sizes of
 * `wanted`. For any other source, *out is NULL. */
ls_status ls_source_synthesize(ls_source *source, const ls_tensor *wanted, const ls_tensor **out, ls_error *err);

/* Whether a GGUF file of this architecture interleaves the tensor's heads. */
bool ls_gguf_interleaves(const ls_architecture *architecture, const char *name);

#endif
