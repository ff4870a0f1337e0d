/* Declaring weights: each is taken from the source and checked, and becomes a buffer of the graph that can read it. */
#include "base/error.h"
#include "base/memory.h"
#include "io/hash.h"
#include "io/loader.h"
#include "models/builder.h"
#include "models/columns.h"
#include "models/rope.h"

#include <stdalign.h>
#include <stdio.h>

#define FAIL(builder, code, ...) ((builder)->status = ls_fail((builder)->err, code, __VA_ARGS__))

enum { OPTIONAL, REQUIRED };

typedef struct {
    ls_weight_reader reader;
    ls_builder *builder;
    bool hashed;
    ls_packing packing;                 /* of a matrix */
    alignas(uint64_t) uint8_t values[]; /* of a vector, which is read when it is declared */
} weight;

static ls_status read_weight(ls_weight_reader *reader, void *out, ls_error *err) {
    weight *w = (weight *)reader;
    ls_builder *b = w->builder;
    if (w->packing.count)
        LS_TRY(ls_pack(out, &w->packing, b->pool, err));
    else
        memcpy(out, w->values, reader->bytes);
    if (b->fingerprints && !w->hashed) b->fingerprint = ls_hash(b->fingerprint, out, reader->bytes);
    w->hashed = true;
    return LS_OK;
}

/* With room for the values of a vector. Returns NULL after any failure. */
static weight *declare(ls_builder *b, size_t vector_bytes, void **operand) {
    *operand = NULL;
    if (b->status != LS_OK) return NULL;
    weight *w = ls_calloc(1, sizeof *w + vector_bytes);
    if (w) *w = (weight){{.bytes = vector_bytes, .read = read_weight}, .builder = b};
    b->status =
        w ? ls_graph_add_buffer(b->graph, (ls_graph_buffer){.is_weight = true, .reader = &w->reader}, operand, b->err)
          : ls_out_of_memory(b->err);
    return b->status == LS_OK ? w : NULL;
}

/* `stack` is the number of matrices that the rows are those of, or 0. */
static const ls_tensor *take(ls_builder *b, const char *name, const char *suffix, bool required, size_t rows,
                             size_t columns, size_t stack) {
    if (b->status != LS_OK) return NULL;
    char layer[24] = "", full[96];
    if (b->layer != LS_NO_LAYER) snprintf(layer, sizeof layer, "blk.%d.", b->layer);
    snprintf(full, sizeof full, "%s%s%s%s", layer, name, suffix ? "." : "", suffix ? suffix : "");
    const ls_tensor *tensor = ls_source_take(b->source, full), wanted = {full, NULL, rows, columns, .stack = stack};
    if (!tensor && required && (b->status = ls_source_synthesize(b->source, &wanted, &tensor, b->err)) != LS_OK)
        return NULL;
    if (!tensor && required)
        FAIL(b, LS_ERR_FORMAT, "%s: tensor %s is missing; download or convert the model again", b->path, full);
    if (tensor && (tensor->rows != rows || tensor->columns != columns))
        FAIL(b, LS_ERR_FORMAT,
             "%s: tensor %s is %zu x %zu, but the model's sizes call for %zu x %zu; download or convert it again",
             b->path, tensor->name, tensor->rows, tensor->columns, rows, columns);
    return b->status == LS_OK ? tensor : NULL;
}

/* ---- Vectors ---- */

static weight *weight_at(const ls_builder *b, const void *operand) {
    return (weight *)b->graph->buffers[ls_operand_buffer(operand)].reader;
}

float *ls_vector_values(const ls_builder *b, const float *operand) { return (float *)weight_at(b, operand)->values; }

float *ls_new_vector(ls_builder *b, size_t length, const float **operand) {
    void *place;
    weight *w = declare(b, length * sizeof(float), &place);
    *operand = place;
    return w ? (float *)w->values : NULL;
}

ls_rows ls_constant(ls_builder *b, size_t length, float value) {
    const float *operand;
    float *values = ls_new_vector(b, length, &operand);
    for (size_t i = 0; values && i < length; i++) values[i] = value;
    return (ls_rows){.data = (void *)operand, .width = length};
}

void ls_scale_vector(ls_builder *b, const float *operand, size_t length, float scale) {
    for (size_t i = 0; b->status == LS_OK && i < length; i++) ls_vector_values(b, operand)[i] *= scale;
}

static const ls_tensor *take_floats(ls_builder *b, const char *name, const char *suffix, bool required, size_t rows,
                                    size_t length) {
    const ls_tensor *tensor = take(b, name, suffix, required, rows, length, 0);
    if (tensor && tensor->rotated)
        FAIL(b, LS_ERR_UNSUPPORTED, "%s: tensor %s is rotated, but no matmul reads it; convert the model again",
             b->path, tensor->name);
    if (!tensor || ls_layout_is_float(tensor->format->layout)) return b->status == LS_OK ? tensor : NULL;
    FAIL(b, LS_ERR_UNSUPPORTED, "%s: tensor %s is %s, but a vector must be f32, f16 or bf16; convert the model again",
         b->path, tensor->name, tensor->format->name);
    return NULL;
}

