/* How much of the machine this process may use. `root` stands before /proc and /sys, so that tests can supply both. */
#ifndef LS_BASE_RESOURCES_H
#define LS_BASE_RESOURCES_H

#include <lockstep/base.h>

/* The tightest CPU quota on the process's cgroup and those above it, in processors, rounded up. SIZE_MAX if none. */
size_t ls_processor_quota(const char *root);

/* The least of MemAvailable, what each of those cgroups has left, and what the rlimits leave. SIZE_MAX if unknown. */
size_t ls_memory_left(const char *root);

#endif
