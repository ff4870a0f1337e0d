// Prefill attention, in the manner of FlashAttention. A workgroup of 128 threads takes 32 queries (its z) of one head
// (its y) through their chunks of 64 keys. Both products are product.glsl's: queries and weights are in shared memory,
// keys and values come straight from the cache, and the sums stay in fragments. For the softmax between them, four
// threads share a query, and each has 16 of its keys.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/attention/attention.glsl"

const uint TEAM = PRODUCT_GROUP / QUERY_TILE, OWN_KEYS = CHUNK / TEAM, OWN_QUADS = OWN_KEYS / 4;
const uint CHANNEL_RUNS = SIZE / PRODUCT_COLUMNS;

// After the queries come the weights. Odd pitches spread the rows over the banks.
const uint QUERY_PITCH = HEAD_OCTETS + 1, WEIGHT_PITCH = CHUNK_OCTETS + 1, WEIGHTS = QUERY_TILE * QUERY_PITCH;
const uint PRODUCT_ROWS = QUERY_TILE, STAGE_QUADS = WEIGHTS + QUERY_TILE * WEIGHT_PITCH;
#include "backend/vulkan/common/product.glsl"

shared float query_scales[QUERY_TILE], running_factors[QUERY_TILE], value_factors[QUERY_TILE], inverses[QUERY_TILE];

uint first_row, rows, head;
uint64_t chunk;
ls_softmax_state softmax;
Fragment sums[CHANNEL_RUNS][DOWN_FRAGMENTS][ACROSS_FRAGMENTS];

uint own_query() { return thread() / TEAM; }
uint own_quad(uint i) { return thread() % TEAM * OWN_QUADS + i; }

#define EACH_KEY(i, j)                                                                                                 \
    EACH (i, OWN_QUADS)                                                                                                \
        EACH (j, 4)

void prepare_queries() {
    [[dont_unroll]] for (uint first = 0; first < QUERY_TILE; first += PRODUCT_GROUP / HEAD_OCTETS) {
        const uint query = first + thread() / HEAD_OCTETS;
        const Head h = prepare_head(query < rows ? QUERY : IDLE, first_row + query, head);
        stage[query * QUERY_PITCH + thread() % HEAD_OCTETS] = pack_codes(h.codes);
        if (own_channel() == 0) query_scales[query] = h.scale;
    }
    barrier();
}

// Puts `hidden` in place of the keys that a query does not see.
void mask_keys(inout vec4 x[OWN_QUADS], float hidden, uint position, uint first_key) {
    const uint oldest = oldest_key(position), own = first_key + key_of(4 * own_quad(0)) - oldest;
    EACH_KEY (i, j) x[i][j] = pick(own + key_of(4 * i + j) <= position - oldest, x[i][j], hidden);
}

float sum_by_pairs(vec4 x) { return ls_fadd(ls_fadd(x.x, x.y), ls_fadd(x.z, x.w)); }
float sum_by_pairs(vec4 x[OWN_QUADS]) {
    return sum_by_pairs(vec4(sum_by_pairs(x[0]), sum_by_pairs(x[1]), sum_by_pairs(x[2]), sum_by_pairs(x[3])));
}

// Stages the weights and the rescaling. For a query that sees none of the chunk, they change nothing.
void chunk_softmax(uint first_key, uint first_position) {
    vec4 x[OWN_QUADS], weights[OWN_QUADS];
    EACH (i, OWN_QUADS) {
        x[i] = ls_from_bits(FixedQuad(key_scale_at(chunk, 4 * own_quad(i))).value);
        weights[i] = ls_from_bits(FixedQuad(value_scale_at(chunk, 4 * own_quad(i))).value);
    }
    clear_dots();
    multiply(Staged(0, QUERY_PITCH), Columns(keys_of(chunk), 0, CHUNK, padded_head() / SLICE, ~0u), SIZE / SLICE);
    EACH_FRAGMENT (r, c) share(dots[r][c], r, c);
    barrier();

    const uint position = first_position + (STEP == PACKED ? 0 : own_query()), last_key = first_key + CHUNK - 1;
    const bool masked = last_key > first_position || first_key < oldest_key(first_position + QUERY_TILE - 1);
    EACH (i, OWN_QUADS) {
        const vec4 own_dots = shared_quad(own_query(), own_quad(i));
        EACH (j, 4) x[i][j] = ls_fmul(own_dots[j], x[i][j]);
    }
    if (masked) mask_keys(x, MINUS_INFINITY, position, first_key);
    const vec4 maxima = max(max(x[0], x[1]), max(x[2], x[3]));
    const float largest = reduce(max(max(maxima.x, maxima.y), max(maxima.z, maxima.w)), FLOAT_MAX, 1, TEAM);
    const float query_scale = query_scales[own_query()], level = ls_chunk_level(largest, query_scale);

    EACH_KEY (i, j) {
        x[i][j] = ls_key_probability(x[i][j], query_scale, level);
        weights[i][j] = ls_fmul(x[i][j], weights[i][j]);
    }
    if (masked) {
        mask_keys(x, 0, position, first_key);
        mask_keys(weights, 0, position, first_key);
    }
    const ls_chunk_summary summary = summarize(level, sum_by_pairs(x), sum_by_pairs(weights), TEAM);

    EACH (o, OWN_KEYS / OCTET) {
        Octet codes;
        EACH (i, OCTET) codes[i] = ls_weight_code(weights[2 * o + i / 4][i % 4], summary.unit);
        stage[WEIGHTS + own_query() * WEIGHT_PITCH + own_quad(0) / 2 + o] = pack_codes(codes);
    }
    ls_rescale rescale = ls_rescale(1, 0, 0);
    if (position >= first_key && oldest_key(position) <= last_key) rescale = ls_softmax_merge(softmax, summary);
    if (thread() % TEAM == 0) {
        running_factors[own_query()] = rescale.running;
        value_factors[own_query()] = ls_fmul(rescale.values, LS_VALUE_LIMIT);
    }
    barrier();
}