/* For ls_free, or NULL. */
static float *read_floats(ls_builder *b, const ls_tensor *tensor) {
    if (b->status != LS_OK || !tensor) return NULL;
    float *values = ls_calloc(tensor->rows * tensor->columns, sizeof *values);
    b->status = values ? ls_load_vector(values, tensor, b->err) : ls_out_of_memory(b->err);
    return values;
}

/* The same, for what counts as the model's parameters. */
static float *read_parameters(ls_builder *b, const ls_tensor *tensor) {
    b->parameters += tensor ? tensor->rows * tensor->columns : 0;
    b->bytes_per_token += tensor ? ls_tensor_bytes(tensor) : 0;
    return read_floats(b, tensor);
}

static const float *vector_of(ls_builder *b, const ls_tensor *tensor, size_t length, ls_shuffle shuffle) {
    const float *operand;
    float *stored = read_parameters(b, tensor), *values = ls_new_vector(b, length, &operand);
    for (size_t i = 0; values && stored && i < length; i++) values[i] = stored[ls_shuffled(shuffle, i)];
    ls_free(stored);
    return operand;
}

const float *ls_vector_weight(ls_builder *b, const char *name, const char *suffix, size_t length) {
    return vector_of(b, take_floats(b, name, suffix, REQUIRED, 1, length), length, (ls_shuffle){0});
}

const float *ls_shuffled_weight(ls_builder *b, const char *name, size_t rows, size_t columns, ls_shuffle shuffle) {
    return vector_of(b, take_floats(b, name, "weight", REQUIRED, rows, columns), rows * columns, shuffle);
}

const uint64_t *ls_rope_weight(ls_builder *b, const ls_rope_config *rope, const char *divisors) {
    const size_t pairs = ls_config_rotated(b->config) / 2; /* the others have no step: see ls_rope_channel */
    float *stored = divisors ? read_floats(b, take_floats(b, divisors, "weight", OPTIONAL, 1, pairs)) : NULL;
    void *operand;
    weight *w = declare(b, b->config->head_size / 2 * sizeof(uint64_t), &operand);
    for (size_t i = 0; w && i < pairs && b->status == LS_OK; i++)
        if (!ls_rope_step(rope, i, 2 * pairs, stored ? stored[i] : 1, (uint64_t *)w->values + i))
            FAIL(b, LS_ERR_FORMAT,
                 "%s: its RoPE base (%g) and scaling give no usable angles; download or convert it again", b->path,
                 rope->base);
    ls_free(stored);
    return operand;
}

/* A value for each row of a packed matrix, from vectors that its parts may have: with a value for each of their own
 * rows, for each of their experts, or for all. NULL if none has one. */
static const float *row_values(ls_builder *b, const ls_packing *packing, const ls_tensor *const *vectors,
                               float neutral) {
    const size_t rows = ls_packed_shape(packing).rows * LS_MAX(packing->stack, 1);
    bool any = false;
    for (size_t part = 0; part < packing->count; part++) any |= vectors[part] != NULL;
    void *operand = NULL;
    weight *w = any ? declare(b, rows * sizeof(float), &operand) : NULL;
    for (size_t part = 0; w && part < packing->count; part++) {
        float *own = read_parameters(b, vectors[part]);
        const size_t sharing = own ? packing->parts[part]->rows / (vectors[part]->rows * vectors[part]->columns) : 1;
        for (size_t i = 0, row = 0; i < rows; row = ++i)
            if (ls_packed_part(packing, &row) == part) ((float *)w->values)[i] = own ? own[row / sharing] : neutral;
        ls_free(own);
    }
    return operand;
}

/* ---- Matrices ---- */

ls_packing *ls_matrix_packing(const ls_builder *b, const ls_matrix *matrix) {
    return &weight_at(b, matrix->data)->packing;
}

static void count_tensor(ls_builder *b, const ls_tensor *tensor, const ls_packing *packing, bool read_whole) {
    ls_tensor loaded = *tensor;
    loaded.format = ls_converted_format(tensor, packing->quant);
    if (loaded.format->layout == LS_LAYOUT_TERNARY) loaded.format = &ls_format_i2_s; /* however it was stored */
    if (loaded.format->layout == LS_LAYOUT_FP4) loaded.format = &ls_format_mxfp4;
    ls_format_share *share = b->shares;
    while (share->name && strcmp(share->name, loaded.format->name) != 0) share++;
    share->name = loaded.format->name;
    share->bytes += ls_tensor_bytes(&loaded);
    b->parameters += tensor->rows * tensor->columns;
    if (packing->stack) loaded.rows = loaded.rows / packing->stack * b->config->experts_per_token;
    if (b->layer != LS_NO_LAYER) b->layer_parameters += loaded.rows * loaded.columns;
    if (read_whole) b->bytes_per_token += ls_tensor_bytes(&loaded);
}

