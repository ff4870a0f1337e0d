// LS_OP_EMBED. A thread takes four adjacent columns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/matmul/weights.glsl"

layout(push_constant) uniform Arguments { ls_vk_embed p; };

float term_of(Piece w, uint id, uint piece, uint unit, uint term) {
    return ls_fmul(unit_scale(w, id, piece, unit, term), float(unit_subscale(w, piece, unit, term)));
}

vec4 look_up(uint id, uint column) {
    vec4 y;
    if (IS_FLOAT) {
        EACH (i, 4) y[i] = widen_floats(fetch_floats(p.table, id - id % 4, column + i), i)[id % 4];
        if (ON_GRID)
            EACH (i, 4) y[i] = ls_fmul(y[i], grid_scale(p.table, id, column / SPAN));
        return y;
    }
    const uint piece = column % SPAN / PIECE, unit = column % PIECE / UNIT;
    const Piece w = fetch_piece(p.table, id, column / SPAN, piece);
    const int four = int(levels(w, column % PIECE / 4));
    EACH (i, 4) {
        y[i] = float(bitfieldExtract(four, int(8 * i), 8));
        if (!ONE_DOT) y[i] = ls_fmul(y[i], term_of(w, id, piece, unit, OF_SCALE));
        if (HAS_MINIMA) y[i] = ls_fadd(y[i], term_of(w, id, piece, unit, OF_MINIMUM));
        if (HAS_ROW_SCALES) y[i] = ls_fmul(y[i], row_scale(p.table, id));
    }
    return y;
}

void main() {
    const uint quads = ceil_div(p.width, 4), item = workgroup() * GROUP + thread();
    const uint row = item / quads, column = item % quads * 4;
    if (row >= p.rows) return;
    const uint64_t id = uint64_t(load_integer(p.ids, row));
    vec4 y = vec4(0);
    if (id < p.table.rows) {
        y = look_up(uint(id), column);
        EACH (i, 4) y[i] = ls_fmul(y[i], flush(p.scale));
    }
    EACH (i, 4)
        if (column + i < p.width) store_element(p.dst, own_type(p.dst), element_index(p.dst, row, column + i), y[i]);
}
