/* The paged KV cache, which is also the prefix cache. It is a tree: each node has the pages of up to LS_CHUNK tokens,
 * and a sequence is a path from the root. Sequences with a common prefix share its nodes, and copy the one where they
 * diverge. A branch that no sequence uses stays until it is evicted, least recently used first.
 *
 * A node's page of full-attention layers is pinned by its children and by the sequences that end in it, so leaves are
 * evicted first. Its page of sliding-window layers is pinned only while a sequence's window is near.
 *
 * In a model with recurrent layers, a sequence can continue only from a checkpoint of their state. */
#ifndef LS_ENGINE_CACHE_CACHE_H
#define LS_ENGINE_CACHE_CACHE_H

#include "base/bytes.h"
#include "engine/cache/states.h"
#include "plan/runner.h"

typedef struct ls_node {
    struct ls_node *parent, *child, *previous, *next; /* the first child, and its own siblings */
    ls_page *pages[LS_LAYER_KINDS];
    ls_state *states;
    uint32_t entry;   /* its place in a path */
    uint32_t windows; /* during a search: how many nodes in a row, up to this one, have their windowed pages */
    uint32_t count;
    int32_t tokens[LS_CHUNK];
    ls_str salt; /* of a child of the root: a copy of its path's, which follows the node in memory */
} ls_node;

typedef struct {
    ls_str salt; /* it shares nodes only with paths that have the same. It may change while the path is empty */
    ls_node **nodes;
    size_t depth;       /* of those. The last may be empty, or hold more tokens than this sequence does */
    size_t length;      /* in tokens */
    size_t window_from; /* the first node whose windowed page it pins */
    size_t mapped;      /* how many are in the back end's tables */

    /* The states that it pins: at its length, before its draft tokens, and for a pass that runs ahead. */
    ls_state *state, *fallback, *spare;
    size_t fork;          /* the length at which it leaves an earlier branch, if no state was near there */
    size_t prompt_length; /* if its prompt is fed in chunks, of which none can tell where it ends; or 0 */
} ls_path;

enum { LS_HOST_BUDGET = LS_MAX_DEVICES };

typedef struct {
    const ls_graph *graph;
    const ls_plan *plan;
    uint32_t window; /* 0 if no layer has one */

    ls_page_budget budgets[LS_HOST_BUDGET + 1]; /* the GPUs' are by their number in the graph */
    ls_page_pool pools[LS_LAYER_KINDS];
    ls_states states;
    ls_node root;
    size_t tokens; /* in all nodes */
    ls_path *paths;
    ls_page **pages; /* room for one table... */
    uint8_t **table; /* ...and its addresses */
} ls_cache;

/* Start from zeros. Unused prefixes are kept until the cache has grown to `kept_tokens`. */
ls_status ls_cache_open(ls_cache *cache, const ls_runner *runner, size_t kept_tokens, ls_error *err);
void ls_cache_close(ls_cache *cache);

/* Fails if a sequence of this length could not fit in the devices' memory even by itself. */
ls_status ls_cache_check_fit(ls_cache *cache, size_t length, ls_error *err);

/* Whether it can help to drop every prefix and free the pools, which the second does. Every path must be empty. */
bool ls_cache_can_clear(const ls_cache *cache);
void ls_cache_clear(ls_cache *cache);

/* Empties every path and drops every prefix, but keeps the memory. */
void ls_cache_forget(ls_cache *cache);

/* Whether the sequence has this length, and all that its next token attends to is still there. If not, resume. */
bool ls_cache_can_continue(const ls_cache *cache, size_t sequence, size_t length);

/* Moves a sequence to the longest start of these tokens that can be continued, and returns its length. Every token that
 * was appended must have run by now, or been cut. */
size_t ls_cache_resume(ls_cache *cache, size_t sequence, const int32_t *tokens, size_t count);

/* Gives tokens that are about to run their places, and maps those. With none, it readies the place of the next.
 * `goal` is the length that the sequence is on its way to. */
ls_status ls_cache_append(ls_cache *cache, size_t sequence, const int32_t *tokens, size_t count, size_t goal,
                          ls_error *err);

/* Shortens a sequence, further if that is where it has a state, and discards what only it held. */
void ls_cache_cut(ls_cache *cache, size_t sequence, size_t length);

/* The lengths that a feed is likely to be truncated to, and so where it checkpoints its state; 0 for none. */
typedef struct {
    size_t prompt; /* a little before its end, since a template often rewrites the last tokens in the next turn */
    size_t drafts; /* before the first draft token */
} ls_marks;

/* For `count` tokens that take a sequence from `start` to `goal`. The last `outputs` give logits or a sample. */
ls_marks ls_feed_marks(size_t start, size_t goal, size_t count, size_t outputs);

/* Sets `load` and `save` in the rows that were last appended to their sequence. Unless it is NULL, *next_save gets a
 * state for the row after them. */
ls_status ls_place_states(ls_cache *cache, ls_batch_row *rows, size_t count, ls_marks marks, uint16_t *next_save,
                          ls_error *err);

#endif
