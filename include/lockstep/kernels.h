/* The kernels, on the caller's own memory. Each gives the same bits on every device, whatever the thread count and
 * however many rows are beside a row. docs/kernels.md is the guide, and docs/numerics.md defines the bits.
 *
 * What holds for every kernel, unless its comment says otherwise:
 * - It allocates nothing. On CUDA it only queues work on the caller's stream, so it can be captured in a graph. On
 *   Vulkan it queues work too, after compiling its shader if that is new. On a CPU it has finished when it returns.
 * - Operands' types may differ, and become f32 first. "Floats" are LS_F32, LS_F16 or LS_BF16.
 * - Where one device gives a NaN, all do, but its sign and payload may differ. ls_digest counts all NaNs alike.
 * - Operands need only the alignment of one element. Zero rows is a no-op.
 * - Where a comment says "in place", an output may be the very same view as an input. Any other overlap is refused.
 * - If an argument is refused, no output has been touched.
 * - The caller's rounding mode has no effect, and the caller's floating-point state is left as it was. */
#ifndef LOCKSTEP_KERNELS_H
#define LOCKSTEP_KERNELS_H

#include <lockstep/base.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Devices and memory ---- */

/* Threads may share a device. On a CPU their calls take turns, and each call has all of the device's threads. */
typedef struct ls_device ls_device;

/* `name` is one from ls_device_list, or NULL for the fastest. `threads` is for a CPU; 0: ls_default_threads(). */
ls_status ls_device_open(const char *name, size_t threads, ls_device **out, ls_error *err);
void ls_device_close(ls_device *device);

/* The device's full name, such as "cpu:avx2". */
const char *ls_device_name(const ls_device *device);

/* A place in a device's memory: `offset` bytes into `memory`. On a CPU and on CUDA that is a plain pointer. On Vulkan
 * it is the device address of a buffer from ls_buffer_allocate. */
typedef struct {
    void *memory;
    size_t offset;
} ls_buffer;

/* Where a kernel runs. The caller fills this in; all but the device may be zero. */
typedef struct {
    ls_device *device;
    void *stream; /* a cudaStream_t. A Vulkan device has one stream of its own */
    /* Working memory, of any content and alignment, for the kernels that have a _scratch_bytes function.
     * Calls that may run at the same time cannot share it. */
    ls_buffer scratch;
    size_t scratch_bytes;
} ls_queue;

/* For a program with no allocator of its own. The memory is zeroed, and lasts until freed or the device closes. */
ls_status ls_buffer_allocate(ls_device *device, size_t bytes, ls_buffer *out, ls_error *err);
void ls_buffer_free(ls_device *device, ls_buffer buffer);

/* Copies, in order with the queue's kernels. Those that involve the host wait for the queue. */
ls_status ls_upload(const ls_queue *queue, ls_buffer to, const void *host, size_t bytes, ls_error *err);
ls_status ls_download(const ls_queue *queue, void *host, ls_buffer from, size_t bytes, ls_error *err);
ls_status ls_copy(const ls_queue *queue, ls_buffer to, ls_buffer from, size_t bytes, ls_error *err);
ls_status ls_wait(const ls_queue *queue, ls_error *err);

/* ---- Operands ---- */

typedef enum { LS_F32 = 0, LS_F16 = 1, LS_BF16 = 2, LS_I8 = 3, LS_I32 = 4, LS_I64 = 5 } ls_type;

typedef enum {
    LS_ROW_MAJOR = 0, /* column c of row r is element r * stride + c */
    LS_C4 = 1         /* it is element ((c / 4) * rows + r) * 4 + c % 4, and `stride` is not used. For the norms only */
} ls_order;

/* A matrix in a device's memory. A vector is one row. */
typedef struct {
    ls_buffer buffer;
    size_t rows, columns;
    size_t stride; /* in elements; at least `columns` */
    ls_type type;
    ls_order order;
} ls_view;

/* A row-major view with no gaps. */
static inline ls_view ls_view_of(const void *memory, ls_type type, size_t rows, size_t columns) {
    const ls_view view = {{(void *)memory, 0}, rows, columns, columns, type, LS_ROW_MAJOR};
    return view;
}

/* ---- Softmax and the norms: floats, row by row, in place or not ---- */

/* Enough for any of the six. It is 0 for rows of up to 16,384 columns. */
size_t ls_row_scratch_bytes(const ls_device *device, size_t rows, size_t columns);

/* Of x * scale, for a positive scale. -infinity masks an element, and so does -FLT_MAX beside a larger one. A row of
 * only -infinity gives zeros, or from ls_log_softmax -infinity. A NaN spoils only its own row. */
