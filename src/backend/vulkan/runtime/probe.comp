// The self-test's side on the device: a thread runs each of the contract's operations on one case.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_probe p; };

void main() {
    const uint item = workgroup() * GROUP + thread();
    const uvec4 words = FixedQuad(p.inputs + 4 * PROBE_INPUTS * item).value;
    const float a = flush(ls_from_bits(words.x)), b = flush(ls_from_bits(words.y)), c = flush(ls_from_bits(words.z));
    uint results[PROBES];
    results[PROBE_ADD] = ls_bits(ls_fadd(a, c));
    results[PROBE_MULTIPLY] = ls_bits(ls_fmul(a, b));
    results[PROBE_COMPARE] = uint(a < c) | uint(a == 0) << 1 | uint(isnan(a)) << 2;
    results[PROBE_TO_F16] = ls_bits(emulated_from_f16(narrow(vec2(ls_from_bits(words.w), 0), F16)));
    results[PROBE_FROM_F16] = ls_bits(widen(item, F16).x);
    results[PROBE_FMA] = ls_bits(fmaf(a, b, c));
    results[PROBE_UNFUSED] = ls_bits(ls_fadd(ls_fmul(c, b), a));
    results[PROBE_DIVIDE] = ls_bits(ls_fdiv(a, b));
    results[PROBE_ROOT] = ls_bits(sqrtf(ls_from_bits(ls_magnitude(a))));
    results[PROBE_FROM_INTEGER] = ls_bits(float(int(words.x)));
    results[PROBE_EXP] = ls_bits(ls_exp(ls_from_bits(ls_bits(b) | SIGN_BIT)));
    results[PROBE_SUBGROUPS] = reduce(words.x, INTEGER_SUM, 1, GROUP) + (gl_SubgroupSize - SUBGROUP);
    results[PROBE_DOT] = uint(byte_dot(words.x, words.y));
    EACH (i, PROBE_LOOP) Word(p.results + 4 * (item * PROBES + i)).value = results[i];

    // This comes last, since a driver that cuts it short would cut any later loop too.
    uint churned = 0;
    for (uint i = 0; i < (item == 0 ? p.turns : 0); i++) churned = churned * 3 + 1;
    Word(p.results + 4 * (item * PROBES + PROBE_LOOP)).value = churned;
}
