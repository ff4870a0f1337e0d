// The exact product of f16 codes on the grid. A workgroup of 128 threads multiplies PRODUCT_ROWS rows in shared memory
// by 64 columns that come straight from global memory, where they lie as [slice of 16 codes][column].
//
// A thread holds its part of the result as fragments. With HALF_MATRICES they are cooperative matrices, and subgroups
// lie side by side, so that each column is fetched once. Otherwise they are single floats, four columns of some rows.
//
// The shader first defines PRODUCT_ROWS and STAGE_QUADS.

const uint PRODUCT_PITCH = PRODUCT_COLUMNS / 4 + 1, SLICE_OCTETS = SLICE / OCTET;

shared uvec4 stage[STAGE_QUADS];                       // octets of the rows
shared vec4 shared_tile[PRODUCT_ROWS * PRODUCT_PITCH]; // see share

struct Staged {
    uint first, pitch;
};

// Those from `first` on, of `count`. Past the last column or slice comes the last again.
struct Columns {
    uint64_t address;
    uint first, count, slices;
    uint mask; // for each pair of codes
};

#ifdef HALF_MATRICES

#define Fragment coopmat<float, gl_ScopeSubgroup, HALF_ROWS, HALF_COLUMNS, gl_MatrixUseAccumulator>
#define RowFragment coopmat<float16_t, gl_ScopeSubgroup, HALF_ROWS, HALF_DEPTH, gl_MatrixUseA>
#define ColumnFragment coopmat<float16_t, gl_ScopeSubgroup, HALF_DEPTH, HALF_COLUMNS, gl_MatrixUseB>
#define EACH_ELEMENT(e, fragment) [[unroll]] for (int e = 0; e < fragment.length(); e++)
#define ELEMENT(fragment, e) fragment[e]

const uint SUBGROUPS = PRODUCT_GROUP / SUBGROUP, SIDE_BY_SIDE = PRODUCT_COLUMNS / HALF_COLUMNS;
const uint ACROSS = SUBGROUPS < SIDE_BY_SIDE ? SUBGROUPS : SIDE_BY_SIDE, DOWN = SUBGROUPS / ACROSS;
const uint DOWN_FRAGMENTS = (PRODUCT_ROWS - 1) / (DOWN * HALF_ROWS) + 1, ACROSS_FRAGMENTS = SIDE_BY_SIDE / ACROSS;

uint first_row_of(uint r) { return (r * DOWN + gl_SubgroupID / ACROSS % DOWN) * HALF_ROWS; }
uint first_column_of(uint c) { return (c * ACROSS + gl_SubgroupID % ACROSS) * HALF_COLUMNS; }

// From a shared list with a float for each row or column, which a stride of 0 repeats.
#define LOAD_BY_ROW(fragment, list, r)                                                                                 \
    coopMatLoad(fragment, list, first_row_of(r), 0, gl_CooperativeMatrixLayoutColumnMajor)
#define LOAD_BY_COLUMN(fragment, list, c)                                                                              \
    coopMatLoad(fragment, list, first_column_of(c), 0, gl_CooperativeMatrixLayoutRowMajor)

#else

#define Fragment float
#define EACH_ELEMENT(e, fragment)
#define ELEMENT(fragment, e) fragment

const uint ACROSS_FRAGMENTS = 4, ACROSS = PRODUCT_COLUMNS / ACROSS_FRAGMENTS, DOWN = PRODUCT_GROUP / ACROSS;
const uint DOWN_FRAGMENTS = PRODUCT_ROWS / DOWN;

uint first_row_of(uint r) { return r * DOWN + thread() / ACROSS; }
uint first_column_of(uint c) { return c * ACROSS + thread() % ACROSS; }

#define LOAD_BY_ROW(fragment, list, r) fragment = list[first_row_of(r)]
#define LOAD_BY_COLUMN(fragment, list, c) fragment = list[first_column_of(c)]

#endif

#define Tile Fragment[DOWN_FRAGMENTS][ACROSS_FRAGMENTS]
#define EACH_FRAGMENT(r, c)                                                                                            \
    EACH (r, DOWN_FRAGMENTS)                                                                                           \
        EACH (c, ACROSS_FRAGMENTS)

