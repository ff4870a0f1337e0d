/* LS_OP_ATTENTION on the CPU: store the new keys and values, then share out groups of queries.
 * The queries of a KV head are numbered row by row, so a group reads each chunk once for all the heads that share it.
 * Where that gives too few groups, as a long context and a single row do, the threads divide the chunks instead. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum {
    STORE_GRAIN = 16,
    GROUPS_PER_THREAD = 4,
    DIVIDE_FROM_KEYS = 3 * LS_CHUNK /* with fewer, a second job costs more than it saves */
};

size_t ls_cpu_chunk_bytes(size_t head_size) {
    return sizeof(ls_kv_chunk) + 2 * ls_padded_head(head_size) * LS_CHUNK * sizeof(int16_t);
}

static ls_batch_row row_at(const ls_cpu_job *job, size_t r) {
    return ls_attention_row(&job->op->attention, job->batch->rows, r);
}

static ls_kv_chunk *chunk_at(const ls_cpu_job *job, size_t sequence, size_t position, size_t kv_head) {
    const ls_cpu_executor *e = job->executor;
    const ls_attention_op *a = &job->op->attention;
    const size_t index = position / LS_CHUNK, chunk_bytes = ls_cpu_chunk_bytes(a->head_size);
    uint8_t *page = a->ring ? a->ring + index % a->ring_pages * a->kv_heads * chunk_bytes
                            : e->pages[(a->first_table + sequence) * e->plan->max_pages + index];
    return (ls_kv_chunk *)(page + a->cache_offset + kv_head * chunk_bytes);
}

static const float *read_head(const ls_cpu_job *job, float *buffer, ls_rows heads, size_t row, size_t head) {
    const size_t size = job->op->attention.head_size;
    return ls_cpu_read(job, buffer, heads, row, head * size, size);
}

/* A query's or a key's head, as it is quantized. */
static const float *rotated_head(const ls_cpu_job *job, float *buffer, ls_rows heads, const float *gamma, size_t row,
                                 size_t head) {
    const ls_attention_op *a = &job->op->attention;
    const float *x = read_head(job, buffer, heads, row, head);
    if (gamma) {
        ls_cpu_head_norm(job->kernels, buffer, x, gamma, a->head_size, a->epsilon);
        x = buffer;
    }
    if (a->angles.data) {
        job->kernels->rope(buffer, x, ls_row_at(a->angles, row), a->head_size);
        x = buffer;
    }
    return x;
}

static void store_head(const ls_cpu_job *job, ls_kv_chunk *chunk, size_t key, size_t row, size_t kv_head) {
    const ls_attention_op *a = &job->op->attention;
    const size_t padded = ls_padded_head(a->head_size);
    int16_t codes[LS_MAX_HEAD];
    float buffer[LS_MAX_HEAD];
    const float *rotated = rotated_head(job, buffer, a->keys, a->key_norm, row, kv_head);
    chunk->key_scales[key] = job->kernels->quantize_key(codes, rotated, a->head_size);
    for (size_t c = 0; c < padded; c += 2)
        memcpy(chunk->codes + ls_key_index(key, c, padded), codes + c, 2 * sizeof *codes);
    const float *value = read_head(job, buffer, a->values, row, kv_head);
    const float value_scale = job->kernels->quantize_value(codes, value, a->head_size);
    chunk->value_scales[key] = ls_cached_value_scale(chunk->key_scales[key], value_scale);
    for (size_t c = 0; c < padded; c++) chunk->codes[ls_value_index(key, c, padded)] = codes[c];
}

static void store_heads(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    for (size_t item = begin; item < end; item++) {
        const size_t kv_head = item / job->rows, r = item % job->rows;
        const ls_batch_row row = row_at(job, r);
        store_head(job, chunk_at(job, row.sequence, row.position, kv_head), row.position % LS_CHUNK, r, kv_head);
    }
}

/* ---- Queries ---- */

static size_t sharing_heads(const ls_attention_op *a) { return a->heads / a->kv_heads; }

static void start_query(const ls_cpu_job *job, ls_query *query, size_t row, size_t head) {
    const ls_attention_op *a = &job->op->attention;
    float buffer[LS_MAX_HEAD];
    const float *rotated = rotated_head(job, buffer, job->op->src, a->query_norm, row, head);
    query->scale = job->kernels->quantize_query(query->codes, rotated, a->head_size, a->scale);
    query->position = row_at(job, row).position;
    query->oldest = ls_oldest_key(query->position, a->window);
    query->softmax = ls_softmax_start(a->sinks, head);
    memset(query->sums, 0, ls_padded_head(a->head_size) * sizeof(float));
}

static void finish_query(const ls_cpu_job *job, ls_query *query, size_t row, size_t head) {
    const size_t size = job->op->attention.head_size;
    job->kernels->finish(query, size);
    ls_cpu_write(job, job->op->dst, row, head * size, query->sums, size);
}

static size_t first_chunk(const ls_query *query) { return (size_t)query->oldest / LS_CHUNK * LS_CHUNK; }

