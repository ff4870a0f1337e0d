/* The public attention, over a cache in the caller's memory that starts full of NaNs. */
#include "support/views.h"

static const check_form plain = {.type = LS_F32};

typedef struct {
    size_t heads, kv_heads, head_size, tokens, window;
} sizes;

typedef struct {
    ls_view queries, keys, values, y;
} operands;

#define SCALE 0.6F

/* The smallest that takes `step` tokens at a time. */
static ls_kv_cache make_cache(ls_queue *q, sizes s, size_t step) {
    ls_kv_cache cache = {.capacity = s.window ? s.window + step - 1 : s.tokens, s.kv_heads, s.head_size, s.window};
    const size_t bytes = ls_kv_cache_bytes(q->device, &cache);
    cache.buffer.memory = check_upload(check_device(ls_device_name(q->device)), check_memory(bytes), bytes);
    check_scratch(q, ls_attention_scratch_bytes(q->device, &cache, step, s.heads));
    return cache;
}

static void attend(ls_queue *q, sizes s, const operands *o, size_t step) {
    const ls_kv_cache cache = make_cache(q, s, step);
    for (size_t first = 0; first < s.tokens; first += step) {
        const size_t count = LS_MIN(step, s.tokens - first);
        const ls_view keys = check_rows_of(o->keys, first, count), values = check_rows_of(o->values, first, count);
        const ls_view queries = check_rows_of(o->queries, first, count), y = check_rows_of(o->y, first, count);
        assert_ok(ls_kv_store(q, &cache, &keys, &values, first, &err));
        assert_ok(ls_attention(q, &y, &queries, &cache, first, SCALE, &err));
    }
}

static operands random_operands(const ls_queue *q, sizes s, check_flavour flavour, check_form out) {
    operands o;
    o.queries = check_random_view(q, s.tokens, s.heads * s.head_size, flavour, check_any_form());
    o.keys = check_random_view(q, s.tokens, s.kv_heads * s.head_size, flavour, check_any_form());
    o.values = check_random_view(q, s.tokens, s.kv_heads * s.head_size, flavour, check_any_form());
    o.y = check_view(q, NULL, s.tokens, s.heads * s.head_size, out);
    return o;
}

static const sizes cases[] = {{1, 1, 1, 3, 0},      {4, 2, 64, 300, 0},  {2, 1, 33, 200, 1}, {6, 2, 128, 210, 64},
                              {2, 2, 256, 150, 70}, {20, 1, 80, 140, 5}, {1, 1, 7, 700, 129}};

static void attention_matches_float64(void **state) {
    ls_queue q = check_queue(*state);
    for (size_t i = 0; i < LS_COUNT(cases); i++, check_release()) {
        const sizes s = cases[i];
        const size_t d = s.head_size;
        const double bound = 4e-3 + 2.3e-4 * SCALE * (double)d / 3; /* a head's sum of squares is about d / 3 */
        const operands o = random_operands(&q, s, ORDINARY, plain);
        attend(&q, s, &o, 50);
        const float *queries = check_read(&q, o.queries), *keys = check_read(&q, o.keys),
                    *values = check_read(&q, o.values), *y = check_read(&q, o.y);
        for (size_t slot = 0; slot < s.tokens * s.heads; slot += 7) {
            const size_t token = slot / s.heads, kv_head = slot % s.heads / (s.heads / s.kv_heads);
            double sums[LS_MAX_HEAD] = {0}, mass = 0;
            for (size_t key = s.window && token >= s.window ? token - s.window + 1 : 0; key <= token; key++) {
                const size_t at = (key * s.kv_heads + kv_head) * d;
                double score = 0;
                for (size_t c = 0; c < d; c++) score += (double)queries[slot * d + c] * keys[at + c] * SCALE;
                mass += exp(score);
                for (size_t c = 0; c < d; c++) sums[c] += exp(score) * values[at + c];
            }
            for (size_t c = 0; c < d; c++) assert_near(y[slot * d + c], sums[c] / mass, bound);
        }
    }
}

static void a_nan_reaches_only_the_queries_that_see_it(void **state) {
    ls_queue q = check_queue(*state);
    enum { D = 64, TOKENS = 200, SPOILED = 70, WINDOW = 40 };
    const float *clean = check_floats((size_t)TOKENS * D, ORDINARY);
    float *spoiled = memcpy(check_memory(sizeof(float) * TOKENS * D), clean, sizeof(float) * TOKENS * D);
    spoiled[SPOILED * D + 5] = NAN;
    const ls_view good = check_view(&q, clean, TOKENS, D, plain), bad = check_view(&q, spoiled, TOKENS, D, plain),
                  y = check_view(&q, NULL, TOKENS, D, plain);
    const sizes s = {1, 1, D, TOKENS, WINDOW};
    attend(&q, s, &(operands){good, good, good, y}, TOKENS);
    float *want = check_read(&q, y);
    for (size_t i = 0; i < (size_t)WINDOW * D; i++) want[(size_t)SPOILED * D + i] = NAN;
    for (size_t i = 0; i < 4; i++) {
        attend(&q, s, &(operands){good, i % 2 ? bad : good, i % 2 ? good : bad, y}, i < 2 ? 1 : TOKENS);
        check_same_bits(want, check_read(&q, y), (size_t)TOKENS * D, "case %zu", i);
    }
}

/* Only the keys that the queries see are ever stored. */
static void a_window_may_start_within_a_chunk(void **state) {
    ls_queue q = check_queue(*state);
    enum { WINDOW = 30, FIRST = 90, QUERIES = 40, STORED = WINDOW - 1 + QUERIES };
    const sizes s = {4, 2, 64, 200, WINDOW};
    const operands o = random_operands(&q, s, ORDINARY, plain);
    attend(&q, s, &o, s.tokens);
    const size_t position = FIRST + s.window - 1, width = s.heads * s.head_size;
    const float *want = check_read(&q, o.y) + position * width;
    const ls_kv_cache cache = make_cache(&q, s, STORED);
    const ls_view keys = check_rows_of(o.keys, FIRST, STORED), values = check_rows_of(o.values, FIRST, STORED);
    const ls_view queries = check_rows_of(o.queries, position, QUERIES),
                  y = check_view(&q, NULL, QUERIES, width, plain);
    assert_ok(ls_kv_store(&q, &cache, &keys, &values, FIRST, &err));
    assert_ok(ls_attention(&q, &y, &queries, &cache, position, SCALE, &err));
    check_same_bits(want, check_read(&q, y), QUERIES * width, "from position %d", FIRST);
}

/* The portable back end takes all the tokens at once, and the others in steps. */
static check_result stepped_case(ls_queue *q, size_t index) {
    static const size_t steps[] = {1, 7, 33, 130};
    const sizes s = cases[index / LS_COUNT(steps)];
    operands o = random_operands(q, s, index % FLAVOURS, check_any_form());
    if (index % 5 == 0) o.y = o.queries;
    attend(q, s, &o,
           strcmp(ls_device_name(q->device), "cpu:portable") == 0 ? s.tokens : steps[index % LS_COUNT(steps)]);
    return (check_result){{o.y}};
}

static void any_steps_equal_the_portable(void **state) { check_cases_match(*state, stepped_case, 4 * LS_COUNT(cases)); }

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(attention_matches_float64, "cpu:portable"),
        ON_ALL_DEVICES(a_nan_reaches_only_the_queries_that_see_it),
        ON_ALL_DEVICES(a_window_may_start_within_a_chunk),
        ON_FAST_DEVICES(any_steps_equal_the_portable),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
