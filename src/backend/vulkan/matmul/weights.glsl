// Reading the layouts of quant/layout.h. LAYOUT's traits are constants, so each pipeline keeps only its own lines.

const uint BITS = LAYOUT & 0xFF, OFFSET = LAYOUT >> 8 & 0xFF;
const bool IS_FLOAT = (LAYOUT & FLOATING) != 0, HAS_ROW_SCALES = (LAYOUT & ROW_SCALES) != 0;

// A block format on the grid is summed as its kin are, and only a span ends otherwise. Centres stand in for the
// sub-scales of minima. Without them, the sub-scales of the weights and of the input stand in for block scales.
const bool ON_BLOCK_GRID = (LAYOUT & BLOCK_GRID) != 0, HAS_CENTRES = (LAYOUT & CENTRES) != 0;
const bool SUBSCALED_INPUT = ON_BLOCK_GRID && !HAS_CENTRES;
const bool HAS_BLOCK_SCALES = (LAYOUT & BLOCK_SCALES) != 0 || SUBSCALED_INPUT;
const bool HAS_SPAN_SCALES = (LAYOUT & (SPAN_SCALES | CENTRES)) != 0, HAS_MINIMA = (LAYOUT & (MINIMA | CENTRES)) != 0;
const bool HAS_SUBSCALES = (LAYOUT & (SUBSCALES_16 | SUBSCALES_32 | CENTRES)) != 0;
const bool HAS_POWERS = (LAYOUT & POWERS) != 0, ON_GRID = (LAYOUT & GRID) != 0;
const bool ONE_DOT = HAS_ROW_SCALES && !HAS_SPAN_SCALES; // for the whole row
const uint FLOAT_TYPE = BITS == 32 ? F32 : (LAYOUT & FLOAT_BF16) != 0 ? BF16 : F16;
const uint INPUT_BLOCK = ONE_DOT ? 0 : HAS_SPAN_SCALES || ON_GRID ? SPAN : BLOCK;

// Integer weights are read a piece at a time. A unit is the columns of a piece that share everything but their codes.
const uint PIECE = 64, SPAN_PIECES = SPAN / PIECE;
const uint UNIT = (LAYOUT & SUBSCALES_16) != 0 ? 16 : 32, PIECE_UNITS = PIECE / UNIT, UNIT_WORDS = UNIT / 4;

const uint LOW_BITS = BITS >= 8 ? 8 : BITS >= 4 ? 4 : 2, HIGH_BITS = IS_FLOAT ? 0 : BITS - LOW_BITS;
const uint BLOCK_COLUMNS = LOW_BITS == 2 ? PIECE : BLOCK, PIECE_BLOCKS = PIECE / BLOCK_COLUMNS;
const uint SPAN_BLOCKS = SPAN / BLOCK_COLUMNS;
const uint LOW_VECTORS = BLOCK_COLUMNS * LOW_BITS / 32, HIGH_VECTORS = BLOCK_COLUMNS * HIGH_BITS / 32;
const uint TERMS = HAS_MINIMA ? 2 : 1, OF_SCALE = 0, OF_MINIMUM = 1;
const uint SUBSCALE_BITS = TERMS * SPAN / UNIT == 32 ? 4 : 8,
           SUBSCALE_VECTORS = TERMS * SPAN / UNIT * SUBSCALE_BITS / 32;
const uint HEADER_BYTES = ON_BLOCK_GRID ? SPAN_BYTES - SPAN_BLOCKS * BLOCK_BYTES : 0;
const uint GRID_SUBSCALE_BITS = HAS_CENTRES ? 16 : (LAYOUT & FP4_CODEBOOK) != 0 ? 4 : 8;
const uint EACH_BYTE = 0x01010101u;

// One row's words, as they lie in memory. Nothing is computed as they are fetched, so the loads can stay in flight.
struct Piece {
    uint low[2][8], high[2][2];
    uint scales[2][2]; // [block][term], each for two rows, or for four if they are powers
    uint subscales[2]; // [term]. On the grid the first has all that the piece needs
    uint span_scale;   // on the grid
};

