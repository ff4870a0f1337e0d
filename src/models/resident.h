/* Weights that are given in a GPU's memory are measured and packed there, if they are plain rows of floats. */
#ifndef LS_MODELS_RESIDENT_H
#define LS_MODELS_RESIDENT_H

#include "io/safetensors/tensors.h"
#include "plan/backend.h"
#include "quant/pack.h"

/* Gives the tensors their scratch memory, from an arena that starts zeroed, if their device can do this. */
ls_status ls_resident_prepare(ls_given_tensors *given, ls_arena *memory, ls_error *err);

typedef struct {
    const ls_given_tensors *given;
    ls_target device;
    ls_float_parts floats; /* a part for each of the packing's */
} ls_resident;

/* False if a matrix has to go through the host. */
bool ls_resident_find(const ls_packing *packing, ls_resident *out);

/* Each column's sum and peak, as columns.c takes them. */
ls_status ls_resident_survey(const ls_resident *of, uint64_t *sums, float *peaks, ls_error *err);

/* Queues what ls_pack and the back end's `pack` would do. `factors` are the packing's. */
ls_status ls_resident_pack(const ls_matrix *to, const ls_resident *from, const float *factors, ls_error *err);

#endif
