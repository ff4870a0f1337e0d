#include "backend/vulkan/runtime/record.h"

#include "base/error.h"

#include <assert.h>

enum { ALIGNMENT = 16, LONGEST_STRIDE = UINT32_MAX / LS_VK_FORM_STRIDE };

ls_vk_grid ls_vk_line(size_t workgroups) {
    const size_t folds = LS_CEIL_DIV(workgroups, LS_VK_GRID_SIDE);
    return (ls_vk_grid){LS_CEIL_DIV(workgroups, folds), folds, 1};
}

void ls_vk_launch(ls_vk_recorder *r, ls_vk_shader shader, ls_vk_variant variant, const void *arguments, size_t bytes,
                  ls_vk_grid grid) {
    assert(grid.x <= LS_VK_GRID_SIDE && grid.y <= LS_VK_GRID_SIDE && grid.z <= LS_VK_GRID_SIDE);
    if (r->status != LS_OK) return;
    ls_vk_device *d = r->device;
    VkPipeline pipeline;
    VkResult result = ls_vk_pipeline(&d->pipelines, shader, variant, &pipeline);
    if (result == VK_SUCCESS && !pipeline && !r->defers) {
        result = ls_vk_compile(&d->pipelines);
        if (result == VK_SUCCESS) result = ls_vk_pipeline(&d->pipelines, shader, variant, &pipeline);
    }
    r->status = ls_vk_check(d, result, "compiling a shader", r->err);
    if (r->status != LS_OK || !pipeline) return;
    if (r->needs_order) ls_vk_order_shaders(r->commands);
    r->needs_order = true;
    ls_vk.CmdBindPipeline(r->commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    ls_vk.CmdPushConstants(r->commands, d->pipelines.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, (uint32_t)bytes,
                           arguments);
    ls_vk.CmdDispatch(r->commands, (uint32_t)grid.x, (uint32_t)grid.y, (uint32_t)grid.z);
}

void ls_vk_require_turns(ls_vk_recorder *r, size_t turns, const char *what) {
    if (r->status == LS_OK && r->device->cuts_loops && turns > LS_VK_CUT_TURNS / 2)
        r->status = ls_fail(r->err, LS_ERR_UNSUPPORTED,
                            "%s (%s) cuts long loops short, and so cannot take %s; use another device",
                            r->device->gpu->properties.deviceName, r->device->gpu->driver, what);
}

ls_vk_rows ls_vk_operand(ls_vk_recorder *r, ls_rows rows) {
    if (r->status == LS_OK && rows.stride > LONGEST_STRIDE)
        r->status = ls_fail(r->err, LS_ERR_UNSUPPORTED,
                            "rows that are %zu elements apart are too long for Vulkan; use under 2^28", rows.stride);
    const uint64_t address = ls_vk_address(rows.data);
    const uint32_t form =
        rows.type | (rows.order == LS_C4 ? LS_VK_FORM_C4 : 0) | (uint32_t)rows.stride * LS_VK_FORM_STRIDE;
    return (ls_vk_rows){(uint32_t)address, (uint32_t)(address >> 32), form};
}

bool ls_vk_is_aligned(ls_rows rows) {
    return !rows.data || (rows.order == LS_ROW_MAJOR && rows.width % LS_VK_OCTET == 0 &&
                          (ls_vk_address(rows.data) | rows.stride * ls_type_bytes(rows.type)) % ALIGNMENT == 0);
}

/* Operands that are not aligned are slow anyway, so they share the pipeline that looks their types up. */
ls_vk_variant ls_vk_variant_for(const ls_vk_recorder *r, const ls_rows *operands, size_t count, uint32_t group) {
    ls_vk_variant v = {.group = group, .aligned = true, .type = LS_VK_ANY_TYPE};
    unsigned types = 0;
    for (const ls_rows *o = operands; o < operands + count; o++) {
        v.aligned &= ls_vk_is_aligned(*o);
        if (o->data) types |= 1U << o->type;
    }
    for (ls_type type = LS_F32; type <= LS_BF16 && v.aligned && ls_vk_specializes(r); type++)
        if (types == 1U << type) v.type = type;
    return v;
}
