#include "engine/sampling.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

static const ls_sampling defaults = {.size = sizeof defaults, .top_p = 1};

void ls_sampling_init_sized(ls_sampling *sampling, size_t size) {
    ls_options_init(sampling, size, &defaults, sizeof defaults);
}

ls_status ls_sampling_draw(ls_draw *draw, const ls_sampling *sampling, size_t position, ls_error *err) {
    ls_sampling s = defaults;
    LS_TRY(ls_options_read(&s, sizeof s, sampling, "ls_sampling", err));
    if (!(s.temperature >= 0 && s.temperature < INFINITY))
        return ls_fail(err, LS_ERR_ARGUMENT, "a temperature of %g is out of range; use 0 or more", s.temperature);
    if (!(s.top_p >= 0 && s.top_p <= 1 && s.min_p >= 0 && s.min_p <= 1))
        return ls_fail(err, LS_ERR_ARGUMENT, "top-p %g or min-p %g is out of range; use 0 to 1", s.top_p, s.min_p);
    *draw = (ls_draw){
        .random = ls_random(ls_random(s.seed, s.choice), position),
        .top_p = s.top_p < 1 ? LS_MAX(1, (uint64_t)(s.top_p * 0x1p64F)) : 0,
        .top_k = s.top_k,
        .least_weight = LS_MAX(1, (uint32_t)(s.min_p * LS_WEIGHT_ONE)),
        .temperature = s.temperature,
    };
    return LS_OK;
}
