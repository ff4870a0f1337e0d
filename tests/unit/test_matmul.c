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

/* A format, and whether it is packed as a head is. */
typedef struct {
    const ls_format *format;
    bool keeps_scales;
} weight_kind;

#define KIND(name) ((weight_kind){&ls_format_##name, false})

static bool has_block_grid(const ls_format *format) {
    return ls_layout_has(ls_multiplied_layout(format->layout), LS_BLOCK_GRID);
}

/* Each layout that check_formats are multiplied in, once. The last has no format. */
static const weight_kind *each_kind(void) {
    static weight_kind kinds[64];
    weight_kind *next = kinds;
    for (const ls_format *const *format = check_formats; *format; format++) {
        bool seen[2] = {false};
        for (const ls_format *const *earlier = check_formats; earlier < format; earlier++) {
            seen[0] |= (*earlier)->layout == (*format)->layout;
            seen[1] |= (*earlier)->multiplied == (*format)->multiplied;
        }
        if (!seen[0]) *next++ = (weight_kind){*format, true};
        if (has_block_grid(*format) || ((*format)->multiplied && !seen[1])) *next++ = (weight_kind){*format, false};
    }
    return kinds;
}

/* Whole blocks, as a file has them, of random bytes. */
static ls_tensor random_blocks(const ls_format *format, size_t rows, size_t columns) {
    ls_tensor t = {.format = format, .rows = rows, .columns = LS_ROUND_UP(columns, format->block_weights)};
    const size_t count = LS_CEIL_DIV(ls_tensor_bytes(&t), sizeof(uint64_t));
    uint64_t *words = check_memory(count * sizeof *words);
    for (size_t i = 0; i < count; i++) words[i] = check_random();
    t.data = (const uint8_t *)words;
    return t;
}

/* Each format that goes on the grid starts a block with its scale, and then with any minimum. */
static void set_scales(const ls_tensor *t, size_t block, float scale, float minimum) {
    uint8_t *bytes = (uint8_t *)t->data + block * t->format->block_bytes;
    const uint16_t halves[] = {ls_f32_to_f16(scale), ls_f32_to_f16(minimum)};
    if (t->format == &ls_format_mxfp4)
        *bytes = isfinite(scale) ? (uint8_t)(ls_bits(scale) >> 23) : 0;
    else
        memcpy(bytes, halves, sizeof *halves << ls_layout_has(t->format->layout, LS_MINIMA));
}

/* Any weights past `columns` are padding. */
static ls_matrix pack_blocks(const ls_tensor *t, size_t columns) {
    ls_matrix m = check_pack(&(ls_packing){.parts = {t}, .count = 1});
    m.columns = columns;
    return m;
}

/* Random bits would break the grid's bound, so there it is the file that has them. */
static ls_matrix random_block_grid(const ls_format *format, size_t rows, size_t columns) {
    const ls_tensor t = random_blocks(format, rows, columns);
    const size_t blocks = t.columns / format->block_weights;
    for (size_t b = 0; b < rows * blocks; b++) {
        const uint64_t bits = check_random();
        const float scale = ldexpf((float)(int16_t)bits, -22 - (b / blocks % 3 ? 0 : (int)(bits >> 60)));
        set_scales(&t, b, scale, scale * (float)(int8_t)(bits >> 16) / 8);
    }
    return pack_blocks(&t, columns);
}

static ls_matrix random_weights(weight_kind kind, size_t rows, size_t columns, bool looked_up) {
    if (has_block_grid(kind.format) && !kind.keeps_scales) return random_block_grid(kind.format, rows, columns);
    const ls_tensor tensor = {.format = kind.format,
                              .rows = rows,
                              .columns = columns,
                              .scale = 0.03F,
                              .seed = check_random(),
                              .deviation = 0.03F};
    ls_matrix m = check_pack(
        &(ls_packing){.parts = {&tensor}, .count = 1, .looked_up = looked_up, .keeps_scales = kind.keeps_scales});
    roughen(&m);
    return m;
}

