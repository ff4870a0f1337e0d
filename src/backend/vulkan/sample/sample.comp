// LS_OP_SAMPLE, in the steps FIND_BEST and LIST_TOKENS, where a team takes a block of a row, and PICK, where a
// workgroup takes the row. For top-k and top-p, LIST_TOKENS lists the tokens that have any weight, in no order, and
// PICK selects the cuts from that list by radix, so nothing is sorted. Its teams then race the few blocks that may have
// the winner. In PICK, KIND is 0 if no row samples.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "backend/vulkan/common/common.glsl"
#include "backend/vulkan/common/reduce.glsl"

layout(push_constant) uniform Arguments { ls_vk_sample p; };

const uint OCTETS = SUM_CHUNK / SUM_LANES, TEAMS = GROUP / CHUNK_TEAM, SAMPLE_BYTES = 32;

struct SampleArgs {
    uint64_t random, top_p;
    uint logits_row, top_k, least_weight;
    float temperature;
} args;

uint row, blocks;

SampleArgs args_of_row() {
    if (p.samples != 0) {
        const uvec4 wide = FixedQuad(p.samples + row * SAMPLE_BYTES).value,
                    rest = FixedQuad(p.samples + row * SAMPLE_BYTES + 16).value;
        return SampleArgs(packUint2x32(wide.xy), packUint2x32(wide.zw), rest.x, rest.y, rest.z,
                          flush(ls_from_bits(rest.w)));
    }
    const uint position = p.position + (is_present(p.positions) ? uint(load_integer(p.positions, row)) : 0);
    return SampleArgs(ls_sample_random(p.seed, p.choice + row, position), p.top_p, row, p.top_k, p.least_weight,
                      flush(p.temperature));
}

bool has_temperature() { return p.greedy == 0 && args.temperature > 0; }
bool has_cuts() { return has_temperature() && (args.top_k != 0 || args.top_p != 0); }

// ---- Keys, as in ls_token_key: y orders the logits, and x the ids ----

uvec2 larger(uvec2 a, uvec2 b) { return unpackUint2x32(max(packUint2x32(a), packUint2x32(b))); }

uvec2 largest_among(uvec2 key, uint threads) {
    const uint top = reduce(key.y, INTEGER_MAX, 1, threads);
    return uvec2(reduce(pick(key.y == top, key.x, 0u), INTEGER_MAX, 1, threads), top);
}

// ---- A row's scratch memory: the number of candidates, each block's best key, and the candidates ----

uint candidates_offset() { return SAMPLE_HEADER_BYTES + ceil_div(blocks, 2) * 16; }
uint64_t count_at() { return p.scratch + uint64_t(row) * (candidates_offset() + p.width * CANDIDATE_BYTES); }
uint64_t block_best_at(uint block) { return count_at() + (SAMPLE_HEADER_BYTES + 8 * block); }
uint64_t candidate_at(uint i) { return count_at() + (candidates_offset() + i * CANDIDATE_BYTES); }

uint64_t row_best() {
    uvec2 best = uvec2(0);
    for (uint block = thread(); block < blocks; block += GROUP) best = larger(best, Pair(block_best_at(block)).value);
    return packUint2x32(largest_among(best, GROUP));
}

// ---- Blocks ----

uint own_block() { return workgroup() % ceil_div(blocks, TEAMS) * TEAMS + thread() / CHUNK_TEAM; }
uint column_of(uint octet) { return own_block() * SUM_CHUNK + octet * SUM_LANES + thread() % CHUNK_TEAM * OCTET; }
Octet load_logits(uint octet) {
    return load_octet(p.src, main_type(p.src), args.logits_row, column_of(octet), p.width, true);
}

void find_best() {
    uvec2 best = uvec2(0);
    EACH (o, OCTETS) {
        const Octet logits = load_logits(o);
        EACH (i, OCTET)
            best = ls_logit_key(logits[i]) > best.y ? uvec2(~(column_of(o) + i), ls_logit_key(logits[i])) : best;
    }
    best = largest_among(best, CHUNK_TEAM);
    if (own_block() < blocks && thread() % CHUNK_TEAM == 0) Pair(block_best_at(own_block())).value = best;
    if (own_block() == 0 && thread() == 0) Word(count_at()).value = 0;
}

