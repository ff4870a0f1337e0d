#include "engine/cache/cache.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

enum { FULL = LS_FULL_LAYERS, WINDOWED = LS_WINDOWED_LAYERS };
enum {
    PROMPT_MARGIN = 16, /* see ls_marks */
    TOKEN_PAGE = 64,    /* bytes: every node has a page of full layers, even in a model that has none */
};

static size_t kinds(const ls_cache *cache) { return cache->window ? LS_LAYER_KINDS : 1; }

static size_t most_pinned(const ls_cache *cache, size_t kind) {
    return ls_graph_most_pages(cache->graph, cache->plan, (ls_layer_kind)kind);
}

static void add_part(ls_cache *cache, ls_page_pool *pool, const ls_runner *runner, size_t device, size_t bytes) {
    const ls_runner_device *d = &runner->devices[device];
    ls_page_budget *budget = &cache->budgets[d->memory.device.backend->on_host ? LS_HOST_BUDGET : device];
    if (bytes)
        pool->parts[pool->part_count++] =
            (ls_page_part){{d->memory.device, .quota = d->memory.quota}, d->executor, budget, bytes};
}

ls_status ls_cache_open(ls_cache *cache, const ls_runner *runner, size_t kept_tokens, ls_error *err) {
    const ls_graph *graph = runner->graph;
    const ls_plan *plan = &runner->devices->plan;
    *cache = (ls_cache){.graph = graph, .plan = plan, .window = graph->window, .states.plan = plan};
    for (size_t kind = 0; kind < kinds(cache); kind++) {
        ls_page_pool *pool = &cache->pools[kind];
        *pool = (ls_page_pool){.limit = kept_tokens / LS_CHUNK, .most = plan->sequences * most_pinned(cache, kind)};
        for (size_t d = 0; d < graph->device_count; d++)
            add_part(cache, pool, runner, d, graph->devices[d].page_bytes[kind]);
        if (!pool->part_count) add_part(cache, pool, runner, graph->ops->device, TOKEN_PAGE);
        ls_pages_clear(pool);
    }
    cache->pages = ls_calloc(plan->max_pages, sizeof(ls_page *));
    cache->table = ls_calloc(plan->max_pages, sizeof *cache->table);
    cache->paths = ls_calloc(plan->sequences, sizeof *cache->paths);
    if (!cache->pages || !cache->table || !cache->paths) return ls_out_of_memory(err);
    for (size_t i = 0; i < plan->sequences; i++)
        if (!(cache->paths[i].nodes = ls_calloc(plan->max_pages, sizeof(ls_node *)))) return ls_out_of_memory(err);
    for (size_t d = 0; d < graph->device_count; d++)
        add_part(cache, &cache->states.pool, runner, d, graph->devices[d].state_bytes);
    return ls_states_open(&cache->states, err);
}

/* A single pool reuses its own pages. A GPU may still have work queued on the memory. */
bool ls_cache_can_clear(const ls_cache *cache) {
    for (size_t gpu = 0; gpu < LS_HOST_BUDGET; gpu++)
        if (cache->budgets[gpu].allocated) return false;
    return cache->window || cache->states.all;
}

void ls_cache_clear(ls_cache *cache) {
    for (ls_node *node = &cache->root, *parent; node != &cache->root || node->child; node = parent) {
        while (node->child) node = node->child;
        parent = node->parent;
        parent->child = node->next;
        ls_free(node);
    }
    cache->tokens = 0;
    for (size_t kind = 0; kind < LS_LAYER_KINDS; kind++) ls_pages_clear(&cache->pools[kind]);
    ls_states_clear(&cache->states);
}

void ls_cache_close(ls_cache *cache) {
    ls_cache_clear(cache);
    ls_states_close(&cache->states);
    for (size_t i = 0; cache->paths && i < cache->plan->sequences; i++) ls_free(cache->paths[i].nodes);
    ls_free(cache->paths);
    ls_free(cache->pages);
    ls_free(cache->table);
}

