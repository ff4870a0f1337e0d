/* How much of the machine this process may use. */
#ifndef LS_BASE_PROCESSORS_H
#define LS_BASE_PROCESSORS_H

#include <lockstep/base.h>

/* The tightest CPU quota on the process's control group and those above it, in processors, rounded up; 0 if there is
 * none. `root` stands before /proc and /sys. */
size_t ls_processor_quota(const char *root);

#endif
