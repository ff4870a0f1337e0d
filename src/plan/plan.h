/* Operations as data. A public kernel submits one; a forward pass is a list of them, over a batch of (sequence,
 * position, token) rows.
 *
 * A model writes the list once and any back end runs it, for a prompt, for one new token, or for many sequences at
 * once. The operations are as coarse as the best fused kernels, so no back end has to find patterns in them.
 * docs/numerics.md defines their results. Pointers are into the device's memory, except in a graph (graph.h). */
#ifndef LS_PLAN_PLAN_H
#define LS_PLAN_PLAN_H

#include "numerics/attention.h"
#include "numerics/delta.h"
#include "numerics/routing.h"
#include "numerics/sampling.h"
#include "plan/rows.h"
#include "quant/weight.h"

/* Each operation: its kind, its reference (ls_cpu_NAME), and its operands in a graph besides src and dst. */
/* clang-format off */
#define LS_EACH_OP(X) \
    /* dst = the table's row for the id in src or, with no src, for the batch's token */ \
    X(LS_OP_EMBED, embed, READS(embed.table)) \
    /* dst = the cosine of each RoPE pair at the position, then the sines */ \
    X(LS_OP_ANGLES, angles, READS(steps)) \
    /* dst = epilogue(weights * norm(src)) */ \
    X(LS_OP_MATMUL, matmul, READS(matmul.gamma) READS(matmul.weights) READS(matmul.scale) READS(matmul.bias) \
      READS(matmul.experts.routes) READS(matmul.branch.rows) READS(matmul.branch.gamma) WRITES(matmul.branch.sum) \
      READS(matmul.scales)) \
    /* appends any keys and values to the cache, and attends with any queries in src */ \
    X(LS_OP_ATTENTION, attention, READS(attention.keys) READS(attention.values) READS(attention.angles) \
      READS(attention.query_norm) READS(attention.key_norm) READS(attention.sinks)) \
    /* an encoder's attention: each query in src sees every key of its own sequence, and nothing is cached */ \
    X(LS_OP_PACKED_ATTENTION, packed_attention, READS(attention.keys) READS(attention.values)) \
    /* dst = those rows of src that want outputs; later operations of other kinds run on these alone */ \
    X(LS_OP_SELECT, select, ) \
    /* the same for one row of each sequence, but dst = the mean of src from that row to the sequence's end */ \
    X(LS_OP_POOL, pool, ) \
    /* samples tokens from the logits in src */ \
    X(LS_OP_SAMPLE, sample, ) \
    /* dst = a softmax or a norm of src */ \
    X(LS_OP_NORMALIZE, normalize, READS(normalize.gamma) READS(normalize.bias) READS(normalize.addend) \
      WRITES(normalize.sum)) \
    /* dst = ls_mapped(src, other) */ \
    X(LS_OP_MAP, map, READS(map.other)) \
    /* dst = src, bit for bit */ \
    X(LS_OP_COPY, copy, ) \
    /* dst = src, with some pairs of each head rotated */ \
    X(LS_OP_ROPE, rope, READS(rope.positions)) \
    /* dst = the Hadamard transform of each block of src, times the factors */ \
    X(LS_OP_HADAMARD, hadamard, READS(hadamard.factors) READS(hadamard.sources)) \
    /* dst = the int8 codes of src or, if dst is f32, what they leave out of it */ \
    X(LS_OP_QUANTIZE, quantize, WRITES(quantize.scales)) \
    /* dst = an ls_route for each slot: the experts with the largest logits in src, the largest first */ \
    X(LS_OP_ROUTE, route, ) \
    /* dst += each of the row's slots of src in turn, times its route's weight */ \
    X(LS_OP_MIX, mix, READS(mix.routes)) \
    /* dst = a delta net's queries, keys and values, from their projections in src */ \
    X(LS_OP_CONVOLVE, convolve, LS_DELTA_OPERANDS) \
    /* takes those in src through the delta net's state */ \
    X(LS_OP_DELTA, delta, LS_DELTA_OPERANDS)
#define LS_DELTA_OPERANDS \
    READS(delta.taps) READS(delta.steps) READS(delta.strengths) READS(delta.step_biases) READS(delta.rates)
/* clang-format on */

#define LS_OP_KIND(kind, name, operands) kind,
typedef enum { LS_EACH_OP(LS_OP_KIND) LS_OP_KINDS } ls_op_kind;

typedef enum { LS_BY_TOKEN, LS_BY_POSITION, LS_BY_TOKEN_TYPE } ls_embed_key;

