/* LS_OP_NORMALIZE on the CPU. The unit of work is a tile: one chunk of a group of rows.
 *
 * A thread normally takes a group through all three steps, so that the last finds it in the cache. A few wide rows
 * would leave threads idle that way, so there each step is a job of its own, shared out by tile. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum {
    TILE_ELEMENTS = 2048, /* of short rows, which with their results have to stay in the first-level cache */
    CACHE_LINE_FLOATS = 16,
    LOCAL_CHUNKS = LS_WIDEST_WITHOUT_SCRATCH / LS_SUM_CHUNK,
    STREAM_FROM_BYTES = 32 << 20,
    PREFETCH_FROM_BYTES = 2 << 20
};

enum { SRC, ADDEND, DST, SUM, OPERANDS };

typedef struct {
    const ls_cpu_job *job;
    const ls_normalize_op *op;
    ls_rows operands[OPERANDS];
    size_t width, chunks, group_rows;
    ls_row_constants constants;
    bool by_tile, stream, prefetch;
} row_job;

/* A chunk's summaries lie together, and after the last chunk's come those of the whole rows. */
typedef struct {
    size_t first, count;
    ls_summary *summaries; /* [chunks + 1][count] */
    ls_cpu_tiles *buffers;
} group;

size_t ls_cpu_normalize_bytes(const ls_op *op, size_t rows) {
    const size_t chunks = LS_CEIL_DIV(op->src.width, LS_SUM_CHUNK);
    return chunks > LOCAL_CHUNKS ? rows * (chunks + 1) * sizeof(ls_summary) : 0;
}

static size_t chunk_length(size_t width, size_t c) { return LS_MIN(LS_SUM_CHUNK, width - c * LS_SUM_CHUNK); }

/* ---- Merging a row's chunks, which lie `stride` apart ---- */

static ls_summary merge(ls_row_kind kind, const ls_summary *chunks, size_t stride, size_t width) {
    const size_t count = LS_CEIL_DIV(width, LS_SUM_CHUNK);
    if (count == 1) return *chunks;
    ls_pair_sum sum, squares;
    sum.count = squares.count = 0;
    float origin = kind == LS_RMS_NORM ? 0 : chunks->origin;
    if (ls_is_softmax(kind)) {
        for (size_t c = 1; c < count; c++) origin = LS_MAX(origin, chunks[c * stride].origin);
    } else if (kind == LS_LAYER_NORM) {
        for (size_t c = 0; c < count; c++)
            ls_pair_sum_add(&sum, ls_mean_term(chunks[c * stride], (float)chunk_length(width, c), origin));
        origin = fmaf(ls_pair_sum_total(&sum), 1.0F / (float)width, origin);
        sum.count = 0;
    }
    for (size_t c = 0; c < count; c++) {
        ls_summary chunk = chunks[c * stride];
        if (ls_is_softmax(kind)) chunk.sum *= ls_softmax_share(chunk, origin);
        if (kind == LS_LAYER_NORM) chunk = ls_recentre(chunk, (float)chunk_length(width, c), origin);
        ls_pair_sum_add(&sum, chunk.sum);
        ls_pair_sum_add(&squares, chunk.squares);
    }
    return (ls_summary){.origin = origin, .sum = ls_pair_sum_total(&sum), .squares = ls_pair_sum_total(&squares)};
}

static ls_rows vector_of(const float *x, size_t n) { return (ls_rows){.data = (float *)x, .width = n}; }

void ls_cpu_rms_norm(const ls_cpu_kernels *kernels, float *y, const float *x, const float *gain, size_t n,
                     float epsilon) {
    ls_summary chunks[LS_MAX_COLUMNS / LS_SUM_CHUNK] = {0};
    for (size_t c = 0; c * LS_SUM_CHUNK < n; c++) {
        const ls_rows values = vector_of(x + c * LS_SUM_CHUNK, chunk_length(n, c));
        kernels->summarize(chunks + c, NULL, &values, 1, LS_RMS_NORM);
    }
    const ls_scaling s =
        ls_row_scaling(LS_RMS_NORM, merge(LS_RMS_NORM, chunks, 1, n), NULL, ls_row_constants_of(n, epsilon));
    kernels->emit(
        &(ls_emission){.y = vector_of(y, n), .values = vector_of(x, n), .gain = vector_of(gain, n), .scalings = &s}, 1);
}

/* ---- The C4 order, through row-major copies ---- */

