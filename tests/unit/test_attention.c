/* LS_OP_ATTENTION: the portable back end against float64, and the others against it, however the rows are batched. */
#include "support/check.h"

#define EPSILON 0.01F

/* Of the relative L2 error. Queries, keys, values and weights all have codes of a few hundred, which err by 12^-0.5. */
#define TOLERANCE 4e-3

enum { NANS = 0xFFFF, F16_INFINITY = 0x7C00 };

typedef struct {
    uint32_t heads, kv_heads, head_size, tokens;
} sizes;

typedef struct {
    sizes s;
    float *qkv, *angles;
    const float *gammas; /* of the queries and then the keys, or NULL */
    const float *sinks;
    float scale;
    uint32_t window;
    uint32_t position; /* of the first token */
    uint16_t litter;   /* fills the cache beforehand */
    size_t singly;     /* the last tokens, which go one at a time whatever the step */
} problem;

static size_t qkv_width(sizes s) { return (size_t)(s.heads + 2 * s.kv_heads) * s.head_size; }
static size_t out_width(sizes s) { return (size_t)s.heads * s.head_size; }

static float *head_of(const problem *p, size_t token, size_t head) {
    return p->qkv + token * qkv_width(p->s) + head * p->s.head_size;
}

static float *key_of(const problem *p, size_t token, size_t kv_head) { return head_of(p, token, p->s.heads + kv_head); }
static float *value_of(const problem *p, size_t token, size_t kv_head) {
    return key_of(p, token, p->s.kv_heads + kv_head);
}

/* Q is three times the rest and K twice, for scores that spread by about 2. */
static problem make_problem(sizes s, check_flavour flavour) {
    const problem p = {.s = s,
                       .qkv = check_floats(s.tokens * qkv_width(s), flavour),
                       .angles = check_memory(sizeof(float) * s.tokens * s.head_size),
                       .scale = 1 / sqrtf((float)s.head_size),
                       .litter = NANS};
    for (size_t t = 0; t < s.tokens; t++) {
        for (size_t i = 0; i < (size_t)(s.heads + s.kv_heads) * s.head_size; i++)
            head_of(&p, t, 0)[i] *= i < out_width(s) ? 3 : 2;
        for (size_t i = 0; i < s.head_size / 2; i++) {
            const ls_angle angle = ls_rope_angle(UINT64_MAX / (7 + i * i * i), (uint32_t)t);
            p.angles[t * s.head_size + i] = angle.cos;
            p.angles[t * s.head_size + s.head_size / 2 + i] = angle.sin;
        }
    }
    return p;
}

static problem unrotated_problem(sizes s) {
    const problem p = make_problem(s, ORDINARY);
    for (size_t i = 0; i < (size_t)s.tokens * s.head_size; i++) p.angles[i] = i % s.head_size < s.head_size / 2 ? 1 : 0;
    return p;
}

static size_t pass_start(const problem *p, size_t step, size_t pass) {
    const size_t stepped = p->s.tokens - p->singly, steps = LS_CEIL_DIV(stepped, step);
    return pass < steps ? pass * step : stepped + (pass - steps);
}

