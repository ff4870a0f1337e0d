// A matmul's input, through any branch and norm, and then as codes. A workgroup takes one token, an octet to a thread,
// and all of its threads make each call. The shader has an ls_vk_input named p.x.

float branch_scale, input_scale;
ls_quantizer row_quantizer;
Octet first_gamma; // of the thread's first octet, which is fetched while the norm is measured

bool has_norm() { return may_have(WITH_NORM) && p.x.gamma != 0; }
bool has_branch() { return may_have(WITH_BRANCH) && p.x.branch_gamma != 0; }

uint source_row(uint row) { return STEP == ROUTED ? row / p.x.branch.form : row; }

Octet load_gamma(uint64_t gammas, uint column) { return load_octet(vector_at(gammas), F32, 0, column, p.x.width); }

Octet normed(Octet x, float scale, Octet gamma, uint column) {
    EACH (i, OCTET) x[i] = ls_fmul(ls_fmul(x[i], scale), gamma[i]);
    return within(x, column, p.x.width);
}

Octet load_branch(uint token, uint column) { return load_octet(p.x.branch, F32, token, column, p.x.width); }

Octet with_branch(uint token, uint column) {
    Octet x = load_octet(p.x.src, main_type(p.x.src), token, column, p.x.width);
    if (has_branch()) {
        const Octet branch =
            normed(load_branch(token, column), branch_scale, load_gamma(p.x.branch_gamma, column), column);
        EACH (i, OCTET) x[i] = ls_fadd(x[i], branch[i]);
    }
    return x;
}

// The branch is added again at each pass over the row, which costs less than keeping it.
Octet input_at(uint token, uint column) {
    const Octet x = with_branch(token, column);
    if (!has_norm()) return x;
    return normed(x, input_scale, column < GROUP * OCTET ? first_gamma : load_gamma(p.x.gamma, column), column);
}

// In a round each team takes a chunk. There are at most four rounds, which are then added by pairs too.
float measure_rms(uint token, bool of_branch, bool keeps_sum) {
    const uint ROUND = GROUP / CHUNK_TEAM * SUM_CHUNK;
    vec2 pairs = vec2(0);
    [[dont_unroll]] for (uint first = 0; first < p.x.width; first += ROUND) {
        Octet lanes = zeros();
        const uint chunk = first + thread() / CHUNK_TEAM * SUM_CHUNK;
        if (chunk < p.x.width)
            EACH (o, SUM_CHUNK / SUM_LANES) {
                const uint column = chunk + o * SUM_LANES + thread() % CHUNK_TEAM * OCTET;
                const Octet x = of_branch ? load_branch(token, column) : with_branch(token, column);
                if (keeps_sum) store_octet(p.x.sum, F32, token, column, p.x.width, x);
                EACH (i, OCTET) lanes[i] = o == 0 ? ls_fmul(x[i], x[i]) : fmaf(x[i], x[i], lanes[i]);
            }
        const float sum = sum_lanes(lanes, GROUP);
        pairs = first < 2 * ROUND ? vec2(ls_fadd(pairs.x, sum), 0) : vec2(pairs.x, ls_fadd(pairs.y, sum));
    }
    return ls_rms_scale(ls_fadd(pairs.x, pairs.y), float(p.x.width), flush(p.x.epsilon));
}

// Comes before any other call. `block` is the columns that share a scale, or 0 for the row. Of the workgroups that have
// the same token, one stores the sum with the branch.
void measure_input(uint token, uint block, bool stores_sum) {
    if (has_norm()) first_gamma = load_gamma(p.x.gamma, thread() * OCTET);
    if (has_branch()) branch_scale = measure_rms(token, true, false);
    if (has_norm()) input_scale = measure_rms(token, false, stores_sum && has_branch());
    if (block != 0) return;
    uint size = 0;
    [[dont_unroll]] for (uint column = thread() * OCTET; column < p.x.width; column += GROUP * OCTET) size =
        max(size, largest_magnitude(input_at(token, column)));
    row_quantizer = ls_token_quantizer(reduce(size, INTEGER_MAX, 1, GROUP));
}

struct Codes {
    uvec2 bytes;
    float scale;
};

Codes codes_by(ls_quantizer q, Octet x) {
    ivec4 codes[2];
    EACH (i, OCTET) codes[i / 4][i % 4] = ls_quantize(q, x[i]);
    return Codes(uvec2(pack_bytes(codes[0]), pack_bytes(codes[1])), q.scale);
}

Codes quantize_octet(Octet x, uint block) {
    const ls_quantizer q =
        block == 0 ? row_quantizer : ls_block_quantizer(reduce(largest_magnitude(x), INTEGER_MAX, 1, block / OCTET));
    return codes_by(q, x);
}

// The codes' scale is their block's sub-scale.
Codes quantize_subscaled(Octet x, out float span_scale) {
    const uint size = reduce(largest_magnitude(x), INTEGER_MAX, 1, BLOCK / OCTET);
    const ls_quantizer whole =
        ls_range_quantizer(reduce(size, INTEGER_MAX, BLOCK / OCTET, SPAN / OCTET), LS_INT8_LIMIT);
    int squares = 0;
    EACH (i, OCTET) squares += ls_quantize(whole, x[i]) * ls_quantize(whole, x[i]);
    const ls_quantizer span =
        ls_span_quantizer(whole, ls_top_subscale(reduce(uint(squares), INTEGER_SUM, 1, SPAN / OCTET)));
    span_scale = span.scale;
    return codes_by(ls_subscale_quantizer(span, ls_input_subscale(span, size)), x);
}

// Turns an octet into its codes on the grid, and returns the scale of its span.
float put_on_grid(inout Octet x) {
    Octet squares;
    EACH (i, OCTET) squares[i] = ls_fmul(x[i], x[i]);
    const ls_quantizer q = ls_grid_quantizer(sum_lanes(squares, SPAN / OCTET));
    EACH (i, OCTET) x[i] = ls_grid_code(q, x[i]);
    return q.scale;
}