static ls_matrix random_matrix(weight_kind kind, size_t rows, size_t columns) {
    return random_weights(kind, rows, columns, false);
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
                      .activation = check_random() % (LS_GELU_ERF + 1)},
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
        op.matmul.weights.rows = p->width << (p->matmul.epilogue == LS_GATE_PAIRS);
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
    for (const weight_kind *kind = each_kind(); kind->format; kind++) {
        problem p = make_problem(random_matrix(*kind, 37, 2600), 1, LS_STORE, false, ORDINARY);
        const ls_matrix *w = &p.matmul.weights;
        if (!ls_layout_is_float(w->layout) && !ls_input_has_subscales(w->layout))
            p.x = exact_inputs(w->columns, w->layout);
        const float *y = solve(device, &p);
        if (w->layout == LS_LAYOUT_GRID) specified_grid((float *)p.x, w->columns);
        if (ls_input_has_subscales(w->layout)) specified_subscaled_input((float *)p.x, w->columns);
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
        problem p = make_problem(random_matrix(KIND(f32), ROWS, COLUMNS), 1, epilogue, true, ORDINARY);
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
    for (const weight_kind *kind = each_kind(); kind->format; kind++)
        for (size_t i = 0; i < 12 && kind->keeps_scales && !ls_layout_is_float(kind->format->layout);
             i++, check_release()) {
            const ls_layout l = kind->format->layout;
            const size_t tokens = token_counts[i % 3], columns = l == LS_LAYOUT_TERNARY ? LS_MAX_COLUMNS : 2 * LS_SPAN;
            const problem p = make_problem(random_matrix(*kind, 1, columns), tokens, LS_STORE, false, ORDINARY);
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
static void compare_with(ls_target reference, ls_target device, weight_kind kind, const size_t shape[3],
                         unsigned variant) {
    const size_t rows = shape[0], columns = shape[1], tokens = shape[2];
    const ls_epilogue epilogue = variant % (rows % 2 ? LS_GATE_PAIRS : LS_GATE_PAIRS + 1);
    const problem p = make_problem(random_matrix(kind, rows, columns), tokens, epilogue, check_random() % 2,
                                   check_random() % FLAVOURS);
    check_same_bits(solve(reference, &p), solve(device, &p), tokens * p.width,
                    "%s in layout %#x, %zu x %zu, %zu tokens, epilogue %d", kind.format->name, p.matmul.weights.layout,
                    rows, columns, tokens, epilogue);
    check_release();
}

static void compare(ls_target device, weight_kind kind, size_t rows, size_t columns, size_t tokens, unsigned variant) {
    compare_with(check_device("cpu:portable"), device, kind, (size_t[]){rows, columns, tokens}, variant);
}

static void matmul_equals_the_portable(void **state) {
    check_share_cases();
    const ls_target device = check_device(*state);
    static const size_t shapes[][3] = {
        {1, 1, 1},      {2, 31, 2},    {18, 33, 3},    {17, 255, 7},  {64, 256, 8},   {66, 257, 9},
        {130, 576, 13}, {6, 1152, 33}, {258, 300, 70}, {30, 96, 133}, {34, 2049, 1},  {4, 14336, 1},
        {2, 32768, 1},  {2, 32768, 2}, {9002, 40, 1},  {4500, 70, 5}, {130, 1024, 1},
    };
    unsigned variant = 0;
    for (const weight_kind *kind = each_kind(); kind->format; kind++)
        for (size_t i = 0; i < 2 * LS_COUNT(shapes); i++, variant++)
            if (variant % check_case_step == 0 && check_owns_case())
                compare(device, *kind, shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2], variant);
}

/* Large enough that each block of a GPU sums its spans in several rounds. */
static void a_tall_matmul_equals_the_portable(void **state) {
    const ls_target device = check_device(*state);
    compare(device, KIND(q4_0), 140001, 1100, 1, LS_STORE);
    compare(device, KIND(q4_k), 70001, 1024, 1, LS_ADD);
    compare(device, KIND(i2_s), 40000, 1100, 3, LS_GATE_PAIRS);
}

/* More groups of eight tokens than a GPU's grid has rows. */
static void half_a_million_tokens_equal_the_portable(void **state) {
    compare(check_device(*state), KIND(f16), 2, 8, 524300, LS_STORE);
}

/* Large enough for a GPU's larger tiles, with ragged edges, and with more spans than a block has stages. */
static void large_tiles_equal_the_cpu(void **state) {
    static const size_t shapes[][3] = {{8200, 1100, 250}, {4098, 2340, 60}, {2001, 300, 1030}};
    check_share_cases();
    const ls_target device = check_device(*state);
    unsigned variant = 0;
    for (const weight_kind *kind = each_kind(); kind->format; kind++)
        for (size_t i = 0; i < LS_COUNT(shapes); i++)
            if (variant++ % check_case_step == 0 && check_owns_case())
                compare_with(check_device("cpu"), device, *kind, shapes[i], variant);
}

/* ---- The grid ---- */

enum { TILED_KINDS = 13 }; /* which is prime to the numbers of shapes, and to the usual steps */

/* The formats that CUDA multiplies in the grid's tiles. */
static weight_kind tiled_kind(size_t index) {
    const weight_kind kinds[TILED_KINDS] = {KIND(bf16), KIND(mxfp4), KIND(q4_k), KIND(q4_0),  KIND(f16),
                                            KIND(q5_k), KIND(q6_k),  KIND(q3_k), KIND(tq2_0), KIND(i2_s),
                                            KIND(bf16), KIND(pq2_0), KIND(q4_k)};
    return kinds[index % TILED_KINDS];
}

/* Rows that are no multiple of 64 or 192; one to four blocks in the last span; and tiles of 16 to 128 tokens, in odd
 * numbers and in the even ones that pair off in clusters. The tall shapes give an SM several tiles, of each height. */
static void grid_tiles_equal_the_cpu(void **state) {
    static const size_t rows[] = {50, 322, 2002, 9002, 26002}, columns[] = {300, 630, 1210, 512, 40},
                        tokens[] = {9, 16, 17, 33, 64, 65, 128, 130, 256, 300, 500, 1030, 2048, 2100, 2200};
    enum { MOST_OUTPUTS = 20 << 20 };
    check_share_cases();
    const ls_target device = check_device(*state);
    for (unsigned i = 0; i < 2 * LS_COUNT(rows) * LS_COUNT(tokens); i += (unsigned)check_case_step) {
        const size_t r = i % LS_COUNT(rows), t = i / LS_COUNT(rows) % LS_COUNT(tokens);
        const size_t shape[] = {rows[r], columns[(r + t) % LS_COUNT(columns)], tokens[t]};
        if (rows[r] * tokens[t] <= MOST_OUTPUTS && check_owns_case())
            compare_with(check_device("cpu"), device, tiled_kind(i), shape, i + (unsigned)t / 2);
    }
}

/* One expert has no tokens and one has half. Only a GPU has tiles that the larger cases would tell apart. Every other
 * case ends as gpt-oss's gate does. */
static void grid_experts_equal_the_portable(void **state) {
    static const size_t shapes[][3] = {{70, 300, 3}, {70, 330, 21}, {202, 700, 60}, {450, 330, 200}, {202, 300, 1400}};
    enum { EXPERTS = 6, ON_CPUS = 2 };
    const ls_target device = check_device(*state);
    const size_t cases = TILED_KINDS * (device.backend->on_host ? ON_CPUS : LS_COUNT(shapes));
    for (size_t i = 0; i < cases; i += check_case_step, check_release()) {
        const size_t *shape = shapes[i / TILED_KINDS], rows = shape[0], tokens = shape[2];
        const ls_matrix stack = random_matrix(tiled_kind(i), EXPERTS * LS_ROUND_UP(rows, LS_STRIP), shape[1]);
        ls_route *routes = check_memory(tokens * sizeof *routes);
        for (size_t t = 0; t < tokens; t++)
            routes[t] =
                (ls_route){.expert = t % 2 ? EXPERTS - 1 : (float)(check_random() % (EXPERTS - 2)), .weight = 1};
        problem p = make_problem(stack, tokens, i % 2 ? LS_GATE_PAIRS : LS_STORE, false, ORDINARY);
        p.width = rows >> i % 2;
        p.matmul.activation = LS_CLAMPED_SILU;
        p.matmul.bias = i % 2 ? check_floats(stack.rows, ORDINARY) : NULL;
        p.matmul.experts = (ls_experts){routes, EXPERTS, 1};
        check_same_bits(solve(check_device("cpu:portable"), &p), solve(device, &p), tokens * p.width, "case %zu", i);
    }
}

/* Operands that are built to break the grid's bound, or that lie at the ends of its range. */
typedef enum {
    EQUAL,
    NEGATIVE,
    ROUNDING_UP,
    LONGEST,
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
    case LONGEST: return i % LS_BLOCK ? 107.51F : 127; /* with sub-scales of 2, nearly all of LS_INPUT_RADIUS */
    case OUTLIER: return i == 5 ? 4096 : 1;            /* one product near 2^24, among products of 1 */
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

/* ---- Block formats on the grid ---- */

enum { FILLS = 6, SCALE_KINDS = 8, MINIMUM_KINDS = 3, HARD_BLOCK_ROWS = FILLS * SCALE_KINDS * MINIMUM_KINDS };

/* Rows of equal, opposite or random codes under the largest sub-scales, with scales and minima at their extremes. */
static ls_tensor hard_blocks(const ls_format *format) {
    static const uint8_t fills[FILLS - 1] = {0x00, 0xFF, 0x77, 0x0F, 0x88};
    const ls_tensor t = random_blocks(format, HARD_BLOCK_ROWS, HARD_COLUMNS);
    const size_t blocks = t.columns / format->block_weights;
    for (size_t i = 0; i < HARD_BLOCK_ROWS * blocks; i++) {
        const size_t row = i / blocks, b = i % blocks;
        const float scales[SCALE_KINDS] = {1,
                                           -65504,
                                           0x1p-24F,
                                           0,
                                           b % 8 == 1 ? 1000 : 1,
                                           b % 2 ? -1 : 1 + (float)b / 7,
                                           b == 2 ? INFINITY : 1,
                                           b == 0 ? NAN : 0};
        const float scale = scales[row / FILLS % SCALE_KINDS], minima[MINIMUM_KINDS] = {0, 0x1p-4F * scale, -65504};
        uint8_t *bytes = (uint8_t *)t.data + i * format->block_bytes;
        if (row % FILLS < LS_COUNT(fills)) {
            memset(bytes, fills[row % FILLS], format->block_bytes);
            if (ls_layout_has(format->layout, LS_MINIMA)) memset(bytes + 4, 0xFF, 12);
        }
        set_scales(&t, i, scale, minima[row / FILLS / SCALE_KINDS]);
    }
    return t;
}

/* Returns the length of the span's integers, or 0 if it is not finite. Rounding moves it by under 1/25 of its length.
 */
static double check_packed_span(const ls_matrix *w, const ls_tensor *t, size_t row, size_t first) {
    const uint8_t *span = ls_matrix_span(w, w->layout, row / LS_PANEL, first / LS_SPAN);
    double integers = 0, errors = 0, squares = 0;
    for (size_t c = first; c < LS_MIN(first + LS_SPAN, t->columns); c++) {
        const int integer = ls_grid_weight(span, w->layout, row % LS_PANEL, c % LS_SPAN);
        const double stored = specified_weight(t, row * t->columns + c);
        assert_near(integer, 0, 2048);
        integers += integer * integer;
        errors += pow(ls_matrix_weight(w, row, c) - stored, 2);
        squares += stored * stored;
    }
    if (!isfinite(squares)) {
        assert_true(isnan(ls_matrix_weight(w, row, first)));
        return 0;
    }
    assert_near(sqrt(errors), 0, sqrt(squares) / 25);
    return sqrt(integers);
}

static double longest_subscaled_input(const float *x, size_t spans) {
    double longest = 0;
    for (size_t s = 0; s < spans; s++) {
        ls_code_span span;
        ls_kernels_portable.quantize(&span, x + s * LS_SPAN, LS_SPAN, LS_LAYOUT_GRID_Q4, (ls_quantizer){0});
        double squares = 0;
        for (size_t i = 0; i < LS_SPAN; i++) {
            const double integer = span.codes[i] * (double)span.scale[i / LS_BLOCK];
            assert_near(integer, 0, 2048);
            squares += integer * integer;
        }
        longest = fmax(longest, sqrt(squares));
    }
    return longest;
}

/* The inputs are one largest value among equal ones, which all round the same way, at each size of those. */
static void block_integers_fit_f16_and_their_dots_f32(void **state) {
    (void)state;
    enum { STEPS = 127 * 64 };
    float *x = check_memory(sizeof(float) * STEPS * LS_SPAN);
    for (size_t s = 0; s < STEPS; s++)
        for (size_t i = 0; i < LS_SPAN; i++)
            x[s * LS_SPAN + i] = i % (s % 2 ? LS_BLOCK : LS_SPAN) ? (float)s / 64 : 127;
    const double subscaled = longest_subscaled_input(x, STEPS), bytes = 128 * sqrt(LS_SPAN);
    for (const ls_format *const *format = ls_formats; *format; format++) {
        if (!has_block_grid(*format)) continue;
        const ls_tensor t = hard_blocks(*format);
        const ls_matrix w = pack_blocks(&t, t.columns);
        double longest = 0;
        for (size_t row = 0; row < t.rows; row++)
            for (size_t first = 0; first < t.columns; first += LS_SPAN)
                longest = fmax(longest, check_packed_span(&w, &t, row, first));
        const double largest_dot = longest * (ls_input_has_subscales(w.layout) ? subscaled : bytes);
        assert_true(largest_dot < 0x1p24 && largest_dot > 0.75 * 0x1p24);
    }
}

/* An input moves by at most half of int8's step for its span, and one under 2^-64 counts as zero. */
static void check_block_product(float got, const float *w, const float *x) {
    double sum = 0, bound = 0;
    for (size_t first = 0; first < HARD_COLUMNS; first += LS_SPAN) {
        double size = 0, weights = 0;
        for (size_t i = first; i < LS_MIN(first + LS_SPAN, HARD_COLUMNS); i++) {
            sum += (double)w[i] * x[i];
            size = fmax(size, fabs((double)x[i]));
            weights += fabs((double)w[i]);
        }
        bound += weights * size * (size < 0x1p-64 ? 1 : 1.001 / 254);
    }
    if (isfinite(sum))
        assert_near(got, sum, bound);
    else
        assert_true(isnan(got));
}

static void hard_blocks_keep_the_grids_bound_or_give_nan(void **state) {
    const ls_target device = check_device(*state), portable = check_device("cpu:portable");
    static const size_t token_counts[] = {1, 6, 20, 140};
    for (const ls_format *const *format = check_formats; *format; format++, check_release()) {
        if (!has_block_grid(*format)) continue;
        const ls_tensor t = hard_blocks(*format);
        const ls_matrix m = pack_blocks(&t, HARD_COLUMNS);
        float *w = check_memory(sizeof(float) * HARD_BLOCK_ROWS * HARD_COLUMNS);
        for (size_t i = 0; i < (size_t)HARD_BLOCK_ROWS * HARD_COLUMNS; i++)
            w[i] = ls_matrix_weight(&m, i / HARD_COLUMNS, i % HARD_COLUMNS);
        for (size_t i = 0; i < LS_COUNT(token_counts); i++)
            for (size_t tokens = token_counts[i], first = 0; first < HARD_KINDS; first += tokens) {
                problem p = make_problem(m, tokens, LS_STORE, false, ORDINARY);
                p.x = hard_rows(tokens, first, LS_F32, NULL);
                const float *y = solve(device, &p);
                check_same_bits(solve(portable, &p), y, tokens * m.rows, "%s, %zu tokens from kind %zu",
                                (*format)->name, tokens, first);
                for (size_t j = 0; j < LS_MIN(tokens, HARD_KINDS) * m.rows; j++)
                    check_block_product(y[j], w + j % m.rows * HARD_COLUMNS, p.x + j / m.rows * HARD_COLUMNS);
            }
    }
}

/* ---- The other operations ---- */

/* A waiting branch gives what a norm, an addition and a plain matmul give in turn. */
static void a_branch_is_added_before_the_norm(void **state) {
    const ls_target device = check_device(*state), portable = check_device("cpu:portable");
    static const size_t shapes[][2] = {{96, 1}, {1152, 1}, {9000, 1}, {101, 1}, {1152, 5}, {4300, 20}};
    const weight_kind kinds[] = {KIND(i2_s), KIND(q4_0), KIND(bf16)};
    for (size_t i = 0; i < FLAVOURS * LS_COUNT(shapes); i++, check_release()) {
        const size_t n = shapes[i / FLAVOURS][0], tokens = shapes[i / FLAVOURS][1];
        const ls_matrix weights = random_matrix(kinds[(i + i / FLAVOURS) % LS_COUNT(kinds)], 34, n);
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
        const ls_matrix table = random_weights((weight_kind){format, true}, 36, WIDTH, n % 2);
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
        TEST(block_integers_fit_f16_and_their_dots_f32),
        ON_ALL_DEVICES(hard_blocks_keep_the_grids_bound_or_give_nan),
        ON_ALL_DEVICES(a_branch_is_added_before_the_norm),
    };
    check_select(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