/* Feeds the tokens `step` at a time. */
static const float *solve(ls_target device, const problem *p, size_t step) {
    const sizes s = p->s;
    const ls_rows src = check_upload_rows(device, p->qkv, s.tokens, qkv_width(s));
    const ls_rows dst = check_upload_rows(device, NULL, s.tokens, out_width(s));
    const ls_rows angles = check_upload_rows(device, p->angles, s.tokens, s.head_size);
    const float *gammas = p->gammas ? check_upload(device, p->gammas, sizeof(float) * 2 * s.head_size) : NULL;
    const float *sinks = p->sinks ? check_upload(device, p->sinks, sizeof(float) * s.heads) : NULL;
    const size_t pages = LS_CEIL_DIV(p->position + s.tokens, LS_CHUNK);
    const size_t passes = LS_CEIL_DIV(s.tokens - p->singly, step) + p->singly,
                 page_bytes = s.kv_heads * device.backend->chunk_bytes(s.head_size);
    ls_plan *plan = check_memory(sizeof *plan);
    *plan = (ls_plan){check_memory(passes * sizeof(ls_op)), passes, step, 2, pages, 0, 0};
    for (size_t i = 0; i < passes; i++) {
        const size_t row = pass_start(p, step, i), q = out_width(s), kv = (size_t)s.kv_heads * s.head_size;
        plan->ops[i] = (ls_op){.kind = LS_OP_ATTENTION,
                               .dst = ls_rows_part(dst, row, 0, q),
                               .src = ls_rows_part(src, row, 0, q),
                               .attention = {.keys = ls_rows_part(src, row, q, kv),
                                             .values = ls_rows_part(src, row, q + kv, kv),
                                             .angles = ls_rows_part(angles, row, 0, s.head_size),
                                             .query_norm = gammas,
                                             .key_norm = gammas ? gammas + s.head_size : NULL,
                                             .sinks = sinks,
                                             .epsilon = EPSILON,
                                             .window = p->window,
                                             .heads = s.heads,
                                             .kv_heads = s.kv_heads,
                                             .head_size = s.head_size,
                                             .scale = p->scale}};
    }
    ls_executor *executor = check_executor(device, plan);
    uint16_t *litter = check_memory(page_bytes);
    for (size_t i = 0; i < page_bytes / sizeof *litter; i++) litter[i] = p->litter;
    for (size_t page = 0; page < pages; page++) {
        uint8_t *data = check_upload(device, litter, page_bytes);
        assert_ok(device.backend->map_pages(executor, 1, page, 1, &data, &err));
    }

    ls_batch_row *rows = check_memory(s.tokens * sizeof *rows);
    for (uint32_t t = 0; t < s.tokens; t++) rows[t] = (ls_batch_row){0, 1, p->position + t, 0, 0};
    for (size_t i = 0; i < passes; i++) {
        const size_t first = pass_start(p, step, i);
        const ls_batch batch = {.rows = rows + first, .row_count = pass_start(p, step, i + 1) - first};
        assert_ok(device.backend->run(executor, &batch, i, i + 1, &err));
    }
    return check_download_rows(device, dst, s.tokens);
}

static double rotated(const problem *p, size_t token, size_t head, size_t c) {
    const size_t half = p->s.head_size / 2, i = c % half;
    const float *x = head_of(p, token, head), *angles = p->angles + token * p->s.head_size;
    return (double)x[c] * angles[i] + (c < half ? -x[c + half] : x[i]) * (double)angles[half + i];
}

/* |got - want| / |want| over the heads of one token. */
static double error_at(const problem *p, const float *got, size_t token) {
    const sizes s = p->s;
    double error = 0, size = 0;
    for (size_t head = 0; head < s.heads; head++) {
        const size_t key_head = s.heads + head / (s.heads / s.kv_heads);
        double sums[LS_MAX_HEAD] = {0}, mass = p->sinks ? exp((double)p->sinks[head]) : 0;
        for (size_t key = 0; key <= token; key++) {
            double score = 0;
            for (size_t c = 0; c < s.head_size; c++) score += rotated(p, token, head, c) * rotated(p, key, key_head, c);
            const double weight = exp(score * p->scale);
            mass += weight;
            for (size_t c = 0; c < s.head_size; c++) sums[c] += weight * head_of(p, key, key_head + s.kv_heads)[c];
        }
        for (size_t c = 0; c < s.head_size; c++) {
            error += pow(got[token * out_width(s) + head * s.head_size + c] - sums[c] / mass, 2);
            size += pow(sums[c] / mass, 2);
        }
    }
    return sqrt(error / size);
}

