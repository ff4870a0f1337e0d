#include "server/admission.h"

#include <string.h>

enum {
    LEAST_BYTES = 64 << 10,   /* for a request's buffers and its thread's stack */
    SMALL_BYTES = 1 << 20,    /* requests up to this size have some memory to themselves */
    UNCHECKED_BYTES = 8 << 20 /* up to this total, the system is not asked what is available */
};

static bool is_same_user(const ticket *a, const ticket *b) {
    return a->client == b->client && a->user.length && a->user.length == b->user.length &&
           memcmp(a->user.text, b->user.text, a->user.length) == 0;
}

/* Beside another of its user's, or else before its client's. */
static ticket **place_of(admission *a, const ticket *t) {
    ticket **first = &a->queued;
    while (*first && (*first)->client != t->client) first = &(*first)->next;
    for (ticket **link = first; *link && (*link)->client == t->client; link = &(*link)->next)
        if (is_same_user(*link, t)) return link;
    return first;
}

/* A full queue still takes a client that has less than an equal share of it, and a group that stays within an equal
 * share of its client's. The ticket is in the list, with no choices yet. */
static bool has_room(const admission *a, const ticket *t, size_t choices) {
    size_t total = 0, clients = 0, of_client = 0, groups = 0, of_group = 0;
    for (const ticket *each = a->queued; each; each = each->next) {
        total += each->choices;
        clients += !each->next || each->next->client != each->client;
        if (each->client != t->client) continue;
        of_client += each->choices;
        groups += !each->next || each->next->group != each->group;
        if (each->group == t->group) of_group += each->choices;
    }
    return total < a->most_choices || (of_client + 1) * clients <= a->most_choices ||
           (of_group + choices) * groups * clients <= a->most_choices;
}

bool admission_enter(admission *a, ticket *t, string_view user, size_t choices, problem *p) {
    t->user = user;
    pthread_mutex_lock(&a->lock);
    ticket **link = place_of(a, t);
    t->group = *link && is_same_user(*link, t) ? (*link)->group : ++a->last_group;
    t->next = *link;
    *link = t;
    if (has_room(a, t, choices))
        t->choices = choices;
    else
        *link = t->next;
    pthread_mutex_unlock(&a->lock);
    return t->choices || refuse(p, HTTP_UNAVAILABLE, "queue_full", "the queue is full; try again later");
}

void admission_leave(admission *a, ticket *t) {
    if (!t->choices) return;
    pthread_mutex_lock(&a->lock);
    ticket **link = &a->queued;
    while (*link != t) link = &(*link)->next;
    *link = t->next;
    t->choices = 0;
    pthread_mutex_unlock(&a->lock);
}

/* Sizes go up in powers of two, so that a growing request seldom asks the system. Together, large requests may hold
 * half of what is available, and all requests three quarters. */
bool admission_hold(admission *a, ticket *t, size_t bytes, problem *p) {
    size_t size = bytes ? LEAST_BYTES : 0;
    while (size < bytes) size *= 2;
    const size_t change = size - t->bytes, total = atomic_fetch_add(&a->bytes, change) + change;
    if (size <= t->bytes || total <= UNCHECKED_BYTES ||
        total <= ls_available_memory() / 4 * (size > SMALL_BYTES ? 2 : 3)) {
        t->bytes = size;
        return true;
    }
    a->bytes -= change;
    return refuse(p, HTTP_UNAVAILABLE, "overloaded",
                  "the server is short of memory for this request; try again later, or send and ask for less");
}
