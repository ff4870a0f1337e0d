/* LS_OP_NORMALIZE on the CPU. The unit of work is a tile: one chunk of a group of rows, or a few chunks of a wide row.
 *
 * A thread normally takes a group through all three steps, so that the last finds it in the cache. A few wide rows
 * would leave threads idle that way, so there each step is a job of its own, shared out by tile. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum {
    TILE_CHUNKS = 4, /* a tile goes through several passes, so it has to stay in the first-level cache */
    WIDEST_GROUPED = TILE_CHUNKS * LS_SUM_CHUNK,
    CACHE_LINE = 64,
    CACHE_LINE_FLOATS = CACHE_LINE / sizeof(float),
    QUADS_AHEAD = 4,
    LOCAL_CHUNKS = LS_WIDEST_WITHOUT_SCRATCH / LS_SUM_CHUNK,
    STREAM_FROM_BYTES = 32 << 20,
    PREFETCH_FROM_BYTES = 2 << 20,
    PREFETCH_GROUP_BYTES = 256 << 10 /* two groups have to fit in the second-level cache */
};

enum { SRC, ADDEND, DST, SUM, OPERANDS };

typedef struct {
    const ls_cpu_job *job;
    const ls_normalize_op *op;
    ls_rows operands[OPERANDS];
    size_t width, chunks, group_rows, tiles; /* of a group */
    ls_row_constants constants;
    bool wide;      /* a group is one row, and the rows of a tile are its chunks */
    bool keeps_sum; /* the first step writes it, and the last reads it back in place of two inputs */
    bool by_tile, stream, prefetch;
} row_job;

/* A chunk's summaries lie together, and after the last chunk's come those of the whole rows. */
typedef struct {
    size_t first, count;
    ls_summary *summaries; /* [chunks + 1][count] */
    ls_cpu_tiles *buffers;
} group;

typedef struct {
    const row_job *j;
    const group *g;
    size_t chunk, rows, length;
} tile;

size_t ls_cpu_normalize_bytes(const ls_op *op, size_t rows) {
    const size_t chunks = LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK);
    return chunks > LOCAL_CHUNKS ? rows * (chunks + 1) * sizeof(ls_summary) : 0;
}

static ls_rows vector_of(const float *x, size_t n) { return (ls_rows){.data = (float *)x, .width = n}; }

static ls_summary squares_of(const ls_cpu_kernels *kernels, const float *x, size_t n) {
    const ls_rows values = vector_of(x, n);
    ls_summary summary = {0};
    kernels->summarize(&summary, NULL, &values, 1, LS_RMS_NORM);
    return summary;
}

static void emit_normed(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gamma, size_t n,
                        float epsilon, ls_summary row) {
    const ls_scaling s = ls_row_scaling(LS_RMS_NORM, row, row, false, ls_row_constants_of(n, epsilon));
    kernels->emit(
        &(ls_emission){.y = vector_of(y, n), .values = vector_of(x, n), .gamma = vector_of(gamma, n), .scalings = &s},
        1);
}

void ls_cpu_rms_norm(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gamma, size_t n,
                     float epsilon) {
    ls_summary chunks[LS_MAX_COLUMNS / LS_SUM_CHUNK] = {0};
    for (size_t c = 0; c * LS_SUM_CHUNK < n; c++)
        chunks[c] = squares_of(kernels, x + c * LS_SUM_CHUNK, ls_chunk_length(n, c));
    emit_normed(kernels, y, x, gamma, n, epsilon, kernels->merge(LS_RMS_NORM, chunks, 1, n));
}

void ls_cpu_head_norm(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gamma, size_t n,
                      float epsilon) {
    ls_summary head = squares_of(kernels, x, LS_MIN(n, LS_SPAN));
    if (n > LS_SPAN) head.squares += squares_of(kernels, x + LS_SPAN, n - LS_SPAN).squares;
    emit_normed(kernels, y, x, gamma, n, epsilon, head);
}

/* ---- The C4 order, through row-major copies ---- */