static void heads_are_normalized_before_they_are_rotated(void **state) {
    const ls_target device = check_device(*state);
    const sizes s = {4, 2, 48, 90};
    problem p = make_problem(s, ORDINARY);
    p.gammas = check_floats((size_t)2 * s.head_size, ORDINARY);
    const float *got = solve(device, &p, 512);
    for (size_t i = 0; i < (size_t)s.tokens * (s.heads + s.kv_heads); i++) {
        const size_t head = i / s.tokens;
        float *x = head_of(&p, i % s.tokens, head);
        double squares = 0;
        for (size_t c = 0; c < s.head_size; c++) squares += (double)x[c] * x[c];
        for (size_t c = 0; c < s.head_size; c++)
            x[c] *= (float)(p.gammas[(head < s.heads ? 0 : s.head_size) + c] / sqrt(squares / s.head_size + EPSILON));
    }
    for (size_t token = 0; token < s.tokens; token += 7) assert_near(error_at(&p, got, token), 0, TOLERANCE);
}

static void norms_and_windows_equal_the_portable(void **state) {
    const ls_target device = check_device(*state);
    const sizes cases[] = {{4, 2, 128, 200}, {3, 1, 256, 140}, {2, 2, 34, 70}};
    for (size_t i = 0; i < 3 * LS_COUNT(cases); i += check_case_step, check_release()) {
        problem p = make_problem(cases[i / 3], i % FLAVOURS);
        p.gammas = check_floats((size_t)2 * p.s.head_size, ORDINARY);
        p.window = (uint32_t)i * 13;
        check_same_bits(solve(check_device("cpu:portable"), &p, 512), solve(device, &p, i % 2 ? 1 : 67),
                        p.s.tokens * out_width(p.s), "case %zu", i);
    }
}

/* A prompt, and then new tokens whose chunks are divided among blocks. */
static void wide_heads_equal_the_portable(void **state) {
    const sizes cases[] = {{9, 1, 512, 270}, {4, 2, 322, 70}};
    for (size_t i = 0; i < LS_COUNT(cases); i += check_case_step, check_release()) {
        problem p = make_problem(cases[i], i % 2 ? SPREAD : ORDINARY);
        p.gammas = check_floats((size_t)2 * p.s.head_size, ORDINARY);
        p.window = (uint32_t)i * 40;
        p.singly = 2;
        check_same_bits(solve(check_device("cpu:portable"), &p, 512), solve(check_device(*state), &p, 201),
                        p.s.tokens * out_width(p.s), "case %zu", i);
    }
}

static void attention_matches_float64(void **state) {
    const ls_target device = check_device(*state);
    const sizes cases[] = {{4, 2, 64, 700}, {2, 2, 128, 200}, {3, 1, 256, 130}, {2, 1, 34, 70}, {1, 1, 512, 70}};
    for (size_t i = 0; i < LS_COUNT(cases); i++, check_release()) {
        const problem p = make_problem(cases[i], ORDINARY);
        const float *got = solve(device, &p, 512);
        const double bound = TOLERANCE * (p.s.head_size > LS_SPAN ? sqrt(2) : 1); /* twice the codes share one length */
        for (size_t token = 0; token < p.s.tokens; token += 21) assert_near(error_at(&p, got, token), 0, bound);
    }
}

static void scales_and_sinks_match_float64(void **state) {
    const float scales[] = {0, -0.125F, 0.125F}, sinks[] = {-40, 0, 2.5F, 30};
    for (size_t i = 0; i < 2 * LS_COUNT(scales); i++, check_release()) {
        problem p = make_problem((sizes){4, 2, 64, 150}, ORDINARY);
        p.scale = scales[i / 2];
        p.sinks = i % 2 ? sinks : NULL;
        const float *got = solve(check_device(*state), &p, 512);
        for (size_t token = 0; token < p.s.tokens; token += 13) assert_near(error_at(&p, got, token), 0, TOLERANCE);
    }
}

