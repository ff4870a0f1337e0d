/* Who is next. Requests form a tree of clients, their groups, and the requests themselves, and at each level the turn
 * goes to whoever has the fewest running. So a party's share does not depend on how much it has submitted. */
#ifndef LS_ENGINE_SCHEDULER_QUEUE_H
#define LS_ENGINE_SCHEDULER_QUEUE_H

#include <lockstep/base.h>

/* The root, a client, a group or a request. A zeroed one is an empty queue. */
typedef struct ls_party {
    struct ls_party *parent, *first, *last, *previous, *next; /* its children, and its siblings */
    size_t id;
    size_t running, waiting; /* requests within it */

    /* A client's turns to prefill. */
    uint64_t last_turn;
    bool passed_over; /* that turn went to a shorter prompt than its oldest */
} ls_party;

/* Adds a waiting request, which starts zeroed. False if memory ran out. */
bool ls_queue_add(ls_party *root, ls_party *request, size_t client, size_t group);
/* Removes a request, and frees the parties that this leaves empty. */
void ls_queue_remove(ls_party *request);

/* Marks a request as running or as waiting. It and its parties go before or after their equals. */
void ls_queue_move(ls_party *request, bool running, bool to_front);

/* The waiting request whose turn it is, or NULL. */
ls_party *ls_queue_next(ls_party *root);

/* The request after this one in a walk of all, which starts at the root; or NULL. */
ls_party *ls_queue_after(ls_party *party);

/* Moves both up from two requests to where they compete: their clients, their groups within one, or themselves. */
void ls_queue_rivals(const ls_party **a, const ls_party **b);

#endif
