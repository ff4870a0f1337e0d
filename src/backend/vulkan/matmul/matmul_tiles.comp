// The prefill matmul for quantized weights. A workgroup of 128 threads makes a tile of 64 rows by 64 tokens, over all
// the columns. A step is 128 columns: a thread unpacks 64 of one row to signed bytes in shared memory, beside the
// tokens' codes, while the next step's loads are in flight. With cooperative matrices, the subgroups lie in two rows
// over the tile. With byte dots, a thread has 4 rows by 8 tokens. Either way it keeps the span's sums and the totals in
// registers.
#version 460
#extension GL_GOOGLE_include_directive : require
#ifdef MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#endif
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/matmul/weights.glsl"

layout(push_constant) uniform Arguments { ls_vk_matmul_tiles p; };

#include "backend/vulkan/matmul/tile.glsl"

const uint STEP_PIECES = CODE_TILE_GROUP / STRIP, STEP_COLUMNS = STEP_PIECES * PIECE,
           STEP_UNITS = STEP_PIECES * PIECE_UNITS;
const uint STEP_QUADS = STEP_COLUMNS / 16, THREAD_QUADS = TILE_TOKENS * STEP_QUADS / CODE_TILE_GROUP;

// A matrix that is deeper than a unit sees one at a time if a block's two units have zeros between them.
#ifdef MATRICES
const bool SPACED = MATRIX_DEPTH > UNIT;
#else
const bool SPACED = false;
#endif

// In octets. Each pitch is an odd number of 16 bytes, which spreads the rows over the banks.
const uint SPACED_BLOCK = 3 * HALF_BLOCK / OCTET;
const uint INPUT_PITCH = STEP_COLUMNS / OCTET + 2, TOTAL_PITCH = STRIP / 2 + 2;
const uint WEIGHT_PITCH = SPACED ? STEP_COLUMNS / BLOCK * SPACED_BLOCK + 2 : INPUT_PITCH;
shared uvec2 stage[STRIP * WEIGHT_PITCH + TILE_TOKENS * INPUT_PITCH];

uint weights_at(uint slot) { return slot * WEIGHT_PITCH; }
uint input_at(uint token) { return STRIP * WEIGHT_PITCH + token * INPUT_PITCH; }
uint total_at(uint token, uint row) { return token * TOTAL_PITCH + row / 2; }

// Lists with a word for each slot or token. For each unit: the scale or sub-scale of each term, the input's scale, and
// the sum of its codes. Then the span's scale of each term, and the input's if its blocks have sub-scales.
const uint INPUT_SCALE = TERMS, INPUT_SUM = TERMS + 1, UNIT_LISTS = 2 * TERMS;
shared int terms[(STEP_UNITS * UNIT_LISTS + TERMS + uint(SUBSCALED_INPUT)) * STRIP];

uint unit_list(uint unit, uint list) { return (unit * UNIT_LISTS + list) * STRIP; }
uint span_list(uint term) { return unit_list(STEP_UNITS, term); }

// The two ways to multiply what is staged. A thread holds its part of the tile as
// fragments: cooperative matrices if MATRICES is defined, and otherwise single elements. Rows are staged in slots, and
// the terms of a slot or a token are read as a fragment too, so no code depends on which thread has which element.

#ifdef MATRICES

#define Fragment coopmat<int, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_TOKENS, gl_MatrixUseAccumulator>
#define WeightFragment coopmat<int8_t, gl_ScopeSubgroup, MATRIX_ROWS, MATRIX_DEPTH, gl_MatrixUseA>
#define InputFragment coopmat<int8_t, gl_ScopeSubgroup, MATRIX_DEPTH, MATRIX_TOKENS, gl_MatrixUseB>
#define EACH_ELEMENT(e, fragment) [[unroll]] for (int e = 0; e < fragment.length(); e++)
#define ELEMENT(fragment, e) fragment[e]

// Subgroups lie in two rows over the tile.
const uint ACROSS = CODE_TILE_GROUP / SUBGROUP / 2;
const uint DOWN_FRAGMENTS = STRIP / 2 / MATRIX_ROWS, ACROSS_FRAGMENTS = TILE_TOKENS / ACROSS / MATRIX_TOKENS;

uint slot_of(uint row) { return row; }
uint first_slot(uint r) { return (gl_SubgroupID % 2 * DOWN_FRAGMENTS + r) * MATRIX_ROWS; }
uint first_token(uint t) { return (gl_SubgroupID / 2 * ACROSS_FRAGMENTS + t) * MATRIX_TOKENS; }

// With a stride of 0, every token gets the same column, or every slot the same row.
Fragment slot_terms(uint first, uint r) {
    Fragment f;
    coopMatLoad(f, terms, first + first_slot(r), 0, gl_CooperativeMatrixLayoutColumnMajor);
    return f;
}

