/* What /metrics reports. Any thread may update it. */
#ifndef SERVER_METRICS_H
#define SERVER_METRICS_H

#include "server/problem.h"

#include <stdatomic.h>

enum { HISTOGRAM_BUCKETS = 12 };

typedef struct {
    atomic_size_t counts[HISTOGRAM_BUCKETS], microseconds;
} histogram;

typedef struct {
    atomic_size_t responses[HTTP_STATUSES];
    atomic_size_t prompt_tokens, cached_tokens, generated_tokens, guessed_tokens, accepted_tokens, cancelled_replies;
    atomic_size_t running, waiting, tokens_in_cache, connections;
    atomic_size_t model_loads, loaded_models, waiting_for_model;
    histogram first_token, whole_reply;
} metrics;

void histogram_add(histogram *h, double seconds);

/* In Prometheus's text format. */
void put_metrics(buffer *out, metrics *m);

#endif
