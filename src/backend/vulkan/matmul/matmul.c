/* The operations that take weights, and the quantizer that makes their input. */
#include "backend/vulkan/runtime/record.h"

enum {
    GROUP = 256,
    INPUT_EXTRAS = LS_VK_WITH_NORM | LS_VK_WITH_BRANCH,
    LEAST_INPUT_BYTES = 4 << 10, /* that matmul_few.comp keeps in shared memory. Few sizes make few pipelines */
    MOST_INPUT_BYTES = 20 << 10,
    FEW_WORKGROUPS = 256 /* enough to fill a large GPU, whose workgroups each prepare the input again */
};

static ls_vk_matrix matrix_of(const ls_matrix *m) {
    return (ls_vk_matrix){ls_vk_address(m->data), (uint32_t)m->rows, (uint32_t)ls_matrix_spans(m), (uint32_t)m->blocks,
                          (uint32_t)m->panel_bytes};
}

static ls_vk_variant with_layout(ls_vk_variant v, ls_layout layout) {
    v.traits = layout;
    v.block_bytes = ls_block_bytes(layout);
    v.span_bytes = ls_span_bytes(layout);
    v.levels_0 = (uint32_t)ls_codebook(layout, 0);
    v.levels_1 = (uint32_t)(ls_codebook(layout, 0) >> 32);
    v.levels_2 = (uint32_t)ls_codebook(layout, 1);
    v.levels_3 = (uint32_t)(ls_codebook(layout, 1) >> 32);
    return v;
}

static void record_embed(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    static const uint64_t fields[] = {[LS_BY_TOKEN] = offsetof(ls_batch_row, token),
                                      [LS_BY_POSITION] = offsetof(ls_batch_row, position),
                                      [LS_BY_TOKEN_TYPE] = offsetof(ls_batch_row, load)}; /* beside a `save` of 0 */
    const uint64_t field = fields[op->embed.by];
    const ls_rows of_batch = {ls_vk_pointer(r->rows + field), 1, sizeof(ls_batch_row) / sizeof(int32_t), LS_I32,
                              LS_ROW_MAJOR};
    const ls_vk_embed arguments = {matrix_of(&op->embed.table), ls_vk_operand(r, op->src.data ? op->src : of_batch),
                                   ls_vk_operand(r, op->dst),   (uint32_t)rows,
                                   (uint32_t)op->dst.width,     op->embed.scale};
    LS_VK_LAUNCH(r, embed,
                 with_layout((ls_vk_variant){.group = GROUP, .extras = LS_VK_WITH_SHORT_SPAN}, op->embed.table.layout),
                 arguments, ls_vk_cover(rows * LS_CEIL_DIV(op->dst.width, LS_GROUP), GROUP));
}

static void record_quantize(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_vk_quantize arguments = {.x = {.src = ls_vk_operand(r, op->src), .width = (uint32_t)op->src.width},
                                      .prepared.tokens = (uint32_t)rows,
                                      .dst = ls_vk_operand(r, op->dst),
                                      .scales = ls_vk_operand(r, op->quantize.scales)};
    ls_vk_variant v = ls_vk_variant_for(r, &op->src, 1, GROUP);
    if (!ls_vk_is_aligned(op->dst)) v = (ls_vk_variant){.group = GROUP, .type = LS_VK_ANY_TYPE};
    v.kind = op->dst.type == LS_I8 ? LS_VK_CODES : LS_VK_REMAINDER;
    v.size = ls_input_block(op->quantize.layout);
    ls_vk_require_turns(r, op->src.width / GROUP, "so long a row");
    LS_VK_LAUNCH(r, quantize, v, arguments, ls_vk_line(rows));
}

/* ---- Matmul ---- */

static ls_vk_input input_of(ls_vk_recorder *r, const ls_op *op) {
    const ls_matmul_op *m = &op->matmul;
    const uint64_t address = ls_vk_address(m->experts.routes);
    const ls_vk_rows routes = {(uint32_t)address, (uint32_t)(address >> 32), m->experts.sharing};
    return (ls_vk_input){ls_vk_address(m->gamma),
                         ls_vk_address(m->branch.gamma),
                         ls_vk_operand(r, op->src),
                         m->experts.routes ? routes : ls_vk_operand(r, m->branch.rows),
                         ls_vk_operand(r, m->branch.sum),
                         (uint32_t)op->src.width,
                         m->epsilon};
}

