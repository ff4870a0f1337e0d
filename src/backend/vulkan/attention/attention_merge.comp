// Merges the shares that attention_rows.comp left. A workgroup has one query, and a thread for each channel. The
// rescale of a batch of chunks are found side by side, which leaves only two operations a chunk to go in turn.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint BATCH = 16;

shared vec4 steps[BATCH]; // a chunk's two rescale, and then its row_sum and the scale of that
shared float maxima[BATCH];

void main() {
    const uint row = gl_WorkGroupID.z, head = gl_WorkGroupID.y, position = place_of(row).position;
    const uint chunks = position / CHUNK + 1 - oldest_key(position) / CHUNK, channel = min(thread(), head_size() - 1);
    const Softmax start = start_softmax(head);
    float row_max = start.row_max, row_sum = start.row_sum, sum = 0;
    for (uint first = 0; first < chunks; first += BATCH) {
        float terms[BATCH];
        EACH (i, BATCH)
            terms[i] = Float(partial_at(row, head, min(first + i, chunks - 1)) + 4 * (PARTIAL_HEADER + channel)).value;
        const vec4 own = from_bits(Quad(partial_at(row, head, min(first + thread() % BATCH, chunks - 1))).value);
        if (thread() < BATCH) maxima[thread()] = own.x;
        barrier();
        float before = row_max;
        EACH (i, BATCH) {
            before = pick(i == thread(), row_max, before);
            row_max = pick(maxima[i] > row_max, maxima[i], row_max);
        }
        // With a row_sum of 0 so far and of 1 in the chunk, what comes out is the scale of the chunk's row_sum.
        Softmax weight_scale = Softmax(before, 0);
        const vec2 rescale = merge_chunk(weight_scale, ChunkSummary(own.x, 1, own.z));
        if (thread() < BATCH) steps[thread()] = vec4(rescale, own.y, weight_scale.row_sum);
        barrier();
        EACH (i, BATCH) {
            if (first + i >= chunks) continue;
            row_sum = merged(row_sum, steps[i].z, steps[i].xw);
            sum = merged(sum, terms[i], steps[i].xy);
        }
    }
    store_result(row, head, thread(), sum, divide(1, row_sum));
}