uint expert = 0; // whose matrix of a stack is read

uint64_t panel_at(ls_vk_matrix m, uint row) {
    return m.data + (expert * ceil_div(m.rows, STRIP) * (STRIP / PANEL) + row / PANEL) * m.panel_bytes;
}

float row_scale(ls_vk_matrix m, uint row) {
    return flush(ls_from_bits(FixedWord(panel_at(m, row) + (m.panel_bytes - 4 * (PANEL - row % PANEL))).value));
}

// Which group of four holds the sub-scales of a span's piece.
uint subscale_group(uint piece, uint term) { return (term * SPAN_PIECES + piece) * PIECE_UNITS / 4; }

// Blocks past the end of the row come with scales of zero.
Piece fetch_piece(ls_vk_matrix m, uint row, uint span, uint piece) {
    const uint64_t start = panel_at(m, row) + span * SPAN_BYTES;
    const uint64_t words = start + 4 * (row % PANEL), halves = start + 4 * (row % PANEL / (HAS_POWERS ? 4 : 2));
    Piece w;
    EACH (b, PIECE_BLOCKS) {
        const uint index = piece * PIECE_BLOCKS + b, low = HEADER_BYTES + index * BLOCK_BYTES,
                   high = low + LOW_VECTORS * VECTOR_BYTES;
        const uint scales =
            (HAS_SPAN_SCALES ? SPAN_BYTES : low + BLOCK_BYTES) - (HAS_POWERS ? PANEL : TERMS * HALVES_BYTES);
        EACH (v, LOW_VECTORS) w.low[b][v] = 0;
        EACH (v, HIGH_VECTORS) w.high[b][v] = 0;
        EACH (term, TERMS) w.scales[b][term] = 0;
        if (!HAS_SPAN_SCALES && may_have(WITH_SHORT_SPAN) && span * SPAN_BLOCKS + index >= m.blocks) continue;
        EACH (v, LOW_VECTORS) w.low[b][v] = FixedWord(words + low + v * VECTOR_BYTES).value;
        EACH (v, HIGH_VECTORS) w.high[b][v] = FixedWord(words + high + v * VECTOR_BYTES).value;
        if (!ONE_DOT && !ON_BLOCK_GRID)
            EACH (term, TERMS) w.scales[b][term] = FixedWord(halves + scales + term * HALVES_BYTES).value;
    }
    if (ON_BLOCK_GRID) {
        w.span_scale = FixedWord(words).value;
        w.subscales[0] =
            FixedWord(words + GRID_HEADER + piece * PIECE_UNITS * GRID_SUBSCALE_BITS / 32 * VECTOR_BYTES).value;
    } else if (HAS_SUBSCALES)
        EACH (term, TERMS)
            w.subscales[term] = FixedWord(words + SPAN_BLOCKS * BLOCK_BYTES +
                                          subscale_group(piece, term) % SUBSCALE_VECTORS * VECTOR_BYTES)
                                    .value;
    return w;
}

uint field(uint word, uint index, uint size) { return word >> index * size & EACH_BYTE * ((1u << size) - 1); }

// Four codes through ls_codebook.
uint codebook(uint codes) {
    uint result = 0;
    EACH (i, 4) {
        const uint code = codes >> 8 * i;
        uint four = pick(BITS > 2 && (code & 4) != 0, LEVELS_1, LEVELS_0);
        if (BITS > 3) four = pick((code & 8) != 0, pick((code & 4) != 0, LEVELS_3, LEVELS_2), four);
        result |= (four >> code % 4 * 8 & 0xFF) << 8 * i;
    }
    return result;
}

