/* LS_OP_ROUTE and LS_OP_MIX, and the places that a matmul gives to the rows that were routed. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = LS_MAX_EXPERTS };

static void record_route(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_experts arguments = {.routes = ls_vk_address(op->dst.data),
                                     .src = ls_vk_operand(r, op->src),
                                     .rows = (uint32_t)rows / op->slots,
                                     .slots = op->slots,
                                     .width = (uint32_t)op->src.width};
    LS_VK_LAUNCH(r, experts, ((ls_vk_variant){.group = GROUP, .step = LS_VK_CHOOSE}), arguments,
                 ls_vk_line(arguments.rows));
}

void ls_vk_group_by_expert(ls_vk_recorder *r, const ls_experts *experts, size_t rows, uint64_t places) {
    const ls_vk_experts arguments = {.routes = ls_vk_address(experts->routes),
                                     .places = places,
                                     .rows = (uint32_t)rows,
                                     .width = (uint32_t)ls_most_places(experts, rows, LS_VK_TILE_TOKENS)};
    LS_VK_LAUNCH(r, experts, ((ls_vk_variant){.group = GROUP, .step = LS_VK_GROUP_ROWS}), arguments, ls_vk_line(1));
}

static void record_mix(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_experts arguments = {.routes = ls_vk_address(op->mix.routes),
                                     .src = ls_vk_operand(r, op->src),
                                     .dst = ls_vk_operand(r, op->dst),
                                     .rows = (uint32_t)rows,
                                     .slots = op->mix.slots,
                                     .width = (uint32_t)op->dst.width};
    LS_VK_LAUNCH(r, experts, ((ls_vk_variant){.group = GROUP, .step = LS_VK_MIX}), arguments,
                 ls_vk_cover(rows * op->dst.width, GROUP));
}

const ls_vk_operation ls_vk_op_route = {record_route, NULL};
const ls_vk_operation ls_vk_op_mix = {record_mix, NULL};
