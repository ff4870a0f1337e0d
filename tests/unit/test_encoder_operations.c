/* What only encoders need: attention over packed sequences, pooling and exact GELU. */
#include "support/check.h"

#include <float.h>

typedef struct {
    uint32_t heads, kv_heads, head_size;
    uint32_t count, lengths[12];
} sizes;

typedef struct {
    sizes s;
    uint32_t rows, *starts;
    float *qkv;
} problem;

static size_t query_width(sizes s) { return (size_t)s.heads * s.head_size; }
static size_t key_width(sizes s) { return (size_t)s.kv_heads * s.head_size; }
static size_t qkv_width(sizes s) { return query_width(s) + 2 * key_width(s); }

/* More sequences than there are lengths go round them. */
static problem make_problem(sizes s, check_flavour flavour) {
    problem p = {s, 0, check_memory(s.count * sizeof *p.starts), NULL};
    for (uint32_t i = 0; i < s.count; p.rows += s.lengths[i++ % LS_COUNT(s.lengths)]) p.starts[i] = p.rows;
    p.qkv = check_floats(p.rows * qkv_width(s), flavour);
    for (size_t i = 0; i < p.rows * qkv_width(s); i++) p.qkv[i] *= 2.5F; /* for scores that spread by about 2 */
    return p;
}

static ls_batch batch_of(const problem *p) {
    ls_batch batch = {check_memory(p->rows * sizeof *batch.rows), .runs = p->starts, .row_count = p->rows,
                      .run_count = p->s.count};
    for (uint32_t r = 0, i = 0; r < p->rows; r++) {
        while (i + 1 < p->s.count && p->starts[i + 1] <= r) i++;
        batch.rows[r] = (ls_batch_row){0, i, r - p->starts[i], 0, 0};
    }
    return batch;
}

static void run_in_plan(ls_target device, ls_op op, const ls_batch *batch) {
    ls_plan *plan = check_memory(sizeof *plan);
    *plan = (ls_plan){check_memory(sizeof op), 1, batch->row_count, batch->run_count, 1, batch->output_count, 0};
    *plan->ops = op;
    assert_ok(device.backend->run(check_executor(device, plan), batch, 0, 1, &err));
}

static void run_alone(ls_target device, const ls_op *op, size_t rows) {
    const size_t bytes = LS_ROUND_UP(device.backend->scratch_bytes(op, rows, NULL) + 1, LS_SCRATCH_ALIGNMENT);
    void *scratch = check_upload(device, check_memory(bytes), bytes);
    assert_ok(device.backend->submit(check_executor(device, NULL), op, rows, NULL, scratch, &err));
    assert_ok(device.backend->wait(device.index, NULL, &err));
}

static ls_op attention_of(ls_target device, const problem *p) {
    const sizes s = p->s;
    const ls_rows src = check_upload_rows(device, p->qkv, p->rows, qkv_width(s));
    return (ls_op){LS_OP_PACKED_ATTENTION, .dst = check_upload_rows(device, NULL, p->rows, query_width(s)),
                   .src = ls_rows_part(src, 0, 0, query_width(s)),
                   .attention = {.keys = ls_rows_part(src, 0, query_width(s), key_width(s)),
                                 .values = ls_rows_part(src, 0, query_width(s) + key_width(s), key_width(s)),
                                 .heads = s.heads,
                                 .kv_heads = s.kv_heads,
                                 .head_size = s.head_size,
                                 .scale = 1 / sqrtf((float)s.head_size)}};
}

static const float *attend(ls_target device, const problem *p, bool in_plan) {
    ls_op op = attention_of(device, p);
    if (in_plan) {
        const ls_batch batch = batch_of(p);
        run_in_plan(device, op, &batch);
    } else {
        op.attention.sequences =
            (ls_sequences){check_upload(device, p->starts, p->s.count * sizeof *p->starts), p->s.count};
        run_alone(device, &op, p->rows);
    }
    return check_download_rows(device, op.dst, p->rows);
}