/* Adds what so many of a pool's pages take in one memory, and points *part at one of the parts there. */
static size_t bytes_in(const ls_page_budget *memory, const ls_page_pool *pool, size_t pages,
                       const ls_page_part **part) {
    size_t bytes = 0;
    for (const ls_page_part *p = pool->parts; p < pool->parts + pool->part_count; p++) {
        if (p->budget != memory) continue;
        bytes += pages * p->bytes;
        *part = p;
    }
    return bytes;
}

ls_status ls_cache_check_fit(ls_cache *cache, size_t length, ls_error *err) {
    enum { STATES = 2, MIB = 1 << 20 }; /* a pass reads one and writes another */
    for (const ls_page_budget *b = cache->budgets; b < cache->budgets + LS_COUNT(cache->budgets); b++) {
        const ls_page_part *part = NULL;
        size_t bytes = bytes_in(b, &cache->states.pool, STATES, &part);
        for (size_t kind = 0; kind < kinds(cache); kind++)
            bytes += bytes_in(b, &cache->pools[kind], LS_MIN(LS_CEIL_DIV(length, LS_CHUNK), most_pinned(cache, kind)),
                              &part);
        if (!part || bytes <= b->allocated) continue;
        if (bytes > ls_pages_limit(part) ||
            ls_target_check_room(part->memory.device, bytes - b->allocated, "", NULL) == LS_ERR_MEMORY)
            return ls_fail(
                err, LS_ERR_CONTEXT,
                "%zu tokens need %zu MiB of KV cache, which is more than memory can hold; shorten the prompt", length,
                LS_CEIL_DIV(bytes, MIB));
    }
    return LS_OK;
}

/* ---- Nodes ---- */

static void pin(ls_node *node) {
    if (node->parent) ls_page_pin(node->pages[FULL]);
}

static void unpin(ls_cache *cache, ls_node *node, bool newest) {
    if (node->parent) ls_page_unpin(&cache->pools[FULL], node->pages[FULL], newest);
}

static void set_count(ls_cache *cache, ls_node *node, size_t count) {
    cache->tokens += count - node->count;
    node->count = (uint32_t)count;
    ls_states_drop(&cache->states, &node->states, node->entry * (size_t)LS_CHUNK + count);
}

static void release_page(ls_cache *cache, ls_node *node, size_t kind) {
    if (node->pages[kind]) ls_page_release(&cache->pools[kind], node->pages[kind]);
    node->pages[kind] = NULL;
}

/* Removes a node that has no pins. If that leaves its parent with none, nobody has used the parent since. */
static void remove_node(ls_cache *cache, ls_node *node) {
    *(node->previous ? &node->previous->next : &node->parent->child) = node->next;
    if (node->next) node->next->previous = node->previous;
    unpin(cache, node->parent, false);
    for (size_t kind = 0; kind < LS_LAYER_KINDS; kind++) release_page(cache, node, kind);
    set_count(cache, node, 0);
    ls_free(node);
}

/* A free page of this kind, by eviction if need be. */
static ls_status find_page(ls_cache *cache, size_t kind, size_t entry, size_t goal, ls_page **page, ls_error *err) {
    const size_t needed = LS_MIN(LS_CEIL_DIV(goal, LS_CHUNK) - entry, most_pinned(cache, kind));
    LS_TRY(ls_pages_next(&cache->pools[kind], needed, goal, page, err));
    ls_node *owner = (*page)->owner;
    if (owner && kind == FULL) remove_node(cache, owner);
    if (owner && kind == WINDOWED) release_page(cache, owner, kind);
    return LS_OK;
}

