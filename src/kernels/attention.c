/* The KV cache in the caller's memory, and attention over it or over packed sequences. */
#include "base/memory.h"
#include "base/options.h"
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

static ls_op attention_op(ls_call *call, const ls_view *y, const ls_view *queries, const ls_kv_cache *cache,
                          float scale, size_t *tokens) {
    ls_op op = cache_op(cache);
    op.src = ls_call_input(call, "queries", queries, LS_FLOATS, LS_ANY_SIZE, tokens);
    op.dst = ls_call_operand(call, "y", y, LS_FLOATS | LS_WRITTEN, *tokens, op.src.width);
    const size_t heads = op.src.width / cache->head_size;
    ls_call_require(call, op.src.width % (cache->kv_heads * cache->head_size) == 0 && heads <= MOST_HEADS,
                    "queries has %zu columns; use up to %d heads of %zu, in a multiple of the %zu KV heads",
                    op.src.width, MOST_HEADS, cache->head_size, cache->kv_heads);
    ls_call_require(call, isfinite(scale), "the scale is not finite; 1 / sqrt(head_size) is usual");
    op.attention.heads = (uint32_t)heads;
    op.attention.scale = scale;
    return op;
}

ls_status ls_attention(const ls_queue *queue, const ls_view *y, const ls_view *queries, const ls_kv_cache *cache,
                       size_t position, float scale, ls_error *err) {
    ls_call call;
    size_t tokens;
    ls_call_begin(&call, __func__, queue, true, err);
    if (!check_cache(&call, cache)) return ls_call_end(&call);
    ls_op op = attention_op(&call, y, queries, cache, scale, &tokens);
    submit(&call, &op, cache, position, tokens);
    return ls_call_end(&call);
}

/* ---- Packed sequences. They take turns with a cache in scratch memory, unless an encoder's kernel suits them ---- */

enum { STARTS_AT_ONCE = 1024 };

static const ls_packed_sequences defaults = {.size = sizeof defaults, .causal = 1};

void ls_packed_sequences_init_sized(ls_packed_sequences *sequences, size_t size) {
    ls_options_init(sequences, size, &defaults, sizeof defaults);
}

static ls_status read_sequences(ls_packed_sequences *s, const ls_packed_sequences *given, ls_error *err) {
    *s = defaults;
    const ls_status status = ls_options_read(s, sizeof *s, given, "ls_packed_sequences", err);
    if (!s->key_lengths) s->key_lengths = s->lengths;
    return status;
}

static ls_kv_cache cache_for(const ls_packed_sequences *s) {
    ls_kv_cache cache = {.capacity = 1, s->kv_heads, s->head_size, s->window};
    for (size_t i = 0; s->lengths && i < s->count; i++) cache.capacity = LS_MAX(cache.capacity, s->key_lengths[i]);
    return cache;
}

static bool suits_encoder(const ls_packed_sequences *s) {
    return !s->causal && s->head_size <= LS_MAX_PACKED_HEAD &&
           memcmp(s->lengths, s->key_lengths, s->count * sizeof *s->lengths) == 0;
}

size_t ls_packed_attention_scratch_bytes(const ls_device *device, const ls_packed_sequences *sequences, size_t heads) {
    ls_packed_sequences s;
    if (read_sequences(&s, sequences, NULL) != LS_OK || !s.lengths) return 0;
    const ls_kv_cache cache = cache_for(&s);
    if (!has_sound_sizes(&cache)) return 0;
    if (!suits_encoder(&s))
        return ls_kv_cache_bytes(device, &cache) + LS_SCRATCH_ALIGNMENT +
               ls_attention_scratch_bytes(device, &cache, cache.capacity, heads);
    ls_op op = cache_op(&cache);
    op.kind = LS_OP_PACKED_ATTENTION;
    op.attention.heads = (uint32_t)heads;
    op.attention.sequences.count = (uint32_t)LS_MIN(s.count, STARTS_AT_ONCE);
    size_t rows = 0;
    for (size_t i = 0; i < s.count; i++) rows += s.lengths[i];
    return STARTS_AT_ONCE * sizeof(uint32_t) + LS_SCRATCH_ALIGNMENT + ls_scratch_bytes(device, &op, rows);
}

