/* What the host and the shaders agree on. This file is both C and GLSL, and in C it checks the numbers that it repeats.
 * Each shader's arguments are one struct of at most 128 bytes, the push constants that every device has. Memory is
 * reached by address, so there are no descriptors. Specialization constants let one source serve every format and
 * device. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_INTERFACE_H
#define LS_BACKEND_VULKAN_RUNTIME_INTERFACE_H

/* clang-format off */
#ifdef __STDC__
#include "plan/plan.h"
#define LS_VK_NUMBER(name, value) enum { LS_VK_##name = (value) };
#define LS_VK_SAME(name, value) _Static_assert(LS_##name == (value), "the shaders have another " #name);
#else
#define LS_STRUCT(name) struct name
#define LS_VK_NUMBER(name, value) const uint name = value;
#define LS_VK_SAME(name, value) const uint name = value, LS_##name = value; /* src/numerics uses the second */
const int LS_NO_TOKEN = -1;
#endif

LS_VK_SAME(F32, 0) LS_VK_SAME(F16, 1) LS_VK_SAME(BF16, 2) LS_VK_SAME(I8, 3) LS_VK_SAME(I64, 5)
LS_VK_SAME(SOFTMAX, 0) LS_VK_SAME(LOG_SOFTMAX, 1) LS_VK_SAME(LAYER_NORM, 2) LS_VK_SAME(RMS_NORM, 3)
LS_VK_SAME(SILU, 0) LS_VK_SAME(RELU_SQUARED, 1) LS_VK_SAME(GELU, 2) LS_VK_SAME(SIGMOID, 3) LS_VK_SAME(CLAMPED_SILU, 4)
LS_VK_SAME(GELU_ERF, 5) LS_VK_SAME(MAP_ACTIVATE, 0) LS_VK_SAME(MAP_GATE, 1) LS_VK_SAME(MAP_ADD, 2)
LS_VK_SAME(STORE, 0) LS_VK_SAME(ADD, 1) LS_VK_SAME(ACTIVATE, 2) LS_VK_SAME(GATE, 3) LS_VK_SAME(GATE_PAIRS, 4)
LS_VK_SAME(SUM_LANES, 256) LS_VK_SAME(SUM_CHUNK, 1024) LS_VK_SAME(QUAD, 4) LS_VK_SAME(CHUNK, 64)
LS_VK_SAME(BLOCK, 32) LS_VK_SAME(SPAN, 256) LS_VK_SAME(CHAINS, 4) LS_VK_SAME(MAX_COLUMNS, 32768)
LS_VK_SAME(PANEL, 16) LS_VK_SAME(STRIP, 64) LS_VK_SAME(VECTOR_BYTES, 64) LS_VK_SAME(HALVES_BYTES, 32)
LS_VK_SAME(ROW_SCALES, 1 << 16) LS_VK_SAME(BLOCK_SCALES, 1 << 17) LS_VK_SAME(SPAN_SCALES, 1 << 18)
LS_VK_SAME(MINIMA, 1 << 19) LS_VK_SAME(SUBSCALES_16, 1 << 20) LS_VK_SAME(SUBSCALES_32, 1 << 21)
LS_VK_SAME(CODEBOOK, 1 << 22) LS_VK_SAME(FLOATING, 1 << 23) LS_VK_SAME(FLOAT_BF16, 1 << 24)
LS_VK_SAME(FP4_CODEBOOK, 1 << 25) LS_VK_SAME(POWERS, 1 << 26) LS_VK_SAME(GRID, 1 << 27) LS_VK_SAME(GRID_HEADER, 64)
LS_VK_SAME(BLOCK_GRID, 1 << 28) LS_VK_SAME(CENTRES, 1 << 29) LS_VK_SAME(CENTRE_SHIFT, 6) LS_VK_SAME(EIGHTHS, 1 << 30)
LS_VK_SAME(MAX_EXPERTS, 256) LS_VK_SAME(MAX_CHOSEN, 8) LS_VK_SAME(NO_ROW, 0xFFFFFFFFU)
LS_VK_SAME(TAPS, 4) LS_VK_SAME(MAX_DELTA_SIZE, 128) LS_VK_SAME(DELTA_CHAINS, 8) LS_VK_SAME(DELTA_ROUND, 32)

