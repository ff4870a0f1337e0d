#include "quant/slice.h"

#include "base/memory.h"
#include "quant/module.h"

#include <stdatomic.h>

enum { THREAD_BYTES = 512 << 10, LARGEST_SLICE = 32 << 20, SMALLEST_READ = 64 << 10 };

/* A tensor's bytes as lines of `pitch` each: its rows, or its columns if it is transposed. */
typedef struct {
    const ls_tensor *tensor;
    ls_disk_place start;
    size_t pitch, bytes;
} lines;

/* ---- Holes ----
 *
 * A download manager gives a file its full size first, so what has not arrived reads as zeros. Sound models have zeros
 * too: unused or pruned rows, padded columns, sparse matrices. But those fill whole rows, or recur from row to row,
 * whereas a hole starts and ends anywhere. So a hole is a long run of zeros with an edge inside a row, where the row's
 * worth of bytes beyond that edge has no run nearly as long as the part of the hole in that row.
 * Downloaders cut files at multiples of a mebibyte, which in a few files fall between rows, so such a start counts too.
 */

enum { SMALLEST_HOLE = 4096, PROBE_BYTES = 16, SMALLEST_NEIGHBOURHOOD = 1024, MARGIN = 4, SEGMENT = 1 << 20 };

static ls_status longest_zeros(const lines *l, size_t offset, size_t bytes, size_t *longest, ls_error *err) {
    uint8_t chunk[SMALLEST_HOLE];
    *longest = 0;
    for (size_t done = 0, run = 0; done < bytes; done += sizeof chunk) {
        const size_t count = LS_MIN(bytes - done, sizeof chunk);
        LS_TRY(ls_disk_read(chunk, (ls_disk_place){l->start.file, offset + done}, count, err));
        for (size_t i = 0; i < count; i++) {
            run = chunk[i] ? 0 : run + 1;
            *longest = LS_MAX(*longest, run);
        }
    }
    return LS_OK;
}

static ls_status refuse_hole(const lines *l, const char *side, size_t at, ls_error *err) {
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s is incomplete: tensor %s has only zeros %s byte %zu of the file; finish the download, or "
                   "download it again",
                   l->start.file->path, l->tensor->name, side, at);
}

/* For a line of zeros, `offset` bytes into the tensor. */
static ls_status check_segment(const lines *l, size_t offset, ls_error *err) {
    const size_t at = l->start.offset + offset;
    size_t longest;
    if (at % SEGMENT || l->start.file->size - at < SEGMENT) return LS_OK;
    LS_TRY(longest_zeros(l, at - PROBE_BYTES, PROBE_BYTES, &longest, err));
    if (longest == PROBE_BYTES) return LS_OK;
    LS_TRY(longest_zeros(l, at, SEGMENT, &longest, err));
    return longest < SEGMENT ? LS_OK : refuse_hole(l, "after", at, err);
}

/* `zeros` bytes of a line start or end at `edge`, which counts from the start of the tensor. */
static ls_status check_edge(const lines *l, size_t edge, size_t zeros, bool starts, ls_error *err) {
    const size_t at = l->start.offset + edge, near = LS_MAX(l->pitch, SMALLEST_NEIGHBOURHOOD);
    const size_t hole = LS_MIN(starts ? l->start.file->size - at : at, SMALLEST_HOLE);
    if (near > (starts ? edge : l->bytes - edge)) return LS_OK;
    size_t longest;
    LS_TRY(longest_zeros(l, starts ? at : at - hole, hole, &longest, err));
    if (longest < hole) return LS_OK;
    LS_TRY(longest_zeros(l, starts ? at - near : at, near, &longest, err));
    return zeros < PROBE_BYTES + MARGIN * longest ? LS_OK : refuse_hole(l, starts ? "after" : "before", at, err);
}

