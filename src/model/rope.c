#include "model/rope.h"

#include "base/maths64.h"

static double scaled(const ls_config *c, double turns) {
    if (c->rope_original_context == 0) return turns / c->rope_factor;
    const double in_context = c->rope_original_context * turns;
    if (in_context > c->rope_high_factor) return turns;
    if (in_context <= c->rope_low_factor) return turns / c->rope_factor;
    const double t = (in_context - c->rope_low_factor) / (c->rope_high_factor - c->rope_low_factor);
    return turns * ((1 - t) / c->rope_factor + t);
}

bool ls_rope_step(const ls_config *config, size_t pair, double divisor, uint64_t *step) {
    if (!(config->rope_base >= 1 && config->rope_base <= LS_LARGEST_ROPE_BASE)) return false;
    const double turns = scaled(config, ls_rope_turns(ls_log64(config->rope_base), pair, config->head_size)) / divisor;
    if (!(turns >= 0 && turns < 1)) return false;
    *step = (uint64_t)(turns * 0x1p64);
    return true;
}
