#include "server/metrics.h"

#include <math.h>

static const double bounds[HISTOGRAM_BUCKETS] = {0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, INFINITY};

void histogram_add(histogram *h, double seconds) {
    size_t bucket = 0;
    while (seconds > bounds[bucket]) bucket++;
    h->counts[bucket]++;
    h->microseconds += (size_t)(seconds * 1e6);
}

static void put_heading(buffer *out, const char *name, const char *type, const char *help) {
    put_format(out, "# HELP lockstep_%s %s\n# TYPE lockstep_%s %s\n", name, help, name, type);
}

static void put_value(buffer *out, const char *name, const char *type, const char *help, size_t value) {
    put_heading(out, name, type, help);
    put_format(out, "lockstep_%s %zu\n", name, value);
}

static void put_histogram(buffer *out, const char *name, const char *help, histogram *h) {
    put_heading(out, name, "histogram", help);
    size_t total = 0;
    for (size_t i = 0; i + 1 < HISTOGRAM_BUCKETS; i++)
        put_format(out, "lockstep_%s_bucket{le=\"%g\"} %zu\n", name, bounds[i], total += h->counts[i]);
    total += h->counts[HISTOGRAM_BUCKETS - 1];
    put_format(out, "lockstep_%s_bucket{le=\"+Inf\"} %zu\nlockstep_%s_sum %.6f\nlockstep_%s_count %zu\n", name, total,
               name, (double)h->microseconds * 1e-6, name, total);
}

void put_metrics(buffer *out, metrics *m) {
    put_heading(out, "responses_total", "counter", "Responses by status. 499 is for a client that left before one.");
    for (unsigned status = 0; status < HTTP_STATUSES; status++) {
        const size_t count = m->responses[status];
        if (count) put_format(out, "lockstep_responses_total{status=\"%u\"} %zu\n", status, count);
    }
    put_value(out, "prompt_tokens_total", "counter", "Tokens in the prompts of replies that have ended.",
              m->prompt_tokens);
    put_value(out, "cached_tokens_total", "counter", "Those of them that were found in the cache.", m->cached_tokens);
    put_value(out, "generated_tokens_total", "counter", "Tokens sampled for replies that have ended.",
              m->generated_tokens);
    put_value(out, "guessed_tokens_total", "counter", "Draft tokens.", m->guessed_tokens);
    put_value(out, "accepted_tokens_total", "counter", "Those of them that were accepted.", m->accepted_tokens);
    put_value(out, "cancelled_replies_total", "counter", "Replies that nobody was waiting for any more.",
              m->cancelled_replies);
    put_value(out, "running_replies", "gauge", "Replies in progress.", m->running);
    put_value(out, "waiting_replies", "gauge", "Replies in the queue.", m->waiting);
    put_value(out, "cache_tokens", "gauge", "Tokens in the KV cache.", m->tokens_in_cache);
    put_value(out, "connections", "gauge", "Open connections.", m->connections);
    put_value(out, "model_loads_total", "counter", "Times that a model was loaded.", m->model_loads);
    put_value(out, "loaded_models", "gauge", "Models in memory.", m->loaded_models);
    put_value(out, "requests_waiting_for_model", "gauge", "Requests that wait for their model to be loaded.",
              m->waiting_for_model);
    put_histogram(out, "first_token_seconds", "From joining the queue to the first of a reply.", &m->first_token);
    put_histogram(out, "request_seconds", "From joining the queue to the end of the last reply.", &m->whole_reply);
}
