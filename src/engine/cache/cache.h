/* The KV cache: a tree in which each node has the pages of up to LS_CHUNK tokens, and a sequence is a path from the
 * root. Keys and values depend on the tokens before them and on nothing else, so sequences that start alike share
 * nodes, and a branch that its sequence has left stays until its pages are needed.
 *
 * A node's page of full layers is pinned by its children, and by the sequences that end in it: leaves go first. Its
 * page of windowed layers is pinned only while a sequence's window is near, and may go before the node does.
 *
 * In a model with recurrent layers, a sequence can also go on only from where there is a state. */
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

    /* The states that it pins: at its length, before its guesses, and for a pass that runs ahead. */
    ls_state *state, *fallback, *spare;
    size_t fork; /* the length at which it leaves an earlier branch, if no state was near there */
} ls_path;

typedef struct {
    ls_target device;
    ls_executor *executor;
    const ls_plan *plan;
    uint32_t window; /* 0 if no layer has one */

    ls_page_budget budgets[2]; /* by whether the memory is on the host */
    ls_page_pool pools[LS_LAYER_KINDS];
    ls_states states;
    ls_node root;
    size_t tokens; /* in all nodes */
    ls_path *paths;
    uint8_t **table; /* room for one */
} ls_cache;

/* Start from zeros. Branches are kept until the cache has grown to `kept_tokens`. */
ls_status ls_cache_open(ls_cache *cache, const ls_runner *runner, size_t kept_tokens, ls_error *err);
void ls_cache_close(ls_cache *cache);

/* Fails if a sequence of this length could not fit in the device's memory even by itself. */
ls_status ls_cache_check_fit(ls_cache *cache, size_t length, ls_error *err);

/* Whether it can help to drop every prefix and free the pools, which the second does. Every path must be empty. */
bool ls_cache_can_clear(const ls_cache *cache);
void ls_cache_clear(ls_cache *cache);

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

#endif