typedef struct {
    ls_matrix table;
    float scale;
    ls_embed_key by; /* what of the batch's row picks the table's */
} ls_embed_op;

/* What a matmul does with its product y. All but the first need a dst of f32. */
typedef enum {
    LS_STORE,     /* dst = y */
    LS_ADD,       /* dst = dst + y */
    LS_ACTIVATE,  /* dst = activation(y) */
    LS_GATE,      /* dst = activation(dst) * y */
    LS_GATE_PAIRS /* dst[i] = activation(y[2i]) * y[2i + 1] */
} ls_epilogue;

/* A residual branch that has yet to go through its RMS norm and be added: the matmul's input is src + norm(rows), which
 * `sum` receives. All are f32 and aligned to 16 bytes, and `sum` overlaps neither of the others. */
typedef struct {
    ls_rows rows, sum;
    const float *gamma; /* NULL for no branch */
} ls_branch;

/* The weights, their scales and their biases are a stack of `count`, of which each row of dst takes its route's. */
typedef struct {
    const ls_route *routes; /* NULL for one matrix. Otherwise src is f32, and has no branch */
    uint32_t count;
    uint32_t sharing; /* adjacent rows of dst that are made from one row of src */
} ls_experts;

/* A GPU multiplies tiles of rows, so it gives each row a place beside the others of its expert, who start a tile. */
typedef struct {
    uint32_t row, expert; /* the row is LS_NO_ROW in the padding */
} ls_place;

#define LS_NO_ROW 0xFFFFFFFFU

LS_INLINE size_t ls_most_places(const ls_experts *experts, size_t rows, size_t tile) {
    return (rows + (rows < experts->count ? rows : experts->count) * (tile - 1)) / tile * tile;
}

typedef struct {
    ls_matrix weights;
    ls_experts experts;
    ls_branch branch;   /* only beside a gamma */
    const float *gamma; /* of an RMS norm of the input, which is then f32 and aligned to 16 bytes; NULL for no norm */
    const float *scale, *bias; /* y = product * scale + bias, with one for each row of the weights, or NULL */
    float epsilon;
    ls_epilogue epilogue;
    ls_activation activation;
    ls_rows scales; /* of a src that is int8 already */
} ls_matmul_op;

/* Sequences that lie one after another in an operation's rows. The first starts at row 0, and each ends where the next
 * starts or the rows end. Any may be empty. Starts that fall give results that mean nothing, but no stray access. */
typedef struct {
    const uint32_t *starts;
    uint32_t count;
} ls_sequences;

enum { LS_MAX_PACKED_HEAD = 128 };

/* LS_OP_PACKED_ATTENTION has only the keys, the values, the three sizes, the scale and the sequences. A query gets the
 * bits that it would from LS_OP_ATTENTION as its sequence's last. */
typedef struct {
    ls_rows keys, values; /* in a graph, one without them reads the cache of the last of its kind that has them */
    ls_rows angles;       /* if present, queries and keys are rotated first */
    const float *query_norm, *key_norm; /* unless NULL, each head of those goes through an RMS norm before that */
    const float *sinks;                 /* for each head, or NULL; never beside those gammas */
    float epsilon;
    size_t cache_offset;  /* where this layer's chunks, one for each KV head, start in a page */
    uint32_t first_table; /* sequence s has its pages in table first_table + s */
    uint32_t heads, kv_heads, head_size;
    uint32_t window; /* see ls_oldest_key */
    float scale;     /* of the scores */
    /* Outside a plan, the rows are one sequence from `position` on, and its pages are a ring. */
    uint32_t position, ring_pages;
    uint8_t *ring;
    ls_sequences sequences; /* outside a plan, where there are no runs. At least one */
} ls_attention_op;

/* In a plan, the batch has the samples and receives the tokens. Outside one, each row of src has a sample, made from
 * this, and dst receives the tokens. */
typedef struct {
    ls_sample_args settings; /* all but its random number and its row */
    uint64_t seed;
    uint32_t choice, position;
    ls_rows positions;
    bool greedy;                 /* the token is the most likely, whatever the temperature */
    ls_rows probabilities, sums; /* see ls_sampling_softmax */
    /* Unless NULL, each row's own sample. The settings then only show whether any has a temperature, or cuts. */
    const ls_sample_args *each;
} ls_sample_op;

