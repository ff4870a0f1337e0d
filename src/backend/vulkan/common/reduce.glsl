// Reductions among threads, by adjacent pairs as the contract's sums go, whatever the size of a subgroup.
//
// Each joins the threads whose numbers differ only in the bits from `from` up to `to`, both powers of two, and gives
// all of them the result. The whole workgroup must make the call, with the same bounds.

const uint FLOAT_SUM = 0, FLOAT_MAX = 1, INTEGER_SUM = 2, INTEGER_MAX = 3, BIT_OR = 4;

// Rounds take turns with two places, so that one barrier is enough for each.
shared uint partials[2][4][GROUP / SUBGROUP];
uint turn = 0;

uint combine(uint how, uint a, uint b) {
    if (how == FLOAT_SUM) return ls_bits(ls_fadd(ls_from_bits(a), ls_from_bits(b)));
    if (how == FLOAT_MAX) return ls_bits(max(ls_from_bits(a), ls_from_bits(b))); // with a NaN, either
    return how == INTEGER_SUM ? a + b : how == INTEGER_MAX ? max(a, b) : a | b;
}

// The steps here are spelled out, since NVIDIA's compiler unrolls no loop that has a shuffle or a barrier in it.
void exchange(inout uvec4 x, uvec4 how, uint count, uint from, uint to, uint apart) {
    if (apart >= SUBGROUP || apart < from || apart >= to) return;
    x.x = combine(how.x, x.x, subgroupShuffleXor(x.x, apart));
    if (count > 1) x.y = combine(how.y, x.y, subgroupShuffleXor(x.y, apart));
    if (count > 2) x.z = combine(how.z, x.z, subgroupShuffleXor(x.z, apart));
    if (count > 3) x.w = combine(how.w, x.w, subgroupShuffleXor(x.w, apart));
}

void reduce_in_subgroup(inout uvec4 x, uvec4 how, uint count, uint from, uint to) {
    exchange(x, how, count, from, to, 1);
    exchange(x, how, count, from, to, 2);
    exchange(x, how, count, from, to, 4);
    exchange(x, how, count, from, to, 8);
    exchange(x, how, count, from, to, 16);
    exchange(x, how, count, from, to, 32);
}

// Gathers up to a subgroup's worth of results, which are `stride` threads apart.
void reduce_across(inout uvec4 x, uvec4 how, uint count, uint stride, uint to) {
    const uint own = thread() / stride, gathered = min(to / stride, SUBGROUP);
    if (thread() % stride == 0)
        EACH (i, count) partials[turn][i][own] = x[i];
    barrier();
    EACH (i, count) x[i] = partials[turn][i][own - own % gathered + gl_SubgroupInvocationID % gathered];
    turn ^= 1;
    reduce_in_subgroup(x, how, count, 1, gathered);
}

// Of the first `count` components, each in its own way.
uvec4 reduce(uvec4 x, uvec4 how, uint count, uint from, uint to) {
    const uint first = max(from, SUBGROUP);
    reduce_in_subgroup(x, how, count, from, to);
    if (first < to) reduce_across(x, how, count, first, to);
    if (SUBGROUP * SUBGROUP < GROUP)
        for (uint stride = first * SUBGROUP; stride < to; stride *= SUBGROUP) reduce_across(x, how, count, stride, to);
    return x;
}

uint reduce(uint x, uint how, uint from, uint to) { return reduce(uvec4(x), uvec4(how), 1, from, to).x; }
float reduce(float x, uint how, uint from, uint to) { return ls_from_bits(reduce(ls_bits(x), how, from, to)); }

// The x of the first among those threads.
float first_of(float x, uint from, uint to) {
    if (to <= SUBGROUP) return subgroupShuffle(x, gl_SubgroupInvocationID & ~(to - from));
    return ls_from_bits(reduce(pick((thread() & (to - from)) == 0, ls_bits(x), 0u), BIT_OR, from, to));
}

// The row sum of a chunk, from the lanes that each of `team` threads has.
float sum_lanes(float lanes[OCTET], uint team) {
    const float own = ls_fadd(ls_fadd(ls_fadd(lanes[0], lanes[1]), ls_fadd(lanes[2], lanes[3])),
                              ls_fadd(ls_fadd(lanes[4], lanes[5]), ls_fadd(lanes[6], lanes[7])));
    return ls_fadd(reduce(own, FLOAT_SUM, 1, team), 0);
}
