/* Speculation by prompt look-up: where a text's last tokens have come before, guess that it goes on as it did there. */
#ifndef LS_ENGINE_GUESS_H
#define LS_ENGINE_GUESS_H

#include <lockstep/base.h>

enum { LS_MOST_GUESSES = 15 };

/* Starts zeroed. */
typedef struct {
    unsigned doubt;      /* doubles the match that a guess needs */
    unsigned confidence; /* doubles the tokens guessed */
} ls_guesser;

/* Writes up to `most` guesses after the `count` tokens, and returns how many. */
size_t ls_guess(const ls_guesser *guesser, int32_t *tokens, size_t count, size_t most);

void ls_guesser_learn(ls_guesser *guesser, size_t guessed, size_t accepted);

#endif
