// The decode matmul, norm and quantizer included. A workgroup prepares one token in SIZE bytes of shared memory, and
// streams panels of 16 rows past it. A thread holds one row of a span of 256 columns in registers, which it fetches
// while the input is prepared. Several spans of a row go side by side, and their sums are then added in rising order.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"
#include "backend/vulkan/matmul/weights.glsl"

layout(push_constant) uniform Arguments { ls_vk_matmul_few p; };

#include "backend/vulkan/matmul/input.glsl"
#include "backend/vulkan/matmul/output.glsl"

// Codes that fit a signed byte are multiplied as they are, and their offset comes off by way of the input's sums.
const bool KEEPS_OFFSET = OFFSET < 128, NEEDS_SUMS = !IS_FLOAT && KEEPS_OFFSET;

shared uvec4 x_quads[SIZE / 16]; // codes, or floats
shared float x_scales[ON_GRID ? SIZE / 2 / SPAN : IS_FLOAT || ONE_DOT ? 1 : SIZE / INPUT_BLOCK];
shared float x_span_scales[SUBSCALED_INPUT ? SIZE / SPAN : 1]; // where those are sub-scales
shared int x_sums[NEEDS_SUMS ? SIZE / UNIT : 1];
shared uint span_sums[GROUP];

Piece pieces[SPAN_PIECES];

void prepare(uint token) {
    measure_input(token, IS_FLOAT ? BLOCK : INPUT_BLOCK, gl_WorkGroupID.y == 0);
    [[dont_unroll]] for (uint first = 0; first < p.w.spans * SPAN; first += GROUP * OCTET) {
        const uint column = first + thread() * OCTET;
        const bool kept = column < p.w.spans * SPAN;
        Octet x = input_at(token, column);
        if (ON_GRID) {
            const float scale = put_on_grid(x);
            uvec4 pairs;
            EACH (i, 4) pairs[i] = uint(int(x[2 * i]) & 0xFFFF | int(x[2 * i + 1]) << 16);
            if (kept) x_quads[column / OCTET] = pairs;
            if (kept && column % SPAN == 0) x_scales[column / SPAN] = scale;
            continue;
        }
        if (IS_FLOAT) {
            if (kept)
                EACH (i, 2) x_quads[column / 4 + i] = quad_of(x, i);
            continue;
        }
        Codes c;
        if (SUBSCALED_INPUT) {
            float scale;
            c = quantize_subscaled(x, scale);
            if (kept && column % SPAN == 0) x_span_scales[column / SPAN] = scale;
        } else {
            c = quantize_octet(x, INPUT_BLOCK);
        }
        const uvec4 quad = uvec4(c.bytes, subgroupShuffleXor(c.bytes, 1));
        const int sum = int(reduce(uint(byte_sum(c.bytes)), INTEGER_SUM, 1, UNIT / OCTET));
        if (kept && column % UNIT == 0 && NEEDS_SUMS) x_sums[column / UNIT] = sum;
        if (kept && column % HALF_BLOCK == 0) x_quads[column / HALF_BLOCK] = quad;
        if (!ONE_DOT && kept && column % max(INPUT_BLOCK, 1) == 0) x_scales[column / max(INPUT_BLOCK, 1)] = c.scale;
    }
    barrier();
}

// A thread has one row of the panel.
uint sum_codes(uint span) {
    float sum = 0;
    int whole[2] = {0, 0};
    EACH (piece, SPAN_PIECES)
        EACH (unit, PIECE_UNITS) {
            const uint column = span * SPAN + piece * PIECE + unit * UNIT;
            const int x_sum = NEEDS_SUMS ? x_sums[column / UNIT] : 0;
            int dots[2] = {-int(OFFSET) * x_sum, x_sum};
            EACH (i, UNIT_WORDS) {
                const uint word = unit * UNIT_WORDS + i, x = x_quads[column / HALF_BLOCK + i / 4][i % 4];
                dots[OF_SCALE] +=
                    byte_dot(KEEPS_OFFSET ? codes_of(pieces[piece], word) : levels(pieces[piece], word), x);
            }
            EACH (term, TERMS) {
                if (HAS_BLOCK_SCALES)
                    sum = fmaf(ls_fmul(float(dots[term]), x_scales[column / BLOCK]),
                               unit_scale(pieces[piece], thread(), piece, unit, term), sum);
                else
                    whole[term] += dots[term] * unit_subscale(pieces[piece], piece, unit, term);
            }
        }
    if (ON_BLOCK_GRID)
        sum = ls_grid_term(HAS_CENTRES ? float(whole[OF_SCALE] + whole[OF_MINIMUM]) : sum,
                           HAS_CENTRES ? x_scales[span] : x_span_scales[span], ls_from_bits(pieces[0].span_scale));
    else if (HAS_SPAN_SCALES)
        EACH (term, TERMS)
            sum = fmaf(ls_fmul(float(whole[term]), x_scales[span]), unit_scale(pieces[0], thread(), 0, 0, term), sum);
    return ONE_DOT ? uint(whole[OF_SCALE]) : ls_bits(sum);
}

