#include "cli/nearest.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

enum { LONGEST = 40, LETTERS_PER_SLIP = 3 };

static bool same(const char *a, const char *b) { return strncasecmp(a, b, 1) == 0; }
static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* The letters added, dropped, changed or swapped with a neighbour: the optimal string alignment distance. */
static size_t count_slips(const char *a, const char *b) {
    const size_t rows = strlen(a), columns = strlen(b);
    if (rows > LONGEST || columns > LONGEST) return SIZE_MAX;
    size_t d[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            d[i][j] = i + j;
            if (i == 0 || j == 0) continue;
            d[i][j] = least(least(d[i - 1][j], d[i][j - 1]) + 1, d[i - 1][j - 1] + !same(a + i - 1, b + j - 1));
            if (i > 1 && j > 1 && same(a + i - 1, b + j - 2) && same(a + i - 2, b + j - 1))
                d[i][j] = least(d[i][j], d[i - 2][j - 2] + 1);
        }
    return d[rows][columns];
}

void nearest_consider(nearest *n, const char *spelling, const char *meaning) {
    const char *typed = n->typed + strspn(n->typed, "-"), *name = spelling + strspn(spelling, "-");
    const size_t length = strlen(typed), shared = least(length, strlen(name));
    size_t distance = count_slips(typed, name);
    if (distance > 1 && shared > 1 && strncasecmp(typed, name, shared) == 0)
        distance = 2; /* one is the other cut short */
    else if (distance > length / LETTERS_PER_SLIP)
        return;
    if (!n->best || distance < n->distance) *n = (nearest){n->typed, meaning, distance};
}
