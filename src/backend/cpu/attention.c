/* LS_OP_ATTENTION on the CPU: store the new keys and values, then share out groups of queries.
 * The queries of a KV head are numbered row by row, so a group reads each chunk once for all the heads that share it.
 */
#include "backend/cpu/executor.h"
#include "base/memory.h"

enum { STORE_GRAIN = 16, GROUPS_PER_THREAD = 4 };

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

static float rotate_and_quantize(const ls_cpu_job *job, int16_t *codes, ls_rows heads, const float *gain, size_t row,
                                 size_t head) {
    const ls_attention_op *a = &job->op->attention;
    float buffer[LS_MAX_HEAD];
    const float *x = read_head(job, buffer, heads, row, head);
    if (gain) {
        ls_cpu_rms_norm(job->kernels, buffer, x, gain, a->head_size, a->epsilon);
        x = buffer;
    }
    if (a->angles.data) {
        job->kernels->rope(buffer, x, ls_row_at(a->angles, row), a->head_size);
        x = buffer;
    }
    return job->kernels->quantize_key(codes, x, a->head_size);
}

static void store_heads(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const ls_cpu_job *job = argument;
    const ls_attention_op *a = &job->op->attention;
    const size_t padded = ls_padded_head(a->head_size);
    for (size_t item = begin; item < end; item++) {
        const size_t kv_head = item / job->rows, r = item % job->rows;
        const ls_batch_row row = row_at(job, r);
        const size_t key = row.position % LS_CHUNK;
        ls_kv_chunk *chunk = chunk_at(job, row.sequence, row.position, kv_head);
        int16_t codes[LS_MAX_HEAD];
        float buffer[LS_MAX_HEAD];
        chunk->key_scales[key] = rotate_and_quantize(job, codes, a->keys, a->key_gain, r, kv_head);
        for (size_t c = 0; c < padded; c += 2)
            memcpy(chunk->codes + ls_key_index(key, c, padded), codes + c, 2 * sizeof *codes);
        const float *value = read_head(job, buffer, a->values, r, kv_head);
        chunk->value_scales[key] = job->kernels->quantize_value(codes, value, a->head_size);
        for (size_t c = 0; c < padded; c++) chunk->codes[ls_value_index(key, c, padded)] = codes[c];
    }
}

/* Queries [begin, end) of a KV head, all of one sequence. */
static void attend_queries(const ls_cpu_job *job, ls_query *queries, size_t kv_head, size_t begin, size_t end) {
    const ls_attention_op *a = &job->op->attention;
    const size_t sharing = a->heads / a->kv_heads, count = end - begin;
    for (size_t i = begin; i < end; i++) {
        ls_query *query = &queries[i - begin];
        query->scale = rotate_and_quantize(job, query->codes, job->op->src, a->query_gain, i / sharing,
                                           kv_head * sharing + i % sharing) *
                       a->scale;
        query->position = row_at(job, i / sharing).position;
        query->oldest = ls_oldest_key(query->position, a->window);
        query->softmax = ls_softmax_start();
        memset(query->sums, 0, ls_padded_head(a->head_size) * sizeof(float));
    }

    const size_t sequence = row_at(job, begin / sharing).sequence;
    size_t done = 0, started = 0; /* the queries between these see some of the chunk in hand */
    for (size_t first = queries->oldest / LS_CHUNK * LS_CHUNK; first <= queries[count - 1].position;
         first += LS_CHUNK) {
        while (queries[done].position < first) done++;
        while (started < count && queries[started].oldest < first + LS_CHUNK) started++;
        job->kernels->attend(queries + done, started - done, chunk_at(job, sequence, first, kv_head), first,
                             a->head_size);
    }

    for (size_t i = begin; i < end; i++) {
        ls_query *query = &queries[i - begin];
        const float inverse = 1.0F / query->softmax.mass;
        for (size_t c = 0; c < a->head_size; c++) query->sums[c] *= inverse;
        ls_cpu_write(job, job->op->dst, i / sharing, (kv_head * sharing + i % sharing) * a->head_size, query->sums,
                     a->head_size);
    }
}

/* As large as leaves every thread a few groups, and never smaller than the heads that share a KV head. */
static size_t group_size(const ls_cpu_job *job) {
    const ls_attention_op *a = &job->op->attention;
    const size_t wanted = GROUPS_PER_THREAD * ls_pool_threads(job->executor->pool);
    const size_t rows = LS_MAX(1, job->rows * a->kv_heads / wanted);
    return LS_MIN(LS_CPU_QUERY_GROUP, rows * (a->heads / a->kv_heads));
}

static void attend_groups(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_attention_op *a = &job->op->attention;
    const size_t sharing = a->heads / a->kv_heads, size = group_size(job), total = job->rows * sharing;
    const size_t groups = LS_CEIL_DIV(total, size);
    for (size_t item = begin; item < end; item++) {
        const size_t last = LS_MIN(total, (item % groups + 1) * size);
        for (size_t first = item % groups * size, next; first < last; first = next) {
            const uint32_t sequence = row_at(job, first / sharing).sequence;
            for (next = first + 1; next < last && row_at(job, next / sharing).sequence == sequence;) next++;
            attend_queries(job, job->executor->workspaces[worker].queries, item / groups, first, next);
        }
    }
}

void ls_cpu_attention(ls_cpu_job *job) {
    const ls_attention_op *a = &job->op->attention;
    if (a->keys.data) ls_pool_run(job->executor->pool, store_heads, job, job->rows * a->kv_heads, STORE_GRAIN);
    if (!job->op->src.data) return;
    const size_t groups = LS_CEIL_DIV(job->rows * (a->heads / a->kv_heads), group_size(job));
    ls_pool_run(job->executor->pool, attend_groups, job, groups * a->kv_heads, 1);
}