static uint32_t extras_of(const ls_vk_recorder *r, const ls_op *op) {
    const ls_matmul_op *m = &op->matmul;
    const uint32_t of_input = (m->gamma ? LS_VK_WITH_NORM : 0) | (m->branch.gamma ? LS_VK_WITH_BRANCH : 0);
    const uint32_t of_weights = m->weights.blocks % ls_span_blocks(m->weights.layout) ? LS_VK_WITH_SHORT_SPAN : 0;
    const uint32_t of_output = (m->scale || m->bias ? LS_VK_WITH_ADJUSTMENTS : 0) |
                               (m->epilogue >= LS_ACTIVATE ? LS_VK_WITH_ACTIVATION : 0) |
                               (op->dst.type != LS_F32 ? LS_VK_WITH_16_BITS : 0);
    return ls_vk_extras(r, of_input | of_weights | of_output);
}

static ls_vk_variant input_variant(const ls_vk_recorder *r, const ls_op *op, uint32_t group) {
    const ls_matmul_op *m = &op->matmul;
    const ls_rows operands[] = {
        op->src, m->branch.rows, m->branch.sum, {.data = (void *)m->gamma}, {.data = (void *)m->branch.gamma}};
    ls_vk_variant v = ls_vk_variant_for(r, operands, LS_COUNT(operands), group);
    v.step = m->experts.routes ? LS_VK_ROUTED : 0;
    return v;
}

static ls_vk_output output_of(ls_vk_recorder *r, const ls_op *op) {
    const ls_matmul_op *m = &op->matmul;
    return (ls_vk_output){ls_vk_address(m->scale), ls_vk_address(m->bias), ls_vk_operand(r, op->dst),
                          m->epilogue + m->activation * LS_VK_ENDING_ACTIVATION};
}

static size_t value_bytes(const ls_matrix *w) {
    return w->layout == LS_LAYOUT_GRID ? sizeof(uint16_t) : ls_layout_is_float(w->layout) ? sizeof(float) : 1;
}

static size_t token_bytes(const ls_matrix *w) { return ls_matrix_spans(w) * LS_SPAN * value_bytes(w); }

static void multiply_few(ls_vk_recorder *r, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const size_t spans = ls_matrix_spans(w);
    const uint32_t group = spans > GROUP / LS_PANEL && ls_vk_specializes(r) ? LS_VK_LARGEST_GROUP : GROUP,
                   places = group / LS_PANEL;
    const size_t side_by_side = LS_CEIL_DIV(spans, LS_CEIL_DIV(spans, places));
    const size_t stretches = LS_CEIL_DIV(w->rows, places / side_by_side * LS_PANEL);
    const size_t each = LS_CEIL_DIV(stretches, LS_CEIL_DIV(FEW_WORKGROUPS * GROUP / group, tokens));
    const ls_vk_matmul_few arguments = {input_of(r, op), matrix_of(w), output_of(r, op), (uint32_t)side_by_side,
                                        (uint32_t)(places / side_by_side)};
    ls_vk_variant v = with_layout(input_variant(r, op, group), w->layout);
    v.extras = extras_of(r, op);
    v.size = token_bytes(w) <= LEAST_INPUT_BYTES && ls_vk_specializes(r) ? LEAST_INPUT_BYTES : MOST_INPUT_BYTES;
    ls_vk_require_turns(r, each * (spans + LS_SPAN / LS_BLOCK), "so large a matrix");
    LS_VK_LAUNCH(r, matmul_few, v, arguments, ((ls_vk_grid){tokens, LS_CEIL_DIV(stretches, each), 1}));
}

