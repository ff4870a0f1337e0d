/* The three kernels under softmax and the norms: load, summarize and store. A tile is some rows of up to 1,024 floats,
 * which stay in the cache between them. The contract's 256 lanes of a sum are 16 vectors. Each kernel takes its rows
 * phase by phase, so that the long chain of dependent steps in one short row overlaps those of its neighbours. */
#include "backend/cpu/simd/simd.h"

enum { CACHE_LINE = 64, LONG_ROW = 512, AHEAD = 2 * LS_SUM_CHUNK };

/* A tile's rows are too short for the processor's own prefetcher, so the passes that have time to spare send for the
 * elements that a later tile will have. */
LS_INLINE void prefetch_ahead(const void *row, ls_type type, size_t i) {
    __builtin_prefetch((const char *)row + (i + AHEAD) * ls_type_bytes(type), 0, 1);
}

/* ---- The contract's sums ---- */

/* Constant at each call. */
typedef struct {
    bool centred, sum, squares;
    ls_type type; /* of the row */
} wanted;

typedef struct {
    ls_vf sum, squares;
} vector_sums;

LS_INLINE vector_sums take(vector_sums s, const void *x, size_t i, size_t left, ls_vf origin, wanted w) {
    ls_vf value = ls_vf_load_as(x, w.type, i, left);
    if (w.squares && i * ls_type_bytes(w.type) % CACHE_LINE == 0) prefetch_ahead(x, w.type, i);
    if (w.centred) value = ls_vf_sub(value, origin);
    if (w.centred && left < LS_LANES) value = ls_vf_select(ls_mask_first(left), value, ls_vf_splat(0));
    return (vector_sums){ls_vf_add(s.sum, value), ls_vf_fma(value, value, s.squares)};
}

/* Lanes `first` to `first` + 15. Adding to -0 changes nothing, so the compiler drops the first addition. */
LS_INLINE vector_sums lane_sums(const void *x, size_t first, size_t n, ls_vf origin, wanted w) {
    vector_sums s = {ls_vf_splat(-0.0F), ls_vf_splat(0)};
    size_t i = first;
    for (; i + LS_LANES <= n && i < LS_SUM_CHUNK; i += LS_SUM_LANES) s = take(s, x, i, LS_LANES, origin, w);
    return i < n ? take(s, x, i, n - i, origin, w) : s;
}

LS_INLINE vector_sums join(vector_sums a, vector_sums b) {
    return (vector_sums){ls_vf_add_neighbours(a.sum, b.sum), ls_vf_add_neighbours(a.squares, b.squares)};
}

/* Two levels of the tree take fewer shuffles together than apart. */
LS_INLINE vector_sums add_pairs(vector_sums a, vector_sums b) {
    return (vector_sums){ls_vf_add_pairs(a.sum, b.sum), ls_vf_add_pairs(a.squares, b.squares)};
}

LS_INLINE vector_sums add_quads(vector_sums a, vector_sums b) {
    return (vector_sums){ls_vf_add_quads(a.sum, b.sum), ls_vf_add_quads(a.squares, b.squares)};
}

/* The tree over 64 lanes, down to one vector. */
LS_INLINE vector_sums quarter_sums(const void *x, size_t first, size_t n, ls_vf origin, wanted w) {
#define VECTOR(v) lane_sums(x, first + (size_t)(v)*LS_LANES, n, origin, w)
    const vector_sums low = add_pairs(VECTOR(0), VECTOR(1));
    return add_quads(low, add_pairs(VECTOR(2), VECTOR(3)));
}

/* Lanes past a short row's end hold zeros, so the branches of the tree that they make up are left out. */
LS_INLINE vector_sums tree_sums(const void *x, size_t n, ls_vf origin, wanted w) {
    enum { QUARTER = LS_SUM_LANES / 4 };
    if (n <= LS_LANES) return lane_sums(x, 0, n, origin, w);
    if (n <= 2 * LS_LANES) return join(lane_sums(x, 0, n, origin, w), lane_sums(x, LS_LANES, n, origin, w));
    const vector_sums first = quarter_sums(x, 0, n, origin, w);
    if (n <= QUARTER) return first;
    const vector_sums second = quarter_sums(x, QUARTER, n, origin, w);
    if (n <= 2 * QUARTER) return join(first, second);
    const vector_sums low = add_pairs(first, second), third = quarter_sums(x, 2 * QUARTER, n, origin, w);
    return add_quads(low, add_pairs(third, quarter_sums(x, 3 * QUARTER, n, origin, w)));
}

LS_INLINE void chunk_sums(ls_summary *s, const void *x, size_t n, wanted w) {
    assert(n <= LS_SUM_CHUNK);
    const ls_vf origin = ls_vf_splat(w.centred ? s->origin : 0);
    const vector_sums v = n == LS_SUM_CHUNK ? tree_sums(x, LS_SUM_CHUNK, origin, w) : tree_sums(x, n, origin, w);
    s->sum = w.sum ? ls_vf_sum_by_pairs(v.sum) + 0.0F : 0;
    s->squares = w.squares ? ls_vf_sum_by_pairs(v.squares) : 0;
}

