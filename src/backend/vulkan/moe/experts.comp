// LS_OP_ROUTE, LS_OP_MIX and the grouping of rows by expert, as STEP says. A workgroup has a thread for each expert.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"

layout(push_constant) uniform Arguments { ls_vk_experts p; };

shared uint keys[MAX_EXPERTS], counts[MAX_EXPERTS], next[MAX_EXPERTS];
shared float chosen[MAX_CHOSEN];

// A workgroup has a row. Each expert's thread counts those that come before it.
void choose() {
    const uint row = workgroup(), expert = thread();
    if (row >= p.rows) return;
    const float logit = load_element(p.src, F32, element_index(p.src, row, min(expert, p.width - 1)));
    const uint key = ls_logit_key(logit);
    keys[expert] = key;
    if (expert < MAX_CHOSEN) chosen[expert] = MINUS_INFINITY;
    barrier();
    uint rank = expert < p.width ? 0 : MAX_CHOSEN;
    for (uint other = 0; other < p.width; other++)
        rank += uint(keys[other] > key || (keys[other] == key && other < expert));
    if (rank < p.slots) chosen[rank] = logit;
    barrier();
    if (rank < p.slots)
        Pair(p.routes + 8 * (row * p.slots + rank)).value =
            uvec2(ls_bits(float(expert)), ls_bits(ls_route_weight(chosen, logit)));
}

// By one workgroup. The order of an expert's rows is left to chance, and changes no result.
void group_rows() {
    counts[thread()] = 0;
    barrier();
    for (uint row = thread(); row < p.rows; row += GROUP) atomicAdd(counts[routed_expert(p.routes, row)], 1);
    barrier();
    uint start = 0, all = 0;
    [[dont_unroll]] for (uint expert = 0; expert < MAX_EXPERTS; expert++) {
        start = pick(expert == thread(), all, start);
        all += ceil_div(counts[expert], TILE_TOKENS) * TILE_TOKENS;
    }
    next[thread()] = start;
    barrier();
    for (uint row = thread(); row < p.rows; row += GROUP) {
        const uint expert = routed_expert(p.routes, row);
        Pair(p.places + 8 * atomicAdd(next[expert], 1)).value = uvec2(row, expert);
    }
    for (uint place = start + counts[thread()]; place % TILE_TOKENS != 0; place++)
        Pair(p.places + 8 * place).value = uvec2(NO_ROW, 0);
    for (uint place = all + thread(); place < p.width; place += GROUP)
        Pair(p.places + 8 * place).value = uvec2(NO_ROW, 0);
}

// An element to a thread.
void mix_slots() {
    const uint item = workgroup() * GROUP + thread(), row = item / p.width, column = item % p.width;
    if (row >= p.rows) return;
    float sum = load_element(p.dst, F32, element_index(p.dst, row, column));
    for (uint slot = row * p.slots; slot < (row + 1) * p.slots; slot++)
        sum = fmaf(load_element(p.src, F32, element_index(p.src, slot, column)), Float(p.routes + (8 * slot + 4)).value,
                   sum);
    store_element(p.dst, F32, element_index(p.dst, row, column), sum);
}

void main() {
    if (STEP == CHOOSE) choose();
    if (STEP == GROUP_ROWS) group_rows();
    if (STEP == MIX) mix_slots();
}