// A thread has one chain of four rows, so that a panel is read in whole cache lines, and ends with its own row's sum.
uint sum_floats(uint row, uint span) {
    const uint BATCH = 2 * BLOCK / CHAINS, chain = row % CHAINS;
    const uint end = min((span + 1) * SPAN, padded_columns(p.w));
    vec4 sums = vec4(0);
    for (uint first = span * SPAN; first < end; first += BATCH * CHAINS) {
        uvec4 w[BATCH];
        EACH (i, BATCH) {
            w[i] = uvec4(0);
            if (i < BATCH / 2 || first + BLOCK < end) w[i] = fetch_floats(p.w, row - chain, first + chain + i * CHAINS);
        }
        EACH (i, BATCH) {
            const vec4 values = widen_floats(w[i], 0);
            const float x = ls_from_bits(x_quads[first / CHAINS + i][chain]);
            EACH (r, 4) sums[r] = fmaf(values[r], x, sums[r]);
        }
    }
    const uint first = gl_SubgroupInvocationID - chain;
    const float two = ls_fadd(subgroupShuffle(sums, first)[chain], subgroupShuffle(sums, first + 1)[chain]);
    return ls_bits(
        ls_fadd(ls_fadd(two, subgroupShuffle(sums, first + 2)[chain]), subgroupShuffle(sums, first + 3)[chain]));
}

// Likewise, a thread has every fourth pair of columns of four rows.
uint sum_grid(uint row, uint span) {
    const uint BATCH = PIECE / OCTET, part = row % 4, end = min((span + 1) * SPAN, padded_columns(p.w));
    const float scale = grid_scale(p.w, row, span);
    ivec4 dots = ivec4(0);
    for (uint first = span * SPAN; first < end; first += PIECE) {
        uvec4 w[BATCH];
        EACH (i, BATCH) w[i] = fetch_floats(p.w, row - part, first + i * OCTET + 2 * part);
        EACH (i, BATCH) {
            const uvec4 x = uvec4(x_quads[first / OCTET + i][part]);
            dots += grid_codes(w[i], 0) * grid_codes(x, 0) + grid_codes(w[i], 1) * grid_codes(x, 1);
        }
    }
    dots += subgroupShuffleXor(dots, 1);
    dots += subgroupShuffleXor(dots, 2);
    return ls_bits(ls_grid_term(float(dots[part]), x_scales[span], scale));
}

uint own_panel, own_span; // among those that the workgroup has at once

// The row and the span that this thread has when the workgroup is at `place`; or a span past the last, for none.
uvec2 own_place(uvec2 place) {
    const uint row = place.x + own_panel * PANEL;
    return uvec2(row + thread() % PANEL, own_panel < p.panels && row < p.w.rows ? place.y + own_span : p.w.spans);
}

void fetch(uvec2 own) {
    if (!IS_FLOAT && own.y < p.w.spans)
        EACH (i, SPAN_PIECES) pieces[i] = fetch_piece(p.w, own.x, own.y, i);
}

// Of the thread's own row, a batch at a time so that the reads overlap.
uint add_spans(uint total, uint count) {
    const uint BATCH = 8, row = thread() / PANEL * p.side_by_side * PANEL + thread() % PANEL;
    [[dont_unroll]] for (uint first = 0; first < count; first += BATCH) {
        uint sums[BATCH];
        EACH (i, BATCH) sums[i] = span_sums[row + min(first + i, count - 1) * PANEL];
        EACH (i, BATCH) total = pick(first + i < count, add_span(total, sums[i]), total);
    }
    return total;
}

void main() {
    const uint token = gl_WorkGroupID.x, rows_at_once = p.panels * PANEL;
    own_panel = uint((float(thread() / PANEL) + 0.5) * rough_inverse(float(p.side_by_side))); // a quick quotient
    own_span = thread() / PANEL - own_panel * p.side_by_side;
    uvec2 place = uvec2(gl_WorkGroupID.y * rows_at_once, 0);
    if (STEP == ROUTED) expert = routed_expert(address(p.x.branch), token);
    fetch(own_place(place)); // these arrive while the input is prepared
    prepare(source_row(token));

    uint total = 0;
    while (place.x < p.w.rows) {
        const uvec2 own = own_place(place);
        if (own.y < p.w.spans)
            span_sums[thread()] = ON_GRID    ? sum_grid(own.x, own.y)
                                  : IS_FLOAT ? sum_floats(own.x, own.y)
                                             : sum_codes(own.y);
        const bool last = place.y + p.side_by_side >= p.w.spans, adds = thread() < rows_at_once;
        const uvec2 next =
            last ? uvec2(place.x + gl_NumWorkGroups.y * rows_at_once, 0) : place + uvec2(0, p.side_by_side);
        fetch(own_place(next));
        barrier();
        if (adds) total = add_spans(total, min(p.side_by_side, p.w.spans - place.y));
        barrier();
        if (last && adds) {
            const uvec2 two = uvec2(total, subgroupShuffleXor(total, 1));
            const uvec4 four = uvec4(two, subgroupShuffleXor(two, 2));
            if (thread() % 4 == 0) apply_epilogue(four, token, place.x + thread(), row_quantizer.scale);
            total = 0;
        }
        place = next;
    }
}
