/* Runs each of the contract's operations on a device, on hard cases, and compares with the host. */
#include "backend/vulkan/runtime/self_test.h"

#include "backend/vulkan/runtime/record.h"
#include "base/environment.h"
#include "base/error.h"

#include <stdio.h>

enum { CASES = 1 << 16, GROUP = 256 }; /* a case for each f16 */

typedef struct {
    float a, b, c;
    float near_tie; /* between two f16 values */
} probe_case;
_Static_assert(sizeof(probe_case) == LS_VK_PROBE_INPUTS * sizeof(uint32_t), "a case is what the shader reads");

static const struct {
    const char *name;
    unsigned remedy; /* the ability whose emulation would mend it */
    bool is_integer;
} probes[LS_VK_PROBES] = {
    [LS_VK_PROBE_ADD] = {"addition", LS_VK_FLUSH, false},
    [LS_VK_PROBE_MULTIPLY] = {"multiplication", LS_VK_FLUSH, false},
    [LS_VK_PROBE_COMPARE] = {"comparison", LS_VK_FLUSH, true},
    [LS_VK_PROBE_TO_F16] = {"conversion to f16", LS_VK_HALVES, false},
    [LS_VK_PROBE_FROM_F16] = {"conversion from f16", LS_VK_HALVES, false},
    [LS_VK_PROBE_FMA] = {"fma", LS_VK_FMA, false},
    [LS_VK_PROBE_UNFUSED] = {"a product and then a sum", 0, false},
    [LS_VK_PROBE_DIVIDE] = {"division", 0, false},
    [LS_VK_PROBE_ROOT] = {"square root", 0, false},
    [LS_VK_PROBE_FROM_INTEGER] = {"conversion from an integer", 0, false},
    [LS_VK_PROBE_EXP] = {"exp", LS_VK_FMA, false},
    [LS_VK_PROBE_SUBGROUPS] = {"a sum across subgroups", 0, true},
    [LS_VK_PROBE_DOT] = {"a dot of bytes", LS_VK_DOTS, true},
    [LS_VK_PROBE_LOOP] = {"a loop", 0, true},
};

/* Of any exponent, of a middling one, or with few bits, so that products end in ties; and now and then a special. */
static float sample_float(uint64_t random) {
    static const float special[] = {0, -0.0F, INFINITY, -INFINITY, NAN, 1, 0x1.fffffep127F, 0x1p-127F};
    const uint32_t word = (uint32_t)random, middling = (word & 0x83FFFFFFU) + ls_bits(0x1p-4F);
    switch (random >> 60) {
    case 0: return special[word % LS_COUNT(special)];
    case 1:
    case 2:
    case 3: return ls_from_bits(word);
    case 4:
    case 5:
    case 6: return ls_from_bits(middling & 0xFFFFF800U);
    default: return ls_from_bits(middling);
    }
}

static probe_case make_case(uint32_t i) {
    probe_case x = {sample_float(ls_random(i, 0)), sample_float(ls_random(i, 1)), sample_float(ls_random(i, 2)), 0};
    const uint64_t random = ls_random(i, 3);
    const uint32_t nudge = random % 4 == 3 ? 0 : (uint32_t)(random % 4) - 1;
    if (random >> 60 == 0) x.c = ls_from_bits(ls_bits(-(x.a * x.b)) + nudge); /* nearly all cancels */
    if (random >> 60 == 1) x.c *= 0x1p-40F;                                   /* only breaks a tie */
    if (random >> 60 == 2) x.c *= 0x1p24F;                                    /* the product hardly counts */
    const float low = ls_f16_to_f32((uint16_t)i),
                high = fabsf(low) == 65504 ? low / 65504 * 65536 : ls_f16_to_f32((uint16_t)(i + 1));
    x.near_tie = isfinite(low) ? ls_from_bits(ls_bits((low + high) / 2) + nudge) : ls_flush(x.a);
    return x;
}

static uint32_t group_sum(const probe_case *group) {
    uint32_t sum = 0;
    for (size_t i = 0; i < GROUP; i++) sum += ls_bits(group[i].a);
    return sum;
}

static uint32_t byte_dot(uint32_t a, uint32_t b) {
    int32_t dot = 0;
    for (unsigned shift = 0; shift < 32; shift += 8) dot += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return (uint32_t)dot;
}

