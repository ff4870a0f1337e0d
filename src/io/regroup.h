/* Tensors that a file groups otherwise than a forward pass takes them. No weights are read or copied. */
#ifndef LS_IO_REGROUP_H
#define LS_IO_REGROUP_H

#include "io/source.h"

enum { LS_MAX_FUSED = 3 };

/* A module of a layer whose rows are those of its parts, one after another. */
typedef struct {
    const char *whole;
    struct {
        const char *name; /* NULL after the last */
        size_t rows;
    } parts[LS_MAX_FUSED];
    size_t stack; /* unless 0, there is such a matrix for each of this many experts */
} ls_fusion;

/* Adds the parts of that module, in each layer that has it. `quantize` still writes it whole, unless it is a folder's
 * experts, which llama.cpp may take only apart. */
ls_status ls_source_split(ls_source *source, const ls_fusion *fusion, const char *path, ls_error *err);

/* Makes "blk.N.MODULE.weight" a stack of the experts, in each layer that has it or has "blk.N.MODULE.0" and the rest.
 */
ls_status ls_source_stack_experts(ls_source *source, const char *module, const char *path, ls_error *err);

#endif
