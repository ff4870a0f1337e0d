#include "plan/schedule.h"

#include "base/error.h"
#include "base/memory.h"

/* What a buffer holds so far. No pass reads what an earlier one wrote. */
typedef struct {
    ls_device_mask holders;
    size_t writer; /* a step */
    bool selected;
} contents;

/* Otherwise an operation keeps or reads some of what its dst held, which must then be handed to it. */
static bool replaces_dst(const ls_op *op, const ls_graph_buffer *b) {
    const size_t floats = ls_op_slots(op) * sizeof(float);
    if (op->dst.width * floats != b->filled_bytes || op->dst.stride * floats != b->row_bytes) return false;
    switch (op->kind) {
    case LS_OP_MATMUL: return op->matmul.epilogue != LS_ADD && op->matmul.epilogue != LS_GATE;
    case LS_OP_ATTENTION:
    case LS_OP_PACKED_ATTENTION:
    case LS_OP_CONVOLVE:
    case LS_OP_DELTA:
    case LS_OP_NORMALIZE:
    case LS_OP_ROUTE: return true;
    default: return false;
    }
}

static ls_status add_handoff(ls_schedule *s, ls_handoff handoff, ls_error *err) {
    ls_handoff *grown = ls_realloc(s->handoffs, s->handoff_count + 1, sizeof *grown);
    if (!grown) return ls_out_of_memory(err);
    s->handoffs = grown;
    grown[s->handoff_count++] = handoff;
    return LS_OK;
}

static ls_status follow_operands(ls_schedule *s, const ls_graph *g, const ls_op *op, contents *all, ls_error *err) {
    const size_t step = s->step_count - 1;
    const ls_device_mask own = ls_device_bit(s->steps[step].device);
    ls_operand operands[LS_MAX_OPERANDS];
    for (const ls_operand *o = operands, *end = o + ls_op_operands(op, operands); o < end; o++) {
        contents *c = &all[o->buffer];
        const bool replaced = o->field == offsetof(ls_op, dst) && replaces_dst(op, &g->buffers[o->buffer]);
        if (c->holders && !(c->holders & own) && !replaced) {
            LS_TRY(add_handoff(s, (ls_handoff){o->buffer, c->writer, step, c->selected}, err));
            c->holders |= own;
        }
        if (o->written) *c = (contents){own, step, op->selected};
    }
    return LS_OK;
}

static ls_status cut_into_steps(ls_schedule *s, const ls_graph *g, ls_pass_kind kind, contents *all, ls_error *err) {
    for (size_t i = 0; i < g->count; i++) {
        const unsigned device = ls_graph_device_of(g, i, kind);
        if (!i || device != s->steps[s->step_count - 1].device || ls_graph_streamed(g, i, kind))
            s->steps[s->step_count++] = (ls_step){device, i, .first_handoff = s->handoff_count};
        s->steps[s->step_count - 1].end = i + 1;
        LS_TRY(follow_operands(s, g, &g->ops[i], all, err));
    }
    return LS_OK;
}

ls_status ls_schedule_make(ls_schedule *s, const ls_graph *g, ls_pass_kind kind, ls_error *err) {
    contents *all = ls_calloc(g->buffer_count, sizeof *all);
    s->steps = ls_calloc(g->count, sizeof *s->steps);
    const ls_status status = all && s->steps ? cut_into_steps(s, g, kind, all, err) : ls_out_of_memory(err);
    ls_free(all);
    return status;
}

void ls_schedule_release(ls_schedule *s) {
    ls_free(s->steps);
    ls_free(s->handoffs);
}
