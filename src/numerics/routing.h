/* The scalar maths of expert routing (docs/numerics.md), for C, CUDA and GLSL. */
#ifndef LS_NUMERICS_ROUTING_H
#define LS_NUMERICS_ROUTING_H

#include "numerics/rows.h"

#ifndef LS_GLSL
enum { LS_MAX_EXPERTS = 256, LS_MAX_CHOSEN = 8 };
#endif

/* One of a token's choices. The expert's number is a float too, so that routes can be traced like any result. */
LS_STRUCT(ls_route) { float expert, weight; };

/* The softmax, at `own`, of the chosen logits, the largest first, which are padded with -infinity. */
LS_INLINE float ls_route_weight(const float logits[LS_MAX_CHOSEN], float own) {
    const float origin = ls_softmax_origin(logits[0]);
    float e[LS_MAX_CHOSEN];
    LS_EACH (j, LS_MAX_CHOSEN) e[j] = ls_exp(ls_fsub(logits[j], origin));
    const float sum =
        ls_fadd(ls_fadd(ls_fadd(e[0], e[1]), ls_fadd(e[2], e[3])), ls_fadd(ls_fadd(e[4], e[5]), ls_fadd(e[6], e[7])));
    return ls_fmul(ls_exp(ls_fsub(own, origin)), ls_softmax_factor(sum));
}

#endif
