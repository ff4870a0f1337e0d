#include "sampling/sampler.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/memory.h"
#include "numerics/sampling.h"

#include <assert.h>
#include <float.h>
#include <stddef.h>

/* Rows of logits that one step may bring to the host, beyond one for each sequence. Each can be a megabyte. */
enum { SHARED_ROWS = 64 };

/* Running a row again costs about as much as reading the logits of so many. */
enum { LEAST_PATIENCE = 4, MOST_PATIENCE = 256 };

/* ---- Parameters. A new one is a field in ls_generate_options, a row here, and its arithmetic in `adjust` ---- */

typedef struct {
    const char *name;
    size_t offset;
    bool in_options; /* and otherwise in ls_sampling, which the device takes */
    bool is_whole;   /* a uint32_t, and otherwise a float */
    double least, most, off;
} parameter;

#define DEVICE(field) #field, offsetof(ls_sampling, field), false
#define HOST(field) #field, offsetof(ls_generate_options, field), true

static const parameter parameters[] = {
    {DEVICE(temperature), false, 0, FLT_MAX, 0},
    {DEVICE(top_k), true, 0, UINT32_MAX, 0},
    {DEVICE(top_p), false, 0, 1, 1},
    {DEVICE(min_p), false, 0, 1, 0},
    {HOST(frequency_penalty), false, -FLT_MAX, FLT_MAX, 0},
    {HOST(presence_penalty), false, -FLT_MAX, FLT_MAX, 0},
    {HOST(repeat_penalty), false, FLT_MIN, FLT_MAX, 1},
    {HOST(repeat_window), true, 0, UINT32_MAX, 0},
};
static const parameter *const parameters_end = parameters + LS_COUNT(parameters);

static double get(const parameter *p, const void *owner) {
    const void *field = (const char *)owner + p->offset;
    return p->is_whole ? (double)*(const uint32_t *)field : *(const float *)field;
}

/* The caller's struct may be older than the parameter. */
static bool set(const parameter *p, void *owner, double value) {
    if (p->offset >= *(size_t *)owner) return false;
    void *field = (char *)owner + p->offset;
    if (p->is_whole)
        *(uint32_t *)field = (uint32_t)value;
    else
        *(float *)field = (float)value;
    return true;
}

static ls_status check_range(const parameter *p, double value, ls_error *err) {
    if (value >= p->least && value <= p->most && (!p->is_whole || value == floor(value))) return LS_OK;
    return ls_fail(err, LS_ERR_ARGUMENT, "%s %g is out of range; use a %snumber from %g to %g", p->name, value,
                   p->is_whole ? "whole " : "", p->least, p->most);
}

void ls_sampler_defaults(ls_generate_options *options) {
    for (const parameter *p = parameters; p < parameters_end; p++)
        if (p->in_options) set(p, options, p->off);
}

ls_status ls_generate_configure(ls_generate_options *options, ls_sampling *sampling, const ls_tokenizer *tokenizer,
                                const ls_parameter *given, size_t count, ls_error *err) {
    if (!options || !sampling || (count && !given))
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_generate_configure needs options, sampling and parameters");
    for (size_t i = 0; i < count; i++) {
        if (!given[i].name) return ls_fail(err, LS_ERR_ARGUMENT, "parameter %zu has no name; give one", i + 1);
        if (strcmp(given[i].name, "temperature") == 0 && given[i].value == 0) tokenizer = NULL;
    }
    double value;
    for (const parameter *p = parameters; tokenizer && p < parameters_end; p++)
        if (ls_tokenizer_sampling_default(tokenizer, p->name, &value))
            set(p, p->in_options ? (void *)options : sampling, fmin(value, p->most));
    for (size_t i = 0; i < count; i++) {
        const parameter *p = parameters;
        while (p < parameters_end && strcmp(p->name, given[i].name) != 0) p++;
        if (p < parameters_end) LS_TRY(check_range(p, given[i].value, err));
        if (p == parameters_end || !set(p, p->in_options ? (void *)options : sampling, given[i].value))
            return ls_fail(err, LS_ERR_ARGUMENT, "there is no sampling parameter \"%.60s\"; leave it out",
                           given[i].name);
    }
    options->sampling = sampling;
    return LS_OK;
}

static bool counts_tokens(const ls_generate_options *o) {
    return o->frequency_penalty != 0 || o->presence_penalty != 0;
}

static bool adjusts(const ls_generate_options *o) {
    return o->bias_count || counts_tokens(o) || o->repeat_penalty != 1;
}

