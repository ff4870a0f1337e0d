// Decode attention. A workgroup has one query, and a thread for each of the 256 keys of a round of chunks. Its x is the
// split, y the head and z the row. With one split it takes every round and merges them; with more it takes one, and
// attention_merge.comp does the rest.
//
// If the operation has keys, no two rows are of one sequence. Whoever needs the row's own key and value then prepares
// them beside the query, and uses them in place of what the cache has. One head of those that share them stores them.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint CHUNKS_AT_ONCE = ROW_GROUP / SIZE; // that have a thread for each channel
const uint VALUE_CHUNKS = ROUND_CHUNKS / CHUNKS_AT_ONCE;
const bool VALUES_EARLY = SIZE <= 128; // there are registers for them beside the keys

shared uvec4 own_codes[IDLE][HEAD_OCTETS]; // by role
shared float own_scales[IDLE];
shared int own_weight;
shared uvec2 weights[ROUND_CHUNKS][KEY_LANES];
shared ls_chunk_summary summaries[ROUND_CHUNKS];
shared float sums[ROUND_CHUNKS][SIZE];

uint row, head, kv_head;
BatchRow place;
bool has_own;
uint64_t chunks[ROUND_CHUNKS];
uvec4 keys[HEAD_OCTETS], values[VALUE_CHUNKS][CHUNK_OCTETS];
float key_scale, value_scale;

uint64_t round_chunk(uint c) { return c < 2 ? pick(c == 0, chunks[0], chunks[1]) : pick(c == 2, chunks[2], chunks[3]); }
uint own_key(uint first) { return (first + thread() / CHUNK) * CHUNK + key_of(thread() % CHUNK); }

void fetch_values(uint count) {
    EACH (i, VALUE_CHUNKS) {
        const uint c = i * CHUNKS_AT_ONCE + thread() / SIZE, channel = min(thread() % SIZE, head_size() - 1);
        if (c < count)
            EACH (o, CHUNK_OCTETS) values[i][o] = FixedQuad(values_at(round_chunk(c), o, channel)).value;
    }
}

// Past the last chunk, a round has the last again.
void fetch_round(uint first, uint count) {
    EACH (c, ROUND_CHUNKS) chunks[c] = chunk_at(place.sequence, first + min(c, count - 1), kv_head);
    const uint64_t chunk = round_chunk(thread() / CHUNK);
    const uint key = own_key(first) % CHUNK;
    if (sees(place.position, own_key(first))) {
        key_scale = ls_from_bits(FixedWord(key_scale_at(chunk, key)).value);
        value_scale = ls_from_bits(FixedWord(value_scale_at(chunk, key)).value);
        // Past the head's end, the query's codes are zeros.
        EACH (o, HEAD_OCTETS) keys[o] = FixedQuad(keys_at(chunk, min(o, head_octets() - 1), key)).value;
    }
    if (VALUES_EARLY) fetch_values(count);
}

// Where a team fits in a subgroup it meets no barrier, and the subgroups with no head can stay out of the way.
void prepare_own() {
    if (HEAD_OCTETS <= SUBGROUP && gl_SubgroupID * SUBGROUP >= IDLE * HEAD_OCTETS) return;
    const uint role = thread() < HEAD_OCTETS ? QUERY : has_own ? min(thread() / HEAD_OCTETS, IDLE) : IDLE;
    const Head h = prepare_head(role, row, role == QUERY ? head : kv_head);
    if (role != IDLE) own_codes[role][thread() % HEAD_OCTETS] = h.codes;
    if (role != IDLE && own_channel() == 0) own_scales[role] = h.scale;
}

// By the last teams, which have the least else to do.
void store_own() {
    const uint role = KEY + (ROW_GROUP - 1 - thread()) / HEAD_OCTETS;
    if (!has_own || role > VALUE || head * kv_heads() != kv_head * heads()) return;
    const Head h = Head(own_codes[role][thread() % HEAD_OCTETS], own_scales[role]);
    store_head(role, h, chunk_at(place.sequence, place.position / CHUNK, kv_head), place.position % CHUNK);
}

