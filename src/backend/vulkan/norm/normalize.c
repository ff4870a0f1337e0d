/* Softmax and the norms. */
#include "backend/vulkan/runtime/record.h"

enum { GROUP = 256 };

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    (void)plan;
    const size_t width = op->src.width;
    return width > LS_WIDEST_WITHOUT_SCRATCH ? rows * (LS_CEIL_DIV(width, LS_SUM_CHUNK) + 1) * sizeof(ls_summary) : 0;
}

/* A thread has an octet of a short row, and four of any other. Unless `exact`, there are only three choices. */
static uint32_t row_threads(size_t width, bool exact) {
    uint32_t threads = exact ? 1 : 2;
    while (threads * (threads < LS_VK_CHUNK_TEAM ? LS_VK_OCTET : LS_SUM_CHUNK / LS_VK_CHUNK_TEAM) < width)
        threads *= exact ? 2 : 16;
    return threads;
}

static void record_normalize(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_normalize_op *n = &op->normalize;
    const size_t width = op->src.width;
    const ls_rows operands[] = {op->src, n->addend, op->dst, n->sum};
    const ls_vk_normalize arguments = {r->scratch,
                                       ls_vk_operand(r, op->src),
                                       ls_vk_operand(r, n->addend),
                                       ls_vk_operand(r, op->dst),
                                       ls_vk_operand(r, n->sum),
                                       ls_vk_operand(r, n->gamma),
                                       ls_vk_operand(r, n->bias),
                                       (uint32_t)rows,
                                       (uint32_t)width,
                                       n->scale,
                                       n->epsilon,
                                       1.0F / (float)width};
    ls_vk_variant v = ls_vk_variant_for(r, operands, LS_COUNT(operands), GROUP);
    if (!ls_vk_is_aligned(n->gamma) || !ls_vk_is_aligned(n->bias))
        v = (ls_vk_variant){.group = GROUP, .type = LS_VK_ANY_TYPE};
    const bool other_types = (n->gamma.data && n->gamma.type != v.type) || (n->bias.data && n->bias.type != v.type);
    v.extras = ls_vk_extras(r, (n->addend.data ? LS_VK_WITH_ADDEND : 0) | (n->gamma.data ? LS_VK_WITH_GAMMA : 0) |
                                   (n->bias.data ? LS_VK_WITH_BIAS : 0) | (other_types ? LS_VK_WITH_OTHER_TYPES : 0));
    v.kind = n->kind;
    if (width <= LS_WIDEST_WITHOUT_SCRATCH) {
        v.size = row_threads(width, ls_vk_specializes(r));
        v.group = LS_MAX(GROUP, v.size);
        LS_VK_LAUNCH(r, normalize, v, arguments, ls_vk_cover(rows * v.size, v.group));
        return;
    }
    const ls_vk_variant merge = {
        .group = LS_VK_LARGEST_GROUP, .kind = n->kind, .step = LS_VK_MERGE, .size = LS_VK_LARGEST_GROUP};
    const ls_vk_grid by_chunk = ls_vk_cover(rows * LS_CEIL_DIV(width, LS_SUM_CHUNK) * LS_VK_CHUNK_TEAM, GROUP);
    v.size = LS_VK_CHUNK_TEAM;
    v.step = LS_VK_SUMMARIZE;
    LS_VK_LAUNCH(r, normalize, v, arguments, by_chunk);
    LS_VK_LAUNCH(r, normalize, merge, arguments, ls_vk_line(rows));
    v.step = LS_VK_RESCALE;
    LS_VK_LAUNCH(r, normalize, v, arguments, by_chunk);
}

const ls_vk_operation ls_vk_op_normalize = {record_normalize, scratch_bytes};