void list_candidates(Octet logits, Octet probabilities, uint column) {
    uint weights[OCTET], count = 0, place = 0;
    EACH (i, OCTET) weights[i] = ls_probability_weight(probabilities[i]);
    EACH (i, OCTET) count += uint(weights[i] != 0);
    const uint total = subgroupAdd(count);
    Word listed = Word(count_at()); // SPIRV-Cross wants an atomic to have a variable
    if (total != 0 && gl_SubgroupInvocationID == 0) place = atomicAdd(listed.value, total);
    place = subgroupShuffle(place, 0) + subgroupExclusiveAdd(count);
    EACH (i, OCTET)
        if (weights[i] != 0)
            Quad(candidate_at(place++)).value = uvec4(~(column + i), ls_logit_key(logits[i]), weights[i], 0);
}

void softmax_block() {
    if (!has_cuts() && !is_present(p.probabilities) && !is_present(p.sums)) return;
    const uint64_t best = row_best();
    const float max_logit = ls_key_logit(best);
    const int greedy = ls_best_token(best);
    Octet lanes = zeros();
    [[dont_unroll]] for (uint o = 0; o < OCTETS; o++) {
        const Octet logits = load_logits(o);
        Octet probabilities;
        EACH (i, OCTET) {
            probabilities[i] = args.temperature > 0 ? ls_token_probability(logits[i], max_logit, args.temperature)
                                                    : float(int(column_of(o) + i) == greedy);
            lanes[i] = ls_fadd(lanes[i], probabilities[i]);
        }
        if (is_present(p.probabilities))
            store_octet(p.probabilities, own_type(p.probabilities), row, column_of(o), p.width, probabilities);
        if (has_cuts()) list_candidates(logits, probabilities, column_of(o));
    }
    const float sum = sum_lanes(lanes, CHUNK_TEAM);
    if (is_present(p.sums) && own_block() < blocks && thread() % CHUNK_TEAM == 0)
        store_element(p.sums, F32, element_index(p.sums, row, own_block()), sum);
}

// ---- The cuts. A selection goes down from the largest key, a digit at a time, until a count or weight passes a goal
// ----

const uint DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, RUN = 16;
const uint TOP_K = 0, TOP_P = 1; // by count, and by weight

// Sums of 64 bits, in halves since atomics have 32.
shared uint low_sums[DIGITS], high_sums[DIGITS], counts[DIGITS];
shared uint64_t run_sums[DIGITS / RUN];

uint64_t cut; // the least key that is still in the running

uint64_t digit_sum(uint digit) { return packUint2x32(uvec2(low_sums[digit], high_sums[digit])); }

void add_to_digit(uint digit, uint count, uint64_t sum) {
    if (count == 0) return;
    const uint low = uint(sum), before = atomicAdd(low_sums[digit], low);
    const uint high = uint(sum >> 32) + uint(before + low < before);
    if (high != 0) atomicAdd(high_sums[digit], high);
    atomicAdd(counts[digit], count);
}

// Sums by the digit at `shift`, over the candidates whose higher digits are those of `found`. A thread gathers equal
// digits before it adds them, because the first digit is nearly always the same.
void tally(uint selection, uint64_t found, uint shift) {
    const uint AT_ONCE = 4, listed = Word(count_at()).value;
    barrier();
    if (thread() < DIGITS) low_sums[thread()] = high_sums[thread()] = counts[thread()] = 0;
    barrier();
    uint digit = 0, count = 0;
    uint64_t sum = 0;
    for (uint first = thread(); first < listed; first += AT_ONCE * GROUP) {
        uvec4 candidates[AT_ONCE];
        EACH (i, AT_ONCE) candidates[i] = Quad(candidate_at(min(first + i * GROUP, listed - 1))).value;
        EACH (i, AT_ONCE) {
            const uvec4 c = candidates[i];
            const uint64_t key = packUint2x32(c.xy);
            if (first + i * GROUP >= listed || key < cut || (key ^ found) >> shift >= DIGITS) continue;
            if (uint(key >> shift) % DIGITS != digit) {
                add_to_digit(digit, count, sum);
                digit = uint(key >> shift) % DIGITS;
                sum = count = 0;
            }
            count++;
            sum += selection == TOP_K ? 1 : c.z;
        }
    }
    add_to_digit(digit, count, sum);
    barrier();
    if (thread() < DIGITS / RUN) {
        sum = 0;
        EACH (i, RUN) sum += digit_sum(thread() * RUN + i);
        run_sums[thread()] = sum;
    }
    barrier();
}

uint64_t goal_of(uint selection) {
    uint64_t total = 0;
    EACH (i, DIGITS / RUN) total += run_sums[i];
    if (selection == TOP_K) return min(uint64_t(args.top_k), total) - 1;
    return ls_fraction_of(total, args.top_p);
}

