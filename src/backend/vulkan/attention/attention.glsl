// What the attention shaders share: the cache, the heads that go into it, and a chunk's softmax. SIZE is a power of two
// that the head size does not exceed, and STEP says where the cache is.
//
// Codes are f16, in slices of 16 as product.glsl takes them. A chunk of the cache is
//
//   the keys' scales, the values' scales, keys[slice of channels][rank], values[slice of ranks][channel]
//
// A key's rank is its place in an order in which the tree of ls_summarize_chunk adds adjacent pairs.
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_attention p; };

const uint HEAD_OCTETS = SIZE / OCTET, CHUNK_OCTETS = CHUNK / OCTET, QUAD_BYTES = 16;

// Values are held over LS_VALUE_LIMIT, so they are at most 1 and their exponent's top bit is clear. Clearing it makes
// whatever lies in a place that was never stored finite, and a weight of 0 then removes it.
const uint FINITE_VALUES = 0xBFFFBFFFu;

uint heads() { return p.heads_and_kv_heads & 0xFFFF; }
uint kv_heads() { return p.heads_and_kv_heads >> 16; }
uint head_size() { return p.head_size_and_splits & 0xFFFF; }
uint splits() { return p.head_size_and_splits >> 16; }
uint padded_head() { return ceil_div(head_size(), SLICE) * SLICE; }
uint kv_head_of(uint head) { return head / (heads() / kv_heads()); }

// ---- Packed sequences. In a BatchRow, the number of its first chunk stands for each ----

uint start_of(uint sequence) {
    return sequence < p.pages ? min(FixedWord(p.batch + 4 * sequence).value, p.start) : p.start;
}

