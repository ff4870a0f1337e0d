#include "support/specified.h"

static float half(const uint8_t *bytes) { return ls_f16_to_f32((uint16_t)(bytes[0] | bytes[1] << 8)); }

static int split_nibble(const uint8_t *bytes, size_t e) { return bytes[e % 16] >> e / 16 * 4 & 15; }
static int fifth_bit(const uint8_t *bytes, size_t e) { return (bytes[e / 8] >> e % 8 & 1) << 4; }
static int bit_pair(const uint8_t *bytes, size_t e) { return bytes[e / 128 * 32 + e % 32] >> e % 128 / 32 * 2 & 3; }

static float level(int code) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return levels[code];
}

static float q3_k(const uint8_t *b, size_t e) {
    const size_t j = e / 16;
    const int factor = (b[96 + j % 8] >> j / 8 * 4 & 15) + 16 * (b[104 + j % 4] >> j / 4 * 2 & 3) - 32;
    return half(b + 108) * (float)factor * (float)(bit_pair(b + 32, e) - (b[e % 32] >> e / 32 & 1 ? 0 : 4));
}

static float q4_k(const uint8_t *b, const uint8_t *nibbles, int high, size_t e) {
    const size_t j = e / 32;
    const uint8_t *s = b + 4;
    const int scale = j < 4 ? s[j] & 63 : (s[j + 4] & 15) + 16 * (s[j - 4] >> 6);
    const int minimum = j < 4 ? s[j + 4] & 63 : (s[j + 4] >> 4) + 16 * (s[j] >> 6);
    const int code = (nibbles[j / 2 * 32 + e % 32] >> j % 2 * 4 & 15) + 16 * high;
    return half(b) * (float)scale * (float)code - half(b + 2) * (float)minimum;
}

static float q6_k(const uint8_t *b, size_t e) {
    const size_t h = e / 128, g = e % 128 / 32, l = e % 32;
    const int code = (b[64 * h + 32 * (g % 2) + l] >> g / 2 * 4 & 15) + 16 * (b[128 + 32 * h + l] >> 2 * g & 3);
    return half(b + 208) * (float)(int8_t)b[192 + e / 16] * (float)(code - 32);
}

static float iq4_xs(const uint8_t *b, size_t e) {
    const size_t j = e / 32;
    const int factor = (b[4 + j / 2] >> j % 2 * 4 & 15) + 16 * ((b[2] | b[3] << 8) >> 2 * j & 3) - 32;
    return half(b) * (float)factor * level(split_nibble(b + 8 + 16 * j, e % 32));
}

static float tq1_0(const uint8_t *b, size_t e) {
    static const int powers[] = {1, 3, 9, 27, 81};
    const size_t byte = e < 160 ? e % 32 : e < 240 ? 32 + e % 16 : 48 + e % 4;
    const size_t digit = e < 160 ? e / 32 : e < 240 ? (e - 160) / 16 : (e - 240) / 4;
    const int code = b[byte] * powers[digit] % 256 * 3 >> 8;
    return half(b + 52) * (float)(code - 1);
}

/* The contract counts the two least scales as zero. */
static float mxfp4(const uint8_t *b, size_t e) {
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const int code = split_nibble(b + 1, e);
    return (code > 8 ? -2.0F : 2.0F) * sizes[code % 8] * (b[0] < 2 ? 0 : ldexpf(1, b[0] - 128));
}

float specified_weight(const ls_tensor *t, size_t i) {
    const uint8_t *b = t->data + i / t->format->block_weights * t->format->block_bytes;
    const size_t e = i % t->format->block_weights, row = i / t->columns, quarter = t->rows / 4;
    uint32_t bits = 0;
    switch (t->format->gguf_type) {
    case -1:
        return t->scale * (float)((t->data[row % quarter * t->columns + i % t->columns] >> row / quarter * 2 & 3) - 1);
    case 1: return half(b);
    case 2: return half(b) * (float)(split_nibble(b + 2, e) - 8);
    case 3: return half(b) * (float)split_nibble(b + 4, e) + half(b + 2);
    case 6: return half(b) * (float)(split_nibble(b + 6, e) + fifth_bit(b + 2, e) - 16);
    case 7: return half(b) * (float)(split_nibble(b + 8, e) + fifth_bit(b + 4, e)) + half(b + 2);
    case 8: return half(b) * (float)(int8_t)b[2 + e];
    case 10:
        return half(b + 80) * (float)(b[e / 16] & 15) * (float)bit_pair(b + 16, e) -
               half(b + 82) * (float)(b[e / 16] >> 4);
    case 11: return q3_k(b, e);
    case 12: return q4_k(b, b + 16, 0, e);
    case 13: return q4_k(b, b + 48, b[16 + e % 32] >> e / 32 & 1, e);
    case 14: return q6_k(b, e);
    case 20: return half(b) * level(split_nibble(b + 2, e));
    case 23: return iq4_xs(b, e);
    case 34: return tq1_0(b, e) * t->scale;
    case 35: return half(b + 64) * (float)(bit_pair(b, e) - 1) * t->scale;
    case 36: return t->scale * (float)((b[e % 32] >> (6 - e / 32 * 2) & 3) - 1);
    case 39: return mxfp4(b, e);
    case 42: return half(b) * (float)((b[2 + e / 4] >> e % 4 * 2 & 3) - 1);
    default:
        memcpy((char *)&bits + 4 - t->format->block_bytes, b, t->format->block_bytes);
        return ls_flush(ls_from_bits(bits));
    }
}

static float span_length(const float *x, size_t count) {
    float sums[256];
    for (size_t i = 0; i < 256; i++) sums[i] = i < count ? x[i] * x[i] : 0;
    for (size_t n = 128; n > 0; n /= 2)
        for (size_t i = 0; i < n; i++) sums[i] = sums[2 * i] + sums[2 * i + 1];
    return sqrtf(sums[0]);
}

void specified_grid(float *row, size_t columns) {
    for (size_t first = 0; first < columns; first += 256) {
        const float length = span_length(row + first, columns - first);
        for (size_t i = first; length > 0 && i < columns && i < first + 256; i++) {
            const float y = row[i] * (4080 / length);
            row[i] = (fabsf(y) < 2048 ? rintf(y) : 2 * rintf(y / 2)) * (length / 4080);
        }
    }
}

static float size_of(const float *x, size_t count, size_t most) {
    float size = 0;
    for (size_t i = 0; i < count && i < most; i++) size = fmaxf(size, fabsf(x[i]));
    return size;
}

void specified_subscaled_input(float *row, size_t columns) {
    for (size_t first = 0; first < columns; first += 256) {
        float *x = row + first;
        const size_t n = columns - first < 256 ? columns - first : 256;
        const float size = size_of(x, n, 256);
        double squares = 0;
        for (size_t i = 0; i < n; i++) squares += pow(rintf(x[i] * (127 / size)), 2);
        float top = 16;
        while (sqrt(squares) > floor(3500.0 / top) - 16) top--;
        const float multiplier = 127 / size * top, scale = size / 127 * (1 / top);
        for (size_t block = 0; block < n; block += 32) {
            const float subscale = floorf(size_of(x + block, n - block, 32) * multiplier * (float)(1 / 127.4)) + 1;
            for (size_t i = block; i < n && i < block + 32; i++)
                x[i] = rintf(x[i] * (multiplier * (1 / subscale))) * subscale * scale;
        }
    }
}
