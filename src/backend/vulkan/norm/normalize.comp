// Softmax and the norms. A team of 32 threads keeps a chunk in registers, each thread with an octet of the sum's lanes.
// KIND is an ls_row_kind. In the step WHOLE_ROW, SIZE threads share a row of up to 16,384, which is read once. A wider
// row takes the three other steps: a team for each chunk, then a workgroup for each row, and then a team for each chunk
// again.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_normalize p; };

const bool IS_SOFTMAX = KIND <= LOG_SOFTMAX, ONE_CHUNK = STEP == WHOLE_ROW && SIZE <= CHUNK_TEAM;
const uint TEAM = SIZE < CHUNK_TEAM ? SIZE : CHUNK_TEAM, MOST_OCTETS = SUM_CHUNK / SUM_LANES;
const uint OCTETS = SIZE < CHUNK_TEAM ? 1 : MOST_OCTETS;
const uint SHARERS = STEP == MERGE ? 1 : CHUNK_TEAM; // threads that have the same chunk's summary

uint row, chunk, chunks, width; // past the last row, the width is 0
float x[MOST_OCTETS][OCTET];
ls_summary own;

uint column_of(uint octet) { return chunk * SUM_CHUNK + octet * SUM_LANES + thread() % TEAM * OCTET; }
uint chunk_length(uint c) { return min(p.width - min(p.width, c * SUM_CHUNK), SUM_CHUNK); }

uint64_t summary_at(uint c) { return p.summaries + 16 * (row * (chunks + 1) + c); }
void store_summary(uint c, ls_summary s) { Quad(summary_at(c)).value = ls_bits(vec4(s.origin, s.sum, s.squares, 0)); }

ls_summary load_summary(uint c) {
    const vec4 s = ls_from_bits(Quad(summary_at(c)).value);
    return ls_summary(s.x, s.y, s.z, 0);
}

// ---- A chunk ----

void load_chunk() {
    EACH (o, OCTETS) x[o] = load_octet(p.src, main_type(p.src), row, column_of(o), width, IS_SOFTMAX);
    if (IS_SOFTMAX) {
        EACH (o, OCTETS)
            EACH (i, OCTET) x[o][i] = ls_fmul(x[o][i], p.scale);
    } else if (may_have(WITH_ADDEND) && is_present(p.addend)) {
        EACH (o, OCTETS) {
            const Octet addend = load_octet(p.addend, main_type(p.addend), row, column_of(o), width);
            EACH (i, OCTET) x[o][i] = ls_fadd(x[o][i], addend[i]);
        }
        if (STEP != SUMMARIZE)
            EACH (o, OCTETS) store_octet(p.sum, main_type(p.sum), row, column_of(o), width, x[o]);
    }
}

Octet centred(uint octet, float origin) {
    Octet y;
    EACH (i, OCTET) y[i] = ls_fsub(x[octet][i], origin);
    return within(y, column_of(octet), width);
}

Octet exps(uint octet, float top) {
    Octet y;
    EACH (i, OCTET) y[i] = ls_exp(ls_fsub(x[octet][i], ls_softmax_origin(top)));
    return y;
}

void accumulate(inout float lanes[OCTET], Octet y, uint octet, bool squares) {
    EACH (i, OCTET) {
        if (squares)
            lanes[i] = octet == 0 ? ls_fmul(y[i], y[i]) : fmaf(y[i], y[i], lanes[i]);
        else
            lanes[i] = octet == 0 ? y[i] : ls_fadd(lanes[i], y[i]);
    }
}

float chunk_maximum() {
    float top = MINUS_INFINITY; // a NaN spoils the row whatever this comes to
    EACH (o, OCTETS)
        EACH (i, OCTET) top = max(top, x[o][i]);
    return ls_fadd(reduce(top, FLOAT_MAX, 1, TEAM), 0);
}

float sample_mean() {
    const uint SAMPLERS = TEAM < LS_ORIGIN_SAMPLE / OCTET ? TEAM : LS_ORIGIN_SAMPLE / OCTET;
    const float first = first_of(x[0][0], 1, SAMPLERS);
    const ls_summary s = {first, sum_lanes(centred(0, first), SAMPLERS), 0, 0};
    return first_of(ls_chunk_mean(s, ls_fdiv_in_range(1, float(clamp(chunk_length(chunk), 1, LS_ORIGIN_SAMPLE)))), 1,
                    TEAM);
}

// Turns x into what the last step scales, and returns the terms of the chunk's sums.
Octet measure_from(uint octet, float origin) {
    if (KIND == RMS_NORM) return x[octet];
    const Octet terms = IS_SOFTMAX ? exps(octet, origin) : centred(octet, origin);
    if (KIND != LOG_SOFTMAX) x[octet] = terms;
    return terms;
}

// Only LayerNorm leaves x as it was.
ls_summary sums_about(float origin) {
    Octet sums = zeros(), squares = zeros();
    EACH (o, OCTETS) {
        const Octet terms = KIND == LAYER_NORM ? centred(o, origin) : measure_from(o, origin);
        accumulate(sums, terms, o, false);
        if (!IS_SOFTMAX) accumulate(squares, terms, o, true);
    }
    return ls_summary(origin, KIND == RMS_NORM ? 0 : sum_lanes(sums, TEAM), IS_SOFTMAX ? 0 : sum_lanes(squares, TEAM),
                      0);
}