/* |got - want| / |want| over the heads of one row. */
static double error_at(const problem *p, const float *got, size_t row, ls_row_range keys) {
    const sizes s = p->s;
    double error = 0, size = 0;
    for (size_t head = 0; head < s.heads; head++) {
        const float *query = p->qkv + row * qkv_width(s) + head * s.head_size;
        double sums[LS_MAX_PACKED_HEAD] = {0}, mass = 0;
        for (size_t k = keys.first; k < keys.end; k++) {
            const float *key = p->qkv + k * qkv_width(s) + query_width(s) + head / (s.heads / s.kv_heads) * s.head_size;
            double score = 0;
            for (size_t c = 0; c < s.head_size; c++) score += (double)query[c] * key[c];
            const double weight = exp(score / sqrt(s.head_size));
            mass += weight;
            for (size_t c = 0; c < s.head_size; c++) sums[c] += weight * key[key_width(s) + c];
        }
        for (size_t c = 0; c < s.head_size; c++) {
            error += pow(got[row * query_width(s) + head * s.head_size + c] - sums[c] / mass, 2);
            size += pow(sums[c] / mass, 2);
        }
    }
    return sqrt(error / size);
}

static const sizes cases[] = {
    {3, 3, 32, 9, {5, 60, 1, 17, 64, 65, 2, 33, 16}},
    {2, 2, 64, 4, {130, 7, 128, 31}},
    {4, 2, 128, 3, {70, 3, 20}},
    {3, 1, 26, 5, {9, 100, 1, 1, 48}},
    {1, 1, 80, 1, {1}},
    {1, 1, 32, 70, {1, 2, 3, 1, 5, 1, 1, 9, 2, 1, 1, 4}},
};

static void packed_attention_matches_float64(void **state) {
    for (size_t i = 0; i < LS_COUNT(cases); i++, check_release()) {
        const problem p = make_problem(cases[i], ORDINARY);
        const float *got = attend(check_device(*state), &p, true);
        for (uint32_t s = 0; s < p.s.count; s++) {
            const ls_row_range own = ls_sequence_rows((ls_sequences){p.starts, p.s.count}, s, p.rows);
            for (size_t row = own.first; row < own.end; row += 3) assert_near(error_at(&p, got, row, own), 0, 4e-3);
        }
    }
}

/* The sequence is longer than a thread's workspace holds. */
static void the_last_query_gets_causal_attentions_bits(void **state) {
    const ls_target device = check_device(*state);
    const problem p = make_problem((sizes){1, 1, LS_MAX_PACKED_HEAD, 1, {2100}}, ORDINARY);
    ls_op op = attention_of(device, &p);
    op.kind = LS_OP_ATTENTION;
    op.attention.ring_pages = LS_CEIL_DIV(p.rows, LS_CHUNK);
    op.attention.ring = check_memory(op.attention.ring_pages * device.backend->chunk_bytes(p.s.head_size));
    run_alone(device, &op, p.rows);
    const size_t last = (p.rows - 1) * query_width(p.s);
    check_same_bits(check_download_rows(device, op.dst, p.rows) + last, attend(device, &p, false) + last,
                    query_width(p.s), "the last row");
}

static void packed_attention_equals_the_portable(void **state) {
    const ls_target device = check_device(*state);
    for (size_t i = 0; i < FLAVOURS * LS_COUNT(cases); i += check_case_step, check_release()) {
        const problem p = make_problem(cases[i / FLAVOURS], i % FLAVOURS);
        check_same_bits(attend(check_device("cpu:portable"), &p, true), attend(device, &p, i % 2),
                        p.rows * query_width(p.s), "case %zu", i);
    }
}