ls_status ls_softmax(const ls_queue *queue, const ls_view *y, const ls_view *x, float scale, ls_error *err);
ls_status ls_log_softmax(const ls_queue *queue, const ls_view *y, const ls_view *x, float scale, ls_error *err);

/* y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, and y = x / sqrt(mean(x^2) + epsilon) * gamma + beta.
 * gamma and beta are vectors, and either may be NULL. x and y may both be LS_C4; y's padding is then set to zero. */
ls_status ls_layer_norm(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *gamma,
                        const ls_view *beta, float epsilon, ls_error *err);
ls_status ls_rms_norm(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *gamma,
                      const ls_view *beta, float epsilon, ls_error *err);

/* sum = a + b, and y = the norm of that sum as f32, before it is rounded to the type of `sum`. */
ls_status ls_add_layer_norm(const ls_queue *queue, const ls_view *y, const ls_view *sum, const ls_view *a,
                            const ls_view *b, const ls_view *gamma, const ls_view *beta, float epsilon, ls_error *err);
ls_status ls_add_rms_norm(const ls_queue *queue, const ls_view *y, const ls_view *sum, const ls_view *a,
                          const ls_view *b, const ls_view *gamma, const ls_view *beta, float epsilon, ls_error *err);

/* ---- Sampling: rows of up to 2^31 - 1 logits, as floats ---- */

enum {
    LS_SAMPLING_BLOCK = 1024,
    LS_NO_TOKEN = -1 /* for a row whose largest logit is not finite. A NaN logit counts as -infinity */
};

/* How to sample a token. The filters apply in the order top_k, top_p, min_p, after the temperature. */
typedef struct {
    size_t size;
    uint64_t seed;     /* 0. The sample depends on (seed, choice, position) and the logits alone */
    uint32_t choice;   /* 0. Tells apart several replies to one prompt */
    uint32_t top_k;    /* 0: off */
    float temperature; /* 0: the most likely token, the lowest id on a tie */
    float top_p;       /* 1: off */
    float min_p;       /* 0: off */
    uint32_t reserved; /* 0 */
} ls_sampling;
#define ls_sampling_init(sampling) ls_sampling_init_sized(sampling, sizeof(ls_sampling))
void ls_sampling_init_sized(ls_sampling *sampling, size_t size);

size_t ls_sampling_scratch_bytes(const ls_device *device, size_t rows, size_t columns);

/* weights = exp((logit - largest) / temperature), not normalized; at temperature 0, a single 1. `block_sums` gets the
 * sum of each LS_SAMPLING_BLOCK of those, as f32 before they are rounded. `argmax` is one column of LS_I32 or LS_I64.
 * Any of the three may be NULL. In place. */
ls_status ls_sampling_softmax(const ls_queue *queue, const ls_view *weights, const ls_view *block_sums,
                              const ls_view *argmax, const ls_view *logits, float temperature, ls_error *err);

/* Samples a token for each row into one column of LS_I32 or LS_I64. Row r samples with the choice `choice + r`, and at
 * `position` plus row r of `positions`. That is such a column too, or NULL: it lets a replayed graph sample afresh. */
ls_status ls_sample(const ls_queue *queue, const ls_view *tokens, const ls_view *logits, const ls_sampling *sampling,
                    uint32_t position, const ls_view *positions, ls_error *err);

size_t ls_sample_each_scratch_bytes(const ls_device *device, size_t rows, size_t columns);

/* The same where row r has samplings[r], with its choice as it is, and positions[r]. Both arrays are in the host's
 * memory, and NULL positions are zeros. It waits for the queue, so a graph cannot capture it. */
ls_status ls_sample_each(const ls_queue *queue, const ls_view *tokens, const ls_view *logits,
                         const ls_sampling *samplings, const uint32_t *positions, ls_error *err);

/* ---- Elementwise: floats, in place or not ---- */

typedef enum {
    LS_SILU = 0,
    LS_RELU_SQUARED = 1,
    LS_GELU = 2, /* in its tanh form */
    LS_SIGMOID = 3,
    /* gpt-oss's: a * sigmoid(1.702 a) for a = min(x, 7). As a gate it multiplies `up`, held within +-7, plus 1. */
    LS_CLAMPED_SILU = 4,
    LS_GELU_ERF = 5 /* exact GELU, as BERT has it: x times the normal distribution's CDF */
} ls_activation;

/* y = activation(x), or that as f32 times `up` if `up` is not NULL. For a finite x, the activation is finite wherever
 * its true value fits in f32. */
