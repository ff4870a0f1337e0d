#include "models/columns.h"

#include "base/clones.h"
#include "base/memory.h"
#include "models/resident.h"
#include "quant/slice.h"

#include <stdatomic.h>

enum { SAMPLE_RUNS = 4, RUN_ROWS = 16 };

#define TRUSTED_RATIO 8.0F /* a sample that shows more may have missed the rows that matter */
#define PEAK_RATIO                                                                                                     \
    8.0F /* a column's size is at least its peak over this, so that no factor buries a row's other weights */

/* The sizes that columns are left with. They are close, so that a wrong guess of an input costs little. */
#define LEAST_SHARE 0.75F
#define LARGEST_SHARE 8.0F

float ls_widest_ratio(const float *values, size_t count) {
    float widest = 1;
    for (size_t i = 0; i < count; i++) widest = LS_MAX(widest, LS_MAX(values[i], 1 / values[i]));
    return widest;
}

/* The upper median of the magnitudes, found a bit at a time by loops that are vectorized. */
static float median_of(const float *values, size_t count) {
    int32_t median = 0;
    for (int32_t bit = 1 << 30; bit; bit /= 2) {
        uint32_t under = 0;
        for (size_t i = 0; i < count; i++) under += (int32_t)ls_magnitude(values[i]) < (median | bit);
        if (under <= count / 2) median |= bit;
    }
    return ls_from_bits((uint32_t)median);
}

/* ---- Measuring. Rows have their own steps, so each counts alike; and the sums are integers, so they have no order
 * ---- */

typedef struct {
    const ls_packing *packing;
    ls_pool *pool;
    size_t columns;
    uint64_t *sums;   /* [worker][columns] */
    float *peaks;     /* likewise: the largest that was added */
    uint8_t *staging; /* [worker][2][ls_row_bytes] */
    ls_slice slice;
    size_t first_row;
    _Atomic(ls_row_fault) fault;
} survey;

LS_INLINE void add_row(uint64_t *restrict sums, float *restrict peaks, const void *restrict row, size_t columns,
                       ls_layout layout) {
    uint32_t largest = 0;
    for (size_t i = 0; i < columns; i++) largest = LS_MAX(largest, ls_magnitude(ls_float_at(row, layout, i)));
    const float multiplier = ls_range_quantizer(largest, LS_POW2(16)).multiplier;
    for (size_t i = 0; multiplier != 0 && i < columns; i++) {
        const float share = fabsf(ls_float_at(row, layout, i)) * multiplier * LS_POW2(14);
        sums[i] += (uint32_t)(int32_t)share;
        peaks[i] = LS_MAX(peaks[i], share);
    }
}

LS_CLONED static void add_rows(void *argument, size_t begin, size_t end, size_t worker) {
    survey *s = argument;
    const size_t pitch = ls_row_bytes(s->columns);
    const ls_row row = ls_row_in(s->staging + 2 * worker * pitch, s->columns);
    const ls_tensor *tensor = &s->slice.tensor;
    const ls_layout layout = ls_converted_format(tensor, s->packing->quant)->layout;
    uint64_t *sums = s->sums + worker * s->columns;
    float *peaks = s->peaks + worker * s->columns;
    void *spare = row.codes + pitch;
    for (size_t r = s->first_row + begin; r < s->first_row + end; r++) {
        const ls_row_fault fault = ls_read_row(row, tensor, r, s->packing->quant, spare);
        if (fault) {
            s->fault = fault;
        } else if (layout == LS_LAYOUT_F16) {
            add_row(sums, peaks, row.codes, s->columns, LS_LAYOUT_F16);
        } else if (layout == LS_LAYOUT_BF16) {
            add_row(sums, peaks, row.codes, s->columns, LS_LAYOUT_BF16);
        } else {
            ls_dequantize_row(spare, row, layout, tensor);
            add_row(sums, peaks, spare, s->columns, LS_LAYOUT_F32);
        }
    }
}

static ls_status add_run(survey *s, const ls_tensor *tensor, size_t first, size_t count, ls_error *err) {
    const size_t end = LS_MIN(first + count, tensor->rows);
    LS_TRY(ls_slice_read(&s->slice, tensor, first, end, s->pool, err));
    s->first_row = first;
    ls_pool_run(s->pool, add_rows, s, end - first, RUN_ROWS);
    return ls_refuse_row(s->fault, tensor, s->packing->quant, err);
}

static size_t run_start(size_t run, size_t rows) { return run * rows / SAMPLE_RUNS; }