/* The chunk that starts at position `first`, on the way to position `last`. */
static ls_chunk_visit visit_at(const ls_cpu_job *job, size_t sequence, size_t kv_head, size_t first, size_t last) {
    const ls_kv_chunk *next = first + LS_CHUNK <= last ? chunk_at(job, sequence, first + LS_CHUNK, kv_head) : NULL;
    return (ls_chunk_visit){chunk_at(job, sequence, first, kv_head), next, first, job->op->attention.head_size};
}

/* ---- A group of queries to a thread ---- */

/* Queries [begin, end) of a KV head, all of one sequence. */
static void attend_queries(const ls_cpu_job *job, ls_cpu_heads *own, size_t kv_head, size_t begin, size_t end) {
    const size_t sharing = sharing_heads(&job->op->attention), count = end - begin;
    ls_query *queries = own->queries;
    for (size_t i = begin; i < end; i++)
        start_query(job, &queries[i - begin], i / sharing, kv_head * sharing + i % sharing);

    const size_t sequence = row_at(job, begin / sharing).sequence, last = queries[count - 1].position;
    size_t done = 0, started = 0; /* the queries between these see some of the chunk in hand */
    for (size_t first = first_chunk(queries); first <= last; first += LS_CHUNK) {
        while (queries[done].position < first) done++;
        while (started < count && queries[started].oldest < first + LS_CHUNK) started++;
        ls_chunk_visit visit = visit_at(job, sequence, kv_head, first, last);
        for (size_t i = done; i < started; i += LS_CPU_QUERY_BATCH, visit.next = NULL) {
            const size_t n = LS_MIN(LS_CPU_QUERY_BATCH, started - i);
            job->kernels->attend(own->partials, queries + i, n, &visit);
            job->kernels->accumulate(queries + i, own->partials, n, visit.head_size);
        }
    }
    for (size_t i = begin; i < end; i++)
        finish_query(job, &queries[i - begin], i / sharing, kv_head * sharing + i % sharing);
}

/* As large as leaves every thread a few groups, and never smaller than the heads that share a KV head. */
static size_t group_size(const ls_cpu_job *job) {
    const ls_attention_op *a = &job->op->attention;
    const size_t wanted = GROUPS_PER_THREAD * ls_pool_threads(job->executor->pool);
    const size_t rows = LS_MAX(1, job->rows * a->kv_heads / wanted);
    return LS_MIN(LS_CPU_QUERY_GROUP, rows * sharing_heads(a));
}

static void attend_groups(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_attention_op *a = &job->op->attention;
    const size_t sharing = sharing_heads(a), size = group_size(job), total = job->rows * sharing;
    const size_t groups = LS_CEIL_DIV(total, size);
    for (size_t item = begin; item < end; item++) {
        const size_t last = LS_MIN(total, (item % groups + 1) * size);
        for (size_t first = item % groups * size, next; first < last; first = next) {
            const uint32_t sequence = row_at(job, first / sharing).sequence;
            for (next = first + 1; next < last && row_at(job, next / sharing).sequence == sequence;) next++;
            attend_queries(job, &job->executor->workspaces[worker].heads, item / groups, first, next);
        }
    }
}

/* ---- One row's chunks among the threads ---- */

/* A run of a row's chunks, as many as have room for their partial results, which are [chunk][head]. */
typedef struct {
    const ls_cpu_job *job;
    ls_cpu_heads *heads;
    size_t row, first, chunks;
} wave;

static void attend_chunks(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const wave *w = argument;
    const ls_attention_op *a = &w->job->op->attention;
    const ls_batch_row row = row_at(w->job, w->row);
    const size_t sharing = sharing_heads(a);
    for (size_t item = begin; item < end; item++) {
        const size_t kv_head = item / w->chunks, chunk = item % w->chunks, head = kv_head * sharing;
        const ls_chunk_visit visit = visit_at(w->job, row.sequence, kv_head, w->first + chunk * LS_CHUNK, row.position);
        w->job->kernels->attend(w->heads->partials + chunk * a->heads + head, w->heads->queries + head, sharing,
                                &visit);
    }
}

static void accumulate_chunks(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const wave *w = argument;
    const ls_attention_op *a = &w->job->op->attention;
    for (size_t chunk = 0; chunk < w->chunks; chunk++)
        for (size_t head = begin; head < end; head += LS_CPU_QUERY_BATCH)
            w->job->kernels->accumulate(w->heads->queries + head, w->heads->partials + chunk * a->heads + head,
                                        LS_MIN(LS_CPU_QUERY_BATCH, end - head), a->head_size);
}

static void attend_row(const ls_cpu_job *job, size_t row) {
    const ls_attention_op *a = &job->op->attention;
    ls_cpu_heads *heads = &job->executor->workspaces[0].heads;
    const size_t most_chunks = LS_CPU_PARTIALS / a->heads;
    for (size_t head = 0; head < a->heads; head++) start_query(job, &heads->queries[head], row, head);
    const size_t last = heads->queries->position;
    for (wave w = {job, heads, row, first_chunk(heads->queries), 0}; w.first <= last; w.first += w.chunks * LS_CHUNK) {
        w.chunks = LS_MIN(most_chunks, (last - w.first) / LS_CHUNK + 1);
        ls_pool_run(job->executor->pool, attend_chunks, &w, w.chunks * a->kv_heads, 1);
        ls_pool_run(job->executor->pool, accumulate_chunks, &w, a->heads, LS_CPU_GRAIN / (w.chunks * a->head_size) + 1);
    }
    for (size_t head = 0; head < a->heads; head++) finish_query(job, &heads->queries[head], row, head);
}

