/* The KV cache in the caller's memory, and attention over it. */
#include "base/memory.h"
#include "kernels/call.h"

enum { MOST_POSITIONS = 1 << 30, MOST_HEADS = 1 << 15, MOST_TOKENS = 1 << 21, CACHE_ALIGNMENT = 16 };

static bool has_sound_sizes(const ls_kv_cache *c) {
    return c && c->capacity && c->capacity <= MOST_POSITIONS && c->kv_heads && c->kv_heads <= MOST_HEADS &&
           c->head_size && c->head_size <= LS_MAX_HEAD && c->window <= MOST_POSITIONS;
}

static ls_op cache_op(const ls_kv_cache *c) {
    return (ls_op){.kind = LS_OP_ATTENTION,
                   .attention = {.kv_heads = (uint32_t)c->kv_heads,
                                 .head_size = (uint32_t)c->head_size,
                                 .window = (uint32_t)c->window,
                                 .ring_pages = (uint32_t)LS_CEIL_DIV(c->capacity, LS_CHUNK),
                                 .ring = ls_buffer_data(c->buffer)}};
}

size_t ls_kv_cache_bytes(const ls_device *device, const ls_kv_cache *cache) {
    if (!device || !has_sound_sizes(cache)) return 0;
    return LS_CEIL_DIV(cache->capacity, LS_CHUNK) * cache->kv_heads *
           device->memory.device.backend->chunk_bytes(cache->head_size);
}

size_t ls_attention_scratch_bytes(const ls_device *device, const ls_kv_cache *cache, size_t tokens, size_t heads) {
    if (!has_sound_sizes(cache)) return 0;
    ls_op op = cache_op(cache);
    op.attention.heads = (uint32_t)heads;
    return ls_scratch_bytes(device, &op, tokens);
}

static bool check_cache(ls_call *call, const ls_kv_cache *c) {
    const bool sound = has_sound_sizes(c);
    ls_call_require(
        call, sound,
        "the cache is missing or out of range; give it 1 to 2^30 tokens, and 1 to %d heads of 1 to %d channels",
        MOST_HEADS, LS_MAX_HEAD);
    return sound &&
           ls_call_require(call, c->buffer.memory && (uintptr_t)ls_buffer_data(c->buffer) % CACHE_ALIGNMENT == 0,
                           "the cache's buffer is missing or misaligned; align it to %d bytes", CACHE_ALIGNMENT);
}

/* The cache has to hold, all at once, every key that these tokens see. */
static void submit(ls_call *call, ls_op *op, const ls_kv_cache *cache, size_t position, size_t tokens) {
    if (!ls_call_require(
            call, tokens <= MOST_TOKENS && position <= MOST_POSITIONS - tokens,
            "%zu tokens from position %zu are too many; use up to 2^21 at a time, and positions under 2^30", tokens,
            position))
        return;
    op->attention.position = (uint32_t)position;
    const size_t keys = position + tokens - ls_oldest_key(op->attention.position, op->attention.window);
    ls_call_require(call, keys <= cache->capacity || tokens == 0,
                    "%zu tokens from position %zu see %zu keys, but the cache holds %zu; use a larger one", tokens,
                    position, keys, cache->capacity);
    ls_call_submit(call, op, tokens);
}

ls_status ls_kv_store(const ls_queue *queue, const ls_kv_cache *cache, const ls_view *keys, const ls_view *values,
                      size_t position, ls_error *err) {
    ls_call call;
    size_t tokens;
    ls_call_begin(&call, __func__, queue, false, err);
    if (!check_cache(&call, cache)) return ls_call_end(&call);
    ls_op op = cache_op(cache);
    const size_t width = cache->kv_heads * cache->head_size;
    op.attention.keys = ls_call_input(&call, "keys", keys, LS_FLOATS, width, &tokens);
    op.attention.values = ls_call_operand(&call, "values", values, LS_FLOATS, tokens, width);
    submit(&call, &op, cache, position, tokens);
    return ls_call_end(&call);
}

ls_status ls_attention(const ls_queue *queue, const ls_view *y, const ls_view *queries, const ls_kv_cache *cache,
                       size_t position, float scale, ls_error *err) {
    ls_call call;
    size_t tokens;
    ls_call_begin(&call, __func__, queue, true, err);
    if (!check_cache(&call, cache)) return ls_call_end(&call);
    ls_op op = cache_op(cache);
    op.src = ls_call_input(&call, "queries", queries, LS_FLOATS, LS_ANY_SIZE, &tokens);
    op.dst = ls_call_operand(&call, "y", y, LS_FLOATS | LS_WRITTEN, tokens, op.src.width);
    const size_t heads = op.src.width / cache->head_size;
    ls_call_require(&call, op.src.width % (cache->kv_heads * cache->head_size) == 0 && heads <= MOST_HEADS,
                    "queries has %zu columns; use up to %d heads of %zu, in a multiple of the %zu KV heads",
                    op.src.width, MOST_HEADS, cache->head_size, cache->kv_heads);
    ls_call_require(&call, isfinite(scale), "the scale is not finite; 1 / sqrt(head_size) is usual");
    op.attention.heads = (uint32_t)heads;
    op.attention.scale = scale;
    submit(&call, &op, cache, position, tokens);
    return ls_call_end(&call);
}
