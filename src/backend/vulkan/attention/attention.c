/* LS_OP_ATTENTION: row by row for new tokens, with long contexts split among workgroups, and in tiles for a prompt.
 * LS_OP_PACKED_ATTENTION takes a prompt's steps, over a cache in scratch memory. */
#include "backend/vulkan/runtime/record.h"

enum {
    STORE_GROUP = 128,
    ENOUGH_WORKGROUPS = 512, /* with as many queries, nothing is gained by splitting them */
    ROWS_AT_ONCE = 1 << 15   /* which the grid can number, and no plan exceeds */
};

static size_t padded_head(size_t head_size) { return LS_ROUND_UP(head_size, LS_VK_SLICE); }

size_t ls_vk_chunk_bytes(size_t head_size) {
    return 2 * LS_CHUNK * (sizeof(float) + padded_head(head_size) * sizeof(uint16_t));
}

/* The most chunks that a query sees, of the first `chunks`. */
static size_t visible_chunks(const ls_attention_op *a, size_t chunks) {
    return a->window ? LS_MIN(chunks, LS_CEIL_DIV(a->window, LS_CHUNK) + 1) : chunks;
}

static size_t splits_of(const ls_attention_op *a, size_t rows, size_t chunks) {
    const size_t splits = LS_CEIL_DIV(visible_chunks(a, chunks), LS_VK_ROUND_CHUNKS);
    return rows * a->heads < ENOUGH_WORKGROUPS && rows * splits * LS_VK_ROUND_CHUNKS <= LS_VK_SPLIT_CHUNKS ? splits : 1;
}

static size_t scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    const ls_attention_op *a = &op->attention;
    const size_t chunks =
        LS_ROUND_UP(visible_chunks(a, plan ? plan->max_pages : a->ring_pages + 1), LS_VK_ROUND_CHUNKS);
    const size_t split_rows = LS_MIN(rows, plan ? ENOUGH_WORKGROUPS / LS_MAX(a->heads, 1) : LS_VK_FEW_ROWS);
    return LS_MIN(split_rows * chunks, LS_VK_SPLIT_CHUNKS) * a->heads *
           (LS_VK_PARTIAL_HEADER + padded_head(a->head_size)) * sizeof(float);
}

static ls_vk_variant variant_of(const ls_vk_recorder *r, const ls_op *op, uint32_t group) {
    const ls_attention_op *a = &op->attention;
    const ls_rows operands[] = {op->src,
                                op->dst,
                                a->keys,
                                a->values,
                                a->angles,
                                {.data = (void *)a->query_norm},
                                {.data = (void *)a->key_norm}};
    ls_vk_variant v = ls_vk_variant_for(r, operands, LS_COUNT(operands), group);
    if (a->head_size % (2 * LS_VK_OCTET)) v = (ls_vk_variant){.group = group, .type = LS_VK_ANY_TYPE};
    v.kind = a->sinks ? LS_VK_WITH_SINKS : 0;
    v.step = op->kind == LS_OP_PACKED_ATTENTION ? LS_VK_PACKED : r->rows ? LS_VK_IN_PAGES : LS_VK_IN_RING;
    for (v.size = LS_CHUNK; v.size < a->head_size;) v.size *= 2;
    return v;
}

static ls_vk_attention arguments_of(ls_vk_recorder *r, const ls_op *op) {
    const ls_attention_op *a = &op->attention;
    return (ls_vk_attention){.cache = r->rows ? r->pages + a->first_table * r->max_pages * sizeof(uint64_t)
                                              : ls_vk_address(a->ring),
                             .batch = r->rows,
                             .query_norm = ls_vk_address(a->sinks ? a->sinks : a->query_norm),
                             .key_norm = ls_vk_address(a->key_norm),
                             .src = ls_vk_operand(r, op->src),
                             .dst = ls_vk_operand(r, op->dst),
                             .keys = ls_vk_operand(r, a->keys),
                             .values = ls_vk_operand(r, a->values),
                             .angles = ls_vk_operand(r, a->angles),
                             .heads_and_kv_heads = a->heads | a->kv_heads << 16,
                             .head_size_and_splits = a->head_size,
                             .window = a->window,
                             .pages = (uint32_t)(r->rows ? r->max_pages : a->ring_pages),
                             .start = (uint32_t)(r->rows ? a->cache_offset : a->position),
                             .scale = a->scale,
                             .epsilon = a->epsilon};
}

static void store(ls_vk_recorder *r, const ls_op *op, ls_vk_attention arguments, size_t rows) {
    const ls_vk_variant v = variant_of(r, op, STORE_GROUP);
    const size_t threads = (size_t)2 * op->attention.kv_heads * v.size / LS_VK_OCTET;
    LS_VK_LAUNCH(r, attention_store, v, arguments, ((ls_vk_grid){LS_CEIL_DIV(threads, STORE_GROUP), 1, rows}));
}

