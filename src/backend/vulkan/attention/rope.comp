// LS_OP_ROPE and LS_OP_ANGLES. A thread finds one pair's angle, and turns that pair in a few heads.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_rope p; };

uint64_t position_of(uint row) {
    if (p.batch != 0) return batch_row(p.batch, row).position;
    return p.position + (is_present(p.positions) ? uint64_t(load_integer(p.positions, row)) : uint64_t(row));
}

void main() {
    const uint item = workgroup() * GROUP + thread(), runs = ceil_div(p.heads, SIZE);
    const uint pair = item % p.pairs, first_head = item / p.pairs % runs * SIZE, row = item / p.pairs / runs;
    if (row >= p.rows) return;
    const ls_angle angle = ls_rope_angle(Long(p.steps + 8 * pair).value, position_of(row));
    const uint first = (p.first_pair + pair) << p.adjacent, apart = p.adjacent != 0 ? 1 : p.head_size / 2;

    vec2 x[SIZE];
    EACH (h, SIZE)
        EACH (i, 2) {
            const uint column = (first_head + h) * p.head_size + first + i * apart;
            if (p.batch == 0 && first_head + h < p.heads)
                x[h][i] = load_element(p.src, main_type(p.src), element_index(p.src, row, column));
        }
    EACH (h, SIZE)
        EACH (i, 2) {
            const uint column = (first_head + h) * p.head_size + first + i * apart;
            const float y =
                p.batch != 0 ? (i == 0 ? angle.cos : angle.sin) : ls_rotated(x[h][i], x[h][1 - i], angle, i == 0);
            if (first_head + h < p.heads) store_element(p.dst, main_type(p.dst), element_index(p.dst, row, column), y);
        }
}
