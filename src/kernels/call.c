#include "kernels/call.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

/* More than any machine holds, and few enough that a count of bytes cannot overflow. */
#define MOST_ELEMENTS ((size_t)1 << 48)

static const char *const type_names[] = {"f32", "f16", "bf16", "int8", "int32", "int64"};

void ls_call_begin(ls_call *call, const char *name, const ls_queue *queue, bool in_place, ls_error *err) {
    call->name = name;
    call->queue = queue;
    call->err = err;
    call->status = LS_OK;
    call->caller = ls_environment_enter();
    call->in_place = in_place;
    call->operand_count = call->scratch_taken = 0;
    ls_call_require(call, queue && queue->device, "the queue has no device; open one with ls_device_open");
}

ls_status ls_call_end(ls_call *call) {
    ls_environment_leave(call->caller);
    return call->status;
}

bool ls_call_require(ls_call *call, bool holds, const char *format, ...) {
    if (holds || call->status != LS_OK) return call->status == LS_OK;
    ls_error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    call->status = ls_fail(call->err, LS_ERR_ARGUMENT, "%s: %s", call->name, cause.message);
    return false;
}

/* ---- Operands ---- */

static bool check_type(ls_call *call, const char *name, ls_type type, unsigned kind) {
    const bool known = (unsigned)type < LS_COUNT(type_names);
    if (known && (kind >> type & 1)) return true;
    char allowed[64] = "";
    for (size_t t = 0; t < LS_COUNT(type_names); t++) {
        const size_t used = strlen(allowed);
        if (kind >> t & 1) snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? " or " : "", type_names[t]);
    }
    return ls_call_require(call, false, "%s is %s; use %s", name, known ? type_names[type] : "of no known type",
                           allowed);
}

static bool check_shape(ls_call *call, const char *name, const ls_view *v, size_t rows, size_t columns) {
    if (rows == LS_ANY_SIZE) rows = v->rows;
    if (columns == LS_ANY_SIZE) columns = LS_MAX(v->columns, 1);
    const size_t stride = v->order == LS_C4 || rows < 2 ? columns : v->stride;
    return ls_call_require(call, v->rows == rows && v->columns == columns, "%s is %zu x %zu; it must be %zu x %zu",
                           name, v->rows, v->columns, rows, columns) &&
           ls_call_require(call, stride >= columns, "%s has a stride of %zu; it must be at least its %zu columns", name,
                           stride, columns) &&
           ls_call_require(call, stride <= MOST_ELEMENTS / LS_MAX(rows, 1),
                           "%s spans more than 2^48 elements; check its sizes and its stride", name);
}

static bool check_memory(ls_call *call, const char *name, const ls_view *v) {
    const uintptr_t address = (uintptr_t)ls_buffer_data(v->buffer);
    return ls_call_require(call, address || v->rows == 0, "%s has no memory; set its buffer", name) &&
           ls_call_require(call, address % ls_type_bytes(v->type) == 0,
                           "%s starts inside an element; align it to %u bytes", name, ls_type_bytes(v->type));
}

static size_t extent(const ls_operand *o) {
    const size_t elements = o->rows.order == LS_C4 ? o->count * LS_ROUND_UP(o->rows.width, LS_QUAD)
                                                   : (o->count - 1) * o->rows.stride + o->rows.width;
    return elements * ls_type_bytes(o->rows.type);
}

static bool overlap(const ls_operand *a, const ls_operand *b) {
    if ((uintptr_t)a->rows.data > (uintptr_t)b->rows.data) {
        const ls_operand *first = b;
        b = a;
        a = first;
    }
    const size_t distance = (uintptr_t)b->rows.data - (uintptr_t)a->rows.data;
    if (distance >= extent(a)) return false;
    /* Different columns of one matrix interleave without touching. */
    const size_t a_size = ls_type_bytes(a->rows.type), b_size = ls_type_bytes(b->rows.type);
    const size_t pitch = a->rows.stride * a_size;
    if (a->rows.order == LS_C4 || b->rows.order == LS_C4 || !pitch || pitch != b->rows.stride * b_size) return true;
    return distance % pitch < a->rows.width * a_size || distance % pitch + b->rows.width * b_size > pitch;
}