/* Looks at both ends of a line and at a few places between, so that a sound one costs next to nothing. */
static ls_status check_line(const lines *l, const uint8_t *line, size_t offset, ls_error *err) {
    static const uint8_t zeros[PROBE_BYTES];
    for (size_t probe = 0, end = 0; end + PROBE_BYTES <= l->pitch; probe = end + SMALLEST_HOLE / 2) {
        size_t begin = LS_MIN(probe, l->pitch - PROBE_BYTES);
        end = begin + PROBE_BYTES;
        if (memcmp(line + begin, zeros, PROBE_BYTES) != 0) continue;
        while (begin > 0 && !line[begin - 1]) begin--;
        while (end < l->pitch && !line[end]) end++;
        if (end - begin == l->pitch) return check_segment(l, offset, err);
        const bool is_long = end - begin >= SMALLEST_HOLE;
        if (begin > 0 && (is_long || end == l->pitch)) LS_TRY(check_edge(l, offset + begin, end - begin, true, err));
        if (end < l->pitch && (is_long || begin == 0)) LS_TRY(check_edge(l, offset + end, end - begin, false, err));
    }
    return LS_OK;
}

/* ---- Reading ---- */

typedef struct {
    lines lines;
    size_t begin, end; /* in bytes of the tensor */
    uint8_t *out;
    _Atomic(ls_status) status; /* the first failure, whose thread writes `err` */
    ls_error *err;
} read_job;

static void read_lines(void *argument, size_t first, size_t end, size_t worker) {
    (void)worker;
    read_job *job = argument;
    const lines *l = &job->lines;
    const size_t from = first * l->pitch, to = LS_MIN(end * l->pitch, job->end - job->begin);
    ls_error err;
    ls_status status = ls_disk_read(job->out + from, ls_disk_advance(l->start, job->begin + from), to - from, &err);
    const bool may_have_holes = !ls_disk_is_memory(l->start.file);
    for (size_t at = from; may_have_holes && at + l->pitch <= to && status == LS_OK; at += l->pitch)
        status = check_line(l, job->out + at, job->begin + at, &err);
    if (status != LS_OK && atomic_compare_exchange_strong(&job->status, &(ls_status){LS_OK}, status) && job->err)
        *job->err = err;
}

static ls_status read_range(uint8_t *out, lines l, size_t begin, size_t end, ls_pool *pool, ls_error *err) {
    read_job job = {l, begin, end, out, LS_OK, err};
    const size_t count = LS_CEIL_DIV(end - begin, l.pitch);
    if (pool)
        ls_pool_run(pool, read_lines, &job, count, LS_CEIL_DIV(SMALLEST_READ, l.pitch));
    else
        read_lines(&job, 0, count, 0);
    return job.status;
}

/* Of so many rows, with those of any twin between them. */
static size_t stored_bytes(const ls_tensor *t, size_t rows) {
    return LS_CEIL_DIV(rows * t->columns, t->format->block_weights) * t->format->block_bytes * (t->twin ? 2 : 1);
}

static size_t matrix_rows(const ls_tensor *t) { return t->rows / LS_MAX(t->stack, 1); }

/* So many rows lie together in the file, though maybe in another order, and can only be read together. */
static size_t row_group(const ls_tensor *t) {
    if (t->transposed || t->modules) return matrix_rows(t);
    if (t->grouped_rows.size || t->format == &ls_format_ternary_rows) return t->rows;
    size_t rows = LS_MAX(t->interleaved_head, 1);
    while (t->format->trailer_bytes && rows % t->format->block_weights) rows *= 2; /* blocks run on from row to row */
    return rows;
}

static size_t line_bytes(const ls_tensor *t) {
    if (t->transposed) return stored_bytes(t, matrix_rows(t)) / t->columns;
    return t->format == &ls_format_ternary_rows ? t->columns : stored_bytes(t, 1);
}

