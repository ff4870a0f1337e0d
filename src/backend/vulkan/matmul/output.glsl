// From a matmul's sums to its destination, four adjacent rows at a time. The shader has an ls_vk_matrix named p.w and
// an ls_vk_output named p.y.

// The words are integers if the layout has ONE_DOT, and otherwise floats.
uint add_span(uint total, uint span) {
    return ONE_DOT ? total + span : ls_bits(ls_fadd(ls_from_bits(total), ls_from_bits(span)));
}

vec4 load_four(uint64_t at, uint count) {
    vec4 x = vec4(0);
    if (count == 4 && at % 16 == 0)
        x = ls_from_bits(Quad(at).value);
    else
        EACH (i, 4)
            if (i < count) x[i] = Float(at + 4 * i).value;
    EACH (i, 4) x[i] = flush(x[i]);
    return x;
}

void store_four(uint index, uint count, vec4 y) {
    const uint64_t at = address(p.y.dst) + 4 * index;
    const uint type = may_have(WITH_16_BITS) ? own_type(p.y.dst) : F32;
    if (type == F32 && count == 4 && at % 16 == 0)
        Quad(at).value = ls_bits(y);
    else
        EACH (i, 4)
            if (i < count) store_element(p.y.dst, type, index + i, y[i]);
}

vec4 products(uvec4 totals, uint row, uint count, float token_scale) {
    vec4 y = ONE_DOT ? vec4(ivec4(totals)) : ls_from_bits(totals);
    if (HAS_ROW_SCALES)
        EACH (i, 4)
            y[i] = ls_fmul(y[i], ONE_DOT ? ls_fmul(row_scale(p.w, row + i), token_scale) : row_scale(p.w, row + i));
    if (may_have(WITH_ADJUSTMENTS) && p.y.scale != 0) {
        const vec4 scale = load_four(p.y.scale + 4 * (expert * p.w.rows + row), count);
        EACH (i, 4) y[i] = ls_fmul(y[i], scale[i]);
    }
    if (may_have(WITH_ADJUSTMENTS) && p.y.bias != 0) {
        const vec4 bias = load_four(p.y.bias + 4 * (expert * p.w.rows + row), count);
        EACH (i, 4) y[i] = ls_fadd(y[i], bias[i]);
    }
    return y;
}

void apply_epilogue(uvec4 totals, uint token, uint row, float token_scale) {
    if (row >= p.w.rows) return;
    const uint epilogue = p.y.ending % ENDING_ACTIVATION, activation = p.y.ending / ENDING_ACTIVATION;
    const uint halved = uint(epilogue == GATE_PAIRS), count = min(p.w.rows - row, 4);
    const uint index = element_index(p.y.dst, token, row >> halved);
    const vec4 old = epilogue == ADD || epilogue == GATE ? load_four(address(p.y.dst) + 4 * index, count) : vec4(0);
    vec4 y = products(totals, row, count, token_scale);
    if (epilogue == ADD) {
        EACH (i, 4) y[i] = ls_fadd(old[i], y[i]);
    } else if (may_have(WITH_ACTIVATION) && epilogue != STORE) {
        const vec4 gate = epilogue == GATE ? old : epilogue == GATE_PAIRS ? y.xzxz : y;
        vec4 up = epilogue == GATE ? y : y.ywyw;
        EACH (i, 4) up[i] = pick(epilogue == ACTIVATE, 1.0, ls_gated_value(activation, up[i]));
        EACH (i, 2) y[i] = ls_fmul(ls_activated(activation, gate[i]), up[i]);
        if (halved == 0)
            EACH (i, 2) y[2 + i] = ls_fmul(ls_activated(activation, gate[2 + i]), up[2 + i]);
    }
    store_four(index, count >> halved, y);
}
