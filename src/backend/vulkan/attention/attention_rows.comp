// Decode attention. A workgroup has one query, and a thread for each of the 256 keys of a round of chunks. Its x is the
// split, y the head and z the row. With one split it takes every round and merges them; with more it takes one, and
// attention_merge.comp does the rest.
//
// If the operation has keys, no two rows are of one sequence. Whoever needs the row's own key and value then prepares
// them beside the query, and uses them in place of what the cache has. One head of those that share them stores them.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint VALUE_CHUNKS = ROUND_CHUNKS * SIZE / ROW_GROUP;    // of a round's channels, those that a thread sums...
const uint OWN_CHANNELS = (SIZE + ROW_GROUP - 1) / ROW_GROUP; // ...and of the head's, those that it merges
const bool VALUES_EARLY = SIZE <= 128;                        // there are registers for them beside the keys

shared uvec4 own_codes[IDLE][HEAD_OCTETS]; // by role
shared vec4 query[2 * HEAD_OCTETS];        // its codes again, unpacked
shared float own_scales[IDLE], own_weight;
shared vec4 weights[ROUND_CHUNKS][CHUNK / 4]; // their codes
shared ls_chunk_summary summaries[ROUND_CHUNKS];
shared float sums[ROUND_CHUNKS][SIZE];

uint row, head, kv_head;
BatchRow place;
bool has_own;
uint64_t chunks[ROUND_CHUNKS];
uvec4 keys[HEAD_OCTETS], values[VALUE_CHUNKS][CHUNK_OCTETS];
float key_scale, value_scale;

uint64_t round_chunk(uint c) { return c < 2 ? pick(c == 0, chunks[0], chunks[1]) : pick(c == 2, chunks[2], chunks[3]); }
uint item(uint i) { return i * ROW_GROUP + thread(); }
uint own_key(uint first) { return (first + thread() / CHUNK) * CHUNK + key_of(thread() % CHUNK); }

void fetch_values(uint count) {
    EACH (i, VALUE_CHUNKS) {
        const uint c = item(i) / SIZE, channel = min(item(i) % SIZE, head_size() - 1);
        if (c < count)
            EACH (o, CHUNK_OCTETS) values[i][o] = FixedQuad(values_at(round_chunk(c), o, channel)).value;
    }
}

// Past the last chunk, a round has the last again.
void fetch_round(uint first, uint count) {
    EACH (c, ROUND_CHUNKS) chunks[c] = chunk_at(place.sequence, first + min(c, count - 1), kv_head);
    const uint64_t chunk = round_chunk(thread() / CHUNK);
    const uint rank = thread() % CHUNK;
    if (sees(place.position, own_key(first))) {
        key_scale = ls_from_bits(FixedWord(key_scale_at(chunk, rank)).value);
        value_scale = ls_from_bits(FixedWord(value_scale_at(chunk, rank)).value);
        // Past the head's end, the query's codes are zeros.
        EACH (o, HEAD_OCTETS) keys[o] = FixedQuad(keys_at(chunk, min(o, padded_head() / OCTET - 1), rank)).value;
    }
    if (VALUES_EARLY) fetch_values(count);
}

// Where a team fits in a subgroup it meets no barrier, and the subgroups with no head can stay out of the way.
void prepare_own() {
    if (HEAD_OCTETS <= SUBGROUP && gl_SubgroupID * SUBGROUP >= IDLE * HEAD_OCTETS) return;
    const uint role = thread() < HEAD_OCTETS ? QUERY : has_own ? min(thread() / HEAD_OCTETS, IDLE) : IDLE;
    const Head h = prepare_head(role, row, role == QUERY ? head : kv_head);
    if (role != IDLE) own_codes[role][thread() % HEAD_OCTETS] = pack_codes(h.codes);
    if (role == QUERY)
        EACH (i, 2) query[2 * thread() + i] = ls_from_bits(quad_of(h.codes, i));
    if (role != IDLE && own_channel() == 0) own_scales[role] = h.scale;
}

// By the last teams, which have the least else to do.
void store_own() {
    const uint role = KEY + (ROW_GROUP - 1 - thread()) / HEAD_OCTETS;
    if (!has_own || role > VALUE || head * kv_heads() != kv_head * heads()) return;
    store_head(role, own_codes[role][thread() % HEAD_OCTETS], ls_cached_value_scale(own_scales[KEY], own_scales[role]),
               chunk_at(place.sequence, place.position / CHUNK, kv_head), place.position % CHUNK);
}

