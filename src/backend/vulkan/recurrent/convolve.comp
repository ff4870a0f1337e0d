// LS_OP_CONVOLVE. A team of threads takes a head of a row, an octet each.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/recurrent/delta.glsl"

const uint TEAM = MAX_DELTA_SIZE / OCTET;

// As in ls_convolution_inputs. `present` rows of the sequence, up to this one, are in the batch.
uint64_t input_at(uint row, uint back, uint present, uint state) {
    if (back < present) return address(p.src) + 4 * element_index(p.src, row - back, 0);
    return state == 0 ? 0 : history_at(state, TAPS - 2 + present - back);
}

void main() {
    const uint item = (workgroup() * GROUP + thread()) / TEAM, row = min(item / all_heads(), p.rows - 1),
               head = item % all_heads();
    const uint channel = head * SIZE + thread() % TEAM * OCTET,
               end = item < p.rows * all_heads() ? (head + 1) * SIZE : 0;
    const uvec2 states = row_states(p.batch, row);
    uint present = 1;
    EACH (i, TAPS - 1)
        present +=
            uint(i < row && batch_row(p.batch, row - min(i + 1, row)).sequence == batch_row(p.batch, row).sequence);
    Octet y;
    EACH (t, TAPS) {
        const uint64_t at = input_at(row, TAPS - 1 - t, present, states.x);
        const Octet x = load_octet(vector_at(at), F32, 0, channel, at == 0 ? 0 : end);
        const Octet taps = load_octet(vector_at(p.taps + 4 * t * all_heads() * SIZE), F32, 0, channel, end);
        if (t > 0 && states.y != 0) store_octet(vector_at(history_at(states.y, t - 1)), F32, 0, channel, end, x);
        EACH (i, OCTET) y[i] = t == 0 ? ls_fmul(x[i], taps[i]) : fmaf(x[i], taps[i], y[i]);
    }
    Octet squares;
    EACH (i, OCTET) {
        y[i] = ls_activated(SILU, y[i]);
        squares[i] = ls_fmul(y[i], y[i]);
    }
    const float scale = ls_l2_scale(sum_lanes(squares, TEAM), head < p.key_heads ? p.query_scale : 1);
    if (head < 2 * p.key_heads)
        EACH (i, OCTET) y[i] = ls_fmul(y[i], scale);
    store_octet(p.dst, F32, row, channel, end, y);
}