/* The specialization constants: an id, a field of ls_vk_variant, and a name in the shaders. */
#define LS_VK_EACH_CONSTANT(X)                                                                                         \
    X(0, group, GROUP)                 /* threads in a workgroup */                                                    \
    X(1, subgroup, SUBGROUP)           /* a power of two from 4 on */                                                  \
    X(2, fuses, FUSES)                 /* the device's fma rounds once */                                              \
    X(3, flushes, FLUSHES)             /* it flushes subnormals by itself */                                           \
    X(4, halves, HALVES)               /* it converts to and from f16 as IEEE 754 says */                              \
    X(5, matrix_rows, MATRIX_ROWS)     /* the shape of its int8 cooperative matrices */                                \
    X(6, matrix_tokens, MATRIX_TOKENS)                                                                                 \
    X(7, matrix_depth, MATRIX_DEPTH)                                                                                   \
    X(8, aligned, ALIGNED)             /* the operands are whole octets, aligned to 16 bytes */                        \
    X(9, type, TYPE)                   /* of the main operands, or ANY_TYPE */                                         \
    X(10, kind, KIND)                  /* these three mean what each shader says */                                    \
    X(11, step, STEP)                                                                                                  \
    X(12, size, SIZE)                                                                                                  \
    X(13, extras, EXTRAS)              /* the steps that an operation may have */                                      \
    X(14, traits, LAYOUT)              /* an ls_layout, and two of its sizes */                                        \
    X(15, block_bytes, BLOCK_BYTES)                                                                                    \
    X(16, span_bytes, SPAN_BYTES)                                                                                      \
    X(17, half_rows, HALF_ROWS)        /* the shape of its f16 cooperative matrices */                                 \
    X(18, half_columns, HALF_COLUMNS)                                                                                  \
    X(19, half_depth, HALF_DEPTH)                                                                                      \
    X(20, levels_0, LEVELS_0)          /* the layout's codebook, a word at a time */                                   \
    X(21, levels_1, LEVELS_1)                                                                                          \
    X(22, levels_2, LEVELS_2)                                                                                          \
    X(23, levels_3, LEVELS_3)

#define LS_VK_GROUP_ID 24 /* GROUP again, for the workgroup's size itself */

LS_VK_NUMBER(OCTET, 8) /* the adjacent elements that a thread takes together */
LS_VK_NUMBER(ANY_TYPE, 7)
LS_VK_NUMBER(LARGEST_GROUP, 512)
LS_VK_NUMBER(PRODUCT_GROUP, 128) LS_VK_NUMBER(PRODUCT_COLUMNS, 64) LS_VK_NUMBER(SLICE, 16) /* see product.glsl */
LS_VK_NUMBER(FORM_C4, 8) LS_VK_NUMBER(FORM_STRIDE, 16)

/* An ls_rows. No allocation reaches 4 GiB, so offsets within an operand have 32 bits. */
LS_STRUCT(ls_vk_rows) {
    uint32_t low, high; /* of the address, which is 0 if the operand is absent */
    uint32_t form;      /* the type, any FORM_C4, and the stride times FORM_STRIDE */
};

/* ---- Rows ---- */

/* A row is one team's, or goes through the three steps after that. */
LS_VK_NUMBER(WHOLE_ROW, 0) LS_VK_NUMBER(SUMMARIZE, 1) LS_VK_NUMBER(MERGE, 2) LS_VK_NUMBER(RESCALE, 3)
LS_VK_NUMBER(CHUNK_TEAM, 32) /* threads that hold the lanes of a row sum */

LS_STRUCT(ls_vk_normalize) {
    uint64_t summaries; /* an ls_summary for each chunk of a row and then one for the row */
    ls_vk_rows src, addend, dst, sum, gamma, bias;
    uint32_t rows, width;
    float scale, epsilon, inverse_width;
};

LS_STRUCT(ls_vk_map) {
    ls_vk_rows src, other, dst;
    uint32_t rows, width, kind, activation;
};

LS_VK_SAME(MAX_HADAMARD, 1024)

LS_STRUCT(ls_vk_hadamard) {
    uint64_t factors, sources;
    ls_vk_rows src, dst;
    uint32_t rows, width, size;
};

/* Sizes are in the units that it moves. */
LS_STRUCT(ls_vk_copy) {
    uint64_t src, dst, picks; /* if there are picks, row r is row picks[r] of src */
    uint32_t rows, width, src_stride, dst_stride;
};