// The last sequence whose start, divided by `unit` and with `gap` added for each before it, is at most x.
uint find_sequence(uint x, uint unit, uint gap) {
    uint low = 0;
    for (uint high = p.pages; high - low > 1;) {
        const uint middle = (low + high) / 2;
        if (start_of(middle) / unit + middle * gap <= x)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint first_chunk_of(uint sequence) { return start_of(sequence) / CHUNK + sequence; }

BatchRow place_of(uint row) {
    if (STEP != PACKED) return STEP == IN_PAGES ? batch_row(p.batch, row) : BatchRow(0, p.start + row);
    const uint sequence = find_sequence(row, 1, 0);
    return BatchRow(first_chunk_of(sequence), row - min(row, start_of(sequence)));
}

uint oldest_key(uint position) { return ls_oldest_key(position, p.window); }
bool sees(uint position, uint key) { return key <= position && key >= oldest_key(position); }

// ---- The cache ----

uint codes_bytes() { return 2 * CHUNK * padded_head(); }

uint64_t chunk_at(uint sequence, uint index, uint kv_head) {
    const uint bytes = 2 * (4 * CHUNK + codes_bytes());
    if (STEP == PACKED) return p.cache + ((sequence + index) * kv_heads() + kv_head) * bytes;
    if (STEP == IN_RING) return p.cache + (index % p.pages * kv_heads() + kv_head) * bytes;
    return packUint2x32(FixedPair(p.cache + 8 * (sequence * p.pages + index)).value) + (p.start + kv_head * bytes);
}

uint64_t key_scale_at(uint64_t chunk, uint rank) { return chunk + 4 * rank; }
uint64_t value_scale_at(uint64_t chunk, uint rank) { return chunk + 4 * (CHUNK + rank); }
uint64_t keys_of(uint64_t chunk) { return chunk + 8 * CHUNK; }
uint64_t values_of(uint64_t chunk) { return chunk + (8 * CHUNK + codes_bytes()); }

uint64_t keys_at(uint64_t chunk, uint octet, uint rank) {
    return keys_of(chunk) + sliced_index(CHUNK, octet, rank) * QUAD_BYTES;
}

uint64_t values_at(uint64_t chunk, uint octet, uint channel) {
    return values_of(chunk) + sliced_index(padded_head(), octet, channel) * QUAD_BYTES;
}

uint three_bits_reversed(uint x) { return (x & 1) << 2 | x & 2 | x >> 2; }
uint rank_of(uint key) { return key % 8 * 8 + three_bits_reversed(key / 8); }
uint key_of(uint rank) { return rank / 8 + three_bits_reversed(rank % 8) * 8; }

// ---- Heads: a team of HEAD_OCTETS threads takes one, and all threads make the calls ----

const uint QUERY = 0, KEY = 1, VALUE = 2, IDLE = 3;

struct Head {
    Octet codes;
    float scale;
};

Rows moved(Rows r, uint type, uint columns) {
    const uint64_t at = address(r) + columns * (type == F32 ? 4 : 2);
    return Rows(uint(at), uint(at >> 32), r.form);
}

uint own_channel() { return thread() % HEAD_OCTETS * OCTET; }

// What RoPE pairs with this thread's channels: those half a head up or, where that is outside, half a head down.
// A column below 0 wraps, and so is outside too.
Octet load_partners(Rows r, uint type, uint row, uint size) {
    const uint channel = own_channel(), apart = head_size() / 2;
    if (ALIGNED != 0) return load_octet(r, type, row, channel < apart ? channel + apart : channel - apart, size);
    Octet x = load_octet(r, type, row, channel + apart, size);
    const Octet below = load_octet(r, type, row, channel - apart, size);
    EACH (i, OCTET) x[i] = pick(channel + i < apart, x[i], below[i]);
    return x;
}

// Of the cosines or the sines, each of which serves both channels of a pair.
Octet load_angles(uint first, uint row, uint size) {
    const uint channel = own_channel(), apart = head_size() / 2;
    const Rows angles = moved(p.angles, F32, first);
    if (ALIGNED != 0) return load_octet(angles, F32, row, channel < apart ? channel : channel - apart, size / 2);
    Octet x = load_octet(angles, F32, row, channel, size / 2);
    const Octet upper = load_octet(angles, F32, row, channel - apart, size / 2);
    EACH (i, OCTET) x[i] = pick(channel + i < apart, x[i], upper[i]);
    return x;
}

float head_squares(Octet x) {
    EACH (i, OCTET) x[i] = ls_fmul(x[i], x[i]);
    return sum_lanes(x, HEAD_OCTETS);
}

Head prepare_head(uint role, uint row, uint head) {
    Rows all_heads = p.values; // glslang 12 miscompiles a ?: of these
    if (role == QUERY) all_heads = p.src;
    if (role == KEY) all_heads = p.keys;
    const uint type = main_type(all_heads), channel = own_channel(), size = role == IDLE ? 0 : head_size();
    const Rows r = moved(all_heads, type, head * head_size());
    const uint64_t gammas = role == QUERY && KIND != WITH_SINKS ? p.query_norm : role == KEY ? p.key_norm : 0;
    const uint normed = gammas != 0 ? size : 0, turned = is_present(p.angles) && role <= KEY ? size : 0;

    Octet x = load_octet(r, type, row, channel, size), partner = load_partners(r, type, row, turned);
    const Octet gamma = load_octet(vector_at(gammas), F32, 0, channel, normed);
    const Octet partner_gamma = load_partners(vector_at(gammas), F32, 0, normed);
    const Octet cosine = load_angles(0, row, turned), sine = load_angles(head_size() / 2, row, turned);
    if (KIND != WITH_SINKS && (p.query_norm != 0 || p.key_norm != 0)) {
        const float scale = ls_rms_scale(head_squares(x), float(head_size()), flush(p.epsilon));
        if (normed != 0)
            EACH (i, OCTET) {
                x[i] = ls_fmul(ls_fmul(x[i], scale), gamma[i]);
                partner[i] = ls_fmul(ls_fmul(partner[i], scale), partner_gamma[i]);
            }
    }
    if (turned != 0)
        EACH (i, OCTET)
            x[i] = ls_rotated(x[i], partner[i], ls_angle(cosine[i], sine[i]), channel + i < head_size() / 2);
    x = within(x, channel, size);

    const uint by_length = ls_size_from_squares(head_squares(x)),
               by_size = reduce(largest_magnitude(x), INTEGER_MAX, 1, HEAD_OCTETS);
    ls_quantizer q =
        ls_range_quantizer(role == VALUE ? by_size : by_length, role == VALUE ? LS_VALUE_LIMIT : LS_GRID_RADIUS);
    if (role == QUERY) q = ls_with_score_scale(q, flush(p.scale));
    // A value's codes are under LS_GRID_EVENS, so this rounds them as ls_quantize does.
    EACH (i, OCTET) x[i] = ls_fmul(ls_grid_code(q, x[i]), role == VALUE ? 1 / LS_VALUE_LIMIT : 1);
    return Head(x, q.scale);
}

// For a KEY or a VALUE.
void store_head(uint role, uvec4 codes, float scale, uint64_t chunk, uint key) {
    const uint channel = own_channel(), rank = rank_of(key);
    if (channel >= padded_head()) return;
    if (channel == 0) Float(role == KEY ? key_scale_at(chunk, rank) : value_scale_at(chunk, rank)).value = scale;
    if (role == KEY) {
        Quad(keys_at(chunk, channel / OCTET, rank)).value = codes;
        return;
    }
    const uint64_t first = values_at(chunk, rank / OCTET, channel) + rank % OCTET * 2;
    EACH (i, OCTET) Short(first + i * 2 * SLICE).value = uint16_t(codes[i / 2] >> i % 2 * 16);
}

// ---- A chunk's softmax ----

// From the sums of the probabilities and of the weights that each of `team` threads has, in the order of their ranks.
ls_chunk_summary summarize(float level, float probabilities, float weights, uint team) {
    const vec4 sums = ls_from_bits(reduce(ls_bits(vec4(probabilities, weights, 0, 0)), uvec4(FLOAT_SUM), 2, 1, team));
    return ls_summarize_chunk(level, sums.x, sums.y);
}

ls_softmax_state start_softmax(uint head) {
    if (KIND != WITH_SINKS) return ls_softmax_state(MINUS_INFINITY, 0);
    return ls_sink_state(flush(ls_from_bits(FixedWord(p.query_norm + 4 * head).value)));
}

void store_result(uint row, uint head, uint channel, float sum, float inverse_sum) {
    if (channel < head_size())
        store_element(p.dst, main_type(p.dst), element_index(p.dst, row, head * head_size() + channel),
                      ls_attended(sum, inverse_sum));
}

// Where a query's chunks are split among workgroups, each leaves its ls_chunk_summary and then its sums.
uint64_t partial_at(uint row, uint head, uint chunk) {
    return p.extra + 4 * ((row * heads() + head) * splits() * ROUND_CHUNKS + chunk) * (PARTIAL_HEADER + padded_head());
}