typedef struct {
    ls_row_kind kind;
    float scale; /* of a softmax's input; 1 for a norm */
    float epsilon;
    ls_rows gamma, bias;
    ls_rows addend, sum; /* if present, the norm is of src + addend, which `sum` receives */
} ls_normalize_op;

/* Up to here, LS_OP_NORMALIZE needs no scratch memory. */
enum { LS_WIDEST_WITHOUT_SCRATCH = 16384 };

typedef struct {
    ls_map_kind kind;
    ls_activation activation;
    ls_rows other;
} ls_map_op;

enum { LS_ROPE_PAIRS = 128 };

typedef struct {
    const uint64_t *steps;    /* in the host's memory, for these pairs */
    size_t first_pair, pairs; /* up to LS_ROPE_PAIRS */
    size_t head_size;
    ls_pairing pairing;
    uint32_t position;
    ls_rows positions;
} ls_rope_op;

enum { LS_MIN_HADAMARD = 32, LS_MAX_HADAMARD = 1024 };

/* Its src and dst are f32, aligned to 16 bytes, and of whole quads. They may be the same if there are no sources. */
typedef struct {
    const float *factors;    /* for each column, before the transform: its sign over the square root of the size */
    const uint32_t *sources; /* unless NULL, the column of src that each takes */
    uint32_t
        size; /* of a block: a power of two within those limits that divides the width; or 1, to only move columns */
} ls_hadamard_op;

typedef struct {
    ls_layout layout; /* of the weights whose input this would be */
    ls_rows scales;   /* of the codes. What they leave out has none, and needs a layout with blocks */
} ls_quantize_op;

typedef struct {
    const ls_route *routes;
    uint32_t slots;
} ls_mix_op;

/* For LS_OP_CONVOLVE and LS_OP_DELTA, whose src and dst are f32 and aligned to 16 bytes. */
typedef struct {
    ls_delta_heads heads;
    float query_scale;
    size_t state_offset;      /* in floats: where this layer's part starts */
    const float *taps;        /* [tap][channel] */
    ls_rows steps, strengths; /* for each value head: see ls_delta_decay, and what goes through a sigmoid */
    const float *step_biases, *rates;
} ls_delta_op;

typedef struct {
    ls_op_kind kind;
    char name[32];
    bool selected;   /* comes after LS_OP_SELECT */
    uint32_t slots;  /* unless 0, dst has this many rows for each of the batch's */
    unsigned device; /* among its graph's */
    ls_rows dst, src;
    union {
        ls_embed_op embed;
        const uint64_t *steps; /* see ls_rope_angle */
        ls_matmul_op matmul;
        ls_attention_op attention;
        ls_sample_op sample;
        ls_normalize_op normalize;
        ls_map_op map;
        ls_rope_op rope;
        ls_hadamard_op hadamard;
        ls_quantize_op quantize;
        ls_mix_op mix;
        ls_delta_op delta;
    };
} ls_op;

/* What a back end runs: operations, and the largest batches that it must take them through. */
typedef struct {
    ls_op *ops;
    size_t count;
    size_t max_rows, sequences;
    size_t max_pages;   /* in a table. A page is the cache of all layers of one kind, for LS_CHUNK tokens */
    size_t max_outputs; /* the rows of a batch that may want logits or a sample */
    size_t max_states;  /* a state is that of all recurrent layers after some tokens. They are numbered from 1 */
} ls_plan;

/* Each sequence has a table of pages for each kind of layer. A last table has the states, by number. */
typedef enum { LS_FULL_LAYERS, LS_WINDOWED_LAYERS, LS_LAYER_KINDS } ls_layer_kind;

LS_INLINE ls_layer_kind ls_attention_kind(const ls_attention_op *a) {
    return a->window ? LS_WINDOWED_LAYERS : LS_FULL_LAYERS;
}
LS_INLINE size_t ls_first_table(const ls_plan *plan, ls_layer_kind kind) { return kind * plan->sequences; }
LS_INLINE size_t ls_state_table(const ls_plan *plan) { return ls_first_table(plan, LS_LAYER_KINDS); }
LS_INLINE size_t ls_table_entries(const ls_plan *plan) {
    return ls_state_table(plan) * plan->max_pages + 1 + plan->max_states;
}

typedef struct {
    int32_t token;
    uint32_t sequence, position;
    /* The state that its sequence starts this pass from, or 0 for zeros; and the one that receives what this row
     * leaves, or 0 for none. A sequence's last row always has one. No state is both read and written in a pass.
     * An encoder has no states, and takes the token's type from `load`. */
    uint16_t load, save;
} ls_batch_row;

