/* RoPE, and the angles that attention takes for it. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = 256, ROPE_HEADS = 4 };

static void record_rope(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_rope_op *rope = &op->rope;
    const ls_vk_buffer *note = &r->device->note;
    const size_t heads = op->src.width / rope->head_size;
    const ls_vk_rope arguments = {note->address,
                                  0,
                                  ls_vk_operand(r, op->src),
                                  ls_vk_operand(r, op->dst),
                                  ls_vk_operand(r, rope->positions),
                                  (uint32_t)rows,
                                  (uint32_t)heads,
                                  (uint32_t)rope->head_size,
                                  (uint32_t)rope->first_pair,
                                  (uint32_t)rope->pairs,
                                  rope->pairing == LS_ADJACENT_PAIRS,
                                  rope->position};
    ls_vk.CmdUpdateBuffer(r->commands, note->buffer, 0, rope->pairs * sizeof *rope->steps, rope->steps);
    ls_vk_order_all(r->commands);
    const ls_vk_variant v = {
        .group = GROUP, .type = op->src.type == op->dst.type ? op->src.type : LS_VK_ANY_TYPE, .size = ROPE_HEADS};
    LS_VK_LAUNCH(r, rope, v, arguments, ls_vk_cover(rows * LS_CEIL_DIV(heads, ROPE_HEADS) * rope->pairs, GROUP));
}

static void record_angles(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_rope arguments = {.steps = ls_vk_address(op->steps),
                                  .batch = r->rows,
                                  .dst = ls_vk_operand(r, op->dst),
                                  .rows = (uint32_t)rows,
                                  .heads = 1,
                                  .head_size = (uint32_t)op->dst.width,
                                  .pairs = (uint32_t)op->dst.width / 2};
    LS_VK_LAUNCH(r, rope, ((ls_vk_variant){.group = GROUP, .type = LS_F32, .size = 1}), arguments,
                 ls_vk_cover(rows * arguments.pairs, GROUP));
}

const ls_vk_operation ls_vk_op_rope = {record_rope, NULL};
const ls_vk_operation ls_vk_op_angles = {record_angles, NULL};
