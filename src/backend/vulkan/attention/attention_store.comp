// Appends keys and values to the cache. The workgroups' z is the row, and their teams take a key and its value by
// turns.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

void main() {
    const uint row = gl_WorkGroupID.z + (STEP == PACKED ? uint(p.extra) : 0);
    const uint item = gl_WorkGroupID.x * (GROUP / HEAD_OCTETS) + thread() / HEAD_OCTETS;
    const uint kv_head = item / 2, role = item / 2 < kv_heads() ? KEY + item % 2 : IDLE;
    const BatchRow place = place_of(row);
    const uint64_t chunk = chunk_at(place.sequence, place.position / CHUNK, kv_head);
    const Head h = prepare_head(role, row, kv_head);
    const float scale = ls_cached_value_scale(first_of(h.scale, HEAD_OCTETS, 2 * HEAD_OCTETS), h.scale);
    if (role != IDLE) store_head(role, pack_codes(h.codes), scale, chunk, place.position % CHUNK);
}
