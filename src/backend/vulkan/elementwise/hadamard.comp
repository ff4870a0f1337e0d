// LS_OP_HADAMARD. A workgroup has MAX_HADAMARD columns of a row in shared memory, and shares out each round's
// butterflies.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_hadamard p; };

shared float values[MAX_HADAMARD];

void main() {
    const uint pieces = ceil_div(p.width, MAX_HADAMARD), row = workgroup() / pieces;
    const uint first = workgroup() % pieces * MAX_HADAMARD, count = min(MAX_HADAMARD, p.width - first);
    if (row >= p.rows) return;
    for (uint i = thread(); i < count; i += GROUP) {
        const uint column = first + i, source = p.sources != 0 ? FixedWord(p.sources + 4 * column).value : column;
        values[i] = ls_fmul(load_element(p.src, F32, element_index(p.src, row, source)),
                            flush(ls_from_bits(FixedWord(p.factors + 4 * column).value)));
    }
    for (uint apart = 1; apart < p.size; apart *= 2) {
        barrier();
        for (uint pair = thread(); pair < count / 2; pair += GROUP) {
            const uint i = pair + (pair & -apart);
            const float a = values[i], b = values[i + apart];
            values[i] = ls_fadd(a, b);
            values[i + apart] = ls_fsub(a, b);
        }
    }
    barrier();
    for (uint i = thread(); i < count; i += GROUP)
        store_element(p.dst, F32, element_index(p.dst, row, first + i), values[i]);
}