static ls_status add_part(survey *s, const ls_tensor *tensor, bool whole, ls_error *err) {
    const size_t step = ls_slice_rows(tensor, s->pool), runs = whole ? LS_CEIL_DIV(tensor->rows, step) : SAMPLE_RUNS;
    ls_status status = LS_OK;
    s->slice = (ls_slice){0};
    for (size_t run = 0; run < runs && status == LS_OK; run++)
        status = whole ? add_run(s, tensor, run * step, step, err)
                       : add_run(s, tensor, run_start(run, tensor->rows), RUN_ROWS, err);
    ls_free(s->slice.memory);
    return status;
}

static ls_status survey_on_host(survey *s, bool whole, ls_error *err) {
    const size_t threads = ls_pool_threads(s->pool);
    memset(s->sums, 0, threads * s->columns * sizeof *s->sums);
    memset(s->peaks, 0, threads * s->columns * sizeof *s->peaks);
    for (size_t i = 0; i < s->packing->count; i++) LS_TRY(add_part(s, s->packing->parts[i], whole, err));
    for (size_t worker = 1; worker < threads; worker++)
        for (size_t i = 0; i < s->columns; i++) {
            s->sums[i] += s->sums[worker * s->columns + i];
            s->peaks[i] = LS_MAX(s->peaks[i], s->peaks[worker * s->columns + i]);
        }
    return LS_OK;
}

static ls_status survey_on_device(const survey *s, ls_resident resident, bool whole, ls_error *err) {
    _Static_assert(LS_MAX_PARTS * SAMPLE_RUNS <= LS_MAX_FLOAT_PARTS, "each run is a part");
    const ls_float_parts all = resident.floats;
    ls_float_parts *runs = &resident.floats;
    runs->interleave = false;
    if (!whole) runs->count *= SAMPLE_RUNS;
    for (size_t i = 0; !whole && i < runs->count; i++) {
        const size_t part = i / SAMPLE_RUNS, first = run_start(i % SAMPLE_RUNS, all.rows[part]);
        runs->parts[i] = ls_rows_part(all.parts[part], first, 0, s->columns);
        runs->rows[i] = LS_MIN(RUN_ROWS, all.rows[part] - first);
    }
    return ls_resident_survey(&resident, s->sums, s->peaks, err);
}

static ls_status measure(survey *s, float *sizes, bool whole, ls_error *err) {
    ls_resident resident;
    LS_TRY(ls_resident_find(s->packing, &resident) ? survey_on_device(s, resident, whole, err)
                                                   : survey_on_host(s, whole, err));
    for (size_t i = 0; i < s->columns; i++) sizes[i] = (float)(s->sums[i] + 1);
    const float median = median_of(sizes, s->columns);
    for (size_t i = 0; i < s->columns; i++) sizes[i] /= median;
    if (!whole) return LS_OK; /* a sample with a size that small is not trusted anyway */
    const float usual_peak = median_of(s->peaks, s->columns);
    for (size_t i = 0; i < s->columns; i++)
        if (s->peaks[i] > 0) sizes[i] = LS_MAX(sizes[i], LS_MIN(s->peaks[i] / usual_peak, 1) / PEAK_RATIO);
    return LS_OK;
}

ls_status ls_column_sizes(float *sizes, const ls_packing *packing, bool thorough, ls_pool *pool, ls_error *err) {
    survey s = {packing, pool, .columns = packing->parts[0]->columns};
    s.sums = ls_realloc(NULL, ls_pool_threads(pool), s.columns * sizeof *s.sums);
    s.peaks = ls_realloc(NULL, ls_pool_threads(pool), s.columns * sizeof *s.peaks);
    s.staging = ls_realloc(NULL, 2 * ls_pool_threads(pool), ls_row_bytes(s.columns));
    ls_status status = s.sums && s.peaks && s.staging ? measure(&s, sizes, false, err) : ls_out_of_memory(err);
    if (status == LS_OK && thorough && ls_widest_ratio(sizes, s.columns) >= TRUSTED_RATIO)
        status = measure(&s, sizes, true, err);
    ls_free(s.staging);
    ls_free(s.peaks);
    ls_free(s.sums);
    return status;
}

/* ---- Balancing ----
 *
 * With columns of one size, the error is the usual share of the result, whatever the input is. It is least if each has
 * the square root of what it contributes, which can only be guessed. */

void ls_column_factors(float *sizes, const float *gamma, const float *channels, size_t count) {
    const float usual_gamma = gamma ? median_of(gamma, count) : 0;
    for (size_t i = 0; i < count; i++) {
        const float input =
            (gamma && usual_gamma > 0 ? fabsf(gamma[i]) / usual_gamma : 1) * (channels ? LS_MAX(channels[i], 1) : 1);
        const float share = LS_MIN(LS_MAX(sqrtf(input * sizes[i]), LEAST_SHARE), LARGEST_SHARE);
        sizes[i] = LS_MIN(LS_MAX(share / sizes[i], LS_POW2(-20)), LS_POW2(20));
    }
}