float LS_ISA(ls_sum)(const float *x, size_t n) {
    ls_summary s;
    chunk_sums(&s, x, n, (wanted){.sum = true});
    return s.sum;
}

float LS_ISA(ls_sum_of_squares)(const float *x, size_t n) {
    ls_summary s;
    chunk_sums(&s, x, n, (wanted){.squares = true});
    return s.squares;
}

/* ---- Summaries ---- */

LS_INLINE const char *row_of(const ls_rows *rows, ls_type type, size_t r) {
    return (const char *)rows->data + r * rows->stride * ls_type_bytes(type);
}

LS_INLINE const float *f32_row(const ls_rows *rows, size_t r) { return (const float *)rows->data + r * rows->stride; }

static void softmax_summaries(ls_summary *out, const ls_rows *exps, const ls_rows *values, size_t rows) {
    const size_t n = values->width;
    for (size_t r = 0; r < rows; r++) out[r] = (ls_summary){.origin = ls_largest(f32_row(values, r), n)};
    for (size_t r = 0; r < rows; r++) {
        const float *x = f32_row(values, r);
        float *e = (float *)f32_row(exps, r);
        const ls_vf origin = ls_vf_splat(ls_softmax_origin(out[r].origin));
        LS_EACH_VECTOR(n, {
            prefetch_ahead(x, LS_F32, i);
            ls_vf_store(e + i, left, ls_vf_exp(ls_vf_sub(ls_vf_load(x + i, left), origin)));
        });
    }
    for (size_t r = 0; r < rows; r++) out[r].sum = LS_ISA(ls_sum)(f32_row(exps, r), n);
}

static void centred_sums(ls_summary *out, const ls_rows *values, size_t first, size_t end) {
    const ls_rows x = *values;
    LS_WITH_FLOAT_TYPE(x.type, for (size_t r = first; r < end; r++)
                                   chunk_sums(&out[r], row_of(&x, type, r), x.width, (wanted){true, true, true, type}));
}

LS_INLINE void sample_origins(ls_summary *out, ls_rows values, size_t rows, size_t sample, ls_type type) {
    for (size_t r = 0; r < rows; r++) {
        const void *x = row_of(&values, type, r);
        const float first = ls_get_float(x, type, 0);
        const vector_sums v = tree_sums(x, sample, ls_vf_splat(first), (wanted){true, true, false, type});
        out[r].origin =
            ls_chunk_mean((ls_summary){first, .sum = ls_vf_sum_by_pairs(v.sum) + 0.0F}, 1.0F / (float)sample);
    }
}

static void layer_norm_summaries(ls_summary *out, const ls_rows *values, size_t rows) {
    const size_t n = values->width;
    const float inverse = 1.0F / (float)n;
    if (n < LS_ORIGIN_SAMPLE)
        LS_WITH_FLOAT_TYPE(values->type, sample_origins(out, *values, rows, n, type));
    else
        LS_WITH_FLOAT_TYPE(values->type, sample_origins(out, *values, rows, LS_ORIGIN_SAMPLE, type));
    centred_sums(out, values, 0, rows);
    unsigned off_centre = 0; /* a loop with no branch is vectorized */
    for (size_t r = 0; r < rows; r++) off_centre |= ls_is_off_centre(out[r], inverse);
    for (size_t r = 0; off_centre && r < rows; r++) {
        if (!ls_is_off_centre(out[r], inverse)) continue;
        out[r].origin = ls_chunk_mean(out[r], inverse);
        centred_sums(out, values, r, r + 1);
    }
}

void LS_ISA(ls_summarize)(ls_summary *out, const ls_rows *exps, const ls_rows *values, size_t rows, ls_row_kind kind) {
    assert((values->type == LS_F32 || kind == LS_LAYER_NORM) && values->width <= LS_SUM_CHUNK);
    if (ls_is_softmax(kind))
        softmax_summaries(out, exps, values, rows);
    else if (kind == LS_LAYER_NORM)
        layer_norm_summaries(out, values, rows);
    else
        for (size_t r = 0; r < rows; r++)
            out[r] = (ls_summary){.squares = LS_ISA(ls_sum_of_squares)(f32_row(values, r), values->width)};
}

/* ---- Loading and storing, compiled without branches for the usual case, in which operands have one type ---- */

LS_INLINE void stage(ls_rows values, ls_rows x, ls_rows addend, float scale, size_t rows, ls_type type,
                     ls_type addend_type) {
    for (size_t r = 0; r < rows; r++) {
        float *y = (float *)f32_row(&values, r);
        const void *a = ls_row_at(x, r);
        const void *b = addend.data ? ls_row_at(addend, r) : NULL;
        if (b) {
            LS_EACH_VECTOR(x.width, {
                prefetch_ahead(a, type, i);
                prefetch_ahead(b, addend_type, i);
                ls_vf_store(y + i, left,
                            ls_vf_add(ls_vf_load_as(a, type, i, left), ls_vf_load_as(b, addend_type, i, left)));
            });
        } else {
            LS_EACH_VECTOR(x.width, {
                prefetch_ahead(a, type, i);
                ls_vf_store(y + i, left, ls_vf_mul(ls_vf_load_as(a, type, i, left), ls_vf_splat(scale)));
            });
        }
    }
}

