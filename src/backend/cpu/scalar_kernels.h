/* The kernels that are scalar on every instruction set. Each set compiles its own copy, since in code for any x86-64 an
 * fma is a call to the C library. */
#ifndef LS_BACKEND_CPU_SCALAR_KERNELS_H
#define LS_BACKEND_CPU_SCALAR_KERNELS_H

#include "backend/cpu/kernels.h"
#include "base/memory.h"

static inline ls_summary ls_merge_chunks(ls_row_kind kind, const ls_summary *chunks, size_t stride, size_t width) {
    const size_t count = LS_CEIL_DIV(width, LS_SUM_CHUNK);
    if (count == 1) return *chunks;
    ls_pair_sum sum, squares;
    sum.count = squares.count = 0;
    float origin = kind == LS_RMS_NORM ? 0 : chunks->origin;
    if (ls_is_softmax(kind)) {
        for (size_t c = 1; c < count; c++) origin = LS_MAX(origin, chunks[c * stride].origin);
    } else if (kind == LS_LAYER_NORM) {
        for (size_t c = 0; c < count; c++)
            ls_pair_sum_add(&sum, ls_mean_term(chunks[c * stride], (float)ls_chunk_length(width, c), origin));
        origin = fmaf(ls_pair_sum_total(&sum), 1.0F / (float)width, origin);
        sum.count = 0;
    }
    for (size_t c = 0; c < count; c++) {
        ls_summary chunk = chunks[c * stride];
        if (ls_is_softmax(kind)) chunk.sum *= ls_softmax_rescale(chunk, origin);
        if (kind == LS_LAYER_NORM) chunk = ls_recentre(chunk, (float)ls_chunk_length(width, c), origin);
        if (kind != LS_RMS_NORM) ls_pair_sum_add(&sum, chunk.sum);
        if (!ls_is_softmax(kind)) ls_pair_sum_add(&squares, chunk.squares);
    }
    return (ls_summary){.origin = origin, .sum = ls_pair_sum_total(&sum), .squares = ls_pair_sum_total(&squares)};
}

static inline void ls_scale_chunks(ls_scaling *restrict out, const ls_summary *chunks, size_t count, ls_row_kind kind,
                                   const ls_summary *rows, size_t row_stride, const ls_row_constants *constants) {
    const ls_row_constants c = *constants;
    if (rows) {
        for (size_t i = 0; i < count; i++) out[i] = ls_row_scaling(kind, rows[i * row_stride], chunks[i], true, c);
        return;
    }
    switch (kind) { /* a constant kind lets the compiler take several short rows at once */
#define CASE(KIND)                                                                                                     \
    case KIND:                                                                                                         \
        for (size_t i = 0; i < count; i++) out[i] = ls_row_scaling(KIND, chunks[i], chunks[i], false, c);              \
        break;
        CASE(LS_SOFTMAX) CASE(LS_LOG_SOFTMAX) CASE(LS_LAYER_NORM) CASE(LS_RMS_NORM)
#undef CASE
    }
}

static inline void ls_rope_angles(float *restrict angles, const uint64_t *steps, size_t pairs, uint64_t position) {
    for (size_t i = 0; i < pairs; i++) {
        const ls_angle angle = ls_rope_angle(steps[i], position);
        angles[i] = angle.cos;
        angles[i + pairs] = angle.sin;
    }
}

static inline void ls_finish_query(ls_query *query, size_t head_size) {
    const float inverse = 1.0F / query->softmax.row_sum;
    for (size_t c = 0; c < ls_padded_head(head_size); c++) query->sums[c] = ls_attended(query->sums[c], inverse);
}

#endif