/* Whether whole groups would leave threads waiting, over enough keys for that to matter. */
static bool should_divide_keys(const ls_cpu_job *job, size_t groups) {
    const ls_attention_op *a = &job->op->attention;
    const size_t threads = ls_pool_threads(job->executor->pool);
    if (groups >= GROUPS_PER_THREAD * threads || groups % threads == 0) return false;
    if (a->heads > LS_CPU_QUERY_GROUP || sharing_heads(a) > LS_CPU_QUERY_BATCH) return false;
    size_t keys = 0;
    for (size_t r = 0; r < job->rows; r++) {
        const uint32_t position = row_at(job, r).position;
        keys += position + 1 - ls_oldest_key(position, a->window);
    }
    return keys >= job->rows * DIVIDE_FROM_KEYS;
}

void ls_cpu_attention(ls_cpu_job *job) {
    const ls_attention_op *a = &job->op->attention;
    if (a->keys.data) ls_pool_run(job->executor->pool, store_heads, job, job->rows * a->kv_heads, STORE_GRAIN);
    if (!job->op->src.data) return;
    const size_t groups = LS_CEIL_DIV(job->rows * sharing_heads(a), group_size(job)) * a->kv_heads;
    if (should_divide_keys(job, groups))
        for (size_t r = 0; r < job->rows; r++) attend_row(job, r);
    else
        ls_pool_run(job->executor->pool, attend_groups, job, groups, 1);
}

/* ---- LS_OP_PACKED_ATTENTION: a KV head of a sequence to a thread, with the chunks in its own workspace ---- */

typedef struct {
    const ls_cpu_job *job;
    ls_cpu_heads *own;
    ls_row_range rows;
    size_t kv_head;
} packed_head;

/* The first group of queries quantizes each chunk. Any that the workspace cannot hold take turns in its last place. */
static ls_chunk_visit packed_visit(const packed_head *h, size_t first, bool is_first_group) {
    const size_t size = h->job->op->attention.head_size, bytes = ls_cpu_chunk_bytes(size);
    const size_t last_place = LS_CPU_HELD_CHUNK_BYTES / bytes - 1, place = LS_MIN(first / LS_CHUNK, last_place);
    ls_kv_chunk *chunk = (ls_kv_chunk *)(h->own->packed.chunks + place * bytes);
    if (is_first_group || place == last_place)
        for (size_t key = 0, row = h->rows.first + first; key < LS_CHUNK && row < h->rows.end; key++, row++)
            store_head(h->job, chunk, key, row, h->kv_head);
    return (ls_chunk_visit){chunk, NULL, first, size};
}

static void attend_packed_group(const packed_head *h, size_t begin, size_t count) {
    const ls_cpu_job *job = h->job;
    const size_t sharing = sharing_heads(&job->op->attention), first_head = h->kv_head * sharing;
    const uint32_t length = h->rows.end - h->rows.first;
    ls_query *queries = h->own->queries;
    for (size_t i = 0; i < count; i++) {
        start_query(job, &queries[i], h->rows.first + (begin + i) / sharing, first_head + (begin + i) % sharing);
        queries[i].position = length - 1;
    }
    for (size_t first = 0; first < length; first += LS_CHUNK) {
        const ls_chunk_visit visit = packed_visit(h, first, begin == 0);
        for (size_t i = 0; i < count; i += LS_CPU_QUERY_BATCH) {
            const size_t n = LS_MIN(LS_CPU_QUERY_BATCH, count - i);
            job->kernels->attend(h->own->packed.batch, queries + i, n, &visit);
            job->kernels->accumulate(queries + i, h->own->packed.batch, n, visit.head_size);
        }
    }
    for (size_t i = 0; i < count; i++)
        finish_query(job, &queries[i], h->rows.first + (begin + i) / sharing, first_head + (begin + i) % sharing);
}

static void attend_packed_heads(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_attention_op *a = &job->op->attention;
    for (size_t item = begin; item < end; item++) {
        const ls_row_range rows =
            ls_sequence_rows(ls_cpu_sequences(job), (uint32_t)(item / a->kv_heads), (uint32_t)job->rows);
        const packed_head h = {job, &job->executor->workspaces[worker].heads, rows, item % a->kv_heads};
        const size_t total = (rows.end - rows.first) * sharing_heads(a);
        for (size_t first = 0; first < total; first += LS_CPU_QUERY_GROUP)
            attend_packed_group(&h, first, LS_MIN(LS_CPU_QUERY_GROUP, total - first));
    }
}

void ls_cpu_packed_attention(ls_cpu_job *job) {
    const size_t items = (size_t)ls_cpu_sequences(job).count * job->op->attention.kv_heads;
    ls_pool_run(job->executor->pool, attend_packed_heads, job, items, 1);
}