ls_status ls_activate(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *up,
                      ls_activation activation, ls_error *err);

/* A `b` of one row serves every row of `a`. */
ls_status ls_add(const ls_queue *queue, const ls_view *y, const ls_view *a, const ls_view *b, ls_error *err);
ls_status ls_multiply(const ls_queue *queue, const ls_view *y, const ls_view *a, const ls_view *b, ls_error *err);

/* Copies y's width of columns from `first` on, bit for bit. x and y have one type, which may be any. Not in place. */
ls_status ls_split(const ls_queue *queue, const ls_view *y, const ls_view *x, size_t first, ls_error *err);

/* ---- RoPE ---- */

typedef enum {
    LS_SPLIT_HALVES = 0,  /* channels i and i + head_size / 2 */
    LS_ADJACENT_PAIRS = 1 /* channels 2i and 2i + 1 */
} ls_pairing;

typedef struct {
    size_t size;
    size_t head_size;   /* even; 0: the whole row is one head */
    double base;        /* 10000. From 1 to 1e30 */
    uint32_t position;  /* 0 */
    ls_pairing pairing; /* LS_SPLIT_HALVES */
    /* Scaled RoPE: what divides each pair's angle, from 0.25 up, in the host's memory. NULL: none. */
    const float *divisors;
} ls_rope_options;
#define ls_rope_options_init(options) ls_rope_options_init_sized(options, sizeof(ls_rope_options))
void ls_rope_options_init_sized(ls_rope_options *options, size_t size);

/* A row is a token's heads, as floats. Pair i of each turns by position * base^(-2i / head_size). Row r stands at the
 * options' position plus r, or plus row r of `positions`, a column of LS_I32 or LS_I64, if that is not NULL.
 * A negative position turns back. In place. */
ls_status ls_rope(const ls_queue *queue, const ls_view *y, const ls_view *x, const ls_view *positions,
                  const ls_rope_options *options, ls_error *err);

/* ---- Attention ---- */

/* One sequence's keys and values for one layer, in the caller's memory, which is aligned to 16 bytes and need not be
 * cleared. What it holds is in the device's own layout. */
typedef struct {
    ls_buffer buffer;
    size_t capacity;            /* tokens; at most 2^30 */
    size_t kv_heads, head_size; /* heads have up to 512 channels */
    /* 0: position p sees all of 0 to p. Otherwise it sees p - window + 1 to p, and the cache is a ring: it takes any
     * number of tokens, in calls of up to capacity - window + 1. */
    size_t window;
} ls_kv_cache;

/* The size of the buffer, which this does not look at; 0 if the other fields are out of range. */
size_t ls_kv_cache_bytes(const ls_device *device, const ls_kv_cache *cache);

/* Stores floats, [tokens, kv_heads * head_size], for the positions from `position` on. Positions end at 2^30. */
ls_status ls_kv_store(const ls_queue *queue, const ls_kv_cache *cache, const ls_view *keys, const ls_view *values,
                      size_t position, ls_error *err);

size_t ls_attention_scratch_bytes(const ls_device *device, const ls_kv_cache *cache, size_t tokens, size_t heads);

/* y = softmax(scale * queries * keys) * values, causally, for floats [tokens, heads * head_size] at the positions from
 * `position` on, whose own keys have been stored. Each KV head serves heads / kv_heads adjacent heads. A key that a
 * query does not see has no effect on it, even if it is NaN. In place. */
ls_status ls_attention(const ls_queue *queue, const ls_view *y, const ls_view *queries, const ls_kv_cache *cache,
                       size_t position, float scale, ls_error *err);

/* Sequences that lie one after another in the rows of the queries, and of the keys and values. */
typedef struct {
    size_t size;
    size_t count;
    const size_t *lengths;     /* in queries, up to 2^21 each, in the host's memory */
    const size_t *key_lengths; /* NULL: the same */
    size_t kv_heads, head_size;
    size_t window;   /* as in ls_kv_cache, with the causal mask; 0 */
    uint64_t causal; /* 1: the queries are a sequence's last tokens. 0: each sees all its sequence's keys */
} ls_packed_sequences;
#define ls_packed_sequences_init(sequences) ls_packed_sequences_init_sized(sequences, sizeof(ls_packed_sequences))
void ls_packed_sequences_init_sized(ls_packed_sequences *sequences, size_t size);

size_t ls_packed_attention_scratch_bytes(const ls_device *device, const ls_packed_sequences *sequences, size_t heads);

/* ls_kv_store and ls_attention for each sequence, with no cache to keep. Without the causal mask, a query gets the bits
 * that it would as its sequence's last. That may wait for the queue, and is fast only for heads of up to 128, with as
 * many keys as queries. */
