#include "engine/speculation/ngram.h"

#include "base/memory.h"

/* With the token before them, guesses make passes of 4, 8 or 16 rows, which are the sizes of the kernels' tiles. */
enum {
    LEAST_ROWS = 4,
    MOST_CONFIDENCE = 2,
    LEAST_MATCH = 3,
    MOST_DOUBT = 4,
    LONGEST_MATCH = LEAST_MATCH << MOST_DOUBT
};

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
    if (longest < (size_t)LEAST_MATCH << drafter->doubt) return 0;
    const size_t guesses = LS_MIN(most, ((size_t)LEAST_ROWS << drafter->confidence) - 1);
    for (size_t i = 0; i < guesses; i++)
        tokens[count + i] = tokens[sequel + i]; /* a loop runs on into its own guesses */
    return guesses;
}

void ls_ngram_learn(ls_ngram_drafter *drafter, size_t guessed, size_t accepted) {
    if (accepted == guessed) {
        drafter->doubt -= drafter->doubt > 0;
        drafter->confidence += drafter->confidence < MOST_CONFIDENCE;
        return;
    }
    drafter->confidence -= drafter->confidence > 0;
    if (!accepted) drafter->doubt += drafter->doubt < MOST_DOUBT;
}
