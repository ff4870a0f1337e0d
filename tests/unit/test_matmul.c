/* LS_OP_MATMUL and the look-up operations: the portable back end against float64, and the others against it. */
#include "backend/cpu/kernels.h"
#include "support/check.h"
#include "support/specified.h"

typedef struct {
    ls_matmul_op matmul; /* in host memory */
    const float *x, *before;
    size_t tokens, width;
    const float *branch; /* if the matmul has a gamma for one... */
    float *sum;          /* ...this receives x with it added */
} problem;

static ls_batch batch_of(size_t tokens) {
    ls_batch_row *rows = check_memory(tokens * sizeof *rows);
    for (uint32_t i = 0; i < tokens; i++) rows[i] = (ls_batch_row){0, 0, i, 0, 0};
    return (ls_batch){.rows = rows, .row_count = tokens};
}

static uint8_t *unit_at(const ls_matrix *m, size_t row, size_t column) {
    return (uint8_t *)ls_matrix_span(m, m->layout, row / LS_PANEL, 0) +
           column / ls_unit_columns(m->layout) * ls_unit_bytes(m->layout);
}

/* Random bits for the codes and sub-scales, which reach the extremes that no quantizer makes, and scales of either sign
 * that go down to f16's subnormals. Powers of two are from 2^-15 to 1. */
static void roughen(ls_matrix *m) {
    if (!ls_layout_has(m->layout, LS_BLOCK_SCALES | LS_SPAN_SCALES)) return;
    for (size_t row = 0; row < m->rows; row += LS_PANEL)
        for (size_t column = 0; column < m->columns; column += ls_unit_columns(m->layout)) {
            uint16_t *unit = (uint16_t *)unit_at(m, row, column);
            for (size_t i = 0; i < ls_unit_bytes(m->layout) / 2; i++)
                unit[i] = (uint16_t)(check_random() & (i < ls_unit_code_bytes(m->layout) / 2 ? 0xFFFF : 0x9FFF));
            for (size_t i = ls_unit_code_bytes(m->layout) / 2;
                 ls_layout_has(m->layout, LS_POWERS) && i < ls_unit_bytes(m->layout) / 2; i++)
                unit[i] = (unit[i] & 0x0F0F) | 0x7070;
        }
}

static ls_matrix random_weights(const ls_format *format, size_t rows, size_t columns, bool looked_up) {
    const ls_tensor tensor = {
        .format = format, .rows = rows, .columns = columns, .scale = 0.03F, .seed = check_random(), .deviation = 0.03F};
    ls_matrix m = check_pack(&(ls_packing){.parts = {&tensor}, .count = 1, .looked_up = looked_up});
    roughen(&m);
    return m;
}

static ls_matrix random_matrix(const ls_format *format, size_t rows, size_t columns) {
    return random_weights(format, rows, columns, false);
}

static problem make_problem(ls_matrix weights, size_t tokens, ls_epilogue epilogue, bool normed,
                            check_flavour flavour) {
    const size_t width = epilogue == LS_GATE_PAIRS ? weights.rows / 2 : weights.rows;
    const float *gamma = normed ? check_floats(weights.columns, ORDINARY) : NULL;
    return (problem){{.weights = weights,
                      .gamma = gamma,
                      .scale = normed && check_random() % 2 ? check_floats(weights.rows, ORDINARY) : NULL,
                      .bias = normed && check_random() % 2 ? check_floats(weights.rows, ORDINARY) : NULL,
                      .epsilon = 1e-5F,
                      .epilogue = epilogue,
                      .activation = check_random() % (LS_CLAMPED_SILU + 1)},
                     check_floats(tokens * weights.columns, flavour),
                     check_floats(tokens * width, ORDINARY),
                     .tokens = tokens,
                     .width = width};
}

