#include "base/memory.h"
#include "base/options.h"
#include "kernels/call.h"
#include "numerics/maths64.h"

#define LEAST_DIVISOR 0.25F /* which keeps a step under a whole turn */

static const ls_rope_options defaults = {.size = sizeof defaults, .base = 10000};

void ls_rope_options_init_sized(ls_rope_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

/* The steps travel with each operation, so that nothing is allocated. That takes several for a very large head. */
static void rotate(ls_call *call, ls_op *op, size_t rows, double base, const float *divisors) {
    ls_rope_op *rope = &op->rope;
    const double log_base = ls_log64(base);
    uint64_t steps[LS_ROPE_PAIRS];
    for (rope->steps = steps; rope->first_pair < rope->head_size / 2; rope->first_pair += rope->pairs) {
        rope->pairs = LS_MIN(LS_ROPE_PAIRS, rope->head_size / 2 - rope->first_pair);
        for (size_t i = 0, pair = rope->first_pair; i < rope->pairs; i++, pair++)
            steps[i] =
                (uint64_t)(ls_rope_turns(log_base, pair, rope->head_size) / (divisors ? divisors[pair] : 1) * 0x1p64);
        ls_call_submit(call, op, rows);
    }
    rope->steps = NULL;
}

ls_status ls_rope(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *positions,
                  const ls_rope_options *options, ls_error *err) {
    ls_call call;
    size_t rows;
    ls_call_begin(&call, __func__, queue, true, err);
    ls_rope_options o = defaults;
    if (call.status == LS_OK) call.status = ls_options_read(&o, sizeof o, options, "ls_rope_options", err);
    ls_op op = {.kind = LS_OP_ROPE, .src = ls_call_input(&call, "x", x, LS_FLOATS, LS_ANY_SIZE, &rows)};
    const size_t width = op.src.width, head_size = o.head_size ? o.head_size : LS_MAX(width, 1);
    op.rope = (ls_rope_op){.head_size = head_size, .pairing = o.pairing, .position = o.position};
    op.rope.positions = ls_call_operand(&call, "positions", positions, LS_INTEGERS | LS_OPTIONAL, rows, 1);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, rows, width);
    ls_call_require(&call, head_size % 2 == 0 && width % head_size == 0,
                    "heads of %zu do not suit rows of %zu; use an even size that divides the row", head_size, width);
    ls_call_require(&call, (unsigned)o.pairing <= LS_ADJACENT_PAIRS,
                    "there is no pairing %d; use LS_SPLIT_HALVES or LS_ADJACENT_PAIRS", (int)o.pairing);
    for (size_t i = 0; o.divisors && call.status == LS_OK && i < head_size / 2; i++)
        ls_call_require(&call, o.divisors[i] >= LEAST_DIVISOR, "pair %zu has a divisor of %g; use %g or more", i,
                        o.divisors[i], LEAST_DIVISOR);
    if (ls_call_require(&call, o.base >= 1 && o.base <= LS_LARGEST_ROPE_BASE,
                        "a base of %g is out of range; use 1 to 1e30", o.base))
        rotate(&call, &op, rows, o.base, o.divisors);
    return ls_call_end(&call);
}
