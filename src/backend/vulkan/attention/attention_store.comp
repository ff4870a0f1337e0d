// Appends keys and values to the cache. The workgroups' z is the row, and their teams take the keys and then the
// values.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

void main() {
    const uint row = gl_WorkGroupID.z, item = gl_WorkGroupID.x * (GROUP / HEAD_OCTETS) + thread() / HEAD_OCTETS;
    const uint role = min(KEY + item / kv_heads(), IDLE), kv_head = item % kv_heads();
    const BatchRow place = place_of(row);
    const uint64_t chunk = chunk_at(place.sequence, place.position / CHUNK, kv_head);
    const Head h = prepare_head(role, row, kv_head);
    if (role != IDLE) store_head(role, h, chunk, place.position % CHUNK);
}
