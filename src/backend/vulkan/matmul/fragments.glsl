// The two ways in which matmul_tiles.comp multiplies what it has staged. A thread holds its part of the tile as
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
