/* LS_OP_ATTENTION: the portable back end against float64, and the others against it, however the rows are batched. */
#include "support/check.h"

#define EPSILON 0.01F

typedef struct {
    uint32_t heads, kv_heads, head_size, tokens;
} sizes;

typedef struct {
    sizes s;
    float *qkv, *angles;
    const float *gammas; /* of the queries and then the keys, or NULL */
    uint32_t window;
    size_t singly; /* the last tokens, which go one at a time whatever the step */
} problem;

static size_t qkv_width(sizes s) { return (size_t)(s.heads + 2 * s.kv_heads) * s.head_size; }
static size_t out_width(sizes s) { return (size_t)s.heads * s.head_size; }

static float *head_of(const problem *p, size_t token, size_t head) {
    return p->qkv + token * qkv_width(p->s) + head * p->s.head_size;
}

/* Q is three times the rest and K twice, for scores that spread by about 2. */
static problem make_problem(sizes s, check_flavour flavour) {
    const problem p = {s,
                       check_floats(s.tokens * qkv_width(s), flavour),
                       check_floats((size_t)s.tokens * s.head_size, ORDINARY),
                       NULL,
                       0,
                       0};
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

static size_t pass_start(const problem *p, size_t step, size_t pass) {
    const size_t stepped = p->s.tokens - p->singly, steps = LS_CEIL_DIV(stepped, step);
    return pass < steps ? pass * step : stepped + (pass - steps);
}

/* Feeds the tokens `step` at a time, into a cache that starts full of NaNs. */
static const float *solve(ls_target device, const problem *p, size_t step) {
    const sizes s = p->s;
    const ls_rows src = check_upload_rows(device, p->qkv, s.tokens, qkv_width(s));
    const ls_rows dst = check_upload_rows(device, NULL, s.tokens, out_width(s));
    const ls_rows angles = check_upload_rows(device, p->angles, s.tokens, s.head_size);
    const float *gammas = p->gammas ? check_upload(device, p->gammas, sizeof(float) * 2 * s.head_size) : NULL;
    const size_t passes = LS_CEIL_DIV(s.tokens - p->singly, step) + p->singly,
                 page_bytes = s.kv_heads * device.backend->chunk_bytes(s.head_size);
    ls_plan *plan = check_memory(sizeof *plan);
    *plan = (ls_plan){check_memory(passes * sizeof(ls_op)), passes, step, 2, LS_CEIL_DIV(s.tokens, LS_CHUNK), 0, 0};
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
                                             .epsilon = EPSILON,
                                             .window = p->window,
                                             .heads = s.heads,
                                             .kv_heads = s.kv_heads,
                                             .head_size = s.head_size,
                                             .scale = 1 / sqrtf((float)s.head_size)}};
    }
    ls_executor *executor = check_executor(device, plan);
    for (size_t page = 0; page < plan->max_pages; page++) {
        uint8_t *data = check_upload(device, check_memory(page_bytes), page_bytes);
        assert_ok(device.backend->map_pages(executor, 1, page, 1, &data, &err));
    }

    ls_batch_row *rows = check_memory(s.tokens * sizeof *rows);
    for (uint32_t t = 0; t < s.tokens; t++) rows[t] = (ls_batch_row){0, 1, t, 0, 0};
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
        double sums[LS_MAX_HEAD] = {0}, mass = 0;
        for (size_t key = 0; key <= token; key++) {
            double score = 0;
            for (size_t c = 0; c < s.head_size; c++) score += rotated(p, token, head, c) * rotated(p, key, key_head, c);
            const double weight = exp(score / sqrt(s.head_size));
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
    for (size_t token = 0; token < s.tokens; token += 7) assert_near(error_at(&p, got, token), 0, 6e-4);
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

static void attention_matches_float64(void **state) {
    const ls_target device = check_device(*state);
    const sizes cases[] = {{4, 2, 64, 700}, {2, 2, 128, 200}, {3, 1, 256, 130}, {2, 1, 34, 70}};
    for (size_t i = 0; i < LS_COUNT(cases); i++, check_release()) {
        const problem p = make_problem(cases[i], ORDINARY);
        const float *got = solve(device, &p, 512);
        for (size_t token = 0; token < p.s.tokens; token += 21) assert_near(error_at(&p, got, token), 0, 6e-4);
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
    for (size_t token = 0; token < p.s.tokens; token += 23) assert_near(error_at(&p, got, token), 0, 2e-3);
}

/* Equal queries and keys and the largest values make both integer dots as large as they can be. */
static void the_largest_dots_do_not_overflow(void **state) {
    const problem p = make_problem((sizes){1, 1, LS_MAX_HEAD, LS_CHUNK}, ORDINARY);
    for (size_t i = 0; i < p.s.tokens * qkv_width(p.s); i++) p.qkv[i] = -1;
    for (size_t i = 0; i < (size_t)p.s.tokens * LS_MAX_HEAD; i++)
        p.angles[i] = i % LS_MAX_HEAD < LS_MAX_HEAD / 2 ? 1.0F : 0.0F;
    const float *got = solve(check_device(*state), &p, LS_CHUNK);
    for (size_t i = 0; i < (size_t)p.s.tokens * LS_MAX_HEAD; i++) assert_near(got[i], -1, 1e-6);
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

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(heads_are_normalized_before_they_are_rotated, "cpu:portable"),
        ON_FAST_DEVICES(norms_and_windows_equal_the_portable),
        ON_DEVICE(attention_matches_float64, "cpu:portable"),
        ON_DEVICE(large_key_channels_cost_little, "cpu:portable"),
        ON_ALL_DEVICES(the_largest_dots_do_not_overflow),
        ON_ALL_DEVICES(a_later_nan_does_not_leak),
        ON_FAST_DEVICES(attention_equals_the_portable),
        ON_DEVICE(dividing_the_keys_changes_no_bit, "cpu"),
        ON_GPUS(every_division_among_blocks_equals_the_cpu),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