static const float *solve(ls_target device, const problem *p) {
    const ls_matrix *w = &p->matmul.weights;
    ls_op op = {.kind = LS_OP_MATMUL,
                .dst = check_upload_rows(device, p->before, p->tokens, p->width),
                .src = check_upload_rows(device, p->x, p->tokens, w->columns),
                .matmul = p->matmul};
    op.matmul.weights = check_upload_matrix(device, *w);
    if (p->matmul.experts.count) { /* `w` is all of them, each padded to whole strips */
        op.slots = 1;
        op.matmul.weights.rows = p->width;
        op.matmul.experts.routes = check_upload(device, p->matmul.experts.routes, p->tokens * sizeof(ls_route));
    }
    if (p->matmul.gamma) op.matmul.gamma = check_upload(device, p->matmul.gamma, w->columns * sizeof(float));
    if (p->matmul.scale) op.matmul.scale = check_upload(device, p->matmul.scale, w->rows * sizeof(float));
    if (p->matmul.bias) op.matmul.bias = check_upload(device, p->matmul.bias, w->rows * sizeof(float));
    const ls_batch batch = batch_of(p->tokens);
    if (p->branch)
        op.matmul.branch = (ls_branch){check_upload_rows(device, p->branch, p->tokens, w->columns),
                                       check_upload_rows(device, NULL, p->tokens, w->columns),
                                       check_upload(device, p->matmul.branch.gamma, w->columns * sizeof(float))};
    check_run(device, op, &batch);
    if (p->branch)
        memcpy(p->sum, check_download_rows(device, op.matmul.branch.sum, p->tokens),
               p->tokens * w->columns * sizeof *p->sum);
    return check_download_rows(device, op.dst, p->tokens);
}

/* Whole multiples of a power of two, with 127 of them in each block: int8 holds these exactly, so only the float
 * roundings separate the result from float64. */
static const float *exact_inputs(size_t n, ls_layout layout) {
    float *x = check_memory(n * sizeof *x);
    for (size_t i = 0; i < n; i++) {
        const int code = i % LS_BLOCK == 0 ? -127 : (int)(check_random() % 255) - 127;
        x[i] = ldexpf((float)code, ls_input_block(layout) ? -(int)(i / ls_input_block(layout) % 7) : -5);
    }
    return x;
}

static void products_match_float64(void **state) {
    const ls_target device = check_device(*state);
    for (const ls_format *const *format = check_formats; *format; format++) {
        problem p = make_problem(random_matrix(*format, 37, 2600), 1, LS_STORE, false, ORDINARY);
        const ls_matrix *w = &p.matmul.weights;
        if (!ls_layout_is_float(w->layout)) p.x = exact_inputs(w->columns, w->layout);
        const float *y = solve(device, &p);
        if (w->layout == LS_LAYOUT_GRID) specified_grid((float *)p.x, w->columns);
        for (size_t row = 0; row < w->rows; row++) {
            double sum = 0, squares = 0;
            for (size_t i = 0; i < w->columns; i++) {
                const double term = (double)ls_matrix_weight(w, row, i) * p.x[i];
                sum += term;
                squares += term * term;
            }
            assert_near(y[row], sum, 1e-6 * sqrt(squares));
        }
    }
}

static void norms_and_epilogues_match_float64(void **state) {
    const ls_target device = check_device(*state);
    enum { ROWS = 10, COLUMNS = 70 };
    for (ls_epilogue epilogue = LS_STORE; epilogue <= LS_GATE_PAIRS; epilogue++) {
        problem p = make_problem(random_matrix(&ls_format_f32, ROWS, COLUMNS), 1, epilogue, true, ORDINARY);
        p.matmul.activation = LS_SILU;
        p.matmul.scale = check_floats(ROWS, ORDINARY);
        p.matmul.bias = check_floats(ROWS, ORDINARY);
        double squares = 0, y[ROWS] = {0};
        for (size_t i = 0; i < COLUMNS; i++) squares += (double)p.x[i] * p.x[i];
        for (size_t r = 0; r < ROWS; r++)
            for (size_t i = 0; i < COLUMNS; i++)
                y[r] += ls_matrix_weight(&p.matmul.weights, r, i) *
                        (p.x[i] / sqrt(squares / COLUMNS + 1e-5) * p.matmul.gamma[i]);
        for (size_t r = 0; r < ROWS; r++) y[r] = y[r] * p.matmul.scale[r] + p.matmul.bias[r];
        const float *got = solve(device, &p);
        for (size_t i = 0; i < p.width; i++) {
            const double gate = epilogue == LS_GATE_PAIRS ? y[2 * i] : p.before[i],
                         up = y[epilogue == LS_GATE_PAIRS ? 2 * i + 1 : i];
            assert_near(got[i],
                        epilogue == LS_STORE      ? up
                        : epilogue == LS_ADD      ? p.before[i] + up
                        : epilogue == LS_ACTIVATE ? up / (1 + exp(-up))
                                                  : gate / (1 + exp(-gate)) * up,
                        3e-7);
        }
    }
}