// Adds the products of two octets, one of them packed, to four chains.
void add_products(inout vec4 chains, vec4 low, vec4 high, uvec4 words) {
    const Octet codes = unpack_codes(words);
    chains = fma(high, ls_from_bits(quad_of(codes, 1)), fma(low, ls_from_bits(quad_of(codes, 0)), chains));
}

float total_of(vec4 chains) { return (chains.x + chains.y) + (chains.z + chains.w); }

void chunk_softmax(uint first, uint count) {
    const uint c = thread() / CHUNK, rank = thread() % CHUNK;
    const bool seen = sees(place.position, own_key(first)), is_own = has_own && own_key(first) == place.position;
    vec4 chains = vec4(0);
    if (is_own) {
        EACH (o, HEAD_OCTETS) keys[o] = own_codes[KEY][o];
        key_scale = own_scales[KEY];
        value_scale = ls_cached_value_scale(key_scale, own_scales[VALUE]);
    }
    if (seen)
        EACH (o, HEAD_OCTETS) add_products(chains, query[2 * o], query[2 * o + 1], keys[o]);
    if (!VALUES_EARLY) fetch_values(count);

    const float x = ls_fmul(total_of(chains), key_scale);
    const float level = ls_chunk_level(reduce(pick(seen, x, MINUS_INFINITY), FLOAT_MAX, 1, CHUNK), own_scales[QUERY]);
    const float probability = pick(seen, ls_key_probability(x, own_scales[QUERY], level), 0.0);
    const float weight = pick(seen, ls_fmul(probability, value_scale), 0.0);
    const ls_chunk_summary summary = summarize(level, probability, weight, CHUNK);
    const float code = ls_weight_code(weight, summary.unit);
    if (is_own) own_weight = code;
    weights[c][rank / 4][rank % 4] = pick(is_own, 0.0, code);
    if (rank == 0) summaries[c] = summary;
    barrier();
}

float own_value(uint channel) {
    const uint word = own_codes[VALUE][channel / OCTET][channel % OCTET / 2];
    return unpackHalf2x16(word >> channel % 2 * 16).x;
}

void sum_values(uint first, uint count) {
    EACH (i, VALUE_CHUNKS) {
        const uint c = item(i) / SIZE, channel = item(i) % SIZE;
        if (c >= count) continue;
        vec4 chains =
            vec4(has_own && first + c == place.position / CHUNK ? own_weight * own_value(channel) : 0, 0, 0, 0);
        EACH (o, CHUNK_OCTETS)
            add_products(chains, weights[c][2 * o], weights[c][2 * o + 1], values[i][o] & FINITE_VALUES);
        sums[c][channel] = total_of(chains) * LS_VALUE_LIMIT;
    }
    barrier();
}

void leave_partials(uint count) {
    [[dont_unroll]] for (uint c = 0; c < count; c++) {
        const uint64_t partial = partial_at(row, head, gl_WorkGroupID.x * ROUND_CHUNKS + c);
        if (thread() == 0)
            Quad(partial).value = ls_bits(vec4(summaries[c].level, summaries[c].row_sum, summaries[c].unit, 0));
        EACH (i, OWN_CHANNELS)
            if (item(i) < head_size()) Float(partial + 4 * (PARTIAL_HEADER + item(i))).value = sums[c][item(i)];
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
    vec2 sum = vec2(0);
    for (uint first = begin;;) {
        const uint count = min(ROUND_CHUNKS, end - first);
        chunk_softmax(first, count);
        sum_values(first, count);
        if (thread() < head_size() && splits() > 1)
            leave_partials(count);
        else if (thread() < head_size()) [[dont_unroll]]
            for (uint c = 0; c < count; c++) {
                const ls_rescale rescale = ls_softmax_merge(softmax, summaries[c]);
                EACH (i, OWN_CHANNELS) sum[i] = ls_merge_sum(sum[i], rescale.running, sums[c][item(i)], rescale.values);
            }
        first += count;
        if (first == end) break;
        fetch_round(first, min(ROUND_CHUNKS, end - first));
        barrier();
    }
    if (splits() == 1)
        EACH (i, OWN_CHANNELS) store_result(row, head, item(i), sum[i], ls_fdiv(1, softmax.row_sum));
}