// A second round changes nothing for a chunk that does not need it, so all the threads that reduce together take it.
ls_summary summarize() {
    if (KIND != LAYER_NORM) return sums_about(IS_SOFTMAX ? chunk_maximum() : 0);
    const float inverse_count = ls_fdiv_in_range(1, float(max(chunk_length(chunk), 1)));
    ls_summary s = sums_about(sample_mean());
    const bool off_centre = ls_is_off_centre(s, inverse_count);
    if (TEAM > SUBGROUP || subgroupOr(off_centre))
        s = sums_about(pick(off_centre, ls_chunk_mean(s, inverse_count), s.origin));
    EACH (o, OCTETS) measure_from(o, s.origin);
    return s;
}

// ---- Merging ----

const uint TOWARD_MEAN = 0, OF_SUM = 1, OF_SQUARES = 2;
const uint MOST_LEVELS = 12; // of a thread's run, in a row of 2^31

float term_of(uint term, ls_summary s, uint c, float origin) {
    const float count = float(chunk_length(c));
    const ls_summary moved = ls_recentre(s, count, origin);
    if (c >= chunks) return 0;
    if (IS_SOFTMAX) return ls_fmul(s.sum, ls_softmax_rescale(s, origin));
    if (KIND == RMS_NORM) return s.squares;
    return term == TOWARD_MEAN ? ls_mean_term(s, count, origin) : term == OF_SUM ? moved.sum : moved.squares;
}

// In the step MERGE a thread has a run of chunks, whose length is a power of two. It sums them as ls_pair_sum does.
float sum_of_run(uint term, float origin) {
    const uint levels = findMSB((chunks - 1) / GROUP) + 1, first = thread() << levels;
    float pending[MOST_LEVELS + 1];
    for (uint i = 0; i < 1u << levels; i++) {
        float sum = term_of(term, load_summary(min(first + i, chunks - 1)), first + i, origin);
        uint level = 0;
        for (; (i >> level & 1) != 0; level++) sum = ls_fadd(pending[level], sum);
        pending[level] = sum;
    }
    return pending[levels];
}

float sum_over_chunks(uint term, float origin) {
    const float sum = STEP == MERGE ? sum_of_run(term, origin) : term_of(term, own, chunk, origin);
    return ls_fadd(reduce(sum, FLOAT_SUM, SHARERS, SIZE), 0);
}

float row_origin() {
    if (IS_SOFTMAX) {
        float top = STEP == MERGE ? MINUS_INFINITY : own.origin;
        if (STEP == MERGE)
            for (uint c = thread(); c < chunks; c += GROUP) top = max(top, load_summary(c).origin);
        return reduce(top, FLOAT_MAX, SHARERS, SIZE);
    }
    if (KIND == RMS_NORM) return 0;
    const float first = STEP == MERGE ? load_summary(0).origin : first_of(own.origin, SHARERS, SIZE);
    return fmaf(sum_over_chunks(TOWARD_MEAN, first), p.inverse_width, first);
}

ls_summary merge() {
    const float origin = row_origin();
    return ls_summary(origin, KIND == RMS_NORM ? 0 : sum_over_chunks(OF_SUM, origin),
                      IS_SOFTMAX ? 0 : sum_over_chunks(OF_SQUARES, origin), 0);
}

// ---- Scaling ----

Octet load_vector(Rows vector, uint octet) {
    return load_octet(vector, may_have(WITH_OTHER_TYPES) ? own_type(vector) : main_type(vector), 0, column_of(octet),
                      width);
}

// No load comes after a store, which it would have to wait for.
void finish(ls_summary whole) {
    const ls_row_constants constants = {float(p.width), p.inverse_width, flush(p.epsilon)};
    const ls_scaling s = ls_row_scaling(KIND, whole, own, !ONE_CHUNK, constants);
    EACH (o, OCTETS)
        EACH (i, OCTET) {
            x[o][i] = KIND == LOG_SOFTMAX  ? ls_fadd(ls_fsub(x[o][i], s.origin), s.shift)
                      : KIND == LAYER_NORM ? fmaf(x[o][i], s.scale, s.shift)
                                           : ls_fmul(x[o][i], s.scale);
        }
    if (!IS_SOFTMAX && may_have(WITH_GAMMA) && is_present(p.gamma))
        EACH (o, OCTETS) {
            const Octet gamma = load_vector(p.gamma, o);
            EACH (i, OCTET) x[o][i] = ls_fmul(x[o][i], gamma[i]);
        }
    if (!IS_SOFTMAX && may_have(WITH_BIAS) && is_present(p.bias))
        EACH (o, OCTETS) {
            const Octet bias = load_vector(p.bias, o);
            EACH (i, OCTET) x[o][i] = ls_fadd(x[o][i], bias[i]);
        }
    EACH (o, OCTETS) store_octet(p.dst, main_type(p.dst), row, column_of(o), width, x[o]);
}

void main() {
    const uint item = workgroup() * (GROUP / SIZE) + thread() / SIZE;
    const bool by_chunk = STEP == SUMMARIZE || STEP == RESCALE;
    chunks = ceil_div(p.width, SUM_CHUNK);
    row = by_chunk ? item / chunks : item;
    chunk = by_chunk ? item % chunks : thread() % SIZE / CHUNK_TEAM;
    width = row < p.rows ? p.width : 0;

    if (STEP == WHOLE_ROW) {
        load_chunk();
        own = summarize();
        finish(ONE_CHUNK ? own : merge());
    } else if (STEP == SUMMARIZE) {
        load_chunk();
        own = summarize();
        if (width != 0 && thread() % TEAM == 0) store_summary(chunk, own);
    } else if (width == 0) {
        return;
    } else if (STEP == MERGE) {
        const ls_summary whole = merge();
        if (thread() == 0) store_summary(chunks, whole);
    } else {
        load_chunk();
        own = load_summary(chunk);
        EACH (o, OCTETS) measure_from(o, own.origin);
        finish(load_summary(chunks));
    }
}
