// LS_OP_POOL, a thread to a column of a sequence.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_pool p; };

void main() {
    const uint item = workgroup() * GROUP + thread(), sequence = item / p.width, column = item % p.width;
    if (sequence >= p.sequences) return;
    const uint first = FixedWord(p.outputs + 4 * sequence).value;
    const uint end = sequence + 1 < p.sequences ? FixedWord(p.runs + 4 * (sequence + 1)).value : p.rows;
    float sum = 0;
    for (uint row = first; row < end; row++)
        sum = ls_fadd(sum, load_element(p.src, F32, element_index(p.src, row, column)));
    store_element(p.dst, F32, element_index(p.dst, sequence, column), ls_fdiv(sum, float(end - first)));
}