LS_STRUCT(ls_vk_pool) {
    uint64_t outputs, runs;
    ls_vk_rows src, dst;
    uint32_t sequences, rows, width;
};

LS_STRUCT(ls_vk_rope) {
    uint64_t steps, batch; /* with a batch, its rows have the positions, and dst gets the angles themselves */
    ls_vk_rows src, dst, positions;
    uint32_t rows, heads, head_size, first_pair, pairs, adjacent, position;
};

/* ---- Weights ---- */

LS_STRUCT(ls_vk_matrix) {
    uint64_t data;
    uint32_t rows, spans, blocks, panel_bytes;
};

LS_STRUCT(ls_vk_embed) {
    ls_vk_matrix table;
    ls_vk_rows ids, dst;
    uint32_t rows, width;
    float scale;
};

LS_VK_NUMBER(ROUTED, 1) /* the STEP of a matmul that has experts, and of its quantizer */

LS_STRUCT(ls_vk_input) {
    uint64_t gamma, branch_gamma;
    ls_vk_rows src, branch, sum; /* if ROUTED, the branch has the routes' address, and their sharing as its form */
    uint32_t width;
    float epsilon;
};

LS_STRUCT(ls_vk_output) {
    uint64_t scale, bias;
    ls_vk_rows dst;
    uint32_t ending; /* the epilogue, and the activation times ENDING_ACTIVATION */
};
LS_VK_NUMBER(ENDING_ACTIVATION, 8)

/* A step that lasts microseconds spends much of them fetching its instructions, so what cannot happen is left out. */
LS_VK_NUMBER(WITH_NORM, 1) LS_VK_NUMBER(WITH_BRANCH, 2) LS_VK_NUMBER(WITH_ADJUSTMENTS, 4)
LS_VK_NUMBER(WITH_ACTIVATION, 8) LS_VK_NUMBER(WITH_16_BITS, 16) LS_VK_NUMBER(WITH_SHORT_SPAN, 32)
LS_VK_NUMBER(WITH_ADDEND, 64) LS_VK_NUMBER(WITH_GAMMA, 128) LS_VK_NUMBER(WITH_BIAS, 256)
LS_VK_NUMBER(WITH_OTHER_TYPES, 512) /* of a gamma or a bias */
LS_VK_NUMBER(WITH_ALL, 1023)

/* What the quantizer makes. TILE_COPY is from codes that the caller brings. */
LS_VK_NUMBER(TILE_CODES, 0) LS_VK_NUMBER(TILE_FLOATS, 1) LS_VK_NUMBER(TILE_GRID, 2) LS_VK_NUMBER(TILE_COPY, 3)
LS_VK_NUMBER(TILE_SUBSCALED, 4) LS_VK_NUMBER(CODES, 5) LS_VK_NUMBER(REMAINDER, 6)
LS_VK_NUMBER(TILE_TOKENS, 64)
LS_VK_NUMBER(HALF_BLOCK, 16)

/* The input of tiles, padded to whole spans and to a pitch of whole tiles. */
LS_STRUCT(ls_vk_prepared) {
    uint64_t values; /* [token][column], as int8 or f32. On the grid, f16 in the slices of product.glsl */
    uint64_t scales; /* [block][pitch]. If those are sub-scales, the spans' own follow */
    uint64_t sums;   /* [half block][pitch], of the codes; 0 if the weights have no minima or centres */
    uint64_t places; /* if ROUTED, each token is one of these */
    uint32_t tokens, pitch;
};

LS_STRUCT(ls_vk_quantize) {
    ls_vk_input x;
    ls_vk_prepared prepared;
    ls_vk_rows dst, scales;
};

LS_STRUCT(ls_vk_matmul_few) {
    ls_vk_input x;
    ls_vk_matrix w;
    ls_vk_output y;
    uint32_t side_by_side, panels; /* a workgroup takes this many spans at once, of each of this many panels */
};

LS_STRUCT(ls_vk_matmul_tiles) {
    ls_vk_prepared x;
    ls_vk_matrix w;
    ls_vk_output y;
};
LS_VK_NUMBER(CODE_TILE_GROUP, 128) LS_VK_NUMBER(FLOAT_TILE_GROUP, 256)

/* ---- Experts ---- */

LS_VK_NUMBER(CHOOSE, 0) LS_VK_NUMBER(GROUP_ROWS, 1) LS_VK_NUMBER(MIX, 2)