Fragment token_terms(uint first, uint t) {
    Fragment f;
    coopMatLoad(f, terms, first + first_token(t), 0, gl_CooperativeMatrixLayoutRowMajor);
    return f;
}

#else

#define Fragment int
#define EACH_ELEMENT(e, fragment)
#define ELEMENT(fragment, e) fragment

// A thread has four adjacent rows, whose slots lie apart so that neighbours read different banks.
const uint DOWN_FRAGMENTS = 4, ACROSS_FRAGMENTS = 8, DOWN = STRIP / DOWN_FRAGMENTS;

uint slot_of(uint row) { return row / DOWN_FRAGMENTS + row % DOWN_FRAGMENTS * DOWN; }
uint first_slot(uint r) { return thread() % DOWN + r * DOWN; }
uint first_token(uint t) { return thread() / DOWN + t * (TILE_TOKENS / ACROSS_FRAGMENTS); }
Fragment slot_terms(uint first, uint r) { return terms[first + first_slot(r)]; }
Fragment token_terms(uint first, uint t) { return terms[first + first_token(t)]; }

#endif

#define EACH_FRAGMENT(r, t)                                                                                            \
    EACH (r, DOWN_FRAGMENTS)                                                                                           \
        EACH (t, ACROSS_FRAGMENTS)

Fragment dots[DOWN_FRAGMENTS][ACROSS_FRAGMENTS], totals[DOWN_FRAGMENTS][ACROSS_FRAGMENTS];

#ifdef MATRICES

void add_dots(uint unit) {
    const uint w_first = SPACED ? unit / 2 * SPACED_BLOCK + unit % 2 * UNIT / OCTET : unit * UNIT / OCTET;
    const uint x_first = (SPACED ? unit - unit % 2 : unit) * UNIT / OCTET;
    EACH (k, SPACED ? 1 : UNIT / MATRIX_DEPTH) {
        WeightFragment w[DOWN_FRAGMENTS];
        EACH (r, DOWN_FRAGMENTS)
            coopMatLoad(w[r], stage, weights_at(first_slot(r)) + w_first + k * MATRIX_DEPTH / OCTET, WEIGHT_PITCH,
                        gl_CooperativeMatrixLayoutRowMajor);
        EACH (t, ACROSS_FRAGMENTS) {
            InputFragment x;
            coopMatLoad(x, stage, input_at(first_token(t)) + x_first + k * MATRIX_DEPTH / OCTET, INPUT_PITCH,
                        gl_CooperativeMatrixLayoutColumnMajor);
            EACH (r, DOWN_FRAGMENTS) dots[r][t] = coopMatMulAdd(w[r], x, dots[r][t]);
        }
    }
}

void stage_totals() {
    EACH_FRAGMENT (r, t)
        coopMatStore(totals[r][t], stage, total_at(first_token(t), first_slot(r)), TOTAL_PITCH,
                     gl_CooperativeMatrixLayoutColumnMajor);
}

#else

void add_dots(uint unit) {
    EACH (octet, UNIT / OCTET) {
        uvec2 w[DOWN_FRAGMENTS];
        EACH (r, DOWN_FRAGMENTS) w[r] = stage[weights_at(first_slot(r)) + unit * UNIT / OCTET + octet];
        EACH (t, ACROSS_FRAGMENTS) {
            const uvec2 x = stage[input_at(first_token(t)) + unit * UNIT / OCTET + octet];
            EACH (r, DOWN_FRAGMENTS)
                EACH (i, 2) dots[r][t] += byte_dot(w[r][i], x[i]);
        }
    }
}

void stage_totals() {
    EACH (t, ACROSS_FRAGMENTS)
        EACH (i, 2)
            stage[total_at(first_token(t), first_slot(0) * DOWN_FRAGMENTS) + i] =
                uvec2(totals[2 * i][t], totals[2 * i + 1][t]);
}

#endif

// ---- From memory to the stage. For the terms, a thread has the same number as a row and as a token ----

struct Fetched {
    Piece w;
    uvec4 x[THREAD_QUADS];
    uint scales[PIECE / BLOCK], sums[PIECE / HALF_BLOCK], span_scale;
} fetched;

uint own_piece(uint step) { return step * STEP_PIECES + thread() / STRIP; }
uint term_word(uint64_t array, uint index) {
    return FixedWord(array + 4 * (index * p.x.pitch + tile_token + thread() % STRIP)).value;
}

