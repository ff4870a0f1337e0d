// The prefill matmul for F32 weights, in f32 fma. A workgroup of 256 threads makes a tile of 64 rows by 64 tokens,
// and stages 32 columns at a time in shared memory. A thread keeps the contract's four chains for 4 rows by 4 tokens.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/matmul/weights.glsl"

layout(push_constant) uniform Arguments { ls_vk_matmul_tiles p; };

#include "backend/vulkan/matmul/tile.glsl"

const uint SIDE = 4, DOWN = STRIP / SIDE, BLOCK_QUADS = BLOCK / CHAINS, THREAD_QUADS = BLOCK * DOWN / FLOAT_TILE_GROUP;

shared vec4 w_stage[BLOCK][DOWN], x_stage[TILE_TOKENS][BLOCK_QUADS + 1];

uvec4 w_fetched[THREAD_QUADS], x_fetched[THREAD_QUADS];
vec4 chains[SIDE][CHAINS]; // [token][chain], each of four rows

uint own_token(uint t) { return thread() / DOWN + t * (TILE_TOKENS / SIDE); }

void fetch(uint block) {
    EACH (i, THREAD_QUADS) {
        const uint quad = i * FLOAT_TILE_GROUP + thread(), token = tile_token + quad / BLOCK_QUADS;
        w_fetched[i] = fetch_floats(p.w, tile_row + quad % DOWN * SIDE, block * BLOCK + quad / DOWN);
        x_fetched[i] =
            FixedQuad(p.x.values + 4 * (token * p.w.spans * SPAN + block * BLOCK + quad % BLOCK_QUADS * 4)).value;
    }
}

void stage_block() {
    EACH (i, THREAD_QUADS) {
        const uint quad = i * FLOAT_TILE_GROUP + thread();
        w_stage[quad / DOWN][quad % DOWN] = widen_floats(w_fetched[i], quad / DOWN);
        x_stage[quad / BLOCK_QUADS][quad % BLOCK_QUADS] = ls_from_bits(x_fetched[i]);
    }
}

void add_quad(uint quad) {
    vec4 w[CHAINS];
    EACH (c, CHAINS) w[c] = w_stage[quad * CHAINS + c][thread() % DOWN];
    EACH (t, SIDE) {
        const vec4 x = x_stage[own_token(t)][quad];
        EACH (c, CHAINS)
            EACH (r, SIDE) chains[t][c][r] = fmaf(w[c][r], x[c], chains[t][c][r]);
    }
}

float span_sum(uint t, uint r) {
    return ls_fadd(ls_fadd(ls_fadd(chains[t][0][r], chains[t][1][r]), chains[t][2][r]), chains[t][3][r]);
}

void main() {
    if (!find_tile()) return;
    uvec4 totals[SIDE] = {uvec4(0), uvec4(0), uvec4(0), uvec4(0)};
    const uint blocks = padded_columns(p.w) / BLOCK;
    fetch(0);
    for (uint first = 0; first < blocks; first += SPAN_BLOCKS) {
        EACH (t, SIDE)
            EACH (c, CHAINS) chains[t][c] = vec4(0);
        [[dont_unroll]] for (uint block = first; block < min(first + SPAN_BLOCKS, blocks); block++) {
            stage_block();
            barrier();
            if (block + 1 < blocks) fetch(block + 1);
            for (uint quad = 0; quad < BLOCK_QUADS; quad++) add_quad(quad);
            barrier();
        }
        EACH (t, SIDE)
            EACH (r, SIDE) totals[t][r] = add_span(totals[t][r], ls_bits(span_sum(t, r)));
    }
    [[dont_unroll]] for (uint t = 0; t < SIDE && tile_token + own_token(t) < p.x.tokens; t++) {
        epilogue_in_tile(totals[0], own_token(t), thread() % DOWN * SIDE, 0);
        EACH (i, SIDE - 1) totals[i] = totals[i + 1]; // an index that varied would take them out of registers
    }
}