LS_INLINE void move_quads(ls_rows c4, ls_rows row_major, size_t rows, size_t size, bool to_c4) {
    const size_t quad = LS_QUAD * size, pitch = row_major.stride * size;
    for (size_t q = 0; q < LS_CEIL_DIV(c4.width, LS_QUAD); q++) {
        char *packed = (char *)c4.data + q * c4.stride * quad, *spread = (char *)row_major.data + q * quad;
        /* Each quad of columns is far from the last, which the processor cannot foresee. */
        for (size_t i = 0; i < rows * quad; i += CACHE_LINE)
            __builtin_prefetch(packed + QUADS_AHEAD * c4.stride * quad + i);
        for (size_t r = 0; r < rows; r++, packed += quad, spread += pitch)
            memcpy(to_c4 ? packed : spread, to_c4 ? spread : packed, quad);
    }
}

static void transpose(ls_rows c4, ls_rows row_major, size_t rows, bool to_c4) {
    const size_t size = ls_type_bytes(c4.type), padding = -c4.width % LS_QUAD;
    for (size_t r = 0; to_c4 && padding && r < rows; r++)
        memset((char *)ls_row_at(row_major, r) + c4.width * size, 0, padding * size);
    if (size == sizeof(float))
        move_quads(c4, row_major, rows, sizeof(float), to_c4);
    else
        move_quads(c4, row_major, rows, sizeof(uint16_t), to_c4);
}

/* ---- A tile ---- */

/* In a wide row, a short last chunk is a tile of its own. */
LS_INLINE tile tile_at(const row_job *j, const group *g, size_t index) {
    if (!j->wide) return (tile){j, g, index, g->count, ls_chunk_length(j->width, index)};
    const size_t whole = j->width / LS_SUM_CHUNK, chunk = LS_MIN(index * TILE_CHUNKS, whole);
    return (tile){j, g, chunk, chunk < whole ? LS_MIN(TILE_CHUNKS, whole - chunk) : 1,
                  ls_chunk_length(j->width, chunk)};
}

