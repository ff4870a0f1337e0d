#include "engine/guess.h"

#include "base/memory.h"

/* With the token before them, guesses make passes of 4, 8 or 16 rows, which are the sizes of the kernels' tiles. */
enum {
    LEAST_ROWS = 4,
    MOST_CONFIDENCE = 2,
    LEAST_MATCH = 3,
    MOST_DOUBT = 4,
    LONGEST_MATCH = LEAST_MATCH << MOST_DOUBT
};

size_t ls_guess(const ls_guesser *guesser, int32_t *tokens, size_t count, size_t most) {
    if (!most) return 0;
    size_t longest = 0, sequel = 0;
    for (size_t end = count - 1; end > longest && longest < LONGEST_MATCH; end--) { /* the latest wins a tie */
        size_t length = 0;
        while (length < LS_MIN(end, LONGEST_MATCH) && tokens[end - 1 - length] == tokens[count - 1 - length]) length++;
        if (length <= longest) continue;
        longest = length;
        sequel = end;
    }
    if (longest < (size_t)LEAST_MATCH << guesser->doubt) return 0;
    const size_t guesses = LS_MIN(most, ((size_t)LEAST_ROWS << guesser->confidence) - 1);
    for (size_t i = 0; i < guesses; i++)
        tokens[count + i] = tokens[sequel + i]; /* a loop runs on into its own guesses */
    return guesses;
}

void ls_guesser_learn(ls_guesser *guesser, size_t guessed, size_t accepted) {
    if (accepted == guessed) {
        guesser->doubt -= guesser->doubt > 0;
        guesser->confidence += guesser->confidence < MOST_CONFIDENCE;
        return;
    }
    guesser->confidence -= guesser->confidence > 0;
    if (!accepted) guesser->doubt += guesser->doubt < MOST_DOUBT;
}