/* Each query is its own key, which no other is near. */
static void huge_scores_pick_one_value(void **state) {
    for (int power = 20; power <= 110; power += 15, check_release()) {
        problem p = make_problem((sizes){1, 1, 64, 140}, ORDINARY);
        p.scale = ldexpf(1, power);
        for (size_t t = 0; t < p.s.tokens; t++) memcpy(head_of(&p, t, 0), key_of(&p, t, 0), 64 * sizeof(float));
        const float *got = solve(check_device(*state), &p, 512);
        for (size_t i = 0; i < (size_t)p.s.tokens * 64; i++) assert_near(got[i], value_of(&p, i / 64, 0)[i % 64], 1e-3);
    }
}

/* Real keys have a few channels far larger than the rest. */
static void large_key_channels_cost_little(void **state) {
    const problem p = make_problem((sizes){2, 1, 128, 300}, ORDINARY);
    for (size_t token = 0; token < p.s.tokens; token++) {
        head_of(&p, token, 2)[62] *= 10;
        head_of(&p, token, 2)[63] *= 40;
    }
    const float *got = solve(check_device(*state), &p, 512);
    for (size_t token = 0; token < p.s.tokens; token += 23) assert_near(error_at(&p, got, token), 0, 1.5e-2);
}

/* Equal queries and keys and the largest values make both integer dots as large as they can be. Equal weights all
 * round the same way, by up to half of a code that is at least 127. */
static void the_largest_dots_do_not_overflow(void **state) {
    const problem p = unrotated_problem((sizes){1, 1, LS_MAX_HEAD, LS_CHUNK});
    for (size_t i = 0; i < p.s.tokens * qkv_width(p.s); i++) p.qkv[i] = -1;
    const float *got = solve(check_device(*state), &p, LS_CHUNK);
    for (size_t i = 0; i < (size_t)p.s.tokens * LS_MAX_HEAD; i++) assert_near(got[i], -1, 0.5 / 127);
}

static void a_later_nan_does_not_leak(void **state) {
    const ls_target device = check_device(*state);
    enum { SPOILED = 70 };
    for (size_t head = 1; head <= 2; head++) {
        const problem p = make_problem((sizes){1, 1, 64, 140}, ORDINARY);
        const float *clean = solve(device, &p, 140);
        head_of(&p, SPOILED, head)[5] = NAN;
        const float *got = solve(device, &p, 140);
        check_same_bits(clean, got, (size_t)SPOILED * 64, "before a NaN in head %zu", head);
        for (size_t i = (size_t)SPOILED * 64; i < (size_t)140 * 64; i++) assert_true(isnan(got[i]));
    }
}

static void attention_equals_the_portable(void **state) {
    const ls_target device = check_device(*state);
    const sizes cases[] = {{1, 1, 2, 1},    {2, 1, 34, 65}, {9, 3, 64, 200}, {5, 1, 128, 129}, {2, 2, 256, 100},
                           {20, 1, 16, 70}, {70, 1, 8, 20}, {2, 1, 80, 64},  {1, 1, 6, 2200}};
    const size_t steps[] = {1, 7, 33, 512};
    for (size_t i = 0; i < LS_COUNT(cases) * FLAVOURS; i++, check_release()) {
        const sizes s = cases[i / FLAVOURS];
        const problem p = make_problem(s, i % FLAVOURS);
        const float *want = solve(check_device("cpu:portable"), &p, 512);
        for (size_t j = 0; j < LS_COUNT(steps); j++)
            check_same_bits(want, solve(device, &p, steps[j]), s.tokens * out_width(s),
                            "%u heads on %u of %u, flavour %zu, %zu at a time", s.heads, s.kv_heads, s.head_size,
                            i % FLAVOURS, steps[j]);
    }
}

/* One row's chunks are divided among the threads, here in more than one wave; a prompt's rows are divided instead. */
static void dividing_the_keys_changes_no_bit(void **state) {
    const ls_target device = check_device(*state);
    const sizes s = {64, 4, 2, 1150};
    for (uint32_t window = 0; window <= 300; window += 300, check_release()) {
        problem p = make_problem(s, ORDINARY);
        p.window = window;
        check_same_bits(solve(device, &p, 512), solve(device, &p, 1), s.tokens * out_width(s), "window %u", window);
    }
}