/* An empty node, with each of its pages pinned once. */
static ls_status add_node(ls_cache *cache, const ls_path *path, size_t entry, size_t goal, ls_node **out,
                          ls_error *err) {
    ls_node *parent = entry ? path->nodes[entry - 1] : &cache->root;
    const size_t salted = entry ? 0 : path->salt.length;
    ls_page *pages[LS_LAYER_KINDS] = {NULL};
    for (size_t kind = 0; kind < kinds(cache); kind++) LS_TRY(find_page(cache, kind, entry, goal, &pages[kind], err));
    ls_node *node = *out = ls_calloc(1, sizeof *node + salted);
    if (!node) return ls_out_of_memory(err);
    *node = (ls_node){.parent = parent, .next = parent->child, .entry = (uint32_t)entry};
    if (salted) node->salt = (ls_str){memcpy(node + 1, path->salt.data, salted), salted};
    if (node->next) node->next->previous = node;
    parent->child = node;
    pin(parent);
    for (size_t kind = 0; kind < kinds(cache); kind++) {
        node->pages[kind] = pages[kind];
        pages[kind]->owner = node;
        ls_page_pin(pages[kind]);
    }
    return LS_OK;
}

/* ---- Paths ---- */

static ls_node *last_node(ls_cache *cache, const ls_path *path) {
    return path->depth ? path->nodes[path->depth - 1] : &cache->root;
}

static size_t window_start(const ls_cache *cache, size_t position) {
    return ls_oldest_key((uint32_t)position, cache->window) / LS_CHUNK;
}

static void unpin_windows(ls_cache *cache, const ls_path *path, size_t end, bool newest) {
    for (size_t i = path->window_from; cache->window && i < end; i++)
        ls_page_unpin(&cache->pools[WINDOWED], path->nodes[i]->pages[WINDOWED], newest);
}

/* Takes the last node off a path. If nobody else needs it, it goes when it is empty or not to be kept. */
static void step_back(ls_cache *cache, ls_path *path, bool keep) {
    ls_node *node = path->nodes[--path->depth];
    pin(node->parent);
    unpin(cache, node, true);
    if (cache->window && path->depth >= path->window_from)
        ls_page_unpin(&cache->pools[WINDOWED], node->pages[WINDOWED], true);
    path->window_from = LS_MIN(path->window_from, path->depth);
    path->mapped = LS_MIN(path->mapped, path->depth);
    if (!node->pages[FULL]->pins && !(keep && node->count)) remove_node(cache, node);
}

/* The node that the sequence's next token goes in. One that others share, or that goes on otherwise, is copied. */
static ls_status own_last_node(ls_cache *cache, ls_path *path, size_t goal, ls_error *err) {
    const size_t entry = path->length / LS_CHUNK, offset = path->length % LS_CHUNK;
    ls_node *old = entry < path->depth ? path->nodes[entry] : NULL, *node;
    if (old && old->pages[FULL]->pins == 1 && old->count == offset) return LS_OK;
    LS_TRY(add_node(cache, path, entry, goal, &node, err));
    ls_status status = LS_OK;
    if (old) {
        for (size_t kind = 0; kind < kinds(cache) && status == LS_OK; kind++)
            status = ls_page_copy(&cache->pools[kind], node->pages[kind], old->pages[kind], err);
        memcpy(node->tokens, old->tokens, offset * sizeof *node->tokens);
        step_back(cache, path, true);
    }
    unpin(cache, node->parent, true);
    path->nodes[path->depth++] = node;
    set_count(cache, node, status == LS_OK ? offset : 0);
    path->length = entry * LS_CHUNK + node->count;
    return status;
}

/* A windowed page that has gone is never attended to, but its entry must point somewhere. */
static ls_status map_path(ls_cache *cache, size_t sequence, ls_error *err) {
    ls_path *path = &cache->paths[sequence];
    const size_t count = path->depth - path->mapped;
    for (size_t kind = 0; kind < kinds(cache) && count; kind++) {
        for (size_t i = 0; i < count; i++) {
            ls_page *page = path->nodes[path->mapped + i]->pages[kind];
            cache->pages[i] = page ? page : path->nodes[path->depth - 1]->pages[kind];
        }
        const size_t table = ls_first_table(cache->plan, (ls_layer_kind)kind) + sequence;
        LS_TRY(ls_pages_map(&cache->pools[kind], table, path->mapped, count, cache->pages, cache->table, err));
    }
    path->mapped = path->depth;
    return LS_OK;
}

