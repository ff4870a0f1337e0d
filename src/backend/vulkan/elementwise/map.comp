// LS_OP_MAP, an octet to a thread.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_map p; };

void main() {
    const uint octets = ceil_div(p.width, OCTET), item = workgroup() * GROUP + thread();
    const uint row = item / octets, column = item % octets * OCTET;
    if (row >= p.rows) return;
    Octet x = load_octet(p.src, main_type(p.src), row, column, p.width);
    Octet other = load_octet(p.other, main_type(p.other), row, column, is_present(p.other) ? p.width : 0);
    if (p.kind <= MAP_GATE)
        EACH (i, OCTET) x[i] = ls_activated(p.activation, x[i]);
    if (p.kind == MAP_GATE)
        EACH (i, OCTET) other[i] = ls_gated_value(p.activation, other[i]);
    if (p.kind != MAP_ACTIVATE)
        EACH (i, OCTET) x[i] = p.kind == MAP_ADD ? ls_fadd(x[i], other[i]) : ls_fmul(x[i], other[i]);
    store_octet(p.dst, main_type(p.dst), row, column, p.width, x);
}
