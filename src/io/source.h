/* One description of a model's weights, whether they come from GGUF, from safetensors or from a seed. */
#ifndef LS_IO_SOURCE_H
#define LS_IO_SOURCE_H

#include "base/bytes.h"
#include "io/family.h"
#include "quant/format.h"

#define LS_SHAPE_PREFIX "shape:"

static inline bool ls_is_shape(const char *path) { return ls_str_starts_with(ls_str_of(path), LS_SHAPE_PREFIX); }

/* `path` is a GGUF file, a Hugging Face folder or "shape:NAME:TYPE". */
ls_status ls_source_open(const char *path, ls_source **out, ls_error *err);
void ls_source_close(ls_source *source);

const ls_config *ls_source_config(const ls_source *source);

/* Tensors go by their GGUF names ("blk.0.attn_q.weight") and lie wholly inside their files. Taking one that is absent
 * gives NULL. */
const ls_tensor *ls_source_take(ls_source *source, const char *name);

/* A shape has whatever its architecture cannot do without: this makes and takes a tensor with the name and the sizes of
 * `wanted`. For any other source, *out is NULL. */
ls_status ls_source_synthesize(ls_source *source, const ls_tensor *wanted, const ls_tensor **out, ls_error *err);

/* A tensor that nobody took, or NULL. Running without it would be silently wrong. */
const ls_tensor *ls_source_untaken(const ls_source *source);

static inline void ls_source_release(const ls_tensor *tensor) { (void)tensor; }

#endif
