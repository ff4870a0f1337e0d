#include "base/resources.h"

#include "base/memory.h"
#include "base/pool.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

enum { TEXT_BYTES = 8192, KIB = 1024 };

/* A file that cannot be read is empty. There is no stdio here, which would allocate just when memory is short. */
static const char *read_text(const char *folder, const char *name, char text[TEXT_BYTES]) {
    char path[PATH_MAX];
    const bool fits = (size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path;
    const int file = fits ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    const ssize_t length = file < 0 ? 0 : read(file, text, TEXT_BYTES - 1);
    if (file >= 0) close(file);
    text[LS_MAX(length, 0)] = '\0';
    return text;
}

/* The number after the first `key`, or `absent` if there is none, as for "max" and -1. */
static size_t number_after(const char *text, const char *key, size_t absent) {
    const char *found = strstr(text, key);
    if (!found) return absent;
    char *end;
    const long long number = strtoll(found + strlen(key), &end, 10);
    return end == found + strlen(key) || number < 0 ? absent : (size_t)number;
}

static size_t read_number(const char *folder, const char *name, size_t absent) {
    char text[TEXT_BYTES];
    return number_after(read_text(folder, name, text), "", absent);
}

static size_t minus(size_t a, size_t b) { return a - LS_MIN(a, b); }

/* ---- Control groups ---- */

typedef size_t limit_fn(const char *folder, bool v1);

static size_t cgroup_processors(const char *folder, bool v1) {
    char text[TEXT_BYTES];
    const size_t quota = number_after(read_text(folder, v1 ? "cpu.cfs_quota_us" : "cpu.max", text), "", 0);
    const size_t period = v1 ? read_number(folder, "cpu.cfs_period_us", 0) : number_after(text, " ", 0);
    return quota && period ? LS_CEIL_DIV(quota, period) : SIZE_MAX;
}

/* Usage includes the page cache, which the kernel drops before it kills. Past memory.high it stalls the group. */
static size_t cgroup_memory(const char *folder, bool v1) {
    const size_t hard = read_number(folder, v1 ? "memory.limit_in_bytes" : "memory.max", SIZE_MAX),
                 high = v1 ? SIZE_MAX : read_number(folder, "memory.high", SIZE_MAX), limit = LS_MIN(hard, high);
    if (limit > SIZE_MAX / 4) return SIZE_MAX; /* version 1 writes "none" as a number near 2^63 */
    char stat[TEXT_BYTES];
    read_text(folder, "memory.stat", stat);
    const size_t files = number_after(stat, v1 ? "\ntotal_inactive_file " : "\ninactive_file ", 0) +
                         number_after(stat, v1 ? "\ntotal_active_file " : "\nactive_file ", 0);
    return minus(limit, minus(read_number(folder, v1 ? "memory.usage_in_bytes" : "memory.current", 0), files));
}

/* A container may see its own group as the top of the mount, so folders on the way up need not exist. */
static size_t tightest_ancestor(const char *root, const char *controllers, const char *group, limit_fn *limit_of) {
    char folder[PATH_MAX];
    const int length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s/%s", root, controllers, group);
    if ((size_t)length >= sizeof folder) return SIZE_MAX;
    size_t least = SIZE_MAX;
    for (char *top = folder + length - strlen(group) - 1, *end = folder + length; end; end = strrchr(top, '/')) {
        *end = '\0';
        const size_t limit = limit_of(folder, *controllers);
        least = LS_MIN(least, limit);
    }
    return least;
}

/* Each line of the list is number:controllers:group, and version 2 names no controllers. */
static size_t tightest_cgroup(const char *root, const char *controller, limit_fn *limit_of) {
    char text[TEXT_BYTES], *rest;
    read_text(root, "proc/self/cgroup", text);
    size_t least = SIZE_MAX;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (*controllers && !strstr(controllers, controller)) continue;
        const size_t limit = tightest_ancestor(root, controllers, group, limit_of);
        least = LS_MIN(least, limit);
    }
    return least;
}

/* ---- Processors ---- */

size_t ls_processor_quota(const char *root) { return tightest_cgroup(root, "cpu", cgroup_processors); }

uint32_t ls_default_threads(void) {
    size_t count = (size_t)LS_MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = (size_t)CPU_COUNT(&allowed);
    const size_t quota = ls_processor_quota("");
    count = LS_MIN(count, quota);
#endif
    return (uint32_t)LS_MIN(count, LS_MAX_THREADS);
}

/* ---- Memory ---- */

size_t ls_memory_left(const char *root) {
    static const struct {
        int resource;
        const char *usage;
    } rlimits[] = {{RLIMIT_AS, "\nVmSize:"}, {RLIMIT_DATA, "\nVmData:"}};
    char text[TEXT_BYTES];
    size_t left = tightest_cgroup(root, "memory", cgroup_memory);
    const size_t available = number_after(read_text(root, "proc/meminfo", text), "MemAvailable:", SIZE_MAX);
    if (available != SIZE_MAX) left = LS_MIN(left, available * KIB);
    for (size_t i = 0; i < LS_COUNT(rlimits); i++) {
        struct rlimit limit;
        if (getrlimit(rlimits[i].resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
        const size_t used = number_after(read_text(root, "proc/self/status", text), rlimits[i].usage, 0) * KIB;
        left = LS_MIN(left, minus(limit.rlim_cur, used));
    }
    return left;
}

size_t ls_available_memory(void) {
#ifdef __APPLE__
    uint64_t total;
    uint32_t percent; /* free, as memory_pressure reports it */
    if (sysctlbyname("hw.memsize", &total, &(size_t){sizeof total}, NULL, 0) != 0) return SIZE_MAX;
    const bool known = sysctlbyname("kern.memorystatus_level", &percent, &(size_t){sizeof percent}, NULL, 0) == 0;
    return known ? total / 100 * percent : total;
#else
    return ls_memory_left("");
#endif
}
