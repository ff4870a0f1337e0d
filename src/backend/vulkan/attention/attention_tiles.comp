// Prefill attention, in the manner of FlashAttention. A workgroup of 128 threads takes 32 queries (its z) of one head
// (its y) through their chunks of 64 keys. A thread has four queries: their scores for four keys, and then their sums
// for every 16th channel. Queries and weights are in shared memory, and keys and values come straight from the cache.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint SIDE = 4, CHANNEL_RUNS = SIZE / CHUNK;

// Pairs of words, since a thread writes half of a quad. After the queries come the weights.
const uint QUERY_PITCH = 2 * HEAD_OCTETS + 2, WEIGHT_PITCH = KEY_LANES + 2, WEIGHTS = QUERY_TILE * QUERY_PITCH;
shared uvec2 stage[WEIGHTS + QUERY_TILE * WEIGHT_PITCH];
shared float query_scales[QUERY_TILE];

uint first_row, rows, head;
ivec3 dots[SIDE][SIDE]; // [query][key or channel]
ls_softmax_state softmaxes[SIDE];
ls_rescale rescale[SIDE];
vec4 sums[CHANNEL_RUNS][SIDE];

uint own_query(uint i) { return thread() / KEY_LANES + i * (QUERY_TILE / SIDE); }
uint own_column(uint j) { return thread() % KEY_LANES + j * KEY_LANES; }

void prepare_queries() {
    [[dont_unroll]] for (uint first = 0; first < QUERY_TILE; first += QUERY_TILE_GROUP / HEAD_OCTETS) {
        const uint query = first + thread() / HEAD_OCTETS, place = query * QUERY_PITCH + thread() % HEAD_OCTETS * 2;
        const Head h = prepare_head(query < rows ? QUERY : IDLE, first_row + query, head);
        stage[place] = h.codes.xy;
        stage[place + 1] = h.codes.zw;
        if (own_channel() == 0) query_scales[query] = h.scale;
    }
    barrier();
}

// Of the staged rows from `first` on, with four columns of the cache whose octets are `apart` bytes from each other.
void find_dots(uint first, uint pitch, uint octets, uint64_t columns[SIDE], uint apart) {
    uvec4 next[SIDE];
    EACH (i, SIDE)
        EACH (j, SIDE) dots[i][j] = ivec3(0);
    EACH (j, SIDE) next[j] = FixedQuad(columns[j]).value;
    [[dont_unroll]] for (uint o = 0; o < octets; o++) {
        const uvec4 cached[SIDE] = next;
        EACH (j, SIDE) next[j] = FixedQuad(columns[j] + min(o + 1, octets - 1) * apart).value;
        EACH (i, SIDE) {
            const uint place = first + own_query(i) * pitch + 2 * o;
            const uvec4 staged = uvec4(stage[place], stage[place + 1]);
            EACH (j, SIDE) add_wide_dot(dots[i][j], staged, cached[j]);
        }
    }
}