/* Lays the input of tiles out from `base` on, and returns its size. */
static size_t lay_out(ls_vk_prepared *out, const ls_matmul_op *m, size_t rows, uint64_t base) {
    const ls_matrix *w = &m->weights;
    const size_t tokens = m->experts.routes ? ls_most_places(&m->experts, rows, LS_VK_TILE_TOKENS) : rows;
    const size_t pitch = LS_ROUND_UP(tokens, LS_VK_TILE_TOKENS), columns = ls_matrix_spans(w) * LS_SPAN;
    const size_t token_scales = columns / LS_BLOCK + (ls_input_has_subscales(w->layout) ? ls_matrix_spans(w) : 0);
    const size_t scales = pitch * token_bytes(w), sums = scales + pitch * token_scales * sizeof(float);
    const bool has_sums = ls_layout_has(w->layout, LS_MINIMA | LS_CENTRES);
    const size_t places = sums + (has_sums ? pitch * columns / LS_VK_HALF_BLOCK * sizeof(int32_t) : 0);
    *out = (ls_vk_prepared){base,          base + scales,    has_sums ? base + sums : 0,
                            base + places, (uint32_t)tokens, (uint32_t)pitch};
    return places + (m->experts.routes ? tokens * sizeof(ls_place) : 0);
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    (void)plan;
    ls_vk_prepared unused;
    return lay_out(&unused, &op->matmul, rows, 0);
}

static void multiply_tiles(ls_vk_recorder *r, const ls_op *op, size_t tokens) {
    const ls_matrix *w = &op->matmul.weights;
    const bool floats = ls_layout_is_float(w->layout);
    ls_vk_quantize input = {.x = input_of(r, op), .scales = ls_vk_operand(r, op->matmul.scales)};
    lay_out(&input.prepared, &op->matmul, tokens, r->scratch);
    if (op->matmul.experts.routes) ls_vk_group_by_expert(r, &op->matmul.experts, tokens, input.prepared.places);
    ls_vk_variant v = input_variant(r, op, GROUP);
    v.extras = extras_of(r, op) & INPUT_EXTRAS;
    v.kind = w->layout == LS_LAYOUT_GRID         ? LS_VK_TILE_GRID
             : floats                            ? LS_VK_TILE_FLOATS
             : ls_input_has_subscales(w->layout) ? LS_VK_TILE_SUBSCALED
             : op->src.type == LS_I8             ? LS_VK_TILE_COPY
                                                 : LS_VK_TILE_CODES;
    v.size = ls_input_block(w->layout);
    ls_vk_require_turns(r, w->columns / (floats ? 3 : 12), "so wide a matrix");
    LS_VK_LAUNCH(r, quantize, v, input, ls_vk_line(input.prepared.tokens));

    const ls_vk_matmul_tiles arguments = {input.prepared, matrix_of(w), output_of(r, op)};
    const ls_vk_grid grid = ls_vk_line(ls_matrix_strips(w) * (input.prepared.pitch / LS_VK_TILE_TOKENS));
    const bool on_grid = w->layout == LS_LAYOUT_GRID;
    const uint32_t group = on_grid ? LS_VK_PRODUCT_GROUP : floats ? LS_VK_FLOAT_TILE_GROUP : LS_VK_CODE_TILE_GROUP;
    v = with_layout((ls_vk_variant){.group = group, .step = v.step}, w->layout);
    v.extras = extras_of(r, op) & ~INPUT_EXTRAS;
    if (on_grid)
        LS_VK_LAUNCH(r, matmul_grid, v, arguments, grid);
    else if (floats)
        LS_VK_LAUNCH(r, matmul_floats, v, arguments, grid);
    else
        LS_VK_LAUNCH(r, matmul_tiles, v, arguments, grid);
}

static void record_matmul(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    /* Until rows outnumber the experts, few of them share one. */
    const bool few = rows <= LS_MAX(LS_VK_FEW_ROWS, op->matmul.experts.count) && op->src.type != LS_I8 &&
                     token_bytes(&op->matmul.weights) <= MOST_INPUT_BYTES;
    (few ? multiply_few : multiply_tiles)(r, op, rows);
}

const ls_vk_operation ls_vk_op_embed = {record_embed, NULL};
const ls_vk_operation ls_vk_op_quantize = {record_quantize, NULL};
const ls_vk_operation ls_vk_op_matmul = {record_matmul, scratch_bytes};