void LS_ISA(ls_stage)(const ls_rows *values, const ls_rows *x, const ls_rows *addend, float scale, size_t rows) {
    if (addend->data && addend->type != x->type)
        stage(*values, *x, *addend, scale, rows, x->type, addend->type);
    else
        LS_WITH_FLOAT_TYPE(x->type, stage(*values, *x, *addend, scale, rows, type, type));
}

typedef struct {
    ls_type y, gamma, bias;
    bool scaled, has_gamma, has_bias;
} emission_form;

typedef struct {
    void *y;
    const void *values, *gamma, *bias;
    bool widened; /* the values are f32 and not of the result's type */
    ls_vf origin, scale, shift;
} emitted_row;

LS_INLINE void emit_vector(const emitted_row *row, size_t i, size_t left, emission_form form, bool stream) {
    ls_vf y = ls_vf_load_as(row->values, row->widened ? LS_F32 : form.y, i, left);
    if (form.scaled) y = ls_vf_fma(ls_vf_sub(y, row->origin), row->scale, row->shift);
    if (form.has_gamma) y = ls_vf_mul(y, ls_vf_load_as(row->gamma, form.gamma, i, left));
    if (form.has_bias) y = ls_vf_add(y, ls_vf_load_as(row->bias, form.bias, i, left));
    ls_vf_store_as(row->y, form.y, i, left, y, stream);
}

LS_INLINE void emit_range(const emitted_row *row, size_t first, size_t end, emission_form form) {
    LS_EACH_VECTOR(end - first, emit_vector(row, first + i, left, form, false));
}

/* Out of the cache: the next inputs are fetched meanwhile, and the whole cache lines of the result may be streamed.
 * Returns where those end. */
LS_INLINE size_t emit_uncached(const ls_emission *e, const emitted_row *row, size_t r, size_t head,
                               emission_form form) {
    const size_t n = e->y.width, line = CACHE_LINE / ls_type_bytes(form.y);
    const size_t end = head + (n - head) / line * line,
                 next_size = ls_type_bytes(e->next[0].data ? e->next[0].type : e->values.type);
    const char *next = e->next[0].data ? ls_row_at(e->next[0], r) : (const char *)row->values + AHEAD * next_size;
    const char *other = e->next[1].data ? ls_row_at(e->next[1], r) : NULL;
    const bool stream = e->stream;
    if (end < n)
        __builtin_prefetch((char *)row->y + end * ls_type_bytes(form.y), 1); /* the last line is not streamed */
    for (size_t i = head; i < end; i += LS_LANES) {
        __builtin_prefetch(next + i * next_size, 0, 1);
        if (other) __builtin_prefetch(other + i * next_size, 0, 1);
        emit_vector(row, i, LS_LANES, form, stream);
    }
    return end;
}

LS_INLINE void emit(const ls_emission *e, size_t rows, emission_form form) {
    for (size_t r = 0, n = e->y.width; r < rows; r++) {
        const ls_scaling s = form.scaled ? e->scalings[r] : (ls_scaling){0};
        const emitted_row row = {(char *)row_of(&e->y, form.y, r),
                                 row_of(&e->values, e->values.type, r),
                                 form.has_gamma ? row_of(&e->gamma, form.gamma, r) : NULL,
                                 form.has_bias ? row_of(&e->bias, form.bias, r) : NULL,
                                 e->values.type == LS_F32,
                                 ls_vf_splat(s.origin),
                                 ls_vf_splat(s.scale),
                                 ls_vf_splat(s.shift)};
        /* A long row is worth starting at a cache line of the result. */
        const size_t head =
            n < LONG_ROW && !e->stream ? 0 : LS_MIN(n, -(uintptr_t)row.y % CACHE_LINE / ls_type_bytes(form.y));
        emit_range(&row, 0, head, form);
        const size_t done = e->stream || e->next[0].data ? emit_uncached(e, &row, r, head, form) : head;
        emit_range(&row, done, n, form);
    }
}

void LS_ISA(ls_emit)(const ls_emission *e, size_t rows) {
    const bool scaled = e->scalings, has_gamma = e->gamma.data, has_bias = e->bias.data;
    const bool alike = (!has_gamma || e->gamma.type == e->y.type) && (!has_bias || e->bias.type == e->y.type);
    if (alike && has_gamma && has_bias)
        LS_WITH_FLOAT_TYPE(e->y.type, emit(e, rows, (emission_form){type, type, type, true, true, true}));
    else if (alike && has_gamma)
        LS_WITH_FLOAT_TYPE(e->y.type, emit(e, rows, (emission_form){type, type, type, true, true, false}));
    else if (!has_gamma && !has_bias)
        LS_WITH_FLOAT_TYPE(e->y.type, emit(e, rows, (emission_form){type, type, type, scaled, false, false}));
    else
        emit(e, rows, (emission_form){e->y.type, e->gamma.type, e->bias.type, true, has_gamma, has_bias});
}