// Stages the weights, and finds the rescaling. For a query that sees none of the chunk, that changes nothing.
void chunk_softmax(uint64_t chunk, uint first_key, uint first_position) {
    vec4 key_scales, value_scales, scores[SIDE], weights[SIDE], maxima;
    uvec4 row_sums = uvec4(0), sizes = uvec4(0);
    uint64_t columns[SIDE];
    EACH (j, SIDE) {
        key_scales[j] = ls_from_bits(FixedWord(key_scale_at(chunk, own_column(j))).value);
        value_scales[j] = ls_from_bits(FixedWord(value_scale_at(chunk, own_column(j))).value);
        columns[j] = keys_at(chunk, 0, own_column(j));
    }
    find_dots(0, QUERY_PITCH, head_octets(), columns, CHUNK * QUAD_BYTES);
    EACH (i, SIDE) {
        maxima[i] = MINUS_INFINITY;
        EACH (j, SIDE) {
            scores[i][j] = score_of(dots[i][j], key_scales[j], query_scales[own_query(i)]);
            maxima[i] = max(maxima[i],
                            toward_max(scores[i][j], sees(first_position + own_query(i), first_key + own_column(j))));
        }
    }
    maxima = ls_from_bits(reduce(ls_bits(maxima), uvec4(FLOAT_MAX), SIDE, 1, KEY_LANES));
    EACH (i, SIDE)
        EACH (j, SIDE) {
            const bool seen = sees(first_position + own_query(i), first_key + own_column(j));
            weights[i][j] = key_softmax(scores[i][j], maxima[i], value_scales[j], seen, row_sums[i]);
            sizes[i] = max(sizes[i], ls_magnitude(weights[i][j]));
        }
    row_sums = reduce(row_sums, uvec4(INTEGER_SUM), SIDE, 1, KEY_LANES);
    sizes = reduce(sizes, uvec4(INTEGER_MAX), SIDE, 1, KEY_LANES);
    EACH (i, SIDE) {
        const ls_quantizer q = ls_range_quantizer(sizes[i], LS_WEIGHT_LIMIT);
        const uint position = first_position + own_query(i);
        ivec4 codes;
        EACH (j, SIDE) codes[j] = ls_quantize(q, weights[i][j]);
        stage[WEIGHTS + own_query(i) * WEIGHT_PITCH + own_column(0)] = split_codes(codes);
        rescale[i] = ls_rescale(1, 0, ls_fneg(0)); // its dots are +0, and adding -0 changes no sum
        if (position >= first_key && oldest_key(position) < first_key + CHUNK)
            rescale[i] = ls_softmax_merge(softmaxes[i], summary_of(maxima[i], row_sums[i], q));
    }
    barrier();
}

void sum_run(uint64_t chunk, uint run) {
    if (run * CHUNK >= head_size()) return;
    uint64_t columns[SIDE];
    EACH (j, SIDE) columns[j] = values_at(chunk, 0, min(run * CHUNK + own_column(j), head_size() - 1));
    // The grid is 1 wide. A count that the compiler knew would have it unroll the loop, past what its caches hold.
    find_dots(WEIGHTS, WEIGHT_PITCH, CHUNK_OCTETS * gl_NumWorkGroups.x, columns, head_octets() * OCTET * QUAD_BYTES);
    EACH (i, SIDE)
        EACH (j, SIDE)
            sums[run][i][j] =
                ls_merge_sum(sums[run][i][j], rescale[i].running, wide_total(dots[i][j]), rescale[i].values);
}

// As a loop this would not be unrolled, and the sums would leave the registers.
void sum_values(uint64_t chunk) {
    sum_run(chunk, 0);
    if (CHANNEL_RUNS > 1) sum_run(chunk, 1);
    if (CHANNEL_RUNS > 2) sum_run(chunk, 2);
    if (CHANNEL_RUNS > 3) sum_run(chunk, 3);
    barrier();
}

void main() {
    const uint tile = gl_NumWorkGroups.z - 1 - gl_WorkGroupID.z; // the longest first
    // Outside a plan there is no list of tiles, and `extra` is the number of rows.
    const uvec2 stretch = STEP == IN_PAGES
                              ? FixedPair(p.extra + 8 * tile).value
                              : uvec2(tile * QUERY_TILE, min(QUERY_TILE, uint(p.extra) - tile * QUERY_TILE));
    first_row = stretch.x;
    rows = stretch.y;
    head = gl_WorkGroupID.y;
    const BatchRow place = place_of(first_row);
    prepare_queries();
    EACH (i, SIDE) softmaxes[i] = start_softmax(head);
    EACH (run, CHANNEL_RUNS)
        EACH (i, SIDE) sums[run][i] = vec4(0);
    for (uint index = oldest_key(place.position) / CHUNK; index * CHUNK < place.position + rows; index++) {
        const uint64_t chunk = chunk_at(place.sequence, index, kv_head_of(head));
        chunk_softmax(chunk, index * CHUNK, place.position);
        sum_values(chunk);
    }
    EACH (i, SIDE) {
        const float inverse = ls_fdiv(1, softmaxes[i].row_sum);
        if (own_query(i) < rows)
            EACH (run, CHANNEL_RUNS)
                EACH (j, SIDE)
                    store_result(first_row + own_query(i), head, run * CHUNK + own_column(j), sums[run][i][j], inverse);
    }
}
