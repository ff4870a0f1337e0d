/* Which of some names a mistyped word was meant to be. */
#ifndef CLI_NEAREST_H
#define CLI_NEAREST_H

#include <stddef.h>

/* Starts with only `typed` set. Case and leading dashes are ignored. */
typedef struct {
    const char *typed;
    const char *best; /* NULL while nothing is near enough */
    size_t distance;
} nearest;

/* If `spelling` is the nearest so far, `meaning` becomes the best. */
void nearest_consider(nearest *n, const char *spelling, const char *meaning);

#endif
