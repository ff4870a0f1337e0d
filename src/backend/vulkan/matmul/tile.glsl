// Where a workgroup's tile of a matmul lies. The shader has an ls_vk_matmul_tiles named p.
#include "backend/vulkan/matmul/output.glsl"

uint tile_row, tile_token;

// Returns whether there is one.
bool find_tile() {
    const uint tiles = p.x.pitch / TILE_TOKENS;
    tile_row = workgroup() / tiles * STRIP;
    tile_token = workgroup() % tiles * TILE_TOKENS;
    if (STEP == ROUTED) expert = expert_at_place(p.x.places, tile_token);
    return tile_row < p.w.rows && (STEP != ROUTED || row_at_place(p.x.places, tile_token) != NO_ROW);
}

// The token and the row count from the tile's first.
void epilogue_in_tile(uvec4 totals, uint token, uint row, float token_scale) {
    const uint of_dst = STEP == ROUTED ? row_at_place(p.x.places, tile_token + token) : tile_token + token;
    if (of_dst != NO_ROW) apply_epilogue(totals, of_dst, tile_row + row, token_scale);
}