void sum_run(uint run) {
    if (run * PRODUCT_COLUMNS >= head_size()) return;
    const uint slices = CHUNK / SLICE * gl_NumWorkGroups.x; // which is 1, but the compiler cannot know
    clear_dots();
    multiply(Staged(WEIGHTS, WEIGHT_PITCH),
             Columns(values_of(chunk), run * PRODUCT_COLUMNS, padded_head(), slices, FINITE_VALUES), CHUNK / SLICE);
    EACH (r, DOWN_FRAGMENTS) {
        Fragment running, fresh;
        LOAD_BY_ROW(running, running_factors, r);
        LOAD_BY_ROW(fresh, value_factors, r);
        EACH (c, ACROSS_FRAGMENTS)
            EACH_ELEMENT (e, fresh)
                ELEMENT(sums[run][r][c], e) = ls_merge_sum(ELEMENT(sums[run][r][c], e), ELEMENT(running, e),
                                                           ELEMENT(dots[r][c], e), ELEMENT(fresh, e));
    }
}

// The sums pass through shared memory, so that neighbouring threads store neighbouring channels.
void store_run(uint run) {
    if (run * PRODUCT_COLUMNS >= head_size()) return;
    EACH_FRAGMENT (r, c) share(sums[run][r][c], r, c);
    barrier();
    const uint column = thread() % PRODUCT_COLUMNS;
    [[dont_unroll]] for (uint query = thread() / PRODUCT_COLUMNS; query < rows;
                         query += PRODUCT_GROUP / PRODUCT_COLUMNS)
        store_result(first_row + query, head, run * PRODUCT_COLUMNS + column, shared_product(query, column),
                     inverses[query]);
    barrier();
}

// A loop would not be unrolled, and the sums would leave the registers. RADV 25.0 crashes on a matrix outside its
// array, even in a step that is never taken.
#define EACH_RUN(step)                                                                                                 \
    step(0);                                                                                                           \
    if (CHANNEL_RUNS > 1) step(1 % CHANNEL_RUNS);                                                                      \
    if (CHANNEL_RUNS > 2) step(2 % CHANNEL_RUNS);                                                                      \
    if (CHANNEL_RUNS > 3) step(3 % CHANNEL_RUNS)

// These set first_row and rows, and return the first row's place.
BatchRow find_tile() {
    const uint tile = gl_NumWorkGroups.z - 1 - gl_WorkGroupID.z; // the longest first
    // Outside a plan there is no list of tiles, and `extra` is the number of rows.
    const uvec2 stretch = STEP == IN_PAGES
                              ? FixedPair(p.extra + 8 * tile).value
                              : uvec2(tile * QUERY_TILE, min(QUERY_TILE, uint(p.extra) - tile * QUERY_TILE));
    first_row = stretch.x;
    rows = stretch.y;
    return place_of(first_row);
}

// Every query stands at its sequence's last position.
BatchRow find_packed_tile() {
    const uint tile = uint(p.extra) + gl_WorkGroupID.z, sequence = find_sequence(tile, QUERY_TILE, 1);
    const uint start = start_of(sequence), end = start_of(sequence + 1), first_tile = start / QUERY_TILE + sequence;
    first_row = start + (tile - min(tile, first_tile)) * QUERY_TILE;
    rows = min(QUERY_TILE, end - min(end, first_row));
    return BatchRow(first_chunk_of(sequence), end - start - 1);
}

void main() {
    BatchRow place;
    if (STEP == PACKED)
        place = find_packed_tile();
    else
        place = find_tile();
    if (STEP == PACKED && rows == 0) return;
    const uint keys = place.position + (STEP == PACKED ? 1 : rows);
    head = gl_WorkGroupID.y;
    prepare_queries();
    softmax = start_softmax(head);
    EACH (run, CHANNEL_RUNS)
        EACH_FRAGMENT (r, c) sums[run][r][c] = Fragment(0);
    for (uint index = oldest_key(place.position) / CHUNK; index * CHUNK < keys; index++) {
        chunk = chunk_at(place.sequence, index, kv_head_of(head));
        chunk_softmax(index * CHUNK, place.position);
        EACH_RUN(sum_run);
    }
    if (thread() % TEAM == 0) inverses[own_query()] = ls_fdiv(1, softmax.row_sum);
    EACH_RUN(store_run);
}
