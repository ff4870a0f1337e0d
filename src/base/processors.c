#include "base/processors.h"

#include "base/memory.h"
#include "base/pool.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_LINE = 1024 };

/* Reads up to two numbers from a file's first line. One that is absent, or is "max", gives 0. */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
    char path[PATH_MAX], line[LONGEST_LINE] = "", *rest;
    const bool fits = (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path;
    FILE *file = fits ? fopen(path, "re") : NULL;
    if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
    if (file) (void)fclose(file);
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

/* Version 2 of control groups has the quota and its period in one file, and version 1 in two. */
static size_t own_quota(const char *folder) {
    long long both[2], period[2];
    read_numbers(folder, "cpu.max", both);
    if (both[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", both);
        read_numbers(folder, "cpu.cfs_period_us", period);
        both[1] = period[0];
    }
    return both[0] > 0 && both[1] > 0 ? LS_CEIL_DIV((size_t)both[0], (size_t)both[1]) : 0;
}

static size_t tighter(size_t a, size_t b) { return a && b ? LS_MIN(a, b) : a + b; }

/* A container may see its own group as the top of the mount, so folders on the way up need not exist. */
static size_t group_quota(const char *root, const char *controllers, const char *group) {
    char folder[PATH_MAX];
    const int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s/%s", root, controllers, group);
    if ((size_t)length >= sizeof folder) return 0;
    size_t quota = 0;
    for (char *top = folder + length - strlen(group) - 1, *end = folder + length; end; end = strrchr(top, '/')) {
        *end = '\0';
        quota = tighter(quota, own_quota(folder));
    }
    return quota;
}

size_t ls_processor_quota(const char *root) {
    char path[PATH_MAX], line[LONGEST_LINE];
    const bool fits = (size_t)snprintf(path, sizeof path, "%s/proc/self/cgroup", root) < sizeof path;
    FILE *groups = fits ? fopen(path, "re") : NULL;
    if (!groups) return 0;
    size_t quota = 0;
    while (fgets(line, sizeof line, groups)) { /* number:controllers:group */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (!*controllers || strstr(controllers, "cpu")) quota = tighter(quota, group_quota(root, controllers, group));
    }
    (void)fclose(groups);
    return quota;
}

uint32_t ls_default_threads(void) {
    size_t count = (size_t)LS_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = (size_t)CPU_COUNT(&allowed);
    count = tighter(count, ls_processor_quota(""));
#endif
    return (uint32_t)LS_MIN(count, LS_MAX_THREADS);
}
