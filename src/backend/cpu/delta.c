/* LS_OP_CONVOLVE and LS_OP_DELTA on the CPU. A thread takes a head: of one row, or through a whole sequence. */
#include "backend/cpu/executor.h"
#include "base/memory.h"

/* The layer's part of a state; NULL for number 0. */
static float *state_at(const ls_cpu_job *job, size_t number) {
    const ls_plan *plan = job->executor->plan;
    uint8_t *const *states = job->executor->pages + ls_state_table(plan) * plan->max_pages;
    return number ? (float *)states[number] + job->op->delta.state_offset : NULL;
}

static void set_length(const ls_cpu_job *job, float *head, size_t size, float scale) {
    const ls_rows rows = {.data = head, .width = size};
    ls_summary summary;
    job->kernels->summarize(&summary, &rows, &rows, 1, LS_RMS_NORM);
    const float multiplier = ls_l2_scale(summary.squares, scale);
    for (size_t i = 0; i < size; i++) head[i] *= multiplier;
}

static void convolve_heads(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    static const float zeros[LS_MAX_DELTA_SIZE];
    const ls_cpu_job *job = argument;
    const ls_delta_op *d = &job->op->delta;
    const size_t size = d->heads.size, channels = job->op->src.width, heads = channels / size;
    for (size_t item = begin; item < end; item++) {
        const size_t r = item / heads, head = item % heads, first = head * size;
        const ls_batch_row row = job->batch->rows[r];
        const float *inputs[LS_TAPS];
        ls_convolution_inputs(inputs, job->op, job->batch->rows, r, state_at(job, row.load));
        for (size_t t = 0; t < LS_TAPS; t++) inputs[t] = inputs[t] ? inputs[t] + first : zeros;
        for (size_t t = 1; t < LS_TAPS && row.save; t++)
            memcpy(state_at(job, row.save) + (t - 1) * channels + first, inputs[t], size * sizeof(float));
        float *y = (float *)ls_row_at(job->op->dst, r) + first;
        job->kernels->convolve(y, inputs, d->taps + first, channels, size);
        if (head < 2 * d->heads.key_heads) set_length(job, y, size, head < d->heads.key_heads ? d->query_scale : 1);
    }
}

void ls_cpu_convolve(ls_cpu_job *job) {
    const size_t size = job->op->delta.heads.size;
    ls_pool_run(job->executor->pool, convolve_heads, job, job->rows * (job->op->src.width / size),
                LS_CPU_GRAIN / (LS_TAPS * size));
}

static void take_token(const ls_op *op, ls_delta_token *token, size_t r, size_t head) {
    const ls_delta_heads h = op->delta.heads;
    const float *x = ls_row_at(op->src, r);
    memcpy(token->query, x + head % h.key_heads * h.size, h.size * sizeof *x);
    memcpy(token->key, x + (h.key_heads + head % h.key_heads) * h.size, h.size * sizeof *x);
    memcpy(token->value, x + (2 * h.key_heads + head) * h.size, h.size * sizeof *x);
    token->out = (float *)ls_row_at(op->dst, r) + head * h.size;
    token->step = ((const float *)ls_row_at(op->delta.steps, r))[head];
    token->strength = ((const float *)ls_row_at(op->delta.strengths, r))[head];
}

static float *matrix_at(const ls_cpu_job *job, size_t number, size_t head) {
    const ls_delta_heads h = job->op->delta.heads;
    return state_at(job, number) + ls_delta_history_floats(h) + head * h.size * h.size;
}

/* The rows up to each one that saves work in the place where it does. */
static void recur_through(const ls_cpu_job *job, ls_delta_tokens *tokens, size_t r, size_t end, size_t head) {
    const ls_batch_row *rows = job->batch->rows;
    const size_t size = job->op->delta.heads.size;
    const float *from = rows[r].load ? matrix_at(job, rows[r].load, head) : NULL;
    tokens->step_bias = job->op->delta.step_biases[head];
    tokens->rate = job->op->delta.rates[head];
    for (size_t saving = r; r < end; saving++) {
        if (!rows[saving].save) continue;
        float *to = matrix_at(job, rows[saving].save, head);
        if (!from) from = memset(to, 0, size * size * sizeof *to);
        for (; r <= saving; r += tokens->count, from = to) {
            tokens->count = LS_MIN(saving + 1 - r, LS_CPU_DELTA_TOKENS);
            for (size_t t = 0; t < tokens->count; t++) take_token(job->op, &tokens->at[t], r + t, head);
            job->kernels->recur(to, from, tokens, size);
        }
    }
}

static void recur_heads(void *argument, size_t begin, size_t end, size_t worker) {
    const ls_cpu_job *job = argument;
    const ls_batch *batch = job->batch;
    for (size_t item = begin; item < end; item++) {
        const size_t run = item % batch->run_count;
        recur_through(job, &job->executor->workspaces[worker].delta, batch->runs[run],
                      run + 1 < batch->run_count ? batch->runs[run + 1] : job->rows, item / batch->run_count);
    }
}

void ls_cpu_delta(ls_cpu_job *job) {
    ls_pool_run(job->executor->pool, recur_heads, job, job->batch->run_count * job->op->delta.heads.value_heads, 1);
}
