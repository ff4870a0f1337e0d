/* The elementwise operations, copies and pooling. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = 256, WIDEST_UNIT = 16 };

static void record_map(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_rows operands[] = {op->src, op->map.other, op->dst};
    const ls_vk_map arguments = {ls_vk_operand(r, op->src), ls_vk_operand(r, op->map.other),
                                 ls_vk_operand(r, op->dst), (uint32_t)rows,
                                 (uint32_t)op->src.width,   op->map.kind,
                                 op->map.activation};
    LS_VK_LAUNCH(r, map, ls_vk_variant_for(r, operands, LS_COUNT(operands), GROUP), arguments,
                 ls_vk_cover(rows * LS_CEIL_DIV(op->src.width, LS_VK_OCTET), GROUP));
}

static void record_hadamard(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_hadamard arguments = {ls_vk_address(op->hadamard.factors),
                                      ls_vk_address(op->hadamard.sources),
                                      ls_vk_operand(r, op->src),
                                      ls_vk_operand(r, op->dst),
                                      (uint32_t)rows,
                                      (uint32_t)op->dst.width,
                                      op->hadamard.size};
    LS_VK_LAUNCH(r, hadamard, (ls_vk_variant){.group = GROUP}, arguments,
                 ls_vk_line(rows * LS_CEIL_DIV(op->dst.width, LS_MAX_HADAMARD)));
}

static void record_copy(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const size_t size = ls_type_bytes(op->dst.type), bytes = op->dst.width * size;
    const size_t src_pitch = op->src.stride * size, dst_pitch = op->dst.stride * size;
    const uint64_t src = ls_vk_address(op->src.data), dst = ls_vk_address(op->dst.data);
    const size_t unit =
        (src | dst | bytes | src_pitch | dst_pitch) % WIDEST_UNIT ? LS_MIN(size, sizeof(uint32_t)) : WIDEST_UNIT;
    const ls_vk_copy arguments = {src,
                                  dst,
                                  op->kind == LS_OP_SELECT ? r->outputs : 0,
                                  (uint32_t)rows,
                                  (uint32_t)(bytes / unit),
                                  (uint32_t)(src_pitch / unit),
                                  (uint32_t)(dst_pitch / unit)};
    LS_VK_LAUNCH(r, copy, ((ls_vk_variant){.group = GROUP, .size = (uint32_t)unit}), arguments,
                 ls_vk_cover(rows * bytes / unit, GROUP));
}

static void record_pool(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_pool arguments = {r->outputs,
                                  r->runs,
                                  ls_vk_operand(r, op->src),
                                  ls_vk_operand(r, op->dst),
                                  (uint32_t)rows,
                                  (uint32_t)r->shape.rows,
                                  (uint32_t)op->dst.width};
    ls_vk_require_turns(r, r->shape.rows, "so large a batch");
    LS_VK_LAUNCH(r, pool, (ls_vk_variant){.group = GROUP}, arguments, ls_vk_cover(rows * op->dst.width, GROUP));
}

const ls_vk_operation ls_vk_op_pool = {record_pool, NULL};
const ls_vk_operation ls_vk_op_map = {record_map, NULL};
const ls_vk_operation ls_vk_op_hadamard = {record_hadamard, NULL};
const ls_vk_operation ls_vk_op_copy = {record_copy, NULL};
const ls_vk_operation ls_vk_op_select = {record_copy, NULL};
