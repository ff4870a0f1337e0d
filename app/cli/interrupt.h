/* Ctrl-C, for a command that outlives it. */
#ifndef CLI_INTERRUPT_H
#define CLI_INTERRUPT_H

#include <stdbool.h>

typedef enum {
    INTERRUPT_ENDS_PROGRAM,
    INTERRUPT_IS_NOTED,   /* and a write that it meets goes on */
    INTERRUPT_BREAKS_READ /* noted too, and a read that is waiting fails */
} interrupt_effect;

/* Also forgets any interrupt so far. */
void set_interrupt_effect(interrupt_effect effect);

bool interrupted(void);

#endif