/* The largest codes times the largest inputs, at the widest row: no partial sum may saturate or wrap. */
static void extreme_codes_do_not_overflow(void **state) {
    const ls_target device = check_device(*state);
    const size_t token_counts[] = {1, 5, 40};
    for (const ls_format *const *format = check_formats; *format; format++)
        for (size_t i = 0; i < 12 && !ls_layout_is_float((*format)->layout); i++, check_release()) {
            const ls_layout l = (*format)->layout;
            const size_t tokens = token_counts[i % 3], columns = l == LS_LAYOUT_TERNARY ? LS_MAX_COLUMNS : 2 * LS_SPAN;
            const problem p = make_problem(random_matrix(*format, 1, columns), tokens, LS_STORE, false, ORDINARY);
            const ls_matrix *w = &p.matmul.weights;
            const size_t subscale_bytes = (size_t)ls_subscale_plane(l).vectors * LS_VECTOR_BYTES;
            for (size_t column = 0; column < columns; column += ls_unit_columns(l)) {
                uint8_t *unit = unit_at(w, 0, column), *scales = unit + ls_unit_code_bytes(l);
                memset(unit, i % 2 ? 0xFF : 0, ls_unit_code_bytes(l));
                memset(scales - subscale_bytes, i < 6 ? 0x7F : 0x80, subscale_bytes);
                for (; scales < unit + ls_unit_bytes(l); scales += 2) memcpy(scales, &(uint16_t){ls_f32_to_f16(1)}, 2);
            }
            if (ls_layout_is_ternary(l)) *(float *)ls_panel_row_scales(w, 0) = 1;
            for (size_t j = 0; j < tokens * columns; j++) ((float *)p.x)[j] = 127;
            const float *y = solve(device, &p);
            for (size_t t = 0; t < tokens; t++)
                assert_near(y[t], ls_matrix_weight(w, 0, 0) * 127.0 * (double)columns, 0);
        }
}

/* The shape is rows, columns and tokens. */
static void compare_with(ls_target reference, ls_target device, const ls_format *format, const size_t shape[3],
                         unsigned variant) {
    const size_t rows = shape[0], columns = shape[1], tokens = shape[2];
    const ls_epilogue epilogue = variant % (rows % 2 ? LS_GATE_PAIRS : LS_GATE_PAIRS + 1);
    const problem p = make_problem(random_matrix(format, rows, columns), tokens, epilogue, check_random() % 2,
                                   check_random() % FLAVOURS);
    check_same_bits(solve(reference, &p), solve(device, &p), tokens * p.width, "%s, %zu x %zu, %zu tokens, epilogue %d",
                    format->name, rows, columns, tokens, epilogue);
    check_release();
}

static void compare(ls_target device, const ls_format *format, size_t rows, size_t columns, size_t tokens,
                    unsigned variant) {
    compare_with(check_device("cpu:portable"), device, format, (size_t[]){rows, columns, tokens}, variant);
}

static void matmul_equals_the_portable(void **state) {
    const ls_target device = check_device(*state);
    static const size_t shapes[][3] = {
        {1, 1, 1},      {2, 31, 2},    {18, 33, 3},    {17, 255, 7},  {64, 256, 8},   {66, 257, 9},
        {130, 576, 13}, {6, 1152, 33}, {258, 300, 70}, {30, 96, 133}, {34, 2049, 1},  {4, 14336, 1},
        {2, 32768, 1},  {2, 32768, 2}, {9002, 40, 1},  {4500, 70, 5}, {130, 1024, 1},
    };
    unsigned variant = 0;
    for (const ls_format *const *format = check_formats; *format; format++)
        for (size_t i = 0; i < 2 * LS_COUNT(shapes); i++, variant++)
            if (variant % check_case_step == 0)
                compare(device, *format, shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2], variant);
}