/* Copies the logits that follow `count` tokens, with the biases and penalties. */
static void adjust(const ls_sampler *s, float *out, const float *logits, const int32_t *tokens, size_t count) {
    const ls_generate_options *o = s->options;
    const ls_environment caller = ls_environment_enter();
    memcpy(out, logits, s->vocabulary * sizeof *out);
    const size_t window = o->repeat_penalty == 1 ? 0 : o->repeat_window ? LS_MIN(o->repeat_window, count) : count;
    for (const int32_t *t = tokens + count - window; t < tokens + count; t++)
        out[*t] = logits[*t] < 0 ? logits[*t] * o->repeat_penalty : logits[*t] / o->repeat_penalty;
    for (size_t i = 0; i < o->bias_count; i++) out[o->biases[i].token] += o->biases[i].value;
    const ls_token_value *seen = s->seen.data;
    for (size_t i = 0; i < s->seen.length / sizeof *seen; i++)
        out[seen[i].token] -= fmaf(seen[i].value, o->frequency_penalty, o->presence_penalty);
    const uint32_t *suppressed = s->suppressed->data;
    for (size_t i = 0; i < s->suppressed->length / sizeof *suppressed; i++)
        if (suppressed[i] < s->vocabulary) out[suppressed[i]] = -INFINITY;
    ls_environment_leave(caller);
}

/* ---- Before a pass ---- */

