// The self-test of f16 cooperative matrices. A workgroup (its y) makes one product, a span deep.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_probe p; };

const uint ROW_QUADS = SPAN / OCTET, PRODUCT_ROWS = PROBE_ROWS, STAGE_QUADS = PROBE_ROWS * ROW_QUADS;
#include "backend/vulkan/common/product.glsl"

void main() {
    const uint64_t rows = p.inputs + gl_WorkGroupID.y * (PROBE_ROWS + PRODUCT_COLUMNS) * ROW_QUADS * 16;
    for (uint i = thread(); i < STAGE_QUADS; i += GROUP) stage[i] = FixedQuad(rows + 16 * i).value;
    barrier();
    clear_dots();
    multiply(Staged(0, ROW_QUADS), Columns(rows + 16 * STAGE_QUADS, 0, PRODUCT_COLUMNS, SPAN / SLICE, ~0u),
             SPAN / SLICE);
    EACH_FRAGMENT (r, c) share(dots[r][c], r, c);
    barrier();
    const uint QUADS = PRODUCT_COLUMNS / 4;
    for (uint i = thread(); i < PROBE_ROWS * QUADS; i += GROUP)
        Quad(p.results + 16 * (gl_WorkGroupID.y * PROBE_ROWS * QUADS + i)).value =
            ls_bits(shared_quad(i / QUADS, i % QUADS));
}
