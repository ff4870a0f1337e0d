#include "models/bind.h"

#include "base/error.h"
#include "base/memory.h"
#include "models/rope.h"
#include "numerics/hash.h"

#include <stdio.h>

#define FAIL(binder, code, ...) ((binder)->status = ls_fail((binder)->err, code, __VA_ARGS__))

enum { OPTIONAL, REQUIRED };
enum { LARGEST_SLAB = 256 << 20 }; /* its unused end costs only addresses */

/* `stack` is the number of matrices that the rows are those of, or 0. */
static const ls_tensor *take_stack(ls_binder *b, const char *name, const char *suffix, bool required, size_t rows,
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

static const ls_tensor *take(ls_binder *b, const char *name, const char *suffix, bool required, size_t rows,
                             size_t columns) {
    return take_stack(b, name, suffix, required, rows, columns, 0);
}

static ls_memory stage(ls_binder *b, size_t bytes) {
    const ls_memory host = {b->status == LS_OK ? ls_pages_alloc(bytes) : NULL, bytes};
    if (!host.data && b->status == LS_OK) b->status = ls_out_of_memory(b->err);
    return host;
}

static void fingerprint(ls_binder *b, ls_memory host) {
    if (b->fingerprints && b->status == LS_OK && b->memory)
        b->fingerprint = ls_hash(b->fingerprint, host.data, host.bytes);
}

static const void *move_to_device(ls_binder *b, ls_memory host) {
    void *data = NULL;
    fingerprint(b, host);
    if (b->status == LS_OK && b->memory)
        b->status = ls_arena_adopt(b->memory, host, &data, b->err);
    else
        ls_pages_free(host.data, host.bytes);
    return data;
}

/* ---- Vectors ---- */

static const ls_tensor *take_floats(ls_binder *b, const char *name, const char *suffix, bool required, size_t rows,
                                    size_t length) {
    const ls_tensor *tensor = take(b, name, suffix, required, rows, length);
    if (!tensor || ls_layout_is_float(tensor->format->layout)) return tensor;
    FAIL(b, LS_ERR_UNSUPPORTED, "%s: tensor %s is %s, but a vector must be f32, f16 or bf16; convert the model again",
         b->path, tensor->name, tensor->format->name);
    return NULL;
}

static void read_vector(ls_binder *b, float *out, const ls_tensor *tensor) {
    ls_read_vector(out, tensor);
    b->parameters += tensor->rows * tensor->columns;
    b->bytes_per_token += ls_tensor_bytes(tensor);
}

const float *ls_bind_vector(ls_binder *b, const char *name, const char *suffix, size_t length) {
    const ls_tensor *tensor = take_floats(b, name, suffix, REQUIRED, 1, length);
    const ls_memory host = stage(b, length * sizeof(float));
    if (tensor && host.data) read_vector(b, host.data, tensor);
    return move_to_device(b, host);
}

const float *ls_bind_shuffled(ls_binder *b, const char *name, size_t rows, size_t columns, ls_shuffle shuffle) {
    const ls_tensor *tensor = take_floats(b, name, "weight", REQUIRED, rows, columns);
    const ls_memory host = stage(b, rows * columns * sizeof(float)), stored = stage(b, host.bytes);
    if (tensor && stored.data) {
        read_vector(b, stored.data, tensor);
        for (size_t i = 0; i < rows * columns; i++)
            ((float *)host.data)[i] = ((float *)stored.data)[ls_shuffled(shuffle, i)];
    }
    ls_pages_free(stored.data, stored.bytes);
    return move_to_device(b, host);
}

const uint64_t *ls_bind_rope(ls_binder *b, const ls_rope_config *rope, const char *divisors_name) {
    const ls_config *c = ls_source_config(b->source);
    const size_t pairs = ls_config_rotated(c) / 2;
    const ls_tensor *stored = divisors_name ? take_floats(b, divisors_name, "weight", OPTIONAL, 1, pairs) : NULL;
    float divisors[LS_MAX_HEAD / 2] = {0};
    if (stored) ls_read_vector(divisors, stored);
    const ls_memory host = stage(b, c->head_size / 2 * sizeof(uint64_t));
    for (size_t i = 0; i < pairs && b->status == LS_OK; i++)
        if (!ls_rope_step(rope, i, 2 * pairs, stored ? divisors[i] : 1, (uint64_t *)host.data + i))
            FAIL(b, LS_ERR_FORMAT,
                 "%s: its RoPE base (%g) and scaling give no usable angles; download or convert it again", b->path,
                 rope->base);
    return move_to_device(b, host);
}

/* A value for each row of a packed matrix, from vectors that its parts may have: with a value for each of their own
 * rows, or one for all. NULL if none has one. */
static const float *bind_row_values(ls_binder *b, const ls_packing *packing, const ls_tensor *const *vectors,
                                    float neutral) {
    const size_t rows = ls_packed_shape(packing).rows * LS_MAX(packing->stack, 1);
    bool any = false;
    for (size_t part = 0; part < packing->count; part++) any |= vectors[part] != NULL;
    if (!any) return NULL;
    const ls_memory host = stage(b, rows * sizeof(float));
    float *own = ls_calloc(rows, sizeof *own);
    if (!own && b->status == LS_OK) b->status = ls_out_of_memory(b->err);
    for (size_t part = 0; part < packing->count && own && host.data; part++) {
        if (vectors[part]) read_vector(b, own, vectors[part]);
        for (size_t i = 0, row = 0; i < rows; row = ++i)
            if (ls_packed_part(packing, &row) == part)
                ((float *)host.data)[i] =
                    vectors[part] ? own[row % (vectors[part]->rows * vectors[part]->columns)] : neutral;
    }
    ls_free(own);
    return move_to_device(b, host);
}

/* ---- Matrices ---- */

static void count_tensor(ls_binder *b, const ls_tensor *tensor, const ls_packing *packing, bool read_whole) {
    ls_tensor loaded = *tensor;
    loaded.format = ls_converted_format(tensor, packing->quant);
    if (loaded.format->layout == LS_LAYOUT_TERNARY) loaded.format = &ls_format_i2_s; /* however it was stored */
    if (loaded.format->layout == LS_LAYOUT_FP4) loaded.format = &ls_format_mxfp4;
    ls_format_share *share = b->shares;
    while (share->name && share->name != loaded.format->name) share++;
    share->name = loaded.format->name;
    share->bytes += ls_tensor_bytes(&loaded);
    b->parameters += tensor->rows * tensor->columns;
    if (packing->stack) loaded.rows = loaded.rows / packing->stack * ls_source_config(b->source)->chosen;
    if (b->layer != LS_NO_LAYER) b->layer_parameters += loaded.rows * loaded.columns;
    if (read_whole) b->bytes_per_token += ls_tensor_bytes(&loaded);
}

/* Matrices share slabs, in the order in which a pass reads them. Small ones then get huge pages too, and a prefetch
 * past the end of one finds the next. */
static uint8_t *take_from_slab(ls_binder *b, size_t bytes) {
    bytes = LS_ROUND_UP(bytes, LS_VECTOR_BYTES);
    if (b->status == LS_OK && bytes > b->slab.bytes) {
        b->slab.bytes = LS_MAX(bytes, LS_MIN(b->packed_bytes, LARGEST_SLAB));
        b->status = ls_arena_allocate(b->memory, b->slab.bytes, &b->slab.data, b->err);
    }
    if (b->status != LS_OK) return NULL;
    uint8_t *place = b->slab.data;
    b->slab = (ls_memory){place + bytes, b->slab.bytes - bytes};
    b->packed_bytes += bytes;
    return place;
}

static ls_matrix pack(ls_binder *b, const ls_packing *packing, bool read_whole) {
    ls_matrix matrix = ls_packed_shape(packing);
    const size_t bytes = ls_packed_bytes(packing);
    b->matrix_bytes += bytes;
    if (!b->memory) return matrix;
    const bool in_place = b->memory->device.backend->on_host;
    const ls_memory host = in_place ? (ls_memory){take_from_slab(b, bytes), bytes} : stage(b, bytes);
    ls_packing releasing = *packing;
    releasing.release = ls_source_release;
    if (host.data) b->status = ls_pack(host.data, &releasing, b->pool, b->err);
    for (size_t i = 0; i < packing->count; i++) count_tensor(b, packing->parts[i], packing, read_whole);
    if (in_place) fingerprint(b, host);
    matrix.data = in_place ? host.data : move_to_device(b, host);
    return matrix;
}

static ls_projection pack_projection(ls_binder *b, const ls_packing *packing, const ls_part *parts) {
    const ls_tensor *scales[LS_MAX_PARTS] = {NULL}, *biases[LS_MAX_PARTS] = {NULL};
    for (size_t i = 0; i < packing->count; i++) {
        scales[i] = take_floats(b, parts[i].name, "scale", OPTIONAL, 1, 1);
        biases[i] = take_floats(b, parts[i].name, "bias", parts[i].biased, LS_MAX(packing->stack, 1), parts[i].rows);
    }
    ls_projection projection = {.weights = pack(b, packing, true)};
    projection.factor = bind_row_values(b, packing, scales, 1);
    projection.bias = bind_row_values(b, packing, biases, -0.0F); /* x + -0 is x, for every x */
    return projection;
}

/* `all` says how, and has no parts yet. */
static ls_projections bind_together(ls_binder *b, ls_packing all, const ls_part *parts, size_t columns) {
    const ls_format *quant = all.quant;
    bool alike = true;
    for (size_t i = 0; i < all.count; i++) {
        all.parts[i] =
            take_stack(b, parts[i].name, "weight", REQUIRED, parts[i].rows * LS_MAX(all.stack, 1), columns, all.stack);
        all.shuffles[i] = parts[i].shuffle;
        if (!all.parts[i]) return (ls_projections){0};
        alike &= ls_converted_format(all.parts[i], quant)->layout == ls_converted_format(all.parts[0], quant)->layout;
    }
    if (alike) return (ls_projections){{pack_projection(b, &all, parts)}, 1};
    /* In a file of mixed types, V often has more bits than Q and K, which can still go together. */
    ls_projections apart = {0};
    for (size_t first = 0; first < all.count;) {
        ls_packing run = {.stack = all.stack, .quant = quant};
        const ls_layout layout = ls_converted_format(all.parts[first], quant)->layout;
        for (size_t i = first; i < all.count && ls_converted_format(all.parts[i], quant)->layout == layout; i++) {
            run.shuffles[run.count] = all.shuffles[i];
            run.parts[run.count++] = all.parts[i];
        }
        apart.parts[apart.count++] = pack_projection(b, &run, parts + first);
        first += run.count;
    }
    return apart;
}

ls_projection ls_bind_projection(ls_binder *b, ls_part part, size_t columns) {
    return bind_together(b, (ls_packing){.count = 1, .quant = part.exact ? NULL : b->quant}, &part, columns).parts[0];
}

ls_projections ls_bind_stacked(ls_binder *b, const ls_part *parts, size_t count, size_t columns) {
    return bind_together(b, (ls_packing){.count = count, .quant = b->quant}, parts, columns);
}

ls_projections ls_bind_gated(ls_binder *b, const char *gate, const char *up, size_t rows, size_t columns) {
    const ls_part parts[] = {{gate, .rows = rows}, {up, .rows = rows}};
    return bind_together(b, (ls_packing){.count = 2, .interleave = true, .quant = b->quant}, parts, columns);
}

ls_projections ls_bind_experts(ls_binder *b, const ls_part *parts, size_t count, size_t columns) {
    const size_t experts = ls_source_config(b->source)->experts;
    return bind_together(b, (ls_packing){.count = count, .stack = experts, .interleave = true, .quant = b->quant},
                         parts, columns);
}

static ls_matrix bind_table(ls_binder *b, const char *name, size_t rows, size_t columns, const ls_format *quant,
                            bool read_whole) {
    const ls_packing packing = {
        .parts = {take(b, name, "weight", REQUIRED, rows, columns)}, .count = 1, .quant = quant};
    return packing.parts[0] ? pack(b, &packing, read_whole) : (ls_matrix){0};
}

ls_matrix ls_bind_table(ls_binder *b, const char *name, size_t rows, size_t columns) {
    return bind_table(b, name, rows, columns, NULL, false);
}

void ls_bind_vocabulary(ls_binder *b, const ls_config *c, ls_matrix *embedding, ls_projection *head) {
    const ls_format *quant = b->quant ? ls_head_format(b->quant) : NULL;
    *embedding = bind_table(b, "token_embd", c->vocabulary, c->width, quant, c->tied_head);
    const ls_part output = {"output", .rows = c->vocabulary};
    *head = c->tied_head ? (ls_projection){.weights = *embedding}
                         : bind_together(b, (ls_packing){.count = 1, .quant = quant}, &output, c->width).parts[0];
}