// The digits after those that tell its key from all others are left zero.
uint64_t select_key(uint selection) {
    const uint FIRST_SHIFT = 64 - DIGIT_BITS;
    uint64_t found = 0, goal;
    for (uint shift = FIRST_SHIFT;; shift -= DIGIT_BITS) {
        tally(selection, found, shift);
        if (shift == FIRST_SHIFT) goal = goal_of(selection);
        uint digit = DIGITS - 1;
        for (; goal >= run_sums[digit / RUN]; digit -= RUN) goal -= run_sums[digit / RUN];
        for (; goal >= digit_sum(digit); digit--) goal -= digit_sum(digit);
        found |= uint64_t(digit) << shift;
        if (shift == 0 || counts[digit] == 1) return found;
    }
}

void find_cuts() {
    cut = 0;
    [[dont_unroll]] for (uint selection = TOP_K; selection <= TOP_P;
                         selection++) if (selection == TOP_K ? args.top_k != 0 : args.top_p != 0) cut =
        max(cut, select_key(selection));
}

// ---- The race. A token's rank in it is ls_token_key(score, id) ----

shared uint open_blocks[GROUP], open_count;

float logit_of(uint id) {
    if (id >= p.width) return MINUS_INFINITY;
    return load_element(p.src, main_type(p.src), element_index(p.src, args.logits_row, id));
}

uint64_t rank_of(ls_race race, float logit, uint id) {
    return pick(ls_token_key(logit, id) >= cut, ls_token_key(ls_race_score(race, logit, id), id), 0ul);
}

// By a team: each thread's largest rank among its tokens of the block, or else `first`.
uint64_t race_block(ls_race race, uint block, uint64_t first) {
    const ls_block_draw draw = ls_draw_block(race.random, block);
    float least = ls_least_logit(race, ls_key_logit(first), ls_least_noise(draw));
    least = pick(cut >> 32 > ls_logit_key(least), ls_key_logit(cut), least);
    const uint start = block * SUM_CHUNK + thread() % CHUNK_TEAM * OCTET;
    uint hopeful = 0; // a bit for each
    EACH (o, OCTETS) {
        const Octet logits = load_octet(p.src, main_type(p.src), args.logits_row, start + o * SUM_LANES, p.width, true);
        EACH (i, OCTET) hopeful |= uint(logits[i] >= least) << o * OCTET + i;
    }
    for (; hopeful != 0; hopeful &= hopeful - 1) {
        const uint place = findLSB(hopeful), id = start + place / OCTET * SUM_LANES + place % OCTET;
        const float logit = logit_of(id);
        if (ls_may_reach(race, ls_key_logit(first), draw, logit, id)) first = max(first, rank_of(race, logit, id));
    }
    return first;
}

// The best token and the leaders of the first blocks set a score to beat. A thread then screens a block by it.
int race_row(uint64_t best) {
    const ls_race race = ls_race_of(args.random, best, args.temperature, args.least_weight);
    const uint pacer = thread() == 0 ? ls_key_token(best) : ls_draw_block(race.random, thread() - 1).leader;
    uint64_t first = pacer < p.width ? rank_of(race, logit_of(pacer), pacer) : 0;
    first = packUint2x32(largest_among(unpackUint2x32(first), GROUP));
    for (uint passed = 0; passed < blocks; passed += GROUP) {
        const uint block = passed + thread();
        barrier();
        if (thread() == 0) open_count = 0;
        barrier();
        const uint64_t top = packUint2x32(Pair(block_best_at(min(block, blocks - 1))).value);
        const float noise = ls_least_noise(ls_draw_block(race.random, block));
        if (block < blocks && top >= cut && ls_key_logit(top) >= ls_least_logit(race, ls_key_logit(first), noise))
            open_blocks[atomicAdd(open_count, 1)] = block;
        barrier();
        for (uint i = thread() / CHUNK_TEAM; i < open_count; i += TEAMS)
            first = race_block(race, open_blocks[i], first);
    }
    return int(~largest_among(unpackUint2x32(first), GROUP).x);
}

void pick_token() {
    const uint64_t best = row_best();
    int token = ls_best_token(best);
    if (KIND != 0 && has_temperature() && token != LS_NO_TOKEN) {
        find_cuts();
        token = race_row(best);
    }
    if (thread() == 0 && is_present(p.dst)) store_integer(p.dst, row, token);
}

void main() {
    blocks = ceil_div(p.width, SUM_CHUNK);
    row = STEP == PICK ? workgroup() : workgroup() / ceil_div(blocks, TEAMS);
    if (row >= p.rows) return;
    args = args_of_row();
    if (STEP == FIND_BEST)
        find_best();
    else if (STEP == LIST_TOKENS)
        softmax_block();
    else
        pick_token();
}