static ls_matrix matrix_of(ls_builder *b, const ls_packing *packing, bool read_whole) {
    void *operand;
    weight *w = declare(b, 0, &operand);
    if (!w) return (ls_matrix){0};
    w->packing = *packing;
    w->reader.bytes = ls_packed_bytes(packing);
    ls_matrix matrix = w->reader.matrix = ls_packed_shape(packing);
    matrix.data = operand;
    for (size_t i = 0; i < packing->count; i++) count_tensor(b, packing->parts[i], packing, read_whole);
    return matrix;
}

ls_matrix ls_table_weight(ls_builder *b, const char *name, size_t rows, size_t columns, const ls_format *quant,
                          bool is_head) {
    const ls_tensor *tensor = take(b, name, "weight", REQUIRED, rows, columns, 0);
    if (tensor && (ls_column_order(tensor) || (tensor->rotated && strcmp(tensor->name, LS_EMBEDDING_NAME) != 0)))
        FAIL(b, LS_ERR_UNSUPPORTED, "%s: tensor %s is a table, but is stored for a matmul; convert the model again",
             b->path, tensor->name);
    return matrix_of(
        b, &(ls_packing){.parts = {tensor}, .count = 1, .quant = quant, .looked_up = !is_head, .keeps_scales = true},
        is_head);
}

/* On the grid, a huge column would leave the other blocks of its span with few bits of scale, or none. */
static bool needs_its_scales(ls_builder *b, const ls_packing *packing) {
    enum { HUGE_COLUMN = 16 };
    if (b->status != LS_OK || !b->pool || !ls_layout_has(ls_packed_shape(packing).layout, LS_BLOCK_GRID)) return false;
    const size_t columns = packing->parts[0]->columns;
    float *sizes = ls_calloc(columns, sizeof *sizes);
    b->status = sizes ? ls_column_sizes(sizes, packing, false, b->pool, b->err) : ls_out_of_memory(b->err);
    bool any = false;
    for (size_t i = 0; sizes && i < columns; i++) any |= sizes[i] >= HUGE_COLUMN;
    ls_free(sizes);
    return any;
}

static ls_projection projection_of(ls_builder *b, ls_packing *packing, const ls_part *parts) {
    const ls_tensor *scales[LS_MAX_PARTS] = {0}, *biases[LS_MAX_PARTS] = {0};
    for (size_t i = 0; i < packing->count; i++) {
        if (!parts[i].exact) /* a router's is that of its input */
            scales[i] = take_floats(b, parts[i].name, "scale", OPTIONAL, 1, LS_MAX(packing->stack, 1));
        /* For NVFP4's own rounding of inputs, which is coarser than ours. */
        take_floats(b, parts[i].name, "input_scale", OPTIONAL, 1, LS_MAX(packing->stack, 1));
        biases[i] = take_floats(b, parts[i].name, "bias", parts[i].biased, LS_MAX(packing->stack, 1), parts[i].rows);
    }
    packing->keeps_scales |= needs_its_scales(b, packing);
    ls_projection projection = {.weights = matrix_of(b, packing, true)};
    projection.scale = row_values(b, packing, scales, 1);
    projection.bias = row_values(b, packing, biases, -0.0F); /* x + -0 is x, for every x */
    return projection;
}

static bool pack_alike(const ls_tensor *a, const ls_tensor *b, const ls_format *quant) {
    const ls_format *first = ls_converted_format(a, quant), *second = ls_converted_format(b, quant);
    const uint32_t *order = ls_column_order(a), *other = ls_column_order(b);
    return first->layout == second->layout && first->multiplied == second->multiplied && a->rotated == b->rotated &&
           (order && other ? memcmp(order, other, a->columns * sizeof *order) == 0 : order == other);
}

size_t ls_projection_weights(ls_builder *b, ls_packing how, const ls_part *parts, size_t columns, ls_projection *out) {
    const ls_tensor *tensors[LS_MAX_PARTS];
    for (size_t i = 0; i < how.count; i++) {
        tensors[i] =
            take(b, parts[i].name, "weight", REQUIRED, parts[i].rows * LS_MAX(how.stack, 1), columns, how.stack);
        if (!tensors[i]) return 0;
    }
    /* In a file of mixed types, V often has more bits than Q and K, which can still go together. */
    size_t count = 0;
    for (size_t first = 0, end = 0; first < how.count; first = end) {
        ls_packing run = how;
        for (; end < how.count && pack_alike(tensors[first], tensors[end], how.quant); end++) {
            run.parts[end - first] = tensors[end];
            run.shuffles[end - first] = parts[end].shuffle;
        }
        run.count = end - first;
        out[count++] = projection_of(b, &run, parts + first);
    }
    return count;
}