void chunk_softmax(uint first, uint count) {
    const uint c = thread() / CHUNK, rank = thread() % CHUNK;
    const bool seen = sees(place.position, own_key(first)), is_own = has_own && own_key(first) == place.position;
    ivec3 dots = ivec3(0);
    if (is_own) {
        EACH (o, HEAD_OCTETS) keys[o] = own_codes[KEY][o];
        key_scale = own_scales[KEY];
        value_scale = own_scales[VALUE];
    }
    if (seen)
        EACH (o, HEAD_OCTETS) add_wide_dot(dots, own_codes[QUERY][o], keys[o]);
    if (!VALUES_EARLY) fetch_values(count);

    const float score = score_of(dots, key_scale, own_scales[QUERY]);
    const float row_max = reduce(toward_max(score, seen), FLOAT_MAX, 1, CHUNK);
    uint row_sum = 0;
    const float weight = key_softmax(score, row_max, value_scale, seen, row_sum);
    const uvec4 whole =
        reduce(uvec4(row_sum, ls_magnitude(weight), 0, 0), uvec4(INTEGER_SUM, INTEGER_MAX, 0, 0), 2, 1, CHUNK);
    const ls_quantizer q = ls_range_quantizer(whole.y, LS_WEIGHT_LIMIT);
    const int code = ls_quantize(q, weight);
    const uvec2 bytes = split_codes(ivec4(is_own ? 0 : code, 0, 0, 0)) << rank % 4 * 8;
    const uvec2 four = reduce(uvec4(bytes, 0, 0), uvec4(BIT_OR), 2, 1, 4).xy;
    if (is_own) own_weight = code;
    if (rank % 4 == 0) weights[c][rank / 4] = four;
    if (rank == 0) summaries[c] = summary_of(row_max, whole.x, q);
    barrier();
}

int own_value(uint channel) {
    const uvec4 quad = own_codes[VALUE][channel / OCTET];
    const ivec2 bytes = bitfieldExtract(ivec2(channel % OCTET < 4 ? quad.xy : quad.zw), int(channel % 4 * 8), 8);
    return bytes.x * 256 + bytes.y;
}

void sum_values(uint first, uint count) {
    EACH (i, VALUE_CHUNKS) {
        const uint c = i * CHUNKS_AT_ONCE + thread() / SIZE, channel = thread() % SIZE;
        if (c >= count) continue;
        ivec3 dots = ivec3(0, 0, has_own && first + c == place.position / CHUNK ? own_weight * own_value(channel) : 0);
        EACH (o, CHUNK_OCTETS) add_wide_dot(dots, uvec4(weights[c][2 * o], weights[c][2 * o + 1]), values[i][o]);
        sums[c][channel] = wide_total(dots);
    }
    barrier();
}

void leave_partials(uint count) {
    [[dont_unroll]] for (uint c = 0; c < count; c++) {
        const uint64_t partial = partial_at(row, head, gl_WorkGroupID.x * ROUND_CHUNKS + c);
        if (thread() == 0)
            Quad(partial).value =
                ls_bits(vec4(summaries[c].row_max, summaries[c].row_sum, summaries[c].weight_scale, 0));
        Float(partial + 4 * (PARTIAL_HEADER + thread())).value = sums[c][thread()];
    }
}

void main() {
    row = gl_WorkGroupID.z;
    head = gl_WorkGroupID.y;
    kv_head = kv_head_of(head);
    place = place_of(row);
    const uint begin = oldest_key(place.position) / CHUNK + gl_WorkGroupID.x * ROUND_CHUNKS,
               all = place.position / CHUNK + 1;
    const uint end = splits() == 1 ? all : min(all, begin + ROUND_CHUNKS);
    if (begin >= end) return;
    has_own = is_present(p.keys) && end == all;
    fetch_round(begin, min(ROUND_CHUNKS, end - begin)); // these arrive while the heads are prepared
    prepare_own();
    barrier();
    store_own();

    ls_softmax_state softmax = start_softmax(head);
    float sum = 0;
    for (uint first = begin;;) {
        const uint count = min(ROUND_CHUNKS, end - first);
        chunk_softmax(first, count);
        sum_values(first, count);
        if (thread() < head_size() && splits() > 1)
            leave_partials(count);
        else if (thread() < head_size()) [[dont_unroll]]
            for (uint c = 0; c < count; c++) {
                const ls_rescale rescale = ls_softmax_merge(softmax, summaries[c]);
                sum = ls_merge_sum(sum, rescale.running, sums[c][thread()], rescale.values);
            }
        first += count;
        if (first == end) break;
        fetch_round(first, min(ROUND_CHUNKS, end - first));
        barrier();
    }
    if (splits() == 1) store_result(row, head, thread(), sum, ls_fdiv(1, softmax.row_sum));
}
