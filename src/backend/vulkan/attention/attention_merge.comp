// Merges the partial results that attention_rows.comp left. A workgroup has one query, and a thread for each channel.
// The rescaling of 16 chunks is found side by side, which leaves only two operations a chunk to go in turn.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint BATCH = 16;

shared vec4 steps[BATCH]; // a chunk's ls_rescale, with its row sum in z
shared float levels[BATCH];

void main() {
    const uint row = gl_WorkGroupID.z, head = gl_WorkGroupID.y, position = place_of(row).position;
    const uint chunks = position / CHUNK + 1 - oldest_key(position) / CHUNK, channel = min(thread(), head_size() - 1);
    const ls_softmax_state start = start_softmax(head);
    float level = start.level, row_sum = start.row_sum, sum = 0;
    for (uint first = 0; first < chunks; first += BATCH) {
        float terms[BATCH];
        EACH (i, BATCH)
            terms[i] = Float(partial_at(row, head, min(first + i, chunks - 1)) + 4 * (PARTIAL_HEADER + channel)).value;
        const vec4 own = ls_from_bits(Quad(partial_at(row, head, min(first + thread() % BATCH, chunks - 1))).value);
        if (thread() < BATCH) levels[thread()] = own.x;
        barrier();
        float before = level;
        EACH (i, BATCH) {
            before = pick(i == thread(), level, before);
            level = ls_higher_level(level, levels[i]);
        }
        const ls_rescale rescale = ls_rescale_for(before, ls_chunk_summary(own.x, own.y, own.z));
        if (thread() < BATCH) steps[thread()] = vec4(rescale.running, rescale.values, own.y, rescale.row_sum);
        barrier();
        EACH (i, BATCH) {
            if (first + i >= chunks) continue;
            row_sum = ls_merge_sum(row_sum, steps[i].x, steps[i].z, steps[i].w);
            sum = ls_merge_sum(sum, steps[i].x, terms[i], steps[i].y);
        }
    }
    store_result(row, head, thread(), sum, ls_fdiv(1, row_sum));
}
