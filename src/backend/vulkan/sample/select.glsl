// The last step of sample.comp, by a whole workgroup. Each selection goes down from the largest key, a digit at a time,
// to the one at which a count or a weight first passes a goal.

const uint DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, RUN = 16;
const uint TOP_K = 0, TOP_P = 1, TOKEN = 2; // by rank and count, by rank and weight, and by id and weight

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
            const uint64_t key = packUint2x32(uvec2(c.x, selection == TOKEN ? 0 : c.y));
            const bool kept = packUint2x32(c.xy) >= cut && (selection != TOKEN || c.z >= args.least_weight);
            if (first + i * GROUP >= listed || !kept || (key ^ found) >> shift >= DIGITS) continue;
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
    return ls_fraction_of(total, selection == TOP_P ? args.top_p : args.random);
}

// For a cut, the digits after those that tell its key from all others are left zero.
uint64_t select_key(uint selection) {
    const uint first_shift = selection == TOKEN ? findMSB(p.width) / DIGIT_BITS * DIGIT_BITS : 64 - DIGIT_BITS;
    uint64_t found = selection == TOKEN ? ~0u << first_shift << DIGIT_BITS : 0, goal;
    for (uint shift = first_shift;; shift -= DIGIT_BITS) {
        tally(selection, found, shift);
        if (shift == first_shift) goal = goal_of(selection);
        uint digit = DIGITS - 1;
        for (; goal >= run_sums[digit / RUN]; digit -= RUN) goal -= run_sums[digit / RUN];
        for (; goal >= digit_sum(digit); digit--) goal -= digit_sum(digit);
        found |= uint64_t(digit) << shift;
        if (shift == 0 || (selection != TOKEN && counts[digit] == 1)) return found;
    }
}

int sample_candidates() {
    cut = 0;
    [[dont_unroll]] for (uint selection = TOP_K;; selection++) {
        if (selection == TOP_K ? args.top_k == 0 : selection == TOP_P && args.top_p == 0) continue;
        const uint64_t key = select_key(selection);
        if (selection == TOKEN) return int(~uint(key));
        cut = max(cut, key);
    }
}