LS_INLINE void move_quads(ls_rows c4, ls_rows row_major, size_t rows, size_t size, bool to_c4) {
    const size_t quad = LS_QUAD * size, pitch = row_major.stride * size;
    for (size_t q = 0; q < LS_CEIL_DIV(c4.width, LS_QUAD); q++) {
        char *packed = (char *)c4.data + q * c4.stride * quad, *spread = (char *)row_major.data + q * quad;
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

/* The odd number of cache lines keeps the rows in different sets. */
static ls_rows buffer_of(float *buffer, size_t n, ls_type type) {
    const size_t stride = (LS_CEIL_DIV(n, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS;
    return (ls_rows){.data = buffer, .width = n, .stride = stride, .type = type};
}

static ls_rows part_of(const row_job *j, const group *g, size_t operand, size_t c) {
    return ls_rows_part(j->operands[operand], g->first, c * LS_SUM_CHUNK, chunk_length(j->width, c));
}

/* An operand's tile in the row-major order. */
static ls_rows open_tile(const row_job *j, const group *g, size_t operand, size_t c) {
    const ls_rows part = part_of(j, g, operand, c);
    if (part.order != LS_C4) return part;
    const ls_rows copy = buffer_of(g->buffers->row_major[operand], part.width, part.type);
    if (operand < DST) transpose(part, copy, g->count, false);
    return copy;
}

static void close_tile(const row_job *j, const group *g, size_t operand, size_t c, ls_rows tile) {
    if (j->operands[operand].order == LS_C4) transpose(part_of(j, g, operand, c), tile, g->count, true);
}

/* The tile's input as f32, scaled or summed. */
static ls_rows stage(const row_job *j, const group *g, size_t c) {
    const ls_rows x = open_tile(j, g, SRC, c), addend = open_tile(j, g, ADDEND, c);
    if (x.type == LS_F32 && !addend.data && j->op->scale == 1) return x;
    const ls_rows values = buffer_of(g->buffers->values, x.width, LS_F32);
    j->job->kernels->stage(&values, &x, &addend, j->op->scale, g->count);
    return values;
}

/* Where a softmax keeps a tile's exps until the last step, if anywhere. */
static ls_rows kept_exps(const row_job *j, const group *g, size_t c) {
    const size_t n = chunk_length(j->width, c);
    if (j->op->kind != LS_SOFTMAX) return (ls_rows){0};
    if (j->operands[DST].type == LS_F32 && j->chunks > 1 && !j->stream) return part_of(j, g, DST, c);
    const bool fits = !j->by_tile && j->width <= LS_CPU_HELD_EXPS;
    return fits ? buffer_of(g->buffers->exps + c * LS_SUM_CHUNK, n, LS_F32) : (ls_rows){0};
}

/* Returns what the last step scales, which lasts until the next tile. */
static ls_rows summarize(const row_job *j, const group *g, size_t c, ls_summary *out) {
    const ls_rows values = stage(j, g, c), kept = kept_exps(j, g, c);
    const ls_rows exps = kept.data ? kept : buffer_of(g->buffers->exps, values.width, LS_F32);
    j->job->kernels->summarize(out, &exps, &values, g->count, j->op->kind);
    return j->op->kind == LS_SOFTMAX ? exps : values;
}

static ls_rows recover(const row_job *j, const group *g, size_t c) {
    const ls_rows kept = kept_exps(j, g, c);
    ls_summary again;
    return kept.data ? kept : j->op->kind == LS_SOFTMAX ? summarize(j, g, c, &again) : stage(j, g, c);
}

static void finish(const row_job *j, const group *g, size_t c, ls_rows values) {
    const ls_cpu_kernels *kernels = j->job->kernels;
    const ls_summary *own = g->summaries + c * g->count, *totals = g->summaries + j->chunks * g->count;
    ls_scaling scalings[LS_CPU_TILE_ROWS];
    for (size_t r = 0; r < g->count; r++)
        scalings[r] = ls_row_scaling(j->op->kind, j->chunks > 1 ? totals[r] : own[r], j->chunks > 1 ? own + r : NULL,
                                     j->constants);

    ls_emission e = {.y = open_tile(j, g, DST, c),
                     .values = values,
                     .gain = ls_rows_part(j->op->gain, 0, c * LS_SUM_CHUNK, values.width),
                     .bias = ls_rows_part(j->op->bias, 0, c * LS_SUM_CHUNK, values.width),
                     .scalings = scalings,
                     .stream = j->stream};
    const group next = {.first = g->first + g->count};
    for (size_t operand = SRC; operand < DST && j->prefetch && next.first + g->count <= j->job->rows; operand++)
        e.next[operand] = part_of(j, &next, operand, c);
    kernels->emit(&e, g->count);
    close_tile(j, g, DST, c, e.y);

    if (!j->operands[SUM].data) return;
    e = (ls_emission){.y = open_tile(j, g, SUM, c), .values = values, .stream = j->stream};
    kernels->emit(&e, g->count);
    close_tile(j, g, SUM, c, e.y);
}

/* ---- Sharing out ---- */

static group group_at(const row_job *j, size_t index, size_t worker, ls_summary *local) {
    const size_t first = index * j->group_rows;
    ls_summary *summaries = j->chunks > LOCAL_CHUNKS ? (ls_summary *)j->job->scratch + first * (j->chunks + 1) : local;
    return (group){first, LS_MIN(j->group_rows, j->job->rows - first), summaries,
                   &j->job->executor->workspaces[worker].tiles};
}

static void merge_group(const row_job *j, const group *g) {
    for (size_t r = 0; r < g->count; r++)
        g->summaries[j->chunks * g->count + r] = merge(j->op->kind, g->summaries + r, g->count, j->width);
}

/* Streamed stores are not ordered by the pool's own atomics. */
static void await_stores(const row_job *j) {
    if (j->stream && j->job->kernels->fence) j->job->kernels->fence();
}

static void do_groups(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    ls_summary local[(LOCAL_CHUNKS + 1) * LS_CPU_TILE_ROWS];
    for (size_t index = begin; index < end; index++) {
        const group g = group_at(j, index, worker, local);
        if (j->chunks == 1) {
            finish(j, &g, 0, summarize(j, &g, 0, g.summaries));
            continue;
        }
        for (size_t c = 0; c < j->chunks; c++) summarize(j, &g, c, g.summaries + c * g.count);
        merge_group(j, &g);
        for (size_t c = 0; c < j->chunks; c++) finish(j, &g, c, recover(j, &g, c));
    }
    await_stores(j);
}

static void summarize_tiles(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    for (size_t item = begin; item < end; item++) {
        const group g = group_at(j, item / j->chunks, worker, NULL);
        summarize(j, &g, item % j->chunks, g.summaries + item % j->chunks * g.count);
    }
}

static void finish_tiles(void *argument, size_t begin, size_t end, size_t worker) {
    const row_job *j = argument;
    for (size_t item = begin; item < end; item++) {
        const group g = group_at(j, item / j->chunks, worker, NULL);
        finish(j, &g, item % j->chunks, recover(j, &g, item % j->chunks));
    }
    await_stores(j);
}

void ls_cpu_normalize(ls_cpu_job *job) {
    const ls_op *op = job->op;
    ls_pool *pool = job->executor->pool;
    const size_t width = op->src.width, bytes = job->rows * width * ls_type_bytes(op->dst.type);
    const bool c4 = op->src.order == LS_C4;
    row_job j = {.job = job,
                 .op = &op->normalize,
                 .operands = {op->src, op->normalize.addend, op->dst, op->normalize.sum},
                 .width = width,
                 .chunks = LS_CEIL_DIV(width, LS_SUM_CHUNK),
                 .group_rows = c4 ? LS_CPU_TILE_ROWS : LS_MAX(1, LS_MIN(LS_CPU_TILE_ROWS, TILE_ELEMENTS / width)),
                 .constants = ls_row_constants_of(width, op->normalize.epsilon),
                 .stream = !c4 && bytes >= STREAM_FROM_BYTES && op->dst.data != op->src.data,
                 .prefetch = !c4 && bytes >= PREFETCH_FROM_BYTES};
    const size_t groups = LS_CEIL_DIV(job->rows, j.group_rows);
    j.by_tile = j.chunks > LOCAL_CHUNKS && groups < ls_pool_threads(pool);
    if (!j.by_tile) {
        ls_pool_run(pool, do_groups, &j, groups, LS_CEIL_DIV(LS_CPU_GRAIN, j.group_rows * width));
        return;
    }
    ls_pool_run(pool, summarize_tiles, &j, groups * j.chunks, LS_CPU_GRAIN / LS_SUM_CHUNK);
    for (size_t index = 0; index < groups; index++) {
        const group g = group_at(&j, index, 0, NULL);
        merge_group(&j, &g);
    }
    ls_pool_run(pool, finish_tiles, &j, groups * j.chunks, LS_CPU_GRAIN / LS_SUM_CHUNK);
}