/* On a GPU, a new token's chunks go to one block or to many, which take them at once or in several rounds. The last
 * case has a pass of eight rows, with too many chunks to merge in one turn. */
static void every_division_among_blocks_equals_the_cpu(void **state) {
    const ls_target device = check_device(*state);
    const sizes cases[] = {{8, 2, 64, 450},   {140, 140, 64, 700}, {40, 20, 128, 1800}, {4, 1, 256, 4290},
                           {36, 4, 128, 322}, {3, 1, 256, 130},    {70, 70, 32, 1300},  {1, 1, 2, 33097}};
    for (size_t i = 0; i < LS_COUNT(cases); i += check_case_step, check_release()) {
        problem p = make_problem(cases[i], i % 2 ? ORDINARY : SPREAD);
        p.singly = 4;
        check_same_bits(solve(check_device("cpu"), &p, 512), solve(device, &p, 509), p.s.tokens * out_width(p.s),
                        "case %zu", i);
    }
}

/* A GPU's tile holds rows and heads together. The second prompt of each case starts within a chunk. */
static void every_shape_of_tile_equals_the_cpu(void **state) {
    const ls_target device = check_device(*state);
    const uint32_t sharing[] = {1, 3, 4, 7, 16, 200}, head_sizes[] = {64, 80, 128, 256};
    for (size_t i = 0; i < LS_COUNT(sharing) * LS_COUNT(head_sizes); i += check_case_step, check_release()) {
        const uint32_t heads = sharing[i / LS_COUNT(head_sizes)], kv_heads = heads < 16 ? 2 : 1;
        const uint32_t step = heads > 16 ? 41 : 300 + 3 * (uint32_t)i;
        problem p =
            make_problem((sizes){heads * kv_heads, kv_heads, head_sizes[i % LS_COUNT(head_sizes)], 2 * step - 5},
                         i % 5 == 4 ? SPREAD : ORDINARY);
        p.window = i % 3 == 2 ? step / 2 : 0;
        p.litter = i % 2 ? NANS : F16_INFINITY;
        p.singly = 2;
        check_same_bits(solve(check_device("cpu"), &p, 512), solve(device, &p, step), p.s.tokens * out_width(p.s),
                        "%u heads on %u of %u", p.s.heads, kv_heads, p.s.head_size);
    }
}

/* A window's pages are recomputed from any position. The rows that see back past it mean nothing. */
static void a_window_may_start_within_a_chunk(void **state) {
    const ls_target device = check_device(*state);
    for (size_t i = 0; i < 4; i += check_case_step, check_release()) {
        problem p = make_problem((sizes){4, 2, i < 2 ? 64 : 128, 150}, ORDINARY);
        p.window = i < 2 ? 20 : 70;
        p.position = 101 + 20 * (uint32_t)i;
        p.litter = 0;
        const size_t skipped = (p.window - 1) * out_width(p.s), count = p.s.tokens * out_width(p.s) - skipped;
        const float *want = solve(check_device("cpu:portable"), &p, 512) + skipped;
        for (size_t j = 0; j < count; j++) assert_true(isfinite(want[j]));
        p.litter = i % 2 ? NANS : F16_INFINITY;
        check_same_bits(want, solve(device, &p, 512) + skipped, count, "case %zu, at once", i);
        check_same_bits(want, solve(device, &p, 1) + skipped, count, "case %zu, one by one", i);
    }
}

/* ---- Operands built to make a sum round, or to leave the range of the scalar maths ---- */

/* With a scale of 0 every probability is the same, so a value's size sets its weight. Its codes are `code` in every
 * other channel, and anything positive in the rest. */
static void set_weight(problem *p, size_t token, size_t kv_head, float weight, float code) {
    const float probability = ls_key_probability(0, 0, 0);
    float step = weight / probability, *value = value_of(p, token, kv_head);
    if (probability * step != weight) step = nextafterf(step, probability * step < weight ? INFINITY : 0);
    for (size_t c = 0; c < p->s.head_size; c++) value[c] = step * (c % 2 ? code : (float)(check_random() % 1024));
    value[0] = step * LS_VALUE_LIMIT;
    p->scale = 0;
}