Tile dots;

#ifdef HALF_MATRICES

layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer Quads { uvec4 at[]; };

ColumnFragment fetch_columns(Columns b, uint octet, uint c) {
    const uint column = min(b.first + first_column_of(c), b.count - HALF_COLUMNS);
    const uint slice = min(octet / SLICE_OCTETS, b.slices - 1);
    ColumnFragment f;
    coopMatLoad(f, Quads(b.address).at, sliced_index(b.count, slice * SLICE_OCTETS + octet % SLICE_OCTETS, column),
                SLICE_OCTETS, gl_CooperativeMatrixLayoutColumnMajor);
    if (b.mask != ~0u) [[unroll]]
        for (int e = 0; e < f.length(); e += 2) {
            const f16vec2 pair = unpackFloat2x16(packFloat2x16(f16vec2(f[e], f[e + 1])) & b.mask);
            f[e] = pair.x;
            f[e + 1] = pair.y;
        }
    return f;
}

// Adds to the dots. `slices` is a constant, and if the columns have fewer, the rows end in zeros.
void multiply(Staged a, Columns b, uint slices) {
    EACH (k, slices * SLICE / HALF_DEPTH) {
        const uint octet = k * HALF_DEPTH / OCTET;
        ColumnFragment columns[ACROSS_FRAGMENTS];
        EACH (c, ACROSS_FRAGMENTS) columns[c] = fetch_columns(b, octet, c);
        EACH (r, DOWN_FRAGMENTS) {
            RowFragment rows;
            coopMatLoad(rows, stage, a.first + first_row_of(r) * a.pitch + octet, a.pitch,
                        gl_CooperativeMatrixLayoutRowMajor);
            EACH (c, ACROSS_FRAGMENTS) dots[r][c] = coopMatMulAdd(rows, columns[c], dots[r][c]);
        }
    }
}

void share(Fragment f, uint r, uint c) {
    coopMatStore(f, shared_tile, first_row_of(r) * PRODUCT_PITCH + first_column_of(c) / 4, PRODUCT_PITCH,
                 gl_CooperativeMatrixLayoutRowMajor);
}

#else

uvec4 fetch_column(Columns b, uint octet, uint c) {
    return FixedQuad(b.address + 16 * sliced_index(b.count, octet, min(b.first + first_column_of(c), b.count - 1)))
        .value;
}

// If NVIDIA's compiler knew the columns' slices, it would unroll the loop past what its caches hold.
void multiply(Staged a, Columns b, uint slices) {
    const uint octets = b.slices * SLICE_OCTETS;
    uvec4 next[ACROSS_FRAGMENTS];
    EACH (c, ACROSS_FRAGMENTS) next[c] = fetch_column(b, 0, c);
    [[dont_unroll]] for (uint o = 0; o < octets; o++) {
        Octet columns[ACROSS_FRAGMENTS];
        EACH (c, ACROSS_FRAGMENTS) columns[c] = unpack_codes(next[c] & b.mask);
        EACH (c, ACROSS_FRAGMENTS) next[c] = fetch_column(b, min(o + 1, octets - 1), c);
        EACH (r, DOWN_FRAGMENTS) {
            const Octet row = unpack_codes(stage[a.first + first_row_of(r) * a.pitch + o]);
            EACH (i, OCTET)
                EACH (c, ACROSS_FRAGMENTS) dots[r][c] = fma(row[i], columns[c][i], dots[r][c]);
        }
    }
}

void share(Fragment f, uint r, uint c) {
    shared_tile[first_row_of(r) * PRODUCT_PITCH + first_column_of(c) / 4][first_column_of(c) % 4] = f;
}

#endif

void clear_dots() {
    EACH_FRAGMENT (r, c) dots[r][c] = Fragment(0);
}

vec4 shared_quad(uint row, uint quad) { return shared_tile[row * PRODUCT_PITCH + quad]; }
float shared_product(uint row, uint column) { return shared_tile[row * PRODUCT_PITCH + column / 4][column % 4]; }
