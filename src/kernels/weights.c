/* From a file format in the host's memory to a compute layout in a device's. */
#include "kernels/weights.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "quant/pack.h"

static const ls_weights_source defaults = {.size = sizeof defaults};

void ls_weights_source_init_sized(ls_weights_source *source, size_t size) {
    ls_options_init(source, size, &defaults, sizeof defaults);
}

static ls_status check_shape(const ls_tensor *t, ls_error *err) {
    if (t->rows == 0 || t->rows > LS_MAX_SIDE || t->columns == 0 || t->columns > LS_MAX_SIDE)
        return ls_fail(err, LS_ERR_ARGUMENT, "weights of %zu x %zu are out of range; use 1 to 2^22 each way", t->rows,
                       t->columns);
    /* Where one scale serves the whole tensor, blocks run on from row to row. */
    if (!t->format->trailer_bytes && t->columns % t->format->block_weights)
        return ls_fail(err, LS_ERR_ARGUMENT, "%s cannot hold rows of %zu; use a multiple of %u", t->format->name,
                       t->columns, t->format->block_weights);
    return LS_OK;
}

static ls_status read_scales(ls_tensor *t, const ls_weights_source *s, ls_error *err) {
    const size_t trailer = t->format->trailer_bytes;
    if (s->scale_count && !ls_layout_is_ternary(t->format->layout))
        return ls_fail(err, LS_ERR_ARGUMENT, "%s weights take no scales; give a count of 0", t->format->name);
    if (s->scale_count && (!s->scales || (s->scale_count != 1 && s->scale_count != t->rows)))
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu scales do not suit %zu rows; give one, or one for each row",
                       s->scales ? s->scale_count : 0, t->rows);
    if (s->scale_count > 1)
        t->row_scales = s->scales;
    else if (s->scale_count == 1)
        t->scale = *s->scales;
    else if (trailer)
        memcpy(&t->scale, t->data + s->bytes - trailer, sizeof t->scale);
    return LS_OK;
}

static ls_status read_source(ls_tensor *t, uint64_t *use, const ls_weights_source *given, ls_error *err) {
    ls_weights_source s = defaults;
    LS_TRY(ls_options_read(&s, sizeof s, given, "ls_weights_source", err));
    *use = s.use;
    if (s.use > LS_USE_EMBEDDING)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "the weights' use is unknown; give LS_USE_ANY, LS_USE_MATMUL or LS_USE_EMBEDDING");
    const ls_format *format = s.format ? ls_format_named(s.format) : NULL;
    char known[LS_LIST_SIZE] = "";
    ls_list_formats(known);
    if (!format)
        return ls_fail(err, LS_ERR_ARGUMENT, "there is no weight format '%s'; use one of %s", s.format ? s.format : "",
                       known);
    *t = (ls_tensor){.format = format, .rows = s.rows, .columns = s.columns, .data = s.data, .scale = 1};
    LS_TRY(check_shape(t, err));
    const size_t whole = ls_tensor_bytes(t), least = s.scale_count ? whole - format->trailer_bytes : whole;
    if (!s.data || (s.bytes != whole && s.bytes != least))
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "%s weights of %zu x %zu take %zu bytes, not %zu; check the format and the sizes", format->name,
                       s.rows, s.columns, least, s.data ? s.bytes : 0);
    return read_scales(t, &s, err);
}

typedef struct {
    ls_weight_reader reader;
    ls_packing packing;
    size_t threads;
} matrix_reader;

static ls_status read_matrix(ls_weight_reader *reader, void *out, ls_error *err) {
    const matrix_reader *r = (const matrix_reader *)reader;
    ls_pool *pool;
    ls_status status = ls_pool_open(LS_MIN(r->threads, ls_matrix_strips(&reader->matrix)), &pool, err);
    if (status == LS_OK) status = ls_pack(out, &r->packing, pool, err);
    ls_pool_close(pool);
    return status;
}

static ls_status pack(ls_weights *w, ls_packing packing, ls_matrix *out, ls_error *err) {
    matrix_reader r = {{ls_packed_shape(&packing), ls_packed_bytes(&packing), read_matrix},
                       packing,
                       w->device->threads ? w->device->threads : ls_default_threads()};
    return w->memory.device.backend->pack(&w->memory, &r.reader, out, err);
}

static ls_status prepare(ls_weights *w, const ls_weights_source *source, ls_error *err) {
    ls_tensor tensor;
    uint64_t use;
    LS_TRY(read_source(&tensor, &use, source, err));
    const ls_packing multiplied = {.parts = {&tensor}, .count = 1, .keeps_scales = use == LS_USE_ANY},
                     looked_up = {.parts = {&tensor}, .count = 1, .looked_up = true};
    if (use != LS_USE_EMBEDDING) LS_TRY(pack(w, multiplied, &w->matrix, err));
    if (use == LS_USE_MATMUL) return LS_OK;
    if (w->matrix.layout != ls_packed_shape(&looked_up).layout) return pack(w, looked_up, &w->table, err);
    w->table = w->matrix;
    return LS_OK;
}

ls_status ls_weights_open(ls_device *device, const ls_weights_source *source, ls_weights **out, ls_error *err) {
    if (out) *out = NULL;
    if (!device || !source || !out)
        return ls_fail(err, LS_ERR_ARGUMENT, "ls_weights_open needs a device, a source and a place for the weights");
    ls_weights *weights = ls_calloc(1, sizeof *weights);
    if (!weights) return ls_out_of_memory(err);
    weights->device = device;
    weights->memory.device = device->memory.device;
    const ls_environment caller = ls_environment_enter();
    const ls_status status = prepare(weights, source, err);
    ls_environment_leave(caller);
    if (status == LS_OK)
        *out = weights;
    else
        ls_weights_close(weights);
    return status;
}

void ls_weights_close(ls_weights *weights) {
    if (!weights) return;
    ls_arena_release(&weights->memory);
    ls_free(weights);
}