ls_status ls_cache_append(ls_cache *cache, size_t sequence, const int32_t *tokens, size_t count, size_t goal,
                          ls_error *err) {
    ls_path *path = &cache->paths[sequence];
    const size_t behind = window_start(cache, path->length - LS_MIN(path->length, LS_WINDOW_SLACK));
    unpin_windows(cache, path, behind, true);
    path->window_from = LS_MAX(path->window_from, behind);
    size_t done = 0;
    do {
        LS_TRY(own_last_node(cache, path, goal, err));
        ls_node *node = last_node(cache, path);
        const size_t part = LS_MIN(count - done, LS_CHUNK - node->count);
        if (part) memcpy(node->tokens + node->count, tokens + done, part * sizeof *tokens);
        set_count(cache, node, node->count + part);
        path->length += part;
        done += part;
    } while (done < count);
    return map_path(cache, sequence, err);
}

static void move_to_state(ls_cache *cache, ls_path *path, ls_state *state) {
    ls_states_hold(&cache->states, &path->state, state);
    ls_states_hold(&cache->states, &path->fallback, NULL);
    ls_states_hold(&cache->states, &path->spare, NULL);
}

void ls_cache_cut(ls_cache *cache, size_t sequence, size_t length) {
    ls_path *path = &cache->paths[sequence];
    path->length = LS_MIN(path->length, length);
    if (cache->states.all) {
        ls_state *state = NULL;
        for (size_t i = LS_CEIL_DIV(path->length, LS_CHUNK); !state && i-- > 0;)
            state = ls_latest_state(path->nodes[i]->states, path->length);
        move_to_state(cache, path, state);
        path->length = state ? state->length : 0;
    }
    while (path->depth > LS_CEIL_DIV(path->length, LS_CHUNK)) step_back(cache, path, false);
    ls_node *last = last_node(cache, path);
    if (path->depth && last->pages[FULL]->pins == 1)
        set_count(cache, last, path->length - last->entry * (size_t)LS_CHUNK);
}

void ls_cache_forget(ls_cache *cache) {
    for (size_t i = 0; i < cache->plan->sequences; i++) ls_cache_cut(cache, i, 0);
    for (ls_node *node = &cache->root, *parent; node != &cache->root || node->child; node = parent) {
        while (node->child) node = node->child;
        parent = node->parent;
        remove_node(cache, node);
    }
}

bool ls_cache_can_continue(const ls_cache *cache, size_t sequence, size_t length) {
    const ls_path *path = &cache->paths[sequence];
    return path->length == length && window_start(cache, length) >= path->window_from;
}

/* ---- Finding a prefix ---- */

typedef struct {
    ls_node *node;
    size_t length;
    unsigned merit; /* tells apart those of one length */
    ls_state *state;
} match;

static match match_node(const ls_cache *cache, const ls_path *own, ls_node *node, const int32_t *tokens, size_t count) {
    const size_t start = node->entry * (size_t)LS_CHUNK,
                 most = start || ls_str_equal(node->salt, own->salt) ? LS_MIN(node->count, count - start) : 0;
    size_t same = 0;
    while (same < most && node->tokens[same] == tokens[start + same]) same++;
    node->windows = node->pages[WINDOWED] || !cache->window ? node->parent->windows + 1 : 0;
    /* The sequence's own nodes are mapped already, and one that ends here may need no copy. */
    const bool is_own = node->entry < own->depth && own->nodes[node->entry] == node;
    return (match){node, start + same, 2U * is_own + (same == node->count), NULL};
}

/* Siblings may start alike, or be alike, so this is a walk of all that agree with the tokens. *agreed receives how many
 * tokens agree with any branch, whether or not a sequence can go on from there. */