static void attend_by_row(ls_vk_recorder *r, const ls_op *op, size_t rows, size_t chunks, bool stores) {
    const ls_attention_op *a = &op->attention;
    const size_t splits = splits_of(a, rows, chunks);
    ls_vk_attention arguments = arguments_of(r, op);
    arguments.extra = r->scratch;
    arguments.head_size_and_splits |= (uint32_t)splits << 16;
    if (!stores) arguments.keys = (ls_vk_rows){0};
    ls_vk_variant v = variant_of(r, op, LS_VK_ROW_GROUP);
    LS_VK_LAUNCH(r, attention_rows, v, arguments, ((ls_vk_grid){splits, a->heads, rows}));
    v.group = v.size;
    if (splits > 1) LS_VK_LAUNCH(r, attention_merge, v, arguments, ((ls_vk_grid){1, a->heads, rows}));
}

static void attend_in_tiles(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    ls_vk_attention arguments = arguments_of(r, op);
    arguments.extra = r->rows ? r->tiles : rows;
    const ls_vk_grid grid = {1, op->attention.heads, r->rows ? r->shape.tiles : LS_CEIL_DIV(rows, LS_VK_QUERY_TILE)};
    LS_VK_LAUNCH(r, attention_tiles, variant_of(r, op, LS_VK_PRODUCT_GROUP), arguments, grid);
}

static void attend(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_attention_op *a = &op->attention;
    const size_t chunks = r->rows ? r->shape.chunks : LS_CEIL_DIV(a->position + rows, LS_CHUNK);
    const bool is_prompt = r->rows ? r->shape.tiles : rows > LS_VK_FEW_ROWS;
    const bool in_tiles = is_prompt && a->head_size <= LS_SPAN;
    const bool stores_first = a->keys.data && (is_prompt || !r->shape.apart || !op->src.data);
    if (stores_first) store(r, op, arguments_of(r, op), rows);
    if (!op->src.data) return;
    ls_vk_require_turns(r, visible_chunks(a, chunks) * (in_tiles ? LS_MAX(a->head_size, LS_CHUNK) / 3 : 2),
                        "so long a context");
    if (in_tiles)
        attend_in_tiles(r, op, rows);
    else
        attend_by_row(r, op, rows, is_prompt ? 1 : chunks, a->keys.data && !stores_first);
}

static void record_attention(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    for (size_t first = 0; first < rows; first += ROWS_AT_ONCE) {
        ls_op part = *op;
        ls_rows *operands[] = {&part.src, &part.dst, &part.attention.keys, &part.attention.values};
        for (size_t i = 0; i < LS_COUNT(operands); i++)
            *operands[i] = ls_rows_part(*operands[i], first, 0, operands[i]->width);
        part.attention.position += (uint32_t)first;
        attend(r, &part, LS_MIN(rows - first, ROWS_AT_ONCE));
    }
}

static size_t packed_cache_bytes(const ls_attention_op *a, size_t rows, size_t sequences) {
    return ls_packed_tiles(rows, sequences, LS_CHUNK) * a->kv_heads * ls_vk_chunk_bytes(a->head_size);
}

static size_t packed_scratch_bytes(const ls_op *op, size_t rows, const ls_plan *plan) {
    return packed_cache_bytes(&op->attention, rows,
                              plan ? LS_MIN(plan->sequences, rows) : op->attention.sequences.count);
}

static void record_packed_attention(ls_vk_recorder *r, const ls_op *op, size_t rows) {
    const ls_attention_op *a = &op->attention;
    ls_vk_attention arguments = arguments_of(r, op);
    arguments.cache = r->scratch;
    arguments.batch = r->rows ? r->runs : ls_vk_address(a->sequences.starts);
    arguments.pages = r->rows ? (uint32_t)r->shape.runs : a->sequences.count;
    arguments.start = (uint32_t)rows;
    for (arguments.extra = 0; arguments.extra < rows; arguments.extra += ROWS_AT_ONCE)
        store(r, op, arguments, LS_MIN(rows - arguments.extra, ROWS_AT_ONCE));
    const size_t tiles = ls_packed_tiles(rows, arguments.pages, LS_VK_QUERY_TILE);
    ls_vk_require_turns(r, LS_CEIL_DIV(rows, LS_CHUNK) * LS_MAX(a->head_size, LS_CHUNK) / 3, "so large a batch");
    for (arguments.extra = 0; arguments.extra < tiles; arguments.extra += ROWS_AT_ONCE)
        LS_VK_LAUNCH(r, attention_tiles, variant_of(r, op, LS_VK_PRODUCT_GROUP), arguments,
                     ((ls_vk_grid){1, a->heads, LS_MIN(tiles - arguments.extra, ROWS_AT_ONCE)}));
}

const ls_vk_operation ls_vk_op_packed_attention = {record_packed_attention, packed_scratch_bytes};
const ls_vk_operation ls_vk_op_attention = {record_attention, scratch_bytes};
