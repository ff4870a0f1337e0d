// What every shader starts with: constants, where a thread stands, memory by address, byte dots and the scalar maths.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int32 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#ifdef HALF_MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif

#include "backend/vulkan/runtime/interface.h"

#define DECLARE_CONSTANT(id, field, NAME) layout(constant_id = id) const uint NAME = 64;
LS_VK_EACH_CONSTANT(DECLARE_CONSTANT)
layout(local_size_x_id = LS_VK_GROUP_ID) in;

// DenormFlushToZero, SignedZeroInfNanPreserve and RoundingModeRTE for f32. The host strikes out those that a device
// lacks.
spirv_execution_mode(capabilities = [4465], 4460, 32);
spirv_execution_mode(capabilities = [4466], 4461, 32);
spirv_execution_mode(capabilities = [4467], 4462, 32);

#define EACH(i, count) [[unroll]] for (uint i = 0; i < (count); i++)
// Unlike ?:, this evaluates both sides and never branches.
#define pick(condition, yes, no) mix(no, yes, condition)

bool may_have(uint extra) { return (EXTRAS & extra) != 0; }

uint ceil_div(uint a, uint b) { return (a + b - 1) / b; }

// Threads are numbered subgroup by subgroup, which the local index does not promise.
uint thread() { return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID; }

// A long row of workgroups is folded, so the last few may have nothing to do.
uint workgroup() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

#define POINTER(Name, type, bytes, qualifiers)                                                                         \
    layout(buffer_reference, std430, buffer_reference_align = bytes) qualifiers buffer Name { type value; }
POINTER(Byte, uint8_t, 1, );
POINTER(Short, uint16_t, 2, );
POINTER(Word, uint, 4, );
POINTER(Float, float, 4, );
POINTER(Long, uint64_t, 8, );
POINTER(Pair, uvec2, 8, );
POINTER(Quad, uvec4, 16, );
// For memory that the shader never writes.
POINTER(FixedWord, uint, 4, restrict readonly);
POINTER(FixedPair, uvec2, 8, restrict readonly);
POINTER(FixedQuad, uvec4, 16, restrict readonly);

const uint BATCH_ROW_BYTES = 16;

struct BatchRow {
    uint sequence, position;
};

BatchRow batch_row(uint64_t batch, uint row) {
    const uint64_t at = batch + row * BATCH_ROW_BYTES;
    return BatchRow(FixedWord(at + 4).value, FixedWord(at + 8).value);
}

// The numbers of the states that a row loads and saves.
uvec2 row_states(uint64_t batch, uint row) {
    const uint both = FixedWord(batch + (row * BATCH_ROW_BYTES + 12)).value;
    return uvec2(both & 0xFFFF, both >> 16);
}

// Of an array of ls_route, and of one of ls_place.
uint routed_expert(uint64_t routes, uint row) { return uint(uintBitsToFloat(FixedWord(routes + 8 * row).value)); }
uint row_at_place(uint64_t places, uint place) { return FixedWord(places + 8 * place).value; }
uint expert_at_place(uint64_t places, uint place) { return FixedWord(places + (8 * place + 4)).value; }

// Dots of packed signed bytes: one instruction in the shaders that are compiled with DOTS, and spelled out in the rest.

ivec4 unpack_bytes(uint word) {
    ivec4 x;
    EACH (i, 4) x[i] = bitfieldExtract(int(word), int(8 * i), 8);
    return x;
}

uint pack_bytes(ivec4 x) { return uint(x.x & 0xFF | (x.y & 0xFF) << 8 | (x.z & 0xFF) << 16 | x.w << 24); }

int integer_dot(ivec4 a, ivec4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }

#ifdef DOTS
// OpSDot, with the capabilities DotProduct and DotProductInput4x8BitPacked.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6019, 6018 ],
                  id = 4450) int packed_dot(uint a, uint b, spirv_literal int format);

int byte_dot(uint a, uint b) { return packed_dot(a, b, 0); }
#else
int byte_dot(uint a, uint b) { return integer_dot(unpack_bytes(a), unpack_bytes(b)); }
#endif

int byte_sum(uvec2 words) { return byte_dot(words.x, 0x01010101u) + byte_dot(words.y, 0x01010101u); }

// clang-format off
#include "backend/vulkan/common/exact.glsl"
#include "numerics/attention.h"
#include "numerics/delta.h"
#include "numerics/routing.h"
#include "numerics/sampling.h"
#include "backend/vulkan/common/rows.glsl"
// clang-format on