void fetch(uint step) {
    const uint piece = own_piece(step);
    fetched.w = fetch_piece(p.w, tile_row + thread() % STRIP, piece / SPAN_PIECES, piece % SPAN_PIECES);
    EACH (i, THREAD_QUADS) {
        const uint quad = i * CODE_TILE_GROUP + thread(), token = tile_token + quad / STEP_QUADS;
        fetched.x[i] =
            FixedQuad(p.x.values + (token * p.w.spans * SPAN + step * STEP_COLUMNS + quad % STEP_QUADS * 16)).value;
    }
    if (HAS_BLOCK_SCALES)
        EACH (i, PIECE / BLOCK) fetched.scales[i] = term_word(p.x.scales, piece * PIECE / BLOCK + i);
    if (HAS_SPAN_SCALES) fetched.scales[0] = term_word(p.x.scales, piece / SPAN_PIECES * SPAN / BLOCK);
    if (SUBSCALED_INPUT) fetched.span_scale = term_word(p.x.scales, p.w.spans * SPAN_BLOCKS + piece / SPAN_PIECES);
    if (HAS_MINIMA)
        EACH (i, PIECE / HALF_BLOCK) fetched.sums[i] = term_word(p.x.sums, piece * PIECE / HALF_BLOCK + i);
}

void stage_codes() {
    const uint row = weights_at(slot_of(thread() % STRIP)), first = thread() / STRIP * PIECE / OCTET;
    EACH (i, PIECE / OCTET) {
        const uint block = (first + i) / 4, place = SPACED ? block * SPACED_BLOCK + i % 2 + i % 4 / 2 * 4 : first + i;
        stage[row + place] = uvec2(levels(fetched.w, 2 * i), levels(fetched.w, 2 * i + 1));
        if (SPACED && i % 4 < 2) stage[row + place + 2] = uvec2(0);
    }
    EACH (i, THREAD_QUADS) {
        const uint quad = i * CODE_TILE_GROUP + thread(), place = input_at(quad / STEP_QUADS) + quad % STEP_QUADS * 2;
        stage[place] = fetched.x[i].xy;
        stage[place + 1] = fetched.x[i].zw;
    }
}

void stage_terms(uint step) {
    const uint token = thread() % STRIP, slot = slot_of(token);
    EACH (i, PIECE_UNITS) {
        const uint unit = thread() / STRIP * PIECE_UNITS + i;
        EACH (term, TERMS)
            terms[unit_list(unit, term) + slot] =
                HAS_BLOCK_SCALES
                    ? floatBitsToInt(unit_scale(fetched.w, thread(), own_piece(step) % SPAN_PIECES, i, term))
                    : unit_subscale(fetched.w, own_piece(step) % SPAN_PIECES, i, term);
        if (HAS_BLOCK_SCALES || i == 0) terms[unit_list(unit, INPUT_SCALE) + token] = int(fetched.scales[i % 2]);
        if (HAS_MINIMA)
            terms[unit_list(unit, INPUT_SUM) + token] =
                int(UNIT == HALF_BLOCK ? fetched.sums[i] : fetched.sums[2 * i % 4] + fetched.sums[2 * i % 4 + 1]);
    }
    if (ON_BLOCK_GRID && thread() < STRIP) terms[span_list(OF_SCALE) + slot] = int(fetched.w.span_scale);
    if (SUBSCALED_INPUT && thread() < STRIP) terms[span_list(INPUT_SCALE) + token] = int(fetched.span_scale);
    if (HAS_SPAN_SCALES && !ON_BLOCK_GRID && thread() < STRIP)
        EACH (term, TERMS) terms[span_list(term) + slot] = floatBitsToInt(unit_scale(fetched.w, thread(), 0, 0, term));
}

// ---- Sums ----

// Of the span so far. With block scales, the first holds the float sum; with sub-scales, each holds a term's integer
// dot, or on the grid the first holds both.
Fragment span_sums[2][DOWN_FRAGMENTS][ACROSS_FRAGMENTS];

// With an exact fma, a dot that starts at LS_MAGIC_BITS needs no conversion: see ls_block_input_scale.
const bool FROM_MAGIC = HAS_BLOCK_SCALES && FUSES != 0;

int scaled_sum(int sum, int whole, bool from_magic, int x_scale, int w_scale) {
    const float scale = intBitsToFloat(x_scale);
    const float product =
        from_magic ? fmaf(intBitsToFloat(whole), scale, ls_fmul(scale, -LS_MAGIC)) : ls_fmul(float(whole), scale);
    return floatBitsToInt(fmaf(product, intBitsToFloat(w_scale), intBitsToFloat(sum)));
}