/* On both sides of the largest total that a unit takes. */
static void flat_weights(problem *p) {
    for (size_t t = 0; t < p->s.tokens; t++)
        for (size_t h = 0; h < p->s.kv_heads; h++) {
            const size_t chunk = t / LS_CHUNK;
            set_weight(p, t, h, 253.5F + (float)(2 * chunk + h) / 4 + (t % LS_CHUNK == 9 ? -1 : 0), 1023);
        }
}

/* One product near 2^24, among products of 1. */
static void peaked_weights(problem *p) {
    for (size_t t = 0; t < p->s.tokens; t++)
        for (size_t h = 0; h < p->s.kv_heads; h++) {
            const bool peak = t % LS_CHUNK == 37 * h;
            set_weight(p, t, h, peak ? 16184 : 1, peak ? 1023 : 1);
        }
}

/* On both sides of each power of two at which f16's step doubles. */
static void tied_weights(problem *p) {
    static const float ties[][4] = {
        {8196, 4098, 2049, 1024.5F}, {8190, 4095, 2047.5F, 1023.5F}, {8204, 4102, 2051, 1025.5F}};
    for (size_t t = 0; t < p->s.tokens; t++)
        for (size_t h = 0; h < p->s.kv_heads; h++) {
            const size_t key = t % LS_CHUNK;
            set_weight(p, t, h, key < 4 ? ties[(t / LS_CHUNK + h) % 3][key] : (float)(key % 8) + 0.5F, 1023);
        }
}

/* Integers whose length is the grid's, so that they are scaled by 1. Odd ones from 2,048 up are ties. */
static void tied_codes(problem *p) {
    const size_t heads = p->s.heads + p->s.kv_heads;
    for (size_t i = 0; i < p->s.tokens * heads; i++) {
        float *x = head_of(p, i / heads, i % heads), left = LS_GRID_RADIUS * LS_GRID_RADIUS;
        for (size_t c = 0; c < p->s.head_size; c++) {
            x[c] = c < 2 ? (float)(2045 + check_random() % 8) : floorf(sqrtf(left));
            left -= x[c] * x[c];
            if (check_random() % 2) x[c] = -x[c];
        }
    }
    p->scale = 0x1p-23F;
}

/* The dots are all near 2^24, and the scale is so large that their last bit shows. */
static void align_heads(problem *p, float first_channel, float sign) {
    const size_t heads = p->s.heads + p->s.kv_heads;
    for (size_t i = 0; i < p->s.tokens * heads; i++) {
        float *x = head_of(p, i / heads, i % heads);
        for (size_t c = 0; c < p->s.head_size; c++) x[c] = (c ? 1 : first_channel) + x[c] / 4096;
        for (size_t c = 0; i % heads < p->s.heads && c < p->s.head_size; c++) x[c] *= sign;
    }
    p->scale = 0x1p14F / (first_channel * first_channel + (float)p->s.head_size);
}

static void parallel_heads(problem *p) { align_heads(p, 1, 1); }
static void opposite_heads(problem *p) { align_heads(p, 1, -1); }
static void peaked_heads(problem *p) { align_heads(p, LS_GRID_RADIUS, 1); }

static void negative_scale(problem *p) { p->scale = -0.3F; }
static void tiny_scale(problem *p) { p->scale = -0x1p-112F; }
static void scores_past_2_to_30(problem *p) { p->scale = 0x1p31F; }
static void scores_that_overflow(problem *p) { p->scale = 0x1p122F; }

/* From values that count as zeros to those that count as infinite, and likewise for queries and keys. */
static void every_size(problem *p) {
    const size_t heads = p->s.heads + 2 * p->s.kv_heads;
    for (size_t i = 0; i < p->s.tokens * heads; i++) {
        const int power = (int)(i / heads * 190 / p->s.tokens) - 75;
        float *x = head_of(p, i / heads, i % heads);
        if (i % heads == 0 || i % heads == p->s.heads || i % heads == heads - 1)
            for (size_t c = 0; c < p->s.head_size; c++) x[c] = ldexpf(x[c], power);
    }
    p->window = 9;
}