/* Large enough that each block of a GPU sums its spans in several rounds. */
static void a_tall_matmul_equals_the_portable(void **state) {
    const ls_target device = check_device(*state);
    compare(device, &ls_format_q4_0, 140001, 1100, 1, LS_STORE);
    compare(device, &ls_format_q4_k, 70001, 1024, 1, LS_ADD);
    compare(device, &ls_format_i2_s, 40000, 1100, 3, LS_GATE_PAIRS);
}

/* More groups of eight tokens than a GPU's grid has rows. */
static void half_a_million_tokens_equal_the_portable(void **state) {
    compare(check_device(*state), &ls_format_f16, 2, 8, 524300, LS_STORE);
}

/* Large enough for a GPU's larger tiles, with ragged edges, and with more spans than a block has stages. */
static void large_tiles_equal_the_cpu(void **state) {
    static const size_t shapes[][3] = {{8200, 1100, 250}, {4098, 2340, 60}, {2001, 300, 1030}};
    const ls_target device = check_device(*state);
    unsigned variant = 0;
    for (const ls_format *const *format = check_formats; *format; format++)
        for (size_t i = 0; i < LS_COUNT(shapes); i++)
            if (variant++ % check_case_step == 0)
                compare_with(check_device("cpu"), device, *format, shapes[i], variant);
}

/* ---- The grid ---- */

/* Rows that are no multiple of 64 or 192; one to four blocks in the last span; and tiles of 16 to 128 tokens, in odd
 * numbers and in the even ones that pair off in clusters. The tall shapes give an SM several tiles, of each height. */
static void grid_tiles_equal_the_cpu(void **state) {
    static const size_t rows[] = {50, 322, 2002, 9002, 26002}, columns[] = {300, 630, 1210, 512, 40},
                        tokens[] = {9, 16, 17, 33, 64, 65, 128, 130, 256, 300, 500, 1030, 2048, 2100, 2200};
    enum { MOST_OUTPUTS = 20 << 20 };
    const ls_target device = check_device(*state);
    for (unsigned i = 0; i < LS_COUNT(rows) * LS_COUNT(tokens); i += (unsigned)check_case_step) {
        const size_t r = i % LS_COUNT(rows), t = i / LS_COUNT(rows);
        const size_t shape[] = {rows[r], columns[(r + t) % LS_COUNT(columns)], tokens[t]};
        if (rows[r] * tokens[t] <= MOST_OUTPUTS)
            compare_with(check_device("cpu"), device, i % 2 ? &ls_format_f16 : &ls_format_bf16, shape,
                         i + (unsigned)t / 2);
    }
}

/* One expert has no tokens and one has half. Only a GPU has tiles that the larger cases would tell apart. */
static void grid_experts_equal_the_portable(void **state) {
    static const size_t shapes[][3] = {{70, 300, 3}, {70, 330, 21}, {202, 700, 60}, {450, 330, 200}, {202, 300, 1100}};
    enum { EXPERTS = 6, ON_CPUS = 2 };
    const ls_target device = check_device(*state);
    for (size_t i = 0; i < (device.backend->on_host ? ON_CPUS : LS_COUNT(shapes)); i++, check_release()) {
        const size_t rows = shapes[i][0], tokens = shapes[i][2];
        const ls_matrix stack = random_matrix(&ls_format_bf16, EXPERTS * LS_ROUND_UP(rows, LS_STRIP), shapes[i][1]);
        ls_route *routes = check_memory(tokens * sizeof *routes);
        for (size_t t = 0; t < tokens; t++)
            routes[t] =
                (ls_route){.expert = t % 2 ? EXPERTS - 1 : (float)(check_random() % (EXPERTS - 2)), .weight = 1};
        problem p = make_problem(stack, tokens, LS_STORE, false, ORDINARY);
        p.width = rows;
        p.matmul.experts = (ls_experts){routes, EXPERTS, 1};
        check_same_bits(solve(check_device("cpu:portable"), &p), solve(device, &p), tokens * rows, "case %zu", i);
    }
}

