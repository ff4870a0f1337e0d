#include "sampling/sampler.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "engine/context.h"
#include "engine/speculation/ngram.h"
#include "numerics/sampling.h"

ls_status ls_sampler_check(const ls_sampler *s, ls_error *err) {
    const ls_generate_options *o = s->options;
    if (!isfinite(o->frequency_penalty) || !isfinite(o->presence_penalty))
        return ls_fail(err, LS_ERR_ARGUMENT, "a penalty is not finite; use a number such as 0.5");
    if (o->top_count > LS_MAX_TOP_TOKENS)
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu top tokens are too many; use 0 to %d", o->top_count,
                       LS_MAX_TOP_TOKENS);
    for (size_t i = 0; i < o->bias_count; i++)
        if (!o->biases || (uint32_t)o->biases[i].token >= s->vocabulary || !(o->biases[i].value < INFINITY))
            return ls_fail(err, LS_ERR_ARGUMENT,
                           "bias %zu is out of range; use ids from 0 to %zu, and a value below infinity", i + 1,
                           s->vocabulary - 1);
    return LS_OK;
}

void ls_sampler_memory_release(ls_sampler_memory *memory) {
    ls_device_close(memory->queue.device);
    ls_pages_free(memory->rows, memory->bytes);
}

void ls_sampler_release(ls_sampler *s) {
    ls_device_close(s->queue.device);
    ls_free(s->logits);
    ls_free(s->work);
    ls_free(s->seen);
    *s = (ls_sampler){.options = s->options, .vocabulary = s->vocabulary};
}

static bool penalizes(const ls_generate_options *o) { return o->frequency_penalty != 0 || o->presence_penalty != 0; }

bool ls_sampler_is_needed(const ls_sampler *s) {
    return s->options->on_token || s->options->bias_count || penalizes(s->options);
}

static ls_status start(ls_sampler *s, ls_error *err) {
    ls_queue *q = &s->queue;
    if (!q->device) LS_TRY(ls_device_open("cpu", 1, &q->device, err));
    q->scratch_bytes = LS_MAX(ls_row_scratch_bytes(q->device, 1, s->vocabulary),
                              ls_sampling_scratch_bytes(q->device, 1, s->vocabulary));
    if (!q->scratch.memory) LS_TRY(ls_buffer_allocate(q->device, LS_MAX(q->scratch_bytes, 1), &q->scratch, err));
    if (!s->seen)
        s->seen = ls_calloc(penalizes(s->options) ? LS_MIN(s->vocabulary, s->options->max_tokens) : 0, sizeof *s->seen);
    if (s->seen) s->work = ls_calloc(s->vocabulary, sizeof *s->work);
    return s->work ? LS_OK : ls_out_of_memory(err);
}

/* The many rows that scoring a prompt took are given back after it. */
ls_status ls_sampler_reserve(ls_sampler *s, size_t rows, ls_error *err) {
    if (!s->work) LS_TRY(start(s, err));
    if (rows <= s->rows && s->rows <= LS_MAX(rows, LS_MAX_DRAFT + 1)) return LS_OK;
    ls_free(s->logits);
    s->logits = ls_calloc(rows * s->vocabulary, sizeof *s->logits);
    s->rows = s->logits ? rows : 0;
    return s->logits ? LS_OK : ls_out_of_memory(err);
}

static ls_view row_view(const ls_sampler *s, const float *row) { return ls_view_of(row, LS_F32, 1, s->vocabulary); }

static void adjust(const ls_sampler *s, float *logits) {
    const ls_generate_options *o = s->options;
    const ls_environment caller = ls_environment_enter();
    for (size_t i = 0; i < o->bias_count; i++) logits[o->biases[i].token] += o->biases[i].value;
    for (size_t i = 0; i < s->seen_count; i++)
        logits[s->seen[i].token] -= fmaf(s->seen[i].value, o->frequency_penalty, o->presence_penalty);
    ls_environment_leave(caller);
}

static void count_token(ls_sampler *s, int32_t token) {
    size_t i = 0;
    while (i < s->seen_count && s->seen[i].token != token) i++;
    if (i == s->seen_count) s->seen[s->seen_count++].token = token;
    s->seen[i].value++;
}

ls_status ls_sampler_sample(ls_sampler *s, size_t row, size_t position, int32_t *token, ls_error *err) {
    adjust(s, memcpy(s->work, s->logits + row * s->vocabulary, s->vocabulary * sizeof *s->work));
    const ls_view logits = row_view(s, s->work), sampled = ls_view_of(token, LS_I32, 1, 1);
    LS_TRY(ls_sample(&s->queue, &sampled, &logits, s->options->sampling, (uint32_t)position, NULL, err));
    if (*token == LS_NO_TOKEN) return ls_fail_to_sample(position - 1, err);
    if (penalizes(s->options)) count_token(s, *token);
    return LS_OK;
}

/* By the logits, in the order that a sample gives them: rounding can make the log-probabilities of two alike. */
static size_t find_top(const ls_sampler *s, const float *logits, ls_token_value *top) {
    const size_t wanted = LS_MIN(s->options->top_count, s->vocabulary);
    uint64_t keys[LS_MAX_TOP_TOKENS + 1] = {0};
    float least = -INFINITY;
    for (uint32_t id = 0; wanted && id < s->vocabulary; id++) {
        if (id >= wanted && !(logits[id] > least)) continue;
        const uint64_t key = ls_token_key(logits[id], id);
        size_t place = LS_MIN(id, wanted);
        for (; place && keys[place - 1] < key; place--) keys[place] = keys[place - 1];
        keys[place] = key;
        least = ls_key_logit(keys[LS_MIN(id, wanted - 1)]);
    }
    for (size_t i = 0; i < wanted; i++)
        top[i] = (ls_token_value){(int32_t)ls_key_token(keys[i]), s->work[ls_key_token(keys[i])]};
    return wanted;
}

ls_status ls_sampler_report(ls_sampler *s, size_t row, size_t position, int32_t token, ls_error *err) {
    if (!s->options->on_token) return LS_OK;
    const float *logits = s->logits + row * s->vocabulary;
    const ls_view x = row_view(s, logits), y = row_view(s, s->work);
    LS_TRY(ls_log_softmax(&s->queue, &y, &x, 1, err));
    if (isnan(s->work[token])) return ls_fail_to_sample(position - 1, err);
    ls_token_value top[LS_MAX_TOP_TOKENS];
    const ls_token_score score = {position, {token, s->work[token]}, top, find_top(s, logits, top)};
    s->options->on_token(s->options->user, &score);
    return LS_OK;
}