static void expect(uint32_t want[LS_VK_PROBES], const probe_case *x, uint32_t i) {
    const float a = ls_flush(x->a), b = ls_flush(x->b), c = ls_flush(x->c);
    want[LS_VK_PROBE_ADD] = ls_bits(a + c);
    want[LS_VK_PROBE_MULTIPLY] = ls_bits(a * b);
    want[LS_VK_PROBE_COMPARE] = (a < c) | (a == 0) << 1 | (isnan(a) != 0) << 2;
    want[LS_VK_PROBE_TO_F16] = ls_bits(ls_f16_to_f32(ls_f32_to_f16(x->near_tie)));
    want[LS_VK_PROBE_FROM_F16] = ls_bits(ls_f16_to_f32((uint16_t)i));
    want[LS_VK_PROBE_FMA] = ls_bits(fmaf(a, b, c));
    want[LS_VK_PROBE_UNFUSED] = ls_bits(c * b + a);
    want[LS_VK_PROBE_DIVIDE] = ls_bits(a / b);
    want[LS_VK_PROBE_ROOT] = ls_bits(sqrtf(fabsf(a)));
    want[LS_VK_PROBE_FROM_INTEGER] = ls_bits((float)(int32_t)ls_bits(x->a));
    want[LS_VK_PROBE_EXP] = ls_bits(ls_exp(-fabsf(b)));
    if (i % GROUP == 0) want[LS_VK_PROBE_SUBGROUPS] = group_sum(x);
    want[LS_VK_PROBE_DOT] = byte_dot(ls_bits(x->a), ls_bits(x->b));
    want[LS_VK_PROBE_LOOP] = 0;
}

/* The contract leaves open which NaN a result is, and whether one rounds up to the least normal number. */
static bool agree(uint32_t want, uint32_t got, bool is_integer) {
    const uint32_t a = ls_magnitude(ls_from_bits(want)), b = ls_magnitude(ls_from_bits(got));
    return want == got || (!is_integer && ((a > LS_INFINITY_BITS && b > LS_INFINITY_BITS) ||
                                           (!(a && b) && a + b == ls_bits(0x1p-126F))));
}

typedef struct {
    size_t probe; /* LS_VK_PROBES if all agree */
    size_t index;
    uint32_t want, got;
} verdict;

/* The first probe that fails, since later ones are built on earlier ones. */
static verdict judge(const probe_case *cases, const uint32_t *results) {
    verdict v = {.probe = LS_VK_PROBES};
    uint32_t want[LS_VK_PROBES] = {0};
    for (uint32_t i = 0; i < CASES; i++, results += LS_VK_PROBES) {
        expect(want, cases + i, i);
        if (i == 0) want[LS_VK_PROBE_LOOP] = results[LS_VK_PROBE_LOOP];
        for (size_t p = 0; p < v.probe; p++)
            if (!agree(want[p], results[p], probes[p].is_integer)) v = (verdict){p, i, want[p], results[p]};
    }
    return v;
}

static uint32_t churned(uint32_t turns) {
    uint32_t x = 0;
    while (turns--) x = x * 3 + 1;
    return x;
}

static ls_status run_probes(ls_vk_device *d, ls_error *err) {
    const ls_vk_probe arguments = {d->staging.address, d->staging.address + CASES * sizeof(probe_case),
                                   LS_VK_CUT_TURNS + 2};
    ls_vk_recorder r = {.device = d, .err = err};
    LS_TRY(ls_vk_check(d, ls_vk_stream_next(d, &r.commands), "starting", err));
    LS_VK_LAUNCH(&r, probe, ((ls_vk_variant){.group = GROUP}), arguments, ls_vk_line(CASES / GROUP));
    LS_TRY(r.status);
    return ls_vk_check(d, ls_vk_stream_finish(d), "testing its arithmetic", err);
}

static void give_up(ls_vk_device *d, unsigned ability, const char *why) {
    char name[LS_VK_ABILITY_TEXT];
    const size_t length = strlen(d->findings);
    ls_vk_name_abilities(name, ability);
    snprintf(d->findings + length, sizeof d->findings - length, "gave up %s: %s\n", name, why);
    ls_vk_pipelines_assume(&d->pipelines, d->pipelines.abilities & ~ability);
}

static ls_status test(ls_vk_device *d, unsigned doubted, ls_error *err) {
    probe_case *cases = (probe_case *)d->staging.mapped;
    const uint32_t *results = (const uint32_t *)(cases + CASES);
    for (uint32_t i = 0; i < CASES; i++) cases[i] = make_case(i);
    for (;;) {
        LS_TRY(run_probes(d, err));
        d->cuts_loops = results[LS_VK_PROBE_LOOP] != churned(LS_VK_CUT_TURNS + 2);
        const verdict v = judge(cases, results);
        if (v.probe == LS_VK_PROBES) return LS_OK;
        const unsigned remedy = probes[v.probe].remedy & doubted & d->pipelines.abilities;
        char fault[96];
        snprintf(fault, sizeof fault, "%s came to %08x and not %08x in case %zu", probes[v.probe].name, v.got, v.want,
                 v.index);
        if (!remedy)
            return ls_fail(err, LS_ERR_DEVICE,
                           "%s (%s) cannot give the same bits as other devices: %s of its self-test; use --device cpu, "
                           "or try another driver",
                           d->gpu->properties.deviceName, d->gpu->driver, fault);
        give_up(d, remedy, fault);
    }
}