/* An odd number of cache lines keeps the rows in different sets. */
LS_INLINE size_t buffer_stride(size_t n) { return (LS_CEIL_DIV(n, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS; }

LS_INLINE ls_rows buffer_of(const tile *t, float *buffer, ls_type type) {
    return (ls_rows){.data = buffer,
                     .width = t->length,
                     .stride = t->j->wide ? LS_SUM_CHUNK : buffer_stride(t->length),
                     .type = type};
}

/* Of the group that starts at `row`. */
LS_INLINE ls_rows part_of(const tile *t, ls_rows operand, size_t row) {
    ls_rows part = ls_rows_part(operand, row, t->chunk * LS_SUM_CHUNK, t->length);
    if (t->j->wide) part.stride = LS_SUM_CHUNK;
    return part;
}

/* An operand's tile in the row-major order. */
LS_INLINE ls_rows open_tile(const tile *t, size_t operand) {
    const ls_rows part = part_of(t, t->j->operands[operand], t->g->first);
    if (part.order != LS_C4) return part;
    const ls_rows copy = buffer_of(t, t->g->buffers->row_major[operand], part.type);
    if (operand < DST) transpose(part, copy, t->rows, false);
    return copy;
}

LS_INLINE void close_tile(const tile *t, size_t operand, const ls_rows *copy) {
    if (t->j->operands[operand].order == LS_C4)
        transpose(part_of(t, t->j->operands[operand], t->g->first), *copy, t->rows, true);
}

/* The tile's input as f32, scaled or summed. A LayerNorm that will read its input again anyway takes it as it is. */
LS_INLINE ls_rows stage(const tile *t) {
    const ls_rows x = open_tile(t, SRC), addend = open_tile(t, ADDEND);
    const bool reads_again = t->j->op->kind == LS_LAYER_NORM && t->j->chunks > 1 && x.type == t->j->operands[DST].type;
    if ((x.type == LS_F32 || reads_again) && !addend.data && t->j->op->scale == 1) return x;
    const ls_rows values = t->j->keeps_sum ? open_tile(t, SUM) : buffer_of(t, t->g->buffers->values, LS_F32);
    t->j->job->kernels->stage(&values, &x, &addend, t->j->op->scale, t->rows);
    return values;
}

/* Where a softmax keeps a tile's exps until the last step, if anywhere. */
LS_INLINE ls_rows kept_exps(const tile *t) {
    const row_job *j = t->j;
    if (j->op->kind != LS_SOFTMAX) return (ls_rows){0};
    if (j->operands[DST].type == LS_F32 && !j->stream) return open_tile(t, DST);
    if (j->by_tile || j->width > LS_CPU_HELD_EXPS) return (ls_rows){0};
    return buffer_of(
        t, t->g->buffers->exps + t->chunk * (j->wide ? LS_SUM_CHUNK : t->rows * buffer_stride(LS_SUM_CHUNK)), LS_F32);
}

LS_INLINE ls_summary *summaries_of(const tile *t) { return t->g->summaries + t->chunk * t->g->count; }

/* Returns what the last step scales, which lasts until the next tile. */
LS_INLINE ls_rows summarize(const tile *t, ls_summary *out) {
    const ls_row_kind kind = t->j->op->kind;
    const ls_rows values = stage(t), kept = kept_exps(t);
    const ls_rows exps = kept.data ? kept : buffer_of(t, t->g->buffers->exps, LS_F32);
    t->j->job->kernels->summarize(out, &exps, &values, t->rows, kind);
    return kind == LS_SOFTMAX ? exps : values;
}

LS_INLINE void finish(const tile *t, ls_rows values) {
    const row_job *j = t->j;
    const ls_cpu_kernels *kernels = j->job->kernels;
    const ls_summary *totals = j->chunks > 1 ? t->g->summaries + j->chunks * t->g->count : NULL;
    ls_scaling scalings[LS_CPU_TILE_ROWS];
    kernels->scale(scalings, summaries_of(t), t->rows, j->op->kind, totals, !j->wide, &j->constants);

    const size_t next = t->g->first + t->g->count;
    const bool prefetch = j->prefetch && next + t->g->count <= j->job->rows;
    ls_emission e = {open_tile(t, DST),
                     values,
                     part_of(t, j->op->gamma, 0),
                     part_of(t, j->op->bias, 0),
                     scalings,
                     j->stream,
                     {prefetch ? part_of(t, j->operands[SRC], next) : (ls_rows){0},
                      prefetch ? part_of(t, j->operands[ADDEND], next) : (ls_rows){0}}};
    kernels->emit(&e, t->rows);
    close_tile(t, DST, &e.y);

    if (!j->operands[SUM].data || j->keeps_sum) return;
    e.y = open_tile(t, SUM);
    e.scalings = NULL;
    e.gamma.data = e.bias.data = e.next[0].data = e.next[1].data = NULL;
    kernels->emit(&e, t->rows);
    close_tile(t, SUM, &e.y);
}

static void summarize_tile(const row_job *j, const group *g, size_t index) {
    const tile t = tile_at(j, g, index);
    const ls_rows values = summarize(&t, summaries_of(&t));
    if (j->chunks == 1) finish(&t, values);
}

/* What the last step scales, once the tile that the first step had is gone. */
LS_INLINE ls_rows recover(const tile *t) {
    const row_job *j = t->j;
    ls_summary again[LS_CPU_TILE_ROWS];
    if (j->op->kind == LS_SOFTMAX) return kept_exps(t).data ? kept_exps(t) : summarize(t, again);
    if (j->keeps_sum) return open_tile(t, SUM);
    const bool as_it_is =
        j->operands[SRC].type == j->operands[DST].type && !j->operands[ADDEND].data && j->op->scale == 1;
    return as_it_is ? open_tile(t, SRC) : stage(t);
}

static void finish_tile(const row_job *j, const group *g, size_t index) {
    const tile t = tile_at(j, g, index);
    finish(&t, recover(&t));
}

/* ---- Sharing out ---- */

/* Its summaries are `local`, or in the job's scratch if that is NULL. */
static group group_at(const row_job *j, size_t index, size_t worker, ls_summary *local) {
    const size_t first = index * j->group_rows;
    ls_summary *summaries = local ? local : (ls_summary *)j->job->scratch + first * (j->chunks + 1);
    return (group){first, LS_MIN(j->group_rows, j->job->rows - first), summaries,
                   &j->job->executor->workspaces[worker].tiles};
}

static void merge_group(const row_job *j, const group *g) {
    for (size_t r = 0; r < g->count; r++)
        g->summaries[j->chunks * g->count + r] =
            j->job->kernels->merge(j->op->kind, g->summaries + r, g->count, j->width);
}

/* Streamed stores are not ordered by the pool's own atomics. */
static void await_stores(const row_job *j) {
    if (j->stream && j->job->kernels->fence) j->job->kernels->fence();
}

static void do_groups(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    ls_summary local[(LOCAL_CHUNKS + 1) * LS_CPU_TILE_ROWS];
    for (size_t index = begin; index < end; index++) {
        const group g = group_at(j, index, worker, j->chunks > LOCAL_CHUNKS ? NULL : local);
        for (size_t t = 0; t < j->tiles; t++) summarize_tile(j, &g, t);
        if (j->chunks == 1) continue;
        merge_group(j, &g);
        for (size_t t = 0; t < j->tiles; t++) finish_tile(j, &g, t);
    }
    await_stores(j);
}

static void summarize_tiles(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    for (size_t item = begin; item < end; item++) {
        const group g = group_at(j, item / j->tiles, worker, NULL);
        summarize_tile(j, &g, item % j->tiles);
    }
}

static void finish_tiles(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    for (size_t item = begin; item < end; item++) {
        const group g = group_at(j, item / j->tiles, worker, NULL);
        finish_tile(j, &g, item % j->tiles);
    }
    await_stores(j);
}

static size_t rows_together(const ls_cpu_job *job) {
    const size_t width = job->op->src.width, threads = ls_pool_threads(job->executor->pool);
    if (job->op->src.order == LS_C4) return LS_CPU_TILE_ROWS;
    if (width < LS_SUM_CHUNK) return LS_MIN(LS_CPU_TILE_ROWS, WIDEST_GROUPED / width);
    /* Wider rows go together only to share the reading of gamma. Either way, every thread has to get some. */
    const bool shares = width <= WIDEST_GROUPED || job->op->normalize.gamma.data;
    return shares ? LS_MIN(TILE_CHUNKS, LS_CEIL_DIV(job->rows, threads)) : 1;
}

void ls_cpu_normalize(ls_cpu_job *job) {
    const ls_op *op = job->op;
    ls_pool *pool = job->executor->pool;
    const size_t width = op->src.width, bytes = job->rows * width * ls_type_bytes(op->dst.type);
    const size_t chunks = LS_CEIL_DIV(width, LS_SUM_CHUNK), group_rows = rows_together(job);
    const bool c4 = op->src.order == LS_C4, wide = group_rows == 1;
    const size_t read = ls_type_bytes(op->src.type) * (op->normalize.addend.data ? 2 : 1);
    row_job j = {.job = job,
                 .op = &op->normalize,
                 .operands = {op->src, op->normalize.addend, op->dst, op->normalize.sum},
                 .width = width,
                 .chunks = chunks,
                 .group_rows = group_rows,
                 .tiles = wide ? LS_CEIL_DIV(width / LS_SUM_CHUNK, TILE_CHUNKS) + (width % LS_SUM_CHUNK != 0) : chunks,
                 .constants = ls_row_constants_of(width, op->normalize.epsilon),
                 .wide = wide,
                 .stream = !c4 && bytes >= STREAM_FROM_BYTES && op->dst.data != op->src.data,
                 .prefetch = !c4 && bytes >= PREFETCH_FROM_BYTES && group_rows * width * read <= PREFETCH_GROUP_BYTES};
    j.keeps_sum = op->normalize.sum.data && op->normalize.sum.type == LS_F32 && !c4 && !j.stream;
    const size_t groups = LS_CEIL_DIV(job->rows, j.group_rows);
    j.by_tile = j.chunks > LOCAL_CHUNKS && groups < ls_pool_threads(pool);
    if (!j.by_tile) {
        ls_pool_run(pool, do_groups, &j, groups, LS_CEIL_DIV(LS_CPU_GRAIN, j.group_rows * width));
        return;
    }
    ls_pool_run(pool, summarize_tiles, &j, groups * j.tiles, LS_CPU_GRAIN / WIDEST_GROUPED);
    for (size_t index = 0; index < groups; index++) {
        const group g = group_at(&j, index, 0, NULL);
        merge_group(&j, &g);
    }
    ls_pool_run(pool, finish_tiles, &j, groups * j.tiles, LS_CPU_GRAIN / WIDEST_GROUPED);
}
