// LS_OP_COPY and LS_OP_SELECT. A thread moves SIZE bytes.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_copy p; };

void main() {
    const uint item = workgroup() * GROUP + thread(), row = item / p.width, column = item % p.width;
    if (row >= p.rows) return;
    const uint src_row = p.picks != 0 ? FixedWord(p.picks + 4 * row).value : row;
    const uint64_t from = p.src + (src_row * p.src_stride + column) * SIZE;
    const uint64_t to = p.dst + (row * p.dst_stride + column) * SIZE;
    if (SIZE == 16)
        Quad(to).value = Quad(from).value;
    else if (SIZE == 4)
        Word(to).value = Word(from).value;
    else if (SIZE == 2)
        Short(to).value = Short(from).value;
    else
        Byte(to).value = Byte(from).value;
}