void add_unit(uint unit) {
    if (!HAS_ROW_SCALES)
        EACH_FRAGMENT (r, t) dots[r][t] = Fragment(FROM_MAGIC ? int(LS_MAGIC_BITS) : 0);
    add_dots(unit);
    if (HAS_ROW_SCALES) return; // nothing comes between ternary codes and the end of the span
    EACH (term, TERMS) {
        Fragment w[DOWN_FRAGMENTS];
        EACH (r, DOWN_FRAGMENTS) w[r] = slot_terms(unit_list(unit, term), r);
        EACH (t, ACROSS_FRAGMENTS) {
            Fragment x_scale, x_sum;
            if (HAS_BLOCK_SCALES) x_scale = token_terms(unit_list(unit, INPUT_SCALE), t);
            if (term == OF_MINIMUM) x_sum = token_terms(unit_list(unit, INPUT_SUM), t);
            EACH (r, DOWN_FRAGMENTS)
                EACH_ELEMENT (e, x_sum) {
                    const int whole = term == OF_SCALE ? ELEMENT(dots[r][t], e) : ELEMENT(x_sum, e);
                    if (HAS_BLOCK_SCALES)
                        ELEMENT(span_sums[0][r][t], e) =
                            scaled_sum(ELEMENT(span_sums[0][r][t], e), whole, FROM_MAGIC && term == OF_SCALE,
                                       ELEMENT(x_scale, e), ELEMENT(w[r], e));
                    else
                        ELEMENT(span_sums[ON_BLOCK_GRID ? 0 : term][r][t], e) += whole * ELEMENT(w[r], e);
                }
        }
    }
}

Fragment grid_terms(uint r, uint t) {
    Fragment sum = span_sums[0][r][t], w_scale = slot_terms(span_list(OF_SCALE), r);
    Fragment x_scale = token_terms(HAS_CENTRES ? unit_list(0, INPUT_SCALE) : span_list(INPUT_SCALE), t);
    EACH_ELEMENT (e, sum)
        ELEMENT(sum, e) =
            floatBitsToInt(ls_grid_term(HAS_CENTRES ? float(ELEMENT(sum, e)) : intBitsToFloat(ELEMENT(sum, e)),
                                        intBitsToFloat(ELEMENT(x_scale, e)), intBitsToFloat(ELEMENT(w_scale, e))));
    return sum;
}

Fragment span_sum(uint r, uint t) {
    if (ON_BLOCK_GRID) return grid_terms(r, t);
    if (HAS_BLOCK_SCALES) return span_sums[0][r][t];
    Fragment sum = Fragment(0), x_scale = token_terms(unit_list(0, INPUT_SCALE), t);
    EACH (term, TERMS) {
        Fragment whole = dots[r][t], w_scale = slot_terms(span_list(term), r);
        if (HAS_SUBSCALES) whole = span_sums[term][r][t];
        EACH_ELEMENT (e, sum)
            ELEMENT(sum, e) =
                scaled_sum(ELEMENT(sum, e), ELEMENT(whole, e), false, ELEMENT(x_scale, e), ELEMENT(w_scale, e));
    }
    return sum;
}

void start_span() {
    EACH_FRAGMENT (r, t) dots[r][t] = span_sums[0][r][t] = span_sums[1][r][t] = Fragment(0);
}

void end_span() {
    EACH_FRAGMENT (r, t) {
        Fragment sum = span_sum(r, t);
        EACH_ELEMENT (e, sum)
            ELEMENT(totals[r][t], e) = int(add_span(uint(ELEMENT(totals[r][t], e)), uint(ELEMENT(sum, e))));
    }
    start_span();
}

// The totals pass through the stage, so that neighbouring threads store neighbouring rows.
void tile_epilogue() {
    if (ONE_DOT)
        EACH_FRAGMENT (r, t) totals[r][t] = dots[r][t];
    stage_totals();
    barrier();
    const uint row = thread() % (STRIP / 4) * 4, end = min(TILE_TOKENS, p.x.tokens - tile_token);
    [[dont_unroll]] for (uint token = thread() / (STRIP / 4); token < end; token += CODE_TILE_GROUP / (STRIP / 4)) {
        const float scale = ONE_DOT ? ls_from_bits(FixedWord(p.x.scales + 4 * (tile_token + token)).value) : 0;
        epilogue_in_tile(uvec4(stage[total_at(token, row)], stage[total_at(token, row) + 1]), token, row, scale);
    }
}

void main() {
    const uint steps = ceil_div(p.w.blocks * BLOCK_COLUMNS, STEP_COLUMNS);
    if (!find_tile()) return;
    EACH_FRAGMENT (r, t) totals[r][t] = Fragment(0);
    start_span();
    fetch(0);
    [[dont_unroll]] for (uint step = 0; step < steps; step++) {
        stage_codes();
        if (!ONE_DOT) stage_terms(step);
        barrier();
        if (step + 1 < steps) fetch(step + 1);
        for (uint unit = 0; unit < STEP_UNITS; unit++) add_unit(unit);
        if (!ONE_DOT && ((step + 1) % (SPAN / STEP_COLUMNS) == 0 || step + 1 == steps)) end_span();
        barrier();
    }
    tile_epilogue();
}