static void a_sequence_is_blind_to_its_neighbours(void **state) {
    const ls_target device = check_device(*state);
    const problem all = make_problem((sizes){2, 2, 32, 6, {0, 37, 0, 70, 11, 0}}, ORDINARY);
    const size_t first = all.starts[3], width = qkv_width(all.s);
    problem one = make_problem((sizes){2, 2, 32, 1, {70}}, ORDINARY);
    for (size_t i = 0; i < all.rows * width; i++) all.qkv[i] = NAN;
    memcpy(all.qkv + first * width, one.qkv, one.rows * width * sizeof(float));
    check_same_bits(attend(device, &one, false), attend(device, &all, false) + first * query_width(all.s),
                    one.rows * query_width(one.s), "the sequence between NaNs");
}

/* On a CPU, the operands end at a page that faults. Anywhere, a write between the rows fails the test. */
static void unsound_starts_stay_within_the_rows(void **state) {
    const problem p = make_problem((sizes){2, 2, 32, 5, {20, 20, 20, 20, 20}}, ORDINARY);
    memcpy(p.starts, (uint32_t[]){70, UINT32_MAX, 3, 101, 64}, p.s.count * sizeof *p.starts);
    assert_non_null(attend(check_device(*state), &p, false));
}

static void pooling_takes_the_mean_from_an_output_on(void **state) {
    const ls_target device = check_device(*state);
    const problem p = make_problem((sizes){3, 3, 43, 4, {5, 1, 300, 2}}, SPREAD);
    const size_t width = qkv_width(p.s);
    ls_batch batch = batch_of(&p);
    batch.outputs = (uint32_t[]){0, 5, 9, 307};
    batch.output_count = p.s.count;
    const ls_op op = {LS_OP_POOL, .selected = true, .dst = check_upload_rows(device, NULL, p.s.count, width),
                      .src = check_upload_rows(device, p.qkv, p.rows, width)};
    run_in_plan(device, op, &batch);
    float *want = check_memory(p.s.count * width * sizeof *want);
    for (size_t i = 0; i < p.s.count * width; i++) {
        const size_t first = batch.outputs[i / width], end = p.starts[i / width] + p.s.lengths[i / width];
        float sum = 0;
        for (size_t r = first; r < end; r++) sum += p.qkv[r * width + i % width];
        want[i] = sum / (float)(end - first);
    }
    check_same_bits(want, check_download_rows(device, op.dst, p.s.count), p.s.count * width, "the means");
}

static void exact_gelu_matches_float64(void **state) {
    const ls_target device = check_device(*state);
    enum { N = 24001 };
    const float edges[] = {1e20F, FLT_MAX, INFINITY, -1e20F, -FLT_MAX, -INFINITY, NAN, -0.0F, 1e-30F, -1e-30F};
    float *x = check_memory(N * sizeof *x), *want = check_memory(N * sizeof *x);
    for (int i = 0; i < N; i++) x[i] = (float)(2 * i - N) / 2000;
    memcpy(x, edges, sizeof edges);
    for (size_t i = 0; i < N; i++) want[i] = ls_gelu_erf(x[i]);
    const ls_op op = {LS_OP_MAP, .dst = check_upload_rows(device, NULL, 1, N),
                      .src = check_upload_rows(device, x, 1, N), .map = {LS_MAP_ACTIVATE, .activation = LS_GELU_ERF}};
    run_alone(device, &op, 1);
    check_same_bits(want, check_download_rows(device, op.dst, 1), N, "exact GELU");
    for (size_t i = 0; i < N; i++) {
        if (!isfinite(x[i])) continue;
        const double exact = x[i] * erfc(-x[i] / sqrt(2)) / 2;
        assert_near(want[i], exact, 4 * 0x1p-23 * fmax(fabs(exact), fmin(fabsf(x[i]), 0.25)));
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(packed_attention_matches_float64, "cpu:portable"),
        ON_DEVICE(the_last_query_gets_causal_attentions_bits, "cpu"),
        ON_FAST_DEVICES(packed_attention_equals_the_portable),
        ON_ALL_DEVICES(a_sequence_is_blind_to_its_neighbours),
        ON_ALL_DEVICES(unsound_starts_stay_within_the_rows),
        ON_ALL_DEVICES(pooling_takes_the_mean_from_an_output_on),
        ON_ALL_DEVICES(exact_gelu_matches_float64),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