LS_STRUCT(ls_vk_experts) {
    uint64_t routes, places;
    ls_vk_rows src, dst;
    uint32_t rows, slots;
    uint32_t width; /* the number of experts, of places or of columns */
};

/* ---- The delta net ---- */

LS_STRUCT(ls_vk_delta) {
    uint64_t batch, runs, states, taps, step_biases, rates;
    ls_vk_rows src, dst, steps, strengths;
    uint32_t rows, key_heads, value_heads;
    uint32_t state_offset; /* in bytes */
    float query_scale;
};

/* ---- Attention ---- */

LS_VK_NUMBER(WITH_SINKS, 1) /* as the KIND */
LS_VK_NUMBER(IN_PAGES, 0) LS_VK_NUMBER(IN_RING, 1) /* with a batch, and with none */
/* For packed sequences, the cache is scratch memory, with the chunks numbered as ls_packed_tiles says. `batch` has their
 * starts, `pages` their count, `start` that of the rows, and `extra` the row or the tile that a launch begins with. */
LS_VK_NUMBER(PACKED, 2)
LS_VK_NUMBER(ROW_GROUP, 256)     /* a thread for each key of... */
LS_VK_NUMBER(ROUND_CHUNKS, 4)    /* ...these many chunks */
LS_VK_NUMBER(QUERY_TILE, 32)
LS_VK_NUMBER(PARTIAL_HEADER, 4)    /* floats before a chunk's sums: its ls_chunk_summary */

LS_STRUCT(ls_vk_attention) {
    uint64_t cache; /* with a batch, the first of the tables of pages; with none, a ring */
    uint64_t batch;
    uint64_t extra; /* the tiles; or, if the chunks are split among workgroups, their partial results */
    uint64_t query_norm, key_norm; /* WITH_SINKS, the first has those instead */
    ls_vk_rows src, dst, keys, values, angles;
    uint32_t heads_and_kv_heads, head_size_and_splits; /* 16 bits each, the first named in the lower half */
    uint32_t window;
    uint32_t pages; /* in a table or in the ring */
    uint32_t start; /* with a batch, the layer's offset in a page; with none, the first row's position */
    float scale, epsilon;
};

/* ---- Sampling ---- */

LS_VK_NUMBER(FIND_BEST, 0) LS_VK_NUMBER(LIST_TOKENS, 1) LS_VK_NUMBER(PICK, 2)
LS_VK_NUMBER(SAMPLE_HEADER_BYTES, 16) LS_VK_NUMBER(CANDIDATE_BYTES, 16)

LS_STRUCT(ls_vk_sample) {
    uint64_t samples; /* an ls_sample_args for each row; if 0, they are made from the fields below */
    uint64_t scratch; /* for each row, a header, a key for each block, and the candidates */
    uint64_t seed, top_p;
    ls_vk_rows src, dst, positions, probabilities, sums;
    uint32_t rows, width, greedy, choice, position, top_k, least_weight;
    float temperature;
};

/* ---- The self-test: each case is a few words of input, and gives a word for each of these ---- */

LS_VK_NUMBER(PROBE_INPUTS, 4)
LS_VK_NUMBER(PROBE_ADD, 0) LS_VK_NUMBER(PROBE_MULTIPLY, 1) LS_VK_NUMBER(PROBE_COMPARE, 2)
LS_VK_NUMBER(PROBE_TO_F16, 3) LS_VK_NUMBER(PROBE_FROM_F16, 4) LS_VK_NUMBER(PROBE_FMA, 5)
LS_VK_NUMBER(PROBE_UNFUSED, 6) LS_VK_NUMBER(PROBE_DIVIDE, 7) LS_VK_NUMBER(PROBE_ROOT, 8)
LS_VK_NUMBER(PROBE_FROM_INTEGER, 9) LS_VK_NUMBER(PROBE_EXP, 10) LS_VK_NUMBER(PROBE_SUBGROUPS, 11)
LS_VK_NUMBER(PROBE_DOT, 12) LS_VK_NUMBER(PROBE_LOOP, 13) LS_VK_NUMBER(PROBES, 14)
LS_VK_NUMBER(PROBE_ROWS, 32) /* of each product that tests the f16 matrices */

LS_STRUCT(ls_vk_probe) {
    uint64_t inputs, results;
    uint32_t turns; /* of the first case's loop */
};
    /* clang-format on */

#endif
