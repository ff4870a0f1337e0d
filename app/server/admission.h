/* Limits on the queue and on the memory that requests hold, shared out so that one client cannot use them up for the
 * others. Any thread may call these. */
#ifndef SERVER_ADMISSION_H
#define SERVER_ADMISSION_H

#include "server/problem.h"

#include <pthread.h>
#include <stdatomic.h>

enum { READING_BYTES_PER_BODY_BYTE = 16 }; /* that parsing, templating and tokenizing may need for a body's text */

/* What one request holds. Starts zeroed. */
typedef struct ticket {
    size_t client;
    size_t group;   /* is set on entering the queue: one for each `user` of a client, or else for each request */
    size_t choices; /* in the queue or running */
    size_t bytes;
    string_view user;
    struct ticket *next;
} ticket;

/* Start from the first two fields. */
typedef struct {
    pthread_mutex_t lock;
    size_t most_choices;
    ticket *queued; /* those of a client are adjacent, and within them those of a group */
    size_t last_group;
    atomic_size_t bytes;
} admission;

/* `user` is borrowed until the ticket leaves, which it may do more than once. */
bool admission_enter(admission *a, ticket *t, string_view user, size_t choices, problem *p);
void admission_leave(admission *a, ticket *t);

/* Sets the memory that the request is about to hold. Only an increase can fail. */
bool admission_hold(admission *a, ticket *t, size_t bytes, problem *p);

#endif