/* The window is short enough to pass each of them by. */
static void infinities_and_nans(problem *p) {
    const float special[] = {INFINITY, -INFINITY, NAN};
    for (size_t i = 0; i < 9; i++) {
        const size_t token = 3 + 15 * i;
        (i % 3 == 0   ? head_of(p, token, 1)
         : i % 3 == 1 ? key_of(p, token, 0)
                      : value_of(p, token, 1))[i] = special[i / 3];
    }
    p->window = 20;
}

static void zero_heads(problem *p) {
    for (size_t t = 0; t < p->s.tokens; t++) {
        float *heads[] = {head_of(p, t, t % p->s.heads), key_of(p, t, 0), value_of(p, t, 1)};
        for (size_t i = 0; i < LS_COUNT(heads) * p->s.head_size; i++)
            if (t < 80) heads[i / p->s.head_size][i % p->s.head_size] *= 0;
    }
}

static void finite_sinks(problem *p) {
    static const float sinks[] = {1.5F, -0.0F, 50, -1e30F};
    p->sinks = sinks;
}

static void other_sinks(problem *p) {
    static const float sinks[] = {INFINITY, -INFINITY, NAN, 1e30F};
    p->sinks = sinks;
}

static void hard_cases_equal_the_portable(void **state) {
    const ls_target device = check_device(*state);
#define CASE(name)                                                                                                     \
    { #name, name }
    static const struct {
        const char *name;
        void (*build)(problem *p);
    } cases[] = {CASE(flat_weights),        CASE(peaked_weights),      CASE(tied_weights),         CASE(tied_codes),
                 CASE(parallel_heads),      CASE(opposite_heads),      CASE(peaked_heads),         CASE(negative_scale),
                 CASE(tiny_scale),          CASE(scores_past_2_to_30), CASE(scores_that_overflow), CASE(every_size),
                 CASE(infinities_and_nans), CASE(zero_heads),          CASE(finite_sinks),         CASE(other_sinks)};
    for (size_t i = 0; i < 2 * LS_COUNT(cases); i += check_case_step, check_release()) {
        problem p = unrotated_problem((sizes){4, 2, i % 2 ? 128 : 64, 135});
        cases[i / 2].build(&p);
        const float *want = solve(check_device("cpu:portable"), &p, 512);
        p.litter = i % 2 ? NANS : F16_INFINITY;
        for (size_t step = 1; step < p.s.tokens; step += 90)
            check_same_bits(want, solve(device, &p, step), p.s.tokens * out_width(p.s),
                            "%s, heads of %u, %zu at a time", cases[i / 2].name, p.s.head_size, step);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(heads_are_normalized_before_they_are_rotated, "cpu:portable"),
        ON_FAST_DEVICES(norms_and_windows_equal_the_portable),
        ON_FAST_DEVICES(wide_heads_equal_the_portable),
        ON_DEVICE(attention_matches_float64, "cpu:portable"),
        ON_DEVICE(scales_and_sinks_match_float64, "cpu:portable"),
        ON_DEVICE(huge_scores_pick_one_value, "cpu:portable"),
        ON_DEVICE(large_key_channels_cost_little, "cpu:portable"),
        ON_ALL_DEVICES(the_largest_dots_do_not_overflow),
        ON_ALL_DEVICES(a_later_nan_does_not_leak),
        ON_FAST_DEVICES(attention_equals_the_portable),
        ON_DEVICE(dividing_the_keys_changes_no_bit, "cpu"),
        ON_GPUS(every_division_among_blocks_equals_the_cpu),
        ON_GPUS(every_shape_of_tile_equals_the_cpu),
        ON_ALL_DEVICES(a_window_may_start_within_a_chunk),
        ON_FAST_DEVICES(hard_cases_equal_the_portable),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