/* Operands that are built to break the grid's bound, or that lie at the ends of its range. */
typedef enum {
    EQUAL,
    NEGATIVE,
    ROUNDING_UP,
    OUTLIER,
    TWO_LARGE,
    THREE_LARGE,
    ALTERNATING,
    HALVES,
    ZEROS,
    SUBNORMAL,
    TINY,
    LEAST,
    VAST,
    OVERFLOWING,
    PLUS_INFINITY,
    MINUS_INFINITY,
    NOT_A_NUMBER,
    HARD_KINDS
} hard_kind;

static float hard_value(hard_kind kind, size_t column) {
    const size_t i = column % LS_SPAN;
    switch (kind) {
    case NEGATIVE: return -3;
    case ROUNDING_UP: return i < 254 ? 1 : i == 254 ? 253.0F / 256 : 0; /* 255.51 and 252.52, on the grid */
    case OUTLIER: return i == 5 ? 4096 : 1;                             /* one product near 2^24, among products of 1 */
    case TWO_LARGE: return i == 0 || i == 63 ? 1024 : 0.25F;
    case THREE_LARGE: return i < 3 ? 1024 : 0.25F;
    case ALTERNATING: return i % 2 ? -1 : 1;
    case HALVES: return i < LS_SPAN / 2 ? 1 : -1;
    case ZEROS: return i % 2 ? 0.0F : -0.0F;
    case SUBNORMAL: return 0x1p-130F;
    case TINY: return 0x1p-45F;
    case LEAST: return 0x1p-44F; /* a whole span of these is the shortest that is not taken for zero */
    case VAST: return 0x1p55F;
    case OVERFLOWING: return column == 300 ? 0x1p64F : 1;
    case PLUS_INFINITY: return column == 0 ? INFINITY : 1;
    case MINUS_INFINITY: return column == 511 ? -INFINITY : 0;
    case NOT_A_NUMBER: return column == 570 ? NAN : 1;
    default: return 1;
    }
}

enum { HARD_COLUMNS = 2 * LS_SPAN + LS_GRID_BLOCK };

/* Row r is of the kind `first` + r. Each value is rounded to `type`, and `stored` gets it in that form. */
static float *hard_rows(size_t rows, size_t first, ls_type type, void *stored) {
    float *x = check_memory(rows * HARD_COLUMNS * sizeof *x);
    stored = stored ? stored : x;
    for (size_t i = 0; i < rows * HARD_COLUMNS; i++) {
        ls_set_float(stored, type, i, hard_value((first + i / HARD_COLUMNS) % HARD_KINDS, i % HARD_COLUMNS));
        x[i] = ls_get_float(stored, type, i);
    }
    return x;
}

static ls_matrix hard_matrix(ls_type type, const float **values) {
    uint8_t *data = check_memory(sizeof(uint16_t) * HARD_KINDS * HARD_COLUMNS);
    *values = hard_rows(HARD_KINDS, 0, type, data);
    const ls_tensor tensor = {.format = type == LS_F16 ? &ls_format_f16 : &ls_format_bf16,
                              .rows = HARD_KINDS,
                              .columns = HARD_COLUMNS,
                              .data = data};
    return check_pack(&(ls_packing){.parts = {&tensor}, .count = 1});
}

