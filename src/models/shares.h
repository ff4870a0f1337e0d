/* What a placed model has on each device, for programs and for people. */
#ifndef LS_MODELS_SHARES_H
#define LS_MODELS_SHARES_H

#include "base/error.h"
#include "plan/placement.h"

#include <lockstep/model.h>

typedef struct {
    ls_model_share all[LS_MAX_DEVICES];
    ls_device_info infos[LS_MAX_DEVICES];
    size_t count;
    char devices[LS_LIST_SIZE];
    char line[2 * LS_LIST_SIZE];
} ls_shares;

/* Start from zeros, before the weights are loaded. */
ls_status ls_shares_describe(ls_shares *shares, const ls_graph *graph, ls_error *err);

/* See ls_model_check_room. */
ls_status ls_shares_check_room(const ls_graph *graph, size_t bytes, ls_error *err);

#endif
