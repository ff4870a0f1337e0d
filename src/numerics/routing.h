/* The scalar maths of expert routing (docs/numerics.md), shared by C and CUDA. */
#ifndef LS_NUMERICS_ROUTING_H
#define LS_NUMERICS_ROUTING_H

#include "numerics/rows.h"

enum { LS_MAX_EXPERTS = 256, LS_MAX_CHOSEN = 8 };

/* One of a token's choices. The expert's number is a float too, so that routes can be traced like any result. */
typedef struct {
    float expert, weight;
} ls_route;

/* Element i of the softmax of the chosen logits, the largest first, which are padded with -infinity. */
LS_INLINE float ls_route_weight(const float logits[LS_MAX_CHOSEN], size_t i) {
    const float origin = ls_softmax_origin(logits[0]);
    float e[LS_MAX_CHOSEN];
    for (size_t j = 0; j < LS_MAX_CHOSEN; j++) e[j] = ls_exp(logits[j] - origin);
    const float sum = ((e[0] + e[1]) + (e[2] + e[3])) + ((e[4] + e[5]) + (e[6] + e[7]));
    return ls_exp(logits[i] - origin) * ls_softmax_factor(sum);
}

#endif