/* The rows of a sequence are adjacent, at consecutive positions, and their pages are mapped. */
typedef struct {
    ls_batch_row *rows;
    uint32_t *outputs; /* the rows that want logits */
    ls_sample_args *samples;
    int32_t *sampled; /* receives a token for each sample */
    uint32_t *runs;   /* in an encoder, or a plan with states: the first row of each sequence */
    size_t row_count, output_count, sample_count, run_count;
    bool only_samples; /* each row is of another sequence and is sampled from, and nobody reads the logits */
    /* Unless NULL, that is so, and the next batch is expected to be the sampled tokens at the next positions, with
     * these samples. Their pages are mapped, and a back end may start on it. */
    const ls_sample_args *next_samples;
    uint16_t *next_saves; /* for each row, where that batch is to leave its state */
} ls_batch;

LS_INLINE size_t ls_op_slots(const ls_op *op) { return op->slots ? op->slots : 1; }

/* Of dst, or of the samples; and the most that there can be. */
LS_INLINE size_t ls_op_rows(const ls_op *op, const ls_batch *batch) {
    if (op->kind == LS_OP_SAMPLE) return batch->sample_count;
    return (op->selected ? batch->output_count : batch->row_count) * ls_op_slots(op);
}

LS_INLINE size_t ls_op_most_rows(const ls_op *op, const ls_plan *plan) { return plan->max_rows * ls_op_slots(op); }

/* ---- What a row needs, from the batch's array if there is one, and otherwise from the operation ---- */

LS_INLINE ls_batch_row ls_attention_row(const ls_attention_op *a, const ls_batch_row *rows, size_t r) {
    const ls_batch_row own = {0, 0, a->position + (uint32_t)r, 0, 0};
    return rows ? rows[r] : own;
}

/* The convolution's inputs for a row, the oldest first: earlier rows of its sequence, or else what the state has, which
 * is NULL for zeros. */
LS_INLINE void ls_convolution_inputs(const float *inputs[LS_TAPS], const ls_op *op, const ls_batch_row *rows, size_t r,
                                     const float *state) {
    size_t present = 0;
    for (size_t back = 0; back < LS_TAPS; back++) {
        const bool in_batch = back <= r && rows[r - back].sequence == rows[r].sequence;
        present += in_batch;
        inputs[LS_TAPS - 1 - back] = in_batch ? (const float *)ls_row_at(op->src, r - back)
                                     : state  ? state + (LS_TAPS - 2 + present - back) * op->src.width
                                              : NULL;
    }
}

/* Rows [first, end). */
typedef struct {
    uint32_t first, end;
} ls_row_range;

LS_INLINE ls_row_range ls_sequence_rows(ls_sequences sequences, uint32_t index, uint32_t rows) {
    const uint32_t first = sequences.starts[index],
                   next = index + 1 < sequences.count ? sequences.starts[index + 1] : rows;
    const uint32_t end = next < rows ? next : rows;
    const ls_row_range range = {first < end ? first : end, end};
    return range;
}

/* A GPU cuts the sequences into tiles with no list of them: sequence s has the tiles from number starts[s] / tile + s
 * on, which leaves it room for all its rows. Some of this many are empty. */
LS_INLINE size_t ls_packed_tiles(size_t rows, size_t sequences, size_t tile) { return rows / tile + sequences; }

LS_INLINE size_t ls_embedded_id(const ls_op *op, const ls_batch_row *rows, size_t r) {
    if (op->src.data) return (size_t)ls_get_integer(op->src, r);
    if (op->embed.by == LS_BY_TOKEN) return (size_t)rows[r].token;
    return op->embed.by == LS_BY_POSITION ? rows[r].position : rows[r].load;
}

LS_INLINE ls_sample_args ls_sample_args_of(const ls_sample_op *d, const ls_sample_args *samples, uint32_t r) {
    if (samples || d->each) return (samples ? samples : d->each)[r];
    const uint32_t offset = d->positions.data ? (uint32_t)ls_get_integer(d->positions, r) : 0;
    ls_sample_args sample = d->settings;
    sample.random = ls_sample_random(d->seed, d->choice + r, d->position + offset);
    sample.output = r;
    return sample;
}

/* One below zero is in two's complement, which suits a phase that wraps at 2^64. */
LS_INLINE uint64_t ls_rope_position(const ls_rope_op *rope, size_t r) {
    return rope->position + (rope->positions.data ? (uint64_t)ls_get_integer(rope->positions, r) : r);
}

#endif
