// The prefill matmul for F16 and BF16 weights. A workgroup of 128 threads makes a tile of 64 rows by 64 tokens with
// product.glsl. A step is 64 columns: a thread turns an octet of four rows into f16 in shared memory, while the next
// step's loads are in flight. The tokens' codes come straight from the quantizer's output.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/matmul/weights.glsl"

layout(push_constant) uniform Arguments { ls_vk_matmul_tiles p; };

#include "backend/vulkan/matmul/tile.glsl"

const uint ROW_QUADS = STRIP / 4, STEP_OCTETS = PRODUCT_GROUP / ROW_QUADS, STEP_COLUMNS = STEP_OCTETS * OCTET;
const uint WEIGHT_PITCH = STEP_OCTETS + 1, PRODUCT_ROWS = STRIP, STAGE_QUADS = STRIP * WEIGHT_PITCH;
#include "backend/vulkan/common/product.glsl"

shared float weight_scales[STRIP], input_scales[TILE_TOKENS];

uvec4 fetched[OCTET / 2]; // [pair of columns][row]
Tile totals;

// A thread's four adjacent rows are staged in slots that lie apart, so that neighbours use different banks.
uint own_row() { return thread() % ROW_QUADS * 4; }
uint slot_of(uint row) { return row / 4 + row % 4 * ROW_QUADS; }

// Past the last column comes the last octet again, where the input is zeros.
void fetch(uint first) {
    const uint column = min(first + thread() / ROW_QUADS * OCTET, padded_columns(p.w) - OCTET);
    EACH (i, OCTET / 2) fetched[i] = fetch_floats(p.w, tile_row + own_row(), column + 2 * i);
}

void stage_weights() {
    EACH (r, 4) {
        Octet codes; // by way of LS_MAGIC, since a conversion is slower than two additions
        EACH (i, OCTET) codes[i] = ls_fsub(intBitsToFloat(LS_MAGIC_BITS + grid_codes(fetched[i / 2], i)[r]), LS_MAGIC);
        stage[slot_of(own_row() + r) * WEIGHT_PITCH + thread() / ROW_QUADS] = pack_codes(codes);
    }
}

// The first half of the threads have the rows', and the rest the tokens'.
float fetch_scale(uint span) {
    if (thread() < STRIP) return grid_scale(p.w, tile_row + thread(), span);
    return ls_from_bits(FixedWord(p.x.scales + 4 * (span * p.x.pitch + tile_token + thread() - STRIP)).value);
}

void stage_scale(float scale) {
    if (thread() < STRIP)
        weight_scales[slot_of(thread())] = scale;
    else
        input_scales[thread() - STRIP] = scale;
}

void end_span() {
    EACH_FRAGMENT (r, c) {
        Fragment weight_scale, input_scale;
        LOAD_BY_ROW(weight_scale, weight_scales, r);
        LOAD_BY_COLUMN(input_scale, input_scales, c);
        EACH_ELEMENT (e, input_scale)
            ELEMENT(totals[r][c], e) =
                ls_fadd(ELEMENT(totals[r][c], e),
                        ls_grid_term(ELEMENT(dots[r][c], e), ELEMENT(input_scale, e), ELEMENT(weight_scale, e)));
    }
    clear_dots();
}

void main() {
    if (!find_tile()) return;
    const uint columns = padded_columns(p.w);
    EACH_FRAGMENT (r, c) totals[r][c] = Fragment(0);
    clear_dots();
    fetch(0);
    float scale;
    [[dont_unroll]] for (uint first = 0, next; first < columns; first = next) {
        next = first + STEP_COLUMNS;
        const bool ends_span = next % SPAN == 0 || next >= columns;
        if (first % SPAN == 0) scale = fetch_scale(first / SPAN);
        stage_weights();
        if (ends_span) stage_scale(scale);
        barrier();
        if (next < columns) fetch(next);
        const uint slices = min(STEP_COLUMNS, p.w.spans * SPAN - first) / SLICE;
        multiply(Staged(0, WEIGHT_PITCH),
                 Columns(p.x.values + 2 * first * p.x.pitch, tile_token, p.x.pitch, slices, ~0u), STEP_COLUMNS / SLICE);
        if (ends_span) end_span();
        barrier();
    }
    EACH_FRAGMENT (r, c) share(totals[r][c], r, c);
    barrier();
    const uint end = min(TILE_TOKENS, p.x.tokens - tile_token);
    [[dont_unroll]] for (uint token = thread() / ROW_QUADS; token < end; token += PRODUCT_GROUP / ROW_QUADS) {
        vec4 four;
        EACH (r, 4) four[r] = shared_product(slot_of(own_row() + r), token);
        epilogue_in_tile(ls_bits(four), token, own_row(), 0);
    }
}