/* As an input and as weights, which must agree. */
static void grid_codes_fit_f16_and_stay_short(void **state) {
    (void)state;
    const float *x;
    const ls_matrix w = hard_matrix(LS_BF16, &x);
    for (size_t kind = 0; kind < HARD_KINDS; kind++)
        for (size_t first = 0; first < HARD_COLUMNS; first += LS_SPAN) {
            const size_t n = LS_MIN(LS_SPAN, HARD_COLUMNS - first);
            const int16_t *packed = (const int16_t *)ls_matrix_span(&w, w.layout, kind / LS_PANEL, first / LS_SPAN);
            ls_grid_span span;
            ls_kernels_portable.quantize_grid(&span, x + kind * HARD_COLUMNS + first, n);
            double squares = 0;
            for (unsigned i = 0; i < n; i++) {
                assert_int_equal(packed[ls_grid_place(kind % LS_PANEL, i)], span.codes[i]);
                assert_near(ls_f16_to_f32(ls_f32_to_f16(span.codes[i])), span.codes[i], 0);
                squares += span.codes[i] * span.codes[i];
            }
            assert_true(sqrt(squares) < 4096);
            if (kind == ROUNDING_UP && n == LS_SPAN) assert_true(sqrt(squares) > 4087);
            if (kind == TWO_LARGE || kind == THREE_LARGE) assert_true(span.codes[0] > 2048);
        }
}

/* Rounding moves a span by under 8.2 in 4,080 of its length, and one that is shorter than 2^-40 counts as zero. */
static void check_grid_product(float got, const float *w, const float *x) {
    double sum = 0, bound = 0;
    bool finite = true;
    for (size_t first = 0; first < HARD_COLUMNS; first += LS_SPAN) {
        double ww = 0, xx = 0;
        for (size_t i = first; i < LS_MIN(first + LS_SPAN, HARD_COLUMNS); i++) {
            sum += (double)w[i] * x[i];
            ww += (double)w[i] * w[i];
            xx += (double)x[i] * x[i];
        }
        finite = finite && ww < 0x1p128 && xx < 0x1p128;
        bound += sqrt(ww) * sqrt(xx) * (ww < 0x1p-80 || xx < 0x1p-80 ? 1 : 2 * 8.2 / 4080);
    }
    if (finite)
        assert_near(got, sum, bound);
    else
        assert_true(isnan(got));
}

/* Every kind of weights meets every kind of input, at each number of tokens. */
static void hard_operands_keep_the_grids_bound_or_give_nan(void **state) {
    const ls_target device = check_device(*state), portable = check_device("cpu:portable");
    static const size_t token_counts[] = {1, 8, 20, 300};
    for (size_t i = 0; i < 2 * LS_COUNT(token_counts); i++)
        for (size_t tokens = token_counts[i / 2], first = 0; first < HARD_KINDS; first += tokens, check_release()) {
            const float *w;
            problem p = make_problem(hard_matrix(i % 2 ? LS_F16 : LS_BF16, &w), tokens, LS_STORE, false, ORDINARY);
            p.x = hard_rows(tokens, first, LS_F32, NULL);
            const float *y = solve(device, &p);
            check_same_bits(solve(portable, &p), y, tokens * HARD_KINDS, "case %zu, from kind %zu", i, first);
            for (size_t j = 0; j < LS_MIN(tokens, HARD_KINDS) * HARD_KINDS; j++)
                check_grid_product(y[j], w + j % HARD_KINDS * HARD_COLUMNS, p.x + j / HARD_KINDS * HARD_COLUMNS);
        }
}

/* ---- The other operations ---- */

/* A waiting branch gives what a norm, an addition and a plain matmul give in turn. */
static void a_branch_is_added_before_the_norm(void **state) {
    const ls_target device = check_device(*state), portable = check_device("cpu:portable");
    static const size_t shapes[][2] = {{96, 1}, {1152, 1}, {9000, 1}, {101, 1}, {1152, 5}, {4300, 20}};
    const ls_format *const formats[] = {&ls_format_i2_s, &ls_format_q4_0, &ls_format_bf16};
    for (size_t i = 0; i < FLAVOURS * LS_COUNT(shapes); i++, check_release()) {
        const size_t n = shapes[i / FLAVOURS][0], tokens = shapes[i / FLAVOURS][1];
        const ls_matrix weights = random_matrix(formats[(i + i / FLAVOURS) % LS_COUNT(formats)], 34, n);
        problem p = make_problem(weights, tokens, LS_STORE, true, i % FLAVOURS), plain = p;
        p.branch = check_floats(tokens * n, i % FLAVOURS);
        p.matmul.branch.gamma = check_floats(n, ORDINARY);
        p.sum = check_memory(tokens * n * sizeof *p.sum);

        const ls_rows rows = check_upload_rows(portable, p.branch, tokens, n);
        const ls_normalize_op norm = {LS_RMS_NORM, 1, p.matmul.epsilon,
                                      .gamma = {.data = (void *)p.matmul.branch.gamma, .width = n}};
        const ls_batch batch = batch_of(tokens);
        check_run(portable, (ls_op){.kind = LS_OP_NORMALIZE, .dst = rows, .src = rows, .normalize = norm}, &batch);
        float *sum = check_download_rows(portable, rows, tokens);
        for (size_t j = 0; j < tokens * n; j++) sum[j] = p.x[j] + sum[j];
        plain.x = sum;
        check_same_bits(solve(portable, &plain), solve(device, &p), tokens * p.width, "the product of case %zu", i);
        check_same_bits(sum, p.sum, tokens * n, "the sum of case %zu", i);
    }
}