ls_status ls_packed_attention(const ls_queue *queue, const ls_view *y, const ls_view *queries, const ls_view *keys,
                              const ls_view *values, const ls_packed_sequences *sequences, float scale, ls_error *err);

/* ---- Quantizers: floats to LS_I8 codes and LS_F32 scales, so that x is about code * scale. Ties round to even ----
 *
 * A row or block that is not finite gets zero codes and a NaN scale, and so does a block that reaches 2^110. */

/* BitNet's, with one scale for each row: 1 / (127 / max(absmax, 1e-5)). */
ls_status ls_quantize_tokens(const ls_queue *queue, const ls_view *codes, const ls_view *scales, const ls_view *x,
                             ls_error *err);

/* With a scale for each `block` columns, which is 32 or 256: absmax / 127, with its last two bits cleared. */
ls_status ls_quantize_blocks(const ls_queue *queue, const ls_view *codes, const ls_view *scales, const ls_view *x,
                             size_t block, ls_error *err);

/* ---- Weights, matmul and embedding ---- */

/* A matrix, prepared for one device, which must outlive it. Immutable once open. */
typedef struct ls_weights ls_weights;

enum { LS_USE_ANY, LS_USE_MATMUL, LS_USE_EMBEDDING };

typedef struct {
    size_t size;
    const char *format;   /* GGUF's name, such as "f16", "q4_k" or "i2_s": docs/models.md lists them */
    size_t rows, columns; /* outputs and inputs, each from 1 to 2^22 */
    const void *data;     /* in the host's memory, as GGUF stores the format */
    size_t bytes;
    /* For the ternary formats: what multiplies the whole matrix (a count of 1) or each row. With a count of 0 it is
     * the scale that follows I2_S's codes, or for TQ1_0 and TQ2_0, 1. Given scales, I2_S's own is ignored and may be
     * absent. */
    const float *scales;
    size_t scale_count;
    /* LS_USE_ANY holds f16 and bf16 weights twice: on the grid for ls_matmul, and as they are for ls_embedding. The
     * other two hold one copy, and in any format the other kernel then refuses it. LS_USE_MATMUL also puts q4_0, mxfp4,
     * q4_k and q5_k on the grid, as a model does. That rounds their scales, and is faster for many tokens on CUDA. */
    uint64_t use;
} ls_weights_source;
#define ls_weights_source_init(source) ls_weights_source_init_sized(source, sizeof(ls_weights_source))
void ls_weights_source_init_sized(ls_weights_source *source, size_t size);

/* Allocates, repacks, and waits. The source is not needed afterward. */
ls_status ls_weights_open(ls_device *device, const ls_weights_source *source, ls_weights **out, ls_error *err);
void ls_weights_close(ls_weights *weights);

size_t ls_matmul_scratch_bytes(const ls_weights *weights, size_t tokens);

/* y[token][row] = the dot of x[token] and that row of the weights, for floats. Quantized weights take x as int8: I2_S
 * by ls_quantize_tokens, those with blocks of 256 in blocks of 256, and the rest in blocks of 32. This does that on the
 * way. F16 and BF16 weights round themselves and x to the grid of docs/numerics.md, which costs about 0.16% of the
 * result; f32 weights keep f32's accuracy. */
ls_status ls_matmul(const ls_queue *queue, const ls_view *y, const ls_weights *weights, const ls_view *x,
                    ls_error *err);

/* The same, for an x that has been quantized so already. A block's scale loses its last two bits, if it has them.
 * It refuses q4_0 and mxfp4 weights with LS_USE_MATMUL, whose input has other scales. */
ls_status ls_matmul_int8(const ls_queue *queue, const ls_view *y, const ls_weights *weights, const ls_view *codes,
                         const ls_view *scales, ls_error *err);

size_t ls_linear_scratch_bytes(const ls_device *device, const ls_view *weights, size_t tokens);

/* ls_matmul, bit for bit, for weights that change too often to prepare: floats, [outputs, inputs], with no gaps. Each
 * call repacks them into scratch memory, and on a CPU allocates for that. Vulkan lacks it. */
ls_status ls_linear(const ls_queue *queue, const ls_view *y, const ls_view *weights, const ls_view *x, ls_error *err);

/* y[r] = table[ids[r]] * scale, for a column of LS_I32 or LS_I64. An id outside the table gives a row of zeros. */
ls_status ls_embedding(const ls_queue *queue, const ls_view *y, const ls_weights *table, const ls_view *ids,
                       float scale, ls_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
