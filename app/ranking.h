/* The order of a reranker's scores, for the program and its server. */
#ifndef APP_RANKING_H
#define APP_RANKING_H

#include <stdlib.h>

static inline int best_score_first(const void *left, const void *right) {
    const float *a = *(const float *const *)left, *b = *(const float *const *)right;
    return *a != *b ? (*a < *b) - (*a > *b) : (a > b) - (a < b);
}

/* Points at each score, from the highest down. Of two that tie, the earlier comes first. */
static inline void rank_scores(const float **order, const float *scores, size_t count) {
    for (size_t i = 0; i < count; i++) order[i] = scores + i;
    qsort(order, count, sizeof *order, best_score_first);
}

#endif
