#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_bool noted; /* the handler may run on any thread */

static void take_note(int number) {
    (void)number;
    noted = true;
}

void set_interrupt_effect(interrupt_effect effect) {
    struct sigaction action = {.sa_handler = effect == INTERRUPT_ENDS_PROGRAM ? SIG_DFL : take_note,
                               .sa_flags = effect == INTERRUPT_IS_NOTED ? SA_RESTART : 0};
    sigemptyset(&action.sa_mask);
    noted = false;
    sigaction(SIGINT, &action, NULL);
}

bool interrupted(void) { return noted; }
