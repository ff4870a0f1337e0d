#include "model/bind.h"

#include "base/error.h"
#include "base/memory.h"
#include "model/rope.h"

#include <stdio.h>

#define FAIL(binder, code, ...) ((binder)->status = ls_fail((binder)->err, code, __VA_ARGS__))

static bool has_shape(ls_binder *b, const ls_tensor *tensor, size_t rows, size_t columns) {
    if (tensor->rows != rows || tensor->columns != columns)
        FAIL(b, LS_ERR_FORMAT,
             "%s: tensor %s is %zu x %zu, but the model's sizes call for %zu x %zu; download or convert it again",
             b->path, tensor->name, tensor->rows, tensor->columns, rows, columns);
    return b->status == LS_OK;
}

static const ls_tensor *take(ls_binder *b, const char *name, size_t rows, size_t columns) {
    if (b->status != LS_OK) return NULL;
    char full[96];
    if (b->layer == LS_NO_LAYER)
        snprintf(full, sizeof full, "%s.weight", name);
    else
        snprintf(full, sizeof full, "blk.%d.%s.weight", b->layer, name);
    const ls_tensor *tensor = ls_source_take(b->source, full);
    if (!tensor) FAIL(b, LS_ERR_FORMAT, "%s: tensor %s is missing; download or convert the model again", b->path, full);
    return tensor && has_shape(b, tensor, rows, columns) ? tensor : NULL;
}

static ls_memory stage(ls_binder *b, size_t bytes) {
    const ls_memory host = {b->status == LS_OK ? ls_pages_alloc(bytes) : NULL, bytes};
    if (!host.data && b->status == LS_OK) b->status = ls_out_of_memory(b->err);
    return host;
}

static const void *move_to_device(ls_binder *b, ls_memory host) {
    void *data = NULL;
    if (b->status == LS_OK)
        b->status = ls_arena_adopt(b->memory, host, &data, b->err);
    else
        ls_pages_free(host.data, host.bytes);
    return data;
}

/* ---- Vectors ---- */

static void read_vector(ls_binder *b, float *out, const ls_tensor *tensor) {
    if (ls_layout_is_float(tensor->format->layout))
        ls_read_floats(out, tensor, 0);
    else
        FAIL(b, LS_ERR_UNSUPPORTED,
             "%s: tensor %s is %s, but a vector must be f32, f16 or bf16; convert the model again", b->path,
             tensor->name, tensor->format->name);
}

const float *ls_bind_vector(ls_binder *b, const char *name, size_t length) {
    const ls_tensor *tensor = take(b, name, 1, length);
    const ls_memory host = stage(b, length * sizeof(float));
    if (!tensor || !host.data) return move_to_device(b, host);
    read_vector(b, host.data, tensor);
    b->parameters += length;
    b->bytes_per_token += ls_tensor_bytes(tensor);
    return move_to_device(b, host);
}

const uint64_t *ls_bind_rope(ls_binder *b, const ls_config *config) {
    const size_t pairs = config->head_size / 2;
    const ls_tensor *stored = ls_source_take(b->source, "rope_freqs.weight");
    float divisors[LS_MAX_HEAD / 2] = {0};
    if (stored && b->status == LS_OK && has_shape(b, stored, 1, pairs)) read_vector(b, divisors, stored);
    const ls_memory host = stage(b, pairs * sizeof(uint64_t));
    for (size_t i = 0; i < pairs && b->status == LS_OK; i++)
        if (!ls_rope_step(config, i, stored ? divisors[i] : 1, (uint64_t *)host.data + i))
            FAIL(b, LS_ERR_FORMAT,
                 "%s: its RoPE base (%g) and scaling give no usable angles; download or convert it again", b->path,
                 config->rope_base);
    return move_to_device(b, host);
}

/* ---- Matrices ---- */

static void count_tensor(ls_binder *b, const ls_tensor *tensor, const ls_format *quant, bool read_whole) {
    ls_tensor loaded = *tensor;
    loaded.format = ls_converted_format(tensor, quant);
    if (loaded.format->layout == LS_LAYOUT_TERNARY) loaded.format = &ls_format_i2_s; /* however it was stored */
    ls_format_share *share = b->shares;
    while (share->name && share->name != loaded.format->name) share++;
    share->name = loaded.format->name;
    share->bytes += ls_tensor_bytes(&loaded);
    b->parameters += tensor->rows * tensor->columns;
    if (b->layer != LS_NO_LAYER) b->layer_parameters += tensor->rows * tensor->columns;
    if (read_whole) b->bytes_per_token += ls_tensor_bytes(&loaded);
}

static ls_matrix pack(ls_binder *b, const ls_packing *packing, bool read_whole) {
    ls_matrix matrix = ls_packed_shape(packing);
    const ls_memory host = stage(b, ls_matrix_bytes(&matrix));
    if (host.data) b->status = ls_pack(host.data, packing, b->pool, b->err);
    for (size_t i = 0; i < packing->count; i++) {
        count_tensor(b, packing->parts[i], packing->quant, read_whole);
        ls_source_release(packing->parts[i]);
    }
    matrix.data = move_to_device(b, host);
    return matrix;
}

static ls_matrix bind_one(ls_binder *b, ls_part part, size_t columns, const ls_format *quant, bool read_whole) {
    const ls_packing packing = {.parts = {take(b, part.name, part.rows, columns)}, .count = 1, .quant = quant};
    return packing.parts[0] ? pack(b, &packing, read_whole) : (ls_matrix){0};
}

ls_matrix ls_bind_matrix(ls_binder *b, const char *name, size_t rows, size_t columns) {
    return bind_one(b, (ls_part){name, rows}, columns, b->quant, true);
}

static ls_projections bind_together(ls_binder *b, const ls_part *parts, size_t count, size_t columns, bool interleave) {
    ls_packing all = {.count = count, .interleave = interleave, .quant = b->quant};
    bool alike = true;
    for (size_t i = 0; i < count; i++) {
        all.parts[i] = take(b, parts[i].name, parts[i].rows, columns);
        if (!all.parts[i]) return (ls_projections){0};
        alike &=
            ls_converted_format(all.parts[i], b->quant)->layout == ls_converted_format(all.parts[0], b->quant)->layout;
    }
    if (alike) return (ls_projections){{pack(b, &all, true)}, 1};
    ls_projections apart = {.count = count};
    for (size_t i = 0; i < count; i++)
        apart.parts[i] = pack(b, &(ls_packing){.parts = {all.parts[i]}, .count = 1, .quant = b->quant}, true);
    return apart;
}

ls_projections ls_bind_stacked(ls_binder *b, const ls_part *parts, size_t count, size_t columns) {
    return bind_together(b, parts, count, columns, false);
}

ls_projections ls_bind_gated(ls_binder *b, const char *gate, const char *up, size_t rows, size_t columns) {
    return bind_together(b, (const ls_part[]){{gate, rows}, {up, rows}}, 2, columns, true);
}

void ls_bind_vocabulary(ls_binder *b, const ls_config *config, ls_matrix *embedding, ls_matrix *head) {
    /* The head's error reaches the logits undamped, so it never gets fewer than 8 bits. */
    const ls_format *quant = b->quant && ls_layout_bits(b->quant->layout) < 8 ? &ls_format_q8_0 : b->quant;
    *embedding = bind_one(b, (ls_part){"token_embd", config->vocabulary}, config->width, quant, config->tied_head);
    *head = config->tied_head ? *embedding
                              : bind_one(b, (ls_part){"output", config->vocabulary}, config->width, quant, true);
}