static void look_ups_give_the_rows_asked_for(void **state) {
    const ls_target device = check_device(*state);
    enum { ROWS = 6, WIDTH = 302 };
    ls_batch batch = batch_of(ROWS);
    for (size_t r = 0; r < ROWS; r++) batch.rows[r].token = (int32_t)(r * 7);
    ls_op op = {.kind = LS_OP_EMBED, .dst = check_upload_rows(device, NULL, ROWS, WIDTH)};
    const float *got = NULL;
    for (size_t n = 0; check_formats[n / 2]; n++) { /* a tied embedding is packed as the head */
        const ls_format *format = check_formats[n / 2];
        if (n % 2 && ls_layout_bits(format->layout) != 16) continue;
        const ls_matrix table = random_weights(format, 36, WIDTH, n % 2);
        op.embed = (ls_embed_op){check_upload_matrix(device, table), 1, false};
        check_run(device, op, &batch);
        got = check_download_rows(device, op.dst, ROWS);
        for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++)
            check_same_bits(&(float){ls_matrix_weight(&table, i / WIDTH * 7, i % WIDTH)}, got + i, 1, "%s",
                            format->name);
    }

    batch.outputs = (uint32_t[]){4};
    batch.output_count = 1;
    const ls_op select = {
        .kind = LS_OP_SELECT, .selected = true, .dst = check_upload_rows(device, NULL, 1, WIDTH), .src = op.dst};
    check_run(device, select, &batch);
    check_same_bits(got + (size_t)4 * WIDTH, check_download_rows(device, select.dst, 1), WIDTH, "select");

    uint64_t steps[WIDTH / 2];
    for (size_t i = 0; i < WIDTH / 2; i++) steps[i] = check_random();
    check_run(device, (ls_op){.kind = LS_OP_ANGLES, .dst = op.dst, .steps = check_upload(device, steps, sizeof steps)},
              &batch);
    got = check_download_rows(device, op.dst, ROWS);
    for (size_t i = 0; i < (size_t)ROWS * WIDTH; i++) {
        const ls_angle angle = ls_rope_angle(steps[i % (WIDTH / 2)], (uint32_t)(i / WIDTH));
        check_same_bits(i % WIDTH < WIDTH / 2 ? &angle.cos : &angle.sin, got + i, 1, "angles");
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        ON_ALL_DEVICES(products_match_float64),
        ON_ALL_DEVICES(norms_and_epilogues_match_float64),
        ON_ALL_DEVICES(extreme_codes_do_not_overflow),
        ON_ALL_DEVICES(look_ups_give_the_rows_asked_for),
        ON_FAST_DEVICES(matmul_equals_the_portable),
        ON_GPUS(a_tall_matmul_equals_the_portable),
        ON_GPUS(half_a_million_tokens_equal_the_portable),
        ON_GPUS(large_tiles_equal_the_cpu),
        ON_GPUS(grid_tiles_equal_the_cpu),
        ON_FAST_DEVICES(grid_experts_equal_the_portable),
        TEST(grid_codes_fit_f16_and_stay_short),
        ON_ALL_DEVICES(hard_operands_keep_the_grids_bound_or_give_nan),
        ON_ALL_DEVICES(a_branch_is_added_before_the_norm),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
