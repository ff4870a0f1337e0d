// Merges the shares that attention_rows.comp left. A workgroup has one query, and a thread for each channel. The
// factors of a batch of chunks are found side by side, which leaves only two operations a chunk to go in turn.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint BATCH = 16;

shared vec4 steps[BATCH]; // a chunk's two factors, and then its mass and the factor of that
shared float tops[BATCH];

void main() {
    const uint row = gl_WorkGroupID.z, head = gl_WorkGroupID.y, position = place_of(row).position;
    const uint chunks = position / CHUNK + 1 - oldest_key(position) / CHUNK, channel = min(thread(), head_size() - 1);
    const Softmax start = start_softmax(head);
    float top = start.top, mass = start.mass, sum = 0;
    for (uint first = 0; first < chunks; first += BATCH) {
        float terms[BATCH];
        EACH (i, BATCH)
            terms[i] = Float(share_at(row, head, min(first + i, chunks - 1)) + 4 * (SHARE_HEADER + channel)).value;
        const vec4 own = from_bits(Quad(share_at(row, head, min(first + thread() % BATCH, chunks - 1))).value);
        if (thread() < BATCH) tops[thread()] = own.x;
        barrier();
        float before = top;
        EACH (i, BATCH) {
            before = pick(i == thread(), top, before);
            top = pick(tops[i] > top, tops[i], top);
        }
        // With a mass of 0 so far and of 1 in the chunk, what comes out is the factor of the chunk's mass.
        Softmax unit = Softmax(before, 0);
        const vec2 factors = merge_chunk(unit, ChunkSummary(own.x, 1, own.z));
        if (thread() < BATCH) steps[thread()] = vec4(factors, own.y, unit.mass);
        barrier();
        EACH (i, BATCH) {
            if (first + i >= chunks) continue;
            mass = merged(mass, steps[i].z, steps[i].xw);
            sum = merged(sum, terms[i], steps[i].xy);
        }
    }
    store_result(row, head, thread(), sum, divide(1, mass));
}