size_t ls_slice_rows(const ls_tensor *tensor, const ls_pool *pool) {
    const size_t threads = pool ? ls_pool_threads(pool) : 1;
    return LS_CEIL_DIV(LS_MIN(threads * THREAD_BYTES, LARGEST_SLICE), stored_bytes(tensor, 1));
}

static ls_status reserve(ls_slice *slice, size_t bytes, ls_error *err) {
    if (bytes <= slice->capacity) return LS_OK;
    ls_free(slice->memory);
    slice->memory = ls_realloc(NULL, bytes, 1);
    slice->capacity = slice->memory ? bytes : 0;
    return slice->memory ? LS_OK : ls_out_of_memory(err);
}

static ls_status read_rows(ls_slice *slice, const ls_tensor *t, size_t first, size_t end, ls_pool *pool,
                           ls_error *err) {
    const size_t from = stored_bytes(t, first), to = stored_bytes(t, end), block = t->format->block_bytes;
    LS_TRY(reserve(slice, to - from + (t->stored_exponents.file ? (to - from) / block : 0), err));
    const lines codes = {t, t->stored, line_bytes(t), stored_bytes(t, t->rows)};
    LS_TRY(read_range(slice->memory, codes, from, to, pool, err));
    slice->tensor.exponents = slice->memory + (to - from);
    if (!t->stored_exponents.file) return LS_OK;
    const lines exponents = {t, t->stored_exponents, codes.pitch / block, codes.bytes / block};
    return read_range(slice->memory + (to - from), exponents, from / block, to / block, pool, err);
}

/* Whole matrices, with room after them for codes that have yet to be transposed. */
static ls_status read_modules(ls_slice *slice, const ls_tensor *t, size_t first, size_t end, ls_pool *pool,
                              ls_error *err) {
    const ls_module_bytes bytes = ls_module_sizes(t, t->modules);
    const size_t pitch = bytes.codes + bytes.scales + bytes.zeros, count = (end - first) / matrix_rows(t);
    const bool by_rows = t->modules->packing == LS_BY_ROWS;
    LS_TRY(reserve(slice, count * pitch + (by_rows ? 0 : bytes.codes), err));
    for (size_t i = 0; i < count; i++) {
        const ls_module *m = t->modules + first / matrix_rows(t) + i;
        uint8_t *out = slice->memory + i * pitch, *stored = by_rows ? out : slice->memory + count * pitch;
        uint8_t *zeros = out + bytes.codes + bytes.scales;
        LS_TRY(
            read_range(stored, (lines){t, m->codes, ls_module_line_bytes(t), bytes.codes}, 0, bytes.codes, pool, err));
        if (!by_rows) ls_transpose_codes(out, stored, t, pool);
        LS_TRY(ls_disk_read(out + bytes.codes, m->scales, bytes.scales, err));
        if (bytes.zeros) LS_TRY(ls_disk_read(zeros, m->zeros, bytes.zeros, err));
        if (!ls_zeros_agree(zeros, t))
            return ls_fail(err, LS_ERR_FORMAT,
                           "%s: tensor %s has zero points that are not symmetric, against sym and checkpoint_format in "
                           "config.json; take the weights and the config from the same revision",
                           m->zeros.file->path, t->name);
    }
    return LS_OK;
}

ls_status ls_slice_read(ls_slice *slice, const ls_tensor *t, size_t first, size_t end, ls_pool *pool, ls_error *err) {
    if (slice->tensor.first_row <= first && end <= slice->end_row) return LS_OK;
    slice->tensor = *t;
    slice->end_row = t->stored.file ? 0 : t->rows;
    if (!t->stored.file) return LS_OK;
    first -= first % row_group(t);
    end = LS_MIN(LS_ROUND_UP(end, row_group(t)), t->rows);
    LS_TRY((t->modules ? read_modules : read_rows)(slice, t, first, end, pool, err));
    slice->tensor.data = slice->memory;
    slice->tensor.first_row = first;
    slice->end_row = end;
    return LS_OK;
}
