/* A steady clock, for the program, its server and its downloader. */
#ifndef APP_CLOCK_H
#define APP_CLOCK_H

#include <pthread.h>
#include <time.h>

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* By the wall clock, since macOS has no condition variables on the steady one. Waking early must do no harm. */
static inline void wait_at_most(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    enum { BILLION = 1000000000 };
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    end.tv_nsec += (long)(seconds * BILLION);
    end.tv_sec += end.tv_nsec / BILLION;
    end.tv_nsec %= BILLION;
    pthread_cond_timedwait(condition, lock, &end);
}

#endif
