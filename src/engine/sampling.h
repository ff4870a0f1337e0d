#ifndef LS_ENGINE_SAMPLING_H
#define LS_ENGINE_SAMPLING_H

#include "base/sampling.h"

#include <lockstep/model.h>

/* Checks the caller's settings and turns them into the integers that a back end draws the token at `position` with. */
ls_status ls_sampling_draw(ls_draw *draw, const ls_sampling *sampling, size_t position, ls_error *err);

#endif