static match find_prefix(ls_cache *cache, const ls_path *own, const int32_t *tokens, size_t count, size_t *agreed) {
    match best = {.node = &cache->root};
    for (ls_node *node = count ? cache->root.child : NULL; node;) {
        match m = match_node(cache, own, node, tokens, count);
        const size_t same = m.length - node->entry * (size_t)LS_CHUNK;
        *agreed = LS_MAX(*agreed, m.length);
        m.state = ls_latest_state(node->states, m.length);
        if (cache->states.all) m.length = m.state ? m.state->length : 0;
        const bool usable = same && m.length && node->windows + window_start(cache, m.length) > node->entry;
        if (usable && (m.length > best.length || (m.length == best.length && m.merit > best.merit))) best = m;
        if (same == LS_CHUNK && node->child) {
            node = node->child;
            continue;
        }
        while (node->parent && !node->next) node = node->parent;
        node = node->next;
    }
    return best;
}

size_t ls_cache_resume(ls_cache *cache, size_t sequence, const int32_t *tokens, size_t count) {
    ls_path *path = &cache->paths[sequence];
    size_t agreed = 0;
    const match best = find_prefix(cache, path, tokens, count, &agreed);
    if (best.state != path->state) { /* both are likely to be resumed from again */
        if (path->state) path->state->kept = true;
        if (best.state) best.state->kept = true;
    }
    move_to_state(cache, path, best.state);
    path->fork = agreed >= best.length + LS_CHUNK ? agreed : 0;
    if (path->depth && !last_node(cache, path)->count) step_back(cache, path, true);
    unpin_windows(cache, path, path->depth, true);
    pin(best.node);
    unpin(cache, last_node(cache, path), true);

    const size_t depth = LS_CEIL_DIV(best.length, LS_CHUNK);
    ls_node *node = best.node;
    size_t shared = depth;
    for (; shared && (shared > path->depth || path->nodes[shared - 1] != node); node = node->parent)
        path->nodes[--shared] = node;
    path->depth = depth;
    path->length = best.length;
    path->window_from = window_start(cache, best.length);
    path->mapped = LS_MIN(path->mapped, shared);
    for (size_t i = path->window_from; cache->window && i < depth; i++) ls_page_pin(path->nodes[i]->pages[WINDOWED]);
    return best.length;
}

/* ---- Checkpoints of recurrent states. Going back elsewhere recomputes tokens, so the choice is about speed ---- */

ls_marks ls_feed_marks(size_t start, size_t goal, size_t count, size_t outputs) {
    return (ls_marks){outputs && count > outputs ? goal - LS_MIN(goal - start, PROMPT_MARGIN) : 0,
                      outputs > 1 ? goal - outputs + 1 : 0};
}

ls_status ls_place_states(ls_cache *cache, ls_batch_row *rows, size_t count, ls_marks marks, uint16_t *next_save,
                          ls_error *err) {
    ls_states *states = &cache->states;
    ls_path *path = &cache->paths[rows->sequence];
    const uint16_t load = ls_state_number(path->state);
    if (path->prompt_length) marks.prompt = path->prompt_length - LS_MIN(path->prompt_length, PROMPT_MARGIN);
    if (path->state && path->state->length == marks.prompt) path->state->kept = true;
    if (path->fallback && path->fallback->length != marks.drafts) ls_states_hold(states, &path->fallback, NULL);
    for (ls_batch_row *row = rows; row < rows + count; row++) {
        const size_t length = row->position + (size_t)1;
        const bool kept = length % LS_CHECKPOINT_TOKENS == 0 || length == marks.prompt || length == path->fork;
        row->load = load;
        if (!kept && length != marks.drafts && length != path->length) continue;
        ls_state *saved = path->spare;
        path->spare = NULL;
        if (!saved) LS_TRY(ls_states_take(states, length, &saved, err));
        ls_state_attach(saved, &path->nodes[row->position / LS_CHUNK]->states, length, kept);
        if (length == marks.drafts) ls_states_hold(states, &path->fallback, saved);
        ls_states_hold_for_pass(states, path->state);
        path->state = saved;
        row->save = ls_state_number(saved);
    }
    if (!next_save) return LS_OK;
    LS_TRY(ls_states_take(states, path->length + 1, &path->spare, err));
    *next_save = ls_state_number(path->spare);
    return LS_OK;
}
