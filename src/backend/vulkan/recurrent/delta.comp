// LS_OP_DELTA. A value head's state is [column][row]. Eight threads keep a column, a chain each, through the sequence
// that is the workgroup's y.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/recurrent/delta.glsl"

const uint ROUNDS = SIZE / DELTA_ROUND;

shared vec2 gates[GROUP]; // the decay and the strength of a batch of tokens

vec4 state[ROUNDS];

uint64_t run_at(uint64_t whole, uint round) { return whole + 16 * (round * DELTA_CHAINS + thread() % DELTA_CHAINS); }
uint64_t column_in(uint number, uint column) { return history_at(number, TAPS - 1) + 4 * column * SIZE; }
float element_of(Rows r, uint row, uint column) { return load_element(r, F32, element_index(r, row, column)); }

void load_chain(out vec4 x[ROUNDS], uint64_t whole) {
    EACH (i, ROUNDS) x[i] = ls_from_bits(Quad(run_at(whole, i)).value);
}

float state_dot(vec4 x[ROUNDS]) {
    float sum = 0;
    EACH (i, ROUNDS)
        EACH (j, 4) sum = fmaf(state[i][j], x[i][j], sum);
    return reduce(sum, FLOAT_SUM, 1, DELTA_CHAINS);
}

vec2 gates_of(uint row, uint head) {
    const float bias = element_of(vector_at(p.step_biases), 0, head), rate = element_of(vector_at(p.rates), 0, head);
    return vec2(ls_delta_decay(element_of(p.steps, row, head), bias, rate),
                ls_activated(SIGMOID, element_of(p.strengths, row, head)));
}

void take_token(uint row, uint column, float decay, float strength) {
    const uint64_t queries = address(p.src) + 4 * element_index(p.src, row, column / SIZE % p.key_heads * SIZE);
    vec4 query[ROUNDS], key[ROUNDS];
    load_chain(query, queries);
    load_chain(key, queries + 4 * p.key_heads * SIZE);
    const float value = element_of(p.src, row, 2 * p.key_heads * SIZE + column);
    const float update = ls_delta_update(value, state_dot(key), decay, strength);
    EACH (i, ROUNDS)
        EACH (j, 4) state[i][j] = fmaf(key[i][j], update, ls_fmul(state[i][j], decay));
    const float recalled = state_dot(query);
    if (thread() % DELTA_CHAINS == 0) store_element(p.dst, F32, element_index(p.dst, row, column), recalled);
    const uint save = row_states(p.batch, row).y;
    if (save != 0)
        EACH (i, ROUNDS) Quad(run_at(column_in(save, column), i)).value = ls_bits(state[i]);
}

void main() {
    const uint column = (gl_WorkGroupID.x * GROUP + thread()) / DELTA_CHAINS, run = gl_WorkGroupID.y;
    const uint begin = FixedWord(p.runs + 4 * run).value, load = row_states(p.batch, begin).x;
    uint end = p.rows;
    if (run + 1 < gl_NumWorkGroups.y) end = FixedWord(p.runs + 4 * (run + 1)).value;
    EACH (i, ROUNDS) state[i] = vec4(0);
    if (load != 0) load_chain(state, column_in(load, column));
    for (uint first = begin; first < end; first += GROUP) {
        gates[thread()] = gates_of(min(first + thread(), end - 1), column / SIZE);
        barrier();
        [[dont_unroll]] for (uint i = 0; i < min(GROUP, end - first); i++)
            take_token(first + i, column, gates[i].x, gates[i].y);
        barrier();
    }
}
