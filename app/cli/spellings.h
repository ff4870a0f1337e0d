/* What people type from habit, after llama.cpp or Ollama. */
#ifndef CLI_SPELLINGS_H
#define CLI_SPELLINGS_H

/* Another name for one of our options, in each command that has that option. */
typedef struct {
    const char *theirs, *ours;
    /* Unless NULL, it holds only with this value, and stands for a flag of ours. */
    const char *their_value;
} spelling;

extern const spelling spellings[]; /* up to one with no name */

/* What to do in place of an option that has no like here; or NULL. */
const char *advice_for_option(const char *name);

/* Our name for a command; or `name` itself. */
const char *our_command_name(const char *name);

#endif
