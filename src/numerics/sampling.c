#include "numerics/sampling.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"

static const ls_sampling defaults = {.size = sizeof defaults, .top_p = 1};

void ls_sampling_init_sized(ls_sampling *sampling, size_t size) {
    ls_options_init(sampling, size, &defaults, sizeof defaults);
}

ls_status ls_sampling_read(ls_sampling *s, const ls_sampling *given, ls_error *err) {
    *s = defaults;
    LS_TRY(ls_options_read(s, sizeof *s, given, "ls_sampling", err));
    if (!(s->temperature >= 0 && s->temperature < INFINITY))
        return ls_fail(err, LS_ERR_ARGUMENT, "a temperature of %g is out of range; use 0 or more", s->temperature);
    if (!(s->top_p >= 0 && s->top_p <= 1 && s->min_p >= 0 && s->min_p <= 1))
        return ls_fail(err, LS_ERR_ARGUMENT, "top-p %g or min-p %g is out of range; use 0 to 1", s->top_p, s->min_p);
    return LS_OK;
}

ls_sample_args ls_sampling_args(const ls_sampling *s, uint32_t position) {
    return (ls_sample_args){
        .random = ls_sample_random(s->seed, s->choice, position),
        .top_p = s->top_p < 1 ? LS_MAX(1, (uint64_t)(s->top_p * 0x1p64F)) : 0,
        .top_k = s->top_k,
        .least_weight = LS_MAX(1, ls_probability_weight(s->min_p)),
        .temperature = s->temperature,
    };
}
