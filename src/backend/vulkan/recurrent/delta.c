/* LS_OP_CONVOLVE and LS_OP_DELTA. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = 128, HEAD_THREADS = LS_MAX_DELTA_SIZE / LS_VK_OCTET };

static ls_vk_delta arguments_of(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_delta_op *d = &op->delta;
    return (ls_vk_delta){.batch = r->rows,
                         .runs = r->runs,
                         .states = r->states,
                         .taps = ls_vk_address(d->taps),
                         .step_biases = ls_vk_address(d->step_biases),
                         .rates = ls_vk_address(d->rates),
                         .src = ls_vk_operand(r, op->src),
                         .dst = ls_vk_operand(r, op->dst),
                         .steps = ls_vk_operand(r, d->steps),
                         .strengths = ls_vk_operand(r, d->strengths),
                         .rows = (uint32_t)rows,
                         .key_heads = d->heads.key_heads,
                         .value_heads = d->heads.value_heads,
                         .state_offset = (uint32_t)(d->state_offset * sizeof(float)),
                         .query_scale = d->query_scale};
}

static ls_vk_variant variant_of(const ls_op *op) {
    return (ls_vk_variant){.group = GROUP, .aligned = true, .type = LS_F32, .size = op->delta.heads.size};
}

static void record_convolve(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_delta arguments = arguments_of(r, op, rows);
    const size_t heads = rows * (op->src.width / op->delta.heads.size);
    LS_VK_LAUNCH(r, convolve, variant_of(op), arguments, ls_vk_cover(heads * HEAD_THREADS, GROUP));
}

static void record_delta(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_delta arguments = arguments_of(r, op, rows);
    ls_vk_require_turns(r, rows, "so large a batch");
    LS_VK_LAUNCH(r, delta, variant_of(op), arguments,
                 ((ls_vk_grid){op->dst.width * LS_DELTA_CHAINS / GROUP, r->shape.runs, 1}));
}

const ls_vk_operation ls_vk_op_convolve = {record_convolve, NULL};
const ls_vk_operation ls_vk_op_delta = {record_delta, NULL};