ls_status ls_sampler_start(ls_sampler *s, ls_error *err) {
    const ls_generate_options *o = s->options;
    for (const parameter *p = parameters; p < parameters_end; p++)
        if (p->in_options) LS_TRY(check_range(p, get(p, o), err));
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

ls_status ls_sampler_constrain(ls_sampler *s, const ls_constraint_settings *settings, ls_error *err) {
    s->patience = LEAST_PATIENCE;
    return ls_constraint_open(settings, &s->memory->masker, &s->constraint, err);
}

void ls_sampler_release(ls_sampler *s) {
    ls_constraint_close(s->constraint);
    ls_free(s->seen.data);
}

static bool scores_on_host(const ls_sampler *s) {
    const ls_generate_options *o = s->options;
    return o->on_token &&
           (!s->scores_on_device || o->top_count || o->flags & LS_GENERATE_SCORE_PROMPT || s->constraint);
}

static bool needs_logits(const ls_sampler *s) {
    return scores_on_host(s) || adjusts(s->options) || s->suppressed->length ||
           (s->constraint && (!s->spares_logits || s->allowed < s->patience));
}

void ls_sampler_memory_release(ls_sampler_memory *memory) {
    ls_masker_close(memory->masker);
    ls_device_close(memory->queue.device);
    ls_pages_free(memory->rows, memory->bytes);
}

static ls_status open_memory(const ls_sampler *s, ls_error *err) {
    ls_sampler_memory *m = s->memory;
    ls_queue *q = &m->queue;
    if (!q->device) LS_TRY(ls_device_open("cpu", 1, &q->device, err));
    q->scratch_bytes = LS_MAX(ls_row_scratch_bytes(q->device, 1, s->vocabulary),
                              ls_sampling_scratch_bytes(q->device, 1, s->vocabulary));
    if (!q->scratch.memory) LS_TRY(ls_buffer_allocate(q->device, LS_MAX(q->scratch_bytes, 1), &q->scratch, err));
    m->bytes = (1 + SHARED_ROWS + s->sequences) * s->vocabulary * sizeof *m->rows;
    m->rows = ls_pages_alloc_sparse(m->bytes);
    return m->rows ? LS_OK : ls_out_of_memory(err);
}

size_t ls_sampler_most_rows(const ls_sampler *s) {
    if (!needs_logits(s)) return LS_MAX_SAMPLES;
    return s->memory->taken < SHARED_ROWS ? SHARED_ROWS - s->memory->taken : 1;
}

ls_status ls_sampler_plan(ls_sampler *s, size_t rows, ls_feed *feed, ls_error *err) {
    s->on_host = needs_logits(s);
    if (!s->on_host) {
        feed->sampling = s->options->sampling;
        feed->next_token = s->sampled;
        feed->draw_rows = rows;
        return LS_OK;
    }
    if (!s->memory->rows) LS_TRY(open_memory(s, err));
    assert(s->memory->taken + rows <= SHARED_ROWS + s->sequences);
    feed->logits = s->logits = s->memory->rows + (1 + s->memory->taken) * s->vocabulary;
    feed->logit_rows = rows;
    s->memory->taken += rows;
    if (s->constraint) ls_constraint_request_mask(s->constraint);
    return LS_OK;
}

/* ---- After it ---- */

ls_status ls_fail_not_finite(size_t position, ls_error *err) {
    return ls_fail(err, LS_ERR_NUMERIC,
                   "the logits at position %zu are not finite; the weights may be damaged, so get the model again",
                   position);
}

static ls_view row_view(const ls_sampler *s, const float *row) { return ls_view_of(row, LS_F32, 1, s->vocabulary); }

static ls_status count_token(ls_sampler *s, int32_t token, ls_error *err) {
    ls_token_value *seen = s->seen.data;
    for (size_t i = 0; i < s->seen.length / sizeof *seen; i++) {
        if (seen[i].token != token) continue;
        seen[i].value++;
        return LS_OK;
    }
    return ls_bytes_append(&s->seen, &(ls_token_value){token, 1}, sizeof(ls_token_value), err);
}

/* From the row that `adjust` wrote. */
static ls_status sample_on_host(const ls_sampler *s, const ls_sampling *sampling, size_t count, int32_t *token,
                                ls_error *err) {
    const ls_view logits = row_view(s, s->memory->rows), sampled = ls_view_of(token, LS_I32, 1, 1);
    return ls_sample(&s->memory->queue, &sampled, &logits, sampling, (uint32_t)count, NULL, err);
}

/* The second sample has a random number of its own. Without filters, the two together then have exactly the
 * distribution of the allowed tokens. */
static ls_status keep_to_grammar(ls_sampler *s, size_t count, int32_t *token, ls_error *err) {
    bool accepted;
    LS_TRY(ls_constraint_try(s->constraint, *token, &accepted, err));
    s->allowed = accepted ? s->allowed + 1 : 0;
    if (accepted) return LS_OK;
    *token = LS_NO_TOKEN;
    if (!s->on_host) s->patience = LS_MIN(2 * s->patience, MOST_PATIENCE);
    if (!s->on_host || !ls_constraint_has_mask(s->constraint)) return LS_OK;

    ls_sampling second = *s->options->sampling;
    second.seed = ls_random(second.seed, UINT64_MAX);
    LS_TRY(ls_constraint_apply(s->constraint, s->memory->rows, err));
    LS_TRY(sample_on_host(s, &second, count, token, err));
    LS_TRY(ls_constraint_try(s->constraint, *token, &accepted, err));
    return accepted ? LS_OK
                    : ls_fail(err, LS_ERR_ARGUMENT,
                              "the model has no token that the grammar allows at position %zu; loosen the grammar, or "
                              "remove the biases that forbid tokens",
                              count);
}

ls_status ls_sampler_sample(ls_sampler *s, size_t row, const int32_t *tokens, size_t count, int32_t *token,
                            ls_error *err) {
    if (s->on_host) {
        adjust(s, s->memory->rows, s->logits + row * s->vocabulary, tokens, count);
        LS_TRY(sample_on_host(s, s->options->sampling, count, token, err));
        if (*token == LS_NO_TOKEN) return ls_fail_not_finite(count - 1, err);
    } else {
        *token = s->sampled[row];
    }
    if (s->constraint) LS_TRY(keep_to_grammar(s, count, token, err));
    return *token != LS_NO_TOKEN && counts_tokens(s->options) ? count_token(s, *token, err) : LS_OK;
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
        top[i] = (ls_token_value){(int32_t)ls_key_token(keys[i]), s->memory->rows[ls_key_token(keys[i])]};
    return wanted;
}

ls_status ls_sampler_report(ls_sampler *s, size_t row, size_t position, int32_t token, ls_error *err) {
    if (!s->options->on_token) return LS_OK;
    if (!s->on_host) {
        if (isnan(s->logprobs[row])) return ls_fail_not_finite(position - 1, err);
        const ls_token_value chosen = {token, s->logprobs[row]};
        s->options->on_token(s->options->user, &(ls_token_score){position, chosen, &chosen, 0});
        return LS_OK;
    }
    const float *logits = s->logits + row * s->vocabulary;
    const float *work = s->memory->rows;
    const ls_view x = row_view(s, logits), y = row_view(s, work);
    LS_TRY(ls_log_softmax(&s->memory->queue, &y, &x, 1, err));
    if (isnan(work[token])) return ls_fail_not_finite(position - 1, err);
    ls_token_value top[LS_MAX_TOP_TOKENS];
    const ls_token_score score = {position, {token, work[token]}, top, find_top(s, logits, top)};
    s->options->on_token(s->options->user, &score);
    return LS_OK;
}
