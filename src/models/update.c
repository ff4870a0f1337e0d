/* New weights in place. They are built into a graph of their own, as at loading, and so are balanced as they would be
 * there. If that has the model's operations and sizes, each of its weights then goes where the model has the old one.
 */
#include "base/environment.h"
#include "base/memory.h"
#include "kernels/device.h"
#include "models/model.h"
#include "models/resident.h"

#define NEW_WEIGHTS "the new weights" /* in place of a path */

static bool have_same_operands(const ls_op *a, const ls_op *b) {
    ls_operand own[LS_MAX_OPERANDS], other[LS_MAX_OPERANDS];
    const size_t count = ls_op_operands(a, own);
    if (a->kind != b->kind || count != ls_op_operands(b, other)) return false;
    for (size_t i = 0; i < count; i++)
        if (own[i].field != other[i].field || own[i].buffer != other[i].buffer || own[i].offset != other[i].offset)
            return false;
    return a->kind == LS_OP_MATMUL  ? a->matmul.weights.layout == b->matmul.weights.layout
           : a->kind == LS_OP_EMBED ? a->embed.table.layout == b->embed.table.layout
                                    : true;
}

static bool have_same_plan(const ls_graph *loaded, const ls_graph *built) {
    if (loaded->count != built->count || loaded->buffer_count != built->buffer_count) return false;
    for (size_t i = 0; i < built->count; i++)
        if (!have_same_operands(&loaded->ops[i], &built->ops[i])) return false;
    for (size_t i = 0; i < built->buffer_count; i++) {
        const ls_graph_buffer *old = &loaded->buffers[i], *new = &built->buffers[i];
        if (old->row_bytes != new->row_bytes || old->bytes != (new->is_weight ? new->reader->bytes : 0)) return false;
    }
    return true;
}

/* One copy of one weight. */
typedef struct {
    ls_target device;
    void *stream; /* the tensors', if they are on that device */
    const ls_matrix *place;
    ls_weight_reader *reader;
} replacement;

static ls_status copy_in(const replacement *r, const void *from, ls_direction direction, ls_error *err) {
    return r->device.backend->copy(r->device.index, r->stream, (void *)r->place->data, from, r->reader->bytes,
                                   direction, err);
}

static ls_status pack_through_host(const replacement *r, ls_error *err) {
    const ls_backend *backend = r->device.backend;
    if (backend->on_host) return r->reader->read(r->reader, memset((void *)r->place->data, 0, r->reader->bytes), err);
    ls_arena temporary = {.device = r->device};
    ls_matrix packed;
    ls_status status = backend->pack(&temporary, r->reader, &packed, err);
    if (status == LS_OK) status = copy_in(r, packed.data, LS_ON_DEVICE, err);
    if (status == LS_OK) status = backend->wait(r->device.index, r->stream, err);
    ls_arena_release(&temporary);
    return status;
}

static ls_status replace(const ls_builder *b, const replacement *r, const void *operand, ls_error *err) {
    if (!r->reader->matrix.rows) return copy_in(r, ls_vector_values(b, operand), LS_FROM_HOST, err);
    const ls_packing *packing = ls_matrix_packing(b, &(ls_matrix){.data = operand});
    ls_resident resident;
    if (ls_resident_find(packing, &resident) && ls_share_memory(resident.device, r->device))
        return ls_resident_pack(r->place, &resident, packing->factors, err);
    return pack_through_host(r, err);
}

static ls_status replace_all(const ls_graph *loaded, const ls_builder *b, const ls_queue *queue, unsigned index) {
    const ls_target device = loaded->devices[index].memory.device;
    void *stream = ls_share_memory(device, ls_device_target(queue->device)) ? queue->stream : NULL;
    ls_status status = LS_OK;
    for (size_t i = 0; i < loaded->buffer_count && status == LS_OK; i++) {
        const replacement r = {device, stream, &loaded->buffers[i].loaded[index], b->graph->buffers[i].reader};
        if (r.place->data) status = replace(b, &r, ls_buffer_operand(i), b->err);
    }
    if (!loaded->devices[index].weight_bytes) return status;
    const ls_status waited = device.backend->wait(device.index, stream, status == LS_OK ? b->err : NULL);
    return status == LS_OK ? waited : status;
}

static ls_status update(ls_model *model, ls_builder *b, ls_given_tensors *given, ls_arena *scratch, bool *fits) {
    if (!(b->source = ls_calloc(1, sizeof *b->source))) return ls_out_of_memory(b->err);
    b->source->config = model->config;
    LS_TRY(ls_load_tensors(b->source, given, &(ls_storage){0}, NEW_WEIGHTS, b->err));
    LS_TRY(ls_resident_prepare(given, scratch, b->err));
    LS_TRY(ls_pool_open(model->threads, &b->pool, b->err));
    LS_TRY(ls_model_build(b));
    if (!(*fits = have_same_plan(&model->graph, b->graph))) return LS_OK;

    model->version++;
    model->is_half_updated = true;
    for (unsigned d = 0; d < model->graph.device_count; d++) LS_TRY(replace_all(&model->graph, b, given->queue, d));
    model->is_half_updated = false;
    ls_model_summarize(model, b);
    return LS_OK;
}

ls_status ls_model_update(ls_model *model, const ls_queue *queue, const ls_named_tensor *tensors, size_t count,
                          bool *fits, ls_error *err) {
    if (!model || !fits) return ls_fail(err, LS_ERR_ARGUMENT, "ls_model_update needs a model and a place for `fits`");
    *fits = false;
    if (!model->takes_tensors)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "only a language model from a Hugging Face folder of floats takes new weights; open that");
    ls_graph graph = {0};
    ls_arena scratch = {0};
    ls_given_tensors given = {.queue = queue, tensors, count};
    ls_builder builder = {NEW_WEIGHTS, NULL, &model->config, &graph, LS_NO_LAYER, .err = err, .quant = model->quant};
    const ls_environment caller = ls_environment_enter();
    const ls_status status = update(model, &builder, &given, &scratch, fits);
    ls_environment_leave(caller);
    ls_pool_close(builder.pool);
    ls_source_close(builder.source);
    ls_graph_release(&graph);
    ls_arena_release(&scratch);
    return status;
}
