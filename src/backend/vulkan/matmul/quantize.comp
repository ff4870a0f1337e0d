// LS_OP_QUANTIZE, and the input of a matmul in tiles. KIND says what to make, and SIZE is the columns that share a
// scale, or 0 for the row. A workgroup takes a token.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_quantize p; };

#include "backend/vulkan/matmul/input.glsl"

uint token, padded;

uint64_t scale_at(uint column) {
    return address(p.scales) + 4 * element_index(p.scales, token, SIZE == 0 ? 0 : column / max(SIZE, 1));
}

Codes callers_codes(uint column) {
    const uint64_t row = address(p.x.src) + element_index(p.x.src, token, 0);
    Codes c = Codes(uvec2(0), 0);
    EACH (i, OCTET)
        if (column + i < p.x.width) c.bytes[i / 4] |= uint(Byte(row + column + i).value) << i % 4 * 8;
    if (column < p.x.width) c.scale = flush(Float(scale_at(column)).value);
    if (SIZE != 0) c.scale = ls_block_input_scale(c.scale);
    return c;
}

void store_scale(uint index, float scale) {
    Float(p.prepared.scales + 4 * (index * p.prepared.pitch + token)).value = scale;
}

void store_for_tiles(Codes c, uint column) {
    const int own = byte_sum(c.bytes);
    const uint sum = uint(own + subgroupShuffleXor(own, 1));
    if (column >= padded) return;
    Pair(p.prepared.values + (token * padded + column)).value = c.bytes;
    if (column % BLOCK == 0) store_scale(column / BLOCK, c.scale);
    if (p.prepared.sums != 0 && column % HALF_BLOCK == 0)
        Word(p.prepared.sums + 4 * (column / HALF_BLOCK * p.prepared.pitch + token)).value = sum;
}

void store_codes(Codes c, uint column) {
    const uint64_t row = address(p.dst) + element_index(p.dst, token, 0);
    if (column >= p.x.width) return;
    if (ALIGNED != 0)
        Pair(row + column).value = c.bytes;
    else
        EACH (i, OCTET)
            if (column + i < p.x.width) Byte(row + column + i).value = uint8_t(c.bytes[i / 4] >> i % 4 * 8);
    if (SIZE == 0 ? column == 0 : column % max(SIZE, 1) == 0) Float(scale_at(column)).value = c.scale;
}

void store_remainder(Octet x, Codes c, uint column) {
    EACH (i, OCTET) x[i] = ls_remainder(x[i], unpack_bytes(c.bytes[i / 4])[i % 4], c.scale);
    store_octet(p.dst, F32, token, column, p.x.width, x);
}

void main() {
    token = workgroup();
    padded = ceil_div(p.x.width, SPAN) * SPAN;
    if (token >= p.prepared.tokens) return;
    const uint row = STEP == ROUTED ? row_at_place(p.prepared.places, token) : token;
    if (row == NO_ROW) return;
    if (KIND != TILE_COPY) measure_input(source_row(row), SIZE, true);
    for (uint first = 0; first < padded; first += GROUP * OCTET) {
        const uint column = first + thread() * OCTET;
        Octet x = KIND == TILE_COPY ? zeros() : input_at(source_row(row), column);
        if (KIND == TILE_GRID) {
            const float scale = put_on_grid(x);
            if (column < padded && column % SPAN == 0) store_scale(column / SPAN, scale);
        }
        if (KIND == TILE_GRID) {
            if (column < padded)
                Quad(p.prepared.values + 16 * sliced_index(p.prepared.pitch, column / OCTET, token)).value =
                    pack_codes(x);
            continue;
        }
        if (KIND == TILE_FLOATS) {
            if (column < padded)
                EACH (i, 2) Quad(p.prepared.values + 4 * (token * padded + column + 4 * i)).value = quad_of(x, i);
            continue;
        }
        if (KIND == TILE_SUBSCALED) {
            float scale;
            store_for_tiles(quantize_subscaled(x, scale), column);
            if (column < padded && column % SPAN == 0) store_scale(padded / BLOCK + column / SPAN, scale);
            continue;
        }
        const Codes c = KIND == TILE_COPY ? callers_codes(column) : quantize_octet(x, SIZE);
        if (KIND == CODES)
            store_codes(c, column);
        else if (KIND == REMAINDER)
            store_remainder(x, c, column);
        else
            store_for_tiles(c, column);
    }
}