/* ---- int8 cooperative matrices, by way of a real tile. With scales of 1, its results are whole numbers, and exact
 * ---- */

enum { TILE_BLOCKS = LS_SPAN / LS_BLOCK, TILE_TOKENS = LS_VK_TILE_TOKENS, ROOM = 64 << 10 };

typedef struct {
    uint8_t weights[ROOM], scratch[ROOM];
    int8_t codes[TILE_TOKENS][LS_SPAN];
    float scales[TILE_TOKENS][TILE_BLOCKS], products[TILE_TOKENS][LS_STRIP];
} tile_case;

static void fill_tile(tile_case *t, const ls_matrix *w) {
    const uint16_t one = ls_f32_to_f16(1);
    for (size_t i = 0; i < ls_matrix_bytes(w); i += sizeof one) {
        const bool is_code = i % ls_block_bytes(w->layout) < ls_block_code_bytes(w->layout);
        memcpy(t->weights + i, &(uint16_t){is_code ? (uint16_t)ls_random(0, i) : one}, sizeof one);
    }
    for (size_t token = 0; token < TILE_TOKENS; token++)
        for (size_t c = 0; c < LS_SPAN; c++) {
            t->codes[token][c] = (int8_t)((int)(ls_random(1 + token, c) % 255) - 127);
            t->scales[token][c / LS_BLOCK] = 1;
        }
}

static bool tile_is_right(const tile_case *t, const ls_matrix *w) {
    for (size_t row = 0; row < LS_STRIP; row++) {
        int8_t weights[LS_SPAN];
        for (size_t c = 0; c < LS_SPAN; c++) weights[c] = (int8_t)ls_matrix_weight(w, row, c);
        for (size_t token = 0; token < TILE_TOKENS; token++) {
            int32_t dot = 0;
            for (size_t c = 0; c < LS_SPAN; c++) dot += weights[c] * t->codes[token][c];
            if (t->products[token][row] != (float)dot) return false;
        }
    }
    return true;
}

extern const ls_vk_operation ls_vk_op_matmul;

static bool matrices_are_right(ls_vk_device *d) {
#define PLACE(field) (d->staging.address + offsetof(tile_case, field))
#define ROWS(field, width, type) ((ls_rows){ls_vk_pointer(PLACE(field)), width, width, type, LS_ROW_MAJOR})
    tile_case *t = (tile_case *)d->staging.mapped;
    ls_matrix w = ls_matrix_shape(LS_LAYOUT_Q8, LS_STRIP, LS_SPAN);
    ls_op op = {.kind = LS_OP_MATMUL,
                .dst = ROWS(products, LS_STRIP, LS_F32),
                .src = ROWS(codes, LS_SPAN, LS_I8),
                .matmul = {.weights = w, .scales = ROWS(scales, TILE_BLOCKS, LS_F32)}};
    op.matmul.weights.data = ls_vk_pointer(PLACE(weights));
    w.data = t->weights;
    fill_tile(t, &w);
    ls_vk_recorder r = {.device = d, .scratch = PLACE(scratch)};
    if (ls_vk_stream_next(d, &r.commands) != VK_SUCCESS) return false;
    ls_vk_op_matmul.record(&r, &op, TILE_TOKENS);
    return ls_vk_stream_finish(d) == VK_SUCCESS && r.status == LS_OK && tile_is_right(t, &w);
}

/* ---- f16 cooperative matrices. Vulkan does not say how they round, and some lose bits of sums under 2^24 ---- */

/* The largest codes of a row and of a column: at one place, and at all the others. Each dot comes close to 2^24. */
static const struct worst_case {
    float row_peak, row_rest, column_peak, column_rest, column_step;
} worst_cases[] = {
    {255, 255, 255, 255, 1},
    {4078, 1, 4078, 1, 1},
    {2047, 220, 2047, 220, 1},
    {63, 63, 1024, 1024, 1 / LS_VALUE_LIMIT}, /* attention's weights and values */
    {16120, 1, 1023, 1, 1 / LS_VALUE_LIMIT},
};

/* The peak comes first, or last, or among terms of both signs. */
enum { PEAK_FIRST, PEAK_LAST, MIXED_SIGNS, ARRANGEMENTS, PRODUCTS = ARRANGEMENTS * LS_COUNT(worst_cases) };

typedef struct {
    struct {
        uint16_t rows[LS_VK_PROBE_ROWS][LS_SPAN];
        uint16_t columns[LS_SPAN / LS_VK_SLICE][LS_VK_PRODUCT_COLUMNS][LS_VK_SLICE];
    } operands[PRODUCTS];
    float dots[PRODUCTS][LS_VK_PROBE_ROWS][LS_VK_PRODUCT_COLUMNS];
    int16_t codes[PRODUCTS][LS_VK_PROBE_ROWS + LS_VK_PRODUCT_COLUMNS][LS_SPAN]; /* of the rows, then the columns */
} product_cases;

