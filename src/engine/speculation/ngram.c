#include "engine/speculation/ngram.h"

#include "base/memory.h"

/* With the token before them, draft tokens make passes of 4, 8 or 16 rows, which are the sizes of the kernels' tiles.
 */
enum { LEAST_ROWS = 4, MOST_GROWTH = 2 };
enum { LEAST_MATCH = 3, MOST_BACKOFF = 4, LONGEST_MATCH = LEAST_MATCH << MOST_BACKOFF };

size_t ls_ngram_draft(const ls_ngram_drafter *drafter, int32_t *tokens, size_t count, size_t most) {
    if (!most) return 0;
    size_t longest = 0, sequel = 0;
    for (size_t end = count - 1; end > longest && longest < LONGEST_MATCH; end--) { /* the latest wins a tie */
        size_t length = 0;
        while (length < LS_MIN(end, LONGEST_MATCH) && tokens[end - 1 - length] == tokens[count - 1 - length]) length++;
        if (length <= longest) continue;
        longest = length;
        sequel = end;
    }
    if (longest < (size_t)LEAST_MATCH << drafter->backoff) return 0;
    const size_t drafted = LS_MIN(most, ((size_t)LEAST_ROWS << drafter->growth) - 1);
    for (size_t i = 0; i < drafted; i++) tokens[count + i] = tokens[sequel + i]; /* a loop runs on into its own draft */
    return drafted;
}

void ls_ngram_learn(ls_ngram_drafter *drafter, size_t drafted, size_t accepted) {
    if (accepted == drafted) {
        drafter->backoff -= drafter->backoff > 0;
        drafter->growth += drafter->growth < MOST_GROWTH;
        return;
    }
    drafter->growth -= drafter->growth > 0;
    if (!accepted) drafter->backoff += drafter->backoff < MOST_BACKOFF;
}