static void check_lengths(ls_call *call, const ls_packed_sequences *s, size_t queries, size_t keys) {
    size_t query_total = 0, key_total = 0;
    for (size_t i = 0; i < s->count && call->status == LS_OK; i++) {
        const size_t length = s->lengths[i], key_length = s->key_lengths[i];
        ls_call_require(call, LS_MAX(length, key_length) <= MOST_TOKENS,
                        "sequence %zu is too long; use up to 2^21 tokens", i);
        ls_call_require(call, key_length >= (s->causal ? length : LS_MIN(length, 1)),
                        "sequence %zu has %zu queries but only %zu keys; give each query a key to see", i, length,
                        key_length);
        query_total += length;
        key_total += key_length;
    }
    ls_call_require(call, query_total == queries && key_total == keys && queries <= INT32_MAX,
                    "the lengths add up to %zu queries and %zu keys, but there are %zu and %zu; make them agree",
                    query_total, key_total, queries, keys);
    ls_call_require(call, s->causal || !s->window, "a window needs the causal mask; use 0 for none");
}

/* The same operation, from a later query and a later key on. */
static ls_op skipped(ls_op op, size_t queries, size_t keys) {
    ls_attention_op *a = &op.attention;
    op.src = ls_rows_part(op.src, queries, 0, op.src.width);
    op.dst = ls_rows_part(op.dst, queries, 0, op.dst.width);
    a->keys = ls_rows_part(a->keys, keys, 0, a->keys.width);
    a->values = ls_rows_part(a->values, keys, 0, a->values.width);
    return op;
}

static void attend_as_encoder(ls_call *call, ls_op op, const ls_packed_sequences *s) {
    uint32_t starts[STARTS_AT_ONCE];
    const ls_buffer uploaded = {ls_call_take_scratch(call, sizeof starts, LS_SCRATCH_ALIGNMENT), 0};
    op.kind = LS_OP_PACKED_ATTENTION;
    for (size_t done = 0; done < s->count && call->status == LS_OK; done += STARTS_AT_ONCE) {
        const size_t count = LS_MIN(STARTS_AT_ONCE, s->count - done);
        size_t rows = 0;
        for (size_t i = 0; i < count; rows += s->lengths[done + i++]) starts[i] = (uint32_t)rows;
        op.attention.sequences = (ls_sequences){uploaded.memory, (uint32_t)count};
        call->status = ls_upload(call->queue, uploaded, starts, count * sizeof *starts, call->err);
        ls_call_submit(call, &op, rows);
        op = skipped(op, rows, rows);
    }
}

/* Without the mask, each query takes the place of the last. */
static void attend_through_cache(ls_call *call, ls_op op, const ls_packed_sequences *s, const ls_kv_cache *cache) {
    op.attention.ring = ls_call_take_scratch(call, ls_kv_cache_bytes(call->queue->device, cache), LS_SCRATCH_ALIGNMENT);
    for (size_t i = 0; i < s->count; op = skipped(op, s->lengths[i], s->key_lengths[i]), i++) {
        ls_op store = op, attend = op;
        store.src = store.dst = attend.attention.keys = attend.attention.values = (ls_rows){0};
        store.attention.heads = 0;
        submit(call, &store, cache, 0, s->key_lengths[i]);
        const size_t step = s->causal ? s->lengths[i] : 1;
        for (size_t done = 0; done < s->lengths[i]; done += step, attend = skipped(attend, step, 0))
            submit(call, &attend, cache, s->key_lengths[i] - step, step);
    }
}

ls_status ls_packed_attention(const ls_queue *queue, const ls_view *y, const ls_view *queries, const ls_view *keys,
                              const ls_view *values, const ls_packed_sequences *sequences, float scale, ls_error *err) {
    ls_call call;
    ls_packed_sequences s = defaults;
    size_t query_count, key_count;
    ls_call_begin(&call, __func__, queue, false, err);
    if (call.status == LS_OK) call.status = read_sequences(&s, sequences, err);
    const ls_kv_cache cache = cache_for(&s);
    const bool sound = s.lengths && has_sound_sizes(&cache);
    if (!ls_call_require(
            &call, sound,
            "the sequences are missing or out of range; give their lengths, and 1 to %d KV heads of 1 to %d channels",
            MOST_HEADS, LS_MAX_HEAD) ||
        !sound)
        return ls_call_end(&call);
    ls_op op = attention_op(&call, y, queries, &cache, scale, &query_count);
    const size_t width = s.kv_heads * s.head_size;
    op.attention.keys = ls_call_input(&call, "keys", keys, LS_FLOATS, width, &key_count);
    op.attention.values = ls_call_operand(&call, "values", values, LS_FLOATS, key_count, width);
    check_lengths(&call, &s, query_count, key_count);
    if (!query_count ||
        !ls_call_require_scratch(&call, ls_packed_attention_scratch_bytes(queue->device, &s, op.attention.heads)))
        return ls_call_end(&call);
    if (suits_encoder(&s))
        attend_as_encoder(&call, op, &s);
    else
        attend_through_cache(&call, op, &s, &cache);
    return ls_call_end(&call);
}
