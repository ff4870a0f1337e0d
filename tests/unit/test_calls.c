/* What holds for every public kernel: refusals, the floating-point state, sharing a device, and the pinned bits. */
#include "base/environment.h"
#include "support/views.h"

#include <fenv.h>
#include <pthread.h>

static const check_form plain = {.type = LS_F32};
static ls_error refusal;

#define assert_refused(call, words)                                                                                    \
    do {                                                                                                               \
        assert_int_equal(call, LS_ERR_ARGUMENT);                                                                       \
        if (!strstr(refusal.message, words)) fail_msg("'%s' lacks '%s'", refusal.message, words);                      \
    } while (0)

static void bad_operands_are_refused_and_leave_the_output(void **state) {
    ls_queue q = check_queue(*state);
    const ls_view x = check_random_view(&q, 4, 64, ORDINARY, plain), y = check_random_view(&q, 4, 64, ORDINARY, plain);
    const float *before = check_read(&q, y);
    const struct {
        ls_view x;
        const char *words;
    } cases[] = {
        {{x.buffer, 3, 64, 64, LS_F32, LS_ROW_MAJOR}, "y is 4 x 64; it must be 3 x 64"},
        {{x.buffer, 4, 0, 64, LS_F32, LS_ROW_MAJOR}, "x is 4 x 0"},
        {{x.buffer, 4, 64, 63, LS_F32, LS_ROW_MAJOR}, "stride of 63"},
        {{x.buffer, 4, 64, SIZE_MAX / 2, LS_F32, LS_ROW_MAJOR}, "2^48"},
        {{x.buffer, SIZE_MAX, 64, 64, LS_F32, LS_ROW_MAJOR}, "2^48"},
        {{x.buffer, 4, 64, 64, LS_I8, LS_ROW_MAJOR}, "x is int8; use f32 or f16 or bf16"},
        {{x.buffer, 4, 64, 64, 77, LS_ROW_MAJOR}, "no known type"},
        {{x.buffer, 4, 64, 64, LS_F32, LS_C4}, "order"},
        {{{NULL, 0}, 4, 64, 64, LS_F32, LS_ROW_MAJOR}, "no memory"},
        {{{x.buffer.memory, 2}, 4, 64, 64, LS_F32, LS_ROW_MAJOR}, "align"},
        {{{y.buffer.memory, 4}, 4, 64, 64, LS_F32, LS_ROW_MAJOR}, "y overlaps x"},
        {{y.buffer, 4, 64, 64, LS_F16, LS_ROW_MAJOR}, "y overlaps x"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_refused(ls_softmax(&q, &y, &cases[i].x, 1, &refusal), cases[i].words);

    ls_view c4 = x;
    c4.order = LS_C4;
    const ls_view own_row = check_rows_of(y, 1, 1);
    assert_refused(ls_softmax(NULL, &y, &x, 1, &refusal), "no device");
    assert_refused(ls_log_softmax(&q, &y, NULL, 1, &refusal), "ls_log_softmax: x is NULL");
    assert_refused(ls_softmax(&q, &y, &x, NAN, &refusal), "scale");
    assert_refused(ls_softmax(&q, &y, &x, 0, &refusal), "scale");
    assert_refused(ls_log_softmax(&q, &y, &x, -1, &refusal), "scale");
    assert_refused(ls_rms_norm(&q, &y, &x, NULL, NULL, -1, &refusal), "epsilon");
    assert_refused(ls_rms_norm(&q, &y, &c4, NULL, NULL, 1, &refusal), "order");
    assert_refused(ls_layer_norm(&q, &y, &x, &x, NULL, 1, &refusal), "gamma is 4 x 64");
    assert_refused(ls_layer_norm(&q, &y, &x, &own_row, NULL, 1, &refusal), "y overlaps gamma");
    assert_refused(ls_add_rms_norm(&q, &y, &y, &x, &x, NULL, NULL, 1, &refusal), "y overlaps sum");
    assert_refused(ls_activate(&q, &y, &x, NULL, 9, &refusal), "activation 9");
    assert_refused(ls_split(&q, &y, &x, 1, &refusal), "do not fit");
    assert_refused(
        ls_rope(&q, &y, &x, NULL, &(ls_rope_options){sizeof(ls_rope_options), 24, 1e4, 0, 0, NULL}, &refusal),
        "heads of 24");
    assert_refused(
        ls_rope(&q, &y, &x, NULL, &(ls_rope_options){sizeof(ls_rope_options), 32, NAN, 0, 0, NULL}, &refusal), "base");
    assert_refused(ls_sampling_softmax(&q, &y, NULL, NULL, &x, -1, &refusal), "temperature");
    assert_refused(ls_sampling_softmax(&q, &y, NULL, NULL, &x, 1, &refusal), "scratch");
    assert_refused(ls_quantize_blocks(&q, &y, &y, &x, 64, &refusal), "blocks of 64");
    assert_refused(ls_matmul(&q, &y, NULL, &x, &refusal), "weights are NULL");

    ls_kv_cache cache = {x.buffer, 10, 1, 64, 0};
    assert_refused(ls_kv_store(&q, &cache, &x, &x, 7, &refusal), "see 11 keys, but the cache holds 10");
    assert_refused(ls_attention(&q, &y, &x, &cache, SIZE_MAX, 1, &refusal), "2^30");
    cache.window = 8;
    assert_refused(ls_attention(&q, &y, &x, &cache, 100, 1, &refusal), "see 11 keys");
    cache.head_size = 513;
    assert_refused(ls_attention(&q, &y, &x, &cache, 0, 1, &refusal), "512 channels");
    assert_int_equal(ls_kv_cache_bytes(q.device, &cache), 0);
    check_same_bits(before, check_read(&q, y), (size_t)4 * 64, "the output");
}

static void bad_weights_are_refused(void **state) {
    const ls_queue q = check_queue(*state);
    static const char data[1024];
    const float scales[2] = {1, 1};
    const struct {
        ls_weights_source source;
        const char *words;
    } cases[] = {
        {{sizeof(ls_weights_source), "q3", 1, 32, data, 18, NULL, 0, 0}, "no weight format 'q3'"},
        {{sizeof(ls_weights_source), "q4_0", 1, 33, data, 18, NULL, 0, 0}, "multiple of 32"},
        {{sizeof(ls_weights_source), "q4_0", 2, 32, data, 18, NULL, 0, 0}, "take 36 bytes, not 18"},
        {{sizeof(ls_weights_source), "q4_0", 1, 32, data, 18, scales, 1, 0}, "no scales"},
        {{sizeof(ls_weights_source), "i2_s", 4, 32, data, 32, NULL, 0, 0}, "take 64 bytes"},
        {{sizeof(ls_weights_source), "i2_s", 4, 32, data, 32, scales, 2, 0}, "2 scales"},
        {{sizeof(ls_weights_source), "f32", SIZE_MAX, 1, data, 4, NULL, 0, 0}, "2^22"},
        {{sizeof(ls_weights_source), "f32", 1, 1, data, 4, NULL, 0, 3}, "use is unknown"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_weights *w;
        assert_refused(ls_weights_open(q.device, &cases[i].source, &w, &refusal), cases[i].words);
        assert_null(w);
    }
}

static void no_rows_is_no_work(void **state) {
    const ls_queue q = check_queue(*state);
    const ls_view none = ls_view_of(NULL, LS_F16, 0, 50000), ids = ls_view_of(NULL, LS_I32, 0, 1);
    assert_ok(ls_softmax(&q, &none, &none, 1, &err));
    assert_ok(ls_add_layer_norm(&q, &none, &none, &none, &none, NULL, NULL, 1, &err));
    assert_ok(ls_add(&q, &none, &none, &none, &err));
    assert_ok(ls_rope(&q, &none, &none, NULL, NULL, &err));
    assert_ok(ls_sample(&q, &ids, &none, NULL, 0, NULL, &err));
}

static void columns_of_one_matrix_do_not_overlap(void **state) {
    const ls_queue q = check_queue(*state);
    const ls_view both = check_view(&q, (const float[]){1, 2, 0, 0, 3, 4, 0, 0}, 2, 4, plain);
    const ls_view left = {both.buffer, 2, 2, 4, LS_F32, LS_ROW_MAJOR},
                  right = {{both.buffer.memory, 8}, 2, 2, 4, LS_F32, LS_ROW_MAJOR};
    assert_ok(ls_add(&q, &right, &left, &left, &err));
    check_same_bits((const float[]){1, 2, 2, 4, 3, 4, 6, 8}, check_read(&q, both), 8, "both");
}

/* ---- Every kernel once ---- */

enum { ROWS = 24, WIDTH = 1280, STEPS = 17 };

typedef struct {
    ls_queue queue;
    ls_view x, other, vector, y, sum, codes, scales, tokens;
    ls_weights_source source;
    ls_kv_cache cache;
} workbench;

static workbench make_workbench(const char *device) {
    check_seed(0);
    workbench b = {.queue = check_queue(device), .cache = {.capacity = ROWS, 10, 128, 9}};
    const ls_queue *q = &b.queue;
    b.x = check_random_view(q, ROWS, WIDTH, SPREAD, (check_form){.type = LS_BF16});
    b.other = check_random_view(q, ROWS, WIDTH, ORDINARY, plain);
    b.vector = check_random_view(q, 1, WIDTH, ORDINARY, (check_form){.type = LS_F16});
    b.y = check_view(q, NULL, ROWS, WIDTH, plain);
    b.sum = check_view(q, NULL, ROWS, WIDTH, (check_form){.type = LS_F16});
    b.codes = check_view(q, NULL, ROWS, WIDTH, (check_form){.type = LS_I8});
    b.scales = check_view(q, NULL, ROWS, WIDTH / 256, plain);
    b.tokens = check_view(q, NULL, ROWS, 1, (check_form){.type = LS_I32});
    const size_t bytes = (size_t)WIDTH * WIDTH / 256 * 66, cache_bytes = ls_kv_cache_bytes(q->device, &b.cache);
    uint8_t *data = check_memory(bytes);
    for (size_t i = 0; i < bytes; i++) data[i] = (uint8_t)(check_random() & (i % 66 == 65 ? 0xAF : 0xFF));
    b.source =
        (ls_weights_source){sizeof b.source, "tq2_0", WIDTH, WIDTH, data, bytes, check_floats(1, ORDINARY), 1, 0};
    b.cache.buffer.memory = check_upload(check_device(device), check_memory(cache_bytes), cache_bytes);
    check_scratch(&b.queue, 4 << 20);
    return b;
}

static ls_status run_step(const workbench *b, const ls_weights *w, int step) {
    const ls_queue *q = &b->queue;
    const ls_view *x = &b->x, *y = &b->y, *other = &b->other, *v = &b->vector;
    const ls_sampling sampling = {sizeof sampling,     .seed = 5,      .top_k = 300,
                                  .temperature = 7.1F, .top_p = 0.93F, .min_p = 0.001F};
    switch (step) {
    case 0: return ls_softmax(q, y, other, 9.1F, NULL);
    case 1: return ls_log_softmax(q, y, x, 0.3F, NULL);
    case 2: return ls_layer_norm(q, y, x, v, v, 1e-5F, NULL);
    case 3: return ls_rms_norm(q, y, x, v, NULL, 1e-5F, NULL);
    case 4: return ls_add_layer_norm(q, y, &b->sum, x, other, NULL, v, 1e-5F, NULL);
    case 5: return ls_add_rms_norm(q, &b->sum, y, x, other, v, v, 1e-5F, NULL);
    case 6: return ls_sampling_softmax(q, y, NULL, NULL, other, 0.3F, NULL);
    case 7: return ls_sample(q, &b->tokens, other, &sampling, 3, NULL, NULL);
    case 8: return ls_activate(q, y, x, other, LS_GELU, NULL);
    case 9: return ls_multiply(q, y, x, v, NULL);
    case 10: return ls_rope(q, y, x, NULL, NULL, NULL);
    case 11: return ls_kv_store(q, &b->cache, other, x, 0, NULL);
    case 12: return ls_attention(q, y, other, &b->cache, 0, 0.3F, NULL);
    case 13: return ls_quantize_blocks(q, &b->codes, &b->scales, other, 256, NULL);
    case 14: return ls_matmul_int8(q, y, w, &b->codes, &b->scales, NULL);
    case 15: return ls_matmul(q, y, w, x, NULL);
    default: return ls_embedding(q, y, w, &b->tokens, 1.1F, NULL);
    }
}

/* Each call is made in the default environment with this rounding mode, and has to leave it so. */
static uint64_t digest_of_all(const char *device, int rounding) {
    const workbench b = make_workbench(device);
    ls_weights *w = NULL;
    assert_ok(ls_weights_open(b.queue.device, &b.source, &w, &err));
    uint64_t digest = 0;
    for (int step = 0; step < STEPS; step++) {
        assert_true(fesetenv(FE_DFL_ENV) == 0 && fesetround(rounding) == 0 && feraiseexcept(FE_DIVBYZERO) == 0);
        const ls_environment before = ls_environment_enter();
        ls_environment_leave(before);
        assert_int_equal(run_step(&b, w, step), LS_OK);
        const ls_environment after = ls_environment_enter();
        assert_memory_equal(&before, &after, sizeof before);
        assert_int_equal(fesetenv(FE_DFL_ENV), 0);
        (void)ls_environment_enter();
        digest = ls_digest(digest, check_read(&b.queue, b.y), (size_t)ROWS * WIDTH);
        digest = ls_digest(digest, check_read(&b.queue, b.sum), (size_t)ROWS * WIDTH);
    }
    ls_weights_close(w);
    return digest;
}

/* It may change only together with ls_numerics_version. */
#define PINNED_DIGEST 0x1f21077a6ac88239ULL

static void the_bits_are_pinned_in_every_rounding_mode(void **state) {
    const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    assert_int_equal(ls_numerics_version(), 2);
    for (size_t i = 0; i < LS_COUNT(modes); i++, check_release())
        assert_int_equal(digest_of_all(*state, modes[i]), PINNED_DIGEST);
}

static void *repeat_softmax(void *argument) {
    for (int i = 0; i < 200; i++)
        if (run_step(argument, NULL, 0) != LS_OK) return argument;
    return NULL;
}

static void threads_may_share_a_device(void **state) {
    workbench benches[3];
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) benches[i] = make_workbench(*state);
    assert_int_equal(run_step(benches, NULL, 0), LS_OK);
    const float *want = check_read(&benches->queue, benches->y);
    for (size_t i = 0; i < 3; i++) assert_int_equal(pthread_create(threads + i, NULL, repeat_softmax, benches + i), 0);
    for (size_t i = 0; i < 3; i++) {
        void *failed;
        assert_true(pthread_join(threads[i], &failed) == 0 && !failed);
        check_same_bits(want, check_read(&benches->queue, benches[i].y), (size_t)ROWS * WIDTH, "thread %zu", i);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(bad_operands_are_refused_and_leave_the_output),
        ON_DEVICE(bad_weights_are_refused, "cpu:portable"),
        ON_ALL_DEVICES(no_rows_is_no_work),
        ON_ALL_DEVICES(columns_of_one_matrix_do_not_overlap),
        ON_ALL_DEVICES(the_bits_are_pinned_in_every_rounding_mode),
        ON_FAST_DEVICES(threads_may_share_a_device),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
