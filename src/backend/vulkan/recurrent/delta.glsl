// What the delta net's shaders share. SIZE is that of a head.
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_delta p; };

uint all_heads() { return 2 * p.key_heads + p.value_heads; }

// The layer's part of a state, whose number is not 0.
uint64_t state_at(uint number) { return packUint2x32(FixedPair(p.states + 8 * number).value) + p.state_offset; }
uint64_t history_at(uint number, uint age) { return state_at(number) + 4 * age * all_heads() * SIZE; }
