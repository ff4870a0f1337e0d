// What the attention shaders share: the cache, the heads that go into it, and a chunk's softmax. SIZE is a power of two
// that the head size does not exceed, and STEP says where the cache is.
//
// A 16-bit code is 256 * high + low, both signed bytes, so that byte dots can multiply it. A quad of words holds eight
// codes: the high bytes of four, their low bytes, and the same for four more. A chunk of the cache is
//
//   the keys' scales, the values' scales, keys[octet of channels][key], values[octet of ranks][channel]
//
// where a key's rank puts keys 16 apart in one word, as the threads of the softmax hold them.
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_attention p; };

const uint HEAD_OCTETS = SIZE / OCTET, CHUNK_OCTETS = CHUNK / OCTET, KEY_LANES = CHUNK / 4, QUAD_BYTES = 16;

uint heads() { return p.heads_and_kv_heads & 0xFFFF; }
uint kv_heads() { return p.heads_and_kv_heads >> 16; }
uint head_size() { return p.head_size_and_splits & 0xFFFF; }
uint splits() { return p.head_size_and_splits >> 16; }
uint head_octets() { return ceil_div(head_size(), OCTET); }
uint kv_head_of(uint head) { return head / (heads() / kv_heads()); }

BatchRow place_of(uint row) { return STEP == IN_PAGES ? batch_row(p.batch, row) : BatchRow(0, p.start + row); }
uint oldest_key(uint position) { return ls_oldest_key(position, p.window); }
bool sees(uint position, uint key) { return key <= position && key >= oldest_key(position); }

// ---- The cache ----

uint codes_bytes() { return head_octets() * CHUNK * QUAD_BYTES; }

uint64_t chunk_at(uint sequence, uint index, uint kv_head) {
    const uint bytes = 2 * (4 * CHUNK + codes_bytes());
    if (STEP == IN_RING) return p.cache + (index % p.pages * kv_heads() + kv_head) * bytes;
    return packUint2x32(FixedPair(p.cache + 8 * (sequence * p.pages + index)).value) + (p.start + kv_head * bytes);
}

uint64_t key_scale_at(uint64_t chunk, uint key) { return chunk + 4 * key; }
uint64_t value_scale_at(uint64_t chunk, uint key) { return chunk + 4 * (CHUNK + key); }
uint64_t keys_at(uint64_t chunk, uint octet, uint key) {
    return chunk + (8 * CHUNK + (octet * CHUNK + key) * QUAD_BYTES);
}

uint64_t values_at(uint64_t chunk, uint octet, uint channel) {
    return chunk + (8 * CHUNK + codes_bytes() + (octet * head_octets() * OCTET + channel) * QUAD_BYTES);
}

uint rank_of(uint key) { return key % KEY_LANES * 4 + key / KEY_LANES; }
uint key_of(uint rank) { return rank / 4 + rank % 4 * KEY_LANES; }

ivec4 high_bytes(ivec4 codes) { return (codes + 128) >> 8; }
uvec2 split_codes(ivec4 codes) { return uvec2(pack_bytes(high_bytes(codes)), pack_bytes(codes)); }

// Adds the dot of two quads to sums whose places are worth 2^16, 2^8 and 1.
void add_wide_dot(inout ivec3 sums, uvec4 a, uvec4 b) {
    EACH (i, 2) {
        const uint high = 2 * i, low = high + 1;
#ifdef DOTS
        sums.x += byte_dot(a[high], b[high]);
        sums.y += byte_dot(a[high], b[low]);
        sums.y += byte_dot(a[low], b[high]);
        sums.z += byte_dot(a[low], b[low]);
#else
        sums.z += integer_dot(unpack_bytes(a[high]) * 256 + unpack_bytes(a[low]),
                              unpack_bytes(b[high]) * 256 + unpack_bytes(b[low]));
#endif
    }
}

float wide_total(ivec3 sums) { return float((sums.x << 16) + (sums.y << 8) + sums.z); }

// ---- Heads: a team of HEAD_OCTETS threads takes one, and all threads make the calls ----

const uint QUERY = 0, KEY = 1, VALUE = 2, IDLE = 3;

struct Head {
    uvec4 codes;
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

    const uint by_length = ls_key_size(head_squares(x)),
               by_size = reduce(largest_magnitude(x), INTEGER_MAX, 1, HEAD_OCTETS);
    const ls_quantizer q =
        ls_range_quantizer(role == VALUE ? by_size : by_length, role == VALUE ? LS_VALUE_LIMIT : LS_KEY_RADIUS);
    ivec4 codes[2];
    EACH (i, OCTET) codes[i / 4][i % 4] = ls_quantize(q, x[i]);
    return Head(uvec4(split_codes(codes[0]), split_codes(codes[1])),
                role == QUERY ? ls_fmul(q.scale, flush(p.scale)) : q.scale);
}

// For a KEY or a VALUE.
void store_head(uint role, Head h, uint64_t chunk, uint key) {
    const uint channel = own_channel(), rank = rank_of(key);
    if (channel >= head_size()) return;
    if (channel == 0) Float(role == KEY ? key_scale_at(chunk, key) : value_scale_at(chunk, key)).value = h.scale;
    if (role == KEY) {
        Quad(keys_at(chunk, channel / OCTET, key)).value = h.codes;
        return;
    }
    const uint64_t first = values_at(chunk, rank / OCTET, channel) + (rank % OCTET / 4 * 8 + rank % 4);
    EACH (i, OCTET)
        EACH (plane, 2)
            Byte(first + (i * QUAD_BYTES + 4 * plane)).value = uint8_t(h.codes[i / 4 * 2 + plane] >> i % 4 * 8);
}

// ---- A chunk's softmax ----

float score_of(ivec3 sums, float key_scale, float query_scale) {
    return ls_fmul(ls_fmul(wide_total(sums), key_scale), query_scale);
}
float toward_max(float score, bool seen) { return pick(seen && !is_nan(score), score, MINUS_INFINITY); }

// Returns the key's weight, and adds to the chunk's integer sum.
float key_softmax(float score, float row_max, float value_scale, bool seen, inout uint row_sum) {
    const float probability = ls_exp(ls_fsub(score, row_max));
    row_sum += pick(seen && !is_nan(probability), uint(ls_round(ls_fmul(probability, LS_PROBABILITY_ONE))), 0u);
    return pick(seen, ls_fmul(probability, value_scale), 0.0);
}

ls_chunk_summary summary_of(float row_max, uint row_sum, ls_quantizer q) {
    return ls_chunk_summary(row_max, ls_chunk_row_sum(row_sum), q.scale);
}

ls_softmax_state start_softmax(uint head) {
    if (KIND != WITH_SINKS) return ls_softmax_state(MINUS_INFINITY, 0);
    const float sink = flush(ls_from_bits(FixedWord(p.query_norm + 4 * head).value));
    return ls_softmax_state(sink, pick(ls_magnitude(sink) < LS_INFINITY_BITS, 1.0, ls_from_bits(LS_NAN_BITS)));
}

void store_result(uint row, uint head, uint channel, float sum, float inverse_sum) {
    if (channel < head_size())
        store_element(p.dst, main_type(p.dst), element_index(p.dst, row, head * head_size() + channel),
                      ls_fmul(sum, inverse_sum));
}

// Where a query's chunks are split among workgroups, each leaves its ls_chunk_summary and then its sums.
uint64_t partial_at(uint row, uint head, uint chunk) {
    return p.extra +
           4 * ((row * heads() + head) * splits() * ROUND_CHUNKS + chunk) * (PARTIAL_HEADER + head_octets() * OCTET);
}