static bool same_view(const ls_operand *a, const ls_operand *b) {
    return a->rows.data == b->rows.data && a->count == b->count && a->rows.width == b->rows.width &&
           a->rows.stride == b->rows.stride && a->rows.type == b->rows.type && a->rows.order == b->rows.order;
}

static void check_overlaps(ls_call *call, const ls_operand *added) {
    for (const ls_operand *other = call->operands; other < added; other++) {
        const bool may_be_same = call->in_place && other->written != added->written;
        if ((other->written || added->written) && overlap(other, added) && !(may_be_same && same_view(other, added)))
            ls_call_require(call, false, "%s overlaps %s; give it memory of its own%s", added->name, other->name,
                            may_be_same ? ", or the very same view" : "");
    }
}

ls_rows ls_call_operand(ls_call *call, const char *name, const ls_view *view, unsigned kind, size_t rows,
                        size_t columns) {
    const ls_rows none = {0};
    if (!ls_call_require(call, view || (kind & LS_OPTIONAL), "%s is NULL; give a view", name) || !view) return none;
    const bool ordered = view->order == LS_ROW_MAJOR || (view->order == LS_C4 && (kind & LS_ANY_ORDER));
    if (!ls_call_require(call, ordered, "%s has an order that this kernel does not take; use LS_ROW_MAJOR", name) ||
        !check_type(call, name, view->type, kind) || !check_shape(call, name, view, rows, columns) ||
        !check_memory(call, name, view))
        return none;

    const size_t stride = view->order == LS_C4 ? view->rows : view->rows > 1 ? view->stride : 0;
    const ls_rows result = {ls_buffer_data(view->buffer), view->columns, stride, view->type, view->order};
    if (view->rows) {
        ls_operand *added = &call->operands[call->operand_count++];
        *added = (ls_operand){name, result, view->rows, kind & LS_WRITTEN};
        check_overlaps(call, added);
    }
    return result;
}

ls_rows ls_call_input(ls_call *call, const char *name, const ls_view *view, unsigned kind, size_t columns,
                      size_t *rows) {
    const ls_rows result = ls_call_operand(call, name, view, kind, LS_ANY_SIZE, columns);
    *rows = view && call->status == LS_OK ? view->rows : 0;
    return result;
}

/* ---- Submitting ---- */

size_t ls_scratch_bytes(const ls_device *device, const ls_op *op, size_t rows) {
    const size_t bytes = device && rows ? device->memory.device.backend->scratch_bytes(op, rows, NULL) : 0;
    return bytes ? bytes + LS_SCRATCH_ALIGNMENT : 0;
}

bool ls_call_require_scratch(ls_call *call, size_t bytes) {
    if (call->status != LS_OK) return false;
    const size_t given = call->queue->scratch.memory ? call->queue->scratch_bytes : 0,
                 needed = call->scratch_taken + bytes;
    return ls_call_require(call, needed <= given, "the queue has %zu bytes of scratch memory; give it %zu", given,
                           needed);
}

static void *free_scratch(const ls_call *call, size_t alignment) {
    char *start = (char *)ls_buffer_data(call->queue->scratch) + call->scratch_taken;
    return start + -(uintptr_t)start % alignment;
}

void *ls_call_take_scratch(ls_call *call, size_t bytes, size_t alignment) {
    void *place = free_scratch(call, alignment);
    call->scratch_taken += bytes + alignment;
    return place;
}

void ls_call_submit(ls_call *call, const ls_op *op, size_t rows) {
    if (call->status != LS_OK || rows == 0) return;
    const ls_queue *queue = call->queue;
    const size_t needed = ls_scratch_bytes(queue->device, op, rows);
    if (!ls_call_require_scratch(call, needed)) return;
    const ls_backend *backend = queue->device->memory.device.backend;
    if (!backend->supports(op)) {
        call->status =
            ls_fail(call->err, LS_ERR_UNSUPPORTED, "the %s back end lacks this kernel; use the CPU", backend->name);
        return;
    }
    void *scratch = needed ? free_scratch(call, LS_SCRATCH_ALIGNMENT) : NULL;
    call->status = backend->submit(queue->device->executor, op, rows, queue->stream, scratch, call->err);
}
