/* A delta net's recurrence. A lane is a column of the state, so nothing is summed across lanes, and a panel of columns
 * stays in the first-level cache while all the tokens pass over it. */
#include "backend/cpu/simd/simd.h"

enum { SIDE_BY_SIDE = LS_DELTA_CHAINS / 2 }; /* chains at a time: all of them would fill some sets' registers */

/* The dot of a panel with x. With a key, the panel first takes its update, and is left in `to`. */
LS_INLINE ls_vf sweep(float *to, const float *from, const float *x, size_t size, const float *key, ls_vf decay,
                      ls_vf update) {
    ls_vf halves[2];
    LS_UNROLL
    for (size_t half = 0; half < 2; half++) {
        ls_vf chains[SIDE_BY_SIDE] = {ls_vf_splat(0), ls_vf_splat(0), ls_vf_splat(0), ls_vf_splat(0)};
        for (size_t first = half * LS_DELTA_ROUND / 2; first < size; first += LS_DELTA_ROUND) {
            LS_UNROLL
            for (size_t j = 0; j < LS_DELTA_ROUND / 2; j++) {
                const size_t c = j % SIDE_BY_SIDE, i = first + c * LS_DELTA_RUN + j / SIDE_BY_SIDE;
                ls_vf row = ls_vf_load(from + i * LS_PANEL, LS_LANES);
                if (key) {
                    row = ls_vf_fma(ls_vf_splat(key[i]), update, ls_vf_mul(row, decay));
                    ls_vf_store(to + i * LS_PANEL, LS_LANES, row);
                }
                chains[c] = ls_vf_fma(row, ls_vf_splat(x[i]), chains[c]);
            }
        }
        halves[half] = ls_vf_add(ls_vf_add(chains[0], chains[1]), ls_vf_add(chains[2], chains[3]));
    }
    return ls_vf_add(halves[0], halves[1]);
}

void LS_ISA(ls_recur)(float *to, const float *from, const ls_delta_tokens *tokens, size_t size) {
    assert(size <= LS_MAX_DELTA_SIZE && size % LS_DELTA_ROUND == 0 && tokens->count <= LS_CPU_DELTA_TOKENS);
    float decays[LS_CPU_DELTA_TOKENS], strengths[LS_CPU_DELTA_TOKENS];
    for (size_t t = 0; t < tokens->count; t++) {
        decays[t] = ls_delta_decay(tokens->at[t].step, tokens->step_bias, tokens->rate);
        strengths[t] = ls_activated(LS_SIGMOID, tokens->at[t].strength);
    }
    for (size_t column = 0; column < size; column += LS_PANEL, to += size * LS_PANEL, from += size * LS_PANEL) {
        for (size_t t = 0; t < tokens->count; t++) {
            const ls_delta_token *token = &tokens->at[t];
            const float *panel = t ? to : from;
            const ls_vf decay = ls_vf_splat(decays[t]), value = ls_vf_load(token->value + column, LS_LANES);
            const ls_vf recalled = sweep(NULL, panel, token->key, size, NULL, decay, decay);
            const ls_vf update = ls_vf_mul(ls_vf_fma(ls_vf_negate(decay), recalled, value), ls_vf_splat(strengths[t]));
            ls_vf_store(token->out + column, LS_LANES, sweep(to, panel, token->query, size, token->key, decay, update));
        }
    }
}