// Four adjacent codes, a byte each.
uint codes_of(Piece w, uint word) {
    const uint b = word / (BLOCK_COLUMNS / 4), group = word % (BLOCK_COLUMNS / 4), high_vectors = max(HIGH_VECTORS, 1);
    uint codes = field(w.low[b][group % LOW_VECTORS], group / LOW_VECTORS, LOW_BITS);
    if (HIGH_BITS != 0) codes |= field(w.high[b][group % high_vectors], group / high_vectors, HIGH_BITS) << LOW_BITS;
    return (LAYOUT & CODEBOOK) != 0 ? codebook(codes) : codes;
}

// The signed integers that they stand for. Adding 128 as well keeps each byte from borrowing.
uint levels(Piece w, uint word) {
    return OFFSET == 0 ? codes_of(w, word) : (codes_of(w, word) + EACH_BYTE * (128 - OFFSET)) ^ EACH_BYTE * 128;
}

float unit_scale(Piece w, uint row, uint piece, uint unit, uint term) {
    if (SUBSCALED_INPUT) {
        const int place = int((piece * PIECE_UNITS + unit) * GRID_SUBSCALE_BITS % 32);
        return float(GRID_SUBSCALE_BITS == 4 ? 1 << (w.subscales[0] >> place & 15) >> 1
                                             : bitfieldExtract(int(w.subscales[0]), place, 8));
    }
    const uint word = w.scales[unit * UNIT / BLOCK_COLUMNS][term];
    if ((LAYOUT & EIGHTHS) != 0) return ls_fmul(widen(word >> row % 2 * 16, F16).x, 0.125);
    return HAS_POWERS ? ls_from_bits((word >> row % 4 * 8 & 0xFF) << FRACTION_BITS)
                      : widen(word >> row % 2 * 16, F16).x;
}

int unit_subscale(Piece w, uint piece, uint unit, uint term) {
    if (!HAS_SUBSCALES) return 1;
    if (HAS_CENTRES && term == OF_SCALE) return int(bitfieldExtract(w.subscales[0], int(unit * 16), int(CENTRE_SHIFT)));
    if (HAS_CENTRES) // times ls_centre_unit
        return bitfieldExtract(int(w.subscales[0]), int(unit * 16 + CENTRE_SHIFT), int(16 - CENTRE_SHIFT)) *
               int(OFFSET / 8);
    const uint four = field(w.subscales[term], subscale_group(piece, term) / SUBSCALE_VECTORS, SUBSCALE_BITS);
    return bitfieldExtract(int(four), int((piece * PIECE_UNITS + unit) % 4 * 8), 8);
}

// The columns that a float layout's rows have, with their padding.
uint padded_columns(ls_vk_matrix m) { return m.blocks * (ON_GRID ? PIECE : BLOCK); }

float grid_scale(ls_vk_matrix m, uint row, uint span) {
    return ls_from_bits(FixedWord(panel_at(m, row) + (span * SPAN_BYTES + 4 * (row % PANEL))).value);
}

// The weights of four adjacent rows in one column of a float layout. On the grid, its neighbour's come too.
uvec4 fetch_floats(ls_vk_matrix m, uint row, uint column) {
    if (ON_GRID)
        return FixedQuad(panel_at(m, row) +
                         ((column / SPAN + 1) * GRID_HEADER + column / 2 * VECTOR_BYTES + 4 * (row % PANEL)))
            .value;
    const uint64_t at = panel_at(m, row) + (column * PANEL + row % PANEL) * (BITS / 8);
    return FLOAT_TYPE == F32 ? FixedQuad(at).value : uvec4(FixedPair(at).value, 0, 0);
}

ivec4 grid_codes(uvec4 w, uint column) { return bitfieldExtract(ivec4(w), int(column % 2 * 16), 16); }

// Their values or, on the grid, their codes.
vec4 widen_floats(uvec4 w, uint column) {
    if (ON_GRID) return vec4(grid_codes(w, column));
    if (FLOAT_TYPE != F32) return vec4(widen(w.x, FLOAT_TYPE), widen(w.y, FLOAT_TYPE));
    vec4 values = ls_from_bits(w);
    EACH (i, 4) values[i] = flush(values[i]);
    return values;
}