static int16_t worst_code(size_t product, size_t line, size_t i) {
    static const size_t peaks[ARRANGEMENTS] = {0, LS_SPAN - 1, LS_SPAN / 2};
    const struct worst_case *w = &worst_cases[product / ARRANGEMENTS];
    const bool is_row = line < LS_VK_PROBE_ROWS, is_peak = i == peaks[product % ARRANGEMENTS];
    const uint64_t random = ls_random(product, line * LS_SPAN + i);
    const float most = is_row ? (is_peak ? w->row_peak : w->row_rest) : (is_peak ? w->column_peak : w->column_rest);
    const float code = ls_weight_code(most - (float)(random % 64) * most / 2048, 1);
    return (int16_t)((product % ARRANGEMENTS == MIXED_SIGNS ? random >> 63 : line % 2) ? -code : code);
}

static void fill_product(product_cases *t, size_t p) {
    for (size_t line = 0; line < LS_COUNT(t->codes[p]); line++)
        for (size_t i = 0; i < LS_SPAN; i++) {
            const float code = t->codes[p][line][i] = worst_code(p, line, i);
            if (line < LS_VK_PROBE_ROWS)
                t->operands[p].rows[line][i] = ls_f32_to_f16(code);
            else
                t->operands[p].columns[i / LS_VK_SLICE][line - LS_VK_PROBE_ROWS][i % LS_VK_SLICE] =
                    ls_f32_to_f16(code * worst_cases[p / ARRANGEMENTS].column_step);
        }
}

static bool product_is_exact(const product_cases *t, size_t p) {
    for (size_t r = 0; r < LS_VK_PROBE_ROWS; r++)
        for (size_t c = 0; c < LS_VK_PRODUCT_COLUMNS; c++) {
            int32_t dot = 0;
            for (size_t i = 0; i < LS_SPAN; i++) dot += t->codes[p][r][i] * t->codes[p][LS_VK_PROBE_ROWS + c][i];
            if (t->dots[p][r][c] != (float)dot * worst_cases[p / ARRANGEMENTS].column_step) return false;
        }
    return true;
}

static bool half_matrices_are_exact(ls_vk_device *d) {
    product_cases *t = (product_cases *)d->staging.mapped;
    for (size_t p = 0; p < PRODUCTS; p++) fill_product(t, p);
    const ls_vk_probe arguments = {d->staging.address, d->staging.address + offsetof(product_cases, dots), 0};
    ls_vk_recorder r = {.device = d};
    if (ls_vk_stream_next(d, &r.commands) != VK_SUCCESS) return false;
    LS_VK_LAUNCH(&r, probe_product, ((ls_vk_variant){.group = LS_VK_PRODUCT_GROUP}), arguments,
                 ((ls_vk_grid){1, PRODUCTS, 1}));
    bool exact = ls_vk_stream_finish(d) == VK_SUCCESS && r.status == LS_OK;
    for (size_t p = 0; p < PRODUCTS && exact; p++) exact = product_is_exact(t, p);
    return exact;
}

ls_status ls_vk_self_test(ls_vk_device *d, unsigned doubted, ls_error *err) {
    const ls_environment caller = ls_environment_enter();
    const unsigned abilities = d->pipelines.abilities, both = LS_VK_FLUSH | LS_VK_ROUNDING;
    *d->findings = '\0';
    const ls_status status = test(d, doubted, err);
    /* NVIDIA's driver stops flushing once it is asked to round, and to emulate that doubles the work. */
    const unsigned found = d->pipelines.abilities;
    if (status == LS_OK && (abilities & both) == both && !(found & LS_VK_FLUSH)) {
        ls_vk_pipelines_assume(&d->pipelines, (found | LS_VK_FLUSH) & ~LS_VK_ROUNDING);
        if (test(d, 0, NULL) != LS_OK) ls_vk_pipelines_assume(&d->pipelines, found);
        const size_t length = strlen(d->findings);
        if (d->pipelines.abilities != found)
            snprintf(d->findings + length, sizeof d->findings - length, "regained flush by not asking for rounding\n");
    }
    if (status == LS_OK && (d->pipelines.abilities & doubted & LS_VK_MATRICES) && !matrices_are_right(d))
        give_up(d, LS_VK_MATRICES, "a tile came out wrong");
    if (status == LS_OK && (d->pipelines.abilities & doubted & LS_VK_HALF_MATRICES) && !half_matrices_are_exact(d))
        give_up(d, LS_VK_HALF_MATRICES, "its sums are not exact");
    ls_environment_leave(caller);
    return status;
}
