// Reading and writing operands: an element or an octet at a time, as f32.

#define Octet float[OCTET]
#define Rows ls_vk_rows

uint64_t address(Rows r) { return packUint2x32(uvec2(r.low, r.high)); }
bool is_present(Rows r) { return (r.low | r.high) != 0; }
bool is_c4(Rows r) { return ALIGNED == 0 && (r.form & FORM_C4) != 0; }
uint own_type(Rows r) { return r.form % FORM_C4; }
uint main_type(Rows r) { return TYPE == ANY_TYPE ? own_type(r) : TYPE; }
Rows vector_at(uint64_t at) { return Rows(uint(at), uint(at >> 32), F32); }

uint element_index(Rows r, uint row, uint column) {
    const uint stride = r.form / FORM_STRIDE;
    return pick(is_c4(r), (column / QUAD * stride + row) * QUAD + column % QUAD, row * stride + column);
}

float load_element(Rows r, uint type, uint index) {
    if (type == F32) return flush(Float(address(r) + 4 * index).value);
    return widen(uint(Short(address(r) + 2 * index).value), type).x;
}

void store_element(Rows r, uint type, uint index, float x) {
    if (type == F32)
        Float(address(r) + 4 * index).value = x;
    else
        Short(address(r) + 2 * index).value = uint16_t(narrow(vec2(x, 0), type));
}

// From a column of I32 or I64.
int64_t load_integer(Rows r, uint row) {
    const uint index = element_index(r, row, 0);
    if (own_type(r) == I64) return int64_t(Long(address(r) + 8 * index).value);
    return int64_t(int(Word(address(r) + 4 * index).value));
}

void store_integer(Rows r, uint row, int x) {
    const uint index = element_index(r, row, 0);
    if (own_type(r) == I64)
        Long(address(r) + 8 * index).value = uint64_t(int64_t(x));
    else
        Word(address(r) + 4 * index).value = uint(x);
}

// Columns from `width` on are not read. They give -infinity if `masks`, and otherwise 0.
Octet load_octet(Rows r, uint type, uint row, uint column, uint width, bool masks) {
    Octet x;
    const uint index = element_index(r, row, column), fill = masks ? ls_bits(MINUS_INFINITY) : 0;
    if (ALIGNED == 0) {
        EACH (i, OCTET) {
            x[i] = ls_from_bits(fill);
            if (column + i < width) x[i] = load_element(r, type, element_index(r, row, column + i));
        }
    } else if (type == F32) {
        uvec4 quads[2] = {uvec4(fill), uvec4(fill)};
        if (column < width)
            EACH (i, 2) quads[i] = Quad(address(r) + 4 * index + 16 * i).value;
        EACH (i, OCTET) x[i] = flush(ls_from_bits(quads[i / 4][i % 4]));
    } else {
        uvec4 words = uvec4(masks ? (type == F16 ? 0xFC00FC00u : 0xFF80FF80u) : 0);
        if (column < width) words = Quad(address(r) + 2 * index).value;
        if (type == F16)
            EACH (i, OCTET) x[i] = widen(words[i / 2], F16)[i % 2];
        else
            EACH (i, OCTET) x[i] = widen(words[i / 2], BF16)[i % 2];
    }
    return x;
}

Octet load_octet(Rows r, uint type, uint row, uint column, uint width) {
    return load_octet(r, type, row, column, width, false);
}

uvec4 quad_of(Octet x, uint i) { return ls_bits(vec4(x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3])); }

// In the C4 order, the padding of the last quad gets zeros.
void store_octet(Rows r, uint type, uint row, uint column, uint width, Octet x) {
    const uint index = element_index(r, row, column);
    if (ALIGNED == 0) {
        const uint end = is_c4(r) ? ceil_div(width, QUAD) * QUAD : width;
        EACH (i, OCTET) {
            if (column + i < end)
                store_element(r, type, element_index(r, row, column + i), pick(column + i < width, x[i], 0.0));
        }
    } else if (column >= width) {
        return;
    } else if (type == F32) {
        EACH (i, 2) Quad(address(r) + 4 * index + 16 * i).value = quad_of(x, i);
    } else {
        uvec4 words;
        EACH (i, 4) words[i] = narrow(vec2(x[2 * i], x[2 * i + 1]), type);
        Quad(address(r) + 2 * index).value = words;
    }
}

// Zeros from `width` on.
Octet within(Octet x, uint column, uint width) {
    EACH (i, OCTET) x[i] = pick(column + (ALIGNED != 0 ? 0 : i) < width, x[i], 0.0);
    return x;
}

Octet zeros() { return Octet(0, 0, 0, 0, 0, 0, 0, 0); }

uint largest_magnitude(Octet x) {
    uint size = 0;
    EACH (i, OCTET) size = max(size, ls_magnitude(x[i]));
    return size;
}

// Codes on the grid as f16, which holds them exactly. Their sums never round either, so any fma will do for those.
uvec4 pack_codes(Octet codes) {
    uvec4 words;
    EACH (i, 4) words[i] = packHalf2x16(vec2(codes[2 * i], codes[2 * i + 1]));
    return words;
}

Octet unpack_codes(uvec4 words) {
    Octet codes;
    EACH (i, OCTET) codes[i] = unpackHalf2x16(words[i / 2])[i % 2];
    return codes;
}

// Where an octet of a column is, in octets, if `count` columns lie as [slice][column].
uint sliced_index(uint count, uint octet, uint column) { return (octet / 2 * count + column) * 2 + octet % 2; }
