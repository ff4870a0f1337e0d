/* The floating-point environment of the contract: round to nearest even, subnormals flushed, no traps.
 * A public call that computes enters it, and puts the caller's back, flags included, before it returns. */
#ifndef LS_BASE_ENVIRONMENT_H
#define LS_BASE_ENVIRONMENT_H

#include <stdint.h>

typedef struct {
    uint64_t control, status;
} ls_environment;

ls_environment ls_environment_enter(void);
void ls_environment_leave(ls_environment caller);

#endif
